//! The ways of a tagged receive, from the quickest to the most general.
//!
//! The arguments are as `ucp_tag_recv_nbx` takes them. They all pass in registers, so each function
//! jumps to the next when it declines.

use std::ffi::c_void;

use super::handles::WorkerHandle;
use super::ownership::Object;
use super::params::Params;
use super::pool::{Kind, operate};
use super::send::receive_into;
use super::types::*;
use crate::abi::ucs::status::ucs_status_ptr_t;
use crate::error::Error;
use crate::sys::span::Dst;
use crate::worker::{Completion, Effort, Receive, Sink, Started};

#[inline(always)]
pub(super) unsafe fn receive(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    tag: ucp_tag_t,
    mask: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    #[inline(never)]
    unsafe fn locked(
        worker: &WorkerHandle,
        buffer: *mut c_void,
        count: usize,
        tag: ucp_tag_t,
        mask: ucp_tag_t,
        param: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t {
        // SAFETY: the arguments are the caller's.
        unsafe { choose(&worker.enter(), buffer, count, tag, mask, param) }
    }
    // SAFETY: the worker is ours, and the buffer lasts until the request completes.
    unsafe {
        let worker = WorkerHandle::of(worker);
        match worker.lock {
            None => choose(worker, buffer, count, tag, mask, param),
            Some(_) => locked(worker, buffer, count, tag, mask, param),
        }
    }
}

#[inline(always)]
unsafe fn choose(
    worker: &WorkerHandle,
    buffer: *mut c_void,
    count: usize,
    tag: ucp_tag_t,
    mask: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: as in `receive`.
    unsafe {
        if Params::new(param)
            .is_bytes_without(ucp_op_attr_t::UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL, buffer)
        {
            receive_plain(
                worker,
                Dst::from_raw(buffer.cast(), count),
                tag,
                mask,
                param,
            )
        } else {
            receive_typed(worker, buffer, count, tag, mask, param)
        }
    }
}

#[inline(never)]
unsafe fn receive_typed(
    worker: &WorkerHandle,
    buffer: *mut c_void,
    count: usize,
    tag: ucp_tag_t,
    mask: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: as in `receive`.
    unsafe {
        let params = Params::new(param);
        match params
            .plain_length(buffer, count)
            .filter(|&len| !params.must_not_wait() && !params.is_registered(len))
        {
            Some(len) => receive_plain(worker, Dst::from_raw(buffer.cast(), len), tag, mask, param),
            None => receive_any(worker, buffer, count, tag, mask, param),
        }
    }
}

#[inline(always)]
unsafe fn receive_plain(
    worker: &WorkerHandle,
    into: Dst<'static>,
    tag: ucp_tag_t,
    mask: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    let has_messages = worker.core_briefly().map(|core| core.has_messages());
    // SAFETY: as in `receive`.
    unsafe {
        match has_messages {
            Some(false) => post(worker, into, tag, mask, param),
            _ => receive_short(worker, into, tag, mask, param),
        }
    }
}

/// A plain receive for which no message can be waiting.
#[inline(never)]
unsafe fn post(
    worker: &WorkerHandle,
    into: Dst<'static>,
    tag: ucp_tag_t,
    mask: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    operate(
        worker,
        // SAFETY: they are the caller's.
        unsafe { Params::new(param) },
        Kind::Tagged,
        #[inline(always)]
        |request| {
            let (token, sink) = (request.token(), Sink::Buffer(into));
            let ticket = worker.core().post(tag, mask, Receive { token, sink });
            Ok(Started::Pending(ticket))
        },
    )
}

/// Whether a receive may complete with no request at all.
#[inline(always)]
fn needs_no_request(worker: &WorkerHandle, params: Params) -> bool {
    !params.wants_request() && params.request().is_none() && !worker.is_inherited()
}

/// A plain receive whose message may be a short one that waits in its ring.
#[inline(never)]
unsafe fn receive_short(
    worker: &WorkerHandle,
    into: Dst<'static>,
    tag: ucp_tag_t,
    mask: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: they are the caller's.
    unsafe {
        let params = Params::new(param);
        if needs_no_request(worker, params)
            && let Some(mut core) = worker.core_briefly()
            && core.try_receive((tag, mask), into, Effort::Least, |tag, length| {
                describe(params, tag, length)
            })
        {
            return std::ptr::null_mut();
        }
        receive_waiting(worker, into, tag, mask, param)
    }
}

#[inline(always)]
unsafe fn describe(params: Params, sender_tag: ucp_tag_t, length: usize) {
    if let Some(info) = params.recv_info() {
        // SAFETY: for a tagged receive, the program's `recv_info` points to this.
        unsafe {
            info.tag_info
                .write(ucp_tag_recv_info_t { sender_tag, length })
        };
    }
}

/// A plain receive whose message may have come.
#[inline(never)]
unsafe fn receive_waiting(
    worker: &WorkerHandle,
    into: Dst<'static>,
    tag: ucp_tag_t,
    mask: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: they are the caller's.
    let params = unsafe { Params::new(param) };
    let is_bare = needs_no_request(worker, params);
    // SAFETY: as above.
    let on_received = |tag, length| unsafe { describe(params, tag, length) };
    if is_bare
        && worker
            .core()
            .try_receive((tag, mask), into, Effort::Full, on_received)
    {
        return std::ptr::null_mut();
    }
    operate(
        worker,
        params,
        Kind::Tagged,
        #[inline(always)]
        |request| {
            worker.check_not_inherited()?;
            let (mut core, mut completion) = (worker.core(), Completion::of(Ok(())));
            let on_received = |tag, length| (completion.tag, completion.length) = (tag, length);
            if !is_bare && core.try_receive((tag, mask), into, Effort::Full, on_received) {
                return Ok(Started::Done(completion));
            }
            let (token, sink) = (request.token(), Sink::Buffer(into));
            Ok(core.receive(tag, mask, Receive { token, sink }))
        },
    )
}

#[inline(never)]
unsafe fn receive_any(
    worker: &WorkerHandle,
    buffer: *mut c_void,
    count: usize,
    tag: ucp_tag_t,
    mask: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: they are the caller's.
    let params = unsafe { Params::new(param) };
    operate(
        worker,
        params,
        Kind::Tagged,
        #[inline(always)]
        |request| {
            worker.check_not_inherited()?;
            if params.must_not_wait()
                && !worker
                    .core()
                    .probe(tag, mask, false)
                    .is_some_and(|it| it.is_whole)
            {
                return Err(Error::NoResource);
            }
            // SAFETY: as in `receive`.
            let receive = unsafe { receive_into(request, buffer, count, params) }?;
            Ok(worker.core().receive(tag, mask, receive))
        },
    )
}

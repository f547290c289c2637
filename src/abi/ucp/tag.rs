//! Tagged messages.

use std::ffi::{c_int, c_void};

use slotmap::{Key, KeyData};

use super::handles::{WorkerHandle, enter};
use super::params::Params;
use super::pool::{Kind, operate};
use super::send::{receive_into, send, send_at_once};
use super::types::*;
use crate::abi::ucs::status::ucs_status_ptr_t;
use crate::error::Error;
use crate::sys::span::Dst;
use crate::transport::shm::Express;
use crate::worker::{Completion, Envelope, MessageId, Receive, Sink, Started};

/// Sends a tagged message.
///
/// Returns null if it is complete, an error, or a request. A completed send reaches the peer with
/// no further call. A large one completes only once the peer has posted its receive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_send_nbx(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    tag: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    #[inline(never)]
    unsafe extern "C" fn slowly(
        ep: ucp_ep_h,
        buffer: *const c_void,
        count: usize,
        tag: ucp_tag_t,
        param: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t {
        // SAFETY: the arguments are as documented.
        unsafe { send(ep, || Envelope::Tag(tag), buffer, count, Params::new(param)) }
    }
    #[inline(never)]
    unsafe extern "C" fn apart(
        ep: ucp_ep_h,
        buffer: *const c_void,
        count: usize,
        tag: ucp_tag_t,
        param: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t {
        // SAFETY: the arguments are as documented.
        unsafe { quickly(ep, buffer, count, tag, param) }
    }
    #[inline(always)]
    unsafe fn quickly(
        ep: ucp_ep_h,
        buffer: *const c_void,
        count: usize,
        tag: ucp_tag_t,
        param: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t {
        // SAFETY: the arguments are as documented.
        unsafe {
            if send_at_once(ep, Envelope::Tag(tag), buffer, count, Params::new(param)) {
                std::ptr::null_mut()
            } else {
                slowly(ep, buffer, count, tag, param)
            }
        }
    }
    // SAFETY: the arguments are as documented.
    unsafe {
        // Compiled twice, since for a word most of the arithmetic drops out.
        match count {
            ..=8 => quickly(ep, buffer, count, tag, param),
            9..=Express::SHORT => apart(ep, buffer, count, tag, param),
            _ => slowly(ep, buffer, count, tag, param),
        }
    }
}

/// As `ucp_tag_send_nbx`, but completes only once a receive has matched the message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_send_sync_nbx(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    tag: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the arguments are as documented.
    unsafe {
        send(
            ep,
            || Envelope::SyncTag(tag),
            buffer,
            count,
            Params::new(param),
        )
    }
}

/// A receive's arguments are as `ucp_tag_recv_nbx` takes them. They all pass in registers, so each
/// function here jumps to the next when it declines.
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
        if Params::new(param).is_bytes_without(ucp_op_attr_t::UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) {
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
            .plain_length(count)
            .filter(|_| !params.must_not_wait())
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
    let has_messages = worker.core.try_borrow_mut().map(|core| core.has_messages());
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
            && let Some(mut core) = worker.core.try_borrow_mut()
            && core.receive_short(tag, mask, into, |tag, length| describe(params, tag, length))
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
    if is_bare && let Some((tag, length)) = worker.core().receive_at_once(tag, mask, into) {
        // SAFETY: as above.
        unsafe { describe(params, tag, length) };
        return std::ptr::null_mut();
    }
    operate(
        worker,
        params,
        Kind::Tagged,
        #[inline(always)]
        |request| {
            let mut core = worker.core();
            if !is_bare
                && !worker.is_inherited()
                && let Some((tag, length)) = core.receive_at_once(tag, mask, into)
            {
                let result = Ok(());
                return Ok(Started::Done(Completion {
                    result,
                    tag,
                    length,
                }));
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

/// Receives the oldest message, from any peer, whose tag equals `tag` in the bits of `tag_mask`.
///
/// Returns null if it is complete, with `recv_info` filled in, an error, or a request. A message
/// longer than the buffer gives `UCS_ERR_MESSAGE_TRUNCATED`, with its tag and its full length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_recv_nbx(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the arguments are as documented.
    unsafe { receive(worker, buffer, count, tag, tag_mask, param) }
}

/// Looks for a message that has arrived, and describes it in `info`. It does not progress.
///
/// Returns null if there is none. With `remove`, no other receive can match the message, and the
/// result must be given to `ucp_tag_msg_recv_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_probe_nb(
    worker: ucp_worker_h,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    remove: c_int,
    info: *mut ucp_tag_recv_info_t,
) -> ucp_tag_message_h {
    // SAFETY: the worker is ours.
    let Some(probed) = unsafe { enter(worker) }
        .core()
        .probe(tag, tag_mask, remove != 0)
    else {
        return std::ptr::null_mut();
    };
    if !info.is_null() {
        // SAFETY: `info` is writable.
        unsafe {
            info.write(ucp_tag_recv_info_t {
                sender_tag: probed.tag,
                length: probed.length,
            })
        };
    }
    // A key is never zero, not even the null one that stands for a message left in place.
    std::ptr::without_provenance_mut(probed.message.unwrap_or_default().data().as_ffi() as usize)
}

/// Receives a message that `ucp_tag_probe_nb` removed. Returns as `ucp_tag_recv_nbx` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_msg_recv_nbx(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    message: ucp_tag_message_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    let message: MessageId = KeyData::from_ffi(message.addr() as u64).into();
    // SAFETY: the arguments are as documented.
    unsafe {
        let (worker, params) = (enter(worker), Params::new(param));
        operate(&worker, params, Kind::Tagged, |request| {
            let receive = receive_into(request, buffer, count, params)?;
            Ok(worker.core().receive_probed(message, receive))
        })
    }
}

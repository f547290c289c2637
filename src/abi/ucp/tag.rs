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
    // SAFETY: the arguments are as documented.
    unsafe {
        if send_at_once(ep, Envelope::Tag(tag), buffer, count, Params::new(param)) {
            std::ptr::null_mut()
        } else {
            slowly(ep, buffer, count, tag, param)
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

#[inline(always)]
pub(super) unsafe fn receive(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    tag: ucp_tag_t,
    mask: ucp_tag_t,
    params: Params,
) -> ucs_status_ptr_t {
    // SAFETY: the worker is ours, and the buffer lasts until the request completes.
    unsafe {
        let worker = WorkerHandle::of(worker);
        worker.with(
            #[inline(always)]
            move || {
                let Some(len) = params
                    .plain_length(count)
                    .filter(|_| !params.must_not_wait())
                else {
                    return receive_any(worker, buffer, count, tag, mask, params);
                };
                let into = Dst::from_raw(buffer.cast(), len);
                if worker.core().has_messages() {
                    return receive_waiting(worker, into, tag, mask, params.raw());
                }
                operate(
                    worker,
                    params,
                    Kind::Tagged,
                    #[inline(always)]
                    |request| {
                        let (token, sink) = (request.token(), Sink::Buffer(into));
                        Ok(Started::Pending(worker.core().post(
                            tag,
                            mask,
                            Receive { token, sink },
                        )))
                    },
                )
            },
        )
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
    #[inline(never)]
    fn with_request(
        worker: &WorkerHandle,
        into: Dst<'static>,
        tag: ucp_tag_t,
        mask: ucp_tag_t,
        params: Params,
    ) -> ucs_status_ptr_t {
        operate(
            worker,
            params,
            Kind::Tagged,
            #[inline(always)]
            |request| {
                let mut core = worker.core();
                if !worker.is_inherited()
                    && let Some((tag, length)) = core.receive_at_once(tag, mask, into)
                {
                    return Ok(Started::Done(Completion {
                        result: Ok(()),
                        tag,
                        length,
                    }));
                }
                let (token, sink) = (request.token(), Sink::Buffer(into));
                Ok(core.receive(tag, mask, Receive { token, sink }))
            },
        )
    }
    // SAFETY: they are the caller's. Their pointer alone lets every argument pass in a register.
    let params = unsafe { Params::new(param) };
    if !params.wants_request()
        && params.request().is_none()
        && !worker.is_inherited()
        && let Some((sender_tag, length)) = worker.core().receive_at_once(tag, mask, into)
    {
        if let Some(info) = params.recv_info() {
            // SAFETY: for a tagged receive, the program's `recv_info` points to this.
            unsafe {
                info.tag_info
                    .write(ucp_tag_recv_info_t { sender_tag, length })
            };
        }
        return std::ptr::null_mut();
    }
    with_request(worker, into, tag, mask, params)
}

#[inline(never)]
unsafe fn receive_any(
    worker: &WorkerHandle,
    buffer: *mut c_void,
    count: usize,
    tag: ucp_tag_t,
    mask: ucp_tag_t,
    params: Params,
) -> ucs_status_ptr_t {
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
    unsafe { receive(worker, buffer, count, tag, tag_mask, Params::new(param)) }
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

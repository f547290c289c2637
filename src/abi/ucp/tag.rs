//! Tagged messages.

use std::ffi::{c_int, c_void};

use slotmap::{Key, KeyData};

use super::handles::enter;
use super::params::Params;
use super::pool::{Kind, operate};
use super::receive::receive;
use super::send::{receive_into, send, send_at_once};
use super::types::*;
use crate::abi::ucs::status::ucs_status_ptr_t;
use crate::transport::shm::Express;
use crate::worker::{Envelope, MessageId};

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
            8 => quickly(ep, buffer, 8, tag, param),
            ..=Express::SHORT => apart(ep, buffer, count, tag, param),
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

//! Streams.

use std::ffi::{c_uint, c_void};

use super::datatype::Layout;
use super::handles::{enter, enter_endpoint};
use super::params::Params;
use super::pool::{Kind, operate};
use super::send::{send, send_at_once, unpacked_later};
use super::types::*;
use crate::abi::ucs::status::{ucs_status_ptr_t, ucs_status_t};
use crate::error::Error;
use crate::sys::span::Dst;
use crate::worker::{Envelope, Sink, Started, StreamReceive};

/// Appends bytes to an endpoint's stream. Returns as `ucp_tag_send_nbx` does.
///
/// By worker address, the n-th endpoint that one worker makes to another shares its stream with
/// the n-th made the other way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_send_nbx(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    /// # Safety
    ///
    /// The arguments must be as `ucp_stream_send_nbx` takes them.
    #[inline(never)]
    unsafe extern "C" fn slowly(
        ep: ucp_ep_h,
        buffer: *const c_void,
        count: usize,
        param: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t {
        // SAFETY: the arguments are as documented.
        unsafe { send(ep, || Envelope::Stream, buffer, count, Params::new(param)) }
    }
    // SAFETY: the arguments are as documented.
    unsafe {
        if send_at_once(ep, Envelope::Stream, buffer, count, Params::new(param)) {
            std::ptr::null_mut()
        } else {
            slowly(ep, buffer, count, param)
        }
    }
}

/// Receives the next whole elements of a stream: as many as have come, or with
/// `UCP_STREAM_RECV_FLAG_WAITALL`, all `count`. Bytes that came before a failure can still be read.
///
/// Returns null if it is complete, with the byte count in `length`, an error, or a request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_recv_nbx(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    count: usize,
    length: *mut usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the arguments are as documented.
    unsafe {
        let ((worker, id), params) = (enter_endpoint(ep), Params::new(param));
        operate(&worker, params, Kind::Counted, |request| {
            let layout = match params.plain_length(buffer, count) {
                Some(len) => Layout::Contiguous(Dst::from_raw(buffer.cast(), len)),
                None => params.layout(buffer, count, false)?,
            };
            let sink = match layout {
                Layout::Contiguous(bytes) => Sink::Buffer(bytes),
                Layout::Scattered(scattered) => Sink::Buffer(unpacked_later(request, scattered)?),
                Layout::Device(buffer) => request.receive_on_device(buffer)?,
            };
            let waits_for_all =
                params.has_flag(ucp_stream_recv_flags_t::UCP_STREAM_RECV_FLAG_WAITALL as u32);
            let unit = if waits_for_all {
                sink.capacity()
            } else {
                params.element_size().unwrap_or(1)
            }
            .max(1);
            let mut core = worker.core();
            if params.must_not_wait() && core.unread_stream(id) < unit {
                return Err(Error::NoResource);
            }
            let started = core.receive_stream(
                id,
                StreamReceive {
                    token: request.token(),
                    sink,
                    unit,
                },
            );
            if let (Started::Done(completion), false) = (started, length.is_null()) {
                length.write(completion.length);
            }
            Ok(started)
        })
    }
}

/// Takes the next bytes of a stream where they lie.
///
/// Returns null if there are none, an error, or a pointer to `length` bytes, which
/// `ucp_stream_data_release` gives back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_recv_data_nb(
    ep: ucp_ep_h,
    length: *mut usize,
) -> ucs_status_ptr_t {
    // SAFETY: the endpoint is ours.
    let (worker, id) = unsafe { enter_endpoint(ep) };
    if worker.pieces.borrow_mut().try_reserve(1).is_err() {
        return ucs_status_t::UCS_ERR_NO_MEMORY.into_ptr();
    }
    let piece = worker.core().take_stream_piece(id);
    match piece {
        Ok(Some((bytes, start))) => {
            let unread = bytes.dst().skip(start);
            let (data, len) = (unread.as_ptr(), unread.len());
            worker.pieces.borrow_mut().insert(data.addr(), bytes);
            // SAFETY: `length` is writable.
            unsafe { length.write(len) };
            data.cast()
        }
        other => ucs_status_t::from(other.map(drop)).into_ptr(),
    }
}

/// Gives back what `ucp_stream_recv_data_nb` returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_data_release(ep: ucp_ep_h, data: *mut c_void) {
    // SAFETY: the endpoint is ours.
    let (worker, _) = unsafe { enter_endpoint(ep) };
    if let Some(bytes) = worker.pieces.borrow_mut().remove(&data.addr()) {
        worker.core().pool().put(bytes);
    }
}

/// Lists up to `max_eps` endpoints that have got stream bytes since they were last listed, and
/// returns how many. `flags` is unused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_worker_poll(
    worker: ucp_worker_h,
    poll_eps: *mut ucp_stream_poll_ep_t,
    max_eps: usize,
    flags: c_uint,
) -> libc::ssize_t {
    _ = flags;
    // SAFETY: the worker is ours.
    let worker = unsafe { enter(worker) };
    let mut count = 0;
    while count < max_eps
        && let Some(id) = worker.core().poll_stream()
    {
        let (ep, handle) = worker.endpoint(id);
        let entry = ucp_stream_poll_ep_t {
            ep,
            user_data: handle.user_pointer(),
            flags: 0,
            reserved: [0; 16],
        };
        // SAFETY: the array has `max_eps` entries.
        unsafe { poll_eps.add(count).write(entry) };
        count += 1;
    }
    count as libc::ssize_t
}

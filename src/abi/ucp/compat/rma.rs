//! The older calls for keys, puts, gets and flushes.

use std::ffi::{c_uint, c_void};

use super::older::{Older, forget, wait};
use crate::abi::ucp::memory::ucp_memh_pack;
use crate::abi::ucp::params::Params;
use crate::abi::ucp::rma::{get, put, ucp_ep_flush_nbx, ucp_worker_flush_nbx};
use crate::abi::ucp::types::*;
use crate::abi::ucs::status::{ucs_status_ptr_t, ucs_status_t};

/// Packs a remote key. See `ucp_memh_pack`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_pack(
    context: ucp_context_h,
    memh: ucp_mem_h,
    rkey_buffer_p: *mut *mut c_void,
    size_p: *mut usize,
) -> ucs_status_t {
    // SAFETY: the arguments are as documented.
    unsafe {
        _ = context;
        ucp_memh_pack(memh, std::ptr::null(), rkey_buffer_p, size_p)
    }
}

/// Frees what `ucp_rkey_pack` gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_buffer_release(rkey_buffer: *mut c_void) {
    // SAFETY: the arguments are as documented.
    unsafe { libc::free(rkey_buffer) }
}

/// Flushes an endpoint, and progresses until that is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_flush(ep: ucp_ep_h) -> ucs_status_t {
    // SAFETY: the arguments are as documented.
    unsafe { wait(ucp_ep_flush_nbx(ep, std::ptr::null())) }
}

/// Flushes a worker, and progresses until that is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_flush(worker: ucp_worker_h) -> ucs_status_t {
    // SAFETY: the arguments are as documented.
    unsafe { wait(ucp_worker_flush_nbx(worker, std::ptr::null())) }
}

/// See `ucp_ep_flush_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_flush_nb(
    ep: ucp_ep_h,
    flags: c_uint,
    cb: ucp_send_callback_t,
) -> ucs_status_ptr_t {
    // SAFETY: the arguments are as documented.
    unsafe { ucp_ep_flush_nbx(ep, &Older::new().flags(flags).on_send(cb).0) }
}

/// See `ucp_worker_flush_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_flush_nb(
    worker: ucp_worker_h,
    flags: c_uint,
    cb: ucp_send_callback_t,
) -> ucs_status_ptr_t {
    // SAFETY: the arguments are as documented.
    unsafe { ucp_worker_flush_nbx(worker, &Older::new().flags(flags).on_send(cb).0) }
}

/// See `ucp_put_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_put_nb(
    ep: ucp_ep_h,
    buffer: *const c_void,
    length: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    cb: ucp_send_callback_t,
) -> ucs_status_ptr_t {
    // SAFETY: the arguments are as documented.
    unsafe {
        put(
            ep,
            buffer,
            length,
            remote_addr,
            rkey,
            Older::new().on_send(cb).params(),
        )
    }
}

/// A put that only a flush completes. Returns `UCS_OK`, `UCS_INPROGRESS` or an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_put_nbi(
    ep: ucp_ep_h,
    buffer: *const c_void,
    length: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
) -> ucs_status_t {
    // SAFETY: the arguments are as documented.
    unsafe {
        forget(put(
            ep,
            buffer,
            length,
            remote_addr,
            rkey,
            Params::new(std::ptr::null()),
        ))
    }
}

/// A put that progresses until it completes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_put(
    ep: ucp_ep_h,
    buffer: *const c_void,
    length: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
) -> ucs_status_t {
    // SAFETY: the arguments are as documented.
    unsafe { wait(ucp_put_nb(ep, buffer, length, remote_addr, rkey, None)) }
}

/// See `ucp_get_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_get_nb(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    length: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    cb: ucp_send_callback_t,
) -> ucs_status_ptr_t {
    // SAFETY: the arguments are as documented.
    unsafe {
        get(
            ep,
            buffer,
            length,
            remote_addr,
            rkey,
            Older::new().on_send(cb).params(),
        )
    }
}

/// A get that only a flush completes. Returns `UCS_OK`, `UCS_INPROGRESS` or an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_get_nbi(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    length: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
) -> ucs_status_t {
    // SAFETY: the arguments are as documented.
    unsafe {
        forget(get(
            ep,
            buffer,
            length,
            remote_addr,
            rkey,
            Params::new(std::ptr::null()),
        ))
    }
}

/// A get that progresses until it completes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_get(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    length: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
) -> ucs_status_t {
    // SAFETY: the arguments are as documented.
    unsafe { wait(ucp_get_nb(ep, buffer, length, remote_addr, rkey, None)) }
}

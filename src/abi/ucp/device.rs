//! The calls that prepare operations for GPU code. No GPU can start an operation here, so lists are
//! refused; counters in host memory work.

use std::ffi::c_void;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::fields::status;
use super::location::{Hints, labelled_kind};
use super::types::ucp_device_counter_params_field::UCP_DEVICE_COUNTER_PARAMS_FIELD_MEM_TYPE;
use super::types::*;
use crate::abi::ucs::status::ucs_status_t;
use crate::error::Result;
use crate::logging::unsupported;
use crate::sys::span::Dst;

/// Refused with `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_device_local_mem_list_create(
    params: *const ucp_device_mem_list_params_t,
    mem_list_h: *mut ucp_device_local_mem_list_h,
) -> ucs_status_t {
    _ = (params, mem_list_h);
    unsupported("ucp_device_local_mem_list_create").into()
}

/// Refused with `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_device_remote_mem_list_create(
    params: *const ucp_device_mem_list_params_t,
    mem_list_h: *mut ucp_device_remote_mem_list_h,
) -> ucs_status_t {
    _ = (params, mem_list_h);
    unsupported("ucp_device_remote_mem_list_create").into()
}

/// Zero, since no list can be made.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_device_get_mem_list_length(mem_list_h: *const c_void) -> u32 {
    _ = mem_list_h;
    0
}

/// Does nothing, since no list can be made.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_device_mem_list_release(mem_list_h: *mut c_void) {
    _ = mem_list_h;
}

/// # Safety
///
/// `params` must be null, or have the fields that its mask names. A counter in host memory must be
/// an aligned word that lasts for `'a`.
unsafe fn counter<'a>(
    params: *const ucp_device_counter_params_t,
    counter: *mut c_void,
) -> Result<&'a AtomicU64> {
    // SAFETY: `params` has the fields that its mask names, and the counter is an aligned word.
    unsafe {
        let label = given!(params.mem_type, UCP_DEVICE_COUNTER_PARAMS_FIELD_MEM_TYPE);
        let (hints, word) = (
            Hints {
                label,
                region: None,
            },
            Dst::from_raw(counter.cast(), 8),
        );
        if label.map_or(Ok(None), labelled_kind)?.is_some() || hints.span(word)?.is_some() {
            return Err(crate::logging::unsupported("a counter in GPU memory"));
        }
        Ok(AtomicU64::from_ptr(counter.cast()))
    }
}

/// Sets a counter in host memory to zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_device_counter_init(
    worker: ucp_worker_h,
    params: *const ucp_device_counter_params_t,
    counter_ptr: *mut c_void,
) -> ucs_status_t {
    _ = worker;
    // SAFETY: the arguments are as documented.
    status(|| unsafe { counter(params, counter_ptr) }.map(|counter| counter.store(0, Release)))
}

/// Reads a counter in host memory. Any other reads as zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_device_counter_read(
    worker: ucp_worker_h,
    params: *const ucp_device_counter_params_t,
    counter_ptr: *mut c_void,
) -> u64 {
    _ = worker;
    // SAFETY: the arguments are as documented.
    unsafe { counter(params, counter_ptr) }.map_or(0, |counter| counter.load(Acquire))
}

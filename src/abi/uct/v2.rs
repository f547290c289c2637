//! The calls of UCT's second interface that `ucx_perftest` imports. No installed header declares them.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use super::component::uct_md_query;
use super::field;
use super::memory::uct_md_mem_reg;
use super::types::{ucs_linear_func_t, uct_md_h, uct_mem_h};
use crate::abi::ucs::status::ucs_status_t;
use crate::abi::ucs::types::{ucs_cpu_set_t, ucs_memory_type_t};
use crate::logging;

#[repr(C)]
struct RegistrationParams {
    field_mask: u64,
    flags: u64,
    dmabuf_fd: c_int,
    dmabuf_offset: usize,
    mem_type: c_int,
}

#[repr(C)]
struct DomainAttributes {
    field_mask: u64,
    max_alloc: u64,
    max_reg: usize,
    flags: u64,
    reg_mem_types: u64,
    reg_nonblock_mem_types: u64,
    cache_mem_types: u64,
    gva_mem_types: u64,
    detect_mem_types: u64,
    alloc_mem_types: u64,
    access_mem_types: u64,
    dmabuf_mem_types: u64,
    reg_cost: ucs_linear_func_t,
    component_name: [c_char; 16],
    rkey_packed_size: usize,
    local_cpus: ucs_cpu_set_t,
    exported_mkey_packed_size: usize,
    global_id: [c_char; 256],
    reg_alignment: usize,
    required_mem_flags: u8,
}

const _: () = assert!(size_of::<DomainAttributes>() == 544);

/// `uct_md_mem_reg`. A dma-buf and device memory are refused, as no domain advertises them.
#[unsafe(no_mangle)]
unsafe extern "C" fn uct_md_mem_reg_v2(
    md: uct_md_h,
    address: *mut c_void,
    length: usize,
    params: *const RegistrationParams,
    memh_p: *mut uct_mem_h,
) -> ucs_status_t {
    // SAFETY: the fields that the mask names are set, and the rest is as for `uct_md_mem_reg`.
    unsafe {
        let is_dma_buf = field!(params, 1 << 1, dmabuf_fd).is_some_and(|fd| fd >= 0);
        let host = ucs_memory_type_t::UCS_MEMORY_TYPE_HOST as c_int;
        if is_dma_buf || field!(params, 1 << 3, mem_type).is_some_and(|kind| kind != host) {
            return logging::unsupported("uct_md_mem_reg_v2 of device memory").into();
        }
        let flags = field!(params, 1 << 0, flags).unwrap_or(0);
        uct_md_mem_reg(md, address, length, flags as _, memh_p)
    }
}

/// `uct_md_query`, for the fields that the mask names.
#[unsafe(no_mangle)]
unsafe extern "C" fn uct_md_query_v2(md: uct_md_h, attr: *mut DomainAttributes) -> ucs_status_t {
    let mut known = MaybeUninit::uninit();
    // SAFETY: the domain is open, the query fills in all of `known`, and `attr` has the fields that
    // its mask names.
    unsafe {
        let status = uct_md_query(md, known.as_mut_ptr());
        if status != ucs_status_t::UCS_OK {
            return status;
        }
        let known = known.assume_init();
        macro_rules! answer {
            ($($bit:literal => $name:ident = $value:expr,)*) => {$(
                if (*attr).field_mask & 1 << $bit != 0 {
                    (&raw mut (*attr).$name).write($value);
                }
            )*};
        }
        answer! {
            0 => max_alloc = known.cap.max_alloc,
            1 => max_reg = known.cap.max_reg,
            2 => flags = known.cap.flags,
            3 => reg_mem_types = known.cap.reg_mem_types,
            4 => reg_nonblock_mem_types = 0,
            5 => cache_mem_types = known.cap.reg_mem_types,
            6 => detect_mem_types = known.cap.detect_mem_types,
            7 => alloc_mem_types = known.cap.alloc_mem_types,
            8 => access_mem_types = known.cap.access_mem_types,
            9 => dmabuf_mem_types = 0,
            10 => reg_cost = known.reg_cost,
            11 => component_name = known.component_name,
            12 => rkey_packed_size = known.rkey_packed_size,
            13 => local_cpus = known.local_cpus,
            14 => exported_mkey_packed_size = 0,
            15 => global_id = [0; 256],
            16 => reg_alignment = 1,
            17 => gva_mem_types = 0,
            18 => required_mem_flags = 0,
        }
    }
    ucs_status_t::UCS_OK
}

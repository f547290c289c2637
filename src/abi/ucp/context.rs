//! The library's version, and contexts.

use std::ffi::{c_char, c_uint};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::config::settings_of;
use super::fields::{entity_name, status};
use super::handles::ContextHandle;
use super::headroom;
use super::ownership::{Boxed, Object};
use super::types::ucp_context_attr_field::*;
use super::types::ucp_params_field::*;
use super::types::*;
use crate::abi::stream::text;
use crate::abi::ucs::status::ucs_status_t;
use crate::abi::ucs::types::ucs_memory_type::*;
use crate::abi::ucs::types::ucs_thread_mode_t::*;
use crate::worker::Context;

/// Gives the release of UCX whose interface this library has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_get_version(
    major_version: *mut c_uint,
    minor_version: *mut c_uint,
    release_number: *mut c_uint,
) {
    // SAFETY: all three are writable.
    unsafe {
        (*major_version, *minor_version, *release_number) = (UCP_API_MAJOR, UCP_API_MINOR, 0)
    };
}

/// The same, as static text.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_get_version_string() -> *const c_char {
    c"1.22.0".as_ptr()
}

/// Describes the library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_lib_query(attr: *mut ucp_lib_attr_t) -> ucs_status_t {
    // SAFETY: `attr` has the fields that its mask names.
    unsafe {
        answer!(
            attr.max_thread_level,
            ucp_lib_attr_field::UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL,
            UCS_THREAD_MODE_MULTI
        )
    };
    ucs_status_t::UCS_OK
}

/// What `ucp_init` calls. Any version is accepted, a newer one with a warning. A null `config` reads
/// the environment.
///
/// Fails with `UCS_ERR_INVALID_PARAM` for a bad setting, and with `UCS_ERR_NO_DEVICE` if the
/// settings leave no transport.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_init_version(
    api_major_version: c_uint,
    api_minor_version: c_uint,
    params: *const ucp_params_t,
    config: *const ucp_config_t,
    context_p: *mut ucp_context_h,
) -> ucs_status_t {
    static UNNAMED: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: `params` has the fields that its mask names, and `context_p` is writable.
    status(|| unsafe {
        headroom::check_much("a context")?;
        let settings = settings_of(config);
        crate::abi::ucs::log::init();
        log::info!(
            "rucx {} for a program built against UCX {api_major_version}.{api_minor_version}",
            env!("CARGO_PKG_VERSION")
        );
        if (api_major_version, api_minor_version) > (UCP_API_MAJOR, UCP_API_MINOR) {
            log::warn!(
                "the program was built against UCX {api_major_version}.{api_minor_version}, \
                 and this library has the interface of {UCP_API_MAJOR}.{UCP_API_MINOR}"
            );
        }
        let features = given!(params.features, UCP_PARAM_FIELD_FEATURES).unwrap_or(0);
        if features == 0 {
            log::warn!("ucp_init was asked for no features");
        }
        let context = ContextHandle {
            features,
            core: Context::new(settings?)?,
            name: given!(params.name, UCP_PARAM_FIELD_NAME)
                .and_then(|name| text(name))
                .unwrap_or_else(|| format!("ucp_context_{}", UNNAMED.fetch_add(1, Relaxed)).into())
                .into(),
            request_size: given!(params.request_size, UCP_PARAM_FIELD_REQUEST_SIZE).unwrap_or(0),
            request_init: given!(params.request_init, UCP_PARAM_FIELD_REQUEST_INIT).flatten(),
            request_cleanup: given!(params.request_cleanup, UCP_PARAM_FIELD_REQUEST_CLEANUP)
                .flatten(),
            is_shared: given!(params.mt_workers_shared, UCP_PARAM_FIELD_MT_WORKERS_SHARED)
                .unwrap_or(0)
                != 0,
        };
        context_p.write(context.into_handle()?);
        Ok(())
    })
}

/// Frees a context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_cleanup(context_p: ucp_context_h) {
    // SAFETY: the program gives up its handle.
    drop(unsafe { ContextHandle::from_handle(context_p) });
}

/// Describes a context. Its memory types are those that it can move: host memory, and CUDA's if there is a driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_context_query(
    context_p: ucp_context_h,
    attr: *mut ucp_context_attr_t,
) -> ucs_status_t {
    // SAFETY: the context is ours, and `attr` has the fields that its mask names.
    unsafe {
        let context = ContextHandle::of(context_p);
        answer!(
            attr.request_size,
            UCP_ATTR_FIELD_REQUEST_SIZE,
            super::pool::HEADER
        );
        answer!(
            attr.thread_mode,
            UCP_ATTR_FIELD_THREAD_MODE,
            if context.is_shared {
                UCS_THREAD_MODE_MULTI
            } else {
                UCS_THREAD_MODE_SINGLE
            }
        );
        answer!(
            attr.memory_types,
            UCP_ATTR_FIELD_MEMORY_TYPES,
            [
                UCS_MEMORY_TYPE_HOST,
                UCS_MEMORY_TYPE_CUDA,
                UCS_MEMORY_TYPE_CUDA_MANAGED
            ]
            .into_iter()
            .take(if context.core.driver.is_some() { 3 } else { 1 })
            .map(|it| 1 << it as u64)
            .sum()
        );
        answer!(attr.name, UCP_ATTR_FIELD_NAME, entity_name(&context.name));
        answer!(
            attr.device_counter_size,
            UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE,
            size_of::<u64>()
        );
    }
    ucs_status_t::UCS_OK
}

//! A UCP context with one worker and one endpoint, as a small program has.

use std::ffi::{c_char, c_uint, c_void};
use std::mem::{MaybeUninit, zeroed};
use std::ptr::{null, null_mut};
use std::slice;

use anyhow::Result;
use rucx::abi::ucp::types::*;
use rucx::abi::ucs::status::ucs_status_t;
use rucx::abi::ucs::types::ucs_thread_mode_t;

use crate::library::{Library, capture, check};
use crate::{attempt, call};

/// What a call that starts an operation returns: a request, or a small number that is its status.
pub type Request = *mut c_void;
type Param = *const ucp_request_param_t;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The functions that are called too often to be looked up each time.
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Functions {
            fn find(library: &Library) -> Result<Self> {
                // SAFETY: the types are those of `ucp.h`, and the library is never unloaded.
                Ok(unsafe { Self { $($name: *library.handle.get(stringify!($name).as_bytes())?,)* } })
            }
        }
    };
}

functions! {
    ucp_worker_progress(ucp_worker_h) -> c_uint;
    ucp_request_check_status(Request) -> i8;
    ucp_request_free(Request);
    ucp_worker_flush_nbx(ucp_worker_h, Param) -> Request;
    ucp_tag_send_nbx(ucp_ep_h, *const u8, usize, u64, Param) -> Request;
    ucp_tag_send_sync_nbx(ucp_ep_h, *const u8, usize, u64, Param) -> Request;
    ucp_tag_recv_nbx(ucp_worker_h, *mut u8, usize, u64, u64, Param) -> Request;
    ucp_tag_probe_nb(ucp_worker_h, u64, u64, i32, *mut ucp_tag_recv_info_t) -> *mut c_void;
    ucp_stream_send_nbx(ucp_ep_h, *const u8, usize, Param) -> Request;
    ucp_stream_recv_nbx(ucp_ep_h, *mut u8, usize, *mut usize, Param) -> Request;
    ucp_am_send_nbx(ucp_ep_h, c_uint, *const u8, usize, *const u8, usize, Param) -> Request;
    ucp_am_recv_data_nbx(ucp_worker_h, *mut c_void, *mut u8, usize, Param) -> Request;
    ucp_put_nbx(ucp_ep_h, *const u8, usize, u64, ucp_rkey_h, Param) -> Request;
    ucp_get_nbx(ucp_ep_h, *mut u8, usize, u64, ucp_rkey_h, Param) -> Request;
    ucp_atomic_op_nbx(ucp_ep_h, c_uint, *const u8, usize, u64, ucp_rkey_h, Param) -> Request;
}

/// Only `close` tears it down: after an error, operations may still use the program's buffers.
pub struct Session {
    pub library: Library,
    pub ucp: Functions,
    pub context: ucp_context_h,
    pub worker: ucp_worker_h,
    /// Null until `connect`.
    pub endpoint: ucp_ep_h,
}

impl Session {
    /// `features` holds bits of `ucp_feature`.
    pub fn open(features: u64, thread_mode: ucs_thread_mode_t) -> Result<Self> {
        let library = Library::open()?;
        let (mut context, mut worker): (ucp_context_h, ucp_worker_h) = (null_mut(), null_mut());
        // SAFETY: zeros are valid parameters, and the calls are as `ucp.h` declares them.
        unsafe {
            let params = ucp_params {
                field_mask: ucp_params_field::UCP_PARAM_FIELD_FEATURES as u64,
                features,
                ..zeroed()
            };
            let (params, config) = (&raw const params, null::<ucp_config_t>());
            attempt!(
                library,
                ucp_init_version(
                    UCP_API_MAJOR,
                    UCP_API_MINOR,
                    params,
                    config,
                    &raw mut context
                )
            )?;
            let params = ucp_worker_params {
                field_mask: ucp_worker_params_field::UCP_WORKER_PARAM_FIELD_THREAD_MODE as u64,
                thread_mode: MaybeUninit::new(thread_mode),
                ..zeroed()
            };
            attempt!(
                library,
                ucp_worker_create(context, &raw const params, &raw mut worker)
            )?;
        }
        Ok(Self {
            ucp: Functions::find(&library)?,
            library,
            context,
            worker,
            endpoint: null_mut(),
        })
    }

    /// Each transport that the context may use, and its device.
    pub fn resources(&self) -> Result<Vec<(String, String)>> {
        let text = capture(|stream| {
            // SAFETY: the context is live, and the stream open.
            unsafe { call!(self.library, ucp_context_print_info(self.context, stream)) };
            Ok(())
        })?;
        let lines = text.lines().filter(|line| line.contains(" resource "));
        let pairs = lines.filter_map(|line| line.split_whitespace().last()?.split_once('/'));
        Ok(pairs.map(|(a, b)| (a.into(), b.into())).collect())
    }

    pub fn address(&self) -> Result<Vec<u8>> {
        let (mut address, mut length) = (null_mut::<c_char>(), 0usize);
        // SAFETY: the worker is live, and its address has `length` bytes until it is released.
        unsafe {
            attempt!(
                self.library,
                ucp_worker_get_address(self.worker, &raw mut address, &raw mut length)
            )?;
            let bytes = slice::from_raw_parts(address.cast(), length).to_vec();
            call!(
                self.library,
                ucp_worker_release_address(self.worker, address)
            );
            Ok(bytes)
        }
    }

    /// Makes the endpoint, to the worker that has this address.
    pub fn connect(&mut self, address: &[u8], mode: ucp_err_handling_mode_t) -> Result<()> {
        use ucp_ep_params_field::*;
        let address = padded(address);
        // SAFETY: the worker is live, and the library checks an address as it reads it.
        unsafe {
            let params = ucp_ep_params {
                field_mask: UCP_EP_PARAM_FIELD_REMOTE_ADDRESS as u64
                    | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE as u64,
                address: address.as_ptr().cast(),
                err_mode: MaybeUninit::new(mode),
                ..zeroed()
            };
            attempt!(
                self.library,
                ucp_ep_create(self.worker, &raw const params, &raw mut self.endpoint)
            )
        }
    }

    /// Whether anything happened.
    #[inline]
    pub fn progress(&self) -> bool {
        // SAFETY: the worker is live.
        unsafe { (self.ucp.ucp_worker_progress)(self.worker) > 0 }
    }

    /// Waits for an operation to end, and calls `idle` whenever progress finds nothing to do.
    ///
    /// # Safety
    /// `request` is the result of a call on this session, and is not used again.
    #[inline]
    pub unsafe fn finish(
        &self,
        request: Request,
        mut idle: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        const IN_PROGRESS: i8 = ucs_status_t::UCS_INPROGRESS as i8;
        let status = i8::try_from(request.addr() as isize).or_else(|_| {
            loop {
                // SAFETY: the request is live until it is freed here.
                match unsafe { (self.ucp.ucp_request_check_status)(request) } {
                    IN_PROGRESS if self.progress() => {}
                    IN_PROGRESS => idle()?,
                    status => {
                        // SAFETY: the request has ended.
                        unsafe { (self.ucp.ucp_request_free)(request) };
                        return anyhow::Ok(status);
                    }
                }
            }
        });
        check("an operation", status?)
    }

    /// Ends the session, once neither side has anything under way.
    pub fn close(self) -> Result<()> {
        // SAFETY: the handles are live, and are not used again.
        unsafe {
            call!(self.library, ucp_worker_destroy(self.worker));
            call!(self.library, ucp_cleanup(self.context));
        }
        Ok(())
    }
}

/// An address or a key from another process. UCP is not told their length, so zeros follow in place
/// of anything that was cut off.
pub fn padded(bytes: &[u8]) -> Vec<u8> {
    [bytes, &[0; 1 << 16]].concat()
}

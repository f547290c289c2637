//! The active messages that have come, and that the test has not yet taken.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::{c_uint, c_void};
use std::mem::{MaybeUninit, zeroed};

use anyhow::Result;
use rucx::abi::ucp::types::*;
use rucx::abi::ucs::status::ucs_status_t;
use rucx_programs::attempt;
use rucx_programs::session::Session;

/// The number under which the test's active messages are sent.
pub const ID: c_uint = 1;

pub enum Arrival {
    Whole,
    /// The data waits at its sender, until this descriptor is used to receive it.
    Offered(*mut c_void),
}

#[derive(Default)]
pub struct Arrivals {
    whole: Cell<u64>,
    offered: RefCell<VecDeque<*mut c_void>>,
}

impl Arrivals {
    /// Sets the worker's handler. The result is never freed, so the handler cannot outlive it.
    pub fn listen(session: &Session) -> Result<&'static Self> {
        use ucp_am_handler_param_field::*;
        let arrivals: &Self = Box::leak(Box::default());
        // SAFETY: zeros are valid parameters, and the call is as `ucp.h` declares it.
        unsafe {
            let param = ucp_am_handler_param {
                field_mask: UCP_AM_HANDLER_PARAM_FIELD_ID as u64
                    | UCP_AM_HANDLER_PARAM_FIELD_CB as u64
                    | UCP_AM_HANDLER_PARAM_FIELD_ARG as u64,
                id: ID,
                cb: Some(note),
                arg: std::ptr::from_ref(arrivals).cast_mut().cast(),
                ..zeroed()
            };
            attempt!(
                session.library,
                ucp_worker_set_am_recv_handler(session.worker, &raw const param)
            )?;
        }
        Ok(arrivals)
    }

    #[inline]
    pub fn take(&self) -> Option<Arrival> {
        match self.whole.get().checked_sub(1) {
            Some(left) => {
                self.whole.set(left);
                Some(Arrival::Whole)
            }
            None => self.offered.borrow_mut().pop_front().map(Arrival::Offered),
        }
    }
}

/// # Safety
/// `arg` is the one that `listen` gave, and `param` is readable.
unsafe extern "C" fn note(
    arg: *mut c_void,
    _header: *const c_void,
    _header_length: usize,
    data: *mut c_void,
    _length: usize,
    param: *const ucp_am_recv_param_t,
) -> MaybeUninit<ucs_status_t> {
    // SAFETY: UCP passes both pointers as the contract says.
    let (arrivals, attributes) = unsafe { (&*arg.cast::<Arrivals>(), (*param).recv_attr) };
    if attributes & ucp_am_recv_attr_t::UCP_AM_RECV_ATTR_FLAG_RNDV as u64 == 0 {
        arrivals.whole.set(arrivals.whole.get() + 1);
        return MaybeUninit::new(ucs_status_t::UCS_OK);
    }
    arrivals.offered.borrow_mut().push_back(data);
    MaybeUninit::new(ucs_status_t::UCS_INPROGRESS)
}

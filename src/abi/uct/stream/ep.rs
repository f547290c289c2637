//! Endpoints: their life, pending requests, flush and fence.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::{c_uint, c_void};
use std::rc::Rc;

use super::Iface;
use super::rma::Waiter;
use crate::abi::ucs::status::{status_code, ucs_status_t};
use crate::abi::uct::types::*;
use crate::abi::uct::{deliver, direct, endpoint, invalid, progress_status};
use crate::error::{Error, Result};
use crate::sys::cell::Exclusive;
use crate::transport::shm::Express;
use crate::uct::LaneId;
use crate::uct::address::EP_PREFIX;

/// The engine owns it, from `create` to `destroy`.
#[repr(C)]
pub struct Ep {
    head: uct_ep,
    pub id: LaneId,
    /// Where messages go with no look at the engine. Only a mapped transport has it, since nothing
    /// but the endpoint's own calls can make its lane wait.
    pub(super) rings: Exclusive<Option<Express>>,
    /// New sends find no resources, so that they do not overtake pending ones.
    held: Cell<bool>,
    pending: RefCell<VecDeque<*mut uct_pending_req_t>>,
    destroyed: Cell<bool>,
}

impl Ep {
    /// # Safety
    ///
    /// The handle is from `create`, and is not destroyed while the references are used.
    #[inline(always)]
    pub(super) unsafe fn of<'a>(ep: uct_ep_h) -> (&'a Self, &'a Iface) {
        // SAFETY: the handle is from `create` and not destroyed, so its interface is open.
        unsafe { (&*ep.cast(), Iface::of((*ep).iface)) }
    }

    pub fn handle(this: &Rc<Self>) -> uct_ep_h {
        Rc::as_ptr(this).cast_mut().cast()
    }

    /// Whether pending requests must go first.
    #[inline(always)]
    pub(super) fn is_held(&self) -> bool {
        self.held.get()
    }

    /// Fails if pending requests must go first.
    #[inline(always)]
    pub(super) fn check_turn(&self, iface: &Iface) -> Result {
        match self.held.get() {
            true => iface
                .with(|engine| engine.check(self.id))
                .and(Err(Error::NoResource)),
            false => Ok(()),
        }
    }

    /// Succeeds if the endpoint can take one more send.
    pub(super) fn make_room(&self, iface: &Iface) -> Result {
        self.check_turn(iface)?;
        iface.with(|engine| engine.make_room(self.id))
    }

    /// Follows a send through the engine.
    pub(super) fn review_rings(&self, iface: &Iface) {
        let rings = || iface.with(|engine| engine.open_rings(self.id));
        *self.rings.borrow_mut() = iface.base.tl.is_mapped().then(rings).flatten();
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.borrow().is_empty()
    }

    fn pop_pending(&self) -> Option<*mut uct_pending_req_t> {
        self.pending.borrow_mut().pop_front()
    }

    /// Runs pending requests until one finds no room, and says whether any got on.
    pub(super) fn retry_pending(&self, iface: &Iface) -> bool {
        /// So that requests which never lack room cannot hold a progress call.
        const MAX_CALLS: usize = 256;
        self.held.set(false);
        let mut got_on = false;
        for _ in 0..MAX_CALLS {
            let Some(request) = self.pop_pending() else {
                break;
            };
            // SAFETY: the request is the application's until its callback says that it is done.
            let status = unsafe { (*request).func.map_or(0, |func| status_code(func(request))) };
            got_on |= status >= 0;
            if self.destroyed.get() || iface.closed.get() {
                return got_on;
            }
            if status != 0 {
                self.pending.borrow_mut().push_front(request);
            }
            if status < 0 {
                break;
            }
            self.held.set(false);
        }
        self.held.set(self.has_pending());
        if self.has_pending() {
            iface.with(|engine| engine.retry(self.id));
        }
        got_on
    }
}

/// # Safety
///
/// The parameters name an open interface of this table, the fields of their mask are set, and the
/// place is writable.
pub unsafe extern "C" fn create(
    params: *const uct_ep_params_t,
    place: *mut uct_ep_h,
) -> ucs_status_t {
    let create = || {
        // SAFETY: the parameters name one of these interfaces, and the addresses are a peer's.
        let (head, iface, peer) = unsafe {
            let iface = Iface::of((*params).iface);
            let peer = endpoint::addresses(params)?
                .map(|(device, peer)| iface.peer(iface.base.require_host(device)?, peer.cast()));
            (
                uct_ep {
                    iface: (*params).iface,
                },
                iface,
                peer.transpose()?,
            )
        };
        iface.with(|engine| {
            let ep = engine.create(|id| {
                let (rings, held, pending, destroyed) = Default::default();
                Rc::new(Ep {
                    head,
                    id,
                    rings,
                    held,
                    pending,
                    destroyed,
                })
            });
            if let Some(peer) = peer {
                engine
                    .connect(ep.id, peer, None)
                    .inspect_err(|_| engine.destroy(ep.id))?;
            }
            Ok(Ep::handle(&ep))
        })
    };
    // SAFETY: the place is writable.
    unsafe { deliver(create(), place) }
}

/// # Safety
///
/// The endpoint is a live one of this table, and is not used again.
pub unsafe extern "C" fn destroy(ep: uct_ep_h) {
    // SAFETY: the handle is one of these endpoints, and the caller gives it up.
    let (ep, iface) = unsafe { Ep::of(ep) };
    if ep.has_pending() {
        log::warn!("destroying an endpoint whose pending requests were not purged");
    }
    ep.destroyed.set(true);
    let id = ep.id;
    iface.with(|engine| engine.destroy(id));
}

/// # Safety
///
/// The endpoint is a live one of this table, and the place has `ep_addr_len` bytes.
pub unsafe extern "C" fn get_address(ep: uct_ep_h, place: *mut uct_ep_addr_t) -> ucs_status_t {
    // SAFETY: the handle is one of these endpoints, and the place has `ep_addr_len` bytes.
    unsafe {
        let (ep, iface) = Ep::of(ep);
        iface.publish(&ep.id.token().to_le_bytes(), place)
    }
}

/// # Safety
///
/// The endpoint is a live one of this table, and the addresses are null or a peer's.
pub unsafe extern "C" fn connect_to_ep(
    ep: uct_ep_h,
    device: *const uct_device_addr_t,
    address: *const uct_ep_addr_t,
) -> ucs_status_t {
    if address.is_null() {
        return invalid!("the endpoint address is null").into();
    }
    // SAFETY: the handle is one of these endpoints, and the addresses are a peer's.
    let connect = || unsafe {
        let (ep, iface) = Ep::of(ep);
        let peer = iface.peer(
            iface.base.require_host(device)?,
            address.cast::<u8>().add(EP_PREFIX),
        )?;
        let token = u64::from_le_bytes(address.cast::<[u8; EP_PREFIX]>().read());
        iface.with(|engine| engine.connect(ep.id, peer, Some(token)))
    };
    connect().into()
}

/// # Safety
///
/// The endpoint is a live one of this table, and the request lives until it is done or purged.
pub unsafe extern "C" fn pending_add(
    ep: uct_ep_h,
    request: *mut uct_pending_req_t,
    _flags: c_uint,
) -> ucs_status_t {
    // SAFETY: the handle is one of these endpoints.
    let (ep, iface) = unsafe { Ep::of(ep) };
    let must_wait =
        iface.with(|it| it.check(ep.id).is_ok() && (ep.held.get() || it.is_blocked(ep.id)));
    if !must_wait {
        return Error::Busy.into();
    }
    ep.pending.borrow_mut().push_back(request);
    ep.held.set(true);
    ucs_status_t::UCS_OK
}

/// # Safety
///
/// The endpoint is a live one of this table, and the callback takes `arg`.
pub unsafe extern "C" fn pending_purge(
    ep: uct_ep_h,
    callback: uct_pending_purge_callback_t,
    arg: *mut c_void,
) {
    // SAFETY: the handle is one of these endpoints.
    let (ep, _) = unsafe { Ep::of(ep) };
    ep.held.set(false);
    for request in ep.pending.take() {
        match callback {
            // SAFETY: the application passed the callback with this argument.
            Some(callback) => unsafe { callback(request, arg) },
            None => log::warn!("dropping a pending request, since the purge has no callback"),
        }
    }
}

/// # Safety
///
/// The endpoint is a live one of this table, and `comp` is null or lives until it completes.
pub unsafe extern "C" fn flush(
    ep: uct_ep_h,
    flags: c_uint,
    comp: *mut uct_completion_t,
) -> ucs_status_t {
    direct::order(ep, flags);
    // SAFETY: the handle is one of these endpoints.
    let (ep, iface) = unsafe { Ep::of(ep) };
    let waiter = (!comp.is_null()).then(|| Waiter::new(comp));
    let flushed = match flags & uct_flush_flags::UCT_FLUSH_FLAG_CANCEL as c_uint {
        0 => ep
            .check_turn(iface)
            .and_then(|()| iface.with(|engine| engine.flush(ep.id, waiter))),
        _ => Ok(iface.with(|engine| engine.cancel(ep.id, waiter))),
    };
    progress_status(flushed.map(|flushed| !flushed))
}

/// # Safety
///
/// The endpoint is a live one of this table.
pub unsafe extern "C" fn fence(ep: uct_ep_h, _flags: c_uint) -> ucs_status_t {
    // SAFETY: the handle is one of these endpoints.
    let (ep, iface) = unsafe { Ep::of(ep) };
    iface.with(|engine| engine.fence(ep.id));
    ucs_status_t::UCS_OK
}

/// # Safety
///
/// The endpoint is a live one of this table.
pub unsafe extern "C" fn check(
    ep: uct_ep_h,
    _flags: c_uint,
    _comp: *mut uct_completion_t,
) -> ucs_status_t {
    // SAFETY: the handle is one of these endpoints.
    let (ep, iface) = unsafe { Ep::of(ep) };
    iface.with(|engine| engine.check(ep.id)).into()
}

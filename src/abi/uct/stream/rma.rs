//! Puts, gets and atomics over a network, and their completions.

use std::borrow::Cow;
use std::ffi::{c_uint, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use super::ep::Ep;
use super::{Iface, MAX_COPIED};
use crate::abi::ucs::status::{status_code, ucs_status_t};
use crate::abi::uct::direct::{self, Word};
use crate::abi::uct::memory::{key_of, outside};
use crate::abi::uct::types::*;
use crate::abi::uct::{MAX_IOV, invalid, length_status, pieces, progress_status, source};
use crate::error::{Error, Result};
use crate::logging;
use crate::sys::cpu::AtomicOp;
use crate::sys::heap::Buf;
use crate::sys::span::{Dst, Src};
use crate::transport::verbs::Loan;
use crate::transport::{Network, Operation, Outcome, Target};
use crate::uct::{LaneId, Request, Tl, key};

/// What an RDMA device moves in one operation.
const MAX_DEVICE_COPY: usize = 1 << 30;

/// What to do when an operation ends.
pub struct Waiter {
    comp: *mut uct_completion_t,
    result: Fetch,
    /// The local memory of a buffered operation.
    buffer: Option<Buf>,
    /// Lets a device use the program's registration of a zero-copy operation's buffer.
    loan: Option<Loan>,
}

enum Fetch {
    Nothing,
    Unpack(uct_unpack_callback_t, *mut c_void),
    /// With the word's width.
    Word(*mut c_void, usize),
}

impl Waiter {
    pub fn new(comp: *mut uct_completion_t) -> Self {
        let (result, buffer) = (Fetch::Nothing, None);
        Self {
            comp,
            result,
            buffer,
            loan: None,
        }
    }

    /// Gives the waiter a buffer, and returns a view that is valid until the waiter is dropped.
    ///
    /// # Safety
    ///
    /// The view is not used once the waiter is dropped or given another buffer.
    unsafe fn keep(&mut self, buffer: Option<Buf>) -> Result<Dst<'static>> {
        let bytes = self.buffer.insert(buffer.ok_or(Error::NoMemory)?).dst();
        // SAFETY: the bytes do not move, and the engine drops a waiter after its operation.
        Ok(unsafe { Dst::from_raw(bytes.as_ptr(), bytes.len()) })
    }

    /// # Safety
    ///
    /// The completion, callback and result place that the waiter was given are still valid.
    pub unsafe fn complete(self, outcome: Outcome) {
        let comp = self.comp;
        // SAFETY: the application keeps all that it passed with an operation until it completes.
        unsafe {
            match (outcome, self.result, &self.buffer) {
                (Ok(_), Fetch::Unpack(Some(unpack), arg), Some(data)) => {
                    unpack(arg, data.src().as_ptr().cast(), data.len());
                }
                (Ok(found), Fetch::Word(place, 4), _) => {
                    place.cast::<u32>().write_unaligned(found as u32)
                }
                (Ok(found), Fetch::Word(place, _), _) => place.cast::<u64>().write_unaligned(found),
                _ => {}
            }
            if comp.is_null() {
                return;
            }
            if let (Err(error), 0) = (outcome, status_code((*comp).status)) {
                (*comp).status = MaybeUninit::new(error.into());
            }
            (*comp).count -= 1;
            if let (0, Some(func)) = ((*comp).count, (*comp).func) {
                func(comp);
            }
        }
    }
}

pub const fn with_operations(others: uct_iface_ops) -> uct_iface_ops {
    uct_iface_ops {
        ep_put_short: put_short,
        ep_put_bcopy: put_bcopy,
        ep_put_zcopy: zcopy::<true>,
        ep_get_bcopy: get_bcopy,
        ep_get_zcopy: zcopy::<false>,
        ep_atomic_cswap64: compare_swap::<u64>,
        ep_atomic_cswap32: compare_swap::<u32>,
        ep_atomic32_post: post::<u32>,
        ep_atomic64_post: post::<u64>,
        ep_atomic32_fetch: fetch::<u32>,
        ep_atomic64_fetch: fetch::<u64>,
        ..others
    }
}

/// The most pieces and bytes of a zero-copy operation.
fn zcopy_limits(tl: Tl) -> (usize, usize) {
    match tl {
        Tl::Verbs => (1, MAX_DEVICE_COPY),
        _ => (MAX_IOV, isize::MAX as usize),
    }
}

pub fn describe(tl: Tl, cap: &mut uct_iface_caps_t) {
    let (max_iov, max_zcopy) = zcopy_limits(tl);
    cap.get = uct_rma_caps_t {
        max_short: 0,
        max_bcopy: MAX_COPIED,
        max_zcopy,
        max_iov,
        ..direct::LIMITS
    };
    cap.put = uct_rma_caps_t {
        max_short: MAX_COPIED,
        ..cap.get
    };
    cap.flags |= UCT_IFACE_FLAG_PUT_SHORT
        | UCT_IFACE_FLAG_PUT_BCOPY
        | UCT_IFACE_FLAG_PUT_ZCOPY
        | UCT_IFACE_FLAG_GET_BCOPY
        | UCT_IFACE_FLAG_GET_ZCOPY
        | UCT_IFACE_FLAG_INTER_NODE;
    if tl == Tl::Verbs {
        let add = 1 << uct_atomic_op::UCT_ATOMIC_OP_ADD as u64;
        cap.flags |= UCT_IFACE_FLAG_ATOMIC_DEVICE;
        cap.atomic64.op_flags = add;
        cap.atomic64.fop_flags = add | 1 << uct_atomic_op::UCT_ATOMIC_OP_CSWAP as u64;
    } else {
        cap.flags |= UCT_IFACE_FLAG_ATOMIC_CPU | UCT_IFACE_FLAG_PUT_AM_ORDER;
        (cap.atomic32, cap.atomic64) = (direct::ALL_ATOMICS, direct::ALL_ATOMICS);
    }
}

/// An endpoint that has room for an operation, and where the operation goes.
struct Route<'a> {
    iface: &'a Iface,
    lane: LaneId,
    address: u64,
    rkey: uct_rkey_t,
}

impl<'a> Route<'a> {
    /// # Safety
    ///
    /// The endpoint is a live one of this table, and the key is unpacked, for as long as the route
    /// is used.
    unsafe fn open(ep: uct_ep_h, address: u64, rkey: uct_rkey_t) -> Result<Self> {
        // SAFETY: the handle is one of these endpoints.
        let (ep, iface) = unsafe { Ep::of(ep) };
        ep.make_room(iface).map(|()| Self {
            iface,
            lane: ep.id,
            address,
            rkey,
        })
    }

    /// The key's target, if the key allows the operation.
    fn target(&self, len: usize, right: u8) -> Result<Cow<'a, Target>> {
        let is_aligned = right != key::ATOMIC || self.address.is_multiple_of(len as u64);
        if self.iface.base.tl == Tl::Verbs {
            let key = key::ShortKey::parse(self.rkey as u64).filter(|_| is_aligned);
            return key
                .and_then(|it| it.target(right))
                .map(Cow::Owned)
                .ok_or_else(|| {
                    invalid!(
                        "the key {:#x} does not allow this operation at {:#x}: it must be from \
                     uct_rkey_unpack, with these access flags, and an atomic must be aligned",
                        self.rkey,
                        self.address
                    )
                });
        }
        // SAFETY: the caller of `open` passed a key that is unpacked.
        let key = unsafe { key_of(self.rkey) }?;
        match key.window.offset(self.address, len, right) {
            Some(_) if is_aligned => Ok(Cow::Borrowed(&key.target)),
            _ => Err(outside(key, self.address, len)),
        }
    }

    fn start(
        &self,
        operation: Operation<'static>,
        offset: usize,
        target: &Target,
        waiter: Option<Waiter>,
    ) -> Result<bool> {
        let address = self.address + offset as u64;
        self.iface
            .with(|engine| engine.start(self.lane, Request { operation, address }, target, waiter))
    }

    /// Puts data whose buffer is the caller's again on return.
    fn put_copy(&self, data: Src<'_>) -> Result {
        if data.is_empty() {
            return Ok(());
        }
        let target = &*self.target(data.len(), key::PUT)?;
        if self.iface.base.tl == Tl::Tcp {
            return self.iface.with(|it| {
                it.lane(self.lane)
                    .map(|it| it.put_copy(data, self.address, target))
            });
        }
        let mut waiter = Waiter::new(null_mut());
        // SAFETY: the view goes to the engine with its waiter.
        let copy = unsafe { waiter.keep(Buf::concat(&[data])) }?;
        self.start(Operation::Put(copy.as_src()), 0, target, Some(waiter))
            .map(drop)
    }

    fn atomic<W: Word>(&self, op: AtomicOp, waiter: Option<Waiter>) -> Result<bool> {
        let width = size_of::<W>();
        let is_native = width == 8 && matches!(op, AtomicOp::Add(_) | AtomicOp::CompareSwap { .. });
        if self.iface.base.tl == Tl::Verbs && !is_native {
            return Err(logging::unsupported("a UCT atomic that RDMA devices lack"));
        }
        self.start(
            Operation::Atomic(op, width),
            0,
            &*self.target(width, key::ATOMIC)?,
            waiter,
        )
    }
}

fn check_size(len: usize, max_len: usize) -> Result {
    match len <= max_len {
        true => Ok(()),
        false => Err(invalid!(
            "{len} bytes are past this call's limit of {max_len}"
        )),
    }
}

/// # Safety
///
/// The endpoint is a live one of this table, the key is unpacked, and the buffer has `length`
/// bytes.
unsafe extern "C" fn put_short(
    ep: uct_ep_h,
    buffer: *const c_void,
    length: c_uint,
    address: u64,
    rkey: uct_rkey_t,
) -> ucs_status_t {
    // SAFETY: the endpoint, the buffer and the key are the caller's.
    let put =
        |()| unsafe { Route::open(ep, address, rkey)?.put_copy(source(buffer, length as usize)) };
    check_size(length as usize, MAX_COPIED).and_then(put).into()
}

/// # Safety
///
/// The endpoint is a live one of this table, the key is unpacked, and the callback takes `arg` and
/// writes no more than `max_bcopy`.
unsafe extern "C" fn put_bcopy(
    ep: uct_ep_h,
    pack: uct_pack_callback_t,
    arg: *mut c_void,
    address: u64,
    rkey: uct_rkey_t,
) -> isize {
    // SAFETY: the endpoint, the callback and the key are the caller's.
    length_status(unsafe {
        Route::open(ep, address, rkey).and_then(|route| {
            route
                .iface
                .base
                .with_packed(pack, arg, MAX_COPIED, |data| route.put_copy(data))
        })
    })
}

/// # Safety
///
/// The endpoint is a live one of this table, and the key is unpacked. The callback takes `arg`, and
/// `comp` is null or lives until it completes.
unsafe extern "C" fn get_bcopy(
    ep: uct_ep_h,
    unpack: uct_unpack_callback_t,
    arg: *mut c_void,
    length: usize,
    address: u64,
    rkey: uct_rkey_t,
    comp: *mut uct_completion_t,
) -> ucs_status_t {
    let get = |()| {
        let result = Fetch::Unpack(unpack, arg);
        let mut waiter = Waiter {
            result,
            ..Waiter::new(comp)
        };
        // SAFETY: the endpoint and the key are the caller's, and the view goes with its waiter.
        let (route, into) = unsafe {
            (
                Route::open(ep, address, rkey)?,
                waiter.keep(Buf::new(length))?,
            )
        };
        route.start(
            Operation::Get(into),
            0,
            &*route.target(length, key::GET)?,
            Some(waiter),
        )
    };
    progress_status(check_size(length, MAX_COPIED).and_then(get))
}

/// # Safety
///
/// The endpoint is a live one of this table, and the key is unpacked. The pieces and `comp` live
/// until the operation completes.
unsafe extern "C" fn zcopy<const PUT: bool>(
    ep: uct_ep_h,
    iov: *const uct_iov_t,
    count: usize,
    address: u64,
    rkey: uct_rkey_t,
    comp: *mut uct_completion_t,
) -> ucs_status_t {
    let copy = || {
        // SAFETY: the endpoint and the key are the caller's, as the pieces are until completion.
        let (route, pieces, total) = unsafe {
            let (max_count, max_len) = zcopy_limits(Ep::of(ep).1.base.tl);
            let (pieces, total) = pieces(iov, count, max_count)?;
            check_size(total, max_len)?;
            (Route::open(ep, address, rkey)?, pieces, total)
        };
        let (mut offset, mut goes_on) = (0, false);
        for piece in pieces.filter(|piece| !piece.is_empty()) {
            let (operation, right) = match PUT {
                true => (Operation::Put(piece.as_src()), key::PUT),
                false => (Operation::Get(piece), key::GET),
            };
            // Frames keep their order, so the last piece ends last.
            let mut waiter = (offset + piece.len() == total).then(|| Waiter::new(comp));
            if let (Some(waiter), Tl::Verbs) = (&mut waiter, route.iface.base.tl) {
                // SAFETY: there is one piece, and its handle is null or from `uct_md_mem_reg`.
                let region = unsafe { (*iov).memh.cast::<key::Region>().as_ref() };
                let pins = region
                    .and_then(key::Region::registration)
                    .map(|it| &it.pins);
                waiter.loan = pins.and_then(|pins| route.iface.with(|it| it.host.lend(pins)));
            }
            goes_on = route.start(operation, offset, &*route.target(total, right)?, waiter)?;
            offset += piece.len();
        }
        Ok(goes_on)
    };
    progress_status(copy())
}

/// # Safety
///
/// The endpoint is a live one of this table, and the key is unpacked.
unsafe extern "C" fn post<W: Word>(
    ep: uct_ep_h,
    opcode: c_uint,
    value: W,
    address: u64,
    rkey: uct_rkey_t,
) -> ucs_status_t {
    // SAFETY: the endpoint and the key are the caller's.
    let route = unsafe { Route::open(ep, address, rkey) };
    let post = |op| route?.atomic::<W>(op, None).map(drop);
    direct::atomic_op(opcode, value.into())
        .and_then(post)
        .into()
}

/// # Safety
///
/// The endpoint is a live one of this table, and the key is unpacked. The result's place and `comp`
/// live until the operation completes.
unsafe fn fetch_with<W: Word>(
    ep: uct_ep_h,
    op: AtomicOp,
    place: *mut W,
    address: u64,
    rkey: uct_rkey_t,
    comp: *mut uct_completion_t,
) -> Result<bool> {
    let result = Fetch::Word(place.cast(), size_of::<W>());
    // SAFETY: the endpoint and the key are the caller's.
    unsafe { Route::open(ep, address, rkey) }?.atomic::<W>(
        op,
        Some(Waiter {
            result,
            ..Waiter::new(comp)
        }),
    )
}

/// # Safety
///
/// The endpoint is a live one of this table, and the key is unpacked. The result's place and `comp`
/// live until the operation completes.
unsafe extern "C" fn fetch<W: Word>(
    ep: uct_ep_h,
    opcode: c_uint,
    value: W,
    result: *mut W,
    address: u64,
    rkey: uct_rkey_t,
    comp: *mut uct_completion_t,
) -> ucs_status_t {
    // SAFETY: the endpoint, the key, the result's place and the completion are the caller's.
    let fetch = |op| unsafe { fetch_with(ep, op, result, address, rkey, comp) };
    progress_status(direct::atomic_op(opcode, value.into()).and_then(fetch))
}

/// # Safety
///
/// The endpoint is a live one of this table, and the key is unpacked. The result's place and `comp`
/// live until the operation completes.
unsafe extern "C" fn compare_swap<W: Word>(
    ep: uct_ep_h,
    compare: W,
    swap: W,
    address: u64,
    rkey: uct_rkey_t,
    result: *mut W,
    comp: *mut uct_completion_t,
) -> ucs_status_t {
    let (expected, new) = (compare.into(), swap.into());
    // SAFETY: the endpoint, the key, the result's place and the completion are the caller's.
    progress_status(unsafe {
        fetch_with(
            ep,
            AtomicOp::CompareSwap { expected, new },
            result,
            address,
            rkey,
            comp,
        )
    })
}

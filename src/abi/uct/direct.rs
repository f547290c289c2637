//! Operations that end within their call: puts, gets and atomics on memory that this process can
//! touch, and the flushes and fences that go with them.

use std::ffi::{c_uint, c_void};
use std::sync::atomic::{Ordering, fence};

use super::iface::{Base, run_pack};
use super::memory::{key_of, outside};
use super::types::*;
use super::{MAX_IOV, iface, invalid, length_status, pieces, refused, source};
use crate::abi::ucs::status::ucs_status_t;
use crate::error::{Error, Result};
use crate::sys::cpu::{self, AtomicOp};
use crate::sys::span::{Dst, Src};

pub const FLAGS: u64 = UCT_IFACE_FLAG_PUT_SHORT
    | UCT_IFACE_FLAG_PUT_BCOPY
    | UCT_IFACE_FLAG_PUT_ZCOPY
    | UCT_IFACE_FLAG_GET_SHORT
    | UCT_IFACE_FLAG_GET_BCOPY
    | UCT_IFACE_FLAG_GET_ZCOPY
    | UCT_IFACE_FLAG_ATOMIC_CPU
    | UCT_IFACE_FLAG_PUT_AM_ORDER;

pub const LIMITS: uct_rma_caps_t = uct_rma_caps_t {
    max_short: c_uint::MAX as usize,
    max_bcopy: usize::MAX,
    min_zcopy: 0,
    max_zcopy: usize::MAX,
    opt_zcopy_align: 1,
    align_mtu: 1,
    max_iov: MAX_IOV,
};

/// The `max_bcopy` of a put to mapped memory.
pub const MAX_MAPPED_PACK: usize = 8 << 20;

/// Add, and, or and xor, which may also fetch, as swap and compare-and-swap do.
pub const ALL_ATOMICS: uct_atomic_caps_t = uct_atomic_caps_t {
    op_flags: 0xf,
    fop_flags: 0x3f,
};

/// For an interface on which nothing ever waits.
pub const IDLE_OPS: uct_iface_ops = {
    extern "C" fn flush<H>(handle: H, flags: c_uint, _: *mut uct_completion_t) -> ucs_status_t {
        order(handle, flags)
    }
    extern "C" fn pending_add(_: uct_ep_h, _: *mut uct_pending_req_t, _: c_uint) -> ucs_status_t {
        Error::Busy.into()
    }
    extern "C" fn purge(_: uct_ep_h, _: uct_pending_purge_callback_t, _: *mut c_void) {}
    extern "C" fn switch_progress(_: uct_iface_h, _: c_uint) {}
    extern "C" fn progress(_: uct_iface_h) -> c_uint {
        0
    }
    uct_iface_ops {
        ep_pending_add: pending_add,
        ep_pending_purge: purge,
        ep_flush: flush,
        ep_fence: order,
        ep_check: flush,
        iface_flush: flush,
        iface_fence: order,
        iface_progress_enable: switch_progress,
        iface_progress_disable: switch_progress,
        iface_progress: progress,
        iface_get_device_address: iface::get_device_address,
        ..refused::OPS
    }
};

/// Keeps earlier loads and stores before later ones.
pub extern "C" fn order<H>(_handle: H, _flags: c_uint) -> ucs_status_t {
    fence(Ordering::AcqRel);
    ucs_status_t::UCS_OK
}

/// Adds the one-sided operations to a table: on a key's mapping, or else on this process's memory.
pub const fn with_operations<const MAPPED: bool>(others: uct_iface_ops) -> uct_iface_ops {
    uct_iface_ops {
        ep_put_short: put_short::<MAPPED>,
        ep_put_bcopy: if MAPPED {
            put_bcopy_mapped
        } else {
            put_bcopy_local
        },
        ep_put_zcopy: zcopy::<MAPPED, true>,
        ep_get_short: get_short::<MAPPED>,
        ep_get_bcopy: if MAPPED {
            get_bcopy_mapped
        } else {
            get_bcopy::<false>
        },
        ep_get_zcopy: zcopy::<MAPPED, false>,
        ep_atomic_cswap64: compare_swap::<MAPPED, u64>,
        ep_atomic_cswap32: compare_swap::<MAPPED, u32>,
        ep_atomic32_post: post::<MAPPED, u32>,
        ep_atomic64_post: post::<MAPPED, u64>,
        ep_atomic32_fetch: fetch::<MAPPED, u32>,
        ep_atomic64_fetch: fetch::<MAPPED, u64>,
        ..others
    }
}

/// The operand of an atomic.
pub trait Word: Copy + Into<u64> {
    fn cut(value: u64) -> Self;
}

impl Word for u32 {
    fn cut(value: u64) -> Self {
        value as Self
    }
}

impl Word for u64 {
    fn cut(value: u64) -> Self {
        value
    }
}

/// The operation with this `uct_atomic_op_t`. Compare-and-swap has calls of its own.
#[inline(always)]
pub fn atomic_op(opcode: c_uint, value: u64) -> Result<AtomicOp> {
    Ok(match opcode {
        0 => AtomicOp::Add(value),
        1 => AtomicOp::And(value),
        2 => AtomicOp::Or(value),
        3 => AtomicOp::Xor(value),
        4 => AtomicOp::Swap(value),
        _ => return Err(no_such_atomic(opcode)),
    })
}

/// # Safety
///
/// With `MAPPED`, the key is unpacked while the view is used. Otherwise the range is the caller's
/// own memory.
#[inline(always)]
unsafe fn target<'a, const MAPPED: bool>(
    address: u64,
    len: usize,
    rkey: uct_rkey_t,
) -> Result<Dst<'a>> {
    // SAFETY: the key is unpacked. Without one, the caller answers for an address of its own.
    unsafe {
        if !MAPPED {
            return Ok(Dst::from_raw(
                std::ptr::with_exposed_provenance_mut(address as usize),
                len,
            ));
        }
        if len == 0 {
            return Ok(Dst::EMPTY);
        }
        let key = key_of(rkey)?;
        key.mapped(address, len)
            .ok_or_else(|| outside(key, address, len))
    }
}

/// # Safety
///
/// The endpoint is live, the buffer has `length` bytes, and the key is unpacked. Without a key, the
/// address is the caller's own memory.
unsafe extern "C" fn put_short<const MAPPED: bool>(
    ep: uct_ep_h,
    buffer: *const c_void,
    length: c_uint,
    address: u64,
    rkey: uct_rkey_t,
) -> ucs_status_t {
    // SAFETY: the endpoint, the buffer and the key are the caller's.
    unsafe {
        if MAPPED {
            Base::of((*ep).iface).lookout.begin();
        }
        let data = source(buffer, length as usize);
        target::<MAPPED>(address, data.len(), rkey)
            .map(|to| _ = to.copy_from(data))
            .into()
    }
}

/// # Safety
///
/// The callback takes `arg`, and all that it writes at `address` is the caller's memory.
unsafe extern "C" fn put_bcopy_local(
    _ep: uct_ep_h,
    pack: uct_pack_callback_t,
    arg: *mut c_void,
    address: u64,
    _rkey: uct_rkey_t,
) -> isize {
    let to = std::ptr::with_exposed_provenance_mut(address as usize);
    // SAFETY: the callback and the memory are the caller's.
    pack.map_or(0, |pack| unsafe { pack(to, arg) }) as isize
}

/// The size shows only once the callback has written. So it writes in place only where the key has
/// room for the most that it may write, and otherwise into a buffer.
///
/// # Safety
///
/// The endpoint is live, the callback takes `arg`, and the key is unpacked.
unsafe extern "C" fn put_bcopy_mapped(
    ep: uct_ep_h,
    pack: uct_pack_callback_t,
    arg: *mut c_void,
    address: u64,
    rkey: uct_rkey_t,
) -> isize {
    // SAFETY: the endpoint, the callback and the key are the caller's, and both places hold the limit.
    let put = || unsafe {
        if let Some(to) = key_of(rkey)?.mapped(address, MAX_MAPPED_PACK) {
            return Ok(run_pack(pack, arg, to));
        }
        let copy = |data: Src<'_>| {
            target::<true>(address, data.len(), rkey).map(|to| _ = to.copy_from(data))
        };
        Base::of((*ep).iface).with_packed(pack, arg, MAX_MAPPED_PACK, copy)
    };
    length_status(put())
}

/// # Safety
///
/// The buffer has room for `length` bytes, and the key is unpacked. Without a key, the address is
/// the caller's own memory.
unsafe extern "C" fn get_short<const MAPPED: bool>(
    _ep: uct_ep_h,
    buffer: *mut c_void,
    length: c_uint,
    address: u64,
    rkey: uct_rkey_t,
) -> ucs_status_t {
    // SAFETY: the buffer and the key are the caller's.
    unsafe {
        let into = Dst::from_raw(buffer.cast(), length as usize);
        target::<MAPPED>(address, into.len(), rkey)
            .map(|from| _ = into.copy_from(from.as_src()))
            .into()
    }
}

/// # Safety
///
/// The callback takes `arg`, and the key is unpacked. Without a key, the address is the caller's
/// own memory.
#[inline(never)]
unsafe extern "C" fn get_bcopy<const MAPPED: bool>(
    _ep: uct_ep_h,
    unpack: uct_unpack_callback_t,
    arg: *mut c_void,
    length: usize,
    address: u64,
    rkey: uct_rkey_t,
    _comp: *mut uct_completion_t,
) -> ucs_status_t {
    // SAFETY: the callback and the key are the caller's.
    unsafe {
        let show =
            |from: Dst<'_>| unpack.map_or((), |unpack| unpack(arg, from.as_ptr().cast(), length));
        target::<MAPPED>(address, length, rkey).map(show).into()
    }
}

/// As `get_bcopy`, which it leaves all that is unusual to. The whole call takes a few cycles.
///
/// # Safety
///
/// The callback takes `arg`, and the key is unpacked.
unsafe extern "C" fn get_bcopy_mapped(
    ep: uct_ep_h,
    unpack: uct_unpack_callback_t,
    arg: *mut c_void,
    length: usize,
    address: u64,
    rkey: uct_rkey_t,
    comp: *mut uct_completion_t,
) -> ucs_status_t {
    // SAFETY: the callback and the key are the caller's.
    unsafe {
        // One comparison rules out both of the values that stand for no key.
        if rkey.cast_signed() > 0
            && let Some(unpack) = unpack
            && let Some(from) = key_of(rkey).ok().and_then(|it| it.mapped(address, length))
        {
            unpack(arg, from.as_ptr().cast(), length);
            return ucs_status_t::UCS_OK;
        }
        cpu::seldom();
        get_bcopy::<true>(ep, unpack, arg, length, address, rkey, comp)
    }
}

/// # Safety
///
/// `iov` lists `count` valid pieces, and the key is unpacked. Without a key, the address is the
/// caller's own memory.
unsafe extern "C" fn zcopy<const MAPPED: bool, const PUT: bool>(
    _ep: uct_ep_h,
    iov: *const uct_iov_t,
    count: usize,
    address: u64,
    rkey: uct_rkey_t,
    _comp: *mut uct_completion_t,
) -> ucs_status_t {
    let copy = || {
        // SAFETY: the pieces and the key are the caller's.
        let (pieces, mut remote) = unsafe {
            let (pieces, total) = pieces(iov, count, MAX_IOV)?;
            (pieces, target::<MAPPED>(address, total, rkey)?)
        };
        for piece in pieces {
            let (to, from) = if PUT {
                (remote, piece)
            } else {
                (piece, remote)
            };
            remote = remote.skip(to.copy_from(from.as_src()));
        }
        Ok(())
    };
    copy().into()
}

/// # Safety
///
/// The key is unpacked. Without a key, the address is the caller's own memory.
#[inline(always)]
unsafe fn apply<const MAPPED: bool, W: Word>(
    op: AtomicOp,
    address: u64,
    rkey: uct_rkey_t,
) -> Result<W> {
    // SAFETY: the key is the caller's.
    let word = unsafe { target::<MAPPED>(address, size_of::<W>(), rkey) }?;
    let found = op.apply(word).map(W::cut);
    found.ok_or_else(|| misaligned(address, size_of::<W>()))
}

#[cold]
fn no_such_atomic(opcode: c_uint) -> Error {
    invalid!("this call has no atomic operation {opcode}")
}

#[cold]
fn misaligned(address: u64, width: usize) -> Error {
    invalid!("{address:#x} is not aligned for an atomic of {width} bytes")
}

/// # Safety
///
/// The key is unpacked. Without a key, the address is the caller's own memory.
unsafe extern "C" fn post<const MAPPED: bool, W: Word>(
    _ep: uct_ep_h,
    opcode: c_uint,
    value: W,
    address: u64,
    rkey: uct_rkey_t,
) -> ucs_status_t {
    // SAFETY: the key is the caller's.
    let apply = |op| unsafe { apply::<MAPPED, W>(op, address, rkey) }.map(drop);
    atomic_op(opcode, value.into()).and_then(apply).into()
}

/// # Safety
///
/// `result` is writable, and the key is unpacked. Without a key, the address is the caller's own
/// memory.
unsafe extern "C" fn fetch<const MAPPED: bool, W: Word>(
    _ep: uct_ep_h,
    opcode: c_uint,
    value: W,
    result: *mut W,
    address: u64,
    rkey: uct_rkey_t,
    _comp: *mut uct_completion_t,
) -> ucs_status_t {
    // SAFETY: the key and the result's place are the caller's.
    let apply =
        |op| unsafe { apply::<MAPPED, W>(op, address, rkey).map(|it| result.write_unaligned(it)) };
    atomic_op(opcode, value.into()).and_then(apply).into()
}

/// # Safety
///
/// `result` is writable, and the key is unpacked. Without a key, the address is the caller's own
/// memory.
unsafe extern "C" fn compare_swap<const MAPPED: bool, W: Word>(
    _ep: uct_ep_h,
    compare: W,
    swap: W,
    address: u64,
    rkey: uct_rkey_t,
    result: *mut W,
    _comp: *mut uct_completion_t,
) -> ucs_status_t {
    let (expected, new) = (compare.into(), swap.into());
    let op = AtomicOp::CompareSwap { expected, new };
    // SAFETY: the key and the result's place are the caller's.
    unsafe { apply::<MAPPED, W>(op, address, rkey).map(|it| result.write_unaligned(it)) }.into()
}

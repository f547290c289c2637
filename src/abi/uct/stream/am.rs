//! Sending active messages. Every send ends within its call: what does not fit is copied.
//!
//! In shared memory a message is one record, written in place, which its handler reads in place.

use std::ffi::{c_uint, c_void};

use arrayvec::ArrayVec;

use super::ep::Ep;
use super::rma::Waiter;
use super::{Iface, MAX_COPIED};
use crate::abi::ucs::status::ucs_status_t;
use crate::abi::uct::iface::{check_message, run_pack};
use crate::abi::uct::types::*;
use crate::abi::uct::{MAX_IOV, length_status, pieces, progress_status, source};
use crate::error::{Error, Result};
use crate::sys::span::{Dst, Src};
use crate::transport::Conn;
use crate::transport::shm::Express;
use crate::uct::{HEAD, MAX_MESSAGE, Tl, message_header, short_head};

pub fn max_zcopy(tl: Tl) -> usize {
    if tl.is_mapped() {
        MAX_COPIED
    } else {
        MAX_MESSAGE
    }
}

#[inline(never)]
fn send(ep: &Ep, iface: &Iface, id: u8, parts: &[Src<'_>]) -> Result {
    ep.make_room(iface)?;
    iface.with(|engine| engine.send_message(ep.id, id, parts))
}

/// # Safety
///
/// The endpoint is a live one of this table, and the payload has `length` bytes.
pub unsafe extern "C" fn short(
    handle: uct_ep_h,
    id: u8,
    header: u64,
    payload: *const c_void,
    length: c_uint,
) -> ucs_status_t {
    // SAFETY: the handle is one of these endpoints, and the payload is the caller's.
    unsafe {
        let ((ep, _), data) = (Ep::of(handle), source(payload, length as usize));
        if usize::from(id) < UCT_AM_ID_MAX
            && !ep.is_held()
            && data.len() <= Express::SHORT
            && let Some(Some(rings)) = ep.rings.try_borrow_mut().as_deref()
            && rings.try_write_short(
                short_head(id, header.to_ne_bytes(), data.len()),
                data,
                || {},
            )
        {
            return ucs_status_t::UCS_OK;
        }
        short_of_any_length(handle, id, header, payload, length)
    }
}

/// # Safety
///
/// The endpoint is a live one of this table, and the payload has `length` bytes.
#[inline(never)]
unsafe extern "C" fn short_of_any_length(
    ep: uct_ep_h,
    id: u8,
    header: u64,
    payload: *const c_void,
    length: c_uint,
) -> ucs_status_t {
    // SAFETY: the handle is one of these endpoints, and the payload is the caller's.
    let ((ep, iface), payload) = unsafe { (Ep::of(ep), source(payload, length as usize)) };
    let attempt = || {
        let first = header.to_ne_bytes();
        check_message(id, first.len() + payload.len(), MAX_COPIED)?;
        ep.check_turn(iface)?;
        if iface.with(|engine| engine.try_send_short(ep.id, id, first, payload)) {
            return Ok(());
        }
        send(ep, iface, id, &[first[..].into(), payload])
    };
    let result = attempt();
    ep.review_rings(iface);
    result.into()
}

/// # Safety
///
/// The endpoint is a live one of this table, and `iov` lists `count` readable pieces.
unsafe fn send_pieces(
    ep: uct_ep_h,
    id: u8,
    header: Src<'_>,
    iov: *const uct_iov_t,
    count: usize,
    max_len: usize,
) -> Result {
    // SAFETY: the handle is one of these endpoints, and the pieces are the caller's.
    let ((ep, iface), (pieces, total)) = unsafe { (Ep::of(ep), pieces(iov, count, MAX_IOV)?) };
    let len = header.len().saturating_add(total);
    check_message(id, len, max_len)?;
    let parts: ArrayVec<_, { MAX_IOV + 1 }> = [header]
        .into_iter()
        .chain(pieces.map(Dst::as_src))
        .filter(|part| !part.is_empty())
        .collect();
    send(ep, iface, id, &parts)
}

/// # Safety
///
/// The endpoint is a live one of this table, and `iov` lists `count` readable pieces.
pub unsafe extern "C" fn short_iov(
    ep: uct_ep_h,
    id: u8,
    iov: *const uct_iov_t,
    count: usize,
) -> ucs_status_t {
    // SAFETY: the endpoint and the pieces are the caller's.
    unsafe { send_pieces(ep, id, Src::EMPTY, iov, count, MAX_COPIED) }.into()
}

/// # Safety
///
/// The endpoint is a live one of this table, the header and the pieces are readable, and `comp` is
/// null or lives until it completes.
pub unsafe extern "C" fn zcopy(
    ep: uct_ep_h,
    id: u8,
    header: *const c_void,
    header_length: c_uint,
    iov: *const uct_iov_t,
    count: usize,
    _flags: c_uint,
    comp: *mut uct_completion_t,
) -> ucs_status_t {
    // SAFETY: the endpoint, the header and the pieces are the caller's.
    let (sent, (ep, iface)) = unsafe {
        let header = source(header, header_length as usize);
        let max_len = max_zcopy(Ep::of(ep).1.base.tl);
        (send_pieces(ep, id, header, iov, count, max_len), Ep::of(ep))
    };
    // Open MPI's btl/uct takes `UCS_OK` from this call for a failure, and sends the message again.
    let reports_later = sent.is_ok() && iface.base.tl.is_network() && !comp.is_null();
    if reports_later {
        iface.with(|engine| engine.end_later(ep.id, Waiter::new(comp)));
    }
    progress_status(sent.map(|()| reports_later))
}

/// # Safety
///
/// The endpoint is a live one of this table, and the callback takes `arg` and writes no more than
/// `max_bcopy`.
pub unsafe extern "C" fn bcopy(
    ep: uct_ep_h,
    id: u8,
    pack: uct_pack_callback_t,
    arg: *mut c_void,
    _flags: c_uint,
) -> isize {
    // SAFETY: the handle is one of these endpoints.
    let (ep, iface) = unsafe { Ep::of(ep) };
    let is_plain = usize::from(id) < UCT_AM_ID_MAX && !ep.is_held();
    let lend = |rings: &Express| rings.try_lend(HEAD + MAX_COPIED);
    let room = ep
        .rings
        .borrow_mut()
        .as_ref()
        .filter(|_| is_plain)
        .and_then(lend);
    if let Some(room) = room {
        // SAFETY: the callback is the caller's, and the room is large enough.
        let packed = unsafe { run_pack(pack, arg, room.bytes().skip(HEAD)) };
        room.send(message_header(id, packed).encode::<HEAD>(), packed);
        return packed as isize;
    }
    let attempt = || {
        check_message(id, 0, 0)?;
        ep.make_room(iface)?;
        ep.review_rings(iface);
        let lane = ep.id;
        if iface.base.tl.is_network() {
            let send = |data: Src<'_>| iface.with(|engine| engine.send_message(lane, id, &[data]));
            // SAFETY: the callback is the caller's.
            return unsafe { iface.base.with_packed(pack, arg, MAX_COPIED, send) };
        }
        let mut detached = iface
            .with(|engine| engine.detach(lane))
            .ok_or(Error::Canceled)?;
        let mut len = None;
        if let Conn::Shm(ring) = detached.conn()
            && let Some(record) = ring.reserve(HEAD + MAX_COPIED)
        {
            // SAFETY: the callback is the caller's, and the record is large enough.
            let packed = unsafe { run_pack(pack, arg, record.skip(HEAD).take(MAX_COPIED)) };
            record.write_first(message_header(id, packed).encode::<HEAD>());
            ring.commit(HEAD + packed);
            len = Some(packed);
        }
        iface.with(|engine| {
            engine.attach(lane, detached);
            len.ok_or_else(|| engine.refusal(lane))
        })
    };
    length_status(attempt())
}

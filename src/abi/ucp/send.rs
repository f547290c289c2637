//! What tagged, active-message and stream sends share.

use std::ffi::c_void;

use super::datatype::{Layout, Scattered};
use super::handles::{WorkerHandle, enter_endpoint, unlocked_endpoint};
use super::params::Params;
use super::pool::{Extra, Kind, RequestPtr, operate};
use super::types::ucp_ep_h;
use super::types::ucp_op_attr_t::{UCP_OP_ATTR_FLAG_FAST_CMPL, UCP_OP_ATTR_FLAG_NO_IMM_CMPL};
use crate::abi::ucs::status::{ucs_status_ptr_t, ucs_status_t};
use crate::error::{Error, Result};
use crate::proto::wire::MAX_AM_HEADER;
use crate::sys::heap::{Buf, try_box};
use crate::sys::span::{Dst, Src};
use crate::worker::{Effort, EndpointId, Envelope, Message, Receive, Sink, Source};

/// Up to here, a scattered buffer is packed at once. A longer one is packed as it is sent.
const PACK_AT_ONCE: usize = 32 << 10;

/// From here, packing straight into a ring saves more than it costs.
const PLACED_LEAST: usize = 512;

/// The whole of a plain send of one cache line on a worker with no lock. An export tries this and
/// otherwise jumps to a twin that calls `send`, so that here nothing is kept on the stack: a load that
/// cannot be forwarded from such a store waits for every earlier store, those to the ring included.
#[inline(always)]
pub(super) unsafe fn send_at_once(
    ep: ucp_ep_h,
    envelope: Envelope<'_>,
    buffer: *const c_void,
    count: usize,
    params: Params,
) -> bool {
    // SAFETY: the caller's endpoint is ours, and its buffer is as its parameters say.
    unsafe {
        if !params.is_bytes_without(UCP_OP_ATTR_FLAG_NO_IMM_CMPL, buffer) {
            return false;
        }
        let Some((worker, id)) = unlocked_endpoint(ep) else {
            return false;
        };
        let Some(mut core) = worker.core_briefly() else {
            return false;
        };
        let data = Src::from_raw(buffer.cast(), count);
        envelope.trailer().is_empty() && core.try_send(id, envelope, &[data], count, Effort::Least)
    }
}

impl WorkerHandle {
    /// The fast path, for contiguous data.
    #[inline(always)]
    fn try_send(&self, id: EndpointId, envelope: Envelope<'_>, data: Src<'_>) -> bool {
        let trailer = envelope.trailer();
        let len = data.len().saturating_add(trailer.len());
        !self.is_inherited()
            && trailer.len() <= MAX_AM_HEADER
            && self
                .core()
                .try_send(id, envelope, &[data, trailer], len, Effort::Full)
    }

    /// The same for a datatype, which packs into the transport's own memory.
    fn try_send_in_place(
        &self,
        id: EndpointId,
        envelope: Envelope<'_>,
        scattered: &mut Scattered,
    ) -> bool {
        if self.is_inherited() {
            return false;
        }
        let Some(place) = self.core().place_message(id, envelope, scattered.len) else {
            return false;
        };
        let is_whole = scattered.pack(0, place) == scattered.len;
        self.core().send_placed(is_whole.then_some((id, envelope)))
    }
}

/// The envelope is made where it is used. One that a call may take lives on the stack throughout.
#[inline(always)]
pub(super) unsafe fn send<'a>(
    ep: ucp_ep_h,
    envelope: impl Fn() -> Envelope<'a>,
    buffer: *const c_void,
    count: usize,
    params: Params,
) -> ucs_status_ptr_t {
    // SAFETY: the caller's endpoint is ours, and its buffer is as its parameters say.
    unsafe {
        if let Some(len) = params.simple_length(buffer, count) {
            let data = Src::from_raw(buffer.cast(), len);
            let (worker, id) = enter_endpoint(ep);
            if worker.try_send(id, envelope(), data) {
                return std::ptr::null_mut();
            }
        }
        send_slowly(ep, envelope(), buffer, count, params)
    }
}

/// A send's bytes, and the datatype that packs them if they are asked for piece by piece.
type Prepared = (Source, Option<Scattered>);

/// Readies a buffer of any datatype for the core. `None` if it could be sent on the spot.
#[inline(always)]
fn prepare(
    worker: &WorkerHandle,
    id: EndpointId,
    envelope: Envelope<'_>,
    layout: Layout,
    params: Params,
) -> Result<Option<Prepared>> {
    let may_complete = !params.wants_request();
    let mut scattered = match layout {
        Layout::Scattered(scattered) => scattered,
        Layout::Device(buffer) => {
            return Ok(Some((
                Source::Device(worker.core().outflow(*buffer)?),
                None,
            )));
        }
        Layout::Contiguous(bytes) => {
            let is_sent = may_complete
                && !goes_uncopied(worker, id, bytes.len(), params)
                && worker.try_send(id, envelope, bytes.as_src());
            return Ok((!is_sent).then(|| (Source::Bytes(params.lend(bytes)), None)));
        }
    };
    let len = scattered.len;
    if may_complete
        && envelope.trailer().is_empty()
        && let Some(parts) = scattered.parts()
        && !worker.is_inherited()
        && worker
            .core()
            .try_send(id, envelope, Dst::as_srcs(parts), len, Effort::Full)
    {
        return Ok(None);
    }
    let must_be_whole = matches!(
        envelope,
        Envelope::Stream
            | Envelope::Am {
                offer: Some(false),
                ..
            }
    );
    if len > PACK_AT_ONCE && !must_be_whole && !worker.core().may_force_eager(len) {
        return Ok(Some((Source::Packed(len), Some(scattered))));
    }
    if may_complete && len >= PLACED_LEAST && worker.try_send_in_place(id, envelope, &mut scattered)
    {
        return Ok(None);
    }
    let buf = worker.core().pool().get(len);
    let packed = scattered.pack_whole(buf)?;
    drop(scattered);
    if may_complete && worker.try_send(id, envelope, packed.src()) {
        worker.core().pool().put(packed);
        return Ok(None);
    }
    Ok(Some((Source::Bytes(packed.into()), None)))
}

/// Whether a message had better not take the fast path, which copies it.
#[inline(always)]
fn goes_uncopied(worker: &WorkerHandle, id: EndpointId, len: usize, params: Params) -> bool {
    params.is_registered(len) && !params.must_not_wait() && worker.core().has_device(id)
}

#[inline(never)]
unsafe fn send_slowly(
    ep: ucp_ep_h,
    envelope: Envelope<'_>,
    buffer: *const c_void,
    count: usize,
    params: Params,
) -> ucs_status_ptr_t {
    // SAFETY: as in `send`, and the buffer lasts until the request completes.
    let ((worker, id), layout) =
        unsafe { (enter_endpoint(ep), params.layout(buffer, count, true)) };
    let worker = &*worker;
    let envelope = match envelope {
        Envelope::Tag(tag) if params.has(UCP_OP_ATTR_FLAG_FAST_CMPL) => Envelope::BlockingTag(tag),
        envelope => envelope,
    };
    let prepared = layout.and_then(
        #[inline(always)]
        |layout| prepare(worker, id, envelope, layout, params),
    );
    match prepared.transpose() {
        Some(prepared) => send_with_request(worker, id, envelope, prepared, params),
        None => std::ptr::null_mut(),
    }
}

#[inline(never)]
fn send_with_request(
    worker: &WorkerHandle,
    id: EndpointId,
    envelope: Envelope<'_>,
    prepared: Result<Prepared>,
    params: Params,
) -> ucs_status_ptr_t {
    if let Err(error) = worker.check_not_inherited() {
        return ucs_status_t::from(error).into_ptr();
    }
    let had_events = worker.core().has_events();
    let result = operate(worker, params, Kind::Send, |request| {
        let (source, pieces) = prepared?;
        match pieces {
            Some(scattered) => request.set_extra(Extra::Pieces(scattered, Ok(()))),
            None => request.lend_region(params),
        }
        if let (Source::Bytes(data), true) = (&source, params.wants_request())
            && !goes_uncopied(worker, id, data.len(), params)
            && worker.try_send(id, envelope, data.src())
        {
            return Ok(Ok(()).into());
        }
        let mut core = worker.core();
        let message = Message { envelope, source };
        Ok(match params.must_not_wait() {
            true => core.send_now(id, message, request.token()).into(),
            false => core.send(id, message, request.token()),
        })
    });
    // Programs count on a message to themselves being matched by the time its send returns.
    if matches!(
        envelope,
        Envelope::Tag(_) | Envelope::BlockingTag(_) | Envelope::SyncTag(_)
    ) && worker.core().take_own_messages()
        && result.is_null()
        && !had_events
    {
        worker.deliver();
    }
    result
}

/// The receiving end of a message, for `request`.
#[inline(always)]
pub(super) unsafe fn receive_into(
    request: RequestPtr,
    buffer: *mut c_void,
    count: usize,
    params: Params,
) -> Result<Receive> {
    // SAFETY: the caller's buffer stays valid until the request completes.
    let sink = match unsafe { params.layout(buffer, count, false) }? {
        Layout::Contiguous(bytes) => {
            request.lend_region(params);
            Sink::Buffer(bytes)
        }
        Layout::Device(buffer) => request.receive_on_device(buffer)?,
        Layout::Scattered(scattered) => match (scattered.parts(), scattered.len) {
            (Some(parts), capacity) => Sink::Scatter(parts, capacity),
            (None, capacity) => {
                request.set_extra(Extra::Pieces(scattered, Ok(())));
                Sink::Pieces(capacity)
            }
        },
    };
    Ok(Receive {
        token: request.token(),
        sink,
    })
}

/// A contiguous place for what `request` receives of a datatype, which is then unpacked.
pub(super) fn unpacked_later(request: RequestPtr, scattered: Scattered) -> Result<Dst<'static>> {
    let staged = Buf::new(scattered.len).ok_or(Error::NoMemory)?;
    // SAFETY: the request holds the buffer until it completes.
    let bytes = unsafe { Dst::from_raw(staged.dst().as_ptr(), staged.len()) };
    request.set_extra(Extra::Staged(
        try_box((scattered, staged)).ok_or(Error::NoMemory)?,
    ));
    Ok(bytes)
}

//! Active messages: their handlers, and the data that handlers keep.

use std::cell::{Cell, RefCell};
use std::ffi::{c_uint, c_void};

use rustc_hash::FxHashMap;

use super::datatype::Layout;
use super::fields::{invalid, status};
use super::handles::{WorkerHandle, enter};
use super::params::Params;
use super::pool::{Extra, Kind, RequestPtr, operate};
use super::send::{receive_into, send, send_at_once};
use super::types::ucp_am_handler_param_field::*;
use super::types::ucp_am_recv_attr_t::*;
use super::types::ucp_send_am_flags::*;
use super::types::*;
use crate::abi::ucs::status::{status_code, ucs_status_ptr_t, ucs_status_t};
use crate::error::{Error, Result};
use crate::proto::wire::AmWord;
use crate::sys::heap::{Buf, try_box};
use crate::sys::span::{Dst, Src};
use crate::worker::{
    ActiveMessage, Completion, Envelope, FAST_AM, Receive, Sink, Started, TransferId,
};

#[derive(Clone, Copy, Default)]
pub(super) enum Handler {
    #[default]
    None,
    New(ucp_am_recv_callback_t, *mut c_void),
    /// It knows nothing of headers or offers.
    Old(ucp_am_callback_t, *mut c_void),
}

/// A worker's handlers, and the descriptors that the program may name.
#[derive(Default)]
pub(super) struct Messages {
    handlers: RefCell<Vec<Handler>>,
    /// The innermost message whose handler is running.
    current: Cell<*const Current>,
    kept: RefCell<FxHashMap<usize, (Descriptor, Buf)>>,
    /// Short messages are copied here, until a handler keeps it.
    spare: Cell<Option<Buf>>,
    /// Of the data that handlers see; a power of two.
    pub alignment: usize,
}

/// What the pointer given to a handler stands for.
#[derive(Clone, Copy)]
struct Descriptor {
    address: *mut c_void,
    len: usize,
    offer: Option<TransferId>,
}

struct Current {
    descriptor: Descriptor,
    /// The handler has received or released it already.
    is_used: Cell<bool>,
    outer: *const Current,
}

/// An offered message whose data is being fetched, for a handler that must see it whole.
pub(super) struct Fetched(ActiveMessage);

impl Fetched {
    pub fn deliver(self, worker: &WorkerHandle, result: Result) -> Result {
        result.map(|()| worker.deliver_message(self.0))
    }
}

#[cold]
fn no_handler(id: u16) -> i8 {
    log::warn!("dropping active message {id}, which has no handler");
    0
}

impl Messages {
    #[inline(always)]
    fn handler(&self, id: u16) -> Handler {
        self.handlers
            .borrow()
            .get(usize::from(id))
            .copied()
            .unwrap_or_default()
    }

    fn is_aligned(&self, bytes: &Buf) -> bool {
        bytes.src().as_ptr().addr() & (self.alignment - 1) == 0
    }

    /// Where the fast path may copy a message. It is empty if memory is short.
    #[inline(always)]
    pub fn spare(&self) -> Dst<'static> {
        let spare = self.spare.take().or_else(|| self.new_spare());
        let bytes = spare.as_ref().map_or(Dst::EMPTY, Buf::dst);
        // SAFETY: the buffer stays in its cell until `deliver_from_spare`, which comes next.
        let bytes = unsafe { Dst::from_raw(bytes.as_ptr(), bytes.len()) };
        self.spare.set(spare);
        bytes
    }

    #[cold]
    fn new_spare(&self) -> Option<Buf> {
        Buf::new(FAST_AM).filter(|bytes| self.is_aligned(bytes))
    }

    fn keep(&self, descriptor: Descriptor, bytes: Buf) {
        let mut kept = self.kept.borrow_mut();
        if kept.try_reserve(1).is_err() {
            // The handler has returned, and the program goes on reading the data.
            log::error!("no memory to record a kept active message, which cannot be released");
            return std::mem::forget(bytes);
        }
        kept.insert(descriptor.address.addr(), (descriptor, bytes));
    }

    pub fn set_handler(&self, id: u16, handler: Handler) -> Result {
        let mut handlers = self.handlers.borrow_mut();
        let len = handlers.len().max(usize::from(id) + 1);
        let more = len - handlers.len();
        handlers.try_reserve(more).map_err(|_| Error::NoMemory)?;
        handlers.resize(len, Handler::None);
        handlers[usize::from(id)] = handler;
        Ok(())
    }

    pub fn clear_handlers(&self) {
        self.handlers.take();
    }

    /// Ends the program's claim on a descriptor. The buffer is returned if its handler is over.
    fn take(&self, address: *mut c_void) -> Result<(Descriptor, Option<Buf>)> {
        // SAFETY: each is on the stack of a handler that is still running.
        let outer = |pointer: *const Current| unsafe { pointer.as_ref() };
        let mut running = std::iter::successors(outer(self.current.get()), |it| outer(it.outer));
        match running.find(|it| it.descriptor.address == address) {
            Some(current) if !current.is_used.replace(true) => Some((current.descriptor, None)),
            _ => self
                .kept
                .borrow_mut()
                .remove(&address.addr())
                .map(|(it, bytes)| (it, Some(bytes))),
        }
        .ok_or_else(|| invalid("this is not the data of an active message that a handler kept"))
    }
}

impl WorkerHandle {
    pub(super) fn deliver_message(&self, message: ActiveMessage) {
        if message.offered.is_some()
            && (message.whole || matches!(self.messages.handler(message.id), Handler::Old(..)))
        {
            return self.fetch_whole(message);
        }
        let ActiveMessage {
            id,
            header_len,
            mut bytes,
            offered,
            reply,
            ..
        } = message;
        let mut start = 0;
        if !self.messages.is_aligned(&bytes) {
            (bytes, start) = self.realign(bytes);
        }
        let reply_ep = reply.map_or(std::ptr::null_mut(), |id| self.reply_handle(id));
        match self.run_handler(
            AmWord { id, header_len },
            bytes.dst().skip(start),
            offered,
            reply_ep,
        ) {
            Some(kept) => self.messages.keep(kept, bytes),
            None => self.core().pool().put(bytes),
        }
    }

    /// Runs the handler of the message that the fast path has copied to the spare buffer.
    #[inline(always)]
    pub(super) fn deliver_from_spare(&self, word: AmWord, len: usize) {
        let Some(bytes) = self.messages.spare.take() else {
            _ = self.run_handler(word, Dst::EMPTY, None, std::ptr::null_mut());
            return;
        };
        match self.run_handler(word, bytes.dst().take(len), None, std::ptr::null_mut()) {
            Some(kept) => self.messages.keep(kept, bytes),
            None => self.messages.spare.set(Some(bytes)),
        }
    }

    /// `bytes` end with the header. Returns the descriptor if the handler keeps it.
    #[inline(always)]
    fn run_handler(
        &self,
        word: AmWord,
        bytes: Dst<'_>,
        offered: Option<(TransferId, usize)>,
        reply_ep: ucp_ep_h,
    ) -> Option<Descriptor> {
        let header_len = usize::from(word.header_len);
        let (address, held) = (bytes.as_ptr().cast(), bytes.len() - header_len);
        let descriptor = Descriptor {
            address,
            len: offered.map_or(held, |it| it.1),
            offer: offered.map(|it| it.0),
        };
        let current = Current {
            descriptor,
            is_used: Cell::new(false),
            outer: self.messages.current.get(),
        };
        self.messages.current.set(&current);
        // SAFETY: the program's handler, with its own argument, and bytes that outlive the call.
        let verdict = unsafe {
            match self.messages.handler(word.id) {
                Handler::New(Some(call), arg) => {
                    let form = if offered.is_some() {
                        UCP_AM_RECV_ATTR_FLAG_RNDV
                    } else {
                        UCP_AM_RECV_ATTR_FLAG_DATA
                    };
                    let recv_attr = form as u64
                        | (UCP_AM_RECV_ATTR_FIELD_REPLY_EP as u64 * u64::from(!reply_ep.is_null()));
                    let header = if header_len > 0 {
                        bytes.skip(held).as_ptr().cast()
                    } else {
                        std::ptr::null_mut()
                    };
                    status_code(call(
                        arg,
                        header,
                        header_len,
                        address,
                        descriptor.len,
                        &ucp_am_recv_param_t {
                            recv_attr,
                            reply_ep,
                        },
                    ))
                }
                Handler::Old(Some(call), arg) => status_code(call(
                    arg,
                    address,
                    held,
                    reply_ep,
                    ucp_cb_param_flags::UCP_CB_PARAM_FLAG_DATA as c_uint,
                )),
                _ => no_handler(word.id),
            }
        };
        self.messages.current.set(current.outer);
        match (current.is_used.get(), descriptor.offer) {
            (false, _) if verdict == ucs_status_t::UCS_INPROGRESS as i8 => return Some(descriptor),
            (false, Some(offer)) => self.core().decline(offer, Error::check(verdict)),
            _ => {}
        }
        None
    }

    /// The endpoint may have ended since the message came, and its slot be another's.
    fn reply_handle(&self, id: crate::worker::EndpointId) -> ucp_ep_h {
        let lives = self.core().endpoint(id).is_some();
        if lives {
            self.endpoint(id).0
        } else {
            self.stale_endpoint(id)
        }
    }

    #[inline(always)]
    fn discard(&self, offer: Option<TransferId>, bytes: Option<Buf>) {
        let mut core = self.core();
        offer.inspect(|&offer| core.decline(offer, Ok(())));
        bytes.into_iter().for_each(|bytes| core.pool().put(bytes));
    }

    /// A copy, and where it starts. With no memory for one, the data stays where it is.
    #[cold]
    fn realign(&self, bytes: Buf) -> (Buf, usize) {
        let alignment = self.messages.alignment;
        let Some(mut copy) = self.core().pool().get(bytes.len() + alignment) else {
            return (bytes, 0);
        };
        let start = copy.src().as_ptr().align_offset(alignment);
        copy.dst().skip(start).copy_from(bytes.src());
        copy.truncate(start + bytes.len());
        (copy, start)
    }

    #[cold]
    fn fetch_whole(&self, mut message: ActiveMessage) {
        let Some((offer, len)) = message.offered.take() else {
            return;
        };
        // SAFETY: null stands for no parameters.
        let params = unsafe { Params::new(std::ptr::null()) };
        let bytes = len.checked_add(message.bytes.len()).and_then(Buf::new);
        let Some((bytes, Ok(request))) =
            bytes.map(|it| (it, RequestPtr::begin(self, params, Kind::Send)))
        else {
            log::error!(
                "no memory for active message {} of {len} bytes, which is dropped",
                message.id
            );
            return self.core().decline(offer, Err(Error::NoMemory));
        };
        bytes.dst().skip(len).copy_from(message.bytes.src());
        // SAFETY: the request holds the buffer until it completes.
        let sink = Sink::Buffer(unsafe { Dst::from_raw(bytes.dst().as_ptr(), len) });
        message.bytes = bytes;
        let Some(fetched) = try_box(Fetched(message)) else {
            request.refuse(self, Error::NoMemory, params);
            return self.core().decline(offer, Err(Error::NoMemory));
        };
        request.set_extra(Extra::Message(fetched));
        request.release(self, false);
        let started = self.core().receive_offer(
            offer,
            Receive {
                token: request.token(),
                sink,
            },
        );
        request.conclude(self, started, params);
    }
}

/// Sets the handler of an active message id, below 65536. A null callback removes it.
///
/// A handler runs inside `ucp_worker_progress`. It sees whole messages: either the data itself
/// (`UCP_AM_RECV_ATTR_FLAG_DATA`) or a descriptor for `ucp_am_recv_data_nbx`
/// (`UCP_AM_RECV_ATTR_FLAG_RNDV`). It keeps either by returning `UCS_INPROGRESS`. If it returns an error
/// for a descriptor, the send fails with that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_set_am_recv_handler(
    worker: ucp_worker_h,
    param: *const ucp_am_handler_param_t,
) -> ucs_status_t {
    // SAFETY: the worker is ours, and `param` has the fields that its mask names.
    status(|| unsafe {
        let (id, callback) = given!(param.id, UCP_AM_HANDLER_PARAM_FIELD_ID)
            .zip(given!(param.cb, UCP_AM_HANDLER_PARAM_FIELD_CB))
            .ok_or_else(|| invalid("an active message handler needs an id and a callback"))?;
        let arg = given!(param.arg, UCP_AM_HANDLER_PARAM_FIELD_ARG).unwrap_or_default();
        enter(worker)
            .messages
            .set_handler(check_id(id)?, Handler::New(callback, arg))
    })
}

#[inline(always)]
fn check_id(id: c_uint) -> Result<u16> {
    id.try_into()
        .map_err(|_| invalid(format_args!("active message id {id} is not below 65536")))
}

/// See `send_at_once`.
///
/// # Safety
///
/// The arguments must be as `ucp_am_send_nbx` takes them.
#[inline(always)]
unsafe fn send_short(
    ep: ucp_ep_h,
    id: c_uint,
    header_length: usize,
    buffer: *const c_void,
    count: usize,
    params: Params,
) -> bool {
    let unusual = UCP_AM_SEND_FLAG_REPLY as u32 | UCP_AM_SEND_FLAG_RNDV as u32;
    let (Ok(id), 0, false) = (id.try_into(), header_length, params.has_flag(unusual)) else {
        return false;
    };
    let envelope = Envelope::Am {
        id,
        header: Src::EMPTY,
        reply: false,
        offer: None,
    };
    // SAFETY: the arguments are the caller's.
    unsafe { send_at_once(ep, envelope, buffer, count, params) }
}

/// # Safety
///
/// The arguments must be as `ucp_am_send_nbx` takes them.
#[inline(never)]
unsafe extern "C" fn send_any(
    ep: ucp_ep_h,
    id: c_uint,
    header: *const c_void,
    header_length: usize,
    buffer: *const c_void,
    count: usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the arguments are as documented.
    unsafe {
        let params = Params::new(param);
        if send_short(ep, id, header_length, buffer, count, params) {
            return std::ptr::null_mut();
        }
        let flag = |flag: ucp_send_am_flags| params.has_flag(flag as u32);
        let offer = match (flag(UCP_AM_SEND_FLAG_EAGER), flag(UCP_AM_SEND_FLAG_RNDV)) {
            (true, true) => Err(invalid(
                "an active message cannot be both eager and rendezvous",
            )),
            (eager, rendezvous) => Ok((eager || rendezvous).then_some(rendezvous)),
        };
        let (header, reply) = (
            Src::from_raw(header.cast(), header_length),
            flag(UCP_AM_SEND_FLAG_REPLY),
        );
        match check_id(id).and_then(|id| Ok((id, offer?))) {
            Ok((id, offer)) => send(
                ep,
                || Envelope::Am {
                    id,
                    header,
                    reply,
                    offer,
                },
                buffer,
                count,
                params,
            ),
            Err(error) => ucs_status_t::from(error).into_ptr(),
        }
    }
}

/// Sends an active message. The header is always copied. Returns as `ucp_tag_send_nbx` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_am_send_nbx(
    ep: ucp_ep_h,
    id: c_uint,
    header: *const c_void,
    header_length: usize,
    buffer: *const c_void,
    count: usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the arguments are as documented.
    unsafe {
        // The quick way is compiled twice, since for a word most of its arithmetic drops out.
        if count == 8 && send_short(ep, id, header_length, buffer, 8, Params::new(param)) {
            return std::ptr::null_mut();
        }
        send_any(ep, id, header, header_length, buffer, count, param)
    }
}

/// Receives the data of an active message, in its handler or after the handler kept it. That ends
/// the descriptor. Returns null if it is complete, an error, or a request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_am_recv_data_nbx(
    worker: ucp_worker_h,
    data_desc: *mut c_void,
    buffer: *mut c_void,
    count: usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the arguments are as documented, and a descriptor's data lasts as long as its buffer.
    unsafe {
        let (worker, params) = (enter(worker), Params::new(param));
        operate(&worker, params, Kind::Counted, |request| {
            let (Descriptor { len, offer, .. }, bytes) = worker.messages.take(data_desc)?;
            let start = || match offer {
                // No room at all is a way to decline the data.
                Some(offer) if count == 0 => {
                    worker.core().decline(offer, Ok(()));
                    Ok(Ok(()).into())
                }
                Some(offer) => {
                    let receive = receive_into(request, buffer, count, params)
                        .inspect_err(|&error| worker.core().decline(offer, Err(error)))?;
                    Ok(worker.core().receive_offer(offer, receive))
                }
                None => {
                    let data = Src::from_raw(data_desc.cast(), len);
                    let result = match params.layout(buffer, count, false)? {
                        layout if layout.len() < len => Err(Error::Truncated),
                        Layout::Contiguous(into) => Ok(_ = into.copy_from(data)),
                        Layout::Scattered(mut scattered) => scattered.unpack(0, data),
                        Layout::Device(into) => worker.core().copy_to_device(&into, data),
                    };
                    Ok(Started::Done(Completion {
                        result,
                        tag: 0,
                        length: len,
                    }))
                }
            };
            let started = start();
            worker.discard(None, bytes);
            started
        })
    }
}

/// Gives back what a handler kept. If it is a descriptor, the data is dropped unreceived.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_am_data_release(worker: ucp_worker_h, data: *mut c_void) {
    // SAFETY: the worker is ours.
    let worker = unsafe { enter(worker) };
    if let Ok((descriptor, bytes)) = worker.messages.take(data) {
        worker.discard(descriptor.offer, bytes);
    }
}

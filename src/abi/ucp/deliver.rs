//! Turns the core's events into callbacks, each after the core's borrow has ended.

use std::ffi::c_uint;

use super::datatype::Scattered;
use super::handles::WorkerHandle;
use super::pool::{Extra, RequestPtr};
use super::types::ucp_err_handler_t;
use crate::error::{Error, Result};
use crate::memory::Payload;
use crate::proto::PACKED_PIECE;
use crate::proto::wire::Kind as Frame;
use crate::sys::span::Src;
use crate::worker::{Completion, EndpointId, Event, OfferRef, Received, Worker};

/// Events per progress call, past which callbacks that keep making more are left for the next.
const MAX_EVENTS: c_uint = 1 << 20;

const LONG_ENTRY: usize = 8 << 10;
/// The most that one `Event::Pack` packs straight into a ring.
const PIECES_IN_PLACE: usize = 32;

/// How many times in a row `step` succeeds, up to `quota`.
#[inline(always)]
fn repeat(quota: c_uint, step: impl Fn() -> bool) -> c_uint {
    let mut count = 0;
    while count < quota && step() {
        count += 1;
    }
    count
}

impl WorkerHandle {
    /// For a worker that has been entered. Returns zero if there was nothing to do.
    #[inline(never)]
    pub fn progress(&self) -> c_uint {
        if self.is_inherited() || self.is_converting.get() {
            return 0;
        }
        let quota = self.core().express_quota();
        let mut count = repeat(
            quota,
            #[inline(always)]
            || self.complete_express(Worker::express_tag),
        );
        if count == 0 && quota > 0 {
            count = self.deliver_other_express(quota);
        }
        if count == 0 {
            return self.progress_fully();
        }
        if quota > 1 {
            self.core().end_express(count);
        }
        count
    }

    #[inline(always)]
    fn complete_express(&self, take: impl FnOnce(&mut Worker) -> Option<Received>) -> bool {
        let Some(Received { token, tag, length }) = take(&mut self.core()) else {
            return false;
        };
        RequestPtr::from_token(token).complete(
            self,
            Completion {
                result: Ok(()),
                tag,
                length,
            },
        );
        true
    }

    #[inline(never)]
    fn deliver_other_express(&self, quota: c_uint) -> c_uint {
        let kind = self.core().express_kind();
        match kind {
            Some(Frame::Am) => repeat(
                quota,
                #[inline(always)]
                || self.deliver_express_message(),
            ),
            Some(Frame::Stream) => self.complete_express(Worker::express_stream).into(),
            Some(Frame::Tag) => self.deliver_other_tags(quota),
            Some(Frame::TagOffer) => self.complete_express(Worker::express_offer).into(),
            Some(Frame::Taken) => repeat(quota, || self.complete_express(Worker::express_taken)),
            Some(Frame::Data) => repeat(quota, || self.deliver_express_piece()),
            _ => 0,
        }
    }

    #[inline(never)]
    fn deliver_other_tags(&self, quota: c_uint) -> c_uint {
        // Once a callback has run, the program may post more. A message left in the ring until then
        // is copied once instead of twice.
        let (mut count, mut may_keep) = (0, true);
        loop {
            let Some((receive, completion, packed)) =
                self.core().express_other(may_keep, &mut count, quota)
            else {
                return count;
            };
            let request = RequestPtr::from_token(receive.token);
            if let Some(data) = packed {
                self.unpack(request, 0, data.bytes().take(receive.sink.capacity()));
            }
            request.complete(self, completion);
            may_keep = false;
        }
    }

    #[inline(never)]
    fn deliver_express_piece(&self) -> bool {
        let Some(piece) = self.core().express_piece() else {
            return false;
        };
        let request = RequestPtr::from_token(piece.token);
        self.unpack(request, piece.offset, piece.data.bytes());
        drop(piece.data);
        if let Some(completion) = piece.completion {
            request.complete(self, completion);
        }
        true
    }

    #[inline(never)]
    fn progress_fully(&self) -> c_uint {
        let moved = self.core().progress();
        let (count, core) = (self.deliver().max(moved.into()), self.core());
        if count == 0 && core.is_quiet() {
            core.seal();
        }
        count
    }

    /// Returns how many events there were.
    #[inline(always)]
    pub fn deliver(&self) -> c_uint {
        if self.is_converting.get() {
            return 0;
        }
        for count in 0..MAX_EVENTS {
            let Some(event) = self.core().next_event() else {
                return count;
            };
            self.deliver_one(event);
        }
        MAX_EVENTS
    }

    #[inline(always)]
    pub fn deliver_one(&self, event: Event) {
        match event {
            Event::Done(token, completion) => {
                RequestPtr::from_token(token).complete(self, completion)
            }
            Event::Message(message) => self.deliver_message(message),
            event => self.deliver_rare(event),
        }
    }

    #[inline(never)]
    fn deliver_rare(&self, event: Event) {
        match event {
            Event::Pack {
                token,
                offer,
                offset,
                length,
            } => self.pack(RequestPtr::from_token(token), offer, offset, length),
            Event::Unpack {
                token,
                offset,
                data,
            } => {
                self.unpack(RequestPtr::from_token(token), offset, data.src());
                self.core().pool().put(data);
            }
            Event::Failed(id, error) => self.report_failure(id, error),
            Event::Request(listener, request) => self.announce_request(listener, request),
            Event::Done(..) | Event::Message(_) => unreachable!("`deliver_one` takes these"),
        }
    }

    /// Gives a request's datatype to `step`, unless an earlier step has failed. No event is delivered
    /// meanwhile, since it might be for this request.
    #[inline(always)]
    fn convert(&self, request: RequestPtr, step: impl FnOnce(&mut Scattered) -> Result) {
        let Some(Extra::Pieces(mut scattered, result)) = request.take_extra() else {
            unreachable!("a request that has pieces has its datatype");
        };
        self.is_converting.set(true);
        let result = result.and_then(|()| step(&mut scattered));
        self.is_converting.set(false);
        request.set_extra(Extra::Pieces(scattered, result));
    }

    fn pack(&self, request: RequestPtr, offer: OfferRef, offset: usize, length: usize) {
        let mut piece = None;
        self.convert(request, |scattered| {
            piece = self.next_piece(scattered, offer, offset, length);
            piece.as_ref().map(drop).ok_or_else(|| {
                log::error!(
                    "a datatype packs nothing at offset {offset}, or memory is short; its endpoint fails"
                );
                Error::InvalidParam
            })
        });
        self.core().supply(offer, piece);
    }

    /// The answer to `Event::Pack`.
    fn next_piece(
        &self,
        scattered: &mut Scattered,
        offer: OfferRef,
        offset: usize,
        length: usize,
    ) -> Option<Payload> {
        let rest = scattered.len - offset;
        // A long entry of an IOV needs no packing, unless all the rest is wanted in one piece.
        let entry = scattered.entry_at(offset).as_src();
        if entry.len() >= length || entry.len() >= LONG_ENTRY && length < rest {
            return Some(Payload::lent(entry));
        }
        let mut pack_in_place = || {
            let place = self.core().place_piece(offer)?;
            let count = scattered.pack(place.offset, place.bytes());
            self.core().send_piece(offer, place, count).then_some(())
        };
        if std::iter::from_fn(&mut pack_in_place)
            .take(PIECES_IN_PLACE)
            .count()
            > 0
        {
            return Some(Payload::EMPTY);
        }
        // An element may be larger than a piece.
        [length, length.max(PACKED_PIECE).min(rest), rest]
            .into_iter()
            .find_map(|room| {
                let mut piece = self.core().pool().get(room)?;
                let count = scattered.pack(offset, piece.dst());
                piece.truncate(count);
                (count > 0).then(|| piece.into())
            })
    }

    #[inline]
    fn unpack(&self, request: RequestPtr, offset: usize, data: Src<'_>) {
        self.convert(request, |scattered| scattered.unpack(offset, data));
    }

    fn report_failure(&self, id: EndpointId, error: Error) {
        // The program may have closed it since.
        if self.core().endpoint(id).is_none() {
            return;
        }
        let (ep, handle) = self.endpoint(id);
        if let ucp_err_handler_t {
            cb: Some(call),
            arg,
        } = handle.on_error.get()
        {
            // SAFETY: the program's handler, with its own argument.
            unsafe { call(arg, ep, error.into()) };
        }
    }
}

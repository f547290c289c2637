//! Turns the core's events into callbacks, each after the core's borrow has ended.

use std::ffi::c_uint;

use super::handles::WorkerHandle;
use super::pool::{Extra, RequestPtr};
use super::types::ucp_err_handler_t;
use crate::error::{Error, Result};
use crate::memory::Payload;
use crate::sys::heap::Buf;
use crate::worker::{Completion, EndpointId, Event, OfferRef, Received, Worker};

/// Events per progress call, past which callbacks that keep making more are left for the next.
const MAX_EVENTS: c_uint = 1 << 20;

const LONG_ENTRY: usize = 8 << 10;

impl WorkerHandle {
    /// Returns zero if there was nothing to do.
    #[inline(never)]
    pub fn progress(&self) -> c_uint {
        let _entered = self.enter();
        if self.is_inherited() {
            return 0;
        }
        let (quota, mut count) = (self.core().express_quota(), 0);
        while count < quota && self.complete_express(Worker::express_tag) {
            count += 1;
        }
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
        let mut count = 0;
        while count < quota && self.deliver_express_message() {
            count += 1;
        }
        if count == 0 && self.complete_express(Worker::express_stream) {
            return 1;
        }
        // Once a callback has run, the program may post more. A message left in the ring until then
        // is copied once instead of twice.
        let mut may_keep = count == 0;
        while count < quota {
            let Some((token, mut completion, packed)) =
                self.core().express_other(may_keep, &mut count, quota)
            else {
                break;
            };
            let request = RequestPtr::from_token(token);
            if let Some(data) = packed {
                completion.result = completion.result.and(self.unpack_whole(request, data));
            }
            request.complete(self, completion);
            may_keep = false;
        }
        count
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
            } => self.unpack(RequestPtr::from_token(token), offset, data),
            Event::Failed(id, error) => self.report_failure(id, error),
            Event::Request(listener, request) => self.announce_request(listener, request),
            Event::Done(..) | Event::Message(_) => unreachable!("`deliver_one` takes these"),
        }
    }

    fn pack(&self, request: RequestPtr, offer: OfferRef, offset: usize, length: usize) {
        let Some(Extra::Pieces(mut scattered, mut result)) = request.take_extra() else {
            unreachable!("a packed source has its datatype");
        };
        // A long entry of an IOV needs no packing, unless all the rest is wanted in one piece.
        let entry = scattered.entry_at(offset).as_src();
        if entry.len() >= length || entry.len() >= LONG_ENTRY && length < scattered.len - offset {
            request.set_extra(Extra::Pieces(scattered, result));
            return self.core().supply(offer, Some(Payload::lent(entry)));
        }
        // An element may be larger than a piece.
        let packed = [length, scattered.len - offset]
            .into_iter()
            .find_map(|room| {
                let mut piece = self.core().pool().get(room)?;
                let count = scattered.pack(offset, piece.dst());
                piece.truncate(count);
                (count > 0).then_some(piece)
            });
        if packed.is_none() {
            log::error!(
                "a datatype packs nothing at offset {offset}, or memory is short; its endpoint fails"
            );
            result = Err(Error::InvalidParam);
        }
        request.set_extra(Extra::Pieces(scattered, result));
        self.core().supply(offer, packed.map(Into::into));
    }

    fn unpack(&self, request: RequestPtr, offset: usize, data: Buf) {
        if let Some(Extra::Pieces(mut scattered, result)) = request.take_extra() {
            let result = result.and_then(|()| scattered.unpack(offset, data.src()));
            request.set_extra(Extra::Pieces(scattered, result));
        }
        self.core().pool().put(data);
    }

    /// Gives a receive its only piece, and finishes with its datatype.
    #[inline(always)]
    fn unpack_whole(&self, request: RequestPtr, data: Buf) -> Result {
        let result = match request.take_extra() {
            Some(Extra::Pieces(mut scattered, _)) => scattered.unpack(0, data.src()),
            _ => Ok(()),
        };
        self.core().pool().put(data);
        result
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

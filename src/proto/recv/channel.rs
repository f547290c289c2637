//! One channel at its target, and the one-sided operations that come on it as frames. Each of those
//! is checked against its key, the region's bounds and rights, and for an atomic, alignment.

use std::collections::VecDeque;

use crate::endpoint::{EndpointId, Pairing, PeerId};
use crate::error::{Error, Result};
use crate::memory::{Payload, Regions, View};
use crate::proto::outgoing::Outgoing;
use crate::proto::wire::{self, Kind};
use crate::sys::span::Dst;
use crate::transport::Outcome;
use crate::transport::devices::Rights;
use crate::transport::frame::Header;

pub struct RecvChannel {
    pub peer: PeerId,
    pub number: u32,
    /// The paired endpoint, which gets the stream. It may be gone.
    pub endpoint: EndpointId,
    pub pairing: Pairing,
    /// The way back for active messages: the same, until the program closes that.
    pub reply: EndpointId,
    /// What it owes, in the order asked: the data of a get, and then the frame that ends it.
    replies: VecDeque<(Payload, Outcome)>,
    /// The first failure of a put or an atomic since the last flush.
    fault: Result,
    last_errand: Outcome,
}

/// A put whose data is coming in.
pub struct Put(View);

impl Put {
    /// Checks a put's header. `None` means that its data is to be dropped.
    pub fn begin(header: &Header, regions: &Regions) -> Option<Self> {
        let [address, key, ..] = header.words;
        let view = regions.resolve(key, address, header.length as usize, Rights::WRITE);
        view.ok_or_else(|| refuse(header, "put")).ok().map(Self)
    }

    pub fn is_mapped(&self) -> bool {
        self.0.bytes().is_some()
    }

    /// Where its bytes from `offset` go. It is empty once the region is unmapped.
    pub fn window(&self, offset: usize) -> Dst<'_> {
        self.0.bytes().unwrap_or(Dst::EMPTY).skip(offset)
    }
}

pub(super) fn refuse(header: &Header, what: &str) -> Error {
    let address = header.words[0];
    log::warn!("refused a peer's {what} at {address:#x}: its key is stale, or does not allow that");
    Error::InvalidAddr
}

impl RecvChannel {
    pub fn new(peer: PeerId, number: u32, endpoint: EndpointId, pairing: Pairing) -> Self {
        Self {
            peer,
            number,
            endpoint,
            pairing,
            reply: endpoint,
            replies: VecDeque::new(),
            fault: Ok(()),
            last_errand: Ok(0),
        }
    }

    fn note_fault(&mut self, error: Error) {
        self.fault = self.fault.and(Err(error));
    }

    /// As `Put::begin`. The next flush reports a refusal.
    pub fn begin_put(&mut self, header: &Header, regions: &Regions) -> Option<Put> {
        let put = Put::begin(header, regions);
        if put.is_none() {
            self.note_fault(Error::InvalidAddr);
        }
        put
    }

    pub fn end_put(&mut self, put: Put) {
        if !put.is_mapped() {
            self.note_fault(Error::InvalidAddr);
        }
    }

    /// The memory that an errand with `len` bytes of data may reach.
    #[inline]
    pub fn errand_target(header: &Header, len: usize, regions: &Regions) -> Option<View> {
        let (len, needs) = match header.flags {
            wire::ERRAND_PUT => (len, Rights::WRITE),
            wire::ERRAND_GET => (len, Rights::READ),
            _ => (wire::Atomic::parse(header)?.width, Rights::ALL),
        };
        regions.resolve(header.words[1], header.words[0], len, needs)
    }

    /// Does an errand there, with the place of its data. Its origin repeats one that fails in another
    /// way, which tells the reason.
    #[inline]
    pub fn run_errand(&mut self, header: &Header, target: Option<&View>, place: Dst<'_>) -> bool {
        let run = |target: Dst<'_>| {
            match header.flags {
                wire::ERRAND_PUT => target.copy_from(place.as_src()),
                wire::ERRAND_GET => place.copy_from(target.as_src()),
                _ => {
                    let operand = |at| place.skip(at).as_src().first().map(u64::from_ne_bytes);
                    let words = [0, 0, operand(0)?, operand(8)?];
                    let atomic = wire::Atomic::parse(&Header { words, ..*header })?;
                    let old = atomic.op.apply(target)?;
                    place.write_first(old.to_ne_bytes());
                    return Some(old);
                }
            };
            Some(0)
        };
        let old = target.and_then(View::bytes).and_then(run);
        self.last_errand = old.ok_or(Error::InvalidAddr);
        old.is_some()
    }

    /// Takes a `Get`, an `Atomic`, an `Inquiry` or a `Flush`.
    pub fn handle_request(&mut self, kind: Kind, header: &Header, regions: &Regions) -> Result {
        let [address, key, len, _] = header.words;
        let reply = match kind {
            Kind::Get => {
                let data = regions
                    .resolve(key, address, len as usize, Rights::READ)
                    .map(Payload::of_view);
                match data.filter(|data| !data.is_empty()) {
                    Some(data) => (data, Ok(0)),
                    None => (Payload::EMPTY, Err(refuse(header, "get"))),
                }
            }
            Kind::Atomic => {
                let atomic = wire::Atomic::parse(header).ok_or(Error::Io)?;
                let view = regions.resolve(key, address, atomic.width, Rights::ALL);
                let old = view.and_then(|view| view.atomic(atomic.op));
                let outcome = old.ok_or_else(|| refuse(header, "atomic"));
                if !atomic.fetches {
                    self.fault = self.fault.and(outcome.map(drop));
                    return Ok(());
                }
                (Payload::EMPTY, outcome)
            }
            Kind::Inquiry => (Payload::EMPTY, self.last_errand),
            _ => (
                Payload::EMPTY,
                std::mem::replace(&mut self.fault, Ok(())).map(|()| 0),
            ),
        };
        if self.replies.len() == wire::MAX_AWAITED {
            return Err(Error::Io);
        }
        self.replies.push_back(reply);
        Ok(())
    }

    pub fn has_replies(&self) -> bool {
        !self.replies.is_empty()
    }

    /// The next frame of its replies, with at most `piece_len` bytes of data.
    pub fn poll_reply(&mut self, piece_len: usize) -> Option<Outgoing> {
        let header = Header::new(Kind::Reply, []).with_channel(self.number);
        let (data, _) = self.replies.front_mut()?;
        if !data.is_empty() {
            return Some(Outgoing::new(header, data.split_to(piece_len), None));
        }
        let (rest, outcome) = self.replies.pop_front()?;
        let words = [outcome.unwrap_or(0), 0, 0, 0];
        let header = Header { words, ..header }.with_status(outcome.map(drop));
        Some(Outgoing::new(header, rest, None))
    }
}

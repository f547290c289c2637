//! One channel at its target, and the one-sided operations that come on it as frames. Each of those
//! is checked against its key, the region's bounds and rights, and for an atomic, alignment.

use std::collections::VecDeque;
use std::sync::Arc;

use super::landing::writer_of;
use super::{Effects, Place};
use crate::endpoint::{EndpointId, Pairing, PeerId, RecvId};
use crate::error::{Error, Result};
use crate::gpu::DeviceSpan;
use crate::memory::device::{DeviceBuffer, Landing, Outflow, SharedStager};
use crate::memory::{Payload, Region, Regions, View};
use crate::proto::outgoing::Outgoing;
use crate::proto::wire::{self, Kind};
use crate::sys::cpu::AtomicOp;
use crate::sys::heap::Buf;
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
    replies: VecDeque<(Owed, Outcome)>,
    /// The first failure of a put or an atomic since the last flush.
    fault: Result,
    last_errand: Outcome,
}

/// The data that a reply has yet to send.
enum Owed {
    Host(Payload),
    Device(Box<Outflow>),
}

/// A put whose data is coming in.
pub enum Put {
    Host(View),
    Device(Box<(DeviceSpan, Arc<Region>, RecvId)>),
}

impl Put {
    /// Checks a put's header. `None` means that its data is to be dropped. Only one that comes on a
    /// `channel` may go to device memory.
    #[inline]
    pub fn begin(header: &Header, regions: &Regions, channel: Option<RecvId>) -> Option<Self> {
        let ([address, key, ..], len) = (header.words, header.length as usize);
        let on_device = || {
            let (span, region) = regions.resolve_on_device(key, address, len, Rights::WRITE)?;
            Some(Self::Device(Box::new((span, region, channel?))))
        };
        let view = regions.resolve(key, address, len, Rights::WRITE);
        let put = view.map(Self::Host).or_else(on_device);
        put.ok_or_else(|| refuse(header, "put")).ok()
    }

    pub fn is_mapped(&self) -> bool {
        match self {
            Self::Host(view) => view.bytes().is_some(),
            Self::Device(target) => target.1.is_mapped(),
        }
    }

    /// Where its bytes from `offset` go. They are dropped once the region is unmapped.
    #[inline]
    pub fn window(&self, offset: usize) -> Place<'_> {
        match self {
            Self::Host(view) => Place::Host(view.bytes().unwrap_or(Dst::EMPTY).skip(offset)),
            Self::Device(target) => Place::Device(Landing {
                span: target.0.skip(offset),
                region: Some(target.1.clone()),
                writer: writer_of(target.2),
            }),
        }
    }
}

/// The device memory that a request names, if it may touch it in this way.
#[cold]
fn on_device<'a>(
    header: &Header,
    len: usize,
    needs: Rights,
    regions: &Regions,
    effects: &'a Effects,
) -> Option<(DeviceBuffer, &'a SharedStager)> {
    let (span, region) = regions.resolve_on_device(header.words[1], header.words[0], len, needs)?;
    Some((
        DeviceBuffer::new(span, Some(region)),
        effects.landings.stager.as_ref()?,
    ))
}

/// Does an atomic on device memory by copying the word out and back. That excludes only the other
/// operations that this worker serves. `None` if the word is misaligned.
fn apply_on_device(
    op: AtomicOp,
    word: &DeviceBuffer,
    stager: &SharedStager,
) -> Option<Result<u64>> {
    let span = word
        .as_span()
        .filter(|it| it.address().is_multiple_of(it.len() as u64))?;
    let stager = &mut *stager.borrow_mut();
    let mut apply = || {
        let copy = Buf::new(span.len()).ok_or(Error::NoMemory)?;
        stager.read_into(copy.dst(), &[span])?;
        let old = op.apply(copy.dst()).ok_or(Error::InvalidAddr)?;
        stager.write_now(word, copy.src()).map(|()| old)
    };
    Some(apply().inspect_err(|error| log::warn!("a peer's atomic on GPU memory failed: {error}")))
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

    pub fn note_fault(&mut self, error: Error) {
        self.fault = self.fault.and(Err(error));
    }

    /// As `Put::begin`. The next flush reports a refusal.
    pub fn begin_put(
        &mut self,
        header: &Header,
        regions: &Regions,
        id: Option<RecvId>,
    ) -> Option<Put> {
        let put = Put::begin(header, regions, id);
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
    pub fn handle_request(
        &mut self,
        kind: Kind,
        header: &Header,
        regions: &Regions,
        effects: &Effects,
    ) -> Result {
        const NOTHING: Owed = Owed::Host(Payload::EMPTY);
        let [address, key, len, _] = header.words;
        let reply = match kind {
            Kind::Get => {
                let view = regions.resolve(key, address, len as usize, Rights::READ);
                let data = view.map(Payload::of_view).filter(|data| !data.is_empty());
                let outflow = || {
                    let (buffer, stager) =
                        on_device(header, len as usize, Rights::READ, regions, effects)?;
                    Some(Owed::Device(Outflow::new(stager.clone(), buffer)))
                };
                match data.map(Owed::Host).or_else(outflow) {
                    Some(data) => (data, Ok(0)),
                    None => (NOTHING, Err(refuse(header, "get"))),
                }
            }
            Kind::Atomic => {
                let atomic = wire::Atomic::parse(header).ok_or(Error::Io)?;
                let view = regions.resolve(key, address, atomic.width, Rights::ALL);
                let old = view
                    .and_then(|view| view.atomic(atomic.op))
                    .map(Ok)
                    .or_else(|| {
                        let (word, stager) =
                            on_device(header, atomic.width, Rights::ALL, regions, effects)?;
                        apply_on_device(atomic.op, &word, stager)
                    });
                let outcome = old.unwrap_or_else(|| Err(refuse(header, "atomic")));
                if !atomic.fetches {
                    self.fault = self.fault.and(outcome.map(drop));
                    return Ok(());
                }
                (NOTHING, outcome)
            }
            Kind::Inquiry => (NOTHING, self.last_errand),
            _ => (
                NOTHING,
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
        let data = match &mut self.replies.front_mut()?.0 {
            Owed::Host(data) => Some(data)
                .filter(|it| !it.is_empty())
                .map(|it| it.split_to(piece_len)),
            Owed::Device(_) => self.read_device(piece_len),
        };
        if let Some(data) = data {
            return Some(Outgoing::new(header, data, None));
        }
        let (rest, outcome) = match self.replies.pop_front()? {
            (Owed::Host(rest), outcome) => (rest, outcome),
            (Owed::Device(_), outcome) => (Payload::EMPTY, outcome),
        };
        let words = [outcome.unwrap_or(0), 0, 0, 0];
        let header = Header { words, ..header }.with_status(outcome.map(drop));
        Some(Outgoing::new(header, rest, None))
    }

    /// The next data of the first reply, which is from a device. The short ones behind it share its copy.
    #[cold]
    fn read_device(&mut self, piece_len: usize) -> Option<Payload> {
        fn if_readable(owed: &mut Owed) -> Option<&mut Outflow> {
            let Owed::Device(outflow) = owed else {
                return None;
            };
            outflow
                .buffer()
                .region
                .as_ref()?
                .is_mapped()
                .then_some(outflow)
        }
        Outflow::gather(
            self.replies
                .iter_mut()
                .map_while(|it| if_readable(&mut it.0)),
        );
        let (owed, outcome) = self.replies.front_mut()?;
        if matches!(owed, Owed::Device(outflow) if outflow.is_empty()) {
            return None;
        }
        let front = if_readable(owed).map_or(Err(Error::InvalidAddr), Outflow::front);
        front
            .map(|it| it.split_to(piece_len))
            .inspect_err(|&error| *outcome = Err(error))
            .ok()
    }
}

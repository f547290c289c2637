//! What a channel needs of its peer's lanes.

use std::any::Any;

use super::rma::Rma;
use crate::endpoint::SendId;
use crate::memory::Payload;
use crate::memory::device::{DeviceBuffer, Outflow};
use crate::proto::outgoing::{Outgoing, Part};
use crate::stats;
use crate::sys::heap::Buf;
use crate::sys::span::Src;
use crate::transport::frame::Header;
use crate::transport::{Access, Haste, Step};

/// What must live while a peer may pull from an exposure.
pub type Guards = Vec<Box<dyn Any>>;

/// Why a channel cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Wait {
    /// For a connection, or for room on it.
    Room,
    Credit,
    /// For the frames before this mark to reach the peer's host.
    Delivery(u64),
    /// For an answer, a receipt or the program, each of which comes back to the channel.
    Answer,
    /// It never can: its data could not be read from a device.
    Fault,
}

/// Data that is taken from the front.
pub(super) trait Feed {
    /// The next bytes, which are none only at the end.
    fn front(&mut self) -> Result<&mut Payload, Wait>;

    fn is_empty(&self) -> bool;
}

impl Feed for Payload {
    #[inline]
    fn front(&mut self) -> Result<&mut Payload, Wait> {
        Ok(self)
    }

    #[inline]
    fn is_empty(&self) -> bool {
        Payload::is_empty(self)
    }
}

impl Feed for Box<Outflow> {
    fn front(&mut self) -> Result<&mut Payload, Wait> {
        Outflow::front(self).map_err(|_| Wait::Fault)
    }

    fn is_empty(&self) -> bool {
        Outflow::is_empty(self)
    }
}

/// Stands for a copy between our device memory and a mapping of the peer's.
pub const DEVICE_LANE: u8 = u8::MAX;

/// How a one-sided operation goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// The target is mapped here.
    Mapped,
    /// The connection of the lane with this number runs it, or a device does under `DEVICE_LANE`.
    Direct(u8),
    /// The connections of several lanes run a part of it each.
    Shared,
    /// The target's worker serves it.
    Frames,
    /// The same, in pieces on several lanes.
    Striped,
    /// A connection for it is on its way.
    Later,
}

/// What connections still run of a `Way::Shared` operation.
#[derive(Clone, Copy, Debug)]
pub struct Parts {
    pub running: u8,
    /// Some part was refused or has failed.
    pub has_gap: bool,
}

/// What became of an operation's frames when its program wanted its buffer back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recalled {
    NotFound,
    /// The peer will never see it.
    Withdrawn,
    /// It goes on from a copy.
    Copied,
    NoMemory,
}

/// A channel's way to its peer.
pub trait Path {
    /// The most data in one frame.
    fn piece_len(&self) -> usize;

    /// Whether the main lane has a connection.
    fn is_connected(&self) -> bool;

    /// Whether the main lane is connected, and takes a frame of this channel now.
    fn has_room(&self) -> bool;

    /// Queues a frame on the main lane, room or no room.
    fn push(&mut self, frame: Outgoing);

    /// Sends a frame that needs no receipt at once, if nothing is before it and that is cheap.
    fn try_push(&mut self, header: Header, body: Src<'_>) -> bool;

    /// Queues a channel's `Close`, which the peer owes an answer.
    fn push_closing(&mut self, header: Header);

    /// Whether a message of this length should be spread over several lanes.
    fn can_stripe(&self, len: usize) -> bool;

    /// Queues a frame on the lane whose turn it is, of those that have room and that `admits` likes, and
    /// returns that lane's number.
    fn push_striped(
        &mut self,
        admits: impl Fn(u8) -> bool,
        frame: impl FnOnce() -> Outgoing,
    ) -> Option<u8>;

    /// See `Connection::should_send_in_place`.
    fn should_send_in_place(&self, len: usize) -> bool;

    /// See `Credit`.
    fn spend(&mut self, len: usize) -> bool;

    fn is_scarce(&self) -> bool;

    /// Whether a message goes by rendezvous. See `Connection::should_offer`.
    fn should_offer(&self, len: usize, header_len: usize, data: Src<'_>, haste: Haste) -> bool;

    /// Lets the peer pull from `data`. Returns what tells it how, followed by `trailer`, and what
    /// must live while it may, which is `None` if it cannot.
    fn expose(&mut self, data: Src<'static>, trailer: Src<'_>) -> Option<(Buf, Option<Guards>)>;

    /// As `should_offer`, for device memory.
    fn should_offer_device(&self, len: usize, header_len: usize, haste: Haste) -> bool;

    /// As `expose`. It also returns the flags of the RTS.
    fn expose_device(
        &mut self,
        data: &DeviceBuffer,
        trailer: Src<'_>,
    ) -> Option<(Buf, Option<Guards>, u8)>;

    /// Takes back all that has been exposed.
    fn revoke(&mut self);

    /// `follows_frames` says that a fence keeps it behind frames that may be unserved.
    fn choose_way(&mut self, rma: &Rma, follows_frames: bool) -> Way;

    /// Whether that lane's connection goes on with an operation after `access` has returned.
    fn runs_later(&self, lane: u8) -> bool;

    /// Starts an operation on that lane's connection, under the ticket that it returns.
    fn access(&mut self, lane: u8, channel: SendId, rma: &Rma) -> (Step, u64);

    /// Starts the parts of a `Way::Shared` operation, all under the ticket that it returns. `None` if no
    /// connection takes any.
    fn share(&mut self, channel: SendId, rma: &Rma) -> Option<(u64, Parts)>;

    /// See `Connection::access_together`. Only the main lane's connection is asked.
    fn access_together(&mut self, accesses: &[Access<'_>]) -> usize;

    /// A ticket that no connection will report.
    fn next_ticket(&mut self) -> u64;

    /// Names the end of all that is queued on the main lane.
    fn mark(&mut self) -> u64;

    /// Whether all before a mark has reached the peer's host.
    fn has_delivered(&mut self, mark: u64) -> bool;

    /// Counts an operation in the statistics.
    fn count(&self, protocol: stats::Protocol, bytes: usize);
}

/// Queues one channel's frames, and counts those that a flush must wait for.
pub(super) struct Emitter<'a, P> {
    pub path: &'a mut P,
    pub channel: SendId,
    pub number: u32,
    pub issued: &'a mut u64,
}

impl<P: Path> Emitter<'_, P> {
    #[inline]
    pub fn emit(&mut self, header: Header, body: Payload, trailer: Option<Buf>, part: Part) {
        let header = header.with_channel(self.number);
        let is_short = part == Part::Plain && body.is_empty();
        if is_short
            && self
                .path
                .try_push(header, trailer.as_ref().map_or(Src::EMPTY, Buf::src))
        {
            return;
        }
        *self.issued += u64::from(!matches!(part, Part::Piece(_)));
        let frame = Outgoing::new(header, body, trailer);
        self.path.push(frame.with_receipt(self.channel, part));
    }

    #[inline]
    pub fn emit_header(&mut self, header: Header) {
        self.emit(header, Payload::EMPTY, None, Part::Plain);
    }

    #[inline]
    pub fn need_room(&self) -> Result<(), Wait> {
        self.path.has_room().then_some(()).ok_or(Wait::Room)
    }

    #[inline]
    pub fn spend(&mut self, len: usize) -> Result<(), Wait> {
        self.path.spend(len).then_some(()).ok_or(Wait::Credit)
    }

    /// Sends the rest of an operation's data in pieces, each under `header(offset)`.
    pub fn emit_pieces(
        &mut self,
        progress: &mut Progress,
        data: &mut impl Feed,
        needs_credit: bool,
        header: impl Fn(usize) -> Header,
    ) -> Result<(), Wait> {
        loop {
            self.need_room()?;
            let front = data.front()?;
            let len = front.len().min(self.path.piece_len());
            if needs_credit {
                self.spend(len)?;
            }
            let (piece, offset) = (front.split_to(len), progress.sent.unwrap_or(0));
            let part = match (progress.token, data.is_empty(), progress.sent) {
                (None, ..) => Part::Plain,
                (Some(token), false, _) => Part::Early(token),
                (Some(token), true, None) => Part::Only(token),
                (Some(token), true, Some(_)) => Part::Last(token),
            };
            self.emit(header(offset), piece, None, part);
            progress.sent = Some(offset + len);
            if data.is_empty() {
                return Ok(());
            }
        }
    }
}

/// How far a queued operation has come.
#[derive(Clone, Copy, Debug)]
pub(super) struct Progress {
    /// `None` if the program's part is over.
    pub token: Option<crate::proto::Token>,
    /// How much data has left the queue. `None` until a frame has.
    pub sent: Option<usize>,
}

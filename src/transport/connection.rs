//! The interface of a connection, on any transport.

use std::any::Any;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;

use super::frame::{self, Arrival, Frame, Header};
use super::sealed::{Envelope, Invalid};
use super::shm::errand::Errand;
use super::shm::{Express, Follower, Loan, Room, ShmConnection};
use super::{Capabilities, Framed, Kind, Stream, Token};
use crate::error::{Error, Result};
use crate::sys::cpu::AtomicOp;
use crate::sys::fd::Fd;
use crate::sys::process::Witness;
use crate::sys::span::{Dst, Src};

/// The most frames in one call of `Frames::send`.
pub const MAX_BATCH: usize = 64;

/// Reliable, ordered frames each way, after one greeting each way. No method waits for the peer.
pub trait Frames {
    fn connection(&self) -> &(dyn Connection + 'static);

    fn connection_mut(&mut self) -> &mut (dyn Connection + 'static);

    /// The bytes under the frames, for the tests of a transport that is a stream.
    #[cfg(test)]
    fn stream_mut(&mut self) -> Option<&mut dyn Stream> {
        None
    }

    /// Sets the sealed greeting, which leaves with the next `send`, even one of no frames.
    fn greet(&mut self, greeting: Vec<u8>);

    /// Whether all of that greeting has been taken.
    fn has_greeted(&self) -> bool;

    /// The peer's greeting, once all of it has come.
    fn greeting(&mut self, envelope: &Envelope)
    -> std::result::Result<Option<Vec<u8>>, Unreadable>;

    /// Takes frames from the front, and returns how many. Each is copied or `held`, and reaches the
    /// peer with no further call. After a short count, a notice tells of room. A failure shows in
    /// `next_frame`.
    fn send(&mut self, frames: &[Frame<'_>]) -> usize;

    /// Whether a part of the first frame that was refused has left. That frame must then start the
    /// next `send`, though its body may have moved.
    fn has_begun(&self) -> bool {
        false
    }

    /// Copies a whole frame or nothing, where that takes no system call. The greeting has left, and
    /// no frame is begun.
    fn try_send(&mut self, _head: &[u8], _parts: &[Src<'_>]) -> bool {
        false
    }

    /// How many of the last frames taken have bodies that the transport may still read. They are
    /// released in order, and a notice tells of that.
    fn held(&self) -> usize {
        0
    }

    /// Makes the transport stop reading held bodies, by copying them if it must.
    fn recall(&mut self) {}

    /// How many of the last bytes of the frames taken would be lost if this process ended now, or
    /// `usize::MAX` for an unknown number. No notice tells when that falls.
    fn in_flight(&self) -> usize;

    /// The next frame, once its header has come. It stays the next until `pass`, or until all its
    /// body is placed or skipped. Fails once the connection has ended and its input is used up.
    fn next_frame(&mut self) -> Result<Option<Arrival<'_>>>;

    /// Whether `ready_frame` may be asked, until any other method for input is next called.
    fn has_ready_frames(&self) -> bool {
        false
    }

    /// The encoded next frame, if it is at hand with no system call. `pass` consumes it.
    fn ready_frame(&mut self) -> Option<Src<'_>> {
        None
    }

    /// Consumes a frame whose body was at hand.
    fn pass(&mut self);

    /// Moves the body's next bytes to `into`, and returns how many.
    fn place(&mut self, into: Dst<'_>) -> Result<usize>;

    /// Drops up to `most` of them instead.
    fn skip(&mut self, most: usize) -> Result<usize>;
}

/// Why no greeting can be read.
#[derive(Clone, Copy, Debug)]
pub enum Unreadable {
    Ended(Error),
    Invalid(Invalid),
}

/// All of a connection but its frames. No method waits for the peer.
///
/// Dropping it ends the connection for the peer, after the frames that have arrived. From then on
/// nothing touches the local memory of unfinished operations, and the peer's pulls fail.
pub trait Connection {
    fn kind(&self) -> Kind;

    #[inline]
    fn capabilities(&self) -> Capabilities {
        self.kind().capabilities()
    }

    /// The local device's name.
    fn device(&self) -> Arc<str>;

    /// Names an accepted connection in later notices. Its owner reads it once without a notice.
    fn bind(&mut self, token: Token);

    /// Whether the peer's host has taken the connection.
    fn is_connected(&self) -> bool {
        true
    }

    /// Ends the connection sooner than the keepalive time if the peer's host stops answering.
    fn set_patience(&mut self, _patience: Duration) {}

    /// Has this host tell the peer's at once what has arrived, since a sender waits for that.
    fn acknowledge(&mut self) {}

    /// The local and the remote socket address.
    fn socket_addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        None
    }

    /// The socket under it, which another worker can `adopt` once this is dropped.
    fn socket(&self) -> Option<Arc<Fd>> {
        None
    }

    /// Whether a message of `len` bytes is better offered than sent. `data` is empty if they could not
    /// be exposed.
    fn should_offer(&self, len: usize, data: Src<'_>, haste: Haste) -> bool;

    /// Whether `len` bytes are better sent as `Body::InPlace`, at the price of a round trip.
    fn should_send_in_place(&self, _len: usize) -> bool {
        false
    }

    /// Whether its link is known to carry long frames as fast as we can write them.
    fn keeps_up(&self) -> bool {
        false
    }

    /// Lets the peer `pull` from `data`, until the exposure is dropped or revoked.
    fn expose(&mut self, _data: Src<'static>) -> Option<Exposure> {
        None
    }

    /// Makes every pull of an earlier exposure fail, unless it has already read its last byte.
    fn revoke(&mut self) {}

    /// How often each side has called `revoke`, ours first, if both can tell at once. A copy that the
    /// connection does not make is checked against the second after it has ended.
    fn epochs(&self) -> Option<[u64; 2]> {
        None
    }

    /// Starts copying from `offset` in the peer's exposure. Never answers `Busy`.
    fn pull(
        &mut self,
        _ticket: u64,
        _into: Dst<'static>,
        _exposure: &[u8],
        _offset: usize,
    ) -> Step {
        Step::Refused
    }

    /// Whether `access` is worth trying.
    fn reaches(&self, _access: &Access<'_>) -> bool {
        false
    }

    /// Starts a one-sided operation in which the peer's worker has no part.
    fn access(&mut self, _ticket: u64, _access: &Access<'_>) -> Step {
        Step::Refused
    }

    /// As `access`, for a part of a put or get that other connections share. It is `Started` without
    /// waiting for room if it can be, and a put ends only once no other device's write can pass it.
    fn access_part(&mut self, _ticket: u64, _access: &Access<'_>) -> Step {
        Step::Refused
    }

    /// More will follow the next `access`, which may wait for them until the next poll. The
    /// worker is not armed.
    fn expect_more(&mut self) {}

    /// Does the first of these puts and gets together, within the call, and returns how many. The next,
    /// if there is one, is left for `access`.
    fn access_together(&mut self, _accesses: &[Access<'_>]) -> usize {
        0
    }

    /// Asks a started operation to end soon. Its memory is in use until `finished` reports it, which
    /// then needs nothing from the peer's worker.
    fn cancel(&mut self, _ticket: u64) {}

    /// The ticket of a started operation that has ended. A notice tells when to ask.
    fn finished(&mut self) -> Option<(u64, Outcome)> {
        None
    }
}

/// Who waits for a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Haste {
    /// Its sender does nothing else until the send completes.
    Blocking,
    /// A receive may be there to take it at once.
    Posted,
    /// A handler hears of it first, and sent data waits for that in a buffer of ours.
    Handler,
}

/// How an operation on the peer's memory began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// It is already complete, and visible at the target. Not for atomics.
    Done,
    /// `finished` will report it.
    Started,
    /// Not now: try again at the next notice.
    Busy,
    /// Not this way. The stream can still carry it.
    Refused,
}

/// The value that an atomic found (zero for other operations), or why the operation failed.
pub type Outcome = Result<u64>;

/// A buffer that is open to the peer.
pub struct Exposure {
    /// What the peer passes to `pull`.
    pub description: ArrayVec<u8, 64>,
    /// Keeps alive what the peer's pulls need, such as a registration.
    pub guard: Option<Box<dyn Any>>,
}

/// A one-sided operation.
#[derive(Clone, Copy, Debug)]
pub struct Access<'a> {
    pub operation: Operation<'a>,
    /// In the peer's address space, and within the key's bounds.
    pub address: u64,
    pub target: &'a Target,
}

/// The memory named here stays valid until the operation has ended.
#[derive(Clone, Copy, Debug)]
pub enum Operation<'a> {
    Put(Src<'a>),
    Get(Dst<'a>),
    /// With the width of the word: 4 or 8.
    Atomic(AtomicOp, usize),
}

impl Access<'_> {
    /// At most `len` bytes of a put or get, from `offset` on.
    pub fn part(&self, offset: usize, len: usize) -> Self {
        Self {
            operation: match self.operation {
                Operation::Put(data) => Operation::Put(data.skip(offset).take(len)),
                Operation::Get(into) => Operation::Get(into.skip(offset).take(len)),
                atomic => atomic,
            },
            address: self.address + offset as u64,
            target: self.target,
        }
    }
}

/// What a remote key tells transports about its region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// Holds the key's secret for as long as the region is mapped.
    pub witness: Witness,
    /// From the owner's `Devices::register`.
    pub device_keys: Vec<u8>,
    /// The region's atomics go through its owner's RDMA device, which is not coherent with CPUs.
    pub device_atomics: bool,
}

/// Any connection. Shared memory is named, so that its few instructions per frame are inlined.
pub enum Conn {
    Shm(Framed<ShmConnection>),
    Other(Box<dyn Frames>),
}

impl Conn {
    pub fn framed(stream: impl Stream + 'static) -> Self {
        Self::Other(Box::new(Framed::new(stream)))
    }

    #[inline(always)]
    pub fn frames(&self) -> &dyn Frames {
        match self {
            Self::Shm(shm) => shm,
            Self::Other(other) => &**other,
        }
    }

    #[inline(always)]
    pub fn frames_mut(&mut self) -> &mut dyn Frames {
        match self {
            Self::Shm(shm) => shm,
            Self::Other(other) => &mut **other,
        }
    }

    /// As `Frames::try_send`, with the first bytes of the header apart.
    #[inline(always)]
    pub fn try_send(&mut self, head: [u8; frame::SHORT], parts: &[Src<'_>]) -> bool {
        match self {
            Self::Shm(shm) => shm.try_gather(head, parts),
            Self::Other(other) => other.try_send(&head, parts),
        }
    }

    #[inline(always)]
    pub fn has_greeted(&self) -> bool {
        match self {
            Self::Shm(shm) => shm.has_greeted(),
            Self::Other(other) => other.has_greeted(),
        }
    }

    /// A shorter way to its output, if it is a ring. It must not outlive the connection.
    #[inline]
    pub fn rings(&self) -> Option<&Express> {
        match self {
            Self::Shm(shm) => Some(shm.rings()),
            Self::Other(_) => None,
        }
    }

    #[inline(always)]
    pub fn next_frame(&mut self) -> Result<Option<Arrival<'_>>> {
        match self {
            Self::Shm(shm) => shm.next_frame(),
            Self::Other(other) => other.next_frame(),
        }
    }

    /// A shorter way to a ring's next frame. See `Framed::whole_frame`.
    #[inline(always)]
    pub fn whole_frame(&mut self, header: &mut Header) -> Option<Src<'_>> {
        let Self::Shm(shm) = self else { return None };
        shm.whole_frame(header)
    }

    #[inline(always)]
    pub fn pass(&mut self) {
        match self {
            Self::Shm(shm) => shm.pass(),
            Self::Other(other) => other.pass(),
        }
    }

    /// See `Frames::has_ready_frames`. A ring's are read through its `follower`.
    #[inline]
    pub fn has_ready_frames(&self) -> bool {
        match self {
            Self::Shm(shm) => shm.is_between_frames(),
            Self::Other(other) => other.has_ready_frames(),
        }
    }

    /// A shorter way to its input, if it is a ring. It must not outlive the connection.
    pub fn follower(&self) -> Option<Follower> {
        self.rings().cloned().map(Follower::new)
    }

    /// Consumes the next frame, which has this header, but keeps its body where it lies.
    pub fn lend_frame(&mut self, header: &Header) -> Option<Loan> {
        let Self::Shm(shm) = self else { return None };
        let len = header.frame_len();
        let is_record = shm.rings().whole_record().is_some_and(|it| it.len() == len);
        is_record.then(|| Loan::new(shm.rings(), len).after(frame::header_len(header.kind)))
    }

    /// The place of the next outgoing frame, with a length in this range, if the transport lends its
    /// memory.
    pub fn lend_room(&mut self, len: RangeInclusive<usize>) -> Option<Room> {
        let Self::Shm(shm) = self else { return None };
        shm.has_greeted().then(|| shm.lend_room(len))?
    }

    /// Sends an errand as the next frame, if the transport has them and one is likely to pay.
    #[inline]
    pub fn post_errand(&mut self, head: &[u8], len: usize, data: Src<'_>) -> Option<Errand> {
        let Self::Shm(shm) = self else { return None };
        shm.post_errand(head, len, data)
    }

    pub fn has_lent(&self, room: &Room) -> bool {
        matches!(self, Self::Shm(shm) if shm.has_lent(room))
    }
}

impl Deref for Conn {
    type Target = dyn Connection;

    #[inline]
    fn deref(&self) -> &Self::Target {
        self.frames().connection()
    }
}

impl DerefMut for Conn {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.frames_mut().connection_mut()
    }
}

//! The interface of a connection, on any transport.

use std::any::Any;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;

use super::shm::ShmConnection;
use super::{Kind, Token};
use crate::error::Result;
use crate::sys::cpu::AtomicOp;
use crate::sys::fd::Fd;
use crate::sys::process::Witness;
use crate::sys::span::{Dst, Src};

/// A reliable, ordered stream of bytes each way. No method blocks or waits for the peer.
///
/// Dropping it ends the stream for the peer, after what was `delivered`. From then on nothing
/// touches the local memory of unfinished operations, and the peer's pulls fail.
pub trait Connection {
    fn kind(&self) -> Kind;

    /// The local device's name.
    fn device(&self) -> Arc<str>;

    /// Names an accepted connection in later notices. Its owner reads it once without a notice.
    fn bind(&mut self, token: Token);

    /// Whether the peer's host has taken the connection.
    fn is_connected(&self) -> bool {
        true
    }

    /// Takes bytes from the front of `parts` and returns how many. They reach the peer with no
    /// further call. After a short count, a notice tells of room. A failure shows in `peek`.
    fn write(&mut self, parts: &[Src<'_>]) -> usize;

    /// Whether a write costs so much that a burst of messages should share one.
    fn prefers_batches(&self) -> bool {
        false
    }

    /// Whether all that was written would still reach the peer if this process ended now.
    /// No notice tells when this becomes true.
    fn delivered(&self) -> bool;

    /// The next piece of input, which is empty if there is none now. Fails once the connection has
    /// ended and all its input is consumed. Writing does not move the piece.
    fn peek(&mut self) -> Result<Src<'_>>;

    /// Drops `count` bytes from the front of what `peek` returned.
    fn consume(&mut self, count: usize);

    /// Moves input to `into`, and returns how much. It may save a copy over `peek`.
    fn read(&mut self, into: Dst<'_>) -> Result<usize> {
        let count = into.copy_from(self.peek()?);
        if count > 0 {
            self.consume(count);
        }
        Ok(count)
    }

    /// Ends the connection sooner than the keepalive time if the peer's host stops answering.
    fn set_patience(&mut self, _patience: Duration) {}

    /// The local and the remote socket address.
    fn socket_addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        None
    }

    /// The socket under it, which another worker can `adopt` once this is dropped.
    fn socket(&self) -> Option<Arc<Fd>> {
        None
    }

    /// The size above which a message in this memory is better offered than sent. The view is empty
    /// if it could not be exposed. With `is_awaited`, a receive may be there to pull it at once.
    fn eager_limit(&self, data: Src<'_>, is_awaited: bool) -> usize;

    /// Lets the peer `pull` from `data`, until the exposure is dropped or revoked.
    fn expose(&mut self, _data: Src<'static>) -> Option<Exposure> {
        None
    }

    /// Makes every pull of an earlier exposure fail, unless it has already read its last byte.
    fn revoke(&mut self) {}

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

    /// The ticket of a started operation that has ended. A notice tells when to ask.
    fn finished(&mut self) -> Option<(u64, Outcome)> {
        None
    }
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
    /// Keeps a registration alive.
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

/// Any connection. Shared memory is named, so that its few instructions per message are inlined.
pub enum Conn {
    Shm(ShmConnection),
    Other(Box<dyn Connection>),
}

impl Conn {
    /// Writes all of a short message or nothing, where that takes no system call.
    #[inline(always)]
    pub fn try_write<const N: usize>(&mut self, head: [u8; N], parts: [Src<'_>; 2]) -> bool {
        match self {
            Self::Shm(shm) => shm.try_write(head, parts),
            Self::Other(_) => false,
        }
    }

    #[inline(always)]
    pub fn peek(&mut self) -> Result<Src<'_>> {
        match self {
            Self::Shm(shm) => shm.peek(),
            Self::Other(other) => other.peek(),
        }
    }

    #[inline(always)]
    pub fn consume(&mut self, count: usize) {
        match self {
            Self::Shm(shm) => shm.consume(count),
            Self::Other(other) => other.consume(count),
        }
    }
}

impl Deref for Conn {
    type Target = dyn Connection;

    #[inline]
    fn deref(&self) -> &Self::Target {
        match self {
            Self::Shm(shm) => shm,
            Self::Other(other) => &**other,
        }
    }
}

impl DerefMut for Conn {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Shm(shm) => shm,
            Self::Other(other) => &mut **other,
        }
    }
}

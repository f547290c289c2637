//! What the programs have done, against which all that the core reports is checked.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, LazyLock};

use rucx::error::Result;
use rucx::memory::RemoteKey;
use rucx::memory::device::DeviceBuffer;
use rucx::sys::span::Dst;
use rucx::worker::{EndpointId, Ticket, Token};

use crate::faults::Fault;

/// What a buffer holds once its operation has completed.
pub const POISON: u8 = 0xff;
/// The most that `content` gives.
const LONGEST: usize = 1 << 20;

/// The bytes that operation `index` sends. None is zero or poison.
pub fn content(index: usize, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut random = fastrand::Rng::with_seed(0);
        (0..LONGEST + 4096).map(|_| random.u8(1..POISON)).collect()
    });
    &NOISE[index * 61 % 4096..][..len]
}

/// Compares a block at a time, which is quick in an unoptimised build too.
pub fn is_all(bytes: &[u8], value: u8) -> bool {
    bytes
        .first()
        .is_none_or(|&first| first == value && bytes[1..] == bytes[..bytes.len() - 1])
}

/// Memory to lend. It outlives the workers, so a late access is caught instead of undefined.
pub struct Buffer(NonNull<[u8]>);

impl Buffer {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self(Box::leak(bytes.into_boxed_slice()).into())
    }

    pub fn lend(&self) -> Dst<'static> {
        // SAFETY: the world drops its workers before its buffers.
        unsafe { Dst::from_raw(self.0.as_ptr().cast(), self.0.len()) }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: nothing else runs while the simulator looks.
        unsafe { self.0.as_ref() }
    }

    pub fn poison(&mut self) {
        // SAFETY: as above.
        unsafe { self.0.as_mut() }.fill(POISON);
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: it came from this box.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum What {
    Tag,
    SyncTag,
    Am,
    /// An active message on the endpoint that another one's handler was given.
    Reply,
    Stream,
    Put,
    Get,
    Atomic,
    Flush,
    FlushWorker,
    Close,
    ForceClose,
    /// Of a tagged message.
    Receive,
    /// Of the data that this active message offers.
    ReceiveOffer(usize),
    ReceiveStream,
}

impl What {
    pub fn is_message(self) -> bool {
        matches!(self, Self::Tag | Self::SyncTag | Self::Am | Self::Stream)
    }

    pub fn is_access(self) -> bool {
        matches!(self, Self::Put | Self::Get | Self::Atomic)
    }
}

/// An operation. Its index is its token, and names its content.
pub struct Op {
    pub what: What,
    pub node: usize,
    /// The side that it was posted on, or that it receives for.
    pub side: usize,
    pub len: usize,
    pub buffer: Buffer,
    pub ticket: Option<Ticket>,
    pub result: Option<Result>,
    pub cancelled: bool,
    /// It was cancelled before its peer could see it, or never accepted.
    pub withdrawn: bool,
    /// A send that may wait for its receive.
    pub may_wait: bool,
    /// For a send, the receive that matched it (an active message matches itself); and the reverse.
    pub matched: Option<usize>,
    /// Its receiver has got all of it, or has chosen not to.
    pub arrived: bool,
    /// A successful close has vouched for it.
    pub promised: bool,
    /// An access that a failed flush has covered, so that later ones say nothing of it.
    pub doubted: bool,
    /// For a receive in pieces, how many bytes they have held.
    pub unpacked: Option<usize>,
    /// For a scattered receive, the parts of its buffer.
    pub parts: Vec<Dst<'static>>,
    /// For a receive into device memory, its buffer as that.
    pub on_gpu: Option<Box<DeviceBuffer>>,
    /// The core may keep a copy of all its data.
    pub is_copied: bool,
    /// Where an access is in its target's region.
    pub place: Range<usize>,
    /// How many fences came before it.
    pub epoch: usize,
    /// The access before a fence that has the same place.
    pub follows: Option<usize>,
}

impl Op {
    pub fn new(what: What, node: usize, side: usize, bytes: Vec<u8>) -> Self {
        Self {
            what,
            node,
            side,
            len: bytes.len(),
            buffer: Buffer::new(bytes),
            ticket: None,
            result: None,
            cancelled: false,
            withdrawn: false,
            may_wait: false,
            matched: None,
            arrived: false,
            promised: false,
            doubted: false,
            unpacked: None,
            parts: Vec::new(),
            on_gpu: None,
            is_copied: false,
            place: 0..0,
            epoch: 0,
            follows: None,
        }
    }
}

pub fn token(index: usize) -> Token {
    Token(NonZeroUsize::MIN.saturating_add(index))
}

pub fn index_of(token: Token) -> usize {
    token.0.get() - 1
}

/// One of two endpoints that are each other's peer. The other is `index ^ 1`, and of two that met
/// through a listener, the client is the even one.
#[derive(Default)]
pub struct Side {
    pub node: usize,
    pub by_listener: bool,
    /// The one that a client dialed its listener with.
    pub socket: Option<usize>,
    /// `None` until its program makes it.
    pub id: Option<EndpointId>,
    pub reports_errors: bool,
    /// It has a handler, which must hear of its peer's death even if it never sends.
    pub watches: bool,
    /// A fault that came in its lifetime, and that no worker could hide.
    pub wound: Option<Fault>,
    pub key: Option<Arc<RemoteKey>>,
    pub closed: bool,
    /// It was closed by force, or refused, so what was on its way to it may be lost.
    pub aborted: bool,
    pub failed: bool,
    /// How many bytes of its peer's stream it has read.
    pub read: usize,
}

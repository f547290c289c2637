//! One side's state of a shared-memory connection: what both polling and the connection use.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::bell::Bell;
use super::pen::Pen;
use super::ring::{self, Reader, Writer};
use super::segment::{Errand, Header, RingMemory, Shared, Side};
use crate::sys::cpu::LINE;
use crate::sys::fd::Fd;
use crate::sys::process::Witness;
use crate::sys::{clock, socket};
use crate::transport::Token;

/// The lap of a new ring. Most peers of a large job never need more.
pub const FIRST_LAP: usize = 16 << 10;

/// How far a burst looks ahead: enough to cover a transfer between sockets.
const BURST_LEAD: usize = 768;

const TRUST: Duration = Duration::from_millis(1);

pub const DIALER: usize = 0;
pub const ACCEPTOR: usize = 1;

pub struct Pair {
    pub reader: Reader<RingMemory>,
    pub writer: Writer<RingMemory>,
    pub pen: Pen,
    pub token: Cell<Token>,
    /// The reader's sequence number at the last short write.
    heard: Cell<u32>,
    /// It was the same at the one before.
    pub in_burst: Cell<bool>,

    /// Whether polling must look at more than the ring: see `has_other_work`.
    pub alert: Cell<bool>,
    pub peer_sleeps: bool,
    /// The reader's position when a write last found no room.
    pub blocked_at: Cell<Option<u64>>,
    /// The peer may have an errand for us.
    pub may_help: Cell<bool>,
    pub pulling: Cell<Pulling>,
    /// The peer has closed its socket, or died.
    pub ended: Cell<bool>,
    pub stage: Cell<Stage>,
    /// Ticks without traffic while the ring is polled; `None` while it is parked.
    pub idle_ticks: Cell<Option<u8>>,
    pub last_sequence: Cell<u32>,
    /// Carries the segment and the doorbells, then wakeups, and last the news of a death.
    pub socket: Fd,
    pub slot: u32,
    /// Zero if unknown.
    pub pid: Cell<i32>,
    trusted_until: Cell<Duration>,
    pub peer_bell: OnceCell<Shared<Bell>>,
    pub header: Rc<Shared<Header>>,
    pub side: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The peer's listen queue is full, so it does not have the segment yet.
    Knocking,
    /// The peer has the segment, and has not sent its doorbell.
    Offered,
    Open,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pulling {
    No,
    /// There is more to copy.
    Yes,
    /// The peer is running our errand.
    Waiting,
}

impl Pair {
    pub fn new(
        socket: Fd,
        header: Shared<Header>,
        side: usize,
        slot: u32,
        peer_sleeps: bool,
    ) -> Self {
        let header = Rc::new(header);
        header.sides[side].0.slot.store(slot, Relaxed);
        Self {
            reader: Reader::new(RingMemory::new(&header, 1 - side), FIRST_LAP / 4),
            writer: Writer::new(RingMemory::new(&header, side), FIRST_LAP),
            pen: Pen::default(),
            token: Cell::new(0),
            heard: Cell::new(0),
            in_burst: Cell::new(false),
            alert: Cell::new(false),
            peer_sleeps,
            blocked_at: Cell::new(None),
            may_help: Cell::new(false),
            pulling: Cell::new(Pulling::No),
            ended: Cell::new(false),
            stage: Cell::new(Stage::Knocking),
            idle_ticks: Cell::new(None),
            last_sequence: Cell::new(0),
            socket,
            slot,
            pid: Cell::new(0),
            trusted_until: Cell::new(Duration::ZERO),
            peer_bell: OnceCell::new(),
            header,
            side,
        }
    }

    pub fn own(&self) -> &Side {
        &self.header.sides[self.side].0
    }

    pub fn peer(&self) -> &Side {
        &self.header.sides[1 - self.side].0
    }

    /// The errand that we give, and the one that we are given.
    pub fn errands(&self) -> (&Errand, &Errand) {
        (
            &self.header.errands[self.side].0,
            &self.header.errands[1 - self.side].0,
        )
    }

    /// What shows that process `pid` is still our peer, if both sides allow cross-memory attach.
    pub fn witness(&self) -> Option<Witness> {
        let address = self.peer().nonce_address.load(Relaxed);
        let allowed =
            address != 0 && self.own().nonce_address.load(Relaxed) != 0 && self.pid.get() != 0;
        allowed.then(|| Witness {
            address,
            value: self.header.nonce.load(Relaxed),
        })
    }

    /// The time, if the witness should be read. A dead peer's number goes to another process only
    /// after all the others have been used, which takes longer than `TRUST`.
    pub fn doubt(&self) -> Option<Duration> {
        Some(clock::now()).filter(|&now| now > self.trusted_until.get())
    }

    /// The witness, read after that time, was right.
    pub fn trust(&self, doubt: Duration) {
        self.trusted_until.set(doubt + TRUST);
    }

    /// Whether the connection has room after a short write, or a pull to go on with. Runs the
    /// peer's errand on the way.
    #[inline(never)]
    pub fn has_other_work(&self) -> bool {
        if self.may_help.get() {
            super::copy::run_errand(self);
        }
        let has_room = self
            .blocked_at
            .get()
            .is_some_and(|at| at != self.writer.consumed());
        if has_room {
            self.blocked_at.set(None);
        }
        let waits = self.blocked_at.get().is_some() || self.pulling.get() != Pulling::No;
        self.alert.set(waits || self.may_help.get());
        has_room || super::copy::can_advance(self)
    }

    /// Brings the peer's attention to this connection.
    #[cold]
    pub fn notify(&self) {
        let slot = self.peer().slot.load(Relaxed);
        if self.peer_bell.get().is_none_or(|bell| bell.ring(slot)) {
            // A full socket already holds a wakeup, and a dead peer needs none.
            _ = socket::send(&self.socket, &[b"!".as_slice().into()]);
        }
    }

    #[inline(always)]
    pub fn report_if_due(&self) {
        if self.reader.owes_report() {
            self.report();
        }
    }

    #[cold]
    fn report(&self) {
        if self.reader.report(self.peer_sleeps) {
            self.notify();
        }
    }

    /// Starts winning the lines that more records of `len` bytes will need, and tells the peer of
    /// this one if it wishes.
    #[inline(always)]
    pub fn after_write(&self, len: usize) {
        let heard = self.reader.sequence();
        let is_burst = self.heard.replace(heard) == heard;
        let was_burst = self.in_burst.replace(is_burst);
        let (mut distance, end) = match is_burst {
            true if len <= BURST_LEAD => {
                (if was_burst { BURST_LEAD } else { LINE }, BURST_LEAD + len)
            }
            // In a dialogue there is time for all but the first, which the reader is about to poll.
            false if len > LINE - ring::MARK && !self.pen.bypasses_cache(len) => (LINE, LINE + len),
            _ => (0, 0),
        };
        while distance < end {
            self.writer.prefetch(distance);
            distance += LINE;
        }
        self.notify_if_wished();
    }

    #[inline(always)]
    pub fn notify_if_wished(&self) {
        if self.writer.must_notify(self.peer_sleeps) {
            self.notify();
        }
    }
}

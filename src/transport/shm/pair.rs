//! One side's state of a shared-memory connection: what both polling and the connection use.

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use super::assist::{self, Request};
use super::bounce::{self, Filler};
use super::consent;
use super::copier::{self, Copier};
use super::crossover::{self, Crossover};
use super::errand::History;
use super::mailbox::Lease;
use super::ring::{self, Reader, Writer};
use super::segment::{Header, RingMemory, Segment, Shared, Side};
use super::signals::{Contact, Signals};
use crate::sys::clock;
use crate::sys::cpu::{self, LINE};
use crate::sys::process::{self, Witness};
use crate::sys::span::{Dst, Src};
use crate::transport::Token;

/// The lap of a new ring. Most peers of a large job never need more.
pub const FIRST_LAP: usize = 16 << 10;

/// How far a burst looks ahead: enough to cover a transfer between sockets.
const BURST_LEAD: usize = 768;

/// Up to here, a record that is awaited arrives sooner from the shared cache than from its writer's.
const DEMOTED: usize = (4 << 10) + LINE;

/// The most that is prepared for the next record of a burst.
const PREPARED: usize = (4 << 10) + LINE;

/// From here, the time of a cross-memory read says what a byte costs.
const TIMED_READ: usize = 32 << 10;
/// The same for a copy from the ring, of which one in so many is timed.
const TIMED_COPY: usize = 8 << 10;
const COPIES_PER_TIMING: u8 = 8;

const TRUST: Duration = Duration::from_millis(1);

pub const DIALER: usize = 0;
pub const ACCEPTOR: usize = 1;

pub struct Pair {
    pub reader: Reader<RingMemory>,
    pub writer: Writer<RingMemory>,
    pub copier: Copier,
    pub crossover: Crossover,
    pub errands: History,
    pub token: Cell<Token>,
    /// The reader's sequence number at the last write. In a burst, it was the same at the one before.
    heard: Cell<u32>,
    /// Counts copies from the ring that could be timed.
    long_copies: Cell<u8>,

    /// Whether polling must look at more than the ring: see `has_other_work`.
    pub alert: Cell<bool>,
    pub peer_sleeps: bool,
    demotes: bool,
    /// The reader's position when a write last found no room.
    pub blocked_at: Cell<Option<u64>>,
    /// The next record's space is lent out, so nothing else may be written.
    pub is_lent: Cell<bool>,
    /// The peer may ask us for a part of a copy, while any of so many exposures lasts.
    pub may_help: Cell<bool>,
    pub helpers: Cell<u32>,
    pub filler: OnceCell<Box<RefCell<Filler>>>,
    pub pulling: Cell<Pulling>,
    /// The oldest pull is cancelled, and the peer's part of its round is still being written.
    pub is_cancelling: Cell<bool>,
    /// The connection has ended, and no notice has come since its input was used up.
    pub owes_last_notice: Cell<bool>,
    pub stage: Cell<Stage>,
    /// Ticks without traffic while the ring is polled; `None` while it is parked.
    pub idle_ticks: Cell<Option<u8>>,
    pub last_sequence: Cell<u32>,
    pub slot: u32,
    /// Zero if unknown.
    pub pid: Cell<i32>,
    trusted_until: Cell<Duration>,
    /// When the peer was last probed out of its turn.
    pub probed_at: Cell<Duration>,
    pub contact: Contact,
    signals: Arc<Signals>,
    /// If the segment is a block of a mailbox.
    pub lease: OnceCell<Lease>,
    pub header: Rc<Shared<Header>>,
    pub side: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The peer's socket has not taken the segment yet.
    Dialing,
    Open,
    /// The peer has dropped the connection, or is gone.
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pulling {
    No,
    /// There is more to copy.
    Yes,
    /// The peer is copying its part.
    Waiting,
}

impl Pair {
    pub fn new(
        segment: Segment,
        side: usize,
        slot: u32,
        contact: Contact,
        peer_sleeps: bool,
        signals: Arc<Signals>,
    ) -> Self {
        let Segment { header, mut rings } = segment;
        rings.rotate_left(side);
        let [output, input] = rings;
        Self {
            reader: Reader::new(input, FIRST_LAP / 4),
            writer: Writer::new(output, FIRST_LAP),
            copier: Copier::default(),
            crossover: Crossover::default(),
            errands: History::default(),
            token: Cell::new(0),
            heard: Cell::new(0),
            long_copies: Cell::new(0),
            alert: Cell::new(false),
            peer_sleeps,
            demotes: cpu::can_demote(),
            blocked_at: Cell::new(None),
            is_lent: Cell::new(false),
            may_help: Cell::new(false),
            helpers: Cell::new(0),
            filler: OnceCell::new(),
            pulling: Cell::new(Pulling::No),
            is_cancelling: Cell::new(false),
            owes_last_notice: Cell::new(false),
            stage: Cell::new(Stage::Dialing),
            idle_ticks: Cell::new(None),
            last_sequence: Cell::new(0),
            slot,
            pid: Cell::new(0),
            probed_at: Cell::new(Duration::ZERO),
            trusted_until: Cell::new(Duration::ZERO),
            contact,
            signals,
            lease: OnceCell::new(),
            header,
            side,
        }
    }

    /// Puts a segment that nothing has been written to in a new file.
    pub fn move_to(&self, file: BorrowedFd<'_>) -> io::Result<()> {
        self.header.pages().replace_with(file, 0)?;
        self.reader.memory().move_to(file)?;
        self.writer.memory().move_to(file)
    }

    #[inline(always)]
    pub fn has_ended(&self) -> bool {
        self.stage.get() == Stage::Ended
    }

    /// Tells the peer that nothing follows what was written.
    pub fn close(&self) {
        self.own().closed.store(1, Release);
        if self.stage.get() == Stage::Open {
            self.notify();
        }
    }

    pub fn peer_has_closed(&self) -> bool {
        // Acquire: its last records.
        self.peer().closed.load(Acquire) != 0
    }

    /// Whether the peer is known to have destroyed its worker, or to have no thread left.
    pub fn peer_is_gone(&self) -> bool {
        !self.signals.is_alive(self.contact.presence)
    }

    pub fn own(&self) -> &Side {
        &self.header.sides[self.side].0
    }

    pub fn peer(&self) -> &Side {
        &self.header.sides[1 - self.side].0
    }

    /// The request that we make, and the one that the peer makes.
    pub fn requests(&self) -> (&Request, &Request) {
        (
            &self.header.requests[self.side].0,
            &self.header.requests[1 - self.side].0,
        )
    }

    /// The same for bounced copies.
    pub fn bounces(&self) -> (&bounce::Control, &bounce::Control) {
        let all = &self.header.bounces;
        (&all[self.side], &all[1 - self.side])
    }

    /// What shows that a process is our peer.
    fn identity(&self) -> Witness {
        Witness {
            address: self.peer().nonce_address.load(Relaxed),
            value: self.header.nonce.load(Relaxed),
        }
    }

    /// The same, if we may attach to the peer.
    pub fn witness(&self) -> Option<Witness> {
        let allowed = self.own().nonce_address.load(Relaxed) != 0 && self.pid.get() != 0;
        Some(self.identity()).filter(|it| it.address != 0 && allowed && !self.own().is_refused())
    }

    /// Whether the peer is likely to get through to our memory.
    pub fn peer_can_attach(&self) -> bool {
        self.witness().is_some() && !self.peer().is_refused()
    }

    /// Whether a cross-memory copy succeeded. Notes a refusal that would come again.
    pub fn attached(&self, result: io::Result<()>) -> bool {
        if let Err(error) = &result {
            consent::note_failure(self, error);
        }
        result.is_ok()
    }

    /// Reads from the peer's process. Each range costs the kernel as much as several pages do, so
    /// the witness is read only now and then: a dead peer's number goes to another process only
    /// after all the others have been used, which takes longer than `TRUST`.
    pub fn read(&self, address: u64, into: Dst<'_>) -> io::Result<()> {
        let now = clock::now();
        if now > self.trusted_until.get() {
            process::read(self.pid.get(), address, into, self.identity())?;
            self.trusted_until.set(now + TRUST);
        } else if !into.is_empty() {
            process::read_unwitnessed(self.pid.get(), address, into)?;
        }
        if into.len() >= TIMED_READ {
            crossover::publish_cost(&self.own().attach_cost, now, into.len());
        }
        Ok(())
    }

    /// As `Dst::copy_from`, from the ring to the rest of a message's buffer.
    #[inline(always)]
    pub fn copy_out(&self, into: Dst<'_>, from: Src<'_>) -> usize {
        let is_due = || {
            self.long_copies.update(|it| (it + 1) % COPIES_PER_TIMING);
            self.long_copies.get() == 0
        };
        let is_timed = from.len() >= TIMED_COPY && into.len() >= TIMED_READ && is_due();
        let (start, count) = (is_timed.then(clock::now), into.copy_from(from));
        if let Some(start) = start {
            crossover::publish_cost(&self.own().ring_cost, start, count);
        }
        count
    }

    /// Whether the connection has room after a short write, a pull to go on with, or an end. Copies the
    /// part that the peer has asked for on the way.
    #[inline(never)]
    pub fn has_other_work(&self) -> bool {
        if self.may_help.get() {
            assist::serve(self);
            bounce::serve_window(self);
        }
        let has_room = self
            .blocked_at
            .get()
            .is_some_and(|at| at != self.writer.consumed());
        if has_room {
            self.blocked_at.set(None);
        }
        let waits = self.blocked_at.get().is_some() || self.pulling.get() != Pulling::No;
        let is_over = !self.reader.has_record() && self.owes_last_notice.take();
        self.alert
            .set(waits || self.may_help.get() || self.owes_last_notice.get());
        has_room || is_over || super::copy::can_advance(self)
    }

    /// Brings the peer's attention to this connection.
    #[cold]
    pub fn notify(&self) {
        // Pairs with the fence in `Table::open`: we see the slot, or the acceptor sees our news.
        fence(SeqCst);
        if let Some(slot) = self.peer().slot.load(Relaxed).checked_sub(1) {
            self.signals.notify(&self.contact, slot);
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

    /// Whether nothing has been read since the last write. If so, starts winning the lines that more
    /// records of `len` bytes will need, from `start` on.
    #[inline(always)]
    fn follow_burst(&self, start: *const u8, len: usize) -> bool {
        let heard = self.reader.sequence();
        if self.heard.get() != heard {
            self.heard.set(heard);
            self.copier.in_burst.set(false);
            return false;
        }
        if !self.copier.in_burst.get() {
            cpu::seldom();
            self.copier.in_burst.set(true);
            prefetch(start, LINE..BURST_LEAD);
        }
        prefetch(start, BURST_LEAD..BURST_LEAD + ring::MARK + len);
        true
    }

    /// Speeds a record on its way, prepares for more like it, and tells the peer if it wishes.
    #[inline(always)]
    pub fn after_write(&self, record: Src<'_>) {
        let len = record.len();
        let last = record.as_ptr().wrapping_add(len - 1);
        let next = last.wrapping_add(LINE);
        let is_cached = self.copier.wants_lines(len);
        if !self.follow_burst(next, if is_cached { len.min(PREPARED) } else { 0 }) && is_cached {
            // The reader is polling the first line of this record, and will be of the next.
            let mut line = record.as_ptr().map_addr(|it| it | (LINE - 1));
            while self.demotes && len <= DEMOTED && line < last {
                line = line.wrapping_add(LINE);
                cpu::demote(line);
            }
            // The lines of a longer one come sooner if its copy asks for them itself.
            if len < copier::LONG {
                prefetch(next, LINE..LINE + ring::MARK + len);
            }
        }
        self.notify_if_wished();
    }

    /// The same for a record of at most a line, with no call and no notice.
    #[inline(always)]
    pub fn after_short_write(&self, record: Src<'_>) {
        if !self.follow_burst(record.as_ptr(), 0) {
            // A later record looks at the mark there.
            cpu::prefetch_for_read(record.as_ptr().wrapping_add(2 * LINE));
        }
    }

    #[inline(always)]
    pub fn notify_if_wished(&self) {
        if self.writer.must_notify(self.peer_sleeps) {
            self.notify();
        }
    }
}

#[inline(always)]
fn prefetch(start: *const u8, mut range: std::ops::Range<usize>) {
    while !range.is_empty() {
        cpu::prefetch_for_write(start.wrapping_add(range.start));
        range.start += LINE;
    }
}

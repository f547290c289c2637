//! A lane: an ordered sequence of frames each way, over one connection after another.

use std::rc::Rc;
use std::time::Duration;

use super::connections::{Connections, Rank};
use super::outbox::{self, Outbox};
use super::route::Route;
use crate::error::Error;
use crate::memory::Payload;
use crate::proto::gate::Gate;
use crate::proto::incoming::Incoming;
use crate::proto::outgoing::{Outgoing, Receipt};
use crate::proto::wire::{self, Kind};
use crate::sys::heap::Pool;
use crate::sys::span::Src;
use crate::transport::frame::{self, Header};
use crate::transport::{self, Capabilities, Conn, MAX_BATCH};

pub const MAIN: u8 = 0;
/// The most lanes that one message is spread over. Their numbers are below this.
pub const MAX_LANES: usize = 8;
/// Each side may dial two more: for atomics that must go through a device, and for a GPU's memory.
pub const MAX_RAIL: u8 = MAX_LANES as u8 + 3;

/// Where no kernel acknowledges for us, a resumable lane does after so many bytes or frames.
const ACK_BYTES: usize = 64 << 10;
const ACK_COST: usize = 768;
/// The first and the longest wait for something that no notice announces.
const FIRST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(50);

/// Sends that follow each other this closely, with no progress call between, are a burst.
const BURST_GAP: Duration = Duration::from_micros(10);
/// So many of a burst's first sends leave at once.
const BURST_LEAD: u32 = 2;
/// The rest leave once a batch is full or has this many bytes, or at the next progress call.
const BATCH_BYTES: usize = 480 << 10;

pub struct Lane {
    /// Only the main lane's is ever open.
    gate: Rc<Gate>,
    pub connections: Connections,
    pub outbox: Outbox,
    pub route: Route,
    pub incoming: Option<Incoming>,
    /// Mbit/s.
    pub bandwidth: u32,
    /// When it is next its turn to take a stripe, by the scheduler's clock.
    pub stripe_turn: u64,
    number: u8,
    /// The highest of any of its connections.
    generation: u32,
    /// Why it has been given up, if it has.
    end: Option<Error>,
    /// The greeting must leave even if no frame does.
    must_greet: bool,
    /// What has been read since the last acknowledgement, and whether a sender waits for one.
    unacknowledged: (usize, bool),
    /// The progress call in which it was last read.
    read_turn: Option<u32>,
    burst: Burst,
    nap: Duration,
}

/// A run of sends on a lane where each write is a system call.
#[derive(Default)]
struct Burst {
    turn: u32,
    sends: u32,
    last: Duration,
}

impl Lane {
    pub fn new(number: u8) -> Self {
        Self {
            gate: Rc::default(),
            connections: Connections::default(),
            outbox: Outbox::default(),
            route: Route::default(),
            incoming: None,
            bandwidth: 0,
            stripe_turn: 0,
            number,
            generation: 0,
            end: None,
            must_greet: false,
            unacknowledged: (0, false),
            read_turn: None,
            burst: Burst::default(),
            nap: Duration::ZERO,
        }
    }

    #[inline]
    pub fn number(&self) -> u8 {
        self.number
    }

    pub fn next_generation(&self) -> u32 {
        self.generation.saturating_add(1)
    }

    /// Whether it has ever had a connection.
    pub fn is_fresh(&self) -> bool {
        self.generation == 0
    }

    #[inline]
    pub fn is_resumable(&self) -> bool {
        self.outbox.is_resumable()
    }

    /// Whether it should go back to the path that it began on. Only one that keeps its frames can.
    #[inline]
    pub fn is_away(&self) -> bool {
        self.route.is_away() && self.is_resumable()
    }

    #[inline]
    pub fn end(&self) -> Option<Error> {
        self.end
    }

    /// The connection that it sends on.
    #[inline(always)]
    pub fn conn(&self) -> Option<&Conn> {
        self.connections.current()
    }

    #[inline(always)]
    pub fn conn_mut(&mut self) -> Option<&mut Conn> {
        self.connections.current_mut()
    }

    /// That of the connection that it sends on.
    #[inline]
    pub fn kind(&self) -> Option<transport::Kind> {
        self.connections.kind()
    }

    #[inline]
    pub fn capabilities(&self) -> Option<Capabilities> {
        self.kind().map(transport::Kind::capabilities)
    }

    /// Names it and its present connection, the same on both sides.
    pub fn name(&self) -> Option<u64> {
        Some(self.connections.rank()?.pack() << 8 | u64::from(self.number))
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.conn().is_some() && self.outbox.has_room()
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.connections.is_running()
    }

    /// Whether reading it is all that a notice can call for.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.connections.is_settled() && self.route.is_idle() && !self.is_running()
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.outbox.is_busy() || self.must_greet
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.outbox.untaken() > 0 || self.must_greet || self.route.is_dialing()
    }

    /// Says whether this is the first time in the progress call with this number.
    #[inline(always)]
    pub fn begin_turn(&mut self, turn: u32) -> bool {
        self.read_turn.replace(turn) != Some(turn)
    }

    #[inline]
    pub fn gate(&self) -> &Rc<Gate> {
        &self.gate
    }

    /// Whether a frame may go round the outbox.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.outbox.is_clear() && self.conn().is_some_and(Conn::has_greeted)
    }

    /// Whether the fast path may send on a resumable lane, which keeps a copy.
    #[inline]
    fn can_keep(&self) -> bool {
        self.is_resumable()
            && self.capabilities().is_some_and(|it| it.has_rdma)
            && self.outbox.can_keep()
            && self.conn().is_some_and(Conn::has_greeted)
            && self.held() == 0
    }

    /// Sends a frame of the fast path, whose gate is open, or nothing.
    #[inline]
    pub fn try_send(
        &mut self,
        head: [u8; frame::SHORT],
        parts: &[Src<'_>],
        pool: &mut Pool,
    ) -> bool {
        let send = |lane: &mut Self| lane.conn_mut().is_some_and(|it| it.try_send(head, parts));
        if !self.is_resumable() {
            return send(self);
        }
        let header = Header::decode(head);
        let copy = self.can_keep().then(|| pool.get(header.length as usize));
        let Some(copy) = copy.flatten() else {
            return false;
        };
        if !send(self) {
            pool.put(copy);
            return false;
        }
        copy.fill(parts);
        self.outbox
            .keep(Outgoing::new(header, Payload::EMPTY, Some(copy)));
        true
    }

    /// Lets the fast path spend down to `floor`, if there is one and nothing waits in the lane.
    #[inline]
    pub fn set_floor(&mut self, floor: Option<isize>) {
        match floor.filter(|_| self.is_clear() || self.can_keep()) {
            Some(floor) => self.gate.open(floor),
            None => self.close_fast_path(),
        }
    }

    #[inline]
    pub fn close_fast_path(&mut self) {
        if let frames @ 1.. = self.gate.shut()
            && !self.is_resumable()
        {
            self.outbox.count_bypassed(frames);
        }
    }

    /// Sends a frame that needs no receipt round the outbox, where that takes no system call.
    #[inline]
    pub fn try_push(&mut self, header: Header, body: Src<'_>) -> bool {
        if !(self.capabilities().is_some_and(|it| !it.is_socket) && self.is_clear()) {
            return false;
        }
        let head = header
            .with_length(body.len())
            .encode::<{ frame::LONGEST }>();
        let (first, rest) = head.split_first_chunk().expect("no header is shorter");
        let parts = [
            rest[..frame::header_len(header.kind) - frame::SHORT].into(),
            body,
        ];
        let is_sent = self
            .conn_mut()
            .is_some_and(|it| it.try_send(*first, &parts));
        if is_sent {
            self.outbox.count_bypassed(1);
        }
        is_sent
    }

    #[inline]
    pub fn push(&mut self, frame: Outgoing) {
        self.close_fast_path();
        self.outbox.push(frame);
    }

    /// Names the end of all that has been sent or queued.
    pub fn mark(&mut self) -> u64 {
        self.close_fast_path();
        self.outbox.mark()
    }

    /// The peer's answer to a socket whose process has exited makes that kernel drop what it still
    /// holds. So while an answer is expected, a send completes only once it has arrived.
    pub fn expect_answer(&mut self, expects: bool) {
        let is_socket = self.capabilities().is_some_and(|it| it.is_socket);
        self.outbox.set_hold(expects && is_socket);
    }

    /// Gives it a connection whose input starts with `first_frame`, if that is known. Says whether
    /// it now sends on that one, which then needs its greeting.
    pub fn attach(&mut self, conn: Conn, rank: Rank, first_frame: Option<u64>) -> bool {
        self.close_fast_path();
        self.generation = self.generation.max(rank.generation);
        self.read_turn = None;
        let is_current = self.connections.attach(conn, rank, first_frame);
        if is_current {
            self.outbox.rewind();
            if !self.capabilities().is_some_and(|it| it.is_socket) {
                self.outbox.set_hold(false);
            }
            // The peer may send again what we have read, and wait to hear of that.
            self.unacknowledged.1 |= self.is_resumable() && self.connections.received() > 0;
        }
        is_current
    }

    /// Has the greeting leave now, and not with the first frame.
    pub fn hurry_greeting(&mut self) {
        self.must_greet = true;
    }

    /// Drops a connection that has broken, and says whether that may have lost frames.
    pub fn detach(&mut self, error: Error) -> bool {
        self.close_fast_path();
        self.poll_delivery();
        self.connections.drop_current(error);
        self.must_greet = false;
        self.outbox.delivered() < self.outbox.mark()
    }

    /// Gives it up. What its connections have brought can still be read.
    pub fn give_up(&mut self, error: Error) {
        self.close_fast_path();
        self.connections.demote_current();
        self.route.stop();
        (self.end, self.must_greet) = (self.end.or(Some(error)), false);
    }

    /// Gives the connection all that it will take, and says whether that was anything.
    #[inline]
    pub fn write(&mut self) -> bool {
        let batches = self.capabilities().is_some_and(|it| it.batches);
        let has_output = self.outbox.untaken() > 0 || self.must_greet;
        let Some(conn) = self.connections.current_mut().filter(|_| has_output) else {
            return false;
        };
        let batch = if batches { MAX_BATCH } else { 1 };
        let wrote = self.outbox.write(conn.frames_mut(), batch);
        self.must_greet = self.must_greet && !conn.has_greeted();
        if wrote {
            self.nap = Duration::ZERO;
        }
        wrote
    }

    /// Asks the connections what has reached the peer's host.
    pub fn poll_delivery(&mut self) {
        let is_final = self.capabilities().is_some_and(|it| it.is_socket);
        let in_flight = self.connections.in_flight(self.is_resumable());
        self.outbox.note_delivery(in_flight, is_final);
    }

    #[inline]
    fn held(&self) -> usize {
        self.conn().map_or(0, |conn| conn.frames().held())
    }

    /// Whether a frame waits for an acknowledgement that only `poll_delivery` can find.
    #[inline]
    pub fn awaits_kernel(&self) -> bool {
        self.outbox.is_busy()
            && self.outbox.awaits_acknowledgement(self.held())
            && self.capabilities().is_some_and(|it| it.is_socket)
    }

    #[inline]
    pub fn poll_receipt(&mut self, pool: &mut Pool) -> Option<Receipt> {
        self.outbox
            .has_frames()
            .then(|| self.outbox.poll_receipt(self.held(), pool))?
    }

    /// How long to sleep before looking again for what no notice announces. It doubles each time.
    pub fn next_nap(&mut self) -> Duration {
        self.nap = (2 * self.nap).clamp(FIRST_NAP, LONGEST_NAP);
        self.nap
    }

    /// Counts a frame that has been read.
    #[inline(always)]
    pub fn note_frame(&mut self, header: &Header) {
        if self.is_resumable() && header.kind != Kind::Ack as u8 {
            let length = header.length as usize;
            self.unacknowledged.0 += length + ACK_COST;
            // On a socket, the answer to a stripe carries the kernel's acknowledgement.
            let is_answered = header.kind == Kind::StripePut as u8
                && self.capabilities().is_some_and(|it| it.is_socket);
            self.unacknowledged.1 |= length > outbox::COPIED && !is_answered;
        }
    }

    /// Lets the peer drop the frames that have been read, if it is time to. Says whether that has
    /// queued a frame.
    #[inline]
    pub fn acknowledge(&mut self) -> bool {
        let (bytes, is_awaited) = self.unacknowledged;
        if bytes < ACK_BYTES && !is_awaited {
            return false;
        }
        self.unacknowledged = (0, false);
        if let Some(conn) = self.conn_mut().filter(|conn| conn.capabilities().is_socket) {
            if is_awaited {
                conn.acknowledge();
            }
            return false;
        }
        self.push(Header::new(Kind::Ack, [self.connections.received()]).into());
        true
    }

    /// Tells the peer of connections that we have released, and says whether there were any.
    #[inline]
    pub fn send_releases(&mut self) -> bool {
        let mut has_sent = false;
        while let Some(rank) = self.connections.poll_release() {
            self.push(Header::new(Kind::Release, [rank.pack()]).into());
            has_sent = true;
        }
        has_sent
    }

    pub fn handle_release(&mut self, header: &Header) {
        if !self.connections.handle_release(header.words[0]) && header.flags & wire::ANSWER == 0 {
            self.push(header.with_flags(wire::ANSWER).into());
        }
    }

    /// Counts a send, and says whether its frames may wait to share a write with later ones.
    #[inline]
    pub fn joins_batch(&mut self, turn: u32, now: impl FnOnce() -> Duration) -> bool {
        if !self.capabilities().is_some_and(|it| it.batches) {
            return false;
        }
        let (burst, now) = (&mut self.burst, now());
        let continues = burst.turn == turn && now - burst.last < BURST_GAP;
        *burst = Burst {
            turn,
            sends: if continues { burst.sends + 1 } else { 1 },
            last: now,
        };
        burst.sends > BURST_LEAD
            && self.outbox.has_room()
            && self.outbox.untaken_bytes() < BATCH_BYTES
    }

    /// A write, which takes long, does not end a burst.
    #[inline]
    pub fn extend_burst(&mut self, turn: u32, now: impl FnOnce() -> Duration) {
        if self.burst.turn == turn {
            self.burst.last = now();
        }
    }
}

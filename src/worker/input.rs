//! Visiting lanes, and reading their frames.

use super::agenda::Timer;
use super::pieces::Loans;
use super::receiver::{self, Inbound, Whole};
use super::{Caller, FAST_AM, Worker};
use crate::endpoint::PeerId;
use crate::error::Error;
use crate::peer::{Lane, MAIN};
use crate::proto::incoming::{Destination, Incoming};
use crate::proto::wire::Kind;
use crate::sys::heap::Buf;
use crate::sys::span::Src;
use crate::transport::Network;
use crate::transport::frame::{self, Header};

/// How much one lane is read in one progress call: frames or pieces, and bytes.
const STEPS: usize = 64;
const BYTES: usize = 4 << 20;
/// The most frames that a peer may make us queue for it while it reads none.
const MAX_ANSWERS: usize = 1 << 22;

/// Why reading stopped.
#[derive(Clone, Copy)]
enum Stop {
    Dry,
    /// More may be there.
    Paused,
    /// The frame is the worker's business.
    Control(Kind),
    /// The frame could not be kept, and is dropped.
    NoMemory,
    /// The peer broke the format.
    Malformed,
    Broken(Error),
}

impl Stop {
    fn for_error(error: Error) -> Self {
        if error == Error::NoMemory {
            Self::NoMemory
        } else {
            Self::Malformed
        }
    }
}

/// One lane's reading in one progress call.
struct Reading {
    steps: usize,
    bytes: usize,
    /// How many events and actions there were before it.
    events: usize,
    actions: usize,
    /// The fast path follows this lane.
    is_followed: bool,
    /// Of the latest frame. Its body is here only if the worker must act on that.
    header: Header,
    body: Option<Buf>,
}

impl<N: Network> Worker<N> {
    /// The numbers of a peer's lanes.
    pub(super) fn lane_numbers(&self, id: PeerId) -> arrayvec::ArrayVec<u8, 16> {
        let lanes = self.peers.get(id).into_iter().flat_map(|peer| peer.lanes());
        lanes.map(Lane::number).collect()
    }

    /// Visits the peers whose lanes have more for us, though no notice will say so.
    #[inline(always)]
    pub(super) fn visit_again(&mut self, caller: Caller) -> bool {
        let mut moved = false;
        for _ in 0..self.agenda.again.len() {
            let id = self.agenda.again.pop().expect("it was counted");
            for lane in self.lane_numbers(id) {
                moved |= self.visit(id, lane, caller);
            }
        }
        moved
    }

    /// Does whatever a lane is ready for, and says whether that was anything.
    #[inline(always)]
    pub(super) fn visit(&mut self, id: PeerId, number: u8, caller: Caller) -> bool {
        let Some(peer) = self.peers.get_mut(id) else {
            return false;
        };
        if peer.has_output() {
            self.agenda.peers.push(id);
        }
        let awaits_input = peer.scheduler.awaits_input();
        let Some(lane) = peer.lane_mut(number) else {
            return false;
        };
        let is_due = lane.begin_turn(self.agenda.turn());
        let moved = !lane.is_plain() && self.tend(id, number);
        if caller == Caller::Service && !awaits_input && !self.calls_hold_output() {
            self.agenda.again.push(id);
            return moved;
        }
        let has_read = (is_due || moved) && self.read(id, number);
        has_read || moved
    }

    /// Does all for a lane but read its frames.
    #[inline(never)]
    fn tend(&mut self, id: PeerId, number: u8) -> bool {
        let moved = self.poll_route(id, number)
            | self.read_welcomes(id, number)
            | self.take_finished(id, number);
        self.agenda.peers.push(id);
        moved
    }

    /// Reads a lane for a while, and says whether there was anything.
    #[inline]
    pub(super) fn read(&mut self, id: PeerId, number: u8) -> bool {
        self.fast.forget_backlog();
        let mut reading = Reading {
            steps: 0,
            bytes: 0,
            events: self.effects.events.len(),
            actions: self.effects.actions.len(),
            is_followed: number == MAIN && self.fast.ring().is_some_and(|(peer, _)| peer == id),
            header: Header::default(),
            body: None,
        };
        let stop = loop {
            let Some((lane, numbers)) = self.peers.get_mut(id).and_then(|it| it.split(number))
            else {
                return true;
            };
            let mut inbound = Inbound {
                peer: id,
                numbers,
                receiver: &mut self.receiver,
                sender: &mut self.sender,
                endpoints: &self.endpoints,
                effects: &mut self.effects,
            };
            let result = match read_frames(lane, &mut inbound, &mut self.loans, &mut reading) {
                Stop::Control(kind) => {
                    self.handle_frame(id, number, kind, &reading.header, reading.body.take())
                }
                Stop::NoMemory => Err(Error::NoMemory),
                stop => break stop,
            };
            match result {
                Ok(()) => {}
                Err(Error::NoMemory) => self.handle_shortage(id, &reading.header),
                Err(_) => break Stop::Malformed,
            }
        };
        self.end_reading(id, number, stop, reading.bytes)
    }

    #[inline]
    fn end_reading(&mut self, id: PeerId, number: u8, stop: Stop, bytes: usize) -> bool {
        let lane = self.peers[id].lane_mut(number).expect("it was just read");
        let (kind, has_gap) = (lane.kind(), lane.connections.has_gap());
        let is_announced_again =
            lane.is_plain() && lane.capabilities().is_some_and(|it| it.repeats_notices);
        let is_flooded = lane.outbox.untaken() > MAX_ANSWERS;
        if lane.acknowledge() | lane.send_releases() || bytes > 0 && lane.outbox.untaken() > 0 {
            self.agenda.peers.push(id);
        }
        if lane.connections.has_orphans() {
            self.agenda.again.push(id);
        }
        if number == MAIN {
            self.fast.note_read(id, lane, bytes > 0);
        }
        // The peer may have given us up, and taken our hello for a new one. Only its welcome tells.
        if number == MAIN && lane.connections.is_in_doubt() && !lane.is_resumable() {
            self.peers[id].ask_for_address(true);
            self.agenda.peers.push(id);
        }
        if let (Some(kind), 1..) = (kind, bytes) {
            self.stats.received(kind, bytes);
            self.stats.set_served(self.receiver.served);
        }
        match stop {
            _ if bytes > 0 && (is_flooded || self.effects.backlog.is_overdrawn(id)) => {
                self.refuse_peer(id)
            }
            Stop::Malformed => self.refuse_peer(id),
            Stop::Broken(error) => self.handle_break(id, number, error),
            Stop::Paused if !is_announced_again => {
                self.agenda.again.push(id);
                return bytes > 0;
            }
            _ => {
                if has_gap {
                    self.set_timer(Timer::Gap(id, number, 0), self.limits.gap_nap());
                }
                return bytes > 0;
            }
        }
        true
    }

    #[cold]
    fn refuse_peer(&mut self, id: PeerId) {
        log::error!("a peer sent a frame that is malformed or past a limit; its endpoints fail");
        self.fail_peer(id, Error::Io, true);
        for lane in self.peers[id].lanes_mut() {
            lane.connections.drop_all(Error::Io);
        }
    }

    /// Reads all that a remote worker's connections hold. It is bounded, since the worker may be
    /// alive and sending.
    pub(super) fn read_to_end(&mut self, uid: u64) {
        let ids: Vec<_> = self.peers.of(uid).map(|(id, _)| id).collect();
        for id in ids {
            for number in self.lane_numbers(id) {
                self.read_welcomes(id, number);
                for _ in (0..1 << 16).take_while(|_| self.read(id, number)) {}
            }
        }
    }
}

#[inline(always)]
fn read_frames(
    lane: &mut Lane,
    inbound: &mut Inbound<'_>,
    loans: &mut Loans,
    reading: &mut Reading,
) -> Stop {
    while reading.steps < STEPS && reading.bytes < BYTES {
        reading.steps += 1;
        let step = match lane.connections.seek() {
            Ok(true) if lane.incoming.is_some() => read_body(lane, inbound, reading),
            Ok(true) => read_header(lane, inbound, loans, reading),
            Ok(false) => Err(Stop::Dry),
            Err(error) => Err(Stop::Broken(error)),
        };
        if let Err(stop) = step {
            return stop;
        }
    }
    Stop::Paused
}

/// Takes the next frame if it is all at hand, and otherwise begins it.
#[inline(never)]
fn read_header(
    lane: &mut Lane,
    inbound: &mut Inbound<'_>,
    loans: &mut Loans,
    reading: &mut Reading,
) -> Result<(), Stop> {
    let is_rail = lane.number() != MAIN;
    let conn = lane.connections.source();
    let body = match conn.whole_frame(&mut reading.header) {
        None => {
            let arrival = conn.next_frame().map_err(Stop::Broken)?.ok_or(Stop::Dry)?;
            reading.header = arrival.header;
            arrival.body
        }
        body => body,
    };
    let header = &reading.header;
    let kind = receiver::check(header, is_rail).map_err(|_| Stop::Malformed)?;
    if inbound.effects.landings.has_puts() && kind != Kind::Put {
        inbound.effects.landings.land(&mut inbound.effects.events);
    }
    // Once a receive has completed, the program may post the next. A message that is left here until
    // then is copied once instead of twice. A bare header may have left its connection already, and
    // then nothing would announce it again.
    let can_wait = header.length > 0;
    let has_news = can_wait && inbound.effects.events.len() > reading.events;
    let is_deferred = match kind {
        // A stream that has left the fast path for one frame goes back to it.
        Kind::Tag => {
            let fits = |it: Src<'_>| inbound.receiver.tags.fits_oldest(header.words[0], it.len());
            has_news && body.is_none_or(|body| reading.is_followed && fits(body))
        }
        Kind::Am => {
            let fits = header.flags == 0 && header.length as usize <= FAST_AM;
            has_news && reading.is_followed && fits && body.is_some()
        }
        Kind::Data => has_news,
        Kind::TagRts => can_wait && inbound.effects.actions.len() > reading.actions,
        _ => false,
    };
    let whole = match body {
        _ if is_deferred => Whole::Deferred,
        Some(body) => inbound.take_whole(kind, header, body, !has_news),
        None => Whole::Declined,
    };
    let result = match whole {
        Whole::Deferred => return Err(Stop::Paused),
        Whole::Declined if header.length > 0 => return begin_body(lane, inbound, kind, header),
        Whole::Unpack(unpacker) => loans
            .unpack(conn, header, unpacker, inbound)
            .map_err(Stop::for_error),
        Whole::Errand => {
            let channel = inbound.numbers.recv(header.channel);
            let serve = |rings| inbound.receiver.serve_errand(rings, channel, header);
            conn.rings()
                .is_some_and(serve)
                .then_some(())
                .ok_or(Stop::Malformed)?;
            conn.pass();
            Ok(())
        }
        whole => {
            let result = match (whole, body) {
                (Whole::Taken, _) => Ok(()),
                (Whole::Failed(error), _) => Err(Stop::for_error(error)),
                (Whole::Control, Some(body)) => {
                    reading.body = inbound.effects.pool.copy_of(body);
                    Err(if reading.body.is_some() {
                        Stop::Control(kind)
                    } else {
                        Stop::NoMemory
                    })
                }
                _ => Err(Stop::Control(kind)),
            };
            conn.pass();
            result
        }
    };
    lane.connections.advance(0, true);
    lane.note_frame(header);
    reading.bytes += header.frame_len();
    result
}

#[inline(never)]
fn begin_body(
    lane: &mut Lane,
    inbound: &mut Inbound<'_>,
    kind: Kind,
    header: &Header,
) -> Result<(), Stop> {
    let incoming = lane.incoming.insert(Incoming {
        header: *header,
        destination: Destination::Nowhere,
        offset: 0,
    });
    incoming.destination = inbound.begin(kind, header).map_err(Stop::for_error)?;
    Ok(())
}

/// Places the next bytes of a frame that has begun.
#[inline(never)]
fn read_body(
    lane: &mut Lane,
    inbound: &mut Inbound<'_>,
    reading: &mut Reading,
) -> Result<(), Stop> {
    let incoming = lane.incoming.as_mut().expect("its caller checked");
    reading.header = incoming.header;
    let (header, remaining) = (&reading.header, incoming.remaining());
    let placed = inbound.with_window(incoming, |window| {
        let placed = lane.connections.place(window, remaining);
        (placed.ok().flatten().unwrap_or(0), placed)
    });
    let Ok(placed) = placed else {
        if let Destination::Transfer(id, _) =
            std::mem::replace(&mut incoming.destination, Destination::Nowhere)
        {
            inbound
                .receiver
                .transfers
                .abandon(id, Error::NoMemory, inbound.effects);
        }
        return Err(Stop::NoMemory);
    };
    let count = match placed.map_err(Stop::Broken)? {
        Some(0) => return Err(Stop::Dry),
        Some(count) => count,
        None => return Ok(()),
    };
    lane.connections.advance(count, count == remaining);
    inbound.advance(incoming, count);
    reading.bytes += count;
    let Some(incoming) = lane.incoming.take_if(|_| count == remaining) else {
        return Ok(());
    };
    lane.note_frame(header);
    reading.bytes += frame::header_len(header.kind);
    reading.body = inbound.end(lane, incoming);
    match Kind::of(header) {
        Some(kind) if reading.body.is_some() => Err(Stop::Control(kind)),
        _ => Ok(()),
    }
}

//! An interface's connections: making them, pairing them with endpoints, and ending them.
//!
//! An endpoint that connects to an interface dials a connection of its own. Two endpoints that
//! connect to each other share one if they can, so that TCP's acknowledgements travel with the
//! answers: one dials at once, and the other only if it must send before that call has come.
//!
//! A progress call is `poll`, and then for each notice `visit`, `receive` until it gives nothing,
//! `finish`, and `next_event` until it gives nothing.

mod express;
mod operations;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use slotmap::{Key, KeyData, SlotMap};

use crate::error::{Error, Result};
use crate::sys::bytes::Reader;
use crate::transport::shm::Follower;
use crate::transport::{Address, Conn, Devices, Host, Network, Notice, Outcome};
use crate::uct::lane::{Input, Lane};
use crate::uct::wire::{Message, Wire};

slotmap::new_key_type! {
    /// Names an endpoint, or a connection that a peer made.
    pub struct LaneId;
}

/// Frames other than messages that one visit deals with, so that a busy peer cannot hold it.
const MAX_FRAMES: u32 = 256;

/// By when a record that raced with the wish to be woken is sure to be visible.
const RECHECK: Duration = Duration::from_millis(1);

/// Something for the application. `E` stands for an endpoint, and `T` for an operation's waiter.
pub enum Event<E, T> {
    Done(T, Outcome),
    /// A send that found no resources may find some now.
    Room(E),
    Failed(E, Error),
}

enum Stage {
    /// A peer's connection, whose greeting has not come.
    Accepted,
    /// An endpoint that knows no peer.
    Unconnected,
    /// An endpoint whose peer is expected to dial.
    Expecting(Box<Address>),
    Open,
    /// Its endpoint is gone, but its output is not.
    Closing,
    Failed(Error),
}

struct Slot<E, T> {
    /// Also absent while a pack callback fills the connection's buffer.
    lane: Option<Box<Lane<T>>>,
    stage: Stage,
    endpoint: Option<E>,
    /// A send has found no resources since the last `Event::Room`.
    blocked: bool,
    deferred: bool,
}

pub struct Engine<E, T, N = Host> {
    pub host: N,
    /// The most data of a put or a get in one frame.
    piece: usize,
    slots: SlotMap<LaneId, Slot<E, T>>,
    /// Lanes to visit in the next progress call, with or without a notice.
    deferred: Vec<LaneId>,
    events: VecDeque<Event<LaneId, T>>,
    /// The lane whose message a handler is looking at, and its connection if that has ended since.
    lending: Option<LaneId>,
    retired: Option<Box<Wire>>,
    /// Something has happened since the last `arm`, so the next one makes new wishes.
    had_traffic: bool,
    /// The lane that was read last, if it is shared memory and stands between two frames.
    followed: Option<(LaneId, Follower)>,
    /// Counts polls.
    turn: u32,
}

/// A lane, taken out of its engine so that a callback can write into its connection's buffer.
pub struct Detached<T>(Box<Lane<T>>);

impl<T> Detached<T> {
    #[inline(always)]
    pub fn conn(&mut self) -> &mut Conn {
        &mut self.0.wire.conn
    }
}

impl LaneId {
    pub fn token(self) -> u64 {
        self.data().as_ffi()
    }

    fn from_token(token: u64) -> Self {
        KeyData::from_ffi(token).into()
    }
}

impl<E, T> Slot<E, T> {
    fn new(lane: Option<Box<Lane<T>>>, stage: Stage, endpoint: Option<E>) -> Self {
        Self {
            lane,
            stage,
            endpoint,
            blocked: false,
            deferred: false,
        }
    }
}

impl<E: Clone, T> Engine<E, T> {
    pub fn open(devices: &Arc<Devices>) -> Result<Self> {
        let host = match devices.settings.transports.shm() {
            true => Host::open_unfenced(devices)?,
            false => Host::open(devices, true)?,
        };
        if host.address().ports.is_empty() {
            return Err(Error::NoDevice);
        }
        Ok(Self::new(host, Wire::PIECE))
    }

    /// Prepares to sleep, which is safe if this appends no notice.
    ///
    /// To be sure of waking a sleeper, a writer to shared memory would need a fence after each
    /// record. Few interfaces sleep, so instead a sleep that follows traffic is cut short once.
    pub fn arm(&mut self, notices: &mut Vec<Notice>) {
        self.host.arm(notices);
        self.announce_deferred(notices);
        notices.retain(|notice| !matches!(notice, Notice::Alarm));
        if std::mem::take(&mut self.had_traffic) && !self.host.address().sleeps {
            self.host.alarm(RECHECK);
        }
    }
}

impl<E: Clone, T, N: Network> Engine<E, T, N> {
    /// An engine on any network, which cuts puts and gets into frames of `piece` bytes.
    pub fn new(host: N, piece: usize) -> Self {
        Self {
            host,
            piece,
            slots: SlotMap::default(),
            deferred: Vec::new(),
            events: VecDeque::new(),
            lending: None,
            retired: None,
            had_traffic: true,
            followed: None,
            turn: 0,
        }
    }

    /// Adds an endpoint that knows no peer.
    pub fn create(&mut self, make: impl FnOnce(LaneId) -> E) -> E {
        let slot = |id| Slot::new(None, Stage::Unconnected, Some(make(id)));
        let id = self.slots.insert_with_key(slot);
        self.slots[id].endpoint.clone().expect("it was just set")
    }

    pub fn reaches(&self, peer: &Address) -> bool {
        !self.host.paths(peer).is_empty()
    }

    /// Connects an endpoint to an interface, or to the endpoint there that has this token.
    pub fn connect(&mut self, id: LaneId, peer: Address, endpoint: Option<u64>) -> Result {
        match self.slots[id].stage {
            Stage::Unconnected => {}
            Stage::Failed(error) => return Err(error),
            _ => return Ok(()),
        }
        let own = (self.host.address().uid, id.token());
        if endpoint.is_some_and(|token| (peer.uid, token) < own) && self.reaches(&peer) {
            self.slots[id].stage = Stage::Expecting(Box::new(peer));
            return Ok(());
        }
        self.dial(id, &peer, endpoint.unwrap_or(0))
    }

    fn dial(&mut self, id: LaneId, peer: &Address, endpoint: u64) -> Result {
        let paths = self.host.paths(peer);
        let path = paths.first().ok_or(Error::Unreachable)?;
        let conn = self
            .host
            .dial(path, id.token())
            .map_err(|error| match error {
                Error::NotConnected => Error::Unreachable,
                other => other,
            })?;
        // The acceptor's secret, and which of its endpoints may share the connection.
        let greeting = [peer.secret, endpoint].map(u64::to_le_bytes);
        let mut wire = Wire::new(conn, greeting.as_flattened(), self.piece);
        wire.greet();
        let lane = Lane::new(wire, endpoint != 0);
        self.had_traffic = true;
        let slot = &mut self.slots[id];
        (slot.lane, slot.stage) = (Some(lane), Stage::Open);
        Ok(())
    }

    /// Removes an endpoint. What it sent still goes out, unless operations are unfinished: those
    /// are cancelled, and their memory must be left alone from now on.
    pub fn destroy(&mut self, id: LaneId) {
        let slot = &mut self.slots[id];
        slot.endpoint = None;
        match &slot.lane {
            Some(lane) if !lane.has_unfinished() => {
                slot.stage = Stage::Closing;
                if self.lending == Some(id) {
                    self.defer(id);
                } else {
                    self.advance(id);
                }
            }
            _ => self.end(id, Error::Canceled),
        }
    }

    /// Whether destroyed endpoints still have output to deliver.
    pub fn is_closing(&self) -> bool {
        self.slots
            .values()
            .any(|it| matches!(it.stage, Stage::Closing))
    }

    /// Makes progress for an interface that is closing, and drops what arrives. The lane whose
    /// message a handler is looking at is left alone, but for its output.
    pub fn drain_quietly(&mut self) {
        let mut notices = Vec::new();
        self.followed = None;
        self.host.poll_all(&mut notices);
        let closing = self
            .slots
            .iter()
            .filter(|(_, it)| matches!(it.stage, Stage::Closing));
        let lending = self.lending;
        for id in closing.map(|(id, _)| id).collect::<Vec<_>>() {
            if lending != Some(id)
                && let Some(lane) = &mut self.slots[id].lane
                && lane.read().is_err()
            {
                self.end(id, Error::Canceled);
            } else {
                self.advance(id);
            }
        }
    }

    pub fn endpoints(&self) -> Vec<LaneId> {
        let owned = self.slots.iter().filter(|(_, it)| it.endpoint.is_some());
        owned.map(|(id, _)| id).collect()
    }

    /// Whether it holds no endpoint, no connection and no event.
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty() && self.events.is_empty()
    }

    /// Has the lane visited in the next progress call.
    pub fn defer(&mut self, id: LaneId) {
        if let Some(slot) = self.slots.get_mut(id)
            && !std::mem::replace(&mut slot.deferred, true)
        {
            self.deferred.push(id);
        }
    }

    #[inline(always)]
    pub fn poll(&mut self, notices: &mut Vec<Notice>) {
        self.turn = self.turn.wrapping_add(1);
        self.host.poll(notices);
        if !self.deferred.is_empty() {
            self.announce_deferred(notices);
        }
    }

    fn announce_deferred(&mut self, notices: &mut Vec<Notice>) {
        for id in self.deferred.drain(..) {
            if let Some(slot) = self.slots.get_mut(id) {
                slot.deferred = false;
            }
            notices.push(Notice::Ready(id.token()));
        }
    }

    /// Whether the next progress call has work, even with no notice.
    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    /// The lane that a notice is about.
    #[inline(always)]
    pub fn visit(&mut self, notice: Notice) -> Option<LaneId> {
        match notice {
            Notice::Ready(token) => Some(LaneId::from_token(token)),
            Notice::Accepted(conn, _) => Some(self.accept(conn)),
            Notice::Alarm => None,
        }
    }

    #[cold]
    fn accept(&mut self, mut conn: Conn) -> LaneId {
        self.slots.insert_with_key(|id| {
            conn.bind(id.token());
            let lane = Lane::new(Wire::new(conn, &[], self.piece), false);
            Slot::new(Some(lane), Stage::Accepted, None)
        })
    }

    /// Accepts the connections that have come, and reads their greetings. All else is left for the next
    /// progress call.
    #[cold]
    fn take_calls(&mut self) {
        let mut notices = Vec::new();
        self.host.poll_all(&mut notices);
        for notice in notices {
            let Some(id) = self.visit(notice) else {
                continue;
            };
            self.defer(id);
            if let Some(Slot {
                lane: Some(lane),
                stage: Stage::Accepted,
                ..
            }) = self.slots.get_mut(id)
            {
                match lane.read() {
                    Ok(Input::Greeting(body)) => self.handle_greeting(id, &body),
                    Ok(_) => {}
                    Err(error) => self.fail(id, error),
                }
            }
        }
    }

    /// The lane's next message, which stays in place until the next `receive` or `finish`.
    #[inline(always)]
    pub fn receive(&mut self, id: LaneId) -> Option<Message> {
        self.lending = Some(id);
        for _ in 0..MAX_FRAMES {
            let slot = self.slots.get_mut(id)?;
            match slot.lane.as_mut()?.read() {
                Ok(Input::Message(message)) => return Some(message),
                Ok(Input::Nothing) => return None,
                Ok(Input::Other) => {}
                Ok(Input::Greeting(body)) => self.handle_greeting(id, &body),
                Err(error) => self.fail(id, error),
            }
        }
        self.defer(id);
        None
    }

    #[cold]
    fn handle_greeting(&mut self, id: LaneId, body: &[u8]) {
        if !matches!(self.slots[id].stage, Stage::Accepted) {
            return;
        }
        let mut body = Reader(body);
        let is_admitted = body.u64() == Some(self.host.address().secret);
        let Some(endpoint) = body.u64().filter(|_| is_admitted) else {
            return self.fail(id, Error::Rejected);
        };
        self.slots[id].stage = Stage::Open;
        let partner = LaneId::from_token(endpoint);
        if let Some([accepted, slot]) = self.slots.get_disjoint_mut([id, partner])
            && matches!(slot.stage, Stage::Unconnected | Stage::Expecting(_))
            && endpoint != 0
            && let Some(mut lane) = accepted.lane.take()
        {
            lane.wire.conn.bind(endpoint);
            lane.is_shared = true;
            // Messages are written straight into a ring, so the greeting cannot wait for the first.
            if lane.wire.conn.capabilities().is_memory {
                lane.wire.greet();
            }
            (slot.lane, slot.stage) = (Some(lane), Stage::Open);
            self.slots.remove(id);
            self.defer(partner);
        }
    }

    /// Ends a visit, and says whether there are events.
    #[inline(always)]
    pub fn finish(&mut self, id: LaneId) -> bool {
        (self.lending, self.retired, self.had_traffic) = (None, None, true);
        if let Some(slot) = self.slots.get_mut(id)
            && let Some(lane) = &mut slot.lane
        {
            lane.wire.release();
            match lane
                .wire
                .rings()
                .filter(|_| matches!(slot.stage, Stage::Open))
            {
                Some(_) if self.followed.as_ref().is_some_and(|it| it.0 == id) => {}
                rings => self.followed = rings.map(|rings| (id, Follower::new(rings.clone()))),
            }
            if lane.is_waiting() || slot.blocked || matches!(slot.stage, Stage::Closing) {
                self.advance(id);
            }
        }
        !self.events.is_empty()
    }

    #[inline(never)]
    fn advance(&mut self, id: LaneId) {
        let slot = &mut self.slots[id];
        let Some(lane) = &mut slot.lane else { return };
        let mut again = match lane.advance() {
            Ok(again) => again,
            Err(error) => return self.fail(id, error),
        };
        let ended = lane.ended.drain(..);
        self.events
            .extend(ended.map(|(done, outcome)| Event::Done(done, outcome)));
        if matches!(slot.stage, Stage::Closing) && lane.wire.backlog() == 0 {
            if lane.may_close() {
                return self.end(id, Error::Canceled);
            }
            again = true;
        } else if lane.has_room() && std::mem::take(&mut slot.blocked) {
            self.events.push_back(Event::Room(id));
        }
        if again {
            self.defer(id);
        }
    }

    #[cold]
    fn fail(&mut self, id: LaneId, error: Error) {
        self.end(id, error);
        self.events.push_back(Event::Failed(id, error));
    }

    /// Drops the connection, and fails all that waited for it.
    fn end(&mut self, id: LaneId, error: Error) {
        self.followed.take_if(|it| it.0 == id);
        // The events that follow need a visit.
        self.defer(id);
        let slot = &mut self.slots[id];
        slot.stage = Stage::Failed(error);
        if let Some(lane) = slot.lane.take() {
            let (wire, ended) = lane.abandon(error);
            self.events.extend(
                ended
                    .into_iter()
                    .map(|(done, outcome)| Event::Done(done, outcome)),
            );
            if self.lending == Some(id) {
                self.retired = Some(wire);
            }
        }
        if slot.endpoint.is_none() {
            self.slots.remove(id);
        }
    }

    pub fn event_count(&self) -> usize {
        self.events.len()
    }

    /// Events of endpoints that have been destroyed are left out.
    pub fn next_event(&mut self) -> Option<Event<E, T>> {
        loop {
            let endpoint = |id| self.slots.get(id).and_then(|it| it.endpoint.clone());
            let event = match self.events.pop_front()? {
                Event::Done(done, outcome) => Some(Event::Done(done, outcome)),
                Event::Room(id) => endpoint(id).map(Event::Room),
                Event::Failed(id, error) => endpoint(id).map(|it| Event::Failed(it, error)),
            };
            if event.is_some() {
                return event;
            }
        }
    }
}

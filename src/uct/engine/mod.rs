//! An interface's connections: making them, pairing them with endpoints, and ending them.
//!
//! An endpoint that connects to an interface dials a connection of its own. Two endpoints that
//! connect to each other share one if they can, so that TCP's acknowledgements travel with the
//! answers: one dials at once, and the other only if it must send before that call has come.
//!
//! A progress call is `poll`, and then for each notice `visit`, `receive` until it gives nothing,
//! `finish`, and `next_event` until it gives nothing.

mod express;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use slotmap::{Key, KeyData, SlotMap};

use crate::error::{Error, Result};
use crate::transport::shm::Follower;
use crate::transport::{Address, Conn, Devices, Host, Network, Notice, Outcome, Target};
use crate::uct::link::{Input, Link, Message, Request};
use crate::uct::wire::Wire;

slotmap::new_key_type! {
    /// Names an endpoint, or a connection that a peer made.
    pub struct LinkId;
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
    /// Accepted, and yet to say its hello.
    Guest,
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
    link: Option<Box<Link<T>>>,
    stage: Stage,
    endpoint: Option<E>,
    /// A send has found no resources since the last `Event::Room`.
    blocked: bool,
    deferred: bool,
}

pub struct Engine<E, T> {
    pub host: Host,
    slots: SlotMap<LinkId, Slot<E, T>>,
    /// Links to visit in the next progress call, with or without a notice.
    deferred: Vec<LinkId>,
    events: VecDeque<Event<LinkId, T>>,
    /// The link whose message a handler is looking at, and its connection if that has ended since.
    lending: Option<LinkId>,
    retired: Option<Box<Wire>>,
    /// Something has happened since the last `arm`, so the next one makes new wishes.
    stirred: bool,
    /// The link that was read last, if it is shared memory and stands between two frames.
    favourite: Option<(LinkId, Follower)>,
    /// Counts polls.
    turn: u32,
}

/// A link, taken out of its engine so that a callback can write into its connection's buffer.
pub struct Detached<T>(Box<Link<T>>);

impl<T> Detached<T> {
    #[inline(always)]
    pub fn conn(&mut self) -> &mut Conn {
        &mut self.0.wire.conn
    }
}

impl LinkId {
    pub fn token(self) -> u64 {
        self.data().as_ffi()
    }

    fn from_token(token: u64) -> Self {
        KeyData::from_ffi(token).into()
    }
}

impl<E, T> Slot<E, T> {
    fn new(link: Option<Box<Link<T>>>, stage: Stage, endpoint: Option<E>) -> Self {
        Self {
            link,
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
        Ok(Self {
            host,
            slots: SlotMap::default(),
            deferred: Vec::new(),
            events: VecDeque::new(),
            lending: None,
            retired: None,
            stirred: true,
            favourite: None,
            turn: 0,
        })
    }

    /// Adds an endpoint that knows no peer.
    pub fn create(&mut self, make: impl FnOnce(LinkId) -> E) -> E {
        let slot = |id| Slot::new(None, Stage::Unconnected, Some(make(id)));
        let id = self.slots.insert_with_key(slot);
        self.slots[id].endpoint.clone().expect("it was just set")
    }

    pub fn reaches(&self, peer: &Address) -> bool {
        !self.host.paths(peer).is_empty()
    }

    /// Connects an endpoint to an interface, or to the endpoint there that has this token.
    pub fn connect(&mut self, id: LinkId, peer: Address, endpoint: Option<u64>) -> Result {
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

    fn dial(&mut self, id: LinkId, peer: &Address, endpoint: u64) -> Result {
        let paths = self.host.paths(peer);
        let path = paths.first().ok_or(Error::Unreachable)?;
        let conn = self
            .host
            .dial(path, id.token())
            .map_err(|error| match error {
                Error::NotConnected => Error::Unreachable,
                other => other,
            })?;
        let mut link = Link::new(Wire::new(conn));
        link.greet(peer.secret, endpoint);
        self.stirred = true;
        let slot = &mut self.slots[id];
        (slot.link, slot.stage) = (Some(link), Stage::Open);
        Ok(())
    }

    /// Removes an endpoint. What it sent still goes out, unless operations are unfinished: those
    /// are cancelled, and their memory must be left alone from now on.
    pub fn destroy(&mut self, id: LinkId) {
        let slot = &mut self.slots[id];
        slot.endpoint = None;
        match &slot.link {
            Some(link) if !link.has_unfinished() => {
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

    /// Makes progress for an interface that is closing, and drops what arrives. The link whose
    /// message a handler is looking at is left alone, but for its output.
    pub fn drain_quietly(&mut self) {
        let mut notices = Vec::new();
        self.favourite = None;
        self.host.poll_all(&mut notices);
        let closing = self
            .slots
            .iter()
            .filter(|(_, it)| matches!(it.stage, Stage::Closing));
        let lending = self.lending;
        for id in closing.map(|(id, _)| id).collect::<Vec<_>>() {
            if lending != Some(id)
                && let Some(link) = &mut self.slots[id].link
                && link.read(true).is_err()
            {
                self.end(id, Error::Canceled);
            } else {
                self.advance(id);
            }
        }
    }

    pub fn endpoints(&self) -> Vec<LinkId> {
        let owned = self.slots.iter().filter(|(_, it)| it.endpoint.is_some());
        owned.map(|(id, _)| id).collect()
    }

    /// The link's connection, if nothing is queued before what is written to it.
    #[inline(always)]
    pub fn open_conn(&mut self, id: LinkId) -> Option<&mut Conn> {
        let wire = &mut self.slots.get_mut(id)?.link.as_mut()?.wire;
        (wire.backlog() == 0).then_some(&mut wire.conn)
    }

    #[inline(always)]
    pub fn detach(&mut self, id: LinkId) -> Option<Detached<T>> {
        self.slots.get_mut(id)?.link.take().map(Detached)
    }

    #[inline(always)]
    pub fn attach(&mut self, id: LinkId, detached: Detached<T>) {
        if let Some(slot) = self.slots.get_mut(id)
            && matches!(slot.stage, Stage::Open)
        {
            slot.link = Some(detached.0);
        }
    }

    /// Why the endpoint cannot send now. If that is a lack of resources, an `Event::Room` follows.
    #[cold]
    pub fn refusal(&mut self, id: LinkId) -> Error {
        let slot = &mut self.slots[id];
        match slot.stage {
            Stage::Failed(error) => error,
            Stage::Unconnected => Error::NotConnected,
            _ => {
                self.stirred |= !std::mem::replace(&mut slot.blocked, true);
                Error::NoResource
            }
        }
    }

    /// Succeeds if the endpoint can take one more send, which then cannot lack resources.
    pub fn make_room(&mut self, id: LinkId) -> Result {
        if let Stage::Expecting(peer) = &self.slots[id].stage
            && let Err(error) = self.dial(id, &peer.clone(), 0)
        {
            self.fail(id, error);
        }
        match &self.slots[id].link {
            Some(link) if link.has_room() => Ok(()),
            _ => Err(self.refusal(id)),
        }
    }

    /// The link of an endpoint for which `make_room` has succeeded, unless a callback ended it.
    pub fn link(&mut self, id: LinkId) -> Result<&mut Link<T>> {
        let link = self.slots.get_mut(id).and_then(|it| it.link.as_deref_mut());
        link.ok_or(Error::Canceled)
    }

    /// Starts a one-sided operation, and says whether `done` will come back in an event.
    pub fn start(
        &mut self,
        id: LinkId,
        request: Request,
        target: &Target,
        done: Option<T>,
    ) -> Result<bool> {
        let link = self.link(id)?;
        let goes_on = link.start(request, target, done);
        if !link.ended.is_empty() {
            self.defer(id);
        }
        Ok(goes_on)
    }

    /// Has the next progress call report an operation that has ended already.
    pub fn end_later(&mut self, id: LinkId, done: T) {
        self.events.push_back(Event::Done(done, Ok(0)));
        self.defer(id);
    }

    pub fn is_blocked(&self, id: LinkId) -> bool {
        self.slots[id].blocked
    }

    /// Asks for an `Event::Room` even though no send is waiting for a notice.
    pub fn retry(&mut self, id: LinkId) {
        if self
            .slots
            .get(id)
            .is_some_and(|it| !it.blocked && it.link.is_some())
        {
            self.slots[id].blocked = true;
            self.defer(id);
        }
    }

    pub fn check(&self, id: LinkId) -> Result {
        match self.slots[id].stage {
            Stage::Failed(error) => Err(error),
            _ => Ok(()),
        }
    }

    /// Whether all that the endpoint started has ended. If not, `done` ends when it has.
    pub fn flush(&mut self, id: LinkId, done: Option<T>) -> Result<bool> {
        self.check(id)?;
        let Some(link) = &mut self.slots[id].link else {
            return Ok(true);
        };
        let flushed = link.is_flushed() && self.events.is_empty();
        if let Some(done) = done.filter(|_| !flushed) {
            link.await_flush(done);
            self.defer(id);
        }
        Ok(flushed)
    }

    /// Whether all that any endpoint started has ended.
    pub fn flush_all(&mut self) -> bool {
        let ours =
            |it: &&mut Slot<E, T>| it.endpoint.is_some() || matches!(it.stage, Stage::Closing);
        let links = self
            .slots
            .values_mut()
            .filter(ours)
            .flat_map(|it| &mut it.link);
        links.fold(self.events.is_empty(), |all, link| link.is_flushed() & all)
    }

    /// Ends the endpoint's connection, and says whether nothing waited. If something did, `done`
    /// ends after it.
    pub fn cancel(&mut self, id: LinkId, done: Option<T>) -> bool {
        self.end(id, Error::Canceled);
        let idle = self.events.is_empty();
        let done = done.filter(|_| !idle);
        self.events
            .extend(done.map(|done| Event::Done(done, Ok(0))));
        idle
    }

    pub fn fence(&mut self, id: LinkId) {
        _ = self.link(id).map(Link::fence);
    }

    /// Has the link visited in the next progress call.
    pub fn defer(&mut self, id: LinkId) {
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

    /// Prepares to sleep, which is safe if this appends no notice.
    ///
    /// To be sure of waking a sleeper, a writer to shared memory would need a fence after each
    /// record. Few interfaces sleep, so instead a sleep that follows traffic is cut short once.
    pub fn arm(&mut self, notices: &mut Vec<Notice>) {
        self.host.arm(notices);
        self.announce_deferred(notices);
        notices.retain(|notice| !matches!(notice, Notice::Alarm));
        if std::mem::take(&mut self.stirred) && !self.host.address().sleeps {
            self.host.alarm(RECHECK);
        }
    }

    /// The link that a notice is about.
    #[inline(always)]
    pub fn visit(&mut self, notice: Notice) -> Option<LinkId> {
        match notice {
            Notice::Ready(token) => Some(LinkId::from_token(token)),
            Notice::Accepted(conn, _) => Some(self.accept(conn)),
            Notice::Alarm => None,
        }
    }

    #[cold]
    fn accept(&mut self, mut conn: Conn) -> LinkId {
        self.slots.insert_with_key(|id| {
            conn.bind(id.token());
            Slot::new(Some(Link::new(Wire::new(conn))), Stage::Guest, None)
        })
    }

    /// The link's next message, which stays in place until the next `receive` or `finish`.
    #[inline(always)]
    pub fn receive(&mut self, id: LinkId) -> Option<Message> {
        self.lending = Some(id);
        for _ in 0..MAX_FRAMES {
            let slot = self.slots.get_mut(id)?;
            match slot
                .link
                .as_mut()?
                .read(!matches!(slot.stage, Stage::Guest))
            {
                Ok(Input::Message(message)) => return Some(message),
                Ok(Input::Nothing) => return None,
                Ok(Input::Other) => {}
                Ok(Input::Hello { secret, endpoint }) => self.admit(id, secret, endpoint),
                Err(error) => self.fail(id, error),
            }
        }
        self.defer(id);
        None
    }

    #[cold]
    fn admit(&mut self, id: LinkId, secret: u64, endpoint: u64) {
        if secret != self.host.address().secret {
            return self.fail(id, Error::Rejected);
        }
        self.slots[id].stage = Stage::Open;
        let partner = LinkId::from_token(endpoint);
        if let Some([guest, slot]) = self.slots.get_disjoint_mut([id, partner])
            && matches!(slot.stage, Stage::Unconnected | Stage::Expecting(_))
            && endpoint != 0
            && let Some(mut link) = guest.link.take()
        {
            link.wire.conn.bind(endpoint);
            (slot.link, slot.stage) = (Some(link), Stage::Open);
            self.slots.remove(id);
            self.defer(partner);
        }
    }

    /// Ends a visit, and says whether there are events.
    #[inline(always)]
    pub fn finish(&mut self, id: LinkId) -> bool {
        (self.lending, self.retired, self.stirred) = (None, None, true);
        if let Some(slot) = self.slots.get_mut(id)
            && let Some(link) = &mut slot.link
        {
            link.wire.release();
            match link.rings().filter(|_| matches!(slot.stage, Stage::Open)) {
                Some(_) if self.favourite.as_ref().is_some_and(|it| it.0 == id) => {}
                rings => self.favourite = rings.map(|rings| (id, Follower::new(rings.clone()))),
            }
            if link.is_waiting() || slot.blocked || matches!(slot.stage, Stage::Closing) {
                self.advance(id);
            }
        }
        !self.events.is_empty()
    }

    #[inline(never)]
    fn advance(&mut self, id: LinkId) {
        let slot = &mut self.slots[id];
        let Some(link) = &mut slot.link else { return };
        let mut again = match link.advance() {
            Ok(again) => again,
            Err(error) => return self.fail(id, error),
        };
        let ended = link.ended.drain(..);
        self.events
            .extend(ended.map(|(done, outcome)| Event::Done(done, outcome)));
        if matches!(slot.stage, Stage::Closing) && link.wire.backlog() == 0 {
            if link.wire.is_safe_to_drop() {
                return self.end(id, Error::Canceled);
            }
            again = true;
        } else if link.has_room() && std::mem::take(&mut slot.blocked) {
            self.events.push_back(Event::Room(id));
        }
        if again {
            self.defer(id);
        }
    }

    #[cold]
    fn fail(&mut self, id: LinkId, error: Error) {
        self.end(id, error);
        self.events.push_back(Event::Failed(id, error));
    }

    /// Drops the connection, and fails all that waited for it.
    fn end(&mut self, id: LinkId, error: Error) {
        self.favourite.take_if(|it| it.0 == id);
        // The events that follow need a visit.
        self.defer(id);
        let slot = &mut self.slots[id];
        slot.stage = Stage::Failed(error);
        if let Some(link) = slot.link.take() {
            let (wire, ended) = link.abandon(error);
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

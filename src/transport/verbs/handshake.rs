//! The control thread's side of each message: making a connection's carrier, and connecting it.
//!
//! A worker's first connections on a port get a queue pair each, up to half of its budget. Later
//! ones are datagram sessions, and the other half is for promoting those.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::cache::explain;
use super::calls::{Call, Role, SHORT_PATIENCE, Stage};
use super::control::Dial;
use super::exchange::{Exchange, Tended, tell};
use super::message::{Body, Carrier, Id, Identity, Message, Terms};
use super::resolver::{Neighbour, Task};
use super::route::Locator;
use super::station::{End, News, Station};
use super::ud::Ud;
use crate::error::{Error, Result};
use crate::sys::clock;
use crate::sys::verbs::Destination;

/// Accepted connections that await `Confirm`. Further dialers get no answer, and ask again.
const MAX_HALF_OPEN: usize = 512;
/// How long an accepted connection waits for that. Its dialer may be stopped.
const CONFIRM_PATIENCE: Duration = Duration::from_secs(60);

impl Exchange {
    fn destination(&self, port: usize, to: &Locator) -> Option<Destination> {
        let (port, number) = (self.resolver.get(Neighbour::new(port, to))?, to.number);
        Some(Destination { port, number })
    }

    fn new_call(
        station: &Arc<Station>,
        port: usize,
        (to, destination): (Locator, Destination),
        peer: Identity,
    ) -> Call {
        Call {
            station: Arc::downgrade(station),
            owner: station.identity.uid,
            port,
            to,
            destination,
            peer: peer.uid,
            is_local: peer.host == station.identity.host,
            stage: Stage::HalfOpen,
            role: Role::Connection(None),
            lease: Weak::new(),
            unanswered: None,
            due: None,
        }
    }

    /// A call beside the session with this id, between the same two ports.
    fn new_promotion(&self, session: Id) -> Option<Call> {
        let session = self.calls.get(session)?;
        let is_live = matches!(session.stage, Stage::HalfOpen | Stage::Open);
        (is_live && session.role != Role::Promotion).then(|| Call {
            station: session.station.clone(),
            destination: session.destination.clone(),
            stage: Stage::HalfOpen,
            role: Role::Promotion,
            lease: Weak::new(),
            unanswered: None,
            due: None,
            ..*session
        })
    }

    /// The promotion that a session has, and its stage.
    fn promotion_of(&self, session: Id) -> Option<(Id, &Stage)> {
        let Role::Connection(Some(id)) = self.calls.get(session)?.role else {
            return None;
        };
        Some((id, &self.calls.get(id)?.stage)).filter(|it| !matches!(it.1, Stage::Closing))
    }

    fn note_promotion(&mut self, session: Id, id: Id) {
        if let Some(call) = self.calls.get_mut(session) {
            call.role = Role::Connection(Some(id));
        }
    }

    /// A queue pair for a call. `NoResource` means that datagrams must do.
    fn new_end(&self, call: &mut Call) -> Result<(Box<End>, Terms)> {
        let station = call.station.upgrade().ok_or(Error::Canceled)?;
        let port = &self.ports[call.port];
        let both = port.abilities.and(call.to.abilities);
        let most = match call.role {
            _ if !both.reliable => 0,
            _ if !both.datagrams => usize::MAX,
            Role::Connection(_) => port.budget / 2,
            Role::Promotion => port.budget,
        };
        if station.pairs(call.port) >= most {
            return Err(Error::NoResource);
        }
        let end = station.new_end(call.port, port).map_err(|error| {
            let why = explain(&error);
            if both.datagrams {
                log::info!(
                    "{} has no queue pair to give, so datagrams are used: {why}",
                    port.name
                );
                return Error::NoResource;
            }
            log::error!("cannot make a connection on {}: {why}", port.name);
            match error.kind() {
                std::io::ErrorKind::QuotaExceeded => Error::ExceedsLimit,
                _ => error.into(),
            }
        })?;
        call.lease = Arc::downgrade(&end.lease);
        let terms = end.terms(port, self.tag);
        Ok((end, terms))
    }

    /// The datagram queue pair of a call's worker, which is made for its first session.
    fn ud(&mut self, call: &Call) -> Result<Arc<Ud>> {
        let is_its = |it: &&Tended| it.owner == call.owner && it.ud.port == call.port;
        if let Some(tended) = self.tended.iter().find(is_its) {
            return Ok(tended.ud.clone());
        }
        let port = &self.ports[call.port];
        if !port.abilities.and(call.to.abilities).datagrams {
            return Err(Error::Unreachable);
        }
        let ud = Ud::open(call.port, port)
            .map(Arc::new)
            .inspect_err(|error| {
                log::error!("cannot open datagrams on {}: {}", port.name, explain(error))
            })?;
        let (station, owner) = (call.station.clone(), call.owner);
        self.tended.push(Tended {
            ud: ud.clone(),
            station,
            owner,
            due: None,
        });
        Ok(ud)
    }

    fn open_session(&mut self, call: &Call, id: Id, number: u32, mtu: u8) -> Result<Arc<Ud>> {
        let (ud, own) = (self.ud(call)?, self.ports[call.port].place());
        let to = Destination {
            number,
            ..call.destination.clone()
        };
        // No cable lies within one port, so the peer's pulse tells all. It may only be stopped.
        let is_beside = call.is_local && (own.gid, own.info.lid) == (call.to.gid, call.to.lid);
        ud.add(id, to, mtu, is_beside);
        Ok(ud)
    }

    fn connect(&self, call: &Call, id: Id, end: &End, terms: &Terms) -> Result {
        let connected = end.connect(&self.ports[call.port], id, &call.to, terms);
        connected.map_err(|error| self.unreachable(Neighbour::new(call.port, &call.to), &error))
    }

    pub(super) fn dial(&mut self, dial: Dial) {
        let (
            Some(owner),
            Dial {
                id, port, callee, ..
            },
        ) = (dial.station.upgrade(), &dial)
        else {
            return;
        };
        let (id, port, callee) = (*id, *port, *callee);
        let Some(destination) = self.destination(port, &callee.locator) else {
            let task = Task::Dial(dial);
            return self
                .resolver
                .seek(port, &self.ports[port], &callee.locator, task);
        };
        let mut call = Self::new_call(&owner, port, (callee.locator, destination), callee.identity);
        let offer = match self.new_end(&mut call) {
            Ok((end, terms)) => Ok((Some(end), Carrier::Reliable(terms))),
            Err(Error::NoResource) => self.ud(&call).map(|it| (None, it.carrier())),
            Err(error) => Err(error),
        };
        match offer {
            Ok((end, carrier)) => {
                let (uid, secret, dialer) = (callee.identity.uid, callee.secret, owner.identity);
                self.request(
                    id,
                    call,
                    end,
                    Body::Request {
                        uid,
                        secret,
                        dialer,
                        carrier,
                    },
                );
            }
            Err(error) => tell(&dial.station, id, News::Ended(error)),
        }
    }

    fn request(&mut self, id: Id, mut call: Call, end: Option<Box<End>>, body: Body) {
        let patience = match call.role {
            Role::Connection(_) => self.patience_for(&call),
            Role::Promotion => SHORT_PATIENCE,
        };
        call.stage = Stage::Dialing(end);
        self.calls.insert(id, call);
        self.repeat(id, body, patience);
    }

    pub(super) fn promote(&mut self, session: Id, id: Id) -> Result {
        let call = self.new_promotion(session);
        let mut call = call
            .filter(|_| self.promotion_of(session).is_none())
            .ok_or(Error::NoResource)?;
        let (end, terms) = self.new_end(&mut call)?;
        self.note_promotion(session, id);
        self.request(id, call, Some(end), Body::Promote(session.other(), terms));
        Ok(())
    }

    /// `session` is the one that the connection promotes, if any.
    fn accept(&mut self, id: Id, mut call: Call, theirs: Carrier, session: Option<Id>) -> Result {
        let (news, ours) = match theirs {
            Carrier::Reliable(theirs) => {
                let (end, ours) = self.new_end(&mut call)?;
                self.connect(&call, id, &end, &theirs)?;
                (
                    News::Accepted(end, theirs, session),
                    Carrier::Reliable(ours),
                )
            }
            Carrier::Datagrams { number, mtu } => {
                let ud = self.open_session(&call, id, number, mtu)?;
                (News::Session(ud.clone(), call.to.abilities), ud.carrier())
            }
        };
        // Before the answer, so that the worker knows the queue pair of any completion.
        tell(&call.station, id, news);
        self.calls.insert(id, call);
        self.repeat(id, Body::Accept(ours), CONFIRM_PATIENCE);
        Ok(())
    }

    /// Takes a `Request` or a `Promote`. Returns the refusal, if there is one to send.
    fn on_request(
        &mut self,
        port: usize,
        message: &Message,
        destination: Destination,
    ) -> Option<Body> {
        let accepted = match message.body {
            _ if self.calls.half_open() == MAX_HALF_OPEN => return None,
            Body::Request {
                uid,
                secret,
                dialer,
                carrier,
            } => {
                let station = self.stations.get(&uid).and_then(Weak::upgrade);
                let Some(station) = station.filter(|it| it.secret == secret) else {
                    return Some(Body::Close(false));
                };
                let call = Self::new_call(&station, port, (message.from, destination), dialer);
                self.accept(message.to, call, carrier, None)
            }
            Body::Promote(session, terms) => {
                match self.promotion_of(session) {
                    // If both sides promote at once, the one that dialed the session goes on.
                    Some((ours, Stage::Dialing(_))) if session.is_acceptors() => {
                        self.end(ours, Error::NoResource)
                    }
                    Some(_) => return None,
                    None => {}
                }
                let call = self.new_promotion(session).ok_or(Error::NoResource);
                let carrier = Carrier::Reliable(terms);
                call.and_then(|call| self.accept(message.to, call, carrier, Some(session)))
                    .map(|()| self.note_promotion(session, message.to))
            }
            _ => return None,
        };
        match accepted.err()? {
            Error::NoResource => Some(Body::Full),
            _ => Some(Body::Close(true)),
        }
    }

    fn on_accept(&mut self, id: Id, theirs: Carrier) {
        let Some(mut call) = self.calls.remove(id) else {
            return;
        };
        let news = match (std::mem::replace(&mut call.stage, Stage::Open), theirs) {
            (Stage::Dialing(Some(end)), Carrier::Reliable(terms)) => {
                let connected = self.connect(&call, id, &end, &terms);
                connected.map(|()| News::Connected(end, terms))
            }
            (Stage::Dialing(None), Carrier::Datagrams { number, mtu }) => {
                let ud = self.open_session(&call, id, number, mtu);
                ud.map(|ud| News::Session(ud, call.to.abilities))
            }
            _ => Err(Error::Unreachable),
        };
        let (is_open, port, destination) = (news.is_ok(), call.port, call.destination.clone());
        tell(&call.station, id, news.unwrap_or_else(News::Ended));
        call.unanswered = None;
        self.calls.insert(id, call);
        match is_open {
            true => self.send(port, &destination, id.other(), Body::Confirm),
            false => self.close(id, true),
        }
    }

    /// Asks again for a session, unless it was a promotion that the peer had no room for.
    fn on_full(&mut self, id: Id) {
        let Some(mut call) = self.calls.remove(id) else {
            return;
        };
        let request = match call.unanswered.take().map(|it| it.body) {
            Some(Body::Request {
                uid,
                secret,
                dialer,
                ..
            }) => self.ud(&call).map(|ud| {
                let carrier = ud.carrier();
                Body::Request {
                    uid,
                    secret,
                    dialer,
                    carrier,
                }
            }),
            _ => Err(Error::NoResource),
        };
        match request {
            Ok(request) => self.request(id, call, None, request),
            Err(error) => tell(&call.station, id, News::Ended(error)),
        }
    }

    fn on_confirm(&mut self, id: Id) {
        if let Some(mut call) = self.calls.remove(id) {
            tell(&call.station, id, News::Confirmed);
            (call.stage, call.unanswered) = (Stage::Open, None);
            self.calls.insert(id, call);
            self.attend(id, clock::now());
        }
    }

    pub(super) fn handle(&mut self, port: usize, message: Message) {
        let (id, call) = (message.to, self.calls.get(message.to));
        let known = call
            .filter(|it| it.port == port)
            .map(|it| it.destination.clone());
        let Some(destination) = known.or_else(|| self.destination(port, &message.from)) else {
            if !matches!(message.body, Body::Closed | Body::Full | Body::Widened(_)) {
                let task = Task::Answer(message);
                self.resolver
                    .seek(port, &self.ports[port], &message.from, task);
            }
            return;
        };
        let mut reply = None;
        match (message.body, call.map(|it| &it.stage)) {
            (Body::Request { .. } | Body::Promote(..), None) => {
                reply = self.on_request(port, &message, destination.clone())
            }
            (Body::Accept(theirs), Some(Stage::Dialing(_))) => self.on_accept(id, theirs),
            (Body::Accept(_), Some(Stage::Open)) => reply = Some(Body::Confirm),
            (Body::Accept(_), None) => reply = Some(Body::Close(false)),
            (Body::Full, Some(Stage::Dialing(Some(_)))) => self.on_full(id),
            (Body::Confirm, Some(Stage::HalfOpen)) => self.on_confirm(id),
            (Body::Confirm, None) => reply = Some(Body::Close(true)),
            (Body::Widen, Some(Stage::HalfOpen | Stage::Open)) => {
                let lease = call.and_then(|it| it.lease.upgrade());
                reply = Some(Body::Widened(lease.map_or(0, |it| it.widen())));
            }
            (Body::Widened(bonus), Some(Stage::Open)) => {
                if let Some(call) = self.calls.get_mut(id) {
                    call.unanswered = None;
                    tell(&call.station, id, News::Widened(bonus));
                }
            }
            (Body::Close(is_broken), _) => {
                reply = Some(Body::Closed);
                self.end(
                    id,
                    if is_broken {
                        Error::Unreachable
                    } else {
                        Error::ConnectionReset
                    },
                );
            }
            (Body::Closed, Some(Stage::Closing)) => drop(self.calls.remove(id)),
            _ => {}
        }
        if let Some(body) = reply {
            self.send(port, &destination, id.other(), body);
        }
    }
}

//! Connections that peers have made: their hellos, and the lanes that those lead to.

use std::collections::VecDeque;
use std::fmt::Display;
use std::net::SocketAddr;

use rustix::process::Resource;
use slotmap::{KeyData, SlotMap};

use super::agenda::Source;
use super::listener::Request;
use super::{Caller, Event, Worker};
use crate::endpoint::{ListenerId, PeerId};
use crate::error::{Error, Result};
use crate::peer::greeting::{HELLO, Hello, LaneHello, Purpose, Welcome};
use crate::peer::{Identity, Lane, MAIN, MAX_RAIL, Rank, State};
use crate::proto::RequestId;
use crate::sys::rlimit;
use crate::transport::sealed::{Flaw, Invalid};
use crate::transport::{Address, Conn, Network, Token, Unreadable};

/// The most connections that may lack their hello, unless that is over a quarter of the process's
/// descriptors. Past it, the oldest is told to dial again. There is no time limit, since a peer may
/// connect and then be stopped for an hour.
const MAX_STRANGERS: usize = 1024;

/// An accepted connection that is no lane's.
pub enum Accepted {
    /// Its hello has not come.
    Stranger(Conn, Option<ListenerId>),
    /// A client's request, until the program answers it. With no connection, the client has gone.
    Asking(Option<Conn>, Box<Request>),
    /// The socket of a client whose channel goes by this peer's lanes. While it is open, the client
    /// knows that we live.
    Redirected(Conn, PeerId),
}

#[derive(Default)]
pub struct Acceptor {
    pub accepted: SlotMap<RequestId, Accepted>,
    pub listeners: SlotMap<ListenerId, SocketAddr>,
    /// Those that may still lack their hello, oldest first.
    strangers: VecDeque<RequestId>,
    has_warned: bool,
}

impl Acceptor {
    /// Keeps a connection, and names it in later notices.
    pub fn add(&mut self, accepted: Accepted) -> RequestId {
        let id = self.accepted.insert(accepted);
        if let Accepted::Stranger(conn, _)
        | Accepted::Asking(Some(conn), _)
        | Accepted::Redirected(conn, _) = &mut self.accepted[id]
        {
            conn.bind(Source::Accepted(id).token());
        }
        id
    }

    fn is_stranger(&self, id: RequestId) -> bool {
        matches!(self.accepted.get(id), Some(Accepted::Stranger(..)))
    }

    fn note_stranger(&mut self, id: RequestId) {
        self.strangers.push_back(id);
        let limit = || MAX_STRANGERS.min(rlimit::get(Resource::Nofile) / 4);
        if self.strangers.len() > 4 && self.strangers.len() > limit() {
            let mut strangers = std::mem::take(&mut self.strangers);
            strangers.retain(|&id| self.is_stranger(id));
            while strangers.len() > limit()
                && let Some(Accepted::Stranger(conn, _)) = strangers
                    .pop_front()
                    .and_then(|id| self.accepted.remove(id))
            {
                let why = format_args!("{} connections have sent no hello", limit());
                self.turn_away(conn, why, Some(Error::NoResource));
            }
            self.strangers = strangers;
        }
    }

    /// Drops a stranger. One warning is enough, since a port scan should not fill the log.
    fn turn_away(&mut self, conn: Conn, why: impl Display, answer: Option<Error>) {
        let level = match std::mem::replace(&mut self.has_warned, true) {
            true => log::Level::Debug,
            false => log::Level::Warn,
        };
        match conn.socket_addresses() {
            Some((_, from)) => log::log!(level, "dropping a connection from {from}: {why}"),
            None => log::log!(level, "dropping a connection: {why}"),
        }
        if let Some(error) = answer {
            refuse(conn, error);
        }
    }

    fn turn_away_invalid(&mut self, conn: Conn, invalid: Invalid) {
        // Our answer starts with our version, so that the other release can name it too.
        let is_other_release = matches!(invalid.flaw, Flaw::Version { .. });
        self.turn_away(
            conn,
            invalid,
            is_other_release.then_some(Error::Unsupported),
        );
    }
}

/// A new connection always has room for a welcome.
pub fn answer(conn: &mut Conn, welcome: &Welcome) {
    conn.frames_mut().greet(welcome.pack());
    conn.frames_mut().send(&[]);
}

pub fn refuse(mut conn: Conn, error: Error) {
    answer(&mut conn, &Welcome::refusing(error));
}

/// Whether a peer that has nothing to say has ended its connection, or said something anyway.
pub fn has_ended(conn: &mut Conn) -> bool {
    !matches!(conn.frames_mut().greeting(&HELLO), Ok(None))
}

impl<N: Network> Worker<N> {
    #[cold]
    pub(super) fn handle_accepted(
        &mut self,
        conn: Conn,
        listener: Option<Token>,
        caller: Caller,
    ) -> bool {
        let listener = listener.map(|token| KeyData::from_ffi(token).into());
        let id = self.acceptor.add(Accepted::Stranger(conn, listener));
        self.visit_accepted(id, caller);
        if self.acceptor.is_stranger(id) {
            self.acceptor.note_stranger(id);
        }
        true
    }

    /// Reads a connection that is no lane's, and says whether there was anything.
    #[cold]
    pub(super) fn visit_accepted(&mut self, id: RequestId, caller: Caller) -> bool {
        let read = match self.acceptor.accepted.get_mut(id) {
            Some(Accepted::Stranger(conn, _)) => conn.frames_mut().greeting(&HELLO).transpose(),
            Some(Accepted::Asking(conn, _)) => return conn.take_if(has_ended).is_some(),
            Some(Accepted::Redirected(conn, _)) => {
                return has_ended(conn) && self.acceptor.accepted.remove(id).is_some();
            }
            None => None,
        };
        let Some((read, Accepted::Stranger(conn, listener))) =
            read.and_then(|it| Some((it, self.acceptor.accepted.remove(id)?)))
        else {
            return false;
        };
        let unpack = |bytes: Vec<u8>| {
            let hello = Hello::unpack(&bytes)?;
            Ok((Address::unpack(&hello.address)?.uid, hello))
        };
        match read.and_then(|bytes| unpack(bytes).map_err(Unreadable::Invalid)) {
            Ok((uid, hello)) => self.handle_hello(conn, listener, hello, uid, caller),
            Err(Unreadable::Invalid(invalid)) => self.acceptor.turn_away_invalid(conn, invalid),
            Err(Unreadable::Ended(_)) => {}
        }
        true
    }

    fn handle_hello(
        &mut self,
        conn: Conn,
        listener: Option<ListenerId>,
        hello: Hello,
        uid: u64,
        caller: Caller,
    ) {
        match (listener, hello.purpose) {
            (Some(listener), Purpose::Listener(call)) => {
                let sockets = conn.socket_addresses();
                let Some(sockets) =
                    sockets.filter(|_| self.acceptor.listeners.contains_key(listener))
                else {
                    return refuse(conn, Error::Rejected);
                };
                let (session, address) = (hello.session, hello.address.into());
                let request = Request {
                    call,
                    session,
                    address,
                    uid,
                    sockets,
                };
                let id = self
                    .acceptor
                    .add(Accepted::Asking(Some(conn), Box::new(request)));
                self.effects.events.push(Event::Request(listener, id));
                // One notice may stand for a hello and for the end that follows it.
                self.visit_accepted(id, caller);
            }
            (None, Purpose::Lane(lane)) if lane.secret == self.net.address().secret => {
                match self.find_peer(&hello, &lane, uid) {
                    Ok(id) => self.admit(id, conn, &lane, caller),
                    Err(error) => refuse(conn, error),
                }
            }
            (None, Purpose::Lane(_)) => {
                self.acceptor
                    .turn_away(conn, "it has the address of another worker", None)
            }
            _ => self.acceptor.turn_away(
                conn,
                "it mistakes a listener's port for a worker's, or the reverse",
                None,
            ),
        }
    }

    /// Finds the peer that a hello belongs to, or makes it. A first hello that has crossed our own
    /// joins the peer that we dialed.
    fn find_peer(&mut self, hello: &Hello, lane: &LaneHello, uid: u64) -> Result<PeerId> {
        let is_other = uid != self.net.address().uid;
        let entries = || {
            self.peers
                .of(uid)
                .map(|(id, peer)| (id, &peer.identity, peer.has_failed()))
        };
        let known = entries().find(|(_, identity, _)| match lane.partner {
            Some(session) => {
                identity.session == session && identity.partner.is_none_or(|it| it == hello.session)
            }
            None => identity.partner == Some(hello.session),
        });
        let is_first =
            lane.partner.is_none() && lane.lane == MAIN && !self.peers.has_buried(hello.session);
        let crossed = || {
            entries().find(|&(_, identity, has_failed)| {
                is_other
                    && lane.may_cross
                    && identity.may_cross
                    && identity.partner.is_none()
                    && !has_failed
            })
        };
        let id = match known.or_else(|| crossed().filter(|_| is_first)) {
            Some((id, ..)) if lane.lane <= MAX_RAIL => id,
            None if is_first => {
                let (address, session) = (hello.address.as_slice().into(), self.net.nonce());
                let id = self.add_peer(
                    Identity {
                        uid,
                        address,
                        session,
                        partner: None,
                        may_cross: false,
                    },
                    State::Active,
                );
                // Its dialer may have joined this hello to one of ours that has failed since.
                if lane.may_cross && self.peers.has_lost(uid) {
                    self.peers[id].main.connections.await_consent();
                }
                id
            }
            _ => return Err(Error::ConnectionReset),
        };
        self.peers[id].identity.partner = Some(hello.session);
        Ok(id)
    }

    /// Gives a lane a connection that the peer dialed.
    fn admit(&mut self, id: PeerId, conn: Conn, hello: &LaneHello, caller: Caller) {
        let (number, peer) = (hello.lane, &mut self.peers[id]);
        let rank = Rank {
            generation: hello.generation,
            wins_tie: peer.identity.uid < self.net.address().uid,
        };
        let (session, has_failed) = (peer.identity.session, peer.has_failed());
        if peer.lane_mut(number).is_none() && !has_failed {
            peer.rails.push(Lane::new(number));
        }
        let Some(lane) = peer.lane_mut(number) else {
            return refuse(conn, Error::ConnectionReset);
        };
        let was_fresh = lane.is_fresh();
        if was_fresh && hello.is_resumable {
            lane.outbox.make_resumable();
        }
        lane.route.must_stay |= !hello.is_resumable;
        // Only at its start can a lane move without keeping its frames.
        let can_move = lane.is_resumable()
            || was_fresh
            || !lane.connections.is_welcomed()
            || hello.generation == 1;
        if !can_move || lane.end().is_some() && !has_failed {
            return refuse(conn, Error::ConnectionReset);
        }
        let is_socket = conn.capabilities().is_socket;
        if self.attach(id, number, conn, rank, Some(hello.first_frame)) {
            let lane = self.peers[id].lane_mut(number).expect("found above");
            let welcome = Welcome {
                session,
                first_frame: lane.outbox.first_frame(),
                ..Welcome::default()
            };
            lane.conn_mut()
                .expect("it was attached")
                .frames_mut()
                .greet(welcome.pack());
            // A welcome would make the kernel of a sender that has exited drop what it still holds.
            if !(is_socket && was_fresh && number == MAIN && hello.generation == 1) {
                lane.hurry_greeting();
            }
            lane.bandwidth = hello.bandwidth;
            lane.route.stop();
            self.note_welcome(id, number);
        }
        if let Some(error) = self.peers[id].main.end() {
            self.peers[id]
                .lanes_mut()
                .for_each(|lane| lane.give_up(error));
        }
        self.visit(id, number, caller);
    }
}

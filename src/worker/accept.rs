//! Greetings: reading a peer's hello or welcome, and taking in the links that peers dial.

use super::{Event, Wire, Worker, token_of};
use crate::endpoint::greeting::{HELLO, Hello, Purpose, WELCOME, Welcome};
use crate::endpoint::link::{Link, Request, Stage, Unreadable};
use crate::endpoint::{LinkId, ListenerId};
use crate::error::{Error, Result};
use crate::proto::{Channel, Lane};
use crate::transport::{Address, Conn, Network};

/// The most connections that may lack their hello. Past it, the oldest is dropped. There is no time
/// limit, since a peer may connect and then compute for an hour before it next calls the library.
pub const MAX_STRANGERS: usize = 1024;

impl<N: Network> Worker<N> {
    #[cold]
    pub(super) fn on_accepted(&mut self, mut conn: Conn, listener: Option<ListenerId>) -> bool {
        let id = self.wires.insert_with_key(|id| {
            conn.bind(token_of(id));
            Wire::new(Link::new(Some(conn), Stage::Greeting(listener)))
        });
        self.visit(id);
        let is_stranger = |wires: &slotmap::SlotMap<LinkId, Wire>, id| {
            wires
                .get(id)
                .is_some_and(|it| matches!(it.link.stage, Stage::Greeting(_)))
        };
        if is_stranger(&self.wires, id) {
            if self.strangers.len() >= MAX_STRANGERS {
                self.strangers.retain(|&id| is_stranger(&self.wires, id));
            }
            if self.strangers.len() >= MAX_STRANGERS
                && let Some(oldest) = self.strangers.pop_front()
            {
                self.turn_away(
                    oldest,
                    format_args!("{MAX_STRANGERS} connections have sent no hello"),
                );
            }
            self.strangers.push_back(id);
        }
        true
    }

    /// Drops a stranger. One warning is enough: a port scan should not fill the log.
    fn turn_away(&mut self, id: LinkId, why: impl std::fmt::Display) {
        let level = if std::mem::replace(&mut self.has_warned_of_strangers, true) {
            log::Level::Debug
        } else {
            log::Level::Warn
        };
        match self.wires[id]
            .link
            .conn
            .as_ref()
            .and_then(|conn| conn.socket_addresses())
        {
            Some((_, from)) => log::log!(level, "dropping a connection from {from}: {why}"),
            None => log::log!(level, "dropping a connection: {why}"),
        }
        self.remove_link(id, Error::Rejected);
    }

    /// Advances a link that is not open yet, and says whether it did.
    pub(super) fn shake_hands(&mut self, id: LinkId) -> bool {
        let link = &mut self.wires[id].link;
        match link.stage {
            Stage::Greeting(listener) => match link.read_greeting(&HELLO) {
                Ok(None) => return false,
                Ok(Some(bytes)) => match Hello::unpack(&bytes)
                    .and_then(|it| Ok((Address::unpack(&it.address)?, it)))
                {
                    Ok((peer, hello)) => self.on_hello(id, listener, hello, &peer),
                    Err(invalid) => self.turn_away(id, invalid),
                },
                Err(Unreadable::Invalid(invalid)) => self.turn_away(id, invalid),
                Err(Unreadable::Ended(error)) => self.remove_link(id, error),
            },
            Stage::Hailing { .. } | Stage::Nudging => {
                let is_client = matches!(link.purpose, Some(Purpose::Listener(_)));
                let read = link.read_greeting(&WELCOME);
                match read.and_then(|bytes| {
                    bytes
                        .map(|it| Welcome::unpack(&it))
                        .transpose()
                        .map_err(Unreadable::Invalid)
                }) {
                    Ok(None) => return false,
                    Ok(Some(welcome)) => self.on_welcome(id, welcome),
                    Err(Unreadable::Invalid(invalid)) => {
                        log::error!("{invalid}");
                        self.end_link(id, Error::Unreachable);
                    }
                    Err(Unreadable::Ended(error)) => {
                        if is_client && error == Error::ConnectionReset {
                            log::info!(
                                "a server closed the connection unanswered: it has ended, or is not rucx but, say, upstream UCX"
                            );
                        }
                        self.lose(id, error);
                    }
                }
            }
            // Such a peer has nothing to say, so any input is its end.
            Stage::Asking(_) | Stage::Nudged | Stage::Moving => {
                if link
                    .conn
                    .as_mut()
                    .is_none_or(|conn| conn.peek().is_ok_and(|input| input.is_empty()))
                {
                    return false;
                }
                link.conn = None;
                match link.stage {
                    Stage::Nudged => self.remove_link(id, Error::ConnectionReset),
                    Stage::Moving => self.nap(id, super::MOVE_NAP),
                    _ => {}
                }
            }
            Stage::Open | Stage::Stranded | Stage::Ended(_) => return false,
        }
        true
    }

    fn on_hello(&mut self, id: LinkId, listener: Option<ListenerId>, hello: Hello, peer: &Address) {
        match (listener, hello.purpose) {
            (Some(listener), Purpose::Listener(_)) => {
                let link = &mut self.wires[id].link;
                let sockets = link.conn.as_ref().and_then(|conn| conn.socket_addresses());
                let Some(sockets) = sockets.filter(|_| self.listeners.contains_key(listener))
                else {
                    return self.answer_and_drop(id, Welcome::new(Err(Error::Rejected)));
                };
                link.stage = Stage::Asking(Box::new(Request { hello, sockets }));
                self.proto.events.push_back(Event::Request(listener, id));
            }
            (Some(_), _) | (None, Purpose::Listener(_)) => self.turn_away(
                id,
                "it mistakes a listener's port for a worker's, or the reverse",
            ),
            (None, _) if hello.secret != self.net.address().secret => {
                self.turn_away(id, "it has the address of another worker")
            }
            (None, _) => {
                // The connection that this one displaces may hold bytes that count as delivered.
                if let Some(&link) = self
                    .by_id
                    .get(&(hello.link, hello.purpose == Purpose::Nudge))
                {
                    self.read_to_end(link);
                }
                if let Err(error) = self.admit(id, &hello, peer) {
                    self.answer_and_drop(id, Welcome::new(Err(error)));
                }
            }
        }
    }

    /// A new connection always has room for a welcome.
    pub(super) fn answer(&mut self, id: LinkId, welcome: Welcome) {
        if let Some(conn) = &mut self.wires[id].link.conn {
            conn.write(&[welcome.pack().as_slice().into()]);
        }
    }

    pub(super) fn answer_and_drop(&mut self, id: LinkId, welcome: Welcome) {
        self.answer(id, welcome);
        self.remove_link(id, Error::Rejected);
    }

    /// Finds the link that a hello belongs to, or makes it one.
    fn admit(&mut self, id: LinkId, hello: &Hello, peer: &Address) -> Result {
        let find = |name| {
            self.by_id
                .get(&name)
                .copied()
                .filter(|&it| !matches!(self.wires[it].link.stage, Stage::Ended(_)))
        };
        let gone = Error::ConnectionReset;
        let known = match hello.purpose {
            Purpose::Nudge => {
                return find((hello.link, true))
                    .map(|link| self.on_nudge(id, link, hello))
                    .ok_or(gone);
            }
            _ if self.by_id.contains_key(&(hello.link, false)) => {
                let is_newer = |&link: &LinkId| {
                    self.wires[link].link.is_resumable()
                        && self.wires[link].link.generation < hello.generation
                };
                find((hello.link, false)).filter(is_newer).ok_or(gone)?
            }
            Purpose::Resume | Purpose::Listener(_) => return Err(gone),
            _ if hello.generation > 1 && self.tombstones.contains(&hello.link) => return Err(gone),
            Purpose::Move(request) => self.admit_server(id, request, hello).ok_or(gone)?,
            Purpose::Rail(main) => {
                // Both ends of a link are here when a worker is its own peer.
                let main = [false, true]
                    .into_iter()
                    .find_map(|dials| find((main, dials)))
                    .ok_or(gone)?;
                let channel = self.wires[main].link.channel;
                let owner = self
                    .proto
                    .channels
                    .get_mut(channel)
                    .filter(|it| it.rails.len() < 2 * super::direct::MAX_LANES);
                owner.ok_or(gone)?.rails.push(Lane::new(id, 0));
                self.wires[id].link.channel = channel;
                id
            }
            Purpose::Channel(ordinal) => {
                let kind = self.wires[id].link.conn.as_ref().ok_or(gone)?.kind();
                let endpoint = self
                    .proto
                    .endpoints
                    .find_or_add(&hello.address, peer.uid, ordinal);
                let channel = Channel::new(
                    Lane::new(id, 0),
                    kind,
                    endpoint,
                    Some(hello.address.as_slice().into()),
                );
                self.wires[id].link.channel = self
                    .proto
                    .accept_channel(channel, self.net.address().uid > peer.uid);
                id
            }
        };
        self.take_connection(known, id, hello);
        Ok(())
    }

    /// Puts link `id` on the connection that `arrival` came with, which may be the same link.
    fn take_connection(&mut self, id: LinkId, arrival: LinkId, hello: &Hello) {
        let mut conn = self.wires[arrival].link.conn.take();
        if id != arrival {
            self.remove_link(arrival, Error::Canceled);
            self.disconnect(id, Error::ConnectionReset);
            self.again.push(id);
        }
        let link = &mut self.wires[id].link;
        (link.id, link.generation) = (hello.link, hello.generation);
        self.by_id.insert((link.id, false), id);
        if let Some(conn) = &mut conn {
            conn.bind(token_of(id));
            if hello.resumable {
                link.make_resumable();
                conn.set_patience(self.limits.keepalive / 4);
            }
        }
        let welcome = Welcome {
            received: link.received,
            ..Welcome::new(Ok(()))
        };
        link.attach(
            conn,
            Stage::Open,
            if hello.wants_welcome() {
                welcome.pack()
            } else {
                Vec::new()
            },
        );
        link.route.recover();
        if let Err(error) = link.rewind(hello.received) {
            return self.end_link(id, error);
        }
        self.attached(id);
    }

    /// The acceptor of `link` finds its connection broken.
    fn on_nudge(&mut self, id: LinkId, link: LinkId, hello: &Hello) {
        self.wires[id].link.stage = Stage::Nudged;
        if let Some(older) = self.wires[link].nudge.replace(id) {
            self.remove_link(older, Error::Canceled);
        }
        let Link {
            generation, conn, ..
        } = &self.wires[link].link;
        if *generation == hello.generation && conn.is_some() {
            self.lose(link, Error::EndpointTimeout);
        }
    }
}

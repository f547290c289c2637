//! Connections by socket address: listeners, their clients, and the move to a better transport.
//!
//! The client's hello carries its worker address. A server that accepts, and sees shared memory or
//! a device among the paths to it, dials that path and leaves the socket. Otherwise the socket
//! becomes the channel's link. The client sends nothing until it knows which.

use std::net::SocketAddr;
use std::sync::Arc;

use super::{EndpointOptions, RequestId, Wire, Worker, token_of};
use crate::endpoint::greeting::{Hello, Purpose, Welcome};
use crate::endpoint::link::{Link, Request, Stage};
use crate::endpoint::{EndpointId, LinkId, ListenerId, Origin};
use crate::error::{Error, Result};
use crate::proto::{Channel, Lane};
use crate::sys::fd::Fd;
use crate::transport::{Address, Kind, Network};

/// A client's request, taken out of its listener's worker so that any worker may answer it.
#[derive(Clone)]
pub struct ConnectionRequest {
    request: Request,
    /// `None` if the client has gone.
    socket: Option<Arc<Fd>>,
}

impl ConnectionRequest {
    pub fn client(&self) -> SocketAddr {
        self.request.sockets.1
    }

    /// Hangs up on the client. An endpoint made from the request then fails.
    pub fn abandon(&mut self) {
        self.socket = None;
    }

    pub fn client_id(&self) -> Option<u64> {
        if let Purpose::Listener(client_id) = self.request.hello.purpose {
            client_id
        } else {
            None
        }
    }
}

impl<N: Network> Worker<N> {
    /// Returns the listener, and its address with the port filled in.
    pub fn listen(&mut self, address: SocketAddr) -> Result<(ListenerId, SocketAddr)> {
        let id = self.listeners.insert(address);
        let bound = self
            .net
            .listen(address, token_of(id))
            .inspect_err(|_| _ = self.listeners.remove(id))?;
        Ok((id, bound))
    }

    /// Requests that were already announced can still be answered.
    pub fn stop_listening(&mut self, id: ListenerId) {
        self.listeners.remove(id);
        self.net.stop_listening(token_of(id));
        let is_its =
            |stage: &Stage| matches!(stage, Stage::Greeting(Some(listener)) if *listener == id);
        let strangers: Vec<_> = self
            .wires
            .iter()
            .filter(|(_, wire)| is_its(&wire.link.stage))
            .map(|(id, _)| id)
            .collect();
        strangers
            .into_iter()
            .for_each(|link| self.remove_link(link, Error::Rejected));
    }

    /// Makes an endpoint to a listener. Operations wait on it until the server accepts.
    pub fn connect_to(
        &mut self,
        to: SocketAddr,
        from: Option<SocketAddr>,
        client_id: Option<u64>,
        options: EndpointOptions,
    ) -> Result<EndpointId> {
        let (purpose, address) = (Purpose::Listener(client_id), self.address(false));
        let link_id = self.new_link(purpose);
        let conn = self.net.dial_listener(to, from, token_of(link_id));
        // Being refused is news of the peer, and comes as that always does: through the endpoint.
        let failure = conn.as_ref().err().copied();
        if let Some(error) =
            failure.filter(|error| !matches!(error, Error::NotConnected | Error::Unreachable))
        {
            log::error!("cannot connect to {to}: {error}");
            self.remove_link(link_id, error);
            return Err(error);
        }
        let link = &mut self.wires[link_id].link;
        let hello = Hello {
            purpose,
            secret: 0,
            link: link.id,
            generation: 0,
            received: 0,
            resumable: false,
            address,
        };
        let sockets = conn.as_ref().ok().and_then(|conn| conn.socket_addresses());
        link.attach(conn.ok(), Stage::Hailing { eager: false }, hello.pack());
        let id = self.proto.endpoints.add(Origin::Socket {
            sockets: sockets.map(Box::new),
            request: Some(hello.link),
        });
        self.proto.adopt(id, options.reports_errors);
        self.open_dialed(id, link_id, None);
        failure.inspect(|&error| self.end_link(link_id, error));
        self.settle();
        Ok(id)
    }

    pub(super) fn on_accepted_by_server(&mut self, id: LinkId, welcome: Welcome) {
        let link = &mut self.wires[id].link;
        if let Some(channel) = self.proto.touch(link.channel) {
            channel.peer = Some(welcome.address.into());
        }
        if welcome.moving {
            link.stage = Stage::Moving;
            return;
        }
        (link.stage, link.purpose) = (Stage::Open, Some(Purpose::Resume));
        if let (true, Some(conn)) = (welcome.resumable, &mut link.conn) {
            conn.set_patience(self.limits.keepalive / 4);
            link.make_resumable();
        }
    }

    /// Finds the link for a server that has dialed its client, on `arrival`, in answer to `request`.
    /// It does so even if the socket has broken, since the server cannot know that.
    pub(super) fn admit_server(
        &mut self,
        arrival: LinkId,
        request: u64,
        hello: &Hello,
    ) -> Option<LinkId> {
        let endpoint = self.proto.endpoints.take_client(request);
        let peer = Some(hello.address.as_slice().into());
        let Some(&id) = self.by_id.get(&(request, true)) else {
            let link = &mut self.wires[arrival].link;
            let channel = Channel::new(
                Lane::new(arrival, 0),
                link.conn.as_ref()?.kind(),
                endpoint?,
                peer,
            );
            link.channel = self.proto.accept_late_channel(channel)?;
            return Some(arrival);
        };
        let wire = &mut self.wires[id];
        wire.link
            .purpose
            .take_if(|purpose| matches!(purpose, Purpose::Listener(_)))?;
        wire.undelivered = false;
        self.by_id.remove(&(request, true));
        if let Some(channel) = self.proto.channels.get_mut(wire.link.channel) {
            channel.peer = peer;
        }
        Some(id)
    }

    fn asking(&self, id: RequestId) -> Result<&Request> {
        match self.wires.get(id).map(|wire| &wire.link.stage) {
            Some(Stage::Asking(request)) => Ok(request),
            _ => Err(Error::InvalidParam),
        }
    }

    pub fn take_request(&mut self, id: RequestId) -> Result<ConnectionRequest> {
        let request = self.asking(id)?.clone();
        let socket = self.wires[id]
            .link
            .conn
            .as_ref()
            .and_then(|conn| conn.socket());
        self.remove_link(id, Error::Canceled);
        Ok(ConnectionRequest { request, socket })
    }

    /// Makes a request this worker's to answer.
    pub fn give_request(
        &mut self,
        ConnectionRequest { request, socket }: ConnectionRequest,
    ) -> Result<RequestId> {
        let mut conn = socket
            .map(|socket| self.net.adopt(socket, request.sockets.1))
            .transpose()?;
        Ok(self.wires.insert_with_key(|id| {
            conn.as_mut()
                .into_iter()
                .for_each(|conn| conn.bind(token_of(id)));
            Wire::new(Link::new(conn, Stage::Asking(Box::new(request))))
        }))
    }

    pub fn reject(&mut self, id: RequestId) -> Result {
        self.asking(id)?;
        self.answer_and_drop(id, Welcome::new(Err(Error::Rejected)));
        Ok(())
    }

    pub fn accept(&mut self, id: RequestId, options: EndpointOptions) -> Result<EndpointId> {
        let Request { hello, sockets } = self.asking(id)?;
        let (hello, sockets) = (hello.clone(), *sockets);
        let client = Address::unpack(&hello.address).map_err(|_| Error::InvalidAddr)?;
        let endpoint = self.proto.endpoints.add(Origin::Socket {
            sockets: Some(Box::new(sockets)),
            request: None,
        });
        self.proto.adopt(endpoint, options.reports_errors);
        let mut welcome = Welcome {
            address: self.address(false),
            ..Welcome::new(Ok(()))
        };
        let is_there = self.wires[id].link.conn.is_some();
        let link = match is_there
            .then(|| self.dial_better(&client, hello.link))
            .flatten()
        {
            Some(better) => {
                welcome.moving = true;
                self.answer(id, welcome);
                (self.wires[id].link.stage, self.wires[better].nudge) = (Stage::Nudged, Some(id));
                better
            }
            None => {
                welcome.resumable = self.has_spare_path(&client);
                let link = &mut self.wires[id].link;
                let mut conn = link.conn.take();
                if let (true, Some(conn)) = (welcome.resumable, &mut conn) {
                    conn.set_patience(self.limits.keepalive / 4);
                    link.make_resumable();
                }
                link.id = hello.link;
                link.attach(conn, Stage::Open, welcome.pack());
                self.by_id.insert((link.id, false), id);
                id
            }
        };
        self.open_dialed(endpoint, link, Some(hello.address.into()));
        if !is_there {
            self.end_link(link, Error::ConnectionReset);
        }
        self.settle();
        Ok(endpoint)
    }

    /// Dials a client by a path that beats TCP, if there is one.
    fn dial_better(&mut self, client: &Address, request: u64) -> Option<LinkId> {
        let paths = self.net.paths(client);
        paths.first().filter(|path| path.kind() != Kind::Tcp)?;
        let (id, _) = self.dial_link(Purpose::Move(request), client, paths.into());
        if self.wires[id]
            .link
            .conn
            .as_ref()
            .is_some_and(|conn| conn.kind() != Kind::Tcp)
        {
            return Some(id);
        }
        self.remove_link(id, Error::Canceled);
        None
    }
}

//! Making, flushing and closing endpoints.

use std::time::Duration;

use super::agenda::Timer;
use super::{Started, Ticket, Token, Worker};
use crate::endpoint::{
    Endpoint, EndpointId, Origin, Owner, Pairing, Partner, PeerId, SendId, State,
};
use crate::error::{Error, Result};
use crate::memory::{KeyFields, RemoteKey};
use crate::peer;
use crate::proto::Waiter;
use crate::proto::send::Phase;
use crate::transport::{Address, Kind, Network, address};

#[derive(Clone, Copy, Debug, Default)]
pub struct EndpointOptions {
    /// The program wants `Event::Failed` whenever the peer goes away, even if nothing was lost.
    pub reports_errors: bool,
    /// Two endpoints of a worker to itself are each other's peer.
    pub crossed: bool,
}

impl<N: Network> Worker<N> {
    /// This worker's address, with every port.
    pub fn full_address(&self) -> &Address {
        self.net.address()
    }

    /// This worker's packed address. With `network_only`, peers cannot use shared memory.
    pub fn address(&self, network_only: bool) -> Vec<u8> {
        let mut own = self.net.address().clone();
        own.ports
            .retain(|port| !(network_only && port.kind.capabilities().is_memory));
        own.pack(address::ENVELOPE.limit)
    }

    /// Makes an endpoint to the worker with this packed address. Nothing is connected yet.
    pub fn connect(&mut self, packed: &[u8], options: EndpointOptions) -> Result<EndpointId> {
        let uid = self.reachable(packed)?;
        let crossed = options.crossed && uid == self.net.address().uid;
        let id = self.endpoints.next_to(packed, uid, crossed);
        self.adopt(id, options.reports_errors);
        Ok(id)
    }

    /// Makes an endpoint that is one half of a connection of its own, as a listener's client is: it
    /// fails when the other half closes or dies. The peer gets that half from `adopt_reply`.
    pub fn connect_alone(&mut self, packed: &[u8]) -> Result<EndpointId> {
        let (uid, address) = (self.reachable(packed)?, packed.into());
        let pairing = Pairing::direct(self.net.nonce());
        let id = self
            .endpoints
            .add(Origin::Address { address, uid }, pairing);
        self.adopt(id, true);
        Ok(id)
    }

    /// Takes over the `reply` of an active message that came from `connect_alone`'s endpoint. Fails
    /// if that has closed or died since.
    pub fn adopt_reply(&mut self, id: EndpointId) -> Result {
        let is_free =
            |it: &&Endpoint| it.owner == Owner::StandIn && matches!(it.partner, Partner::Open(_));
        self.endpoint(id)
            .filter(is_free)
            .ok_or(Error::ConnectionReset)?;
        self.adopt(id, true);
        self.wake_endpoint(id)
    }

    /// Makes an endpoint the program's.
    pub(super) fn adopt(&mut self, id: EndpointId, reports_errors: bool) {
        self.endpoints[id].owner = if reports_errors {
            Owner::ErrorHandler
        } else {
            Owner::Program
        };
        log::debug!(
            "endpoint {}: made, to {}",
            id.index(),
            self.endpoints[id].origin()
        );
        self.stats.endpoint_created();
        self.show_endpoint(id);
        self.receiver.streams.list(id);
    }

    /// The uid of the worker with this packed address, if some transport leads to it.
    fn reachable(&self, packed: &[u8]) -> Result<u64> {
        let peer = Address::unpack(packed).map_err(|invalid| {
            log::error!("{invalid}");
            Error::InvalidAddr
        })?;
        if self.net.paths(&peer).is_empty() {
            let names = |address: &Address| {
                let names: Vec<_> = address.ports.iter().map(|port| port.kind.name()).collect();
                names.join(", ")
            };
            let place = if peer.host == self.net.address().host {
                "this"
            } else {
                "another"
            };
            log::error!(
                "no transport leads to worker {:016x} on {place} host: it has [{}] and we have [{}] \
                 (see UCX_TLS and UCX_NET_DEVICES)",
                peer.uid,
                names(&peer),
                names(self.net.address()),
            );
            return Err(Error::Unreachable);
        }
        Ok(peer.uid)
    }

    /// The endpoint, unless the program has closed it.
    pub fn endpoint(&self, id: EndpointId) -> Option<&Endpoint> {
        self.endpoints.usable(id)
    }

    /// The program has given an endpoint a handler, which must hear of its peer's death even if
    /// nothing is ever sent.
    pub fn report_errors(&mut self, id: EndpointId) {
        let Some(endpoint) = self
            .endpoints
            .get_mut(id)
            .filter(|it| it.owner != Owner::StandIn)
        else {
            return;
        };
        endpoint.owner = Owner::ErrorHandler;
        if let (State::Idle, Some(delay)) = (endpoint.state, self.limits.watch_after) {
            self.set_timer(Timer::Watch(id), delay);
        }
    }

    /// Connects an endpoint that nothing else would tell of its peer's death.
    pub(super) fn watch_peer(&mut self, id: EndpointId) {
        /// How long to wait after the system has refused.
        const RETRY: Duration = Duration::from_secs(10);
        let is_blind =
            |it: &Endpoint| it.state == State::Idle && !matches!(it.partner, Partner::Open(_));
        if self.endpoints.get(id).is_some_and(is_blind) && self.channel_for(id).is_err() {
            self.set_timer(Timer::Watch(id), RETRY);
        }
    }

    /// Gives an idle endpoint its channel, which has no lanes yet.
    pub(super) fn open_channel(&mut self, id: EndpointId) -> SendId {
        let channel = self.sender.open(id, self.endpoints[id].pairing().partner());
        self.endpoints[id].state = State::Open(channel);
        self.agenda.cancel_timer(Timer::Watch(id));
        self.agenda.channels.push(channel);
        self.show_endpoint(id);
        channel
    }

    /// Puts a channel on a peer's lanes, if it lives.
    pub(super) fn route_channel(&mut self, id: SendId, peer: PeerId) {
        if self
            .sender
            .get(id)
            .is_none_or(|it| matches!(it.phase(), Phase::Aborted(..)))
        {
            return;
        }
        match self.peers.number_channel(peer, id) {
            Ok(number) => {
                self.sender[id].set_route(peer, number);
                self.report_lanes_of(id);
            }
            Err(error) => self.abort_channel(id, error, false),
        }
        self.agenda.channels.push(id);
    }

    /// The channel on which an operation goes, which the first one makes.
    #[inline]
    pub(super) fn channel_for(&mut self, id: EndpointId) -> Result<SendId> {
        match self.endpoints.get(id).map(|endpoint| endpoint.state) {
            Some(State::Open(channel)) => Ok(channel),
            Some(State::Idle) => self.connect_endpoint(id),
            Some(State::Failed { error, .. }) => Err(error),
            Some(State::Closing(_)) | None => Err(Error::NotConnected),
        }
    }

    /// Opens an idle endpoint's channel. If this process is short of something, the endpoint stays
    /// idle and the operation fails. Any other trouble fails the endpoint, through its channel.
    #[cold]
    fn connect_endpoint(&mut self, id: EndpointId) -> Result<SendId> {
        let Origin::Address { address, uid } = self.endpoints[id].origin().clone() else {
            return Err(Error::NotConnected);
        };
        let known = self
            .peers
            .with_rested(uid)
            .or_else(|| self.partner_peer(id));
        let peer = match known.or_else(|| self.peers.active(uid)) {
            Some(peer) => peer,
            None => {
                let paths = self
                    .net
                    .paths(&Address::unpack(&address).map_err(|_| Error::NotConnected)?);
                self.dial_peer(address, uid, paths)
            }
        };
        if let peer::State::Failed {
            error: error @ (Error::ExceedsLimit | Error::NoMemory),
            ..
        } = self.peers[peer].state()
            && !self.peers[peer].channels.was_used()
        {
            log::warn!(
                "cannot connect to worker {uid:016x} for want of descriptors, ports or memory"
            );
            self.remove_peer(peer, error, false);
            return Err(error);
        }
        let channel = self.open_channel(id);
        self.route_channel(channel, peer);
        Ok(channel)
    }

    /// The peer that the channel of an endpoint's partner comes from.
    pub(super) fn partner_peer(&self, id: EndpointId) -> Option<PeerId> {
        match self.endpoints.get(id)?.partner {
            Partner::Open(recv) => Some(self.receiver.channels[recv].peer),
            _ => None,
        }
    }

    /// Makes sure that an endpoint has begun to connect.
    pub fn wake_endpoint(&mut self, id: EndpointId) -> Result {
        let result = self.channel_for(id).map(drop);
        self.settle();
        result
    }

    /// Makes a key usable on an endpoint, mapping its region if the peer is a neighbour.
    pub fn unpack_key(&self, id: EndpointId, fields: KeyFields) -> RemoteKey {
        let transport: Option<Kind> = self.lanes(id).first().map(|lane| lane.kind);
        match transport.is_some_and(|kind| kind.capabilities().is_memory) {
            true => RemoteKey::near(fields, &self.receiver.regions),
            false => RemoteKey::far(fields),
        }
    }

    /// Completes once every earlier put, get and atomic is done at the target, and every earlier
    /// send that is not offered has completed.
    pub fn flush(&mut self, id: EndpointId, token: Token) -> Started {
        // With error handling, programs flush a new endpoint to learn whether its peer is there.
        let is_unused = |it: &Endpoint| match it.state {
            State::Idle => true,
            State::Open(channel) => !self.sender[channel].is_used() && !it.fails_with_peer(),
            _ => false,
        };
        let is_met = |it: &Endpoint| {
            it.fast.as_ref().is_some_and(|fast| fast.is_flushed)
                || it.owner != Owner::ErrorHandler && is_unused(it)
        };
        if self.endpoint(id).is_some_and(is_met) {
            return self.conclude_in_order(token, Ok(()));
        }
        let channel = match self.channel_for(id) {
            Ok(channel) => channel,
            Err(error) => return self.conclude_in_order(token, Err(error)),
        };
        self.sender[channel].post_flush(Waiter::Request(token));
        self.agenda.channels.push(channel);
        self.conclude_last(token, Ticket::Channel(channel))
    }

    /// Flushes every endpoint.
    pub fn flush_all(&mut self, token: Token) -> Started {
        if self.sender.all_are_flushed() {
            return self.conclude_in_order(token, Ok(()));
        }
        for channel in self.sender.flush_all(token, &mut self.effects.events) {
            self.agenda.channels.push(channel);
        }
        self.conclude_last(token, Ticket::WorkerFlush)
    }

    /// Keeps later operations on each endpoint from overtaking earlier ones. It does not wait.
    pub fn fence(&mut self) {
        self.sender.fence();
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
    }

    /// Closes an endpoint. Success means that all that was posted on it will arrive.
    pub fn close(&mut self, id: EndpointId, token: Token) -> Started {
        let Some(endpoint) = self.endpoint(id) else {
            return Err(Error::NotConnected).into();
        };
        log::debug!("endpoint {}: closing", id.index());
        let (state, is_server) = (endpoint.state, endpoint.pairing().partner().is_client());
        let channel = endpoint.channel().map(|id| (id, &self.sender[id]));
        let result = match (state, channel) {
            // A server that never accepts, or a host that never answers, must not hold up nothing.
            (State::Open(_), Some((_, it))) if !(it.is_used() || it.is_opened() || is_server) => {
                Ok(())
            }
            (State::Open(channel), _) => return self.close_channel(id, channel, token),
            // All is written, and only the transport has yet to say that it arrived.
            (State::Failed { .. }, Some((channel, it)))
                if it.is_used() && it.is_sealed() && !it.has_work() =>
            {
                return self.close_channel(id, channel, token);
            }
            (State::Failed { error, lost, .. }, _)
                if lost || channel.is_some_and(|it| it.1.is_used()) =>
            {
                Err(error)
            }
            _ => Ok(()),
        };
        // What the peer sends on a channel of its own goes on.
        let channel = channel.map(|(id, _)| id);
        self.remove_endpoint(id);
        match channel.filter(|&it| result.is_err() || !self.sender[it].is_opened() && !is_server) {
            Some(channel) => self.abort_channel(channel, Error::Canceled, false),
            None => self.agenda.channels.push(channel.unwrap_or_default()),
        }
        self.conclude_after(channel, token, result)
    }

    fn close_channel(&mut self, id: EndpointId, channel: SendId, token: Token) -> Started {
        self.begin_closing(id, channel, Some(token));
        self.conclude_last(token, Ticket::Committed)
    }

    /// Closes an endpoint at once. Its unfinished operations are cancelled first.
    pub fn force_close(&mut self, id: EndpointId, token: Token) -> Started {
        let Some(endpoint) = self.endpoint(id) else {
            return self.conclude_in_order(token, Ok(()));
        };
        log::debug!("endpoint {}: closed by force", id.index());
        let (channel, partner) = (endpoint.channel(), endpoint.partner);
        self.remove_endpoint(id);
        channel.inspect(|&channel| self.abort_channel(channel, Error::Canceled, false));
        if let Partner::Open(recv) = partner {
            self.refuse_recv(recv, Error::Canceled);
        }
        self.conclude_after(channel, token, Ok(()))
    }

    /// As `force_close`, but it is done at once wherever that keeps it after all that it cancels. The
    /// caller then delivers so many events, all completions, before it reports the close.
    pub fn force_close_now(&mut self, id: EndpointId, token: Token) -> (Started, usize) {
        let had_events = self.has_events();
        let started = self.force_close(id, token);
        let events = &mut self.effects.events;
        let first = match !had_events && events.are_completions() {
            true => events.len().saturating_sub(1),
            false if events.concern_only(token) => 0,
            false => return (started, 0),
        };
        events
            .extract(token)
            .map_or((started, 0), |it| (Started::Done(it), first))
    }

    /// Ends a close with `result`, once no connection runs an operation of its aborted channel.
    fn conclude_after(&mut self, channel: Option<SendId>, token: Token, result: Result) -> Started {
        self.settle();
        let channel = channel.and_then(|id| self.sender.get_mut(id));
        match channel.filter(|it| matches!(it.phase(), Phase::Aborted(..))) {
            Some(channel) => {
                channel.await_abort(token, result);
                self.conclude_last(token, Ticket::Committed)
            }
            None => self.conclude_in_order(token, result),
        }
    }

    /// A flush or close is not reported before the completions of what it covers.
    #[inline]
    fn conclude_in_order(&mut self, token: Token, result: Result) -> Started {
        // What was written to mapped memory is visible to whoever hears of the flush.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Release);
        if !self.has_events() && !self.is_unsettled() {
            return result.into();
        }
        self.effects.events.complete(token, result);
        self.conclude_last(token, Ticket::Committed)
    }
}

//! How channels, endpoints and peers end. `docs/lifecycle.md` states the guarantees.
//!
//! A channel holds every operation that depends on it, so aborting it completes them all, once, with
//! no help from the peer. Both forced close and failure are just that.

use std::time::Duration;

use super::accept::Accepted;
use super::agenda::Timer;
use super::{Event, Token, Worker};
use crate::endpoint::{EndpointId, Owner, Pairing, Partner, PeerId, RecvId, SendId, State};
use crate::error::{Error, Result};
use crate::peer::{self, Running};
use crate::proto::incoming::{Destination, Incoming};
use crate::proto::outgoing::{Part, Receipt};
use crate::proto::send::{Ending, Phase};
use crate::proto::wire::Kind;
use crate::transport::Network;
use crate::transport::frame::Header;

/// How long the last close to a peer waits for that peer to let the sockets go.
const LINGER: Duration = Duration::from_millis(20);

impl<N: Network> Worker<N> {
    /// Ends a channel whose `Close` is sure to arrive.
    pub(super) fn finish_close(&mut self, id: SendId) {
        let channel = self.sender.remove(id).expect("its caller has it");
        let (endpoint, (peer_id, number)) =
            (channel.endpoint(), channel.route().expect("it was sent"));
        let (token, result) = channel.finish(&mut self.effects.events);
        let endpoint_itself = self.endpoints.get(endpoint);
        let is_connection = endpoint_itself.is_some_and(|it| it.pairing().is_connection());
        self.detach_endpoint(endpoint, id, Error::ConnectionReset, result.is_err());
        self.forget_imports(peer_id);
        let peer = &mut self.peers[peer_id];
        peer.channels.remove_send(number, true);
        self.agenda.peers.push(peer_id);
        let holds_descriptors = peer.main.capabilities().is_some_and(|it| it.is_socket);
        let is_last = holds_descriptors && peer.channels.is_winding_down(is_connection.into());
        match token.filter(|_| is_last && peer.lingering.is_none()) {
            Some(token) => {
                peer.lingering = Some((token, result));
                self.set_timer(Timer::Linger(peer_id), LINGER);
            }
            None => self.effects.events.complete(token, result),
        }
    }

    pub(super) fn end_linger(&mut self, id: PeerId) {
        if let Some((token, result)) = self.peers.get_mut(id).and_then(|it| it.lingering.take()) {
            self.effects.events.complete(token, result);
        }
    }

    /// Ends a channel, and with `error`, everything that depends on it. `is_undelivered` says that
    /// its peer may have lost frames that had left.
    pub(super) fn abort_channel(&mut self, id: SendId, error: Error, is_undelivered: bool) {
        let Some(channel) = self
            .sender
            .get(id)
            .filter(|it| !matches!(it.phase(), Phase::Aborted(..)))
        else {
            return;
        };
        let endpoint = channel.endpoint();
        // A peer that exits makes even our last answer undeliverable. A program that handles no
        // errors has peers that only ever exit on purpose, as has one whose peer has closed.
        let is_strict = self
            .endpoints
            .get(endpoint)
            .is_some_and(|it| it.owner == Owner::ErrorHandler && it.partner != Partner::Closed);
        let parts = match channel.route() {
            Some((peer, number)) => self.leave_lanes(id, peer, number),
            None => {
                self.calls.abandon(id);
                Vec::new()
            }
        };
        let ending = Ending {
            error,
            is_undelivered,
            is_strict,
        };
        let lost = self.sender[id].abort(ending, &parts, &mut self.effects.events);
        if lost && error != Error::Canceled {
            self.stats.error();
        }
        self.agenda.channels.push(id);
        self.detach_endpoint(endpoint, id, error, lost);
    }

    /// Takes a channel off its peer's lanes, and returns the parts of the frames that it had there.
    fn leave_lanes(&mut self, id: SendId, peer_id: PeerId, number: u32) -> Vec<Part> {
        self.forget_imports(peer_id);
        let is_its = |receipt: Receipt| receipt.channel == id;
        let mut recall = self.peers[peer_id].recall(is_its, |part| part != Part::Open, |_| None);
        if recall.has_failed {
            log::error!(
                "no memory to copy what a closed endpoint was sending; its peer's endpoints fail"
            );
            self.fail_peer(peer_id, Error::NoMemory, true);
            for lane in self.peers[peer_id].lanes_mut() {
                lane.connections.drop_all(Error::NoMemory);
                lane.outbox.forget(&mut recall, is_its);
            }
        }
        let (channel, peer) = (&self.sender[id], &mut self.peers[peer_id]);
        if channel.offered() > 0 {
            peer.revoke();
        }
        for lane in peer.lanes_mut() {
            lane.connections
                .cancel(|running| running == Running::Access(id));
        }
        // A client waits for its server's channel, so it must hear even of one that was never used.
        let partner = channel.unopened().filter(|it| it.is_client());
        if let Some(partner) = partner {
            peer.main.push(
                Header::new(Kind::Open, [partner.pack()])
                    .with_channel(number)
                    .into(),
            );
        }
        let is_known = channel.is_opened() || partner.is_some();
        if is_known && matches!(channel.phase(), Phase::Open | Phase::Draining(_)) {
            peer.main
                .push(Header::new(Kind::Abort, []).with_channel(number).into());
            peer.channels.expect_answer();
        }
        peer.channels.remove_send(number, is_known);
        peer.scheduler.set_stalled(id, false);
        self.agenda.peers.push(peer_id);
        recall.parts
    }

    /// Tells an endpoint that a channel of its own has ended.
    fn detach_endpoint(&mut self, id: EndpointId, channel: SendId, error: Error, lost: bool) {
        let Some(endpoint) = self
            .endpoints
            .get_mut(id)
            .filter(|it| it.channel() == Some(channel))
        else {
            return;
        };
        endpoint.fast = None;
        let fails = endpoint.fails_with_peer() || lost && endpoint.owner != Owner::StandIn;
        match &mut endpoint.state {
            State::Failed {
                channel,
                lost: any_lost,
                ..
            } => (*channel, *any_lost) = (None, *any_lost || lost),
            State::Closing(_) => self.remove_endpoint(id),
            _ if fails => self.fail_endpoint(id, error, lost, None),
            state => {
                // No harm is done, so the next operation may dial again.
                log::debug!("endpoint {}: idle again: {error}", id.index());
                *state = State::Idle;
                self.receiver
                    .streams
                    .abort_receives(id, error, &mut self.effects.events);
                self.release_stand_in(id);
            }
        }
    }

    fn fail_endpoint(&mut self, id: EndpointId, error: Error, lost: bool, channel: Option<SendId>) {
        log::debug!(
            "endpoint {}: failed: {error}; data lost: {lost}",
            id.index()
        );
        let endpoint = &mut self.endpoints[id];
        if endpoint.owner != Owner::ErrorHandler && (lost || error != Error::ConnectionReset) {
            let peer = endpoint.origin();
            log::error!("an endpoint with no error handler failed: {error} (it led to {peer})");
        }
        (endpoint.state, endpoint.fast) = (
            State::Failed {
                error,
                lost,
                channel,
            },
            None,
        );
        self.receiver
            .streams
            .abort_receives(id, error, &mut self.effects.events);
        self.effects.events.push(Event::Failed(id, error));
        self.report_failure(id);
    }

    pub(super) fn remove_endpoint(&mut self, id: EndpointId) {
        self.receiver.streams.close(id, &mut self.effects);
        self.agenda.cancel_timer(Timer::Watch(id));
        if self
            .endpoints
            .remove(id)
            .is_some_and(|it| it.owner != Owner::StandIn)
        {
            log::debug!("endpoint {}: gone", id.index());
            self.stats.endpoint_destroyed(id.index());
        }
    }

    /// Starts a graceful close. The endpoint stays until its channel has closed, so that `rucx top`
    /// can show what holds it up.
    pub(super) fn begin_closing(&mut self, id: EndpointId, channel: SendId, token: Option<Token>) {
        let endpoint = &mut self.endpoints[id];
        (endpoint.state, endpoint.fast) = (State::Closing(channel), None);
        self.endpoints.unpair(id);
        self.receiver.streams.close(id, &mut self.effects);
        self.sender[channel].close(token);
        self.agenda.channels.push(channel);
    }

    /// Ends a stand-in whose peer's channel has gone. It stays for the program to adopt only if it
    /// holds stream bytes.
    fn release_stand_in(&mut self, id: EndpointId) {
        let is_spare = |it: &&mut crate::endpoint::Endpoint| {
            it.owner == Owner::StandIn && !matches!(it.partner, Partner::Open(_))
        };
        let Some(endpoint) = self.endpoints.get_mut(id).filter(is_spare) else {
            return;
        };
        if let State::Open(channel) = endpoint.state {
            (endpoint.state, endpoint.fast) = (State::Idle, None);
            self.sender[channel].close(None);
            self.agenda.channels.push(channel);
        }
        let is_kept = self.receiver.streams.unread(id) > 0 && self.endpoints.is_adoptable(id);
        if self.endpoints[id].state == State::Idle && !is_kept {
            self.remove_endpoint(id);
        }
    }

    /// Drops a peer's channel, and tells the peer.
    pub(super) fn refuse_recv(&mut self, id: RecvId, error: Error) {
        let Some(channel) = self.receiver.channels.get(id) else {
            return;
        };
        let reason = if error == Error::Canceled {
            Error::ConnectionReset
        } else {
            error
        };
        let peer = &mut self.peers[channel.peer];
        peer.channels.refuse_recv(channel.number);
        peer.main.push(
            Header::new(Kind::Refuse, [])
                .with_channel(channel.number)
                .with_status(Err(reason))
                .into(),
        );
        self.agenda.peers.push(channel.peer);
        self.end_recv(id, Err(error));
    }

    /// Ends a peer's channel, and tells the endpoints that it led to. A graceful end says what is then
    /// known of their partner.
    pub(super) fn end_recv(&mut self, id: RecvId, result: Result<Partner>) {
        let Some(channel) = self.receiver.channels.remove(id) else {
            return;
        };
        self.forget_imports(channel.peer);
        if self.effects.landings.has_puts() {
            self.effects.landings.land(&mut self.effects.events);
        }
        _ = self.effects.landings.take_fault(id);
        let error = result.err().unwrap_or(Error::ConnectionReset);
        let pulling = self
            .receiver
            .transfers
            .abandon_all(id, error, &mut self.effects);
        if !pulling.is_empty() {
            for lane in self.peers[channel.peer].lanes_mut() {
                lane.connections.cancel(
                    |it| matches!(it, Running::Pull(id) if pulling.binary_search(&id).is_ok()),
                );
            }
            self.agenda.again.push(channel.peer);
        }
        for endpoint in [channel.endpoint, channel.reply] {
            if self
                .endpoints
                .get(endpoint)
                .is_some_and(|it| it.partner == Partner::Open(id))
            {
                self.lose_partner(endpoint, channel.peer, result);
            }
        }
    }

    fn lose_partner(&mut self, id: EndpointId, peer: PeerId, result: Result<Partner>) {
        let endpoint = &mut self.endpoints[id];
        endpoint.partner = result.unwrap_or(Partner::Silent);
        let is_connection = matches!(
            endpoint.pairing(),
            Pairing::Direct(_) | Pairing::Listener(_)
        );
        match (endpoint.state, result.map(drop)) {
            _ if endpoint.owner == Owner::StandIn => self.release_stand_in(id),
            (State::Closing(_) | State::Failed { .. }, _) => {}
            (State::Open(channel), Ok(())) if is_connection => {
                self.fail_endpoint(id, Error::ConnectionReset, false, Some(channel));
                self.sender[channel].close(None);
                self.agenda.channels.push(channel);
            }
            // An endpoint made from an address leads to a worker, which is still there. It needs
            // a channel of its own to hear when that goes.
            (State::Idle, Ok(()))
                if endpoint.owner == Owner::ErrorHandler
                    || self.receiver.streams.is_awaited(id) =>
            {
                let channel = self.open_channel(id);
                self.route_channel(channel, peer);
            }
            (_, Ok(())) => {}
            (_, Err(error)) if !endpoint.fails_with_peer() => {
                self.receiver
                    .streams
                    .abort_receives(id, error, &mut self.effects.events);
            }
            (State::Open(channel), Err(error)) => {
                // Our channel may be on other lanes, and nothing will tell what became of its frames.
                let other = self.sender[channel].route().filter(|it| it.0 != peer);
                let outbox = other.map(|(id, _)| &self.peers[id].main.outbox);
                let is_undelivered = outbox.is_some_and(|it| it.delivered() < it.mark());
                self.abort_channel(channel, error, is_undelivered);
            }
            (State::Idle, Err(error)) => self.fail_endpoint(id, error, false, None),
        }
    }

    /// No more of a frame's body will come.
    pub(super) fn abandon_incoming(&mut self, incoming: Option<Incoming>, error: Error) {
        if let Some(Destination::Transfer(id, _)) = incoming.map(|it| it.destination) {
            self.receiver
                .transfers
                .abandon(id, error, &mut self.effects);
        }
    }

    /// Ends the peers that have failed. A peer's last words may be on a connection that has not been
    /// read, or even accepted, so those come first.
    #[cold]
    pub(super) fn bury_failed(&mut self) {
        let failed = std::mem::take(&mut self.agenda.failed);
        self.agenda.next_turn();
        self.net.poll_all(&mut self.agenda.notices);
        self.take_notices(super::Caller::Progress);
        for id in failed {
            let Some(peer) = self.peers.get(id) else {
                continue;
            };
            if let peer::State::Failed {
                error,
                is_undelivered,
            } = peer.state()
            {
                self.read_to_end(peer.identity.uid);
                self.remove_peer(id, error, is_undelivered);
            }
        }
    }

    /// Drops a peer's connections, and ends all that depends on them.
    pub(super) fn remove_peer(&mut self, id: PeerId, error: Error, is_undelivered: bool) {
        let has_said_bye = self.peers[id].state() == peer::State::Left;
        self.peers[id].fail(error, is_undelivered);
        self.fast.forget(id);
        for number in self.lane_numbers(id) {
            let lane = self.peers[id].lane_mut(number).expect("it was listed");
            lane.give_up(error);
            lane.connections.drop_all(error);
            while let Some(receipt) = lane.poll_receipt(&mut self.effects.pool) {
                self.sender[receipt.channel].handle_receipt(receipt.part, &mut self.effects.events);
            }
            let incoming = lane.incoming.take();
            self.abandon_incoming(incoming, error);
            self.take_finished(id, number);
        }
        let delivered = self.peers[id].main.outbox.delivered();
        for send in self.peers[id].channels.send_ids() {
            // A peer that has read our `Close` may go before we next look at its delivery.
            match self.sender[send].phase() {
                Phase::Confirmed(_) => self.finish_close(send),
                Phase::Sealed(_, mark) if mark <= delivered => self.finish_close(send),
                _ => self.abort_channel(send, error, is_undelivered),
            }
        }
        for recv in self.peers[id].channels.recv_ids() {
            self.end_recv(recv, Err(error));
        }
        self.end_linger(id);
        for timer in [Timer::Lanes(id), Timer::Grant(id), Timer::Linger(id)] {
            self.agenda.cancel_timer(timer);
        }
        self.agenda.unsent.remove(id);
        self.effects.backlog.close_account(id);
        self.acceptor
            .accepted
            .retain(|_, it| !matches!(it, Accepted::Redirected(_, peer) if *peer == id));
        self.peers.remove(id, has_said_bye);
    }

    /// Cancels every operation but posted receives, whose tokens are returned, and closes every
    /// connection. The completions are left as events.
    pub fn shut_down(&mut self) -> Vec<Token> {
        for id in self.peers.ids() {
            self.pump(id);
        }
        for id in self.endpoints.ids() {
            self.remove_endpoint(id);
        }
        for id in self.peers.ids() {
            self.remove_peer(id, Error::Canceled, false);
        }
        for id in self.sender.ids() {
            self.abort_channel(id, Error::Canceled, false);
        }
        self.finish_copies();
        self.receiver.tags.drain_receives().collect()
    }
}

//! How endpoints and channels begin and end. `docs/lifecycle.md` states the guarantees.
//!
//! A channel holds every operation that depends on it, so ending it completes them all, once, with
//! no frame and no help from the peer. Both forced close and failure are just that.

use std::rc::Rc;

use super::outbox::Then;
use super::wire::{Header, Kind};
use super::{Channel, Event, Phase, Protocol, Ticket, Token, Waiter};
use crate::endpoint::{ChannelId, EndpointId, LinkId, Origin, State};
use crate::error::Error;
use crate::transport::Address;

/// How often a channel looks for a quiet moment to move to its twin.
const PROBES: u8 = 16;

impl Protocol {
    /// Makes an endpoint the program's.
    pub fn adopt(&mut self, id: EndpointId, reports_errors: bool) {
        let endpoint = &mut self.endpoints[id];
        (endpoint.adopted, endpoint.reports_errors) = (true, reports_errors);
        self.stats.endpoint_created();
        if endpoint.state != State::Idle || endpoint.twin.is_some() {
            self.use_twin(id);
            self.show_endpoint(id);
        }
        self.list_stream(id);
    }

    /// Gives an endpoint a channel that we dial or accept for it.
    pub fn open_channel(&mut self, mut channel: Channel) -> ChannelId {
        channel.phase = Phase::Open;
        let endpoint = channel.endpoint;
        let id = self.channels.insert(channel);
        self.endpoints[endpoint].state = State::Open(id);
        self.show_endpoint(endpoint);
        id
    }

    /// Takes in a channel that the peer dialed. If we dialed one too, and it is our turn to
    /// `give_way`, we move to the peer's, since one connection serves both directions better.
    pub fn accept_channel(&mut self, channel: Channel, give_way: bool) -> ChannelId {
        let endpoint = channel.endpoint;
        let id = self.channels.insert(channel);
        self.endpoints[endpoint].twin = Some(id);
        match self.endpoints[endpoint].state {
            State::Idle if self.endpoints[endpoint].adopted => {
                self.use_twin(endpoint);
                self.show_endpoint(endpoint);
            }
            State::Open(own) if give_way => {
                self.channels[own].probes_left = PROBES;
                self.say(own, Header::new(Kind::Probe, [self.channels[own].posted]));
            }
            _ => {}
        }
        id
    }

    /// Takes in a server's channel to a client that has given up on it. The server may have sent and
    /// closed already, so all that it sent is received before it hears that the client is gone.
    pub fn accept_late_channel(&mut self, mut channel: Channel) -> Option<ChannelId> {
        let State::Failed {
            channel: own @ None,
            ..
        } = &mut self.endpoints[channel.endpoint].state
        else {
            return None;
        };
        channel.phase = Phase::Open;
        let id = *own.insert(self.channels.insert(channel));
        self.drain(id, None);
        Some(id)
    }

    /// Lets an idle endpoint send on the channel that its peer dialed, if there is one.
    pub fn use_twin(&mut self, id: EndpointId) -> Option<ChannelId> {
        let endpoint = &mut self.endpoints[id];
        let twin = endpoint.twin.filter(|_| endpoint.state == State::Idle)?;
        let channel = self
            .channels
            .get_mut(twin)
            .filter(|it| it.phase == Phase::Unused && !it.peer_closed)?;
        channel.phase = Phase::Open;
        (endpoint.state, endpoint.twin) = (State::Open(twin), None);
        self.touch(twin);
        Some(twin)
    }

    /// The peer has read all that was posted before the probe. If that is all, order is safe.
    pub(super) fn on_echo(&mut self, id: ChannelId, posted: u64) {
        let is_flushed = self.is_flushed(id);
        let channel = &mut self.channels[id];
        let probes_left = std::mem::take(&mut channel.probes_left);
        let Some(endpoint) = self
            .endpoints
            .get_mut(channel.endpoint)
            .filter(|it| it.state == State::Open(id))
        else {
            return;
        };
        if probes_left > 0 && channel.posted == posted && is_flushed && channel.offers.is_empty() {
            let owner = channel.endpoint;
            endpoint.state = State::Idle;
            match self.use_twin(owner) {
                Some(_) => self.drain(id, None),
                None => self.endpoints[owner].state = State::Open(id),
            }
        } else if probes_left > 1 {
            channel.probes_left = probes_left - 1;
            let posted = channel.posted;
            self.say(id, Header::new(Kind::Probe, [posted]));
        }
    }

    fn show_endpoint(&self, id: EndpointId) {
        let endpoint = &self.endpoints[id];
        match &endpoint.origin {
            _ if !endpoint.adopted => {}
            Origin::Address { uid, .. } => self
                .stats
                .endpoint_used(id.index(), crate::stats::worker_label(*uid)),
            Origin::Socket {
                sockets: Some(sockets),
                ..
            } => self.stats.endpoint_used(id.index(), sockets.1),
            Origin::Socket { .. } => self.stats.endpoint_used(id.index(), "client"),
        }
    }

    /// The endpoint on which to answer a channel's peer. If ours is closed, it is a new one.
    pub(super) fn way_back(&mut self, id: ChannelId) -> EndpointId {
        let channel = &mut self.channels[id];
        if self
            .endpoints
            .get(channel.endpoint)
            .is_none_or(|it| matches!(it.state, State::Closing(_)))
        {
            let peer = channel.peer.clone().unwrap_or_else(|| Rc::new([]));
            let uid = Address::unpack(&peer).map_or(0, |address| address.uid);
            channel.endpoint = self.endpoints.add_unpaired(peer, uid);
            channel.drops_stream = true;
            self.endpoints[channel.endpoint].twin = Some(id);
        }
        channel.endpoint
    }

    /// Closes an endpoint. The token completes once all that was posted is sure to arrive.
    pub fn close(&mut self, id: EndpointId, token: Token) {
        match self.endpoints[id].state {
            State::Open(channel) => self.begin_closing(id, channel, Some(token)),
            State::Failed {
                error,
                lost,
                channel,
            } => {
                let delivering = channel
                    .and_then(|id| Some((id, self.channels.get_mut(id)?)))
                    .filter(|(_, it)| it.phase != Phase::Closed && it.posted > 0);
                let lost = match delivering {
                    // All is written, and only the transport has yet to say that it arrived.
                    Some((channel, it))
                        if matches!(it.phase, Phase::Sealed(_)) && !it.has_work() =>
                    {
                        it.phase = Phase::Sealed(Some(token));
                        return self.begin_closing(id, channel, Some(token));
                    }
                    delivering => lost || delivering.is_some(),
                };
                self.force_close(id);
                self.complete(token, if lost { Err(error) } else { Ok(()) });
            }
            State::Idle | State::Closing(_) => {
                self.remove_endpoint(id);
                self.complete(token, Ok(()));
            }
        }
    }

    /// Closes an endpoint at once, cancelling all that depends on it.
    pub fn force_close(&mut self, id: EndpointId) {
        let Some(endpoint) = self.endpoints.get(id) else {
            return;
        };
        let own = match endpoint.state {
            State::Open(channel) | State::Closing(channel) => Some(channel),
            State::Failed { channel, .. } => channel,
            State::Idle => None,
        };
        let channels = [own, endpoint.twin];
        self.remove_endpoint(id);
        for channel in channels.into_iter().flatten() {
            self.end_channel(channel, Error::Canceled, false);
        }
    }

    fn remove_endpoint(&mut self, id: EndpointId) {
        self.drop_stream(id);
        if self
            .endpoints
            .remove(id)
            .is_some_and(|endpoint| endpoint.adopted)
        {
            self.stats.endpoint_destroyed(id.index());
        }
    }

    /// The endpoint stays until its channel has closed, so that `rucx top` can show what holds it up.
    fn begin_closing(&mut self, id: EndpointId, channel: ChannelId, token: Option<Token>) {
        self.endpoints[id].state = State::Closing(channel);
        self.endpoints.unpair(id);
        self.drop_stream(id);
        self.channels[channel].closer = id;
        self.drain(channel, token);
    }

    fn drain(&mut self, id: ChannelId, token: Option<Token>) {
        if let Some(channel) = self
            .touch(id)
            .filter(|channel| channel.phase == Phase::Open)
        {
            channel.phase = Phase::Draining(token);
            channel.release_stream();
        }
    }

    /// Takes a draining channel as far as it can go. Its exposures must have been revoked.
    pub fn advance_drain(&mut self, id: ChannelId) {
        let Phase::Draining(token) = self.channels[id].phase else {
            return;
        };
        if self.channels[id].must_push_offers() {
            self.push_offers(id);
        }
        let queue = &self.channels[id].rma;
        if queue.held.is_empty() && queue.direct.is_empty() {
            self.confirm(id);
        }
        let channel = &mut self.channels[id];
        if channel.rma.is_idle() && !channel.offers.values().any(|offer| offer.has_data()) {
            channel.phase = Phase::Sealed(token);
            self.say(id, Header::new(Kind::Close, []));
        }
    }

    /// Completes the close of a sealed channel if its `Close` is `delivered`, or known to be read.
    pub fn advance_seal(&mut self, id: ChannelId, delivered: impl FnOnce() -> bool) {
        let channel = &mut self.channels[id];
        let Phase::Sealed(token) = channel.phase else {
            return;
        };
        if !(channel.close_confirmed || channel.main.outbox.is_empty() && delivered()) {
            return;
        }
        channel.phase = Phase::Closed;
        let (closer, fault) = (channel.closer, channel.rma.fault);
        // Only synchronous sends are left, which no receive has matched.
        for token in std::mem::take(&mut channel.offers)
            .into_values()
            .filter_map(|offer| offer.into_token())
        {
            self.complete(token, Err(Error::Canceled));
        }
        token.inspect(|&token| self.complete(token, fault));
        self.remove_endpoint(closer);
    }

    pub(super) fn on_close(&mut self, id: ChannelId) {
        self.channels[id].peer_closed = true;
        self.say(id, Header::new(Kind::Closed, []));
        let owner = self.channels[id].endpoint;
        let Some(endpoint) = self
            .endpoints
            .get_mut(owner)
            .filter(|it| it.state == State::Open(id))
        else {
            return;
        };
        // An endpoint made from an address leads to a worker, which is still there. One made through
        // a listener or alone is half of a connection, and a stand-in has lost its reason.
        if !endpoint.adopted {
            endpoint.state = State::Idle;
            endpoint.twin.get_or_insert(id);
            self.drain(id, None);
        } else if endpoint.is_unpaired() {
            self.fail_endpoint(owner, Error::ConnectionReset, false, Some(id));
            self.drain(id, None);
        }
    }

    pub(super) fn on_close_confirmed(&mut self, id: ChannelId) {
        if let Some(channel) = self.touch(id) {
            channel.close_confirmed = matches!(channel.phase, Phase::Sealed(_) | Phase::Closed);
        }
    }

    fn fail_endpoint(
        &mut self,
        id: EndpointId,
        error: Error,
        lost: bool,
        channel: Option<ChannelId>,
    ) {
        self.endpoints[id].state = State::Failed {
            error,
            lost,
            channel,
        };
        self.abort_stream_receives(id, error);
        self.events.push_back(Event::Failed(id, error));
        let (state, queued_sends, awaiting_reply) = (crate::stats::State::Failed, 0, 0);
        self.stats.endpoint_activity(
            id.index(),
            crate::stats::Activity {
                state,
                queued_sends,
                awaiting_reply,
                waits_for: None,
            },
        );
    }

    /// A rail is gone. That ends the channel only if it may have taken pieces with it.
    pub fn drop_rail(&mut self, id: ChannelId, link: LinkId, error: Error) {
        let Some(channel) = self.touch(id) else {
            return;
        };
        let Some(index) = channel.rails.iter().position(|rail| rail.link == link) else {
            return;
        };
        if channel.rails[index].bandwidth > 0
            && channel.offers.values().any(|offer| offer.is_striped())
        {
            return self.end_channel(id, error, true);
        }
        channel.rails.remove(index);
        self.orphans.push((link, error));
    }

    /// Ends a channel, and with `error`, everything that depends on it. `undelivered` says that its
    /// link may have lost bytes that it had taken.
    pub fn end_channel(&mut self, id: ChannelId, error: Error, undelivered: bool) {
        let Some(mut channel) = self.channels.remove(id) else {
            return;
        };
        // A peer that exits makes even our last acknowledgement undeliverable. A program that does
        // not handle errors has peers that only ever exit on purpose, as has one that saw `Close`.
        let owners = [channel.closer, channel.endpoint].map(|id| self.endpoints.get(id));
        let is_strict = owners.iter().flatten().any(|it| it.reports_errors) && !channel.peer_closed;
        let in_doubt = undelivered && channel.posted > 0 && !channel.close_confirmed;
        let lost = channel.has_work() || in_doubt && is_strict;
        let mut flushes = Vec::new();
        for lane in std::iter::once(channel.main).chain(channel.rails) {
            self.orphans.push((lane.link, error));
            for frame in lane
                .outbox
                .into_frames()
                .into_iter()
                .chain(channel.held.drain(..))
            {
                match (frame.then, frame.owner) {
                    (Then::Complete, Some(token)) => self.complete(token, Err(error)),
                    (Then::Flush(waiter), _) => flushes.push(waiter),
                    _ => {}
                }
            }
        }
        for token in channel
            .offers
            .into_values()
            .filter_map(|offer| offer.into_token())
        {
            self.complete(token, Err(error));
        }
        flushes.extend(self.abort_rma(channel.rma, error));
        for inbound in channel.inbound.into_values() {
            self.abandon_inbound(inbound, error);
        }
        for inbound in channel.pulls {
            self.pull_ended(inbound, false);
        }
        for waiter in flushes {
            // A worker's flush asks only whether something was lost, and not whether peers are there.
            let is_met = !lost && matches!(waiter, Waiter::Group(_));
            self.end_flush(waiter, if is_met { Ok(()) } else { Err(error) });
        }
        if let Phase::Draining(Some(token)) | Phase::Sealed(Some(token)) = channel.phase {
            // Only a reset can be an exit.
            let lost = lost || in_doubt && error != Error::ConnectionReset;
            self.complete(token, if lost { Err(error) } else { Ok(()) });
        }
        if lost && error != Error::Canceled {
            self.stats.error();
        }
        self.remove_endpoint(channel.closer);
        self.detach_endpoint(channel.endpoint, id, error, lost);
    }

    /// Tells an endpoint that one of its channels has ended.
    fn detach_endpoint(&mut self, id: EndpointId, channel: ChannelId, error: Error, lost: bool) {
        let Some(endpoint) = self.endpoints.get_mut(id) else {
            return;
        };
        endpoint.express = None;
        endpoint.twin.take_if(|twin| *twin == channel);
        match &mut endpoint.state {
            State::Failed {
                channel: own,
                lost: any_lost,
                ..
            } if *own == Some(channel) => {
                (*own, *any_lost) = (None, *any_lost || lost);
            }
            State::Open(own) if *own == channel => {
                let by_address = matches!(endpoint.origin, Origin::Address { .. });
                if !endpoint.adopted || by_address && !endpoint.reports_errors && !lost {
                    // No harm is done, so the next operation may dial again.
                    endpoint.state = State::Idle;
                    self.abort_stream_receives(id, error);
                } else {
                    if lost && !endpoint.reports_errors {
                        log::error!("an endpoint with no error handler failed: {error}");
                    }
                    self.fail_endpoint(id, error, lost, None);
                }
            }
            _ => {}
        }
        let endpoint = &mut self.endpoints[id];
        if endpoint.adopted {
            return;
        }
        if endpoint.twin.is_some() {
            // Two stand-ins that had each dialed the other would keep each other for ever.
            if let State::Open(own) = endpoint.state {
                endpoint.state = State::Idle;
                self.drain(own, None);
            }
            return;
        }
        let (state, keep) = (
            endpoint.state,
            self.unread_stream(id) > 0 && self.endpoints.is_adoptable(id),
        );
        match state {
            State::Open(own) if !keep => self.begin_closing(id, own, None),
            State::Idle if !keep => self.remove_endpoint(id),
            _ => {}
        }
    }

    /// Ends an operation with no help from the peer, where its kind allows. See `docs/lifecycle.md`.
    pub fn cancel(&mut self, token: Token, ticket: Ticket) {
        match ticket {
            Ticket::Posted {
                tag,
                mask,
                sequence,
            } => self.cancel_receive(tag, mask, sequence),
            Ticket::Stream(endpoint) => self.cancel_stream(endpoint, token),
            Ticket::WorkerFlush => self.cancel_worker_flush(token),
            Ticket::Channel(id) if self.touch(id).is_some() => {
                self.cancel_queued(id, token);
                self.cancel_offer(id, token);
                self.cancel_rma(id, token);
                self.cancel_flush(id, token);
            }
            Ticket::Channel(_) | Ticket::Committed => {}
        }
    }
}

impl Channel {
    /// Whether something that our program posted has not been done.
    fn has_work(&self) -> bool {
        let is_ours = |kind| {
            matches!(
                kind,
                Kind::Tag | Kind::Am | Kind::Stream | Kind::TagSync | Kind::Data
            )
        };
        !self.rma.is_idle()
            || self.rma.fault.is_err()
            || !self.offers.is_empty()
            || !self.held.is_empty()
            || self.main.outbox.kinds().any(is_ours)
    }
}

//! Sends, receives and one-sided operations, as the program starts and cancels them.

use std::sync::Arc;

use super::path::PeerPath;
use super::{
    Caller, Completion, Event, Message, MessageId, Probed, Receive, RmaKind, Started,
    StreamReceive, Ticket, Token, TransferId, Worker,
};
use crate::endpoint::{EndpointId, Owner, Partner, PeerId, SendId, State};
use crate::error::{Error, Result};
use crate::memory::RemoteKey;
use crate::peer::{MAIN, Recall, Turn};
use crate::proto::Events;
use crate::proto::outgoing::{Part, Receipt};
use crate::proto::send::{LONGEST_BATCHED, MAX_TOGETHER, Recalled, Rma, SendChannel, Wait};
use crate::sys::heap::Buf;
use crate::transport::Network;

impl<N: Network> Worker<N> {
    #[inline]
    pub fn send(&mut self, id: EndpointId, message: Message<'_>, token: Token) -> Started {
        match self.post_send(id, message, token, false) {
            Ok(channel) => self.dispatch(channel, token, true),
            Err(error) => self.refuse(error),
        }
    }

    /// Sends a message only if that needs no waiting, and otherwise fails with `NoResource`. No event
    /// carries the token.
    pub fn send_now(&mut self, id: EndpointId, message: Message<'_>, token: Token) -> Result {
        let channel = self
            .post_send(id, message, token, true)
            .inspect_err(|_| _ = self.settle())?;
        self.finish_now(channel, token)
    }

    /// Ends an operation that has just been posted, by cancelling it if it has not completed.
    fn finish_now(&mut self, channel: SendId, token: Token) -> Result {
        let mut completion = match self.dispatch(channel, token, false) {
            Started::Done(completion) => Some(completion),
            Started::Pending(_) => self.effects.events.extract(token),
        };
        if completion.is_none() {
            self.cancel_posted(channel, token);
            completion = self.effects.events.extract(token);
        }
        if completion.is_none() {
            // No memory to keep the unwritten rest of it, which must not stay lent.
            self.abort_channel(channel, Error::NoMemory, true);
            completion = self.effects.events.extract(token);
        }
        self.settle();
        match completion.map_or(Err(Error::NoMemory), |it| it.result) {
            Err(Error::Canceled) => Err(Error::NoResource),
            result => result,
        }
    }

    #[inline]
    fn post_send(
        &mut self,
        id: EndpointId,
        message: Message<'_>,
        token: Token,
        is_immediate: bool,
    ) -> Result<SendId> {
        let send = self.channel_for(id)?;
        self.endpoints[id].tie_if(message.envelope.needs_partner());
        let (channel, epoch) = self.sender.prepare(send);
        channel.post_send(message, token, epoch, is_immediate)?;
        Ok(send)
    }

    fn refuse(&mut self, error: Error) -> Started {
        self.settle();
        Err(error).into()
    }

    /// Starts what was just posted. If it `may_batch` and is in a burst, its frames wait to share a
    /// write, and so its request stays unfinished: nothing reported as complete waits for a later call.
    #[inline]
    fn dispatch(&mut self, id: SendId, token: Token, may_batch: bool) -> Started {
        self.start(id, may_batch);
        self.conclude(token, Ticket::Channel(id))
    }

    #[inline]
    fn start(&mut self, id: SendId, may_batch: bool) {
        let peer = self.transmit(id, false);
        let Some(peer) = peer else {
            return self.report(id);
        };
        let (turn, net, lane) = (self.agenda.turn(), &self.net, &mut self.peers[peer].main);
        if may_batch && !self.sleep.is_armed() && lane.joins_batch(turn, || net.now()) {
            self.agenda.again.push(peer);
            return self.agenda.unsent.push(peer);
        }
        self.pump(peer);
        self.report(id);
        let Some(state) = self.peers.get_mut(peer) else {
            return;
        };
        state.main.extend_burst(turn, || self.net.now());
        if state.scheduler.is_starved() {
            self.look_for_credit(peer);
        }
    }

    /// A sender whose every send completes at once need never call progress, so it reads for itself.
    #[cold]
    fn look_for_credit(&mut self, peer: PeerId) {
        self.agenda.next_turn();
        self.visit(peer, MAIN, Caller::Service);
    }

    /// Does what an operation has made possible, and takes back its event if that has ended it.
    #[inline]
    fn conclude(&mut self, token: Token, ticket: Ticket) -> Started {
        self.settle();
        let completion = self.effects.events.retract(token);
        self.rouse_for_work();
        completion.map_or(Started::Pending(ticket), Started::Done)
    }

    /// As `conclude`, for an operation that must not be reported before any other event.
    pub(super) fn conclude_last(&mut self, token: Token, ticket: Ticket) -> Started {
        self.settle();
        let events = &mut self.effects.events;
        let completion = (events.len() == 1).then(|| events.retract(token));
        self.rouse_for_work();
        completion
            .flatten()
            .map_or(Started::Pending(ticket), Started::Done)
    }

    #[inline]
    pub(super) fn rouse_for_work(&mut self) {
        if self.sleep.is_armed() && self.has_work() {
            self.sleep.rouse();
        }
    }

    /// Receives the oldest message whose tag equals `tag` under `mask`.
    #[inline(always)]
    pub fn receive(&mut self, tag: u64, mask: u64, receive: Receive) -> Started {
        self.fast.forget_backlog();
        let (tags, transfers) = (&mut self.receiver.tags, &mut self.receiver.transfers);
        match tags.receive(tag, mask, receive, transfers, &mut self.effects) {
            posted @ Started::Pending(Ticket::Posted { .. }) => posted,
            started => self.claimed(started),
        }
    }

    #[inline]
    fn claimed(&mut self, started: Started) -> Started {
        self.settle();
        self.rouse_for_work();
        started
    }

    pub fn probe(&mut self, tag: u64, mask: u64, remove: bool) -> Option<Probed> {
        self.receiver.tags.probe(tag, mask, remove)
    }

    pub fn receive_probed(&mut self, message: MessageId, receive: Receive) -> Started {
        let (tags, transfers) = (&mut self.receiver.tags, &mut self.receiver.transfers);
        let started = tags.receive_probed(message, receive, transfers, &mut self.effects);
        self.claimed(started)
    }

    /// Receives the data that an active message offers.
    pub fn receive_offer(&mut self, offer: TransferId, receive: Receive) -> Started {
        self.receiver
            .transfers
            .claim(offer, receive, &mut self.effects);
        self.claimed(Started::Pending(Ticket::Committed))
    }

    /// Drops it instead. The send completes with `verdict`.
    pub fn decline(&mut self, offer: TransferId, verdict: Result) {
        self.receiver
            .transfers
            .decline(offer, verdict, &mut self.effects);
        self.settle();
    }

    pub fn receive_stream(&mut self, id: EndpointId, receive: StreamReceive) -> Started {
        let Some(endpoint) = self.endpoint(id) else {
            return Err(Error::NotConnected).into();
        };
        if !self.endpoints.reads_stream(id) {
            log::error!(
                "this reply endpoint has no stream: the endpoint that its peer's pairs with is closed"
            );
            return Err(Error::NotConnected).into();
        }
        let failure = match endpoint.state {
            State::Failed { error, .. } => Some(error),
            _ => None,
        };
        // Without a channel either way, nothing would tell a waiting reader of its peer's death.
        let is_blind =
            endpoint.state == State::Idle && !matches!(endpoint.partner, Partner::Open(_));
        if is_blind
            && self.unread_stream(id) < receive.unit
            && let Err(error) = self.channel_for(id)
        {
            return self.refuse(error);
        }
        let started = self
            .receiver
            .streams
            .receive(id, receive, failure, &mut self.effects);
        match started {
            // An earlier receive that is complete must be heard of first.
            Started::Done(completion) if self.has_events() => {
                self.effects
                    .events
                    .push(Event::Done(receive.token, completion));
                self.claimed(Started::Pending(Ticket::Committed))
            }
            started => self.claimed(started),
        }
    }

    /// The next piece of an endpoint's stream, and where its unread bytes start.
    pub fn take_stream_piece(&mut self, id: EndpointId) -> Result<Option<(Buf, usize)>> {
        let state = self.endpoint(id).ok_or(Error::NotConnected)?.state;
        let piece = self.receiver.streams.take_piece(id, &mut self.effects);
        self.settle();
        match state {
            State::Failed { error, .. } if piece.is_none() => Err(error),
            _ => Ok(piece),
        }
    }

    pub fn unread_stream(&self, id: EndpointId) -> usize {
        self.receiver.streams.unread(id)
    }

    /// An endpoint of the program's that has got stream bytes since it was last reported.
    pub fn poll_stream(&mut self) -> Option<EndpointId> {
        std::iter::from_fn(|| self.receiver.streams.poll_readable())
            .find(|&id| self.endpoints[id].owner != Owner::StandIn)
    }

    /// Starts a one-sided operation. A put completes when its buffer is free, and an atomic that
    /// fetches nothing does at once. A flush shows the rest.
    pub fn access(
        &mut self,
        id: EndpointId,
        kind: RmaKind,
        address: u64,
        key: Arc<RemoteKey>,
        token: Token,
    ) -> Started {
        if let Some(started) = self.try_errand(id, &kind, (address, &key), token) {
            return started;
        }
        if self.try_attach(id, &kind, (address, &key)).is_some() {
            return Ok(()).into();
        }
        let is_posted = matches!(kind, RmaKind::Atomic(_, _, None));
        match self.post_access(
            id,
            Rma::new(kind, address, key, (!is_posted).then_some(token)),
        ) {
            Ok(Some(channel)) if is_posted => {
                self.start(channel, true);
                self.claimed(Ok(()).into())
            }
            Ok(Some(channel)) => self.dispatch(channel, token, true),
            Ok(None) => self.claimed(Ok(()).into()),
            Err(error) => self.refuse(error),
        }
    }

    /// As `access`, for a put or a get that more will follow. If it would be a system call or a device's copy of its own,
    /// it waits to share one, until its batch is full or the next progress call.
    pub fn access_in_batch(
        &mut self,
        id: EndpointId,
        kind: RmaKind,
        address: u64,
        key: Arc<RemoteKey>,
        token: Token,
    ) -> Started {
        let is_short = (1..=LONGEST_BATCHED).contains(&kind.len());
        let may_wait = is_short && kind.view(&key, address).is_none();
        let is_copy = |&(_, is_local): &(PeerId, bool)| is_local || kind.device_buffer().is_some();
        let Some((peer, _)) = self.connected_peer(id).filter(|it| may_wait && is_copy(it)) else {
            if !(may_wait && !self.sleep.is_armed() && self.has_device(id)) {
                return self.access(id, kind, address, key, token);
            }
            let mut rma = Rma::new(kind, address, key, Some(token));
            rma.is_batched = true;
            return match self.post_access(id, rma) {
                Ok(channel) => self.dispatch(channel.expect("it is not empty"), token, true),
                Err(error) => self.refuse(error),
            };
        };
        let channel = match self.post_access(id, Rma::new(kind, address, key, Some(token))) {
            Ok(channel) => channel.expect("it is not empty"),
            Err(error) => return self.refuse(error),
        };
        if self.sender[channel].queued() >= MAX_TOGETHER {
            return self.dispatch(channel, token, false);
        }
        self.endpoints[id].fast = None;
        self.peers[peer]
            .scheduler
            .add(Turn::Send(channel), Wait::Room);
        self.agenda.again.push(peer);
        self.agenda.unsent.push(peer);
        self.rouse_for_work();
        Started::Pending(Ticket::Channel(channel))
    }

    /// Whether an RDMA device carries an endpoint's main lane.
    pub fn has_device(&self, id: EndpointId) -> bool {
        let channel = self.endpoints.get(id).and_then(|it| it.channel());
        let route = channel.and_then(|it| self.sender.get(it)?.route());
        let lane = route.and_then(|(peer, _)| self.peers.get(peer)?.main.capabilities());
        lane.is_some_and(|it| it.has_rdma)
    }

    /// An open endpoint's peer, if that is connected, and whether it is reached through memory.
    fn connected_peer(&self, id: EndpointId) -> Option<(PeerId, bool)> {
        let State::Open(channel) = self.endpoints.get(id)?.state else {
            return None;
        };
        let (peer, _) = self.sender[channel].route()?;
        let capabilities = self.peers.get(peer)?.main.capabilities()?;
        Some((peer, capabilities.is_memory))
    }

    /// Does a one-sided operation only if that needs no waiting, and otherwise fails with
    /// `NoResource`. No event carries the token.
    pub fn access_now(
        &mut self,
        id: EndpointId,
        kind: RmaKind,
        address: u64,
        key: Arc<RemoteKey>,
        token: Token,
    ) -> Result {
        let rma = Rma::new(kind, address, key, Some(token)).immediate();
        let channel = self
            .post_access(id, rma)
            .inspect_err(|_| _ = self.settle())?;
        match channel {
            Some(channel) => self.finish_now(channel, token),
            None => Ok(_ = self.settle()),
        }
    }

    /// Returns the operation's channel, unless it is empty and so is over.
    fn post_access(&mut self, id: EndpointId, rma: Rma) -> Result<Option<SendId>> {
        let (address, len) = (rma.address, rma.kind.len());
        rma.key.check(address, len, rma.kind.needs())?;
        if matches!(rma.kind, RmaKind::Atomic(..)) && !address.is_multiple_of(len as u64) {
            log::error!("an atomic's address, {address:#x}, must be a multiple of its size");
            return Err(Error::InvalidParam);
        }
        let id = self.channel_for(id)?;
        if len == 0 {
            return Ok(None);
        }
        let (channel, epoch) = self.sender.prepare(id);
        let peer = channel
            .route()
            .and_then(|(peer, _)| self.peers.get_mut(peer));
        let mut path = peer.map(|peer| {
            PeerPath::new(
                peer,
                &self.net,
                &self.limits,
                &self.stats,
                &mut self.device,
                false,
            )
        });
        channel.post_access(rma, epoch, path.as_mut());
        Ok(Some(id))
    }

    /// Ends an operation early if it can be. Returns its completion if that is now, with no event.
    pub fn cancel(&mut self, token: Token, ticket: Ticket) -> Option<Completion> {
        let events = &mut self.effects.events;
        match ticket {
            // Only a posted receive is sure to have no earlier event that must come first.
            Ticket::Posted {
                tag,
                mask,
                sequence,
            } => {
                let cancelled = self.receiver.tags.cancel(tag, mask, sequence);
                if cancelled.is_some() {
                    return Some(Completion::of(Err(Error::Canceled)));
                }
            }
            Ticket::Stream(endpoint) => self.receiver.streams.cancel(endpoint, token, events),
            Ticket::WorkerFlush => events.cancel_group(token),
            Ticket::Channel(id) => self.cancel_posted(id, token),
            Ticket::Committed => {}
        }
        match self.conclude_last(token, ticket) {
            Started::Done(completion) => Some(completion),
            Started::Pending(_) => None,
        }
    }

    fn cancel_posted(&mut self, id: SendId, token: Token) {
        let peer = self
            .sender
            .get(id)
            .and_then(SendChannel::route)
            .and_then(|it| self.peers.get(it.0));
        let is_to_self = peer.is_some_and(|it| it.identity.uid == self.net.address().uid);
        let failed_reads = self.failed_reads();
        self.with_recall(id, |channel, events, recall| {
            channel.cancel(token, is_to_self, events, recall)
        });
        // It can neither be taken back nor go on from a copy.
        if self.failed_reads() != failed_reads {
            self.abort_channel(id, Error::Io, true);
        }
    }

    /// Gives `action` a channel, and the means to free the program's memory from its frames.
    pub(super) fn with_recall<T>(
        &mut self,
        id: SendId,
        action: impl FnOnce(
            &mut SendChannel,
            &mut Events,
            &mut dyn FnMut(&dyn Fn(Part) -> bool, bool) -> Recalled,
        ) -> T,
    ) -> Option<T> {
        let channel = self.sender.get_mut(id)?;
        let peer_id = channel.route().map(|(peer, _)| peer).unwrap_or_default();
        let mut peer = self.peers.get_mut(peer_id);
        let mut recall = |picks: &dyn Fn(Part) -> bool, revokes: bool| {
            let Some(peer) = &mut peer else {
                return Recalled::NotFound;
            };
            let picks = |receipt: Receipt| receipt.channel == id && picks(receipt.part);
            let replace = |receipt: Receipt| match receipt.part {
                Part::Piece(_) | Part::Stripe(_) => Some(receipt),
                _ => Some(Receipt {
                    part: Part::Plain,
                    ..receipt
                }),
            };
            if revokes {
                peer.revoke();
            }
            match peer.recall(picks, |part| matches!(part, Part::Only(_)), replace) {
                Recall {
                    has_failed: true, ..
                } => Recalled::NoMemory,
                Recall {
                    has_copied: true, ..
                } => Recalled::Copied,
                Recall { parts, .. } if parts.is_empty() => Recalled::NotFound,
                _ => Recalled::Withdrawn,
            }
        };
        let result = action(channel, &mut self.effects.events, &mut recall);
        self.agenda.channels.push(id);
        self.agenda.peers.push(peer_id);
        Some(result)
    }
}

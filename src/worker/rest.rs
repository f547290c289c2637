//! Letting go of quiet peers, once a worker has more than it should keep.
//!
//! An endpoint *rests* by closing its channel while it stays the program's. It is then only an address,
//! and its next operation dials again. When both sides' endpoints rest, the lanes go as after any close.

use std::time::Duration;

use super::Worker;
use super::agenda::Timer;
use crate::endpoint::{Owner, Pairing, PeerId, SendId, State};
use crate::peer;
use crate::proto::wire::{self, Kind};
use crate::transport::Network;
use crate::transport::frame::Header;

/// A connected peer takes about 4 KiB, and an endpoint that rests a tenth of that.
pub const MOST_PEERS: usize = 8192;
/// New peers are gathered for so long, and then twice as many old ones are asked to rest.
const DELAY: Duration = Duration::from_millis(1);

impl<N: Network> Worker<N> {
    /// Follows the making of a peer.
    pub(super) fn plan_rest(&mut self) {
        if self.peers.count() > self.limits.sizes.peers {
            self.rests_due += 2;
            self.set_timer(Timer::Rest, DELAY);
        }
    }

    pub(super) fn handle_rest_timer(&mut self) {
        let excess = self.peers.count().saturating_sub(self.limits.sizes.peers);
        for _ in 0..std::mem::take(&mut self.rests_due).min(excess) {
            self.offer_rest();
        }
    }

    /// Lets go of the peer whose turn it is, if nothing ties the two together. Only a simulation has
    /// reason to call it.
    pub fn rest_a_peer(&mut self) {
        self.offer_rest();
        self.settle();
    }

    fn offer_rest(&mut self) {
        if let Some(id) = self.peers.next_in_turn().filter(|&it| self.can_rest(it)) {
            // This comes first, since the peer rests only while it has no answer under way.
            self.peers[id].main.push(Header::new(Kind::Rest, []).into());
            self.rest_channels(id);
        }
    }

    pub(super) fn handle_rest(&mut self, id: PeerId) {
        if self.can_rest(id) {
            self.rest_channels(id);
        }
    }

    /// Whether all that we have sent a peer is there, and all our channels to it may rest.
    fn can_rest(&mut self, id: PeerId) -> bool {
        // With a second entry, a later channel might take other lanes and pass this one's frames.
        let is_alone = self.peers.of(self.peers[id].identity.uid).count() == 1;
        let peer = &mut self.peers[id];
        if !is_alone || peer.state() != peer::State::Active || peer.has_output() {
            return false;
        }
        let mark = peer.main.mark();
        peer.main.poll_delivery();
        self.agenda.peers.push(id);
        let (is_delivered, sends) = (
            peer.main.outbox.delivered() >= mark,
            peer.channels.send_ids(),
        );
        is_delivered && sends.iter().all(|&it| self.may_rest(it))
    }

    fn rest_channels(&mut self, id: PeerId) {
        for send in self.peers[id].channels.send_ids() {
            let channel = self.sender.remove(send).expect("it was just seen");
            let (_, number) = channel.route().expect("its peer has it");
            let (endpoint, peer) = (&mut self.endpoints[channel.endpoint()], &mut self.peers[id]);
            (endpoint.state, endpoint.fast) = (State::Idle, None);
            let close = Header::new(Kind::Close, []).with_flags(wire::RESTS);
            peer.main.push(close.with_channel(number).into());
            peer.channels.rest_send(number);
            log::debug!(
                "endpoint {}: idle again: it rests",
                channel.endpoint().index()
            );
            self.show_endpoint(channel.endpoint());
            self.forget_imports(id);
        }
    }

    /// Whether neither program could tell that a channel has gone.
    fn may_rest(&self, id: SendId) -> bool {
        let channel = &self.sender[id];
        let is_quiet = channel.is_flushed() && !channel.has_work() && !channel.has_flush();
        let endpoint = self.endpoints.get(channel.endpoint());
        is_quiet
            && !self.receiver.streams.is_awaited(channel.endpoint())
            && endpoint.is_some_and(|it| {
                (it.state, it.owner) == (State::Open(id), Owner::Program)
                    && matches!(it.pairing(), Pairing::Ordinal(_))
                    && !it.is_tied.get()
            })
    }
}

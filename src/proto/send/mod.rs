//! The origin of a channel: one endpoint's operations, in one queue, whichever way each then goes.

mod access;
mod channel;
mod message;
mod offer;
mod path;
mod rma;
mod stripes;

use std::ops::{Index, IndexMut};

use slotmap::SlotMap;

pub use self::access::{LONGEST_BATCHED, MAX_TOGETHER};
pub use self::channel::{Ending, Phase, Polled, SendChannel};
pub use self::message::{Envelope, Message, Source};
pub use self::offer::{OfferId, PACKED_PIECE};
pub use self::path::{DEVICE_LANE, Guards, Parts, Path, Recalled, Wait, Way};
pub use self::rma::{Rma, RmaKind, store_word};
use super::{Events, Token};
use crate::endpoint::{EndpointId, Pairing, SendId};

/// All of a worker's sending ends.
#[derive(Default)]
pub struct Sender {
    /// They are boxed, since a table of large entries wastes much when it doubles.
    channels: SlotMap<SendId, Box<SendChannel>>,
    /// Counts fences. An operation does not overtake one of an earlier epoch.
    epoch: u64,
    /// Channels that a worker's flush must visit. Some may have ended.
    unflushed: Vec<SendId>,
}

impl Sender {
    /// Makes the channel of an endpoint. `partner` names the endpoint that it pairs with.
    pub fn open(&mut self, endpoint: EndpointId, partner: Pairing) -> SendId {
        let epoch = self.epoch;
        self.channels
            .insert_with_key(|id| Box::new(SendChannel::new(id, endpoint, partner, epoch)))
    }

    pub fn remove(&mut self, id: SendId) -> Option<Box<SendChannel>> {
        self.channels.remove(id)
    }

    #[inline]
    pub fn get(&self, id: SendId) -> Option<&SendChannel> {
        self.channels.get(id).map(Box::as_ref)
    }

    #[inline]
    pub fn get_mut(&mut self, id: SendId) -> Option<&mut SendChannel> {
        self.channels.get_mut(id).map(Box::as_mut)
    }

    pub fn ids(&self) -> Vec<SendId> {
        self.channels.keys().collect()
    }

    pub fn count(&self) -> usize {
        self.channels.len()
    }

    pub fn fence(&mut self) {
        self.epoch += 1;
    }

    /// The channel on which to post an operation, and the operation's epoch.
    #[inline]
    pub fn prepare(&mut self, id: SendId) -> (&mut SendChannel, u64) {
        if self.channels[id].mark_unflushed() {
            if self.unflushed.len() > 2 * self.channels.len() {
                self.unflushed.retain(|&id| self.channels.contains_key(id));
            }
            self.unflushed.push(id);
        }
        (&mut self.channels[id], self.epoch)
    }

    /// Whether a worker's flush has nothing to wait for.
    pub fn all_are_flushed(&mut self) -> bool {
        let channels = &mut self.channels;
        self.unflushed
            .retain(|&id| channels.get_mut(id).is_some_and(|it| !it.mark_if_flushed()));
        self.unflushed.is_empty()
    }

    /// Flushes the channels that `all_are_flushed` found wanting, and returns them.
    pub fn flush_all(&mut self, token: Token, events: &mut Events) -> Vec<SendId> {
        let waiter = events.group(token, self.unflushed.len());
        for &id in &self.unflushed {
            self.channels[id].post_flush(waiter);
        }
        self.unflushed.clone()
    }
}

impl Index<SendId> for Sender {
    type Output = SendChannel;

    #[inline]
    fn index(&self, id: SendId) -> &SendChannel {
        &self.channels[id]
    }
}

impl IndexMut<SendId> for Sender {
    #[inline]
    fn index_mut(&mut self, id: SendId) -> &mut SendChannel {
        &mut self.channels[id]
    }
}

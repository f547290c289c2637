//! The numbers of the channels between us and one peer.

use rustc_hash::FxHashMap;

use crate::endpoint::{RecvId, SendId};
use crate::error::{Error, Result};
use crate::transport::frame::MAX_FIELD;

#[derive(Default)]
pub struct Channels {
    sends: FxHashMap<u32, SendId>,
    /// One that we have refused stays, with a null id, until the peer ends it.
    recvs: FxHashMap<u32, RecvId>,
    /// How many each side has opened in all.
    opened: u64,
    accepted: u64,
    /// How many `Close` and `Abort` frames the peer has yet to answer.
    unanswered: usize,
    has_numbered: bool,
    /// One of those may be of a channel that rests.
    has_rested: bool,
}

impl Channels {
    /// Numbers a new channel of ours. `last` is the worker's last number, so that a late answer from
    /// one peer cannot be taken for another's.
    pub fn add_send(&mut self, id: SendId, last: &mut u32) -> Result<u32> {
        if self.sends.len() > MAX_FIELD as usize / 2 {
            return Err(Error::ExceedsLimit);
        }
        loop {
            *last = *last % MAX_FIELD + 1;
            if *self.sends.entry(*last).or_insert(id) == id {
                (self.opened, self.has_numbered) = (self.opened + 1, true);
                return Ok(*last);
            }
        }
    }

    /// Frees a number. Unless its channel `was_opened`, the peer never hears of it.
    pub fn remove_send(&mut self, number: u32, was_opened: bool) {
        self.sends.remove(&number);
        self.opened -= u64::from(!was_opened);
    }

    /// Frees the number of a channel whose `Close` says that it rests.
    pub fn rest_send(&mut self, number: u32) {
        self.remove_send(number, true);
        self.expect_answer();
        self.has_rested = true;
    }

    /// Whether the peer may not have read all that such a channel has sent.
    pub fn has_rested(&self) -> bool {
        self.has_rested
    }

    /// The channel of ours with this number. It is null if that has ended.
    #[inline]
    pub fn send(&self, number: u32) -> SendId {
        self.sends.get(&number).copied().unwrap_or_default()
    }

    pub fn add_recv(&mut self, number: u32, id: RecvId) -> Result {
        self.accepted += 1;
        self.recvs
            .insert(number, id)
            .map_or(Ok(()), |_| Err(Error::Io))
    }

    pub fn refuse_recv(&mut self, number: u32) {
        self.recvs.insert(number, RecvId::default());
    }

    pub fn remove_recv(&mut self, number: u32) -> Result<RecvId> {
        self.recvs.remove(&number).ok_or(Error::Io)
    }

    /// The peer's channel with this number. It is null if that has ended.
    #[inline]
    pub fn recv(&self, number: u32) -> RecvId {
        self.recvs.get(&number).copied().unwrap_or_default()
    }

    pub fn expect_answer(&mut self) {
        self.unanswered += 1;
    }

    pub fn note_answer(&mut self) -> Result {
        self.unanswered = self.unanswered.checked_sub(1).ok_or(Error::Io)?;
        self.has_rested &= self.unanswered > 0;
        Ok(())
    }

    /// Whether there has ever been a channel. A peer's hello comes a moment before its first.
    pub fn was_used(&self) -> bool {
        self.has_numbered || self.accepted > 0
    }

    pub fn opened(&self) -> u64 {
        self.opened
    }

    pub fn accepted(&self) -> u64 {
        self.accepted
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.sends.is_empty() && self.recvs.is_empty() && self.unanswered == 0
    }

    /// Whether nothing is left but one unanswered close, and at most so many of the peer's channels.
    pub fn is_winding_down(&self, recvs: usize) -> bool {
        self.sends.is_empty() && self.recvs.len() <= recvs && self.unanswered <= 1
    }

    /// In the order of their making, as far as numbers tell it.
    pub fn send_ids(&self) -> Vec<SendId> {
        sorted(&self.sends)
    }

    pub fn recv_ids(&self) -> Vec<RecvId> {
        sorted(&self.recvs)
    }
}

fn sorted<T: Copy + Ord>(map: &FxHashMap<u32, T>) -> Vec<T> {
    let mut entries: Vec<_> = map.iter().collect();
    entries.sort_unstable();
    entries.into_iter().map(|(_, &id)| id).collect()
}

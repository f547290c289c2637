//! A worker's peers.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use slotmap::SlotMap;
use smallvec::SmallVec;

use super::{Peer, State};
use crate::endpoint::{PeerId, SendId};
use crate::error::Result;

/// How many ended sessions are remembered.
const TOMBSTONES: usize = 1024;

/// A peer that has ended. If it missed our welcome it may send its frames again, after another hello
/// of its own or in answer to one of ours, and they must not be applied twice.
struct Tombstone {
    uid: u64,
    /// `None` if we had dialed it, and never heard from it.
    session: Option<u64>,
    has_said_bye: bool,
}

/// One remote worker normally has one entry. It has more while one is on its way out.
#[derive(Default)]
pub struct Peers {
    /// Boxed, since a table that grows leaves its old pages behind.
    all: SlotMap<PeerId, Box<Peer>>,
    by_uid: FxHashMap<u64, SmallVec<[PeerId; 2]>>,
    /// The latest first.
    tombstones: VecDeque<Tombstone>,
    last_channel: u32,
    /// In the order in which they are offered a rest. Some may have ended.
    turns: VecDeque<PeerId>,
}

impl Peers {
    pub fn add(&mut self, peer: Peer) -> PeerId {
        let uid = peer.identity.uid;
        let id = self.all.insert(Box::new(peer));
        self.by_uid.entry(uid).or_default().push(id);
        if self.turns.len() > 2 * self.all.len() {
            self.turns.retain(|&it| self.all.contains_key(it));
        }
        self.turns.push_back(id);
        id
    }

    pub fn remove(&mut self, id: PeerId, has_said_bye: bool) -> Option<Peer> {
        let peer = self.all.remove(id)?;
        let uid = peer.identity.uid;
        let others = self.by_uid.entry(uid).or_default();
        others.retain(|other| *other != id);
        if others.is_empty() {
            self.by_uid.remove(&uid);
        }
        let session = peer.identity.partner;
        if session.is_some() || !peer.main.is_fresh() {
            self.tombstones.truncate(TOMBSTONES - 1);
            self.tombstones.push_front(Tombstone {
                uid,
                session,
                has_said_bye,
            });
        }
        Some(*peer)
    }

    /// The entries of one remote worker, oldest first.
    pub fn of(&self, uid: u64) -> impl Iterator<Item = (PeerId, &Peer)> {
        let ids = self.by_uid.get(&uid).into_iter().flatten();
        ids.map(|&id| (id, &self[id]))
    }

    /// The entry on which a new channel to a worker goes, if there is one.
    pub fn active(&self, uid: u64) -> Option<PeerId> {
        let mut entries = self.of(uid);
        Some(entries.find(|it| it.1.state() == State::Active)?.0)
    }

    /// The entry that a new channel must take, so as not to pass the frames of one that rests.
    pub fn with_rested(&self, uid: u64) -> Option<PeerId> {
        Some(self.of(uid).find(|it| it.1.channels.has_rested())?.0)
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// Each peer in turn, from the oldest.
    pub fn next_in_turn(&mut self) -> Option<PeerId> {
        let id =
            std::iter::from_fn(|| self.turns.pop_front()).find(|&it| self.all.contains_key(it))?;
        self.turns.push_back(id);
        Some(id)
    }

    pub fn has_buried(&self, session: u64) -> bool {
        self.tombstones.iter().any(|it| it.session == Some(session))
    }

    /// Whether this worker may still count on an entry of ours that has failed.
    pub fn has_lost(&self, uid: u64) -> bool {
        let is_lost = |it: &Tombstone| it.uid == uid && !it.has_said_bye;
        self.of(uid).any(|it| it.1.has_failed()) || self.tombstones.iter().any(is_lost)
    }

    /// Gives a channel its number with a peer.
    pub fn number_channel(&mut self, id: PeerId, channel: SendId) -> Result<u32> {
        self.all[id]
            .channels
            .add_send(channel, &mut self.last_channel)
    }

    #[inline(always)]
    pub fn get(&self, id: PeerId) -> Option<&Peer> {
        self.all.get(id).map(|it| &**it)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.all.get_mut(id).map(|it| &mut **it)
    }

    pub fn ids(&self) -> Vec<PeerId> {
        self.all.keys().collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Peer> {
        self.all.values().map(|it| &**it)
    }
}

impl Index<PeerId> for Peers {
    type Output = Peer;

    #[inline(always)]
    fn index(&self, id: PeerId) -> &Peer {
        &self.all[id]
    }
}

impl IndexMut<PeerId> for Peers {
    #[inline(always)]
    fn index_mut(&mut self, id: PeerId) -> &mut Peer {
        &mut self.all[id]
    }
}

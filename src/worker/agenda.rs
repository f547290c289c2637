//! What a worker has to attend to: before its call returns, in the next progress call, and later.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashMap;
use slotmap::{Key, KeyData, SecondaryMap};

use super::client::CallId;
use crate::endpoint::{EndpointId, PeerId, SendId};
use crate::proto::RequestId;
use crate::transport::{Notice, Token};

/// Keys in the order of their coming, each once. What they name may have ended.
pub struct WorkList<K: Key> {
    order: VecDeque<K>,
    listed: SecondaryMap<K, ()>,
}

impl<K: Key> Default for WorkList<K> {
    fn default() -> Self {
        Self {
            order: VecDeque::new(),
            listed: SecondaryMap::new(),
        }
    }
}

impl<K: Key> WorkList<K> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.order.len()
    }

    #[inline]
    pub fn push(&mut self, key: K) {
        if !key.is_null() && self.listed.insert(key, ()).is_none() {
            self.order.push_back(key);
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<K> {
        let key = self.order.pop_front()?;
        self.listed.remove(key);
        Some(key)
    }

    #[inline]
    pub fn remove(&mut self, key: K) {
        if !self.is_empty() && self.listed.remove(key).is_some() {
            self.order.retain(|&other| other != key);
        }
    }
}

/// What a transport's token stands for. The top byte of a key's index tells which.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    Lane(PeerId, u8),
    Accepted(RequestId),
    Call(CallId),
}

const TAG_SHIFT: u32 = 24;
const ACCEPTED: u8 = 255;
const CALL: u8 = 254;

impl Source {
    pub fn token(self) -> Token {
        let (key, tag) = match self {
            Self::Lane(id, lane) => (id.data(), lane),
            Self::Accepted(id) => (id.data(), ACCEPTED),
            Self::Call(id) => (id.data(), CALL),
        };
        key.as_ffi() | u64::from(tag) << TAG_SHIFT
    }

    #[inline(always)]
    pub fn of(token: Token) -> Self {
        let key = KeyData::from_ffi(token & !(0xff << TAG_SHIFT));
        match (token >> TAG_SHIFT) as u8 {
            ACCEPTED => Self::Accepted(key.into()),
            CALL => Self::Call(key.into()),
            lane => Self::Lane(key.into(), lane),
        }
    }
}

/// Something to do at a set time. A count is that of the naps so far, which unlike a deadline
/// cannot run out while the process is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Timer {
    /// Dial on, and look for deliveries.
    Lanes(PeerId),
    /// A lane lacks frames that another connection should bring.
    Gap(PeerId, u8, u8),
    Grant(PeerId),
    /// A close stops waiting for its peer's lanes to go.
    Linger(PeerId),
    Watch(EndpointId),
    /// There are too many peers.
    Rest,
    /// Look at the device memory that peers have mapped.
    Loans,
    /// For letting go of registered device memory that has been freed.
    Registry,
    /// A server has left its client's socket, and its channel has not come.
    Call(CallId, u8),
}

#[derive(Default)]
pub struct Agenda {
    pub notices: Vec<Notice>,
    /// Channels and peers that may have something to start, write or finish before this call ends.
    pub channels: WorkList<SendId>,
    pub peers: WorkList<PeerId>,
    /// Peers to visit in the next progress call, though no notice may name them.
    pub again: WorkList<PeerId>,
    /// Peers to bury then.
    pub failed: Vec<PeerId>,
    /// Peers that wait for a delivery, of which no notice tells.
    pub polled: WorkList<PeerId>,
    /// Peers with frames that would not leave without a further call.
    pub unsent: WorkList<PeerId>,
    timers: BTreeSet<(Duration, Timer)>,
    deadlines: FxHashMap<Timer, Duration>,
    /// Counts progress calls.
    turn: u32,
}

impl Agenda {
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        !(self.notices.is_empty() && self.again.is_empty() && self.failed.is_empty())
    }

    #[inline(always)]
    pub fn turn(&self) -> u32 {
        self.turn
    }

    #[inline(always)]
    pub fn turn_mut(&mut self) -> &mut u32 {
        &mut self.turn
    }

    #[inline(always)]
    pub fn next_turn(&mut self) {
        self.turn = self.turn.wrapping_add(1);
    }

    pub fn has_timer(&self, timer: Timer) -> bool {
        self.deadlines.contains_key(&timer)
    }

    /// Sets a timer, unless it is set to run out sooner. Says whether it did.
    pub fn set_timer(&mut self, timer: Timer, due: Duration) -> bool {
        let is_sooner = self.deadlines.get(&timer).is_none_or(|&set| due < set);
        if is_sooner {
            self.cancel_timer(timer);
            self.deadlines.insert(timer, due);
            self.timers.insert((due, timer));
        }
        is_sooner
    }

    pub fn cancel_timer(&mut self, timer: Timer) {
        if let Some(due) = self.deadlines.remove(&timer) {
            self.timers.remove(&(due, timer));
        }
    }

    pub fn take_timers(&mut self, now: Duration) -> Vec<Timer> {
        let due = self.timers.iter().take_while(|it| it.0 <= now);
        let due: Vec<_> = due.map(|&(_, timer)| timer).collect();
        due.iter().for_each(|&timer| self.cancel_timer(timer));
        due
    }

    pub fn next_timer(&self) -> Option<Duration> {
        self.timers.first().map(|&(due, _)| due)
    }
}

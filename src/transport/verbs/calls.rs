//! The control thread's record of each connection, and when each needs it next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Weak;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::buffers::Lease;
use super::message::{Body, Id};
use super::route::Locator;
use super::station::{End, Station};
use crate::sys::verbs::Destination;

/// A message is repeated after this long, then twice as long each time up to a second.
pub const FIRST_REPEAT: Duration = Duration::from_millis(50);
pub const LAST_REPEAT: Duration = Duration::from_secs(1);
/// How long a message is repeated if there is something else to try, or nothing to lose.
pub const SHORT_PATIENCE: Duration = Duration::from_secs(3);

pub enum Stage {
    /// With the queue pair that was offered, unless datagrams were.
    Dialing(Option<Box<End>>),
    HalfOpen,
    Open,
    Closing,
}

/// A message that awaits an answer.
pub struct Unanswered {
    pub body: Body,
    pub pause: Duration,
    /// What is left of the time for it. Only pauses count, so our own delays are not the peer's.
    pub patience: Duration,
}

/// One end of a connection.
pub struct Call {
    pub station: Weak<Station>,
    pub owner: u64,
    pub port: usize,
    pub to: Locator,
    pub destination: Destination,
    /// The peer's uid, and whether it is on this host.
    pub peer: u64,
    pub is_local: bool,
    pub stage: Stage,
    pub role: Role,
    pub lease: Weak<Lease>,
    pub unanswered: Option<Box<Unanswered>>,
    /// When to repeat that message, and to check a local peer.
    pub due: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// With its last promotion, which may have ended.
    Connection(Option<Id>),
    Promotion,
}

#[derive(Default)]
pub struct Calls {
    all: FxHashMap<Id, Call>,
    /// An entry counts only while its call has the same time.
    timers: BinaryHeap<Reverse<(Duration, Id)>>,
    half_open: usize,
}

impl Calls {
    pub fn get(&self, id: Id) -> Option<&Call> {
        self.all.get(&id)
    }

    /// Not for changing the stage, which takes `remove` and `insert`.
    pub fn get_mut(&mut self, id: Id) -> Option<&mut Call> {
        self.all.get_mut(&id)
    }

    pub fn half_open(&self) -> usize {
        self.half_open
    }

    pub fn insert(&mut self, id: Id, call: Call) {
        self.half_open += usize::from(matches!(call.stage, Stage::HalfOpen));
        self.all.insert(id, call);
    }

    pub fn remove(&mut self, id: Id) -> Option<Call> {
        let call = self.all.remove(&id)?;
        self.half_open -= usize::from(matches!(call.stage, Stage::HalfOpen));
        Some(call)
    }

    pub fn ids(&self, filter: impl Fn(&Call) -> bool) -> Vec<Id> {
        self.all
            .iter()
            .filter(|it| filter(it.1))
            .map(|it| *it.0)
            .collect()
    }

    pub fn set_timer(&mut self, id: Id, due: Duration) {
        if let Some(call) = self.all.get_mut(&id) {
            call.due = Some(due);
            self.timers.push(Reverse((due, id)));
        }
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.timers.peek().map(|it| it.0.0)
    }

    /// A call whose time is no later than `limit`.
    pub fn poll_due(&mut self, limit: Duration) -> Option<Id> {
        while self.next_due()? <= limit {
            let Reverse((due, id)) = self.timers.pop()?;
            let call = self.all.get_mut(&id);
            if call
                .and_then(|it| it.due.take_if(|it| *it == due))
                .is_some()
            {
                return Some(id);
            }
        }
        None
    }
}

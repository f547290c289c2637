//! The channels that wait for one peer's lanes. They take turns, so that none starves another.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use crate::endpoint::{RecvId, SendId};
use crate::proto::send::Wait;

/// A channel that has frames to send. It may have ended since.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Turn {
    Send(SendId),
    Recv(RecvId),
}

#[derive(Default)]
pub struct Scheduler {
    /// Those that wait for room, for credit, and for the delivery of a mark.
    ready: VecDeque<Turn>,
    starved: Vec<Turn>,
    marks: VecDeque<(u64, Turn)>,
    listed: FxHashSet<(Turn, Wait)>,
    /// Channels whose queued operations wait for an answer or a delivery, as behind a fence.
    stalled: FxHashSet<SendId>,
    /// Counts the bytes given to striping lanes, each weighted by its slowness.
    pub stripe_clock: u64,
}

impl Scheduler {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.listed.is_empty()
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        !self.ready.is_empty() || self.awaits_input()
    }

    #[inline]
    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    pub fn is_starved(&self) -> bool {
        !self.starved.is_empty()
    }

    /// Whether something that was posted cannot leave until the lanes are read.
    #[inline]
    pub fn awaits_input(&self) -> bool {
        !(self.starved.is_empty() && self.stalled.is_empty())
    }

    /// Says whether that is a change.
    #[inline]
    pub fn set_stalled(&mut self, id: SendId, is_stalled: bool) -> bool {
        match is_stalled {
            true => self.stalled.insert(id),
            false => !self.stalled.is_empty() && self.stalled.remove(&id),
        }
    }

    #[inline]
    pub fn awaits_delivery(&self) -> bool {
        !self.marks.is_empty()
    }

    /// Says whether the channel was not waiting for that already.
    pub fn add(&mut self, turn: Turn, wait: Wait) -> bool {
        if matches!(wait, Wait::Answer | Wait::Fault) || !self.listed.insert((turn, wait)) {
            return false;
        }
        match wait {
            Wait::Room => self.ready.push_back(turn),
            Wait::Credit => self.starved.push(turn),
            Wait::Delivery(mark) => {
                let place = self.marks.partition_point(|it| it.0 <= mark);
                self.marks.insert(place, (mark, turn));
            }
            Wait::Answer | Wait::Fault => {}
        }
        true
    }

    pub fn poll_ready(&mut self) -> Option<Turn> {
        let turn = self.ready.pop_front()?;
        self.listed.remove(&(turn, Wait::Room));
        Some(turn)
    }

    /// Credit has come. The first to have had some goes last, since it may well take all again.
    pub fn feed_starved(&mut self) {
        let mut starved = std::mem::take(&mut self.starved);
        let first = starved.len().min(1);
        starved.rotate_left(first);
        for turn in starved {
            self.listed.remove(&(turn, Wait::Credit));
            self.add(turn, Wait::Room);
        }
    }

    /// A channel whose mark is at most `delivered`.
    pub fn poll_delivered(&mut self, delivered: u64) -> Option<Turn> {
        let (mark, turn) = self.marks.pop_front_if(|it| it.0 <= delivered)?;
        self.listed.remove(&(turn, Wait::Delivery(mark)));
        Some(turn)
    }
}

//! Flush.
//!
//! A flush takes a place in each queue in turn: behind the one-sided operations that are held, then
//! behind those that connections are running, then in the outbox. So it cannot overtake anything,
//! whatever is still connecting. It asks the peer only if the peer has frames to serve.

use super::outbox::{Frame, Then};
use super::rma::Awaited;
use super::wire::{Header, Kind};
use super::{Held, Protocol, Token};
use crate::endpoint::ChannelId;
use crate::error::{Error, Result};

slotmap::new_key_type! {
    pub struct GroupId;
}

/// Who waits for a channel's flush.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiter {
    Request(Token),
    Group(GroupId),
    Nobody,
}

/// A worker's flush.
pub(super) struct Group {
    token: Token,
    channels: usize,
    result: Result,
}

impl Protocol {
    /// Counts an operation on a channel, which a worker flush must then visit.
    #[inline]
    pub fn note_posted(&mut self, id: ChannelId) {
        let channel = &mut self.channels[id];
        channel.posted += 1;
        if !std::mem::replace(&mut channel.is_unflushed, true) {
            if self.unflushed.len() > 2 * self.channels.len() {
                self.unflushed.retain(|&id| self.channels.contains_key(id));
            }
            self.unflushed.push(id);
        }
    }

    /// Whether a flush has nothing to wait for on a channel whose link is flowing.
    #[inline]
    pub fn is_flushed(&self, id: ChannelId) -> bool {
        let channel = &self.channels[id];
        channel.rma.is_idle()
            && channel.main.outbox.is_empty()
            && channel.held.is_empty()
            && channel.rma.fault.is_ok()
    }

    pub fn flush(&mut self, id: ChannelId, waiter: Waiter) {
        if let Some(channel) = self.touch(id) {
            channel.rma.held.push_back(Held::Flush(waiter));
        }
    }

    /// Whether a worker flush has nothing to wait for.
    pub fn all_are_flushed(&mut self) -> bool {
        let mut unflushed = std::mem::take(&mut self.unflushed);
        unflushed.retain(|&id| {
            let keep = self.channels.contains_key(id) && !self.is_flushed(id);
            if let Some(channel) = self.channels.get_mut(id) {
                channel.is_unflushed = keep;
            }
            keep
        });
        self.unflushed = unflushed;
        self.unflushed.is_empty()
    }

    pub fn flush_all(&mut self, token: Token) {
        if self.all_are_flushed() {
            return self.complete(token, Ok(()));
        }
        let group = self.groups.insert(Group {
            token,
            channels: self.unflushed.len(),
            result: Ok(()),
        });
        for id in self.unflushed.clone() {
            self.flush(id, Waiter::Group(group));
        }
    }

    /// A flush has reached the front of the held operations.
    pub fn flush_released(&mut self, id: ChannelId, waiter: Waiter) {
        let queue = &mut self.channels[id].rma;
        queue
            .flushes
            .push_back((queue.direct.last().copied().unwrap_or(0), waiter));
        self.release_flushes(id);
    }

    /// Moves on the flushes whose direct operations have ended.
    pub(super) fn release_flushes(&mut self, id: ChannelId) {
        while let Some(channel) = self.touch(id)
            && let Some(&(last, waiter)) = channel.rma.flushes.front()
            && channel
                .rma
                .direct
                .first()
                .is_none_or(|&oldest| oldest > last)
        {
            channel.rma.flushes.pop_front();
            if channel.rma.frames_are_done() {
                channel.queue_stream(Frame::marker(waiter));
            } else {
                channel.release_stream();
                self.ask_to_flush(id, waiter);
            }
        }
    }

    pub(super) fn ask_to_flush(&mut self, id: ChannelId, waiter: Waiter) {
        let queue = &mut self.channels[id].rma;
        queue.unconfirmed = false;
        queue.awaited.push_back(Awaited::Flush(waiter));
        self.say(id, Header::new(Kind::Flush, []));
    }

    /// A flush has passed everything. It reports the first fault that no other has.
    pub(super) fn flushed(&mut self, id: ChannelId, waiter: Waiter) {
        if waiter != Waiter::Nobody {
            let fault = std::mem::replace(&mut self.channels[id].rma.fault, Ok(()));
            self.end_flush(waiter, fault);
        }
    }

    pub(super) fn end_flush(&mut self, waiter: Waiter, result: Result) {
        match waiter {
            Waiter::Request(token) => self.complete(token, result),
            Waiter::Group(id) => {
                let Some(group) = self.groups.get_mut(id) else {
                    return;
                };
                group.channels -= 1;
                group.result = group.result.and(result);
                if group.channels == 0 {
                    let Group { token, result, .. } = self.groups.remove(id).expect("found above");
                    self.complete(token, result);
                }
            }
            Waiter::Nobody => {}
        }
    }

    pub(super) fn cancel_flush(&mut self, id: ChannelId, token: Token) {
        let channel = &mut self.channels[id];
        let queue = &mut channel.rma;
        let held = queue.held.iter_mut().filter_map(|it| {
            if let Held::Flush(waiter) = it {
                Some(waiter)
            } else {
                None
            }
        });
        let asked = queue.awaited.iter_mut().filter_map(|it| {
            if let Awaited::Flush(waiter) = it {
                Some(waiter)
            } else {
                None
            }
        });
        let frames = channel
            .main
            .outbox
            .iter_mut()
            .map(|(frame, _)| frame)
            .chain(&mut channel.held);
        let marked = frames.filter_map(|it| {
            if let Then::Flush(waiter) = &mut it.then {
                Some(waiter)
            } else {
                None
            }
        });
        let mut waiters = held
            .chain(asked)
            .chain(marked)
            .chain(queue.flushes.iter_mut().map(|it| &mut it.1));
        if let Some(waiter) = waiters.find(|waiter| **waiter == Waiter::Request(token)) {
            *waiter = Waiter::Nobody;
            drop(waiters);
            self.complete(token, Err(Error::Canceled));
        }
    }

    pub(super) fn cancel_worker_flush(&mut self, token: Token) {
        let before = self.groups.len();
        self.groups.retain(|_, group| group.token != token);
        if self.groups.len() < before {
            self.complete(token, Err(Error::Canceled));
        }
    }
}

//! A connection's send queue: what is under way, and which requests have a completion.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use super::cache::explain;
use super::direct::Ending;
use super::message::Terms;
use super::rail::Rail;
use super::station::Pair;
use crate::error::Error;
use crate::sys::verbs::{CHAIN, Payload, Pinned, Region, Verb, Work};

pub const DEPTH: usize = 128;
pub const INLINE: usize = 128;
/// A run of requests that nobody waits for has one completion in this many, to free their slots.
const SIGNAL_EVERY: u64 = 32;

/// A connection's words: its epoch, the peer's, and a place for each request's result.
pub const OWN_EPOCH: usize = 0;
pub const PEER_EPOCH: usize = 8;
const RESULTS: usize = 64;
pub const WORDS: usize = RESULTS + DEPTH * 8;

/// Tells a send's id, which is its place in the sequence, from a receive's.
pub const SEND: u64 = 1 << 63;

/// How far each kind of request may fill the queue, so that none can shut out the one below.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Direct = DEPTH as isize - 32,
    Stream = DEPTH as isize - 8,
    /// Grants of credit, epochs, and repeats of a request that has just ended.
    Upkeep = DEPTH as isize - 2,
}

/// When a request's end must be known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Whenever,
    /// A burst shares completions.
    Soon,
    Now,
}

/// What a request holds until it ends.
#[derive(Default)]
pub struct Held {
    pub buffer: Option<usize>,
    pub _region: Option<Arc<Region>>,
    /// The operation that ends with it.
    pub ending: Option<(u64, Ending)>,
}

impl Held {
    #[inline]
    pub fn ending(ticket: u64, ending: Ending) -> Self {
        Self {
            ending: Some((ticket, ending)),
            ..Self::default()
        }
    }
}

pub struct Sends {
    pub pair: Pair,
    pub words: Pinned,
    pub rail: Rc<Rail>,
    pub peer: Terms,
    /// From the oldest request not known to have ended.
    under_way: VecDeque<Held>,
    /// The last of those, if they wait to share a post.
    batch: Vec<Work<'static>>,
    /// Counts of requests: all, and up to the last that is signalled, and that is waited for.
    pub posted: u64,
    signalled: u64,
    awaited: u64,
    is_starved: bool,
    /// Why nothing more can be posted.
    pub failure: Option<Error>,
}

impl Sends {
    pub fn new(pair: Pair, words: Pinned, rail: Rc<Rail>, peer: Terms) -> Self {
        Self {
            pair,
            words,
            rail,
            peer,
            under_way: VecDeque::new(),
            batch: Vec::new(),
            posted: 0,
            signalled: 0,
            awaited: 0,
            is_starved: false,
            failure: None,
        }
    }

    #[inline]
    pub fn ended(&self) -> u64 {
        self.posted - self.under_way.len() as u64
    }

    /// Whether a completion is sure to come.
    #[inline]
    pub fn expects_completion(&self) -> bool {
        self.signalled > self.ended()
    }

    /// How many requests may be added. If none, a completion or `Rail::starved` will tell of room.
    #[inline]
    pub fn room(&mut self, class: Class) -> usize {
        let shared = match self
            .rail
            .queues
            .max_sends
            .saturating_sub(self.rail.under_way.get())
        {
            0 if class == Class::Upkeep => usize::from(!self.expects_completion()),
            0 => {
                self.starve();
                0
            }
            shared => shared,
        };
        shared.min((class as usize).saturating_sub(self.under_way.len()))
    }

    fn starve(&mut self) {
        if !std::mem::replace(&mut self.is_starved, true) {
            self.rail.starved.borrow_mut().push(self.pair.number);
        }
    }

    /// It has been taken off `Rail::starved`.
    pub fn relieve(&mut self) {
        self.is_starved = false;
    }

    #[inline]
    pub fn take_buffer(&mut self) -> Option<usize> {
        let buffer = self.rail.take_buffer().unwrap_or_else(|error| {
            log::error!(
                "cannot register buffers with {}: {}",
                self.rail.port.name,
                explain(&error)
            );
            self.failure = Some(Error::NoMemory);
            None
        });
        if buffer.is_none() {
            self.starve();
        }
        buffer
    }

    /// Where in `words` the request at this place in the sequence may put eight bytes.
    #[inline]
    pub fn result_at(place: u64) -> usize {
        RESULTS + place as usize % DEPTH * 8
    }

    /// Counts a request as under way. The caller has checked for room, and posts it next.
    #[inline]
    pub fn prepare<'a>(
        &mut self,
        verb: Verb<'a>,
        payload: Payload<'a>,
        held: Held,
        signal: Signal,
    ) -> Work<'a> {
        self.post_batch();
        let signalled = match signal {
            Signal::Now => true,
            Signal::Soon if !self.expects_completion() => true,
            // Requests with no completion may stay counted for long, so they get half of the room.
            _ if self.rail.under_way.get() >= self.rail.queues.max_sends / 2 => true,
            _ => self.posted + 1 - self.signalled >= SIGNAL_EVERY,
        };
        let id = self.add(held);
        if signalled {
            self.signalled = self.posted;
        } else if signal == Signal::Soon {
            self.awaited = self.posted;
        }
        Work {
            id,
            verb,
            payload,
            signalled,
        }
    }

    #[inline]
    fn add(&mut self, held: Held) -> u64 {
        self.under_way.push_back(held);
        self.rail.under_way.set(self.rail.under_way.get() + 1);
        self.posted += 1;
        SEND | (self.posted - 1)
    }

    /// Holds a request back until its batch is full, another request follows, or the worker polls.
    #[inline]
    pub fn add_to_batch(&mut self, verb: Verb<'static>, payload: Payload<'static>, held: Held) {
        if self.batch.is_empty() {
            self.rail.batching.borrow_mut().push(self.pair.number);
        }
        let id = self.add(held);
        self.batch.push(Work {
            id,
            verb,
            payload,
            signalled: false,
        });
        if self.batch.len() == CHAIN {
            self.post_batch();
        }
    }

    /// Posts the requests that are held back, with one completion.
    #[inline]
    pub fn post_batch(&mut self) {
        if let Some(last) = self.batch.last_mut() {
            (last.signalled, self.signalled) = (true, self.posted);
            let mut batch = std::mem::take(&mut self.batch);
            self.post(&batch);
            batch.clear();
            self.batch = batch;
        }
    }

    #[inline]
    pub fn post(&mut self, batch: &[Work<'_>]) {
        if !batch.is_empty()
            && let Err(error) = self.pair.post(batch)
        {
            log::debug!("{} refused a request: {error}", self.rail.port.name);
            self.failure = Some(Error::Unreachable);
        }
    }

    #[inline]
    pub fn post_one(&mut self, verb: Verb<'_>, payload: Payload<'_>, held: Held, signal: Signal) {
        let work = self.prepare(verb, payload, held, signal);
        self.post(&[work]);
    }

    /// Posts an empty write, which the peer's device answers by itself. Its completion shows that
    /// all before it have ended too.
    pub fn post_marker(&mut self) {
        if self.under_way.len() < DEPTH {
            self.post_one(
                Verb::Write(self.peer.words),
                Payload::None,
                Held::default(),
                Signal::Now,
            );
        }
    }

    /// Sees to it that the end of the first `count` requests becomes known.
    #[inline]
    pub fn await_first(&mut self, count: u64) {
        self.awaited = self.awaited.max(count);
        if self.awaited > self.ended() && !self.expects_completion() {
            self.post_marker();
        }
    }

    pub fn has_operations(&self) -> bool {
        self.under_way.iter().any(|it| it.ending.is_some())
    }

    /// Forgets the operations under way, whose owner has gone.
    pub fn abandon(&mut self) {
        self.under_way
            .iter_mut()
            .for_each(|held| held.ending = None);
    }

    /// Takes the oldest request, and its place, if it is among the first `count`. The caller gives
    /// its buffer back.
    #[inline]
    pub fn pop(&mut self, count: u64) -> Option<(u64, Held)> {
        let place = Some(self.ended()).filter(|&it| it < count)?;
        let held = self.under_way.pop_front()?;
        self.rail.under_way.set(self.rail.under_way.get() - 1);
        Some((place, held))
    }
}

//! Large transfers: from a mapping of the sender's allocation, through its bounce buffer, or by
//! cross-memory attach, where the sender is invited to copy a part while the receiver copies the rest.

use std::collections::VecDeque;
use std::time::Duration;

use super::allocation::Share;
use super::assist::{Answer, Assist};
use super::bounce::Fetcher;
use super::exposure::{Source, is_current};
use super::pair::{Pair, Pulling};
use super::table::Table;
use super::verdict::{Verdict, Way};
use crate::error::Error;
use crate::sys::bytes::Reader;
use crate::sys::clock;
use crate::sys::mapping::Mapping;
use crate::sys::span::Dst;
use crate::transport::{Outcome, Step};

/// From this size, a copy is worth sharing with the sender.
pub const SHARED_COPY: usize = 80 << 10;
/// The most that one progress call copies for one connection.
const ROUND: usize = 4 << 20;
/// A round is split in this many shares. The receiver starts with a few more than half, since
/// writing to another core's lines is slower than reading them.
const SHARES: usize = 64;
const FIRST_SHARES: usize = 37;
/// A sender that does not come is busy, and is not asked for a while, since a split costs a call.
/// That doubles each time, up to so many rounds.
const LONGEST_BACKOFF: u8 = 63;
/// Mappings kept of the peer's allocations.
const MAPPINGS: usize = 16;

/// Rounds are timed apart by size: from `SHARED_COPY`, 256 KiB, 1 MiB and `ROUND`.
const SIZES: usize = 4;

fn size_of_round(len: usize) -> usize {
    (len.ilog2() - SHARED_COPY.ilog2()) as usize / 2
}

struct Pull {
    /// What is left.
    into: Dst<'static>,
    address: u64,
    epoch: u64,
    /// It is shared only if we have mapped it.
    source: Source,
}

/// The part of a pull that is copied at one time.
#[derive(Clone, Copy)]
struct Round {
    /// The sender was invited to copy from `middle` to `end`.
    middle: usize,
    end: usize,
    /// Whether our own part succeeded.
    ok: bool,
    /// When it began and which way it went, if it could have been bounced.
    timing: Option<(Duration, Way)>,
}

/// For a connection whose peer has listed data.
#[derive(Default)]
struct Bouncing {
    /// Set at the first bounced copy. `None` if the peer's buffer could not be mapped.
    fetcher: Option<Option<Fetcher>>,
    verdicts: [Verdict; SIZES],
}

/// The receiving side of one connection's transfers.
#[derive(Default)]
pub struct Puller {
    /// With their tickets.
    queue: VecDeque<(u64, Pull)>,
    /// While the sender copies its part.
    round: Option<Round>,
    bouncing: Option<Box<Bouncing>>,
    assist: Assist,
    /// The tickets of cancelled pulls that are yet to be reported.
    cancelled: Vec<u64>,
    /// Most recently used first. `None` remembers that mapping failed.
    mappings: Vec<(u64, Option<Mapping>)>,
    /// Shares beyond the first, so that both sides finish together.
    bias: i8,
    /// Rounds left before the sender is invited again, and how many there were.
    backoff: u8,
    last_backoff: u8,
}

impl Puller {
    pub fn start(
        &mut self,
        pair: &Pair,
        ticket: u64,
        into: Dst<'static>,
        exposure: &[u8],
        offset: usize,
    ) -> Step {
        let Some(pull) = self.plan(pair, into, exposure, offset) else {
            return Step::Refused;
        };
        if let Some(copied) = self.copy_at_once(pair, &pull) {
            return if copied { Step::Done } else { Step::Refused };
        }
        self.queue.push_back((ticket, pull));
        self.publish_state(pair);
        Step::Started
    }

    #[inline(always)]
    fn plan(
        &mut self,
        pair: &Pair,
        into: Dst<'static>,
        exposure: &[u8],
        offset: usize,
    ) -> Option<Pull> {
        let mut exposure = Reader(exposure);
        let (address, epoch) = (exposure.u64()?.wrapping_add(offset as u64), exposure.u64()?);
        let source = match Source::parse(&mut exposure) {
            Source::Shared(share) if self.mapping(&share).is_none() => Source::Private(None),
            source => source,
        };
        (matches!(source, Source::Shared(_)) || pair.witness().is_some()).then_some(Pull {
            into,
            address,
            epoch,
            source,
        })
    }

    /// Whether it succeeded, unless it is worth sharing or too long for one call.
    #[inline(always)]
    fn copy_at_once(&mut self, pair: &Pair, pull: &Pull) -> Option<bool> {
        let len = pull.into.len();
        (len < SHARED_COPY || matches!(pull.source, Source::Shared(_)) && len <= ROUND)
            .then(|| self.copy(pair, pull, 0, len) && is_current(pair, pull.epoch))
    }

    fn should_invite(&mut self) -> bool {
        let rounds = self.backoff;
        self.backoff = rounds.saturating_sub(1);
        rounds == 0
    }

    fn own_shares(&self) -> usize {
        FIRST_SHARES.saturating_add_signed(self.bias.into())
    }

    fn mapping(&mut self, share: &Share) -> Option<&Mapping> {
        match self.mappings.iter().position(|&(id, _)| id == share.id) {
            Some(index) => self.mappings[..=index].rotate_right(1),
            None => {
                self.mappings.truncate(MAPPINGS - 1);
                self.mappings.insert(0, (share.id, share.attach().ok()));
            }
        }
        self.mappings[0].1.as_ref()
    }

    fn copy(&mut self, pair: &Pair, pull: &Pull, start: usize, end: usize) -> bool {
        let (into, address) = (
            pull.into.take(end).skip(start),
            pull.address.wrapping_add(start as u64),
        );
        if let Source::Shared(share) = &pull.source {
            let offset = address.wrapping_sub(share.address) as usize;
            let copy = |mapping: &Mapping| into.copy_from(mapping.bytes().skip(offset).as_src());
            return self.mapping(share).map(copy) == Some(into.len());
        }
        pair.witness().is_some() && pair.attached(pair.read(address, into))
    }

    /// Asks the sender for the end of a round of `end` bytes, and returns where its part starts.
    fn split(&mut self, pair: &Pair, pull: &Pull, end: usize) -> Option<usize> {
        if matches!(pull.source, Source::Shared(_)) || end < SHARED_COPY || !self.should_invite() {
            return None;
        }
        let middle = (end / SHARES * self.own_shares()) & !4095;
        let into = pull.into.take(end).skip(middle);
        let from = pull.address.wrapping_add(middle as u64);
        (self.assist.ask(pair, into, from, pull.epoch)).then_some(middle)
    }

    /// Learns from how far the sender had come when our own part was done.
    fn adapt(&mut self, answer: Answer) {
        let step = i8::from(answer == Answer::Running) - i8::from(answer == Answer::Copied);
        self.bias = (self.bias + step).clamp(-12, 12);
        self.last_backoff = match answer {
            Answer::Untaken => (2 * self.last_backoff + 1).min(LONGEST_BACKOFF),
            _ => 0,
        };
        self.backoff = self.last_backoff;
    }

    /// Stops a pull. `advance` reports it as soon as the sender cannot write to its buffer.
    pub fn cancel(&mut self, pair: &Pair, ticket: u64) {
        let Some(index) = self.queue.iter().position(|&(it, _)| it == ticket) else {
            return;
        };
        if index == 0 && self.round.is_some() {
            pair.is_cancelling
                .set(self.assist.answer(pair, true) == Answer::Running);
            self.round.take_if(|_| !pair.is_cancelling.get());
        }
        if index > 0 || !pair.is_cancelling.get() {
            self.queue.remove(index);
            self.cancelled.push(ticket);
        }
        self.publish_state(pair);
    }

    fn publish_state(&self, pair: &Pair) {
        pair.pulling.set(match self.round {
            _ if !self.cancelled.is_empty() => Pulling::Yes,
            Some(_) => Pulling::Waiting,
            None if self.queue.is_empty() => Pulling::No,
            None => Pulling::Yes,
        });
    }

    /// Does some of the work, and returns a pull that has ended.
    pub fn advance(&mut self, pair: &Pair, table: &Table) -> Option<(u64, Outcome)> {
        if pair.is_cancelling.get() {
            self.cancel(pair, self.queue[0].0);
        }
        let ended = match self.cancelled.pop() {
            Some(ticket) => Some((ticket, Err(Error::Canceled))),
            None if pair.is_cancelling.get() => None,
            None => self.copy_round(pair, table),
        };
        self.publish_state(pair);
        ended
    }

    /// Chooses the way for a round, and copies our own part of it.
    fn begin_round(&mut self, pair: &Pair, table: &Table, pull: &Pull) -> Round {
        let end = pull.into.len().min(ROUND);
        let mut timing = None;
        if let (Source::Private(Some(entry)), SHARED_COPY..) = (pull.source, end)
            && !table.is_crowded.get()
        {
            let Bouncing { fetcher, verdicts } = &mut **self.bouncing.get_or_insert_default();
            let bounces = verdicts[size_of_round(end)].choose(|| table.has_orders()) == Way::Bounce;
            let map = || Fetcher::new(&table.bounce, entry.name);
            if bounces && let Some(fetcher) = fetcher.get_or_insert_with(map) {
                let (start, from) = (clock::now(), (entry.key, pull.address));
                let done = fetcher.fetch(pair, from, pull.into.take(end), || table.serve_orders());
                if done == end {
                    // Whatever kept the sender from helping before, it is polling.
                    (self.backoff, self.last_backoff) = (0, 0);
                }
                return Round {
                    middle: end,
                    end,
                    ok: done == end || self.copy(pair, pull, done, end),
                    timing: Some((start, Way::Bounce)),
                };
            }
            timing = Some((clock::now(), Way::Attach));
        }
        let middle = self.split(pair, pull, end).unwrap_or(end);
        Round {
            middle,
            end,
            ok: self.copy(pair, pull, 0, middle),
            timing,
        }
    }

    /// Copies one round of the oldest pull, and returns it if that ended it.
    fn copy_round(&mut self, pair: &Pair, table: &Table) -> Option<(u64, Outcome)> {
        let (ticket, mut pull) = self.queue.pop_front()?;
        let is_first_look = self.round.is_none();
        let round = (self.round.take()).unwrap_or_else(|| self.begin_round(pair, table, &pull));
        let (middle, end, mut ok) = (round.middle, round.end, round.ok);
        if middle < end {
            let answer = self.assist.answer(pair, false);
            if is_first_look {
                self.adapt(answer);
            }
            match answer {
                Answer::Running => {
                    self.round = Some(round);
                    self.queue.push_front((ticket, pull));
                    return None;
                }
                Answer::Copied => {}
                Answer::Untaken | Answer::Failed => ok = ok && self.copy(pair, &pull, middle, end),
            }
        }
        if let (Some((start, way)), Some(bouncing)) = (round.timing, &mut self.bouncing) {
            bouncing.verdicts[size_of_round(end)].note(way, clock::now() - start, end);
        }
        ok &= is_current(pair, pull.epoch);
        (pull.into, pull.address) = (pull.into.skip(end), pull.address.wrapping_add(end as u64));
        let outcome = match ok {
            true if !pull.into.is_empty() => None,
            true => Some((ticket, Ok(0))),
            false => Some((ticket, Err(Error::Io))),
        };
        if outcome.is_none() {
            self.queue.push_front((ticket, pull));
        }
        outcome
    }

    /// Makes sure that the peer writes nothing more into our memory, even if it is stopped.
    pub fn withdraw(&mut self, pair: &Pair) {
        self.assist.close(pair);
    }
}

pub fn can_advance(pair: &Pair) -> bool {
    match pair.pulling.get() {
        Pulling::No => false,
        Pulling::Yes => true,
        Pulling::Waiting => !pair.requests().0.is_running() || pair.has_ended(),
    }
}

//! Large transfers with one copy: from a mapping of the sender's allocation, or by cross-memory
//! attach, where the sender is invited to copy a part while the receiver copies the rest.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use arrayvec::ArrayVec;

use super::allocation::Share;
use super::pair::{Pair, Pulling};
use crate::error::Error;
use crate::sys::bytes::Reader;
use crate::sys::mapping::Mapping;
use crate::sys::process::{self, Remote, Witness};
use crate::sys::span::{Dst, Src};
use crate::transport::{Exposure, Outcome, Step};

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
const LONGEST_SNUB: u8 = 63;
/// Up to here, a copy that is not shared is made on the spot.
const AT_ONCE: usize = 256 << 10;
/// Mappings kept of the peer's allocations.
const MAPPINGS: usize = 16;

/// The states of an errand. The receiver moves it out of `NONE` and back; the sender, from `OPEN` on.
const NONE: u32 = 0;
const OPEN: u32 = 1;
const RUNNING: u32 = 2;
const DONE: u32 = 3;
const FAILED: u32 = 4;

pub fn expose(pair: &Pair, data: Src<'_>) -> Option<Exposure> {
    let share = Share::holding(data);
    if share.is_none() && (pair.own().nonce_address.load(Relaxed) == 0 || pair.peer().is_refused())
    {
        return None;
    }
    let words = [data.as_ptr().addr() as u64, pair.own().epoch.load(Relaxed)];
    let mut description = ArrayVec::try_from(words.map(u64::to_le_bytes).as_flattened()).ok()?;
    if let Some(share) = share {
        description.try_extend_from_slice(&share.to_bytes()).ok()?;
    }
    Some(Exposure {
        description,
        guard: None,
    })
}

pub fn revoke(pair: &Pair) {
    pair.own().epoch.fetch_add(1, Relaxed);
    // Whatever the program writes to those buffers next comes after the new epoch.
    fence(SeqCst);
}

struct Pull {
    /// What is left.
    into: Dst<'static>,
    address: u64,
    epoch: u64,
    /// Of the peer's allocation, if we have mapped it.
    share: Option<Share>,
}

/// The receiving side of one connection's transfers.
#[derive(Default)]
pub struct Puller {
    /// With their tickets.
    queue: VecDeque<(u64, Pull)>,
    /// The end of the current round, which the sender was invited to copy, and whether our own part
    /// of the round succeeded.
    errand: Option<(usize, usize, bool)>,
    /// Most recently used first. `None` remembers that mapping failed.
    mappings: Vec<(u64, Option<Mapping>)>,
    /// Shares beyond the first, so that both sides finish together.
    bias: i8,
    /// Rounds left before the sender is invited again, and how many there were.
    snubbed: u8,
    last_snub: u8,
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
        if pair.pulling.get() == Pulling::No {
            pair.pulling.set(Pulling::Yes);
        }
        Step::Started
    }

    pub fn pull_at_once(&mut self, pair: &Pair, into: Dst<'static>, exposure: &[u8]) -> bool {
        let pull = self.plan(pair, into, exposure, 0);
        pull.and_then(|pull| self.copy_at_once(pair, &pull)) == Some(true)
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
        let share = Share::parse(&mut exposure).filter(|share| self.mapping(share).is_some());
        (share.is_some() || pair.witness().is_some()).then_some(Pull {
            into,
            address,
            epoch,
            share,
        })
    }

    /// Whether it succeeded, unless it is worth sharing or too long for one call.
    #[inline(always)]
    fn copy_at_once(&mut self, pair: &Pair, pull: &Pull) -> Option<bool> {
        let len = pull.into.len();
        let is_alone =
            |this: &mut Self| len <= AT_ONCE && this.snubbed > 0 && !this.should_invite();
        (len < SHARED_COPY || pull.share.is_some() && len <= ROUND || is_alone(self))
            .then(|| self.copy(pair, pull, 0, len) && is_current(pair, pull.epoch))
    }

    fn should_invite(&mut self) -> bool {
        let rounds = self.snubbed;
        self.snubbed = rounds.saturating_sub(1);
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
        if let Some(share) = &pull.share {
            let offset = address.wrapping_sub(share.address) as usize;
            let copy = |mapping: &Mapping| into.copy_from(mapping.bytes().skip(offset).as_src());
            return self.mapping(share).map(copy) == Some(into.len());
        }
        let Some(witness) = pair.witness() else {
            return false;
        };
        pair.attached(read(pair, address, into, witness))
    }

    /// Copies one round of the oldest pull, and returns it if that ended it.
    pub fn advance(&mut self, pair: &Pair) -> Option<(u64, Outcome)> {
        let (ticket, mut pull) = self.queue.pop_front()?;
        let (errand, _) = pair.errands();
        let is_first_look = self.errand.is_none();
        let (middle, end, mut ok) = self.errand.take().unwrap_or_else(|| {
            let end = pull.into.len().min(ROUND);
            let middle = if pull.share.is_none() && end >= SHARED_COPY && self.should_invite() {
                (end / SHARES * self.own_shares()) & !4095
            } else {
                end
            };
            if middle < end {
                errand
                    .to
                    .store((pull.into.as_ptr().addr() + middle) as u64, Relaxed);
                errand.len.store((end - middle) as u64, Relaxed);
                errand
                    .from
                    .store(pull.address.wrapping_add(middle as u64), Relaxed);
                errand.state.store(OPEN, Release);
            }
            (middle, end, self.copy(pair, &pull, 0, middle))
        });
        if middle < end {
            let state = errand.state.compare_exchange(OPEN, NONE, AcqRel, Acquire);
            if let (Err(state @ (RUNNING | DONE)), true) = (state, is_first_look) {
                self.bias = (self.bias + if state == RUNNING { 1 } else { -1 }).clamp(-12, 12);
            }
            self.last_snub = if state.is_ok() {
                (2 * self.last_snub + 1).min(LONGEST_SNUB)
            } else {
                0
            };
            self.snubbed = self.last_snub;
            match state {
                Err(RUNNING) if !pair.ended.get() => {
                    self.errand = Some((middle, end, ok));
                    self.queue.push_front((ticket, pull));
                    pair.pulling.set(Pulling::Waiting);
                    return None;
                }
                Err(DONE) => {}
                _ => ok = ok && self.copy(pair, &pull, middle, end),
            }
            errand.state.store(NONE, Relaxed);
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
        pair.pulling.set(if self.queue.is_empty() {
            Pulling::No
        } else {
            Pulling::Yes
        });
        outcome
    }

    /// Makes sure that the peer writes nothing more into our memory, even if it is stopped.
    pub fn withdraw(&mut self, pair: &Pair) {
        if self.errand.take().is_none() {
            return;
        }
        // A system call that has yet to begin now copies nothing. One that has begun ends soon,
        // whatever signal its process gets.
        let (errand, _) = pair.errands();
        errand.len.store(0, SeqCst);
        let start = Instant::now();
        while errand.state.load(Acquire) == RUNNING
            && start.elapsed() < Duration::from_secs(5)
            && process::may_be_copying(pair.pid.get())
        {
            std::thread::yield_now();
        }
    }
}

/// Reads from the peer's process, making sure now and then that it is that: each range costs the
/// kernel as much as several pages do.
fn read(pair: &Pair, address: u64, into: Dst<'_>, witness: Witness) -> io::Result<()> {
    match pair.doubt() {
        Some(doubt) => {
            process::read(pair.pid.get(), address, into, witness).map(|()| pair.trust(doubt))
        }
        None if into.is_empty() => Ok(()),
        None => process::read_unwitnessed(pair.pid.get(), address, into),
    }
}

/// Whether what was just copied came from a buffer that was still exposed.
fn is_current(pair: &Pair, epoch: u64) -> bool {
    fence(Acquire);
    pair.peer().epoch.load(Relaxed) == epoch
}

pub fn can_advance(pair: &Pair) -> bool {
    match pair.pulling.get() {
        Pulling::No => false,
        Pulling::Yes => true,
        Pulling::Waiting => pair.errands().0.state.load(Relaxed) != RUNNING,
    }
}

/// Copies the part that the peer has invited us to, unless we have copies of our own to make.
pub fn run_errand(pair: &Pair) {
    let (_, errand) = pair.errands();
    if pair.pulling.get() == Pulling::Yes || errand.state.load(Relaxed) != OPEN {
        return;
    }

    if pair
        .witness()
        .is_none_or(|witness| read(pair, 0, Dst::EMPTY, witness).is_err())
    {
        return pair.may_help.set(false);
    }
    if errand
        .state
        .compare_exchange(OPEN, RUNNING, AcqRel, Relaxed)
        .is_ok()
    {
        let from = Remote {
            address: errand.from.load(Relaxed),
            len: errand.len.load(Relaxed),
        };
        let written = process::write(pair.pid.get(), from, (&raw const errand.to).cast());
        errand
            .state
            .store(if written.is_ok() { DONE } else { FAILED }, Release);
        pair.idle_ticks.set(pair.idle_ticks.get().map(|_| 0));
        pair.notify_if_wished();
    }
}

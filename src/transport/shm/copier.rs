//! How long messages cross to the peer: through the ring and the cache, through the ring and past the
//! cache, or by cross-memory attach.
//!
//! Between cores that share a cache, ordinary stores are fastest. Between sockets or chiplets, each
//! line must first be won back from the reader, and going through memory is more than twice as fast.
//! Processes move, and a virtual machine hides where they are, so a writer times both now and then.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::Duration;

use crate::sys::clock;
use crate::sys::span::{Dst, Src};

/// Shorter copies always go through the cache. From here, the C library copies with `rep movsb`.
pub const LONG: usize = (2 << 10) + 128;
/// Of so many long copies, one of each kind is timed.
const PERIOD: u16 = 64;
/// The same, after a trial that the cache has clearly won. A trial can cost as much as four copies.
const LONG_PERIOD: u16 = 1024;
/// How much quicker a copy past the cache must be, since its reader then has to go to memory.
const MARGIN: f32 = 1.3;
/// After so many offers in a row the ring is tried again, and after so many long copies attach is.
const OFFER_STREAK: u32 = 64;
const COPY_STREAK: u32 = 16 << 10;

/// The picoseconds that each of `len` bytes has taken since `start`. It is never zero.
pub fn cost_since(start: Duration, len: usize) -> u32 {
    let cost = (clock::now() - start).as_nanos() as u64 * 1000 / len as u64;
    cost.clamp(1, u32::MAX.into()) as u32
}

#[derive(Default)]
pub struct Copier {
    /// Since the last trial, and whether the cache won that clearly.
    copies: Cell<u16>,
    is_settled: Cell<bool>,
    /// At the last two trials through the cache, the later first.
    cached_costs: Cell<[u32; 2]>,
    /// From 0 to 3, by the recent trials, so that one interrupt changes nothing.
    votes: Cell<u8>,
    /// Offers since the last long copy, and long copies since the last offer.
    streaks: Cell<(u32, u32)>,
}

impl Copier {
    /// As `Dst::copy_from`.
    #[inline(always)]
    pub fn copy(&self, to: Dst<'_>, from: Src<'_>) -> usize {
        if to.len().min(from.len()) < LONG {
            to.copy_from(from)
        } else {
            self.copy_long(to, from.take(to.len()))
        }
    }

    pub fn bypasses_cache(&self, len: usize) -> bool {
        len >= LONG && self.votes.get() >= 2
    }

    /// Whether the program may write `len` bytes to the ring itself. That counts as a copy, and it may
    /// not where its stores would be slow, or when a trial is due.
    pub fn allows_stores(&self, len: usize) -> bool {
        let allows = !self.bypasses_cache(len) && self.copies_to_trial() > 3;
        self.copies
            .update(|it| it + u16::from(allows && len >= LONG));
        allows || len < LONG
    }

    /// Whether the next message should go by the ring, when the peer reads our memory at this cost.
    /// The ring takes two copies, of which the second overlaps the first unless both sides send.
    pub fn beats_attach(&self, attach_cost: u32) -> bool {
        let [cost, earlier] = self.cached_costs.get().map(u64::from);
        let is_cheaper = self.votes.get() < 2 && cost.min(earlier) * 3 / 2 < attach_cost.into();
        match (is_cheaper, self.streaks.get()) {
            (true, (_, copies)) => copies < COPY_STREAK,
            (false, (offers, _)) => offers >= OFFER_STREAK,
        }
    }

    /// Has the next message go by attach, whose cost may have changed.
    pub fn try_attach(&self) {
        self.streaks.set((0, COPY_STREAK));
    }

    pub fn note_offer(&self) {
        self.streaks.update(|it| (it.0.saturating_add(1), 0));
    }

    fn copies_to_trial(&self) -> u16 {
        let period = if self.is_settled.get() {
            LONG_PERIOD
        } else {
            PERIOD
        };
        period - self.copies.get()
    }

    #[inline(never)]
    fn copy_long(&self, to: Dst<'_>, from: Src<'_>) -> usize {
        let cost_of = |copy: &dyn Fn() -> usize| {
            // Earlier stores that are still on their way do not count, and the copy's own do.
            fence(SeqCst);
            let (start, len) = (clock::now(), copy());
            fence(SeqCst);
            cost_since(start, len)
        };
        self.copies.update(|it| it + 1);
        self.streaks.update(|it| (0, it.1.saturating_add(1)));
        match self.copies_to_trial() {
            2 => {
                let cost = cost_of(&|| to.copy_from(from));
                self.cached_costs.update(|it| [cost, it[0]]);
            }
            1 => self.vote(cost_of(&|| to.stream_from(from))),
            _ if self.bypasses_cache(from.len()) => _ = to.stream_from(from),
            _ => _ = to.copy_from(from),
        }
        from.len()
    }

    fn vote(&self, streamed_cost: u32) {
        let ratio = self.cached_costs.get()[0] as f32 / streamed_cost as f32;
        let vote = if ratio > MARGIN { 1 } else { -1 };
        self.votes
            .set(self.votes.get().saturating_add_signed(vote).min(3));
        self.is_settled
            .set(self.votes.get() == 0 && ratio < 1.0 / MARGIN);
        self.copies.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_trials_but_not_a_single_one() {
        let copier = Copier::default();
        copier.cached_costs.set([10; 2]);
        let after = |cost| {
            copier.vote(cost);
            copier.bypasses_cache(LONG)
        };
        assert_eq!([4, 4, 4, 9, 9].map(after), [false, true, true, true, false]);
    }

    #[test]
    fn takes_the_cheaper_way_but_tries_the_other_now_and_then() {
        let copier = Copier::default();
        copier.cached_costs.set([900, 40]);
        assert_eq!(
            [0, 60, 61].map(|it| copier.beats_attach(it)),
            [false, false, true]
        );
        (0..OFFER_STREAK).for_each(|_| copier.note_offer());
        assert!(copier.beats_attach(60));
        copier.try_attach();
        assert!(!copier.beats_attach(61));
    }

    #[test]
    fn copies_the_same_in_every_part_of_its_period() {
        let (copier, source) = (
            Copier::default(),
            (0..=250).cycle().take(2 * LONG).collect::<Vec<u8>>(),
        );
        for extra in 0..2 * usize::from(PERIOD) {
            let mut target = vec![0; LONG + extra];
            assert_eq!(
                copier.copy(target.as_mut_slice().into(), source[extra..].into()),
                target.len()
            );
            assert_eq!(target, source[extra..][..target.len()]);
        }
    }
}

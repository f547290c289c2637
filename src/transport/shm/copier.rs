//! How long copies into shared memory are made: through the cache, or past it.
//!
//! Between cores that share a cache, ordinary stores are fastest. Between sockets or chiplets, each
//! line must first be won back from the reader, and going through memory is more than twice as fast.
//! Processes move, and a virtual machine hides where they are, so a writer times both now and then.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use crate::sys::clock;
use crate::sys::span::{Dst, Src};
use crate::transport::trials::cost_of;

/// Shorter copies always go through the cache. From here, the C library copies with `rep movsb`.
pub const LONG: usize = (2 << 10) + 128;
/// The same in a burst, where it does not matter that the reader has to wait for memory.
const LONG_IN_BURST: usize = 1280;
/// Of so many long copies, one of each kind is timed.
const PERIOD: u16 = 64;
/// The same, after a trial that the cache has clearly won. A trial can cost as much as four copies.
const LONG_PERIOD: u16 = 1024;
/// How much quicker a copy past the cache must be, since its reader then has to go to memory.
const MARGIN: f32 = 1.3;

#[derive(Default)]
pub struct Copier {
    /// The owner's word that more records are likely to follow at once.
    pub in_burst: Cell<bool>,
    /// Since the last trial, and whether the cache won that clearly.
    copies: Cell<u16>,
    is_settled: Cell<bool>,
    /// At the last trial through the cache.
    cached_cost: Cell<u32>,
    /// Of the cheaper way at the last two trials, the later first.
    least_costs: Cell<[u32; 2]>,
    /// From 0 to 3, by the recent trials, so that one interrupt changes nothing.
    votes: Cell<u8>,
}

impl Copier {
    /// As `Dst::copy_from`.
    #[inline(always)]
    pub fn copy(&self, to: Dst<'_>, from: Src<'_>) -> usize {
        if !self.is_long(to.len().min(from.len())) {
            to.copy_from(from)
        } else {
            self.copy_long(to, from.take(to.len()))
        }
    }

    #[inline(always)]
    fn is_long(&self, len: usize) -> bool {
        len >= LONG_IN_BURST && (len >= LONG || self.in_burst.get())
    }

    /// Whether the lines for the next copy are worth fetching. That would spoil a trial.
    #[inline(always)]
    pub fn wants_lines(&self, len: usize) -> bool {
        !self.is_long(len) || self.votes.get() < 2 && self.copies_to_trial() > 4
    }

    pub fn bypasses_cache(&self, len: usize) -> bool {
        self.is_long(len) && self.votes.get() >= 2
    }

    /// Whether the program may write `len` bytes to the ring itself. That counts as a copy, and it may
    /// not where its stores would be slow, or when a trial is due.
    pub fn allows_stores(&self, len: usize) -> bool {
        let allows = self.wants_lines(len);
        self.copies
            .update(|it| it + u16::from(allows && self.is_long(len)));
        allows
    }

    /// What a byte has lately cost, or zero.
    pub fn cost(&self) -> u32 {
        let [cost, earlier] = self.least_costs.get();
        cost.min(earlier)
    }

    /// Has the next two long copies timed.
    pub fn hasten_trial(&self) {
        let skipped = self.copies_to_trial().saturating_sub(3);
        self.copies.update(|it| it + skipped);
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
        let time = |copy: &dyn Fn() -> usize| {
            // Earlier stores that are still on their way do not count, and the copy's own do.
            fence(SeqCst);
            let (start, len) = (clock::now(), copy());
            fence(SeqCst);
            cost_of(clock::now() - start, len)
        };
        self.copies.update(|it| it + 1);
        match self.copies_to_trial() {
            2 => self.cached_cost.set(time(&|| to.copy_from(from))),
            1 => self.vote(time(&|| to.stream_from(from))),
            _ if self.bypasses_cache(from.len()) => _ = to.stream_from(from),
            _ => _ = to.copy_from(from),
        }
        from.len()
    }

    fn vote(&self, streamed_cost: u32) {
        let least = streamed_cost.min(self.cached_cost.get());
        self.least_costs.update(|it| [least, it[0]]);
        let ratio = self.cached_cost.get() as f32 / streamed_cost as f32;
        // Short copies are timed roughly, so a burst that has left the cache stays out while that is quicker.
        let stays_out = self.in_burst.get() && self.votes.get() >= 2 && ratio > 1.0;
        let vote = if ratio > MARGIN || stays_out { 1 } else { -1 };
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
        copier.cached_cost.set(10);
        let after = |cost| {
            copier.vote(cost);
            copier.bypasses_cache(LONG)
        };
        assert_eq!([4, 4, 4, 9, 9].map(after), [false, true, true, true, false]);
        copier.in_burst.set(true);
        let costs = [9, 4, 4, 9, 9, 11, 11];
        assert_eq!(
            costs.map(after),
            [false, false, true, true, true, true, false]
        );
    }

    #[test]
    fn the_cost_is_the_cheaper_way_s_and_one_slow_trial_does_not_raise_it() {
        let copier = Copier::default();
        let after = |(cached, streamed)| {
            copier.cached_cost.set(cached);
            copier.vote(streamed);
            copier.cost()
        };
        let trials = [(30, 50), (200, 50), (900, 800), (200, 60)];
        assert_eq!(trials.map(after), [0, 30, 50, 60]);
    }

    #[test]
    fn no_lines_are_fetched_for_the_copies_of_a_trial() {
        let (copier, source, mut target) = (Copier::default(), [0; LONG], [0; LONG]);
        copier.hasten_trial();
        let copy = |()| {
            let wants_lines = copier.wants_lines(LONG);
            copier.copy(target.as_mut_slice().into(), source[..].into());
            wants_lines
        };
        assert_eq!([(); 3].map(copy), [false, false, true]);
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

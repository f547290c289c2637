//! How long messages cross to the peer: through the ring and the cache, through the ring and past the
//! cache, or by cross-memory attach.
//!
//! Between cores that share a cache, ordinary stores are fastest. Between sockets or chiplets, each
//! line must first be won back from the reader, and going through memory is more than twice as fast.
//! Processes move, and a virtual machine hides where they are, so a writer times both now and then.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::time::Duration;

use crate::sys::clock;
use crate::sys::span::{Dst, Src};
use crate::transport::trials::cost_of;

/// Shorter copies always go through the cache. From here, the C library copies with `rep movsb`.
pub const LONG: usize = (2 << 10) + 128;
/// Of so many long copies, one of each kind is timed.
const PERIOD: u16 = 64;
/// The same, after a trial that the cache has clearly won. A trial can cost as much as four copies.
const LONG_PERIOD: u16 = 1024;
/// How much quicker a copy past the cache must be, since its reader then has to go to memory.
const MARGIN: f32 = 1.3;
/// After so many offers in a row the ring is tried again, and after so many long copies attach is. The
/// first tries come sooner, since the first measurements are mostly of page faults.
const OFFER_STREAKS: [u32; 4] = [64, 64, 128, 256];
const COPY_STREAKS: [u32; 4] = [256, 1 << 10, 4 << 10, 16 << 10];
/// A try of attach takes so many offers, since the first ones find the caches as the ring left them.
const OFFER_RUN: u32 = 3;

/// Tells the peer what each of `len` bytes has cost since `start`. A read that was interrupted, or that
/// found fresh pages, moves the figure only a little.
pub fn publish_cost(known: &AtomicU32, start: Duration, len: usize) {
    let most = known.load(Relaxed).checked_sub(1);
    let most = most.map_or(u32::MAX, |it| it.saturating_add(it / 4 + 2));
    known.store(cost_of(clock::now() - start, len).min(most), Relaxed);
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
    /// How many streaks have run their length, up to the last that is listed.
    tries: Cell<u8>,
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

    /// Whether the next message should go by the ring, when the peer reads that and our memory at these
    /// costs. The ring takes two copies. They overlap unless both sides send, but then so do the halves
    /// of a shared attach.
    pub fn beats_attach(&self, [ring_cost, attach_cost]: [u32; 2]) -> bool {
        let [cost, earlier] = self.cached_costs.get();
        let is_in_run = self.tries.get() > 0 && (1..OFFER_RUN).contains(&self.streaks.get().0);
        match self.votes.get() < 2 && cost.min(earlier).saturating_add(ring_cost) < attach_cost {
            true => !self.ended_streaks().1 && !is_in_run,
            false => self.ended_streaks().0,
        }
    }

    fn ended_streaks(&self) -> (bool, bool) {
        let ((offers, copies), tries) = (self.streaks.get(), usize::from(self.tries.get()));
        (
            offers >= OFFER_STREAKS[tries],
            copies >= COPY_STREAKS[tries],
        )
    }

    pub fn note_offer(&self) {
        self.count_try(self.ended_streaks().1);
        self.streaks.update(|it| (it.0.saturating_add(1), 0));
    }

    fn count_try(&self, is_one: bool) {
        let last = OFFER_STREAKS.len() as u8 - 1;
        self.tries.update(|it| last.min(it + u8::from(is_one)));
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
        self.count_try(self.ended_streaks().0);
        self.streaks.update(|it| (0, it.1.saturating_add(1)));
        match self.copies_to_trial() {
            2 => {
                let cost = time(&|| to.copy_from(from));
                self.cached_costs.update(|it| [cost, it[0]]);
            }
            1 => self.vote(time(&|| to.stream_from(from))),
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
            [[0, 0], [30, 70], [30, 71], [80, 120], [80, 121]].map(|it| copier.beats_attach(it)),
            [false, false, true, false, true]
        );
        (0..OFFER_STREAKS[0]).for_each(|_| copier.note_offer());
        assert!(copier.beats_attach([30, 60]));
    }

    #[test]
    fn a_first_offer_that_met_page_faults_is_soon_repeated() {
        let (copier, source, mut target) = (Copier::default(), [0; LONG], [0; LONG]);
        let mut copies_to_offer = |_| {
            let mut count = 0;
            while copier.beats_attach([1, u32::MAX]) {
                copier.copy(target.as_mut_slice().into(), source[..].into());
                copier.votes.set(0);
                count += 1;
            }
            for _ in 0..OFFER_RUN {
                assert!(!copier.beats_attach([1, u32::MAX]));
                copier.note_offer();
            }
            count
        };
        assert_eq!(
            [(); 5].map(&mut copies_to_offer),
            [256, 1024, 4096, 16384, 16384]
        );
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

//! Whether a message of middling length is sent through the ring, or offered.
//!
//! The ring takes two copies and attach one, which can still cost several times as much. The receiver
//! publishes what its reads cost, and the sender goes the dearer way now and then to keep that current.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::sys::clock;
use crate::transport::trials::cost_of;

/// After so many offers in a row the ring is tried again, and after so many bytes through the ring attach
/// is. The first tries come sooner, since the first measurements are mostly of page faults.
const OFFER_STREAKS: [u32; 4] = [64, 64, 128, 256];
const RING_STREAKS: [u32; 4] = [4 << 20, 16 << 20, 64 << 20, 256 << 20];
/// A try of attach takes so many offers, since the first ones find the caches as the ring left them.
const OFFER_RUN: u32 = 3;

/// Tells the peer what each of `len` bytes has cost since `start`. A read that was interrupted, or that
/// found fresh pages, moves the figure only a little.
pub fn publish_cost(known: &AtomicU32, start: Duration, len: usize) {
    let most = known.load(Relaxed).checked_sub(1);
    let most = most.map_or(u32::MAX, |it| it.saturating_add(it / 4 + 2));
    known.store(cost_of(clock::now() - start, len).min(most), Relaxed);
}

/// What a byte has lately cost, or zero.
#[derive(Clone, Copy)]
pub struct Costs {
    pub ring_write: u32,
    pub ring_read: u32,
    pub attach: u32,
}

impl Costs {
    /// The ring comes first, since it can be timed only once its pages have all been touched.
    fn favour_ring(self, copies_overlap: bool) -> bool {
        let ring = match copies_overlap {
            true => self.ring_write.max(self.ring_read),
            false => self.ring_write.saturating_add(self.ring_read),
        };
        self.attach == 0 || ring < self.attach
    }
}

#[derive(Default)]
pub struct Crossover {
    /// Offers since the ring was last used, and bytes through the ring since the last offer.
    offers: Cell<u32>,
    ring_bytes: Cell<u32>,
    /// How many streaks have run their length, up to the last that is listed.
    tries: Cell<u8>,
}

impl Crossover {
    /// Whether the next message goes by the ring, whose two copies may be made at the same time.
    pub fn takes_ring(&self, costs: Costs, copies_overlap: bool) -> bool {
        let is_in_run = self.tries.get() > 0 && (1..OFFER_RUN).contains(&self.offers.get());
        match costs.favour_ring(copies_overlap) {
            true => !self.is_offer_due() && !is_in_run,
            false => self.is_ring_due(),
        }
    }

    pub fn is_ring_due(&self) -> bool {
        self.offers.get() >= OFFER_STREAKS[usize::from(self.tries.get())]
    }

    fn is_offer_due(&self) -> bool {
        self.ring_bytes.get() >= RING_STREAKS[usize::from(self.tries.get())]
    }

    pub fn note_offer(&self) {
        self.count_try(self.is_offer_due());
        self.offers.update(|it| it.saturating_add(1));
        self.ring_bytes.set(0);
    }

    pub fn note_record(&self, len: usize) {
        self.count_try(self.is_ring_due());
        self.ring_bytes.update(|it| it.saturating_add(len as u32));
        self.offers.set(0);
    }

    fn count_try(&self, is_one: bool) {
        let last = OFFER_STREAKS.len() as u8 - 1;
        self.tries.update(|it| last.min(it + u8::from(is_one)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: usize = 64 << 10;

    fn costs(attach: u32) -> Costs {
        Costs {
            ring_write: 40,
            ring_read: 30,
            attach,
        }
    }

    /// The lengths of the runs in which messages go the same way, starting with the ring's.
    fn runs(costs: Costs, messages: usize) -> Vec<usize> {
        let (crossover, mut runs) = (Crossover::default(), vec![0]);
        for _ in 0..messages {
            let takes_ring = crossover.takes_ring(costs, false);
            match takes_ring {
                true => crossover.note_record(LEN),
                false => crossover.note_offer(),
            }
            if takes_ring == runs.len().is_multiple_of(2) {
                runs.push(0);
            }
            *runs.last_mut().unwrap() += 1;
        }
        runs
    }

    #[test]
    fn both_copies_count_unless_they_overlap() {
        let ways = |overlap| [0, 40, 41, 70, 71].map(|it| costs(it).favour_ring(overlap));
        assert_eq!(ways(false), [true, false, false, false, true]);
        assert_eq!(ways(true), [true, false, true, true, true]);
    }

    #[test]
    fn the_dearer_way_is_tried_soon_and_then_seldom() {
        assert_eq!(runs(costs(900), 5450), [64, 3, 256, 3, 1024, 3, 4096, 1]);
        assert_eq!(runs(costs(10), 516), [0, 64, 1, 64, 1, 128, 1, 256, 1]);
    }
}

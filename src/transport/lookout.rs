//! Empty progress calls after a put into a peer's memory.
//!
//! A program that goes on polling then is likely to be watching its own memory for the answer. A loop
//! that never pauses has many loads of that line in flight when the peer writes it, and the processor
//! must undo them all. Between the caches of an AMD EPYC that adds a third to a put's latency.

use std::cell::Cell;

use crate::sys::cpu;

/// The calls that follow a put, and how many of the first do not pause, since a stream of puts has
/// them too.
const TURNS: u8 = 128;
const BRISK_TURNS: u8 = 3;

/// How many of those calls are left.
#[derive(Debug, Default)]
pub struct Lookout(Cell<u8>);

impl Lookout {
    #[inline(always)]
    pub fn begin(&self) {
        self.0.set(TURNS);
    }

    /// For a progress call that has found nothing.
    #[inline(always)]
    pub fn wait(&self) {
        if self.count() {
            std::hint::spin_loop();
        }
    }

    /// Counts a call, and says whether it pauses.
    #[inline(always)]
    fn count(&self) -> bool {
        let Some(left) = self.0.get().checked_sub(1) else {
            return false;
        };
        cpu::seldom();
        self.0.set(left);
        left < TURNS - BRISK_TURNS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_wait_that_follows_a_put_pauses_and_not_for_ever() {
        let lookout = Lookout::default();
        let pauses = |calls| (0..calls).filter(|_| lookout.count()).count();
        assert_eq!(pauses(1000), 0);
        for _ in 0..100 {
            lookout.begin();
            assert_eq!(pauses(3), 0);
        }
        assert_eq!([pauses(1), pauses(1000), pauses(1000)], [1, 124, 0]);
    }
}

//! Whether long messages leave with a copy or from the program's own pages.
//!
//! Pinning a page costs more than copying it where the copy stays in a cache, and less elsewhere. So a
//! worker times its long writes of both kinds, and tries both again now and then.

use std::cell::Cell;
use std::time::Duration;

/// Of so many messages, the first few take each way in turn, in runs.
const PERIOD: u32 = 512;
const TRIED: u32 = 24;
const RUN: u32 = 4;
/// A way's cost is that of about its last so many bytes.
const MEMORY: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Trials {
    messages: Cell<u32>,
    /// The nanoseconds that writes have taken and their bytes: with a copy, and in place.
    totals: [Cell<(u64, u64)>; 2],
}

impl Trials {
    /// Whether the next message goes in place.
    pub fn choose(&self) -> bool {
        let number = self.messages.replace((self.messages.get() + 1) % PERIOD);
        let [copied, in_place] = [0, 1].map(|way| self.totals[way].get());
        match number {
            ..TRIED => (number / RUN).is_multiple_of(2),
            _ => {
                u128::from(in_place.0) * u128::from(copied.1)
                    < u128::from(copied.0) * u128::from(in_place.1)
            }
        }
    }

    pub fn note(&self, is_in_place: bool, time: Duration, sent: usize) {
        self.totals[usize::from(is_in_place)].update(|(nanos, bytes)| {
            let shift = u8::from(bytes > MEMORY);
            (
                (nanos >> shift) + time.as_nanos() as u64,
                (bytes >> shift) + sent as u64,
            )
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_cheaper_way_and_finds_out_when_that_changes() {
        let trials = Trials::default();
        let count_in_place = |costs: [u64; 2]| {
            let send = |_: &u32| {
                let way = trials.choose();
                trials.note(way, Duration::from_micros(costs[usize::from(way)]), 4 << 20);
                way
            };
            (0..PERIOD).filter(send).count() as u32
        };
        let counts = [[100, 120], [100, 80], [60, 80]].map(count_in_place);
        assert_eq!(counts, [TRIED / 2, PERIOD - TRIED / 2, TRIED / 2]);
    }
}

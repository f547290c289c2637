//! Choosing between two ways to move bytes, by timing both.
//!
//! Which is quicker depends on the processor, on the kernel and on what the caches hold. So both are
//! tried at first, and again now and then.

use std::cell::Cell;
use std::time::Duration;

/// The first so many turns of a period take each way in turn, in runs.
const TRIED: u32 = 24;
const RUN: u32 = 4;
/// A way's cost is the median of so many, which a page fault or an interrupt does not move.
const SAMPLES: usize = 9;

/// The picoseconds that each of `len` bytes has taken. It is never zero.
pub fn cost_of(time: Duration, len: usize) -> u32 {
    let cost = time.as_nanos() as u64 * 1000 / len as u64;
    cost.clamp(1, u32::MAX.into()) as u32
}

/// Between a usual way and its rival, which are tried once in a period. That doubles from `FIRST` turns
/// to `PERIOD`, for a way whose first trials are mostly of page faults.
#[derive(Default)]
pub struct Trials<const PERIOD: u32, const FIRST: u32 = PERIOD> {
    turn: Cell<u32>,
    doublings: Cell<u8>,
    /// Of each way, the latest first. Zeros are yet to be measured.
    samples: [Cell<[u32; SAMPLES]>; 2],
    costs: [Cell<u32>; 2],
}

impl<const PERIOD: u32, const FIRST: u32> Trials<PERIOD, FIRST> {
    /// Whether the next turn is the rival's.
    #[inline]
    pub fn choose(&self) -> bool {
        let period = FIRST << self.doublings.get();
        if self.turn.get() == period {
            self.turn.set(0);
            self.doublings.update(|it| it + u8::from(period < PERIOD));
        }
        match self.turn.replace(self.turn.get() + 1) {
            turn @ ..TRIED => (turn / RUN).is_multiple_of(2),
            _ => (1..self.costs[0].get()).contains(&self.costs[1].get()),
        }
    }

    /// Whether the last turn was a trial. Others need not be timed.
    #[inline]
    pub fn is_trying(&self) -> bool {
        (1..=TRIED).contains(&self.turn.get())
    }

    pub fn note(&self, is_rival: bool, time: Duration, len: usize) {
        let way = usize::from(is_rival);
        let mut samples = self.samples[way].get();
        samples.rotate_right(1);
        samples[0] = cost_of(time, len);
        self.samples[way].set(samples);
        let count = samples.iter().take_while(|&&it| it != 0).count();
        self.costs[way].set(*samples[..count].select_nth_unstable(count / 2).1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: u32 = 100;

    /// How many turns of a period the rival gets, if `time` gives the microseconds of a turn and a way.
    fn count_rivals(trials: &Trials<PERIOD>, time: impl Fn(u32, bool) -> Option<u64>) -> u32 {
        let take = |&turn: &u32| {
            let way = trials.choose();
            assert_eq!(trials.is_trying(), turn < TRIED);
            if let Some(micros) = time(turn, way) {
                trials.note(way, Duration::from_micros(micros), 1 << 20);
            }
            way
        };
        (0..PERIOD).filter(take).count() as u32
    }

    #[test]
    fn takes_the_cheaper_way_and_finds_out_when_that_changes() {
        let trials = Trials::default();
        let counts = [[100, 120], [100, 80], [60, 80]]
            .map(|costs| count_rivals(&trials, |_, way| Some(costs[usize::from(way)])));
        assert_eq!(counts, [TRIED / 2, PERIOD - TRIED / 2, TRIED / 2]);
    }

    #[test]
    fn the_first_periods_may_be_shorter() {
        let trials = Trials::<128, 32>::default();
        let starts_trials = |_: &u32| trials.choose() && trials.turn.get() == 1;
        let starts: Vec<_> = (0..400).filter(starts_trials).collect();
        assert_eq!(starts, [0, 32, 96, 224, 352]);
    }

    #[test]
    fn a_slow_turn_now_and_then_changes_nothing() {
        let time = |turn, way| match (way, turn % 5) {
            (true, _) => Some(120),
            (false, 0) => Some(10_000),
            (false, _) => Some(100),
        };
        assert_eq!(count_rivals(&Trials::default(), time), TRIED / 2);
    }

    #[test]
    fn the_usual_way_stands_until_both_are_measured() {
        for measured in [false, true] {
            let time = |_, way| (way == measured).then_some(100);
            assert_eq!(count_rivals(&Trials::default(), time), TRIED / 2);
        }
    }
}

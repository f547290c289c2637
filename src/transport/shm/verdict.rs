//! Whether long copies of one size are bounced or attached, by what each way has lately cost.
//!
//! The way in use is timed at every turn, and the other in a trial now and then. Trials fall on round
//! turns, so ranks that exchange data have theirs together: one that is attaching cannot fill its bounce
//! buffer for the other.

use std::time::Duration;

use crate::transport::trials::cost_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Attach,
    Bounce,
}

/// A way costs the least of so many samples, since page faults, interrupts and cold caches only add.
const SAMPLES: usize = 3;
/// The turns of a trial. The first finds the caches as the other way left them.
const TRIAL: u32 = 2;
/// Turns from one trial to the next. That grows with each trial that changes nothing.
const SHORTEST_PERIOD: u32 = 16;
/// The longest, by the way in use. What attach would cost depends on whether the program rewrites its
/// buffers, which the time of a bounced copy does not show.
const LONGEST_PERIODS: [u32; 2] = [512, 128];
/// How many times dearer the way in use must be for a change, and the other for a long wait.
const MARGIN: f32 = 1.03;
const WIDE_MARGIN: f32 = 1.25;

pub struct Verdict {
    way: Way,
    turn: u32,
    period: u32,
    /// Of each way, the latest first.
    samples: [[u32; SAMPLES]; 2],
}

impl Default for Verdict {
    fn default() -> Self {
        Self {
            way: Way::Attach,
            turn: SHORTEST_PERIOD - SAMPLES as u32,
            period: SHORTEST_PERIOD,
            samples: [[u32::MAX; SAMPLES]; 2],
        }
    }
}

impl Verdict {
    fn other(&self) -> Way {
        match self.way {
            Way::Attach => Way::Bounce,
            Way::Bounce => Way::Attach,
        }
    }

    /// The way for this turn. A peer that `awaits_chunks` would lose more than attach could gain.
    pub fn choose(&self, awaits_chunks: impl FnOnce() -> bool) -> Way {
        match self.way {
            _ if self.turn % self.period < TRIAL => self.other(),
            Way::Attach if !awaits_chunks() => Way::Attach,
            _ => Way::Bounce,
        }
    }

    /// Ends a turn, in which `len` bytes took this time.
    pub fn note(&mut self, way: Way, time: Duration, len: usize) {
        let samples = &mut self.samples[way as usize];
        samples.rotate_right(1);
        samples[0] = cost_of(time, len);
        self.turn = self.turn.wrapping_add(1);

        let cost = |way: Way| {
            self.samples[way as usize]
                .into_iter()
                .fold(u32::MAX, u32::min) as f32
        };
        let (own, other) = (cost(self.way), cost(self.other()));
        match self.turn % self.period {
            1..TRIAL => {}
            _ if own > other * MARGIN => (self.way, self.period) = (self.other(), SHORTEST_PERIOD),
            TRIAL => {
                let factor = if other > own * WIDE_MARGIN { 4 } else { 2 };
                self.period = (self.period * factor).min(LONGEST_PERIODS[self.way as usize]);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The turns that are bounced, if `costs` gives the microseconds of attach and of a bounce at each.
    fn bounced(turns: u32, costs: impl Fn(u32) -> [u64; 2]) -> Vec<u32> {
        let mut verdict = Verdict::default();
        let take = |&turn: &u32| {
            let way = verdict.choose(|| false);
            let time = Duration::from_micros(costs(turn)[way as usize]);
            verdict.note(way, time, 1 << 20);
            way == Way::Bounce
        };
        (0..turns).filter(take).collect()
    }

    #[test]
    fn the_wider_a_way_loses_the_more_seldom_it_is_tried() {
        assert_eq!(
            bounced(600, |_| [90, 130]),
            [3, 4, 51, 52, 243, 244, 499, 500]
        );
        assert_eq!(bounced(120, |_| [90, 91]), [3, 4, 19, 20, 51, 52, 115, 116]);
    }

    #[test]
    fn the_page_faults_of_new_buffers_change_nothing() {
        let costs = |turn| [if matches!(turn, 70 | 71) { 270 } else { 90 }, 130];
        assert_eq!(bounced(200, costs), [3, 4, 51, 52]);
    }

    #[test]
    fn a_change_that_a_slow_spell_has_caused_is_soon_undone() {
        let costs = |turn| [if (70..73).contains(&turn) { 270 } else { 90 }, 130];
        let wrong: Vec<_> = bounced(99, costs).split_off(4);
        assert_eq!(wrong, Vec::from_iter(73..83));
    }

    #[test]
    fn follows_a_program_that_starts_and_stops_rewriting_its_buffers() {
        let costs = |turn| [if (100..1000).contains(&turn) { 330 } else { 90 }, 130];
        let bounced = bounced(2000, costs);
        let count =
            |turns: std::ops::Range<u32>| bounced.iter().filter(|it| turns.contains(it)).count();
        assert_eq!([100..1000, 1128..2000].map(count), [881, 4]);
    }

    #[test]
    fn gives_way_to_a_waiting_peer_but_not_in_a_trial() {
        let mut verdict = Verdict::default();
        assert_eq!(verdict.choose(|| true), Way::Bounce);
        (verdict.way, verdict.turn) = (Way::Bounce, 0);
        assert_eq!(verdict.choose(|| true), Way::Attach);
    }
}

//! Turns the times of iterations into rows of figures.

use std::time::{Duration, Instant};

/// The percentile is taken among this many of the latest samples.
const SAMPLES: usize = 2048;
const ROW_INTERVAL: Duration = Duration::from_secs(1);

/// Times are in seconds for one message.
pub struct Row {
    pub is_final: bool,
    pub iterations: u64,
    pub percentile: f64,
    /// Since the last row.
    pub average: f64,
    pub overall: f64,
}

/// How far a test had come at some time.
#[derive(Clone, Copy)]
struct Mark {
    iterations: u64,
    time: Instant,
}

pub struct Meter {
    messages_per_iteration: u64,
    rank: f64,
    start: Mark,
    last_row: Mark,
    last_sample: Mark,
    samples: Vec<f64>,
    sample_count: usize,
}

impl Meter {
    pub fn new(messages_per_iteration: u64, rank: f64, time: Instant) -> Self {
        let start = Mark {
            iterations: 0,
            time,
        };
        Self {
            messages_per_iteration,
            rank,
            start,
            last_row: start,
            last_sample: start,
            samples: vec![0.0; SAMPLES],
            sample_count: 0,
        }
    }

    /// Notes that so many iterations are done, which is more than before. Gives a row if one is due.
    #[inline]
    pub fn sample(&mut self, iterations: u64, time: Instant) -> Option<Row> {
        let now = Mark { iterations, time };
        self.samples[self.sample_count % SAMPLES] = self.pace(self.last_sample, now);
        self.sample_count += 1;
        self.last_sample = now;
        (time - self.last_row.time >= ROW_INTERVAL).then(|| self.row(now, false))
    }

    /// The last row, for more iterations than any sample had.
    pub fn finish(mut self, iterations: u64, time: Instant) -> Row {
        let now = Mark { iterations, time };
        if self.sample_count == 0 {
            self.sample(iterations, time);
            self.last_row = self.start;
        }
        self.row(now, true)
    }

    fn pace(&self, from: Mark, to: Mark) -> f64 {
        let messages = (to.iterations - from.iterations) * self.messages_per_iteration;
        (to.time - from.time).as_secs_f64() / messages as f64
    }

    fn row(&mut self, now: Mark, is_final: bool) -> Row {
        let mut samples = self.samples[..self.sample_count.min(SAMPLES)].to_vec();
        let index = (self.rank / 100.0 * (samples.len() - 1) as f64).round() as usize;
        let previous = std::mem::replace(&mut self.last_row, now);
        Row {
            is_final,
            iterations: now.iterations,
            percentile: *samples.select_nth_unstable_by(index, f64::total_cmp).1,
            average: self.pace(previous, now),
            overall: self.pace(self.start, now),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_trip_counts_as_two_messages() {
        let start = Instant::now();
        let at = |milliseconds| start + Duration::from_millis(milliseconds);
        let mut meter = Meter::new(2, 50.0, start);
        assert!(meter.sample(1, at(250)).is_none() && meter.sample(2, at(750)).is_none());
        let row = meter.sample(3, at(3750)).unwrap();
        assert_eq!([row.percentile, row.average], [0.25, 0.625]);
        let row = meter.finish(4, at(4000));
        assert_eq!([row.average, row.overall], [0.125, 0.5]);
    }
}

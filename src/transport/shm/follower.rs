//! How a worker paces its reading of the one ring that it has been getting messages from.
//!
//! A reader on its writer's heels takes each cache line from it while it is still being filled, which
//! slows both severalfold. So one that keeps catching up with a stream, and has nothing to say in
//! return, lets the writer get ahead before it looks again.

use std::time::Duration;

use super::Express;
use crate::sys::span::Src;
use crate::sys::{clock, cpu};

/// The most messages that stand in for one progress call, and the most such calls in a row.
const BATCH: u32 = 64;
const STREAK: u32 = 32;
/// After so many at once, it is worth asking how far ahead their writer is.
const LONG_BATCH: u32 = 16;
/// Messages that are at most so many empty progress calls apart are a stream, which lasts until
/// there is a longer gap.
const CLOSE_TURNS: u32 = 16;
const LONGEST_GAP: u32 = 64;
/// Messages that come one by one may each await an answer that goes by another ring, and then a lag
/// only delays them. So one is tried after no more than one in so many.
const LONE_MESSAGES: u32 = 32;
/// Empty progress calls after a message that pause. An answer that takes so long comes from afar,
/// where taking the polled line back from its writer too soon costs more than a pause does.
const PAUSED_TURNS: std::ops::Range<u32> = 12..128;
/// The first empty call after a message pauses so long. A peer that shares our cache is then taking
/// that line, and keeps it until its answer is written.
const FIRST_PAUSE: Duration = Duration::from_nanos(70);
/// A message that is found within so many calls may have waited for that pause, which is then cut. In
/// an exchange it was on its way already.
const PROMPT_TURNS: u32 = 6;

pub struct Follower {
    pub rings: Express,
    /// As of its last batch: the records we had written to the peer, and the owner's count of its
    /// other progress calls.
    written: u32,
    turn: u32,
    /// Those calls between its last two batches, and how many it has had with none between.
    gap: u32,
    streak: u32,
    /// The records we had read when the present stream began, and when we last caught up with it.
    start: u32,
    caught_up: u32,
    /// How many that took, since the time before.
    lately: u32,
    /// A writer in this process may well be this very thread.
    may_lag: Option<bool>,
    should_lag: bool,
    first_pauses: u8,
    most_pauses: u8,
}

impl Follower {
    pub fn new(rings: Express) -> Self {
        Self {
            start: rings.records_read(),
            caught_up: rings.records_read(),
            lately: 0,
            may_lag: None,
            rings,
            written: 0,
            turn: 0,
            gap: 0,
            streak: 0,
            should_lag: false,
            first_pauses: 0,
            most_pauses: cpu::pauses_in(FIRST_PAUSE),
        }
    }

    /// How many messages may be taken in place of this progress call. Up to `read_ahead` bytes of a
    /// lone one are fetched meanwhile.
    #[inline(always)]
    pub fn quota(&mut self, turn: u32, read_ahead: usize) -> u32 {
        if self.should_lag {
            self.lag();
        }
        let Some(len) = self.rings.arrived() else {
            return 0;
        };
        let written = self.rings.records_written();
        let is_dialogue = std::mem::replace(&mut self.written, written) != written;
        if is_dialogue {
            // An answer is likely, and fetching its line takes longer than the program does.
            self.rings.prepare_to_write();
            self.rings.prepare_to_read(read_ahead.min(len as usize));
        }
        self.gap = turn.wrapping_sub(std::mem::replace(&mut self.turn, turn));
        if is_dialogue {
            self.first_pauses = match self.gap {
                ..PROMPT_TURNS => self.first_pauses.saturating_sub(1),
                _ => self.most_pauses.min(self.first_pauses.saturating_add(1)),
            };
        }
        if is_dialogue || self.gap > LONGEST_GAP {
            self.start = self.rings.records_read();
        }
        self.streak = if self.gap == 0 { self.streak + 1 } else { 0 };
        match self.streak {
            // The other links have their turn.
            STREAK.. => 0,
            // Looking for a second message could miss the cache, ahead of the answer to the first.
            _ if is_dialogue => 1,
            _ => BATCH,
        }
    }

    /// Ends a batch whose quota was more than one. True if the writer is well ahead.
    #[inline(always)]
    pub fn end_batch(&mut self, count: u32) -> bool {
        let is_behind = self.rings.has_record() && (count < LONG_BATCH || self.rings.trails());
        if !is_behind {
            let read = self.rings.records_read();
            self.lately = read.wrapping_sub(std::mem::replace(&mut self.caught_up, read));
            self.should_lag = self.gap <= CLOSE_TURNS && is_worth_a_lag(read, self.lately);
        }
        is_behind
    }

    /// The next record, if it has come, has at most `longest` bytes, and none of it has been read.
    #[inline(always)]
    pub fn ready_frame(&self, longest: usize) -> Option<Src<'_>> {
        self.rings.record(longest)
    }

    /// Consumes the `len` bytes that `ready_frame` returned.
    #[inline(always)]
    pub fn pass(&self, len: usize) {
        self.rings.consume(len);
    }

    /// Whether the ring may be looked at before `quota` is next asked.
    #[inline(always)]
    pub fn may_look(&self) -> bool {
        !self.should_lag
    }

    /// For a progress call that has found nothing.
    #[inline(always)]
    pub fn wait(&self, turn: u32) {
        match turn.wrapping_sub(self.turn) {
            1 => (0..self.first_pauses).for_each(|_| std::hint::spin_loop()),
            turns if PAUSED_TURNS.contains(&turns) => std::hint::spin_loop(),
            _ => {}
        }
    }

    #[cold]
    fn lag(&mut self) {
        self.should_lag = false;
        let read = self.rings.records_read();
        let is_elsewhere = || self.rings.0.pid.get() as u32 != std::process::id();
        if self.rings.records_written() == self.written
            && *self.may_lag.get_or_insert_with(is_elsewhere)
        {
            let end = clock::now() + lag_after(read.wrapping_sub(self.start), self.lately);
            while clock::now() < end {
                std::hint::spin_loop();
            }
        }
    }
}

#[inline(always)]
fn is_worth_a_lag(read: u32, lately: u32) -> bool {
    lately > 1 || read.is_multiple_of(LONE_MESSAGES)
}

/// How long to stay away from a stream that has had so many messages in all, and `lately`. That is a
/// small part of the stream's own time, and next to nothing if the last wait brought few.
fn lag_after(in_all: u32, lately: u32) -> Duration {
    let limits = [
        8000,
        300 + 4 * u64::from(in_all),
        100 + 128 * u64::from(lately),
    ];
    Duration::from_nanos(limits.into_iter().fold(u64::MAX, u64::min))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_that_come_one_by_one_are_seldom_delayed() {
        let lags = |lately| {
            (1..=320)
                .filter(|&read| is_worth_a_lag(read, lately))
                .count()
        };
        assert_eq!([1, 2].map(lags), [10, 320]);
    }

    #[test]
    fn only_a_long_and_fast_stream_earns_a_long_lag() {
        let lags = [(20, 20), (u32::MAX, 1), (u32::MAX, 500)]
            .map(|(all, lately)| lag_after(all, lately).as_nanos());
        assert_eq!(lags, [380, 228, 8000]);
    }
}

//! When a polling worker asks the kernel for events, and when it gives up its core.
//!
//! Looking at memory takes nanoseconds and a system call a hundred times that, so the kernel is
//! asked only as often as the traffic so far suggests. The kernel's tick bounds the delay for a
//! program that polls seldom. Most calls only count down; the thinking is done once per stride.

use std::time::Duration;

use crate::sys::{clock, scheduler};

const LONGEST_STRIDE: u32 = 128;

/// Calls between looks at the kernel, when only a new connection or a death can come from it.
const RARELY: u32 = 8192;
/// The same, when sockets carry traffic too but memory is busier.
const BESIDE_MEMORY: u32 = 256;
/// The same, when one socket carries the traffic and is read directly.
const BESIDE_SOCKET: u32 = 32;
/// For how many empty calls memory still counts as busy.
const MEMORY_AFTERGLOW: u32 = 1024;

/// After so many empty looks at sockets, they are looked at once in so many calls.
const SOCKET_AFTERGLOW: u32 = 1024;
const BESIDE_QUIET_SOCKETS: u32 = 4;

/// What an empty call counts for if it made a system call.
const SYSCALL_WEIGHT: u32 = 32;
/// Empty calls before a yield: some 40 µs, or under 1 µs if other threads want this core.
const PATIENCE: u32 = 8192;
const PATIENCE_WHEN_CROWDED: u32 = 96;
/// Each quick yield doubles the first of those, up to so many times.
const MOST_DOUBLINGS: u8 = 3;
/// A yield that took this long ran another thread.
const SLOW_YIELD: Duration = Duration::from_micros(3);
/// Quick yields in a row that show the core to be ours again.
const CALM_YIELDS: u8 = 8;
/// The most slow yields between two tries for a core of our own.
const PARTING_PERIOD: u32 = 1024;
/// How long a thread keeps its core so that the kernel moves the other to a free one: a few ticks.
const STAND: Duration = Duration::from_millis(20);
/// Each stand that moves nobody doubles the time to the next, up to so many times.
const MOST_FAILED_STANDS: u8 = 10;

/// What the sockets of a worker are doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sockets {
    #[default]
    None,
    /// One has had all the recent traffic.
    OneBusy,
    Several,
}

/// What to do beside polling memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    None,
    ReadBusySocket,
    AskKernel,
}

#[derive(Debug, Default)]
pub struct Pacing {
    /// Calls left in this stride, and its length.
    countdown: u32,
    stride: u32,
    pub memory_had_traffic: bool,
    /// As of the last look at the kernel.
    pub sockets: Sockets,
    jiffy: u32,
    /// The kernel's tick has moved on since `take_tick`.
    ticked: bool,
    /// Calls since the last look at the kernel.
    unasked: u32,
    /// Calls since memory had traffic.
    memory_idle: u32,
    /// Strides since sockets had traffic.
    socket_idle: u32,
    /// Weighted calls since anything had traffic, or since the last yield.
    idle: u32,
    crowded: u8,
    /// Slow yields since the core was last ours alone.
    slow_yields: u32,
    doublings: u8,
    stand: Stand,
}

/// A time with no yields. The kernel moves no thread that has run in the last half millisecond, so two
/// that yield to each other stay on their core even beside an idle one.
#[derive(Debug, Default)]
struct Stand {
    end: Duration,
    /// Stands since the core was last ours alone.
    failed: u8,
}

impl Stand {
    fn begin(&mut self, now: Duration, has_free_core: impl FnOnce() -> bool) -> bool {
        let is_due = self.failed == 0 || now >= self.end + STAND * (1 << self.failed);
        let begins = is_due && has_free_core();
        if begins {
            (self.end, self.failed) = (now + STAND, MOST_FAILED_STANDS.min(self.failed + 1));
        }
        begins
    }
}

impl Pacing {
    /// Counts one call, and says whether it ends a stride.
    #[inline(always)]
    pub fn count(&mut self, memory_had_traffic: bool) -> bool {
        self.memory_had_traffic |= memory_had_traffic;
        let ended = self.countdown == 0;
        self.countdown = self.countdown.wrapping_sub(1);
        ended
    }

    /// Counts an empty call, unless it would end a stride.
    #[inline(always)]
    pub fn skip(&mut self) -> bool {
        let Some(left) = self.countdown.checked_sub(1) else {
            return false;
        };
        self.countdown = left;
        true
    }

    /// Ends a stride and plans the next.
    #[inline]
    pub fn plan(&mut self, sockets_had_traffic: bool) -> Duty {
        let calls = self.stride.max(1);
        let in_memory = std::mem::take(&mut self.memory_had_traffic);
        self.memory_idle = if in_memory {
            0
        } else {
            self.memory_idle.saturating_add(calls)
        };
        self.idle = if in_memory || sockets_had_traffic {
            0
        } else {
            self.idle + calls
        };
        self.unasked = self.unasked.saturating_add(calls);
        self.yield_if_idle();

        let jiffy = clock::jiffy();
        let ticked = std::mem::replace(&mut self.jiffy, jiffy) != jiffy;
        self.ticked |= ticked;
        let sockets_lead = self.sockets_lead();
        let interval = match self.sockets {
            Sockets::None => RARELY,
            Sockets::OneBusy if sockets_lead => BESIDE_SOCKET,
            Sockets::Several if sockets_lead => 1,
            _ => BESIDE_MEMORY,
        };
        // A program that polls seldom sees the tick move on every time.
        self.socket_idle = if sockets_had_traffic {
            0
        } else {
            self.socket_idle.saturating_add(1)
        };
        let longest = match self.socket_idle {
            _ if !sockets_lead && self.is_crowded() => PATIENCE_WHEN_CROWDED / 2,
            _ if !sockets_lead => LONGEST_STRIDE,
            ..SOCKET_AFTERGLOW => 1,
            _ => BESIDE_QUIET_SOCKETS,
        };
        self.stride = if ticked { 1 } else { (2 * calls).min(longest) };
        self.countdown = self.stride - 1;
        if sockets_lead {
            self.idle += SYSCALL_WEIGHT;
        }
        if ticked || self.unasked >= interval {
            self.unasked = 0;
            Duty::AskKernel
        } else if sockets_lead {
            Duty::ReadBusySocket
        } else {
            Duty::None
        }
    }

    /// Whether there are sockets, and memory has been quiet.
    #[inline]
    pub fn sockets_lead(&self) -> bool {
        self.sockets != Sockets::None && self.memory_idle > MEMORY_AFTERGLOW
    }

    pub fn take_tick(&mut self) -> bool {
        std::mem::take(&mut self.ticked)
    }

    /// Makes the next call look at the kernel.
    pub fn hurry(&mut self) {
        (self.countdown, self.unasked) = (0, u32::MAX);
    }

    /// Whether other threads have lately wanted this core.
    pub fn is_crowded(&self) -> bool {
        self.crowded > 0
    }

    /// Yields if nothing has happened for a while. When ranks outnumber cores, the rank that we
    /// wait for would otherwise run only after our whole time slice.
    #[inline]
    fn yield_if_idle(&mut self) {
        let patience = match self.is_crowded() {
            true => PATIENCE_WHEN_CROWDED,
            false => PATIENCE << self.doublings,
        };
        if self.idle >= patience {
            self.give_way();
        }
    }

    #[inline(never)]
    fn give_way(&mut self) {
        self.idle = 0;
        let start = clock::now();
        if start < self.stand.end {
            return;
        }
        if !is_time_to_part(self.slow_yields) {
            std::thread::yield_now();
        } else if self
            .stand
            .begin(start, scheduler::has_core_for_every_thread)
        {
            (self.crowded, self.slow_yields) = (0, self.slow_yields + 1);
            return;
        } else {
            // In a container the host's threads count too. The kernel looks for an idle core when a
            // thread wakes, though less surely.
            std::thread::sleep(Duration::from_nanos(1));
        }
        let slow = clock::now() - start > SLOW_YIELD;
        self.doublings = if slow || self.is_crowded() {
            0
        } else {
            MOST_DOUBLINGS.min(self.doublings + 1)
        };
        self.crowded = if slow {
            CALM_YIELDS
        } else {
            self.crowded.saturating_sub(1)
        };
        match self.is_crowded() {
            true => self.slow_yields = self.slow_yields.wrapping_add(slow.into()),
            false => (self.slow_yields, self.stand.failed) = (0, 0),
        }
        if slow && self.sockets != Sockets::None {
            self.unasked = u32::MAX;
        }
    }
}

/// Whether to try for a core of our own in place of this yield. That is soon, and then more seldom.
fn is_time_to_part(slow_yields: u32) -> bool {
    let period = (slow_yields / 8).next_power_of_two();
    slow_yields > 0 && slow_yields.is_multiple_of(period.clamp(2, PARTING_PERIOD))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stand_needs_a_free_core_and_waits_longer_after_each_that_fails() {
        let mut stand = Stand::default();
        assert!(!stand.begin(Duration::ZERO, || false));
        let starts: Vec<_> = (0..40)
            .filter(|&it| stand.begin(STAND * it, || true))
            .collect();
        assert_eq!(starts, [0, 3, 8, 17, 34]);
    }

    #[test]
    fn tries_come_soon_and_then_seldom() {
        let tries = |yields: std::ops::Range<u32>| yields.filter(|&it| is_time_to_part(it)).count();
        assert_eq!([0..9, 128..256, 10_000..20_240].map(tries), [4, 4, 10]);
    }
}

//! Registered buffers, and the shared receive queue that a worker has on one port.
//!
//! Each connection leases a window of receive buffers, and its peer never sends past it. So the
//! queue cannot run dry, however long the worker or one connection's owner leaves input unread.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, OnceLock};

use crate::sys::span::Dst;
use crate::sys::sync::Mutex;
use crate::sys::verbs::{Access, BATCH, CompletionQueue, Device, Local, Pinned, ReceiveQueue};

/// The most that one send carries: 8 KiB, and a frame's header.
pub const SEGMENT: usize = (8 << 10) + 64;
/// Buffers that are registered together.
const SLAB: usize = 32;

/// The limit of common devices.
const MAX_RECEIVES: usize = 32767;
const MIN_WINDOW: usize = 4;
/// A window grows to the first while its reader keeps up, and to the second while it computes.
const BUSY_WINDOW: usize = 128;
const MAX_WINDOW: usize = 512;
/// What a queue's windows may have, all together, beyond the least.
const EXTRA: usize = 4096;

/// Numbered buffers, whose count only grows.
pub struct Buffers {
    device: Arc<Device>,
    slabs: Box<[OnceLock<Box<Pinned>>]>,
}

impl Buffers {
    pub fn new(device: &Arc<Device>, limit: usize) -> Self {
        Self {
            device: device.clone(),
            slabs: (0..limit / SLAB).map(|_| OnceLock::new()).collect(),
        }
    }

    /// Adds to the `count` buffers that there are, and returns the new numbers.
    pub fn grow(&self, count: usize) -> io::Result<Range<usize>> {
        let full = || {
            io::Error::new(
                io::ErrorKind::QuotaExceeded,
                "the worker has all the connections that one port can serve",
            )
        };
        let slab = self.slabs.get(count / SLAB).ok_or_else(full)?;
        _ = slab.set(Box::new(Pinned::new(
            &self.device,
            SLAB * SEGMENT,
            Access::NONE,
        )?));
        Ok(count..count + SLAB)
    }

    #[inline]
    fn slab(&self, number: usize) -> &Pinned {
        self.slabs[number / SLAB]
            .get()
            .expect("a number comes from `grow`")
    }

    #[inline]
    pub fn bytes(&self, number: usize) -> Dst<'_> {
        self.slab(number).bytes(number % SLAB * SEGMENT, SEGMENT)
    }

    #[inline]
    pub fn part(&self, number: usize, len: usize) -> Local {
        self.slab(number).part(number % SLAB * SEGMENT, len)
    }
}

/// What all of a worker's connections on one port share. A receive's id is its buffer's number.
pub struct Queues {
    pub completions: Arc<CompletionQueue>,
    pub receives: Arc<ReceiveQueue>,
    pub buffers: Buffers,
    /// The most send requests that may be under way, but for two on each connection. Any of them
    /// may fail, and then has a completion whether or not it was signalled.
    pub max_sends: usize,
    max_extra: usize,
    budget: Mutex<Budget>,
}

#[derive(Default)]
struct Budget {
    buffers: usize,
    leases: usize,
    /// Of all windows, beyond the least.
    extra: usize,
}

impl Queues {
    pub fn new(device: &Arc<Device>, wakes: bool) -> io::Result<Self> {
        let receives = MAX_RECEIVES
            .min(device.max_shared_receives())
            .min(device.max_completions() / 2);
        Ok(Self {
            // Sends get the other half. A connection takes at least five receives.
            completions: CompletionQueue::new(device, 2 * receives, wakes)?,
            receives: ReceiveQueue::new(device, receives)?,
            buffers: Buffers::new(device, receives),
            max_sends: receives / 2,
            max_extra: EXTRA.min(receives / 4),
            budget: Mutex::default(),
        })
    }

    pub fn post(&self, numbers: impl Iterator<Item = usize>) -> io::Result<()> {
        self.receives
            .post(numbers.map(|it| (it as u64, self.buffers.part(it, SEGMENT))))
    }

    /// Posts enough new buffers for the budget to grow by this much, and grows it.
    fn provide(&self, budget: &mut Budget, leases: usize, extra: usize) -> io::Result<()> {
        let (leases, extra) = (budget.leases + leases, budget.extra + extra);
        // One more than each window, for a grant of credit, and a batch that waits to be posted.
        while budget.buffers < leases * (MIN_WINDOW + 1) + extra + BATCH {
            let added = self.buffers.grow(budget.buffers)?;
            budget.buffers = added.end;
            self.post(added)?;
        }
        (budget.leases, budget.extra) = (leases, extra);
        Ok(())
    }
}

/// A connection's share of the receive buffers. Its worker and the control thread both change it,
/// under the budget's lock.
pub struct Lease {
    pub queues: Arc<Queues>,
    window: AtomicUsize,
    /// All that `widen` has added. The peer hears of that from the control thread.
    bonus: AtomicU32,
}

impl Lease {
    /// The first connections start wide. Most of the extra is left for those that prove to need it.
    pub fn new(queues: &Arc<Queues>) -> io::Result<Self> {
        let mut budget = queues.budget.lock();
        queues.provide(&mut budget, 1, 0)?;
        let extra = (queues.max_extra / 4).saturating_sub(budget.extra) / 8;
        let extra = extra.min(BUSY_WINDOW - MIN_WINDOW);
        let extra = queues.provide(&mut budget, 0, extra).map_or(0, |()| extra);
        Ok(Self {
            queues: queues.clone(),
            window: (MIN_WINDOW + extra).into(),
            bonus: 0.into(),
        })
    }

    #[inline]
    pub fn window(&self) -> usize {
        self.window.load(Relaxed)
    }

    #[inline]
    pub fn bonus(&self) -> u32 {
        self.bonus.load(Relaxed)
    }

    /// Doubles the window as far as `most` and the budget allow, and returns how much that added.
    fn grow(&self, budget: &mut Budget, most: usize) -> usize {
        let left = self.queues.max_extra - budget.extra;
        let more = self
            .window()
            .min(most.saturating_sub(self.window()))
            .min(left);
        let more = self.queues.provide(budget, 0, more).map_or(0, |()| more);
        self.window.fetch_add(more, Relaxed);
        more
    }

    /// Grows the window of a connection whose sender has run out of credit, and returns the bonus.
    pub fn widen(&self) -> u32 {
        let mut budget = self.queues.budget.lock();
        let more = self.grow(&mut budget, MAX_WINDOW) as u32;
        self.bonus.fetch_add(more, Relaxed).wrapping_add(more)
    }

    /// Doubles the window of a busy connection, or halves it if it has more than its share of a
    /// budget that is nearly spent. `unused` is the credit in the peer's hands, without the bonus.
    /// Returns the window without the bonus. Both of those wrap.
    pub fn adapt(&self, unused: u32) -> u32 {
        let (mut budget, most) = (self.queues.budget.lock(), self.queues.max_extra);
        let half = self.window() / 2;
        if most - budget.extra >= BUSY_WINDOW || half < MIN_WINDOW + most / budget.leases {
            self.grow(&mut budget, BUSY_WINDOW);
        } else if unused.wrapping_add(self.bonus()) as usize <= half {
            budget.extra -= half;
            self.window.fetch_sub(half, Relaxed);
        }
        (self.window() as u32).wrapping_sub(self.bonus())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut budget = self.queues.budget.lock();
        budget.leases -= 1;
        budget.extra -= self.window() - MIN_WINDOW;
    }
}

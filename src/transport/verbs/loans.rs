//! The program's own registrations, while it has named them for operations that are under way.
//!
//! Nothing reports that registered memory was freed and its addresses used again. So a transfer uses
//! such a registration only while some operation vouches for it, by holding a `Loan`.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::pins::{Pinning, Pins};
use super::port::RdmaPort;
use crate::sys::span::Src;

/// Until it is dropped, transfers from and to a registration's range use that registration.
pub struct Loan(Arc<Pinning>);

impl Loan {
    /// See `Pins::gpu_port`.
    pub fn gpu_port(&self) -> Option<&Arc<RdmaPort>> {
        self.0.gpu_port.as_ref()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.loans.fetch_sub(1, Relaxed);
    }
}

/// Those that one worker has been lent lately.
#[derive(Default)]
pub struct Loans {
    /// By the logarithm of the length, which bounds how far before an address one that holds it can
    /// start. Then by start, and by identity.
    all: BTreeMap<(u32, usize, usize), Weak<Pinning>>,
    /// At this count, those that are not on loan are forgotten.
    limit: usize,
}

fn on_loan(pinning: &Weak<Pinning>) -> Option<Arc<Pinning>> {
    pinning.upgrade().filter(|it| it.loans.load(Relaxed) > 0)
}

impl Loans {
    #[inline]
    pub fn add(&mut self, pins: &Pins) -> Option<Loan> {
        let pinning = pins.0.as_ref()?;
        pinning.loans.fetch_add(1, Relaxed);
        if self.all.len() > self.limit {
            self.all.retain(|_, it| on_loan(it).is_some());
            self.limit = 2 * self.all.len() + 16;
        }
        let (range, identity) = (&pinning.range, Arc::as_ptr(pinning).addr());
        let key = (range.len().ilog2(), range.start, identity);
        self.all
            .entry(key)
            .or_insert_with(|| Arc::downgrade(pinning));
        Some(Loan(pinning.clone()))
    }

    /// One that is on loan and holds `data`.
    #[inline]
    pub fn find(&self, data: Src<'_>) -> Option<Arc<Pinning>> {
        let (start, mut class) = (data.as_ptr().addr(), data.len().max(1).ilog2());
        loop {
            class = self.all.range((class, 0, 0)..).next()?.0.0;
            let earliest = start.saturating_sub(usize::MAX >> (usize::BITS - 1 - class));
            let near = self
                .all
                .range((class, earliest, 0)..=(class, start, usize::MAX));
            let mut lent = near.rev().filter_map(|it| on_loan(it.1));
            if let Some(found) = lent.find(|it| start + data.len() <= it.range.end) {
                return Some(found);
            }
            class += 1;
        }
    }
}

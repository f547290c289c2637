//! A worker's shared-memory connections, and which of them are polled.
//!
//! Rings with recent traffic are polled on every progress call. The rest are parked: their writers
//! press the doorbell.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::pair::{FIRST_LAP, Pair, Pulling};
use super::segment::RING_CAPACITY;
use crate::sys::cell::Exclusive;
use crate::transport::Notice;
use crate::transport::reactor::Reactor;

/// So few rings cost less to poll than to wake, and are given longer.
const FEW: usize = 2;
/// Kernel ticks without traffic before a ring's writer is asked to press the doorbell.
const TICKS_TO_WISH: u8 = 2;
const TICKS_TO_WISH_IF_FEW: u8 = 16;
/// And from then until polling stops. A writer to a worker that never sleeps has no fence between
/// its record and its look at the wish, so a record can come just after the wish, unannounced.
const TICKS_OF_GRACE: u8 = 2;
/// The age of a ring whose writer has just been asked.
const WISHED: u8 = 100;

/// How much one worker's rings may grow in all: for any traffic, and for traffic that fills them.
const GROWTH: usize = 1 << 20;
const GROWTH_UNDER_PRESSURE: usize = 4 << 20;
/// That takes a lap only so far. Beyond, there is as much again as one ring can use.
pub const COMMON_LAP: usize = 1 << 20;

pub struct Roster {
    pub reactor: Rc<Reactor>,
    /// Whether the settings allow cross-memory attach.
    pub attach: bool,
    slots: RefCell<Vec<Option<Rc<Pair>>>>,
    free_slots: RefCell<Vec<u32>>,
    polled: Exclusive<Vec<Rc<Pair>>>,
    /// The slot that the next tick checks.
    patrol: Cell<usize>,
    /// Up to `COMMON_LAP`, and beyond it.
    grown: Cell<usize>,
    grown_further: Cell<usize>,
}

impl Roster {
    pub fn new(reactor: Rc<Reactor>, attach: bool) -> Self {
        let (slots, free_slots, polled, patrol, grown, grown_further) = Default::default();
        Self {
            reactor,
            attach,
            slots,
            free_slots,
            polled,
            patrol,
            grown,
            grown_further,
        }
    }

    /// The slot that the next pair to be added must have.
    pub fn next_slot(&self) -> u32 {
        let free = self.free_slots.borrow().last().copied();
        free.unwrap_or(self.slots.borrow().len() as u32)
    }

    pub fn add(&self, pair: &Rc<Pair>) {
        let mut slots = self.slots.borrow_mut();
        match self.free_slots.borrow_mut().pop() {
            Some(slot) => slots[slot as usize] = Some(pair.clone()),
            None => slots.push(Some(pair.clone())),
        }
        self.unpark(pair);
    }

    pub fn remove(&self, pair: &Rc<Pair>) {
        self.reactor.remove(&pair.socket);
        self.slots.borrow_mut()[pair.slot as usize] = None;
        self.free_slots.borrow_mut().push(pair.slot);
        if pair.idle_ticks.get().is_some() {
            self.polled
                .borrow_mut()
                .retain(|other| !Rc::ptr_eq(other, pair));
        }
        let lap = pair.writer.lap();
        self.grown
            .update(|it| it - (lap.min(COMMON_LAP) - FIRST_LAP));
        self.grown_further
            .update(|it| it - lap.saturating_sub(COMMON_LAP));
    }

    pub fn get(&self, slot: usize) -> Option<Rc<Pair>> {
        self.slots.borrow().get(slot)?.clone()
    }

    pub fn slot_count(&self) -> usize {
        self.slots.borrow().len()
    }

    pub fn unpark(&self, pair: &Rc<Pair>) {
        if pair.idle_ticks.replace(Some(0)).is_none() {
            self.polled.borrow_mut().push(pair.clone());
        }
    }

    /// Has polling look at more than the pair's ring.
    pub fn alert(&self, pair: &Rc<Pair>) {
        pair.alert.set(true);
        self.unpark(pair);
    }

    /// Whether a ring may double this lap.
    pub fn grant(&self, lap: usize, under_pressure: bool) -> bool {
        let (grown, limit) = match lap {
            COMMON_LAP.. => (&self.grown_further, RING_CAPACITY - COMMON_LAP),
            _ if under_pressure => (&self.grown, GROWTH_UNDER_PRESSURE),
            _ => (&self.grown, GROWTH),
        };
        let granted = grown.get() + lap <= limit;
        if granted {
            grown.update(|it| it + lap);
        }
        granted
    }

    #[inline(always)]
    pub fn poll(&self, notices: &mut Vec<Notice>) {
        for pair in self.polled.borrow_mut().iter() {
            if (pair.alert.get() && pair.has_other_work()) || pair.reader.has_record() {
                notices.push(Notice::Ready(pair.token.get()));
            }
        }
    }

    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        let Some(polled) = self.polled.try_borrow_mut() else {
            return false;
        };
        for pair in polled.iter() {
            if pair.reader.has_record() || pair.alert.get() {
                return false;
            }
        }
        true
    }

    pub fn all_are_parked(&self) -> bool {
        self.polled.borrow_mut().is_empty()
    }

    /// Asks every peer to notify us of whatever we wait for. A parked ring has asked already.
    pub fn wish(&self) {
        for pair in self.polled.borrow_mut().iter() {
            pair.reader.wish_for_news();
            if pair.blocked_at.get().is_some() {
                pair.writer.wish_for_room();
            }
        }
    }

    /// Ages the polled rings by one kernel tick, and parks the idle ones.
    pub fn tick(&self) {
        let mut polled = self.polled.borrow_mut();
        let patience = if polled.len() > FEW {
            TICKS_TO_WISH
        } else {
            TICKS_TO_WISH_IF_FEW
        };
        polled.retain(|pair| {
            let sequence = pair.reader.sequence();
            let active = pair.last_sequence.replace(sequence) != sequence
                || pair.blocked_at.get().is_some()
                || pair.pulling.get() != Pulling::No
                || pair.reader.has_record();
            let ticks = pair.idle_ticks.get().unwrap_or(0);
            let ticks = match ticks {
                _ if active => 0,
                WISHED.. if !pair.reader.awaits_news() => 0,
                ..WISHED if ticks + 1 >= patience => {
                    pair.reader.wish_for_news();
                    WISHED
                }
                _ => ticks + 1,
            };
            let park = ticks >= WISHED + TICKS_OF_GRACE;
            pair.idle_ticks.set((!park).then_some(ticks));
            !park
        });
        drop(polled);
        // The wait before parking makes a missed record all but impossible; this makes it harmless.
        self.patrol
            .set((self.patrol.get() + 1) % self.slot_count().max(1));
        if let Some(pair) = self
            .get(self.patrol.get())
            .filter(|pair| pair.reader.has_record())
        {
            self.unpark(&pair);
        }
    }
}

//! A worker's shared-memory connections, and which of them are polled.
//!
//! Rings with recent traffic are polled on every progress call. The rest are parked: their writers
//! press the doorbell.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use rustix::process::Resource;

use super::ShmConnection;
use super::bounce;
use super::consent;
use super::mailbox::Handle;
use super::monitor::{self, Monitor};
use super::pair::{FIRST_LAP, Pair, Pulling, Stage};
use super::segment::{RING_CAPACITY, Segment};
use super::signals::{Contact, Signals};
use crate::sys::cell::Exclusive;
use crate::sys::huge_pages::Wear;
use crate::sys::{clock, rlimit};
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

/// Under a limit on address space, no ring that we read takes more than this part of it.
const RINGS_PER_ADDRESS_SPACE: usize = 4096;

/// A polling worker probes every peer once in this time, and so many at least at each tick.
const PROBE_PERIOD: Duration = Duration::from_millis(100);
const PROBES_PER_TICK: usize = 4;
const SHORTEST_TICK: Duration = Duration::from_micros(500);
/// For so long, a probe stands for the present. A process takes longer than that to exit.
const FRESH_PROBE: Duration = Duration::from_micros(100);

/// A sender that is stopped just after its copy sends no notice, so a cancelled pull sets an alarm.
pub const CANCEL_RECHECK: Duration = Duration::from_micros(500);

pub struct Table {
    pub reactor: Rc<Reactor>,
    pub signals: Arc<Signals>,
    pub mailbox: Handle,
    /// Whether the settings allow cross-memory attach.
    pub attach: bool,
    pub wear: RefCell<Wear>,
    pub bounce: Rc<bounce::Buffer>,
    /// Other threads have lately wanted this core, so a peer is unlikely to be running beside us.
    pub is_crowded: Cell<bool>,
    slots: RefCell<Vec<Option<Rc<Pair>>>>,
    free_slots: RefCell<Vec<u32>>,
    polled: Exclusive<Vec<Rc<Pair>>>,
    /// The slot that was last probed, and when.
    probed: Cell<(usize, Duration)>,
    /// Set when the worker first sleeps. If it has no thread, alarms stand in for one.
    monitor: OnceCell<Option<Monitor>>,
    /// Up to `COMMON_LAP`, and beyond it.
    grown: Cell<usize>,
    grown_further: Cell<usize>,
}

impl Table {
    pub fn new(reactor: Rc<Reactor>, signals: Arc<Signals>, mailbox: Handle, attach: bool) -> Self {
        let (slots, free_slots, polled, probed, monitor, grown, grown_further) = Default::default();
        Self {
            reactor,
            signals,
            mailbox,
            attach,
            wear: RefCell::default(),
            bounce: Rc::default(),
            is_crowded: Cell::new(false),
            slots,
            free_slots,
            polled,
            probed,
            monitor,
            grown,
            grown_further,
        }
    }

    /// Makes a connection, which takes no writes until `open`.
    pub fn add(
        self: &Rc<Self>,
        segment: Segment,
        side: usize,
        contact: Contact,
        peer_sleeps: bool,
    ) -> ShmConnection {
        let mut slots = self.slots.borrow_mut();
        let slot = self.free_slots.borrow_mut().pop().unwrap_or_else(|| {
            slots.push(None);
            slots.len() as u32 - 1
        });
        let signals = self.signals.clone();
        let pair = Rc::new(Pair::new(
            segment,
            side,
            slot,
            contact,
            peer_sleeps,
            signals,
        ));
        slots[slot as usize] = Some(pair.clone());
        self.unpark(&pair);
        ShmConnection::new(pair, self.clone())
    }

    /// Writes what the peer must know of us to the pair's header.
    pub fn describe_own_side(&self, pair: &Pair) {
        let own = pair.own();
        own.slot.store(pair.slot + 1, Relaxed);
        if self.attach {
            let address = (&raw const pair.header.nonce).addr() as u64;
            own.nonce_address.store(address, Relaxed);
        }
        let lap = rlimit::get(Resource::As) / RINGS_PER_ADDRESS_SPACE;
        let lap = lap.clamp(FIRST_LAP, RING_CAPACITY).next_power_of_two();
        own.longest_lap.store(lap as u32, Relaxed);
    }

    /// Starts using a pair whose segment both sides can reach. `pid` is zero if it is unknown.
    pub fn open(&self, pair: &Rc<Pair>, pid: i32) {
        self.describe_own_side(pair);
        // Pairs with the fence in `Pair::notify`.
        fence(SeqCst);
        pair.pid.set(pid);
        pair.stage.set(Stage::Open);
        self.unpark(pair);
        if let Some(monitor) = self.monitor() {
            monitor.watch(pair.slot, pair.contact.presence);
        }
    }

    /// Notes that nothing more will come from the pair's peer.
    pub fn end(&self, pair: &Rc<Pair>) {
        pair.owes_last_notice.set(true);
        self.alert(pair);
        pair.stage.set(Stage::Ended);
        self.monitor().inspect(|it| it.forget(pair.slot));
    }

    fn monitor(&self) -> Option<&Monitor> {
        self.monitor.get()?.as_ref()
    }

    /// Looks at a slot whose peer has called for attention.
    pub fn attend(&self, slot: usize, notices: &mut Vec<Notice>) {
        let Some(pair) = self.get(slot) else { return };
        self.unpark(&pair);
        consent::answer(&pair);
        let has_closed = !pair.has_ended() && pair.peer_has_closed();
        if has_closed {
            self.end(&pair);
        }
        if has_closed || pair.reader.has_record() {
            notices.push(Notice::Ready(pair.token.get()));
        }
    }

    /// Ends an open pair if its peer is gone, and says whether it did.
    fn probe(&self, pair: &Rc<Pair>) -> bool {
        let is_gone = pair.stage.get() == Stage::Open
            && (self.signals.is_inherited() || pair.peer_has_closed() || pair.peer_is_gone());
        if is_gone {
            self.end(pair);
        }
        is_gone
    }

    fn check_peer(&self, slot: usize, notices: &mut Vec<Notice>) {
        let Some(pair) = self.get(slot) else { return };
        // A peer may have asked before it was welcomed.
        consent::answer(&pair);
        if self.probe(&pair) {
            notices.push(Notice::Ready(pair.token.get()));
        } else if pair.reader.has_record() {
            // The wait before parking makes a missed record all but impossible; this makes it harmless.
            self.unpark(&pair);
        }
    }

    /// Probes a peer out of its turn, unless that was done a moment ago.
    pub fn check_peer_now(&self, pair: &Rc<Pair>) {
        let now = clock::now();
        if now - pair.probed_at.get() >= FRESH_PROBE {
            pair.probed_at.set(now);
            self.probe(pair);
        }
    }

    pub fn check_due_peers(&self, notices: &mut Vec<Notice>) {
        let slots = self.slot_count();
        if slots == 0 {
            return;
        }
        let ((last, then), now) = (self.probed.get(), clock::now());
        if now - then >= SHORTEST_TICK {
            let share = (now - then).div_duration_f32(PROBE_PERIOD);
            let count = ((share * slots as f32) as usize)
                .max(PROBES_PER_TICK)
                .min(slots);
            (1..=count).for_each(|step| self.check_peer((last + step) % slots, notices));
            self.probed.set(((last + count) % slots, now));
        }
    }

    pub fn check_reported_deaths(&self, notices: &mut Vec<Notice>) {
        if self.monitor().is_some_and(Monitor::take_death) {
            (0..self.slot_count()).for_each(|slot| self.check_peer(slot, notices));
        }
    }

    /// Makes a death, and a doorbell that is rung from another network namespace, wake the reactor.
    pub fn watch_while_asleep(&self) {
        if self.signals.is_inherited() {
            return;
        }
        let start = || {
            let monitor = Monitor::start(self.signals.clone(), self.mailbox.page.clone())
                .inspect_err(|error| {
                    log::warn!(
                        "a sleeping worker will wake by a timer, for want of a thread: {error}"
                    );
                })
                .ok()?;
            let slots = self.slots.borrow();
            for pair in slots
                .iter()
                .flatten()
                .filter(|it| it.stage.get() == Stage::Open)
            {
                monitor.watch(pair.slot, pair.contact.presence);
            }
            Some(monitor)
        };
        if self.monitor.get_or_init(start).is_none() {
            self.reactor.alarm(monitor::PERIOD);
        }
    }

    pub fn on_alarm(&self, notices: &mut Vec<Notice>) {
        if matches!(self.monitor.get(), Some(None)) {
            self.check_due_peers(notices);
            self.reactor.alarm(monitor::PERIOD);
        }
        let is_cancelling = |pair: &Rc<Pair>| pair.is_cancelling.get();
        if self.polled.borrow_mut().iter().any(is_cancelling) {
            self.reactor.alarm(CANCEL_RECHECK);
        }
    }

    pub fn remove(&self, pair: &Rc<Pair>) {
        self.end(pair);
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

    /// The count that doubling this lap adds to, unless that would pass its limit.
    fn budget(&self, lap: usize, under_pressure: bool) -> Option<&Cell<usize>> {
        let (grown, limit) = match lap {
            COMMON_LAP.. => (&self.grown_further, RING_CAPACITY - COMMON_LAP),
            _ if under_pressure => (&self.grown, GROWTH_UNDER_PRESSURE),
            _ => (&self.grown, GROWTH),
        };
        (grown.get() + lap <= limit).then_some(grown)
    }

    /// Whether a ring could double this lap, once it is full.
    pub fn may_grant(&self, lap: usize) -> bool {
        self.budget(lap, true).is_some()
    }

    /// Whether a ring may double this lap now.
    pub fn grant(&self, lap: usize, under_pressure: bool) -> bool {
        let budget = self.budget(lap, under_pressure);
        budget.inspect(|it| it.update(|it| it + lap)).is_some()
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

    /// Gives the peers that have ordered chunks enough to go on with, in turns.
    pub fn serve_orders(&self) {
        let polled = self.polled.borrow_mut();
        let serve = |pair: &&Rc<Pair>| pair.may_help.get() && bounce::serve(pair);
        _ = (0..bounce::WINDOW).all(|_| polled.iter().filter(serve).count() > 0);
    }

    pub fn has_orders(&self) -> bool {
        let has_order = |pair: &Rc<Pair>| pair.may_help.get() && bounce::has_order(pair);
        self.polled.borrow_mut().iter().any(has_order)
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
    }
}

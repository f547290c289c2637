//! What a worker does for its verbs connections by the clock: probing silent peers, demoting quiet
//! sessions, and destroying spent queue pairs.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::hub::Hub;
use super::message::Id;
use super::station::Pair;
use crate::sys::clock;

/// A keepalive interval has so many rounds, and each visits at most so many connections.
const ROUNDS: u32 = 8;
const PER_ROUND: usize = 128;
/// A promoted session is quiet if it has carried nothing between two sweeps.
const SWEEP: Duration = Duration::from_secs(1);
/// How long a halted queue pair waits for its device's last word. Soft-RoCE never gives it.
const LAST_WORD: Duration = Duration::from_secs(1);
const FIRST_LOOK: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Upkeep {
    /// Connections in the order of their next visit. Some may be gone.
    rota: VecDeque<Id>,
    next_round: Option<Duration>,
    /// Sessions that have a promotion.
    promoted: Vec<Id>,
    next_sweep: Option<Duration>,
    /// With when each was halted.
    retired: Vec<(Pair, Duration)>,
    next_look: Option<Duration>,
}

impl Hub {
    fn plan(&self, timer: &mut Option<Duration>, delay: Duration) {
        let due = clock::now() + delay;
        *timer = Some(timer.map_or(due, |it| it.min(due)));
        self.reactor.alarm(delay);
    }

    fn plan_round(&self, upkeep: &mut Upkeep) {
        if let (Some(interval), None) =
            (self.devices.settings.keepalive_interval, upkeep.next_round)
        {
            let interval = interval.clamp(Duration::from_secs(1), Duration::from_secs(8 * 3600));
            self.plan(&mut upkeep.next_round, interval / ROUNDS);
        }
    }

    /// Gives a connection a place in the rounds.
    pub fn watch(&self, id: Id) {
        let (mut upkeep, links) = (self.upkeep.borrow_mut(), self.links.borrow());
        if upkeep.rota.len() > 2 * links.len() {
            upkeep.rota.retain(|it| links.contains_key(it));
        }
        upkeep.rota.push_back(id);
        self.plan_round(&mut upkeep);
    }

    /// Has the sweeps visit a session for as long as it has a promotion.
    pub fn watch_promotion(&self, session: Id) {
        let mut upkeep = self.upkeep.borrow_mut();
        if !upkeep.promoted.contains(&session) {
            upkeep.promoted.push(session);
        }
        self.plan(&mut upkeep.next_sweep, SWEEP);
    }

    /// Keeps a halted queue pair until it has given back its buffers of the shared receive queue.
    pub fn retire(&self, pair: Pair) {
        let mut upkeep = self.upkeep.borrow_mut();
        upkeep.retired.push((pair, clock::now()));
        self.plan(&mut upkeep.next_look, FIRST_LOOK);
    }

    pub fn on_alarm(self: &Rc<Self>, now: Duration) {
        let [has_round, has_sweep, has_look] = {
            let Upkeep {
                next_round,
                next_sweep,
                next_look,
                ..
            } = &mut *self.upkeep.borrow_mut();
            [next_round, next_sweep, next_look].map(|timer| {
                let is_due = timer.take_if(|due| *due <= now).is_some();
                timer.inspect(|&due| self.reactor.alarm(due - now));
                is_due
            })
        };
        if has_round {
            self.do_round(now);
        }
        if has_sweep {
            let sessions = std::mem::take(&mut self.upkeep.borrow_mut().promoted);
            for id in sessions {
                if self.session(id).is_some_and(|it| it.sweep(self)) {
                    self.watch_promotion(id);
                }
            }
        }
        if has_look {
            self.destroy_spent(now);
        }
    }

    fn do_round(self: &Rc<Self>, now: Duration) {
        self.read_mail();
        while self.read_completions() {}
        let (mut upkeep, links) = (self.upkeep.borrow_mut(), self.links.borrow());
        for _ in 0..upkeep.rota.len().min(PER_ROUND) {
            let id = upkeep.rota.pop_front().expect("it was counted");
            if let Some(link) = links.get(&id) {
                self.with(link, |it| it.check(now));
                upkeep.rota.push_back(id);
            }
        }
        if !upkeep.rota.is_empty() {
            self.plan_round(&mut upkeep);
        }
        self.rails
            .borrow()
            .iter()
            .for_each(|it| it.port.adapter.cache.tidy());
    }

    fn destroy_spent(self: &Rc<Self>, now: Duration) {
        let mut upkeep = self.upkeep.borrow_mut();
        let is_over =
            |(pair, since): &mut (Pair, Duration)| pair.is_spent() || now >= *since + LAST_WORD;
        let spent: Vec<_> = upkeep.retired.extract_if(.., is_over).collect();
        if let Some(&(_, since)) = upkeep.retired.last() {
            self.plan(
                &mut upkeep.next_look,
                FIRST_LOOK.max(now.saturating_sub(since)),
            );
        }
        drop(upkeep);
        // Destroying a pair drops its unread completions, and with them the buffers that they name.
        while self.read_completions() {}
        drop(spent);
    }
}

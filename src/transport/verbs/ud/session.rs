//! A connection that datagrams carry, and the reliable queue pairs that it is promoted to.
//!
//! Marks among the datagrams keep the stream in order. `PROMOTED` says that the next bytes are on a
//! queue pair. `DEMOTED` says that its writer has left that pair, and after how many segments. A side
//! leaves only once all that it began there has ended, and the pair is closed when both have left.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use super::Ud;
use super::protocol::{DATA, Segment, TimedOut};
use crate::error::Error;
use crate::sys::bytes::Reader;
use crate::sys::clock;
use crate::sys::span::Src;
use crate::transport::verbs::buffers::SEGMENT;
use crate::transport::verbs::control::Order;
use crate::transport::verbs::hub::Hub;
use crate::transport::verbs::link::{Link, Phase, Shared};
use crate::transport::verbs::message::Id;

const PROMOTED: u8 = 1;
const DEMOTED: u8 = 2;

/// So many datagrams of data earn a promotion.
const EARNED: u32 = 64;
/// How long after a promotion has failed the next may be tried.
const RETRY: Duration = Duration::from_secs(1);

pub struct Session {
    id: Id,
    /// The link that holds it, and has the connection's token and phase.
    owner: Weak<RefCell<Link>>,
    ud: Arc<Ud>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// The segment that is being read, and how far.
    bytes: Vec<u8>,
    offset: usize,
    /// A `DEMOTED` that waits for the last bytes of its queue pair.
    mark: Option<Segment>,
    /// The promotion that has the next input, and its count of segments read if it is gone.
    reading: Option<(Id, u32)>,
    /// Oldest first. All but the last have ended, or been left.
    promotions: Vec<Promotion>,
    score: u32,
    /// No promotion is tried before this, or ever.
    next_try: Option<Duration>,
    /// Bytes were lost with a queue pair.
    has_lost: bool,
}

struct Promotion {
    id: Id,
    link: Shared<Link>,
    stay: Stay,
    /// Our `PROMOTED` has gone.
    is_written: bool,
    has_peer_left: bool,
    /// The count of its operations, and that count at the last sweep.
    uses: (u32, Option<u32>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stay {
    Using,
    /// Nothing new begins on it.
    Leaving,
    Left,
}

impl State {
    fn find(&mut self, id: Id) -> Option<&mut Promotion> {
        self.promotions.iter_mut().find(|it| it.id == id)
    }

    fn in_use(&mut self) -> Option<&mut Promotion> {
        let last = self.promotions.last_mut();
        last.filter(|it| it.stay == Stay::Using && it.link.borrow().is_live())
    }

    /// The link that has the next input, unless the datagrams have.
    fn source(&mut self) -> Option<Shared<Link>> {
        Some(self.find(self.reading?.0)?.link.clone())
    }
}

impl Session {
    pub fn new(owner: &Shared<Link>, ud: Arc<Ud>, may_promote: bool) -> Self {
        let next_try = may_promote.then_some(Duration::ZERO);
        Self {
            id: owner.borrow().id,
            owner: Rc::downgrade(owner),
            ud,
            state: RefCell::new(State {
                next_try,
                ..State::default()
            }),
        }
    }

    fn fail(&self, hub: &Hub, error: Error) {
        if let Some(owner) = self.owner.upgrade() {
            hub.with(&owner, |it| it.fail(error));
        }
    }

    fn send_mark(&self, kind: u8, promotion: Id, count: u32) {
        let bytes = [&promotion.other().0.to_le_bytes()[..], &count.to_le_bytes()].concat();
        let mark = Segment { kind, bytes };
        self.ud.change(|it| it.push(self.id, mark, clock::now()));
    }

    pub fn each_link(&self, mut visit: impl FnMut(&Shared<Link>)) {
        self.state
            .borrow()
            .promotions
            .iter()
            .for_each(|it| visit(&it.link));
    }

    /// The promotion that takes new operations, which may still be connecting.
    pub fn carrier(&self) -> Option<Shared<Link>> {
        let mut state = self.state.borrow_mut();
        let promotion = state.in_use()?;
        promotion.uses.0 = promotion.uses.0.wrapping_add(1);
        Some(promotion.link.clone())
    }

    /// Whether `promote` would dial.
    pub fn may_promote(&self, hub: &Hub) -> bool {
        let (state, port) = (self.state.borrow(), self.ud.port);
        state.promotions.is_empty()
            && hub.station.pairs(port) < hub.devices.rdma.ports()[port].budget
            && self.owner.upgrade().is_some_and(|it| it.borrow().is_live())
            && state.next_try.is_some_and(|it| it <= clock::now())
    }

    /// Dials a queue pair, if the budget has room for one.
    pub fn promote(&self, hub: &Hub) -> Option<Shared<Link>> {
        self.state.borrow_mut().score = 0;
        let id = self.may_promote(hub).then(Id::random)?;
        let station = Arc::downgrade(&hub.station);
        hub.control
            .orders
            .post(Order::Promote(station, self.id, id));
        Some(self.add_promotion(hub, id))
    }

    pub fn add_promotion(&self, hub: &Hub, id: Id) -> Shared<Link> {
        let link = hub.new_link(id, self.owner.upgrade().and_then(|it| it.borrow().token));
        self.state.borrow_mut().promotions.push(Promotion {
            id,
            link: link.clone(),
            stay: Stay::Using,
            is_written: false,
            has_peer_left: false,
            uses: (0, None),
        });
        hub.watch_promotion(self.id);
        link
    }

    fn earn(&self, hub: &Hub, datagrams: u32) {
        let mut state = self.state.borrow_mut();
        state.score += datagrams;
        if state.score >= EARNED {
            drop(state);
            self.promote(hub);
        }
    }

    /// Starts leaving a promotion that is quiet while the budget is tight. Says whether there are any.
    pub fn sweep(&self, hub: &Rc<Hub>) -> bool {
        let budget = hub.devices.rdma.ports()[self.ud.port].budget;
        let is_tight = hub.station.pairs(self.ud.port) >= budget - budget / 8;
        if let Some(promotion) = self.state.borrow_mut().in_use() {
            let (uses, before) = promotion.uses;
            promotion.uses.1 = Some(uses);
            if is_tight && before == Some(uses) && promotion.link.borrow().phase == Phase::Open {
                promotion.stay = Stay::Leaving;
            }
        }
        self.tend(hub);
        !self.state.borrow().promotions.is_empty()
    }

    /// Moves each promotion on, and closes those that are over.
    fn tend(&self, hub: &Rc<Hub>) {
        let mut state = self.state.borrow_mut();
        if state.promotions.is_empty() {
            return;
        }
        let is_over = |it: &mut Promotion| self.tend_promotion(hub, it);
        let over: Vec<_> = state.promotions.extract_if(.., is_over).collect();
        for promotion in &over {
            let mut link = promotion.link.borrow_mut();
            if let Some((_, count)) = state.reading.as_mut().filter(|it| it.0 == promotion.id) {
                *count = link.stream.as_ref().map_or(0, |it| it.consumed);
            }
            state.has_lost |= !link.is_delivered();
            if promotion.stay != Stay::Left {
                state.next_try = state.next_try.map(|_| clock::now() + RETRY);
            }
        }
        drop(state);
        over.iter().for_each(|it| hub.close(&it.link));
    }

    /// Says whether it is over.
    fn tend_promotion(&self, hub: &Hub, it: &mut Promotion) -> bool {
        let phase = it.link.borrow().phase;
        if it.has_peer_left && it.stay == Stay::Using {
            it.stay = Stay::Leaving;
        }
        if (it.stay, phase) == (Stay::Leaving, Phase::Open) {
            let count = hub.change(&it.link, |link| {
                let is_idle = link.is_delivered() && link.direct.is_idle(link.sends.as_ref()?);
                link.wants_room |= !is_idle;
                Some(link.stream.as_ref()?.sent).filter(|_| is_idle)
            });
            if let Some(count) = count {
                self.send_mark(DEMOTED, it.id, count);
                it.stay = Stay::Left;
                hub.announce(&it.link.borrow());
                hub.hurry_notices();
            }
        }
        let Phase::Ended(error) = phase else {
            return it.stay == Stay::Left && it.has_peer_left;
        };
        if it.is_written && it.stay != Stay::Left {
            self.fail(hub, error);
        }
        let link = it.link.borrow();
        link.direct.finished.is_empty()
            && link.stream.as_ref().is_none_or(|it| it.peek().is_empty())
    }

    pub fn write(&self, hub: &Rc<Hub>, parts: &[Src<'_>], total: usize) -> usize {
        let mut state = self.state.borrow_mut();
        // The peer reads a queue pair from our `PROMOTED` until our `DEMOTED`.
        let is_read = |it: &Promotion| it.is_written && it.stay != Stay::Left;
        let is_bound = state.promotions.iter().filter(|it| is_read(it)).count();
        let open = state
            .in_use()
            .filter(|it| it.link.borrow().phase == Phase::Open);
        match open.filter(|it| is_bound == usize::from(it.is_written)) {
            Some(promotion) => {
                if !std::mem::replace(&mut promotion.is_written, true) {
                    self.send_mark(PROMOTED, promotion.id, 0);
                }
                promotion.uses.0 = promotion.uses.0.wrapping_add(1);
                return hub.write(&promotion.link, parts, total);
            }
            // `tend` has it leave or fail, and its owner is told when it has.
            None if is_bound > 0 => return 0,
            None => drop(state),
        }
        let taken = self
            .ud
            .change(|it| it.write(self.id, parts, SEGMENT, clock::now()));
        self.earn(hub, taken.div_ceil(4096) as u32);
        taken
    }

    /// Whether the peer has all that was written, but for what the present promotions carry.
    pub fn is_delivered(&self) -> bool {
        !self.state.borrow().has_lost && self.ud.change(|it| it.is_delivered(self.id))
    }

    pub fn probe(&self) {
        self.ud.change(|it| it.probe(self.id, clock::now()));
    }

    /// The next piece of input.
    ///
    /// # Safety
    ///
    /// The view is not used after the next call of `consume`, `input` or `close`.
    pub unsafe fn input<'a>(&self, hub: &Rc<Hub>) -> Src<'a> {
        loop {
            self.tend(hub);
            let mut state = self.state.borrow_mut();
            let rest = &state.bytes[state.offset..];
            // SAFETY: only those calls replace the bytes, or drop a link that has input.
            let input = unsafe {
                let rest = Src::from_raw(rest.as_ptr(), rest.len());
                state.source().map_or(rest, |link| link.borrow().input())
            };
            if !input.is_empty() {
                return input;
            }
            let next = state.mark.take().map(|it| Ok(Some(it)));
            drop(state);
            let goes_on = match next.unwrap_or_else(|| self.ud.change(|it| it.read(self.id))) {
                Ok(Some(Segment { kind: DATA, bytes })) => self.take_data(hub, bytes),
                Ok(Some(mark)) => self.take_mark(hub, mark),
                Ok(None) => Ok(false),
                Err(TimedOut) => Err(Error::EndpointTimeout),
            };
            if !goes_on
                .inspect_err(|&error| self.fail(hub, error))
                .unwrap_or(false)
            {
                return Src::EMPTY;
            }
        }
    }

    fn take_data(&self, hub: &Hub, bytes: Vec<u8>) -> Result<bool, Error> {
        let mut state = self.state.borrow_mut();
        state.reading.is_none().then_some(()).ok_or(Error::Io)?;
        (state.bytes, state.offset) = (bytes, 0);
        drop(state);
        self.earn(hub, 1);
        Ok(true)
    }

    /// False if the mark must wait.
    fn take_mark(&self, hub: &Rc<Hub>, mark: Segment) -> Result<bool, Error> {
        let mut bytes = Reader(&mark.bytes);
        let (id, count) = bytes.u64().map(Id).zip(bytes.u32()).ok_or(Error::Io)?;
        // The control thread has mailed the queue pair before the peer could know of it.
        hub.read_mail();
        hub.hurry_notices();
        let mut state = self.state.borrow_mut();
        if mark.kind == PROMOTED {
            state.reading = Some((id, 0));
            return Ok(true);
        }
        let read = state.reading.map_or(0, |it| it.1);
        let link = state.find(id).map(|it| it.link.clone());
        let consumed =
            |link: &Shared<Link>| link.borrow().stream.as_ref().map_or(0, |it| it.consumed);
        if link.as_ref().map_or(read, consumed) != count {
            state.mark = Some(mark);
            return link.map(|_| false).ok_or(Error::Unreachable);
        }
        state.reading = None;
        state
            .find(id)
            .into_iter()
            .for_each(|it| it.has_peer_left = true);
        Ok(true)
    }

    pub fn consume(&self, hub: &Hub, count: usize) {
        let mut state = self.state.borrow_mut();
        if let Some(promotion) = state.reading.and_then(|it| state.find(it.0)) {
            promotion.uses.0 = promotion.uses.0.wrapping_add(1);
            return hub.consume(&promotion.link, count);
        }
        state.offset += count;
        if state.offset >= state.bytes.len() {
            (state.bytes, state.offset) = (Vec::new(), 0);
        }
    }

    /// Its connection has ended. What has reached this host can still be read.
    pub fn halt(&self, hub: &Hub, error: Error) {
        let mut state = self.ud.state.lock();
        state.drive();
        state.streams.halt(self.id);
        drop(state);
        // Other streams may have become ready, with no event left to tell of it.
        hub.reactor.alarm(Duration::ZERO);
        self.each_link(|link| hub.with(link, |it| it.fail(error)));
    }

    pub fn close(&self, hub: &Rc<Hub>) {
        self.ud.remove(self.id);
        let promotions = std::mem::take(&mut self.state.borrow_mut().promotions);
        promotions.iter().for_each(|it| hub.close(&it.link));
    }
}

//! A verbs connection, as its owner uses it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::control::Order;
use super::direct::{self, Hints};
use super::hub::Hub;
use super::link::{Link, Phase, Shared};
use super::port::RdmaPort;
use super::ud::Session;
use crate::error::{Error, Result};
use crate::sys::clock;
use crate::sys::fd::fork_count;
use crate::sys::span::{Dst, Src};
use crate::transport::devices::Registration;
use crate::transport::frame::Frame;
use crate::transport::{
    Access, Connection, Exposure, Haste, Kind, Operation, Outcome, Step, Stream, Token,
};

/// How long `recall` waits for sends that a working path ends in microseconds.
const RECALL_LIMIT: Duration = Duration::from_secs(1);
/// Up to here, two copies cost less than a rendezvous. A guess: no hardware has been measured.
const EAGER_LIMIT: usize = 32 << 10;

pub struct VerbsConnection {
    hub: Rc<Hub>,
    link: Shared<Link>,
    port: Arc<RdmaPort>,
    /// The next access may wait to share a post with those that follow.
    is_batching: bool,
    forks: u32,
}

impl VerbsConnection {
    pub fn new(hub: Rc<Hub>, link: Shared<Link>, port: Arc<RdmaPort>) -> Self {
        Self {
            hub,
            link,
            port,
            is_batching: false,
            forks: fork_count(),
        }
    }

    #[inline]
    fn session(&self) -> Option<Rc<Session>> {
        self.link.borrow().session.clone()
    }

    #[inline]
    fn hints(&self, buffer: Src<'_>) -> Hints {
        let lent = self.hub.loans.borrow().find(buffer);
        lent.map_or_else(Hints::default, |it| Hints {
            region: it.region(&self.port.adapter.device).cloned(),
            is_on_gpu: it.gpu_port.is_some(),
            is_batched: false,
        })
    }

    #[inline]
    fn hints_for(&self, access: &Access<'_>) -> Hints {
        match access.operation {
            Operation::Put(data) => self.hints(data),
            Operation::Get(into) => self.hints(into.as_src()),
            Operation::Atomic(..) => Hints::default(),
        }
    }

    /// The link whose queue pair takes new operations, or will once it is connected.
    #[inline]
    fn carrier(&self) -> Option<Shared<Link>> {
        match &self.link.borrow().session {
            Some(session) => session.carrier(),
            None => Some(self.link.clone()),
        }
    }

    /// An operation that needs no call from its target is worth a queue pair at once.
    #[inline]
    fn link_for_access(&self) -> Option<Shared<Link>> {
        self.carrier()
            .or_else(|| self.session()?.promote(&self.hub))
    }

    /// Every link that may have operations.
    fn each_link(&self, mut visit: impl FnMut(&Shared<Link>)) {
        match self.session() {
            Some(session) => session.each_link(visit),
            None => visit(&self.link),
        }
    }

    /// Sends a frame that fits in a segment straight from its registration. Returns the count of
    /// requests whose end frees its body, or `None` if it is not sent.
    pub fn lend(&mut self, frame: &Frame<'_>, registration: &Registration) -> Option<u64> {
        let device = Some(&self.port.adapter.device).filter(|it| it.max_parts() >= 3)?;
        let region = registration.pins.0.as_ref()?.region(device)?;
        self.hub.change(&self.link, |link| {
            let (Phase::Open, Some(stream), Some(sends)) =
                (link.phase, &mut link.stream, &mut link.sends)
            else {
                return None;
            };
            stream
                .lend(sends, frame, region)
                .then(|| link.lent = sends.posted)?;
            Some(link.lent)
        })
    }

    /// The count of requests that read no memory any more.
    #[inline]
    pub fn released(&self) -> u64 {
        let link = self.link.borrow();
        if link.sends.is_some() {
            link.acknowledged
        } else {
            u64::MAX
        }
    }

    /// Waits until no request reads a lent body. A posted request cannot be taken back, so if that
    /// takes long, the connection is broken.
    pub fn recall(&mut self) {
        let (lent, deadline) = (self.link.borrow().lent, clock::now() + RECALL_LIMIT);
        while self.released() < lent {
            if clock::now() > deadline {
                self.hub
                    .with(&self.link, |it| it.fail(Error::EndpointTimeout));
            }
            self.hub.poll();
            std::thread::yield_now();
        }
        self.hub.hurry_notices();
    }
}

impl Hub {
    /// Changes a link, then posts whatever that made due.
    #[inline]
    pub fn change<T>(&self, link: &Shared<Link>, change: impl FnOnce(&mut Link) -> T) -> T {
        self.with(link, |link| {
            let result = change(link);
            link.advance();
            result
        })
    }

    /// `Stream::write` on a link's queue pair.
    #[inline]
    pub fn write(&self, link: &Shared<Link>, parts: &[Src<'_>], total: usize) -> usize {
        self.change(link, |link| {
            let (Phase::Open, Some(stream), Some(sends)) =
                (link.phase, &mut link.stream, &mut link.sends)
            else {
                link.wants_room |= total > 0;
                return 0;
            };
            let taken = stream.write(sends, parts, total);
            link.wants_room |= taken < total;
            if taken < total && stream.begin_plea() {
                let station = Arc::downgrade(&self.station);
                self.control.orders.post(Order::Widen(station, link.id));
            }
            taken
        })
    }

    #[inline]
    pub fn consume(&self, link: &Shared<Link>, count: usize) {
        self.change(link, |link| {
            link.stream.iter_mut().for_each(|it| it.consume(count))
        });
    }
}

impl Connection for VerbsConnection {
    fn kind(&self) -> Kind {
        Kind::Verbs
    }

    fn device(&self) -> Arc<str> {
        self.port.name.clone()
    }

    fn bind(&mut self, token: Token) {
        self.link.borrow_mut().token = Some(token);
        self.each_link(|link| link.borrow_mut().token = Some(token));
    }

    fn is_connected(&self) -> bool {
        let link = self.link.borrow();
        link.stream.is_some() || link.session.is_some()
    }

    fn should_offer(&self, len: usize, _: Src<'_>, _: Haste) -> bool {
        len > EAGER_LIMIT
    }

    fn expose(&mut self, data: Src<'static>) -> Option<Exposure> {
        let hints = self.hints(data);
        let link = self.carrier().filter(|_| !data.is_empty())?;
        let link = link.borrow();
        link.direct
            .expose(link.sends.as_ref()?, link.id, data, hints)
    }

    fn revoke(&mut self) {
        self.each_link(|link| {
            self.hub.change(link, |link| {
                link.sends.iter().for_each(|it| link.direct.revoke(it))
            })
        });
    }

    fn pull(&mut self, ticket: u64, into: Dst<'static>, exposure: &[u8], offset: usize) -> Step {
        let hints = self.hints(into.as_src());
        let pull = |link: &mut Link| {
            let sends = link.sends.as_ref().filter(|_| link.is_live())?;
            link.direct
                .pull((sends, link.id), ticket, into, (exposure, offset), hints)
        };
        let step = self.carrier().and_then(|link| self.hub.change(&link, pull));
        step.unwrap_or(Step::Refused)
    }

    fn reaches(&self, access: &Access<'_>) -> bool {
        let may_reach = !access.target.device_keys.is_empty()
            && !matches!(access.operation, Operation::Atomic(_, ..8));
        let Some(link) = self.carrier() else {
            return may_reach && self.session().is_some_and(|it| it.may_promote(&self.hub));
        };
        match &*link.borrow() {
            Link {
                phase: Phase::Dialing,
                ..
            } => may_reach,
            link => link
                .sends
                .as_ref()
                .is_some_and(|it| direct::remote(it, access).is_some()),
        }
    }

    fn expect_more(&mut self) {
        self.is_batching = true;
    }

    fn access(&mut self, ticket: u64, access: &Access<'_>) -> Step {
        let mut hints = self.hints_for(access);
        hints.is_batched = std::mem::take(&mut self.is_batching);
        let Some(link) = self.link_for_access() else {
            return Step::Refused;
        };
        self.hub.change(&link, |link| {
            let step = match (link.phase, &mut link.sends) {
                (Phase::Open, Some(sends)) => link.direct.access(sends, ticket, access, hints),
                (Phase::Ended(_), _) => Step::Refused,
                _ => Step::Busy,
            };
            link.wants_room |= step == Step::Busy;
            step
        })
    }

    fn access_part(&mut self, ticket: u64, access: &Access<'_>) -> Step {
        let hints = self.hints_for(access);
        let start = |link: &mut Link| {
            let sends = link.sends.as_ref().filter(|_| link.is_live())?;
            link.direct.access_part(sends, ticket, access, hints)
        };
        let link = self.link_for_access();
        let step = link.and_then(|link| self.hub.change(&link, start));
        step.unwrap_or(Step::Refused)
    }

    fn finished(&mut self) -> Option<(u64, Outcome)> {
        let mut found = None;
        self.each_link(|it| found = found.or_else(|| it.borrow_mut().direct.finished.pop_front()));
        found
    }
}

impl Stream for VerbsConnection {
    #[inline]
    fn write(&mut self, parts: &[Src<'_>]) -> usize {
        let total = parts.iter().map(|part| part.len()).sum();
        match self.session() {
            Some(session) => session.write(&self.hub, parts, total),
            None => self.hub.write(&self.link, parts, total),
        }
    }

    fn undelivered(&self) -> usize {
        let mut is_delivered = self.session().is_none_or(|it| it.is_delivered());
        self.each_link(|link| is_delivered &= self.hub.change(link, Link::is_delivered));
        if is_delivered { 0 } else { usize::MAX }
    }

    #[inline]
    fn peek(&mut self) -> Result<Src<'_>> {
        // SAFETY: only `consume`, another `peek` or a drop takes the input away, and each of them
        // ends the borrow.
        let input = unsafe {
            match self.session() {
                Some(session) => session.input(&self.hub),
                None => self.link.borrow().input(),
            }
        };
        match self.link.borrow().phase {
            Phase::Ended(error) if input.is_empty() => {
                let mut has_ended = true;
                self.each_link(|it| has_ended &= matches!(it.borrow().phase, Phase::Ended(_)));
                if has_ended { Err(error) } else { Ok(input) }
            }
            _ => Ok(input),
        }
    }

    #[inline]
    fn consume(&mut self, count: usize) {
        match self.session() {
            Some(session) => session.consume(&self.hub, count),
            None => self.hub.consume(&self.link, count),
        }
    }
}

impl Drop for VerbsConnection {
    fn drop(&mut self) {
        // A forked child shares the queue pair with its parent, which still uses it.
        if self.forks == fork_count() {
            self.hub.close(&self.link);
        }
    }
}

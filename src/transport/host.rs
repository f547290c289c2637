//! A worker's transports on the real machine.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::loopback::Loopback;
use super::pacing::{Duty, Pacing};
use super::reactor::Reactor;
use super::shm::{Follower, Shm};
use super::tcp::Tcp;
use super::verbs::{Loan, Pins, Verbs};
use super::{Address, Conn, Devices, Kind, Network, Notice, Path, Token, Transport};
use crate::error::{Error, Result};
use crate::sys::fd::Fd;
use crate::sys::{clock, random};

pub struct Host {
    address: Address,
    reactor: Rc<Reactor>,
    pacing: Pacing,
    /// When the worker's own alarm is due.
    alarm: Option<Duration>,
    loopback: Option<Loopback>,
    shm: Option<Shm>,
    verbs: Option<Verbs>,
    /// Always present, for listeners; it has ports only if TCP is allowed.
    tcp: Tcp,
}

impl Host {
    /// Opens every transport that `devices` allows. `sleeps` says whether `arm` will be used.
    pub fn open(devices: &Arc<Devices>, sleeps: bool) -> Result<Self> {
        Self::open_as(devices, sleeps, sleeps)
    }

    /// As `open`, for an owner that may use `arm` but spares writers to shared memory their fence.
    /// A wakeup that races with `arm` can then be lost, so the owner must set an alarm as well.
    pub fn open_unfenced(devices: &Arc<Devices>) -> Result<Self> {
        Self::open_as(devices, true, false)
    }

    fn open_as(devices: &Arc<Devices>, has_timer: bool, sleeps: bool) -> Result<Self> {
        let reactor = Rc::new(Reactor::new(has_timer).map_err(|error| {
            log::error!("cannot create a worker's event set: {error}");
            Error::from(error)
        })?);
        let allowed = devices.settings.transports;
        let uid = random::secret();
        let shm = allowed
            .shm()
            .then(|| Shm::open(&reactor, uid, allowed.cma, sleeps));
        let mut host = Self {
            address: Address {
                uid,
                secret: random::secret(),
                host: devices.host,
                sleeps,
                ..Address::default()
            },
            pacing: Pacing::default(),
            alarm: None,
            loopback: allowed.loopback.then(Loopback::default),
            shm: optional("shared memory", shm)?,
            verbs: None,
            tcp: Tcp::open(&reactor, devices)?,
            reactor,
        };
        let has_rdma = !devices.rdma.ports().is_empty();
        let verbs = has_rdma.then(|| Verbs::open(&host.reactor, devices, &host.address));
        host.verbs = optional("verbs", verbs)?;
        host.address.ports = host.transports().flat_map(Transport::ports).collect();
        Ok(host)
    }

    /// In order of preference.
    fn transports(&self) -> impl Iterator<Item = &dyn Transport> {
        let loopback = self.loopback.as_ref().map(|it| it as &dyn Transport);
        let shm = self.shm.as_ref().map(|it| it as &dyn Transport);
        let verbs = self.verbs.as_ref().map(|it| it as &dyn Transport);
        [loopback, shm, verbs, Some(&self.tcp)]
            .into_iter()
            .flatten()
    }

    fn transport(&mut self, kind: Kind) -> Option<&mut dyn Transport> {
        match kind {
            Kind::Loopback => Some(self.loopback.as_mut()?),
            Kind::Shm => Some(self.shm.as_mut()?),
            Kind::Tcp => Some(&mut self.tcp),
            Kind::Verbs => Some(self.verbs.as_mut()?),
        }
    }

    #[cfg(test)]
    pub(super) fn verbs(&self) -> Option<&Verbs> {
        self.verbs.as_ref()
    }

    /// Readable when an armed worker has something to do.
    pub fn reactor(&self) -> &Reactor {
        &self.reactor
    }

    /// Prepares to sleep on the reactor. It is safe to, if this appends no notice.
    pub fn arm(&mut self, notices: &mut Vec<Notice>) {
        // First, since reading the kernel's events may use up a wakeup or unpark a ring.
        self.poll_kernel(notices);
        for kind in Kind::ALL {
            if let Some(transport) = self.transport(kind) {
                transport.arm();
            }
        }
        self.poll_memory(notices);
        self.pacing.hurry();
    }

    /// Whether spinning a little before a sleep would take the core from another thread.
    pub fn is_crowded(&self) -> bool {
        self.pacing.is_crowded()
    }

    /// Counts as a `poll` and as a `turn`, if a poll would certainly find nothing and ask nobody.
    #[inline(always)]
    pub fn skip_idle_poll(&mut self, follower: Option<&Follower>, turn: &mut u32) -> bool {
        let is_idle = !matches!(follower, Some(follower) if !follower.may_look())
            && !matches!(&self.shm, Some(shm) if !shm.is_idle())
            && !matches!(&self.loopback, Some(loopback) if !loopback.is_idle())
            && self.verbs.as_ref().is_none_or(Verbs::is_idle)
            && self.pacing.skip();
        if is_idle {
            *turn = turn.wrapping_add(1);
            if let Some(follower) = follower {
                follower.wait(*turn);
            }
        }
        is_idle
    }

    /// Whether only the doorbell and the kernel can bring news, until something else is called.
    pub fn is_quiet(&self) -> bool {
        self.shm.as_ref().is_none_or(Shm::is_quiet)
            && self.loopback.as_ref().is_none_or(Loopback::is_idle)
            && self.verbs.as_ref().is_none_or(Verbs::is_idle)
    }

    /// As `skip_idle_poll`, while `is_quiet` holds.
    #[inline(always)]
    pub fn skip_quiet_poll(&mut self) -> bool {
        !matches!(&self.shm, Some(shm) if shm.is_ringing()) && self.pacing.skip()
    }

    /// Polls only the worker's connections to itself, and says whether they have anything.
    #[inline]
    pub fn poll_loopback(&mut self, notices: &mut Vec<Notice>) -> bool {
        let loopback = self
            .loopback
            .as_mut()
            .filter(|loopback| !loopback.is_idle());
        loopback.map(|loopback| loopback.poll(notices)).is_some()
    }

    /// Polls as `poll` does, but appends only what is really there.
    pub fn watch(&mut self, notices: &mut Vec<Notice>) {
        self.poll_paced(notices, true);
    }

    #[inline(always)]
    fn poll_memory(&mut self, notices: &mut Vec<Notice>) {
        if let Some(shm) = &mut self.shm {
            shm.poll(notices);
        }
        if let Some(loopback) = &mut self.loopback {
            loopback.poll(notices);
        }
        if let Some(verbs) = &mut self.verbs {
            verbs.poll(notices);
        }
    }

    #[inline(never)]
    fn poll_kernel(&mut self, notices: &mut Vec<Notice>) {
        let reactor = self.reactor.clone();
        reactor.poll(|kind, id, events| {
            if let Some(transport) = self.transport(kind) {
                transport.on_ready(id, events, notices);
            }
        });
        if let Some(now) = reactor.take_alarm() {
            self.ring(now, notices);
        }
        self.pacing.sockets = self.tcp.review(self.pacing.sockets_lead(), notices);
        if self.pacing.take_tick()
            && let Some(shm) = &mut self.shm
        {
            shm.set_crowded(self.pacing.is_crowded());
            shm.park_idle_rings();
            shm.check_peers(notices);
        }
    }

    /// With `is_sure`, only what is really there is announced.
    #[inline(always)]
    fn poll_paced(&mut self, notices: &mut Vec<Notice>, is_sure: bool) {
        let before = notices.len();
        self.poll_memory(notices);
        if self.pacing.count(notices.len() != before) {
            self.end_stride(notices, is_sure);
        }
    }

    #[inline(never)]
    fn end_stride(&mut self, notices: &mut Vec<Notice>, is_sure: bool) {
        match self.pacing.plan(self.tcp.take_traffic()) {
            Duty::None => {}
            Duty::ReadBusySocket if !is_sure => self.tcp.read_busy(notices),
            Duty::ReadBusySocket | Duty::AskKernel => self.poll_kernel(notices),
        }
    }

    fn ring(&mut self, now: Duration, notices: &mut Vec<Notice>) {
        for kind in Kind::ALL {
            if let Some(transport) = self.transport(kind) {
                transport.on_alarm(now, notices);
            }
        }
        if self.alarm.take_if(|due| *due <= now).is_some() {
            notices.push(Notice::Alarm);
        } else if let Some(due) = self.alarm {
            self.reactor.alarm(due - now);
        }
    }

    /// A new socket should not wait for a look at the kernel that was planned without it.
    fn dialed(&mut self, conn: Result<Conn>) -> Result<Conn> {
        self.pacing.hurry();
        conn
    }
}

/// A transport that the system forbids is left out. One that it lacks resources for fails the
/// worker, whose address would otherwise lack it for good.
fn optional<T>(name: &str, opened: Option<std::io::Result<T>>) -> Result<Option<T>> {
    opened.transpose().or_else(|error| {
        log::warn!("cannot use {name}: {error}");
        match Error::from(error) {
            error @ (Error::ExceedsLimit | Error::NoMemory) => Err(error),
            _ => Ok(None),
        }
    })
}

impl Network for Host {
    fn lend(&self, pins: &Pins) -> Option<Loan> {
        self.verbs.as_ref()?.lend(pins)
    }

    fn address(&self) -> &Address {
        &self.address
    }

    fn paths(&self, peer: &Address) -> Vec<Path> {
        let mut paths = Vec::new();
        for transport in self.transports() {
            transport.paths(&self.address, peer, &mut paths);
        }
        paths
    }

    fn is_suspect(&self, path: &Path) -> bool {
        self.tcp.is_suspect(path)
    }

    fn note_race(&mut self, winner: &Path, losers: &[Path]) {
        self.tcp.note_race(winner, losers);
    }

    fn dial(&mut self, path: &Path, token: Token) -> Result<Conn> {
        let conn = self
            .transport(path.kind())
            .ok_or(Error::Unreachable)?
            .dial(path, token);
        self.dialed(conn)
    }

    fn dial_listener(
        &mut self,
        to: SocketAddr,
        from: Option<SocketAddr>,
        token: Token,
    ) -> Result<Conn> {
        let conn = self.tcp.connect(to, from, token);
        self.dialed(conn)
    }

    fn listen(&mut self, address: SocketAddr, token: Token) -> Result<SocketAddr> {
        self.tcp.listen(address, token)
    }

    fn adopt(&mut self, socket: Arc<Fd>, peer: SocketAddr) -> Result<Conn> {
        let conn = self.tcp.adopt(socket, peer);
        self.dialed(conn)
    }

    fn stop_listening(&mut self, token: Token) {
        self.tcp.stop_listening(token);
    }

    #[inline(always)]
    fn poll(&mut self, notices: &mut Vec<Notice>) {
        self.poll_paced(notices, false);
    }

    fn poll_all(&mut self, notices: &mut Vec<Notice>) {
        self.poll_kernel(notices);
        if let Some(shm) = &self.shm {
            shm.check_peers(notices);
        }
        self.poll_memory(notices);
    }

    fn now(&self) -> Duration {
        clock::now()
    }

    #[inline(always)]
    fn note_traffic(&mut self) {
        self.pacing.memory_had_traffic = true;
    }

    fn alarm(&mut self, delay: Duration) {
        let due = clock::now() + delay;
        self.alarm = Some(self.alarm.map_or(due, |set| set.min(due)));
        self.reactor.alarm(delay);
    }

    fn nonce(&mut self) -> u64 {
        random::secret()
    }
}

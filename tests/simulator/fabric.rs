//! All that lies between the workers: hosts, cables, the bytes in flight, and the clock.
//!
//! Nothing here moves until the scheduler says so. It promises what `Connection` does and little
//! more, so the core cannot lean on a habit of a real transport.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use rucx::error::Error;
use rucx::sys::cpu::AtomicOp;
use rucx::sys::span::{Dst, Src};
use rucx::transport::{Address, Kind, Outcome, Port, Token};

use crate::faults::Fault;
use crate::plan::{KEEPALIVE, Plan, pick};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Running,
    /// It makes no call, so only the library's own thread runs its worker.
    Computing,
    /// As by SIGSTOP: its kernel and its devices still answer.
    Stopped,
    /// Its kernel ends its connections and refuses new ones.
    Exited,
    /// As by a power cut.
    Vanished,
}

pub struct Cable {
    pub kind: Kind,
    pub device: Arc<str>,
    pub down_until: Duration,
}

pub struct Host {
    pub life: Life,
    /// Those that its worker holds.
    pub sockets: Vec<usize>,
    /// Those that it has yet to be told of.
    pub backlog: VecDeque<usize>,
    pub listener: Option<Token>,
    pub alarm: Option<Duration>,
    pub dials: usize,
    /// Its next dial fails for want of descriptors.
    pub is_short: bool,
}

/// What a device does to memory with no worker's help.
pub enum Job {
    /// With the epoch of the exposure, if it is a pull.
    Copy(Src<'static>, Dst<'static>, Option<u64>),
    Atomic(AtomicOp, Dst<'static>),
    /// Done, but its origin may never learn that.
    Report(Outcome),
}

/// One end of a connection. Dialers have even numbers, and the other end is `number ^ 1`.
#[derive(Default)]
pub struct Socket {
    pub host: usize,
    /// `None` for the network that listeners are on.
    pub cable: Option<usize>,
    pub token: Option<Token>,
    pub dialed_at: Duration,
    pub connects_at: Duration,
    pub connected: bool,
    pub closed: bool,
    /// Nothing more passes either way.
    pub cut: bool,
    /// A fault did that.
    pub was_broken: bool,
    pub fails_at: Option<(Duration, Error)>,
    pub error: Option<Error>,
    pub patience: Option<Duration>,
    /// Written here, and not at the other end yet.
    pub flight: VecDeque<u8>,
    /// Frames that a device has taken and not read yet, each as its header and the rest.
    pub held: VecDeque<(Vec<u8>, [Src<'static>; 2])>,
    /// How much has arrived at the other end, though this one does not know it.
    pub unacknowledged: usize,
    /// Some of what was written here will never be read.
    pub lost: bool,
    pub input: VecDeque<u8>,
    /// How many bytes have been written here, and consumed here.
    pub written: usize,
    pub consumed: usize,
    /// What was written in place, by its offset in the stream. The reader gets what is there by then.
    pub in_place: Vec<(usize, Src<'static>)>,
    pub ready: bool,
    pub wants_room: bool,
    /// Counts revocations.
    pub epoch: u64,
    pub jobs: Vec<(u64, Job)>,
    pub finished: VecDeque<(u64, Outcome)>,
}

pub struct Fabric {
    pub plan: Arc<Plan>,
    pub random: Rng,
    pub now: Duration,
    pub cables: Vec<Cable>,
    pub hosts: Vec<Host>,
    pub sockets: Vec<Socket>,
    /// Faults between two hosts that have not run their course.
    pub wounds: Vec<([usize; 2], Fault)>,
}

impl Life {
    pub fn is_over(self) -> bool {
        matches!(self, Self::Exited | Self::Vanished)
    }
}

impl Fabric {
    pub fn new(plan: Arc<Plan>, random: Rng) -> Self {
        let cable = |(index, &kind): (usize, &Kind)| Cable {
            kind,
            device: ["first", "second", "third"][index].into(),
            down_until: Duration::ZERO,
        };
        let host = |_| Host {
            life: Life::Running,
            sockets: Vec::new(),
            backlog: VecDeque::new(),
            listener: None,
            alarm: None,
            dials: 0,
            is_short: false,
        };
        Self {
            random,
            now: Duration::from_secs(1),
            cables: plan.cables.iter().enumerate().map(cable).collect(),
            hosts: (0..plan.nodes).map(host).collect(),
            sockets: Vec::new(),
            wounds: Vec::new(),
            plan,
        }
    }

    /// A port holds its host and its cable.
    pub fn address(&mut self, host: usize) -> Address {
        let port = |(cable, &kind): (usize, &Kind)| {
            let mut bytes = [0; 36];
            bytes[..2].copy_from_slice(&(host as u16).to_le_bytes());
            bytes[2] = cable as u8;
            // The core reads a long TCP port as a real one, which has its interface here.
            bytes[18] = if self.plan.one_interface {
                0
            } else {
                cable as u8
            };
            let len = if self.plan.long_ports { 36 } else { 3 };
            let bytes = bytes[..len].try_into().unwrap();
            Port { kind, bytes }
        };
        Address {
            ports: self.plan.cables.iter().enumerate().map(port).collect(),
            uid: self.random.u64(1..),
            secret: self.random.u64(1..),
            ..Address::default()
        }
    }

    pub fn kind(&self, id: usize) -> Kind {
        self.sockets[id]
            .cable
            .map_or(Kind::Tcp, |cable| self.cables[cable].kind)
    }

    /// `count`, or now and then a smaller number above zero.
    pub fn shorten(&mut self, count: usize) -> usize {
        match count > 1 && self.random.usize(..self.plan.shortness) == 0 {
            true => self.random.usize(1..count),
            false => count,
        }
    }

    /// Starts a connection, and returns the dialer's socket.
    pub fn open(&mut self, from: usize, to: usize, cable: Option<usize>, token: Token) -> usize {
        let (id, longest) = (
            self.sockets.len(),
            20_000 * u64::from(self.plan.slow_connects),
        );
        trace!("  socket {id}: node {from} dials node {to} on cable {cable:?}");
        self.sockets.extend([from, to].map(|host| Socket {
            host,
            cable,
            ..Socket::default()
        }));
        let socket = &mut self.sockets[id];
        (socket.token, socket.dialed_at) = (Some(token), self.now);
        socket.connects_at = self.now + Duration::from_micros(self.random.u64(..=longest));
        self.hosts[from].sockets.push(id);
        self.hosts[from].dials += 1;
        if self.may_move(id) && self.kind(id) != Kind::Verbs && self.random.bool() {
            self.connect(id);
        }
        id
    }

    fn is_dialing(&self, id: usize) -> bool {
        let socket = &self.sockets[id];
        id.is_multiple_of(2) && !(socket.connected || socket.closed || socket.cut)
    }

    /// When a dial can next be answered, if ever.
    fn answered_at(&self, id: usize) -> Option<Duration> {
        let socket = &self.sockets[id];
        let up = socket
            .cable
            .map_or(Duration::ZERO, |cable| self.cables[cable].down_until);
        let is_there = self.hosts[self.sockets[id ^ 1].host].life != Life::Vanished;
        is_there.then_some(up.max(socket.connects_at))
    }

    /// Whether `advance` has something to do.
    pub fn may_move(&self, id: usize) -> bool {
        let socket = &self.sockets[id];
        if self.is_dialing(id) {
            // Only its worker can answer for a device.
            let waits = self.kind(id) == Kind::Verbs
                && self.hosts[self.sockets[id ^ 1].host].life == Life::Stopped;
            return !waits && self.answered_at(id).is_some_and(|time| time <= self.now);
        }
        socket.connected
            && !socket.cut
            && (socket.closed
                || socket.unacknowledged > 0
                || !(socket.flight.is_empty() && socket.held.is_empty() && socket.jobs.is_empty()))
    }

    /// Moves one thing that has left a socket a step on its way.
    pub fn advance(&mut self, id: usize) {
        let socket = &self.sockets[id];
        if !socket.connected {
            self.connect(id);
        } else if socket.unacknowledged > 0 && (socket.flight.is_empty() || self.random.bool()) {
            self.sockets[id].unacknowledged = 0;
        } else if !socket.held.is_empty() && (socket.flight.is_empty() || self.random.bool()) {
            self.read_held(id);
        } else if !socket.jobs.is_empty() && (socket.flight.is_empty() || self.random.bool()) {
            self.run_job(id);
        } else if socket.flight.is_empty() || self.sockets[id ^ 1].closed {
            self.end(id, Error::ConnectionReset);
        } else {
            let count = self.shorten(socket.flight.len());
            self.deliver(id, count);
        }
    }

    fn connect(&mut self, id: usize) {
        let is_shm = self.kind(id) == Kind::Shm;
        let host = &mut self.hosts[self.sockets[id ^ 1].host];
        if host.life.is_over() || self.sockets[id].cable.is_none() && host.listener.is_none() {
            return self.end(id, Error::NotConnected);
        } else if is_shm && self.plan.shm_refused {
            return self.end(id, Error::Unreachable);
        }
        trace!("  socket {id} connects");
        host.backlog.push_back(id ^ 1);
        (self.sockets[id].connected, self.sockets[id ^ 1].connected) = (true, true);
        self.sockets[id].ready = true;
    }

    /// A device reads the oldest frame that it holds.
    pub fn read_held(&mut self, id: usize) {
        let socket = &mut self.sockets[id];
        if let Some((head, rest)) = socket.held.pop_front() {
            socket.flight.extend(head);
            socket.flight.extend(rest.into_iter().flat_map(Src::to_vec));
            socket.ready = true;
        }
    }

    pub fn deliver(&mut self, id: usize, count: usize) {
        if self.kind(id) == Kind::Tcp {
            self.sockets[id].unacknowledged += count;
        }
        let [from, to] = self.sockets.get_disjoint_mut([id, id ^ 1]).unwrap();
        trace!("  socket {} gets {count} bytes", id ^ 1);
        let (front, back) = from.flight.as_slices();
        let of_front = count.min(front.len());
        to.input.extend(&front[..of_front]);
        to.input.extend(&back[..count - of_front]);
        from.flight.drain(..count);
        to.ready = true;
    }

    /// Jobs keep no order, among themselves or with the stream.
    fn run_job(&mut self, id: usize) {
        let [socket, target] = self.sockets.get_disjoint_mut([id, id ^ 1]).unwrap();
        if target.closed {
            return self.end(id, Error::ConnectionReset);
        }
        let (ticket, job) = socket
            .jobs
            .swap_remove(self.random.usize(..socket.jobs.len()));
        let outcome = match job {
            Job::Copy(_, into, Some(epoch)) if epoch != target.epoch => {
                into.copy_from(b"stale bytes"[..].into());
                Err(Error::Io)
            }
            Job::Copy(from, into, _) => Ok(into.copy_from(from)).map(|_| 0),
            Job::Atomic(op, word) => op.apply(word).ok_or(Error::InvalidAddr),
            Job::Report(outcome) => {
                trace!("  socket {id} finishes job {ticket}: {outcome:?}");
                socket.finished.push_back((ticket, outcome));
                return socket.ready = true;
            }
        };
        trace!("  socket {id} runs job {ticket}");
        socket.jobs.push((ticket, Job::Report(outcome)));
    }

    /// Ends a connection in the sight of both sides.
    fn end(&mut self, id: usize, error: Error) {
        self.fail(id, error);
        self.fail(id ^ 1, error);
    }

    fn fail(&mut self, id: usize, error: Error) {
        self.sockets[id ^ 1].cut = true;
        let socket = &mut self.sockets[id];
        if !socket.closed {
            trace!("  socket {id} ends: {error:?}");
        }
        (socket.cut, socket.fails_at, socket.ready) = (true, None, true);
        socket.error.get_or_insert(error);
        socket.finished.extend(
            socket
                .jobs
                .drain(..)
                .map(|(ticket, _)| (ticket, Err(error))),
        );
    }

    /// Its owner lets go of a socket.
    pub fn close(&mut self, id: usize) {
        trace!("  socket {id} is closed");
        let kind = self.kind(id);
        let [socket, peer] = self.sockets.get_disjoint_mut([id, id ^ 1]).unwrap();
        self.hosts[socket.host].sockets.retain(|&other| other != id);
        peer.lost |= kind == Kind::Shm && !socket.input.is_empty();
        (socket.closed, socket.fails_at) = (true, None);
        socket.epoch += 1;
        socket.jobs.clear();
        socket.held.clear();
        if kind == Kind::Verbs && self.random.bool() {
            socket.flight.clear();
        }
    }

    /// Breaks a connection. Each side learns of it at once, after its patience, or, if this is
    /// the run's only fault, so late that only the other side counts.
    pub fn cut(&mut self, id: usize) {
        let late = self.random.usize(..4);
        for (side, id) in [id, id ^ 1].into_iter().enumerate() {
            let socket = &mut self.sockets[id];
            socket.was_broken = true;
            let patience = socket.patience.unwrap_or(KEEPALIVE);
            let delay = match late == side && self.plan.faults == 1 {
                true => 5 * KEEPALIVE,
                false => pick(
                    &mut self.random,
                    &[Duration::ZERO, Duration::from_micros(20), patience],
                ),
            };
            trace!("  socket {id} is cut, and will know in {delay:?}");
            if !std::mem::replace(&mut socket.cut, true) && !socket.closed {
                socket.fails_at = Some((self.now + delay, Error::EndpointTimeout));
            }
        }
    }

    /// The dialers' sockets of connections that a fault could break.
    pub fn breakable(&self) -> Vec<usize> {
        let is_live = |id: usize| self.sockets[id].connected && !self.sockets[id].cut;
        (0..self.sockets.len())
            .step_by(2)
            .filter(|&id| is_live(id) && self.kind(id) != Kind::Shm)
            .collect()
    }

    /// Drops the connections that a host has not taken, of which `unwanted` is true.
    pub fn drop_backlog(&mut self, host: usize, unwanted: impl Fn(&Socket) -> bool) {
        for id in std::mem::take(&mut self.hosts[host].backlog) {
            match unwanted(&self.sockets[id]) {
                true => self.close(id),
                false => self.hosts[host].backlog.push_back(id),
            }
        }
    }

    /// When a socket fails by itself.
    fn deadline(&self, id: usize) -> Option<(Duration, Error)> {
        let socket = &self.sockets[id];
        if !self.is_dialing(id) {
            return socket.fails_at;
        }
        let deadline = socket.dialed_at + socket.patience.unwrap_or(KEEPALIVE);
        let is_late = self.answered_at(id).is_none_or(|time| time > deadline);
        is_late.then_some((deadline, Error::EndpointTimeout))
    }

    pub fn pass_time(&mut self, time: Duration) {
        self.now += time;
        for id in 0..self.sockets.len() {
            if let Some((_, error)) = self.deadline(id).filter(|&(time, _)| time <= self.now) {
                self.fail(id, error);
            }
        }
    }

    /// How long until time alone makes something happen.
    pub fn next_timer(&self) -> Option<Duration> {
        let hears = |host: &&Host| {
            host.life == Life::Running
                || host.life == Life::Computing && host.alarm > Some(self.now)
        };
        let running = self.hosts.iter().filter(hears);
        let of_socket = |id| {
            let answer = self
                .answered_at(id)
                .filter(|&time| self.is_dialing(id) && time > self.now);
            self.deadline(id).map(|(time, _)| time).or(answer)
        };
        let times = running
            .filter_map(|host| host.alarm)
            .chain((0..self.sockets.len()).filter_map(of_socket));
        times.min().map(|time| time.saturating_sub(self.now))
    }

    /// Only shared memory announces its input again.
    pub fn is_ready(&self, id: usize) -> bool {
        let socket = &self.sockets[id];
        socket.ready
            || (!socket.input.is_empty() || socket.error.is_some()) && self.kind(id) == Kind::Shm
    }

    pub fn is_running_jobs(&self, host: usize) -> bool {
        let sockets = self.hosts[host].sockets.iter().map(|&id| &self.sockets[id]);
        sockets
            .into_iter()
            .any(|it| !(it.jobs.is_empty() && it.finished.is_empty()))
    }

    /// Whether a sleeping worker would be woken.
    pub fn has_notice(&self, host: usize) -> bool {
        let host = &self.hosts[host];
        !host.backlog.is_empty()
            || host.alarm.is_some_and(|time| time <= self.now)
            || host.sockets.iter().any(|&id| self.is_ready(id))
    }
}

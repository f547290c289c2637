//! The fabric as a worker sees it: a `Network`, and its `Connection`s.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rucx::error::{Error, Result};
use rucx::sys::span::{Dst, Src};
use rucx::transport::{
    Access, Address, Conn, Connection, Exposure, Haste, Kind, Network, Notice, Operation, Outcome,
    Path, Step, Stream, Token,
};

use crate::fabric::{Fabric, Job};
use crate::faults::Fault;
use crate::frames::FakeFrames;

/// A connection that was just accepted has this much room, which holds a welcome.
const FIRST_WRITE: usize = 256;

pub type Shared = Rc<RefCell<Fabric>>;

pub struct FakeNetwork {
    fabric: Shared,
    host: usize,
    address: Address,
}

pub struct FakeConnection {
    pub fabric: Shared,
    pub id: usize,
    pub kind: Kind,
    has_written: bool,
    /// The next write is known to fit, and is not cut short.
    pub is_whole: bool,
    /// What `peek` last showed, and how much of it is consumed.
    piece: Vec<u8>,
    consumed: usize,
}

/// Where a host listens.
pub fn socket_address(host: usize) -> SocketAddr {
    ([192, 0, 2, 1], host as u16).into()
}

impl FakeNetwork {
    pub fn new(fabric: &Shared, host: usize) -> Self {
        let address = fabric.borrow_mut().address(host);
        Self {
            fabric: fabric.clone(),
            host,
            address,
        }
    }

    fn connection(&self, fabric: &Fabric, id: usize) -> Conn {
        let frames = FakeFrames::new(FakeConnection {
            fabric: self.fabric.clone(),
            id,
            kind: fabric.kind(id),
            has_written: false,
            is_whole: false,
            piece: Vec::new(),
            consumed: 0,
        });
        Conn::Other(Box::new(frames))
    }

    /// Unless `all` are wanted, some notices are left for later.
    fn gather(&mut self, notices: &mut Vec<Notice>, all: bool) {
        let fabric = &mut *self.fabric.borrow_mut();
        let start = notices.len();
        for index in 0..fabric.hosts[self.host].sockets.len() {
            let id = fabric.hosts[self.host].sockets[index];
            if fabric.is_ready(id) && (all || fabric.random.u8(..8) > 0) {
                fabric.sockets[id].ready = false;
                notices.extend(fabric.sockets[id].token.map(Notice::Ready));
            }
        }
        while (all || fabric.random.u8(..4) > 0)
            && let Some(id) = fabric.hosts[self.host].backlog.pop_front()
        {
            let host = &mut fabric.hosts[self.host];
            host.sockets.push(id);
            fabric.sockets[id].ready = false;
            let listener = host.listener.filter(|_| fabric.sockets[id].cable.is_none());
            notices.push(Notice::Accepted(self.connection(fabric, id), listener));
        }
        if fabric.hosts[self.host]
            .alarm
            .take_if(|time| *time <= fabric.now)
            .is_some()
        {
            notices.push(Notice::Alarm);
        }
        fabric.random.shuffle(&mut notices[start..]);
    }
}

impl Network for FakeNetwork {
    fn address(&self) -> &Address {
        &self.address
    }

    fn paths(&self, peer: &Address) -> Vec<Path> {
        let fabric = self.fabric.borrow();
        let path = |port: &rucx::transport::Port| {
            let local = usize::from(port.bytes[2]);
            Path {
                device: fabric.cables[local].device.clone(),
                local,
                remote: port.clone(),
                bandwidth: 100_000 >> local,
            }
        };
        peer.ports.iter().map(path).collect()
    }

    fn dial(&mut self, path: &Path, token: Token) -> Result<Conn> {
        let fabric = &mut *self.fabric.borrow_mut();
        let to = u16::from_le_bytes([path.remote.bytes[0], path.remote.bytes[1]]).into();
        if std::mem::take(&mut fabric.hosts[self.host].is_short) {
            fabric.wounds.push(([self.host, to], Fault::Shortage));
            return Err(Error::ExceedsLimit);
        }
        let is_down = fabric.cables[path.local].down_until > fabric.now;
        if (is_down || path.kind() == Kind::Shm && fabric.plan.shm_refused) && fabric.random.bool()
        {
            trace!("  node {} finds cable {} down", self.host, path.local);
            return Err(Error::Unreachable);
        }
        let id = fabric.open(self.host, to, Some(path.local), token);
        Ok(self.connection(fabric, id))
    }

    fn dial_listener(
        &mut self,
        to: SocketAddr,
        _: Option<SocketAddr>,
        token: Token,
    ) -> Result<Conn> {
        let fabric = &mut *self.fabric.borrow_mut();
        let id = fabric.open(self.host, to.port().into(), None, token);
        Ok(self.connection(fabric, id))
    }

    fn listen(&mut self, address: SocketAddr, token: Token) -> Result<SocketAddr> {
        self.fabric.borrow_mut().hosts[self.host].listener = Some(token);
        Ok(address)
    }

    fn stop_listening(&mut self, _: Token) {
        let mut fabric = self.fabric.borrow_mut();
        fabric.hosts[self.host].listener = None;
        fabric.drop_backlog(self.host, |socket| socket.cable.is_none());
    }

    fn poll(&mut self, notices: &mut Vec<Notice>) {
        self.gather(notices, false);
    }

    fn poll_all(&mut self, notices: &mut Vec<Notice>) {
        self.gather(notices, true);
    }

    fn now(&self) -> Duration {
        self.fabric.borrow().now
    }

    fn alarm(&mut self, delay: Duration) {
        let fabric = &mut *self.fabric.borrow_mut();
        let (due, alarm) = (fabric.now + delay, &mut fabric.hosts[self.host].alarm);
        *alarm = Some(alarm.map_or(due, |set| set.min(due)));
    }

    fn nonce(&mut self) -> u64 {
        self.fabric.borrow_mut().random.u64(1..)
    }
}

/// Memory of any node, since they all live in this process.
fn memory(address: u64, len: usize) -> Dst<'static> {
    // SAFETY: the world keeps its buffers and regions until it ends, and the core keeps its own
    // copies until their job has finished or their connection is dropped, which ends the job.
    unsafe { Dst::from_raw(std::ptr::with_exposed_provenance_mut(address as usize), len) }
}

fn address_of(bytes: Src<'_>) -> u64 {
    bytes.as_ptr().expose_provenance() as u64
}

impl FakeConnection {
    /// Shared memory may copy within the call.
    fn start(&mut self, ticket: u64, job: Job, at_once: bool) -> Step {
        let fabric = &mut *self.fabric.borrow_mut();
        let [socket, peer] = fabric
            .sockets
            .get_disjoint_mut([self.id, self.id ^ 1])
            .unwrap();
        match job {
            _ if socket.error.is_some() || !socket.connected => Step::Refused,
            Job::Copy(from, into, epoch) if at_once => {
                if peer.closed || epoch.is_some_and(|epoch| epoch != peer.epoch) {
                    return Step::Refused;
                }
                into.copy_from(from);
                Step::Done
            }
            job => {
                trace!("  socket {} starts job {ticket}", self.id);
                socket.jobs.push((ticket, job));
                Step::Started
            }
        }
    }
}

fn job_for(access: &Access<'_>) -> Job {
    let remote = |len| memory(access.address, len);
    let local = |bytes: Src<'_>| memory(address_of(bytes), bytes.len());
    match access.operation {
        Operation::Put(data) => Job::Copy(local(data).as_src(), remote(data.len()), None),
        Operation::Get(into) => Job::Copy(remote(into.len()).as_src(), local(into.as_src()), None),
        Operation::Atomic(op, width) => Job::Atomic(op, remote(width)),
    }
}

impl Connection for FakeConnection {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn device(&self) -> Arc<str> {
        let fabric = self.fabric.borrow();
        fabric.cables[fabric.sockets[self.id].cable.unwrap_or(0)]
            .device
            .clone()
    }

    fn bind(&mut self, token: Token) {
        self.fabric.borrow_mut().sockets[self.id].token = Some(token);
    }

    fn is_connected(&self) -> bool {
        self.fabric.borrow().sockets[self.id].connected
    }

    fn set_patience(&mut self, patience: Duration) {
        self.fabric.borrow_mut().sockets[self.id].patience = Some(patience);
    }

    fn socket_addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        let address = |id: usize| socket_address(self.fabric.borrow().sockets[id].host);
        (self.kind == Kind::Tcp).then(|| (address(self.id), address(self.id ^ 1)))
    }

    fn should_offer(&self, len: usize, _: Src<'_>, _: Haste) -> bool {
        len > self.fabric.borrow().plan.eager_limit
    }

    fn keeps_up(&self) -> bool {
        let now = self.fabric.borrow().now;
        self.kind == Kind::Tcp && (now.as_millis() + self.id as u128 / 2).is_multiple_of(3)
    }

    fn should_send_in_place(&self, len: usize) -> bool {
        self.kind == Kind::Tcp && len.is_multiple_of(2)
    }

    fn expose(&mut self, data: Src<'static>) -> Option<Exposure> {
        let socket = &self.fabric.borrow().sockets[self.id];
        let words = [
            address_of(data),
            data.len() as u64,
            socket.epoch,
            self.id as u64,
        ]
        .map(u64::to_le_bytes);
        let description = words.as_flattened().try_into().unwrap();
        (self.kind != Kind::Tcp).then_some(Exposure {
            description,
            guard: None,
        })
    }

    fn epochs(&self) -> Option<[u64; 2]> {
        let sockets = &self.fabric.borrow().sockets;
        (self.kind == Kind::Shm).then(|| [self.id, self.id ^ 1].map(|it| sockets[it].epoch))
    }

    fn revoke(&mut self) {
        self.fabric.borrow_mut().sockets[self.id].epoch += 1;
    }

    fn pull(&mut self, ticket: u64, into: Dst<'static>, exposure: &[u8], offset: usize) -> Step {
        let word = |index: usize| u64::from_le_bytes(exposure.as_chunks().0[index]);
        assert_eq!(
            word(3) as usize,
            self.id ^ 1,
            "pulled another connection's exposure"
        );
        assert!(
            offset + into.len() <= word(1) as usize,
            "pulled past the exposure"
        );
        let from = memory(word(0) + offset as u64, into.len()).as_src();
        let choice = self.fabric.borrow_mut().random.u8(..8);
        match choice {
            0 => Step::Refused,
            _ => self.start(
                ticket,
                Job::Copy(from, into, Some(word(2))),
                self.kind == Kind::Shm && choice < 5,
            ),
        }
    }

    fn reaches(&self, access: &Access<'_>) -> bool {
        match (self.kind, access.operation) {
            (Kind::Verbs, Operation::Atomic(..)) => access.target.device_atomics,
            (Kind::Verbs, _) => true,
            (Kind::Shm, Operation::Put(data)) => data.len() > 20 && self.is_connected(),
            (Kind::Shm, Operation::Get(into)) => into.len() > 20 && self.is_connected(),
            _ => false,
        }
    }

    fn access(&mut self, ticket: u64, access: &Access<'_>) -> Step {
        if self.kind == Kind::Verbs {
            let socket = &self.fabric.borrow().sockets[self.id];
            if socket.error.is_none() && (!socket.connected || socket.jobs.len() >= 3) {
                return Step::Busy;
            }
        }
        self.start(ticket, job_for(access), self.kind == Kind::Shm)
    }

    fn access_part(&mut self, ticket: u64, access: &Access<'_>) -> Step {
        match self.is_connected() && self.fabric.borrow_mut().random.u8(..8) > 0 {
            true => self.start(ticket, job_for(access), false),
            false => Step::Refused,
        }
    }

    fn access_together(&mut self, accesses: &[Access<'_>]) -> usize {
        let most = self.fabric.borrow_mut().random.usize(..=accesses.len());
        let is_done = |access: &&Access<'_>| self.access(0, access) == Step::Done;
        accesses[..most].iter().take_while(is_done).count()
    }

    /// A device ends its operations by itself. A copy through memory stops at once.
    fn cancel(&mut self, ticket: u64) {
        let socket = &mut self.fabric.borrow_mut().sockets[self.id];
        let index = socket.jobs.iter().position(|job| job.0 == ticket);
        if let (Kind::Shm, Some(index)) = (self.kind, index) {
            socket.jobs.swap_remove(index);
            socket.finished.push_back((ticket, Err(Error::Canceled)));
            socket.ready = true;
        }
    }

    fn finished(&mut self) -> Option<(u64, Outcome)> {
        let socket = &mut self.fabric.borrow_mut().sockets[self.id];
        let finished = socket.finished.pop_front();
        socket.ready |= self.kind == Kind::Shm && !socket.finished.is_empty();
        finished
    }
}

impl Stream for FakeConnection {
    fn write(&mut self, parts: &[Src<'_>]) -> usize {
        let (fabric, id) = (&mut *self.fabric.borrow_mut(), self.id);
        if !fabric.sockets[id].connected || fabric.sockets[id].error.is_some() {
            return 0;
        }
        let total: usize = parts.iter().map(|part| part.len()).sum();
        let held = fabric.sockets[id].flight.len() + fabric.sockets[id ^ 1].input.len();
        let fits = total.min(fabric.plan.capacity.saturating_sub(held));
        let mut count = if self.is_whole {
            total
        } else {
            fabric.shorten(fits)
        };
        if id % 2 == 1 && !std::mem::replace(&mut self.has_written, true) {
            count = count.max(total.min(FIRST_WRITE));
        }
        let mut bytes = Vec::with_capacity(count);
        for part in parts {
            part.take(count - bytes.len()).append_to(&mut bytes);
        }
        trace!(
            "  socket {id} writes {count} of {total}: {:?}",
            &bytes[..count.min(12)]
        );
        let [socket, peer] = fabric.sockets.get_disjoint_mut([id, id ^ 1]).unwrap();
        socket.flight.extend(&bytes);
        socket.written += count;
        socket.wants_room |= count < total;
        socket.ready |= count < fits;
        if self.kind == Kind::Shm && !peer.closed && count > 0 {
            fabric.deliver(id, count);
        }
        count
    }

    fn write_in_place(&mut self, parts: &[(Src<'_>, bool)]) -> usize {
        let mut offset = self.fabric.borrow().sockets[self.id].written;
        let count = self.write(&parts.iter().map(|it| it.0).collect::<Vec<_>>());
        let socket = &mut self.fabric.borrow_mut().sockets[self.id];
        for &(part, is_in_place) in parts {
            let len = part.len().min(socket.written - offset);
            if is_in_place {
                socket
                    .in_place
                    .push((offset, memory(address_of(part), len).as_src()));
            }
            offset += len;
        }
        count
    }

    fn undelivered(&self) -> usize {
        let socket = &self.fabric.borrow().sockets[self.id];
        match self.kind {
            _ if !socket.connected || socket.lost => usize::MAX,
            Kind::Tcp if socket.error.is_none() => socket.flight.len() + socket.unacknowledged,
            _ if socket.flight.is_empty()
                && socket.held.is_empty()
                && socket.unacknowledged == 0 =>
            {
                0
            }
            _ => usize::MAX,
        }
    }

    fn peek(&mut self) -> Result<Src<'_>> {
        if self.consumed == self.piece.len() {
            let fabric = &mut *self.fabric.borrow_mut();
            let count = fabric.shorten(fabric.sockets[self.id].input.as_slices().0.len());
            let socket = &fabric.sockets[self.id];
            if let (0, Some(error)) = (count, socket.error) {
                return Err(error);
            }
            self.piece.clear();
            self.piece
                .extend_from_slice(&socket.input.as_slices().0[..count]);
            for &(start, bytes) in &fabric.sockets[self.id ^ 1].in_place {
                let place =
                    Dst::from(&mut self.piece[..]).skip(start.saturating_sub(socket.consumed));
                place.copy_from(bytes.skip(socket.consumed.saturating_sub(start)));
            }
            self.consumed = 0;
        }
        Ok(self.piece[self.consumed..].into())
    }

    fn consume(&mut self, count: usize) {
        self.consumed += count;
        assert!(
            self.consumed <= self.piece.len(),
            "consumed more than was shown"
        );
        let fabric = &mut *self.fabric.borrow_mut();
        fabric.sockets[self.id].input.drain(..count);
        fabric.sockets[self.id].consumed += count;
        let writer = &mut fabric.sockets[self.id ^ 1];
        writer.ready |= count > 0 && !writer.cut && std::mem::take(&mut writer.wants_room);
    }
}

impl Drop for FakeConnection {
    fn drop(&mut self) {
        self.fabric.borrow_mut().close(self.id);
    }
}

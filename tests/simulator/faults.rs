//! What befalls the programs, and which errors that excuses.

use std::time::Duration;

use rucx::transport::{Address, Kind};

use crate::fabric::Life;
use crate::plan::{KEEPALIVE, pick};
use crate::world::World;

/// Why an endpoint's operations may fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// This side was closed by force, or refused.
    Aborted(usize),
    /// This side, which is half of a connection, was closed.
    HungUp(usize),
    Died(usize),
    /// This socket was cut, and no other path was known.
    Cut(usize),
    /// This cable went down, and no other was up.
    Outage(usize),
    /// A dial found no descriptor.
    Shortage,
    /// A GPU's copy failed.
    Copy,
}

impl World {
    /// The fault that explains why the operations of a side may fail. With none, any error is the
    /// core's.
    pub fn excuse(&self, side: usize) -> Option<Fault> {
        let of = |index: usize| match &self.sides[index] {
            side if side.aborted => Some(Fault::Aborted(index)),
            side if side.by_listener && side.closed => Some(Fault::HungUp(index)),
            side => self
                .life(side.node)
                .is_over()
                .then_some(Fault::Died(side.node)),
        };
        let copy = || crate::gpu::has_failed().then_some(Fault::Copy);
        (of(side).or(of(side ^ 1)).or_else(|| self.wound(side))).or_else(copy)
    }

    pub fn may_fail(&self, side: usize) -> bool {
        self.excuse(side).is_some()
    }

    /// The fault of the network that has come between a side and its peer.
    pub fn wound(&self, side: usize) -> Option<Fault> {
        let [own, peer] = [side, side ^ 1].map(|it| self.sides[it].node);
        let fabric = self.fabric.borrow();
        let mut open = fabric
            .wounds
            .iter()
            .filter(|it| it.0 == [own, peer] || it.0 == [peer, own]);
        self.sides[side].wound.or(open.next().map(|it| it.1))
    }

    /// At rest, with every cable up, past faults have broken all that they will. They excuse no
    /// endpoint that is made from now on.
    pub fn heal(&mut self) {
        let is_whole = {
            let fabric = self.fabric.borrow();
            fabric
                .cables
                .iter()
                .all(|cable| cable.down_until <= fabric.now)
                && fabric
                    .hosts
                    .iter()
                    .all(|host| host.life == Life::Running || host.life.is_over())
        };
        if is_whole {
            for side in 0..self.sides.len() {
                self.sides[side].wound = self.wound(side);
            }
            self.fabric.borrow_mut().wounds.clear();
        }
    }

    /// An atomic that a device was running when its connection broke is never tried again.
    pub fn may_lose_atomics(&self, side: usize) -> bool {
        let (fabric, nodes) = (
            self.fabric.borrow(),
            [side, side ^ 1].map(|it| self.sides[it].node),
        );
        let is_between = |id: &usize| {
            [*id, id ^ 1]
                .iter()
                .all(|&it| nodes.contains(&fabric.sockets[it].host))
        };
        let mut sockets = (0..fabric.sockets.len())
            .filter(|&id| fabric.kind(id) == Kind::Verbs)
            .filter(is_between);
        self.plan.device_atomics
            && (self.has_had_outage || sockets.any(|id| fabric.sockets[id].was_broken))
    }

    /// Stops a process, or lets it go on.
    pub fn pause(&mut self, node: usize) {
        let life = &mut self.fabric.borrow_mut().hosts[node].life;
        *life = match *life {
            Life::Running => Life::Stopped,
            Life::Stopped => Life::Running,
            other => other,
        };
        trace!("node {node} is {life:?}");
    }

    /// Lets all that can happen do so, for a moment or for longer than any of the core's limits.
    pub fn wait(&mut self) {
        let time = pick(
            &mut self.random,
            &[
                Duration::ZERO,
                KEEPALIVE / 10,
                KEEPALIVE / 10,
                2 * KEEPALIVE,
                15 * KEEPALIVE,
            ],
        );
        trace!("all wait for {time:?}");
        self.rest(time);
        if time > KEEPALIVE {
            self.check_puts_landed();
        }
    }

    /// Counts a fault, if the plan allows another.
    fn begin_fault(&mut self) -> bool {
        let is_allowed = self.faults < self.plan.faults;
        self.faults += usize::from(is_allowed);
        is_allowed
    }

    /// Whether a lane that loses one cable knows of another, which hides the fault.
    fn has_spare_path(&self) -> bool {
        let known = Address::unpack(&self.nodes[0].address).unwrap().ports;
        !self.plan.one_interface && known.iter().filter(|port| port.kind != Kind::Shm).count() > 1
    }

    pub fn cut(&mut self) {
        let breakable = self.fabric.borrow().breakable();
        if breakable.is_empty() || !self.begin_fault() {
            return;
        }
        let (id, has_spare) = (pick(&mut self.random, &breakable), self.has_spare_path());
        let mut fabric = self.fabric.borrow_mut();
        // A client knows no other way to its server until it has been welcomed.
        if !has_spare || fabric.sockets[id].cable.is_none() && fabric.sockets[id].patience.is_none()
        {
            let hosts = [id, id ^ 1].map(|it| fabric.sockets[it].host);
            fabric.wounds.push((hosts, Fault::Cut(id)));
        }
        fabric.cut(id);
    }

    pub fn outage(&mut self) {
        let cable = self.random.usize(..self.plan.cables.len());
        if self.plan.cables[cable] == Kind::Shm || !self.begin_fault() {
            return;
        }
        let time = pick(
            &mut self.random,
            &[Duration::from_micros(50), KEEPALIVE / 8, 1000 * KEEPALIVE],
        );
        trace!("cable {cable} is down for {time:?}");
        self.has_had_outage = true;
        let (has_spare, fabric) = (self.has_spare_path(), &mut *self.fabric.borrow_mut());
        let until = &mut fabric.cables[cable].down_until;
        *until = (fabric.now + time).max(*until);
        let down = fabric
            .cables
            .iter()
            .filter(|cable| cable.down_until > fabric.now)
            .count();
        let has_memory = self.plan.cables[0] == Kind::Shm && !self.plan.shm_refused;
        if !has_memory && (!has_spare || down > 1) {
            let pairs =
                (0..self.nodes.len()).flat_map(|one| (0..one).map(move |other| [one, other]));
            fabric
                .wounds
                .extend(pairs.map(|pair| (pair, Fault::Outage(cable))));
        }
        for id in fabric.breakable() {
            if fabric.sockets[id].cable == Some(cable) {
                fabric.cut(id);
            }
        }
    }

    pub fn shortage(&mut self, node: usize) {
        trace!("node {node} is short of descriptors");
        self.fabric.borrow_mut().hosts[node].is_short = true;
    }

    pub fn die(&mut self, node: usize) {
        let mut fabric = self.fabric.borrow_mut();
        let vanishes = self.plan.cables[0] != Kind::Shm && self.random.u8(..3) == 0;
        fabric.hosts[node].life = if vanishes {
            Life::Vanished
        } else {
            Life::Exited
        };
        trace!("node {node} has {:?}", fabric.hosts[node].life);
        for id in fabric.breakable() {
            if vanishes
                && [id, id ^ 1]
                    .iter()
                    .any(|&id| fabric.sockets[id].host == node)
            {
                fabric.cut(id);
            }
        }
        fabric.drop_backlog(node, |_| true);
        drop(fabric);
        self.nodes[node].worker = None;
        for op in self.ops.iter_mut().filter(|op| op.node == node) {
            op.buffer.poison();
        }
    }
}

//! What programs count on beside right results: posted work moves with no call (I10), memory is
//! bounded (I11), and a fault leaves no lasting harm (I12).

use rucx::transport::Kind;

use crate::fabric::Life;
use crate::model::{Op, What};
use crate::plan::KEEPALIVE;
use crate::world::World;

/// What the core may spend on one frame or message beside its bytes.
const OVERHEAD: usize = 320;
/// The most of a large message that may be copied, so that it can be sent again.
const COPIED: usize = 32 << 10;
/// The most frames that a lane holds for no operation.
const CONTROL_FRAMES: usize = 32;

impl World {
    /// Whether an operation may wait for its peer to receive earlier messages.
    pub fn may_be_throttled(&self, op: &Op) -> bool {
        let is_kept =
            |it: &Op| matches!(it.what, What::Tag | What::SyncTag | What::Stream) || it.may_wait;
        let is_ahead =
            |it: &Op| it.side == op.side || op.what == What::FlushWorker && it.node == op.node;
        self.plan.unreceived_limit.is_some()
            && op.what != What::ForceClose
            && self
                .ops
                .iter()
                .any(|it| is_kept(it) && (is_ahead(it) || op.what == What::Reply))
    }

    /// A program makes no call for a long time. Its short messages arrive all the same.
    pub fn compute(&mut self, node: usize) {
        trace!("node {node} computes");
        self.fabric.borrow_mut().hosts[node].life = Life::Computing;
        self.is_served = false;
        let posted = self.ops.len();
        self.rest(4 * KEEPALIVE);
        let is_calm = self.faults == 0
            && self
                .living()
                .iter()
                .all(|&it| self.life(it) != Life::Stopped);
        for (index, op) in self.ops[..posted].iter().enumerate().filter(|_| is_calm) {
            let is_accepted =
                !self.sides[op.side].by_listener || self.sides[op.side | 1].id.is_some();
            let is_due = op.node == node
                && op.what == What::Am
                && !(op.may_wait || op.cancelled || op.withdrawn);
            assert!(
                op.arrived
                    || !is_due
                    || !is_accepted
                    || self.may_fail(op.side)
                    || self.may_be_throttled(op),
                "I10: a message waits for its sender's next call: op {index}"
            );
        }
        self.fabric.borrow_mut().hosts[node].life = Life::Running;
    }

    /// At rest: on one host, puts have landed whatever their target is doing.
    pub fn check_puts_landed(&self) {
        // A put that is staged needs its target.
        let is_one_host =
            self.plan.cables[0] == Kind::Shm && !self.plan.shm_refused && self.plan.gpus.is_none();
        let is_direct =
            |op: &Op| op.what == What::Put && (op.len > 20 || self.plan.mapped) && op.epoch == 0;
        for &index in self.accesses.iter().filter(|_| is_one_host) {
            let op = &self.ops[index];
            let is_first = self.ops[..=index]
                .iter()
                .all(|it| it.side != op.side || is_direct(it));
            let is_due =
                is_first && !self.sides[op.side].by_listener && self.life(op.node) == Life::Running;
            assert!(
                !(is_due && self.is_due(op)) || self.is_visible(index),
                "I10: a put waits for its target: op {index}"
            );
        }
    }

    pub fn check_memory(&mut self, node: usize) {
        let (census, sizes) = (self.worker(node).census(), self.plan.sizes);
        let held_for = |op: &Op| {
            let may_copy = op.is_copied || op.cancelled || self.may_fail(op.side);
            let frames = 3 + op.len / sizes.piece;
            frames * OVERHEAD + if may_copy { op.len } else { op.len.min(COPIED) }
        };
        let control = census.peers * CONTROL_FRAMES * OVERHEAD;
        assert!(
            census.in_lanes <= control
                || census.in_lanes <= control + self.ops.iter().map(held_for).sum::<usize>(),
            "I11: a sender keeps copies of its messages: {census:?} on node {node}"
        );
        // Each peer may spend its window and overdraw it by a frame. A message takes at most twice
        // what its sender paid.
        if let Some(limit) = self.plan.unreceived_limit {
            let fabric = self.fabric.borrow();
            let peers = fabric.sockets.iter().filter(|it| it.host == node).count();
            let most =
                limit + 2 * sizes.window + 2 * peers * (sizes.window + sizes.piece + OVERHEAD);
            assert!(
                census.unreceived <= most,
                "I11: a receiver keeps too much: {census:?} on node {node}"
            );
        }
    }

    /// Once faults have run their course, a new endpoint must work with no excuse.
    pub fn start_afresh(&mut self) {
        let has_suffered = (0..self.sides.len()).any(|side| self.wound(side).is_some());
        if let (&[node, peer, ..], true) = (&self.living()[..], has_suffered) {
            let side = loop {
                let known = self.sides.len();
                let side = self.connect(node, peer);
                if side >= known {
                    break side;
                }
            };
            self.send(What::Tag, side, self.id(side));
            self.settle();
        }
    }
}

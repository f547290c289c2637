//! Atomics on 64-bit words. A device has add and compare-and-swap; the rest are made of the latter.
//!
//! No device does those on 32-bit words. A swap of the 8 bytes around one would undo a store that
//! the owner's processor had made to its neighbour.

use std::io;

use super::looped::Looped;
use super::port::RdmaPort;
use crate::sys::cpu::AtomicOp;
use crate::sys::sync::Mutex;
use crate::sys::verbs::{Remote, Verb};

/// One try at an atomic.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub op: AtomicOp,
    pub word: Remote,
    /// What the word is thought to hold.
    pub guess: u64,
}

impl Attempt {
    /// What the operation leaves in a word that holds `before`.
    #[inline]
    pub fn after(&self, before: u64) -> u64 {
        match self.op {
            AtomicOp::Add(value) => before.wrapping_add(value),
            AtomicOp::And(value) => before & value,
            AtomicOp::Or(value) => before | value,
            AtomicOp::Xor(value) => before ^ value,
            AtomicOp::Swap(value) => value,
            AtomicOp::CompareSwap { expected, new } if before == expected => new,
            AtomicOp::CompareSwap { .. } => before,
        }
    }

    #[inline]
    pub fn is_native(&self) -> bool {
        matches!(self.op, AtomicOp::Add(_) | AtomicOp::CompareSwap { .. })
    }

    #[inline]
    pub fn verb(&self) -> Verb<'static> {
        match self.op {
            AtomicOp::Add(value) => Verb::FetchAdd(self.word, value),
            AtomicOp::CompareSwap { expected, new } => Verb::CompareSwap(self.word, expected, new),
            _ => Verb::CompareSwap(self.word, self.guess, self.after(self.guess)),
        }
    }

    /// The next try, if this one has found `before` and had no effect. An operation that would have
    /// changed nothing needed only to see the word.
    #[inline]
    pub fn retry(&self, before: u64) -> Option<Self> {
        let is_done = self.is_native() || before == self.guess || self.after(before) == before;
        (!is_done).then_some(Self {
            guess: before,
            ..*self
        })
    }
}

/// A queue pair that is connected to itself, for atomics that peers send to a worker of ours. It is
/// made for the first of them.
#[derive(Default)]
pub struct Loopback(Mutex<Option<Looped>>);

impl Loopback {
    /// Returns what the word held. It waits for the device.
    pub fn apply(&self, port: &RdmaPort, op: AtomicOp, word: Remote) -> io::Result<u64> {
        let mut slot = self.0.lock();
        // One that fails is not put back.
        let looped = slot.take().map_or_else(|| Looped::open(port, 8), Ok)?;
        let mut attempt = Attempt { op, word, guess: 0 };
        loop {
            looped.run(attempt.verb(), 8)?;
            let before = looped.buffer.word(0);
            let Some(next) = attempt.retry(before) else {
                *slot = Some(looped);
                return Ok(before);
            };
            attempt = next;
        }
    }
}

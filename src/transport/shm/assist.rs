//! The sender's part of a large copy. The receiver asks for it, copies its own part meanwhile, and
//! can take the request back by itself, wherever the sender is.

use std::rc::{Rc, Weak};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Duration;

use super::pair::{Pair, Pulling};
use crate::sys::gate::{self, Gate};
use crate::sys::process::Remote;
use crate::sys::span::Dst;

/// The states of a request. The receiver moves it to `OPEN` and takes it back to `NONE`. The sender
/// moves it from `OPEN` on, and its copy itself stores `DONE`.
const NONE: u8 = 0;
const OPEN: u8 = 1;
const RUNNING: u8 = 2;
const DONE: u8 = 3;
const FAILED: u8 = 4;

/// A request for the sender's part, in shared memory.
#[repr(C)]
pub struct Request {
    /// In the sender, under this epoch of its exposures.
    from: AtomicU64,
    len: AtomicU64,
    epoch: AtomicU64,
    /// In the receiver: the buffer, the gate, and `state`.
    to: AtomicU64,
    gate: AtomicU64,
    state_address: AtomicU64,
    state: AtomicU8,
}

impl Request {
    pub fn is_running(&self) -> bool {
        self.state.load(Acquire) == RUNNING
    }
}

/// What became of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The sender had not taken it, and now cannot.
    Untaken,
    /// The sender may yet write to the buffer.
    Running,
    Copied,
    /// The sender writes no more, and the part may be missing.
    Failed,
}

/// The receiver's side of one connection's requests.
#[derive(Default)]
pub enum Assist {
    #[default]
    Unused,
    Open(Gate),
    /// The gate was shut too late, so the sender's call must end first.
    Passed {
        _gate: Gate,
    },
    /// The sender has taken a request, and will find the gate shut.
    Shut(Gate),
}

impl Assist {
    /// Asks the sender to fill `into` from its address `from`. False if it cannot be asked now.
    pub fn ask(&mut self, pair: &Pair, into: Dst<'_>, from: u64, epoch: u64) -> bool {
        let (request, _) = pair.requests();
        if !matches!(self, Self::Open(_)) && !request.is_running() {
            *self = Gate::new().map_or(Self::Unused, Self::Open);
        }
        let Self::Open(gate) = self else {
            return false;
        };
        let state_address = request.state.as_ptr().addr() as u64;
        request.from.store(from, Relaxed);
        request.len.store(into.len() as u64, Relaxed);
        request.epoch.store(epoch, Relaxed);
        request.to.store(into.as_ptr().addr() as u64, Relaxed);
        request.gate.store(gate.admit(), Relaxed);
        request.state_address.store(state_address, Relaxed);
        request.state.store(OPEN, Release);
        true
    }

    /// Takes the request back if the sender has not taken it. With `insists`, or once the
    /// connection has ended, it also shuts out a sender that has taken it.
    pub fn answer(&mut self, pair: &Pair, insists: bool) -> Answer {
        let (request, _) = pair.requests();
        match request.state.compare_exchange(OPEN, NONE, AcqRel, Acquire) {
            Ok(_) => Answer::Untaken,
            Err(DONE) => Answer::Copied,
            Err(RUNNING) if !(insists || pair.has_ended()) || !self.stop(pair) => Answer::Running,
            Err(_) => Answer::Failed,
        }
    }

    /// Whether a sender that has taken the request is certain to write no more.
    fn stop(&mut self, pair: &Pair) -> bool {
        *self = match std::mem::take(self) {
            Self::Open(gate) if gate.shut() => Self::Shut(gate),
            Self::Open(_gate) => Self::Passed { _gate },
            other => other,
        };
        !matches!(self, Self::Passed { .. }) || pair.peer_is_gone()
    }

    /// Returns once the sender can write nothing more. That waits for at most the rest of one
    /// system call of the sender's, which stopping it does not interrupt.
    pub fn close(&mut self, pair: &Pair) {
        while self.answer(pair, true) == Answer::Running {
            std::thread::sleep(Duration::from_micros(50));
        }
        if let Self::Shut(gate) = std::mem::take(self)
            && pair.requests().0.is_running()
            && !pair.peer_is_gone()
        {
            std::mem::forget(gate);
        }
    }
}

/// Has polling look for the peer's requests, for as long as it lives. That slows every progress call.
pub struct Helper(Weak<Pair>);

impl Helper {
    pub fn new(pair: &Rc<Pair>) -> Self {
        pair.helpers.update(|it| it + 1);
        pair.may_help.set(true);
        Self(Rc::downgrade(pair))
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        if let Some(pair) = self.0.upgrade() {
            pair.helpers.update(|it| it - 1);
            pair.may_help.update(|it| it && pair.helpers.get() > 0);
        }
    }
}

/// Copies the part that the peer has asked for, unless we have copies of our own to make.
pub fn serve(pair: &Pair) {
    if take(pair) {
        copy(pair);
    }
}

fn take(pair: &Pair) -> bool {
    let (_, request) = pair.requests();
    // A record that waits may be an offer. Then each side had better copy into its own cache.
    let is_busy = || pair.pulling.get() == Pulling::Yes || pair.reader.has_record();
    if request.state.load(Relaxed) != OPEN || is_busy() {
        return false;
    }
    if pair.witness().is_none() || pair.read(0, Dst::EMPTY).is_err() {
        pair.may_help.set(false);
        return false;
    }
    let taken = request
        .state
        .compare_exchange(OPEN, RUNNING, AcqRel, Relaxed);
    taken.is_ok()
}

fn copy(pair: &Pair) {
    let (_, request) = pair.requests();
    let from = Remote {
        address: request.from.load(Relaxed),
        len: request.len.load(Relaxed),
    };
    let (gate, to) = (request.gate.load(Relaxed), request.to.load(Relaxed));
    let done = (request.state_address.load(Relaxed), DONE);
    // A buffer that we have taken back may be unmapped by now.
    if request.epoch.load(Relaxed) != pair.own().epoch.load(Relaxed)
        || gate::write_through(pair.pid.get(), gate, from, to, done).is_err()
    {
        request.state.store(FAILED, Release);
    }
    pair.idle_ticks.set(pair.idle_ticks.get().map(|_| 0));
    pair.notify_if_wished();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::Kind;
    use crate::transport::conformance::rig::{ACCEPTOR, DIALER, Rig, lend};
    use crate::transport::shm::tests::pair_of;

    #[test]
    fn polling_is_quick_again_once_the_last_exposure_is_dropped() {
        let mut rig = Rig::dial(Kind::Shm).connected();
        let (pair, mut data) = (pair_of(rig.conn(DIALER)), vec![0; 1 << 20]);
        let mut exposures = [(); 2].map(|()| rig.conn(DIALER).expose(lend(&mut data).as_src()));
        let is_alert = |it: &mut Option<_>| {
            assert!(it.take().is_some() && !pair.has_other_work());
            pair.alert.get()
        };
        assert_eq!(exposures.each_mut().map(is_alert), [true, false]);
    }

    #[test]
    fn a_sender_that_is_stopped_before_its_copy_is_shut_out() {
        let mut rig = Rig::dial(Kind::Shm).connected();
        let [sender, receiver] = [DIALER, ACCEPTOR].map(|end| pair_of(rig.conn(end)));
        let (data, mut buffer, mut assist) = ([7; 64], [0; 64], Assist::default());
        let (from, into) = (data.as_ptr().expose_provenance() as u64, lend(&mut buffer));

        assert!(assist.ask(&receiver, into, from, 0) && take(&sender));
        assert_eq!(assist.answer(&receiver, false), Answer::Running);
        assert_eq!(assist.answer(&receiver, true), Answer::Failed);
        assert!(!assist.ask(&receiver, into, from, 0));
        copy(&sender);
        assert_eq!(into.as_src().to_vec(), [0; 64]);

        assert!(assist.ask(&receiver, into, from, 0));
        serve(&sender);
        assert_eq!(assist.answer(&receiver, true), Answer::Copied);
        assert_eq!(into.as_src().to_vec(), data);

        into.copy_from([0; 64][..].into());
        assert!(assist.ask(&receiver, into, from, 0) && take(&sender));
        assist.close(&receiver);
        copy(&sender);
        assert_eq!(into.as_src().to_vec(), [0; 64]);
    }
}

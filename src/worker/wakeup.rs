//! Sleeping until a worker has something to do.
//!
//! Some programs arm the worker's descriptor once, and count on it from then on. So once it has been
//! armed, every call leaves it either armed or readable. It stays readable while there is traffic,
//! which costs the peers nothing, and is armed again when the worker has been idle for a moment.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};

use super::Worker;
use crate::error::{Error, Result};
use crate::sys::fd::Fd;
use crate::transport::reactor::Reactor;
use crate::transport::{Host, Network};

/// How long a worker is idle before it arms its descriptor again by itself: about what a sleep
/// and a wakeup cost.
const REARM_AFTER: Duration = Duration::from_micros(20);

/// Ends a worker's sleep, or its next one, from any thread.
pub struct Waker {
    fd: Fd,
    /// The program has signalled since it last armed.
    is_signalled: AtomicBool,
}

impl Waker {
    pub(super) fn new(reactor: &Reactor) -> std::io::Result<Self> {
        let fd = Fd::from(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        reactor.add_waker(&fd)?;
        let is_signalled = AtomicBool::new(false);
        Ok(Self { fd, is_signalled })
    }

    pub fn signal(&self) {
        self.is_signalled.store(true, SeqCst);
        self.set();
    }

    fn set(&self) {
        // It can only fail by being full, and so readable already.
        _ = rustix::io::write(&self.fd, &1u64.to_ne_bytes());
    }

    fn clear(&self) {
        _ = rustix::io::read(&self.fd, &mut [0; 8]);
    }
}

/// A device's driver wakes the worker when a copy ends.
impl std::task::Wake for Waker {
    fn wake(self: Arc<Self>) {
        self.set();
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    /// Nobody waits on the descriptor.
    #[default]
    Polling,
    /// Whatever needs a progress call makes the descriptor readable.
    Armed,
    /// It is held readable. The time is when the worker was first seen to be idle.
    Readable(Option<Duration>),
}

#[derive(Default)]
pub struct Sleep {
    state: State,
    /// The program has armed the descriptor itself, and so may watch it at any time.
    is_watched: bool,
    waker: Option<Arc<Waker>>,
}

impl Sleep {
    pub fn with_waker(waker: Waker) -> Self {
        Self {
            waker: Some(Arc::new(waker)),
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn is_armed(&self) -> bool {
        self.state == State::Armed
    }

    /// Whether the descriptor stays readable until an empty progress call looks at the time.
    #[inline(always)]
    pub fn is_held(&self) -> bool {
        matches!(self.state, State::Readable(_))
    }

    /// A progress call begins. After `ucp_worker_wait`, that shows its sleeper to be awake.
    #[inline(always)]
    pub fn note_progress(&mut self) {
        if self.is_armed() && !self.is_watched {
            self.state = State::Polling;
        }
    }

    #[inline(always)]
    pub fn note_traffic(&mut self) {
        if self.state != State::Polling {
            self.note_progress();
            self.stay_awake();
        }
    }

    #[cold]
    fn stay_awake(&mut self) {
        self.rouse();
        if let State::Readable(idle_since) = &mut self.state {
            *idle_since = None;
        }
    }

    /// What was armed no longer covers all that the worker waits for.
    #[inline]
    pub fn rouse(&mut self) {
        if self.is_armed() {
            self.hold();
        }
    }

    #[cold]
    fn hold(&mut self) {
        self.state = if self.is_watched {
            State::Readable(None)
        } else {
            State::Polling
        };
        self.waker.as_ref().inspect(|waker| waker.set());
    }
}

impl Worker<Host> {
    pub fn waker(&self) -> Option<&Arc<Waker>> {
        self.sleep.waker.as_ref()
    }

    /// Readable when an armed worker needs a progress call.
    pub fn event_fd(&self) -> BorrowedFd<'_> {
        self.net.reactor().as_fd()
    }

    /// After success, anything that needs a progress call makes `event_fd` readable. `Busy` asks for
    /// a progress call first. With `for_good`, that holds after later progress calls too.
    pub fn arm(&mut self, for_good: bool) -> Result {
        let waker = self.sleep.waker.as_ref().ok_or(Error::InvalidParam)?;
        self.sleep.is_watched |= for_good;
        waker.clear();
        if !waker.is_signalled.swap(false, SeqCst) && self.arm_network() {
            return Ok(());
        }
        self.sleep.state = State::Polling;
        if self.sleep.is_watched {
            self.sleep.hold();
        }
        Err(Error::Busy)
    }

    fn arm_network(&mut self) -> bool {
        let may_sleep = !self.is_copying() || self.arm_device();
        if may_sleep && !self.has_work() {
            self.net.arm(&mut self.agenda.notices);
        }
        let is_armed = may_sleep && !self.has_work();
        if is_armed {
            self.sleep.state = State::Armed;
        }
        is_armed
    }

    /// Lands what has come, and has the copies that are still running wake the worker.
    #[cold]
    fn arm_device(&mut self) -> bool {
        self.effects.landings.land(&mut self.effects.events);
        let waker = self.sleep.waker.clone().map(std::task::Waker::from);
        let sharing = self.device.sharing.as_mut().zip(waker);
        sharing.is_none_or(|(sharing, waker)| sharing.arm(&waker))
    }

    /// Follows a progress call, and keeps the descriptor of a program that watches it armed or readable.
    #[inline(always)]
    pub fn keep_watch(&mut self, has_moved: bool) {
        if self.sleep.is_watched {
            self.rearm(has_moved);
        }
    }

    #[inline(never)]
    fn rearm(&mut self, has_moved: bool) {
        let is_due = match &mut self.sleep.state {
            _ if has_moved => return self.sleep.stay_awake(),
            State::Readable(idle_since) => {
                let now = self.net.now();
                now - *idle_since.get_or_insert(now) >= REARM_AFTER
            }
            // Polling may have used up a wakeup.
            _ => {
                if !self.arm_network() {
                    self.sleep.hold();
                }
                return;
            }
        };
        // A signal keeps the descriptor readable until the program itself arms.
        if let Some(waker) = self
            .sleep
            .waker
            .clone()
            .filter(|it| is_due && !it.is_signalled.load(SeqCst))
        {
            waker.clear();
            if waker.is_signalled.load(SeqCst) || !self.arm_network() {
                self.sleep.hold();
            }
        }
    }

    /// One cheap look for work, for a caller that would rather not sleep just yet. `None` if other
    /// threads need the core.
    pub fn look_for_work(&mut self) -> Option<bool> {
        self.net.watch(&mut self.agenda.notices);
        (self.has_work() || !self.net.is_crowded()).then(|| self.has_work())
    }
}

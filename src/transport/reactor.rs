//! A worker's one epoll set and one alarm, shared by its transports.

use std::cell::Cell;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

pub use rustix::event::epoll::EventFlags as Events;
use rustix::event::{Timespec, epoll};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use super::Kind;
use crate::sys::clock;
use crate::sys::fd::Fd;

/// How long to leave a resource alone after the system refused it.
pub const RETRY: Duration = Duration::from_millis(20);

/// The data of descriptors that only wake a sleeper.
const WAKER: u64 = u64::MAX;

#[derive(Debug)]
pub struct Reactor {
    epoll: Fd,
    /// Only a worker that may sleep needs the kernel to ring the alarm.
    timer: Option<Fd>,
    deadline: Cell<Option<Duration>>,
}

impl Reactor {
    pub fn new(sleeps: bool) -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = sleeps.then(|| rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags));
        let reactor = Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?.into(),
            timer: timer.transpose()?.map(Fd::from),
            deadline: Cell::new(None),
        };
        if let Some(timer) = &reactor.timer {
            reactor.add_waker(timer)?;
        }
        Ok(reactor)
    }

    pub fn may_sleep(&self) -> bool {
        self.timer.is_some()
    }

    /// Reports `fd`, level-triggered, to the `on_ready` of transport `kind`.
    pub fn add(&self, fd: impl AsFd, kind: Kind, id: u32, events: Events) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, fd, data(kind, id), events)?)
    }

    /// Makes `fd` end a sleep, and nothing more.
    pub fn add_waker(&self, fd: impl AsFd) -> io::Result<()> {
        Ok(epoll::add(
            &self.epoll,
            fd,
            epoll::EventData::new_u64(WAKER),
            Events::IN,
        )?)
    }

    /// Changing a registration allocates nothing, so it cannot fail on one that exists.
    pub fn modify(&self, fd: impl AsFd, kind: Kind, id: u32, events: Events) {
        _ = epoll::modify(&self.epoll, fd, data(kind, id), events);
    }

    pub fn remove(&self, fd: impl AsFd) {
        _ = epoll::delete(&self.epoll, fd);
    }

    /// Calls `each` for descriptors that are ready now.
    pub fn poll(&self, mut each: impl FnMut(Kind, u32, Events)) {
        let mut space = [MaybeUninit::<epoll::Event>::uninit(); 64];
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default()))
        else {
            return;
        };
        for event in events {
            let data = event.data.u64();
            if let Some(&kind) = Kind::ALL.get((data >> 32) as usize) {
                each(kind, data as u32, event.flags);
            }
        }
    }

    /// Rings the alarm after `delay`, unless it is set to ring sooner.
    pub fn alarm(&self, delay: Duration) {
        let deadline = clock::now() + delay;
        if self.deadline.get().is_none_or(|set| deadline < set) {
            self.set_deadline(Some(deadline));
        }
    }

    /// The time, if the alarm has rung. It is then off.
    pub fn take_alarm(&self) -> Option<Duration> {
        let deadline = self.deadline.get()?;
        let now = Some(clock::now()).filter(|&now| now >= deadline)?;
        self.set_deadline(None);
        Some(now)
    }

    /// Setting the timer also makes it unreadable again.
    fn set_deadline(&self, deadline: Option<Duration>) {
        self.deadline.set(deadline);
        if let Some(timer) = &self.timer {
            let it_value = deadline
                .and_then(|time| time.try_into().ok())
                .unwrap_or_default();
            let value = Itimerspec {
                it_interval: Timespec::default(),
                it_value,
            };
            _ = rustix::time::timerfd_settime(timer, TimerfdTimerFlags::ABSTIME, &value);
        }
    }
}

impl AsFd for Reactor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

fn data(kind: Kind, id: u32) -> epoll::EventData {
    epoll::EventData::new_u64((kind as u64) << 32 | u64::from(id))
}

/// Accepts what is waiting on a listening socket. False if the system is short of something: the
/// socket is then muted, since it stays readable, and an alarm is set for `resume_accepting`.
pub fn accept_all(
    reactor: &Reactor,
    listener: &Fd,
    kind: Kind,
    id: u32,
    mut each: impl FnMut(Fd),
) -> bool {
    // Bounded, so that a flood of connections cannot hold a progress call.
    for _ in 0..64 {
        match crate::sys::socket::accept(listener) {
            Ok(socket) => each(socket),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                log::debug!(
                    "cannot accept a {} connection for now: {error}",
                    kind.name()
                );
                reactor.modify(listener, kind, id, Events::empty());
                reactor.alarm(RETRY);
                return false;
            }
        }
    }
    true
}

pub fn resume_accepting(reactor: &Reactor, listener: &Fd, kind: Kind, id: u32) {
    reactor.modify(listener, kind, id, Events::IN);
}

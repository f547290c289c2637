//! The part of a TCP connection that events reach.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::error::Error;
use crate::sys::fd::Fd;
use crate::sys::heap::Buf;
use crate::sys::socket;
use crate::transport::reactor::{Events, Reactor};
use crate::transport::{Kind, Notice, Token};

pub(super) struct Socket {
    pub fd: Arc<Fd>,
    pub id: u32,
    pub token: Cell<Option<Token>>,
    pub connected: Cell<bool>,
    /// False from a short read until the next event: asking again would find nothing.
    pub may_have_input: Cell<bool>,
    /// How much polling may read. Zero amid a body that is read straight to its destination.
    pub may_fetch: Cell<usize>,
    /// A read that polling made, and that the connection has yet to take.
    pub fetched: Cell<Option<(Buf, io::Result<usize>)>>,
    pub wants_room: Cell<bool>,
    /// Why the connection ended. Input that came before is still read.
    pub failure: Cell<Option<Error>>,
    pub patience: Cell<Option<Duration>>,
    /// When output began to wait for an acknowledgement, and when to look at it next.
    pub watch: Cell<Option<(Duration, Duration)>>,
}

impl Socket {
    pub fn interest(&self) -> Events {
        if self.wants_room.get() {
            Events::IN | Events::OUT
        } else {
            Events::IN
        }
    }

    #[inline]
    pub fn announce(&self, events: Events, notices: &mut Vec<Notice>) {
        if events != Events::OUT {
            self.may_have_input.set(true);
        }
        notices.extend(self.token.get().map(Notice::Ready));
    }

    pub fn on_ready(&self, reactor: &Reactor, events: Events, notices: &mut Vec<Notice>) {
        if !events.intersects(Events::ERR | Events::HUP) {
            self.connected.set(true);
        }
        if events.contains(Events::OUT) && self.wants_room.take() {
            reactor.modify(&self.fd, Kind::Tcp, self.id, self.interest());
        }
        self.announce(events, notices);
    }

    pub fn fail(&self, error: Error) {
        self.failure.set(self.failure.get().or(Some(error)));
        self.may_have_input.set(true);
    }

    /// Fails the socket if its peer has left output unanswered for too long. False once there is
    /// nothing to watch. `TCP_USER_TIMEOUT` would also kill a live peer that only does not read.
    pub fn check(&self, reactor: &Reactor, now: Duration, notices: &mut Vec<Notice>) -> bool {
        let (Some(patience), Some((since, mut due))) = (self.patience.get(), self.watch.get())
        else {
            return false;
        };
        if now >= due {
            let silent = socket::tcp_health(&self.fd).is_ok_and(|health| {
                let silence = health.since_last_answer.min(now - since);
                (health.retrying || !self.connected.get()) && silence >= patience * 3 / 4
            });
            if silent {
                self.fail(Error::EndpointTimeout);
                self.announce(Events::IN, notices);
            }
            if silent
                || self.connected.get() && socket::unacknowledged(&self.fd).is_ok_and(|it| it == 0)
            {
                self.watch.set(None);
                return false;
            }
            due = now + patience / 8;
            self.watch.set(Some((since, due)));
        }
        reactor.alarm(due - now);
        true
    }
}

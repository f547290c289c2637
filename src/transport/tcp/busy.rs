//! The one socket that has had all the recent input, which is read without asking epoll.
//!
//! That finds a message one system call sooner. If it lasts, the socket also leaves the epoll set,
//! which spares each arriving packet the work of waking it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::socket::Socket;
use crate::transport::Kind;
use crate::transport::reactor::Reactor;

/// Reads in a row from one socket after which it is busy, and after which it leaves the set.
const STREAK: u32 = 4;
const LONG_STREAK: u32 = 32;
/// More short reads than this with no write are a stream. Reading it directly gains nothing, and takes
/// the socket's lock from each arriving packet.
const UNANSWERED: u32 = 2;
const SHORT: usize = 1 << 10;

#[derive(Default)]
pub(super) struct Busy {
    /// The socket that was last read from, and how many times in a row.
    last: RefCell<Option<Rc<Socket>>>,
    streak: Cell<u32>,
    /// Short reads since the last write.
    unanswered: Cell<u32>,
    /// The socket that is out of the set.
    unlisted: Cell<Option<Rc<Socket>>>,
}

impl Busy {
    #[inline]
    pub fn note_input(&self, socket: &Rc<Socket>, len: usize) {
        self.unanswered
            .update(|it| it.saturating_add((len < SHORT).into()));
        if self.is_last(socket) && self.unanswered.get() <= UNANSWERED {
            self.streak.set(self.streak.get().saturating_add(1));
        } else {
            self.last.replace(Some(socket.clone()));
            self.streak.set(1);
        }
    }

    #[inline]
    pub fn note_output(&self) {
        self.unanswered.set(0);
    }

    #[inline]
    fn is_last(&self, socket: &Rc<Socket>) -> bool {
        matches!(&*self.last.borrow(), Some(last) if Rc::ptr_eq(last, socket))
    }

    #[inline(always)]
    pub fn socket(&self) -> Option<Rc<Socket>> {
        self.last
            .borrow()
            .clone()
            .filter(|_| self.streak.get() >= STREAK)
    }

    /// Moves sockets into and out of the set, just after a look at it. Returns the one that this
    /// look did not cover.
    pub fn review(&self, reactor: &Reactor, may_unlist: bool) -> Option<Rc<Socket>> {
        // Only the set tells of room.
        let has_earned_it = |socket: &Rc<Socket>| {
            may_unlist
                && self.streak.get() >= LONG_STREAK
                && self.is_last(socket)
                && !socket.wants_room.get()
        };
        let Some(socket) = self.unlisted.take() else {
            let socket = self.socket().filter(has_earned_it)?;
            reactor.remove(&socket.fd);
            self.unlisted.set(Some(socket));
            return None;
        };
        let relist = || reactor.add(&socket.fd, Kind::Tcp, socket.id, socket.interest());
        if has_earned_it(&socket) || relist().is_err() {
            self.unlisted.set(Some(socket.clone()));
        } else {
            self.streak.set(self.streak.get().min(STREAK));
        }
        Some(socket)
    }

    /// For a socket that is closing.
    pub fn forget(&self, socket: &Rc<Socket>) {
        let is_other = |it: &Rc<Socket>| !Rc::ptr_eq(it, socket);
        self.last.replace(self.last.take().filter(is_other));
        self.unlisted.set(self.unlisted.take().filter(is_other));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::error::Error;
    use crate::transport::conformance::rig::*;
    use crate::transport::{Kind, Token};

    /// Whether a byte from the dialer makes the acceptor's set ready. It must arrive either way.
    fn is_listed(rig: &mut Rig) -> bool {
        rig.send(DIALER, b"x");
        let is_ready = rig.node(ACCEPTOR).wakes_within(Duration::from_millis(100));
        assert_eq!(rig.receive(ACCEPTOR, 1), b"x");
        is_ready
    }

    fn busy_rig(sleeps: bool) -> Rig {
        let node = || Node::open(settings(Kind::Tcp, "lo"), sleeps);
        let mut rig = Rig::between(vec![node(), node()]).connected();
        rig.node(ACCEPTOR).spin(2000);
        for _ in 0..=super::LONG_STREAK {
            rig.send(DIALER, b"x");
            rig.receive(ACCEPTOR, 1);
            rig.send(ACCEPTOR, b"y");
            rig.receive(DIALER, 1);
        }
        assert_eq!(is_listed(&mut rig), sleeps);
        rig
    }

    #[test]
    fn a_worker_that_may_sleep_keeps_every_socket_in_the_set() {
        let mut rig = busy_rig(true);
        rig.send(DIALER, b"x");
        rig.node(ACCEPTOR).sleep_until_noticed(ACCEPTOR as Token);
    }

    #[test]
    fn a_stream_of_short_reads_brings_it_back() {
        let mut rig = busy_rig(false);
        (0..=super::UNANSWERED).for_each(|_| _ = is_listed(&mut rig));
        rig.node(ACCEPTOR).spin(100);
        assert!(is_listed(&mut rig));
    }

    #[test]
    fn another_socket_brings_it_back() {
        let mut rig = busy_rig(false);
        let (mut near, mut got) = (rig.dial_again(2), Vec::new());
        let mut far = rig.accept(3);
        until("room", || near.write(&[b"y"[..].into()]) == 1);
        until("input", || {
            rig.node(ACCEPTOR).noticed(3) && drain(&mut far, &mut got).is_ok() && got == b"y"
        });
        rig.node(ACCEPTOR).poll();
        assert!(is_listed(&mut rig));
    }

    #[test]
    fn it_still_tells_of_room() {
        let (mut rig, data) = (busy_rig(false), pattern(1, 32 << 20));
        let written = rig.conn(ACCEPTOR).write(&[data[..].into()]);
        rig.noticed(ACCEPTOR);
        assert!(rig.receive(DIALER, written) == data[..written]);
        until("room", || rig.noticed(ACCEPTOR));
    }

    #[test]
    fn it_still_tells_of_its_end() {
        let (mut rig, mut got) = (busy_rig(false), Vec::new());
        rig.send(DIALER, b"last");
        rig.conns[DIALER] = None;
        until("the end", || {
            rig.noticed(ACCEPTOR) && rig.drain(ACCEPTOR, &mut got) == Err(Error::ConnectionReset)
        });
        assert_eq!(got, b"last");
    }
}

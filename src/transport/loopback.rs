//! A worker's connections to itself: a pair of byte queues.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::{
    Address, Conn, Connection, Exposure, Haste, Kind, Notice, Path, Port, Step, Stream, Token,
    Transport,
};
use crate::error::{Error, Result};
use crate::sys::bytes::Reader;
use crate::sys::span::{Dst, Src};

/// The most that waits unread in one direction.
const CAPACITY: usize = 256 << 10;

type Notices = Rc<RefCell<Vec<Notice>>>;

#[derive(Default)]
pub struct Loopback {
    /// Most workers never dial themselves.
    is_used: bool,
    notices: Notices,
}

/// One end, as the other sees it.
#[derive(Default)]
struct End {
    token: Cell<Option<Token>>,
    inbox: RefCell<Vec<u8>>,
    wants_room: Cell<bool>,
    closed: Cell<bool>,
    epoch: Cell<u64>,
    /// Exposed buffers, by number. The peer names a number, never an address.
    exposed: RefCell<rustc_hash::FxHashMap<u64, Src<'static>>>,
}

struct LoopbackConnection {
    own: Rc<End>,
    peer: Rc<End>,
    notices: Notices,
    /// Input taken from the inbox, and how much of it is consumed.
    input: Vec<u8>,
    consumed: usize,
    exposures: u64,
}

/// Ends an exposure when dropped.
struct Exposed(Rc<End>, u64);

impl Drop for Exposed {
    fn drop(&mut self) {
        self.0.exposed.borrow_mut().remove(&self.1);
    }
}

impl Loopback {
    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        !self.is_used || self.notices.borrow().is_empty()
    }
}

impl Transport for Loopback {
    /// A worker knows itself by its identity.
    fn ports(&self) -> Vec<Port> {
        Vec::new()
    }

    fn paths(&self, own: &Address, peer: &Address, paths: &mut Vec<Path>) {
        if peer.uid == own.uid {
            let remote = Port {
                kind: Kind::Loopback,
                bytes: Default::default(),
            };
            paths.push(Path {
                device: "memory".into(),
                local: 0,
                remote,
                bandwidth: 160_000,
            });
        }
    }

    fn dial(&mut self, _path: &Path, token: Token) -> Result<Conn> {
        let (near, far) = (Rc::<End>::default(), Rc::<End>::default());
        near.token.set(Some(token));
        self.is_used = true;
        let connection = |own: &Rc<End>, peer: &Rc<End>| {
            Conn::framed(LoopbackConnection {
                own: own.clone(),
                peer: peer.clone(),
                notices: self.notices.clone(),
                input: Vec::new(),
                consumed: 0,
                exposures: 0,
            })
        };
        self.notices
            .borrow_mut()
            .push(Notice::Accepted(connection(&far, &near), None));
        Ok(connection(&near, &far))
    }

    #[inline(always)]
    fn poll(&mut self, notices: &mut Vec<Notice>) {
        if !self.is_idle() {
            notices.append(&mut self.notices.borrow_mut());
        }
    }
}

impl Drop for Loopback {
    /// A connection that was never accepted holds the list that holds it.
    fn drop(&mut self) {
        drop(self.notices.take());
    }
}

impl LoopbackConnection {
    fn notify_peer(&self) {
        if let Some(token) = self.peer.token.get() {
            self.notices.borrow_mut().push(Notice::Ready(token));
        }
    }
}

impl Connection for LoopbackConnection {
    fn kind(&self) -> Kind {
        Kind::Loopback
    }

    fn device(&self) -> Arc<str> {
        "memory".into()
    }

    fn bind(&mut self, token: Token) {
        self.own.token.set(Some(token));
    }

    fn should_offer(&self, len: usize, _: Src<'_>, _: Haste) -> bool {
        len > 16 << 10
    }

    fn expose(&mut self, data: Src<'static>) -> Option<Exposure> {
        self.exposures += 1;
        self.own.exposed.borrow_mut().insert(self.exposures, data);
        Some(Exposure {
            description: self.exposures.to_le_bytes().into_iter().collect(),
            guard: Some(Box::new(Exposed(self.own.clone(), self.exposures))),
        })
    }

    fn revoke(&mut self) {
        self.own.exposed.borrow_mut().clear();
        self.own.epoch.update(|it| it + 1);
    }

    fn epochs(&self) -> Option<[u64; 2]> {
        Some([self.own.epoch.get(), self.peer.epoch.get()])
    }

    fn pull(&mut self, _ticket: u64, into: Dst<'static>, exposure: &[u8], offset: usize) -> Step {
        let exposed = self.peer.exposed.borrow();
        match Reader(exposure)
            .u64()
            .and_then(|number| exposed.get(&number))
        {
            Some(data) if into.copy_from(data.skip(offset)) == into.len() => Step::Done,
            _ => Step::Refused,
        }
    }
}

impl Stream for LoopbackConnection {
    fn write(&mut self, parts: &[Src<'_>]) -> usize {
        let mut inbox = self.peer.inbox.borrow_mut();
        let before = inbox.len();
        for part in parts {
            let room = CAPACITY - inbox.len();
            part.take(room).append_to(&mut inbox);
        }
        self.own.wants_room.set(inbox.len() == CAPACITY);
        if before == 0 {
            self.notify_peer();
        }
        inbox.len() - before
    }

    fn undelivered(&self) -> usize {
        let is_delivered = !self.peer.closed.get() || self.peer.inbox.borrow().is_empty();
        if is_delivered { 0 } else { usize::MAX }
    }

    fn peek(&mut self) -> Result<Src<'_>> {
        if self.consumed == self.input.len() {
            self.input.clear();
            self.consumed = 0;
            std::mem::swap(&mut self.input, &mut self.own.inbox.borrow_mut());
            if self.peer.wants_room.take() {
                self.notify_peer();
            }
            if self.input.is_empty() && self.peer.closed.get() {
                return Err(Error::ConnectionReset);
            }
        }
        Ok(self.input[self.consumed..].into())
    }

    fn consume(&mut self, count: usize) {
        self.consumed += count;
    }
}

impl Drop for LoopbackConnection {
    fn drop(&mut self) {
        self.revoke();
        self.own.closed.set(true);
        self.notify_peer();
    }
}

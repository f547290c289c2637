//! Shared memory between workers of one user on one host.
//!
//! A dialer creates a nameless file with a ring each way, leaves it in the peer's abstract Unix
//! socket, closes both and starts writing at once. Where that socket is out of reach, it takes a
//! block of the peer's System V mailbox instead. Either way a connection holds no descriptor, and
//! nothing has a name that could be left behind.

mod acceptor;
mod access;
pub mod allocation;
mod assist;
mod bell;
mod bounce;
mod connection;
mod consent;
mod copier;
mod copy;
mod crossover;
mod dialer;
pub mod errand;
mod exposure;
mod express;
mod follower;
mod loan;
mod mailbox;
mod monitor;
mod pair;
mod ring;
mod segment;
mod signals;
mod sync;
mod table;
#[cfg(test)]
mod tests;
mod verdict;

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use self::acceptor::Acceptor;
use self::access::Subscription;
pub use self::access::revoke_keys;
pub use self::connection::ShmConnection;
use self::dialer::{Dialer, Route};
pub use self::express::Express;
pub use self::follower::Follower;
pub use self::loan::{Loan, Room};
use self::mailbox::{DIAL_BUTTON, Handle, Mailbox};
use self::segment::{Caller, View};
use self::signals::{EVERY_SLOT, Signals};
use self::table::Table;
use super::reactor::{Events, Reactor};
use super::{Address, Conn, Framed, Kind, Notice, Path, Port, Token, Transport};
use crate::error::{Error, Result};
use crate::sys::bytes::Reader;
use crate::sys::fd::Fd;
use crate::sys::shared::SharedPages;
use crate::sys::{mapping, process, socket};

/// Reactor ids: the listener with the sockets that it has accepted, and the datagram socket.
const LISTENER: u32 = 0;
const INBOX: u32 = 1;

pub struct Shm {
    table: Rc<Table>,
    /// The table's, with one load less on the way to its doorbell.
    mailbox: View<Mailbox>,
    own: Caller,
    dialer: Dialer,
    acceptor: Acceptor,
    _token: Option<SharedPages>,
    _subscription: Subscription,
}

/// The process at the other end, if it is this user's.
fn trusted_peer(socket: &Fd) -> io::Result<i32> {
    let (pid, user) = socket::peer_credentials(socket)?;
    if user != crate::sys::process::user() {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "the peer is another user's",
        ));
    }
    Ok(pid)
}

impl Shm {
    pub fn open(reactor: &Rc<Reactor>, uid: u64, attach: bool, sleeps: bool) -> io::Result<Self> {
        // An address should not promise what a sandbox forbids.
        drop(mapping::shared_file("rucx-probe", 1)?);
        let (mailbox, token) = Handle::create(uid)?;
        let signals = Arc::new(Signals::open(uid)?);
        reactor.add(&signals.inbox, Kind::Shm, INBOX, Events::IN)?;
        let own = Caller {
            uid,
            ipc: process::ipc_id(),
            mailbox: mailbox.id,
            sleeps,
        };
        let table = Rc::new(Table::new(reactor.clone(), signals, mailbox, attach));
        let acceptor = Acceptor::open(table.clone(), own.ipc)?;
        Ok(Self {
            mailbox: View::new(table.mailbox.page.clone()),
            _subscription: Subscription::new(table.mailbox.page.clone()),
            dialer: Dialer::new(table.clone(), own),
            table,
            own,
            acceptor,
            _token: token,
        })
    }

    /// Whether `poll` would find nothing.
    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        self.table.is_idle() && !self.is_ringing()
    }

    /// Whether only the doorbell can bring news.
    pub(super) fn is_quiet(&self) -> bool {
        self.table.all_are_parked()
    }

    #[inline(always)]
    pub(super) fn is_ringing(&self) -> bool {
        self.mailbox.bell.is_ringing()
    }

    pub(super) fn set_crowded(&self, is_crowded: bool) {
        self.table.is_crowded.set(is_crowded);
    }

    /// Call once per kernel tick.
    pub(super) fn park_idle_rings(&self) {
        self.table.tick();
    }

    /// Probes the peers whose turn has come.
    pub(super) fn check_peers(&self, notices: &mut Vec<Notice>) {
        self.table.check_due_peers(notices);
    }

    #[cold]
    fn answer(&mut self, notices: &mut Vec<Notice>) {
        let mut has_dial = false;
        self.mailbox.bell.answer(|button| {
            has_dial |= button == DIAL_BUTTON;
            for slot in (button..self.table.slot_count()).step_by(bell::BUTTONS) {
                self.table.attend(slot, notices);
            }
        });
        if has_dial {
            self.acceptor.accept_blocks(notices);
        }
    }
}

impl Transport for Shm {
    /// The worker's identity names its sockets. The port adds its IPC namespace and its mailbox.
    fn ports(&self) -> Vec<Port> {
        let words = [self.own.ipc, self.own.mailbox.unwrap_or(-1) as u32];
        vec![Port {
            kind: Kind::Shm,
            bytes: words.into_iter().flat_map(u32::to_le_bytes).collect(),
        }]
    }

    fn paths(&self, own: &Address, peer: &Address, paths: &mut Vec<Path>) {
        let Some(port) = peer.ports_of(Kind::Shm).next() else {
            return;
        };
        let mut port = Reader(&port.bytes);
        let shares_ipc = port.u32() == Some(self.own.ipc);
        let route = Route {
            uid: peer.uid,
            sleeps: peer.sleeps,
            shares_network: own.host == peer.host,
            mailbox: (port.u32().filter(|_| shares_ipc)).and_then(|id| id.try_into().ok()),
        };
        if route.shares_network || route.mailbox.is_some() && self.own.mailbox.is_some() {
            paths.push(Path {
                device: "memory".into(),
                local: 0,
                remote: Port {
                    kind: Kind::Shm,
                    bytes: route.to_bytes().collect(),
                },
                bandwidth: 100_000,
            });
        }
    }

    fn dial(&mut self, path: &Path, token: Token) -> Result<Conn> {
        let route = Route::parse(Reader(&path.remote.bytes)).ok_or(Error::InvalidAddr)?;
        match self.dialer.dial(route, token) {
            Ok(conn) => Ok(Conn::Shm(Framed::new(conn))),
            Err(cause) => {
                let message = format!(
                    "cannot reach worker {:016x} by shared memory: {cause}",
                    route.uid
                );
                let error = Error::from(cause);
                match error {
                    Error::NoMemory | Error::ExceedsLimit => log::warn!("{message}"),
                    _ => log::debug!("{message}"),
                }
                Err(error)
            }
        }
    }

    #[inline(always)]
    fn poll(&mut self, notices: &mut Vec<Notice>) {
        if self.is_ringing() {
            self.answer(notices);
        }
        self.table.poll(notices);
    }

    fn on_ready(&mut self, id: u32, _events: Events, notices: &mut Vec<Notice>) {
        if id == LISTENER {
            return self.acceptor.accept_sockets(notices);
        }
        let table = &self.table;
        table.signals.receive(|slot| match slot {
            EVERY_SLOT => (0..table.slot_count()).for_each(|slot| table.attend(slot, notices)),
            slot => table.attend(slot as usize, notices),
        });
        table.check_reported_deaths(notices);
        // The datagram may stand for the doorbell, and this call's look at that is past.
        if self.is_ringing() {
            self.answer(notices);
        }
    }

    fn on_alarm(&mut self, _now: Duration, notices: &mut Vec<Notice>) {
        self.acceptor.resume(notices);
        self.dialer.retry(notices);
        self.table.on_alarm(notices);
    }

    fn arm(&mut self) {
        self.table.watch_while_asleep();
        self.table.wish();
        self.mailbox.bell.fall_asleep();
    }
}

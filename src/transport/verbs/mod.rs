//! InfiniBand and RoCE through libibverbs.
//!
//! A context has its ports (`rdma`), their registration caches, and a thread that connects queue
//! pairs by datagrams (`control`). It mails them to a worker's `station`, after which the worker's
//! `hub` drives each as a `link` with no lock and no system call. Past a budget of queue pairs,
//! connections share one for datagrams (`ud`).

mod atomics;
mod buffers;
mod cache;
mod calls;
mod connection;
mod control;
mod direct;
mod exchange;
mod frames;
mod handshake;
mod hub;
mod link;
mod loans;
mod looped;
mod message;
mod mover;
mod pins;
mod port;
mod rail;
mod rdma;
mod resolver;
mod route;
mod sends;
mod socket;
mod station;
mod stream;
#[cfg(test)]
mod tests;
pub mod ud;
mod upkeep;

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use self::control::{Callee, Dial, Order};
pub use self::frames::LEAST_LENT;
use self::hub::Hub;
pub use self::loans::Loan;
pub use self::message::Id;
use self::message::Identity;
pub use self::mover::PortMover;
pub use self::pins::{GpuRange, Pins, first_key, only_key};
pub use self::port::RdmaPort;
pub use self::rdma::Rdma;
use self::route::Locator;
use self::station::Station;
use super::reactor::{Events, Reactor};
use super::{Address, Conn, Devices, Kind, Notice, Path, Port, Token, Transport};
use crate::error::{Error, Result};
use crate::sys::bytes::Reader;

/// A path's `local` is the index of its port, and above that, which of its twins it is.
const TWIN_SHIFT: u32 = 16;

fn port_of(path: &Path) -> usize {
    path.local % (1 << TWIN_SHIFT)
}

pub struct Verbs {
    hub: Rc<Hub>,
}

impl Verbs {
    /// For the worker with this address, which need not have its ports yet.
    pub fn open(reactor: &Rc<Reactor>, devices: &Arc<Devices>, own: &Address) -> io::Result<Self> {
        let control = devices
            .rdma
            .control()
            .map_err(|error| match error.raw_os_error() {
                Some(libc::EMFILE | libc::ENFILE) => error,
                _ => io::Error::other(cache::explain(&error)),
            })?;
        let identity = Identity {
            uid: own.uid,
            host: own.host,
        };
        let station = Station::new(identity, own.secret, devices.rdma.ports().len(), own.sleeps)?;
        reactor.add_waker(&station.mailbox.bell)?;
        Ok(Self {
            hub: Rc::new(Hub::new(devices, reactor, Arc::new(station), control)),
        })
    }

    /// Whether a poll may be skipped now and then.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.hub.is_idle()
    }

    /// `None` if no device has the registration.
    #[inline]
    pub fn lend(&self, pins: &Pins) -> Option<Loan> {
        self.hub.loans.borrow_mut().add(pins)
    }

    fn locators(&self) -> impl Iterator<Item = Locator> {
        let (all, open) = (self.hub.devices.rdma.ports(), &self.hub.control.ports);
        open.iter()
            .map(|&(index, number)| all[index].locator(number))
    }
}

fn remote_locator(path: &Path) -> Option<Locator> {
    Locator::parse(&mut Reader(&path.remote.bytes)).filter(|_| path.kind() == Kind::Verbs)
}

/// Whether a path leads to another device than the one that does the atomics on its peer's memory.
pub fn lacks_atomics(path: &Path) -> bool {
    remote_locator(path).is_some_and(|it| !it.abilities.atomics)
}

/// What an RDMA port in a worker's address is known by.
pub fn gid_of(port: &Port) -> Option<std::net::Ipv6Addr> {
    let locator = Locator::parse(&mut Reader(&port.bytes));
    locator
        .filter(|_| port.kind == Kind::Verbs)
        .map(|it| it.gid)
}

/// Whether two paths are different queue pairs between the same two ports. They add bandwidth, but
/// fail together.
pub fn are_twins(one: &Path, other: &Path) -> bool {
    let ports = |path: &Path| Some((port_of(path), remote_locator(path)?));
    one != other && ports(one).is_some() && ports(one) == ports(other)
}

impl Transport for Verbs {
    fn ports(&self) -> Vec<Port> {
        let port = |locator: Locator| Port {
            kind: Kind::Verbs,
            bytes: locator.to_bytes(),
        };
        self.locators().map(port).collect()
    }

    fn paths(&self, _own: &Address, peer: &Address, paths: &mut Vec<Path>) {
        let Hub {
            devices, control, ..
        } = &*self.hub;
        let remote: Vec<_> = peer
            .ports_of(Kind::Verbs)
            .filter_map(|it| Locator::parse(&mut Reader(&it.bytes)))
            .collect();
        let local: Vec<_> = self.locators().collect();
        let pairs = route::pairs(&local, &remote, &devices.all_interfaces);
        // Every pair of ports comes before the second queue pair of any.
        for twin in 0..route::MAX_PATHS as u8 {
            for &(from, to) in &pairs {
                let (index, mut theirs) = (control.ports[from].0, remote[to]);
                theirs.abilities = local[from].abilities.and(theirs.abilities);
                if twin > 0
                    && !(theirs.abilities.reliable && twin < theirs.paths.max(local[from].paths))
                {
                    continue;
                }
                let (port, mut bytes) = (&devices.rdma.ports()[index], theirs.to_bytes());
                bytes.extend(
                    [peer.uid, peer.host, peer.secret]
                        .into_iter()
                        .flat_map(u64::to_le_bytes),
                );
                paths.push(Path {
                    device: port.name.clone(),
                    local: index | usize::from(twin) << TWIN_SHIFT,
                    remote: Port {
                        kind: Kind::Verbs,
                        bytes,
                    },
                    bandwidth: port.speed.min(u32::from(theirs.speed) * 1000),
                });
            }
        }
    }

    fn dial(&mut self, path: &Path, token: Token) -> Result<Conn> {
        let parse = |bytes: &mut Reader<'_>| {
            let (locator, identity) = (
                Locator::parse(bytes)?,
                Identity {
                    uid: bytes.u64()?,
                    host: bytes.u64()?,
                },
            );
            Some(Callee {
                locator,
                identity,
                secret: bytes.u64()?,
            })
        };
        let callee = parse(&mut Reader(&path.remote.bytes)).ok_or(Error::InvalidAddr)?;
        let hub = &self.hub;
        if !hub.devices.rdma.ports()[port_of(path)].is_up.load(Relaxed) {
            return Err(Error::Unreachable);
        }
        let id = Id::random();
        let (station, port) = (Arc::downgrade(&hub.station), port_of(path));
        hub.control.orders.post(Order::Dial(Dial {
            station,
            id,
            port,
            callee,
        }));
        Ok(hub.new_connection(id, port, Some(token)).1)
    }

    #[inline]
    fn poll(&mut self, notices: &mut Vec<Notice>) {
        self.hub.poll();
        if !self.hub.notices.borrow().is_empty() {
            notices.append(&mut self.hub.notices.borrow_mut());
        }
    }

    fn on_ready(&mut self, id: u32, _events: Events, notices: &mut Vec<Notice>) {
        self.hub.rails.borrow()[id as usize]
            .queues
            .completions
            .disarm();
        self.poll(notices);
    }

    fn on_alarm(&mut self, now: Duration, notices: &mut Vec<Notice>) {
        self.hub.on_alarm(now);
        self.poll(notices);
    }

    fn arm(&mut self) {
        self.hub
            .rails
            .borrow()
            .iter()
            .for_each(|it| it.queues.completions.arm());
        self.hub.uds.borrow().iter().for_each(|it| it.arm());
    }
}

impl Drop for Verbs {
    /// A connection that was never accepted holds the hub that holds it. Closing one may find more.
    fn drop(&mut self) {
        while !self.hub.notices.take().is_empty() {}
    }
}

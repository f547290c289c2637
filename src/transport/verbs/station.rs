//! What a worker shares with the control thread, which makes its connections and mails them to it.

use std::io;
use std::ops::Deref;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::event::EventfdFlags;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::buffers::{Lease, Queues};
use super::message::{Id, Identity, Terms};
use super::port::RdmaPort;
use super::route::{Abilities, Locator};
use super::sends::{DEPTH, INLINE, WORDS};
use super::ud::Ud;
use crate::error::Error;
use crate::sys::fd::Fd;
use crate::sys::sync::Mutex;
use crate::sys::verbs::{Access, Peer, Pinned, QueuePair, Remote};

/// Reads and atomics under way on one connection. More cost the device memory and gain little.
const READS: u8 = 16;

/// Letters for another thread, with a descriptor that is readable when some have come.
pub struct Mailbox<T> {
    letters: Mutex<Vec<T>>,
    has_letters: AtomicBool,
    pub bell: Fd,
}

impl<T> Mailbox<T> {
    pub fn new() -> io::Result<Self> {
        let bell = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self {
            letters: Mutex::default(),
            has_letters: AtomicBool::new(false),
            bell: bell.into(),
        })
    }

    pub fn post(&self, letter: T) {
        let mut letters = self.letters.lock();
        letters.push(letter);
        if !self.has_letters.swap(true, Relaxed) {
            _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        }
    }

    #[inline]
    pub fn has_letters(&self) -> bool {
        self.has_letters.load(Relaxed)
    }

    pub fn take(&self) -> Vec<T> {
        let mut letters = self.letters.lock();
        if self.has_letters.swap(false, Relaxed) {
            _ = rustix::io::read(self.bell.as_fd(), &mut [0; 8]);
        }
        std::mem::take(&mut letters)
    }
}

/// What became of a connection.
pub enum News {
    /// The peer has accepted our dial.
    Connected(Box<End>, Terms),
    /// We have accepted a peer's. Input may come, but the peer cannot receive yet. If it promotes a
    /// session, that is named.
    Accepted(Box<End>, Terms, Option<Id>),
    /// Now it can.
    Confirmed,
    /// It is a datagram session, dialed or accepted, with a port that can do so much.
    Session(Arc<Ud>, Abilities),
    /// Some session needs a visit. This comes under no connection's id.
    Datagrams,
    /// The peer's bonus of credit.
    Widened(u32),
    /// The local port has gone down. It may be back before the device gives up.
    Doubted,
    Ended(Error),
}

pub struct Station {
    pub identity: Identity,
    pub secret: u64,
    pub mailbox: Mailbox<(Id, News)>,
    sleeps: bool,
    /// For each port, from its first connection.
    queues: Mutex<Vec<Option<Arc<Queues>>>>,
    /// For each port. Every queue pair holds a clone.
    counters: Vec<Arc<()>>,
    _pulse: Fd,
}

/// A queue pair that counts against its worker's budget.
pub struct Pair {
    pair: QueuePair,
    _counter: Arc<()>,
}

impl Deref for Pair {
    type Target = QueuePair;

    #[inline]
    fn deref(&self) -> &QueuePair {
        &self.pair
    }
}

/// The local half of a connection.
pub struct End {
    pub pair: Pair,
    pub words: Pinned,
    pub lease: Arc<Lease>,
    /// What the lease began with.
    pub window: u32,
    /// The index of its port.
    pub port: usize,
}

/// A socket that only exists, so that peers on this host can tell whether its worker does. A
/// stopped process keeps it, and a forked child does not.
fn pulse_name(uid: u64) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(
        format!("rucx/pulse/{uid:016x}").as_bytes(),
    )?)
}

pub fn pulse_socket() -> io::Result<Fd> {
    Ok(rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )?
    .into())
}

/// Whether a worker of this host is gone.
pub fn is_gone(socket: &Fd, uid: u64) -> bool {
    pulse_name(uid).is_ok_and(|name| {
        rustix::net::connect(socket, &name) == Err(rustix::io::Errno::CONNREFUSED)
    })
}

impl Station {
    pub fn new(identity: Identity, secret: u64, ports: usize, sleeps: bool) -> io::Result<Self> {
        let pulse = pulse_socket()?;
        rustix::net::bind(&pulse, &pulse_name(identity.uid)?)?;
        rustix::net::shutdown(&pulse, rustix::net::Shutdown::Read)?;
        Ok(Self {
            identity,
            secret,
            mailbox: Mailbox::new()?,
            sleeps,
            queues: Mutex::new(vec![None; ports]),
            counters: (0..ports).map(|_| Arc::default()).collect(),
            _pulse: pulse,
        })
    }

    /// How many reliable queue pairs the worker has on a port.
    pub fn pairs(&self, port: usize) -> usize {
        Arc::strong_count(&self.counters[port]) - 1
    }

    pub fn new_end(&self, index: usize, port: &RdmaPort) -> io::Result<Box<End>> {
        let device = &port.adapter.device;
        let queues = match &mut self.queues.lock()[index] {
            Some(queues) => queues.clone(),
            none => none
                .insert(Arc::new(Queues::new(device, self.sleeps)?))
                .clone(),
        };
        let (lease, receives) = (Lease::new(&queues)?, Some(&queues.receives));
        let (sizes, pkey) = ((DEPTH, INLINE), port.place().pkey_index);
        let pair = QueuePair::reliable(&queues.completions, receives, sizes, port.number, pkey)?;
        Ok(Box::new(End {
            pair: Pair {
                pair,
                _counter: self.counters[index].clone(),
            },
            words: Pinned::new(device, WORDS, Access::READ | Access::WRITE)?,
            window: lease.window() as u32,
            lease: Arc::new(lease),
            port: index,
        }))
    }
}

impl End {
    pub fn terms(&self, port: &RdmaPort, tag: u32) -> Terms {
        let words = &self.words.region;
        Terms {
            number: self.pair.number,
            mtu: port.place().info.mtu,
            reads: port.adapter.device.max_reads().min(READS),
            window: self.window,
            words: Remote {
                address: words.range.start as u64,
                key: words.key,
            },
            tag,
            device: port.adapter.index,
        }
    }

    pub fn connect(&self, port: &RdmaPort, id: Id, to: &Locator, terms: &Terms) -> io::Result<()> {
        let peer = Peer {
            route: port.route(to),
            number: terms.number,
            // Unlike that of an earlier connection, whose packets may still come to this number.
            sequence: (id.0 >> 40) as u32,
            mtu: terms.mtu.min(port.place().info.mtu),
            reads: terms.reads.min(port.adapter.device.max_reads()).min(READS),
        };
        self.pair.connect(&peer, &port.retries)
    }
}

//! A context's control thread, which opens and closes connections whatever its workers are doing.
//!
//! It also makes the slow calls, which ask the device's firmware or wait for a neighbour.

use std::io;
use std::sync::{Arc, Weak};

use super::cache::explain;
use super::exchange::Exchange;
use super::message::{Id, Identity, Message};
use super::port::RdmaPort;
use super::resolver::Neighbour;
use super::route::Locator;
use super::socket::Socket;
use super::station::{Mailbox, Station};
use crate::sys::thread::Thread;
use crate::sys::verbs::AddressHandle;

/// Control messages that one port can hold each way.
const SLOTS: usize = 256;

/// A worker to dial, and one of its ports.
#[derive(Clone, Copy)]
pub struct Callee {
    pub locator: Locator,
    pub identity: Identity,
    pub secret: u64,
}

pub struct Dial {
    pub station: Weak<Station>,
    pub id: Id,
    /// The index of the local port.
    pub port: usize,
    pub callee: Callee,
}

pub enum Order {
    /// Take connections for a worker, for as long as it lives.
    Serve(Weak<Station>),
    Dial(Dial),
    /// Dial a queue pair, with the second id, to carry the session with the first.
    Promote(Weak<Station>, Id, Id),
    /// Ask the peer for more credit.
    Widen(Weak<Station>, Id),
    /// From one of the resolver's threads.
    Resolved(Neighbour, io::Result<AddressHandle>),
    /// With whether the path is to blame.
    Close(Id, bool),
    /// Close whatever belongs to the worker with this uid.
    Retire(u64),
    Stop,
}

pub struct Control {
    pub orders: Arc<Mailbox<Order>>,
    /// The index of each port that takes connections, and the number of its datagram queue pair.
    pub ports: Vec<(usize, u32)>,
    _thread: Thread,
}

impl Control {
    /// A port that will not open is left out, unless all are such.
    pub fn start(ports: &[Arc<RdmaPort>], tag: u32) -> io::Result<Self> {
        let orders = Arc::new(Mailbox::new()?);
        let mut sockets: Vec<_> = ports
            .iter()
            .map(|port| Socket::open(port, [SLOTS; 2], Message::MAX_LEN))
            .collect();
        let is_short =
            |it: &io::Error| matches!(it.raw_os_error(), Some(libc::EMFILE | libc::ENFILE));
        let is_fatal = |it: &io::Error| is_short(it) || sockets.iter().all(Result::is_err);
        if let Some(index) = sockets
            .iter()
            .position(|it| it.as_ref().is_err_and(is_fatal))
        {
            sockets.swap_remove(index)?;
        }
        let usable = |(socket, port): (io::Result<Socket>, &Arc<RdmaPort>)| {
            let warn = |error: &_| log::warn!("leaving out {}: {}", port.name, explain(error));
            socket.inspect_err(warn).ok()
        };
        let sockets: Vec<_> = sockets.into_iter().zip(ports).map(usable).collect();
        let numbers = sockets.iter().enumerate();
        let numbers = numbers.filter_map(|(index, it)| Some((index, it.as_ref()?.number())));
        let open = numbers.collect();
        let exchange = Exchange::new(&orders, ports, sockets, tag)?;
        Ok(Self {
            orders,
            ports: open,
            _thread: Thread::spawn("rucx-verbs", move || exchange.run())?,
        })
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.orders.post(Order::Stop);
    }
}

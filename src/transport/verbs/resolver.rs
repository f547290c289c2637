//! Address handles, one for each remote port.
//!
//! On Ethernet, making one asks the neighbour for its address, and waits a second for a silent one.
//! So threads of their own make those, while the control thread goes on with other peers.

use std::collections::VecDeque;
use std::io;
use std::net::Ipv6Addr;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::control::{Dial, Order};
use super::message::{Id, Message};
use super::port::RdmaPort;
use super::route::Locator;
use super::station::Mailbox;
use crate::sys::thread::Thread;
use crate::sys::verbs::{AddressHandle, Route};

const MAX_THREADS: usize = 16;
/// Messages that wait here. A peer repeats those that are dropped.
const MAX_MESSAGES: usize = 4096;
/// Past so many, the handles that no connection uses are dropped.
const MAX_KEPT: usize = 1 << 14;

/// A remote port, as the local port with this index sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Neighbour {
    pub port: usize,
    pub gid: Ipv6Addr,
    lid: u16,
}

impl Neighbour {
    pub fn new(port: usize, to: &Locator) -> Self {
        Self {
            port,
            gid: to.gid,
            lid: to.lid,
        }
    }
}

/// What waits for a handle.
pub enum Task {
    Dial(Dial),
    Answer(Message),
}

pub struct Resolver {
    orders: Arc<Mailbox<Order>>,
    known: FxHashMap<Neighbour, Arc<AddressHandle>>,
    sought: FxHashMap<Neighbour, Vec<Task>>,
    messages: usize,
    queue: VecDeque<(Neighbour, Arc<RdmaPort>, Route)>,
    threads: FxHashMap<Neighbour, Option<Thread>>,
}

impl Resolver {
    pub fn new(orders: &Arc<Mailbox<Order>>) -> Self {
        Self {
            orders: orders.clone(),
            known: FxHashMap::default(),
            sought: FxHashMap::default(),
            messages: 0,
            queue: VecDeque::new(),
            threads: FxHashMap::default(),
        }
    }

    pub fn get(&self, neighbour: Neighbour) -> Option<Arc<AddressHandle>> {
        self.known.get(&neighbour).cloned()
    }

    /// Keeps a task until an `Order::Resolved` comes for its neighbour.
    pub fn seek(&mut self, index: usize, port: &Arc<RdmaPort>, to: &Locator, task: Task) {
        if matches!(task, Task::Answer(_)) {
            if self.messages == MAX_MESSAGES {
                return;
            }
            self.messages += 1;
        }
        let neighbour = Neighbour::new(index, to);
        let tasks = self.sought.entry(neighbour).or_insert_with(|| {
            self.queue
                .push_back((neighbour, port.clone(), port.route(to)));
            Vec::new()
        });
        tasks.push(task);
        self.start();
    }

    fn start(&mut self) {
        while self.threads.len() < MAX_THREADS
            && let Some((neighbour, port, route)) = self.queue.pop_front()
        {
            let (orders, may_wait) = (self.orders.clone(), port.place().info.is_ethernet);
            let resolve = move || {
                let handle = AddressHandle::new(&port.adapter.device, &route);
                orders.post(Order::Resolved(neighbour, handle));
            };
            let thread = may_wait.then(|| Thread::spawn("rucx-resolve", resolve.clone()).ok());
            if self
                .threads
                .entry(neighbour)
                .or_insert(thread.flatten())
                .is_none()
            {
                resolve();
            }
        }
    }

    /// Takes an `Order::Resolved`, and returns what waited for it.
    pub fn handle_result(
        &mut self,
        neighbour: Neighbour,
        handle: io::Result<AddressHandle>,
    ) -> (io::Result<()>, Vec<Task>) {
        self.threads.remove(&neighbour);
        self.start();
        if self.known.len() % MAX_KEPT == MAX_KEPT - 1 {
            self.known.retain(|_, it| Arc::strong_count(it) > 1);
        }
        let tasks = self.sought.remove(&neighbour).unwrap_or_default();
        self.messages -= tasks
            .iter()
            .filter(|it| matches!(it, Task::Answer(_)))
            .count();
        (
            handle.map(|it| _ = self.known.insert(neighbour, Arc::new(it))),
            tasks,
        )
    }

    /// Drops the dial with this id, if it waits here.
    pub fn cancel(&mut self, id: Id) {
        for tasks in self.sought.values_mut() {
            tasks.retain(|it| !matches!(it, Task::Dial(dial) if dial.id == id));
        }
    }

    /// Its address may have moved to another card.
    pub fn forget(&mut self, neighbour: Neighbour) {
        self.known.remove(&neighbour);
    }

    pub fn forget_port(&mut self, port: usize) {
        self.known.retain(|it, _| it.port != port);
    }
}

//! What a worker's connections on one port share, apart from the control thread.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use arrayvec::ArrayVec;
use rustc_hash::FxHashMap;

use super::buffers::{Buffers, Queues};
use super::cache::Recent;
use super::link::{Link, Shared};
use super::port::RdmaPort;
use crate::sys::span::Src;
use crate::sys::verbs::{Access, BATCH, Region};

/// The most buffers for sending.
const SEND_BUFFERS: usize = 4096;

pub struct Rail {
    pub port: Arc<RdmaPort>,
    pub queues: Arc<Queues>,
    /// By the number of their queue pair, for as long as they have one.
    pub links: RefCell<FxHashMap<u32, Shared<Link>>>,
    /// Receive buffers that wait for a batch to fill.
    emptied: RefCell<ArrayVec<usize, BATCH>>,
    pub send_buffers: Buffers,
    /// The send buffers not in use, and how many there are in all.
    spare: RefCell<(Vec<usize>, usize)>,
    recent: RefCell<Recent>,
    /// Send requests that are not known to have ended.
    pub under_way: Cell<usize>,
    /// Queue pairs that hold requests back for a batch.
    pub batching: RefCell<Vec<u32>>,
    /// Queue pairs that lacked a send buffer, or room in the completion queue.
    pub starved: RefCell<Vec<u32>>,
}

impl Rail {
    pub fn new(port: &Arc<RdmaPort>, queues: &Arc<Queues>) -> Self {
        Self {
            port: port.clone(),
            queues: queues.clone(),
            links: RefCell::default(),
            emptied: RefCell::default(),
            send_buffers: Buffers::new(&port.adapter.device, SEND_BUFFERS),
            spare: RefCell::default(),
            recent: RefCell::default(),
            under_way: Cell::new(0),
            batching: RefCell::default(),
            starved: RefCell::default(),
        }
    }

    #[inline]
    pub fn link(&self, number: u32) -> Option<Shared<Link>> {
        self.links.borrow().get(&number).cloned()
    }

    /// A region for a transfer from or to `data`, from the device's cache.
    #[inline]
    pub fn region(&self, data: Src<'_>, access: Access) -> Option<Arc<Region>> {
        let recent = &mut self.recent.borrow_mut();
        self.port.adapter.cache.get(recent, data, access)
    }

    /// Returns a receive buffer to the shared queue.
    #[inline]
    pub fn recycle(&self, buffer: usize) {
        let mut emptied = self.emptied.borrow_mut();
        emptied.push(buffer);
        if emptied.is_full()
            && let Err(error) = self.queues.post(emptied.drain(..))
        {
            log::debug!("{} refused receive buffers: {error}", self.port.name);
        }
    }

    /// `Ok(None)` if one will be given back; an error if there are none at all.
    #[inline]
    pub fn take_buffer(&self) -> std::io::Result<Option<usize>> {
        let (spare, count) = &mut *self.spare.borrow_mut();
        if spare.is_empty() && *count < SEND_BUFFERS {
            match self.send_buffers.grow(*count) {
                Ok(added) => {
                    *count = added.end;
                    spare.extend(added.rev());
                }
                Err(error) if *count == 0 => return Err(error),
                Err(_) => {}
            }
        }
        Ok(spare.pop())
    }

    #[inline]
    pub fn give_back(&self, buffer: usize) {
        self.spare.borrow_mut().0.push(buffer);
    }
}

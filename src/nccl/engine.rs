//! A worker on one device, and what its events mean for the connections on it.
//!
//! Each connection has an endpoint of its own, so that ending one takes nothing from the others.

use std::num::NonZeroUsize;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::connection::{self, Connection, ConnectionId, Place};
use super::devices::Opened;
use super::setup::Attempt;
use super::{Blame, Device, Fault, MemoryId, Result};
use crate::sys::span::Dst;
use crate::transport::Devices;
use crate::transport::devices::Registration;
use crate::worker::{Completion, EndpointId, Event, Receive, Sink, Started, Token, Worker};

/// Tokens of operations that belong to no connection.
pub(super) const IGNORED: Token = Token(NonZeroUsize::MIN);
const CLOSING: Token = Token(NonZeroUsize::MIN.saturating_add(1));

pub(super) struct Engine {
    pub worker: Worker,
    pub devices: Arc<Devices>,
    pub connections: FxHashMap<ConnectionId, Connection>,
    /// Listeners to which no sender has committed itself.
    pub listening: FxHashSet<ConnectionId>,
    /// By the uid of the worker that each leads to.
    pub attempts: FxHashMap<u64, Attempt>,
    /// What NCCL has registered.
    pub memories: FxHashMap<MemoryId, Arc<Registration>>,
    last_id: ConnectionId,
    /// Closes whose last bytes are still on their way.
    closing: usize,
    /// Whether NCCL has driven the worker since the progress thread's last poll.
    was_driven: bool,
}

impl Engine {
    pub fn open(device: &Device) -> Result<Self> {
        let open = || {
            let Opened { context, mover } = device.open()?;
            let mut worker = context.worker("nccl", false)?;
            mover.inspect(|&it| worker.use_mover(it));
            Ok((worker, context.devices))
        };
        let (worker, devices) = open()
            .map_err(|error| Fault::of(error, format_args!("cannot open {:?}", device.name)))?;
        Ok(Self {
            worker,
            devices,
            connections: FxHashMap::default(),
            listening: FxHashSet::default(),
            attempts: FxHashMap::default(),
            memories: FxHashMap::default(),
            last_id: 0,
            closing: 0,
            was_driven: false,
        })
    }

    pub fn next_id(&mut self) -> Result<ConnectionId> {
        let used_up = || Fault::new(Blame::System, "all 2^32 connection numbers have been used");
        self.last_id = self.last_id.checked_add(1).ok_or_else(used_up)?;
        Ok(self.last_id)
    }

    /// The connection behind a `Comm`, which exists for as long as that does.
    pub fn connection(&mut self, id: ConnectionId) -> &mut Connection {
        self.connections.get_mut(&id).expect("a comm is open")
    }

    /// Moves what can be moved, and says whether anything did.
    pub fn progress(&mut self) -> bool {
        self.was_driven = true;
        let moved = self.worker.progress();
        self.take_events();
        moved
    }

    pub fn take_events(&mut self) {
        while let Some(event) = self.worker.next_event() {
            match event {
                Event::Done(CLOSING, _) => self.closing -= 1,
                Event::Done(token, completion) => self.finish(Place::of(token), completion),
                Event::Message(message) => self.on_commit(message),
                Event::Failed(endpoint, error) => {
                    // An attempt's failure shows when it is next polled.
                    let mut all = self.connections.iter();
                    let is_on_it = |it: &Connection| it.endpoint.as_ref().ok() == Some(&endpoint);
                    if let Some((&id, connection)) = all.find(|it| is_on_it(it.1)) {
                        self.fail(id, connection.lost(error));
                    }
                }
                Event::Pack { .. } | Event::Unpack { .. } | Event::Request(..) => {
                    unreachable!("the plugin has no datatype and no socket listener")
                }
            }
        }
    }

    pub fn finish(&mut self, place: Place, completion: Completion) {
        if let Some(connection) = self.connections.get_mut(&place.connection)
            && let Err(fault) = connection.finish(place, completion, &mut self.worker)
        {
            self.fail(place.connection, fault);
        }
    }

    /// Ends a connection and all its operations, whose events follow. The first fault is kept.
    #[cold]
    pub fn fail(&mut self, id: ConnectionId, fault: Fault) {
        let connection = self.connection(id);
        let Ok(endpoint) = connection.endpoint else {
            return;
        };
        connection.endpoint = Err(fault);
        let pending = connection.pending(id);
        self.discard(endpoint);
        for (token, ticket, _) in pending {
            if let Some(completion) = self.worker.cancel(token, ticket) {
                self.finish(Place::of(token), completion);
            }
        }
    }

    pub fn discard(&mut self, endpoint: EndpointId) {
        _ = self.worker.force_close(endpoint, IGNORED);
    }

    /// Makes sure that no operation uses this memory any more.
    pub fn release(&mut self, id: ConnectionId, memory: MemoryId) {
        self.memories.remove(&memory);
        let pending = self.connection(id).pending(id);
        if pending.iter().any(|it| it.2 == memory) {
            let message = "memory was deregistered while a request was using it";
            self.fail(id, Fault::new(Blame::Usage, message));
            self.take_events();
        }
    }

    /// With nothing outstanding, what has completed still reaches the peer. Otherwise, an abort.
    pub fn close(&mut self, id: ConnectionId) {
        if !self.connection(id).pending(id).is_empty() {
            self.fail(id, Fault::new(Blame::Usage, "the comm is closed"));
        }
        if let Some(Ok(endpoint)) = self.connections.remove(&id).map(|it| it.endpoint)
            && let Started::Pending(_) = self.worker.close(endpoint, CLOSING)
        {
            self.closing += 1;
        }
        self.take_events();
    }

    pub fn is_closing(&self) -> bool {
        self.closing > 0
    }

    /// Reclaims what NCCL has abandoned, and drives the worker if NCCL has not lately.
    pub fn progress_in_background(&mut self) {
        /// Bounds the time for which the progress thread holds the lock.
        const TURNS: usize = 64;
        if !self.was_driven {
            for _ in (0..TURNS).take_while(|_| self.progress()) {}
        }
        self.was_driven = false;
        self.drop_stale_attempts();
        self.drop_unwanted_messages();
        self.take_events();
    }

    /// Drops the messages for closed connections, as each becomes the oldest that waits.
    fn drop_unwanted_messages(&mut self) {
        while let Some(oldest) = self.worker.probe(0, 0, false) {
            let id = connection::receiver_of(oldest.tag);
            if self.connections.contains_key(&id) || self.listening.contains(&id) {
                return;
            }
            let nowhere = Receive {
                token: IGNORED,
                sink: Sink::Buffer(Dst::EMPTY),
            };
            _ = self.worker.receive(oldest.tag, u64::MAX, nowhere);
        }
    }
}

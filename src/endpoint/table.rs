//! A worker's endpoints, and how they pair with its peers'.
//!
//! The n-th endpoint that A makes to B pairs with the n-th that B makes to A: they share a stream,
//! and if they can, a connection. Whichever the peer uses first finds a stand-in here, which the
//! program adopts when it makes its own.

use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::{ChannelId, EndpointId};
use crate::error::Error;
use crate::transport::shm::Express;

/// Where an endpoint is in its life. `docs/lifecycle.md` draws it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Only an address.
    Idle,
    Open(ChannelId),
    /// The program has closed it, and waits for delivery.
    Closing(ChannelId),
    Failed {
        error: Error,
        /// Something that was sent may not have arrived.
        lost: bool,
        /// Still delivering to a peer that closed its own end.
        channel: Option<ChannelId>,
    },
}

/// How an endpoint came to be.
#[derive(Clone, Debug)]
pub enum Origin {
    Address {
        /// Packed, which is a fraction of its parsed size.
        address: Rc<[u8]>,
        uid: u64,
        ordinal: u32,
    },
    /// Through a listener.
    Socket {
        /// Local and remote.
        sockets: Option<Box<(SocketAddr, SocketAddr)>>,
        /// A client's first link, by which its server names it when it dials back.
        request: Option<u64>,
    },
}

impl Origin {
    /// What a peer's connection finds the endpoint by.
    fn key(&self) -> Option<(u64, u32)> {
        match *self {
            Self::Address { uid, ordinal, .. } => (ordinal != UNPAIRED).then_some((uid, ordinal)),
            Self::Socket { request, .. } => request.map(|request| (request, UNPAIRED)),
        }
    }
}

#[derive(Debug)]
pub struct Endpoint {
    pub state: State,
    pub origin: Origin,
    /// False for a stand-in, which the program sees only as the sender of an active message.
    pub adopted: bool,
    /// The program wants to hear of the peer's death.
    pub reports_errors: bool,
    /// The peer's channel to us, when both sides dialed at once.
    pub twin: Option<ChannelId>,
    /// Set while short messages can go straight to shared memory. Attending to the channel clears it.
    pub express: Option<Express>,
}

/// The ordinal of an endpoint that pairs with none.
const UNPAIRED: u32 = u32::MAX;
/// Ordinals from here on are those of a worker's endpoints to itself that pair two by two.
const CROSSED: u32 = 1 << 31;

impl Endpoint {
    /// Whether it shares its connection with no endpoint that the peer makes from our address.
    pub fn is_unpaired(&self) -> bool {
        self.partner() == UNPAIRED
    }

    /// The ordinal of the peer's endpoint that this one pairs with.
    pub fn partner(&self) -> u32 {
        match self.origin {
            Origin::Address { ordinal, .. } if (CROSSED..UNPAIRED).contains(&ordinal) => {
                ordinal ^ 1
            }
            Origin::Address { ordinal, .. } => ordinal,
            Origin::Socket { .. } => UNPAIRED,
        }
    }
}

pub struct Endpoints {
    all: SlotMap<EndpointId, Endpoint>,
    paired: FxHashMap<(u64, u32), EndpointId>,
    /// By peer, how many endpoints the program has made to it.
    made: FxHashMap<u64, u32>,
    crossed: u32,
}

impl Default for Endpoints {
    /// Room that is not used costs no memory, whereas a table that grows leaves its old pages behind.
    fn default() -> Self {
        let all = SlotMap::with_capacity_and_key(1024);
        Self {
            all,
            paired: FxHashMap::default(),
            made: FxHashMap::default(),
            crossed: 0,
        }
    }
}

impl Endpoints {
    pub fn add(&mut self, origin: Origin) -> EndpointId {
        let key = origin.key();
        let id = self.all.insert(Endpoint {
            state: State::Idle,
            origin,
            adopted: false,
            reports_errors: false,
            twin: None,
            express: None,
        });
        self.paired.extend(key.map(|key| (key, id)));
        id
    }

    pub fn add_unpaired(&mut self, address: Rc<[u8]>, uid: u64) -> EndpointId {
        self.add(Origin::Address {
            address,
            uid,
            ordinal: UNPAIRED,
        })
    }

    /// The endpoint with this ordinal, or a new stand-in for it.
    pub fn find_or_add(&mut self, address: &[u8], uid: u64, ordinal: u32) -> EndpointId {
        match self
            .paired
            .get(&(uid, ordinal))
            .filter(|_| ordinal != UNPAIRED)
        {
            Some(&id) => id,
            None => self.add(Origin::Address {
                address: address.into(),
                uid,
                ordinal,
            }),
        }
    }

    /// The client that made this request. It is found once.
    pub fn take_client(&mut self, request: u64) -> Option<EndpointId> {
        self.paired.remove(&(request, UNPAIRED))
    }

    /// The program's next endpoint to a peer. A `crossed` one is to this worker, and pairs with
    /// its neighbour instead of itself.
    pub fn next_to(&mut self, address: &[u8], uid: u64, crossed: bool) -> EndpointId {
        let count = if crossed {
            &mut self.crossed
        } else {
            self.made.entry(uid).or_default()
        };
        let ordinal = *count | (CROSSED * u32::from(crossed));
        *count = (*count + 1) % CROSSED;
        self.find_or_add(address, uid, ordinal)
    }

    /// Whether the program may yet make the endpoint that this one stands in for.
    pub fn is_adoptable(&self, id: EndpointId) -> bool {
        match self.all[id].origin {
            Origin::Address {
                uid,
                ordinal: ordinal @ ..CROSSED,
                ..
            } => ordinal >= self.made.get(&uid).copied().unwrap_or(0),
            Origin::Address { ordinal, .. } => {
                ordinal != UNPAIRED && ordinal - CROSSED >= self.crossed
            }
            Origin::Socket { .. } => false,
        }
    }

    /// Keeps the peer's later connections from finding this endpoint.
    pub fn unpair(&mut self, id: EndpointId) {
        if let Some(key) = self.all.get(id).and_then(|it| it.origin.key())
            && self.paired.get(&key) == Some(&id)
        {
            self.paired.remove(&key);
        }
    }

    pub fn remove(&mut self, id: EndpointId) -> Option<Endpoint> {
        self.unpair(id);
        self.all.remove(id)
    }
}

impl Deref for Endpoints {
    type Target = SlotMap<EndpointId, Endpoint>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

impl DerefMut for Endpoints {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.all
    }
}

//! A worker's endpoints.
//!
//! A peer's channel that comes before the program has made the paired endpoint finds a stand-in
//! here, which the program adopts when it makes its own.

use std::cell::Cell;
use std::net::SocketAddr;
use std::ops::{Index, IndexMut};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::{EndpointId, Pairing, PeerId, RecvId, SendId};
use crate::error::Error;
use crate::proto::gate::Gate;
use crate::transport::Kind;
use crate::transport::shm::Express;

/// Where an endpoint is in its life. `docs/lifecycle.md` draws it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Only an address.
    Idle,
    Open(SendId),
    /// The program has closed it, and waits for delivery.
    Closing(SendId),
    Failed {
        error: Error,
        /// Something that was sent may not have arrived.
        lost: bool,
        /// Still delivering to a peer that closed its own end.
        channel: Option<SendId>,
    },
}

/// How an endpoint came to be.
#[derive(Clone, Debug)]
pub enum Origin {
    /// The address is kept packed, which is a fraction of its parsed size.
    Address { address: Arc<[u8]>, uid: u64 },
    /// Through a listener, with the local and the remote socket address.
    Socket(Option<Box<(SocketAddr, SocketAddr)>>),
}

/// Names the peer.
impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Address { uid, .. } => write!(f, "worker {uid:016x}"),
            Self::Socket(Some(sockets)) => sockets.1.fmt(f),
            Self::Socket(None) => f.write_str("an unknown address"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// Nobody yet. The program sees it only as the sender of an active message.
    StandIn,
    /// The program, which wants to hear of a failure only if something was lost.
    Program,
    /// The program, which wants to hear whenever the peer goes away.
    ErrorHandler,
}

/// What has been heard from the paired endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partner {
    Silent,
    Open(RecvId),
    /// It has closed gracefully.
    Closed,
}

/// What the fast path needs of an endpoint whose channel has nothing waiting.
#[derive(Debug)]
pub struct FastPath {
    pub(crate) gate: Rc<Gate>,
    /// Those of the lane's present connection, if it has any.
    pub(crate) rings: Option<Express>,
    pub peer: PeerId,
    pub number: u32,
    pub transport: Kind,
    /// All that was posted has had its effect at the peer, so nothing is left to overtake.
    pub is_flushed: bool,
}

#[derive(Debug)]
pub struct Endpoint {
    pub state: State,
    pub owner: Owner,
    pub partner: Partner,
    pub(crate) fast: Option<FastPath>,
    /// It has sent something that makes its peer keep a stand-in, which lives as long as its channel.
    pub is_tied: Cell<bool>,
    origin: Origin,
    pairing: Pairing,
}

impl Endpoint {
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    #[inline(always)]
    pub fn tie_if(&self, is_tied: bool) {
        if is_tied {
            self.is_tied.set(true);
        }
    }

    pub fn pairing(&self) -> Pairing {
        self.pairing
    }

    /// Whether the end of its peer is a failure even if nothing was lost.
    pub fn fails_with_peer(&self) -> bool {
        match self.owner {
            Owner::StandIn => false,
            Owner::Program => self.pairing.is_connection(),
            Owner::ErrorHandler => true,
        }
    }

    /// Its own channel, if it has one.
    pub fn channel(&self) -> Option<SendId> {
        match self.state {
            State::Open(channel) | State::Closing(channel) => Some(channel),
            State::Failed { channel, .. } => channel,
            State::Idle => None,
        }
    }

    fn key(&self) -> Key {
        match self.origin {
            Origin::Address { uid, .. } => key(uid, self.pairing),
            Origin::Socket(_) => key(0, self.pairing),
        }
    }
}

/// The peer's uid and the packed pairing.
type Key = (u64, u64);

/// A listener's client does not know its server's uid, and its number is unique without it.
fn key(uid: u64, pairing: Pairing) -> Key {
    let is_known = !matches!(pairing, Pairing::Listener(_));
    (if is_known { uid } else { 0 }, pairing.pack())
}

pub struct Endpoints {
    all: SlotMap<EndpointId, Endpoint>,
    paired: FxHashMap<Key, EndpointId>,
    /// By peer, how many endpoints the program has made to it.
    made: FxHashMap<u64, u64>,
    crossed: u64,
}

impl Default for Endpoints {
    /// Room that is not used costs no memory, whereas a table that grows leaves its old pages behind.
    fn default() -> Self {
        Self {
            all: SlotMap::with_capacity_and_key(1024),
            paired: FxHashMap::default(),
            made: FxHashMap::default(),
            crossed: 0,
        }
    }
}

impl Endpoints {
    /// Adds a stand-in that the peer's channels do not find.
    pub fn add_unpaired(&mut self, origin: Origin, pairing: Pairing) -> EndpointId {
        self.all.insert(Endpoint {
            state: State::Idle,
            owner: Owner::StandIn,
            partner: Partner::Silent,
            fast: None,
            is_tied: Cell::new(false),
            origin,
            pairing,
        })
    }

    pub fn add(&mut self, origin: Origin, pairing: Pairing) -> EndpointId {
        let id = self.add_unpaired(origin, pairing);
        self.paired.insert(self.all[id].key(), id);
        id
    }

    pub fn find(&self, uid: u64, pairing: Pairing) -> Option<EndpointId> {
        self.paired.get(&key(uid, pairing)).copied()
    }

    /// The endpoint with this pairing, or a new stand-in for it.
    pub fn find_or_add(&mut self, address: &[u8], uid: u64, pairing: Pairing) -> EndpointId {
        self.find(uid, pairing).unwrap_or_else(|| {
            let address = address.into();
            self.add(Origin::Address { address, uid }, pairing)
        })
    }

    /// The program's next endpoint to a peer. A `crossed` one is to this worker, and pairs with
    /// its neighbour instead of itself.
    pub fn next_to(&mut self, address: &[u8], uid: u64, crossed: bool) -> EndpointId {
        let (count, kind): (_, fn(u64) -> Pairing) = match crossed {
            true => (&mut self.crossed, Pairing::Crossed),
            false => (self.made.entry(uid).or_default(), Pairing::Ordinal),
        };
        *count += 1;
        let pairing = kind(*count - 1);
        self.find_or_add(address, uid, pairing)
    }

    /// Whether the program may yet make the endpoint that this one stands in for.
    pub fn is_adoptable(&self, id: EndpointId) -> bool {
        let endpoint = &self.all[id];
        match endpoint.pairing {
            Pairing::Ordinal(number) => {
                number >= self.made.get(&endpoint.key().0).copied().unwrap_or(0)
            }
            Pairing::Crossed(number) => number >= self.crossed,
            Pairing::Direct(_) | Pairing::Listener(_) => false,
        }
    }

    /// Whether the program can ever read stream bytes that come for this endpoint.
    pub fn reads_stream(&self, id: EndpointId) -> bool {
        self.usable(id).is_some_and(|it| {
            // A client's stand-in is for an endpoint that the program has closed.
            let is_offered = it.pairing.is_connection() && !it.pairing.is_client();
            it.owner != Owner::StandIn || is_offered || self.is_adoptable(id)
        })
    }

    /// Keeps the peer's later channels from finding this endpoint.
    pub fn unpair(&mut self, id: EndpointId) {
        if let Some(key) = self.all.get(id).map(Endpoint::key)
            && self.paired.get(&key) == Some(&id)
        {
            self.paired.remove(&key);
        }
    }

    pub fn remove(&mut self, id: EndpointId) -> Option<Endpoint> {
        self.unpair(id);
        self.all.remove(id)
    }

    #[inline(always)]
    pub fn get(&self, id: EndpointId) -> Option<&Endpoint> {
        self.all.get(id)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: EndpointId) -> Option<&mut Endpoint> {
        self.all.get_mut(id)
    }

    /// The endpoint, unless the program has closed it.
    pub fn usable(&self, id: EndpointId) -> Option<&Endpoint> {
        self.get(id)
            .filter(|endpoint| !matches!(endpoint.state, State::Closing(_)))
    }

    pub fn ids(&self) -> Vec<EndpointId> {
        self.all.keys().collect()
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }
}

impl Index<EndpointId> for Endpoints {
    type Output = Endpoint;

    #[inline(always)]
    fn index(&self, id: EndpointId) -> &Endpoint {
        &self.all[id]
    }
}

impl IndexMut<EndpointId> for Endpoints {
    #[inline(always)]
    fn index_mut(&mut self, id: EndpointId) -> &mut Endpoint {
        &mut self.all[id]
    }
}

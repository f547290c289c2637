//! Peers: the lanes to one remote worker, which all endpoints to it share.
//!
//! A [`Peer`] owns the lanes, the numbers of the channels on them, and the remote worker's address.
//! A [`Lane`] is an ordered sequence of frames each way. It outlives the connection under it if
//! another path exists.

mod channels;
mod connections;
pub mod greeting;
mod lane;
mod outbox;
mod route;
mod scheduler;
mod table;

use std::sync::Arc;

pub use self::channels::Channels;
pub use self::connections::{Lost, Rank, Running, read_welcome};
pub use self::lane::{Lane, MAIN, MAX_LANES, MAX_RAIL};
pub use self::outbox::Recall;
pub use self::route::{Dialed, Dialer};
pub use self::scheduler::{Scheduler, Turn};
pub use self::table::Peers;
use crate::error::{Error, Result};
use crate::proto::Token;
use crate::proto::credit::Credit;
use crate::proto::outgoing::{Part, Receipt};
use crate::proto::wire::Kind;
use crate::transport::frame::Header;

/// Where a peer is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Its lane is a listener's socket, which the client may drop until it has used it. Only other
    /// clients of this group may share it meanwhile.
    Provisional {
        group: u64,
    },
    Active,
    /// We have said `Bye`, and open no channel unless the peer does.
    Leaving,
    /// The peer has said `Bye`, so the lanes go once our channels have.
    Left,
    /// Its main lane is over. Its channels hear of that once all input has been read.
    Failed {
        error: Error,
        is_undelivered: bool,
    },
}

/// Who a peer is. Each side names its end by a random session number.
#[derive(Clone, Debug)]
pub struct Identity {
    pub uid: u64,
    /// Packed.
    pub address: Arc<[u8]>,
    pub session: u64,
    /// The peer's session number, once it has greeted us.
    pub partner: Option<u64>,
    /// We dialed it while we knew nothing of that worker. Only two such ends whose hellos cross
    /// become one peer: any other hello may come from a worker that has taken ours already.
    pub may_cross: bool,
}

pub struct Peer {
    /// Carries all that has an order.
    pub main: Lane,
    pub credit: Credit,
    /// Carry pieces of large messages, and operations that need another transport. One that has
    /// ended stays, so that its number is not used again.
    pub rails: Vec<Lane>,
    pub identity: Identity,
    pub channels: Channels,
    pub scheduler: Scheduler,
    /// A close that is done, and waits a moment for the lanes to go.
    pub lingering: Option<(Token, Result)>,
    pub gpu_rail: Option<Box<GpuRail>>,
    state: State,
    address_request: AddressRequest,
    last_ticket: u64,
}

/// The RDMA ports that are nearest to the first GPUs whose memory went between the two.
pub struct GpuRail {
    pub ours: Option<std::sync::Arc<str>>,
    pub theirs: Option<std::net::Ipv6Addr>,
    /// The peer has been asked for the rest of its address.
    pub is_waiting: bool,
    /// A rail between them has been dialed, if one is needed.
    pub is_settled: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum AddressRequest {
    Undecided,
    /// There is only one way to the peer.
    Pointless,
    Sent,
}

impl Peer {
    pub fn new(identity: Identity, state: State, window: usize) -> Self {
        let main = Lane::new(MAIN);
        Self {
            credit: Credit::new(window, main.gate().clone()),
            main,
            gpu_rail: None,
            rails: Vec::new(),
            identity,
            channels: Channels::default(),
            scheduler: Scheduler::default(),
            lingering: None,
            state,
            address_request: AddressRequest::Undecided,
            last_ticket: 0,
        }
    }

    #[inline]
    pub fn state(&self) -> State {
        self.state
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.state, State::Failed { .. })
    }

    pub fn fail(&mut self, error: Error, is_undelivered: bool) {
        if !self.has_failed() {
            self.state = State::Failed {
                error,
                is_undelivered,
            };
        }
    }

    /// The peer has opened a channel or dropped one of ours, so it means to use the lanes.
    pub fn note_in_use(&mut self) {
        if matches!(self.state, State::Provisional { .. } | State::Leaving) {
            self.state = State::Active;
        }
    }

    #[inline]
    pub fn lanes(&self) -> impl Iterator<Item = &Lane> {
        std::iter::once(&self.main).chain(&self.rails)
    }

    #[inline]
    pub fn lanes_mut(&mut self) -> impl Iterator<Item = &mut Lane> {
        std::iter::once(&mut self.main).chain(&mut self.rails)
    }

    #[inline]
    pub fn lane_mut(&mut self, number: u8) -> Option<&mut Lane> {
        self.split(number).map(|(lane, _)| lane)
    }

    /// A lane, and the channels that its frames name.
    #[inline(always)]
    pub fn split(&mut self, number: u8) -> Option<(&mut Lane, &Channels)> {
        let lane = match number {
            MAIN => &mut self.main,
            _ => self.rails.iter_mut().find(|it| it.number() == number)?,
        };
        Some((lane, &self.channels))
    }

    /// Opens the fast path if no frame waits on the main lane, or for it.
    #[inline]
    pub fn review_fast_path(&mut self) {
        let floor = self.credit.floor().filter(|_| self.scheduler.is_empty());
        self.main.set_floor(floor);
    }

    /// Whether a lane has frames to send or to finish, or a channel waits for one.
    #[inline]
    pub fn has_output(&self) -> bool {
        !self.scheduler.is_empty() || self.lanes().any(Lane::has_output)
    }

    /// Whether something that was posted cannot leave without another look at the lanes.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.scheduler.has_unsent() || self.lanes().any(Lane::has_unsent)
    }

    /// Queues the request for credit, if it is time to ask.
    #[inline]
    pub fn request_credit(&mut self) {
        if let Some(header) = self.credit.poll_request() {
            self.main.push(header.into());
            self.main.expect_answer(true);
        }
    }

    pub fn handle_grant(&mut self, header: &Header) {
        self.main.close_fast_path();
        if self.credit.handle_grant(header) {
            self.main.expect_answer(false);
            self.scheduler.feed_starved();
        }
    }

    /// Asks for every port of the peer's address, once, if that `is_worthwhile`. The answer also
    /// shows that the peer knows us.
    pub fn ask_for_address(&mut self, is_worthwhile: bool) {
        if self.address_request != AddressRequest::Sent && is_worthwhile {
            self.main.push(Header::new(Kind::AddressRequest, []).into());
            self.address_request = AddressRequest::Sent;
        } else if self.address_request == AddressRequest::Undecided {
            self.address_request = AddressRequest::Pointless;
        }
    }

    /// See `Outbox::recall`.
    pub fn recall(
        &mut self,
        picks: impl Fn(Receipt) -> bool,
        may_withdraw: impl Fn(Part) -> bool,
        replace: impl Fn(Receipt) -> Option<Receipt>,
    ) -> Recall {
        let mut recall = Recall::default();
        for lane in self.lanes_mut() {
            lane.conn_mut()
                .into_iter()
                .for_each(|conn| conn.frames_mut().recall());
            lane.outbox
                .recall(&mut recall, &picks, &may_withdraw, &replace);
        }
        recall
    }

    /// Takes back every buffer that its connections have exposed.
    pub fn revoke(&mut self) {
        for lane in self.lanes_mut() {
            lane.connections.all_mut().for_each(|conn| conn.revoke());
        }
    }

    /// A new name for an operation that one of its connections runs.
    #[inline]
    pub fn next_ticket(&mut self) -> u64 {
        self.last_ticket += 1;
        self.last_ticket
    }

    pub fn has_asked_for_address(&self) -> bool {
        self.address_request != AddressRequest::Undecided
    }

    /// Whether no channel is left either way, and no connection is running an operation.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.channels.is_empty() && !self.lanes().any(Lane::is_running)
    }

    fn say_bye(&mut self) {
        let header = Header::new(Kind::Bye, [self.channels.accepted()]);
        self.main.push(header.into());
    }

    /// Tells the peer that we have no more use for it, if that is so, and says whether it did.
    pub fn leave_if_idle(&mut self) -> bool {
        let leaves = self.state == State::Active && self.is_idle() && self.channels.was_used();
        if leaves {
            self.state = State::Leaving;
            self.say_bye();
        }
        leaves
    }

    /// A `Bye` that has crossed one of our `Open`s means nothing.
    pub fn handle_bye(&mut self, header: &Header) {
        if header.words[0] != self.channels.opened() || self.has_failed() {
            return;
        }
        if std::mem::replace(&mut self.state, State::Left) != State::Leaving {
            self.say_bye();
        }
    }
}

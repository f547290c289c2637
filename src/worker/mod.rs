//! A worker: the protocols, joined to a network.
//!
//! Every method does bounded work and waits for no peer. Operations return [`Started`]; what happens
//! later is queued as [`Event`]s, which the owner takes with [`Worker::next_event`] after
//! [`Worker::progress`]. Buffers are lent as `'static` views, and must last until `Event::Done`.

mod accept;
mod context;
mod dial;
mod direct;
mod endpoints;
mod express;
mod input;
mod listener;
mod operations;
mod output;
mod rails;
mod rendezvous;
mod report;
mod wakeup;

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use slotmap::{Key, KeyData, SlotMap};

pub use self::context::Context;
pub use self::endpoints::EndpointOptions;
pub use self::express::Received;
pub use self::listener::ConnectionRequest;
pub use self::report::LaneInfo;
pub use self::wakeup::Waker;
use crate::endpoint::link::{Link, Stage};
use crate::endpoint::{ChannelId, LinkId};
pub use crate::endpoint::{EndpointId, LinkId as RequestId, ListenerId};
use crate::error::Error;
use crate::memory::Regions;
pub use crate::proto::{
    ActiveMessage, Completion, Envelope, Event, InboundId, Message, MessageId, OfferRef, Probed,
    Receive, RmaKind, Sink, Source, Started, StreamReceive, Ticket, Token,
};
use crate::proto::{Body, Protocol, wire};
use crate::settings::{Settings, Threshold};
use crate::stats::Stats;
use crate::sys::heap::Pool;
use crate::transport::{self, Host, Network, Notice};

/// A server that has left a moving client may have dialed first. The client looks for that until
/// its naps have grown to this, which unlike a deadline cannot pass while it is stopped.
const MOVE_NAP: Duration = Duration::from_millis(128);

pub struct Worker<N = Host> {
    /// First, so that connections let go of memory before anything else is dropped.
    wires: SlotMap<LinkId, Wire>,
    proto: Protocol,
    favourite: Option<express::Favourite>,
    /// See `end_express`. While it is not zero, no receive is posted and no message is kept.
    backlog: u32,
    notices: Vec<Notice>,
    /// Links to look at in the next progress call, though no notice may name them.
    again: Vec<LinkId>,
    /// Counts progress calls.
    turn: u32,
    /// The owner may be asleep, so work that arises must wake it.
    armed: bool,
    /// By the link's own id, and whether this side dials it.
    by_id: FxHashMap<(u64, bool), LinkId>,
    /// Accepted links that may still lack their hello, oldest first.
    strangers: VecDeque<LinkId>,
    /// Links that ended while their dialer might still repeat its first hello.
    tombstones: VecDeque<u64>,
    /// Links to look at when the alarm rings.
    sleepers: Vec<LinkId>,
    listeners: SlotMap<ListenerId, SocketAddr>,
    last_ticket: u64,
    limits: Limits,
    has_warned_of_strangers: bool,
    waker: Option<Arc<Waker>>,
    net: N,
}

// SAFETY: every `Rc` and `Cell` inside is reachable only through the worker, which hands out none,
// so they all move between threads together. The program answers for the buffers that it lends.
unsafe impl Send for Worker<Host> {}

/// A link, and what the worker is doing on it.
struct Wire {
    link: Link,
    decoder: wire::Decoder,
    body: Option<Body>,
    /// Operations that its connection is running, by ticket.
    running: BTreeMap<u64, direct::Running>,
    /// The progress call in which it was last read.
    read_turn: u32,
    burst: operations::Burst,
    /// Its connection may have lost bytes that it had taken.
    undelivered: bool,
    /// How long it last slept, and whether it is in `sleepers`.
    nap: Duration,
    is_asleep: bool,
    /// Its connection is counted in the statistics.
    is_counted: bool,
    /// The peer's nudge for it, or the socket that it replaces, kept open as a sign of life.
    nudge: Option<LinkId>,
}

/// What the settings say, in the form that the worker uses.
struct Limits {
    /// The largest message that is not offered, within a host and between hosts. `None` leaves it
    /// to the connection.
    eager: [Option<usize>; 2],
    rails: usize,
    keepalive: Duration,
}

impl Wire {
    fn new(link: Link) -> Self {
        Self {
            link,
            decoder: wire::Decoder::default(),
            body: None,
            running: BTreeMap::new(),
            read_turn: 0,
            burst: operations::Burst::default(),
            undelivered: false,
            nap: Duration::ZERO,
            is_asleep: false,
            is_counted: false,
            nudge: None,
        }
    }
}

fn token_of(key: impl Key) -> transport::Token {
    key.data().as_ffi()
}

impl<N: Network> Worker<N> {
    pub fn new(net: N, settings: &Settings, regions: Arc<Regions>, stats: Stats) -> Self {
        stats.set_uid(net.address().uid);
        let eager = |threshold| match threshold {
            Threshold::Auto => None,
            Threshold::Bytes(bytes) => Some(usize::saturating_sub(bytes, 1)),
        };
        Self {
            wires: SlotMap::default(),
            proto: Protocol::new(regions, stats),
            favourite: None,
            backlog: 0,
            notices: Vec::new(),
            again: Vec::new(),
            turn: 1,
            armed: false,
            by_id: FxHashMap::default(),
            strangers: VecDeque::new(),
            tombstones: VecDeque::new(),
            sleepers: Vec::new(),
            listeners: SlotMap::default(),
            last_ticket: 0,
            limits: Limits {
                eager: [settings.rndv_thresh_intra, settings.rndv_thresh_inter].map(eager),
                rails: settings.max_rndv_rails,
                keepalive: settings
                    .keepalive_interval
                    .unwrap_or(Duration::from_secs(365 * 86_400)),
            },
            has_warned_of_strangers: false,
            waker: None,
            net,
        }
    }

    pub fn network(&self) -> &N {
        &self.net
    }

    /// Where buffers from events can be returned, and others be had.
    #[inline]
    pub fn pool(&mut self) -> &mut Pool {
        &mut self.proto.pool
    }

    /// Sets how many bytes may wait unreceived before senders are told to hold back.
    pub fn limit_unreceived(&mut self, bytes: usize) {
        self.proto.unreceived_limit = bytes;
    }

    /// Moves what can be moved, and says whether anything did.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        self.armed = false;
        self.turn = self.turn.wrapping_add(1);
        self.net.poll(&mut self.notices);
        !(self.notices.is_empty() && self.again.is_empty()) && self.work()
    }

    #[inline(always)]
    pub fn has_events(&self) -> bool {
        !self.proto.events.is_empty()
    }

    #[inline(always)]
    pub fn next_event(&mut self) -> Option<Event> {
        self.proto.events.pop_front()
    }

    #[inline(never)]
    fn work(&mut self) -> bool {
        let mut ended = Vec::new();
        let mut moved = false;
        if !self.again.is_empty() {
            let again = std::mem::take(&mut self.again);
            for &id in &again {
                moved |= self.visit(id);
                ended.extend(
                    self.wires
                        .get(id)
                        .filter(|it| matches!(it.link.stage, Stage::Ended(_)))
                        .map(|_| id),
                );
            }
        }
        moved |= self.take_notices();
        if !ended.is_empty() {
            self.bury(ended);
            moved = true;
        }
        self.settle() || moved || !self.again.is_empty()
    }

    #[inline(always)]
    fn take_notices(&mut self) -> bool {
        let mut moved = false;
        let mut notices = std::mem::take(&mut self.notices);
        for notice in notices.drain(..) {
            moved |= match notice {
                Notice::Ready(token) => self.visit(KeyData::from_ffi(token).into()),
                Notice::Accepted(conn, listener) => {
                    self.on_accepted(conn, listener.map(|it| KeyData::from_ffi(it).into()))
                }
                Notice::Alarm => self.on_alarm(),
            };
        }
        self.notices = notices;
        moved
    }

    /// Ends the channels of links that have ended. A peer's last words may be on a connection that
    /// has not been read, or even accepted, so those come first.
    #[cold]
    fn bury(&mut self, ended: Vec<LinkId>) {
        self.turn = self.turn.wrapping_add(1);
        self.net.poll_all(&mut self.notices);
        self.take_notices();
        for id in ended {
            let Some(&Wire {
                link:
                    Link {
                        stage: Stage::Ended(error),
                        channel,
                        ..
                    },
                undelivered,
                ..
            }) = self.wires.get(id)
            else {
                continue;
            };
            self.read_twin(channel);
            match self.proto.channels.get(channel) {
                Some(owner) if owner.main.link == id => {
                    self.proto.end_channel(channel, error, undelivered)
                }
                Some(_) => self.proto.drop_rail(channel, id, error),
                None => self.remove_link(id, error),
            }
        }
    }

    fn read_twin(&mut self, id: ChannelId) {
        let twin = || {
            let endpoint = self
                .proto
                .endpoints
                .get(self.proto.channels.get(id)?.endpoint)?;
            Some(self.proto.channels.get(endpoint.twin?)?.main.link)
        };
        if let Some(twin) = twin() {
            self.read_to_end(twin);
        }
    }

    /// Bounded, since the peer may be alive and sending.
    fn read_to_end(&mut self, id: LinkId) {
        for _ in (0..1024).take_while(|_| self.read(id)) {}
    }

    /// Has a link looked at after a while, which doubles each time up to `longest`.
    fn nap(&mut self, id: LinkId, longest: Duration) {
        let wire = &mut self.wires[id];
        if !std::mem::replace(&mut wire.is_asleep, true) {
            wire.nap = (2 * wire.nap).clamp(Duration::from_micros(250), longest);
            self.sleepers.push(id);
            self.net.alarm(wire.nap);
        }
    }

    fn on_alarm(&mut self) -> bool {
        for id in std::mem::take(&mut self.sleepers) {
            let Some(wire) = self.wires.get_mut(id) else {
                continue;
            };
            wire.is_asleep = false;
            self.proto.touch(wire.link.channel);
            match wire.link.stage {
                Stage::Stranded => self.retry(id),
                Stage::Moving if wire.nap == MOVE_NAP => self.end_link(id, Error::ConnectionReset),
                Stage::Moving => self.nap(id, MOVE_NAP),
                _ => {}
            }
        }
        false
    }

    /// Cancels every operation but posted receives, whose tokens are returned, and closes every
    /// connection. The completions are left as events.
    pub fn shut_down(&mut self) -> Vec<Token> {
        for id in self.proto.endpoints.keys().collect::<Vec<_>>() {
            self.proto.force_close(id);
        }
        for id in self.proto.channels.keys().collect::<Vec<_>>() {
            self.proto.end_channel(id, Error::Canceled, false);
        }
        self.settle();
        self.proto
            .drain_receives()
            .map(|receive| receive.token)
            .collect()
    }
}

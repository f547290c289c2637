//! A worker: the protocols and the peers, joined to a network.
//!
//! Every method does bounded work and waits for no peer. Operations return [`Started`]; what happens
//! later is queued as [`Event`]s, which the owner takes with [`Worker::next_event`] after
//! [`Worker::progress`]. Buffers are lent as `'static` views, and must last until `Event::Done`.

mod accept;
mod agenda;
mod client;
mod context;
mod control;
mod device;
mod dial;
mod endpoints;
mod errands;
mod fast;
mod input;
mod journal;
mod lifecycle;
mod listener;
mod operations;
mod output;
mod path;
mod pieces;
mod pull;
mod rails;
mod receiver;
mod report;
mod rest;
mod sharing;
mod wakeup;

use std::sync::Arc;
use std::time::Duration;

use self::agenda::{Agenda, Source as NoticeSource, Timer};
pub use self::context::Context;
pub use self::endpoints::EndpointOptions;
pub use self::fast::{Delivery, Effort, FAST_AM};
pub use self::listener::ConnectionRequest;
pub use self::report::{Census, LaneInfo};
pub use self::wakeup::Waker;
use crate::endpoint::Endpoints;
pub use crate::endpoint::{EndpointId, ListenerId};
use crate::memory::Regions;
use crate::peer::Peers;
use crate::proto::credit::{self, Backlog};
use crate::proto::recv::Effects;
pub use crate::proto::recv::{MessageId, Probed, Receive, Sink, StreamReceive, TransferId};
use crate::proto::send::Sender;
pub use crate::proto::send::{Envelope, Message, OfferId, RmaKind, Source};
use crate::proto::wire;
pub use crate::proto::{
    ActiveMessage, Completion, Event, Piece, RequestId, Started, Ticket, Token,
};
use crate::settings::{Settings, Threshold};
use crate::stats::Stats;
use crate::sys::handover::Serve;
use crate::sys::heap::Pool;
use crate::sys::span::Src;
use crate::transport::{Conn, Haste, Host, Network, Notice};

/// Up to here, a blocking send ends with no receive on upstream, and programs count on that.
const BLOCKING_EAGER: usize = 256 << 10;

pub struct Worker<N = Host> {
    /// First, so that connections let go of memory before anything else is dropped.
    peers: Peers,
    endpoints: Endpoints,
    sender: Sender,
    receiver: receiver::Receiver,
    effects: Effects,
    fast: fast::FastInput,
    loans: pieces::Loans,
    device: device::DeviceState,
    acceptor: accept::Acceptor,
    calls: client::Calls,
    agenda: Agenda,
    sleep: wakeup::Sleep,
    limits: Limits,
    /// How many peers to offer a rest at the next `Timer::Rest`.
    rests_due: usize,
    stats: Stats,
    net: N,
}

// SAFETY: the `Rc`s and `Cell`s inside belong to the transports. No public method hands out a
// connection, a ring or the network, so they all move between threads together. The program answers
// for the buffers that it lends.
unsafe impl Send for Worker<Host> {}

impl Serve for Worker<Host> {
    #[inline(always)]
    fn needs_service(&self) -> bool {
        Worker::needs_service(self)
    }

    fn serve(&mut self) -> bool {
        Worker::serve(self)
    }
}

/// Sizes that all workers of a job must agree on. Only a simulation has reason to change them.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The most data in one frame.
    pub piece: usize,
    /// A sender's credit.
    pub window: usize,
    /// Past so many peers, quiet ones are let go.
    pub peers: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            piece: wire::PIECE,
            window: credit::WINDOW,
            peers: rest::MOST_PEERS,
        }
    }
}

/// What the settings say, in the form that the worker uses.
struct Limits {
    /// The shortest message that is offered, within a host and between hosts. `None` leaves it to
    /// the connection.
    offered: [Option<usize>; 2],
    /// The shortest that the fast path declines.
    slow: usize,
    sizes: Sizes,
    rails: usize,
    keepalive: Duration,
    /// How long an endpoint that handles errors stays idle before it connects, to watch its peer.
    watch_after: Option<Duration>,
    prints_protocols: bool,
}

/// Who is running the worker.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Caller {
    /// The program, in a progress call.
    Progress,
    /// The library's own thread, which only moves what has been posted.
    Service,
}

impl Limits {
    fn new(settings: &Settings, sizes: Sizes) -> Self {
        let given = |threshold| match threshold {
            Threshold::Auto => None,
            Threshold::Bytes(bytes) => Some(bytes),
        };
        let offered = [settings.rndv_thresh_intra, settings.rndv_thresh_inter].map(given);
        let keepalive = settings.keepalive_interval;
        Self {
            offered,
            slow: offered
                .into_iter()
                .flatten()
                .fold(sizes.piece + 1, usize::min),
            sizes,
            rails: settings.max_rndv_rails,
            prints_protocols: settings.proto_info,
            keepalive: keepalive.unwrap_or(Duration::from_secs(365 * 86_400)),
            watch_after: keepalive.map(|it| (it / 4).min(Duration::from_secs(1))),
        }
    }

    /// Whether a message goes by rendezvous on a connection. `data` is empty unless it is the
    /// program's, and `len` long.
    #[inline]
    fn should_offer(
        &self,
        conn: &Conn,
        len: usize,
        header_len: usize,
        data: Src<'_>,
        haste: Haste,
    ) -> bool {
        match self.offered[usize::from(!conn.capabilities().is_memory)] {
            Some(shortest) => len + header_len >= shortest,
            None if haste == Haste::Blocking && len <= BLOCKING_EAGER => false,
            None => conn.should_offer(len, data, haste),
        }
    }

    /// How long a lane that lacks frames sleeps between looks.
    fn gap_nap(&self) -> Duration {
        (self.keepalive / 64).min(Duration::from_millis(500))
    }
}

impl<N: Network> Worker<N> {
    pub fn new(
        net: N,
        settings: &Settings,
        sizes: Sizes,
        regions: Arc<Regions>,
        stats: Stats,
    ) -> Self {
        stats.set_uid(net.address().uid);
        Self {
            peers: Peers::default(),
            endpoints: Endpoints::default(),
            sender: Sender::default(),
            receiver: receiver::Receiver::new(regions),
            effects: Effects::new(Backlog::new(sizes.window, settings.max_unexpected_size)),
            fast: fast::FastInput::default(),
            loans: pieces::Loans::default(),
            device: device::DeviceState::default(),
            acceptor: accept::Acceptor::default(),
            calls: client::Calls::default(),
            agenda: Agenda::default(),
            sleep: wakeup::Sleep::default(),
            limits: Limits::new(settings, sizes),
            rests_due: 0,
            stats,
            net,
        }
    }

    /// Whether the settings may keep a message of this length from being offered.
    pub fn may_force_eager(&self, len: usize) -> bool {
        self.limits
            .offered
            .iter()
            .flatten()
            .any(|&shortest| len < shortest)
    }

    /// Where buffers from events can be returned, and others be had.
    #[inline]
    pub fn pool(&mut self) -> &mut Pool {
        &mut self.effects.pool
    }

    #[inline(always)]
    pub fn has_events(&self) -> bool {
        !self.effects.events.is_empty()
    }

    #[inline(always)]
    pub fn next_event(&mut self) -> Option<Event> {
        self.effects.events.pop()
    }

    /// Whether a progress call has something to do, whatever the network says.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        self.has_events() || self.agenda.has_work()
    }

    /// Moves what can be moved, and says whether anything did.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        self.sleep.note_progress();
        self.agenda.next_turn();
        self.net.poll(&mut self.agenda.notices);
        (self.agenda.has_work() || !self.agenda.polled.is_empty() || self.awaits_device())
            && self.work()
    }

    #[inline(never)]
    fn work(&mut self) -> bool {
        let mut moved = self.visit_again(Caller::Progress) | self.take_notices(Caller::Progress);
        while let Some(id) = self.agenda.polled.pop() {
            self.agenda.peers.push(id);
        }
        if !self.agenda.failed.is_empty() {
            self.bury_failed();
            moved = true;
        }
        self.settle() || moved || self.agenda.has_work()
    }

    /// Whether something that was posted waits for a call, which `serve` can stand in for.
    #[inline(always)]
    pub fn needs_service(&self) -> bool {
        !(self.agenda.unsent.is_empty() && self.calls.is_empty() || self.sleep.is_armed())
    }

    /// Sends what has been posted, for a program that makes no call, and says whether anything moved.
    /// It leaves input alone unless that stands in the way.
    pub fn serve(&mut self) -> bool {
        self.agenda.next_turn();
        self.net.poll_all(&mut self.agenda.notices);
        let moved = self.visit_again(Caller::Service) | self.take_notices(Caller::Service);
        while let Some(id) = self.agenda.unsent.pop() {
            self.agenda.peers.push(id);
        }
        self.settle() || moved
    }

    #[inline(always)]
    fn take_notices(&mut self, caller: Caller) -> bool {
        let mut moved = false;
        let mut notices = std::mem::take(&mut self.agenda.notices);
        for notice in notices.drain(..) {
            moved |= match notice {
                Notice::Ready(token) => match NoticeSource::of(token) {
                    NoticeSource::Lane(id, lane) => self.visit(id, lane, caller),
                    NoticeSource::Accepted(id) => self.visit_accepted(id, caller),
                    NoticeSource::Call(id) => self.visit_call(id),
                },
                Notice::Accepted(conn, listener) => self.handle_accepted(conn, listener, caller),
                Notice::Alarm => self.handle_alarm(caller),
            };
        }
        self.agenda.notices = notices;
        moved
    }

    fn set_timer(&mut self, timer: Timer, delay: Duration) {
        if self.agenda.set_timer(timer, self.net.now() + delay) {
            self.net.alarm(delay);
        }
    }

    fn handle_alarm(&mut self, caller: Caller) -> bool {
        let now = self.net.now();
        for timer in self.agenda.take_timers(now) {
            match timer {
                Timer::Lanes(id) => self.handle_lane_timer(id),
                Timer::Gap(id, lane, naps) => self.await_gap(id, lane, naps),
                Timer::Grant(id) => self.grant_credit(id, caller == Caller::Progress),
                Timer::Linger(id) => self.end_linger(id),
                Timer::Loans => self.review_loans(),
                Timer::Registry => self.review_registry(),
                Timer::Rest => self.handle_rest_timer(),
                Timer::Watch(id) => self.watch_peer(id),
                Timer::Call(id, naps) => self.await_server(id, naps),
            }
        }
        if let Some(due) = self.agenda.next_timer() {
            self.net.alarm(due.saturating_sub(now));
        }
        false
    }
}

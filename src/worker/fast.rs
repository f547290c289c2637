//! The fast path each way: one whole frame, with no request, no allocation and no system call.
//!
//! The general paths open it when they find a channel and a lane with nothing waiting, and close it
//! when that changes. When it declines, nothing has happened.

use slotmap::Key;

use super::receiver::Receiver;
use super::{Envelope, Limits, Receive, RmaKind, Ticket, Token, Worker};
use crate::endpoint::{Endpoint, EndpointId, PeerId, RecvId};
use crate::memory::RemoteKey;
use crate::peer::{Lane, MAIN, Peer};
use crate::proto::wire::{self, AmWord, Kind};
use crate::sys::heap::Pool;
use crate::sys::span::{self, Dst, Src};
use crate::transport::devices::Registration;
use crate::transport::frame::{self, Header};
use crate::transport::lookout::Lookout;
use crate::transport::shm::{Express, Follower};
use crate::transport::verbs::Loan;
use crate::transport::{self, Haste, Host, Network};

/// The most messages that receives take from a lane before the next progress call.
const BACKLOG: u32 = 512;
/// The most of a message that is fetched before its receive is found.
const READ_AHEAD: usize = 1 << 10;

/// The longest active message that the fast path takes.
pub const FAST_AM: usize = 256;

const SLOW_ACCESSES: u8 = 32;

/// A frame that the fast path has taken. Unlike an `Event`, it passes in registers.
#[derive(Clone, Copy, Debug)]
pub enum Delivery {
    /// A receive has succeeded.
    Received {
        token: Token,
        tag: u64,
        length: usize,
    },
    /// An active message of so many bytes, with its header last, is in the buffer that was given.
    Message(AmWord, usize),
    /// A peer's errand has been done, which is no news to the program.
    Errand,
}

/// How far the fast path goes before it declines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Only one cache line of a ring. That calls nothing, so its caller needs no stack frame.
    Least,
    Full,
}

/// The favourite lane is the one that was read last, while it stands between two frames and needs
/// no count of them.
#[derive(Default)]
pub struct FastInput {
    /// Null if there is none.
    favourite: PeerId,
    /// If that lane is a ring, this paces its reading and spares the look at its peer.
    follower: Option<Follower>,
    /// See `end_batch`. While it is not zero, no receive is posted and no message is kept.
    backlog: u32,
    /// See `lane_quota`.
    rests: bool,
    slow_accesses: u8,
    lookout: Lookout,
}

impl FastInput {
    pub fn forget(&mut self, peer: PeerId) {
        if self.favourite == peer {
            (self.favourite, self.follower) = (PeerId::null(), None);
        }
    }

    pub fn forget_any(&mut self) {
        self.forget(self.favourite);
    }

    /// Counts an operation that has gone without an errand, and says whether it is time to look round.
    pub fn count_slow_access(&mut self) -> bool {
        self.slow_accesses = (self.slow_accesses + 1) % SLOW_ACCESSES;
        self.slow_accesses == 0
    }

    /// The favourite lane's peer and rings, if it has any.
    #[inline(always)]
    pub fn ring(&self) -> Option<(PeerId, &Express)> {
        Some((self.favourite, &self.follower.as_ref()?.rings))
    }

    #[inline(always)]
    pub fn forget_backlog(&mut self) {
        self.backlog = 0;
    }

    /// A peer's main lane has just been read, whether or not it `had_input`.
    #[inline]
    pub fn note_read(&mut self, peer: PeerId, lane: &Lane, had_input: bool) {
        let is_favourite = self.favourite == peer;
        if !(is_favourite || had_input) {
            return;
        }
        let is_fit =
            lane.connections.is_settled() && lane.incoming.is_none() && !lane.is_resumable();
        match lane.conn().filter(|conn| is_fit && conn.has_ready_frames()) {
            None => self.forget(peer),
            Some(_) if is_favourite => {}
            Some(conn) => (self.favourite, self.follower) = (peer, conn.follower()),
        }
    }
}

/// What a frame on the fast path can reach.
struct Taker<'a> {
    receiver: &'a mut Receiver,
    /// Finds the channel with a number. Most frames need none.
    channels: &'a dyn Fn(u32) -> RecvId,
}

impl Taker<'_> {
    #[inline(always)]
    fn fill_stream(self, number: u32, data: Src<'_>) -> Option<Token> {
        let channel = self.receiver.channels.get((self.channels)(number))?;
        self.receiver.streams.fill_oldest(channel.endpoint, data)
    }
}

/// The header and the body of a frame that has one word and no flags.
#[inline(always)]
fn split_plain(bytes: Src<'_>) -> Option<(Header, Src<'_>)> {
    let (header, body) = (
        Header::decode(bytes.first::<{ frame::SHORT }>()?),
        bytes.skip(frame::SHORT),
    );
    (header.length as usize == body.len() && header.flags == 0).then_some((header, body))
}

/// Finds room in a ring that has none at hand, writes a long record, or tries another transport.
#[inline(never)]
fn send_on_lane(
    peer: &mut Peer,
    (limits, pool): (&Limits, &mut Pool),
    head: [u8; frame::SHORT],
    parts: &[Src<'_>],
    haste: Haste,
) -> bool {
    let (len, data) = match parts {
        &[data] | &[data, _] => (data.len(), data),
        _ => (parts.iter().map(|it| it.len()).sum(), Src::EMPTY),
    };
    let conn = peer.main.conn();
    conn.is_some_and(|it| !limits.should_offer(it, len, 0, data, haste))
        && peer.main.try_send(head, parts, pool)
}

impl<N: Network> Worker<N> {
    /// Sends a message of `len` bytes in `parts`. Its envelope's trailer must be the last of them.
    #[inline(always)]
    pub fn try_send(
        &mut self,
        id: EndpointId,
        envelope: Envelope<'_>,
        parts: &[Src<'_>],
        len: usize,
        effort: Effort,
    ) -> bool {
        let Some(
            endpoint @ Endpoint {
                fast: Some(fast), ..
            },
        ) = self.endpoints.get(id)
        else {
            return false;
        };
        endpoint.tie_if(envelope.needs_partner());
        let (cost, protocol, stats) = (envelope.cost(len), envelope.counts_as(), &self.stats);
        let gate = &*fast.gate;
        if len >= self.limits.slow || envelope.needs_answer() || !gate.admits(cost) {
            return false;
        }
        let head = envelope
            .header()
            .with_channel(fast.number)
            .with_length(len)
            .encode();
        let is_written = match (&fast.rings, parts) {
            (Some(rings), &[data]) if effort == Effort::Least => {
                return rings.try_write_short(
                    head,
                    data,
                    #[inline(always)]
                    || {
                        gate.pay(cost);
                        stats.sent(transport::Kind::Shm, protocol, len);
                    },
                );
            }
            _ if effort == Effort::Least => return false,
            (Some(rings), &[data, trailer]) => rings.try_write(head, [data, trailer]),
            _ => false,
        };
        let is_sent = is_written
            || !fast.transport.capabilities().is_socket
                && send_on_lane(
                    &mut self.peers[fast.peer],
                    (&self.limits, &mut self.effects.pool),
                    head,
                    parts,
                    envelope.haste(),
                );
        if is_sent {
            gate.pay(cost);
            stats.sent(fast.transport, protocol, len);
        }
        is_sent
    }

    /// Does a one-sided operation on memory that is mapped here.
    #[inline(always)]
    pub fn try_access(
        &mut self,
        id: EndpointId,
        kind: &RmaKind,
        address: u64,
        key: &RemoteKey,
    ) -> bool {
        let Some(fast) = self
            .endpoints
            .get(id)
            .and_then(|it| it.fast.as_ref())
            .filter(|it| it.is_flushed)
        else {
            return false;
        };
        if kind
            .view(key, address)
            .and_then(|target| kind.apply(target))
            .is_none()
        {
            return false;
        }
        self.stats
            .sent(fast.transport, kind.counts_as(), kind.len());
        if matches!(kind, RmaKind::Put(_)) {
            self.net.note_traffic();
            self.fast.lookout.begin();
        }
        true
    }

    /// How many frames `poll_fast` may take in place of this progress call.
    #[inline(always)]
    pub fn fast_quota(&mut self) -> u32 {
        let quota = match &mut self.fast.follower {
            Some(follower) => follower.quota(self.agenda.turn(), READ_AHEAD),
            None if self.fast.favourite.is_null() => return 0,
            None => self.lane_quota(),
        };
        if quota > 0 {
            self.fast.backlog = 0;
            self.sleep.note_traffic();
            self.net.note_traffic();
        }
        quota
    }

    /// The quota of a lane that has no follower. Every other call is left to the other lanes.
    #[cold]
    fn lane_quota(&mut self) -> u32 {
        const BATCH: u32 = 64;
        self.fast.rests = !self.fast.rests;
        if self.fast.rests { 0 } else { BATCH }
    }

    /// `poll_fast` has taken `count` frames of a stream.
    ///
    /// If messages have outrun their receives, they wait in the lane, where later receives find them
    /// as they would unexpected ones, with one copy fewer. Only then may a receive look there, since
    /// a program that never has unexpected messages may count on getting a request.
    #[inline(always)]
    pub fn end_batch(&mut self, count: u32) {
        let tags = &self.receiver.tags;
        if self
            .fast
            .follower
            .as_mut()
            .is_none_or(|it| it.end_batch(count))
            && !tags.has_receives()
            && !tags.has_unexpected()
        {
            self.fast.backlog = BACKLOG;
        }
    }

    /// Shows `take` the favourite lane's next frame, if it is whole, has one word and no flags, and
    /// has a body of at most `longest` bytes. The frame is consumed if `take` makes something of it.
    #[inline(always)]
    fn with_ready_frame<T>(
        &mut self,
        longest: usize,
        effort: Effort,
        take: impl FnOnce(Taker<'_>, Header, Src<'_>) -> Option<T>,
    ) -> Option<T> {
        if self.has_events() {
            return None;
        }
        let longest = longest.saturating_add(frame::SHORT);
        let Some(follower) = &self.fast.follower else {
            return if effort == Effort::Full {
                self.take_on_lane(longest, take)
            } else {
                None
            };
        };
        let bytes = follower.ready_frame(longest)?;
        let ((header, body), receiver) = (split_plain(bytes)?, &mut self.receiver);
        let channels = &|number| self.peers[self.fast.favourite].channels.recv(number);
        let taken = take(Taker { receiver, channels }, header, body)?;
        self.stats.received(transport::Kind::Shm, bytes.len());
        follower.pass(bytes.len());
        Some(taken)
    }

    #[cold]
    #[inline(never)]
    fn take_on_lane<T>(
        &mut self,
        longest: usize,
        take: impl FnOnce(Taker<'_>, Header, Src<'_>) -> Option<T>,
    ) -> Option<T> {
        let peer = self.peers.get_mut(self.fast.favourite)?;
        let conn = peer.main.conn_mut()?;
        let bytes = conn
            .frames_mut()
            .ready_frame()
            .filter(|it| it.len() <= longest)?;
        let ((header, body), receiver) = (split_plain(bytes)?, &mut self.receiver);
        let channels = &|number| peer.channels.recv(number);
        let taken = take(Taker { receiver, channels }, header, body)?;
        conn.pass();
        self.stats.received(conn.kind(), header.frame_len());
        Some(taken)
    }

    /// Takes the favourite lane's next frame, if a receive or a handler can have it at once. An
    /// active message is copied to the buffer that `spare` gives.
    #[inline(always)]
    pub fn poll_fast<'a>(&mut self, spare: impl FnOnce() -> Dst<'a>) -> Option<Delivery> {
        self.with_ready_frame(
            usize::MAX,
            Effort::Full,
            #[inline(always)]
            |taker, header, body| {
                let (word, length) = (header.words[0], body.len());
                if header.kind == Kind::Tag as u8 {
                    let token = taker.receiver.tags.fill_oldest(word, body)?;
                    Some(Delivery::Received {
                        token,
                        tag: word,
                        length,
                    })
                } else if header.kind == Kind::Am as u8 {
                    let (word, into) = (AmWord::unpack(word), spare());
                    let fits = length <= into.len() && usize::from(word.header_len) <= length;
                    fits.then_some(())?;
                    Some(Delivery::Message(word, into.copy_from(body)))
                } else if header.kind == Kind::Stream as u8 {
                    let token = taker.fill_stream(header.channel, body)?;
                    Some(Delivery::Received {
                        token,
                        tag: 0,
                        length,
                    })
                } else {
                    None
                }
            },
        )
    }

    /// Takes the favourite ring's next frame where `poll_fast` has declined it, if it is an errand, or a
    /// long tagged message that the oldest receive can have. That is copied while it is being written.
    #[inline]
    pub fn poll_long(&mut self) -> Option<Delivery> {
        if self.serve_favourite() {
            return Some(Delivery::Errand);
        }
        let (peer, rings) = self.fast.ring().filter(|_| !self.has_events())?;
        let header = Header::decode(rings.record_so_far()?.first::<{ frame::SHORT }>()?);
        let (tag, length) = (header.words[0], header.length as usize);
        let is_fit = header.kind == Kind::Tag as u8 && header.flags == 0 && length <= wire::PIECE;
        (is_fit && frame::SHORT + length <= rings.longest_input()).then_some(())?;
        let mut has_begun = false;
        let token = self.receiver.tags.fill_oldest_with(tag, length, |into| {
            has_begun = true;
            rings.copy_record(frame::SHORT, into)
        });
        let Some(token) = token else {
            // No other lane's message may get that receive, which has a part of this one.
            if has_begun {
                self.read(peer, MAIN);
                self.settle();
            }
            return None;
        };
        rings.consume(frame::SHORT + length);
        self.stats
            .received(transport::Kind::Shm, frame::SHORT + length);
        Some(Delivery::Received { token, tag, length })
    }

    /// Whether a receive might find its message waiting.
    #[inline(always)]
    pub fn has_messages(&self) -> bool {
        self.fast.backlog > 0 || self.receiver.tags.has_unexpected()
    }

    /// As `receive`, when `has_messages` is false.
    #[inline(always)]
    pub fn post(&mut self, tag: u64, mask: u64, receive: Receive) -> Ticket {
        debug_assert!(!self.has_messages(), "a backlog of {}", self.fast.backlog);
        self.receiver.tags.post(tag, mask, receive)
    }

    /// Receives the oldest message that waits, if it is the one for this receive and needs no
    /// answer. `on_received` gets its tag and length. With the least effort, only one of a cache line
    /// that is still in its ring will do, and nothing is called until the very end.
    #[inline(always)]
    pub fn try_receive(
        &mut self,
        (tag, mask): (u64, u64),
        into: Dst<'_>,
        effort: Effort,
        on_received: impl FnOnce(u64, usize),
    ) -> bool {
        let Some(allowance) = self.fast.backlog.checked_sub(1) else {
            let received = (effort == Effort::Full).then(|| self.take_unexpected(tag, mask, into));
            return received
                .flatten()
                .map(|(tag, len)| on_received(tag, len))
                .is_some();
        };
        self.fast.backlog = allowance;
        let into = if effort == Effort::Least {
            into.take(span::SHORT)
        } else {
            into
        };
        let received = self.with_ready_frame(
            into.len(),
            effort,
            #[inline(always)]
            |_, header, body| {
                let found = header.words[0];
                (header.kind == Kind::Tag as u8 && (found ^ tag) & mask == 0).then_some(())?;
                on_received(found, body.len());
                match effort {
                    Effort::Least => into.copy_short_from(body),
                    Effort::Full => _ = into.copy_from(body),
                }
                Some(())
            },
        );
        if received.is_none() {
            self.fast.backlog = if effort == Effort::Least {
                allowance + 1
            } else {
                0
            };
        }
        received.is_some()
    }

    #[inline(never)]
    fn take_unexpected(&mut self, tag: u64, mask: u64, into: Dst<'_>) -> Option<(u64, usize)> {
        let received = self
            .receiver
            .tags
            .take_oldest(tag, mask, into, &mut self.effects)?;
        self.settle();
        Some(received)
    }
}

impl Worker<Host> {
    /// See `Host::lend`.
    #[inline]
    pub fn lend(&self, registration: &Registration) -> Option<Loan> {
        self.net.lend(&registration.pins)
    }

    /// Takes in what the worker has sent to itself, and says whether there was any.
    #[inline]
    pub fn take_own_messages(&mut self) -> bool {
        let any = self.net.poll_loopback(&mut self.agenda.notices);
        if any {
            self.agenda.next_turn();
            self.work();
        }
        any
    }

    /// Whether `skip_quiet_turn` will do, until any other method is called.
    pub fn is_quiet(&self) -> bool {
        !self.has_work() && !self.sleep.is_held() && self.net.is_quiet()
    }

    /// As `skip_idle_turn`, with a third of the checks.
    #[inline(always)]
    pub fn skip_quiet_turn(&mut self) -> bool {
        let is_idle = self.net.skip_quiet_poll();
        if is_idle {
            self.fast.lookout.wait();
        }
        is_idle
    }

    /// Stands in for a progress call that would find nothing, if this is one. It calls nothing.
    #[inline(always)]
    pub fn skip_idle_turn(&mut self) -> bool {
        let is_idle = !self.has_work()
            && !self.sleep.is_held()
            && self
                .net
                .skip_idle_poll(self.fast.follower.as_ref(), self.agenda.turn_mut());
        if is_idle {
            self.fast.lookout.wait();
        }
        is_idle
    }
}

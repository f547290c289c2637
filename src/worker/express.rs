//! Short messages over shared memory, with every check done beforehand.
//!
//! The general paths grant these shortcuts when they find a link with nothing pending, and anything
//! that could change that takes them back. When one declines, nothing has happened.

use super::{Completion, Envelope, Receive, Ticket, Token, Worker};
use crate::endpoint::{ChannelId, EndpointId, LinkId};
use crate::proto::Protocol;
use crate::proto::wire::{self, AmWord};

use crate::sys::span::{self, Dst, Src};
use crate::transport::shm::{Express, Follower, Loan};
use crate::transport::{Conn, Host, Kind, Network};

/// The most messages that receives take from a ring before the next progress call.
const BACKLOG: u32 = 512;
/// The most of a message that is fetched before its receive is found.
const READ_AHEAD: usize = 1 << 10;

/// A receive that has succeeded. Unlike a `Completion`, it passes in registers.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    pub token: Token,
    pub tag: u64,
    pub length: usize,
}

/// The link that was read last, if it is shared memory and stands between two frames.
pub(super) struct Favourite {
    pub follower: Follower,
    pub link: LinkId,
    pub channel: ChannelId,
}

/// A frame that is one record of a ring.
pub(super) struct Frame<'a> {
    rings: &'a Express,
    pub word: u64,
    /// With any further words of its header.
    pub body: Src<'a>,
}

impl Frame<'_> {
    /// Its body must not be read again.
    #[inline(always)]
    pub fn consume(self, proto: &Protocol) {
        self.rings.consume(self.count(proto));
    }

    /// Consumes it, but keeps all of it readable.
    #[inline(always)]
    pub fn lend(self, proto: &Protocol) -> Loan {
        Loan::new(self.rings, self.count(proto))
    }

    #[inline(always)]
    fn count(&self, proto: &Protocol) -> usize {
        let len = wire::SHORT + self.body.len();
        proto.stats.received(Kind::Shm, len);
        len
    }
}

impl<N: Network> Worker<N> {
    /// The rings that this endpoint has just been using, and the head of a frame for them.
    #[inline(always)]
    fn express_way(
        &self,
        id: EndpointId,
        envelope: Envelope<'_>,
        len: usize,
    ) -> Option<(&Express, [u8; wire::SHORT])> {
        let rings = self.proto.endpoints.get(id)?.express.as_ref()?;
        Some((rings, envelope.plain_head(len)?))
    }

    /// Writes a short message to them.
    #[inline(always)]
    pub fn send_express(&mut self, id: EndpointId, envelope: Envelope<'_>, data: Src<'_>) -> bool {
        let len = data.len().wrapping_add(envelope.trailer().len());
        let Some((rings, head)) = self.express_way(id, envelope, len) else {
            return false;
        };
        let written = rings.try_write(head, [data, envelope.trailer()]);
        if written {
            self.proto.stats.sent(Kind::Shm, envelope.counts_as(), len);
        }
        written
    }

    /// The same, for one cache line with no header, in half the instructions.
    #[inline(always)]
    pub fn send_short(&mut self, id: EndpointId, envelope: Envelope<'_>, data: Src<'_>) -> bool {
        if data.len() > Express::SHORT || !envelope.trailer().is_empty() {
            return false;
        }
        let Some((rings, head)) = self.express_way(id, envelope, data.len()) else {
            return false;
        };
        rings.try_write_short(
            head,
            data,
            #[inline(always)]
            || {
                self.proto
                    .stats
                    .sent(Kind::Shm, envelope.counts_as(), data.len())
            },
        )
    }

    /// As `send_express`, for `len` bytes in several parts.
    pub fn gather_express(
        &mut self,
        id: EndpointId,
        envelope: Envelope<'_>,
        parts: &[Dst<'_>],
        len: usize,
    ) -> bool {
        let len = len.saturating_add(envelope.trailer().len());
        let written = self
            .express_way(id, envelope, len)
            .is_some_and(|(rings, head)| rings.try_gather(head, parts, len, envelope.trailer()));
        if written {
            self.proto.stats.sent(Kind::Shm, envelope.counts_as(), len);
        }
        written
    }

    /// Writes a short message to shared memory if nothing is in its way, and opens the express way.
    #[inline(always)]
    pub fn try_send(&mut self, id: EndpointId, envelope: Envelope<'_>, data: Src<'_>) -> bool {
        self.send_express(id, envelope, data) || self.open_express(id, envelope, data)
    }

    #[inline(never)]
    fn open_express(&mut self, id: EndpointId, envelope: Envelope<'_>, data: Src<'_>) -> bool {
        let Some(channel) = self
            .open_channel(id)
            .and_then(|id| self.proto.channels.get_mut(id))
        else {
            return false;
        };
        let Some(Conn::Shm(conn)) = self
            .wires
            .get_mut(channel.main.link)
            .and_then(|wire| wire.link.express())
        else {
            return false;
        };
        let (limit, len) = (
            self.limits.eager[0].unwrap_or(usize::MAX),
            data.len().wrapping_add(envelope.trailer().len()),
        );
        let Some(head) = envelope
            .plain_head(len)
            .filter(|_| channel.is_clear() && data.len() <= limit)
        else {
            return false;
        };
        if !conn.try_write(head, [data, envelope.trailer()]) {
            return false;
        }
        channel.posted += 1;
        self.proto.stats.sent(Kind::Shm, envelope.counts_as(), len);
        // Express sends are not counted in `posted`, which a probe compares.
        if limit >= Express::LIMIT && !channel.is_probing() {
            self.proto.endpoints[id].express = Some(conn.rings().clone());
        }
        true
    }

    /// How many messages the `express_` methods may take in place of this progress call.
    #[inline(always)]
    pub fn express_quota(&mut self) -> u32 {
        let Some(favourite) = &mut self.favourite else {
            return 0;
        };
        let quota = favourite.follower.quota(self.turn, READ_AHEAD);
        if quota > 0 {
            (self.armed, self.backlog) = (false, 0);
            self.net.note_traffic();
        }
        quota
    }

    /// The `express_` methods have taken `count` messages of a stream.
    ///
    /// If messages have outrun their receives, they wait in the ring, where later receives find them
    /// as they would unexpected ones, with one copy fewer. Only then may a receive look there, since
    /// a program that never has unexpected messages may count on getting a request.
    #[inline(always)]
    pub fn end_express(&mut self, count: u32) {
        if let Some(favourite) = &mut self.favourite
            && favourite.follower.end_batch(count)
            && !self.proto.has_receives()
            && !self.proto.has_unexpected()
        {
            self.backlog = BACKLOG;
        }
    }

    /// Whether a receive might find its message waiting.
    #[inline(always)]
    pub fn has_messages(&self) -> bool {
        self.backlog > 0 || self.proto.has_unexpected()
    }

    /// As `receive`, when no unexpected message waits.
    #[inline(always)]
    pub fn post(&mut self, tag: u64, mask: u64, receive: Receive) -> Ticket {
        debug_assert!(!self.proto.has_unexpected());
        self.proto.post(tag, mask, receive)
    }

    /// The favourite link's next frame, if it is of this kind, has no flags, is one record and has a
    /// body of at most `longest` bytes.
    #[inline(always)]
    pub(super) fn plain_frame<'a>(
        favourite: &'a Option<Favourite>,
        proto: &Protocol,
        kind: wire::Kind,
        longest: usize,
    ) -> Option<Frame<'a>> {
        let rings = &favourite.as_ref()?.follower.rings;
        let record = rings.record(longest.saturating_add(wire::SHORT))?;
        let (front, word) = wire::split_short(record.first()?);
        let body = record.skip(wire::SHORT);
        let len = record.len().checked_sub(kind.header_len())?;
        if front != wire::plain_front(kind, len) || !proto.events.is_empty() {
            return None;
        }
        Some(Frame { rings, word, body })
    }

    /// The kind of that frame, whatever its form.
    #[inline(always)]
    pub fn express_kind(&self) -> Option<wire::Kind> {
        let rings = &self.favourite.as_ref()?.follower.rings;
        let [kind] = rings.record(usize::MAX)?.first()?;
        wire::Kind::from_byte(kind)
    }

    /// Completes the oldest receive from the favourite link, if its message is next there.
    #[inline(always)]
    pub fn express_tag(&mut self) -> Option<Received> {
        let frame = Self::plain_frame(&self.favourite, &self.proto, wire::Kind::Tag, usize::MAX)?;
        let (tag, data) = (frame.word, frame.body);
        let (token, length) = (self.proto.express_tag(tag, data)?, data.len());
        frame.consume(&self.proto);
        Some(Received { token, tag, length })
    }

    /// The same for any other receive. If it takes pieces, the message is lent for the caller to
    /// unpack. With `may_keep`, messages that no receive matches are kept on the way.
    #[inline(always)]
    pub fn express_other(
        &mut self,
        may_keep: bool,
        count: &mut u32,
        quota: u32,
    ) -> Option<(Receive, Completion, Option<Loan>)> {
        while *count < quota {
            let frame =
                Self::plain_frame(&self.favourite, &self.proto, wire::Kind::Tag, usize::MAX)?;
            let (tag, data) = (frame.word, frame.body);
            if let Some(receive) = self.proto.take_receive(tag) {
                *count += 1;
                let packed = if receive.sink.fill(data) {
                    frame.consume(&self.proto);
                    None
                } else {
                    Some(frame.lend(&self.proto).after(wire::SHORT))
                };
                return Some((receive, receive.sink.completion(tag, data.len()), packed));
            }
            let copy = may_keep.then(|| self.proto.pool.copy_of(data))??;
            *count += 1;
            frame.consume(&self.proto);
            self.proto.keep(self.favourite.as_ref()?.channel, tag, copy);
            self.settle();
        }
        None
    }

    /// Receives the oldest message that waits, if it is the one for this receive and needs no
    /// answer. Returns its tag and length.
    #[inline(always)]
    pub fn receive_at_once(&mut self, tag: u64, mask: u64, into: Dst<'_>) -> Option<(u64, usize)> {
        if self.proto.has_unexpected() {
            let received = self.proto.express_unexpected(tag, mask, into)?;
            self.settle();
            return Some(received);
        }
        let allowance = std::mem::take(&mut self.backlog).checked_sub(1)?;
        let frame = Self::plain_frame(&self.favourite, &self.proto, wire::Kind::Tag, usize::MAX)?;
        let (found, data) = (frame.word, frame.body);
        if (found ^ tag) & mask != 0 || data.len() > into.len() {
            return None;
        }
        self.backlog = allowance;
        let length = into.copy_from(data);
        frame.consume(&self.proto);
        Some((found, length))
    }

    /// The same for a short one that is still in its ring. It calls nothing until its very end.
    #[inline(always)]
    pub fn receive_short(
        &mut self,
        tag: u64,
        mask: u64,
        into: Dst<'_>,
        on_success: impl FnOnce(u64, usize),
    ) -> bool {
        let Some(allowance) = self.backlog.checked_sub(1) else {
            return false;
        };
        debug_assert!(!self.proto.has_unexpected() && !self.proto.has_receives());
        let frame = Self::plain_frame(
            &self.favourite,
            &self.proto,
            wire::Kind::Tag,
            into.len().min(span::SHORT),
        );
        let Some(frame) = frame.filter(|it| (it.word ^ tag) & mask == 0) else {
            return false;
        };
        self.backlog = allowance;
        on_success(frame.word, frame.body.len());
        into.take(frame.body.len()).copy_short_from(frame.body);
        frame.consume(&self.proto);
        true
    }

    /// Copies the favourite link's next message to `into`, if it is an active one that fits and wants
    /// no way back. Returns its length, with its header, which comes last.
    #[inline(always)]
    pub fn express_message(&mut self, into: Dst<'_>) -> Option<(AmWord, usize)> {
        let frame = Self::plain_frame(&self.favourite, &self.proto, wire::Kind::Am, usize::MAX)?;
        let (word, body) = (frame.word, frame.body);
        let (word, len) = (AmWord::unpack(word), body.len());
        if len > into.len() || usize::from(word.header_len) > len {
            return None;
        }
        into.copy_from(body);
        frame.consume(&self.proto);
        Some((word, len))
    }

    /// Gives the favourite link's next stream bytes to the receive that waits for them.
    #[inline(always)]
    pub fn express_stream(&mut self) -> Option<Received> {
        let frame =
            Self::plain_frame(&self.favourite, &self.proto, wire::Kind::Stream, usize::MAX)?;
        let data = frame.body;
        let token = self
            .proto
            .express_stream(self.favourite.as_ref()?.channel, data)?;
        frame.consume(&self.proto);
        Some(Received {
            token,
            tag: 0,
            length: data.len(),
        })
    }
}

impl Worker<Host> {
    /// Takes in what the worker has sent to itself, and says whether there was any.
    #[inline]
    pub fn take_own_messages(&mut self) -> bool {
        let any = self.net.poll_loopback(&mut self.notices);
        if any {
            self.turn = self.turn.wrapping_add(1);
            self.work();
        }
        any
    }

    /// Whether `skip_quiet_turn` will do, until any other method is called.
    pub fn is_quiet(&self) -> bool {
        !self.has_work() && self.net.is_quiet()
    }

    /// As `skip_idle_turn`, with a third of the checks.
    #[inline(always)]
    pub fn skip_quiet_turn(&mut self) -> bool {
        self.net.skip_quiet_poll()
    }

    /// Stands in for a progress call that would find nothing, if this is one. It calls nothing.
    #[inline(always)]
    pub fn skip_idle_turn(&mut self) -> bool {
        if self.has_work() {
            return false;
        }
        let follower = self.favourite.as_ref().map(|it| &it.follower);
        self.net.skip_idle_poll(follower, &mut self.turn)
    }
}

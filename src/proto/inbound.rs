//! Incoming messages that are not whole yet: eager ones in mid-frame, and offers.
//!
//! Bytes go straight to the receive's buffer if there is one. Otherwise they are staged on the heap,
//! as are those that a closing sender pushes while a pull may still write to that buffer.

use super::wire::{self, Header, Kind};
use super::{ActiveMessage, Completion, Event, Protocol, Token};
use crate::endpoint::ChannelId;
use crate::error::{Error, Result};
use crate::sys::heap::Buf;
use crate::sys::span::{Dst, Src};

/// The most in one `Event::Unpack` of a message that is streaming in.
const UNPACKED_PIECE: usize = 32 << 10;

slotmap::new_key_type! {
    pub struct InboundId;
}

/// Where a received message goes.
#[derive(Clone, Copy, Debug)]
pub enum Sink {
    Buffer(Dst<'static>),
    /// These buffers in turn, which hold this many bytes.
    Scatter(&'static [Dst<'static>], usize),
    /// Up to this many bytes, in order, through `Event::Unpack`.
    Pieces(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Receive {
    pub token: Token,
    pub sink: Sink,
}

impl Sink {
    #[inline]
    pub fn capacity(self) -> usize {
        match self {
            Self::Buffer(buffer) => buffer.len(),
            Self::Scatter(_, capacity) | Self::Pieces(capacity) => capacity,
        }
    }

    /// Copies as much of a message's start as fits. False for a sink that only takes events.
    #[inline(always)]
    pub fn fill(self, data: Src<'_>) -> bool {
        match self {
            Self::Buffer(buffer) => _ = buffer.copy_from(data),
            Self::Scatter(parts, _) => {
                _ = parts
                    .iter()
                    .fold(data, |rest, part| rest.skip(part.copy_from(rest)))
            }
            Self::Pieces(_) => return false,
        }
        true
    }

    #[inline]
    pub fn completion(self, tag: u64, length: usize) -> Completion {
        let result = if length <= self.capacity() {
            Ok(())
        } else {
            Err(Error::Truncated)
        };
        Completion {
            result,
            tag,
            length,
        }
    }
}

pub(super) struct Inbound {
    channel: ChannelId,
    /// The sender's number for it; zero if it is not offered.
    offer: u64,
    tag: u64,
    length: usize,
    arrived: usize,
    /// How the sender lets it be pulled.
    exposures: Option<Buf>,
    receive: Option<Receive>,
    staged: Option<Buf>,
    /// For `Sink::Pieces`: the piece being filled, and how far.
    piece: Option<(Buf, usize)>,
    /// For `Sink::Scatter`: the part being filled, and the offset at which it starts.
    cursor: (usize, usize),
    /// Pulls under way, and whether one has failed.
    pulls: usize,
    pull_failed: bool,
    striped: bool,
    /// Its channel ended before all of it came.
    failure: Option<Error>,
}

impl Inbound {
    fn is_whole(&self) -> bool {
        self.arrived == self.length && (self.staged.is_some() || self.receive.is_some())
    }
}

impl Protocol {
    pub(super) fn add_inbound(
        &mut self,
        channel: ChannelId,
        offer: u64,
        tag: u64,
        length: usize,
        exposures: Option<Buf>,
    ) -> Result<InboundId> {
        let std::collections::hash_map::Entry::Vacant(place) =
            self.channels[channel].inbound.entry(offer)
        else {
            return Err(Error::Io);
        };
        Ok(*place.insert(self.inbound.insert(Inbound {
            channel,
            offer,
            tag,
            length,
            arrived: 0,
            exposures,
            receive: None,
            staged: None,
            piece: None,
            cursor: (0, 0),
            pulls: 0,
            pull_failed: false,
            striped: false,
            failure: None,
        })))
    }

    fn remove_inbound(&mut self, id: InboundId) -> Option<Inbound> {
        let inbound = self.inbound.remove(id)?;
        if let Some(channel) = self.channels.get_mut(inbound.channel)
            && channel.inbound.get(&inbound.offer) == Some(&id)
        {
            channel.inbound.remove(&inbound.offer);
        }
        Some(inbound)
    }

    /// Gives a whole message to a receive.
    #[inline]
    pub(super) fn hand_over(&mut self, receive: Receive, tag: u64, mut data: Buf) -> Completion {
        let completion = receive.sink.completion(tag, data.len());
        if receive.sink.fill(data.src()) {
            self.pool.put(data);
        } else {
            data.truncate(receive.sink.capacity());
            self.events.push_back(Event::Unpack {
                token: receive.token,
                offset: 0,
                data,
            });
        }
        completion
    }

    /// Drops a message that nobody wants. Its sender completes with `verdict`.
    pub fn decline(&mut self, id: InboundId, verdict: Result) {
        if let Some(Inbound {
            channel,
            offer: offer @ 1..,
            ..
        }) = self.remove_inbound(id)
        {
            self.say(
                channel,
                Header::new(Kind::Taken, [offer]).with_status(verdict),
            );
        }
    }

    /// Gives a message its receive, which completes through an event.
    pub fn claim(&mut self, id: InboundId, receive: Receive) {
        let Some(inbound) = self
            .inbound
            .get_mut(id)
            .filter(|inbound| inbound.receive.is_none())
        else {
            return self.complete(receive.token, Err(Error::InvalidParam));
        };
        let (channel, offer) = (inbound.channel, inbound.offer);
        let completion = receive.sink.completion(inbound.tag, inbound.length);
        if offer != 0 && (completion.result.is_err() || inbound.length == 0) {
            self.events
                .push_back(Event::Done(receive.token, completion));
            return self.decline(id, Ok(()));
        }
        inbound.receive = Some(receive);
        match (receive.sink, inbound.staged.as_ref(), inbound.failure) {
            (sink @ (Sink::Buffer(_) | Sink::Scatter(..)), Some(staged), None)
                if inbound.arrived < inbound.length =>
            {
                sink.fill(staged.src().take(inbound.arrived));
                self.pool.put(inbound.staged.take().expect("matched above"));
            }
            (Sink::Buffer(_), None, None) if inbound.exposures.is_some() => {
                // Counts as a pull until the worker has started the real ones.
                inbound.pulls = 1;
                self.touch(channel)
                    .expect("it has not failed")
                    .pulls
                    .push(id);
            }
            (_, None, None) if offer != 0 => self.fetch(id),
            _ => {}
        }
        self.settle_inbound(id);
    }

    fn fetch(&mut self, id: InboundId) {
        let Inbound {
            channel,
            offer,
            receive,
            ..
        } = self.inbound[id];
        let in_order = !matches!(
            receive,
            Some(Receive {
                sink: Sink::Buffer(_),
                ..
            })
        );
        self.say(
            channel,
            Header::new(Kind::Fetch, [offer]).with_flags(wire::IN_ORDER * u16::from(in_order)),
        );
    }

    /// Where to pull a message to, and the sender's exposures. Call `pull_ended` once when its
    /// pulls have been started, and once for each that `pull_started` counted.
    pub fn plan_pull(&mut self, id: InboundId) -> Option<(Dst<'static>, Buf)> {
        let inbound = self.inbound.get_mut(id)?;
        let Some(Receive {
            sink: Sink::Buffer(buffer),
            ..
        }) = inbound.receive
        else {
            return None;
        };
        Some((buffer.take(inbound.length), inbound.exposures.take()?))
    }

    pub fn pull_started(&mut self, id: InboundId) {
        self.inbound[id].pulls += 1;
    }

    pub fn pull_ended(&mut self, id: InboundId, succeeded: bool) {
        let Some(inbound) = self.inbound.get_mut(id) else {
            return;
        };
        inbound.pulls -= 1;
        inbound.pull_failed |= !succeeded;
        if inbound.pulls > 0 {
            return;
        }
        if !inbound.pull_failed {
            let (
                Inbound {
                    channel,
                    tag,
                    length,
                    ..
                },
                receive,
            ) = (&*inbound, inbound.receive.expect("it was pulled"));
            self.events.push_back(Event::Done(
                receive.token,
                receive.sink.completion(*tag, *length),
            ));
            if let Some(channel) = self.channels.get(*channel) {
                self.stats.received(channel.kind, *length);
            }
            return self.decline(id, Ok(()));
        }
        if inbound.staged.is_none() {
            self.fetch(id);
        }
        self.settle_inbound(id);
    }

    /// Checks a `Data` frame, and returns its message unless that is no longer wanted.
    pub(super) fn begin_data(
        &mut self,
        channel: ChannelId,
        header: &Header,
    ) -> Result<Option<InboundId>> {
        let [offer, offset, ..] = header.words;
        let Some(&id) = self.channels[channel]
            .inbound
            .get(&offer)
            .filter(|_| offer != 0)
        else {
            return Ok(None);
        };
        let inbound = &mut self.inbound[id];
        let (length, end) = (
            header.length as usize,
            offset.saturating_add(header.length.into()),
        );
        inbound.striped = header.flags & wire::STRIPED != 0;
        let takes_any_order = matches!(
            inbound.receive,
            Some(Receive {
                sink: Sink::Buffer(_),
                ..
            })
        ) && inbound.staged.is_none();
        let in_place = if inbound.striped {
            takes_any_order && inbound.pulls == 0
        } else {
            offset == inbound.arrived as u64
        };
        if !in_place || end > inbound.length as u64 || length > inbound.length - inbound.arrived {
            return Err(Error::Io);
        }
        self.stage_if_needed(id)?;
        Ok(Some(id))
    }

    /// Counts the next `len` bytes of an offered message as unpacked, if its receive takes pieces and
    /// has had all before them. Returns its token, and its completion after the last.
    pub fn express_piece(
        &mut self,
        channel: ChannelId,
        offer: u64,
        offset: usize,
        len: usize,
    ) -> Option<(Token, Option<Completion>)> {
        let id = *self.channels.get(channel)?.inbound.get(&offer)?;
        let inbound = &mut self.inbound[id];
        let Receive { token, sink } = inbound.receive?;
        let is_next = offer != 0
            && matches!(sink, Sink::Pieces(_))
            && inbound.staged.is_none()
            && offset == inbound.arrived
            && len <= inbound.length - offset;
        if !is_next {
            return None;
        }
        inbound.arrived += len;
        let is_last = inbound.arrived == inbound.length;
        let ended = is_last.then(|| self.remove_inbound(id)).flatten();
        Some((token, ended.map(|it| sink.completion(it.tag, it.length))))
    }

    pub(super) fn stage_if_needed(&mut self, id: InboundId) -> Result {
        let inbound = &mut self.inbound[id];
        if inbound.staged.is_none() && (inbound.receive.is_none() || inbound.pulls > 0) {
            inbound.staged = Some(self.pool.get(inbound.length).ok_or(Error::NoMemory)?);
        }
        Ok(())
    }

    /// Where the bytes from `offset` go; empty if they are to be dropped. A piece ends with its
    /// frame, `coming` bytes on, since a packer may cut only between elements and its unpacker
    /// expects the same.
    pub(super) fn inbound_window(
        &mut self,
        id: InboundId,
        offset: usize,
        coming: usize,
    ) -> Result<Dst<'_>> {
        let Some(inbound) = self.inbound.get_mut(id) else {
            return Ok(Dst::EMPTY);
        };
        Ok(match (&inbound.staged, inbound.receive.map(|it| it.sink)) {
            (Some(staged), _) => staged.dst().skip(offset),
            (None, Some(Sink::Buffer(buffer))) => buffer.skip(offset),
            (None, Some(Sink::Scatter(parts, _))) => {
                let (index, start) = &mut inbound.cursor;
                while let Some(part) = parts
                    .get(*index)
                    .filter(|part| offset - *start >= part.len())
                {
                    (*index, *start) = (*index + 1, *start + part.len());
                }
                parts
                    .get(*index)
                    .map_or(Dst::EMPTY, |part| part.skip(offset - *start))
            }
            (None, Some(Sink::Pieces(capacity))) if offset < capacity => {
                let len = (capacity - offset).min(coming).min(UNPACKED_PIECE);
                let (piece, filled) = match &mut inbound.piece {
                    Some(piece) => piece,
                    none => none.insert((self.pool.get(len).ok_or(Error::NoMemory)?, 0)),
                };
                piece.dst().skip(*filled)
            }
            _ => Dst::EMPTY,
        })
    }

    pub(super) fn inbound_advance(&mut self, id: InboundId, count: usize) {
        let Some(inbound) = self.inbound.get_mut(id) else {
            return;
        };
        inbound.arrived = (inbound.arrived + count).min(inbound.length);
        if let (Some((_, filled)), Some(receive)) = (&mut inbound.piece, inbound.receive) {
            *filled += count;
            if let Some((data, _)) = inbound
                .piece
                .take_if(|(piece, filled)| *filled == piece.len())
            {
                let offset = inbound.arrived - data.len();
                self.events.push_back(Event::Unpack {
                    token: receive.token,
                    offset,
                    data,
                });
            }
        }
        if inbound.arrived == inbound.length {
            if inbound.offer == 0
                && let Some(channel) = self.channels.get_mut(inbound.channel)
            {
                channel.inbound.remove(&0);
            }
            self.settle_inbound(id);
        }
    }

    /// Completes the receive of a message that is whole, or never will be.
    fn settle_inbound(&mut self, id: InboundId) {
        let Some(inbound) = self.inbound.get(id) else {
            return;
        };
        let Some(receive) = inbound.receive.filter(|_| inbound.pulls == 0) else {
            return;
        };
        if !inbound.is_whole() && inbound.failure.is_none() {
            return;
        }
        let inbound = self.remove_inbound(id).expect("found above");
        let (tag, length) = (inbound.tag, inbound.length);
        let completion = match (inbound.is_whole(), inbound.staged) {
            (true, Some(staged)) => self.hand_over(receive, tag, staged),
            (true, None) => receive.sink.completion(tag, length),
            (false, _) => Completion {
                result: inbound.failure.map_or(Ok(()), Err),
                tag,
                length,
            },
        };
        self.events
            .push_back(Event::Done(receive.token, completion));
        if inbound.striped {
            self.say(inbound.channel, Header::new(Kind::Taken, [inbound.offer]));
        }
    }

    /// No more of this message will come.
    pub(super) fn abandon_inbound(&mut self, id: InboundId, error: Error) {
        if let Some(inbound) = self.inbound.get_mut(id) {
            inbound.failure = Some(error);
            inbound.staged.take_if(|_| inbound.arrived < inbound.length);
            self.settle_inbound(id);
        }
    }

    /// Hands an active message to the program. `bytes` end with its header.
    #[inline]
    pub(super) fn announce(
        &mut self,
        channel: ChannelId,
        header: &Header,
        bytes: Buf,
        offered: Option<(InboundId, usize)>,
    ) -> Result {
        let wire::AmWord { id, header_len } = wire::AmWord::unpack(header.words[0]);
        if usize::from(header_len) > bytes.len() {
            return Err(Error::Io);
        }
        let reply = (header.flags & wire::REPLY != 0).then(|| self.way_back(channel));
        let whole = header.flags & wire::WHOLE != 0;
        self.events.push_back(Event::Message(ActiveMessage {
            id,
            header_len,
            whole,
            bytes,
            offered,
            reply,
        }));
        Ok(())
    }
}

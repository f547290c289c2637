//! Matching tagged messages with their receives.

use slotmap::SlotMap;

use super::{Effects, Receive, Sink, TransferId, Transfers, Via};
use crate::endpoint::{PeerId, RecvId};
use crate::error::{Error, Result};
use crate::proto::credit::OVERHEAD;
use crate::proto::matching::{Posted, Unexpected};
use crate::proto::wire::Kind;
use crate::proto::{Completion, Event, Started, Ticket, Token};
use crate::sys::heap::Buf;
use crate::sys::span::{Dst, Src};
use crate::transport::frame::Header;

slotmap::new_key_type! {
    /// A message that a probe has taken out of matching.
    pub struct MessageId;
}

#[derive(Clone, Copy, Debug)]
pub struct Probed {
    pub tag: u64,
    pub length: usize,
    /// All of it is here.
    pub is_whole: bool,
    /// If the probe removed the message.
    pub message: Option<MessageId>,
}

/// A message that waits for its receive.
struct Arrival {
    peer: PeerId,
    content: Content,
}

enum Content {
    /// With the offer of a synchronous send, which is answered when the message is matched.
    Whole(Buf, Option<(RecvId, u64)>),
    /// With its length.
    Coming(TransferId, usize),
}

impl Arrival {
    /// What its sender paid for it, and the memory that it takes.
    #[inline(always)]
    fn charge(&self) -> (usize, usize) {
        match &self.content {
            Content::Whole(data, _) => (
                OVERHEAD + data.len(),
                OVERHEAD + Buf::capacity_for(data.len()),
            ),
            Content::Coming(..) => (OVERHEAD, 2 * OVERHEAD),
        }
    }

    #[inline(always)]
    fn release(&self, effects: &mut Effects) {
        let (cost, memory) = self.charge();
        effects.backlog.release(self.peer, cost, memory);
    }
}

impl Content {
    /// Returns the receive's completion, unless that comes as an event.
    fn deliver(
        self,
        tag: u64,
        receive: Receive,
        transfers: &mut Transfers,
        effects: &mut Effects,
    ) -> Option<Completion> {
        match self {
            Self::Whole(data, sync) => {
                if let Some((channel, offer)) = sync {
                    effects.answer(channel, Header::new(Kind::Ats, [offer]));
                }
                let completion = receive.deliver(tag, data, effects);
                if !receive.sink.is_filled_later() {
                    return Some(completion);
                }
                effects.events.push(Event::Done(receive.token, completion));
            }
            Self::Coming(id, _) => transfers.claim(id, receive, effects),
        }
        None
    }
}

#[derive(Default)]
pub struct Tags {
    posted: Posted<Receive>,
    unexpected: Unexpected<Arrival>,
    probed: SlotMap<MessageId, (u64, Arrival)>,
}

impl Tags {
    #[inline(always)]
    pub fn has_unexpected(&self) -> bool {
        !self.unexpected.is_empty()
    }

    #[inline(always)]
    pub fn has_receives(&self) -> bool {
        !self.posted.is_empty()
    }

    /// Completes at once if a whole message waits and the sink is a buffer.
    #[inline(always)]
    pub fn receive(
        &mut self,
        tag: u64,
        mask: u64,
        receive: Receive,
        transfers: &mut Transfers,
        effects: &mut Effects,
    ) -> Started {
        let Some(place) = self.unexpected.find(tag, mask) else {
            return Started::Pending(self.post(tag, mask, receive));
        };
        consume(self.unexpected.remove(place), receive, transfers, effects)
    }

    /// Queues a receive that no waiting message matches.
    #[inline(always)]
    pub fn post(&mut self, tag: u64, mask: u64, receive: Receive) -> Ticket {
        Ticket::Posted {
            tag,
            mask,
            sequence: self.posted.push(tag, mask, receive),
        }
    }

    /// Copies out the oldest unexpected message, if it matches, is whole and fits.
    #[inline(always)]
    pub fn take_oldest(
        &mut self,
        tag: u64,
        mask: u64,
        into: Dst<'_>,
        effects: &mut Effects,
    ) -> Option<(u64, usize)> {
        let is_plain = |it: &Arrival| matches!(&it.content, Content::Whole(data, None) if data.len() <= into.len());
        let (tag, arrival) = self.unexpected.take_first(tag, mask, is_plain)?;
        arrival.release(effects);
        let Content::Whole(data, _) = arrival.content else {
            unreachable!("it was checked")
        };
        let len = into.copy_from(data.src());
        effects.pool.put(data);
        Some((tag, len))
    }

    pub fn probe(&mut self, tag: u64, mask: u64, remove: bool) -> Option<Probed> {
        let place = self.unexpected.find(tag, mask)?;
        let (tag, arrival) = self.unexpected.get(place);
        let (length, is_whole) = match &arrival.content {
            Content::Whole(data, _) => (data.len(), true),
            Content::Coming(_, length) => (*length, false),
        };
        Some(Probed {
            tag: *tag,
            length,
            is_whole,
            message: remove.then(|| self.probed.insert(self.unexpected.remove(place))),
        })
    }

    pub fn receive_probed(
        &mut self,
        id: MessageId,
        receive: Receive,
        transfers: &mut Transfers,
        effects: &mut Effects,
    ) -> Started {
        let Some(message) = self.probed.remove(id) else {
            log::error!("the message was not removed by a probe, or has been received already");
            return Err(Error::InvalidParam).into();
        };
        consume(message, receive, transfers, effects)
    }

    /// Takes out a posted receive.
    pub fn cancel(&mut self, tag: u64, mask: u64, sequence: u64) -> Option<Token> {
        Some(self.posted.remove(tag, mask, sequence)?.token)
    }

    /// Takes out every posted receive, with no completion.
    pub fn drain_receives(&mut self) -> impl Iterator<Item = Token> {
        self.posted.drain().map(|receive| receive.token)
    }

    /// Gives a whole message to the oldest receive, if that is the one for it and is a buffer.
    #[inline(always)]
    pub fn fill_oldest(&mut self, tag: u64, data: Src<'_>) -> Option<Token> {
        let (token, buffer) = self.posted.take_first(
            tag,
            #[inline(always)]
            |receive| match receive.sink {
                Sink::Buffer(buffer) if data.len() <= buffer.len() => Some((receive.token, buffer)),
                _ => None,
            },
        )?;
        buffer.copy_from(data);
        Some(token)
    }

    /// Whether `fill_oldest` would take a message of `len` bytes.
    #[inline]
    pub fn fits_oldest(&self, tag: u64, len: usize) -> bool {
        let sink = self.posted.first(tag).map(|receive| &receive.sink);
        matches!(sink, Some(Sink::Buffer(buffer)) if len <= buffer.len())
    }

    /// As `fill_oldest`, for a message of `len` bytes that `fill` copies. If that fails, the receive
    /// stays.
    #[inline]
    pub fn fill_oldest_with(
        &mut self,
        tag: u64,
        len: usize,
        fill: impl FnOnce(Dst<'_>) -> bool,
    ) -> Option<Token> {
        self.posted.take_first(tag, |receive| match receive.sink {
            Sink::Buffer(buffer) => fill(buffer.range(0, len)?).then_some(receive.token),
            _ => None,
        })
    }

    /// Removes the oldest receive that matches.
    #[inline(always)]
    pub fn take_receive(&mut self, tag: u64) -> Option<Receive> {
        self.posted.take(tag)
    }

    /// Keeps a copy of a whole message that no receive matches.
    #[inline]
    pub fn keep(&mut self, peer: PeerId, tag: u64, data: Src<'_>, effects: &mut Effects) -> Result {
        let data = effects.pool.copy_of(data).ok_or(Error::NoMemory)?;
        self.store(peer, tag, Content::Whole(data, None), effects);
        Ok(())
    }

    #[inline(always)]
    fn store(&mut self, peer: PeerId, tag: u64, content: Content, effects: &mut Effects) {
        let arrival = Arrival { peer, content };
        let (cost, memory) = arrival.charge();
        effects.backlog.store(peer, cost, memory);
        self.unexpected.push(tag, arrival);
    }

    /// Takes a `TagSync` frame.
    pub fn handle_sync(
        &mut self,
        via: Via,
        header: &Header,
        data: Buf,
        transfers: &mut Transfers,
        effects: &mut Effects,
    ) {
        let content = Content::Whole(data, Some((via.channel, header.words[1])));
        self.arrive(via.peer, header.words[0], content, transfers, effects);
    }

    /// Matches a message whose data is still to come.
    pub fn handle_transfer(
        &mut self,
        peer: PeerId,
        tag: u64,
        (id, length): (TransferId, usize),
        transfers: &mut Transfers,
        effects: &mut Effects,
    ) {
        self.arrive(peer, tag, Content::Coming(id, length), transfers, effects);
    }

    #[inline]
    fn arrive(
        &mut self,
        peer: PeerId,
        tag: u64,
        content: Content,
        transfers: &mut Transfers,
        effects: &mut Effects,
    ) {
        let Some(receive) = self.posted.take(tag) else {
            return self.store(peer, tag, content, effects);
        };
        if let Some(completion) = content.deliver(tag, receive, transfers, effects) {
            effects.events.push(Event::Done(receive.token, completion));
        }
    }
}

/// A message that was not here whole completes through an event, even if it is pulled at once:
/// programs learn its length only from their callback.
fn consume(
    (tag, arrival): (u64, Arrival),
    receive: Receive,
    transfers: &mut Transfers,
    effects: &mut Effects,
) -> Started {
    arrival.release(effects);
    let completion = arrival.content.deliver(tag, receive, transfers, effects);
    completion.map_or(Started::Pending(Ticket::Committed), Started::Done)
}

//! Receiving tagged messages, and bounding those that wait.

use slotmap::SlotMap;

use super::matching::{Posted, Unexpected};
use super::wire::{Header, Kind};
use super::{Completion, Event, InboundId, Protocol, Receive, Sink, Started, Ticket, Token};
use crate::endpoint::ChannelId;
use crate::error::{Error, Result};
use crate::sys::heap::Buf;
use crate::sys::span::{Dst, Src};

/// What an unexpected message costs beside its bytes.
const OVERHEAD: usize = 96;

slotmap::new_key_type! {
    /// A message that a probe has taken out of matching.
    pub struct MessageId;
}

#[derive(Default)]
pub(super) struct Tags {
    posted: Posted<Receive>,
    unexpected: Unexpected<Arrival>,
    probed: SlotMap<MessageId, (u64, Arrival)>,
}

enum Arrival {
    /// With the offer of a synchronous send, which is answered when the message is matched.
    Whole(Buf, Option<(ChannelId, u64)>),
    /// With its length, and how much of that is kept here.
    Inbound(InboundId, usize, usize),
}

impl Arrival {
    #[inline]
    fn cost(&self) -> usize {
        OVERHEAD
            + match self {
                Self::Whole(data, _) => Buf::capacity_for(data.len()),
                Self::Inbound(_, _, kept) => Buf::capacity_for(*kept),
            }
    }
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

impl Protocol {
    /// Completes at once if a whole message waits and the sink is a buffer.
    #[inline(always)]
    pub fn receive(&mut self, tag: u64, mask: u64, receive: Receive) -> Started {
        match self.tags.unexpected.find(tag, mask) {
            None => Started::Pending(self.post(tag, mask, receive)),
            Some(place) => {
                let (tag, arrival) = self.tags.unexpected.remove(place);
                self.consume(tag, arrival, receive)
                    .map_or(Started::Pending(Ticket::Committed), Started::Done)
            }
        }
    }

    #[inline(always)]
    pub fn has_unexpected(&self) -> bool {
        !self.tags.unexpected.is_empty()
    }

    #[inline(always)]
    pub fn has_receives(&self) -> bool {
        !self.tags.posted.is_empty()
    }

    /// Queues a receive that no waiting message matches.
    #[inline(always)]
    pub fn post(&mut self, tag: u64, mask: u64, receive: Receive) -> Ticket {
        Ticket::Posted {
            tag,
            mask,
            sequence: self.tags.posted.push(tag, mask, receive),
        }
    }

    pub fn probe(&mut self, tag: u64, mask: u64, remove: bool) -> Option<Probed> {
        let Tags {
            unexpected, probed, ..
        } = &mut self.tags;
        let place = unexpected.find(tag, mask)?;
        let (tag, length, is_whole) = match unexpected.get(place) {
            (tag, Arrival::Whole(data, _)) => (*tag, data.len(), true),
            (tag, Arrival::Inbound(_, length, _)) => (*tag, *length, false),
        };
        Some(Probed {
            tag,
            length,
            is_whole,
            message: remove.then(|| probed.insert(unexpected.remove(place))),
        })
    }

    pub fn receive_probed(&mut self, id: MessageId, receive: Receive) -> Option<Completion> {
        let Some((tag, arrival)) = self.tags.probed.remove(id) else {
            log::error!("the message was not removed by a probe, or has been received already");
            return Some(Completion::of(Err(Error::InvalidParam)));
        };
        self.consume(tag, arrival, receive)
    }

    fn consume(&mut self, tag: u64, arrival: Arrival, receive: Receive) -> Option<Completion> {
        self.note_received(arrival.cost());
        self.deliver(tag, arrival, receive)
    }

    fn deliver(&mut self, tag: u64, arrival: Arrival, receive: Receive) -> Option<Completion> {
        match arrival {
            Arrival::Whole(data, sync) => {
                if let Some((channel, offer)) = sync {
                    self.say(channel, Header::new(Kind::Taken, [offer]));
                }
                let completion = self.hand_over(receive, tag, data);
                if !matches!(receive.sink, Sink::Pieces(_)) {
                    return Some(completion);
                }
                self.events
                    .push_back(Event::Done(receive.token, completion));
            }
            Arrival::Inbound(id, ..) => self.claim(id, receive),
        }
        None
    }

    pub(super) fn cancel_receive(&mut self, tag: u64, mask: u64, sequence: u64) {
        if let Some(receive) = self.tags.posted.remove(tag, mask, sequence) {
            self.complete(receive.token, Err(Error::Canceled));
        }
    }

    /// Takes out every posted receive, with no completion.
    pub fn drain_receives(&mut self) -> impl Iterator<Item = Receive> {
        self.tags.posted.drain()
    }

    /// Gives a whole message to the oldest receive, if that is the one for it and is a buffer.
    #[inline(always)]
    pub fn express_tag(&mut self, tag: u64, data: Src<'_>) -> Option<Token> {
        let (token, buffer) = self.tags.posted.take_first(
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

    /// The same for an offered message, if `pull` copies it.
    #[inline(always)]
    pub fn express_offer(
        &mut self,
        tag: u64,
        length: usize,
        pull: impl FnOnce(Dst<'static>) -> bool,
    ) -> Option<Token> {
        self.tags
            .posted
            .take_first(tag, |receive| match receive.sink {
                Sink::Buffer(buffer) if length <= buffer.len() => {
                    pull(buffer.take(length)).then_some(receive.token)
                }
                _ => None,
            })
    }

    /// Removes the oldest receive that matches.
    #[inline(always)]
    pub fn take_receive(&mut self, tag: u64) -> Option<Receive> {
        self.tags.posted.take(tag)
    }

    /// Keeps a whole message that no receive matches.
    #[inline(always)]
    pub fn keep(&mut self, channel: ChannelId, tag: u64, data: Buf) {
        self.arrive(channel, tag, Arrival::Whole(data, None), None);
    }

    /// Copies out the oldest unexpected message, if it matches, is whole and fits.
    #[inline(always)]
    pub fn express_unexpected(
        &mut self,
        tag: u64,
        mask: u64,
        into: Dst<'_>,
    ) -> Option<(u64, usize)> {
        let is_plain = |arrival: &Arrival| matches!(arrival, Arrival::Whole(data, None) if data.len() <= into.len());
        let (tag, arrival) = self.tags.unexpected.take_first(tag, mask, is_plain)?;
        self.note_received(arrival.cost());
        let Arrival::Whole(data, _) = arrival else {
            unreachable!("it was checked")
        };
        let len = into.copy_from(data.src());
        self.pool.put(data);
        Some((tag, len))
    }

    /// Takes a whole message. With `only_if_expected`, it is left alone unless a receive waits.
    #[inline(always)]
    pub fn on_tag(
        &mut self,
        channel: ChannelId,
        tag: u64,
        data: Src<'_>,
        only_if_expected: bool,
    ) -> Result<bool> {
        match self.tags.posted.take(tag) {
            Some(Receive {
                token,
                sink: sink @ Sink::Buffer(buffer),
            }) => {
                buffer.copy_from(data);
                self.events
                    .push_back(Event::Done(token, sink.completion(tag, data.len())));
            }
            None if only_if_expected => return Ok(false),
            receive => self.keep_copy(channel, tag, data, receive)?,
        }
        Ok(true)
    }

    #[inline(never)]
    fn keep_copy(
        &mut self,
        channel: ChannelId,
        tag: u64,
        data: Src<'_>,
        receive: Option<Receive>,
    ) -> Result {
        let Some(data) = self.pool.copy_of(data) else {
            receive.inspect(|receive| self.complete(receive.token, Err(Error::NoMemory)));
            return Err(Error::NoMemory);
        };
        self.arrive(channel, tag, Arrival::Whole(data, None), receive);
        Ok(())
    }

    pub(super) fn on_sync_tag(&mut self, channel: ChannelId, tag: u64, offer: u64, data: Buf) {
        let receive = self.tags.posted.take(tag);
        self.arrive(
            channel,
            tag,
            Arrival::Whole(data, Some((channel, offer))),
            receive,
        );
    }

    /// Matches a message whose data is still to come, of which `kept` bytes come unasked.
    pub(super) fn on_inbound_tag(
        &mut self,
        channel: ChannelId,
        tag: u64,
        id: InboundId,
        length: usize,
        kept: usize,
    ) {
        let receive = self.tags.posted.take(tag);
        self.arrive(channel, tag, Arrival::Inbound(id, length, kept), receive);
    }

    #[inline(always)]
    fn arrive(&mut self, channel: ChannelId, tag: u64, arrival: Arrival, receive: Option<Receive>) {
        let Some(receive) = receive else {
            self.note_unreceived(channel, arrival.cost());
            return self.tags.unexpected.push(tag, arrival);
        };
        if let Some(completion) = self.deliver(tag, arrival, receive) {
            self.events
                .push_back(Event::Done(receive.token, completion));
        }
    }

    /// Counts bytes that wait for the program, and past the limit has their sender hold back. It
    /// then offers its messages, which keeps them matchable in order.
    #[inline(always)]
    pub(super) fn note_unreceived(&mut self, id: ChannelId, bytes: usize) {
        self.unreceived += bytes;
        if self.unreceived > self.unreceived_limit {
            self.throttle(id);
        }
    }

    #[cold]
    fn throttle(&mut self, id: ChannelId) {
        if !std::mem::replace(&mut self.channels[id].is_throttling, true) {
            self.throttling.retain(|&id| self.channels.contains_key(id));
            self.throttling.push(id);
            self.say(id, Header::new(Kind::Throttle, [1]));
        }
    }

    #[inline(always)]
    pub(super) fn note_received(&mut self, bytes: usize) {
        self.unreceived -= bytes;
        if !self.throttling.is_empty() && self.unreceived < self.unreceived_limit / 2 {
            self.stop_all_throttling();
        }
    }

    #[cold]
    fn stop_all_throttling(&mut self) {
        for id in std::mem::take(&mut self.throttling) {
            self.stop_throttling(id);
        }
    }

    pub(super) fn stop_throttling(&mut self, id: ChannelId) {
        if self
            .channels
            .get_mut(id)
            .is_some_and(|channel| std::mem::take(&mut channel.is_throttling))
        {
            self.throttling.retain(|&other| other != id);
            self.say(id, Header::new(Kind::Throttle, [0]));
        }
    }
}

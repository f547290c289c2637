//! Sends the body of each incoming frame to the table that it belongs to.

use std::sync::Arc;

use crate::endpoint::{Endpoints, PeerId};
use crate::error::{Error, Result};
use crate::memory::Regions;
use crate::peer::{Channels, Lane};
use crate::proto::incoming::{Destination, Incoming};
use crate::proto::recv::{
    Announced, Effects, Place, Put, Receive, RecvChannels, Streams, Tags, TransferId, Transfers,
    Via, stripes,
};
use crate::proto::send::Sender;
use crate::proto::wire::{self, AmWord, Kind};
use crate::proto::{ActiveMessage, Event, Token};
use crate::sys::heap::Buf;
use crate::sys::span::{Dst, Src};
use crate::transport::frame::Header;

pub struct Receiver {
    pub tags: Tags,
    pub transfers: Transfers,
    pub streams: Streams,
    pub channels: RecvChannels,
    pub regions: Arc<Regions>,
    /// The bytes of the puts, gets and atomics that peers have had it do.
    pub served: usize,
}

impl Receiver {
    pub fn new(regions: Arc<Regions>) -> Self {
        Self {
            tags: Tags::default(),
            transfers: Transfers::default(),
            streams: Streams::default(),
            channels: RecvChannels::default(),
            regions,
            served: 0,
        }
    }
}

/// All that the frames of one peer can reach.
pub struct Inbound<'a> {
    pub peer: PeerId,
    pub numbers: &'a Channels,
    pub receiver: &'a mut Receiver,
    pub sender: &'a mut Sender,
    pub endpoints: &'a Endpoints,
    pub effects: &'a mut Effects,
}

/// What became of a frame that was all at hand.
pub enum Whole {
    Taken,
    /// Its body must be placed. With none, it is the worker's business.
    Declined,
    /// The worker must act on it, with a copy of its body.
    Control,
    Failed(Error),
    /// No receive waits for it, and it is cheaper to take once one does.
    Deferred,
    /// A datatype must unpack it.
    Unpack(Unpacker),
    /// It must be answered where it lies.
    Errand,
}

#[derive(Clone, Copy)]
pub enum Unpacker {
    Message(Receive),
    Piece(Token, TransferId),
}

/// The kind of a frame, if it is one that this lane may carry at this length.
#[inline]
pub fn check(header: &Header, is_rail: bool) -> Result<Kind> {
    let kind = Kind::of(header).ok_or(Error::Io)?;
    let limit = match kind {
        Kind::Am | Kind::Padding => wire::MAX_BODY,
        Kind::Tag | Kind::Stream | Kind::Data | Kind::Put | Kind::Reply | Kind::Errand => {
            wire::PIECE
        }
        Kind::StripePut | Kind::StripeData => wire::PIECE,
        Kind::TagSync | Kind::TagRts | Kind::AmRts | Kind::AddressReply | Kind::Import => {
            wire::MAX_CONTROL_BODY
        }
        _ => 0,
    };
    let suits_rail = matches!(kind, Kind::Ack | Kind::Release | Kind::Padding)
        || matches!(
            kind,
            Kind::StripePut | Kind::StripeGet | Kind::StripeData | Kind::StripeEnd
        )
        || kind == Kind::Data && header.flags & wire::STRIPED != 0;
    let is_valid = header.length as usize <= limit && (suits_rail || !is_rail);
    is_valid.then_some(kind).ok_or(Error::Io)
}

impl Inbound<'_> {
    #[inline]
    fn via(&self, header: &Header) -> Via {
        Via {
            peer: self.peer,
            channel: self.numbers.recv(header.channel),
        }
    }

    /// Takes a message with no look at its channel. Unless it `may_keep` one, it defers one that is
    /// unexpected.
    #[inline(always)]
    pub fn take_whole(
        &mut self,
        kind: Kind,
        header: &Header,
        body: Src<'_>,
        may_keep: bool,
    ) -> Whole {
        let (word, effects) = (header.words[0], &mut *self.effects);
        let result = match kind {
            Kind::Tag => match self.receiver.tags.take_receive(word) {
                Some(receive) if receive.fill(body, effects) => {
                    let completion = receive.sink.completion(word, body.len());
                    effects.events.push(Event::Done(receive.token, completion));
                    Ok(())
                }
                Some(receive) => return Whole::Unpack(Unpacker::Message(receive)),
                None if may_keep => self.receiver.tags.keep(self.peer, word, body, effects),
                None => return Whole::Deferred,
            },
            Kind::Am if header.flags == 0 => {
                let word = AmWord::unpack(word);
                if usize::from(word.header_len) > body.len() {
                    return Whole::Failed(Error::Io);
                }
                let message = effects
                    .pool
                    .copy_of(body)
                    .map(|it| ActiveMessage::whole(word, it, None));
                message
                    .map(|it| effects.events.push(Event::Message(it)))
                    .ok_or(Error::NoMemory)
            }
            Kind::Data => return self.take_data(header),
            Kind::Errand => return Whole::Errand,
            Kind::Am | Kind::TagSync | Kind::TagRts | Kind::AmRts => return Whole::Control,
            _ => return Whole::Declined,
        };
        result.map_or_else(Whole::Failed, |()| Whole::Taken)
    }

    #[inline(never)]
    fn take_data(&mut self, header: &Header) -> Whole {
        let (channel, transfers) = (
            self.numbers.recv(header.channel),
            &mut self.receiver.transfers,
        );
        match transfers.begin_data(channel, header, self.effects) {
            Ok(Some(id)) => match transfers.unpacker(id, header.length as usize) {
                Some(token) => Whole::Unpack(Unpacker::Piece(token, id)),
                None => Whole::Declined,
            },
            Ok(None) => Whole::Taken,
            Err(error) => Whole::Failed(error),
        }
    }

    /// Finds where a body goes. Pass the result to `with_window` and `advance` until nothing remains.
    pub fn begin(&mut self, kind: Kind, header: &Header) -> Result<Destination> {
        let (length, via) = (header.length as usize, self.via(header));
        let Receiver {
            tags,
            transfers,
            streams,
            channels,
            regions,
            served,
        } = &mut *self.receiver;
        let (channel, effects) = (channels.get_mut(via.channel), &mut *self.effects);
        let destination = match kind {
            Kind::Padding => None,
            Kind::Tag => {
                let tag = header.words[0];
                let (offer, exposures) = (0, None);
                let id = transfers.add(Announced {
                    via,
                    offer,
                    tag,
                    length,
                    exposures,
                })?;
                tags.handle_transfer(via.peer, tag, (id, length), transfers, effects);
                let staged = transfers.stage_if_needed(id, effects);
                staged.inspect_err(|&error| _ = transfers.abandon(id, error, effects))?;
                Some(Destination::Transfer(id, 0))
            }
            Kind::Data => {
                let id = transfers.begin_data(via.channel, header, effects)?;
                id.map(|id| Destination::Transfer(id, header.words[1] as usize))
            }
            Kind::Stream => {
                let id = channel.map(|it| it.endpoint);
                let id = id.filter(|&id| self.endpoints.reads_stream(id));
                id.inspect(|&id| streams.open(id)).map(Destination::Stream)
            }
            Kind::Put => {
                *served = served.wrapping_add(length);
                let id = effects.landings.stager.as_ref().map(|_| via.channel);
                let put = channel.and_then(|it| it.begin_put(header, regions, id));
                if effects.landings.has_puts() && matches!(put, Some(Put::Host(_))) {
                    effects.landings.land(&mut effects.events);
                }
                put.map(Destination::Put)
            }
            Kind::Reply => {
                let id = self.numbers.send(header.channel);
                self.sender
                    .get(id)
                    .map_or(Ok(()), |it| it.check_reply(length))?;
                Some(Destination::Reply(id))
            }
            Kind::StripePut => {
                *served = served.wrapping_add(length);
                Some(Destination::StripePut(Put::begin(header, regions, None)))
            }
            Kind::StripeData => {
                let id = self.numbers.send(header.channel);
                let channel = self.sender.get(id);
                channel
                    .map(|it| it.stripe_destination(header))
                    .transpose()?;
                Some(Destination::StripeData(id))
            }
            _ => Some(Destination::Collected(
                effects.pool.get(length).ok_or(Error::NoMemory)?,
            )),
        };
        Ok(destination.unwrap_or(Destination::Nowhere))
    }

    /// Gives `fill` the place of the body's next bytes, which is empty if they are to be dropped. It
    /// returns how many it has put there, and its result.
    #[inline(always)]
    pub fn with_window<T>(
        &mut self,
        incoming: &Incoming,
        fill: impl FnOnce(Dst<'_>) -> (usize, T),
    ) -> Result<T> {
        let (offset, coming) = (incoming.offset, incoming.remaining());
        let Receiver {
            transfers, streams, ..
        } = &mut *self.receiver;
        let place = match &incoming.destination {
            Destination::Nowhere | Destination::StripePut(None) => Place::NOWHERE,
            &Destination::Transfer(id, start) => {
                transfers.window(id, start + offset, coming, self.effects)?
            }
            &Destination::Stream(id) => streams.window(id, self.peer, coming, self.effects)?,
            Destination::Put(put) | Destination::StripePut(Some(put)) => put.window(offset),
            &Destination::StripeData(id) => {
                let channel = self.sender.get(id);
                let place = channel.and_then(|it| it.stripe_destination(&incoming.header).ok());
                Place::Host(place.unwrap_or(Dst::EMPTY).skip(offset))
            }
            &Destination::Reply(id) => self
                .sender
                .get(id)
                .map_or(Place::NOWHERE, |it| it.reply_window()),
            Destination::Collected(bytes) => Place::Host(bytes.dst().skip(offset)),
        };
        Ok(match place {
            Place::Host(window) => fill(window.take(coming)).1,
            Place::Device(mut landing) => {
                landing.span = landing.span.take(coming);
                self.effects.landings.write_with(landing, fill)
            }
        })
    }

    /// `count` bytes have gone to the last window, or were dropped.
    #[inline]
    pub fn advance(&mut self, incoming: &mut Incoming, count: usize) {
        incoming.offset += count;
        let Receiver {
            transfers, streams, ..
        } = &mut *self.receiver;
        match incoming.destination {
            Destination::Transfer(id, _) => transfers.advance(id, count, self.effects),
            Destination::Stream(id) => {
                streams.advance(id, count, incoming.remaining() == 0, self.effects)
            }
            Destination::Reply(id) => self
                .sender
                .get_mut(id)
                .into_iter()
                .for_each(|it| it.advance_reply(count)),
            _ => {}
        }
    }

    /// Ends a frame of `lane`, and returns its body if the worker must act on that.
    #[inline]
    pub fn end(&mut self, lane: &mut Lane, incoming: Incoming) -> Option<Buf> {
        match incoming.destination {
            Destination::StripePut(put) => lane.push(stripes::answer_put(&incoming.header, put)),
            Destination::Collected(bytes) => return Some(bytes),
            Destination::Put(put) => {
                let channel = self.numbers.recv(incoming.header.channel);
                self.receiver.channels.get_mut(channel)?.end_put(put);
            }
            _ => {}
        }
        None
    }
}

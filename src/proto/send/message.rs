//! Messages at their sender: the choice between eager and rendezvous, and their frames.

use super::offer::Offers;
use super::path::{Emitter, Feed, Path, Progress, Wait};
use crate::error::{Error, Result};
use crate::memory::Payload;
use crate::memory::device::Outflow;
use crate::proto::credit::OVERHEAD;
use crate::proto::outgoing::Part;
use crate::proto::wire::{self, AmWord, Kind};
use crate::proto::{Events, Token};
use crate::stats::Protocol;
use crate::sys::heap::Buf;
use crate::sys::span::Src;
use crate::transport::Haste;
use crate::transport::frame::Header;

/// Up to here, a synchronous send carries its data at once.
const EAGER_SYNC: usize = 8 << 10;

/// What kind of message it is.
#[derive(Clone, Copy, Debug)]
pub enum Envelope<'a> {
    Tag(u64),
    /// Its sender does nothing else until it completes.
    BlockingTag(u64),
    /// Completes only once a receive has matched it.
    SyncTag(u64),
    Am {
        id: u16,
        header: Src<'a>,
        /// Gives the handler a way back.
        reply: bool,
        /// Forces the data to be offered, or to be there when the handler runs.
        offer: Option<bool>,
    },
    Stream,
}

/// Where a message's bytes come from.
pub enum Source {
    Bytes(Payload),
    /// This many, which `Event::Pack` asks for piece by piece. They start with an offer, and are
    /// never a stream.
    Packed(usize),
    Device(Box<Outflow>),
}

pub struct Message<'a> {
    pub envelope: Envelope<'a>,
    pub source: Source,
}

impl Envelope<'_> {
    /// The header of the message's one frame, but for its channel and length.
    #[inline(always)]
    pub fn header(&self) -> Header {
        match *self {
            Self::Tag(tag) | Self::BlockingTag(tag) | Self::SyncTag(tag) => {
                Header::new(Kind::Tag, [tag])
            }
            Self::Am {
                id, header, reply, ..
            } => {
                let header_len = header.len() as u16;
                Header::new(Kind::Am, [AmWord { id, header_len }.pack()])
                    .with_flags(wire::REPLY * u8::from(reply))
            }
            Self::Stream => Header::new(Kind::Stream, []),
        }
    }

    /// Whether its receiver needs the sender's endpoint to have a counterpart.
    #[inline(always)]
    pub fn needs_partner(&self) -> bool {
        matches!(self, Self::Stream | Self::Am { reply: true, .. })
    }

    /// Whether the send waits for an answer, whatever its length.
    #[inline(always)]
    pub fn needs_answer(&self) -> bool {
        matches!(
            self,
            Self::SyncTag(_)
                | Self::Am {
                    offer: Some(true),
                    ..
                }
        )
    }

    #[inline(always)]
    pub fn haste(&self) -> Haste {
        match self {
            Self::BlockingTag(_) => Haste::Blocking,
            Self::Tag(_) | Self::Stream => Haste::Posted,
            Self::SyncTag(_) | Self::Am { .. } => Haste::Handler,
        }
    }

    /// The credit that a message of `len` bytes takes. An active message is never kept.
    #[inline(always)]
    pub fn cost(&self, len: usize) -> usize {
        match self {
            Self::Am { .. } => 0,
            _ => len + OVERHEAD,
        }
    }

    /// What follows the data in the frame's body.
    #[inline(always)]
    pub fn trailer(&self) -> Src<'_> {
        match self {
            Self::Am { header, .. } => *header,
            _ => Src::EMPTY,
        }
    }

    #[inline(always)]
    pub fn counts_as(&self) -> Protocol {
        match self {
            Self::Tag(_) | Self::BlockingTag(_) | Self::SyncTag(_) => Protocol::Tag,
            Self::Am { .. } => Protocol::Am,
            Self::Stream => Protocol::Stream,
        }
    }
}

impl Source {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Packed(len) => *len,
            Self::Device(outflow) => outflow.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes if they are the program's, and otherwise none.
    #[inline]
    fn lent(&self) -> Src<'static> {
        match self {
            Self::Bytes(bytes) => bytes.as_lent().unwrap_or(Src::EMPTY),
            Self::Packed(_) | Self::Device(_) => Src::EMPTY,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    Tag,
    SyncTag,
    /// With the sender's wish for a rendezvous, or against one.
    Am(Option<bool>),
    Stream,
}

/// A message in its channel's queue.
pub(super) struct Send {
    class: Class,
    haste: Haste,
    word: u64,
    flags: u8,
    source: Source,
    trailer: Option<Buf>,
    /// It fails with `NoResource` rather than wait for its receiver.
    is_immediate: bool,
    pub progress: Progress,
}

impl Send {
    #[inline]
    pub fn new(message: Message<'_>, token: Token, is_immediate: bool) -> Result<Self> {
        let Message { envelope, source } = message;
        let trailer = match envelope.trailer().len() {
            0 => None,
            1..=wire::MAX_AM_HEADER => {
                Some(Buf::concat(&[envelope.trailer()]).ok_or(Error::NoMemory)?)
            }
            _ => {
                let most = wire::MAX_AM_HEADER;
                log::error!("an active message's header may have at most {most} bytes");
                return Err(Error::InvalidParam);
            }
        };
        let class = match envelope {
            Envelope::Tag(_) | Envelope::BlockingTag(_) => Class::Tag,
            Envelope::SyncTag(_) => Class::SyncTag,
            Envelope::Am { offer, .. } => Class::Am(offer),
            Envelope::Stream => Class::Stream,
        };
        let header = envelope.header();
        Ok(Self {
            class,
            haste: envelope.haste(),
            word: header.words[0],
            flags: header.flags,
            source,
            trailer,
            is_immediate,
            progress: Progress {
                token: Some(token),
                sent: None,
            },
        })
    }

    /// Stops depending on the program's memory. False if there is no memory for a copy.
    pub fn detach(&mut self) -> bool {
        match &mut self.source {
            Source::Bytes(data) => data.detach(),
            Source::Packed(_) => false,
            Source::Device(outflow) => outflow.detach(),
        }
    }

    #[inline]
    fn is_offered(&self, header_len: usize, path: &impl Path) -> bool {
        let len = self.source.len();
        let is_long = || match self.source {
            Source::Device(_) => path.should_offer_device(len, header_len, self.haste),
            _ => path.should_offer(len, header_len, self.source.lent(), self.haste),
        };
        match self.class {
            _ if matches!(self.source, Source::Packed(_)) => true,
            Class::Stream => false,
            Class::Am(wish) => wish.unwrap_or_else(is_long),
            Class::Tag => path.is_scarce() || is_long(),
            Class::SyncTag => {
                path.is_scarce() || len > EAGER_SYNC.min(path.piece_len()) || is_long()
            }
        }
    }

    /// Whether the pieces of a packed source follow its offer at once, as they would if it were eager.
    fn is_packed_unasked(&self, path: &impl Path) -> bool {
        matches!((self.class, &self.source), (Class::Tag, &Source::Packed(len))
            if len <= path.piece_len()
                && !path.is_scarce()
                && !path.should_offer(len, 0, Src::EMPTY, self.haste))
    }

    /// Emits as many of its frames as can go now. Success means that none is left.
    #[inline]
    pub fn transmit<P: Path>(
        &mut self,
        out: &mut Emitter<'_, P>,
        offers: &mut Offers,
        events: &mut Events,
    ) -> std::result::Result<(), Wait> {
        let (is_am, len) = (matches!(self.class, Class::Am(_)), self.source.len());
        let total = len + self.trailer.as_ref().map_or(0, Buf::len);
        if self.progress.sent.is_none() {
            out.need_room()?;
            let is_offered = self.is_offered(total - len, out.path);
            if self.is_immediate && (is_offered || self.class == Class::SyncTag) {
                events.complete(self.progress.token, Err(Error::NoResource));
                return Ok(());
            }
            let is_whole = !is_offered && len <= out.path.piece_len();
            if let (Source::Device(outflow), true) = (&mut self.source, is_whole) {
                self.source = Source::Bytes(Feed::front(outflow)?.split_to(len));
            }
            let is_unasked = is_offered && self.is_packed_unasked(out.path);
            if !is_am {
                out.spend(if is_whole || is_unasked { len } else { 0 })?;
            }
            let protocol = match self.class {
                _ if is_offered => Protocol::Rendezvous,
                Class::Tag | Class::SyncTag => Protocol::Tag,
                Class::Am(_) => Protocol::Am,
                Class::Stream => Protocol::Stream,
            };
            out.path.count(protocol, total);
            if is_offered {
                let number = offers.next_number();
                self.emit_rts(out, offers, events);
                if is_unasked {
                    offers.send_unasked(number);
                }
                return Ok(());
            }
            if is_whole {
                self.emit_whole(out, offers);
                return Ok(());
            }
            if self.class != Class::Stream {
                let (header, trailer) = (self.rts(0), self.trailer.take());
                out.emit(header, Payload::EMPTY, trailer, Part::Plain);
            }
            self.progress.sent = Some(0);
        }
        let class = self.class;
        let header = |offset| match class {
            Class::Stream => Header::new(Kind::Stream, []),
            _ => Header::new(Kind::Data, [0, offset as u64]),
        };
        match &mut self.source {
            Source::Bytes(data) => out.emit_pieces(&mut self.progress, data, !is_am, header),
            Source::Device(data) => out.emit_pieces(&mut self.progress, data, !is_am, header),
            Source::Packed(_) => unreachable!("a packed source is offered"),
        }
    }

    fn take_source(&mut self) -> Source {
        std::mem::replace(&mut self.source, Source::Packed(0))
    }

    #[inline]
    fn emit_whole<P: Path>(&mut self, out: &mut Emitter<'_, P>, offers: &mut Offers) {
        let (Source::Bytes(data), Some(token)) = (self.take_source(), self.progress.token) else {
            unreachable!("a packed source is offered, and a cancelled send has started");
        };
        let plain = |kind| (Header::new(kind, [self.word]), Part::Only(token));
        let (header, part) = match self.class {
            Class::Tag => plain(Kind::Tag),
            Class::Am(_) => plain(Kind::Am),
            Class::Stream => plain(Kind::Stream),
            Class::SyncTag => {
                let offer = offers.add_eager_sync(token);
                let header = Header::new(Kind::TagSync, [self.word, offer]);
                (header, Part::Piece(offer))
            }
        };
        let header = header.with_flags(self.flags);
        out.emit(header, data, self.trailer.take(), part);
    }

    fn rts(&self, offer: u64) -> Header {
        let words = [self.word, offer, self.source.len() as u64];
        match self.class {
            Class::Am(wish) => Header::new(Kind::AmRts, words)
                .with_flags(self.flags | (wire::WHOLE * u8::from(wish == Some(false)))),
            _ => Header::new(Kind::TagRts, words),
        }
    }

    fn emit_rts<P: Path>(
        &mut self,
        out: &mut Emitter<'_, P>,
        offers: &mut Offers,
        events: &mut Events,
    ) {
        let trailer = self.trailer.as_ref().map_or(Src::EMPTY, Buf::src);
        let exposed = match &self.source {
            Source::Device(outflow) => out.path.expose_device(outflow.buffer(), trailer),
            source => {
                (out.path.expose(source.lent(), trailer)).map(|(body, guards)| (body, guards, 0))
            }
        };
        let Some((body, guards, flags)) = exposed else {
            return events.complete(self.progress.token, Err(Error::NoMemory));
        };
        let header = self.rts(offers.next_number());
        let header = header.with_flags(header.flags | flags);
        let is_sync = self.class == Class::SyncTag;
        offers.add(self.progress.token, self.take_source(), is_sync, guards);
        out.emit(header, Payload::EMPTY, Some(body), Part::Plain);
    }
}

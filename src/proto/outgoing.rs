//! A frame that waits to be sent, with what keeps its bytes valid and who must hear that it has left.

use super::{Token, wire};
use crate::endpoint::SendId;
use crate::error::Error;
use crate::memory::Payload;
use crate::sys::heap::Buf;
use crate::sys::span::Src;
use crate::transport::frame::{self, Body, Frame, Header};

pub struct Outgoing {
    head: [u8; frame::LONGEST],
    body: Payload,
    /// An active message's header, the exposures of an offer, or a copy of what the fast path sent.
    trailer: Option<Buf>,
    receipt: Option<Receipt>,
}

/// What a channel gets back once a frame no longer needs its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub channel: SendId,
    pub part: Part,
}

/// What a frame is to its channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The channel's first frame, which is never withdrawn.
    Open,
    /// No request waits for it.
    Plain,
    /// The whole of an operation.
    Only(Token),
    /// One of an operation's frames, and the last of them.
    Early(Token),
    Last(Token),
    /// Data of the offer with this number.
    Piece(u64),
    /// Data of the striped put with this ticket.
    Stripe(u64),
}

impl Part {
    /// The operation that ends with this frame.
    #[inline]
    pub fn completes(self) -> Option<Token> {
        match self {
            Self::Only(token) | Self::Last(token) => Some(token),
            _ => None,
        }
    }

    pub fn belongs_to(self, token: Token) -> bool {
        self == Self::Early(token) || self.completes() == Some(token)
    }
}

impl Outgoing {
    #[inline]
    pub fn new(header: Header, body: Payload, trailer: Option<Buf>) -> Self {
        let length = body.len() + trailer.as_ref().map_or(0, Buf::len);
        Self {
            head: header.with_length(length).encode(),
            body,
            trailer,
            receipt: None,
        }
    }

    #[inline]
    pub fn with_receipt(self, channel: SendId, part: Part) -> Self {
        let receipt = Some(Receipt { channel, part });
        Self { receipt, ..self }
    }

    #[inline]
    pub fn receipt(&mut self) -> &mut Option<Receipt> {
        &mut self.receipt
    }

    #[inline]
    pub fn frame(&self) -> Frame<'_> {
        let [kind, flags, ..] = self.head;
        let is_in_place = kind == wire::Kind::Data as u8 && flags & wire::IN_PLACE != 0;
        Frame {
            head: &self.head[..frame::header_len(kind)],
            body: match self.body.as_lent() {
                Some(bytes) if is_in_place => Body::InPlace(bytes),
                _ => self.body.body(),
            },
            trailer: self.trailer.as_ref().map_or(Src::EMPTY, Buf::src),
        }
    }

    #[inline]
    pub fn size(&self) -> usize {
        Header::decode(self.head).frame_len()
    }

    /// How many of its bytes are the program's.
    #[inline]
    pub fn lent_len(&self) -> usize {
        self.body.as_lent().map_or(0, Src::len)
    }

    /// How much of the library's memory it holds.
    #[inline]
    pub fn cost(&self) -> usize {
        size_of::<Self>() + self.body.heap_len() + self.trailer.as_ref().map_or(0, Buf::len)
    }

    #[inline]
    pub fn into_trailer(self) -> Option<Buf> {
        self.trailer
    }

    /// Stops depending on the program's memory. False if there is no memory for a copy.
    pub fn detach(&mut self) -> bool {
        self.body.detach()
    }

    /// Makes it padding of the same size, which the peer drops.
    pub fn withdraw(&mut self) {
        let header = Header::decode(self.head);
        let body = Payload::zeros(header.length as usize);
        self.head = Header::new(wire::padding(header.kind), [])
            .with_length(body.len())
            .encode();
        (self.body, self.trailer) = (body, None);
    }

    /// Stops reading a region that has been unmapped. The data of a get becomes zeros, and its
    /// last frame, which holds the region too, says that it failed.
    #[inline]
    pub fn revalidate(&mut self) {
        if !self.body.is_valid() {
            self.body = Payload::zeros(self.body.len());
            if self.body.is_empty() {
                log::warn!("a region was unmapped while a peer was reading it");
                let header = Header::decode(self.head);
                self.head = header.with_status(Err(Error::InvalidAddr)).encode();
            }
        }
    }
}

impl From<Header> for Outgoing {
    #[inline]
    fn from(header: Header) -> Self {
        Self::new(header, Payload::EMPTY, None)
    }
}

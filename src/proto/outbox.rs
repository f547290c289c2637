//! Frames that wait for their link.

use std::collections::VecDeque;

use arrayvec::ArrayVec;

use super::wire::{self, Header};
use super::{Token, Waiter};
use crate::error::{Error, Result};
use crate::memory::Payload;
use crate::sys::heap::Buf;
use crate::sys::span::Src;

/// The pieces of one write.
pub type Parts<'a> = ArrayVec<Src<'a>, 192>;

/// No connection takes more than this at once, so there is no use in gathering more.
const GATHER_LIMIT: usize = 4 << 20;

pub struct Frame {
    head: [u8; wire::LONGEST],
    /// Zero for a marker, which only holds a place in the queue.
    head_len: u8,
    /// Earlier frames hold the start of the same operation.
    pub continues: bool,
    pub body: Payload,
    /// An active message's header.
    pub trailer: Option<Buf>,
    /// The send or put that this is a part of.
    pub owner: Option<Token>,
    pub then: Then,
}

/// What to do once a frame is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Then {
    Nothing,
    /// Complete its owner.
    Complete,
    /// Count it as a piece of this offer.
    Piece(u64),
    Flush(Waiter),
}

impl Frame {
    #[inline]
    pub fn new(header: Header, body: Payload, trailer: Option<Buf>) -> Self {
        let length = body.len() + trailer.as_ref().map_or(0, Buf::len);
        let (head, head_len) = (
            header.with_length(length).encode(),
            header.kind.header_len() as u8,
        );
        Self {
            head,
            head_len,
            continues: false,
            body,
            trailer,
            owner: None,
            then: Then::Nothing,
        }
    }

    pub fn marker(waiter: Waiter) -> Self {
        let frame = Self::from(Header::new(wire::Kind::Flush, []));
        Self {
            head_len: 0,
            then: Then::Flush(waiter),
            ..frame
        }
    }

    /// The frames of one operation: `body` in pieces, each under `header(offset)`.
    pub fn pieces(
        body: &Payload,
        owner: Option<Token>,
        header: impl Fn(usize) -> Header,
    ) -> impl Iterator<Item = Self> {
        let total = body.len();
        body.chunks(wire::PIECE).map(move |(offset, piece)| {
            let then = if offset + piece.len() == total {
                Then::Complete
            } else {
                Then::Nothing
            };
            Self {
                continues: offset > 0,
                owner,
                then,
                ..Self::new(header(offset), piece, None)
            }
        })
    }

    pub fn header(&self) -> Option<Header> {
        Header::decode(self.head).filter(|_| self.head_len > 0)
    }

    #[inline]
    fn parts(&self) -> [Src<'_>; 3] {
        let trailer = self.trailer.as_ref().map_or(Src::EMPTY, Buf::src);
        [
            self.head[..self.head_len.into()].into(),
            self.body.src(),
            trailer,
        ]
    }

    #[inline]
    fn len(&self) -> usize {
        self.parts().iter().map(|part| part.len()).sum()
    }
}

impl From<Header> for Frame {
    #[inline]
    fn from(header: Header) -> Self {
        Self::new(header, Payload::EMPTY, None)
    }
}

#[derive(Default)]
pub struct Outbox {
    frames: VecDeque<Frame>,
    /// How much of the first frame is written.
    written: usize,
    /// Of all frames, written or not.
    bytes: usize,
}

impl Outbox {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn len(&self) -> usize {
        self.frames.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn push(&mut self, frame: Frame) {
        self.bytes += frame.len();
        self.frames.push_back(frame);
    }

    /// Fills `parts` with the next bytes to write, from at most so many frames. Fails if they are in an
    /// unmapped region.
    pub fn gather<'a>(&'a self, parts: &mut Parts<'a>, frames: usize) -> Result<usize> {
        let (mut skip, mut total) = (self.written, 0);
        for frame in self.frames.iter().take(frames) {
            if parts.remaining_capacity() < 3 || total >= GATHER_LIMIT {
                break;
            }
            if !frame.body.is_valid() {
                log::error!("a region was unmapped while a peer was reading it");
                return Err(Error::InvalidAddr);
            }
            for part in frame.parts() {
                let rest = part.skip(skip);
                skip -= part.len() - rest.len();
                total += rest.len();
                if !rest.is_empty() {
                    parts.push(rest);
                }
            }
        }
        Ok(total)
    }

    pub fn advance(&mut self, count: usize) {
        self.written += count;
    }

    /// The first frame, if all of it is written. A marker passes only if the link is `flowing`.
    #[inline]
    pub fn pop_written(&mut self, flowing: bool) -> Option<Frame> {
        let len = self.frames.front()?.len();
        if self.written < len || len == 0 && self.written == 0 && !flowing {
            return None;
        }
        self.written -= len;
        self.bytes -= len;
        let frame = self.frames.pop_front();
        if self.frames.is_empty() && self.frames.capacity() > 256 {
            self.frames = VecDeque::new();
        }
        frame
    }

    /// Takes out the frames of which no byte is written.
    pub fn take_unstarted(&mut self) -> VecDeque<Frame> {
        let taken = self.frames.split_off(usize::from(self.written > 0));
        self.bytes = self.frames.front().map_or(0, Frame::len);
        taken
    }

    /// Each frame, and whether some of it is written. Its length must not be changed.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&mut Frame, bool)> {
        let started = self.written > 0;
        self.frames
            .iter_mut()
            .enumerate()
            .map(move |(index, frame)| (frame, started && index == 0))
    }

    /// Drops the frames of an operation that has not started.
    pub fn remove(&mut self, owner: Token) {
        self.frames.retain(|frame| {
            let keep = frame.owner != Some(owner);
            self.bytes -= if keep { 0 } else { frame.len() };
            keep
        });
    }

    /// Whether the latest frame is a flush's marker.
    pub fn has_marker(&self) -> bool {
        self.frames.back().is_some_and(|frame| frame.head_len == 0)
    }

    pub fn kinds(&self) -> impl Iterator<Item = wire::Kind> {
        self.frames
            .iter()
            .filter_map(|frame| Some(frame.header()?.kind))
    }

    pub fn into_frames(self) -> VecDeque<Frame> {
        self.frames
    }
}

//! Frames over a transport that is a stream of bytes.
//!
//! A kernel copies each write to the start of a page, with `rep movsb`. A header would put a page-aligned
//! body just past its source's place in the page, where some processors copy many times slower. So on a
//! socket, filler comes before a long frame, and gives its body the place in a cache line that it has in memory.

use std::ops::{Deref, DerefMut};

use arrayvec::ArrayVec;

use super::connection::{Connection, Frames, MAX_BATCH, Unreadable};
use super::frame::{self, Arrival, Body, Frame, Header};
use super::sealed::{self, Envelope};
use crate::error::Result;
use crate::sys::cpu::LINE;
use crate::sys::span::{Dst, Src};

/// Those of a greeting and a batch of frames, with their filler.
const MAX_PARTS: usize = 4 * MAX_BATCH + 1;
/// A longer body gets filler.
const UNALIGNED: usize = 2 << 10;

/// A reliable, ordered stream of bytes each way.
pub trait Stream: Connection {
    /// Takes bytes from the front of `parts` and returns how many. They reach the peer with no
    /// further call. After a short count, a notice tells of room. A failure shows in `peek`.
    fn write(&mut self, parts: &[Src<'_>]) -> usize;

    /// As `write`, for parts of which none is empty. Those that are marked are of a `Body::InPlace`.
    fn write_in_place(&mut self, parts: &[(Src<'_>, bool)]) -> usize {
        write_copies(self, parts, 0)
    }

    /// How many of the last bytes written would be lost if this process ended now. `usize::MAX`
    /// stands for an unknown number above zero.
    fn undelivered(&self) -> usize;

    /// The next piece of input, which is empty if there is none now. Fails once the connection has
    /// ended and all its input is consumed. Writing does not move the piece.
    fn peek(&mut self) -> Result<Src<'_>>;

    /// Drops `count` bytes from the front of what `peek` returned.
    fn consume(&mut self, count: usize);

    /// Moves input to `into`, and returns how much. It may save a copy over `peek`.
    fn read(&mut self, into: Dst<'_>) -> Result<usize> {
        let count = into.copy_from(self.peek()?);
        if count > 0 {
            self.consume(count);
        }
        Ok(count)
    }
}

/// Stands in for `Stream::write_in_place`, past the first `skip` bytes.
pub fn write_copies<S: Stream + ?Sized>(
    stream: &mut S,
    parts: &[(Src<'_>, bool)],
    mut skip: usize,
) -> usize {
    let rest = parts.iter().map(|&(part, _)| {
        let rest = part.skip(skip);
        skip -= part.len() - rest.len();
        rest
    });
    // `collect` would copy the whole array, which can take longer than the kernel's copy of the data.
    let mut plain = ArrayVec::<_, MAX_PARTS>::new();
    rest.for_each(|part| plain.push(part));
    stream.write(&plain)
}

/// The adapter that makes a stream carry frames.
pub struct Framed<S> {
    stream: S,
    input: Input,
    /// How much of the next outgoing frame is written.
    begun: usize,
    /// What is left to write of our greeting, and what has come of the peer's.
    greeting_out: Vec<u8>,
    greeting_in: Vec<u8>,
}

/// Where the reader stands.
enum Input {
    /// Between two frames. The number is the size of the one that `next_frame` last found whole.
    Between(usize),
    /// So many bytes of a header have been consumed.
    Header([u8; frame::LONGEST], usize),
    /// The header has been consumed, and so many bytes of its body.
    Body(Header, usize),
}

#[inline(always)]
fn is_in_place(frame: &Frame<'_>) -> bool {
    matches!(frame.body, Body::InPlace(_))
}

/// A position in the stream at which a frame's body would have its own address.
fn start_in_step(frame: &Frame<'_>) -> usize {
    let body = frame.body.on_host().as_ptr();
    body.addr().wrapping_sub(frame.head.len())
}

impl<S: Stream> Framed<S> {
    pub fn new(stream: S) -> Self {
        Self {
            stream,
            input: Input::Between(0),
            begun: 0,
            greeting_out: Vec::new(),
            greeting_in: Vec::new(),
        }
    }

    /// Whether nothing is half read, so that the stream's next byte starts a frame.
    #[inline(always)]
    pub fn is_between_frames(&self) -> bool {
        matches!(self.input, Input::Between(_))
    }

    /// As `next_frame`, if all of the frame is at hand. It returns the body, and sets `header`.
    #[inline(always)]
    pub fn whole_frame(&mut self, header: &mut Header) -> Option<Src<'_>> {
        self.is_between_frames().then_some(())?;
        let input = self.stream.peek().ok()?;
        let found = Header::read(input).filter(|it| it.frame_len() <= input.len())?;
        (*header, self.input) = (found, Input::Between(found.frame_len()));
        Some(
            input
                .take(found.frame_len())
                .skip(frame::header_len(found.kind)),
        )
    }

    /// Writes the greeting and all of `frames` at once, and returns how many that completed.
    #[inline]
    fn write_together(&mut self, frames: &[Frame<'_>]) -> usize {
        let mut parts = ArrayVec::<Src<'_>, MAX_PARTS>::new();
        if !self.greeting_out.is_empty() {
            parts.push(self.greeting_out[..].into());
        }
        let mut skip = self.begun;
        for part in frames.iter().flat_map(Frame::parts) {
            if skip < part.len() {
                parts.push(part.skip(skip));
            }
            skip = skip.saturating_sub(part.len());
        }
        if parts.is_empty() {
            return 0;
        }
        let mut written = self.stream.write(&parts);
        drop(parts);
        if !self.greeting_out.is_empty() {
            let count = written.min(self.greeting_out.len());
            self.greeting_out = self.greeting_out.split_off(count);
            written -= count;
        }
        self.count_whole(frames, written)
    }

    /// The same with no greeting, for frames of which some are long. A write in place is slow to copy,
    /// so long bodies of the two sorts never share one.
    #[inline(never)]
    fn write_runs(&mut self, frames: &[Frame<'_>]) -> usize {
        let mut rest = frames;
        while !rest.is_empty() {
            let first = rest.iter().find(|it| self.is_long(it)).map(is_in_place);
            let differs = |it: &Frame<'_>| self.is_long(it) && Some(is_in_place(it)) != first;
            let run = &rest[..rest.iter().position(differs).unwrap_or(rest.len())];
            let count = self.write_run(run, first == Some(true));
            rest = &rest[count..];
            if count < run.len() {
                break;
            }
        }
        frames.len() - rest.len()
    }

    fn write_run(&mut self, frames: &[Frame<'_>], is_run_in_place: bool) -> usize {
        let mut parts = ArrayVec::<(Src<'_>, bool), MAX_PARTS>::new();
        let mut fillers = ArrayVec::<usize, MAX_BATCH>::new();
        // A write that goes on with a frame finds the stream in step with that frame's body.
        let (mut skip, mut position) = match (self.begun, frames) {
            (begun @ 1.., [first, ..]) => (begun, start_in_step(first)),
            _ => (0, 0),
        };
        for frame in frames {
            let filler = match skip == 0 && !is_run_in_place && self.is_long(frame) {
                true => start_in_step(frame).wrapping_sub(position) % LINE,
                false => 0,
            };
            fillers.push(filler);
            position = position.wrapping_add(filler + frame.size());
            let [head, body, trailer] = frame.parts();
            let filler = Src::from(&[frame::FILLER; LINE][..filler]);
            for (index, part) in [filler, head, body, trailer].into_iter().enumerate() {
                if skip < part.len() {
                    parts.push((part.skip(skip), index == 2 && is_in_place(frame)));
                }
                skip = skip.saturating_sub(part.len());
            }
        }
        let written = match is_run_in_place {
            true => self.stream.write_in_place(&parts),
            false => write_copies(&mut self.stream, &parts, 0),
        };
        let mut left = written;
        let is_whole = |(frame, filler): &(&Frame<'_>, usize)| {
            let missing = frame.size() - self.begun;
            let taken = left.saturating_sub(*filler).min(missing);
            left = left.saturating_sub(filler + taken);
            self.begun = if taken == missing {
                0
            } else {
                self.begun + taken
            };
            taken == missing
        };
        frames.iter().zip(fillers).take_while(is_whole).count()
    }

    /// Whether a frame's body is to be left in place or aligned.
    #[inline(always)]
    fn is_long(&self, frame: &Frame<'_>) -> bool {
        is_in_place(frame)
            || self.stream.capabilities().is_socket && frame.body.on_host().len() > UNALIGNED
    }

    /// So many more bytes of `frames` are written. Returns how many frames that completed.
    #[inline(always)]
    fn count_whole(&mut self, frames: &[Frame<'_>], written: usize) -> usize {
        self.begun += written;
        let is_whole = |frame: &&Frame<'_>| {
            let rest = self.begun.checked_sub(frame.size());
            rest.map(|rest| self.begun = rest).is_some()
        };
        frames.iter().take_while(is_whole).count()
    }

    /// Consumes the filler at the front of the input, between two frames, and says whether a frame
    /// follows.
    #[inline(always)]
    fn pass_filler(&mut self) -> Result<bool> {
        loop {
            let input = self.stream.peek()?;
            let is_filler = |&at: &usize| input.skip(at).first() == Some([frame::FILLER]);
            match (0..).take_while(is_filler).count() {
                0 => return Ok(!input.is_empty()),
                count => self.stream.consume(count),
            }
        }
    }

    /// Consumes a header that may come in pieces, and returns it once all of it has.
    #[inline(never)]
    fn collect_header(&mut self) -> Result<Option<Header>> {
        let (mut bytes, mut filled) = match self.input {
            Input::Header(bytes, filled) => (bytes, filled),
            _ => ([0; _], 0),
        };
        loop {
            // While nothing is filled, the kind reads as one with the shortest header.
            let len = frame::header_len(bytes[0]);
            if filled == len {
                let header = Header::decode(bytes);
                self.input = Input::Body(header, 0);
                return Ok(Some(header));
            }
            let count = Dst::from(&mut bytes[filled..len]).copy_from(self.stream.peek()?);
            if count == 0 {
                return Ok(None);
            }
            self.stream.consume(count);
            filled += count;
            self.input = Input::Header(bytes, filled);
        }
    }

    /// Takes up to `most` bytes of the present frame's body through `take`.
    #[inline]
    fn advance(
        &mut self,
        most: usize,
        take: impl FnOnce(&mut S, usize) -> Result<usize>,
    ) -> Result<usize> {
        if !matches!(self.input, Input::Body(..)) {
            self.collect_header()?;
        }
        let Input::Body(header, offset) = &mut self.input else {
            return Ok(0);
        };
        let count = take(&mut self.stream, most.min(header.length as usize - *offset))?;
        *offset += count;
        if *offset == header.length as usize {
            self.input = Input::Between(0);
        }
        Ok(count)
    }
}

impl<S: Stream + 'static> Frames for Framed<S> {
    #[inline(always)]
    fn connection(&self) -> &(dyn Connection + 'static) {
        &self.stream
    }

    #[inline(always)]
    fn connection_mut(&mut self) -> &mut (dyn Connection + 'static) {
        &mut self.stream
    }

    #[cfg(test)]
    fn stream_mut(&mut self) -> Option<&mut dyn Stream> {
        Some(&mut self.stream)
    }

    fn greet(&mut self, greeting: Vec<u8>) {
        self.greeting_out = greeting;
    }

    #[inline(always)]
    fn has_greeted(&self) -> bool {
        self.greeting_out.is_empty()
    }

    fn greeting(
        &mut self,
        envelope: &Envelope,
    ) -> std::result::Result<Option<Vec<u8>>, Unreadable> {
        loop {
            let wanted = match self.greeting_in.first_chunk() {
                Some(&prefix) => envelope.length(prefix).map_err(Unreadable::Invalid)?,
                None => sealed::PREFIX,
            };
            if self.greeting_in.len() == wanted {
                return Ok(Some(std::mem::take(&mut self.greeting_in)));
            }
            let input = self.stream.peek().map_err(Unreadable::Ended)?;
            let piece = input.take(wanted - self.greeting_in.len());
            let count = piece.len();
            if count == 0 {
                return Ok(None);
            }
            piece.append_to(&mut self.greeting_in);
            self.stream.consume(count);
        }
    }

    fn send(&mut self, frames: &[Frame<'_>]) -> usize {
        if frames.iter().any(|it| self.is_long(it)) && self.has_greeted() {
            return self.write_runs(frames);
        }
        if frames.len() <= 1 || self.stream.capabilities().batches {
            return self.write_together(frames);
        }
        // A frame that starts a write can be read where it lies.
        let is_taken = |frame: &&[Frame<'_>]| self.write_together(frame) == 1;
        frames.chunks(1).take_while(is_taken).count()
    }

    #[inline(always)]
    fn has_begun(&self) -> bool {
        self.begun > 0
    }

    fn in_flight(&self) -> usize {
        self.stream.undelivered().saturating_sub(self.begun)
    }

    #[inline(always)]
    fn next_frame(&mut self) -> Result<Option<Arrival<'_>>> {
        let (header, start, offset) = match self.input {
            Input::Body(header, offset) => (header, 0, offset),
            _ => {
                let is_between = self.is_between_frames();
                if is_between && self.stream.capabilities().is_socket && !self.pass_filler()? {
                    return Ok(None);
                }
                let input = self.stream.peek()?;
                if input.is_empty() {
                    return Ok(None);
                }
                let is_whole = |it: &Header| is_between && it.frame_len() <= input.len();
                match Header::read(input).filter(is_whole) {
                    Some(header) => {
                        self.input = Input::Between(header.frame_len());
                        (header, frame::header_len(header.kind), 0)
                    }
                    None => match self.collect_header()? {
                        Some(header) => (header, 0, 0),
                        None => return Ok(None),
                    },
                }
            }
        };
        let length = header.length as usize;
        let body = match length {
            0 => Some(Src::EMPTY),
            // Looking at the input of a long body would draw it into the stream's own buffer.
            _ if start == 0 => None,
            _ => Some(self.stream.peek()?.skip(start).take(length)),
        };
        Ok(Some(Arrival {
            header,
            body: body.filter(|body| body.len() == length),
            offset,
        }))
    }

    #[inline(always)]
    fn pass(&mut self) {
        if let Input::Between(size @ 1..) = self.input {
            self.stream.consume(size);
        }
        self.input = Input::Between(0);
    }

    #[inline]
    fn place(&mut self, into: Dst<'_>) -> Result<usize> {
        self.advance(into.len(), |stream, most| stream.read(into.take(most)))
    }

    fn skip(&mut self, most: usize) -> Result<usize> {
        self.advance(most, |stream, most| {
            let count = stream.peek()?.len().min(most);
            stream.consume(count);
            Ok(count)
        })
    }
}

impl<S> Deref for Framed<S> {
    type Target = S;

    #[inline(always)]
    fn deref(&self) -> &S {
        &self.stream
    }
}

impl<S> DerefMut for Framed<S> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut S {
        &mut self.stream
    }
}

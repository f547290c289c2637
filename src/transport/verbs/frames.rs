//! Frames on a verbs connection: its stream, with shortcuts for a frame that fits in one send.

use std::collections::VecDeque;

use arrayvec::ArrayVec;

use super::buffers::SEGMENT;
use super::connection::VerbsConnection;
use crate::error::Result;
use crate::sys::span::{Dst, Src};
use crate::transport::frame::{Arrival, Body, Frame};
use crate::transport::sealed::Envelope;
use crate::transport::{Connection, Framed, Frames, Stream, Unreadable};

/// A shorter body is copied even if it is registered, so that its send completes at once.
pub const LEAST_LENT: usize = 1 << 10;

pub struct VerbsFrames {
    framed: Framed<VerbsConnection>,
    /// How many frames `send` has taken.
    taken: usize,
    /// The frames whose bodies the device may still read, each with its count of requests.
    lent: VecDeque<(usize, u64)>,
}

impl VerbsFrames {
    pub fn new(connection: VerbsConnection) -> Self {
        Self {
            framed: Framed::new(connection),
            taken: 0,
            lent: VecDeque::new(),
        }
    }

    fn lend(&mut self, frame: &Frame<'_>) -> Option<()> {
        let Body::Registered(body, registration) = frame.body else {
            return None;
        };
        let fits = body.len() >= LEAST_LENT && frame.size() <= SEGMENT;
        (fits && self.has_greeted() && !self.has_begun()).then_some(())?;
        let released = self.framed.released();
        while self.lent.pop_front_if(|it| it.1 <= released).is_some() {}
        self.lent
            .push_back((self.taken, self.framed.lend(frame, registration)?));
        Some(())
    }
}

impl Frames for VerbsFrames {
    fn connection(&self) -> &(dyn Connection + 'static) {
        self.framed.connection()
    }

    fn connection_mut(&mut self) -> &mut (dyn Connection + 'static) {
        self.framed.connection_mut()
    }

    #[cfg(test)]
    fn stream_mut(&mut self) -> Option<&mut dyn Stream> {
        self.framed.stream_mut()
    }

    fn greet(&mut self, greeting: Vec<u8>) {
        self.framed.greet(greeting)
    }

    fn has_greeted(&self) -> bool {
        self.framed.has_greeted()
    }

    fn greeting(
        &mut self,
        envelope: &Envelope,
    ) -> std::result::Result<Option<Vec<u8>>, Unreadable> {
        self.framed.greeting(envelope)
    }

    fn send(&mut self, frames: &[Frame<'_>]) -> usize {
        if frames.is_empty() {
            return self.framed.send(frames);
        }
        let is_taken = |frame: &&Frame<'_>| {
            let is_taken = self.lend(frame).is_some() || self.framed.send(&[**frame]) == 1;
            self.taken += usize::from(is_taken);
            is_taken
        };
        frames.iter().take_while(is_taken).count()
    }

    fn has_begun(&self) -> bool {
        self.framed.has_begun()
    }

    fn try_send(&mut self, head: &[u8], parts: &[Src<'_>]) -> bool {
        let mut all = ArrayVec::<Src<'_>, 8>::new();
        all.push(head.into());
        // A write of one segment is whole, or takes nothing.
        all.try_extend_from_slice(parts).is_ok()
            && all.iter().map(|it| it.len()).sum::<usize>() <= SEGMENT
            && self.framed.write(&all) > 0
    }

    fn held(&self) -> usize {
        let mut lent = self.lent.iter();
        let oldest = lent.find(|it| it.1 > self.framed.released());
        oldest.map_or(0, |it| self.taken - it.0)
    }

    fn recall(&mut self) {
        if self.held() > 0 {
            VerbsConnection::recall(&mut self.framed);
        }
    }

    fn in_flight(&self) -> usize {
        self.framed.in_flight()
    }

    fn next_frame(&mut self) -> Result<Option<Arrival<'_>>> {
        self.framed.next_frame()
    }

    fn pass(&mut self) {
        self.framed.pass()
    }

    fn place(&mut self, into: Dst<'_>) -> Result<usize> {
        self.framed.place(into)
    }

    fn skip(&mut self, most: usize) -> Result<usize> {
        self.framed.skip(most)
    }
}

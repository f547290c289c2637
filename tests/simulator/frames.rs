//! What a fake connection does with whole frames: shared memory opens the fast paths, and a device
//! may read a body long after it has taken the frame.

use rucx::error::Result;
use rucx::sys::span::{Dst, Src};
use rucx::transport::frame::{Arrival, Frame, Header};
use rucx::transport::sealed::Envelope;
use rucx::transport::{Connection, Framed, Frames, Kind, Stream, Unreadable};

use crate::network::FakeConnection;

/// The most frames that a device holds.
const HELD: usize = 3;

pub struct FakeFrames(Framed<FakeConnection>);

impl FakeFrames {
    pub fn new(connection: FakeConnection) -> Self {
        Self(Framed::new(connection))
    }

    /// How many more bytes the connection holds, if it works.
    fn room(&self) -> Option<usize> {
        let (fabric, id) = (self.0.fabric.borrow(), self.0.id);
        let (own, peer) = (&fabric.sockets[id], &fabric.sockets[id ^ 1]);
        let room = fabric
            .plan
            .capacity
            .saturating_sub(own.flight.len() + peer.input.len());
        (own.connected && own.error.is_none()).then_some(room)
    }

    fn hold(&mut self, frames: &[Frame<'_>]) -> usize {
        let has_room = self.room().is_some_and(|room| room > 0);
        let socket = &mut self.0.fabric.borrow_mut().sockets[self.0.id];
        let count = frames
            .len()
            .min(usize::from(has_room) * (HELD - socket.held.len()));
        for frame in &frames[..count] {
            // SAFETY: the core keeps a held frame's bytes until it is released or recalled.
            let keep = |part: Src<'_>| unsafe { Src::from_raw(part.as_ptr(), part.len()) };
            let rest = [frame.body.on_host(), frame.trailer].map(keep);
            socket.held.push_back((frame.head.into(), rest));
        }
        socket.wants_room |= count < frames.len();
        count
    }
}

impl Frames for FakeFrames {
    fn connection(&self) -> &(dyn Connection + 'static) {
        self.0.connection()
    }

    fn connection_mut(&mut self) -> &mut (dyn Connection + 'static) {
        self.0.connection_mut()
    }

    fn greet(&mut self, greeting: Vec<u8>) {
        self.0.greet(greeting);
    }

    fn has_greeted(&self) -> bool {
        self.0.has_greeted()
    }

    fn greeting(
        &mut self,
        envelope: &Envelope,
    ) -> std::result::Result<Option<Vec<u8>>, Unreadable> {
        self.0.greeting(envelope)
    }

    fn send(&mut self, frames: &[Frame<'_>]) -> usize {
        if self.0.kind != Kind::Verbs || !self.0.fabric.borrow().plan.holds_frames {
            return self.0.send(frames);
        }
        self.0.send(&[]);
        if self.has_greeted() {
            self.hold(frames)
        } else {
            0
        }
    }

    fn has_begun(&self) -> bool {
        self.0.has_begun()
    }

    fn try_send(&mut self, head: &[u8], parts: &[Src<'_>]) -> bool {
        assert!(
            self.has_greeted() && !self.has_begun(),
            "the fast path cuts into other bytes"
        );
        let parts = [&[head.into()], parts].concat();
        let len: usize = parts.iter().map(|part| part.len()).sum();
        self.0.is_whole = self.0.kind != Kind::Tcp && self.room().is_some_and(|room| room >= len);
        let is_sent = self.0.is_whole && self.0.write(&parts) == len;
        self.0.is_whole = false;
        is_sent
    }

    fn held(&self) -> usize {
        self.0.fabric.borrow().sockets[self.0.id].held.len()
    }

    fn recall(&mut self) {
        for _ in 0..self.held() {
            self.0.fabric.borrow_mut().read_held(self.0.id);
        }
    }

    fn in_flight(&self) -> usize {
        self.0.in_flight()
    }

    fn next_frame(&mut self) -> Result<Option<Arrival<'_>>> {
        self.0.next_frame()
    }

    fn has_ready_frames(&self) -> bool {
        self.0.kind == Kind::Shm && self.0.is_between_frames()
    }

    fn ready_frame(&mut self) -> Option<Src<'_>> {
        assert!(
            self.0.is_between_frames(),
            "the fast path reads amid a frame"
        );
        let input = self.0.peek().ok()?;
        let len = Header::read(input)?.frame_len();
        (len <= input.len()).then_some(())?;
        self.0.next_frame().ok()?;
        Some(self.0.peek().ok()?.take(len))
    }

    fn pass(&mut self) {
        self.0.pass();
    }

    fn place(&mut self, into: Dst<'_>) -> Result<usize> {
        self.0.place(into)
    }

    fn skip(&mut self, most: usize) -> Result<usize> {
        self.0.skip(most)
    }
}

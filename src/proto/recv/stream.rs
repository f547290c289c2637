//! Receiving endpoints' byte streams.

use std::collections::VecDeque;

use slotmap::SecondaryMap;

use super::{Effects, Place, Sink};
use crate::endpoint::{EndpointId, PeerId};
use crate::error::{Error, Result};
use crate::proto::{Completion, Event, Events, Started, Ticket, Token};
use crate::sys::heap::Buf;
use crate::sys::span::Src;

/// The most in one piece of bytes that no receive was waiting for.
const PIECE: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub struct StreamReceive {
    pub token: Token,
    /// A buffer, or one on a device.
    pub sink: Sink,
    /// It completes with any multiple of this many bytes, but none.
    pub unit: usize,
}

/// One endpoint's stream. Either queue is empty, but for a last piece with nothing unread.
#[derive(Default)]
struct Inbox {
    pieces: VecDeque<Piece>,
    /// With how much each has got.
    waiting: VecDeque<(StreamReceive, usize)>,
    unread: usize,
    is_listed: bool,
}

struct Piece {
    peer: PeerId,
    bytes: Buf,
    read: usize,
    filled: usize,
}

impl Piece {
    /// Counts so many more of its bytes as read.
    fn consume(&mut self, count: usize, effects: &mut Effects) {
        self.read += count;
        effects.backlog.release(self.peer, count, count);
    }
}

fn done(receive: StreamReceive, result: Result, length: usize) -> Event {
    Event::Done(receive.token, completion(result, length))
}

fn completion(result: Result, length: usize) -> Completion {
    Completion {
        result,
        tag: 0,
        length,
    }
}

#[derive(Default)]
pub struct Streams {
    inboxes: SecondaryMap<EndpointId, Box<Inbox>>,
    /// Endpoints that have got bytes since they were last reported. Some may be gone.
    readable: VecDeque<EndpointId>,
}

impl Streams {
    /// Lets a live endpoint take bytes, until `close`.
    pub fn open(&mut self, id: EndpointId) {
        self.inboxes
            .entry(id)
            .expect("the endpoint lives")
            .or_default();
    }

    /// Where an endpoint's next bytes go, of which `coming` are known of.
    pub fn window(
        &mut self,
        id: EndpointId,
        peer: PeerId,
        coming: usize,
        effects: &mut Effects,
    ) -> Result<Place<'_>> {
        let Some(inbox) = self.inboxes.get_mut(id) else {
            return Ok(Place::NOWHERE);
        };
        if let Some((receive, filled)) = inbox.waiting.front() {
            return Ok(match receive.sink {
                Sink::Buffer(buffer) => Place::Host(buffer.skip(*filled)),
                Sink::Device(buffer) => Place::on_device(buffer, *filled, receive.token),
                _ => Place::NOWHERE,
            });
        }
        let has_room = |it: &Piece| it.filled < it.bytes.len() && it.peer == peer;
        if !inbox.pieces.back().is_some_and(has_room) {
            let len = Buf::capacity_for(coming.min(PIECE));
            let bytes = effects.pool.get(len).ok_or(Error::NoMemory)?;
            inbox.pieces.pop_back_if(|piece| piece.read == piece.filled);
            inbox.pieces.push_back(Piece {
                peer,
                bytes,
                read: 0,
                filled: 0,
            });
        }
        let piece = inbox.pieces.back().expect("there is one with room");
        Ok(Place::Host(piece.bytes.dst().skip(piece.filled)))
    }

    /// `count` bytes are in the window. `ends` says that they were the last of their frame.
    pub fn advance(&mut self, id: EndpointId, count: usize, ends: bool, effects: &mut Effects) {
        let Some(inbox) = self.inboxes.get_mut(id) else {
            return;
        };
        if let Some((receive, filled)) = inbox.waiting.front_mut() {
            *filled += count;
            if *filled == receive.sink.capacity() || ends && *filled % receive.unit == 0 {
                effects.events.push(done(*receive, Ok(()), *filled));
                inbox.waiting.pop_front();
            }
        } else if let Some(piece) = inbox.pieces.back_mut() {
            piece.filled += count;
            inbox.unread += count;
            effects.backlog.store(piece.peer, count, count);
            self.list(id);
        }
    }

    /// Gives a whole frame to the oldest receive, if that completes it.
    #[inline]
    pub fn fill_oldest(&mut self, id: EndpointId, data: Src<'_>) -> Option<Token> {
        let waiting = &mut self.inboxes.get_mut(id)?.waiting;
        let &(
            receive @ StreamReceive {
                sink: Sink::Buffer(buffer),
                ..
            },
            0,
        ) = waiting.front()?
        else {
            return None;
        };
        let (len, capacity) = (data.len(), buffer.len());
        let fits =
            len == capacity || (1..capacity).contains(&len) && len.is_multiple_of(receive.unit);
        fits.then(|| {
            waiting.pop_front();
            buffer.copy_from(data);
            receive.token
        })
    }

    /// Has `poll_readable` report an endpoint that has bytes to read.
    pub fn list(&mut self, id: EndpointId) {
        if let Some(inbox) = self.inboxes.get_mut(id)
            && inbox.unread > 0
            && !std::mem::replace(&mut inbox.is_listed, true)
        {
            if self.readable.len() > 2 * self.inboxes.len() {
                self.readable.retain(|&id| self.inboxes.contains_key(id));
            }
            self.readable.push_back(id);
        }
    }

    /// An endpoint that has got bytes since it was last reported.
    pub fn poll_readable(&mut self) -> Option<EndpointId> {
        loop {
            let id = self.readable.pop_front()?;
            if let Some(inbox) = self.inboxes.get_mut(id) {
                inbox.is_listed = false;
                if inbox.unread > 0 {
                    return Some(id);
                }
            }
        }
    }

    /// Whether a receive waits.
    pub fn is_awaited(&self, id: EndpointId) -> bool {
        self.inboxes
            .get(id)
            .is_some_and(|inbox| !inbox.waiting.is_empty())
    }

    pub fn unread(&self, id: EndpointId) -> usize {
        self.inboxes.get(id).map_or(0, |inbox| inbox.unread)
    }

    /// What came before the `failure` of a live endpoint can still be read.
    pub fn receive(
        &mut self,
        id: EndpointId,
        receive: StreamReceive,
        failure: Option<Error>,
        effects: &mut Effects,
    ) -> Started {
        self.open(id);
        let inbox = &mut self.inboxes[id];
        let available = inbox.unread.min(receive.sink.capacity());
        let is_enough = available >= receive.unit || receive.sink.capacity() == 0;
        let wanted = match (is_enough, failure) {
            (true, _) => available - available % receive.unit.max(1),
            (false, None) => available,
            (false, Some(error)) => return Started::Done(completion(Err(error), 0)),
        };
        let mut copied = 0;
        while let Some(piece) = inbox.pieces.front_mut().filter(|_| copied < wanted) {
            let unread = piece.bytes.src().take(piece.filled).skip(piece.read);
            let part = unread.take(wanted - copied);
            match receive.sink {
                Sink::Buffer(buffer) => _ = buffer.skip(copied).copy_from(part),
                Sink::Device(buffer) => effects.landings.write(buffer, copied, part, receive.token),
                _ => {}
            }
            let count = part.len();
            piece.consume(count, effects);
            copied += count;
            if let Some(piece) = inbox.pieces.pop_front_if(|it| it.read == it.filled) {
                effects.pool.put(piece.bytes);
            }
        }
        inbox.unread -= wanted;
        if is_enough && receive.sink.is_filled_later() {
            effects.events.push(done(receive, Ok(()), wanted));
            return Started::Pending(Ticket::Committed);
        } else if is_enough {
            return Started::Done(completion(Ok(()), wanted));
        }
        inbox.waiting.push_back((receive, wanted));
        Started::Pending(Ticket::Stream(id))
    }

    /// The next piece of the stream, and where its unread bytes start.
    pub fn take_piece(&mut self, id: EndpointId, effects: &mut Effects) -> Option<(Buf, usize)> {
        let inbox = self.inboxes.get_mut(id).filter(|inbox| inbox.unread > 0)?;
        let mut piece = inbox.pieces.pop_front()?;
        let start = piece.read;
        piece.consume(piece.filled - start, effects);
        piece.bytes.truncate(piece.filled);
        inbox.unread -= piece.filled - start;
        Some((piece.bytes, start))
    }

    /// A receive that has got some bytes completes with them, so that none are lost.
    pub fn cancel(&mut self, id: EndpointId, token: Token, events: &mut Events) {
        let Some(inbox) = self.inboxes.get_mut(id) else {
            return;
        };
        let index = inbox.waiting.iter().position(|it| it.0.token == token);
        if let Some((receive, filled)) = index.and_then(|index| inbox.waiting.remove(index)) {
            let result = if filled > 0 {
                Ok(())
            } else {
                Err(Error::Canceled)
            };
            events.push(done(receive, result, filled));
        }
    }

    pub fn abort_receives(&mut self, id: EndpointId, error: Error, events: &mut Events) {
        if let Some(inbox) = self.inboxes.get_mut(id) {
            for (receive, filled) in inbox.waiting.drain(..) {
                events.push(done(receive, Err(error), filled));
            }
        }
    }

    /// Cancels an endpoint's receives, and drops what it has not read.
    pub fn close(&mut self, id: EndpointId, effects: &mut Effects) {
        self.abort_receives(id, Error::Canceled, &mut effects.events);
        for mut piece in self.inboxes.remove(id).into_iter().flat_map(|it| it.pieces) {
            piece.consume(piece.filled - piece.read, effects);
        }
    }
}

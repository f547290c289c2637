//! `isend`, `irecv` and `test`. A connection that has failed still takes requests, so that NCCL
//! hears of the failure from `test`, and only after every message that did arrive.

use super::connection::{self, ConnectionId, Held, Place, Role};
use super::engine::Engine;
use super::{Blame, Buffer, Fault, MAX_GROUP, MAX_MESSAGE, MemoryId, Result, Sizes};
use crate::error::Error;
use crate::memory::Payload;
use crate::sys::span::{Dst, Src};
use crate::worker::{Effort, Envelope, Message, Receive, Sink, Source, Started, Ticket};

impl Engine {
    pub fn send(
        &mut self,
        id: ConnectionId,
        buffer: Buffer<Src<'static>>,
    ) -> Result<Option<usize>> {
        let held = self.lend(buffer.memory);
        let (connection, size) = (self.connection(id), buffer.view.len());
        let Role::Sends(receiver) = connection.role else {
            return Err(Fault::new(Blame::Usage, "a receive comm cannot send"));
        };
        if size > MAX_MESSAGE {
            let message = format!("a send of {size} bytes is larger than the limit, {MAX_MESSAGE}");
            return Err(Fault::new(Blame::Argument, message));
        }
        let Some(request) = connection.begin() else {
            self.progress();
            return Ok(None);
        };
        let place = Place {
            connection: id,
            request,
            part: 0,
        };
        let envelope = Envelope::Tag(connection::wire_tag(receiver, buffer.tag));
        let started = match connection.endpoint.as_ref().ok().copied() {
            Some(endpoint)
                if self
                    .worker
                    .try_send(endpoint, envelope, &[buffer.view], size, Effort::Full) =>
            {
                Ok(()).into()
            }
            Some(endpoint) => {
                let source = Source::Bytes(Payload::lent(buffer.view));
                let message = Message { envelope, source };
                self.worker.send(endpoint, message, place.token())
            }
            None => Err(Error::NotConnected).into(),
        };
        self.record(place, buffer.memory, size, started, held);
        self.take_events();
        Ok(Some(request))
    }

    pub fn receive(
        &mut self,
        id: ConnectionId,
        group: &[Buffer<Dst<'static>>],
        is_watched: bool,
    ) -> Result<Option<usize>> {
        assert!((1..=MAX_GROUP).contains(&group.len()));
        let mut staged = match group {
            [buffer] if is_watched && !buffer.view.is_empty() => {
                let short = || Fault::of(Error::NoMemory, "cannot post a receive");
                Some(
                    self.worker
                        .pool()
                        .get(buffer.view.len())
                        .ok_or_else(short)?,
                )
            }
            _ => None,
        };
        let connection = self.connection(id);
        if connection.role != Role::Receives {
            return Err(Fault::new(Blame::Usage, "a send comm cannot receive"));
        }
        let Some(request) = connection.begin() else {
            self.progress();
            return Ok(None);
        };
        for (part, buffer) in group.iter().enumerate() {
            let place = Place {
                connection: id,
                request,
                part,
            };
            let (into, held) = match staged.take() {
                Some(staged) => {
                    // SAFETY: the request holds the bytes, which do not move, until it ends.
                    let into = unsafe { Dst::from_raw(staged.dst().as_ptr(), staged.len()) };
                    (into, Held::Staged(staged, buffer.view))
                }
                None => (buffer.view, self.lend(buffer.memory)),
            };
            let (token, sink) = (place.token(), Sink::Buffer(into));
            let tag = connection::wire_tag(id, buffer.tag);
            let mut started = self.worker.receive(tag, u64::MAX, Receive { token, sink });
            // Nothing more will come on a connection that has failed.
            if let (Started::Pending(ticket), Err(_)) = (started, &self.connection(id).endpoint) {
                started = self
                    .worker
                    .cancel(token, ticket)
                    .map_or(started, Started::Done);
            }
            self.record(place, buffer.memory, buffer.view.len(), started, held);
        }
        self.take_events();
        Ok(Some(request))
    }

    fn lend(&self, memory: MemoryId) -> Held {
        let loan = self
            .memories
            .get(&memory)
            .and_then(|it| self.worker.lend(it));
        loan.map_or(Held::Nothing, Held::Loan)
    }

    fn record(
        &mut self,
        place: Place,
        memory: MemoryId,
        size: usize,
        started: Started,
        held: Held,
    ) {
        let connection = self.connection(place.connection);
        match started {
            Started::Pending(ticket) => {
                connection.add_part(place.request, memory, size, ticket, held)
            }
            Started::Done(completion) => {
                connection.add_part(place.request, memory, size, Ticket::Committed, held);
                self.finish(place, completion);
            }
        }
    }

    pub fn test(&mut self, id: ConnectionId, request: usize) -> Result<Option<Sizes>> {
        if let Some(sizes) = self.connection(id).take(request)? {
            return Ok(Some(sizes));
        }
        self.progress();
        self.connection(id).take(request)
    }
}

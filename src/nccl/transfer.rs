//! `isend`, `irecv` and `test`. A connection that has failed still takes requests, so that NCCL
//! hears of the failure from `test`, and only after every message that did arrive.

use std::rc::Rc;

use super::connection::{self, ConnectionId, Held, Place, Role};
use super::engine::Engine;
use super::{Blame, Buffer, Fault, MAX_GROUP, MAX_MESSAGE, MemoryId, Result, Sizes};
use crate::error::Error;
use crate::memory::Payload;
use crate::memory::device::DeviceBuffer;
use crate::sys::span::{Dst, Src};
use crate::transport::verbs::PortMover;
use crate::worker::{Effort, Envelope, Message, Receive, Sink, Source, Started, Ticket, Worker};

impl Engine {
    pub fn send(
        &mut self,
        id: ConnectionId,
        buffer: Buffer<Src<'static>>,
    ) -> Result<Option<usize>> {
        let on_gpu = self.on_gpu(buffer.memory, buffer.view);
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
        let post = |worker: &mut Worker, endpoint, source| {
            worker.send(endpoint, Message { envelope, source }, place.token())
        };
        let started = match (connection.endpoint.as_ref().ok().copied(), on_gpu) {
            (Some(endpoint), Some(on_gpu)) => match self.worker.outflow(*on_gpu) {
                Ok(outflow) => post(&mut self.worker, endpoint, Source::Device(outflow)),
                Err(error) => Err(error).into(),
            },
            (Some(endpoint), None) => {
                let (worker, view) = (&mut self.worker, buffer.view);
                match worker.try_send(endpoint, envelope, &[view], size, Effort::Full) {
                    true => Ok(()).into(),
                    false => post(worker, endpoint, Source::Bytes(Payload::lent(view))),
                }
            }
            (None, _) => Err(Error::NotConnected).into(),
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
            let on_gpu = self.on_gpu(buffer.memory, buffer.view.as_src());
            let (sink, held) = match (staged.take(), on_gpu) {
                (Some(staged), on_gpu) => {
                    // SAFETY: the request holds the bytes, which do not move, until it ends.
                    let into = unsafe { Dst::from_raw(staged.dst().as_ptr(), staged.len()) };
                    let held = match on_gpu {
                        Some(on_gpu) => Held::StagedForGpu(staged, on_gpu),
                        None => Held::Staged(staged, buffer.view),
                    };
                    (Sink::Buffer(into), held)
                }
                (None, Some(on_gpu)) => {
                    let on_gpu = Rc::<DeviceBuffer>::from(on_gpu);
                    // SAFETY: the request holds the buffer until it ends.
                    let sink = Sink::Device(unsafe { &*Rc::as_ptr(&on_gpu) });
                    (sink, Held::Gpu(on_gpu))
                }
                (None, None) => (Sink::Buffer(buffer.view), self.lend(buffer.memory)),
            };
            let token = place.token();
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

    /// A buffer as device memory, if it was registered as that and is not empty.
    #[inline]
    fn on_gpu(&self, memory: MemoryId, view: Src<'static>) -> Option<Box<DeviceBuffer>> {
        self.worker.has_mover().then_some(())?;
        let registration = self.memories.get(&memory).filter(|_| !view.is_empty())?;
        // SAFETY: the view is valid for as long as it is used.
        let span = unsafe { PortMover::span(&registration.pins, view.as_ptr().addr(), view.len()) };
        let buffer = Box::new(DeviceBuffer::new(span?, None));
        buffer.nearest_port(|_| self.worker.lend(registration));
        Some(buffer)
    }

    /// Returns once a GPU's kernels see all that has been received into it. A read by the device that
    /// wrote cannot pass those writes, so one of any buffer serves for all.
    pub fn flush(&mut self, group: &[Buffer<Src<'static>>]) -> Result {
        let mut on_gpu = (group.iter().rev()).filter_map(|it| self.on_gpu(it.memory, it.view));
        let Some(last) = on_gpu.next() else {
            return Ok(());
        };
        let read = (self.worker).copy_from_device(Dst::from(&mut [0][..]), &last);
        read.map_err(|error| Fault::of(error, "cannot read back from the GPU"))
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

//! One end of a connection, and its requests. Nothing here talks to the peer.

use std::num::NonZeroUsize;
use std::rc::Rc;

use arrayvec::ArrayVec;

use super::{Blame, Fault, MemoryId, Result, lines};
use crate::error::Error;
use crate::memory::device::DeviceBuffer;
use crate::sys::heap::Buf;
use crate::sys::span::Dst;
use crate::transport::verbs::Loan;
use crate::worker::{Completion, EndpointId, Ticket, Token, Worker};

/// The most buffers in one receive.
pub const MAX_GROUP: usize = 8;
/// The most outstanding requests of one end: NCCL's 32 groups, as a sender sees them.
pub const MAX_REQUESTS: usize = 32 * MAX_GROUP;

/// Never zero, and never reused by an engine. A receiving end has its listener's.
pub(super) type ConnectionId = u32;

/// The sizes of a request's messages, in the order of its buffers.
pub type Sizes = ArrayVec<usize, MAX_GROUP>;

/// A message to send, or room for one.
#[derive(Clone, Copy, Debug)]
pub struct Buffer<View> {
    pub view: View,
    pub tag: i32,
    pub memory: MemoryId,
}

/// The core's tag for one of NCCL's. The core matches each tag in order, so the n-th message with a
/// tag fills the n-th buffer posted for it, which is in the oldest group that has room for it.
pub(super) fn wire_tag(receiver: ConnectionId, tag: i32) -> u64 {
    u64::from(receiver) << 32 | u64::from(tag.cast_unsigned())
}

pub(super) fn receiver_of(wire_tag: u64) -> ConnectionId {
    (wire_tag >> 32) as ConnectionId
}

/// Names one buffer of one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub connection: ConnectionId,
    pub request: usize,
    pub part: usize,
}

impl Place {
    pub fn token(self) -> Token {
        let bits = (self.connection as usize) << 32 | self.request << 8 | self.part;
        Token(NonZeroUsize::new(bits).expect("no connection is number zero"))
    }

    pub fn of(token: Token) -> Self {
        let bits = token.0.get();
        Self {
            connection: (bits >> 32) as ConnectionId,
            request: bits >> 8 & 0xff_ffff,
            part: bits & 0xff,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// To the receiving end with this number.
    Sends(ConnectionId),
    /// A sender has committed itself, and NCCL has yet to accept.
    Offered,
    Receives,
}

pub(super) struct Connection {
    pub role: Role,
    /// Once this is a fault, no operation is left in the core.
    pub endpoint: Result<EndpointId>,
    /// An empty one is free.
    requests: Vec<ArrayVec<Part, MAX_GROUP>>,
    free: Vec<usize>,
}

struct Part {
    memory: MemoryId,
    /// Of the buffer.
    size: usize,
    state: State,
    held: Held,
}

/// What an operation holds until it ends.
pub(super) enum Held {
    Nothing,
    /// Lets a device use NCCL's own registration of the buffer.
    Loan(#[expect(dead_code, reason = "held for its effect")] Loan),
    /// Where a watched message lands, and NCCL's buffer for it.
    Staged(Buf, Dst<'static>),
    /// The same for a buffer on a GPU.
    StagedForGpu(Buf, Box<DeviceBuffer>),
    /// What the core's sink refers to.
    Gpu(#[expect(dead_code, reason = "held until the receive ends")] Rc<DeviceBuffer>),
}

// SAFETY: NCCL's buffer belongs to the process, and what is ours is used only under the engine's lock.
unsafe impl Send for Held {}

#[derive(Clone, Copy)]
enum State {
    Pending(Ticket),
    /// With the size of the message.
    Done(usize),
    /// The connection's fault says why.
    Failed,
}

impl Connection {
    pub fn new(role: Role, endpoint: Result<EndpointId>) -> Self {
        Self {
            role,
            endpoint,
            requests: Vec::new(),
            free: Vec::new(),
        }
    }

    /// Begins a request, if there is room for one. It must be given at least one part.
    pub fn begin(&mut self) -> Option<usize> {
        self.free.pop().or_else(|| {
            let request = self.requests.len();
            (request < MAX_REQUESTS).then(|| self.requests.push(ArrayVec::new()))?;
            Some(request)
        })
    }

    pub fn add_part(
        &mut self,
        request: usize,
        memory: MemoryId,
        size: usize,
        ticket: Ticket,
        held: Held,
    ) {
        let state = State::Pending(ticket);
        self.requests[request].push(Part {
            memory,
            size,
            state,
            held,
        });
    }

    /// Records how an operation ended. A failure is the whole connection's.
    pub fn finish(
        &mut self,
        place: Place,
        mut completion: Completion,
        worker: &mut Worker,
    ) -> Result {
        let part = &mut self.requests[place.request][place.part];
        match std::mem::replace(&mut part.held, Held::Nothing) {
            Held::Staged(staged, into) if completion.result.is_ok() => {
                lines::publish(into, staged.src().take(completion.length));
                worker.pool().put(staged);
            }
            Held::StagedForGpu(staged, into) if completion.result.is_ok() => {
                let message = staged.src().take(completion.length);
                completion.result = worker.copy_to_device(&into, message);
                worker.pool().put(staged);
            }
            _ => {}
        }
        part.state = match (completion.result, self.role) {
            (Ok(()), Role::Sends(_)) => State::Done(part.size),
            (Ok(()), _) => State::Done(completion.length),
            (Err(_), _) => State::Failed,
        };
        let room = part.size;
        completion.result.map_err(|error| match error {
            Error::Truncated => Fault::new(
                Blame::Usage,
                format_args!(
                    "a message of {} bytes with tag {} is larger than its receive buffer of {room} \
                     bytes; the ranks may disagree on a size or on NCCL's settings",
                    completion.length, completion.tag as i32
                ),
            ),
            error => self.lost(error),
        })
    }

    /// What to say when the core fails this connection.
    pub fn lost(&self, error: Error) -> Fault {
        let what = match self.role {
            Role::Sends(_) => "the receiver has closed, died or been cut off",
            Role::Offered | Role::Receives => "the sender has closed, died or been cut off",
        };
        match error {
            Error::NoMemory | Error::ExceedsLimit => Fault::of(error, "a transfer failed"),
            _ => Fault::new(Blame::Peer, format_args!("{what}: {error}")),
        }
    }

    /// The operations that the core has, and the memory that each uses.
    pub fn pending(&self, id: ConnectionId) -> Vec<(Token, Ticket, MemoryId)> {
        let mut pending = Vec::new();
        for (request, parts) in self.requests.iter().enumerate() {
            for (part, Part { memory, state, .. }) in parts.iter().enumerate() {
                if let State::Pending(ticket) = *state {
                    let place = Place {
                        connection: id,
                        request,
                        part,
                    };
                    pending.push((place.token(), ticket, *memory));
                }
            }
        }
        pending
    }

    /// Frees a request that has ended, and tells how it did.
    pub fn take(&mut self, request: usize) -> Result<Option<Sizes>> {
        let Some(parts) = self.requests.get_mut(request).filter(|it| !it.is_empty()) else {
            let message = "the request has been reported as ended already";
            return Err(Fault::new(Blame::Usage, message));
        };
        let mut sizes = Sizes::new();
        for part in &*parts {
            match part.state {
                State::Done(size) => sizes.push(size),
                State::Pending(_) => return Ok(None),
                // The request stays, so that it gives the same answer if it is tested again.
                State::Failed => return self.endpoint.clone().map(|_| None),
            }
        }
        parts.clear();
        self.free.push(request);
        Ok(Some(sizes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_and_tags_keep_their_fields_apart() {
        let place = Place {
            connection: ConnectionId::MAX,
            request: MAX_REQUESTS - 1,
            part: MAX_GROUP - 1,
        };
        assert_eq!(Place::of(place.token()), place);
        assert_eq!(receiver_of(wire_tag(5, -1)), 5);
    }
}

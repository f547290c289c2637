//! What a worker has to tell its program. No callback runs inside the core: its owner takes these
//! one at a time, and calls out once its borrow has ended.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use slotmap::SlotMap;

use super::recv::TransferId;
use super::send::OfferId;
use super::wire::AmWord;
use crate::endpoint::{EndpointId, ListenerId, SendId};
use crate::error::{Error, Result};
use crate::sys::heap::Buf;
use crate::sys::span::Src;

slotmap::new_key_type! {
    /// A client's request to a listener.
    pub struct RequestId;
    pub struct GroupId;
}

/// The program's name for one of its unfinished operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub NonZeroUsize);

/// Where an unfinished operation is, so that it can be cancelled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ticket {
    /// It has begun, and ends when its transfer or its endpoint does.
    #[default]
    Committed,
    Posted {
        tag: u64,
        mask: u64,
        sequence: u64,
    },
    Channel(SendId),
    Stream(EndpointId),
    WorkerFlush,
}

/// How an operation began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Started {
    /// It is over already, and no event follows.
    Done(Completion),
    Pending(Ticket),
}

impl From<Result> for Started {
    #[inline]
    fn from(result: Result) -> Self {
        Self::Done(Completion::of(result))
    }
}

/// How an operation ended. For a receive, `length` is that of the message, even if it was cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub result: Result,
    pub tag: u64,
    pub length: usize,
}

impl Completion {
    #[inline]
    pub const fn of(result: Result) -> Self {
        Self {
            result,
            tag: 0,
            length: 0,
        }
    }
}

#[derive(Debug)]
pub enum Event {
    /// Exactly one per operation. The core has let go of its buffers.
    Done(Token, Completion),
    Message(ActiveMessage),
    /// A send from `Source::Packed` wants these bytes given to `Worker::supply`.
    Pack {
        token: Token,
        offer: OfferId,
        offset: usize,
        length: usize,
    },
    /// The next bytes of a receive into `Sink::Pieces`. Give them to `Worker::recycle` afterwards.
    Unpack {
        token: Token,
        offset: usize,
        data: Piece,
    },
    /// At most one per endpoint.
    Failed(EndpointId, Error),
    /// A client asks to connect. Answer with `Worker::accept` or `Worker::reject`.
    Request(ListenerId, RequestId),
}

#[derive(Debug)]
pub struct ActiveMessage {
    pub id: u16,
    pub header_len: u16,
    /// The sender asked for the data to be there when the handler runs.
    pub whole: bool,
    /// The data, unless it is offered, and then the header.
    pub bytes: Buf,
    /// Data still at the sender, and its length. Pass it to `Worker::receive_offer` or `decline`.
    pub offered: Option<(TransferId, usize)>,
    /// The way back, if the sender asked for one.
    pub reply: Option<EndpointId>,
}

impl ActiveMessage {
    /// One whose data is here. `bytes` must be at least as long as its header.
    #[inline]
    pub fn whole(word: AmWord, bytes: Buf, reply: Option<EndpointId>) -> Self {
        Self {
            id: word.id,
            header_len: word.header_len,
            whole: false,
            bytes,
            offered: None,
            reply,
        }
    }
}

/// Received bytes that a datatype must unpack.
#[derive(Debug)]
pub enum Piece {
    Copied(Buf),
    /// They lie in the transport's own memory, which the worker keeps until they are recycled.
    Lent(Src<'static>),
}

impl Piece {
    #[inline]
    pub fn src(&self) -> Src<'_> {
        match self {
            Self::Copied(bytes) => bytes.src(),
            Self::Lent(bytes) => *bytes,
        }
    }
}

/// Who waits for a channel's flush.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiter {
    Request(Token),
    /// A worker's flush, which waits for several channels.
    Group(GroupId),
    Nobody,
}

struct Group {
    token: Token,
    channels: usize,
    result: Result,
}

#[derive(Default)]
pub struct Events {
    queue: VecDeque<Event>,
    groups: SlotMap<GroupId, Group>,
}

impl Events {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    #[inline(always)]
    pub fn push(&mut self, event: Event) {
        self.queue.push_back(event);
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<Event> {
        self.queue.pop_front()
    }

    /// Ends an operation that reports only a status, unless the program's part in it is over.
    #[inline]
    pub fn complete(&mut self, token: impl Into<Option<Token>>, result: Result) {
        if let Some(token) = token.into() {
            self.push(Event::Done(token, Completion::of(result)));
        }
    }

    /// Takes back the latest event, if it is this operation's completion.
    #[inline]
    pub fn retract(&mut self, token: Token) -> Option<Completion> {
        match self.queue.back()? {
            &Event::Done(done, completion) if done == token => {
                self.queue.pop_back();
                Some(completion)
            }
            _ => None,
        }
    }

    /// Takes back an operation's completion, wherever it is.
    pub fn extract(&mut self, token: Token) -> Option<Completion> {
        let is_it = |event: &Event| matches!(event, Event::Done(done, _) if *done == token);
        match self.queue.remove(self.queue.iter().rposition(is_it)?)? {
            Event::Done(_, completion) => Some(completion),
            _ => None,
        }
    }

    /// Takes back the latest event, if it is a completion.
    pub fn retract_any(&mut self) -> Option<Event> {
        self.queue.pop_back_if(|it| matches!(it, Event::Done(..)))
    }

    /// Puts events before all the others.
    pub fn restore(&mut self, events: impl DoubleEndedIterator<Item = Event>) {
        events.rev().for_each(|event| self.queue.push_front(event));
    }

    /// Makes an operation's completion a failure, and says whether it has one.
    pub fn spoil(&mut self, token: usize, error: Error) -> bool {
        let result = self.queue.iter_mut().find_map(|event| match event {
            Event::Done(done, completion) if done.0.get() == token => Some(&mut completion.result),
            _ => None,
        });
        result.map(|it| *it = Err(error)).is_some()
    }

    /// Whether no operation but this one has an event.
    pub fn concern_only(&self, token: Token) -> bool {
        self.queue.iter().all(|event| match *event {
            Event::Done(done, _) => done == token,
            Event::Pack { .. } | Event::Unpack { .. } => false,
            Event::Message(_) | Event::Failed(..) | Event::Request(..) => true,
        })
    }

    pub fn are_completions(&self) -> bool {
        self.queue.iter().all(|it| matches!(it, Event::Done(..)))
    }

    /// A waiter that completes `token` once so many channels have ended their flush.
    pub fn group(&mut self, token: Token, channels: usize) -> Waiter {
        Waiter::Group(self.groups.insert(Group {
            token,
            channels,
            result: Ok(()),
        }))
    }

    /// A failure that the group has been told of is reported now, since no later flush will find it.
    pub fn cancel_group(&mut self, token: Token) {
        let id = self.groups.iter().find(|it| it.1.token == token);
        if let Some(group) = id.map(|it| it.0).and_then(|id| self.groups.remove(id)) {
            self.complete(token, group.result.and(Err(Error::Canceled)));
        }
    }

    /// Whether the program will hear how this waiter's flush ends.
    #[inline]
    pub fn is_awaited(&self, waiter: Waiter) -> bool {
        match waiter {
            Waiter::Request(_) => true,
            Waiter::Group(id) => self.groups.contains_key(id),
            Waiter::Nobody => false,
        }
    }

    pub fn end_flush(&mut self, waiter: Waiter, result: Result) {
        match waiter {
            Waiter::Request(token) => self.complete(token, result),
            Waiter::Group(id) => {
                let Some(group) = self.groups.get_mut(id) else {
                    return;
                };
                group.channels -= 1;
                // The program knows of its own forced closes, so any other failure is the news.
                group.result = match group.result {
                    Err(Error::Canceled) => result.and(group.result),
                    known => known.and(result),
                };
                if group.channels == 0 {
                    let (token, result) = (group.token, group.result);
                    self.groups.remove(id);
                    self.complete(token, result);
                }
            }
            Waiter::Nobody => {}
        }
    }
}

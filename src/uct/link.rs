//! One connection's protocol: active messages, one-sided operations, flush and fence.
//!
//! A one-sided operation goes through the connection's device if it can, and otherwise through the
//! stream, where the target's progress call checks it against `regions` and carries it out.

use std::collections::{BTreeMap, VecDeque};

use arrayvec::ArrayVec;

use super::address::MAGIC;
use super::key;
use super::regions::Claim;
use super::wire::{HEAD, Head, MESSAGE, Piece, Wire};
use crate::error::{Error, Result};
use crate::sys::cpu::AtomicOp;
use crate::sys::span::{Dst, Src};
use crate::transport::shm::Express;
use crate::transport::{Access, Kind, Operation, Outcome, Step, Target};

// The kinds of frame besides `MESSAGE`, each with its words.
/// Magic, the acceptor's secret, and which of its endpoints may share the connection.
const HELLO: u8 = 2;
/// Secret, address, length. The data follows.
const PUT: u8 = 3;
/// Secret, address, length, ticket.
const GET: u8 = 4;
/// Secret, address, width, ticket or zero, and two operands. The head's number is the operation.
const ATOMIC: u8 = 5;
/// Ticket.
const FLUSH: u8 = 6;
/// Ticket, value. A get's data follows.
const REPLY: u8 = 7;

const MAX_WORDS: usize = 6;
const HELLO_MAGIC: u64 = u32::from_le_bytes([MAGIC[0], MAGIC[1], MAGIC[2], b'T']) as u64;

/// Past this many unfinished operations, sends find no resources.
const MAX_OPERATIONS: usize = 256;
/// More queued replies than a peer that keeps to that limit can cause.
const MAX_BACKLOG: usize = 8 * MAX_OPERATIONS;

/// An active message. Its bytes stay in place until its link is read again.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub id: u8,
    pub data: *const u8,
    pub len: usize,
}

/// A one-sided operation on memory that stays valid until it completes.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub operation: Operation<'static>,
    pub address: u64,
}

/// What reading a link found.
pub enum Input {
    Nothing,
    Message(Message),
    Hello {
        secret: u64,
        endpoint: u64,
    },
    /// Something that was dealt with. There may be more.
    Other,
}

/// Data that is arriving behind its frame.
enum Body {
    Put(Claim),
    Get(u64, Dst<'static>),
}

struct Unfinished<T> {
    done: Option<T>,
    /// Where the data behind the reply goes.
    into: Dst<'static>,
}

struct Flush<T> {
    /// The last operation, and the end of the output, that it waits for.
    ticket: u64,
    mark: u64,
    done: T,
}

/// `T` stands for whoever waits for an operation.
pub struct Link<T> {
    pub wire: Box<Wire>,
    body: Option<Body>,
    last_ticket: u64,
    unfinished: BTreeMap<u64, Unfinished<T>>,
    /// Operations that the device had no room for, oldest first.
    stalled: VecDeque<(u64, Request, Target)>,
    flushes: VecDeque<Flush<T>>,
    /// Nothing may start until all that is unfinished has ended.
    fenced: bool,
    /// The stream carried writes that no reply has confirmed.
    unconfirmed: bool,
    /// Ended, and not yet handed on.
    pub ended: Vec<(T, Outcome)>,
}

fn frame(kind: u8, number: u8, words: &[u64]) -> ArrayVec<u8, { HEAD + 8 * MAX_WORDS }> {
    let len = size_of_val(words);
    let words = words.iter().flat_map(|word| word.to_le_bytes());
    Head { kind, number, len }
        .to_bytes()
        .into_iter()
        .chain(words)
        .collect()
}

fn encode(op: AtomicOp) -> (u8, u64, u64) {
    match op {
        AtomicOp::Add(value) => (0, value, 0),
        AtomicOp::And(value) => (1, value, 0),
        AtomicOp::Or(value) => (2, value, 0),
        AtomicOp::Xor(value) => (3, value, 0),
        AtomicOp::Swap(value) => (4, value, 0),
        AtomicOp::CompareSwap { expected, new } => (5, new, expected),
    }
}

fn decode(number: u8, value: u64, expected: u64) -> Option<AtomicOp> {
    Some(match number {
        0 => AtomicOp::Add(value),
        1 => AtomicOp::And(value),
        2 => AtomicOp::Or(value),
        3 => AtomicOp::Xor(value),
        4 => AtomicOp::Swap(value),
        5 => AtomicOp::CompareSwap {
            expected,
            new: value,
        },
        _ => return None,
    })
}

fn refuse(claim: Claim) -> Error {
    let Claim { address, len, .. } = claim;
    log::warn!("a peer's key does not open {len} bytes at {address:#x}, so its connection ends");
    Error::InvalidAddr
}

impl<T> Link<T> {
    pub fn new(wire: Box<Wire>) -> Box<Self> {
        Box::new(Self {
            wire,
            body: None,
            last_ticket: 0,
            unfinished: BTreeMap::new(),
            stalled: VecDeque::new(),
            flushes: VecDeque::new(),
            fenced: false,
            unconfirmed: false,
            ended: Vec::new(),
        })
    }

    fn send_frame(&mut self, kind: u8, number: u8, words: &[u64]) {
        self.wire.send(&[frame(kind, number, words)[..].into()]);
    }

    pub fn greet(&mut self, secret: u64, endpoint: u64) {
        self.send_frame(HELLO, 0, &[HELLO_MAGIC, secret, endpoint]);
    }

    /// Whether a send may start. If not, a notice will come.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.wire.backlog() == 0
            && !self.fenced
            && self.stalled.is_empty()
            && self.unfinished.len() < MAX_OPERATIONS
    }

    /// Whether `advance` has anything to do.
    #[inline(always)]
    pub fn is_waiting(&self) -> bool {
        self.wire.backlog() > 0
            || self.fenced
            || !self.unfinished.is_empty()
            || !self.flushes.is_empty()
            || !self.ended.is_empty()
    }

    /// As `Wire::rings`.
    pub fn rings(&self) -> Option<&Express> {
        self.wire.rings().filter(|_| self.body.is_none())
    }

    pub fn has_unfinished(&self) -> bool {
        !self.unfinished.is_empty()
    }

    fn track(&mut self, done: Option<T>, into: Dst<'static>) -> u64 {
        self.last_ticket += 1;
        self.unfinished
            .insert(self.last_ticket, Unfinished { done, into });
        self.last_ticket
    }

    fn end(&mut self, ticket: u64, outcome: Outcome) {
        let done = self.unfinished.remove(&ticket).and_then(|it| it.done);
        self.ended.extend(done.map(|done| (done, outcome)));
    }

    /// Puts a copy of `data` through the stream.
    pub fn put_copy(&mut self, data: Src<'_>, address: u64, target: &Target) {
        let words = [target.witness.value, address, data.len() as u64];
        self.wire.send(&[frame(PUT, 0, &words)[..].into(), data]);
        self.unconfirmed = true;
    }

    /// Starts an operation, whether or not there is room. False if it is a put whose buffer is free
    /// already, or an atomic that nobody waits for; `done` is then dropped.
    pub fn start(&mut self, request: Request, target: &Target, done: Option<T>) -> bool {
        if self.wire.conn.reaches(&request.on(target)) {
            let ticket = self.track(done, Dst::EMPTY);
            if !self.stalled.is_empty() || !self.try_device(ticket, request, target) {
                self.stalled.push_back((ticket, request, target.clone()));
            }
            return true;
        }
        let wants_reply = done.is_some() || matches!(request.operation, Operation::Get(_));
        let ticket = if wants_reply { self.last_ticket + 1 } else { 0 };
        let awaited = self.stream(ticket, request, target);
        if let Some(into) = awaited.filter(|_| wants_reply) {
            self.track(done, into);
        }
        awaited.is_some()
    }

    /// False if the device is busy.
    fn try_device(&mut self, ticket: u64, request: Request, target: &Target) -> bool {
        match self.wire.conn.access(ticket, &request.on(target)) {
            Step::Busy => return false,
            Step::Started => {}
            Step::Done => self.end(ticket, Ok(0)),
            Step::Refused => match self.stream(ticket, request, target) {
                Some(into) => {
                    _ = self
                        .unfinished
                        .entry(ticket)
                        .and_modify(|it| it.into = into)
                }
                None => self.end(ticket, Ok(0)),
            },
        }
        true
    }

    /// Sends an operation. If a reply will come, returns where its data goes.
    fn stream(&mut self, ticket: u64, request: Request, target: &Target) -> Option<Dst<'static>> {
        let (secret, address) = (target.witness.value, request.address);
        match request.operation {
            Operation::Put(data) => {
                let frame = frame(PUT, 0, &[secret, address, data.len() as u64]);
                let rest = data.skip(self.wire.send_with(&frame, data));
                self.unconfirmed = true;
                if !rest.is_empty() {
                    self.wire.queue(Piece::Lent(rest));
                }
                // An earlier piece of the same put may be queued too.
                if self.wire.backlog() == 0 || ticket == 0 {
                    return None;
                }
                self.send_frame(FLUSH, 0, &[ticket]);
                self.unconfirmed = false;
                Some(Dst::EMPTY)
            }
            Operation::Get(into) => {
                self.send_frame(GET, 0, &[secret, address, into.len() as u64, ticket]);
                Some(into)
            }
            Operation::Atomic(op, width) => {
                let (number, value, expected) = encode(op);
                let words = [secret, address, width as u64, ticket, value, expected];
                self.send_frame(ATOMIC, number, &words);
                self.unconfirmed = ticket == 0;
                (ticket != 0).then_some(Dst::EMPTY)
            }
        }
    }

    fn confirm(&mut self) {
        if std::mem::take(&mut self.unconfirmed) {
            let ticket = self.track(None, Dst::EMPTY);
            self.send_frame(FLUSH, 0, &[ticket]);
        }
    }

    /// Whether all that was started has ended. Sets about ending it if not.
    pub fn is_flushed(&mut self) -> bool {
        self.confirm();
        !self.is_waiting() && self.wire.is_safe_to_drop()
    }

    /// Ends `done` once all that was started so far has ended.
    pub fn await_flush(&mut self, done: T) {
        let (ticket, mark) = (self.last_ticket, self.wire.mark());
        self.flushes.push_back(Flush { ticket, mark, done });
    }

    /// The stream keeps order, but a device may overtake it, and a get is read late.
    pub fn fence(&mut self) {
        if self.wire.conn.kind() == Kind::Verbs {
            self.confirm();
        }
        self.fenced = self.has_unfinished();
    }

    /// Moves output, operations and flushes on. True if it must be called again without a notice.
    pub fn advance(&mut self) -> Result<bool> {
        self.wire.drain()?;
        while let Some((ticket, outcome)) = self.wire.conn.finished() {
            // A failure must reach flushes and the error handler, as well as its own operation.
            self.end(ticket, Ok(outcome?));
        }
        while let Some((ticket, request, target)) = self.stalled.pop_front() {
            if !self.try_device(ticket, request, &target) {
                self.stalled.push_front((ticket, request, target));
                break;
            }
        }
        self.fenced &= self.has_unfinished();
        let oldest = self.unfinished.keys().next().copied().unwrap_or(u64::MAX);
        while let Some(flush) = self.flushes.front()
            && flush.ticket < oldest
            && self.wire.has_written(flush.mark)
        {
            if !self.wire.is_safe_to_drop() {
                return Ok(true);
            }
            self.ended
                .extend(self.flushes.pop_front().map(|it| (it.done, Ok(0))));
        }
        Ok(false)
    }

    /// Fails all that waits, and gives up the connection.
    pub fn abandon(self, error: Error) -> (Box<Wire>, Vec<(T, Outcome)>) {
        let operations = self.unfinished.into_values().filter_map(|it| it.done);
        let waiting = operations.chain(self.flushes.into_iter().map(|it| it.done));
        let mut ended = self.ended;
        ended.extend(waiting.map(|done| (done, Err(error))));
        (self.wire, ended)
    }

    /// Reads one frame, or one piece of data. Until the peer is `trusted`, only a hello will do.
    #[inline(always)]
    pub fn read(&mut self, trusted: bool) -> Result<Input> {
        self.wire.release();
        if self.body.is_some() {
            return self.read_body();
        }
        let mut bytes = [0; 8 * MAX_WORDS];
        let frame = self.wire.next(|head, data| {
            if head.kind != MESSAGE {
                Dst::from(&mut bytes[..]).copy_from(data);
            }
            (head, data.as_ptr())
        })?;
        match frame {
            None => Ok(Input::Nothing),
            Some((head, data)) if head.kind == MESSAGE && trusted => {
                let (id, len) = (head.number, head.len);
                Ok(Input::Message(Message { id, data, len }))
            }
            Some((head, _)) => self.obey(head, &bytes, trusted),
        }
    }

    #[inline(never)]
    fn obey(&mut self, head: Head, bytes: &[u8; 8 * MAX_WORDS], trusted: bool) -> Result<Input> {
        self.wire.release();
        let word = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        let claim = Claim {
            secret: word(0),
            address: word(1),
            len: word(2) as usize,
        };
        match head.kind {
            HELLO if !trusted && word(0) == HELLO_MAGIC => {
                let (secret, endpoint) = (word(1), word(2));
                return Ok(Input::Hello { secret, endpoint });
            }
            _ if !trusted || self.wire.backlog() > MAX_BACKLOG => return Err(Error::Io),
            PUT => self.body = Some(Body::Put(claim)),
            GET => {
                let reply = frame(REPLY, 0, &[word(3), 0]);
                let sent = claim.with(key::GET, |data| self.wire.send_with(&reply, data.as_src()));
                let rest = claim.skip(sent.ok_or_else(|| refuse(claim))?);
                if rest.len > 0 {
                    self.wire.queue(Piece::Claimed(rest));
                }
            }
            ATOMIC => {
                let op = decode(head.number, word(4), word(5)).ok_or(Error::Io)?;
                let found = claim.with(key::ATOMIC, |word| op.apply(word)).flatten();
                let found = found.ok_or_else(|| refuse(claim))?;
                if word(3) != 0 {
                    self.send_frame(REPLY, 0, &[word(3), found]);
                }
            }
            FLUSH => self.send_frame(REPLY, 0, &[word(0), 0]),
            REPLY => match self.unfinished.get(&word(0)).ok_or(Error::Io)?.into {
                into if into.is_empty() => self.end(word(0), Ok(word(1))),
                into => self.body = Some(Body::Get(word(0), into)),
            },
            _ => return Err(Error::Io),
        }
        Ok(Input::Other)
    }

    #[inline(never)]
    fn read_body(&mut self) -> Result<Input> {
        let conn = &mut self.wire.conn;
        let count = match self.body.take() {
            None => 0,
            Some(Body::Put(claim)) => {
                let count = claim.with(key::PUT, |into| conn.read(into));
                let count = count.ok_or_else(|| refuse(claim))??;
                self.body = (count < claim.len).then(|| Body::Put(claim.skip(count)));
                count
            }
            Some(Body::Get(ticket, into)) => {
                let count = conn.read(into)?;
                match into.skip(count) {
                    rest if rest.is_empty() => self.end(ticket, Ok(0)),
                    rest => self.body = Some(Body::Get(ticket, rest)),
                }
                count
            }
        };
        let is_stuck = count == 0 && self.body.is_some();
        Ok(if is_stuck {
            Input::Nothing
        } else {
            Input::Other
        })
    }
}

impl Request {
    fn on(self, target: &Target) -> Access<'_> {
        Access {
            operation: self.operation,
            address: self.address,
            target,
        }
    }
}

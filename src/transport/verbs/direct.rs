//! Operations on the peer's memory: puts, gets, pulls and atomics.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use arrayvec::ArrayVec;

use super::atomics::Attempt;
use super::buffers::SEGMENT;
use super::message::Id;
use super::pins::find_key;
use super::sends::{Class, Held, OWN_EPOCH, PEER_EPOCH, Sends, Signal};
use crate::error::Error;
use crate::sys::bytes::Reader;
use crate::sys::clock;
use crate::sys::cpu::AtomicOp;
use crate::sys::span::{Dst, Src};
use crate::sys::verbs::{Access as Rights, BATCH, Payload, Region, Remote, Verb};
use crate::transport::{Access, Exposure, Operation, Outcome, Step};

/// Transfers go in pieces, each with a completion, so that a long one never looks like silence.
const PIECE: usize = 1 << 20;
/// How long the regions of revoked exposures stay registered. A pull that the peer had already
/// begun would otherwise be denied, which breaks the connection for everyone who shares it.
const GRACE: Duration = Duration::from_secs(60);

/// How an operation's outcome follows from its last request.
#[derive(Clone, Copy)]
pub enum Ending {
    Plain,
    /// The request's buffer holds what goes here.
    Copy(Dst<'static>),
    /// The peer's device has a put, which may not be in its memory yet.
    Written,
    /// A pull has its data, which holds if the peer's epoch is still this.
    Pulled(u64),
    /// The result is that epoch.
    Epoch(u64),
    Atomic(Attempt),
}

/// What is known of an operation beforehand.
#[derive(Default)]
pub struct Hints {
    /// The program's own registration of the local buffer.
    pub region: Option<Arc<Region>>,
    pub is_on_gpu: bool,
    /// It may wait to share a post with the next.
    pub is_batched: bool,
}

impl Hints {
    #[inline]
    fn own_region(&mut self, data: Src<'_>, rights: Rights) -> Option<Arc<Region>> {
        let range = data.as_ptr().addr()..data.as_ptr().addr() + data.len();
        self.region.take().filter(|it| it.covers(&range, rights))
    }

    #[inline]
    fn any_region(&mut self, sends: &Sends, data: Src<'_>, rights: Rights) -> Option<Arc<Region>> {
        let own = self.own_region(data, rights);
        own.or_else(|| (!self.is_on_gpu).then(|| sends.rail.region(data, rights))?)
    }
}

/// A put or a read with pieces still to post.
struct Transfer {
    ticket: u64,
    verb: fn(Remote) -> Verb<'static>,
    region: Arc<Region>,
    address: usize,
    remote: Remote,
    left: usize,
    ending: Ending,
}

/// Regions of revoked exposures, and when the last was added.
type Parked = Rc<Cell<Option<(Vec<Arc<Region>>, Duration)>>>;

/// The exposures of one epoch.
#[derive(Default)]
struct Era {
    is_revoked: Cell<bool>,
}

struct Exposed {
    region: Arc<Region>,
    era: Rc<Era>,
    parked: Parked,
}

impl Drop for Exposed {
    fn drop(&mut self) {
        if self.era.is_revoked.get() {
            let (mut regions, _) = self.parked.take().unwrap_or_default();
            regions.push(self.region.clone());
            self.parked.set(Some((regions, clock::now())));
        }
    }
}

#[derive(Default)]
pub struct Direct {
    backlog: VecDeque<Transfer>,
    pub finished: VecDeque<(u64, Outcome)>,
    /// An atomic that may have to be repeated is under way. Later ones wait for it.
    is_swapping: bool,
    /// A word, and what our last atomic left in it: a good guess for the next.
    last_word: (u64, u64),
    era: Rc<Era>,
    parked: Parked,
    /// The peer is yet to be sent our epoch.
    owes_epoch: bool,
}

#[inline]
pub fn remote(sends: &Sends, access: &Access<'_>) -> Option<Remote> {
    let rights = match access.operation {
        Operation::Put(_) => Rights::WRITE,
        Operation::Get(_) => Rights::READ,
        Operation::Atomic(_, 8) if access.address.is_multiple_of(8) => Rights::ATOMIC,
        Operation::Atomic(..) => return None,
    };
    let key = find_key(
        &access.target.device_keys,
        sends.peer.tag,
        sends.peer.device,
        rights,
    )?;
    Some(Remote {
        address: access.address,
        key,
    })
}

impl Direct {
    /// Whether nothing of it is under way, and nothing is exposed.
    pub fn is_idle(&self, sends: &Sends) -> bool {
        self.backlog.is_empty()
            && self.finished.is_empty()
            && !sends.has_operations()
            && Rc::strong_count(&self.parked) == 1
    }

    /// The description names the connection, since an epoch means nothing on any other.
    pub fn expose(
        &self,
        sends: &Sends,
        id: Id,
        data: Src<'_>,
        mut hints: Hints,
    ) -> Option<Exposure> {
        let region = hints.any_region(sends, data, Rights::READ)?;
        let words = [
            data.as_ptr().addr() as u64,
            sends.words.word(OWN_EPOCH),
            id.other().0 << 32 | u64::from(region.key),
        ];
        let exposed = Exposed {
            region,
            era: self.era.clone(),
            parked: self.parked.clone(),
        };
        Some(Exposure {
            description: words.into_iter().flat_map(u64::to_le_bytes).collect(),
            guard: Some(Box::new(exposed)),
        })
    }

    /// A pull reads our epoch after its data. The peer's copy only spares it hopeless pulls.
    pub fn revoke(&mut self, sends: &Sends) {
        let epoch = sends.words.word(OWN_EPOCH) + 1;
        AtomicOp::Swap(epoch).apply(sends.words.bytes(OWN_EPOCH, 8));
        // Whatever the program writes to those buffers next comes after the new epoch.
        fence(Ordering::SeqCst);
        std::mem::take(&mut self.era).is_revoked.set(true);
        self.owes_epoch = true;
    }

    /// Lets go of revoked regions whose grace has passed.
    pub fn tidy(&self, now: Duration) {
        self.parked
            .set(self.parked.take().filter(|(_, since)| now < *since + GRACE));
    }

    pub fn pull(
        &mut self,
        (sends, id): (&Sends, Id),
        ticket: u64,
        into: Dst<'_>,
        (exposure, offset): (&[u8], usize),
        mut hints: Hints,
    ) -> Option<Step> {
        let mut exposure = Reader(exposure);
        let (address, epoch, key) = (exposure.u64()?, exposure.u64()?, exposure.u32()?);
        if exposure.u32()? != id.0 as u32 || epoch < sends.words.word(PEER_EPOCH) {
            return None;
        }
        if into.is_empty() {
            return Some(Step::Done);
        }
        self.backlog.push_back(Transfer {
            ticket,
            verb: Verb::Read,
            region: hints.any_region(sends, into.as_src(), Rights::LOCAL_WRITE)?,
            address: into.as_ptr().addr(),
            remote: Remote { address, key }.offset(offset),
            left: into.len(),
            ending: Ending::Pulled(epoch),
        });
        Some(Step::Started)
    }

    #[inline]
    pub fn access(
        &mut self,
        sends: &mut Sends,
        ticket: u64,
        access: &Access<'_>,
        mut hints: Hints,
    ) -> Step {
        let Some(remote) = remote(sends, access) else {
            return Step::Refused;
        };
        if !self.backlog.is_empty() || sends.room(Class::Direct) == 0 {
            return Step::Busy;
        }
        let (data, rights, verb, signal): (_, _, fn(_) -> _, _) = match access.operation {
            Operation::Put(data) => (data, Rights::NONE, Verb::Write, Signal::Soon),
            Operation::Get(into) => (into.as_src(), Rights::LOCAL_WRITE, Verb::Read, Signal::Now),
            Operation::Atomic(..) if self.is_swapping => return Step::Busy,
            Operation::Atomic(op, _) => {
                let (address, value) = self.last_word;
                let guess = if address == remote.address { value } else { 0 };
                self.try_atomic(
                    sends,
                    ticket,
                    Attempt {
                        op,
                        word: remote,
                        guess,
                    },
                );
                return Step::Started;
            }
        };
        // SAFETY: an operation's memory stays valid until it has ended.
        let bytes = unsafe { Dst::from_raw(data.as_ptr().cast_mut(), data.len()) };
        let (address, len, is_put) = (data.as_ptr().addr(), data.len(), rights == Rights::NONE);
        let mut held = Held::ending(ticket, Ending::Plain);
        let region = match len {
            _ if is_put && len <= sends.pair.max_inline && !hints.is_on_gpu => None,
            ..=SEGMENT => hints.own_region(data, rights),
            _ => hints.any_region(sends, data, rights),
        };
        let payload = match region {
            Some(region) if len > PIECE => {
                let (left, ending) = (len, Ending::Plain);
                self.backlog.push_back(Transfer {
                    ticket,
                    verb,
                    region,
                    address,
                    remote,
                    left,
                    ending,
                });
                return Step::Started;
            }
            Some(region) => Payload::Registered(held._region.insert(region).part(address, len)),
            None if hints.is_on_gpu || len > SEGMENT => return Step::Refused,
            None if is_put && len <= sends.pair.max_inline => Payload::Inline(bytes.as_src()),
            None => {
                let Some(buffer) = sends.take_buffer() else {
                    return Step::Busy;
                };
                match is_put {
                    true => _ = sends.rail.send_buffers.bytes(buffer).copy_from(data),
                    false => held.ending = Some((ticket, Ending::Copy(bytes))),
                }
                held.buffer = Some(buffer);
                Payload::Registered(sends.rail.send_buffers.part(buffer, len))
            }
        };
        match hints.is_batched {
            true => sends.add_to_batch(verb(remote), payload, held),
            false if len > SEGMENT => sends.post_one(verb(remote), payload, held, Signal::Now),
            false => sends.post_one(verb(remote), payload, held, signal),
        }
        Step::Started
    }

    /// See `Connection::access_part`.
    pub fn access_part(
        &mut self,
        sends: &Sends,
        ticket: u64,
        access: &Access<'_>,
        mut hints: Hints,
    ) -> Option<Step> {
        let (data, rights, verb, ending): (_, _, fn(_) -> _, _) = match access.operation {
            Operation::Put(data) => (data, Rights::NONE, Verb::Write, Ending::Written),
            Operation::Get(into) => (
                into.as_src(),
                Rights::LOCAL_WRITE,
                Verb::Read,
                Ending::Plain,
            ),
            Operation::Atomic(..) => return None,
        };
        self.backlog.push_back(Transfer {
            ticket,
            verb,
            remote: remote(sends, access)?,
            region: hints.any_region(sends, data, rights)?,
            address: data.as_ptr().addr(),
            left: data.len(),
            ending,
        });
        Some(Step::Started)
    }

    #[inline]
    fn try_atomic(&mut self, sends: &mut Sends, ticket: u64, attempt: Attempt) {
        self.is_swapping = !attempt.is_native();
        fetch(sends, ticket, attempt.verb(), Ending::Atomic(attempt));
    }

    /// Posts what has waited for room.
    #[inline]
    pub fn advance(&mut self, sends: &mut Sends) {
        if self.owes_epoch && sends.room(Class::Upkeep) > 0 {
            self.owes_epoch = false;
            let epoch = Payload::Registered(sends.words.part(OWN_EPOCH, 8));
            sends.post_one(
                Verb::Write(sends.peer.words.offset(PEER_EPOCH)),
                epoch,
                Held::default(),
                Signal::Whenever,
            );
        }
        if !self.backlog.is_empty() {
            self.post_backlog(sends);
        }
    }

    fn post_backlog(&mut self, sends: &mut Sends) {
        let mut batch = ArrayVec::<_, BATCH>::new();
        while let Some(it) = self.backlog.front_mut()
            && sends.room(Class::Direct) > 0
        {
            let len = it.left.min(PIECE);
            let (verb, payload) = (
                (it.verb)(it.remote),
                Payload::Registered(it.region.part(it.address, len)),
            );
            (it.address, it.remote, it.left) =
                (it.address + len, it.remote.offset(len), it.left - len);
            let held = Held {
                buffer: None,
                _region: Some(it.region.clone()),
                ending: (it.left == 0).then_some((it.ticket, it.ending)),
            };
            batch.push(sends.prepare(verb, payload, held, Signal::Now));
            if it.left == 0 {
                self.backlog.pop_front();
            }
            if batch.is_full() {
                sends.post(&batch);
                batch.clear();
            }
        }
        sends.post(&batch);
    }

    /// The first `count` requests have succeeded.
    #[inline]
    pub fn complete(&mut self, sends: &mut Sends, count: u64) {
        while let Some((place, held)) = sends.pop(count) {
            if let Some((ticket, ending)) = held.ending {
                let result = sends.words.word(Sends::result_at(place));
                let outcome = match ending {
                    Ending::Plain => Some(Ok(0)),
                    Ending::Copy(into) => held.buffer.map(|buffer| {
                        into.copy_from(sends.rail.send_buffers.bytes(buffer).as_src());
                        Ok(0)
                    }),
                    // A read through the same device pushes its earlier writes to memory.
                    Ending::Written => {
                        let verb = Verb::Read(sends.peer.words.offset(OWN_EPOCH));
                        fetch(sends, ticket, verb, Ending::Plain);
                        None
                    }
                    // A device answers reads in order, but may fetch their bytes in any order. So
                    // the epoch is read only now. A fence would hold up all later requests too.
                    Ending::Pulled(epoch) => {
                        let verb = Verb::Read(sends.peer.words.offset(OWN_EPOCH));
                        fetch(sends, ticket, verb, Ending::Epoch(epoch));
                        None
                    }
                    Ending::Epoch(epoch) => Some(if result == epoch {
                        Ok(0)
                    } else {
                        Err(Error::Canceled)
                    }),
                    Ending::Atomic(attempt) => self.end_attempt(sends, ticket, attempt, result),
                };
                self.finished.extend(outcome.map(|it| (ticket, it)));
            }
            if let Some(buffer) = held.buffer {
                sends.rail.give_back(buffer);
            }
        }
    }

    fn end_attempt(
        &mut self,
        sends: &mut Sends,
        ticket: u64,
        attempt: Attempt,
        before: u64,
    ) -> Option<Outcome> {
        if let Some(next) = attempt.retry(before) {
            self.try_atomic(sends, ticket, next);
            return None;
        }
        self.is_swapping &= attempt.is_native();
        self.last_word = (attempt.word.address, attempt.after(before));
        Some(Ok(before))
    }

    /// Fails every operation that has not ended. The queue pair must have been halted.
    pub fn fail(&mut self, sends: &mut Sends, error: Error) {
        while let Some((_, held)) = sends.pop(u64::MAX) {
            self.finished
                .extend(held.ending.map(|(ticket, _)| (ticket, Err(error))));
            held.buffer.inspect(|&it| sends.rail.give_back(it));
        }
        self.finished
            .extend(self.backlog.drain(..).map(|it| (it.ticket, Err(error))));
    }
}

/// Posts a request that brings back a word.
#[inline]
fn fetch(sends: &mut Sends, ticket: u64, verb: Verb<'_>, ending: Ending) {
    let result = Payload::Registered(sends.words.part(Sends::result_at(sends.posted), 8));
    sends.post_one(verb, result, Held::ending(ticket, ending), Signal::Now);
}

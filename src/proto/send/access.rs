//! One-sided operations, at their origin.
//!
//! Each goes the best way that its key allows: through mapped memory, directly through a
//! connection, or as frames that the target's worker serves. Those ways keep no order among them,
//! so the first operation after a fence waits for the earlier ones.

use std::collections::{BTreeMap, VecDeque};

use arrayvec::ArrayVec;

use super::path::{Emitter, Parts, Path, Wait, Way};
use super::rma::{Rma, RmaKind, store_word};
use super::stripes::Stripes;
use crate::error::{Error, Result};
use crate::memory::Payload;
use crate::memory::device::DeviceBuffer;
use crate::proto::outgoing::Part;
use crate::proto::recv::Place;
use crate::proto::wire::{self, Kind};
use crate::proto::{Events, Token, Waiter};
use crate::sys::span::Dst;
use crate::transport::frame::{Body, Header};
use crate::transport::{Outcome, Step};

/// Up to here, a put that a device will carry is copied, so that it completes at once. The second
/// is for one that the device could read from the program's registration.
const BUFFERED_PUT: usize = 8 << 10;
const BUFFERED_REGISTERED_PUT: usize = 256;

/// The most puts or gets that share one call into a connection.
pub const MAX_TOGETHER: usize = 64;
/// The longest of those. Beyond it, a system call costs little beside its copy.
pub const LONGEST_BATCHED: usize = 128 << 10;

/// What a reply is owed for.
enum Awaited {
    /// Where the rest goes, unless it was cancelled, and how much that is.
    Get(Option<(Token, Dst<'static>)>, usize),
    /// The same, with all of its buffer.
    GetInto(Option<(Token, Box<DeviceBuffer>)>, usize),
    Fetch(Option<(Token, Dst<'static>)>),
    /// With the number of the channel's frames before it.
    Flush(Waiter, u64),
}

/// What became of an operation that a connection ran.
pub(super) enum Ended {
    Over,
    /// It failed, but is safe to repeat as frames.
    Retry(Rma),
}

/// One channel's one-sided operations that have left its queue.
pub(super) struct Accesses {
    /// Those that connections are running, by ticket.
    direct: BTreeMap<u64, Rma>,
    /// Those of them that are in parts. They are all puts or all gets.
    shared: BTreeMap<u64, Parts>,
    pub stripes: Stripes,
    awaited: VecDeque<Awaited>,
    /// How many of those are gets.
    gets: usize,
    /// Puts or atomics have gone as frames since the last `Flush` frame.
    is_unconfirmed: bool,
    /// Of the oldest operation that may be unfinished.
    epoch: u64,
    /// The messages of epochs before this have reached the peer's host.
    delivered_epoch: u64,
    /// The mark that the next epoch's first operation waits for, if it goes round the lane.
    barrier: Option<u64>,
    /// The first failure of an operation whose own completion could not report it.
    fault: Result,
}

impl Accesses {
    pub fn new(epoch: u64) -> Self {
        Self {
            direct: BTreeMap::new(),
            shared: BTreeMap::new(),
            stripes: Stripes::default(),
            awaited: VecDeque::new(),
            gets: 0,
            is_unconfirmed: false,
            epoch,
            delivered_epoch: epoch,
            barrier: None,
            fault: Ok(()),
        }
    }

    /// Whether all that was sent as frames has been done.
    #[inline]
    pub fn frames_are_done(&self) -> bool {
        !self.is_unconfirmed && self.awaited.is_empty()
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.frames_are_done() && self.direct.is_empty() && self.stripes.is_empty()
    }

    /// Whether a later frame cannot overtake any operation. Frames are served in order, but a
    /// get's data is read only as its reply is sent.
    #[inline]
    pub fn precedes_frames(&self) -> bool {
        self.direct.is_empty() && self.gets == 0 && self.stripes.is_empty()
    }

    /// Whether no fence stands between what has left the queue and an operation of `epoch`.
    pub fn is_in_epoch(&self, epoch: u64) -> bool {
        self.epoch == epoch && self.delivered_epoch == epoch
    }

    pub fn outstanding(&self) -> usize {
        self.awaited.len() + self.direct.len() + self.stripes.len()
    }

    /// The oldest and the newest ticket of what goes round the main lane's order.
    pub fn tickets(&self) -> Option<(u64, u64)> {
        let (direct, striped) = (|| self.direct.keys().copied(), || self.stripes.tickets());
        let oldest = direct().take(1).chain(striped().take(1)).min();
        oldest.zip(direct().next_back().max(striped().next_back()))
    }

    pub fn handle_stripe_end(&mut self, lane: u8, header: &Header, events: &mut Events) -> Result {
        self.stripes
            .handle_end(lane, header, &mut self.fault, events)
    }

    pub fn fault(&mut self) -> &mut Result {
        &mut self.fault
    }

    pub fn has_fault(&self) -> bool {
        self.fault.is_err()
    }

    pub fn awaits_flush(&self) -> bool {
        matches!(self.awaited.back(), Some(Awaited::Flush(..)))
    }

    #[inline]
    fn shares_puts(&self) -> bool {
        let oldest = self.shared.first_key_value();
        oldest.is_some_and(|(ticket, _)| matches!(self.direct[ticket].kind, RmaKind::Put(_)))
    }

    /// Lets an operation of `epoch` start, in some way, once it can pass no fence.
    #[inline]
    pub fn admit<P: Path>(
        &mut self,
        epoch: u64,
        way: Way,
        out: &mut Emitter<'_, P>,
    ) -> std::result::Result<(), Wait> {
        let as_frames = way == Way::Frames;
        // With one link, nothing passes a put, and programs that use no fence count on that.
        if way != Way::Striped && self.stripes.has_puts()
            || way != Way::Shared && self.shares_puts()
        {
            return Err(Wait::Answer);
        }
        if self.is_idle() {
            self.epoch = epoch;
        }
        if self.epoch != epoch && !(as_frames && self.precedes_frames()) {
            self.confirm(out);
            return Err(Wait::Answer);
        }
        if !as_frames && self.delivered_epoch != epoch {
            let is_new = self.barrier.is_none();
            let mark = *self.barrier.get_or_insert_with(|| out.path.mark());
            if !out.path.has_delivered(mark) {
                // A kernel delays an acknowledgement by 40 ms, unless an answer carries it.
                if is_new && way == Way::Striped && self.need_reply_slot().is_ok() {
                    self.emit_flush(Waiter::Nobody, out);
                }
                return Err(Wait::Delivery(mark));
            }
            self.delivered_epoch = epoch;
        }
        self.barrier = None;
        Ok(())
    }

    /// Has the peer confirm what was sent as frames, so that a fence or a close can pass.
    pub fn confirm<P: Path>(&mut self, out: &mut Emitter<'_, P>) {
        if self.is_unconfirmed && self.awaited.len() < wire::MAX_AWAITED {
            self.emit_flush(Waiter::Nobody, out);
        }
    }

    pub fn need_reply_slot(&self) -> std::result::Result<(), Wait> {
        let has_slot = self.awaited.len() < wire::MAX_AWAITED;
        has_slot.then_some(()).ok_or(Wait::Answer)
    }

    pub fn emit_flush<P: Path>(&mut self, waiter: Waiter, out: &mut Emitter<'_, P>) {
        self.is_unconfirmed = false;
        self.awaited.push_back(Awaited::Flush(waiter, *out.issued));
        out.emit_header(Header::new(Kind::Flush, []));
    }

    /// Counts an errand that its target has yet to finish, and for which an `Inquiry` is sent.
    pub fn await_errand(&mut self, receiver: Option<(Token, Dst<'static>)>) {
        self.awaited.push_back(Awaited::Fetch(receiver));
    }

    fn end(&mut self, token: Option<Token>, result: Result, events: &mut Events) {
        match token {
            Some(token) => events.complete(token, result),
            None => self.fault = self.fault.and(result),
        }
    }

    /// Starts the operation in `slot`, and takes it unless it must wait.
    pub fn start<P: Path>(
        &mut self,
        slot: &mut Option<Rma>,
        epoch: u64,
        out: &mut Emitter<'_, P>,
        events: &mut Events,
    ) -> std::result::Result<(), Wait> {
        let Some(rma) = slot else { return Ok(()) };
        if rma.progress.sent.is_some() {
            return self.emit(rma, out);
        }
        let way = out
            .path
            .choose_way(rma, self.epoch != epoch && !self.frames_are_done());
        if way == Way::Later {
            return Err(Wait::Room);
        }
        self.admit(epoch, way, out)?;
        let (token, protocol, len) = (rma.progress.token, rma.kind.counts_as(), rma.kind.len());
        let waits = match way {
            Way::Direct(lane) => out.path.runs_later(lane),
            way => {
                way == Way::Frames
                    && matches!(
                        rma.kind,
                        RmaKind::Get(_) | RmaKind::GetInto(_) | RmaKind::Atomic(_, _, Some(_))
                    )
            }
        };
        match way {
            _ if waits && rma.is_immediate => {
                events.complete(token, Err(Error::NoResource));
                return Ok(());
            }
            Way::Later => self.end(token, Err(Error::Unreachable), events),
            Way::Mapped => {
                let target = rma.kind.view(&rma.key, rma.address);
                let done = target.and_then(|target| rma.kind.apply(target));
                self.end(token, done.ok_or(Error::InvalidAddr), events);
            }
            Way::Striped => {
                let is_put = matches!(rma.kind, RmaKind::Put(_));
                let has_other_kind = !self.stripes.is_empty() && self.stripes.has_puts() != is_put;
                if has_other_kind || self.is_unconfirmed || self.awaited.len() > self.gets {
                    self.confirm(out);
                    return Err(Wait::Answer);
                }
                let rma = slot.take().expect("it has not started");
                self.stripes.add(out.path.next_ticket(), rma);
            }
            Way::Shared if self.start_shared(slot, out, events)? => {}
            Way::Direct(lane) if self.start_direct(slot, lane, out, events)? => {}
            Way::Shared | Way::Direct(_) | Way::Frames => {
                let rma = slot.as_mut().expect("it has not started");
                let result = self.emit(rma, out);
                if result.is_ok() || rma.progress.sent.is_some() {
                    out.path.count(protocol, len);
                }
                return result;
            }
        }
        out.path.count(protocol, len);
        Ok(())
    }

    /// Does a run of queued operations in one call into the main lane's connection, as far as that
    /// copies within the call and each would have gone that way. Returns how many it did.
    pub fn start_together<'a, P: Path>(
        &mut self,
        run: impl Iterator<Item = &'a Rma> + Clone,
        epoch: u64,
        out: &mut Emitter<'_, P>,
        events: &mut Events,
    ) -> usize {
        let is_copied = |rma: &&Rma| matches!(out.path.choose_way(rma, false), Way::Direct(lane) if !out.path.runs_later(lane));
        // `collect` would copy the whole array.
        let mut accesses = ArrayVec::<_, MAX_TOGETHER>::new();
        (run.clone().take(MAX_TOGETHER))
            .take_while(|rma| rma.kind.len() <= LONGEST_BATCHED)
            .take_while(is_copied)
            .map_while(Rma::access)
            .for_each(|access| accesses.push(access));
        if accesses.len() < 2 || !self.is_idle() || self.admit(epoch, Way::Direct(0), out).is_err()
        {
            return 0;
        }
        let count = out.path.access_together(&accesses);
        for rma in run.take(count) {
            out.path.count(rma.kind.counts_as(), rma.kind.len());
            events.complete(rma.progress.token, Ok(()));
        }
        count
    }

    /// As `start_direct`, for several connections. No part may pass what one of them runs alone.
    fn start_shared<P: Path>(
        &mut self,
        slot: &mut Option<Rma>,
        out: &mut Emitter<'_, P>,
        events: &mut Events,
    ) -> std::result::Result<bool, Wait> {
        let rma = slot.as_ref().expect("it has not started");
        let is_put = matches!(rma.kind, RmaKind::Put(_));
        let has_other_kind = !self.shared.is_empty() && self.shares_puts() != is_put;
        if has_other_kind || self.direct.len() > self.shared.len() {
            return Err(Wait::Answer);
        }
        let Some((ticket, parts)) = out.path.share(out.channel, rma) else {
            return self.start_direct(slot, 0, out, events);
        };
        self.shared.insert(ticket, parts);
        self.direct.extend(slot.take().map(|rma| (ticket, rma)));
        Ok(true)
    }

    /// Gives the operation to a connection. False if that refuses it.
    fn start_direct<P: Path>(
        &mut self,
        slot: &mut Option<Rma>,
        lane: u8,
        out: &mut Emitter<'_, P>,
        events: &mut Events,
    ) -> std::result::Result<bool, Wait> {
        let rma = slot.as_mut().expect("it has not started");
        let is_copied = out.path.runs_later(lane)
            && match &mut rma.kind {
                // Its request is what makes the program call progress, which ends its batch.
                RmaKind::Put(_) if rma.is_batched => false,
                RmaKind::Put(data) => match data.body() {
                    Body::Registered(..) => data.len() <= BUFFERED_REGISTERED_PUT && data.detach(),
                    _ => data.len() <= BUFFERED_PUT && data.detach(),
                },
                RmaKind::Atomic(_, _, fetch) => fetch.is_none(),
                RmaKind::Get(_) | RmaKind::PutFrom(_) | RmaKind::GetInto(_) => false,
            };
        match out.path.access(lane, out.channel, rma) {
            (Step::Busy, _) => return Err(Wait::Room),
            (Step::Refused, _) => return Ok(false),
            (Step::Done, _) => events.complete(rma.progress.token, Ok(())),
            (Step::Started, ticket) => {
                if is_copied {
                    events.complete(rma.progress.token.take(), Ok(()));
                }
                self.direct.extend(slot.take().map(|rma| (ticket, rma)));
            }
        }
        Ok(true)
    }

    /// Hands an operation to the target's worker.
    pub fn emit<P: Path>(
        &mut self,
        rma: &mut Rma,
        out: &mut Emitter<'_, P>,
    ) -> std::result::Result<(), Wait> {
        let (address, key, token) = (rma.address, rma.key.fields.secret(), rma.progress.token);
        out.need_room()?;
        let header = |offset| Header::new(Kind::Put, [address + offset as u64, key]);
        match &mut rma.kind {
            RmaKind::Put(data) => {
                self.is_unconfirmed = true;
                return out.emit_pieces(&mut rma.progress, data, false, header);
            }
            RmaKind::PutFrom(data) => {
                self.is_unconfirmed = true;
                return out.emit_pieces(&mut rma.progress, data, false, header);
            }
            RmaKind::GetInto(into) => {
                self.need_reply_slot()?;
                let receiver = token.map(|token| (token, into.clone()));
                self.awaited
                    .push_back(Awaited::GetInto(receiver, into.len()));
                self.gets += 1;
                out.emit_header(Header::new(Kind::Get, [address, key, into.len() as u64]));
            }
            &mut RmaKind::Get(into) => {
                self.need_reply_slot()?;
                let receiver = token.map(|token| (token, into));
                self.awaited.push_back(Awaited::Get(receiver, into.len()));
                self.gets += 1;
                out.emit_header(Header::new(Kind::Get, [address, key, into.len() as u64]));
            }
            &mut RmaKind::Atomic(op, width, fetch) => {
                let fetches = fetch.is_some();
                let header = wire::Atomic { op, width, fetches }.header(address, key);
                if fetches {
                    self.need_reply_slot()?;
                    self.awaited.push_back(Awaited::Fetch(token.zip(fetch)));
                    out.emit_header(header);
                } else {
                    self.is_unconfirmed = true;
                    out.emit(
                        header,
                        Payload::EMPTY,
                        None,
                        token.map_or(Part::Plain, Part::Only),
                    );
                }
            }
        }
        Ok(())
    }

    /// Ends an operation that a connection ran. An atomic that failed may have been applied, so it
    /// is never tried again.
    pub fn handle_outcome(
        &mut self,
        ticket: u64,
        mut outcome: Outcome,
        events: &mut Events,
    ) -> Ended {
        if let Some(parts) = self.shared.get_mut(&ticket) {
            parts.running -= 1;
            parts.has_gap |= outcome.is_err();
            if parts.running > 0 {
                return Ended::Over;
            }
            if self.shared.remove(&ticket).is_some_and(|it| it.has_gap) {
                outcome = Err(Error::Unreachable);
            }
        }
        let Some(rma) = self.direct.remove(&ticket) else {
            return Ended::Over;
        };
        match (&rma.kind, outcome) {
            (RmaKind::Atomic(_, _, Some(into)), Ok(old)) => store_word(*into, old),
            (RmaKind::Atomic(..), _) | (_, Ok(_)) => {}
            (_, Err(_)) => return Ended::Retry(rma),
        }
        self.end(rma.progress.token, outcome.map(drop), events);
        Ended::Over
    }

    /// Checks the start of a `Reply` that has a body.
    pub fn check_data(&self, length: usize) -> Result {
        match self.awaited.front() {
            Some(&(Awaited::Get(_, left) | Awaited::GetInto(_, left))) if length <= left => Ok(()),
            _ => Err(Error::Io),
        }
    }

    /// Where that body's next bytes go.
    #[inline]
    pub fn window(&self) -> Place<'static> {
        match self.awaited.front() {
            Some(Awaited::Get(Some((_, into)), _)) => Place::Host(*into),
            Some(Awaited::GetInto(Some((token, into)), left)) => {
                Place::on_device(into, into.len() - left, *token)
            }
            _ => Place::NOWHERE,
        }
    }

    pub fn advance(&mut self, count: usize) {
        match self.awaited.front_mut() {
            Some(Awaited::Get(receiver, left)) => {
                *receiver = receiver.map(|(token, into)| (token, into.skip(count)));
                *left -= count;
            }
            Some(Awaited::GetInto(_, left)) => *left -= count,
            _ => {}
        }
    }

    /// Whether the next reply is for a get into device memory.
    pub fn awaits_device_get(&self) -> bool {
        matches!(self.awaited.front(), Some(Awaited::GetInto(Some(_), _)))
    }

    /// Takes a `Reply` that has no body. Returns the flush that it answers, if any, with the number
    /// of frames before that.
    pub fn handle_reply(
        &mut self,
        header: &Header,
        events: &mut Events,
    ) -> Result<Option<(u64, Waiter)>> {
        let result = header.status();
        if matches!(
            self.awaited.front(),
            Some(Awaited::Get(_, 1..) | Awaited::GetInto(_, 1..))
        ) && result.is_ok()
        {
            return Err(Error::Io);
        }
        match self.awaited.pop_front().ok_or(Error::Io)? {
            Awaited::Flush(waiter, issued) => {
                self.fault = self.fault.and(result);
                return Ok(Some((issued, waiter)));
            }
            Awaited::Get(receiver, _) => {
                self.gets -= 1;
                events.complete(receiver.map(|it| it.0), result);
            }
            Awaited::GetInto(receiver, _) => {
                self.gets -= 1;
                events.complete(receiver.map(|it| it.0), result);
            }
            Awaited::Fetch(receiver) => {
                if let (Some((_, into)), Ok(())) = (receiver, result) {
                    store_word(into, header.words[0]);
                }
                events.complete(receiver.map(|it| it.0), result);
            }
        }
        Ok(None)
    }

    /// Forgets a get or a flush that awaits its reply, and says whether there was one.
    pub fn forget(&mut self, token: Token) -> bool {
        self.awaited.iter_mut().any(|awaited| match awaited {
            Awaited::Get(receiver, _) => receiver.take_if(|it| it.0 == token).is_some(),
            Awaited::GetInto(receiver, _) => receiver.take_if(|it| it.0 == token).is_some(),
            Awaited::Flush(waiter, _) if *waiter == Waiter::Request(token) => {
                *waiter = Waiter::Nobody;
                true
            }
            _ => false,
        })
    }

    /// Ends all that awaits a reply, and returns the flushes among that.
    pub fn abort(&mut self, error: Error, events: &mut Events) -> Vec<Waiter> {
        let mut flushes = Vec::new();
        for awaited in self.awaited.drain(..) {
            match awaited {
                Awaited::Get(receiver, _) | Awaited::Fetch(receiver) => {
                    events.complete(receiver.map(|it| it.0), Err(error));
                }
                Awaited::GetInto(receiver, _) => {
                    events.complete(receiver.map(|it| it.0), Err(error))
                }
                Awaited::Flush(waiter, _) => flushes.push(waiter),
            }
        }
        self.stripes.abort(error, events);
        (self.gets, self.is_unconfirmed) = (0, false);
        flushes
    }
}

//! One channel at its origin: its queue, its flushes and its life.
//!
//! A flush takes a place in each stage in turn: in the queue, then behind the operations that
//! connections are running, then behind the frames in the lane. So it overtakes nothing, whatever is
//! still connecting. It asks the peer only if the peer has frames to serve.

use std::collections::VecDeque;

use super::access::{Accesses, Ended, Rma, RmaKind};
use super::message::{Message, Send};
use super::offer::{OfferId, Offers};
use super::path::{Emitter, Path, Progress, Recalled, Wait, Way};
use crate::endpoint::{EndpointId, Pairing, PeerId, SendId};
use crate::error::{Error, Result};
use crate::memory::Payload;
use crate::memory::device::Outflow;
use crate::proto::outgoing::Part;
use crate::proto::recv::Place;
use crate::proto::wire::Kind;
use crate::proto::{Events, Token, Waiter};
use crate::sys::heap::push_sparingly;
use crate::sys::span::Dst;
use crate::transport::Outcome;
use crate::transport::frame::Header;

/// Where a channel is in its life. It only moves down this list. A token is that of the close.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Open,
    /// Closing: finishing what was posted.
    Draining(Option<Token>),
    /// Closing: `Close` is queued before this mark, and must be delivered.
    Sealed(Option<Token>, u64),
    /// The peer has read that `Close`.
    Confirmed(Option<Token>),
    /// Over, but for operations that a connection still runs. The close waits for those.
    Aborted(Option<(Token, Result)>, Error),
}

/// What `poll_transmit` leaves to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Polled {
    Idle,
    /// The queue and the offers each wait for something of their own.
    Waiting([Option<Wait>; 2]),
    /// Its close has succeeded. Call `finish`.
    Closed,
}

/// Why a channel ends before its close has succeeded.
#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub error: Error,
    /// The lanes may have lost frames that they had taken.
    pub is_undelivered: bool,
    /// Its program counts the peer's exit as a failure.
    pub is_strict: bool,
}

enum Op {
    Send(Send),
    /// It is taken out as it starts.
    Access(Option<Rma>),
    Flush(Waiter),
}

/// An operation that has left the queue once, and comes before all that are still in it.
enum Released {
    /// A connection failed to run it, so it goes as frames.
    Retry(Rma),
    /// No connection runs anything that came before it.
    Flush(Waiter),
}

pub struct SendChannel {
    id: SendId,
    endpoint: EndpointId,
    /// Its peer and its number there. A listener's client has none until it is accepted.
    route: Option<(PeerId, u32)>,
    /// The endpoint that `Open` names, until that frame is queued.
    unopened: Option<Pairing>,
    phase: Phase,
    /// With their epochs.
    queue: VecDeque<(Op, u64)>,
    released: VecDeque<Released>,
    offers: Offers,
    accesses: Accesses,
    /// How many frames have been queued on the lane, and how many of them have left it.
    issued: u64,
    finished: u64,
    /// Flushes that wait for direct operations up to a ticket, and for frames up to a count.
    behind_direct: VecDeque<(u64, Waiter)>,
    behind_frames: VecDeque<(u64, Waiter)>,
    history: History,
    /// A one-sided operation has been posted since the last flush.
    has_late_access: bool,
}

/// What a channel has been used for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum History {
    Unused,
    Flushed,
    /// It is on the list of those that a worker's flush visits.
    Unflushed,
}

impl SendChannel {
    pub(super) fn new(id: SendId, endpoint: EndpointId, partner: Pairing, epoch: u64) -> Self {
        Self {
            id,
            endpoint,
            route: None,
            unopened: Some(partner),
            phase: Phase::Open,
            queue: VecDeque::new(),
            released: VecDeque::new(),
            offers: Offers::default(),
            accesses: Accesses::new(epoch),
            issued: 0,
            finished: 0,
            behind_direct: VecDeque::new(),
            behind_frames: VecDeque::new(),
            history: History::Unused,
            has_late_access: false,
        }
    }

    /// The endpoint that it was made for, which may have gone, or have another by now.
    pub fn endpoint(&self) -> EndpointId {
        self.endpoint
    }

    #[inline]
    pub fn route(&self) -> Option<(PeerId, u32)> {
        self.route
    }

    pub fn set_route(&mut self, peer: PeerId, number: u32) {
        self.route = Some((peer, number));
    }

    #[inline]
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Whether the peer will hear of it.
    pub fn is_opened(&self) -> bool {
        self.unopened.is_none()
    }

    /// The endpoint that its `Open` will name, until that is queued.
    pub fn unopened(&self) -> Option<Pairing> {
        self.unopened
    }

    pub fn is_sealed(&self) -> bool {
        matches!(self.phase, Phase::Sealed(..) | Phase::Confirmed(_))
    }

    /// Whether it has been given a message or a one-sided operation.
    pub fn is_used(&self) -> bool {
        self.history != History::Unused
    }

    /// Whether a new frame may go straight to the lane, whatever fences come before it.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.phase == Phase::Open
            && self.is_opened()
            && self.queued() == 0
            && self.accesses.precedes_frames()
    }

    /// Whether a flush has nothing to wait for or to report.
    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.is_opened()
            && self.queued() == 0
            && self.finished == self.issued
            && self.accesses.is_idle()
            && !self.accesses.has_fault()
    }

    /// Operations that have not started, or have stripes left to send.
    #[inline]
    pub fn queued(&self) -> usize {
        self.queue.len() + self.released.len() + usize::from(self.accesses.stripes.has_unsent())
    }

    /// Frames that wait in the lane.
    pub fn in_lane(&self) -> usize {
        (self.issued - self.finished) as usize
    }

    /// Sends whose data the peer has not asked for or taken.
    pub fn offered(&self) -> usize {
        self.offers.count()
    }

    /// Operations that wait for the peer's answer.
    pub fn awaited(&self) -> usize {
        self.accesses.outstanding() + self.offered()
    }

    pub fn has_flush(&self) -> bool {
        matches!(self.queue.back(), Some((Op::Flush(_), _)))
            || self.accesses.awaits_flush()
            || !(self.behind_direct.is_empty() && self.behind_frames.is_empty())
    }

    /// Whether it awaits an answer to something that it has spread over several lanes.
    pub fn has_stripes(&self) -> bool {
        self.offers.has_striped() || !self.accesses.stripes.is_empty()
    }

    /// Whether something that the program posted has not been done.
    pub fn has_work(&self) -> bool {
        self.queue.iter().any(|it| !matches!(it.0, Op::Flush(_)))
            || !(self.released.is_empty() && self.accesses.is_idle())
            || self.accesses.has_fault()
            || self.offered() > 0
    }

    /// Says whether it was not marked yet.
    #[inline]
    pub(super) fn mark_unflushed(&mut self) -> bool {
        std::mem::replace(&mut self.history, History::Unflushed) != History::Unflushed
    }

    /// Says whether a worker's flush can pass it by.
    pub(super) fn mark_if_flushed(&mut self) -> bool {
        let is_flushed = self.is_flushed() || matches!(self.phase, Phase::Aborted(..));
        if is_flushed {
            self.history = History::Flushed;
        }
        is_flushed
    }

    /// With `is_immediate`, it fails with `NoResource` rather than wait for its receiver.
    #[inline]
    pub fn post_send(
        &mut self,
        message: Message<'_>,
        token: Token,
        epoch: u64,
        is_immediate: bool,
    ) -> Result {
        let send = Send::new(message, token, is_immediate)?;
        push_sparingly(&mut self.queue, (Op::Send(send), epoch));
        Ok(())
    }

    /// One that needs nothing of the lane passes queued operations, unless a fence is between them.
    pub fn post_access(&mut self, rma: Rma, epoch: u64, path: Option<&mut impl Path>) {
        self.has_late_access = true;
        let is_unfenced = self.queue.front().is_some_and(|first| first.1 == epoch)
            && self.accesses.is_in_epoch(epoch);
        let passes = is_unfenced
            && path.is_some_and(|path| match path.choose_way(&rma, false) {
                Way::Direct(lane) => !path.runs_later(lane),
                way => way == Way::Mapped,
            })
            && !matches!(self.queue.front(), Some((Op::Access(_), _)));
        match passes {
            true => self.queue.push_front((Op::Access(Some(rma)), epoch)),
            false => self.queue.push_back((Op::Access(Some(rma)), epoch)),
        }
    }

    /// Whether an errand may go now. It needs a reply if it is late.
    #[inline]
    pub fn admits_errand(&self) -> bool {
        self.is_clear() && self.accesses.need_reply_slot().is_ok()
    }

    /// See `Accesses::await_errand`.
    pub fn await_errand(&mut self, receiver: Option<(Token, Dst<'static>)>) {
        self.accesses.await_errand(receiver);
    }

    pub fn post_flush(&mut self, waiter: Waiter) {
        let epoch = self.queue.back().map_or(u64::MAX, |last| last.1);
        self.queue.push_back((Op::Flush(waiter), epoch));
        self.has_late_access = false;
    }

    /// Starts a graceful close, or gives one that is under way its token.
    pub fn close(&mut self, token: Option<Token>) {
        match &mut self.phase {
            Phase::Open => self.phase = Phase::Draining(token),
            Phase::Draining(own) | Phase::Sealed(own, _) | Phase::Confirmed(own) => {
                *own = own.or(token)
            }
            Phase::Aborted(..) => unreachable!("an aborted channel has no endpoint"),
        }
    }

    /// Has a close end with `result` once this aborted channel has nothing running.
    pub fn await_abort(&mut self, token: Token, result: Result) {
        if let Phase::Aborted(close, _) = &mut self.phase {
            *close = Some((token, result));
        }
    }

    /// Starts all that can start, in order.
    #[inline]
    pub fn poll_transmit(&mut self, path: &mut impl Path, events: &mut Events) -> Polled {
        let Some((_, number)) = self.route else {
            return Polled::Idle;
        };
        match self.phase {
            Phase::Open | Phase::Draining(_) => {}
            Phase::Sealed(_, mark) if !path.has_delivered(mark) => {
                return Polled::Waiting([Some(Wait::Delivery(mark)), None]);
            }
            Phase::Sealed(..) | Phase::Confirmed(_) => return Polled::Closed,
            Phase::Aborted(..) => return Polled::Idle,
        }
        let mut issued = self.issued;
        let mut out = Emitter {
            path,
            channel: self.id,
            number,
            issued: &mut issued,
        };
        let polled = self.transmit(&mut out, events);
        self.issued = issued;
        self.end_flushes(events);
        polled
    }

    #[inline]
    fn transmit<P: Path>(&mut self, out: &mut Emitter<'_, P>, events: &mut Events) -> Polled {
        if let Some(partner) = self.unopened {
            // An operation that goes round the lane must not wait for room on it.
            if !(out.path.has_room() || out.path.is_connected() && !self.queue.is_empty()) {
                return Polled::Waiting([Some(Wait::Room), None]);
            }
            let header = Header::new(Kind::Open, [partner.pack()]);
            out.emit(header, Payload::EMPTY, None, Part::Open);
            self.unopened = None;
        }
        let queue = self.start_queued(out, events).err();
        let is_closing = matches!(self.phase, Phase::Draining(_));
        if is_closing && queue.is_none() {
            self.offers.push_all(out.path, events);
        }
        let mut offers = None;
        if self.offers.has_data_to_send() {
            offers = self.offers.transmit(out, events).err();
        }
        match (self.phase, queue, offers) {
            (Phase::Draining(token), None, None) => self.try_to_seal(token, out),
            (_, None, None) => Polled::Idle,
            _ => Polled::Waiting([queue, offers]),
        }
    }

    #[inline]
    fn start_queued<P: Path>(
        &mut self,
        out: &mut Emitter<'_, P>,
        events: &mut Events,
    ) -> std::result::Result<(), Wait> {
        while let Some(released) = self.released.front_mut() {
            match released {
                Released::Retry(rma) => self.accesses.emit(rma, out)?,
                &mut Released::Flush(waiter) => self.pass_flush(waiter, out)?,
            }
            self.released.pop_front();
        }
        loop {
            if self.accesses.stripes.has_unsent() {
                self.accesses.stripes.transmit(out)?;
            }
            if self.queue.len() > 1 && self.start_together(out, events) {
                continue;
            }
            let Some((op, epoch)) = self.queue.front_mut() else {
                break;
            };
            match op {
                Op::Send(send) => {
                    self.accesses.admit(*epoch, Way::Frames, out)?;
                    send.transmit(out, &mut self.offers, events)?;
                }
                Op::Access(slot) => self.accesses.start(slot, *epoch, out, events)?,
                &mut Op::Flush(waiter) => match self.accesses.tickets() {
                    Some((_, newest)) => self.behind_direct.push_back((newest, waiter)),
                    None => self.pass_flush(waiter, out)?,
                },
            }
            self.queue.pop_front();
        }
        if self.queue.capacity() > 256 {
            self.queue = VecDeque::new();
        }
        Ok(())
    }

    /// Does several puts or gets from the front of the queue at once, and says whether it could. Puts from
    /// a device only share the copy of their data.
    #[inline(never)]
    fn start_together<P: Path>(&mut self, out: &mut Emitter<'_, P>, events: &mut Events) -> bool {
        let epoch = self.queue[0].1;
        if let Op::Access(Some(
            rma @ Rma {
                kind: RmaKind::PutFrom(first),
                ..
            },
        )) = &self.queue[0].0
        {
            let is_next = first.is_untouched() && out.path.has_room();
            let is_staged = is_next && out.path.choose_way(rma, false) == Way::Frames;
            if is_staged && self.accesses.admit(epoch, Way::Frames, out).is_ok() {
                Outflow::gather(self.queue.iter_mut().map_while(|(op, own_epoch)| match op {
                    Op::Access(Some(Rma {
                        kind: RmaKind::PutFrom(it),
                        ..
                    })) if *own_epoch == epoch => Some(&mut **it),
                    _ => None,
                }));
            }
            return false;
        }
        let run = self.queue.iter().map_while(|(op, own_epoch)| match op {
            Op::Access(Some(rma)) if *own_epoch == epoch && rma.progress.sent.is_none() => {
                Some(rma)
            }
            _ => None,
        });
        let count = self.accesses.start_together(run, epoch, out, events);
        self.queue.drain(..count);
        count > 0
    }

    /// Moves on a flush that waits for nothing but frames.
    fn pass_flush<P: Path>(
        &mut self,
        waiter: Waiter,
        out: &mut Emitter<'_, P>,
    ) -> std::result::Result<(), Wait> {
        if self.accesses.frames_are_done() {
            self.behind_frames.push_back((*out.issued, waiter));
        } else {
            self.accesses.need_reply_slot()?;
            self.accesses.emit_flush(waiter, out);
        }
        Ok(())
    }

    /// Ends the flushes that have passed everything. Each reports the first fault, which stays
    /// for a later flush or the close unless this one has covered every operation.
    #[inline]
    fn end_flushes(&mut self, events: &mut Events) {
        while let Some(&(count, waiter)) = self.behind_frames.front()
            && count <= self.finished
        {
            self.behind_frames.pop_front();
            if events.is_awaited(waiter) {
                let result = *self.accesses.fault();
                let is_last = self.phase == Phase::Open && !self.has_late_access;
                if result.is_err() && is_last && !self.has_flush() {
                    *self.accesses.fault() = Ok(());
                }
                events.end_flush(waiter, result);
            }
        }
    }

    fn try_to_seal<P: Path>(&mut self, token: Option<Token>, out: &mut Emitter<'_, P>) -> Polled {
        if self.accesses.tickets().is_none() {
            self.accesses.confirm(out);
        }
        if !self.accesses.is_idle() || self.offers.has_data() || self.finished < *out.issued {
            return Polled::Idle;
        }
        let close = Header::new(Kind::Close, []).with_channel(out.number);
        out.path.push_closing(close);
        let mark = out.path.mark();
        self.phase = Phase::Sealed(token, mark);
        Polled::Waiting([Some(Wait::Delivery(mark)), None])
    }

    /// A frame has left its lane.
    #[inline]
    pub fn handle_receipt(&mut self, part: Part, events: &mut Events) {
        match part {
            Part::Piece(number) => self.offers.handle_receipt(number, events),
            Part::Stripe(ticket) => {
                self.accesses.stripes.handle_receipt(ticket, events);
                self.release_flushes();
            }
            _ => {
                self.finished += 1;
                events.complete(part.completes(), Ok(()));
                self.end_flushes(events);
            }
        }
    }

    /// A connection has ended an operation.
    pub fn handle_outcome(&mut self, ticket: u64, outcome: Outcome, events: &mut Events) {
        if let Ended::Retry(rma) = self.accesses.handle_outcome(ticket, outcome, events) {
            match self.phase {
                Phase::Aborted(_, error) => events.complete(rma.progress.token, Err(error)),
                _ => self.released.push_back(Released::Retry(rma)),
            }
        }
        self.release_flushes();
    }

    /// Moves on the flushes that no operation with a ticket holds back any more.
    fn release_flushes(&mut self) {
        let oldest = self.accesses.tickets().map_or(u64::MAX, |it| it.0);
        while let Some(&(last, waiter)) = self.behind_direct.front()
            && last < oldest
        {
            self.behind_direct.pop_front();
            self.released.push_back(Released::Flush(waiter));
        }
    }

    /// Takes an `Rtr`, a `Check`, an `Ats`, a `Closed`, a `StripeEnd`, or a `Reply` with no body.
    pub fn handle_answer(
        &mut self,
        lane: u8,
        kind: Kind,
        header: &Header,
        events: &mut Events,
    ) -> Result {
        match (kind, self.phase) {
            (_, Phase::Aborted(..)) => {}
            (Kind::Rtr, _) => self.offers.handle_rtr(header, events),
            (Kind::Ats, _) => self.offers.handle_ats(header, events),
            (Kind::Check, _) => self.offers.handle_check(header)?,
            (Kind::StripeEnd, _) => {
                self.accesses.handle_stripe_end(lane, header, events)?;
                self.release_flushes();
            }
            (Kind::Reply, _) => {
                let flush = self.accesses.handle_reply(header, events)?;
                self.behind_frames.extend(flush);
                self.end_flushes(events);
            }
            (Kind::Closed, Phase::Sealed(token, _)) => self.phase = Phase::Confirmed(token),
            _ => return Err(Error::Io),
        }
        Ok(())
    }

    /// Checks the start of a get's data.
    pub fn check_reply(&self, length: usize) -> Result {
        match self.phase {
            Phase::Aborted(..) => Ok(()),
            _ => self.accesses.check_data(length),
        }
    }

    /// Where that data's next bytes go.
    #[inline]
    pub fn reply_window(&self) -> Place<'static> {
        self.accesses.window()
    }

    /// See `Accesses::awaits_device_get`.
    pub fn awaits_device_get(&self) -> bool {
        self.accesses.awaits_device_get()
    }

    pub fn advance_reply(&mut self, count: usize) {
        self.accesses.advance(count);
    }

    /// See `Stripes::destination`.
    pub fn stripe_destination(&self, header: &Header) -> Result<Dst<'static>> {
        match self.phase {
            Phase::Aborted(..) => Ok(Dst::EMPTY),
            _ => self.accesses.stripes.destination(header),
        }
    }

    /// See `Offers::next_piece`.
    pub fn next_piece(&self, number: u64) -> Option<(usize, usize)> {
        self.offers.next_piece(number)
    }

    pub fn count_piece(&mut self, number: u64, len: usize) {
        self.offers.count_piece(number, len);
    }

    /// Answers `Event::Pack`. `recall` is as for `cancel`.
    pub fn supply(
        &mut self,
        id: OfferId,
        data: Payload,
        events: &mut Events,
        recall: impl FnOnce(&dyn Fn(Part) -> bool, bool) -> Recalled,
    ) -> Result {
        self.offers.supply(id.number, data, events)?;
        if self.offers.is_cancelled(id.number) {
            self.cancel_offer(id.number, events, recall);
        }
        Ok(())
    }

    fn cancel_offer(
        &mut self,
        number: u64,
        events: &mut Events,
        recall: impl FnOnce(&dyn Fn(Part) -> bool, bool) -> Recalled,
    ) {
        let channel = self.id;
        self.offers
            .cancel(OfferId { channel, number }, events, |is_exposed| {
                recall(&|part| part == Part::Piece(number), is_exposed) != Recalled::NoMemory
            });
    }

    /// Ends an operation with no help from the peer, where its kind allows. See `docs/lifecycle.md`.
    ///
    /// `recall` frees the program's memory from this channel's frames that its first argument
    /// picks, and revokes exposures if its second is true.
    pub fn cancel(
        &mut self,
        token: Token,
        is_to_self: bool,
        events: &mut Events,
        recall: impl FnOnce(&dyn Fn(Part) -> bool, bool) -> Recalled,
    ) {
        let is_its = |part: Part| part.belongs_to(token);
        let result = match self.cancel_queued(token) {
            Some(Recalled::Copied) => match recall(&is_its, false) {
                Recalled::NoMemory => return,
                _ => {
                    self.queued_progress(token).for_each(|it| it.token = None);
                    Recalled::Copied
                }
            },
            Some(recalled) => recalled,
            None if self.accesses.stripes.holds(token) => {
                let recall = |own| recall(&|part| part == own, false) != Recalled::NoMemory;
                return self.accesses.stripes.cancel(token, events, recall);
            }
            None if self.forget_waiter(token) => Recalled::Withdrawn,
            None => match self.offers.find(token) {
                // A program that sends to itself waits for nobody else, and MPI programs expect a
                // synchronous send that is not cancelled to stay pending until they receive it.
                Some((_, true)) if is_to_self => return,
                Some((number, _)) => return self.cancel_offer(number, events, recall),
                None => recall(&is_its, false),
            },
        };
        match result {
            Recalled::Withdrawn => events.complete(token, Err(Error::Canceled)),
            Recalled::Copied => events.complete(token, Ok(())),
            Recalled::NotFound | Recalled::NoMemory => {}
        }
    }

    fn queued_progress(&mut self, token: Token) -> impl Iterator<Item = &mut Progress> {
        let queued = self.queue.iter_mut().filter_map(|(op, _)| match op {
            Op::Send(send) => Some(&mut send.progress),
            Op::Access(rma) => rma.as_mut().map(|rma| &mut rma.progress),
            Op::Flush(_) => None,
        });
        let released = self.released.iter_mut().filter_map(|it| match it {
            Released::Retry(rma) => Some(&mut rma.progress),
            Released::Flush(_) => None,
        });
        queued
            .chain(released)
            .filter(move |it| it.token == Some(token))
    }

    /// Removes an operation that has not started, or copies the rest of one that has.
    fn cancel_queued(&mut self, token: Token) -> Option<Recalled> {
        let copied = |is_copied| match is_copied {
            true => Recalled::Copied,
            false => Recalled::NoMemory,
        };
        let is_it = |(op, _): &(Op, u64)| match op {
            Op::Send(send) => send.progress.token == Some(token),
            Op::Access(rma) => rma
                .as_ref()
                .is_some_and(|it| it.progress.token == Some(token)),
            Op::Flush(waiter) => *waiter == Waiter::Request(token),
        };
        // Programs cancel either their oldest operations first, or their newest.
        let index = match self.queue.back().is_some_and(is_it) {
            true => Some(self.queue.len() - 1),
            false => self.queue.iter().position(is_it),
        };
        if let Some(index) = index {
            return Some(match &mut self.queue[index].0 {
                Op::Send(send) if send.progress.sent.is_some() => copied(send.detach()),
                Op::Access(Some(rma)) if rma.progress.sent.is_some() => copied(rma.detach()),
                _ => {
                    self.queue.remove(index);
                    Recalled::Withdrawn
                }
            });
        }
        // The connection may have done a part of a put that it then failed.
        self.released
            .iter_mut()
            .find_map(|released| match released {
                Released::Retry(rma) if rma.progress.token == Some(token) => {
                    Some(copied(rma.detach()))
                }
                _ => None,
            })
    }

    /// Forgets a flush or a get that has left the queue, and says whether there was one.
    fn forget_waiter(&mut self, token: Token) -> bool {
        let released = self.released.iter_mut().filter_map(|it| match it {
            Released::Flush(waiter) => Some(waiter),
            Released::Retry(_) => None,
        });
        let behind = self.behind_direct.iter_mut().chain(&mut self.behind_frames);
        let mut waiters = behind.map(|it| &mut it.1).chain(released);
        let waiter = waiters.find(|waiter| **waiter == Waiter::Request(token));
        waiter.map(|it| *it = Waiter::Nobody).is_some() || self.accesses.forget(token)
    }

    /// Ends a channel for which `poll_transmit` said `Closed`. Returns the close's token and result.
    pub fn finish(mut self, events: &mut Events) -> (Option<Token>, Result) {
        // Only synchronous sends are left, which no receive has matched.
        self.offers.abort(Error::Canceled, events);
        let result = *self.accesses.fault();
        // A worker's flush may have come for the fault after the channel was sealed.
        for (op, _) in &self.queue {
            if let &Op::Flush(waiter) = op {
                events.end_flush(waiter, result);
            }
        }
        (self.close_token(), result)
    }

    fn close_token(&self) -> Option<Token> {
        match self.phase {
            Phase::Open | Phase::Aborted(..) => None,
            Phase::Draining(token) | Phase::Sealed(token, _) | Phase::Confirmed(token) => token,
        }
    }

    /// Completes everything but the operations that connections still run, with no frame and no help
    /// from the peer. `in_lanes` are the frames that were recalled. Says whether anything was lost.
    pub fn abort(&mut self, ending: Ending, in_lanes: &[Part], events: &mut Events) -> bool {
        let error = ending.error;
        let is_confirmed = matches!(self.phase, Phase::Confirmed(_));
        let in_doubt = ending.is_undelivered && self.is_used() && !is_confirmed;
        let has_frames = in_lanes.iter().any(|&part| part != Part::Open) && self.is_used();
        let lost = self.has_work() || has_frames || in_doubt && ending.is_strict;
        for part in in_lanes {
            events.complete(part.completes(), Err(error));
        }
        self.offers.abort(error, events);
        let behind = self
            .behind_frames
            .drain(..)
            .chain(self.behind_direct.drain(..));
        let mut flushes: Vec<_> = behind.map(|(_, waiter)| waiter).collect();
        flushes.extend(self.accesses.abort(error, events));
        for released in self.released.drain(..) {
            match released {
                Released::Retry(rma) => events.complete(rma.progress.token, Err(error)),
                Released::Flush(waiter) => flushes.push(waiter),
            }
        }
        for (op, _) in self.queue.drain(..) {
            match op {
                Op::Send(send) => events.complete(send.progress.token, Err(error)),
                Op::Access(rma) => {
                    events.complete(rma.and_then(|it| it.progress.token), Err(error))
                }
                Op::Flush(waiter) => flushes.push(waiter),
            }
        }
        for waiter in flushes {
            // A worker's flush asks only whether something was lost, and not whether peers are there.
            let is_met = !lost && matches!(waiter, Waiter::Group(_));
            events.end_flush(waiter, if is_met { Ok(()) } else { Err(error) });
        }
        // Only a reset can be an exit.
        let has_failed = lost || in_doubt && error != Error::ConnectionReset;
        events.complete(
            self.close_token(),
            if has_failed { Err(error) } else { Ok(()) },
        );
        self.phase = Phase::Aborted(None, error);
        lost
    }

    /// Says whether it is aborted and has nothing running, and if so completes its close.
    #[inline]
    pub fn finish_abort(&self, events: &mut Events) -> bool {
        let Phase::Aborted(close, _) = self.phase else {
            return false;
        };
        let is_over = self.accesses.is_idle();
        if let (true, Some((token, result))) = (is_over, close) {
            events.complete(token, result);
        }
        is_over
    }
}

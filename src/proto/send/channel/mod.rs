//! One channel at its origin: its queue, its flushes and its life.
//!
//! A flush takes a place in each stage in turn: in the queue, then behind the operations that
//! connections are running, then behind the frames in the lane. So it overtakes nothing, whatever is
//! still connecting. It asks the peer only if the peer has frames to serve.

mod cancel;
mod ending;

use std::collections::VecDeque;

pub use self::ending::Ending;
use super::access::{Accesses, Ended};
use super::message::{Message, Send};
use super::offer::{OfferId, Offers};
use super::path::{Emitter, Path, Recalled, Wait, Way};
use super::rma::{Rma, RmaKind};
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
}

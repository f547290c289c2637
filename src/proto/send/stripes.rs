//! Long puts and gets that are spread over a peer's lanes, at their origin.
//!
//! Lanes keep no order among them. So each stripe is a request of its own, which the target answers on
//! the lane that brought it, and the operation ends with its last answer.

use std::collections::VecDeque;

use super::path::{Emitter, Path, Wait};
use super::rma::{Rma, RmaKind};
use crate::error::{Error, Result};
use crate::proto::outgoing::{Outgoing, Part};
use crate::proto::wire::Kind;
use crate::proto::{Events, Token};
use crate::sys::span::Dst;
use crate::transport::frame::Header;

/// The most stripes of gets that one lane has unanswered, so that a quicker lane takes more of them.
const WINDOW: u8 = 16;

struct Striped {
    ticket: u64,
    /// Its token is gone once the program has cancelled. A put's data is what has not been sent.
    rma: Rma,
    len: usize,
    sent: usize,
    /// Stripes with no answer yet, and frames that still need their part of a put's data.
    unanswered: usize,
    in_lanes: usize,
    result: Result,
}

impl Striped {
    fn is_put(&self) -> bool {
        matches!(self.rma.kind, RmaKind::Put(_))
    }
}

/// One channel's striped operations, oldest first. They are all puts or all gets.
#[derive(Default)]
pub(super) struct Stripes {
    all: VecDeque<Striped>,
    /// The stripes of gets that are unanswered, by lane.
    asked: [u8; 16],
}

impl Stripes {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    #[inline]
    pub fn has_puts(&self) -> bool {
        self.all.front().is_some_and(Striped::is_put)
    }

    pub fn tickets(&self) -> impl DoubleEndedIterator<Item = u64> {
        self.all.iter().map(|it| it.ticket)
    }

    /// Whether the newest has stripes left to send. No other can have.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.all.back().is_some_and(|it| it.sent < it.len)
    }

    pub fn add(&mut self, ticket: u64, rma: Rma) {
        self.all.push_back(Striped {
            ticket,
            len: rma.kind.len(),
            rma,
            sent: 0,
            unanswered: 0,
            in_lanes: 0,
            result: Ok(()),
        });
    }

    /// Queues as many stripes as can go now. Success means that none is left.
    pub fn transmit<P: Path>(&mut self, out: &mut Emitter<'_, P>) -> std::result::Result<(), Wait> {
        while let Some(op) = self.all.back_mut().filter(|it| it.sent < it.len) {
            let len = (op.len - op.sent).min(out.path.piece_len());
            let (address, key) = (op.rma.address + op.sent as u64, op.rma.key.fields.secret());
            let (channel, number, ticket) = (out.channel, out.number, op.ticket);
            if let RmaKind::Put(data) = &mut op.rma.kind {
                let header = Header::new(Kind::StripePut, [address, key, ticket]);
                let frame = || {
                    Outgoing::new(header.with_channel(number), data.split_to(len), None)
                        .with_receipt(channel, Part::Stripe(ticket))
                };
                out.path.push_striped(|_| true, frame).ok_or(Wait::Room)?;
                op.in_lanes += 1;
            } else {
                let header = Header::new(Kind::StripeGet, [address, key, ticket, len as u64]);
                let admits = |lane| self.asked[usize::from(lane)] < WINDOW;
                let lane = out
                    .path
                    .push_striped(admits, || header.with_channel(number).into());
                let is_answer_due = self.asked.iter().any(|&count| count > 0);
                let lane = lane.ok_or(if is_answer_due {
                    Wait::Answer
                } else {
                    Wait::Room
                })?;
                self.asked[usize::from(lane)] += 1;
            }
            (op.sent, op.unanswered) = (op.sent + len, op.unanswered + 1);
        }
        Ok(())
    }

    fn index(&self, ticket: u64) -> Result<usize> {
        let found = self.all.binary_search_by_key(&ticket, |it| it.ticket);
        found.map_err(|_| Error::Io)
    }

    /// Where all the body of a `StripeData` goes. It is empty if the get was cancelled.
    pub fn destination(&self, header: &Header) -> Result<Dst<'static>> {
        let [address, ticket, ..] = header.words;
        let Striped { rma, .. } = &self.all[self.index(ticket)?];
        let offset = address.wrapping_sub(rma.address) as usize;
        match (&rma.kind, rma.progress.token) {
            (RmaKind::Get(_), None) => Ok(Dst::EMPTY),
            (RmaKind::Get(into), _) => into.range(offset, header.length as usize).ok_or(Error::Io),
            _ => Err(Error::Io),
        }
    }

    /// Takes a `StripeEnd` from a lane. A put's failure goes to `fault`, as that of any other does.
    pub fn handle_end(
        &mut self,
        lane: u8,
        header: &Header,
        fault: &mut Result,
        events: &mut Events,
    ) -> Result {
        let index = self.index(header.words[0])?;
        let op = &mut self.all[index];
        op.unanswered = op.unanswered.checked_sub(1).ok_or(Error::Io)?;
        if op.is_put() {
            *fault = fault.and(header.status());
        } else {
            let asked = &mut self.asked[usize::from(lane)];
            *asked = asked.checked_sub(1).ok_or(Error::Io)?;
            op.result = op.result.and(header.status());
        }
        self.complete_if_over(index, events);
        Ok(())
    }

    /// A frame no longer needs its part of a put's data.
    pub fn handle_receipt(&mut self, ticket: u64, events: &mut Events) {
        if let Ok(index) = self.index(ticket) {
            self.all[index].in_lanes -= 1;
            self.complete_if_over(index, events);
        }
    }

    /// A put too waits for its answers, so that no later one can pass it once it has completed.
    fn complete_if_over(&mut self, index: usize, events: &mut Events) {
        let op = &self.all[index];
        if op.sent == op.len && op.in_lanes == 0 && op.unanswered == 0 {
            events.complete(op.rma.progress.token, op.result);
            self.all.remove(index);
        }
    }

    /// Ends the program's part in an operation. A get is forgotten. A put goes on from a copy, for
    /// which `recall` copies its frames in the lanes.
    pub fn cancel(&mut self, token: Token, events: &mut Events, recall: impl FnOnce(Part) -> bool) {
        let is_it = |it: &&mut Striped| it.rma.progress.token == Some(token);
        let Some(op) = self.all.iter_mut().find(is_it) else {
            return;
        };
        if !op.is_put() {
            events.complete(op.rma.progress.token.take(), Err(Error::Canceled));
        } else if op.rma.detach() && recall(Part::Stripe(op.ticket)) {
            events.complete(op.rma.progress.token.take(), Ok(()));
        }
    }

    pub fn holds(&self, token: Token) -> bool {
        self.all
            .iter()
            .any(|it| it.rma.progress.token == Some(token))
    }

    /// Ends every operation. Their frames must have been recalled.
    pub fn abort(&mut self, error: Error, events: &mut Events) {
        for op in std::mem::take(self).all {
            events.complete(op.rma.progress.token, Err(error));
        }
    }
}

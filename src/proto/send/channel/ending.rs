//! The end of a channel, after a close that has succeeded or before one could.

use super::{Op, Phase, Released, SendChannel};
use crate::error::{Error, Result};
use crate::proto::outgoing::Part;
use crate::proto::{Events, Token, Waiter};

/// Why a channel ends before its close has succeeded.
#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub error: Error,
    /// The lanes may have lost frames that they had taken.
    pub is_undelivered: bool,
    /// Its program counts the peer's exit as a failure.
    pub is_strict: bool,
}

impl SendChannel {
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

//! The life of one connection, as completions, news and the clock move it on.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::direct::Direct;
use super::message::{Id, Terms};
use super::rail::Rail;
use super::sends::{SEND, Sends};
use super::station::{End, Pair};
use super::stream::Stream;
use super::ud::Session;
use crate::error::Error;
use crate::sys::span::Src;
use crate::sys::verbs::{Completion, Fault};
use crate::transport::Token;

/// The least silence that counts, whatever the device's settings.
const LEAST_SILENCE: Duration = Duration::from_millis(500);

pub type Shared<T> = Rc<RefCell<T>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Dialing,
    /// Accepted, but the peer may not be able to receive yet.
    HalfOpen,
    Open,
    /// Completions that came before the failure are still to be read.
    Failing(Error),
    Ended(Error),
}

pub struct Link {
    pub id: Id,
    pub token: Option<Token>,
    pub phase: Phase,
    /// From connecting until the end.
    pub sends: Option<Sends>,
    /// From connecting on: input outlives the queue pair.
    pub stream: Option<Stream>,
    pub direct: Direct,
    /// In place of those three, if datagrams carry the connection. Its promotions are links too.
    pub session: Option<Rc<Session>>,
    /// A write or an access was turned away.
    pub wants_room: bool,
    /// The count of requests that the peer has acknowledged.
    pub acknowledged: u64,
    /// The count up to the last that reads a frame's body from its owner's memory.
    pub lent: u64,
    /// The count up to the last that has failed.
    flushed: Option<u64>,
    watch: Watch,
}

/// Tells a silent peer, by asking its device, which answers even for a stopped process.
#[derive(Default)]
struct Watch {
    has_heard: bool,
    /// Since when an answer is owed.
    asked: Option<Duration>,
}

impl Link {
    pub fn new(id: Id, token: Option<Token>) -> Self {
        Self {
            id,
            token,
            phase: Phase::Dialing,
            sends: None,
            stream: None,
            direct: Direct::default(),
            wants_room: false,
            acknowledged: 0,
            flushed: None,
            watch: Watch::default(),
            session: None,
            lent: 0,
        }
    }

    pub fn attach(&mut self, end: End, peer: Terms, rail: Rc<Rail>, phase: Phase) {
        self.stream = Some(Stream::new(
            rail.clone(),
            end.lease,
            end.window,
            peer.window,
        ));
        self.sends = Some(Sends::new(end.pair, end.words, rail, peer));
        (self.phase, self.watch.has_heard) = (phase, true);
    }

    pub fn confirm(&mut self) {
        if self.phase == Phase::HalfOpen {
            (self.phase, self.watch.has_heard) = (Phase::Open, true);
        }
    }

    pub fn is_live(&self) -> bool {
        !matches!(self.phase, Phase::Failing(_) | Phase::Ended(_))
    }

    pub fn fail(&mut self, error: Error) {
        if self.is_live() {
            self.phase = Phase::Failing(error);
        }
    }

    /// Posts whatever is owed and has room. Follows anything that may have changed either.
    #[inline]
    pub fn advance(&mut self) {
        if let (Phase::Open, Some(sends), Some(stream)) =
            (self.phase, &mut self.sends, &mut self.stream)
        {
            stream.grant_if_due(sends);
            self.direct.advance(sends);
            sends.await_first(0);
            if let Some(error) = sends.failure {
                self.fail(error);
            }
        }
    }

    /// Whether all that was written is at the peer's host. If not, a completion will come.
    pub fn is_delivered(&mut self) -> bool {
        let written = self.stream.as_ref().map_or(0, |it| it.written);
        if let (Phase::Open, Some(sends)) = (self.phase, &mut self.sends) {
            sends.await_first(written);
        }
        written <= self.acknowledged
    }

    /// The next piece of input.
    ///
    /// # Safety
    ///
    /// The view is not used after the stream's next `consume`, or after the link is dropped.
    #[inline]
    pub unsafe fn input<'a>(&self) -> Src<'a> {
        let input = self.stream.as_ref().map_or(Src::EMPTY, |it| it.peek());
        // SAFETY: the buffer stays the stream's until then.
        unsafe { Src::from_raw(input.as_ptr(), input.len()) }
    }

    /// True if the owner has something to do.
    #[inline]
    pub fn complete(&mut self, completion: &Completion) -> bool {
        let (Some(sends), Some(stream)) = (&mut self.sends, &mut self.stream) else {
            return false;
        };
        let (id, fault) = (completion.id(), completion.fault());
        let (mut has_input, was_lending) = (false, self.acknowledged < self.lent);
        match (id & SEND != 0, fault) {
            (false, None) => {
                has_input = completion.received() > 0;
                if !stream.receive(id as usize, completion.received(), completion.immediate()) {
                    log::debug!("a peer on {} sent past its credit", sends.rail.port.name);
                    self.fail(Error::Io);
                }
                self.confirm();
            }
            (false, Some(_)) => sends.rail.recycle(id as usize),
            // Every request that fails has a completion, so those before the first succeeded.
            (true, _) => {
                let count = (id & !SEND) + 1;
                if self.flushed.is_none() {
                    self.acknowledged = count - u64::from(fault.is_some());
                    self.direct.complete(sends, self.acknowledged);
                }
                if fault.is_some() || self.flushed.is_some() {
                    self.flushed = Some(count);
                }
            }
        }
        match fault {
            None => self.watch.has_heard = true,
            Some(Fault::Unanswered) => self.fail(Error::EndpointTimeout),
            Some(Fault::Flushed) => self.fail(Error::Unreachable),
            Some(fault) => {
                log::info!("a verbs request failed, which ends its connection: {fault:?}");
                self.fail(Error::Unreachable);
            }
        }
        self.advance();
        std::mem::take(&mut self.wants_room)
            || has_input
            || was_lending
            || !self.direct.finished.is_empty()
    }

    /// Stops the queue pair, and posts a last request whose completion follows all others.
    pub fn halt(&mut self) {
        if let Some(sends) = &mut self.sends
            && sends.pair.halt().is_ok()
        {
            sends.post_marker();
        }
    }

    /// After `halt`: whether every completion has been read.
    pub fn is_drained(&self) -> bool {
        self.sends
            .as_ref()
            .is_none_or(|it| it.failure.is_some() || self.flushed == Some(it.posted))
    }

    /// Gives up the queue pair, with its rail.
    pub fn end(&mut self, error: Error) -> Option<(Pair, Rc<Rail>)> {
        self.phase = Phase::Ended(error);
        let mut sends = self.sends.take()?;
        self.direct.fail(&mut sends, error);
        Some((sends.pair, sends.rail))
    }

    /// Makes sure that an answer is owed, and fails if one has been for longer than the device tries.
    /// All completions must have been read, so that a worker that was busy does not blame its peer.
    pub fn check(&mut self, now: Duration) {
        self.direct.tidy(now);
        if let Some(session) = &self.session {
            session.probe();
        }
        // The control thread times the other phases.
        let (Phase::Open, Some(sends)) = (self.phase, &mut self.sends) else {
            return;
        };
        if std::mem::take(&mut self.watch.has_heard) {
            self.watch.asked = None;
            return;
        }
        if !sends.expects_completion() {
            sends.post_marker();
        }
        let silence = now.saturating_sub(*self.watch.asked.get_or_insert(now));
        let patience = sends.rail.port.retries.patience();
        if patience.is_some_and(|it| silence >= it.max(LEAST_SILENCE)) {
            self.fail(Error::EndpointTimeout);
        }
    }

    /// Has the device find out now whether the path works.
    pub fn doubt(&mut self, now: Duration) {
        self.watch = Watch {
            has_heard: false,
            asked: self.watch.asked.filter(|_| !self.watch.has_heard),
        };
        self.check(now);
    }
}

//! What an endpoint's owner asks of it: room, sends, one-sided operations, flush and fence.

use super::{Detached, Engine, Event, LaneId, Slot, Stage};
use crate::error::{Error, Result};
use crate::sys::span::Src;
use crate::transport::{Network, Target};
use crate::uct::lane::{Lane, Request};
use crate::uct::wire::short_head;

impl<E: Clone, T, N: Network> Engine<E, T, N> {
    #[inline(always)]
    pub fn detach(&mut self, id: LaneId) -> Option<Detached<T>> {
        self.slots.get_mut(id)?.lane.take().map(Detached)
    }

    #[inline(always)]
    pub fn attach(&mut self, id: LaneId, detached: Detached<T>) {
        if let Some(slot) = self.slots.get_mut(id)
            && matches!(slot.stage, Stage::Open)
        {
            slot.lane = Some(detached.0);
        }
    }

    /// Why the endpoint cannot send now. If that is a lack of resources, an `Event::Room` follows.
    #[cold]
    pub fn refusal(&mut self, id: LaneId) -> Error {
        let slot = &mut self.slots[id];
        match slot.stage {
            Stage::Failed(error) => error,
            Stage::Unconnected => Error::NotConnected,
            _ => {
                self.had_traffic |= !std::mem::replace(&mut slot.blocked, true);
                Error::NoResource
            }
        }
    }

    /// Succeeds if the endpoint can take one more send.
    pub fn make_room(&mut self, id: LaneId) -> Result {
        if matches!(self.slots[id].stage, Stage::Expecting(_)) {
            self.take_calls();
        }
        if let Stage::Expecting(peer) = &self.slots[id].stage
            && let Err(error) = self.dial(id, &peer.clone(), 0)
        {
            self.fail(id, error);
        }
        match &self.slots[id].lane {
            Some(lane) if lane.has_room() => Ok(()),
            _ => Err(self.refusal(id)),
        }
    }

    /// The lane of an endpoint for which `make_room` has succeeded, unless a callback ended it.
    pub fn lane(&mut self, id: LaneId) -> Result<&mut Lane<T>> {
        let lane = self.slots.get_mut(id).and_then(|it| it.lane.as_deref_mut());
        lane.ok_or(Error::Canceled)
    }

    /// Sends an active message, once `make_room` has succeeded. A full ring may still refuse it.
    pub fn send_message(&mut self, id: LaneId, am_id: u8, parts: &[Src<'_>]) -> Result {
        match self.lane(id)?.send_message(am_id, parts) {
            true => Ok(()),
            false => Err(self.refusal(id)),
        }
    }

    /// Sends a message of `first` and `rest` if that takes no queue and no system call. Otherwise
    /// nothing happens.
    #[inline(always)]
    pub fn try_send_short(&mut self, id: LaneId, am_id: u8, first: [u8; 8], rest: Src<'_>) -> bool {
        let head = short_head(am_id, first, rest.len());
        self.lane(id).is_ok_and(|lane| {
            lane.has_room() && lane.wire.is_clear() && lane.wire.conn.try_send(head, &[rest])
        })
    }

    /// Starts a one-sided operation, and says whether `done` will come back in an event.
    pub fn start(
        &mut self,
        id: LaneId,
        request: Request,
        target: &Target,
        done: Option<T>,
    ) -> Result<bool> {
        let lane = self.lane(id)?;
        let goes_on = lane.start(request, target, done);
        if !lane.ended.is_empty() {
            self.defer(id);
        }
        Ok(goes_on)
    }

    /// Has the next progress call report an operation that has ended already.
    pub fn end_later(&mut self, id: LaneId, done: T) {
        self.events.push_back(Event::Done(done, Ok(0)));
        self.defer(id);
    }

    pub fn is_blocked(&self, id: LaneId) -> bool {
        self.slots[id].blocked
    }

    /// Asks for an `Event::Room` even though no send is waiting for a notice.
    pub fn retry(&mut self, id: LaneId) {
        if self
            .slots
            .get(id)
            .is_some_and(|it| !it.blocked && it.lane.is_some())
        {
            self.slots[id].blocked = true;
            self.defer(id);
        }
    }

    pub fn check(&self, id: LaneId) -> Result {
        match self.slots[id].stage {
            Stage::Failed(error) => Err(error),
            _ => Ok(()),
        }
    }

    /// Whether all that the endpoint started has ended. If not, `done` ends when it has.
    pub fn flush(&mut self, id: LaneId, done: Option<T>) -> Result<bool> {
        self.check(id)?;
        let Some(lane) = &mut self.slots[id].lane else {
            return Ok(true);
        };
        let flushed = lane.is_flushed() && self.events.is_empty();
        if let Some(done) = done.filter(|_| !flushed) {
            lane.await_flush(done);
            self.defer(id);
        }
        Ok(flushed)
    }

    /// Whether all that any endpoint started has ended.
    pub fn flush_all(&mut self) -> bool {
        let ours =
            |it: &&mut Slot<E, T>| it.endpoint.is_some() || matches!(it.stage, Stage::Closing);
        let lanes = self
            .slots
            .values_mut()
            .filter(ours)
            .flat_map(|it| &mut it.lane);
        lanes.fold(self.events.is_empty(), |all, lane| lane.is_flushed() & all)
    }

    /// Ends the endpoint's connection, and says whether nothing waited. If something did, `done`
    /// ends after it.
    pub fn cancel(&mut self, id: LaneId, done: Option<T>) -> bool {
        self.end(id, Error::Canceled);
        let idle = self.events.is_empty();
        let done = done.filter(|_| !idle);
        self.events
            .extend(done.map(|done| Event::Done(done, Ok(0))));
        idle
    }

    pub fn fence(&mut self, id: LaneId) {
        _ = self.lane(id).map(Lane::fence);
    }
}

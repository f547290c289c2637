//! Taking back one operation of a channel, wherever it has got to.

use super::{Op, Released, SendChannel};
use crate::error::Error;
use crate::proto::outgoing::Part;
use crate::proto::send::offer::OfferId;
use crate::proto::send::path::{Progress, Recalled};
use crate::proto::{Events, Token, Waiter};

impl SendChannel {
    pub(super) fn cancel_offer(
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
}

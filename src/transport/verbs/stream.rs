//! The byte stream of a connection: segments, and the credit that paces them.
//!
//! Every send carries, as its immediate word, how many segments its sender will take in all. An
//! empty send carries only that. A sender that runs out asks the receiver's control thread, which
//! adds a bonus to that count even while the receiving program computes. Counts wrap.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::rc::Rc;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::buffers::{Lease, SEGMENT};
use super::rail::Rail;
use super::sends::{Class, Held, INLINE, Sends, Signal};
use crate::sys::span::{Dst, Src};
use crate::sys::verbs::{BATCH, Payload, Region, Verb};
use crate::transport::frame::Frame;

/// After a request for credit has brought none, so many segments are sent before the next.
const PLEA_GAP: u32 = 4096;

pub struct Stream {
    rail: Rc<Rail>,
    lease: Arc<Lease>,
    /// Our window without its bonus.
    window: u32,
    /// Buffers and their lengths, and how much of the first is consumed.
    input: VecDeque<(usize, usize)>,
    offset: usize,
    pub consumed: u32,
    /// The limit that the peer was last sent.
    granted: u32,
    /// The limit before the last empty send, until a segment past it shows that the peer has
    /// taken that send. The peer keeps a buffer for only one.
    unseen_grant: Option<u32>,
    pub sent: u32,
    /// The peer's last limit, and its bonus.
    limit: u32,
    bonus: u32,
    plea: Plea,
    /// The count of requests up to the last segment.
    pub written: u64,
}

/// Our request to the peer's control thread for more credit.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Plea {
    /// None is made until so many segments have been sent.
    After(u32),
    Made,
}

/// `later - earlier` for counts that wrap, or zero.
#[inline]
fn ahead(later: u32, earlier: u32) -> usize {
    (later.wrapping_sub(earlier) as i32).max(0) as usize
}

/// Fills `into` from the front of a list of parts.
struct Gather<'a, 'b> {
    part: Src<'b>,
    rest: std::slice::Iter<'a, Src<'b>>,
}

impl Gather<'_, '_> {
    #[inline]
    fn fill(&mut self, mut into: Dst<'_>) {
        while !into.is_empty() {
            if self.part.is_empty() {
                self.part = *self.rest.next().expect("the parts hold the total");
            }
            let copied = into.copy_from(self.part);
            (into, self.part) = (into.skip(copied), self.part.skip(copied));
        }
    }
}

impl Stream {
    pub fn new(rail: Rc<Rail>, lease: Arc<Lease>, granted: u32, peer_window: u32) -> Self {
        Self {
            rail,
            lease,
            window: granted,
            input: VecDeque::new(),
            offset: 0,
            consumed: 0,
            granted,
            unseen_grant: None,
            sent: 0,
            limit: peer_window,
            bonus: 0,
            plea: Plea::After(0),
            written: 0,
        }
    }

    #[inline]
    fn next_grant(&mut self) -> Verb<'static> {
        self.granted = self.consumed.wrapping_add(self.window);
        Verb::Send(self.granted)
    }

    #[inline]
    fn credit(&self) -> usize {
        ahead(self.limit.wrapping_add(self.bonus), self.sent)
    }

    #[inline]
    fn note_segment(&mut self, sends: &Sends) {
        (self.sent, self.written) = (self.sent.wrapping_add(1), sends.posted);
    }

    /// After a write was turned away: whether to ask for more credit now.
    pub fn begin_plea(&mut self) -> bool {
        let is_ahead = |count: u32| (1..=PLEA_GAP).contains(&count.wrapping_sub(self.sent));
        let is_due = matches!(self.plea, Plea::After(count) if !is_ahead(count));
        (is_due && self.credit() == 0)
            .then(|| self.plea = Plea::Made)
            .is_some()
    }

    /// Takes the answer.
    pub fn handle_bonus(&mut self, bonus: u32) {
        let more = ahead(bonus, self.bonus) as u32;
        self.bonus = self.bonus.wrapping_add(more);
        self.plea = Plea::After(self.sent.wrapping_add(if more > 0 { 0 } else { PLEA_GAP }));
    }

    /// Sends a frame that fits in a segment with its body read from `region`, unless it must wait.
    pub fn lend(&mut self, sends: &mut Sends, frame: &Frame<'_>, region: &Arc<Region>) -> bool {
        let has_room = self.credit() > 0 && sends.room(Class::Stream) > 0;
        let Some(buffer) = has_room.then(|| sends.take_buffer()).flatten() else {
            return false;
        };
        let ([head, body, trailer], buffers) = (frame.parts(), &self.rail.send_buffers);
        buffers.bytes(buffer).copy_from(head);
        buffers.bytes(buffer).skip(head.len()).copy_from(trailer);
        let parts = [
            buffers.part(buffer, head.len()),
            region.part(body.as_ptr().addr(), body.len()),
            buffers
                .part(buffer, head.len() + trailer.len())
                .skip(head.len()),
        ];
        let held = Held {
            buffer: Some(buffer),
            _region: Some(region.clone()),
            ending: None,
        };
        sends.post_one(
            self.next_grant(),
            Payload::RegisteredParts(&parts),
            held,
            Signal::Now,
        );
        self.note_segment(sends);
        true
    }

    #[inline]
    pub fn write(&mut self, sends: &mut Sends, parts: &[Src<'_>], total: usize) -> usize {
        let mut room = self.credit().min(sends.room(Class::Stream));
        if room == 0 || total == 0 {
            return 0;
        }
        let mut gather = Gather {
            part: Src::EMPTY,
            rest: parts.iter(),
        };
        if total <= sends.pair.max_inline {
            let mut space = [MaybeUninit::uninit(); INLINE];
            let payload = if parts.len() <= self.rail.port.adapter.device.max_parts() {
                Payload::InlineParts(parts)
            } else {
                let joined = Dst::from(&mut space[..total]);
                gather.fill(joined);
                Payload::Inline(joined.as_src())
            };
            sends.post_one(
                self.next_grant(),
                payload,
                Held::default(),
                Signal::Whenever,
            );
            self.note_segment(sends);
            return total;
        }
        let (mut taken, mut batch) = (0, ArrayVec::<_, BATCH>::new());
        let mut next = sends.take_buffer();
        while let Some(buffer) = next {
            let len = SEGMENT.min(total - taken);
            gather.fill(self.rail.send_buffers.bytes(buffer).take(len));
            (taken, room) = (taken + len, room - 1);
            next = if taken < total && room > 0 {
                sends.take_buffer()
            } else {
                None
            };
            // The last is signalled, or an idle connection would keep its buffers.
            let signal = if next.is_none() {
                Signal::Now
            } else {
                Signal::Whenever
            };
            let payload = Payload::Registered(self.rail.send_buffers.part(buffer, len));
            batch.push(sends.prepare(
                self.next_grant(),
                payload,
                Held {
                    buffer: Some(buffer),
                    ..Held::default()
                },
                signal,
            ));
            self.note_segment(sends);
            if batch.is_full() || next.is_none() {
                sends.post(&batch);
                batch.clear();
            }
        }
        taken
    }

    /// Takes a filled buffer. False if the peer had no credit for it.
    #[inline]
    pub fn receive(&mut self, buffer: usize, len: usize, limit: u32) -> bool {
        self.limit = limit;
        let received = self.consumed.wrapping_add(self.input.len() as u32);
        let bonus = self.lease.bonus();
        if len == 0 || received == self.granted.wrapping_add(bonus) {
            self.rail.recycle(buffer);
            return len == 0;
        }
        self.unseen_grant
            .take_if(|before| ahead(before.wrapping_add(bonus), received) == 0);
        self.input.push_back((buffer, len));
        true
    }

    #[inline]
    pub fn peek(&self) -> Src<'_> {
        self.input.front().map_or(Src::EMPTY, |&(buffer, len)| {
            self.rail
                .queues
                .buffers
                .bytes(buffer)
                .as_src()
                .take(len)
                .skip(self.offset)
        })
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.offset += count;
        if let Some(&(buffer, len)) = self.input.front()
            && self.offset >= len
        {
            self.input.pop_front();
            self.rail.recycle(buffer);
            (self.offset, self.consumed) = (0, self.consumed.wrapping_add(1));
        }
    }

    /// Sends credit by itself, if half the window is used and no segment has carried it.
    #[inline]
    pub fn grant_if_due(&mut self, sends: &mut Sends) {
        let unused = self.granted.wrapping_sub(self.consumed);
        if unused.wrapping_add(self.lease.bonus()) as usize <= self.lease.window() / 2
            && self.unseen_grant.is_none()
            && sends.room(Class::Upkeep) > 0
        {
            self.window = self.lease.adapt(unused);
            if ahead(self.window, unused) > 0 {
                self.unseen_grant = Some(self.granted);
                sends.post_one(
                    self.next_grant(),
                    Payload::None,
                    Held::default(),
                    Signal::Whenever,
                );
            }
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.input
            .iter()
            .for_each(|&(buffer, _)| self.rail.recycle(buffer));
    }
}

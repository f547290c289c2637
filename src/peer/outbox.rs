//! A lane's outgoing frames, from when they are queued until nothing can need them again.
//!
//! A frame is *taken* by a connection, then *finished*, when its channel gets the receipt, and last
//! dropped. A resumable lane drops it only once it is acknowledged, so that it can be sent again. A
//! small one is copied for that time. A large one keeps the program's buffer, and finishes late.
//!
//! Marks count the lane's bytes from its start, whichever connections have carried them.

use std::collections::VecDeque;

use arrayvec::ArrayVec;

use crate::proto::outgoing::{Outgoing, Part, Receipt};
use crate::sys::heap::{Pool, push_sparingly};
use crate::transport::{Frames, MAX_BATCH};

/// Channels add no data to an outbox that has this much for its connection to take.
const ROOM: u64 = 512 << 10;
/// So many frames have room whatever their size. A write must offer a socket more than it can take,
/// or the sender's core does all of the kernel's work while the receiver's waits.
const FRAMES_WITH_ROOM: usize = 8;
/// The most of the program's bytes that one frame copies in order to finish early.
pub const COPIED: usize = 32 << 10;
/// The most memory in finished frames that await their acknowledgement.
const KEPT: usize = 1 << 20;

/// A place in the outbox: so many frames from its front, which end at this mark.
#[derive(Clone, Copy, Debug, Default)]
struct Cursor {
    index: usize,
    mark: u64,
}

impl Cursor {
    #[inline]
    fn advance(&mut self, size: usize) {
        (self.index, self.mark) = (self.index + 1, self.mark + size as u64);
    }
}

#[derive(Default)]
pub struct Outbox {
    frames: VecDeque<Outgoing>,
    /// The sequence number and the mark of the front, and the mark of the back.
    first: u64,
    start: u64,
    end: u64,
    taken: Cursor,
    finished: Cursor,
    /// The memory that finished frames hold.
    kept: usize,
    /// No connection has carried any part of the frames from this number on.
    unseen: u64,
    /// What has reached the peer's host, and what of that no break can lose.
    delivered: u64,
    acknowledged: u64,
    /// The same in frames, by the peer's own word.
    received: u64,
    /// Frames past this mark finish only once they are acknowledged.
    hold: Option<u64>,
    is_resumable: bool,
    /// The connection may lead to a stranger, whose host acknowledges as the peer's would. So frames
    /// are kept until a welcome comes, or until one is too large to copy.
    is_tentative: bool,
}

/// What `recall` has done.
#[derive(Debug, Default)]
pub struct Recall {
    pub parts: Vec<Part>,
    /// Some frame goes on, from a copy.
    pub has_copied: bool,
    /// Some frame still needs the program's memory, for want of a copy.
    pub has_failed: bool,
}

impl Outbox {
    pub fn is_resumable(&self) -> bool {
        self.is_resumable
    }

    pub fn make_resumable(&mut self) {
        debug_assert!(self.unseen == 0, "{} frames have left", self.unseen);
        self.is_resumable = true;
    }

    pub fn is_tentative(&self) -> bool {
        self.is_tentative
    }

    pub fn set_tentative(&mut self, is_tentative: bool) {
        self.is_tentative = is_tentative;
    }

    /// Whether it has ever given a frame to a connection.
    pub fn has_sent(&self) -> bool {
        self.unseen > 0
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.untaken() < FRAMES_WITH_ROOM
            || self.untaken() < MAX_BATCH && self.end - self.taken.mark < ROOM
    }

    #[inline]
    pub fn untaken(&self) -> usize {
        self.frames.len() - self.taken.index
    }

    #[inline]
    pub fn untaken_bytes(&self) -> usize {
        (self.end - self.taken.mark) as usize
    }

    /// Whether some frame has yet to be taken or to finish.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.taken.index.min(self.finished.index) < self.frames.len()
    }

    /// Whether a frame may go round it.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.frames.is_empty() && !self.is_resumable && !self.is_tentative && self.hold.is_none()
    }

    /// Whether a frame may go straight to the connection, if `keep` then gets a copy.
    #[inline]
    pub fn can_keep(&self) -> bool {
        !self.is_busy() && self.kept < KEPT && !self.is_tentative && self.hold.is_none()
    }

    /// Adds a frame that the connection has already taken, and that needs no receipt.
    #[inline]
    pub fn keep(&mut self, frame: Outgoing) {
        self.kept += frame.cost();
        self.taken.advance(frame.size());
        self.finished = self.taken;
        self.push(frame);
        self.unseen = self.first + self.frames.len() as u64;
    }

    #[inline]
    pub fn has_frames(&self) -> bool {
        !self.frames.is_empty()
    }

    /// Counts frames that have gone round it. Their sizes are unknown, so one byte stands for them.
    #[inline]
    pub fn count_bypassed(&mut self, frames: u64) {
        debug_assert!(self.frames.is_empty(), "{} frames wait", self.frames.len());
        (self.first, self.end) = (self.first + frames, self.end + 1);
        (self.start, self.taken.mark, self.finished.mark) = (self.end, self.end, self.end);
    }

    /// The memory of ours that it holds.
    pub fn memory(&self) -> usize {
        self.frames.iter().map(Outgoing::cost).sum()
    }

    /// Whether so much is kept that it is worth asking what has arrived.
    #[inline]
    pub fn is_worth_trimming(&self) -> bool {
        self.kept > COPIED
    }

    #[inline]
    pub fn mark(&self) -> u64 {
        self.end
    }

    #[inline]
    pub fn delivered(&self) -> u64 {
        self.delivered
    }

    #[inline]
    pub fn push(&mut self, frame: Outgoing) {
        self.end += frame.size() as u64;
        push_sparingly(&mut self.frames, frame);
    }

    /// Has later frames finish only once they are acknowledged, or ends that.
    pub fn set_hold(&mut self, holds: bool) {
        self.hold = holds.then_some(self.end);
    }

    /// Gives a connection all that it will take, `batch` frames at a time. Says whether it took any.
    #[inline]
    pub fn write(&mut self, conn: &mut dyn Frames, batch: usize) -> bool {
        let before = self.taken.index;
        loop {
            let range = self.taken.index..self.frames.len().min(self.taken.index + batch);
            self.frames
                .range_mut(range.clone())
                .for_each(Outgoing::revalidate);
            let mut frames = ArrayVec::<_, MAX_BATCH>::new();
            for frame in self.frames.range(range) {
                frames.push(frame.frame());
            }
            let count = conn.send(&frames);
            frames[..count]
                .iter()
                .for_each(|frame| self.taken.advance(frame.size()));
            if count < frames.len() || self.taken.index == self.frames.len() {
                break;
            }
        }
        let carried = self.taken.index + usize::from(conn.has_begun());
        self.unseen = self.unseen.max(self.first + carried as u64);
        self.taken.index > before
    }

    /// All but so many of the bytes taken have reached the peer's host. With `is_final`, the peer
    /// can read them there even after a break.
    pub fn note_delivery(&mut self, in_flight: usize, is_final: bool) {
        if let Some(mark) = self.taken.mark.checked_sub(in_flight as u64) {
            self.delivered = self.delivered.max(mark);
            if is_final {
                self.acknowledged = self.acknowledged.max(mark);
            }
        }
    }

    /// The peer has received so many frames. False if that cannot be.
    pub fn note_received(&mut self, count: u64) -> bool {
        self.received = self.received.max(count);
        count <= self.unseen
    }

    /// Whether the frame at `cursor`, which ends at `mark`, is acknowledged.
    #[inline]
    fn is_acknowledged(&self, index: usize, mark: u64) -> bool {
        mark <= self.acknowledged || self.first + (index as u64) < self.received
    }

    /// Whether the next frame to finish waits only for its acknowledgement. The connection holds
    /// the last `held` that it has taken.
    #[inline]
    pub fn awaits_acknowledgement(&self, held: usize) -> bool {
        self.finished.index + held < self.taken.index
    }

    /// Finishes frames in order, and returns the next receipt.
    #[inline]
    pub fn poll_receipt(&mut self, held: usize, pool: &mut Pool) -> Option<Receipt> {
        let mut receipt = None;
        while receipt.is_none() && self.awaits_acknowledgement(held) {
            let Cursor { index, mark } = self.finished;
            let size = self.frames[index].size();
            let mark = mark + size as u64;
            if !self.is_acknowledged(index, mark) {
                self.trim(held, pool);
                let (is_full, frame) = (self.kept >= KEPT, &mut self.frames[self.finished.index]);
                let is_kept =
                    !self.is_resumable || !is_full && frame.lent_len() <= COPIED && frame.detach();
                if !is_kept || self.hold.is_some_and(|hold| mark > hold) {
                    break;
                }
            }
            let frame = &mut self.frames[self.finished.index];
            if self.is_tentative {
                self.is_tentative =
                    self.kept + size < KEPT && frame.lent_len() <= COPIED && frame.detach();
            }
            receipt = frame.receipt().take();
            self.kept += frame.cost();
            self.finished.advance(size);
        }
        self.trim(held, pool);
        receipt
    }

    /// Drops the frames that nothing can need again.
    #[inline]
    fn trim(&mut self, held: usize, pool: &mut Pool) {
        while self.finished.index > 0 && self.taken.index > held && !self.is_tentative {
            let (size, cost) = (self.frames[0].size() as u64, self.frames[0].cost());
            if self.is_resumable && !self.is_acknowledged(0, self.start + size) {
                break;
            }
            let frame = self.frames.pop_front().filter(|_| self.is_resumable);
            if let Some(copy) = frame.and_then(Outgoing::into_trailer) {
                pool.put(copy);
            }
            (self.first, self.start, self.kept) =
                (self.first + 1, self.start + size, self.kept - cost);
            self.taken.index -= 1;
            self.finished.index -= 1;
        }
        if self.frames.is_empty() && self.frames.capacity() > 2 * MAX_BATCH {
            self.frames = VecDeque::new();
        }
    }

    /// The number of the frame that a new connection would start with.
    pub fn first_frame(&self) -> u64 {
        self.first
            + if self.is_resumable || self.is_tentative {
                0
            } else {
                self.taken.index as u64
            }
    }

    /// Prepares for a new connection, which starts with that frame.
    pub fn rewind(&mut self) {
        if self.is_tentative {
            self.delivered = self.delivered.min(self.start);
            self.acknowledged = self.acknowledged.min(self.start);
        }
        if self.is_resumable || self.is_tentative {
            self.taken = Cursor {
                index: 0,
                mark: self.start,
            };
        }
    }

    /// Frees the program's memory from the unfinished frames whose receipts `picks` likes. Those that
    /// the peer cannot have seen are withdrawn if `may_withdraw` says so, and the others copied.
    /// Their receipts become what `replace` makes of them.
    pub fn recall(
        &mut self,
        recall: &mut Recall,
        picks: impl Fn(Receipt) -> bool,
        may_withdraw: impl Fn(Part) -> bool,
        replace: impl Fn(Receipt) -> Option<Receipt>,
    ) {
        let unfinished = self
            .frames
            .iter_mut()
            .zip(self.first..)
            .skip(self.finished.index);
        for (frame, number) in unfinished {
            let Some(receipt) = frame.receipt().filter(|&it| picks(it)) else {
                continue;
            };
            if number >= self.unseen && may_withdraw(receipt.part) {
                frame.withdraw();
            } else if frame.detach() {
                recall.has_copied = true;
            } else {
                recall.has_failed = true;
                continue;
            }
            recall.parts.push(receipt.part);
            *frame.receipt() = replace(receipt);
        }
    }

    /// Ends the frames that `recall` could not copy. No connection may carry them any more.
    pub fn forget(&mut self, recall: &mut Recall, picks: impl Fn(Receipt) -> bool) {
        let receipts = self
            .frames
            .iter_mut()
            .filter_map(|it| it.receipt().take_if(|it| picks(*it)));
        recall.parts.extend(receipts.map(|it| it.part));
    }

    /// Drops every frame, and returns the receipts of the unfinished ones.
    pub fn clear(&mut self) -> Vec<Receipt> {
        let receipts = self
            .frames
            .iter_mut()
            .filter_map(|it| it.receipt().take())
            .collect();
        *self = Self {
            delivered: self.delivered,
            end: self.end,
            taken: Cursor {
                index: 0,
                mark: self.end,
            },
            unseen: self.unseen,
            is_resumable: self.is_resumable,
            ..Self::default()
        };
        receipts
    }
}

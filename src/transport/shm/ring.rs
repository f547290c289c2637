//! A queue of byte records in shared memory, with one writer and one reader.
//!
//! A record is a mark, which holds its sequence number and length, and then its bytes. The reader
//! polls the place of the next mark, so a short message crosses between cores as one cache line
//! and nothing else is touched. The reader reports its position only now and then.
//!
//! Positions count bytes from the start and never wrap. The writer may end a lap early, which is
//! how a ring that carries little keeps to a few pages.

use std::cell::{Cell, RefCell};

use super::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use super::sync::{AtomicU32, AtomicU64, fence};
use crate::error::{Error, Result};
use crate::sys::cpu::{prefetch_for_read, prefetch_for_write};
use crate::sys::span::{Dst, Src};

/// Records start at multiples of this.
pub const UNIT: usize = 32;
pub const MARK: usize = 8;
/// One word of `littered`, so that `try_write_unit` never passes one.
const MILESTONE: u64 = 64 * UNIT as u64;

/// In the low half of a mark, beside the length. No mark is zero.
const PRESENT: u32 = 1 << 31;
/// The lap ends here. Such a record has no bytes.
const WRAP: u32 = 1 << 30;

/// Where a ring lives. Its bytes start as zeros.
pub trait Memory {
    /// A power of two.
    const CAPACITY: usize;

    fn control(&self) -> &Control;

    /// The first word of a unit.
    fn mark(&self, offset: usize) -> &AtomicU64;

    /// `len` bytes that end within the capacity.
    fn bytes(&self, offset: usize, len: usize) -> Dst<'_>;
}

/// The words that a ring's two sides share. Those written often have cache lines of their own.
#[derive(Default)]
#[repr(C)]
pub struct Control {
    consumed: Line<AtomicU64>,
    /// The last `MILESTONE` that the writer has passed. It is only a hint.
    reached: Line<AtomicU64>,
    wishes: Line<Wishes>,
}

#[derive(Default)]
#[repr(C)]
struct Wishes {
    /// The reader may stop polling, and wants to be told of the next record.
    news: AtomicU32,
    /// The writer may stop polling, and wants to be told of room.
    room: AtomicU32,
}

/// Two cache lines, since processors fetch them in pairs.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Line<T>(pub T);

/// Takes a wish, so that it is granted once. If its owner may sleep, the fence pairs with the one
/// after the wish was made: either we see the wish, or its owner sees what we just published.
#[inline(always)]
fn take_wish(wish: &AtomicU32, owner_sleeps: bool) -> bool {
    if owner_sleeps {
        fence(SeqCst);
    }
    wish.load(Relaxed) != 0 && wish.swap(0, Relaxed) != 0
}

#[inline(always)]
fn footprint(len: usize) -> usize {
    (MARK + len + UNIT - 1) & !(UNIT - 1)
}

#[inline(always)]
fn set_bits(words: &mut [u64], mut bits: std::ops::Range<usize>) {
    while !bits.is_empty() {
        let count = (64 - bits.start % 64).min(bits.len());
        words[bits.start / 64] |= (u64::MAX >> (64 - count)) << (bits.start % 64);
        bits.start += count;
    }
}

pub struct Writer<M> {
    memory: M,
    position: Cell<u64>,
    sequence: Cell<u32>,
    /// A record may end here at the latest, by what we last knew of the reader and the lap.
    horizon: Cell<u64>,
    /// A record of one unit that starts before this fits, and no litter follows it.
    clear_until: Cell<u64>,
    /// Where laps end.
    lap: Cell<usize>,
    /// One bit per unit whose first word may hold something that could pass for a fresh mark.
    littered: RefCell<Vec<u64>>,
}

impl<M: Memory> Writer<M> {
    /// Starts with laps of `lap` bytes.
    pub fn new(memory: M, lap: usize) -> Self {
        Self {
            memory,
            position: Cell::new(0),
            sequence: Cell::new(0),
            horizon: Cell::new(0),
            clear_until: Cell::new(0),
            lap: Cell::new(lap),
            littered: vec![0; lap.div_ceil(64 * UNIT)].into(),
        }
    }

    pub fn lap(&self) -> usize {
        self.lap.get()
    }

    #[inline(always)]
    pub fn sequence(&self) -> u32 {
        self.sequence.get()
    }

    /// Starts fetching the line this far past the next record's start.
    #[inline(always)]
    pub fn prefetch(&self, distance: usize) {
        let offset = (self.position.get() as usize + distance) % M::CAPACITY;
        prefetch_for_write(self.memory.bytes(offset, 0).as_ptr());
    }

    /// The longest record that is sure to fit once the reader has caught up.
    #[inline(always)]
    pub fn max_record(&self) -> usize {
        self.lap.get() / 4
    }

    /// Whether a record of `len` bytes fits without a look at the reader's position.
    #[inline(always)]
    pub fn has_room(&self, len: usize) -> bool {
        self.position.get() + footprint(len) as u64 <= self.horizon.get()
    }

    /// Makes `has_room(len)` true, if the reader has come far enough. The lap ends after `wanted`
    /// bytes if it can. If that is past its end, `grow` is asked whether laps may double.
    pub fn make_room(&self, len: usize, wanted: usize, grow: impl FnOnce() -> bool) -> bool {
        let capacity = M::CAPACITY as u64;
        // Acquire: the reader has finished with all that lies before its position.
        let consumed = self
            .memory
            .control()
            .consumed
            .0
            .load(Acquire)
            .min(self.position.get());
        // The unit after a record must be free too, since its mark may need clearing.
        let free_until = consumed + capacity - UNIT as u64;
        let offset = self.position.get() as usize % M::CAPACITY;
        let mut lap_start = self.position.get() - offset as u64;
        let mut end = wanted.min(self.lap.get());
        if offset + footprint(len) + UNIT > end {
            if wanted > end && end < M::CAPACITY && grow() {
                end *= 2;
                self.lap.set(end);
                self.littered
                    .borrow_mut()
                    .resize(end.div_ceil(64 * UNIT), 0);
            } else if lap_start + capacity <= free_until {
                lap_start += capacity;
                // Marks that this lap skips would otherwise stay until their number comes again.
                self.publish(WRAP, self.lap.get() - offset, lap_start);
            } else {
                end = self.lap.get();
            }
        }
        self.horizon
            .set(free_until.min(lap_start + (end - UNIT) as u64));
        self.clear_until
            .set(self.clear_until.get().min(self.horizon.get()));
        self.has_room(len)
    }

    /// Where the bytes of the next record go. There must be room.
    #[inline(always)]
    pub fn space(&self, len: usize) -> Dst<'_> {
        assert!(self.has_room(len));
        let offset = self.position.get() as usize % M::CAPACITY;
        self.memory.bytes(offset + MARK, len)
    }

    /// Writes a record of `len` bytes through `fill`. There must be room.
    #[inline(always)]
    pub fn write(&self, len: usize, fill: impl FnOnce(Dst<'_>)) {
        fill(self.space(len));
        self.publish(
            len as u32,
            footprint(len),
            self.position.get() + footprint(len) as u64,
        );
    }

    /// As `write`, for a record that fits one unit, if earlier ones have shown the way to be clear.
    #[inline(always)]
    pub fn try_write_unit(&self, len: usize, fill: impl FnOnce(Dst<'_>)) -> bool {
        let position = self.position.get();
        if footprint(len) > UNIT || position >= self.clear_until.get() {
            return false;
        }
        let offset = position as usize & (M::CAPACITY - UNIT);
        let (mark, bytes) = (
            self.memory.mark(offset),
            self.memory.bytes(offset + MARK, len),
        );
        let value = self.advance(len as u32, position + UNIT as u64);
        fill(bytes);
        // Release: the record's bytes.
        mark.store(value, Release);
        true
    }

    /// Moves on to the next record, and returns the mark of this one.
    #[inline(always)]
    fn advance(&self, low: u32, next: u64) -> u64 {
        self.position.set(next);
        let sequence = self.sequence.replace(self.sequence.get().wrapping_add(1));
        u64::from(sequence) << 32 | u64::from(PRESENT | low)
    }

    /// Marks a record that has covered `span` bytes. The one after it goes at `next`.
    #[inline(always)]
    fn publish(&self, low: u32, span: usize, next: u64) {
        let position = self.position.get();
        let (offset, unit) = (
            position as usize % M::CAPACITY,
            next as usize % M::CAPACITY / UNIT,
        );
        let mut littered = self.littered.borrow_mut();
        set_bits(&mut littered, offset / UNIT + 1..(offset + span) / UNIT);
        let (word, bit) = (&mut littered[unit / 64], unit % 64);
        if *word >> bit & 1 != 0 {
            *word &= !(1 << bit);
            self.memory.mark(unit * UNIT).store(0, Relaxed);
        }
        // Release: the record's bytes, and the cleared mark after them.
        self.memory
            .mark(offset)
            .store(self.advance(low, next), Release);
        if span == UNIT {
            let clear = (*word >> bit >> 1).trailing_zeros().min(63 - bit as u32);
            self.clear_until.set(
                self.horizon
                    .get()
                    .min(next + u64::from(clear) * UNIT as u64),
            );
        }
        if position / MILESTONE != next / MILESTONE {
            self.memory
                .control()
                .reached
                .0
                .store(next - next % MILESTONE, Relaxed);
        }
    }

    /// Whether the reader must be told of what was just written.
    #[inline(always)]
    pub fn must_notify(&self, reader_sleeps: bool) -> bool {
        take_wish(&self.memory.control().wishes.0.news, reader_sleeps)
    }

    /// Asks to be told of room. Look for it again after a `SeqCst` fence.
    pub fn wish_for_room(&self) {
        self.memory.control().wishes.0.room.store(1, Relaxed);
    }

    /// The reader's position, as it last reported it.
    #[inline]
    pub fn consumed(&self) -> u64 {
        self.memory.control().consumed.0.load(Relaxed)
    }

    pub fn is_drained(&self) -> bool {
        self.consumed() == self.position.get()
    }
}

pub struct Reader<M> {
    memory: M,
    /// Of the record being read, or awaited.
    position: Cell<u64>,
    sequence: Cell<u32>,
    /// The record's length, and how much of it is consumed. Zeros between records.
    len: Cell<u32>,
    taken: Cell<u32>,
    reported: Cell<u64>,
    /// How far to come between reports. At most a quarter of the shortest lap.
    stride: u64,
}

impl<M: Memory> Reader<M> {
    pub fn new(memory: M, stride: usize) -> Self {
        let (position, sequence, len, taken, reported) = Default::default();
        Self {
            memory,
            position,
            sequence,
            len,
            taken,
            reported,
            stride: stride as u64,
        }
    }

    /// The low half of the awaited mark, if it has come.
    #[inline(always)]
    pub fn arrived(&self) -> Option<u32> {
        // Acquire: the record's bytes.
        let mark = self
            .memory
            .mark(self.position.get() as usize % M::CAPACITY)
            .load(Acquire);
        let expected = u64::from(self.sequence.get()) << 1 | 1;
        (mark >> 31 == expected).then_some(mark as u32 & !PRESENT)
    }

    #[inline(always)]
    pub fn has_record(&self) -> bool {
        self.arrived().is_some()
    }

    /// Changes with every record read.
    #[inline(always)]
    pub fn sequence(&self) -> u32 {
        self.sequence.get()
    }

    /// Starts fetching the line this far past the next record's start.
    #[inline(always)]
    pub fn prefetch(&self, distance: usize) {
        let offset = (self.position.get() as usize + distance) % M::CAPACITY;
        prefetch_for_read(self.memory.bytes(offset, 0).as_ptr());
    }

    /// Whether the writer is known to be ahead, without a look at the lines that it is writing.
    pub fn trails(&self) -> bool {
        self.memory.control().reached.0.load(Relaxed) > self.position.get()
    }

    /// The rest of the next record; empty if there is none. Fails if the writer broke the format.
    #[inline(always)]
    pub fn peek(&self) -> Result<Src<'_>> {
        let mut offset = self.position.get() as usize % M::CAPACITY;
        if self.len.get() == 0 {
            let Some(mut len) = self.arrived() else {
                return Ok(Src::EMPTY);
            };
            if len == WRAP {
                self.advance(M::CAPACITY - offset);
                let Some(first) = self.arrived() else {
                    return Ok(Src::EMPTY);
                };
                (offset, len) = (0, first);
            }
            if len == 0 || offset + footprint(len as usize) >= M::CAPACITY {
                return Err(Error::ShmemSegment);
            }
            self.len.set(len);
        }
        let (len, taken) = (self.len.get() as usize, self.taken.get() as usize);
        Ok(self
            .memory
            .bytes(offset + MARK + taken, len - taken)
            .as_src())
    }

    /// As `peek`, but with no store, and only for an ordinary record.
    #[inline(always)]
    pub fn ordinary_record(&self) -> Option<Src<'_>> {
        let (len, taken) = (self.arrived()? as usize, self.taken.get() as usize);
        let start = (self.position.get() as usize & (M::CAPACITY - UNIT)) + MARK;
        if taken >= len || start + len > M::CAPACITY - UNIT {
            return None;
        }
        Some(self.memory.bytes(start + taken, len - taken).as_src())
    }

    /// Consumes `count` of the `rest` bytes that `ordinary_record` returned.
    #[inline(always)]
    pub fn pass(&self, count: usize, rest: usize) {
        let taken = self.taken.get() as usize;
        if count == rest {
            self.len.set(0);
            self.taken.set(0);
            self.advance(footprint(taken + rest));
        } else {
            self.len.set((taken + rest) as u32);
            self.taken.set((taken + count) as u32);
        }
    }

    #[inline(always)]
    pub fn consume(&self, count: usize) {
        let (len, taken) = (self.len.get() as usize, self.taken.get() as usize + count);
        if taken < len {
            self.taken.set(taken as u32);
        } else if len > 0 {
            self.len.set(0);
            self.taken.set(0);
            self.advance(footprint(len));
        }
    }

    #[inline(always)]
    fn advance(&self, bytes: usize) {
        self.position.set(self.position.get() + bytes as u64);
        self.sequence.set(self.sequence.get().wrapping_add(1));
    }

    #[inline(always)]
    pub fn owes_report(&self) -> bool {
        self.position.get() - self.reported.get() >= self.stride
    }

    /// Gives the writer back what has been read, and says whether it must be told.
    pub fn report(&self, writer_sleeps: bool) -> bool {
        self.reported.set(self.position.get());
        let control = self.memory.control();
        // Release: our reads of those records.
        control.consumed.0.store(self.position.get(), Release);
        take_wish(&control.wishes.0.room, writer_sleeps)
    }

    /// Asks to be told of the next record. Look for one again after a `SeqCst` fence.
    pub fn wish_for_news(&self) {
        self.memory.control().wishes.0.news.store(1, Relaxed);
    }

    /// Whether that wish still stands.
    pub fn awaits_news(&self) -> bool {
        self.memory.control().wishes.0.news.load(Relaxed) != 0
    }
}

//! A queue of byte records in shared memory, with one writer and one reader.
//!
//! A record is a mark, which holds its sequence number and length, and then its bytes. The reader
//! polls the place of the next mark, so a short message crosses between cores as one cache line
//! and nothing else is touched. The reader reports its position only now and then.
//!
//! A long record can be read while it is written: its mark tells how much of it is there so far.
//!
//! Positions count bytes from the start and never wrap. The writer may end a lap early, which is
//! how a ring that carries little keeps to a few pages.

use std::cell::Cell;

use super::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use super::sync::{AtomicU32, AtomicU64, fence};
use crate::error::{Error, Result};
use crate::sys::cpu::{self, LINE};
use crate::sys::span::{Dst, Src};

/// Records start at multiples of this.
pub const UNIT: usize = 32;
pub const MARK: usize = 8;
/// A record that is shorter than this is read with no check of where it ends.
pub const LONG: usize = 32 << 10;
const MILESTONE: u64 = 2 << 10;

/// In a mark, together with a length: more of the record is being written.
const GROWING: u32 = 1 << 29;
/// In a mark, in place of a length: the lap ends here. Such a record has no bytes.
const WRAP: u32 = 1 << 30;
/// The same, together with a length: laps may be that long from here on.
const WIDEN: u32 = 1 << 31;

/// Where a ring lives. Its bytes start as zeros.
pub trait Memory {
    /// A power of two.
    const CAPACITY: usize;

    fn control(&self) -> &Control;

    /// The first word of the unit at a position.
    fn mark(&self, position: u64) -> &AtomicU64;

    /// `len` bytes that start `skip` past the unit at a position, and end at most `LONG` past it.
    fn bytes(&self, position: u64, skip: usize, len: usize) -> Dst<'_>;

    /// As `bytes`, for any length. The view ends early where the lap does.
    fn long_bytes(&self, position: u64, skip: usize, len: usize) -> Dst<'_>;

    /// Makes laps of this length usable, if it can. Views from before are then void.
    fn widen(&self, lap: usize) -> bool;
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
        cpu::seldom();
        fence(SeqCst);
    }
    wish.load(Relaxed) != 0 && wish.swap(0, Relaxed) != 0
}

/// Where the record after this one starts. One that is longer than a unit ends its line, so that its
/// like take as few lines as they can.
#[inline(always)]
fn after(position: u64, len: usize) -> u64 {
    if len <= UNIT - MARK {
        position + UNIT as u64
    } else {
        (position + (MARK + len + LINE - 1) as u64) & !(LINE as u64 - 1)
    }
}

#[inline(always)]
fn offset_of<M: Memory>(position: u64) -> usize {
    position as usize & (M::CAPACITY - UNIT)
}

/// The first record's number, which the zeros of a new ring do not have.
const FIRST: u32 = 1;

pub struct Writer<M> {
    memory: M,
    position: Cell<u64>,
    sequence: Cell<u32>,
    /// A record may end here at the latest, by what we last knew of the reader and the lap.
    horizon: Cell<u64>,
    /// Where laps end.
    lap: Cell<usize>,
}

impl<M: Memory> Writer<M> {
    /// Starts with laps of `lap` bytes.
    pub fn new(memory: M, lap: usize) -> Self {
        Self {
            memory,
            position: Cell::new(0),
            sequence: Cell::new(FIRST),
            horizon: Cell::new(0),
            lap: Cell::new(lap),
        }
    }

    pub fn memory(&self) -> &M {
        &self.memory
    }

    pub fn lap(&self) -> usize {
        self.lap.get()
    }

    #[inline(always)]
    pub fn sequence(&self) -> u32 {
        self.sequence.get()
    }

    /// Where the next record goes.
    #[inline(always)]
    pub fn position(&self) -> u64 {
        self.position.get()
    }

    pub fn has_written(&self) -> bool {
        self.position.get() != 0
    }

    /// Starts fetching the line this far past the next record's start.
    #[inline(always)]
    pub fn prefetch(&self, distance: usize) {
        let next = self.memory.bytes(self.position.get(), 0, 0);
        cpu::prefetch_for_write(next.as_ptr().wrapping_add(distance));
    }

    /// The longest record that is sure to fit once the reader has caught up.
    #[inline(always)]
    pub fn max_record(&self) -> usize {
        self.lap.get() / 4
    }

    /// Whether a record of `len` bytes fits without a look at the reader's position.
    #[inline(always)]
    pub fn has_room(&self, len: usize) -> bool {
        after(self.position.get(), len) <= self.horizon.get()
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
        let offset = offset_of::<M>(self.position.get());
        let mut lap_start = self.position.get() - offset as u64;
        let mut end = wanted.min(self.lap.get());
        if after(offset as u64, len) as usize + UNIT > end {
            let next = self.position.get() + UNIT as u64;
            let may_grow = wanted > end && end < M::CAPACITY && next <= free_until;
            if may_grow && self.memory.widen(2 * end) && grow() {
                end *= 2;
                self.lap.set(end);
                self.publish(WIDEN | end as u32, next, || {});
            } else if lap_start + capacity <= free_until {
                lap_start += capacity;
                self.publish(WRAP, lap_start, || {});
            } else {
                end = self.lap.get();
            }
        }
        self.horizon
            .set(free_until.min(lap_start + (end - UNIT) as u64));
        self.has_room(len)
    }

    /// Where the bytes of the next record go. Room must have been made for them.
    #[inline(always)]
    pub fn space(&self, len: usize) -> Dst<'_> {
        self.memory.long_bytes(self.position.get(), MARK, len)
    }

    /// Lets the reader have the first `len` bytes of that space. More must follow.
    #[inline(always)]
    pub fn show(&self, len: usize) {
        let mark = u64::from(self.sequence.get()) << 32 | u64::from(GROWING) | len as u64;
        // Release: those bytes.
        self.memory.mark(self.position.get()).store(mark, Release);
    }

    /// Makes the first `len` bytes of that space a record.
    #[inline(always)]
    pub fn finish(&self, len: usize) {
        debug_assert!(self.has_room(len), "no room for {len} bytes");
        self.publish(len as u32, after(self.position.get(), len), || {});
    }

    /// Writes a record that is not `LONG` through `fill`, and returns its bytes, if it has room.
    #[inline(always)]
    pub fn write(&self, len: usize, fill: impl FnOnce(Dst<'_>)) -> Option<Src<'_>> {
        let position = self.position.get();
        let next = after(position, len);
        if next > self.horizon.get() {
            return None;
        }
        let space = self.memory.bytes(position, MARK, len);
        self.publish(
            len as u32,
            next,
            #[inline(always)]
            || fill(space),
        );
        Some(space.as_src())
    }

    /// Fills a record and marks it. The one after it has position `next`.
    #[inline(always)]
    fn publish(&self, len: u32, next: u64, fill: impl FnOnce()) {
        let (position, sequence) = (self.position.get(), self.sequence.get());
        let (own, following) = (self.memory.mark(position), self.memory.mark(next));
        self.position.set(next);
        self.sequence.set(sequence.wrapping_add(1));
        let mark = u64::from(sequence) << 32 | u64::from(len);
        fill();
        // What an earlier lap left there must not pass for the next mark. A store to another line
        // would hold up ours, and so would a load from the line that the reader is polling.
        if !next.is_multiple_of(LINE as u64)
            || (following.load(Relaxed) >> 32) as u32 == sequence.wrapping_add(1)
        {
            following.store(mark, Relaxed);
        }
        // Release: the record's bytes, and that store.
        own.store(mark, Release);
        if position ^ next >= MILESTONE {
            cpu::seldom();
            let milestone = next - next % MILESTONE;
            self.memory.control().reached.0.store(milestone, Relaxed);
        }
    }

    /// Makes `has_room` false until `make_room` is called, or the result is given to `reopen`.
    pub fn close(&self) -> u64 {
        self.horizon.take()
    }

    pub fn reopen(&self, horizon: u64) {
        self.horizon.set(horizon);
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

    /// Whether most of this lap is written, and the reader has hardly begun it.
    pub fn is_far_ahead(&self) -> bool {
        let (position, lap) = (self.position.get(), self.lap.get());
        offset_of::<M>(position) > lap / 2
            && position.saturating_sub(self.consumed()) > lap as u64 / 4 * 3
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
    /// The low half of its mark as `peek` found it, and how much of it is consumed.
    len: Cell<u32>,
    taken: Cell<u32>,
    /// The position at which the next report is due.
    due: Cell<u64>,
    /// How far to come between reports. At most a quarter of the shortest lap.
    stride: u64,
}

impl<M: Memory> Reader<M> {
    pub fn new(memory: M, stride: usize) -> Self {
        let (position, len, taken) = Default::default();
        Self {
            memory,
            position,
            sequence: Cell::new(FIRST),
            len,
            taken,
            due: Cell::new(stride as u64),
            stride: stride as u64,
        }
    }

    /// The low half of the awaited mark, if it has come.
    #[inline(always)]
    pub fn arrived(&self) -> Option<u32> {
        // Acquire: the record's bytes.
        let mark = self.memory.mark(self.position.get()).load(Acquire);
        ((mark >> 32) as u32 == self.sequence.get()).then_some(mark as u32)
    }

    /// Whether anything has come that is not consumed.
    #[inline(always)]
    pub fn has_record(&self) -> bool {
        self.arrived()
            .is_some_and(|it| it != GROWING | self.taken.get())
    }

    /// Changes with every record read.
    #[inline(always)]
    pub fn sequence(&self) -> u32 {
        self.sequence.get()
    }

    /// Starts fetching the line this far past the next record's start.
    #[inline(always)]
    pub fn prefetch(&self, distance: usize) {
        let next = self.memory.bytes(self.position.get(), 0, 0);
        cpu::prefetch_for_read(next.as_ptr().wrapping_add(distance));
    }

    /// Whether the writer is known to be ahead, without a look at the lines that it is writing.
    pub fn trails(&self) -> bool {
        self.memory.control().reached.0.load(Relaxed) > self.position.get()
    }

    /// What is left of the next record so far. Fails if the writer broke the format.
    #[inline(always)]
    pub fn peek(&self) -> Result<Src<'_>> {
        let taken = self.taken.get();
        if taken == 0 || self.len.get() & GROWING != 0 {
            let mark = match self.arrived() {
                Some(mark) if mark >= WRAP && taken == 0 => self.pass_control_marks()?,
                mark => mark,
            };
            let Some(mark) = mark.filter(|&it| it != GROWING | taken) else {
                return Ok(Src::EMPTY);
            };
            if mark & !GROWING <= taken {
                return Err(Error::ShmemSegment);
            }
            self.len.set(mark);
        }
        let len = (self.len.get() & !GROWING) as usize;
        let record = self.bytes(self.position(), len);
        let is_inside = record.len() == len;
        (is_inside.then(|| record.as_src().skip(taken as usize))).ok_or(Error::ShmemSegment)
    }

    /// Obeys the marks that have no bytes, and returns the length of the record after them.
    #[cold]
    fn pass_control_marks(&self) -> Result<Option<u32>> {
        loop {
            let position = self.position.get();
            match self.arrived() {
                Some(WRAP) => {
                    self.advance(position + (M::CAPACITY - offset_of::<M>(position)) as u64);
                }
                // The bytes must not move while a record is lent out.
                Some(WIDEN..) if self.due.get() == u64::MAX => return Ok(None),
                Some(mark @ WIDEN..) if self.memory.widen((mark - WIDEN) as usize) => {
                    self.advance(position + UNIT as u64);
                }
                Some(WIDEN..) => return Err(Error::NoMemory),
                len => return Ok(len),
            }
        }
    }

    pub fn memory(&self) -> &M {
        &self.memory
    }

    /// Consumes some of what `peek` returned. A growing record's `len` is more than can be taken.
    #[inline(always)]
    pub fn consume(&self, count: usize) {
        let (len, taken) = (self.len.get() as usize, self.taken.get() as usize + count);
        if taken < len {
            self.taken.set(taken as u32);
        } else if count > 0 {
            self.taken.set(0);
            self.pass(len);
        }
    }

    /// The next record, if it is whole and not `LONG`, has at most `longest` bytes, and none of it is
    /// consumed.
    #[inline(always)]
    pub fn whole_record(&self, longest: usize) -> Option<Src<'_>> {
        let (position, len) = (self.position(), self.arrived()? as usize);
        if len > longest.min(LONG - 1) || self.taken.get() != 0 {
            return None;
        }
        Some(self.memory.bytes(position, MARK, len).as_src())
    }

    /// Goes on past the end of a lap, if that is next. A fault is left for `peek` to find.
    #[inline(always)]
    pub fn pass_lap_end(&self) {
        if self.arrived().is_some_and(|it| it >= WRAP) && self.taken.get() == 0 {
            _ = self.pass_control_marks();
        }
    }

    /// All that has come of the next record, if none of it is consumed, and whether that is all of it.
    #[inline(always)]
    pub fn record_so_far(&self) -> Option<(Dst<'_>, bool)> {
        let mark = self
            .arrived()
            .filter(|&it| it < WRAP && self.taken.get() == 0)?;
        let len = (mark & !GROWING) as usize;
        let record = self.bytes(self.position(), len);
        (record.len() == len).then_some((record, mark & GROWING == 0))
    }

    /// Where the next record is.
    #[inline(always)]
    pub fn position(&self) -> u64 {
        self.position.get()
    }

    /// The first `len` bytes of the record at a position.
    #[inline(always)]
    pub fn bytes(&self, position: u64, len: usize) -> Dst<'_> {
        self.memory.long_bytes(position, MARK, len)
    }

    /// Consumes a whole record of `len` bytes.
    #[inline(always)]
    pub fn pass(&self, len: usize) {
        self.advance(after(self.position.get(), len));
    }

    #[inline(always)]
    fn advance(&self, next: u64) {
        self.position.set(next);
        self.sequence.set(self.sequence.get().wrapping_add(1));
    }

    #[inline(always)]
    pub fn owes_report(&self) -> bool {
        self.position.get() >= self.due.get()
    }

    /// Puts the next report off until this position, and returns when it was due. While that is
    /// `u64::MAX`, records that were read stay where they are.
    pub fn postpone_report(&self, until: u64) -> u64 {
        self.due.replace(until)
    }

    /// Makes a report due now, unless a record is lent out.
    pub fn hasten_report(&self) {
        self.due.update(|due| if due == u64::MAX { due } else { 0 });
    }

    /// Gives the writer back what has been read, and says whether it must be told.
    pub fn report(&self, writer_sleeps: bool) -> bool {
        self.due.set(self.position.get() + self.stride);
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

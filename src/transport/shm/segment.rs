//! The layout of the memory that two workers share, and typed views of it.
//!
//! A segment is a page of header and then the two rings. Each is mapped by itself, and a ring only
//! as far as its laps have grown.

use std::cell::{Cell, RefCell};
use std::io;
use std::marker::PhantomData;
use std::mem::offset_of;
use std::ops::Deref;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

use rustix::param::page_size;

use super::assist::Request;
use super::bounce;
use super::consent::Standing;
use super::pair::{ACCEPTOR, FIRST_LAP};
use super::ring::{self, Control, Line};
use crate::sys::shared::SharedPages;
use crate::sys::span::Dst;
use crate::sys::{mapping, random, sysv};

/// Of a ring in a file.
pub const RING_CAPACITY: usize = 4 << 20;

/// The format's name and version.
const MAGIC: u64 = u64::from_le_bytes(*b"rucxshm7");

/// The first page of a segment. The dialer's half comes first in each pair, as does its ring.
#[repr(C)]
pub struct Header {
    magic: AtomicU64,
    /// Reading this through a process's own mapping shows that it is our peer.
    pub nonce: AtomicU64,
    /// The fields of the dialer's `Caller`.
    dialer_uid: AtomicU64,
    dialer_ipc: AtomicU32,
    dialer_mailbox: AtomicI32,
    dialer_sleeps: AtomicU32,
    pub sides: [Line<Side>; 2],
    /// By the side that pulls.
    pub requests: [Line<Request>; 2],
    pub bounces: [bounce::Control; 2],
    /// By the side that writes.
    controls: [Control; 2],
}

/// What an acceptor must know of a dialer.
#[derive(Clone, Copy)]
pub struct Caller {
    pub uid: u64,
    /// See `process::ipc_id`.
    pub ipc: u32,
    pub mailbox: Option<sysv::Id>,
    pub sleeps: bool,
}

impl Header {
    /// Fills in a new header.
    pub fn introduce(&self, caller: Caller) {
        self.magic.store(MAGIC, Relaxed);
        self.nonce.store(random::secret(), Relaxed);
        self.dialer_uid.store(caller.uid, Relaxed);
        self.dialer_ipc.store(caller.ipc, Relaxed);
        (self.dialer_mailbox).store(caller.mailbox.unwrap_or(-1), Relaxed);
        self.dialer_sleeps.store(caller.sleeps.into(), Relaxed);
    }

    pub fn caller(&self) -> io::Result<Caller> {
        if self.magic.load(Relaxed) != MAGIC {
            return Err(io::Error::other("its rings have another release's format"));
        }
        Ok(Caller {
            uid: self.dialer_uid.load(Relaxed),
            ipc: self.dialer_ipc.load(Relaxed),
            mailbox: Some(self.dialer_mailbox.load(Relaxed)).filter(|&id| id >= 0),
            sleeps: self.dialer_sleeps.load(Relaxed) != 0,
        })
    }
}

/// Closes the acceptor's side of a segment that it cannot map, and returns the dialer's identity.
pub fn refuse(file: BorrowedFd<'_>) -> io::Result<u64> {
    let read = |offset: usize| {
        let mut word = [0; 8];
        rustix::io::pread(file, &mut word, offset as u64).map(|_| u64::from_ne_bytes(word))
    };
    if read(offset_of!(Header, magic))? != MAGIC {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let side = offset_of!(Header, sides) + ACCEPTOR * size_of::<Line<Side>>();
    rustix::io::pwrite(file, &[1], (side + offset_of!(Side, closed)) as u64)?;
    Ok(read(offset_of!(Header, dialer_uid))?)
}

/// What one side tells the other.
#[repr(C)]
pub struct Side {
    /// Where this side has mapped the header's nonce; zero if it allows no cross-memory attach.
    pub nonce_address: AtomicU64,
    /// Grows whenever this side takes back the buffers it has exposed.
    pub epoch: AtomicU64,
    /// Its button on its own doorbell, plus one. Zero until it has the connection.
    pub slot: AtomicU32,
    /// Whether this side may attach to the other.
    pub standing: Standing,
    /// Not zero once this side has dropped the connection.
    pub closed: AtomicU32,
    /// The longest lap that this side wants to map for reading, or zero if it has not said.
    pub longest_lap: AtomicU32,
    /// What this side's reads have lately cost, or zero: by cross-memory attach, and from the ring.
    /// See `crossover::publish_cost`.
    pub attach_cost: AtomicU32,
    pub ring_cost: AtomicU32,
}

impl Side {
    pub fn is_refused(&self) -> bool {
        self.standing.is_refused()
    }
}

/// Pages that start with a `T`.
pub struct Shared<T>(SharedPages, PhantomData<T>);

/// # Safety
///
/// The type holds only atomics, so any bytes are a valid one, and a peer may change them at will.
pub unsafe trait Layout {}

// SAFETY: all its fields are atomics.
unsafe impl Layout for Header {}

impl<T: Layout> Shared<T> {
    pub fn new(pages: SharedPages) -> Self {
        const { assert!(size_of::<T>() <= 4096) };
        assert!(pages.bytes().len() >= size_of::<T>());
        Self(pages, PhantomData)
    }

    pub fn pages(&self) -> &SharedPages {
        &self.0
    }
}

impl<T: Layout> Deref for Shared<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the pages are aligned and long enough, and `Layout` allows any contents.
        unsafe { &*self.0.bytes().as_ptr().cast() }
    }
}

/// The same, with the address at hand.
pub struct View<T> {
    start: NonNull<T>,
    _pages: Arc<Shared<T>>,
}

impl<T: Layout> View<T> {
    pub fn new(pages: Arc<Shared<T>>) -> Self {
        Self {
            start: NonNull::from(&**pages),
            _pages: pages,
        }
    }
}

impl<T> Deref for View<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: it lies in the pages, which we keep mapped.
        unsafe { self.start.as_ref() }
    }
}

/// One side's mappings of a segment.
pub struct Segment {
    pub header: Rc<Shared<Header>>,
    /// By the side that writes.
    pub rings: [RingMemory; 2],
}

impl Segment {
    /// `map` is given offsets in the segment, and lengths.
    pub fn new(
        capacity: usize,
        map: impl Fn(usize, usize) -> io::Result<SharedPages>,
    ) -> io::Result<Self> {
        let header = Rc::new(Shared::<Header>::new(map(0, page_size())?));
        let ring = |side: usize| {
            let offset = page_size() + side * capacity;
            let pages = map(offset, FIRST_LAP + ring::LONG)?;
            io::Result::Ok(RingMemory {
                bytes: Cell::new(pages.bytes().as_ptr()),
                mask: Cell::new(FIRST_LAP - ring::UNIT),
                control: NonNull::from(&header.controls[side]),
                pages: pages.into(),
                offset,
                capacity,
                _header: header.clone(),
            })
        };
        let rings = [ring(0)?, ring(1)?];
        Ok(Self { header, rings })
    }

    /// Addresses for a segment whose file is yet to be made.
    pub fn placeholder() -> io::Result<Self> {
        Self::new(RING_CAPACITY, |_, len| SharedPages::placeholder(len))
    }

    pub fn of_file(file: BorrowedFd<'_>) -> io::Result<Self> {
        mapping::check_shared_file(file, Self::file_len())?;
        Self::new(RING_CAPACITY, |offset, len| {
            let pages = SharedPages::placeholder(len)?;
            pages.replace_with(file, offset).map(|()| pages)
        })
    }

    pub fn file_len() -> usize {
        page_size() + 2 * RING_CAPACITY + ring::LONG.next_multiple_of(page_size())
    }
}

/// One of a segment's two rings.
pub struct RingMemory {
    /// The pages reach `LONG` past the unit at offset `mask`. That part is never used: it spares the
    /// reader of a short record a check of where that ends.
    bytes: Cell<*mut u8>,
    mask: Cell<usize>,
    control: NonNull<Control>,
    pages: RefCell<SharedPages>,
    /// In the segment.
    offset: usize,
    capacity: usize,
    _header: Rc<Shared<Header>>,
}

impl RingMemory {
    /// The longest lap that it is mapped for.
    #[inline(always)]
    pub fn lap(&self) -> usize {
        self.mask.get() + ring::UNIT
    }

    pub fn populate(&self) {
        mapping::populate(self.pages.borrow().bytes().take(self.lap()));
    }

    /// Puts the ring of a placeholder in a file.
    pub fn move_to(&self, file: BorrowedFd<'_>) -> io::Result<()> {
        self.pages.borrow().replace_with(file, self.offset)
    }
}

impl ring::Memory for RingMemory {
    const CAPACITY: usize = RING_CAPACITY;

    #[inline(always)]
    fn control(&self) -> &Control {
        // SAFETY: it lies in the header, which we keep mapped.
        unsafe { self.control.as_ref() }
    }

    #[inline(always)]
    fn mark(&self, position: u64) -> &AtomicU64 {
        let word = self.bytes(position, 0, ring::MARK);
        // SAFETY: it is an aligned word of the pages.
        unsafe { AtomicU64::from_ptr(word.as_ptr().cast()) }
    }

    #[inline(always)]
    fn bytes(&self, position: u64, skip: usize, len: usize) -> Dst<'_> {
        const SLACK: usize = ring::LONG + ring::UNIT;
        assert!(skip <= SLACK && len <= SLACK - skip);
        let unit = position as usize & self.mask.get();
        // SAFETY: the last unit has `SLACK` bytes from its start, and the ring uses no view after
        // it has called `widen`.
        unsafe { Dst::from_raw(self.bytes.get().add(unit + skip), len) }
    }

    #[inline(always)]
    fn long_bytes(&self, position: u64, skip: usize, len: usize) -> Dst<'_> {
        // SAFETY: the pages hold a lap, and the ring uses no view after it has called `widen`.
        let lap = unsafe { Dst::from_raw(self.bytes.get(), self.lap()) };
        let unit = position as usize & self.mask.get();
        lap.skip(unit + skip).take(len)
    }

    fn widen(&self, lap: usize) -> bool {
        if lap <= self.lap() {
            return true;
        }
        if !lap.is_power_of_two() || lap > self.capacity {
            return false;
        }
        let mut pages = self.pages.borrow_mut();
        let is_wider = pages.extend(lap + ring::LONG).is_ok();
        if is_wider {
            self.bytes.set(pages.bytes().as_ptr());
            self.mask.set(lap - ring::UNIT);
        }
        is_wider
    }
}

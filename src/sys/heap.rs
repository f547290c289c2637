//! Heap buffers that are not zeroed, and a pool that keeps them between messages.

use std::collections::VecDeque;
use std::ptr::NonNull;

use super::span::{Dst, Src, freeze};

/// As `Box::new`, but `None` if there is no memory.
pub fn try_box<T>(value: T) -> Option<Box<T>> {
    const { assert!(size_of::<T>() > 0) };
    // SAFETY: the layout is not empty, and is the one with which a box frees a `T`.
    unsafe {
        let place = NonNull::new(std::alloc::alloc(std::alloc::Layout::new::<T>()))?.cast::<T>();
        place.write(value);
        Some(Box::from_raw(place.as_ptr()))
    }
}

/// Whether `len` more bytes could be allocated now.
pub fn has_room(len: usize) -> bool {
    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
    // Freeing a large block would make `malloc` keep more memory from then on, so the kernel is asked.
    // SAFETY: the mapping is new, and nothing else knows of it.
    let can_map = || unsafe {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        mmap_anonymous(std::ptr::null_mut(), len, access, MapFlags::PRIVATE)
            .and_then(|start| munmap(start, len))
            .is_ok()
    };
    len >= 128 << 10 && can_map() || Buf::new(len).is_some()
}

/// Bytes on the heap, at an address that does not change.
#[derive(Debug)]
pub struct Buf {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a `Buf` is the only owner of its allocation.
unsafe impl Send for Buf {}

/// Capacities are powers of two from `1 << SMALLEST`, in `CLASSES` steps; beyond, they are exact.
const SMALLEST: u32 = 6;
const CLASSES: usize = 13;

#[inline(always)]
fn class(len: usize) -> usize {
    (usize::BITS - (len.saturating_sub(1) >> SMALLEST).leading_zeros()) as usize
}

impl Buf {
    /// A buffer with unspecified contents, or `None` if there is no memory for it.
    pub fn new(len: usize) -> Option<Self> {
        // SAFETY: `malloc` has no preconditions.
        let start = NonNull::new(unsafe { libc::malloc(Self::capacity_for(len)) }.cast())?;
        freeze(start.as_ptr());
        Some(Self { start, len })
    }

    /// A copy of `parts`, end to end.
    pub fn concat(parts: &[Src<'_>]) -> Option<Self> {
        let buf = Self::new(parts.iter().map(|part| part.len()).sum())?;
        buf.fill(parts);
        Some(buf)
    }

    /// Copies `parts` to its start, end to end.
    #[inline]
    pub fn fill(&self, parts: &[Src<'_>]) {
        parts
            .iter()
            .fold(0, |at, part| at + self.dst().skip(at).copy_from(*part));
    }

    /// The memory that a buffer of `len` bytes takes.
    #[inline(always)]
    pub fn capacity_for(len: usize) -> usize {
        match class(len) {
            class @ ..CLASSES => 1 << (class as u32 + SMALLEST),
            _ => len,
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    #[inline(always)]
    pub fn src(&self) -> Src<'_> {
        self.dst().as_src()
    }

    #[inline(always)]
    pub fn dst(&self) -> Dst<'_> {
        // SAFETY: the allocation holds `len` frozen bytes, and no reference to them exists.
        unsafe { Dst::from_raw(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Buf {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the pointer came from `malloc`, and this is its only owner.
        unsafe { libc::free(self.start.as_ptr().cast()) };
    }
}

/// Spare buffers by size. Each size keeps a bounded number.
#[derive(Debug, Default)]
pub struct Pool([Vec<Buf>; CLASSES]);

impl Pool {
    const BYTES_PER_CLASS: usize = 1 << 20;
    const BUFFERS_PER_CLASS: usize = 4096;

    #[inline(always)]
    pub fn get(&mut self, len: usize) -> Option<Buf> {
        match self.0.get_mut(class(len)).and_then(Vec::pop) {
            Some(mut buf) => {
                buf.len = len;
                Some(buf)
            }
            None => Buf::new(len),
        }
    }

    #[inline(always)]
    pub fn copy_of(&mut self, bytes: Src<'_>) -> Option<Buf> {
        let buf = self.get(bytes.len())?;
        buf.dst().copy_from(bytes);
        Some(buf)
    }

    /// A truncated buffer joins a smaller class, whose capacity it still has.
    #[inline(always)]
    pub fn put(&mut self, buf: Buf) {
        let class = class(buf.len);
        if let Some(spare) = self.0.get_mut(class)
            && spare.len() < Self::BUFFERS_PER_CLASS.min(Self::BYTES_PER_CLASS >> SMALLEST >> class)
        {
            spare.push(buf);
        }
    }
}

/// As `push_back`, but a queue gets room for one item and then two, where it would get four. Most of a large job's peers
/// never need more.
#[inline]
pub fn push_sparingly<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() == queue.capacity() && queue.len() < 2 {
        queue.reserve_exact(1);
    }
    queue.push_back(item);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacity_covers_length() {
        let capacities = [0, 64, 65, 1024, 1 << 18, (1 << 18) + 1].map(Buf::capacity_for);
        assert_eq!(capacities, [64, 64, 128, 1024, 1 << 18, (1 << 18) + 1]);
    }

    #[test]
    fn pool_reuses_within_a_class() {
        let mut pool = Pool::default();
        let buf = pool.get(100).unwrap();
        let address = buf.src().as_ptr();
        pool.put(buf);
        let buf = pool.get(128).unwrap();
        assert_eq!((buf.src().as_ptr(), buf.len()), (address, 128));
    }
}

//! Addresses that are known to be host memory without asking a device's driver.

use std::cell::OnceCell;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Once;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use procfs_core::process::{MMapPath, MemoryMaps, Stat};

use super::procfs;

/// Whether an address is in the `brk` heap, or in the live part of this thread's stack.
#[inline]
pub fn in_heap_or_stack(address: usize) -> bool {
    in_heap(address) || in_stack(address)
}

/// Where the `brk` heap starts. No address is in it until `find_heap` has been called.
static HEAP_START: AtomicUsize = AtomicUsize::new(usize::MAX);

pub fn find_heap() {
    static FOUND: Once = Once::new();
    FOUND.call_once(|| HEAP_START.store(heap_start().unwrap_or(usize::MAX), Relaxed));
}

#[inline(always)]
pub fn in_heap(address: usize) -> bool {
    unsafe extern "C" {
        /// The end of the heap, which glibc keeps up to date.
        safe static __curbrk: AtomicUsize;
    }
    address >= HEAP_START.load(Relaxed) && address < __curbrk.load(Relaxed)
}

fn heap_start() -> Option<usize> {
    let start = procfs::read::<Stat>("/proc/self/stat")?.start_brk? as usize;
    // Valgrind and QEMU give the program a heap of their own making, which the kernel's figure does
    // not describe. The kernel's heap is in use only if the two agree on its end.
    // SAFETY: an increment of zero only reads the current end of the heap.
    let end = unsafe { libc::sbrk(0) } as usize;
    let maps = procfs::read::<MemoryMaps>("/proc/self/maps")?;
    let heap = maps.iter().rfind(|it| it.pathname == MMapPath::Heap)?;
    (start != 0 && (start..=heap.address.1 as usize).contains(&end)).then_some(start)
}

#[inline]
fn in_stack(address: usize) -> bool {
    thread_local!(static STACK: OnceCell<Range<usize>> = const { OnceCell::new() });
    let marker = 0u8;
    let frame = (&raw const marker).addr();
    STACK.with(|stack| {
        // A fiber or a signal handler runs on another stack, and anything may lie between the two.
        let stack = stack.get_or_init(thread_stack);
        stack.contains(&frame) && (frame..stack.end).contains(&address)
    })
}

fn thread_stack() -> Range<usize> {
    /// The main thread's stack may have no limit, and then other mappings lie within its bounds.
    const MOST: usize = 8 << 20;
    let (mut attributes, mut start, mut len) = (MaybeUninit::uninit(), std::ptr::null_mut(), 0);
    // SAFETY: the attributes are used only once they are filled in, and are then destroyed.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut len);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    let end = start.addr() + len;
    end - len.min(MOST)..end
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::mapping::{Mapping, Place};

    #[test]
    fn knows_only_the_heap_and_this_stack() {
        find_heap();
        let local = 0u8;
        let on_stack = (&raw const local).addr();
        let known: fn(usize) -> bool = std::hint::black_box(in_heap_or_stack);
        assert!(known(on_stack));
        assert!(!std::thread::spawn(move || known(on_stack)).join().unwrap());

        // SAFETY: an increment of zero only reads the current end of the heap.
        let end = unsafe { libc::sbrk(0) }.addr();
        assert!(known(heap_start().unwrap()) && !known(heap_start().unwrap() - 1));
        assert!(!known(end + (1 << 30)));

        let pages = Mapping::private(4096, Place::ANYWHERE).unwrap();
        assert!(!known(pages.bytes().as_ptr().addr()));
    }
}

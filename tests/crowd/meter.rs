//! Counts the heap that one party holds, as `malloc` would round it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static IS_ON: Cell<bool> = const { Cell::new(false) };
    /// Now, and at most.
    static BYTES: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// Each block ends with a byte that says whether it counts.
struct Meter;

#[global_allocator]
static METER: Meter = Meter;

fn with_mark(layout: Layout) -> (Layout, usize) {
    let marked = Layout::from_size_align(layout.size() + 1, layout.align()).unwrap();
    (marked, (layout.size() + 8).next_multiple_of(16).max(32))
}

// SAFETY: every block is the system's, and one byte longer than was asked for.
unsafe impl GlobalAlloc for Meter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (marked, cost) = with_mark(layout);
        if IS_ON.get() {
            let (now, most) = BYTES.get();
            BYTES.set((now + cost, most.max(now + cost)));
        }
        // SAFETY: the layout is not empty, and the mark is inside the block.
        unsafe {
            let block = System.alloc(marked);
            if !block.is_null() {
                block.add(layout.size()).write(IS_ON.get().into());
            }
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (marked, cost) = with_mark(layout);
        // SAFETY: the block is from `alloc`, with this layout.
        unsafe {
            if block.add(layout.size()).read() != 0 {
                BYTES.set((BYTES.get().0.saturating_sub(cost), BYTES.get().1));
            }
            System.dealloc(block, marked);
        }
    }
}

/// Counts what `work` allocates, if `is_on`.
pub fn metered<T>(is_on: bool, work: impl FnOnce() -> T) -> T {
    let was_on = IS_ON.replace(is_on);
    let result = work();
    IS_ON.set(was_on);
    result
}

pub fn peak() -> usize {
    BYTES.get().1
}

//! Hints to the processor, and atomic operations on memory that Rust does not own.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use super::clock;
use super::span::Dst;

/// The size of a cache line.
pub const LINE: usize = 64;

/// Marks a branch as seldom taken, so that the other runs straight on.
#[cold]
#[inline(always)]
pub fn seldom() {}

/// Starts fetching a cache line that is about to be written. Any address will do.
#[inline(always)]
pub fn prefetch_for_write(address: *const u8) {
    // SAFETY: a prefetch never faults and changes nothing that a program can see.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// The same, for one that is about to be read.
#[inline(always)]
pub fn prefetch_for_read(address: *const u8) {
    // SAFETY: as in `prefetch_for_write`.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Starts moving a line that another core is about to read to the cache that all of them share.
#[inline(always)]
pub fn demote(address: *const u8) {
    // SAFETY: as in `prefetch_for_write`. A processor without the instruction takes it for a `nop`.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("cldemote [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Whether `demote` does anything on this processor.
pub fn can_demote() -> bool {
    static CAN: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    #[cfg(target_arch = "x86_64")]
    let ask = || {
        use std::arch::x86_64::{__cpuid, __cpuid_count};
        __cpuid(0).eax >= 7 && __cpuid_count(7, 0).ecx & 1 << 25 != 0
    };
    #[cfg(not(target_arch = "x86_64"))]
    let ask = || false;
    *CAN.get_or_init(ask)
}

/// How many `spin_loop` hints take about this long. One takes from 1 to 50 ns, by the processor.
pub fn pauses_in(time: Duration) -> u8 {
    const SAMPLE: u32 = 32;
    static NANOS: AtomicU32 = AtomicU32::new(0);
    let sample = |_| {
        let start = clock::now();
        (0..SAMPLE).for_each(|_| std::hint::spin_loop());
        (clock::now() - start).as_nanos().clamp(1, 1 << 20) as u32
    };
    if NANOS.load(Relaxed) == 0 {
        // The quickest was not interrupted.
        NANOS.store((0..3).map(sample).fold(u32::MAX, u32::min), Relaxed);
    }
    let pauses = time.as_nanos() as u64 * u64::from(SAMPLE) / u64::from(NANOS.load(Relaxed));
    pauses.try_into().unwrap_or(u8::MAX)
}

/// A read-modify-write operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOp {
    Add(u64),
    And(u64),
    Or(u64),
    Xor(u64),
    Swap(u64),
    CompareSwap { expected: u64, new: u64 },
}

impl AtomicOp {
    /// Applies the operation to a word, and returns what it held. `None` unless `word` is four or
    /// eight bytes, naturally aligned.
    #[inline(always)]
    pub fn apply(self, word: Dst<'_>) -> Option<u64> {
        macro_rules! on {
            ($atomic:ty, $int:ty) => {{
                // SAFETY: the view is writable, and has this type's size and alignment.
                let word = unsafe { <$atomic>::from_ptr(word.as_ptr().cast()) };
                let before = match self {
                    Self::Add(value) => word.fetch_add(value as $int, SeqCst),
                    Self::And(value) => word.fetch_and(value as $int, SeqCst),
                    Self::Or(value) => word.fetch_or(value as $int, SeqCst),
                    Self::Xor(value) => word.fetch_xor(value as $int, SeqCst),
                    Self::Swap(value) => word.swap(value as $int, SeqCst),
                    Self::CompareSwap { expected, new } => word
                        .compare_exchange(expected as $int, new as $int, SeqCst, SeqCst)
                        .unwrap_or_else(|before| before),
                };
                Some(before as u64)
            }};
        }
        match (word.len(), word.as_ptr().addr() % 8) {
            (8, 0) => on!(AtomicU64, u64),
            (4, 0 | 4) => on!(AtomicU32, u32),
            _ => None,
        }
    }
}

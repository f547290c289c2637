//! Moving memory that the kernel keeps pinning for us to huge pages.
//!
//! Cross-memory attach spends half of its time pinning small pages one by one. A collapse changes
//! neither the contents nor the mappings, and Linux splits the page again whenever it has to.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::span::Src;

const MADV_COLLAPSE: libc::c_int = 25;
/// A page is collapsed after so many copies. That can cost as much as 15 more in a virtual machine, which
/// is then a small loss even to a program that ends at once.
const COPIES_TO_PAY: usize = 512;
/// The most pages whose use is counted.
const REMEMBERED: usize = 4096;
/// Above this size, as with base pages of 64 KiB, a collapse would stall the program.
const LARGEST: usize = 2 << 20;

/// How many bytes have been copied from or to each aligned stretch of a huge page's size.
#[derive(Default)]
pub struct Wear(FxHashMap<usize, usize>);

impl Wear {
    /// Counts a copy that the kernel makes, and collapses the pages that have earned it.
    pub fn note(&mut self, bytes: Src<'_>) {
        if let Some(size) = huge_page_size() {
            self.count(bytes, size, |start| collapse(start, size));
        }
    }

    fn count(&mut self, bytes: Src<'_>, size: usize, mut on_earned: impl FnMut(usize)) {
        if self.0.len() >= REMEMBERED {
            self.0.clear();
        }
        let (start, end) = (bytes.as_ptr().addr(), bytes.as_ptr().addr() + bytes.len());
        for page in (start - start % size..end).step_by(size) {
            let copied = self.0.entry(page).or_default();
            let before = *copied / (COPIES_TO_PAY * size);
            *copied += end.min(page + size) - start.max(page);
            let after = *copied / (COPIES_TO_PAY * size);
            // The program may map other memory there, so it is tried again, ever more seldom.
            if after > before && after.is_power_of_two() {
                on_earned(page);
            }
        }
    }
}

/// `None` if the administrator has turned huge pages off, which a collapse would ignore.
fn huge_page_size() -> Option<usize> {
    static SIZE: OnceLock<Option<usize>> = OnceLock::new();
    let read =
        |name| fs::read_to_string(format!("/sys/kernel/mm/transparent_hugepage/{name}")).ok();
    *SIZE.get_or_init(|| {
        let size = read("hpage_pmd_size")?.trim().parse().ok()?;
        (size <= LARGEST && !read("enabled")?.contains("[never]")).then_some(size)
    })
}

/// Does nothing unless every page is resident, anonymous and this process's alone, so it never adds
/// to the memory in use.
fn collapse(start: usize, size: usize) {
    if is_all_ours(start, size) {
        // SAFETY: a collapse keeps the contents, and the kernel checks the range.
        unsafe { libc::madvise(start as *mut _, size, MADV_COLLAPSE) };
    }
}

fn is_all_ours(start: usize, size: usize) -> bool {
    const PRESENT: u64 = 1 << 63;
    const OF_A_FILE: u64 = 1 << 61;
    const EXCLUSIVE: u64 = 1 << 56;
    let page = rustix::param::page_size();
    let mut entries = vec![[0; 8]; size / page];
    let read = |map: File| map.read_exact_at(entries.as_flattened_mut(), (start / page * 8) as u64);
    let is_ours = |entry: &[u8; 8]| {
        u64::from_ne_bytes(*entry) & (PRESENT | OF_A_FILE | EXCLUSIVE) == PRESENT | EXCLUSIVE
    };
    File::open("/proc/self/pagemap").and_then(read).is_ok() && entries.iter().all(is_ours)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_earns_its_collapse_by_the_bytes_copied() {
        let memory = [0; 400];
        let skipped = 100 - memory.as_ptr().addr() % 100;
        let bytes = Src::from(&memory[skipped..]).take(150);
        let (mut wear, mut earned) = (Wear::default(), Vec::new());
        for copy in 1..=2049 {
            wear.count(bytes, 100, |page| {
                earned.push((copy, page - bytes.as_ptr().addr()))
            });
        }
        assert_eq!(
            earned,
            [(512, 0), (1024, 0), (1024, 100), (2048, 0), (2048, 100)]
        );
    }

    #[test]
    fn memory_that_was_only_read_is_not_ours_to_collapse() {
        let len = 64 << 20;
        let memory = vec![0u8; len];
        let page = rustix::param::page_size();
        let start = (memory.as_ptr().addr() + len / 2).next_multiple_of(page);
        let first = start - memory.as_ptr().addr();
        assert_eq!(std::hint::black_box(&memory)[first], 0);
        assert!(!is_all_ours(start, page));
    }
}

//! The program's own record of which addresses are device memory: `ucs/memory/memtype_cache.h`.
//!
//! Transfers never consult it. They ask the driver, because a freed range can return as another kind.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::status::ucs_status_t;
use super::types::{ucs_memory_type_t, ucs_sys_device_t};
use crate::sys::fork::PerProcess;
use crate::sys::sync::Mutex;

/// What is known of an allocation.
#[derive(Debug)]
#[repr(C)]
pub struct ucs_memory_info {
    pub r#type: MaybeUninit<ucs_memory_type_t>,
    pub sys_dev: ucs_sys_device_t,
    pub base_address: *mut c_void,
    pub alloc_length: usize,
    /// Bits of `ucs_mem_flags_t`.
    pub mem_flags: u8,
}
pub type ucs_memory_info_t = ucs_memory_info;

#[derive(Clone, Copy)]
struct Entry {
    end: usize,
    kind: MaybeUninit<ucs_memory_type_t>,
    device: ucs_sys_device_t,
    flags: u8,
}

/// Disjoint ranges, by their start.
type Entries = BTreeMap<usize, Entry>;

static ENTRIES: PerProcess<Mutex<Entries>> = PerProcess::new();

fn range_of(address: *const c_void, size: usize) -> Range<usize> {
    address.expose_provenance()..address.addr().saturating_add(size)
}

fn last_overlap(entries: &Entries, range: &Range<usize>) -> Option<(usize, Entry)> {
    let (&start, &entry) = entries.range(..range.end).next_back()?;
    (entry.end > range.start && !range.is_empty()).then_some((start, entry))
}

/// Takes a range out, and keeps the parts of entries that lie on either side of it.
fn cut(entries: &mut Entries, range: &Range<usize>) {
    while let Some((start, entry)) = last_overlap(entries, range) {
        entries.remove(&start);
        if entry.end > range.end {
            entries.insert(range.end, entry);
        }
        if start < range.start {
            let end = range.start;
            entries.insert(start, Entry { end, ..entry });
        }
    }
}

/// Finds what `ucs_memtype_cache_update` recorded for a range. Returns `UCS_ERR_NO_ELEM` if no
/// record touches it, and gives `UCS_MEMORY_TYPE_UNKNOWN` if no one record covers all of it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_memtype_cache_lookup(
    address: *const c_void,
    size: usize,
    mem_info: *mut ucs_memory_info_t,
) -> ucs_status_t {
    let range = range_of(address, size.max(1));
    let Some((start, entry)) = last_overlap(&ENTRIES.get().lock(), &range) else {
        return ucs_status_t::UCS_ERR_NO_ELEM;
    };
    let info = ucs_memory_info {
        r#type: match start <= range.start && range.end <= entry.end {
            true => entry.kind,
            false => MaybeUninit::new(ucs_memory_type_t::UCS_MEMORY_TYPE_LAST),
        },
        sys_dev: entry.device,
        base_address: std::ptr::with_exposed_provenance_mut(start),
        alloc_length: entry.end - start,
        mem_flags: entry.flags,
    };
    if !mem_info.is_null() {
        // SAFETY: `mem_info` is writable.
        unsafe { mem_info.write(info) };
    }
    ucs_status_t::UCS_OK
}

/// Records a range, in place of what was known of it. Freeing the memory does not end the record.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_memtype_cache_update(
    address: *const c_void,
    size: usize,
    mem_type: MaybeUninit<ucs_memory_type_t>,
    sys_dev: ucs_sys_device_t,
    mem_flags: u8,
) {
    let (range, mut entries) = (range_of(address, size), ENTRIES.get().lock());
    cut(&mut entries, &range);
    if !range.is_empty() {
        let entry = Entry {
            end: range.end,
            kind: mem_type,
            device: sys_dev,
            flags: mem_flags,
        };
        entries.insert(range.start, entry);
    }
}

/// Forgets a range.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_memtype_cache_remove(address: *const c_void, size: usize) {
    cut(&mut ENTRIES.get().lock(), &range_of(address, size));
}

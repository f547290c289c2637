//! Which regions of a registration cache are held, and which may be found again.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{UCS_RCACHE_REGION_FLAG_PGTABLE as OFFERED, ucs_rcache_region_t as Region};
use crate::gpu;
use crate::sys::watch::{Backing, Watcher};

/// A callback and its argument.
pub type Waiter = (unsafe extern "C" fn(*mut c_void), *mut c_void);

pub struct Limits {
    pub regions: usize,
    pub bytes: usize,
}

/// A region that is no longer held or offered, for the caller to deregister.
pub struct Released {
    pub region: NonNull<Region>,
    pub waiters: Vec<Waiter>,
}

struct Entry {
    region: NonNull<Region>,
    range: Range<usize>,
    prot: u8,
    holders: u32,
    is_offered: bool,
    last_found: u64,
    waiters: Vec<Waiter>,
}

pub struct Table {
    limits: Limits,
    /// Whether a region has to go when its memory does.
    follows_memory: bool,
    watcher: Option<Arc<Watcher>>,
    cursor: usize,
    entries: FxHashMap<*mut Region, Entry>,
    /// By start. None lies within another, so they are in order of their ends too.
    offered: BTreeMap<usize, *mut Region>,
    bytes: usize,
    clock: u64,
    released: Vec<Released>,
}

impl Table {
    pub fn new(limits: Limits, follows_memory: bool) -> Self {
        let explain =
            |error: &_| log::info!("registrations are not kept, for want of userfaultfd: {error}");
        let watcher = follows_memory.then(|| Watcher::get().inspect_err(explain).ok());
        Self {
            limits,
            follows_memory,
            watcher: watcher.flatten(),
            cursor: 0,
            entries: FxHashMap::default(),
            offered: BTreeMap::new(),
            bytes: 0,
            clock: 0,
            released: Vec::new(),
        }
    }

    /// Holds a region that serves. Without one, says whether a new one may be offered later.
    pub fn find(
        &mut self,
        range: &Range<usize>,
        alignment: usize,
        prot: u8,
    ) -> Result<NonNull<Region>, bool> {
        if !self.withdraw_lost() {
            return Err(false);
        }
        let nearest = self.offered.range(..=range.start).next_back();
        let entry = nearest.and_then(|(_, region)| self.entries.get_mut(region));
        let serves = |it: &&mut Entry| {
            let is_aligned = (it.range.start | it.range.end).is_multiple_of(alignment);
            range.end <= it.range.end && prot & !it.prot == 0 && is_aligned
        };
        let Some(entry) = entry.filter(serves) else {
            return Err(self.watch(range));
        };
        self.clock += 1;
        entry.last_found = self.clock;
        let region = entry.region;
        self.hold(region.as_ptr());
        Ok(region)
    }

    /// Takes a new region, which has one holder.
    pub fn insert(&mut self, region: NonNull<Region>, is_offered: bool) {
        // SAFETY: the region is initialised, and no other thread knows of it yet.
        let head = unsafe { region.as_ref() };
        let range = head.range.start as usize..head.range.end as usize;
        if is_offered {
            let is_nested = |it: &Range<usize>| {
                it.start <= range.start && range.end <= it.end
                    || range.start <= it.start && it.end <= range.end
            };
            self.withdraw_overlapping(&range, is_nested);
            self.offered.insert(range.start, region.as_ptr());
        }
        self.clock += 1;
        self.bytes += range.len();
        let entry = Entry {
            region,
            range,
            prot: head.prot,
            holders: 0,
            is_offered,
            last_found: self.clock,
            waiters: Vec::new(),
        };
        self.entries.insert(region.as_ptr(), entry);
        self.hold(region.as_ptr());
        self.trim();
    }

    pub fn hold(&mut self, region: *mut Region) {
        self.update(region, |entry| entry.holders += 1);
    }

    pub fn put(&mut self, region: *mut Region) {
        self.update(region, |it| it.holders = it.holders.saturating_sub(1));
        self.trim();
    }

    pub fn invalidate(&mut self, region: *mut Region, waiter: Option<Waiter>) {
        self.update(region, |entry| {
            entry.waiters.extend(waiter);
            entry.is_offered = false;
        });
    }

    /// Releases every region, and returns how many were held.
    pub fn clear(&mut self) -> usize {
        let held = self.entries.values().filter(|it| it.holders > 0).count();
        for region in self.entries.keys().copied().collect::<Vec<_>>() {
            self.update(region, |it| (it.holders, it.is_offered) = (0, false));
        }
        held
    }

    pub fn take_released(&mut self) -> Vec<Released> {
        std::mem::take(&mut self.released)
    }

    /// Changes an entry, shows the change in its region, and releases it if nothing keeps it.
    fn update(&mut self, region: *mut Region, change: impl FnOnce(&mut Entry)) {
        let Some(entry) = self.entries.get_mut(&region) else {
            return log::error!("{region:p} is not a region of this registration cache");
        };
        let was_offered = entry.is_offered;
        change(entry);
        if was_offered && !entry.is_offered {
            self.offered.remove(&entry.range.start);
        }
        let references = entry.holders + u32::from(entry.is_offered);
        // SAFETY: a region lives until it is released, and only the table writes these fields.
        unsafe {
            (*region).refcount = references;
            (*region).flags &= !OFFERED as u8;
            (*region).flags |= OFFERED as u8 * u8::from(entry.is_offered);
        }
        if references == 0 {
            self.bytes -= entry.range.len();
            self.released.push(Released {
                region: entry.region,
                waiters: std::mem::take(&mut entry.waiters),
            });
            self.entries.remove(&region);
        }
    }

    fn withdraw_overlapping(&mut self, range: &Range<usize>, goes: impl Fn(&Range<usize>) -> bool) {
        let below = self.offered.range(..range.end).rev();
        let going: Vec<_> = below
            .map(|(_, region)| &self.entries[region])
            .take_while(|entry| entry.range.end > range.start)
            .filter(|entry| goes(&entry.range))
            .map(|entry| entry.region.as_ptr())
            .collect();
        for region in going {
            self.invalidate(region, None);
        }
    }

    /// True if the regions that are still offered can be trusted.
    fn withdraw_lost(&mut self) -> bool {
        let Some(watcher) = self.watcher.clone() else {
            return !self.follows_memory;
        };
        let (is_settled, mut cursor) = (watcher.stamp().is_some(), self.cursor);
        let withdraw = |lost| self.withdraw_overlapping(&lost, |_| true);
        watcher.losses(&mut cursor, withdraw);
        self.cursor = cursor;
        is_settled
    }

    /// Whether the end of this memory will be heard of, or does not matter.
    fn watch(&self, range: &Range<usize>) -> bool {
        let Some(watcher) = &self.watcher else {
            return !self.follows_memory;
        };
        // A driver frees device memory without unmapping its addresses.
        let start = std::ptr::with_exposed_provenance(range.start);
        // SAFETY: the result is only tested, and no memory is touched through it.
        let is_host = |driver| matches!(unsafe { gpu::detect(driver, start, 1) }, Ok(None));
        gpu::driver().map_or(true, is_host)
            && matches!(watcher.watch(range.clone()), Ok((_, Backing::Private)))
    }

    fn trim(&mut self) {
        while self.entries.len() > self.limits.regions || self.bytes > self.limits.bytes {
            let unused = self.entries.values().filter(|it| it.holders == 0);
            let Some(oldest) = unused.min_by_key(|it| it.last_found) else {
                return;
            };
            self.invalidate(oldest.region.as_ptr(), None);
        }
    }
}

//! Registrations that are kept for reuse, for only as long as their addresses keep their pages.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use arrayvec::ArrayVec;
use rustix::process::Resource;
use rustix::thread::CapabilitySet;

use crate::error::Error;
use crate::sys::rlimit;
use crate::sys::span::Src;
use crate::sys::sync::Mutex;
use crate::sys::verbs::{Access, Device, Region};
use crate::sys::watch::{Backing, Watcher};
use crate::transport::shm::allocation::Share;

/// The most registrations that one device's cache keeps alive.
const CAPACITY: usize = 1024;
/// How many of them a worker finds with no lock, and how many watched mappings are remembered.
const RECENT: usize = 32;

pub struct Cache {
    device: Arc<Device>,
    wanted: bool,
    is_relaxed: bool,
    /// Started for the first registration. Without it, nothing is kept.
    watcher: OnceLock<Option<Arc<Watcher>>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    cursor: usize,
    /// Private mappings that are known to be watched, which spares reading the kernel's list of them.
    watched: Vec<Range<usize>>,
    /// By start. None lies within another, so they are in order of their ends too.
    entries: BTreeMap<usize, Entry>,
    clock: u64,
}

struct Entry {
    end: usize,
    region: Weak<Region>,
    /// Empty for a region that the application registered, and will want to end.
    kept: Option<Arc<Region>>,
    used: u64,
}

/// One worker's last finds in a cache.
#[derive(Default)]
pub struct Recent {
    /// They hold for as long as the watcher gives this.
    stamp: Option<usize>,
    regions: ArrayVec<(Range<usize>, Weak<Region>), RECENT>,
}

impl Recent {
    #[inline]
    fn find(&self, range: &Range<usize>, access: Access) -> Option<Arc<Region>> {
        let holds = |it: &Range<usize>| it.start <= range.start && range.end <= it.end;
        let regions = self.regions.iter().filter(|it| holds(&it.0));
        regions
            .filter_map(|it| it.1.upgrade())
            .find(|it| it.access.contains(access))
    }

    fn add(&mut self, region: &Arc<Region>) {
        if self.regions.is_full() {
            self.regions.remove(0);
        }
        self.regions
            .push((region.range.clone(), Arc::downgrade(region)));
    }
}

/// How much memory this process may pin. A capability that was gained with a user namespace does not
/// lift the limit.
fn pin_limit() -> usize {
    let sets = rustix::thread::capabilities(None);
    let is_exempt = sets.is_ok_and(|it| it.effective.contains(CapabilitySet::IPC_LOCK));
    static IS_OUTERMOST: OnceLock<bool> = OnceLock::new();
    let is_outermost = || {
        let map = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
        map.split_whitespace().eq(["0", "0", "4294967295"])
    };
    match is_exempt && *IS_OUTERMOST.get_or_init(is_outermost) {
        true => usize::MAX,
        false => rlimit::get(Resource::Memlock),
    }
}

/// Names the likely cause, since the kernel says only that memory is short.
pub fn explain(error: &io::Error) -> String {
    match (
        error.raw_os_error(),
        Some(rlimit::get(Resource::Memlock)).filter(|&it| it != usize::MAX),
    ) {
        (Some(libc::ENOMEM | libc::EPERM), Some(limit)) => {
            format!(
                "{error}; `ulimit -l` allows only {} KiB of locked memory: raise it",
                limit / 1024
            )
        }
        _ => error.to_string(),
    }
}

impl Cache {
    pub fn new(device: &Arc<Device>, wanted: bool, is_relaxed: bool) -> Self {
        Self {
            device: device.clone(),
            wanted: wanted && device.survives_fork,
            is_relaxed,
            watcher: OnceLock::new(),
            state: Mutex::default(),
        }
    }

    #[inline]
    fn watcher(&self) -> Option<&Watcher> {
        let start = || {
            let explain = |error: &_| {
                log::info!("registrations are not kept, for want of userfaultfd: {error}")
            };
            self.wanted.then(Watcher::get)?.inspect_err(explain).ok()
        };
        self.watcher.get_or_init(start).as_deref()
    }

    /// Adds relaxed ordering, if it is on and peers cannot write to the region. Two of their puts
    /// could otherwise land out of order, even with a fence between them.
    pub fn relax(&self, access: Access) -> Access {
        match self.is_relaxed && !access.contains(Access::WRITE) {
            true => access | Access::RELAXED,
            false => access,
        }
    }

    /// A region for a transfer from or to `data`. Without one, the transfer goes by copying.
    #[inline]
    pub fn get(&self, recent: &mut Recent, data: Src<'_>, access: Access) -> Option<Arc<Region>> {
        let range = data.as_ptr().addr()..data.as_ptr().addr() + data.len();
        let stamp = self.watcher().and_then(Watcher::stamp);
        if stamp.is_none() || std::mem::replace(&mut recent.stamp, stamp) != stamp {
            recent.regions.clear();
        }
        let found = recent.find(&range, access);
        found.or_else(|| self.look_up(recent, range, access, stamp.is_some()))
    }

    /// `is_sure` says that no loss was on its way a moment ago.
    fn look_up(
        &self,
        recent: &mut Recent,
        range: Range<usize>,
        access: Access,
        is_sure: bool,
    ) -> Option<Arc<Region>> {
        #[cfg(test)]
        crate::sys::verbs::counts::add(|it| it.cache_locks += 1);
        let (mut state, watcher) = (self.state.lock(), self.watcher());
        watcher.inspect(|it| state.forget_lost(it));
        if is_sure && let Some(region) = state.find(&range, access) {
            recent.add(&region);
            return Some(region);
        }
        let page = rustix::param::page_size();
        let pages = range.start / page * page..range.end.next_multiple_of(page);
        // Watching comes first, so that no loss can fall between the two.
        let backing = watcher.and_then(|it| state.watch(it, &pages, is_sure));
        let is_private = backing == Some(Backing::Private);
        match self.pin(
            &mut state,
            pages,
            Access::LOCAL_WRITE | Access::READ,
            access,
        ) {
            Ok(region) => {
                if is_private {
                    state.insert(&region, true);
                }
                Some(region)
            }
            Err(error) => {
                static WARNED: AtomicBool = AtomicBool::new(false);
                if !WARNED.swap(true, Ordering::Relaxed) {
                    let (name, why) = (&self.device.name, explain(&error));
                    log::warn!(
                        "copying {} bytes that {name} cannot register: {why}",
                        range.len()
                    );
                }
                None
            }
        }
    }

    /// A region of exactly `range`, which transfers also use while the caller holds it.
    pub fn register(&self, range: Range<usize>, access: Access) -> Result<Arc<Region>, Error> {
        let mut state = self.state.lock();
        let backing = self.watcher().and_then(|it| {
            let is_sure = it.stamp().is_some();
            state.forget_lost(it);
            state.watch(it, &range, is_sure)
        });
        let read_only = Access(access.0 & Access::READ.0);
        let region = self.pin(
            &mut state,
            range.clone(),
            access | Access::LOCAL_WRITE,
            read_only,
        );
        let region = region.map_err(|error| {
            let (name, why) = (&self.device.name, explain(&error));
            log::error!(
                "cannot register {} bytes at {:#x} with {name}: {why}",
                range.len(),
                range.start
            );
            Error::from(error)
        })?;
        // Nobody can cut the file behind an allocation of ours.
        let is_ours = || Share::covering(range.start as u64, range.len() as u64).is_some();
        if backing.is_some_and(|it| it == Backing::Private || is_ours()) {
            state.insert(&region, false);
        }
        Ok(region)
    }

    /// Unpins the pages that the application has given up.
    pub fn tidy(&self) {
        if let (Some(Some(watcher)), Some(mut state)) = (self.watcher.get(), self.state.try_lock())
        {
            state.forget_lost(watcher);
        }
    }

    /// Registers with `access`, or with `at_least` if the memory is read-only.
    fn pin(
        &self,
        state: &mut State,
        range: Range<usize>,
        access: Access,
        at_least: Access,
    ) -> io::Result<Arc<Region>> {
        let pin =
            |access| Region::new(&self.device, range.clone(), self.relax(access)).map(Arc::new);
        pin(access).or_else(|error| match error.raw_os_error() {
            Some(libc::EFAULT) => pin(at_least),
            Some(libc::ENOMEM) => {
                state.entries.retain(|_, it| it.kept.is_none());
                pin(access)
            }
            _ => Err(error),
        })
    }
}

impl State {
    fn watch(&mut self, watcher: &Watcher, range: &Range<usize>, is_sure: bool) -> Option<Backing> {
        let holds = |it: &Range<usize>| it.start <= range.start && range.end <= it.end;
        if is_sure && self.watched.iter().any(holds) {
            return Some(Backing::Private);
        }
        let (whole, backing) = watcher.watch(range.clone()).ok()?;
        if self.watched.len() == RECENT {
            self.watched.remove(0);
        }
        if backing == Backing::Private {
            self.watched.push(whole);
        }
        Some(backing)
    }

    fn forget_lost(&mut self, watcher: &Watcher) {
        watcher.losses(&mut self.cursor, |lost| {
            self.watched
                .retain(|it| it.end <= lost.start || lost.end <= it.start);
            while let Some((&start, entry)) = self.entries.range(..lost.end).next_back()
                && entry.end > lost.start
            {
                self.entries.remove(&start);
            }
        })
    }

    fn find(&mut self, range: &Range<usize>, access: Access) -> Option<Arc<Region>> {
        let (_, entry) = self.entries.range_mut(..=range.start).next_back()?;
        self.clock += 1;
        entry.used = self.clock;
        entry.region.upgrade().filter(|it| it.covers(range, access))
    }

    fn insert(&mut self, region: &Arc<Region>, keep: bool) {
        // Pages that are pinned read-only are replaced when the application next writes to them.
        if !region.access.contains(Access::LOCAL_WRITE) {
            return;
        }
        let Range { start, end } = region.range;
        self.entries.retain(|&from, it| {
            let nests = (from <= start && end <= it.end) || (start <= from && it.end <= end);
            !nests && it.region.strong_count() > 0
        });
        // The rest of a low limit is for buffers, other devices and the application.
        let budget = pin_limit() / 4;
        let Some(room) = budget.checked_sub(if keep { end - start } else { 0 }) else {
            return;
        };
        while let kept = self.entries.iter().filter(|(_, it)| it.kept.is_some())
            && (kept.clone().count() >= CAPACITY
                || kept.clone().map(|(from, it)| it.end - from).sum::<usize>() > room)
            && let Some((&oldest, _)) = kept.min_by_key(|(_, it)| it.used)
        {
            self.entries.remove(&oldest);
        }
        self.clock += 1;
        let (kept, region) = (keep.then(|| region.clone()), Arc::downgrade(region));
        self.entries.insert(
            start,
            Entry {
                end,
                region,
                kept,
                used: self.clock,
            },
        );
    }
}

//! Learning from the kernel that addresses have lost their pages, with no hook in the C library.
//!
//! A mapping that is registered with a userfaultfd holds up each `munmap`, `mremap`, `brk` and
//! discarding `madvise` on it until the event is read. The caller may hold the allocator's lock,
//! so the thread that reads events never allocates, and only notes them in a log of fixed size.

use std::ffi::c_void;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use arrayvec::ArrayVec;
use rustix::event::{EventfdFlags, PollFd, PollFlags};

use super::clock::Patience;
use super::fd::{Fd, fork_count};
use super::fork::PerProcess;
use super::mapping::{Mapping, Place};
use super::thread::Thread;

// From <linux/userfaultfd.h>.
const USER_MODE_ONLY: libc::c_int = 1;
const API: u64 = 0xaa;
const FEATURES_REMAP_REMOVE_UNMAP: u64 = 1 << 2 | 1 << 3 | 1 << 6;
const EVENT_REMAP: u8 = 0x14;
/// Nothing is ever write-protected, so in this mode no page fault comes to us.
const MODE_WRITE_PROTECT: u64 = 2;
const REGISTER: u8 = 0x00;
const WRITE_PROTECT: u8 = 0x06;
const HANDSHAKE: u8 = 0x3f;

const LOG: usize = 256;

/// One for the process, since a mapping can be registered with only one userfaultfd.
pub struct Watcher {
    shared: Arc<Shared>,
    /// A watched page of our own, by which to ask the kernel whether an event is on its way.
    probe: Mapping,
    forks: u32,
    _thread: Thread,
}

struct Shared {
    events: Fd,
    stop: Fd,
    /// Nobody allocates while holding it. Taking it does not allocate either.
    log: Mutex<Log>,
    /// Rises under that lock, before each event is read.
    reads: AtomicUsize,
}

struct Log {
    count: usize,
    recent: [(usize, usize); LOG],
}

/// What backs a watched range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Private,
    /// It can also lose pages through its file, or to another process, with no event.
    Shared,
}

fn ioctl<const N: usize>(fd: &Fd, number: u8, mut words: [u64; N]) -> io::Result<()> {
    let request = libc::_IOWR::<[u64; N]>(API as u32, number.into());
    // SAFETY: the request carries the size of `words`, which are all that the kernel accesses.
    match unsafe {
        libc::ioctl(
            fd.as_fd().as_raw_fd(),
            request,
            words.as_mut_ptr().cast::<c_void>(),
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn open() -> io::Result<Fd> {
    let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | USER_MODE_ONLY;
    // SAFETY: the call takes only flags, and a descriptor that it returns is ours.
    let events = match unsafe { libc::syscall(libc::SYS_userfaultfd, flags) } {
        -1 => return Err(io::Error::last_os_error()),
        // SAFETY: as above.
        fd => Fd::from(unsafe { OwnedFd::from_raw_fd(fd as i32) }),
    };
    ioctl(&events, HANDSHAKE, [API, FEATURES_REMAP_REMOVE_UNMAP, 0])?;
    Ok(events)
}

fn register(events: &Fd, range: Range<usize>) -> io::Result<()> {
    let (start, len) = (range.start as u64, range.len() as u64);
    ioctl(events, REGISTER, [start, len, MODE_WRITE_PROTECT, 0])
}

fn range_of(mapping: &Mapping) -> Range<usize> {
    let start = mapping.bytes().as_ptr().addr();
    start..start + mapping.bytes().len()
}

/// Whether no event is on its way. The call fails from before pages go until their event is read.
fn is_settled(events: &Fd, watched: &Mapping) -> bool {
    let range = range_of(watched);
    ioctl(
        events,
        WRITE_PROTECT,
        [range.start as u64, range.len() as u64, 0],
    )
    .is_ok()
}

fn is_before_5_15() -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let mut numbers = release
        .split(['.', '-'])
        .map(|it| it.parse().unwrap_or(0u32));
    (numbers.next(), numbers.next()) < (Some(5), Some(15))
}

/// Whether `is_settled` stays false while one of two events is unread. Before Linux 5.15 the kernel
/// kept a flag and not a count, but distributions have taken the fix back to older releases.
fn counts_events() -> io::Result<bool> {
    let page = || Mapping::private(rustix::param::page_size(), Place::ANYWHERE);
    let (probe, doomed) = (page()?, [page()?, page()?]);
    let unmapped = &AtomicUsize::new(0);
    std::thread::scope(|scope| {
        // Closing this lets the threads go, so the scope ends on every path.
        let events = open()?;
        register(&events, range_of(&probe))?;
        // The threads come first, so that no mapping of theirs can take a page's place.
        let mut starts = Vec::new();
        for page in doomed {
            let (address, (start, started)) = (range_of(&page), std::sync::mpsc::channel::<()>());
            std::thread::Builder::new().spawn_scoped(scope, move || {
                _ = started.recv();
                drop(page);
                unmapped.fetch_add(1, Ordering::Release);
            })?;
            starts.push((address, start));
        }
        for (range, start) in starts {
            register(&events, range.clone())?;
            drop(start);
            // The page goes first, and its thread then waits until the event is read.
            let mut patience = Patience::new(Duration::from_secs(1));
            // SAFETY: this only asks whether the page is mapped.
            while unsafe { libc::msync(range.start as *mut _, range.len(), libc::MS_ASYNC) } == 0 {
                if !patience.wait() {
                    return Ok(false);
                }
            }
        }
        while rustix::io::read(&events, &mut [0; 32]).is_err() {
            std::thread::yield_now();
        }
        while unmapped.load(Ordering::Acquire) == 0 {
            std::thread::yield_now();
        }
        Ok(!is_settled(&events, &probe))
    })
}

impl Watcher {
    /// Fails on most kernels before Linux 5.15, and where a sandbox forbids userfaultfd.
    pub fn get() -> io::Result<Arc<Self>> {
        static CURRENT: PerProcess<Mutex<Weak<Watcher>>> = PerProcess::new();
        let mut current = CURRENT.get().lock().unwrap();
        if let Some(watcher) = current.upgrade() {
            return Ok(watcher);
        }
        let watcher = Arc::new(Self::start()?);
        *current = Arc::downgrade(&watcher);
        Ok(watcher)
    }

    fn start() -> io::Result<Self> {
        if is_before_5_15() && !counts_events()? {
            return Err(io::Error::other(
                "this kernel loses track of concurrent events",
            ));
        }
        let events = open()?;
        let shared = Arc::new(Shared {
            events,
            reads: AtomicUsize::new(0),
            stop: rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?.into(),
            log: Mutex::new(Log {
                count: 0,
                recent: [(0, 0); LOG],
            }),
        });
        let probe = Mapping::private(rustix::param::page_size(), Place::ANYWHERE)?;
        let (started, reader) = (Arc::new(std::sync::Barrier::new(2)), shared.clone());
        let starting = started.clone();
        let thread = Thread::spawn("rucx-unmaps", move || {
            starting.wait();
            reader.read_events();
        })?;
        // A thread allocates as it starts.
        started.wait();
        let watcher = Self {
            shared,
            probe,
            forks: fork_count(),
            _thread: thread,
        };
        register(&watcher.shared.events, range_of(&watcher.probe))?;
        Ok(watcher)
    }

    /// Makes `losses` report on `range` from now on, and returns the whole mappings that it is in.
    /// The kernel refuses mappings of most files.
    pub fn watch(&self, range: Range<usize>) -> io::Result<(Range<usize>, Backing)> {
        #[cfg(test)]
        super::verbs::counts::add(|it| it.map_reads += 1);
        // Registering a part of a mapping would split it, and `mremap` refuses a split mapping.
        let (whole, backing) = mappings_around(range)?;
        register(&self.shared.events, whole.clone())?;
        Ok((whole, backing))
    }

    /// A number that changes with every loss. `None` if one may be on its way: another thread has
    /// unmapped something, whose addresses may already be in use again. Only the kernel knows that,
    /// so this takes a system call, but no lock.
    #[inline]
    pub fn stamp(&self) -> Option<usize> {
        #[cfg(test)]
        super::verbs::counts::add(|it| it.cache_ioctls += 1);
        let is_sure = self.forks == fork_count() && is_settled(&self.shared.events, &self.probe);
        is_sure.then(|| self.shared.reads.load(Ordering::SeqCst))
    }

    /// Calls `each` for the ranges lost since `cursor`, and moves it on. That is all of them up to
    /// an earlier `stamp`.
    pub fn losses(&self, cursor: &mut usize, mut each: impl FnMut(Range<usize>)) {
        if self.forks != fork_count() {
            return each(0..usize::MAX);
        }
        let mut lost = ArrayVec::<_, LOG>::new();
        let log = self.shared.log.lock().unwrap();
        if log.count - *cursor > LOG {
            lost.push((0, usize::MAX));
        } else {
            lost.extend((*cursor..log.count).map(|index| log.recent[index % LOG]));
        }
        *cursor = log.count;
        drop(log);
        lost.iter().for_each(|&(start, end)| each(start..end));
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        _ = rustix::io::write(&self.shared.stop, &1u64.to_ne_bytes());
    }
}

impl Shared {
    fn read_events(&self) {
        loop {
            let mut ready = [&self.events, &self.stop].map(|fd| PollFd::new(fd, PollFlags::IN));
            _ = rustix::event::poll(&mut ready, None);
            if !ready[1].revents().is_empty() {
                break;
            }
            let (mut log, mut message) = (self.log.lock().unwrap(), [0; 32]);
            self.reads.fetch_add(1, Ordering::SeqCst);
            if rustix::io::read(&self.events, &mut message) == Ok(message.len()) {
                let word = |at: usize| {
                    u64::from_ne_bytes(std::array::from_fn(|i| message[at + i])) as usize
                };
                let end = if message[0] == EVENT_REMAP {
                    word(8) + word(24)
                } else {
                    word(16)
                };
                let index = log.count % LOG;
                log.recent[index] = (word(8), end);
                log.count += 1;
            }
        }
        // Ending a thread frees memory, which must not wait for that same thread.
        let (dummy, events) = (
            self.stop.as_fd().as_raw_fd(),
            self.events.as_fd().as_raw_fd(),
        );
        // SAFETY: both descriptors are ours and stay open; this closes the userfaultfd behind one.
        unsafe { libc::dup3(dummy, events, libc::O_CLOEXEC) };
    }
}

/// The extent of the mappings that hold `range`.
fn mappings_around(range: Range<usize>) -> io::Result<(Range<usize>, Backing)> {
    let (mut whole, mut backing) = (range.clone(), Backing::Private);
    for line in BufReader::new(std::fs::File::open("/proc/self/maps")?).split(b'\n') {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        let mut fields = line
            .split([' ', '-'])
            .map(|it| usize::from_str_radix(it, 16));
        let (Some(Ok(start)), Some(Ok(end))) = (fields.next(), fields.next()) else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        if start < range.end && range.start < end {
            whole = whole.start.min(start)..whole.end.max(end);
            let has_inode = line.split(' ').nth(4) != Some("0");
            if has_inode {
                backing = Backing::Shared;
            }
        }
        if end >= range.end {
            break;
        }
    }
    Ok((whole, backing))
}

#[cfg(test)]
mod verbs {
    use super::*;

    #[test]
    #[ignore = "needs userfaultfd and Linux 5.15: make test-verbs"]
    fn this_kernel_is_found_to_count_events() {
        assert!(!is_before_5_15() && counts_events().unwrap());
    }

    /// This is why `stamp` needs its system call.
    #[test]
    #[ignore = "needs userfaultfd: make test-verbs"]
    fn an_address_is_free_before_its_loss_is_read() {
        let (watcher, len) = (Watcher::get().unwrap(), rustix::param::page_size());
        let page = Mapping::private(len, Place::ANYWHERE).unwrap();
        let (range, before) = (range_of(&page), watcher.stamp().unwrap());
        watcher.watch(range.clone()).unwrap();
        std::thread::scope(|scope| {
            let _reader_is_slow = watcher.shared.log.lock().unwrap();
            scope.spawn(move || drop(page));
            // SAFETY: this only asks whether the page is mapped.
            while unsafe { libc::msync(range.start as *mut _, len, libc::MS_ASYNC) } == 0 {
                std::thread::yield_now();
            }
            assert_eq!(watcher.shared.reads.load(Ordering::SeqCst), before);
            assert_eq!(watcher.stamp(), None);
        });
        assert!(watcher.stamp().is_some_and(|it| it != before));
    }
}

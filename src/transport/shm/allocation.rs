//! Memory that the library allocates for a program, so that peers on this host can map it.
//!
//! Each allocation is a nameless file, which a peer opens through `/proc` with no help from us.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::FallocateFlags;

use crate::sys::bytes::Reader;
use crate::sys::fork::PerProcess;
use crate::sys::mapping::{self, Mapping, Place};
use crate::sys::span::{Dst, Src};
use crate::sys::sync::RwLock;
use crate::sys::{random, rlimit};

/// This process's shared allocations by address, and their count, which is cheaper to read.
static SHARED: PerProcess<RwLock<BTreeMap<u64, Share>>> = PerProcess::new();
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// How another process finds an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pid: u32,
    fd: u32,
    /// Part of the file's name.
    pub id: u64,
    /// Where the owner has it.
    pub address: u64,
    pub len: u64,
}

impl Share {
    pub fn to_bytes(self) -> [u8; 32] {
        let process = u64::from(self.pid) | u64::from(self.fd) << 32;
        let words = [process, self.id, self.address, self.len].map(u64::to_le_bytes);
        words.as_flattened().try_into().expect("four words")
    }

    pub fn parse(bytes: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            pid: bytes.u32()?,
            fd: bytes.u32()?,
            id: bytes.u64()?,
            address: bytes.u64()?,
            len: bytes.u64()?,
        })
    }

    /// The shared allocation of this process that holds all of `data`.
    #[inline]
    pub fn holding(data: Src<'_>) -> Option<Self> {
        Self::covering(data.as_ptr().addr() as u64, data.len() as u64)
    }

    /// The same for a range of addresses.
    #[inline]
    pub fn covering(start: u64, len: u64) -> Option<Self> {
        if COUNT.load(Relaxed) == 0 {
            return None;
        }
        let share = *SHARED.get().read().range(..=start).next_back()?.1;
        (start + len <= share.address + share.len).then_some(share)
    }

    pub fn attach(&self) -> io::Result<Mapping> {
        let path = format!("/proc/{}/fd/{}", self.pid, self.fd);
        // The numbers mean something else in another PID namespace, or once the owner is done.
        let expected = format!("/memfd:{} (deleted)", file_name(self.id));
        let is_it =
            |path: &str| std::fs::read_link(path).map(|link| link.as_os_str() == &*expected);
        if is_it(&path)? {
            let file = std::fs::File::options()
                .read(true)
                .write(true)
                .open(&path)?;
            if is_it(&format!("/proc/self/fd/{}", file.as_raw_fd()))? {
                return Mapping::shared(file, self.len as usize, Place::ANYWHERE);
            }
        }
        Err(io::ErrorKind::NotFound.into())
    }
}

fn file_name(id: u64) -> String {
    format!("rucx-memory-{id:016x}")
}

/// Zeroed pages.
#[derive(Debug)]
pub struct Allocation {
    mapping: Mapping,
    shared: Option<(OwnedFd, Share)>,
}

impl Allocation {
    /// The pages are private if `share` is false, or if a descriptor or a mapping cannot be spared.
    pub fn new(len: usize, place: Place, share: bool) -> io::Result<Self> {
        let limit = mapping::max_count().min(rlimit::get(rustix::process::Resource::Nofile));
        if share && COUNT.load(Relaxed) < limit / 4 {
            // A file is sparse: only a private mapping is refused for being absurdly large.
            drop(Mapping::private(len, Place::ANYWHERE)?);
            match Self::shared(len, place) {
                Ok(allocation) => return Ok(allocation),
                Err(error) => {
                    log::debug!("peers will not map an allocation of {len} bytes: {error}")
                }
            }
        }
        Ok(Self {
            mapping: Mapping::private(len, place)?,
            shared: None,
        })
    }

    fn shared(len: usize, place: Place) -> io::Result<Self> {
        let id = random::secret();
        let file = mapping::shared_file(&file_name(id), len)?;
        let mapping = Mapping::shared(&file, len, place)?;
        let address = mapping.bytes().as_ptr().addr() as u64;
        let share = Share {
            pid: std::process::id(),
            fd: file.as_raw_fd() as u32,
            id,
            address,
            len: len as u64,
        };
        SHARED.get().write().insert(address, share);
        COUNT.fetch_add(1, Relaxed);
        Ok(Self {
            mapping,
            shared: Some((file, share)),
        })
    }

    pub fn bytes(&self) -> Dst<'_> {
        self.mapping.bytes()
    }

    pub fn populate(&self) {
        mapping::populate(self.mapping.bytes());
    }

    pub fn share(&self) -> Option<Share> {
        self.shared.as_ref().map(|&(_, share)| share)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Some((file, share)) = &self.shared else {
            return;
        };
        SHARED.get().write().remove(&share.address);
        COUNT.fetch_sub(1, Relaxed);
        // Frees the pages even if a peer still maps them. A forked child leaves its parent's alone.
        if share.pid == std::process::id() {
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            _ = rustix::fs::fallocate(file, punch, 0, share.len);
        }
    }
}

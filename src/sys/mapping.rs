//! Mapped pages, and the nameless files that let two processes share them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;

use once_cell::race::OnceBox;
use rustix::fs::{MemfdFlags, Mode, SealFlags};
use rustix::mm::{MapFlags, ProtFlags};

use super::span::Dst;

/// The most mappings that Linux lets a process have.
pub fn max_count() -> usize {
    static LIMIT: OnceBox<usize> = OnceBox::new();
    *LIMIT.get_or_init(|| {
        let text = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
        Box::new(text.trim().parse().unwrap_or(65530))
    })
}

/// Makes a file in memory. It has no path, so it vanishes with the last process that holds it, and
/// a sealed size, so that no holder can make another's access fault.
pub fn shared_file(name: &str, len: usize) -> io::Result<OwnedFd> {
    // Growing a file past this limit raises SIGXFSZ.
    if super::rlimit::get(rustix::process::Resource::Fsize) < len {
        return Err(io::Error::from_raw_os_error(libc::EFBIG));
    }
    let file = rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
    rustix::fs::ftruncate(&file, len as u64)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// Fails unless the first `len` bytes of a file, which may be a peer's, are there for good.
pub fn check_shared_file(file: BorrowedFd<'_>, len: usize) -> io::Result<()> {
    let sealed = rustix::fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK);
    if !sealed || (rustix::fs::fstat(file)?.st_size as u64) < len as u64 {
        return Err(io::Error::other("shared file is short or can shrink"));
    }
    Ok(())
}

/// Readable and writable pages, unmapped on drop.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, and hands out only raw views.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

/// Where a new mapping goes.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    address: usize,
    flags: MapFlags,
}

impl Place {
    pub const ANYWHERE: Self = Self::near(0);

    pub const fn near(address: usize) -> Self {
        let flags = MapFlags::empty();
        Self { address, flags }
    }

    /// # Safety
    ///
    /// Whatever is mapped there now is lost, so it must not be in use.
    pub unsafe fn exactly(address: usize) -> Self {
        let flags = MapFlags::FIXED;
        Self { address, flags }
    }
}

impl Mapping {
    const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

    pub const EMPTY: Self = Self {
        start: NonNull::dangling(),
        len: 0,
    };

    /// Maps the start of a file from `shared_file`, which may be a peer's.
    pub fn shared(file: impl AsFd, len: usize, place: Place) -> io::Result<Self> {
        check_shared_file(file.as_fd(), len)?;
        let (hint, flags) = (place.address as *mut _, MapFlags::SHARED | place.flags);
        // SAFETY: only `Place::exactly` replaces existing pages, and its caller vouched for that.
        let start = unsafe { rustix::mm::mmap(hint, len, Self::ACCESS, flags, file, 0) }?;
        Self::new(start.cast(), len)
    }

    pub fn private(len: usize, place: Place) -> io::Result<Self> {
        let (hint, flags) = (place.address as *mut _, MapFlags::PRIVATE | place.flags);
        // SAFETY: as in `shared`.
        let start = unsafe { rustix::mm::mmap_anonymous(hint, len, Self::ACCESS, flags) }?;
        Self::new(start.cast(), len)
    }

    fn new(start: *mut u8, len: usize) -> io::Result<Self> {
        let start = NonNull::new(start).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self { start, len })
    }

    #[inline(always)]
    pub fn bytes(&self) -> Dst<'_> {
        // SAFETY: the pages stay mapped while `self` is borrowed.
        unsafe { Dst::from_raw(self.start.as_ptr(), self.len) }
    }
}

/// Backs whole pages with memory now, so that their first use does not fault. Best effort.
pub fn populate(pages: Dst<'_>) {
    let advice = rustix::mm::Advice::LinuxPopulateWrite;
    // SAFETY: the advice changes no contents.
    _ = unsafe { rustix::mm::madvise(pages.as_ptr().cast(), pages.len(), advice) };
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: the pages are ours, and every view of them has ended.
            _ = unsafe { rustix::mm::munmap(self.start.as_ptr().cast(), self.len) };
        }
    }
}

//! Other processes on this host: who they are, and cross-memory attach.

use std::io;
use std::os::unix::fs::MetadataExt;

use super::span::{Dst, Src};

/// The effective user. In a sandbox that refuses to say, it is a number that no user has.
pub fn user() -> u32 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::geteuid() }
}

/// Equal for processes that share a running kernel and a network namespace.
pub fn host_id() -> u64 {
    namespace_id("/proc/thread-self/ns/net")
}

/// Equal for processes that share a running kernel and an IPC namespace, and seldom for others.
pub fn ipc_id() -> u32 {
    let id = namespace_id("/proc/thread-self/ns/ipc");
    (id ^ id >> 32) as u32
}

/// Equal for processes that share a running kernel and number processes alike.
pub fn pid_namespace_id() -> u64 {
    namespace_id("/proc/self/ns/pid")
}

fn namespace_id(path: &str) -> u64 {
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id")
        .unwrap_or_else(|_| super::log_output::full_host_name().as_bytes().into());
    let namespace = std::fs::metadata(path).map_or(0, |file| file.ino());
    // FNV-1a: unlike the standard hasher, it is the same in every build.
    let bytes = boot.into_iter().chain(namespace.to_le_bytes());
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// False in a sandbox that forbids cross-memory attach.
pub fn can_attach_to_self() -> bool {
    let (from, mut into) = ([0u8], [0]);
    let address = from.as_ptr().expose_provenance() as u64;
    read_unwitnessed(std::process::id() as i32, address, Dst::from(&mut into[..])).is_ok()
}

/// A word in another process whose value shows that it is the process, or the region, we mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Witness {
    pub address: u64,
    pub value: u64,
}

/// `struct iovec` for another process's memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Remote {
    pub address: u64,
    pub len: u64,
}

impl Remote {
    /// A range of this process.
    pub fn of(bytes: Src<'_>) -> Self {
        Self {
            address: bytes.as_ptr().expose_provenance() as u64,
            len: bytes.len() as u64,
        }
    }
}

/// The most to move in one call; Linux stops a little short of 2 GiB.
pub const MAX_ATTACH: usize = 1 << 30;

/// Fills `into` from `address` in process `pid`. Fails with `ESTALE` if the witness, which is read
/// last, is wrong.
pub fn read(pid: i32, address: u64, into: Dst<'_>, witness: Witness) -> io::Result<()> {
    let mut seen = [0; 8];
    let local = [into, Dst::from(&mut seen[..])];
    let remote = [(address, into.len() as u64), (witness.address, 8)]
        .map(|(address, len)| Remote { address, len });
    // SAFETY: both arrays are two `iovec`s, and the local ones are writable.
    let moved = unsafe {
        libc::process_vm_readv(pid, local.as_ptr().cast(), 2, remote.as_ptr().cast(), 2, 0)
    };
    whole(moved, into.len() + 8)?;
    if u64::from_ne_bytes(seen) != witness.value {
        return Err(io::Error::from_raw_os_error(libc::ESTALE));
    }
    Ok(())
}

/// The same, from a process that is known to be the right one.
pub fn read_unwitnessed(pid: i32, address: u64, into: Dst<'_>) -> io::Result<()> {
    let len = into.len() as u64;
    read_ranges(pid, &[Remote { address, len }], &[into])
}

/// Fills views from ranges of a process that is known to be the right one, in order.
pub fn read_ranges(pid: i32, from: &[Remote], into: &[Dst<'_>]) -> io::Result<()> {
    let (local, remote) = (into.as_ptr().cast(), from.as_ptr().cast());
    // SAFETY: both are arrays of `iovec`s, and the local ones are writable.
    let moved =
        unsafe { libc::process_vm_readv(pid, local, into.len() as _, remote, from.len() as _, 0) };
    whole(moved, into.iter().map(|view| view.len()).sum())
}

/// Copies ranges of this process, which the kernel checks, to ranges of process `pid`, in order.
pub fn write(pid: i32, from: &[Remote], to: &[Remote]) -> io::Result<()> {
    let (local, remote) = (from.as_ptr().cast(), to.as_ptr().cast());
    // SAFETY: the kernel checks every address, and writes nothing in this process unless it is
    // `pid`, in which case the target asked for it.
    let moved =
        unsafe { libc::process_vm_writev(pid, local, from.len() as _, remote, to.len() as _, 0) };
    whole(moved, from.iter().map(|range| range.len as usize).sum())
}

fn whole(moved: isize, wanted: usize) -> io::Result<()> {
    match usize::try_from(moved) {
        Err(_) => Err(io::Error::last_os_error()),
        Ok(moved) if moved == wanted => Ok(()),
        Ok(_) => Err(io::Error::from_raw_os_error(libc::EFAULT)),
    }
}

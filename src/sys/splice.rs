//! Sending to a socket from the caller's own pages, with no copy.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use super::fd::Fd;
use super::span::Src;

/// Linux counts it against a quota of 64 MiB for each user, which a host's ranks share.
const PIPE_SIZE: libc::c_int = 256 << 10;

/// Carries references to pages. It is empty between calls.
pub struct Pipe {
    input: Fd,
    output: Fd,
    /// Takes what a socket has no room for.
    drain: Fd,
}

fn raw(fd: &Fd) -> libc::c_int {
    fd.as_fd().as_raw_fd()
}

fn counted(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

impl Pipe {
    pub fn new() -> io::Result<Self> {
        let drain = std::fs::File::options().write(true).open("/dev/null")?;
        let mut ends = [0; 2];
        // SAFETY: the call stores two new descriptors, which nothing else owns.
        let [output, input] = unsafe {
            counted(libc::pipe2(ends.as_mut_ptr(), libc::O_CLOEXEC | libc::O_NONBLOCK) as isize)?;
            ends.map(|end| Fd::from(OwnedFd::from_raw_fd(end)))
        };
        // SAFETY: this command takes an integer.
        counted(unsafe { libc::fcntl(raw(&input), libc::F_SETPIPE_SZ, PIPE_SIZE) } as isize)?;
        Ok(Self {
            input,
            output,
            drain: OwnedFd::from(drain).into(),
        })
    }

    /// Sends from the front of `parts`, and returns how many bytes the socket took. Of a part that is
    /// marked, the kernel may read the pages until the peer has read the bytes, which nothing here tells.
    ///
    /// A full or broken socket gives a short count. The pipe comes back unless it has failed itself,
    /// as it does on memory that cannot be pinned.
    pub fn send(self, socket: &Fd, parts: &[(Src<'_>, bool)]) -> (usize, Option<Self>) {
        let (mut sent, mut queued, mut mute) = (0, 0, Mute::new());
        for (index, &(mut part, is_in_place)) in parts.iter().enumerate() {
            while !part.is_empty() {
                let added = match self.add(part, is_in_place) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock && queued > 0 => 0,
                    Ok(added @ 1..) => added,
                    _ => return (sent, None),
                };
                (queued, part) = (queued + added, part.skip(added));
                let is_last = part.is_empty() && index + 1 == parts.len();
                if part.is_empty() && !is_last {
                    break;
                }
                let taken = self.move_to(socket, queued, libc::SPLICE_F_MORE * u32::from(!is_last));
                (sent, queued) = (sent + taken, queued - taken);
                if queued > 0 {
                    mute.may_be_raised = true;
                    let is_empty = self.move_to(&self.drain, queued, 0) == queued;
                    return (sent, is_empty.then_some(self));
                }
            }
        }
        (sent, (queued == 0).then_some(self))
    }

    fn add(&self, part: Src<'_>, is_in_place: bool) -> io::Result<usize> {
        let (pipe, view) = (raw(&self.input), (&raw const part).cast());
        // SAFETY: a view is laid out as an `iovec`, and the kernel only reads its bytes.
        counted(unsafe {
            match is_in_place {
                true => libc::vmsplice(pipe, view, 1, libc::SPLICE_F_NONBLOCK),
                false => libc::writev(pipe, view, 1),
            }
        })
    }

    fn move_to(&self, to: &Fd, len: usize, flags: u32) -> usize {
        let (from, none) = (raw(&self.output), std::ptr::null_mut());
        let flags = flags | libc::SPLICE_F_NONBLOCK;
        // SAFETY: no offsets are given, so the call touches none of our memory.
        counted(unsafe { libc::splice(from, none, raw(to), none, len, flags) }).unwrap_or(0)
    }
}

/// Keeps `SIGPIPE` from this thread, since `splice` has no flag that does.
struct Mute {
    signal: libc::sigset_t,
    before: libc::sigset_t,
    may_be_raised: bool,
}

impl Mute {
    fn new() -> Self {
        let (mut signal, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: zeros are an empty set, and both sets are writable.
        unsafe {
            libc::sigaddset(signal.as_mut_ptr(), libc::SIGPIPE);
            libc::pthread_sigmask(libc::SIG_BLOCK, signal.as_ptr(), before.as_mut_ptr());
            Self {
                signal: signal.assume_init(),
                before: before.assume_init(),
                may_be_raised: false,
            }
        }
    }
}

impl Drop for Mute {
    fn drop(&mut self) {
        // SAFETY: the sets are whole, zeros are no time, and no results are asked for.
        unsafe {
            if self.may_be_raised {
                libc::sigtimedwait(&self.signal, std::ptr::null_mut(), &std::mem::zeroed());
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.before, std::ptr::null_mut());
        }
    }
}

//! Non-blocking sockets: what `rustix` lacks, or offers only for slices.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrAny, SocketFlags, SocketType,
};

use super::fd::Fd;
use super::span::{Dst, Src};

const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);

pub fn stream(family: AddressFamily) -> io::Result<Fd> {
    Ok(rustix::net::socket_with(family, SocketType::STREAM, FLAGS, None)?.into())
}

pub fn unix_datagram() -> io::Result<Fd> {
    Ok(rustix::net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, FLAGS, None)?.into())
}

/// Reads one datagram into each word, as far as there are any, and returns how many.
pub fn receive_words<const N: usize>(socket: &Fd, words: &mut [u32; N]) -> usize {
    let mut views = words.each_mut().map(|word| libc::iovec {
        iov_base: (&raw mut *word).cast(),
        iov_len: size_of::<u32>(),
    });
    // SAFETY: zeros are empty headers, and each gets one view of a writable word.
    let count = unsafe {
        let mut messages = views.each_mut().map(|view| {
            let mut message: libc::mmsghdr = std::mem::zeroed();
            (message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen) = (view, 1);
            message
        });
        let fd = socket.as_fd().as_raw_fd();
        libc::syscall(
            libc::SYS_recvmmsg,
            fd,
            messages.as_mut_ptr(),
            N,
            0usize,
            0usize,
        )
    };
    usize::try_from(count).unwrap_or(0)
}

pub fn accept(listener: &Fd) -> io::Result<Fd> {
    Ok(rustix::net::accept_with(listener, FLAGS)?.into())
}

/// Reads an IPv4 or IPv6 socket address.
///
/// # Safety
///
/// `address` is null, or points to a whole address of the family that it names.
pub unsafe fn address_from_c(address: *const libc::sockaddr) -> Option<SocketAddr> {
    if address.is_null() {
        return None;
    }
    // SAFETY: every socket address starts with its family, which gives the length.
    unsafe {
        let len = match i32::from(address.cast::<libc::sa_family_t>().read_unaligned()) {
            libc::AF_INET => size_of::<libc::sockaddr_in>(),
            libc::AF_INET6 => size_of::<libc::sockaddr_in6>(),
            _ => return None,
        };
        SocketAddrAny::read(address.cast(), len as u32)
            .try_into()
            .ok()
    }
}

pub fn address_to_c(address: SocketAddr) -> libc::sockaddr_storage {
    let address = SocketAddrAny::from(address);
    let mut storage = MaybeUninit::<libc::sockaddr_storage>::zeroed();
    let (from, len) = (address.as_ptr().cast::<u8>(), address.addr_len() as usize);
    // SAFETY: the storage holds any address, and is valid when zeroed.
    unsafe {
        from.copy_to_nonoverlapping(storage.as_mut_ptr().cast(), len);
        storage.assume_init()
    }
}

/// A `msghdr` for `count` views. `syscall` spares these calls glibc's thread cancellation.
fn transfer(call: libc::c_long, socket: &Fd, views: *const (), count: usize) -> io::Result<usize> {
    // SAFETY: zeros are an empty header. Both callers pass views, which are laid out as `iovec`s
    // and allow the access that their call makes.
    let moved = unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (views.cast_mut().cast(), count as _);
        let flags = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT;
        libc::syscall(call, socket.as_fd().as_raw_fd(), &message, flags)
    };
    usize::try_from(moved).map_err(|_| io::Error::last_os_error())
}

pub fn send(socket: &Fd, parts: &[Src<'_>]) -> io::Result<usize> {
    let [part] = parts else {
        return transfer(
            libc::SYS_sendmsg,
            socket,
            parts.as_ptr().cast(),
            parts.len(),
        );
    };
    let (fd, flags) = (socket.as_fd().as_raw_fd(), libc::MSG_NOSIGNAL);
    // SAFETY: the view is readable, and no address is given.
    let sent = unsafe {
        libc::syscall(
            libc::SYS_sendto,
            fd,
            part.as_ptr(),
            part.len(),
            flags,
            0usize,
            0usize,
        )
    };
    usize::try_from(sent).map_err(|_| io::Error::last_os_error())
}

pub fn receive(socket: &Fd, parts: &[Dst<'_>]) -> io::Result<usize> {
    let [part] = parts else {
        return transfer(
            libc::SYS_recvmsg,
            socket,
            parts.as_ptr().cast(),
            parts.len(),
        );
    };
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the view is writable, and no address is asked for.
    let got = unsafe {
        libc::syscall(
            libc::SYS_recvfrom,
            fd,
            part.as_ptr(),
            part.len(),
            0,
            0usize,
            0usize,
        )
    };
    usize::try_from(got).map_err(|_| io::Error::last_os_error())
}

/// Has a listener keep back each connection until it has sent something, for about so long at most.
pub fn defer_accept(listener: &Fd, time: Duration) {
    let (fd, seconds) = (listener.as_fd().as_raw_fd(), time.as_secs() as libc::c_int);
    let (value, len) = (
        (&raw const seconds).cast(),
        size_of_val(&seconds) as libc::socklen_t,
    );
    // SAFETY: this option reads one `int`.
    unsafe { libc::setsockopt(fd, libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, value, len) };
}

/// Bytes written to a TCP socket that the peer's kernel has not acknowledged.
pub fn unacknowledged(socket: &Fd) -> io::Result<usize> {
    queued(socket, libc::TIOCOUTQ)
}

/// Those of them that have not been sent yet.
pub fn unsent(socket: &Fd) -> io::Result<usize> {
    queued(socket, libc::SIOCOUTQNSD as _)
}

fn queued(socket: &Fd, request: libc::Ioctl) -> io::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the request of either caller stores one `int`.
    match unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), request, &mut bytes) } {
        0 => Ok(bytes as usize),
        _ => Err(io::Error::last_os_error()),
    }
}

/// What the kernel knows of a TCP peer.
#[derive(Clone, Copy, Debug)]
pub struct TcpHealth {
    /// A connection request, data or window probes are being repeated for want of an answer.
    pub retrying: bool,
    pub since_last_answer: Duration,
    /// The shortest of late. It is over an hour if none is known.
    pub round_trip: Duration,
}

pub fn tcp_health(socket: &Fd) -> io::Result<TcpHealth> {
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: zeros are a valid `tcp_info`, and the call stores at most `len` bytes in it.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let (fd, place) = (socket.as_fd().as_raw_fd(), (&raw mut info).cast());
        if libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, place, &mut len) != 0 {
            return Err(io::Error::last_os_error());
        }
        info
    };
    Ok(TcpHealth {
        // A peer that does not read still answers each probe, which resets their count.
        retrying: info.tcpi_retransmits > 0 || info.tcpi_probes > 1,
        since_last_answer: Duration::from_millis(info.tcpi_last_ack_recv.into()),
        round_trip: Duration::from_micros(info.tcpi_min_rtt.into()),
    })
}

/// The process and user at the other end of a Unix socket. The process is zero if our PID
/// namespace does not hold it.
pub fn peer_credentials(socket: &Fd) -> io::Result<(i32, u32)> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut len = size_of::<libc::ucred>() as libc::socklen_t;
    let (fd, place) = (socket.as_fd().as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: the call stores at most `len` bytes in `peer`.
    match unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut len) } {
        0 => Ok((peer.pid, peer.uid)),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Sends one byte that carries `file` over a Unix socket.
pub fn send_file(socket: &Fd, file: BorrowedFd<'_>) -> io::Result<()> {
    let files = &[file];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(files));
    rustix::net::sendmsg(
        socket,
        &[IoSlice::new(&[0])],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    Ok(())
}

/// The file that comes with the next byte, if any. The byte stays unread, because a file for which
/// we have no descriptor would otherwise be lost.
pub fn peek_file(socket: &Fd) -> io::Result<Option<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::PEEK | RecvFlags::CMSG_CLOEXEC;
    let got = rustix::net::recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut [0])],
        &mut control,
        flags,
    )?;
    let mut files = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(carried) = message {
            files.extend(carried);
        }
    }
    if got.flags.contains(ReturnFlags::CTRUNC) && files.is_empty() {
        return Err(io::Error::from_raw_os_error(libc::EMFILE));
    }
    Ok(files.pop())
}

/// Drops what a socket has received so far, up to the most that a kernel buffers.
pub fn discard_input(socket: &Fd) {
    let mut space = [MaybeUninit::uninit(); 16 << 10];
    let space = Dst::from(&mut space[..]);
    for _ in 0..4096 {
        if !receive(socket, &[space]).is_ok_and(|count| count == space.len()) {
            return;
        }
    }
}

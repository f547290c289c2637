//! One TCP connection.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt;

use super::backlog::Backlog;
use super::socket::Socket;
use super::{INPUT_BUFFER, Shared};
use crate::error::{Error, Result};
use crate::sys::fd::Fd;
use crate::sys::heap::Buf;
use crate::sys::span::{Dst, Src};
use crate::sys::splice::Pipe;
use crate::sys::{clock, socket};
use crate::transport::stream::write_copies;
use crate::transport::{Conn, Connection, Haste, Kind, Stream, Token};

/// How far to read ahead when a large body may come next, since what is buffered is copied twice.
const READ_AHEAD: usize = 4 << 10;
/// Up to here, a second copy costs less than the round trip of a rendezvous.
const EAGER_LIMIT: usize = 256 << 10;
/// From here, a body is worth a read of its own.
const LONG_BODY: usize = 16 << 10;
/// Each read costs the sender an acknowledgement to process. So while this much of a body is missing,
/// the next read waits for as long as a link of 100 Gb/s would take to bring it.
const AWAITED_BODY: usize = 64 << 10;
const BYTES_PER_NANOSECOND: u64 = 12;
/// Sending with no copy costs a round trip, which must be shorter than a copy of so many bytes for
/// each of its microseconds.
const COPIED_PER_MICROSECOND: u128 = 16 << 10;
/// From here, the time of a write says what a byte costs.
const TIMED_WRITE: usize = 64 << 10;
/// Up to here, joining the parts of a write costs less than the kernel's walk over them.
const JOIN_LIMIT: usize = 2048;
/// Left to itself, the kernel queues so much that its pages leave the cache before they are reused.
const LOOPBACK_SEND_BUFFER: usize = 512 << 10;

pub(super) struct TcpConnection {
    shared: Rc<Shared>,
    socket: Rc<Socket>,
    peer: SocketAddr,
    input: Option<Buf>,
    unread: Range<usize>,
    /// How far to read past what is asked for. It is short while messages are large.
    ahead: usize,
    /// The connection ended in a way that may have destroyed output.
    reset: bool,
    /// A send with no copy has failed, so none is tried again.
    must_copy: bool,
    /// See `AWAITED_BODY`.
    next_read: Duration,
    backlog: Backlog,
}

impl TcpConnection {
    /// Takes over a socket that is connecting for `token`, or that was accepted.
    pub(super) fn adopt(
        shared: &Rc<Shared>,
        fd: Arc<Fd>,
        peer: SocketAddr,
        token: Option<Token>,
    ) -> io::Result<Conn> {
        _ = sockopt::set_tcp_nodelay(&fd, true);
        if peer.ip().to_canonical().is_loopback() {
            // Nothing is lost or queued on the way, so pacing would only add delay.
            _ = sockopt::set_tcp_congestion(&fd, "reno");
            if shared.devices.settings.tcp.sndbuf.is_none() {
                _ = sockopt::set_socket_send_buffer_size(&fd, LOOPBACK_SEND_BUFFER);
            }
        }
        let dialed = token.is_some();
        let socket = Rc::new(Socket {
            fd,
            id: shared.next_id(),
            token: Cell::new(token),
            connected: Cell::new(!dialed),
            may_have_input: Cell::new(!dialed),
            may_fetch: Cell::new(INPUT_BUFFER),
            fetched: Cell::new(None),
            wants_room: Cell::new(dialed),
            failure: Cell::new(None),
            patience: Cell::new(None),
            watch: Cell::new(None),
        });
        shared
            .reactor
            .add(&socket.fd, Kind::Tcp, socket.id, socket.interest())?;
        shared
            .sockets
            .borrow_mut()
            .insert(socket.id, socket.clone());
        let shared = shared.clone();
        let mut connection = Self {
            shared,
            socket,
            peer,
            input: None,
            unread: 0..0,
            ahead: INPUT_BUFFER,
            reset: false,
            must_copy: false,
            next_read: Duration::ZERO,
            backlog: Backlog::default(),
        };
        if let Some(patience) = connection.shared.devices.settings.keepalive_interval {
            connection.set_patience(patience);
        }
        Ok(Conn::framed(connection))
    }

    #[inline]
    fn watch_output(&self) {
        if let (None, Some(patience)) = (self.socket.watch.get(), self.socket.patience.get()) {
            let now = clock::now();
            self.socket.watch.set(Some((now, now + patience / 8)));
            self.shared.watched.borrow_mut().insert(self.socket.id);
            self.shared.reactor.alarm(patience / 8);
        }
    }

    /// The socket has taken `sent` bytes of `total`.
    #[inline(always)]
    fn note_output(&self, sent: usize, total: usize) {
        let (shared, socket) = (&self.shared, &self.socket);
        if sent > 0 {
            socket.connected.set(true);
            shared.had_traffic.set(true);
            shared.busy.note_output();
            self.watch_output();
        }
        // After a failure too: the event that follows has the owner read it.
        if sent < total && !socket.wants_room.replace(true) {
            (shared.reactor).modify(&socket.fd, Kind::Tcp, socket.id, socket.interest());
        }
    }

    fn note_cost(&self, is_in_place: bool, start: Duration, sent: usize) {
        if sent >= TIMED_WRITE {
            (self.shared.trials).note(is_in_place, clock::now() - start, sent);
        }
    }

    /// Reads into `direct`, and past it into the input buffer, which must be empty. Returns how
    /// much went to `direct`.
    fn receive(&mut self, direct: Dst<'_>) -> Result<usize> {
        if let Some((buffer, received)) = self.socket.fetched.take() {
            self.take_input(buffer, 0, received)?;
            return Ok(self.copy_input(direct));
        }
        if !self.socket.may_have_input.get() {
            if !direct.is_empty() {
                self.socket.may_fetch.set(0);
            }
            return Ok(0);
        }
        if direct.len() >= AWAITED_BODY && clock::now() < self.next_read {
            return Ok(0);
        }
        let buffer = self.shared.input_buffer().ok_or(Error::NoMemory)?;
        if !direct.is_empty() {
            self.ahead = READ_AHEAD;
        }
        let parts = [direct, buffer.dst().take(self.ahead)];
        let received = socket::receive(&self.socket.fd, &parts[usize::from(direct.is_empty())..]);
        let missing = direct
            .len()
            .saturating_sub(*received.as_ref().unwrap_or(&0));
        if missing >= AWAITED_BODY {
            self.next_read =
                clock::now() + Duration::from_nanos(missing as u64 / BYTES_PER_NANOSECOND);
        }
        self.take_input(buffer, direct.len(), received)
    }

    /// Acts on a read of up to `direct` bytes to their destination, and the rest to `buffer`.
    #[inline(always)]
    fn take_input(
        &mut self,
        buffer: Buf,
        direct: usize,
        received: io::Result<usize>,
    ) -> Result<usize> {
        let count = *received.as_ref().unwrap_or(&0);
        let was_filled = count == direct + self.ahead;
        if was_filled && direct == 0 {
            self.ahead = INPUT_BUFFER;
        }
        self.socket
            .may_fetch
            .set(if count < direct { 0 } else { self.ahead });
        self.unread = 0..count.saturating_sub(direct);
        if self.unread.is_empty() {
            self.shared.spare_buffer.set(Some(buffer));
        } else {
            self.input = Some(buffer);
        }
        let socket = &self.socket;
        match received {
            Ok(0) => socket.fail(Error::ConnectionReset),
            Ok(_) => {
                socket.connected.set(true);
                socket
                    .may_have_input
                    .set(was_filled || socket.failure.get().is_some());
                self.shared.had_traffic.set(true);
                self.shared.busy.note_input(socket, count);
                return Ok(count.min(direct));
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                socket.may_have_input.set(false)
            }
            Err(error) => self.fail(error),
        }
        self.socket.failure.get().map_or(Ok(0), Err)
    }

    fn buffered(&self) -> Src<'_> {
        let input = self.input.as_ref().map_or(Src::EMPTY, Buf::src);
        input.take(self.unread.end).skip(self.unread.start)
    }

    fn copy_input(&mut self, into: Dst<'_>) -> usize {
        let count = into.copy_from(self.buffered());
        self.consume(count);
        count
    }

    fn fail(&mut self, error: io::Error) {
        log::debug!("TCP connection with {} failed: {error}", self.peer);
        self.reset = true;
        self.socket.fail(error.into());
    }
}

impl Connection for TcpConnection {
    fn kind(&self) -> Kind {
        Kind::Tcp
    }

    fn device(&self) -> Arc<str> {
        let local = self
            .socket_addresses()
            .map(|(local, _)| local.ip().to_canonical());
        let mut interfaces = self.shared.devices.all_interfaces.iter();
        let interface = interfaces.find(|it| Some(it.address) == local);
        interface.map_or("unknown", |it| &it.name).into()
    }

    fn bind(&mut self, token: Token) {
        self.socket.token.set(Some(token));
    }

    fn is_connected(&self) -> bool {
        self.socket.connected.get()
    }

    fn set_patience(&mut self, patience: Duration) {
        // Less than the kernel's least retransmission timeout would fail on one lost packet.
        let patience = patience.clamp(Duration::from_secs(1), Duration::from_secs(8 * 3600));
        self.socket.patience.set(Some(patience));
        // The kernel counts in seconds: silence, then probes, add up to the patience or 2 s.
        let seconds = patience.as_secs();
        let (probes, interval) = ((seconds / 2).clamp(1, 4), (seconds / 8).max(1));
        let idle = seconds
            .saturating_sub(probes * interval + seconds / 8)
            .max(1);
        let fd = &self.socket.fd;
        _ = sockopt::set_tcp_keepidle(fd, Duration::from_secs(idle));
        _ = sockopt::set_tcp_keepintvl(fd, Duration::from_secs(interval));
        _ = sockopt::set_tcp_keepcnt(fd, probes as u32);
        _ = sockopt::set_socket_keepalive(fd, true);
        if !self.is_connected() {
            self.socket.watch.set(None);
            self.watch_output();
        }
    }

    fn acknowledge(&mut self) {
        _ = sockopt::set_tcp_quickack(&self.socket.fd, true);
    }

    fn socket_addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        let local = rustix::net::getsockname(&self.socket.fd).ok()?;
        Some((local.try_into().ok()?, self.peer))
    }

    fn socket(&self) -> Option<Arc<Fd>> {
        Some(self.socket.fd.clone())
    }

    fn should_offer(&self, len: usize, _: Src<'_>, _: Haste) -> bool {
        len > EAGER_LIMIT
    }

    fn keeps_up(&self) -> bool {
        self.backlog.keeps_up
    }

    fn should_send_in_place(&self, len: usize) -> bool {
        let pays = |trip: Duration| trip.as_micros() * COPIED_PER_MICROSECOND <= len as u128;
        !self.must_copy
            && len > EAGER_LIMIT
            && socket::tcp_health(&self.socket.fd).is_ok_and(|it| pays(it.round_trip))
            && self.shared.trials.choose()
    }
}

impl Stream for TcpConnection {
    fn write(&mut self, parts: &[Src<'_>]) -> usize {
        if self.socket.failure.get().is_some() {
            return 0;
        }
        let total: usize = parts.iter().map(|part| part.len()).sum();
        let sent = if total <= JOIN_LIMIT {
            let mut space = [std::mem::MaybeUninit::uninit(); JOIN_LIMIT];
            let joined = Dst::from(&mut space[..]);
            parts
                .iter()
                .fold(joined, |rest, &part| rest.skip(rest.copy_from(part)));
            socket::send(&self.socket.fd, &[joined.as_src().take(total)])
        } else if total >= EAGER_LIMIT {
            let start = clock::now();
            let sent = socket::send(&self.socket.fd, parts);
            let taken = *sent.as_ref().unwrap_or(&0);
            self.note_cost(false, start, taken);
            let unsent = socket::unsent(&self.socket.fd).unwrap_or(total);
            self.backlog.note(total, unsent + total - taken);
            sent
        } else {
            socket::send(&self.socket.fd, parts)
        };
        let sent = sent.unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::WouldBlock {
                self.fail(error);
            }
            0
        });
        self.note_output(sent, total);
        sent
    }

    fn write_in_place(&mut self, parts: &[(Src<'_>, bool)]) -> usize {
        // Pages would be pinned only to be dropped again.
        if self.socket.wants_room.get() || self.socket.failure.get().is_some() {
            return 0;
        }
        let pipe = (!self.must_copy).then(|| self.shared.pipe.take().or_else(|| Pipe::new().ok()));
        let start = clock::now();
        let (sent, pipe) = match pipe.flatten() {
            Some(pipe) => pipe.send(&self.socket.fd, parts),
            None => (0, None),
        };
        if pipe.is_none() {
            self.must_copy = true;
            return sent + write_copies(self, parts, sent);
        }
        self.shared.pipe.set(pipe);
        self.note_cost(true, start, sent);
        self.note_output(sent, parts.iter().map(|it| it.0.len()).sum());
        sent
    }

    fn undelivered(&self) -> usize {
        match socket::unacknowledged(&self.socket.fd) {
            Ok(bytes) if !self.reset => bytes,
            _ => usize::MAX,
        }
    }

    fn peek(&mut self) -> Result<Src<'_>> {
        if self.unread.is_empty() {
            self.receive(Dst::EMPTY)?;
        }
        Ok(self.buffered())
    }

    fn consume(&mut self, count: usize) {
        self.unread.start += count;
        if self.unread.is_empty() && self.input.is_some() {
            self.shared.spare_buffer.set(self.input.take());
        }
    }

    fn read(&mut self, into: Dst<'_>) -> Result<usize> {
        // The next body is likely to be long too, even if all of this one is in the buffer.
        if into.len() >= LONG_BODY {
            self.ahead = READ_AHEAD;
            self.socket.may_fetch.update(|it| it.min(READ_AHEAD));
        }
        if self.unread.is_empty() && into.len() >= READ_AHEAD {
            return self.receive(into);
        }
        self.peek()?;
        Ok(self.copy_input(into))
    }
}

impl Drop for TcpConnection {
    fn drop(&mut self) {
        let Self { shared, socket, .. } = self;
        shared.reactor.remove(&socket.fd);
        shared.sockets.borrow_mut().remove(&socket.id);
        shared.watched.borrow_mut().remove(&socket.id);
        shared.busy.forget(socket);
        // Closing with unread input would reset the connection and destroy output still in flight.
        socket::discard_input(&socket.fd);
    }
}

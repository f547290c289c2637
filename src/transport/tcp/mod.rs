//! TCP over IPv4 and IPv6: listening, dialing, and noticing a silent peer.

mod backlog;
mod busy;
mod connection;
mod listen;
mod port;
mod route;
mod socket;

use std::cell::{Cell, RefCell};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::net::{AddressFamily, sockopt};

use self::busy::Busy;
use self::connection::TcpConnection;
use self::route::Source;
pub(super) use self::route::Target;
use self::socket::Socket;
use super::pacing::Sockets;
use super::reactor::{self, Events, Reactor};
use super::trials::Trials;
use super::{Address, Conn, Devices, Kind, Notice, Path, Port, Token, Transport};
use crate::error::{Error, Result};
use crate::sys::fd::Fd;
use crate::sys::heap::Buf;
use crate::sys::interfaces::Interface;
use crate::sys::socket::{defer_accept, receive, stream};
use crate::sys::splice::Pipe;

const INPUT_BUFFER: usize = 64 << 10;
/// For so long, a connection that sends nothing takes none of our descriptors.
const SILENT_WAIT: Duration = Duration::from_secs(3);
const MAX_SUSPECTS: usize = 4096;

pub struct Tcp {
    shared: Rc<Shared>,
    listeners: FxHashMap<u32, Listener>,
    ports: Vec<Port>,
    /// The networks whose last dial lost to another path. See `route::network`.
    suspects: FxHashSet<(usize, u128)>,
}

struct Listener {
    socket: Fd,
    /// `None` for the worker's own ports.
    token: Option<Token>,
    muted: bool,
}

/// What the transport and its connections both use.
struct Shared {
    reactor: Rc<Reactor>,
    devices: Arc<Devices>,
    last_id: Cell<u32>,
    sockets: RefCell<FxHashMap<u32, Rc<Socket>>>,
    /// Sockets that may have unacknowledged output. The kernel's keepalive covers the others.
    watched: RefCell<FxHashSet<u32>>,
    busy: Busy,
    had_traffic: Cell<bool>,
    /// A connection holds an input buffer only while it has unread input.
    spare_buffer: Cell<Option<Buf>>,
    /// For sends with no copy. It is made for the first.
    pipe: Cell<Option<Pipe>>,
    /// Whether long messages leave with a copy, or from the program's own pages. Pinning a page costs
    /// more than copying it where the copy stays in a cache, and less elsewhere.
    trials: Trials<512>,
}

impl Shared {
    fn next_id(&self) -> u32 {
        self.last_id.set(self.last_id.get().wrapping_add(1));
        self.last_id.get()
    }

    #[inline(always)]
    fn input_buffer(&self) -> Option<Buf> {
        self.spare_buffer.take().or_else(|| Buf::new(INPUT_BUFFER))
    }

    /// Reads a socket that no event has named, and announces it unless it has nothing.
    ///
    /// Returns from a system call are mispredicted at every level, so polling makes this one itself
    /// instead of leaving it to the connection, many calls down.
    #[inline(always)]
    fn fetch(&self, socket: &Socket, notices: &mut Vec<Notice>) {
        let mut fetched = socket.fetched.take();
        let is_plain =
            socket.may_fetch.get() > 0 && !socket.may_have_input.get() && !socket.wants_room.get();
        if is_plain
            && fetched.is_none()
            && let Some(buffer) = self.input_buffer()
        {
            match receive(&socket.fd, &[buffer.dst().take(socket.may_fetch.get())]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    return self.spare_buffer.set(Some(buffer));
                }
                received => fetched = Some((buffer, received)),
            }
        }
        socket.fetched.set(fetched);
        socket.announce(Events::IN, notices);
    }
}

impl Tcp {
    /// Listens on every allowed interface.
    pub fn open(reactor: &Rc<Reactor>, devices: &Arc<Devices>) -> Result<Self> {
        let shared = Rc::new(Shared {
            reactor: reactor.clone(),
            devices: devices.clone(),
            last_id: Cell::new(0),
            pipe: Cell::new(None),
            trials: Default::default(),
            sockets: RefCell::default(),
            watched: RefCell::default(),
            busy: Busy::default(),
            had_traffic: Cell::new(false),
            spare_buffer: Cell::new(None),
        });
        let mut tcp = Self {
            shared,
            listeners: FxHashMap::default(),
            ports: Vec::new(),
            suspects: FxHashSet::default(),
        };
        tcp.ports = port::pack(&tcp.listen_for_peers(devices)?);
        Ok(tcp)
    }

    fn new_socket(&self, address: SocketAddr) -> io::Result<Fd> {
        let family = if address.is_ipv6() {
            AddressFamily::INET6
        } else {
            AddressFamily::INET
        };
        let socket = stream(family)?;
        let settings = &self.shared.devices.settings.tcp;
        if let Some(size) = settings.sndbuf {
            sockopt::set_socket_send_buffer_size(&socket, size.min(i32::MAX as usize))?;
        }
        if let Some(size) = settings.rcvbuf {
            sockopt::set_socket_recv_buffer_size(&socket, size.min(i32::MAX as usize))?;
        }
        Ok(socket)
    }

    fn bind(&mut self, address: SocketAddr, token: Option<Token>) -> io::Result<SocketAddr> {
        let socket = self.new_socket(address)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        if token.is_none() && address.is_ipv6() {
            sockopt::set_ipv6_v6only(&socket, false)?;
        }
        rustix::net::bind(&socket, &address)?;
        defer_accept(&socket, SILENT_WAIT);
        rustix::net::listen(&socket, i32::MAX)?;
        let address = rustix::net::getsockname(&socket)?.try_into()?;
        let id = self.shared.next_id();
        self.shared
            .reactor
            .add(&socket, Kind::Tcp, id, Events::IN)?;
        self.listeners.insert(
            id,
            Listener {
                socket,
                token,
                muted: false,
            },
        );
        Ok(address)
    }

    pub fn listen(&mut self, address: SocketAddr, token: Token) -> Result<SocketAddr> {
        self.bind(address, Some(token)).map_err(|error| {
            log::error!("cannot listen on {address}: {error}");
            error.into()
        })
    }

    pub fn stop_listening(&mut self, token: Token) {
        for (_, listener) in self.listeners.extract_if(|_, it| it.token == Some(token)) {
            self.shared.reactor.remove(&listener.socket);
        }
    }

    pub fn connect(
        &mut self,
        to: SocketAddr,
        from: Option<SocketAddr>,
        token: Token,
    ) -> Result<Conn> {
        self.connect_through(None, to, from, token)
    }

    fn connect_through(
        &mut self,
        device: Option<&Interface>,
        mut to: SocketAddr,
        from: Option<SocketAddr>,
        token: Token,
    ) -> Result<Conn> {
        let mut connect = || {
            let socket = self.new_socket(to)?;
            match (device, &mut to) {
                (Some(device), SocketAddr::V6(to)) => to.set_scope_id(device.index()?),
                // If that is not allowed, the routes may still choose well.
                (Some(device), _) => _ = device.confine(&socket),
                (None, _) => {}
            }
            if let Some(from) = from {
                sockopt::set_socket_reuseaddr(&socket, from.port() != 0)?;
                rustix::net::bind(&socket, &from)?;
            }
            match rustix::net::connect(&socket, &to) {
                Ok(()) | Err(rustix::io::Errno::INPROGRESS) => {}
                Err(error) => return Err(error.into()),
            }
            TcpConnection::adopt(&self.shared, socket.into(), to, Some(token))
        };
        connect().map_err(|error: io::Error| {
            log::debug!("cannot connect to {to}: {error}");
            match Error::from(error) {
                // A link-local address is not usable until it has been found to be unique.
                Error::InvalidAddr if device.is_some() => Error::Unreachable,
                // For `connect`, "address not available" means that no local port is free.
                Error::InvalidAddr if from.is_none_or(|from| from.port() == 0) => {
                    Error::ExceedsLimit
                }
                error => error,
            }
        })
    }

    pub(super) fn is_suspect(&self, path: &Path) -> bool {
        route::network(&self.shared.devices, path).is_some_and(|it| self.suspects.contains(&it))
    }

    pub(super) fn note_race(&mut self, winner: &Path, losers: &[Path]) {
        let network = |path| route::network(&self.shared.devices, path);
        if self.suspects.len() >= MAX_SUSPECTS {
            self.suspects.clear();
        }
        if let Some(network) = network(winner) {
            self.suspects.remove(&network);
        }
        self.suspects.extend(losers.iter().filter_map(network));
    }

    pub fn adopt(&self, socket: Arc<Fd>, peer: SocketAddr) -> Result<Conn> {
        Ok(TcpConnection::adopt(&self.shared, socket, peer, None)?)
    }

    /// Follows each look at the epoll set. With `leads`, sockets are where the traffic is.
    pub(super) fn review(&self, leads: bool, notices: &mut Vec<Notice>) -> Sockets {
        let Shared {
            busy,
            reactor,
            sockets,
            ..
        } = &*self.shared;
        if let Some(socket) = busy.review(reactor, leads && !reactor.may_sleep()) {
            self.shared.fetch(&socket, notices);
        }
        match busy.socket() {
            Some(_) => Sockets::OneBusy,
            None if sockets.borrow().is_empty() => Sockets::None,
            None => Sockets::Several,
        }
    }

    /// Whether any bytes have moved since the last call.
    #[inline]
    pub(super) fn take_traffic(&self) -> bool {
        self.shared.had_traffic.take()
    }

    #[inline(always)]
    pub(super) fn read_busy(&self, notices: &mut Vec<Notice>) {
        if let Some(socket) = self.shared.busy.socket() {
            self.shared.fetch(&socket, notices);
        }
    }
}

impl Transport for Tcp {
    fn ports(&self) -> Vec<Port> {
        self.ports.clone()
    }

    fn paths(&self, own: &Address, peer: &Address, paths: &mut Vec<Path>) {
        paths.extend(route::paths(
            &self.shared.devices,
            own.host == peer.host,
            peer,
        ));
    }

    fn dial(&mut self, path: &Path, token: Token) -> Result<Conn> {
        let devices = self.shared.devices.clone();
        let to = Target::of(path).ok_or(Error::InvalidAddr)?;
        let (device, from) = match route::source(&devices, path, &to).ok_or(Error::InvalidAddr)? {
            Source::Any => (None, None),
            Source::Address(ip) => (None, Some((ip, 0).into())),
            Source::Device(device) => (Some(device), None),
        };
        let conn = self.connect_through(device, to.address, from, token);
        let conn = conn.map_err(|error| match error {
            // A route forbids the address, or the interface has gone.
            Error::Io | Error::InvalidParam => Error::Unreachable,
            error => error,
        })?;
        // This host may have gained the peer's address since its own were listed.
        let is_circular = |(from, to): (SocketAddr, SocketAddr)| from.ip() == to.ip();
        match !to.is_same_host && conn.socket_addresses().is_some_and(is_circular) {
            true => Err(Error::Unreachable),
            false => Ok(conn),
        }
    }

    fn on_ready(&mut self, id: u32, events: Events, notices: &mut Vec<Notice>) {
        let shared = &self.shared;
        if let Some(socket) = shared.sockets.borrow().get(&id) {
            return socket.on_ready(&shared.reactor, events, notices);
        }
        let Some(Listener {
            socket,
            token,
            muted,
        }) = self.listeners.get_mut(&id)
        else {
            return;
        };
        *muted = !reactor::accept_all(&shared.reactor, socket, Kind::Tcp, id, |socket| {
            // A socket that was reset has no peer any more, but may still hold its input.
            let peer = rustix::net::getpeername(&socket).ok().flatten();
            let peer = peer
                .and_then(|it| it.try_into().ok())
                .unwrap_or(([0; 4], 0).into());
            match TcpConnection::adopt(shared, socket.into(), peer, None) {
                Ok(conn) => notices.push(Notice::Accepted(conn, *token)),
                Err(error) => log::warn!("dropping a connection from {peer}: {error}"),
            }
        });
    }

    fn on_alarm(&mut self, now: Duration, notices: &mut Vec<Notice>) {
        let shared = &self.shared;
        for (&id, listener) in &mut self.listeners {
            if std::mem::take(&mut listener.muted) {
                reactor::resume_accepting(&shared.reactor, &listener.socket, Kind::Tcp, id);
            }
        }
        let sockets = shared.sockets.borrow();
        shared
            .watched
            .borrow_mut()
            .retain(|id| sockets[id].check(&shared.reactor, now, notices));
    }
}

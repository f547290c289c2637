//! Two workers' transports and a connection between them, driven from one thread.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use crate::error::Result;
use crate::settings::{DeviceFilter, IbSettings, Settings, Transports};
use crate::sys::span::{Dst, Src};
use crate::transport::{Access, Conn, Devices, Host, Kind, Network, Notice, Outcome, Step, Token};

/// Long enough for an emulated machine. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// A seeded generator.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    /// From 1 to `2^bits`, with every order of magnitude as likely.
    pub fn size(&mut self, bits: usize) -> usize {
        let bits = self.below(bits + 1);
        1 + self.below(1 << bits)
    }
}

/// Bytes that repeat only at a distance that no buffer has.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut random = Random(seed);
    let period: Vec<_> = (0..len.min(10007))
        .map(|_| random.below(256) as u8)
        .collect();
    let mut bytes = period.repeat(len / 10007 + 1);
    bytes.truncate(len);
    bytes
}

/// For a buffer that outlives the connections that it is lent to.
pub fn lend(bytes: &mut [u8]) -> Dst<'static> {
    // SAFETY: each test keeps the buffer until its operations have ended.
    unsafe { Dst::from_raw(bytes.as_mut_ptr(), bytes.len()) }
}

thread_local! {
    /// How this test's verbs connections differ from the usual.
    pub static VERBS_VARIANT: Cell<fn(&mut IbSettings)> = Cell::new(|_| {});
}

pub fn settings(kind: Kind, devices: &str) -> Settings {
    let is = |it| kind == it;
    let transports = Transports {
        cuda_copy: false,
        cuda_ipc: false,
        loopback: is(Kind::Loopback),
        posix: is(Kind::Shm),
        sysv: false,
        cma: is(Kind::Shm),
        tcp: is(Kind::Tcp),
        verbs: is(Kind::Verbs),
    };
    let mut settings = Settings {
        transports,
        net_devices: DeviceFilter::parse(devices),
        ..Settings::default()
    };
    VERBS_VARIANT.get()(&mut settings.ib);
    settings
}

/// Calls `is_done` until it is true.
#[track_caller]
pub fn until(what: &str, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::yield_now();
    }
}

/// A worker, and the notices that no test has asked for yet.
pub struct Node {
    pub ready: Vec<Token>,
    pub accepted: Vec<Conn>,
    pub host: Host,
    pub devices: Arc<Devices>,
}

impl Node {
    pub fn new(settings: Settings) -> Self {
        Self::open(settings, true)
    }

    pub fn open(settings: Settings, sleeps: bool) -> Self {
        Self::on(Arc::new(Devices::discover(settings).unwrap()), sleeps)
    }

    /// Another worker of a context.
    pub fn beside(devices: Arc<Devices>) -> Self {
        Self::on(devices, true)
    }

    fn on(devices: Arc<Devices>, sleeps: bool) -> Self {
        Self {
            ready: Vec::new(),
            accepted: Vec::new(),
            host: Host::open(&devices, sleeps).unwrap(),
            devices,
        }
    }

    /// False if there was no notice.
    fn gather(&mut self, ask: fn(&mut Host, &mut Vec<Notice>)) -> bool {
        let mut notices = Vec::new();
        ask(&mut self.host, &mut notices);
        let any = !notices.is_empty();
        for notice in notices {
            match notice {
                Notice::Ready(token) if !self.ready.contains(&token) => self.ready.push(token),
                Notice::Accepted(conn, _) => self.accepted.push(conn),
                _ => {}
            }
        }
        any
    }

    pub fn poll(&mut self) {
        self.gather(Host::poll_all);
    }

    /// Polls as a program's progress calls do.
    pub fn spin(&mut self, calls: usize) {
        (0..calls).for_each(|_| _ = self.gather(Host::poll));
    }

    /// Whether it is safe to sleep.
    pub fn arm(&mut self) -> bool {
        !self.gather(Host::arm)
    }

    pub fn wakes_within(&self, time: Duration) -> bool {
        let mut fds = [PollFd::new(self.host.reactor(), PollFlags::IN)];
        rustix::event::poll(&mut fds, Some(&time.try_into().unwrap())) == Ok(1)
    }

    /// Polls, and says whether `token` has had a notice since this was last asked.
    pub fn noticed(&mut self, token: Token) -> bool {
        self.poll();
        self.ready.extract_if(.., |it| *it == token).count() > 0
    }

    /// Waits, asleep whenever it may be, for a notice for `token`.
    #[track_caller]
    pub fn sleep_until_noticed(&mut self, token: Token) {
        until("a notice", || {
            assert!(
                self.ready.contains(&token) || !self.arm() || self.wakes_within(PATIENCE),
                "no wakeup"
            );
            self.noticed(token)
        });
    }
}

/// The two ends, which are also their tokens.
pub const DIALER: usize = 0;
pub const ACCEPTOR: usize = 1;

pub struct Rig {
    pub conns: [Option<Conn>; 2],
    /// A worker that dials itself is the only one.
    pub nodes: Vec<Node>,
}

impl Rig {
    /// Dialed, with no call made on the acceptor's side.
    pub fn dial(kind: Kind) -> Self {
        let devices = match kind {
            Kind::Loopback => &["lo"][..],
            Kind::Verbs => &["rxe0:1", "rxe1:1"],
            _ => &["lo", "lo"],
        };
        Self::between(
            devices
                .iter()
                .map(|it| Node::new(settings(kind, it)))
                .collect(),
        )
    }

    pub fn between(nodes: Vec<Node>) -> Self {
        let mut rig = Self {
            conns: [None, None],
            nodes,
        };
        rig.conns[DIALER] = Some(rig.dial_again(DIALER as Token));
        rig
    }

    pub fn dial_again(&mut self, token: Token) -> Conn {
        let address = self.node(ACCEPTOR).host.address().clone();
        let host = &mut self.node(DIALER).host;
        host.dial(&host.paths(&address)[0], token).unwrap()
    }

    pub fn accept(&mut self, token: Token) -> Conn {
        let node = self.node(ACCEPTOR);
        until("a connection", || {
            node.poll();
            !node.accepted.is_empty()
        });
        let mut conn = node.accepted.remove(0);
        conn.bind(token);
        node.ready.push(token);
        conn
    }

    /// After a byte each way.
    pub fn connected(mut self) -> Self {
        self.send(DIALER, b"?");
        self.conns[ACCEPTOR] = Some(self.accept(ACCEPTOR as Token));
        assert_eq!(self.receive(ACCEPTOR, 1), b"?");
        self.send(ACCEPTOR, b"!");
        assert_eq!(self.receive(DIALER, 1), b"!");
        self
    }

    pub fn node(&mut self, end: usize) -> &mut Node {
        let last = self.nodes.len() - 1;
        &mut self.nodes[end.min(last)]
    }

    pub fn conn(&mut self, end: usize) -> &mut Conn {
        self.conns[end].as_mut().unwrap()
    }

    pub fn noticed(&mut self, end: usize) -> bool {
        self.node(end).noticed(end as Token)
    }

    /// Writes all of `bytes`, trying again only after a notice.
    #[track_caller]
    pub fn send(&mut self, end: usize, mut bytes: &[u8]) {
        loop {
            bytes = &bytes[self.conn(end).write(&[bytes.into()])..];
            if bytes.is_empty() {
                return;
            }
            until("room", || self.noticed(end));
        }
    }

    /// Appends all the input that there is now.
    pub fn drain(&mut self, end: usize, into: &mut Vec<u8>) -> Result {
        drain(self.conn(end), into)
    }

    /// Reads at least `len` bytes, and only after notices.
    #[track_caller]
    pub fn receive(&mut self, end: usize, len: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        until("input", || {
            if self.noticed(end) {
                self.drain(end, &mut bytes).unwrap();
            }
            bytes.len() >= len
        });
        bytes
    }

    /// How an operation ended that began with `step`; `None` if it was refused. The other end
    /// makes no call.
    #[track_caller]
    pub fn outcome(&mut self, end: usize, ticket: u64, step: Step) -> Option<Outcome> {
        let mut finished = None;
        match step {
            Step::Done => return Some(Ok(0)),
            Step::Refused => return None,
            Step::Busy => panic!("busy"),
            Step::Started => until("the operation", || {
                finished = self
                    .noticed(end)
                    .then(|| self.conn(end).finished())
                    .flatten();
                finished.is_some()
            }),
        }
        assert_eq!(finished?.0, ticket);
        Some(finished?.1)
    }

    #[track_caller]
    pub fn access(&mut self, end: usize, access: &Access<'_>) -> Option<Outcome> {
        loop {
            if !self.conn(end).reaches(access) {
                return None;
            }
            match self.conn(end).access(7, access) {
                Step::Busy => until("room", || self.noticed(end)),
                step => return self.outcome(end, 7, step),
            }
        }
    }
}

pub fn drain(conn: &mut Conn, into: &mut Vec<u8>) -> Result {
    loop {
        let piece: Src<'_> = conn.peek()?;
        let len = piece.len();
        if len == 0 {
            return Ok(());
        }
        piece.append_to(into);
        conn.consume(len);
    }
}

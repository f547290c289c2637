//! The streams of `ud_verbs`, over a wire that loses, repeats and reorders datagrams.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rucx::error::{Error, Result};
use rucx::sys::span::Src;
use rucx::transport::verbs::Id;
use rucx::transport::verbs::ud::protocol::Streams;
use rucx::transport::{
    Address, Conn, Connection, Haste, Kind, Network, Notice, Path, Port, Stream, Token,
};

use crate::meter::metered;

/// Of a hundred datagrams, how many are lost, and as many repeated.
const FAULTS: u8 = 3;
const SEGMENT: u16 = 1000;

pub struct Host {
    streams: Streams<usize>,
    /// Each connection's token, and whether its other end has gone.
    ends: HashMap<Id, (Option<Token>, bool)>,
    accepted: Vec<(Id, usize)>,
    ended: Vec<Id>,
    alarm: Option<Duration>,
}

#[derive(Default)]
pub struct Wire {
    now: Duration,
    hosts: HashMap<usize, Host>,
    /// What wakes a host, and when. That may be a datagram.
    due: BinaryHeap<Reverse<(Duration, usize, Vec<u8>)>>,
    random: Option<fastrand::Rng>,
    /// How many datagrams were lost or repeated.
    pub faults: usize,
}

pub type Shared = Rc<RefCell<Wire>>;

impl Wire {
    fn random(&mut self) -> &mut fastrand::Rng {
        self.random
            .get_or_insert_with(|| fastrand::Rng::with_seed(1))
    }

    fn host(&mut self, host: usize) -> &mut Host {
        self.hosts.get_mut(&host).expect("it lives")
    }

    fn wake(&mut self, host: usize, at: Duration, datagram: &[u8]) {
        metered(false, || {
            self.due.push(Reverse((at, host, datagram.into())))
        });
    }

    /// Sends what a host has to send.
    pub fn transmit(&mut self, host: usize) {
        let mut sent = Vec::new();
        let streams = &mut self.host(host).streams;
        while streams.poll_transmit(|&to, header, body| sent.push((to, [header, body].concat()))) {}
        if let Some(timer) = streams.next_timer().filter(|_| !sent.is_empty()) {
            self.wake(host, timer, &[]);
        }
        for (to, datagram) in sent {
            let fate = self.random().u8(..100);
            let copies = usize::from(fate >= FAULTS) + usize::from(fate >= 100 - FAULTS);
            self.faults += usize::from(copies != 1);
            for _ in 0..copies {
                let delay = Duration::from_micros(self.random().u64(1..500));
                self.wake(to, self.now + delay, &datagram);
            }
        }
    }

    /// Moves on to the next arrival or timer, and returns its host.
    pub fn step(&mut self, hub: usize) -> Option<usize> {
        loop {
            let Reverse((now, number, datagram)) = self.due.pop()?;
            self.now = self.now.max(now);
            let (now, Some(host)) = (self.now, self.hosts.get_mut(&number)) else {
                continue;
            };
            let before = host.streams.next_timer();
            metered(number == hub, || {
                host.streams.handle_datagram(datagram[..].into(), now);
                host.streams.handle_timers(now);
            });
            if let Some(timer) = host.streams.next_timer().filter(|&it| Some(it) != before) {
                self.wake(number, timer, &[]);
            }
            return Some(number);
        }
    }
}

pub struct Datagrams {
    wire: Shared,
    host: usize,
    address: Address,
}

impl Datagrams {
    pub fn new(wire: &Shared, host: usize) -> Self {
        let state = Host {
            streams: Streams::new(Duration::from_secs(30)),
            ends: HashMap::new(),
            accepted: Vec::new(),
            ended: Vec::new(),
            alarm: None,
        };
        metered(false, || wire.borrow_mut().hosts.insert(host, state));
        // As long as the address of a host with one device and one interface.
        let port = |kind| Port {
            kind,
            bytes: [0; 32].into_iter().collect(),
        };
        let address = Address {
            uid: host as u64 + 1,
            secret: 1,
            host: host as u64,
            ports: [Kind::Verbs, Kind::Tcp].map(port).into(),
            ..Address::default()
        };
        let wire = wire.clone();
        Self {
            wire,
            host,
            address,
        }
    }

    fn connection(&self, wire: &mut Wire, id: Id, peer: usize, token: Option<Token>) -> Conn {
        wire.host(self.host).ends.entry(id).or_default().0 = token;
        Conn::framed(End {
            wire: self.wire.clone(),
            hosts: [self.host, peer],
            id,
            segment: Vec::new(),
            offset: 0,
        })
    }
}

impl Drop for Datagrams {
    fn drop(&mut self) {
        self.wire.borrow_mut().hosts.remove(&self.host);
    }
}

impl Network for Datagrams {
    fn address(&self) -> &Address {
        &self.address
    }

    fn paths(&self, peer: &Address) -> Vec<Path> {
        vec![Path {
            device: "device".into(),
            local: peer.host as usize,
            remote: peer.ports[0].clone(),
            bandwidth: 100_000,
        }]
    }

    /// Both ends have their stream at once.
    fn dial(&mut self, path: &Path, token: Token) -> Result<Conn> {
        let (wire, peer) = (&mut *self.wire.borrow_mut(), path.local);
        let id = Id(wire.random().u64(..) & !1);
        wire.host(self.host).streams.add(id, peer, SEGMENT, false);
        let other = wire.host(peer);
        metered(peer == crate::HUB, || {
            other.streams.add(id.other(), self.host, SEGMENT, false);
            other.accepted.push((id.other(), self.host));
        });
        wire.wake(peer, wire.now, &[]);
        Ok(self.connection(wire, id, peer, Some(token)))
    }

    fn dial_listener(&mut self, _: SocketAddr, _: Option<SocketAddr>, _: Token) -> Result<Conn> {
        Err(Error::Unsupported)
    }

    fn listen(&mut self, _: SocketAddr, _: Token) -> Result<SocketAddr> {
        Err(Error::Unsupported)
    }

    fn stop_listening(&mut self, _: Token) {}

    fn poll(&mut self, notices: &mut Vec<Notice>) {
        let wire = &mut *self.wire.borrow_mut();
        for (id, peer) in std::mem::take(&mut wire.host(self.host).accepted) {
            notices.push(Notice::Accepted(
                self.connection(wire, id, peer, None),
                None,
            ));
        }
        let (now, host) = (wire.now, wire.host(self.host));
        let ready = host
            .streams
            .take_ready()
            .into_iter()
            .chain(host.ended.drain(..));
        notices.extend(ready.filter_map(|id| host.ends.get(&id)?.0.map(Notice::Ready)));
        notices.extend(host.alarm.take_if(|it| *it <= now).map(|_| Notice::Alarm));
    }

    fn poll_all(&mut self, notices: &mut Vec<Notice>) {
        self.poll(notices);
    }

    fn now(&self) -> Duration {
        self.wire.borrow().now
    }

    fn alarm(&mut self, delay: Duration) {
        let wire = &mut *self.wire.borrow_mut();
        let due = wire.now + delay;
        if wire.host(self.host).alarm.is_none_or(|it| due < it) {
            wire.host(self.host).alarm = Some(due);
            wire.wake(self.host, due, &[]);
        }
    }

    fn nonce(&mut self) -> u64 {
        self.wire.borrow_mut().random().u64(1..)
    }
}

struct End {
    wire: Shared,
    /// Ours, and the peer's.
    hosts: [usize; 2],
    id: Id,
    segment: Vec<u8>,
    offset: usize,
}

impl Connection for End {
    fn kind(&self) -> Kind {
        Kind::Verbs
    }

    fn device(&self) -> Arc<str> {
        "device".into()
    }

    fn bind(&mut self, token: Token) {
        let mut wire = self.wire.borrow_mut();
        wire.host(self.hosts[0]).ends.entry(self.id).or_default().0 = Some(token);
    }

    fn should_offer(&self, _: usize, _: Src<'_>, _: Haste) -> bool {
        false
    }
}

impl Stream for End {
    fn write(&mut self, parts: &[Src<'_>]) -> usize {
        let wire = &mut *self.wire.borrow_mut();
        let now = wire.now;
        wire.host(self.hosts[0])
            .streams
            .write(self.id, parts, SEGMENT.into(), now)
    }

    fn undelivered(&self) -> usize {
        let mut wire = self.wire.borrow_mut();
        usize::MAX * usize::from(!wire.host(self.hosts[0]).streams.is_delivered(self.id))
    }

    fn peek(&mut self) -> Result<Src<'_>> {
        if self.offset == self.segment.len() {
            let mut wire = self.wire.borrow_mut();
            let host = wire.host(self.hosts[0]);
            let segment = host.streams.read(self.id).expect("no peer is silent");
            if segment.is_none() && host.ends[&self.id].1 {
                return Err(Error::ConnectionReset);
            }
            (self.segment, self.offset) = (segment.map_or(Vec::new(), |it| it.bytes), 0);
        }
        Ok(self.segment[self.offset..].into())
    }

    fn consume(&mut self, count: usize) {
        self.offset += count;
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let wire = &mut *self.wire.borrow_mut();
        let own = wire.host(self.hosts[0]);
        own.streams.remove(self.id);
        own.ends.remove(&self.id);
        let (id, now) = (self.id.other(), wire.now);
        if let Some(peer) = wire.hosts.get_mut(&self.hosts[1])
            && let Some(end) = peer.ends.get_mut(&id)
        {
            end.1 = true;
            peer.streams.halt(id);
            peer.ended.push(id);
            wire.wake(self.hosts[1], now, &[]);
        }
    }
}

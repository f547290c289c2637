//! The control thread's loop: orders, the events of every port, and the messages that it repeats.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags};

use super::calls::{Call, Calls, FIRST_REPEAT, LAST_REPEAT, SHORT_PATIENCE, Stage, Unanswered};
use super::control::Order;
use super::message::{Body, Id, Message};
use super::port::RdmaPort;
use super::resolver::{Neighbour, Resolver, Task};
use super::socket::Socket;
use super::station::{self, Mailbox, News, Station};
use super::ud::Ud;
use crate::error::Error;
use crate::sys::clock;
use crate::sys::fd::Fd;
use crate::sys::verbs::{Destination, Event};

/// How often peers on this host are checked for life.
const PULSE: Duration = Duration::from_millis(200);
/// For how long a peer that has had a path fail gets little patience on the next.
const SUSPICION: Duration = Duration::from_secs(60);

/// A worker's datagram queue pair, which this thread drives while the worker does not.
pub struct Tended {
    pub ud: Arc<Ud>,
    pub station: Weak<Station>,
    pub owner: u64,
    pub due: Option<Duration>,
}

pub struct Exchange {
    orders: Arc<Mailbox<Order>>,
    pub(super) ports: Vec<Arc<RdmaPort>>,
    /// None for a port that would not open, or whose device is gone.
    sockets: Vec<Option<Socket>>,
    pub(super) tag: u32,
    pub(super) stations: FxHashMap<u64, Weak<Station>>,
    pub(super) calls: Calls,
    pub(super) resolver: Resolver,
    pub(super) tended: Vec<Tended>,
    /// By uid, with when the suspicion ends.
    suspects: FxHashMap<u64, Duration>,
    pulse: Fd,
}

pub fn tell(station: &Weak<Station>, id: Id, news: News) {
    if let Some(station) = station.upgrade() {
        station.mailbox.post((id, news));
    }
}

impl Exchange {
    pub fn new(
        orders: &Arc<Mailbox<Order>>,
        ports: &[Arc<RdmaPort>],
        sockets: Vec<Option<Socket>>,
        tag: u32,
    ) -> io::Result<Self> {
        Ok(Self {
            orders: orders.clone(),
            ports: ports.into(),
            sockets,
            tag,
            stations: FxHashMap::default(),
            calls: Calls::default(),
            resolver: Resolver::new(orders),
            tended: Vec::new(),
            suspects: FxHashMap::default(),
            pulse: station::pulse_socket()?,
        })
    }

    pub fn run(mut self) {
        let mut is_stopped = false;
        while !is_stopped {
            let due = self.tended.iter().flat_map(|it| it.due);
            let due = due.chain(self.calls.next_due()).min();
            self.wait(due.map(|due| due.saturating_sub(clock::now())));
            // Messages first: a worker gives its order before any peer can know of it.
            let messages = self.receive();
            self.read_events();
            for order in self.orders.take() {
                is_stopped |= matches!(order, Order::Stop);
                self.obey(order);
            }
            for (port, message) in messages {
                self.handle(port, message);
            }
            // Calls that are nearly due are taken along, so that they share their wakeups.
            let now = clock::now();
            while let Some(id) = self.calls.poll_due(now + FIRST_REPEAT / 2) {
                self.attend(id, now);
            }
            for it in &mut self.tended {
                it.due = it.ud.tend(|| tell(&it.station, Id(0), News::Datagrams));
            }
        }
        self.linger();
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Serve(station) => {
                let uid = station.upgrade().map(|it| it.identity.uid);
                self.stations.extend(uid.map(|uid| (uid, station)));
            }
            Order::Dial(dial) => self.dial(dial),
            Order::Promote(station, session, id) => {
                if let Err(error) = self.promote(session, id) {
                    tell(&station, id, News::Ended(error));
                }
            }
            Order::Widen(station, id) => match self.calls.get(id).map(|it| &it.stage) {
                Some(Stage::Open) => self.repeat(id, Body::Widen, Duration::MAX),
                _ => tell(&station, id, News::Widened(0)),
            },
            Order::Resolved(neighbour, handle) => {
                let (result, tasks) = self.resolver.handle_result(neighbour, handle);
                let result = result.map_err(|it| self.unreachable(neighbour, &it));
                for task in tasks {
                    match (task, result) {
                        (Task::Dial(dial), Ok(())) => self.dial(dial),
                        (Task::Dial(it), Err(error)) => {
                            tell(&it.station, it.id, News::Ended(error))
                        }
                        (Task::Answer(message), Ok(())) => self.handle(neighbour.port, message),
                        (Task::Answer(_), Err(_)) => {}
                    }
                }
            }
            Order::Close(id, is_broken) => self.close(id, is_broken),
            Order::Retire(uid) => {
                self.stations.remove(&uid);
                self.tended.retain(|it| it.owner != uid);
                for id in self.calls.ids(|it| it.owner == uid) {
                    self.close(id, false);
                }
            }
            Order::Stop => {}
        }
    }

    /// Gives the last closes a moment to be heard, since a peer would otherwise wait out its keepalive.
    fn linger(mut self) {
        let deadline = clock::now() + FIRST_REPEAT;
        while !self.calls.ids(|it| !it.is_local).is_empty()
            && let Some(left) = deadline.checked_sub(clock::now())
        {
            self.wait(Some(left));
            self.orders.take();
            for (port, message) in self.receive() {
                self.handle(port, message);
            }
        }
    }

    fn wait(&self, limit: Option<Duration>) {
        let sockets = self.sockets.iter().flatten();
        let channels = sockets.clone().flat_map(|it| it.completions.channel());
        let events = sockets.map(|it| it.port.adapter.device.events());
        let tended = self
            .tended
            .iter()
            .flat_map(|it| it.ud.completions.channel());
        let all = channels
            .chain(events)
            .chain(tended)
            .chain([self.orders.bell.as_fd()]);
        let mut all: Vec<_> = all
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        _ = rustix::event::poll(&mut all, limit.and_then(|it| it.try_into().ok()).as_ref());
    }

    /// Returns what has come, and arms the channels for what comes next.
    fn receive(&mut self) -> Vec<(usize, Message)> {
        let mut messages = Vec::new();
        for (index, socket) in self.sockets.iter_mut().enumerate() {
            let Some(socket) = socket else { continue };
            socket.completions.disarm();
            socket.completions.arm();
            socket
                .receive(|it| messages.extend(Message::parse(&it.to_vec()).map(|it| (index, it))));
        }
        messages
    }

    pub(super) fn send(&mut self, port: usize, destination: &Destination, to: Id, body: Body) {
        if let Some(socket) = &mut self.sockets[port] {
            let from = socket.port.locator(socket.number());
            socket.send(destination, &[&Message { to, from, body }.to_bytes()]);
        }
    }

    fn read_events(&mut self) {
        let devices = self.sockets.iter().flatten();
        let devices: Vec<_> = devices.map(|it| it.port.adapter.device.clone()).collect();
        for device in devices {
            while let Some(event) = device.next_event() {
                log::debug!("{}: {event:?}", device.name);
                for index in 0..self.ports.len() {
                    if Arc::ptr_eq(&self.ports[index].adapter.device, &device) {
                        self.on_event(index, event);
                    }
                }
            }
        }
    }

    fn on_event(&mut self, index: usize, event: Event) {
        let port = self.ports[index].clone();
        match event {
            Event::PortUp(number) | Event::PortChanged(number) if number == port.number => {
                self.resolver.forget_port(index);
                if port.refresh() {
                    self.sockets[index].iter_mut().for_each(Socket::restart);
                    let tended = self.tended.iter().filter(|it| it.ud.port == index);
                    tended.for_each(|it| it.ud.restart());
                }
                port.is_up.fetch_or(event == Event::PortUp(number), Relaxed);
            }
            Event::PortDown(number) if number == port.number => self.lose_port(index, false),
            Event::DeviceFailed => self.lose_port(index, true),
            _ => {}
        }
    }

    fn lose_port(&mut self, index: usize, is_final: bool) {
        log::info!("{} is down", self.ports[index].name);
        self.ports[index].is_up.store(false, Relaxed);
        if is_final {
            // Its descriptors are always ready from now on.
            self.sockets[index] = None;
            self.tended.retain(|it| it.ud.port != index);
        }
        for id in self.calls.ids(|it| it.port == index) {
            match self.calls.get(id) {
                Some(Call {
                    stage: Stage::Open,
                    station,
                    ..
                }) if !is_final => tell(station, id, News::Doubted),
                _ => self.end(id, Error::Unreachable),
            }
        }
    }

    pub(super) fn unreachable(&self, neighbour: Neighbour, error: &io::Error) -> Error {
        let name = &self.ports[neighbour.port].name;
        log::debug!("{name} cannot reach {}: {error}", neighbour.gid);
        Error::Unreachable
    }

    /// A peer's thread may have thousands of queue pairs to make first, or be stopped for a while. But
    /// once one of its paths has failed, each of the others must not take that long.
    pub(super) fn patience_for(&self, call: &Call) -> Duration {
        match self.suspects.get(&call.peer) {
            Some(&end) if clock::now() < end => SHORT_PATIENCE,
            _ => self.ports[call.port].patience,
        }
    }

    fn suspect(&mut self, call: &Call) {
        let now = clock::now();
        if self.suspects.len() == self.suspects.capacity() {
            self.suspects.retain(|_, end| now < *end);
        }
        self.suspects.insert(call.peer, now + SUSPICION);
        self.resolver.forget(Neighbour::new(call.port, &call.to));
    }

    /// Sends a message on a call until it is answered or replaced.
    pub(super) fn repeat(&mut self, id: Id, body: Body, patience: Duration) {
        if let Some(call) = self.calls.get_mut(id) {
            let pause = FIRST_REPEAT;
            call.unanswered = Some(Box::new(Unanswered {
                body,
                pause,
                patience,
            }));
            self.attend(id, clock::now());
        }
    }

    pub(super) fn attend(&mut self, id: Id, now: Duration) {
        let Some(call) = self.calls.get_mut(id) else {
            return;
        };
        if call.is_local && station::is_gone(&self.pulse, call.peer) {
            return self.end(id, Error::ConnectionReset);
        }
        let pause = match &mut call.unanswered {
            Some(it) if it.patience.is_zero() => return self.end(id, Error::EndpointTimeout),
            Some(it) => {
                let (body, pause) = (it.body, it.pause);
                it.patience = it.patience.saturating_sub(pause);
                it.pause = LAST_REPEAT.min(2 * pause);
                let (port, destination) = (call.port, call.destination.clone());
                self.send(port, &destination, id.other(), body);
                pause
            }
            None if call.is_local => PULSE,
            None => return,
        };
        self.calls.set_timer(id, now + pause);
    }

    pub(super) fn end(&mut self, id: Id, error: Error) {
        let Some(call) = self.calls.remove(id) else {
            return;
        };
        let error = match (&call.stage, error) {
            (Stage::Dialing(_), Error::ConnectionReset) => Error::NotConnected,
            (Stage::Closing, _) => return,
            _ => error,
        };
        if matches!(error, Error::EndpointTimeout | Error::Unreachable) {
            self.suspect(&call);
        }
        tell(&call.station, id, News::Ended(error));
    }

    pub(super) fn close(&mut self, id: Id, is_broken: bool) {
        match self.calls.get(id).map(|it| &it.stage) {
            None => return self.resolver.cancel(id),
            Some(Stage::Closing) => return,
            Some(_) => {}
        }
        if let Some(mut call) = self.calls.remove(id) {
            if is_broken {
                self.suspect(&call);
            }
            call.stage = Stage::Closing;
            self.calls.insert(id, call);
            self.repeat(id, Body::Close(is_broken), SHORT_PATIENCE);
        }
    }
}

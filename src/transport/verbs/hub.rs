//! A worker's verbs connections: handing each its completions and news, and ending them.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;
use rustc_hash::FxHashMap;

use super::connection::VerbsConnection;
use super::control::{Control, Order};
use super::frames::VerbsFrames;
use super::link::{Link, Phase, Shared};
use super::loans::Loans;
use super::message::{Id, Terms};
use super::rail::Rail;
use super::route::Abilities;
use super::sends::SEND;
use super::station::{End, News, Station};
use super::ud::{Session, Ud};
use super::upkeep::Upkeep;
use crate::error::Error;
use crate::sys::clock;
use crate::sys::verbs::BATCH;
use crate::transport::reactor::{Events, Reactor};
use crate::transport::{Conn, Devices, Kind, Notice, Token};

/// The longest wait for a halted queue pair's last completion, which takes microseconds.
const DRAIN_LIMIT: Duration = Duration::from_millis(100);

pub struct Hub {
    pub devices: Arc<Devices>,
    pub reactor: Rc<Reactor>,
    pub station: Arc<Station>,
    pub control: Arc<Control>,
    /// The ports that have had a connection. A rail's place here is its id in the reactor.
    pub rails: RefCell<Vec<Rc<Rail>>>,
    /// The same for datagram sessions.
    pub uds: RefCell<Vec<Arc<Ud>>>,
    pub links: RefCell<FxHashMap<Id, Shared<Link>>>,
    failing: RefCell<Vec<Shared<Link>>>,
    /// Notices wait here, since any call on a connection may read completions.
    pub notices: RefCell<Vec<Notice>>,
    pub upkeep: RefCell<Upkeep>,
    pub loans: RefCell<Loans>,
}

impl Hub {
    pub fn new(
        devices: &Arc<Devices>,
        reactor: &Rc<Reactor>,
        station: Arc<Station>,
        control: Arc<Control>,
    ) -> Self {
        control.orders.post(Order::Serve(Arc::downgrade(&station)));
        Self {
            devices: devices.clone(),
            reactor: reactor.clone(),
            station,
            control,
            rails: RefCell::default(),
            links: RefCell::default(),
            failing: RefCell::default(),
            notices: RefCell::default(),
            uds: RefCell::default(),
            upkeep: RefCell::default(),
            loans: RefCell::default(),
        }
    }

    pub fn new_link(&self, id: Id, token: Option<Token>) -> Shared<Link> {
        let link = Rc::new(RefCell::new(Link::new(id, token)));
        self.links.borrow_mut().insert(id, link.clone());
        self.watch(id);
        link
    }

    pub fn new_connection(
        self: &Rc<Self>,
        id: Id,
        port: usize,
        token: Option<Token>,
    ) -> (Shared<Link>, Conn) {
        let (link, port) = (
            self.new_link(id, token),
            self.devices.rdma.ports()[port].clone(),
        );
        let connection = VerbsConnection::new(self.clone(), link.clone(), port);
        (link, Conn::Other(Box::new(VerbsFrames::new(connection))))
    }

    #[inline]
    pub fn announce(&self, link: &Link) {
        let mut notices = self.notices.borrow_mut();
        if let Some(token) = link.token
            && !matches!(notices.last(), Some(&Notice::Ready(last)) if last == token)
        {
            notices.push(Notice::Ready(token));
        }
    }

    /// Every change to a link goes through here, so that a failure is never left unsettled.
    #[inline]
    pub fn with<T>(&self, shared: &Shared<Link>, change: impl FnOnce(&mut Link) -> T) -> T {
        let mut link = shared.borrow_mut();
        let before = link.phase;
        let result = change(&mut link);
        if link.phase != before {
            if matches!(link.phase, Phase::Failing(_)) {
                self.failing.borrow_mut().push(shared.clone());
                // Outside a poll, this is what wakes a worker that is already armed.
                self.reactor.alarm(Duration::ZERO);
            }
            self.announce(&link);
        }
        result
    }

    /// Reads until there is a notice, or nothing more to read: what is left would wake no sleeper.
    #[inline]
    pub fn poll(self: &Rc<Self>) {
        if self.station.mailbox.has_letters() {
            self.read_mail();
        }
        self.rails
            .borrow()
            .iter()
            .for_each(|it| self.post_batches(it));
        for ud in &*self.uds.borrow() {
            for id in ud.poll() {
                if let Some(link) = self.links.borrow().get(&id) {
                    self.announce(&link.borrow());
                }
            }
        }
        while self.read_completions() && self.notices.borrow().is_empty() {}
        if !self.failing.borrow().is_empty() {
            self.settle();
        }
    }

    #[inline]
    fn post_batches(&self, rail: &Rail) {
        while let Some(number) = { rail.batching.borrow_mut().pop() } {
            if let Some(link) = rail.link(number) {
                self.with(&link, |link| {
                    link.sends.iter_mut().for_each(|it| it.post_batch());
                    link.advance();
                });
            }
        }
    }

    /// Whether a poll can find nothing but mail, which may wait for a few more calls.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.links.borrow().is_empty() && self.notices.borrow().is_empty()
    }

    /// Outside a poll: has the notices that are waiting wake a worker that is already armed.
    pub fn hurry_notices(&self) {
        if !self.notices.borrow().is_empty() {
            self.reactor.alarm(Duration::ZERO);
        }
    }

    /// One batch from each rail. True if there may be more.
    #[inline]
    pub fn read_completions(self: &Rc<Self>) -> bool {
        let (mut batch, mut more) = (ArrayVec::<_, BATCH>::new(), false);
        let count = self.rails.borrow().len();
        for index in 0..count {
            self.rails.borrow()[index]
                .queues
                .completions
                .poll(&mut batch);
            if batch.is_empty() {
                continue;
            }
            more |= batch.is_full();
            let rail = self.rails.borrow()[index].clone();
            for completion in &batch {
                let link = rail.link(completion.queue_pair()).or_else(|| {
                    self.read_mail();
                    rail.link(completion.queue_pair())
                });
                match link {
                    Some(link) => self.with(&link, |it| {
                        if it.complete(completion) {
                            self.announce(it)
                        }
                    }),
                    None if completion.id() & SEND == 0 => rail.recycle(completion.id() as usize),
                    None => {}
                }
            }
            self.relieve(&rail);
        }
        more
    }

    /// Has the connections that lacked something of the rail's try again.
    #[inline]
    fn relieve(&self, rail: &Rail) {
        for link in rail.starved.take().iter().filter_map(|&it| rail.link(it)) {
            self.with(&link, |link| {
                link.sends.iter_mut().for_each(|it| it.relieve());
                link.advance();
                self.announce(link);
            });
        }
    }

    #[cold]
    pub fn read_mail(self: &Rc<Self>) {
        for (id, news) in self.station.mailbox.take() {
            let link = self.links.borrow().get(&id).cloned();
            let is_dialing = link
                .as_ref()
                .is_some_and(|it| it.borrow().phase == Phase::Dialing);
            match (news, link) {
                (News::Accepted(end, peer, None), None) => {
                    let (link, conn) = self.new_connection(id, end.port, None);
                    self.attach(&link, *end, peer, Phase::HalfOpen);
                    self.notices.borrow_mut().push(Notice::Accepted(conn, None));
                }
                (News::Connected(end, peer), Some(link)) if is_dialing => {
                    self.attach(&link, *end, peer, Phase::Open)
                }
                (News::Accepted(end, peer, session), _) => {
                    let link = session.and_then(|it| self.session(it));
                    self.adopt(id, link.map(|it| it.add_promotion(self, id)), *end, peer)
                }
                (News::Connected(end, peer), _) => self.adopt(id, None, *end, peer),
                (News::Session(ud, theirs), None) if id.is_acceptors() => {
                    let (link, conn) = self.new_connection(id, ud.port, None);
                    self.begin_session(&link, ud, theirs);
                    self.notices.borrow_mut().push(Notice::Accepted(conn, None));
                }
                (News::Session(ud, theirs), Some(link)) if is_dialing => {
                    self.begin_session(&link, ud, theirs)
                }
                (News::Session(ud, _), _) => ud.remove(id),
                (News::Confirmed, Some(link)) => self.with(&link, |it| {
                    it.confirm();
                    it.advance();
                }),
                (News::Widened(bonus), Some(link)) => self.with(&link, |it| {
                    it.stream.iter_mut().for_each(|it| it.handle_bonus(bonus));
                    self.announce(it);
                }),
                (News::Doubted, Some(link)) => self.with(&link, |it| it.doubt(clock::now())),
                (News::Ended(error), Some(link)) => self.with(&link, |it| it.fail(error)),
                (News::Datagrams, _) | (_, None) => {}
            }
        }
    }

    /// The session with this id, unless it has failed.
    pub fn session(&self, id: Id) -> Option<Rc<Session>> {
        let link = self.links.borrow().get(&id)?.clone();
        let link = link.borrow();
        link.session.clone().filter(|_| link.is_live())
    }

    fn begin_session(&self, link: &Shared<Link>, ud: Arc<Ud>, theirs: Abilities) {
        let mut uds = self.uds.borrow_mut();
        if !uds.iter().any(|it| Arc::ptr_eq(it, &ud)) {
            uds.push(ud.clone());
        }
        let may_promote = self.devices.rdma.ports()[ud.port]
            .abilities
            .and(theirs)
            .reliable;
        let session = Rc::new(Session::new(link, ud, may_promote));
        self.with(link, |it| {
            (it.session, it.phase) = (Some(session), Phase::Open)
        });
    }

    /// Gives a queue pair to a promotion. If nobody wants it, the peer may still have sent on it, and
    /// that must be read too.
    fn adopt(&self, id: Id, promotion: Option<Shared<Link>>, end: End, peer: Terms) {
        let is_wanted = promotion.is_some();
        let link = promotion.unwrap_or_else(|| Rc::new(RefCell::new(Link::new(id, None))));
        self.attach(&link, end, peer, Phase::HalfOpen);
        if !is_wanted {
            self.with(&link, |it| it.fail(Error::Unreachable));
        }
    }

    fn attach(&self, link: &Shared<Link>, end: End, peer: Terms, phase: Phase) {
        let mut rails = self.rails.borrow_mut();
        let is_its = |rail: &Rc<Rail>| Arc::ptr_eq(&rail.queues, &end.lease.queues);
        let index = rails.iter().position(is_its).unwrap_or_else(|| {
            let rail = Rail::new(&self.devices.rdma.ports()[end.port], &end.lease.queues);
            if let Some(channel) = rail.queues.completions.channel()
                && let Err(error) =
                    self.reactor
                        .add(channel, Kind::Verbs, rails.len() as u32, Events::IN)
            {
                log::error!("{} cannot wake a sleeping worker: {error}", rail.port.name);
            }
            rail.queues.completions.arm();
            rails.push(Rc::new(rail));
            rails.len() - 1
        });
        let rail = &rails[index];
        rail.links
            .borrow_mut()
            .insert(end.pair.number, link.clone());
        self.with(link, |it| it.attach(end, peer, rail.clone(), phase));
    }

    /// Ends the links that have failed, once all that reached them has been read.
    #[cold]
    pub fn settle(self: &Rc<Self>) {
        loop {
            let failing = self.failing.take();
            if failing.is_empty() {
                return;
            }
            failing.iter().for_each(|it| it.borrow_mut().halt());
            let deadline = clock::now() + DRAIN_LIMIT;
            loop {
                while self.read_completions() {}
                if failing.iter().all(|it| it.borrow().is_drained()) || clock::now() > deadline {
                    break;
                }
                std::thread::yield_now();
            }
            failing.iter().for_each(|it| self.end(it));
        }
    }

    fn end(&self, shared: &Shared<Link>) {
        let mut link = shared.borrow_mut();
        let Phase::Failing(error) = link.phase else {
            return;
        };
        let (pair, session) = (link.end(error), link.session.clone());
        let is_broken = !matches!(error, Error::Canceled | Error::ConnectionReset);
        self.control.orders.post(Order::Close(link.id, is_broken));
        self.announce(&link);
        drop(link);
        session.inspect(|it| it.halt(self, error));
        if let Some((pair, rail)) = pair {
            rail.links.borrow_mut().remove(&pair.number);
            self.relieve(&rail);
            self.retire(pair);
        }
    }

    /// Its owner has let go of it.
    pub fn close(self: &Rc<Self>, link: &Shared<Link>) {
        let mut owned = link.borrow_mut();
        self.links.borrow_mut().remove(&owned.id);
        owned.token = None;
        // Nothing may be copied to the memory of an operation any more.
        owned.sends.iter_mut().for_each(|it| it.abandon());
        let session = owned.session.take();
        if owned.is_live() {
            owned.phase = Phase::Failing(Error::Canceled);
            self.failing.borrow_mut().push(link.clone());
        }
        drop(owned);
        session.inspect(|it| it.close(self));
        self.settle();
        self.hurry_notices();
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        self.control
            .orders
            .post(Order::Retire(self.station.identity.uid));
    }
}

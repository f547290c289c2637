//! One run: nodes, the scheduler that gives them and the network their turns, and the ending.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fastrand::Rng;
use rucx::memory::{Region, Regions};
use rucx::settings::{Settings, Threshold};
use rucx::stats::Stats;
use rucx::worker::{Census, ListenerId, RequestId, TransferId, Worker};

use crate::fabric::{Fabric, Life};
use crate::gpu;
use crate::model::{Buffer, Op, Side, What};
use crate::network::{FakeNetwork, Shared, socket_address};
use crate::plan::{Action, KEEPALIVE, Plan, pick};

/// Past either of these, a run that has not come to rest never will.
const TIME_LIMIT: Duration = Duration::from_secs(60);
const TURN_LIMIT: usize = 200_000;

pub struct Node {
    /// `None` once the process is dead.
    pub worker: Option<Worker<FakeNetwork>>,
    pub address: Vec<u8>,
    pub regions: Arc<Regions>,
    /// Made for the first access to it, with how much of it has been given out.
    pub region: Option<(Arc<Region>, Buffer, usize)>,
    pub listener: Option<ListenerId>,
    /// Clients that wait for an answer, with the server's side.
    pub requests: Vec<(RequestId, usize)>,
    /// Active messages whose data has not been asked for.
    pub offers: Vec<(TransferId, usize)>,
    pub fences: usize,
    /// It has closed an endpoint with success, and exits as soon as its callback returns.
    pub is_leaving: bool,
}

pub struct World {
    pub nodes: Vec<Node>,
    pub fabric: Shared,
    pub plan: Arc<Plan>,
    pub random: Rng,
    pub sides: Vec<Side>,
    pub ops: Vec<Op>,
    /// The indexes of the one-sided operations.
    pub accesses: Vec<usize>,
    /// Cuts and outages so far.
    pub faults: usize,
    pub has_had_outage: bool,
    /// Nothing has happened since the library's thread last found nothing to move.
    pub is_served: bool,
    pub large_left: usize,
    /// The programs have no more to say, and only finish.
    pub is_ending: bool,
}

pub fn new_worker(fabric: &Shared, host: usize, regions: Arc<Regions>) -> Worker<FakeNetwork> {
    static DEFAULTS: LazyLock<Settings> = LazyLock::new(Settings::default);
    let plan = fabric.borrow().plan.clone();
    let threshold = Threshold::Bytes(plan.eager_limit + 1);
    let settings = Settings {
        rndv_thresh_intra: threshold,
        rndv_thresh_inter: threshold,
        max_rndv_rails: 3,
        max_unexpected_size: Threshold::Bytes(plan.unreceived_limit.unwrap_or(usize::MAX)),
        keepalive_interval: Some(KEEPALIVE),
        ..DEFAULTS.clone()
    };
    Worker::new(
        FakeNetwork::new(fabric, host),
        &settings,
        plan.sizes,
        regions,
        Stats::private(),
    )
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let plan = Arc::new(Plan::new(&mut random));
        trace!("{plan:?}");
        let fabric = Rc::new(RefCell::new(Fabric::new(plan.clone(), random.fork())));
        gpu::begin_run(plan.gpus, random.fork());
        let node = |host: usize| {
            let regions = Arc::<Regions>::default();
            let mut worker = new_worker(&fabric, host, regions.clone());
            plan.gpus
                .inspect(|it| worker.use_driver(&gpu::GPUS[host], it.share));
            Node {
                address: worker.address(false),
                listener: Some(worker.listen(socket_address(host)).unwrap().0),
                worker: Some(worker),
                regions,
                region: None,
                requests: Vec::new(),
                offers: Vec::new(),
                fences: 0,
                is_leaving: false,
            }
        };
        Self {
            nodes: (0..plan.nodes).map(node).collect(),
            fabric,
            random,
            sides: Vec::new(),
            ops: Vec::new(),
            accesses: Vec::new(),
            faults: 0,
            has_had_outage: false,
            is_served: false,
            large_left: plan.large,
            is_ending: false,
            plan,
        }
    }

    pub fn worker(&mut self, node: usize) -> &mut Worker<FakeNetwork> {
        self.nodes[node]
            .worker
            .as_mut()
            .expect("the dead do nothing")
    }

    pub fn life(&self, node: usize) -> Life {
        self.fabric.borrow().hosts[node].life
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.random.usize(..count) == 0
    }

    pub fn run(&mut self) {
        for step in 0..self.plan.steps {
            let action = match step {
                0 | 1 if self.plan.actions.contains(&Action::Connect) => Action::Connect,
                0 => Action::Call,
                _ => pick(&mut self.random, &self.plan.actions),
            };
            let node = self.random.usize(..self.nodes.len());
            self.act(node, action);
            if self.plan.sizes.peers == 0 && self.life(node) == Life::Running && self.one_in(2) {
                trace!("node {node} offers a rest");
                self.worker(node).rest_a_peer();
            }
            self.check_accesses();
            for _ in 0..self.random.usize(..=self.plan.pace) {
                if !self.turn() {
                    break;
                }
            }
        }
        self.finish();
    }

    /// Lets one worker or one connection move, if any can. Every worker sleeps unless it has work
    /// or a notice, so a lost wakeup is a hang.
    fn turn(&mut self) -> bool {
        let mut fabric = self.fabric.borrow_mut();
        let (nodes, total) = (self.nodes.len(), self.nodes.len() + fabric.sockets.len());
        let can_move = |&index: &usize| match self.nodes.get(index) {
            Some(Node {
                worker: Some(worker),
                ..
            }) => match fabric.hosts[index].life {
                Life::Running => {
                    worker.has_work() || worker.is_copying() || fabric.has_notice(index)
                }
                Life::Computing => worker.needs_service() && !self.is_served,
                _ => false,
            },
            Some(_) => false,
            None => fabric.may_move(index - nodes),
        };
        let start = self.random.usize(..total);
        let Some(chosen) = (start..total).chain(0..start).find(can_move) else {
            return false;
        };
        if chosen >= nodes {
            fabric.advance(chosen - nodes);
        }
        fabric.pass_time(Duration::from_micros(self.random.u64(..4)));
        drop(fabric);
        self.is_served = false;
        if chosen < nodes && self.life(chosen) == Life::Computing {
            trace!("node {chosen} is served");
            self.is_served = !self.worker(chosen).serve();
        } else if chosen < nodes {
            trace!("node {chosen} progresses");
            if !self.take_fast(chosen) {
                self.worker(chosen).progress();
            }
            self.check_memory(chosen);
            if !self.one_in(4) {
                self.take_events(chosen);
            }
        }
        self.check_accesses();
        true
    }

    /// Runs until nothing can move, with timers up to `time` away. Says whether none is left.
    pub fn rest(&mut self, time: Duration) -> bool {
        let end = self.fabric.borrow().now + time;
        for _ in 0..TURN_LIMIT {
            if self.turn() {
                continue;
            }
            let mut fabric = self.fabric.borrow_mut();
            match fabric.next_timer() {
                Some(wait) if fabric.now + wait <= end => {
                    trace!("{wait:?} pass");
                    fabric.pass_time(wait);
                    self.is_served = false;
                }
                Some(_) => return false,
                None => {
                    drop(fabric);
                    self.heal();
                    return true;
                }
            }
        }
        panic!("I4: the workers never come to rest");
    }

    pub fn settle(&mut self) {
        // An owner keeps looking at the device memory that a peer has mapped.
        let is_open = |side: &Side| side.id.is_some() && !side.closed;
        let may_lend = self.plan.gpus.is_some_and(|it| it.share) && self.sides.iter().any(is_open);
        assert!(
            self.rest(TIME_LIMIT) || may_lend,
            "I4: a timer is set again for ever"
        );
    }

    pub fn living(&self) -> Vec<usize> {
        (0..self.nodes.len())
            .filter(|&node| !self.life(node).is_over())
            .collect()
    }

    /// Brings the run to an end in stages, each of which must complete more.
    fn finish(&mut self) {
        trace!("-- all resume, and clients are answered");
        for node in self.living() {
            self.fabric.borrow_mut().hosts[node].life = Life::Running;
        }
        self.settle();
        self.is_ending = true;
        for node in self.living() {
            while !self.nodes[node].requests.is_empty() {
                self.act(node, Action::Answer);
            }
        }
        self.settle();
        self.check_complete(|op| match op.what {
            What::Receive | What::ReceiveStream => false,
            _ => !op.may_wait && !self.may_be_throttled(op),
        });

        trace!("-- all is received");
        self.start_afresh();
        while self.receive_the_rest() {
            self.settle();
        }
        self.check_complete(|op| !matches!(op.what, What::Receive | What::ReceiveStream));
        self.check_delivery();

        trace!("-- all is closed");
        self.close_the_rest();
        self.settle();
        self.check_complete(|_| true);
        self.check_buffers();
        for node in self.living() {
            let census = self.worker(node).census();
            assert!(
                census == Census::default(),
                "I6: something is left: {census:?} on node {node}"
            );
            assert!(
                self.fabric.borrow().hosts[node].sockets.is_empty(),
                "I6: a connection is left open"
            );
        }
    }
}

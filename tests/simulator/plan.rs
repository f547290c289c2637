//! What a seed decides before its first step. Each seed turns on only some features, which reaches
//! deeper into them than an even mix would.

use std::time::Duration;

use fastrand::Rng;
use rucx::transport::Kind::{self, Shm, Tcp, Verbs};
use rucx::worker::Sizes;

use crate::gpu::Gpus;

pub const KEEPALIVE: Duration = Duration::from_millis(400);
/// Enough to be striped over rails.
pub const LARGE: usize = 530 << 10;

/// What a program or its surroundings may do in one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Connect,
    Call,
    Answer,
    StopListening,
    Tag,
    SyncTag,
    Am,
    Stream,
    /// Many messages in a row.
    Flood,
    Receive,
    ReceiveStream,
    ReceiveOffer,
    Put,
    Get,
    Atomic,
    Fence,
    Flush,
    FlushWorker,
    Cancel,
    Close,
    ForceClose,
    Pause,
    /// The program makes no call for a while.
    Compute,
    Rest,
    Cut,
    Outage,
    Shortage,
    Die,
}

/// Each action, the percentage of seeds that have it, and its weight in those.
const ACTIONS: [(Action, u8, usize); 28] = [
    (Action::Connect, 80, 3),
    (Action::Call, 35, 2),
    (Action::Answer, 100, 1),
    (Action::StopListening, 3, 1),
    (Action::Tag, 70, 6),
    (Action::SyncTag, 30, 2),
    (Action::Am, 40, 4),
    (Action::Stream, 35, 4),
    (Action::Flood, 8, 1),
    (Action::Receive, 65, 5),
    (Action::ReceiveStream, 30, 3),
    (Action::ReceiveOffer, 30, 2),
    (Action::Put, 40, 4),
    (Action::Get, 30, 3),
    (Action::Atomic, 30, 3),
    (Action::Fence, 30, 3),
    (Action::Flush, 50, 3),
    (Action::FlushWorker, 25, 2),
    (Action::Cancel, 35, 3),
    (Action::Close, 60, 2),
    (Action::ForceClose, 20, 1),
    (Action::Pause, 25, 2),
    (Action::Compute, 15, 1),
    (Action::Rest, 50, 1),
    (Action::Cut, 30, 2),
    (Action::Outage, 20, 1),
    (Action::Shortage, 3, 1),
    (Action::Die, 12, 1),
];

const CABLES: [&[Kind]; 10] = [
    &[Shm],
    &[Tcp],
    &[Verbs],
    &[Shm, Tcp],
    &[Shm, Verbs, Tcp],
    &[Tcp, Tcp],
    &[Verbs, Tcp],
    &[Verbs, Verbs],
    &[Tcp, Tcp, Tcp],
    &[Verbs, Verbs, Tcp],
];

#[derive(Debug)]
pub struct Plan {
    pub nodes: usize,
    pub steps: usize,
    /// With repeats, by weight.
    pub actions: Vec<Action>,
    /// The most turns of workers and of the network between two actions.
    pub pace: usize,
    /// The paths between any two nodes, best first.
    pub cables: &'static [Kind],
    /// Only two ports fit in an address, so the others must be asked for.
    pub long_ports: bool,
    /// The cables are addresses of one interface, so the core counts on none as a spare.
    pub one_interface: bool,
    /// Bytes that a connection holds each way.
    pub capacity: usize,
    /// One write, read or delivery in so many is cut short.
    pub shortness: usize,
    pub eager_limit: usize,
    /// The longest ordinary message.
    pub longest: usize,
    /// How many messages may be `LARGE`.
    pub large: usize,
    pub sizes: Sizes,
    pub unreceived_limit: Option<usize>,
    /// Nodes make several endpoints to each other, which share lanes.
    pub crowded: bool,
    /// A device reads the bodies of frames after it has taken them.
    pub holds_frames: bool,
    /// How many cuts and outages there may be.
    pub faults: usize,
    pub slow_connects: bool,
    pub shm_refused: bool,
    pub device_atomics: bool,
    /// Regions are mapped into their peers.
    pub mapped: bool,
    pub exits_after_close: bool,
    pub closes_in_callback: bool,
    pub gpus: Option<Gpus>,
}

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Plan {
    pub fn new(random: &mut Rng) -> Self {
        let mut actions = Vec::new();
        for (action, share, weight) in ACTIONS {
            if random.u8(..100) < share {
                actions.extend(std::iter::repeat_n(action, weight));
            }
        }
        if !actions.contains(&Action::Call) {
            actions.retain(|&action| action != Action::Answer);
            actions.push(Action::Connect);
        }
        let is_large = random.u8(..80) == 0;
        let cables = pick(random, &CABLES[if is_large { 4 } else { 0 }..]);
        let (has_shm, has_verbs) = (cables[0] == Shm, cables.contains(&Verbs));
        let shm_refused = has_shm && cables.len() > 1 && random.u8(..4) == 0;
        let long_ports = random.u8(..4) == 0;
        Self {
            nodes: pick(random, &[2, 2, 2, 3]),
            steps: random.usize(4..48),
            actions,
            pace: pick(random, &[1, 3, 8, 20]),
            cables,
            long_ports,
            one_interface: long_ports && cables.iter().all(|&it| it == Tcp) && random.bool(),
            capacity: match is_large {
                true => pick(random, &[100 << 10, 1 << 20]),
                false => pick(random, &[37, 100, 400, 4096, 4096]),
            },
            shortness: pick(random, &[2, 6, 1000]),
            eager_limit: pick(random, &[0, 24, 100, 1000]),
            longest: pick(random, &[8, 48, 48, 300]),
            large: if is_large { 3 } else { 0 },
            sizes: match is_large {
                true => Sizes {
                    window: pick(random, &[300 << 10, 8 << 20]),
                    ..Sizes::default()
                },
                false => Sizes {
                    piece: pick(random, &[13, 40, 1000]),
                    window: pick(random, &[400, 2000, 8 << 20]),
                    peers: pick(random, &[0, 1, 9, 9]),
                },
            },
            unreceived_limit: (random.u8(..5) == 0).then(|| pick(random, &[2, 400, 2000])),
            crowded: random.u8(..3) == 0,
            holds_frames: random.bool(),
            faults: pick(random, &[1, 1, 2, 4]),
            slow_connects: random.u8(..4) == 0,
            shm_refused,
            device_atomics: has_verbs && random.bool(),
            mapped: has_shm && !shm_refused && random.u8(..3) == 0,
            exits_after_close: random.u8(..4) == 0,
            closes_in_callback: random.bool(),
            gpus: (random.u8(..5) == 0).then(|| Gpus {
                share: random.u8(..4) > 0,
                have_regions: random.bool(),
                failures: pick(random, &[None, None, Some(4), Some(20)]),
            }),
        }
    }
}

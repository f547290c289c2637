//! The protocol in virtual time, over a seeded network that loses, repeats and reorders datagrams.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use super::protocol::{Streams, TimedOut};
use crate::transport::verbs::message::Id;

const PATIENCE: Duration = Duration::from_secs(30);

/// The size of a real address: a handle and a queue pair's number.
type Address = [usize; 2];

/// Two tables. Each stream has an end in both.
struct World {
    sides: [Streams<Address>; 2],
    now: Duration,
    wire: BinaryHeap<Reverse<(Duration, usize, Vec<u8>)>>,
    random: fastrand::Rng,
    /// Of a hundred datagrams, how many are lost, and as many repeated.
    faults: u8,
}

impl World {
    fn new(seed: u64, streams: u64, faults: u8) -> Self {
        let mut sides = [(); 2].map(|()| Streams::new(PATIENCE));
        for id in 0..2 * streams {
            sides[id as usize % 2].add(Id(id), [0; 2], 100, false);
        }
        let (now, wire, random) = (
            Duration::ZERO,
            BinaryHeap::new(),
            fastrand::Rng::with_seed(seed),
        );
        Self {
            sides,
            now,
            wire,
            random,
            faults,
        }
    }

    /// Moves on to the next arrival or timer. False if there is none.
    fn step(&mut self) -> bool {
        for (side, streams) in self.sides.iter_mut().enumerate() {
            while streams.poll_transmit(|_, header, body| {
                let fate = self.random.u8(..100);
                let copies = usize::from(fate >= self.faults)
                    + usize::from(fate >= 100 - self.faults && self.faults < 100);
                for _ in 0..copies {
                    let arrival = self.now + Duration::from_micros(self.random.u64(1..500));
                    self.wire
                        .push(Reverse((arrival, 1 - side, [header, body].concat())));
                }
            }) {}
        }
        let timers = self.sides.iter().flat_map(Streams::next_timer);
        let Some(next) = timers.chain(self.wire.peek().map(|it| it.0.0)).min() else {
            return false;
        };
        self.now = self.now.max(next);
        if self.wire.peek().is_some_and(|it| it.0.0 <= next) {
            let Reverse((_, side, datagram)) = self.wire.pop().unwrap();
            self.sides[side].handle_datagram(datagram[..].into(), self.now);
        }
        self.sides
            .iter_mut()
            .for_each(|it| it.handle_timers(self.now));
        true
    }

    fn read(&mut self, id: Id, into: &mut Vec<u8>) {
        while let Some(segment) = self.sides[id.0 as usize % 2].read(id).unwrap() {
            into.extend(segment.bytes);
        }
    }
}

/// Each end acts only when it is ready, and its reader pauses for longer than any patience.
#[test]
fn streams_arrive_whole_and_in_order() {
    for seed in 0..30 {
        let mut world = World::new(seed, 1, [0, 5, 25][seed as usize % 3]);
        let data: Vec<_> = (0..40_000).map(|_| world.random.u8(..)).collect();
        let (mut written, mut got, mut is_ready) = ([0; 2], [Vec::new(), Vec::new()], [true; 2]);
        let pause = if seed % 2 == 0 {
            2 * PATIENCE
        } else {
            Duration::ZERO
        };
        while got.iter().any(|it| it.len() < data.len()) {
            for side in 0..2 {
                let id = Id(side as u64);
                is_ready[side] |= !world.sides[side].take_ready().is_empty();
                while is_ready[side] && written[side] < data.len() {
                    let piece = &data
                        [written[side]..data.len().min(written[side] + world.random.usize(1..400))];
                    let taken = world.sides[side].write(id, &[piece.into()], 250, world.now);
                    assert!(taken == 0 || taken >= piece.len().min(250), "seed {seed}");
                    (written[side], is_ready[side]) = (written[side] + taken, taken == piece.len());
                }
                if world.now >= pause {
                    world.read(id, &mut got[side]);
                }
            }
            assert!(
                world.step() || got.iter().all(|it| *it == data),
                "seed {seed} is stuck"
            );
        }
        while world.step() {}
        assert!(got.iter().all(|it| *it == data), "seed {seed}");
        assert!(
            world.sides.iter().all(|it| it.footprint().1 == 0),
            "seed {seed}"
        );
    }
}

#[test]
fn a_silent_peer_times_out_after_the_patience() {
    let mut world = World::new(1, 1, 100);
    world.sides[0].write(Id(0), &[b"?"[..].into()], 1, world.now);
    while world.step() {}
    assert_eq!(world.sides[0].take_ready(), [Id(0)]);
    assert_eq!(world.sides[0].read(Id(0)), Err(TimedOut));
    assert!((PATIENCE..PATIENCE + Duration::from_secs(1)).contains(&world.now));
}

#[test]
fn a_hundred_thousand_peers_take_under_100_bytes_each() {
    const PEERS: u64 = 100_000;
    let (mut world, mut answers) = (World::new(1, PEERS, 3), 0);
    for peer in 0..PEERS {
        world.sides[0].write(Id(2 * peer), &[peer.to_le_bytes()[..].into()], 8, world.now);
        // A thousand at a time.
        while peer % 1000 == 999 && world.step() {
            for id in [0, 1].map(|side| world.sides[side].take_ready()).concat() {
                let mut message = Vec::new();
                world.read(id, &mut message);
                assert_eq!(message, (id.0 / 2).to_le_bytes());
                match id.is_acceptors() {
                    true => _ = world.sides[1].write(id, &[message[..].into()], 8, world.now),
                    false => answers += 1,
                }
            }
        }
    }
    let (bytes, busy) = world.sides[0].footprint();
    assert_eq!((answers, busy), (PEERS, 0));
    assert!(bytes < 100 * PEERS as usize, "{bytes} bytes");
}

/// Its program may exit as soon as a write is taken.
#[test]
fn what_a_write_takes_leaves_at_once() {
    let mut world = World::new(1, 1, 0);
    for _ in 0..200 {
        let taken = world.sides[0].write(Id(0), &[[7; 250][..].into()], 250, world.now);
        let (mut sent, now) = (0, world.now);
        while world.sides[0].poll_transmit(|_, header, body| {
            sent += body.len();
            world.wire.push(Reverse((now, 1, [header, body].concat())));
        }) {}
        assert_eq!(sent, taken);
        world.step();
    }
}

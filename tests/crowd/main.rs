//! One worker keeps endpoints to 100,000 others, and exchanges messages with each over datagrams.

mod meter;
mod network;

use std::collections::HashMap;
use std::num::NonZero;

use meter::metered;
use network::{Datagrams, Shared};
use rucx::memory::Payload;
use rucx::settings::Settings;
use rucx::stats::Stats;
use rucx::sys::span::Dst;
use rucx::worker::{
    EndpointId, EndpointOptions, Envelope, Event, Message, Receive, Sink, Sizes, Source, Started,
    Token, Worker,
};

const HUB: usize = 0;
const PEERS: usize = 100_000;
/// So many exchanges are under way at once.
const WAVE: usize = 1000;

#[derive(Default)]
struct Crowd {
    workers: HashMap<usize, Worker<Datagrams>>,
    /// For each peer, the hub's endpoint to it and its own to the hub.
    endpoints: HashMap<usize, [EndpointId; 2]>,
    wire: Shared,
    settings: Settings,
}

impl Crowd {
    fn add_worker(&mut self, host: usize) {
        let worker = metered(host == HUB, || {
            let (network, sizes) = (Datagrams::new(&self.wire, host), Sizes::default());
            Worker::new(
                network,
                &self.settings,
                sizes,
                Default::default(),
                Stats::private(),
            )
        });
        self.workers.insert(host, worker);
    }

    fn with<T>(&mut self, host: usize, call: impl FnOnce(&mut Worker<Datagrams>) -> T) -> T {
        let worker = self.workers.get_mut(&host).unwrap();
        metered(host == HUB, || {
            let result = call(worker);
            self.wire.borrow_mut().transmit(host);
            result
        })
    }

    fn add_peer(&mut self, peer: usize) {
        self.add_worker(peer);
        let endpoints = [[HUB, peer], [peer, HUB]].map(|[from, to]| {
            let address = self.workers[&to].address(false);
            self.with(from, |it| {
                it.connect(&address, EndpointOptions::default()).unwrap()
            })
        });
        self.endpoints.insert(peer, endpoints);
    }

    /// Each of these peers and the hub send the other the peer's number.
    fn exchange(&mut self, peers: std::ops::Range<usize>) {
        let mut got = vec![[[0; 8]; 2]; peers.len()];
        let (token, mut pending) = (Token(NonZero::<usize>::MIN), 0);
        for (peer, got) in peers.clone().zip(&mut got) {
            for (side, host) in [HUB, peer].into_iter().enumerate() {
                let (endpoint, tag) = (self.endpoints[&peer][side], peer as u64);
                // SAFETY: the buffer outlives its receive, and nothing touches it meanwhile.
                let sink = Sink::Buffer(unsafe { Dst::from_raw(got[side].as_mut_ptr(), 8) });
                let data = Payload::copy_of(tag.to_le_bytes()[..].into()).unwrap();
                let message = Message {
                    envelope: Envelope::Tag(tag),
                    source: Source::Bytes(data),
                };
                let started = self.with(host, |it| {
                    let receive = it.receive(tag, !0, Receive { token, sink });
                    [receive, it.send(endpoint, message, token)]
                });
                pending += started
                    .iter()
                    .filter(|it| matches!(it, Started::Pending(_)))
                    .count();
            }
        }
        while let Some(host) = { self.wire.borrow_mut().step(HUB) } {
            self.with(host, |worker| {
                while worker.progress() || worker.has_work() {
                    while let Some(event) = worker.next_event() {
                        assert!(
                            matches!(event, Event::Done(_, it) if it.result.is_ok()),
                            "{event:?}"
                        );
                        pending -= 1;
                    }
                }
            });
        }
        assert_eq!(pending, 0);
        for (peer, got) in peers.zip(got) {
            assert_eq!(got.map(u64::from_le_bytes), [peer as u64; 2]);
        }
    }
}

#[test]
#[ignore = "slow unless it is optimised: make simulate"]
fn a_hundred_thousand_peers_take_under_100_mib() {
    let mut crowd = Crowd::default();
    crowd.add_worker(HUB);
    for first in (1..=PEERS).step_by(WAVE) {
        (first..first + WAVE).for_each(|peer| crowd.add_peer(peer));
        crowd.exchange(first..first + WAVE);
        // Peers that the hub has let go are dropped unheard, to spare this process's memory.
        let is_needed = |&host: &usize, it: &mut Worker<_>| host <= WAVE || it.census().peers > 0;
        crowd.workers.retain(is_needed);
    }
    assert_eq!(crowd.workers[&1].census().peers, 0);
    crowd.exchange(1..1 + WAVE);

    let (census, faults) = (crowd.workers[&HUB].census(), crowd.wire.borrow().faults);
    let peak = meter::peak() >> 20;
    println!("{census:?}; at most {peak} MiB; {faults} datagrams were lost or repeated");
    assert!(census.peers <= Sizes::default().peers + WAVE);
    assert!(census.endpoints == PEERS && faults > PEERS / 10 && peak < 100);
}

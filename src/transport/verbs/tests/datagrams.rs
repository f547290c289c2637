//! Datagram sessions, and the budget of queue pairs that they are promoted within.

use super::{drain, node_with, rig_with};
use crate::settings::Settings;
use crate::transport::conformance::rig::{ACCEPTOR, DIALER, Node, Random, Rig, pattern, until};
use crate::transport::{Conn, Token};

/// One end of a connection that sends a pattern, and checks the same coming back.
pub struct Flow {
    conn: Conn,
    written: usize,
    got: Vec<u8>,
}

impl Flow {
    pub fn new(conn: Conn) -> Self {
        Self {
            conn,
            written: 0,
            got: Vec::new(),
        }
    }

    /// Says whether all of `data` has come.
    pub fn step(&mut self, data: &[u8], piece: usize) -> bool {
        let rest = &data[self.written..];
        if !rest.is_empty() {
            self.written += self.conn.write(&[rest[..rest.len().min(piece)].into()]);
        }
        let before = self.got.len();
        drain(&mut self.conn, &mut self.got).unwrap();
        assert!(
            self.got[before..] == data[before..self.got.len()],
            "wrong bytes after {before}"
        );
        self.got.len() == data.len()
    }
}

pub fn flows(rig: &mut Rig) -> [Flow; 2] {
    [DIALER, ACCEPTOR].map(|end| Flow::new(rig.conns[end].take().unwrap()))
}

/// Moves `data` both ways, in pieces of every size.
pub fn exchange(nodes: &mut [Node], flows: &mut [Flow], data: &[u8]) {
    let mut random = Random(data.len() as u64);
    until("the exchange", || {
        nodes.iter_mut().for_each(Node::poll);
        let mut step = |it: &mut Flow| it.step(data, random.size(14));
        let done: usize = flows.iter_mut().map(|it| usize::from(step(it))).sum();
        done == flows.len()
    });
}

fn pairs(node: &Node) -> usize {
    node.host.verbs().unwrap().hub.station.pairs(0)
}

#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn a_session_is_promoted_and_demoted_with_its_order_kept() {
    let (mut rig, data) = (
        rig_with(|it| it.ib.max_pairs = Some(1)),
        pattern(1, 3 << 19),
    );
    assert_eq!(pairs(&rig.nodes[DIALER]), 0);
    let mut flows = flows(&mut rig);
    for round in 1..=2 {
        exchange(&mut rig.nodes, &mut flows, &data[..round * (600 << 10)]);
        until("the promotion", || {
            rig.nodes.iter_mut().for_each(Node::poll);
            rig.nodes.iter().all(|it| pairs(it) == 1)
        });
        exchange(&mut rig.nodes, &mut flows, &data[..round * (700 << 10)]);
        until("the demotion", || {
            exchange(&mut rig.nodes, &mut flows, &data[..round * (700 << 10)]);
            std::thread::sleep(std::time::Duration::from_millis(2));
            rig.nodes.iter().all(|it| pairs(it) == 0)
        });
    }
    exchange(&mut rig.nodes, &mut flows, &data);
}

/// The dialer has no budget of its own, so it is the acceptor that turns it to datagrams.
#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn five_hundred_peers_stay_within_the_budget() {
    const BUDGET: usize = 16;
    let limit = |it: &mut Settings| it.ib.max_pairs = Some(BUDGET);
    let mut rig = Rig::between(vec![
        node_with("rxe0:1", |_| {}),
        node_with("rxe1:1", limit),
    ]);
    let (mut flows, data) = (
        vec![Flow::new(rig.conns[DIALER].take().unwrap())],
        pattern(1, 100),
    );
    // In groups, so that a slow machine shows progress within each wait.
    for group in 0..10 {
        let tokens = (0..50).map(|it| 10 + 50 * group + it as Token);
        let dialed: Vec<_> = tokens
            .clone()
            .map(|it| Flow::new(rig.dial_again(it)))
            .collect();
        flows.extend(dialed);
        flows.extend(tokens.map(|it| Flow::new(rig.accept(it))));
    }
    flows.push(Flow::new(rig.accept(1)));
    exchange(&mut rig.nodes, &mut flows, &data);
    assert_eq!(pairs(&rig.nodes[ACCEPTOR]), BUDGET / 2);
}

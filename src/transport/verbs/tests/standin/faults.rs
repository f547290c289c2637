//! Silence, loss and failure.

use std::time::Duration;

use super::super::await_end;
use super::super::datagrams::{exchange, flows};
use super::{expect_alive, node, node_with, rig, rig_on};
use crate::error::Error;
use crate::sys::verbs::standin::{set, take};
use crate::transport::Network;
use crate::transport::conformance::rig::{ACCEPTOR, DIALER, Node, Rig, pattern, until};

/// A setting of a device, which is zero again once this is dropped.
struct Fault(&'static str, &'static str);

impl Fault {
    fn new(device: &'static str, name: &'static str, value: i64) -> Self {
        set(device, name, value);
        Self(device, name)
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        set(self.0, self.1, 0);
    }
}

fn poll_for(nodes: &mut [Node], time: Duration) {
    for _ in 0..time.as_millis() / 5 {
        nodes.iter_mut().for_each(Node::poll);
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn silent_neighbours_hold_up_no_other_dial() {
    let silent = ["irdma0", "bnxt_re0", "mlx5_bond_0"];
    let addresses = silent.map(|it| node(it).host.address().clone());
    let _out = silent.map(|it| Fault::new(it, "unplugged", 1));
    let mut nodes = vec![node("rxe0"), node("rxe1")];
    let host = &mut nodes[0].host;
    let mut dials = addresses.map(|it| host.dial(&host.paths(&it)[0], 9).unwrap());
    let mut rig = Rig::between(nodes).connected();
    assert!(
        dials[2].peek().is_ok(),
        "the live peer waited for all three"
    );
    assert_eq!(
        await_end(rig.node(DIALER), &mut dials[2], 9),
        Error::Unreachable
    );
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn one_address_handle_serves_every_connection_to_a_port() {
    take("slow0", "handles");
    let mut rig = rig(["slow0", "rxe0"]);
    let _dialed: Vec<_> = (0..20).map(|it| rig.dial_again(10 + it)).collect();
    let _accepted: Vec<_> = (0..20).map(|it| rig.accept(100 + it)).collect();
    assert_eq!(take("slow0", "handles"), 1);
}

/// Both wait for the same five seconds, with the patience that a lane with a spare path asks for.
#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn a_dial_and_a_queue_pair_outlast_five_seconds_of_silence() {
    let mut rig = rig(["edr0", "edr1"]);
    let out = Fault::new("edr1", "unplugged", 1);
    let mut dialed = rig.dial_again(9);
    for conn in [&mut dialed, rig.conn(DIALER)] {
        conn.set_patience(Duration::from_secs(5));
    }
    rig.send(DIALER, b"late");
    poll_for(&mut rig.nodes, Duration::from_secs(5));
    drop(out);
    assert_eq!(rig.receive(ACCEPTOR, 4), b"late");
    until("the dial", || {
        rig.node(DIALER).poll();
        assert!(dialed.peek().is_ok());
        dialed.is_connected()
    });
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn a_closed_pair_gives_back_its_receive_buffer() {
    let mut rig = rig(["edr0", "edr1"]);
    take("edr0", "lost_receives");
    for token in 10..30 {
        let _ends = (rig.dial_again(token), rig.accept(token));
        poll_for(&mut rig.nodes, Duration::from_millis(5));
    }
    until("the last words", || {
        rig.node(DIALER).poll();
        set("edr0", "rc_pairs", -1) == 1
    });
    assert_eq!(take("edr0", "lost_receives"), 0);
    expect_alive(&mut rig);
}

/// The fabric fails the run if a completion queue overflows.
#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn many_connections_fail_together_within_the_completion_queue() {
    let mut rig = rig_on(["small0", "edr0"], |it| {
        (it.ib.datagrams, it.keepalive_interval) = (false, Some(Duration::from_secs(1)));
    });
    let mut dialed: Vec<_> = (0..40).map(|it| rig.dial_again(10 + it)).collect();
    until("the dials", || {
        rig.node(DIALER).poll();
        dialed.iter().all(|it| it.is_connected())
    });
    let _out = Fault::new("edr0", "unplugged", 1);
    take("small0", "requests");
    for conn in &mut dialed {
        while conn.write(&[b"x"[..].into()]) == 1 {}
    }
    // Unchecked, their windows would let them post more than its 1,024 entries.
    let requests = take("small0", "requests");
    assert!((128..512).contains(&requests), "{requests}");
    std::thread::sleep(Duration::from_millis(700));
    for (conn, token) in dialed.iter_mut().zip(10..) {
        await_end(rig.node(DIALER), conn, token);
    }
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn a_round_of_the_keepalive_probes_at_most_128() {
    let keepalive =
        |it: &mut crate::settings::Settings| it.keepalive_interval = Some(Duration::from_secs(1));
    let mut rig = Rig::between(vec![node_with("edr0", keepalive), node("edr1")]);
    let dialed: Vec<_> = (0..300).map(|it| rig.dial_again(10 + it)).collect();
    until("the dials", || {
        rig.node(DIALER).poll();
        dialed.iter().all(|it| it.is_connected())
    });
    let mut probes = 0;
    take("edr0", "probes");
    until("a probe of each", || {
        rig.node(DIALER).poll();
        let round = take("edr0", "probes");
        assert!(round <= 128, "{round}");
        probes += round;
        probes >= 300
    });
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn datagrams_survive_loss_duplicates_and_reordering() {
    let faults = [("loss", 5), ("duplicates", 10), ("reordering", 10)];
    let _faults = ["edr0", "edr1"].map(|device| faults.map(|it| Fault::new(device, it.0, it.1)));
    for max_pairs in [0, 1] {
        let mut rig = rig_on(["edr0", "edr1"], |it| it.ib.max_pairs = Some(max_pairs));
        let mut flows = flows(&mut rig);
        exchange(&mut rig.nodes, &mut flows, &pattern(1, 2 << 20));
    }
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn an_idle_session_ends_when_its_cable_is_pulled() {
    let mut rig = rig_on(["edr0", "edr1"], |it| {
        (it.ib.reliable, it.keepalive_interval) = (false, Some(Duration::from_secs(1)));
    });
    let _out = Fault::new("edr1", "unplugged", 1);
    let conn = &mut rig.conns[DIALER].take().unwrap();
    assert_eq!(
        await_end(rig.node(DIALER), conn, DIALER as u64),
        Error::EndpointTimeout
    );
}

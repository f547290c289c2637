//! What only the devices of the stand-in library show. `ctests/verbs/standin/devices.c` lists them.

mod devices;
mod faults;
mod gpu;

use super::{node_with, rig_on};
use crate::transport::conformance::rig::{ACCEPTOR, DIALER, Node, Rig};

fn node(devices: &str) -> Node {
    node_with(devices, |_| {})
}

fn rig(devices: [&str; 2]) -> Rig {
    rig_on(devices, |_| {})
}

#[track_caller]
fn expect_alive(rig: &mut Rig) {
    for end in [DIALER, ACCEPTOR] {
        rig.send(end, b"alive");
        assert_eq!(rig.receive(1 - end, 5), b"alive");
    }
}

//! Choosing among devices, and using each as it is.

use super::super::datagrams::{exchange, flows};
use super::super::{LEN, pulled};
use super::{expect_alive, node, node_with, rig, rig_on};
use crate::sys::verbs::standin::{set, take};
use crate::transport::address::ENVELOPE;
use crate::transport::conformance::memory::open;
use crate::transport::conformance::rig::{ACCEPTOR, DIALER, Rig, lend, pattern, settings, until};
use crate::transport::verbs::{Rdma, lacks_atomics};
use crate::transport::{Access, Address, Kind, Network, Operation, Path, has_spare};

const EIGHT: &str = "mlx5_[0-7]";

fn paths(ours: &str, theirs: &str) -> Vec<Path> {
    node(ours).host.paths(node(theirs).host.address())
}

fn names(paths: &[Path]) -> Vec<&str> {
    paths
        .iter()
        .map(|it| it.device.strip_suffix(":1").unwrap())
        .collect()
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn the_partition_is_one_with_full_membership() {
    expect_alive(&mut rig(["partitioned0"; 2]));
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn a_port_follows_its_partition_and_its_lid() {
    for reliable in [true, false] {
        let mut rig = rig_on(["partitioned0"; 2], |it| it.ib.reliable = reliable);
        let (shift, lid) = (
            set("partitioned0", "pkey_shift", 1),
            set("partitioned0", "lid", -1),
        );
        let ports = [DIALER, ACCEPTOR].map(|end| rig.node(end).devices.rdma.ports()[0].clone());
        until("the new index", || {
            ports.iter().all(|it| it.place().pkey_index == 0)
        });
        rig.conns = [Some(rig.dial_again(DIALER as u64)), None];
        rig = rig.connected();

        set("partitioned0", "lid", 999);
        until("the new LID", || {
            ports.iter().all(|it| it.place().info.lid == 999)
        });
        let devices = rig.nodes.iter().map(|it| it.devices.clone());
        let workers = devices
            .map(crate::transport::conformance::rig::Node::beside)
            .collect();
        Rig::between(workers).connected();
        set("partitioned0", "lid", lid);
        set("partitioned0", "pkey_shift", shift);
    }
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn bandwidth_comes_before_nearness() {
    let all = format!("front0,{EIGHT}");
    let found = paths(&all, &all);
    let eight = [4, 5, 6, 7, 0, 1, 2, 3].map(|it| format!("mlx5_{it}"));
    assert!(names(&found)[..8] == eight && names(&found)[8] == "front0");
    let found = paths("front0,routed0", "front1,routed1");
    assert_eq!((names(&found)[0], found[0].bandwidth), ("routed0", 400_000));
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn eight_ports_leave_room_for_tcp_in_an_address() {
    let node = node_with(&format!("lo,{EIGHT}"), |it| it.transports.tcp = true);
    let address = Address::unpack(&node.host.address().pack(ENVELOPE.limit)).unwrap();
    assert_eq!(
        [Kind::Verbs, Kind::Tcp].map(|it| address.ports_of(it).count()),
        [8, 1]
    );
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn a_bond_and_a_400_gbit_port_give_two_rails_and_no_spare() {
    for (ours, theirs) in [("mlx5_bond_0", "rxe0"), ("mlx5_4", "mlx5_5")] {
        let nodes = vec![node(ours), node(theirs)];
        let found = nodes[0].host.paths(nodes[1].host.address());
        assert!(found.len() == 2 && found[0].is_apart_from(&found[1]) && !has_spare(&found));
        let mut rig = Rig {
            conns: [None, None],
            nodes,
        };
        rig.conns[DIALER] = rig.node(DIALER).host.dial(&found[1], DIALER as u64).ok();
        rig.connected();
    }
    assert_eq!(paths("edr0", "edr1").len(), 1);
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn an_address_marks_the_device_for_atomics() {
    let found = paths("rxe0,edr0", "rxe1,mlx5_4");
    assert_eq!(
        found.iter().map(lacks_atomics).collect::<Vec<_>>(),
        [false, true, false]
    );
    assert!(lacks_atomics(&paths("rxe0", "rxe1,mlx5_4")[0]));
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn roce_takes_the_ports_class_or_the_lossless_one() {
    for (device, asked, class) in [
        ("rxe0", None, 106),
        ("mlx5_bond_0", None, 162),
        ("rxe0", Some(3), 3),
        ("edr0", None, 0),
    ] {
        rig_on([device; 2], |it| it.ib.traffic_class = asked);
        assert_eq!(set(device, "traffic_class", -1), class, "{device}");
    }
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn ordering_is_relaxed_only_where_no_peer_writes() {
    for is_relaxed in [true, false] {
        let rig = &mut rig_on(["edr0", "edr1"], |it| {
            it.ib.relaxed_ordering = Some(is_relaxed)
        });
        let (mut memory, mut data) = (vec![0; LEN], pattern(1, LEN));
        let (target, _registration) = open(rig, &mut memory);
        let (operation, address) = (
            Operation::Put(data[..].into()),
            memory.as_ptr().addr() as u64,
        );
        take("edr1", "relaxed_bytes");
        assert_eq!(
            rig.access(
                DIALER,
                &Access {
                    operation,
                    address,
                    target: &target
                }
            ),
            Some(Ok(0))
        );
        assert_eq!(take("edr1", "relaxed_bytes"), 0);
        pulled(rig, lend(&mut data));
        assert_eq!(
            take("edr1", "relaxed_bytes"),
            (LEN * usize::from(is_relaxed)) as i64
        );
    }
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn a_device_that_holds_96_bytes_inline_gets_96() {
    let mut rig = rig(["bnxt_re0"; 2]);
    take("bnxt_re0", "inline_bytes");
    for (len, inline) in [(96, 96), (97, 0)] {
        rig.send(DIALER, &pattern(1, len));
        assert_eq!(rig.receive(ACCEPTOR, len), pattern(1, len));
        assert_eq!(take("bnxt_re0", "inline_bytes"), inline);
    }
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn a_device_with_no_shared_queue_or_no_rc_takes_datagrams() {
    for devices in [["irdma0", "rxe0"], ["efa0", "efa0"]] {
        let mut rig = rig(devices);
        assert_eq!(
            rig.node(DIALER).devices.resources()[0].transport,
            "ud_verbs"
        );
        let mut flows = flows(&mut rig);
        exchange(&mut rig.nodes, &mut flows, &pattern(1, 1 << 19));
        assert_eq!(set(devices[0], "most_rc_pairs", -1), 0);
    }
    assert!(paths("efa0", "edr0").is_empty());
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn a_device_that_cannot_connect_is_not_offered() {
    let mut settings = settings(Kind::Verbs, "irdma0,efa0,iwarp0,edr0");
    settings.ib.datagrams = false;
    assert_eq!(format!("{:?}", Rdma::discover(&settings)), r#"["edr0:1"]"#);
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn a_port_that_will_not_open_leaves_the_others() {
    let mut rig = rig(["broken0,edr0"; 2]);
    assert_eq!(&*rig.conn(DIALER).device(), "edr0:1");
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn the_budget_follows_the_devices_limit() {
    take("small0", "most_rc_pairs");
    let mut rig = rig(["small0", "edr0"]);
    let _dialed: Vec<_> = (0..100).map(|it| rig.dial_again(10 + it)).collect();
    let _accepted: Vec<_> = (0..100).map(|it| rig.accept(200 + it)).collect();
    assert!(take("small0", "most_rc_pairs") <= 16);
}

/// The stand-in pins nothing, so it takes a registration of any size.
#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn the_cache_keeps_to_ulimit_unless_the_process_is_exempt() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
    let (limit, sets) = (getrlimit(Resource::Memlock), capabilities(None).unwrap());
    let map = std::fs::read_to_string("/proc/self/uid_map").unwrap();
    let is_exempt = sets.effective.contains(CapabilitySet::IPC_LOCK) && map.contains("4294967295");
    setrlimit(
        Resource::Memlock,
        Rlimit {
            current: Some(64 << 10),
            ..limit
        },
    )
    .unwrap();
    let mut data = pattern(1, LEN);
    let mut repeats = || {
        let rig = &mut rig(["edr0", "edr1"]);
        [(); 2].map(|()| pulled(rig, lend(&mut data)).1)[1]
    };
    let with_capability = repeats();
    let mut fewer = sets;
    fewer.effective.remove(CapabilitySet::IPC_LOCK);
    set_capabilities(None, fewer).unwrap();
    let without = repeats();
    set_capabilities(None, sets).unwrap();
    setrlimit(Resource::Memlock, limit).unwrap();
    assert_eq!([with_capability, without], [usize::from(!is_exempt), 1]);
}

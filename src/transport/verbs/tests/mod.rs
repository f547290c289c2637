//! What is particular to verbs. The tests here need the two devices and the cable that both
//! `tools/rdma-vm` and the stand-in library have. They run one at a time: `make test-verbs`.

mod costs;
mod datagrams;
mod standin;

use std::process::Command;
use std::time::{Duration, Instant};

use rustix::mm::{Advice, MremapFlags};

use crate::error::Error;
use crate::settings::Settings;
use crate::sys::mapping::{Mapping, Place};
use crate::sys::span::Dst;
use crate::sys::verbs::standin::{is_present, set};
use crate::sys::verbs::{Sysfs, counts};
use crate::transport::conformance::memory::open;
use crate::transport::conformance::rig::{
    ACCEPTOR, DIALER, Node, Rig, drain, lend, pattern, settings, until,
};
use crate::transport::{Access, Conn, Kind, Network, Operation, Step};

const LEN: usize = 1 << 20;

fn node_with(devices: &str, change: impl Fn(&mut Settings)) -> Node {
    let mut settings = settings(Kind::Verbs, devices);
    change(&mut settings);
    Node::new(settings)
}

fn rig_on(devices: [&str; 2], change: impl Fn(&mut Settings)) -> Rig {
    Rig::between(devices.map(|it| node_with(it, &change)).into()).connected()
}

fn rig_with(change: impl Fn(&mut Settings)) -> Rig {
    rig_on(["rxe0:1", "rxe1:1"], change)
}

/// Sleeps until the connection ends, and returns why.
fn await_end(node: &mut Node, conn: &mut Conn, token: u64) -> Error {
    loop {
        if let Err(error) = drain(conn, &mut Vec::new()) {
            return error;
        }
        node.sleep_until_noticed(token);
    }
}

/// What the acceptor gets when it pulls `data`, and how many registrations exposing it took.
fn pulled(rig: &mut Rig, data: Dst<'_>) -> (Vec<u8>, usize) {
    // SAFETY: the exposure ends in this function.
    let data = unsafe { Dst::from_raw(data.as_ptr(), data.len()) };
    counts::take();
    let exposure = rig.conn(DIALER).expose(data.as_src()).unwrap();
    let (registrations, mut into) = (counts::take().reg_mr, vec![0; data.len()]);
    let step = rig
        .conn(ACCEPTOR)
        .pull(1, lend(&mut into), &exposure.description, 0);
    assert_eq!(rig.outcome(ACCEPTOR, 1, step), Some(Ok(0)));
    (into, registrations)
}

/// Fills `memory`, which must then be pulled intact, by a new registration and then by the same.
#[track_caller]
fn expect_fresh(rig: &mut Rig, memory: Dst<'_>, seed: u64) {
    let data = pattern(seed, memory.len());
    memory.copy_from(data[..].into());
    let [first, second] = [(); 2].map(|()| pulled(rig, memory));
    assert!(first.0 == data && second.0 == data, "stale pages");
    assert_eq!((first.1, second.1), (1, 0));
}

#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn the_cache_forgets_pages_that_are_gone() {
    let rig = &mut rig_with(|_| {});
    let first = Mapping::private(LEN, Place::ANYWHERE).unwrap();
    let address = first.bytes().as_ptr();
    expect_fresh(rig, first.bytes(), 1);

    drop(first);
    // SAFETY: each call replaces or discards only pages of this test's.
    unsafe {
        let memory = Mapping::private(LEN, Place::exactly(address.addr())).unwrap();
        expect_fresh(rig, memory.bytes(), 2);

        let middle = Mapping::private(4096, Place::exactly(address.addr() + LEN / 2));
        std::mem::forget(middle.unwrap());
        expect_fresh(rig, memory.bytes(), 3);

        rustix::mm::madvise(address.cast(), 4096, Advice::LinuxDontNeed).unwrap();
        expect_fresh(rig, memory.bytes(), 4);

        // Half of it was registered, which must not keep the whole from moving.
        let other = Mapping::private(LEN, Place::ANYWHERE).unwrap();
        expect_fresh(rig, other.bytes().take(LEN / 2), 5);
        let from = other.bytes().as_ptr();
        rustix::mm::mremap_fixed(from.cast(), LEN, LEN, MremapFlags::MAYMOVE, address.cast())
            .unwrap();
        std::mem::forget(other);
        let other = Mapping::private(LEN, Place::exactly(from.addr())).unwrap();
        expect_fresh(rig, other.bytes().take(LEN / 2), 6);
        expect_fresh(rig, memory.bytes(), 7);
    }
}

#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn the_cache_forgets_what_free_returns() {
    // The C library always maps and unmaps a block of this size.
    const BLOCK: usize = 40 << 20;
    let rig = &mut rig_with(|_| {});
    let addresses = [1, 2, 3].map(|seed| {
        let mut block = Vec::<u8>::with_capacity(BLOCK);
        expect_fresh(rig, Dst::from(block.spare_capacity_mut()).take(LEN), seed);
        block.as_ptr()
    });
    assert_eq!(
        addresses[1], addresses[2],
        "the same address was not used again"
    );
}

#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn a_fork_leaves_the_parent_its_pages_and_connections() {
    let mut rig = rig_with(|_| {});
    let memory = Mapping::private(LEN, Place::ANYWHERE).unwrap();
    expect_fresh(&mut rig, memory.bytes(), 1);
    // SAFETY: the child only drops what it inherited, and exits.
    let child = unsafe { libc::fork() };
    if child == 0 {
        drop(rig);
        std::thread::sleep(Duration::from_millis(200));
        // SAFETY: as above.
        unsafe { libc::_exit(0) };
    }
    let (data, mut status) = (pattern(2, LEN), -1);
    memory.bytes().copy_from(data[..].into());
    // SAFETY: `status` is a place for the result.
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert!(status == 0 && pulled(&mut rig, memory.bytes()).0 == data);
}

#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn nothing_is_cached_that_could_go_unseen() {
    let file = crate::sys::mapping::shared_file("test", LEN).unwrap();
    let shared = Mapping::shared(file, LEN, Place::ANYWHERE).unwrap();
    let private = Mapping::private(LEN, Place::ANYWHERE).unwrap();
    for (memory, rcache) in [(shared, true), (private, false)] {
        let rig = &mut rig_with(|it| it.ib.rcache = rcache);
        assert_eq!([(); 2].map(|()| pulled(rig, memory.bytes()).1), [1, 1]);
    }
}

#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn a_pull_that_overlaps_a_revoke_fails() {
    let (mut data, mut into) = (pattern(1, LEN), vec![0; LEN]);
    let mut rig = rig_with(|it| it.ib.rcache = false);
    let mut exposure = rig.conn(DIALER).expose(lend(&mut data).as_src()).unwrap();
    // More than the send queue holds, so the last pulls wait for the acceptor's next call.
    for ticket in 0..60 {
        let step =
            rig.conn(ACCEPTOR)
                .pull(ticket, lend(&mut into[..4096]), &exposure.description, 0);
        assert_eq!(step, Step::Started);
    }
    rig.conn(DIALER).revoke();
    exposure.guard = None;
    let mut outcomes = Vec::new();
    until("the pulls", || {
        rig.noticed(ACCEPTOR);
        outcomes.extend(rig.conn(ACCEPTOR).finished());
        outcomes.len() == 60
    });
    assert_eq!(outcomes[59], (59, Err(Error::Canceled)));
    rig.send(DIALER, b"alive");
    assert_eq!(rig.receive(ACCEPTOR, 5), b"alive");
}

#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn a_stale_key_fails_the_operation_and_breaks_the_path() {
    let (mut rig, mut memory) = (rig_with(|_| {}), vec![0; 64]);
    let (target, _) = open(&mut rig, &mut memory);
    let put = Operation::Put(b"late"[..].into());
    let access = Access {
        operation: put,
        address: memory.as_ptr().addr() as u64,
        target: &target,
    };
    assert_eq!(rig.access(DIALER, &access), Some(Err(Error::Unreachable)));
    let conn = &mut rig.conns[ACCEPTOR].take().unwrap();
    assert_eq!(
        await_end(rig.node(ACCEPTOR), conn, ACCEPTOR as u64),
        Error::Unreachable
    );
    assert_eq!(memory, [0; 64]);
}

#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn a_dial_without_the_secret_is_refused() {
    let mut rig = rig_with(|_| {});
    let mut address = rig.node(ACCEPTOR).host.address().clone();
    address.secret ^= 1;
    let node = rig.node(DIALER);
    let mut conn = node.host.dial(&node.host.paths(&address)[0], 9).unwrap();
    assert_eq!(await_end(node, &mut conn, 9), Error::NotConnected);
    rig.node(ACCEPTOR).poll();
    assert!(rig.node(ACCEPTOR).accepted.is_empty());
}

#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn two_devices_give_two_rails() {
    let [near, far] = [(); 2].map(|()| Node::new(settings(Kind::Verbs, "rxe0:1,rxe1:1")));
    let paths = near.host.paths(far.host.address());
    let devices: Vec<_> = paths.iter().map(|it| &*it.device).collect();
    assert_eq!(devices, ["rxe0:1", "rxe1:1"]);
    assert_ne!(paths[0].remote, paths[1].remote);
}

/// With no retry allowed, a receive queue that ran dry would fail a connection.
#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn many_senders_never_overrun_an_idle_receiver() {
    const SENDERS: u64 = 40;
    let (mut rig, data) = (rig_with(|it| it.ib.rnr_retry_count = 0), pattern(1, 600));
    let mut near: Vec<_> = (0..SENDERS)
        .map(|it| (rig.dial_again(10 + it), 0))
        .collect();
    let write = |rig: &mut Rig, near: &mut [(Conn, usize)]| {
        rig.node(DIALER).poll();
        for (conn, written) in near {
            while *written < data.len() && conn.write(&[data[*written..=*written].into()]) == 1 {
                *written += 1;
            }
            assert!(conn.peek().is_ok());
        }
    };
    until("the first windows", || {
        write(&mut rig, &mut near);
        near.iter()
            .all(|(conn, written)| *written > 0 && conn.delivered())
    });
    assert!(near.iter().all(|(_, written)| *written < data.len()));
    let mut far: Vec<_> = (0..SENDERS)
        .map(|it| (rig.accept(100 + it), Vec::new()))
        .collect();
    until("the rest", || {
        write(&mut rig, &mut near);
        rig.node(ACCEPTOR).poll();
        far.iter_mut()
            .for_each(|(conn, got)| drain(conn, got).unwrap());
        far.iter().all(|(_, got)| *got == data)
    });
}

/// Out while it lives.
struct PulledCable;

fn set_cable(state: &str) {
    if is_present() {
        set("rxe0", "unplugged", (state == "down").into());
        return;
    }
    assert!(
        Command::new("ip")
            .args(["link", "set", "wire0", state])
            .status()
            .unwrap()
            .success()
    );
}

impl Drop for PulledCable {
    fn drop(&mut self) {
        set_cable("up");
        until("the port", || {
            Sysfs::of("rxe0")
                .read("ports/1/state")
                .unwrap()
                .ends_with(" ACTIVE")
        });
    }
}

#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn an_idle_peer_lives_until_the_cable_is_pulled() {
    let mut rig = rig_with(|it| it.keepalive_interval = Some(Duration::from_secs(1)));
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(2) {
        rig.node(DIALER).poll();
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(rig.conn(DIALER).peek().is_ok());
    let _cable = PulledCable;
    set_cable("down");
    for end in [DIALER, ACCEPTOR] {
        let conn = &mut rig.conns[end].take().unwrap();
        assert_eq!(
            await_end(rig.node(end), conn, end as u64),
            Error::EndpointTimeout
        );
    }
    let address = rig.node(ACCEPTOR).host.address().clone();
    let host = &mut rig.node(DIALER).host;
    assert_eq!(
        host.dial(&host.paths(&address)[0], 9).err(),
        Some(Error::Unreachable)
    );
}

#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn a_worker_gives_atomics_to_its_own_device() {
    use crate::sys::cpu::AtomicOp::*;
    let (mut memory, mut model, rig) = (pattern(1, 8), pattern(1, 8), &mut rig_with(|_| {}));
    let (_, registration) = open(rig, &mut memory);
    let (address, new) = (memory.as_ptr().addr() as u64, u64::MAX);
    let swaps = [1, 7].map(|expected| CompareSwap { expected, new });
    for op in [
        Add(3),
        And(0xff0),
        Or(5),
        Xor(1 << 63),
        Swap(7),
        swaps[0],
        swaps[1],
    ] {
        counts::take();
        assert_eq!(
            registration.pins.atomic(op, address),
            op.apply(lend(&mut model))
        );
        assert!(memory == model && counts::take().requests > 0, "{op:?}");
    }
}

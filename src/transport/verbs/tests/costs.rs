//! The figures of docs/verbs.md. The keepalive is off, since it posts requests of its own.

use super::{LEN, pulled, rig_with};
use crate::sys::cpu::AtomicOp;
use crate::sys::mapping::{Mapping, Place, shared_file};
use crate::sys::verbs::counts::{self, Counts};
use crate::transport::conformance::memory::open;
use crate::transport::conformance::rig::{ACCEPTOR, DIALER, Rig, lend, pattern, until};
use crate::transport::devices::Rights;
use crate::transport::{Access, Network, Operation, Step};

fn quiet_rig() -> Rig {
    rig_with(|it| it.keepalive_interval = None)
}

/// What so many rounds cost, after one to warm up.
fn count(rig: &mut Rig, rounds: usize, mut round: impl FnMut(&mut Rig)) -> Counts {
    round(rig);
    counts::take();
    (0..rounds).for_each(|_| round(rig));
    counts::take()
}

fn posts(counts: Counts) -> [usize; 3] {
    [counts.post_send, counts.requests, counts.signalled]
}

fn registering(counts: Counts) -> [usize; 4] {
    [
        counts.reg_mr,
        counts.map_reads,
        counts.cache_locks,
        counts.cache_ioctls,
    ]
}

#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn of_sends() {
    let (rig, data) = (&mut quiet_rig(), pattern(1, 32 << 10));
    let longest_header = crate::transport::frame::LONGEST;
    for (len, segments, signalled) in [
        (128, 1, 2),
        ((8 << 10) + longest_header, 1, 64),
        (32 << 10, 4, 64),
    ] {
        let counts = count(rig, 32, |rig| {
            for end in [DIALER, ACCEPTOR] {
                rig.send(end, &data[..len]);
                rig.receive(1 - end, len);
            }
        });
        assert_eq!(posts(counts), [64, 64 * segments, signalled], "{len}");
        assert_eq!(
            (counts.post_recv, registering(counts)),
            (4 * segments, [0; 4])
        );
    }
}

#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn of_puts_gets_and_pulls() {
    let (mut memory, mut local, rig) = (vec![0; LEN], vec![0; LEN], &mut quiet_rig());
    let (target, _registration) = open(rig, &mut memory);
    let (local, address) = (lend(&mut local), memory.as_ptr().addr() as u64);
    let transfers = [8, 8 << 10, LEN].map(|len| {
        [
            Operation::Put(local.as_src().take(len)),
            Operation::Get(local.take(len)),
        ]
        .map(|it| (it, len))
    });
    let add = (Operation::Atomic(AtomicOp::Add(1), 8), 8);
    for &(operation, len) in transfers.as_flattened().iter().chain([&add]) {
        let access = Access {
            operation,
            address,
            target: &target,
        };
        let run = |rig: &mut Rig| assert!(rig.access(DIALER, &access).unwrap().is_ok());
        run(rig);
        let counts = count(rig, 1, run);
        assert_eq!(posts(counts), [1, 1, 1], "{operation:?}");
        assert_eq!(
            registering(counts),
            [0, 0, 0, usize::from(len == LEN)],
            "{operation:?}"
        );
    }
    let pull = |rig: &mut Rig| {
        let exposure = rig
            .conn(ACCEPTOR)
            .expose(local.as_src().take(LEN / 2))
            .unwrap();
        let step = rig
            .conn(DIALER)
            .pull(1, local.skip(LEN / 2), &exposure.description, 0);
        // The epoch is read only once the data has come.
        assert!(counts::take().requests == 1 && step == Step::Started);
        assert_eq!(rig.outcome(DIALER, 1, step), Some(Ok(0)));
        counts::take()
    };
    counts::take();
    assert_eq!(posts(pull(rig)), [1, 1, 1]);
}

/// Shared memory is never cached, and here there is no cache at all.
#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn with_a_loan_nothing_is_registered_or_asked() {
    let memory = Mapping::shared(shared_file("test", LEN).unwrap(), LEN, Place::ANYWHERE).unwrap();
    let (rig, data) = (&mut rig_with(|it| it.ib.rcache = false), pattern(1, LEN));
    let (bytes, node) = (memory.bytes(), rig.node(DIALER));
    bytes.copy_from(data[..].into());
    let registration = node
        .devices
        .register(bytes.as_ptr().addr(), LEN, Rights::READ, false)
        .unwrap();
    let loan = node.host.lend(&registration.pins);
    assert!(pulled(rig, bytes.skip(100)) == (data[100..].to_vec(), 0));
    // The program may since have freed that memory, and mapped other pages in its place.
    drop(loan);
    assert_eq!(pulled(rig, bytes).1, 1);
}

#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn a_miss_in_a_watched_mapping_lists_no_mappings() {
    let (rig, memory) = (
        &mut quiet_rig(),
        Mapping::private(LEN, Place::ANYWHERE).unwrap(),
    );
    let mut expose = |offset| {
        // SAFETY: the exposure ends here.
        let data = unsafe { crate::sys::span::Src::from_raw(memory.bytes().as_ptr(), LEN) };
        counts::take();
        rig.conn(DIALER)
            .expose(data.skip(offset).take(LEN / 4))
            .unwrap();
        registering(counts::take())
    };
    assert_eq!(expose(0), [1, 1, 1, 1]);
    assert_eq!(expose(LEN / 2), [1, 0, 1, 1]);
    assert_eq!(expose(0), [0, 0, 1, 1]);
    assert_eq!(expose(0), [0, 0, 0, 1]);
}

#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn a_worker_with_no_connection_keeps_its_idle_shortcuts() {
    let mut rig = quiet_rig();
    assert!(!rig.node(DIALER).host.is_quiet());
    rig.conns = [None, None];
    until("quiet", || {
        rig.node(DIALER).poll();
        rig.node(DIALER).host.is_quiet()
    });
}

#[test]
#[ignore = "needs RDMA devices: make test-verbs"]
fn a_computing_receiver_takes_512_messages() {
    let mut rig = quiet_rig();
    let _others: Vec<_> = (0..50).map(|it| rig.dial_again(10 + it)).collect();
    let _accepted: Vec<_> = (0..50).map(|it| rig.accept(100 + it)).collect();
    let (mut last, data, mut written) = (rig.dial_again(2), pattern(1, 512), 0);
    until("the window", || {
        rig.node(DIALER).poll();
        written += last.write(&[data[written..=written].into()]);
        written == data.len()
    });
    let (mut far, mut got) = (rig.accept(3), Vec::new());
    until("the messages", || {
        rig.node(ACCEPTOR).poll();
        super::drain(&mut far, &mut got).unwrap();
        got == data
    });
}

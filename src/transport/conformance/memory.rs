//! Direct access to the peer's memory. A transport may refuse what it does not offer, and each
//! case says which must not.

use super::rig::{ACCEPTOR, DIALER, Random, Rig, lend, pattern};
use crate::sys::cpu::AtomicOp;
use crate::sys::process::Witness;
use crate::transport::devices::{Registration, Rights};
use crate::transport::{Access, Exposure, Kind, Operation, Outcome, Target};

fn expose(rig: &mut Rig, end: usize, data: &mut [u8]) -> Option<Exposure> {
    let exposure = rig.conn(end).expose(lend(data).as_src());
    assert_eq!(exposure.is_none(), rig.conn(end).kind() == Kind::Tcp);
    exposure
}

fn pull(
    rig: &mut Rig,
    end: usize,
    into: &mut [u8],
    from: &Exposure,
    offset: usize,
) -> Option<Outcome> {
    let step = rig.conn(end).pull(5, lend(into), &from.description, offset);
    rig.outcome(end, 5, step)
}

pub fn pulls_copy_any_part(kind: Kind) {
    const LEN: usize = (5 << 20) + 3;
    let (mut data, mut random) = (pattern(9, LEN), Random(10));
    let mut rig = Rig::dial(kind).connected();
    for end in [DIALER, ACCEPTOR] {
        let Some(exposure) = expose(&mut rig, 1 - end, &mut data) else {
            return;
        };
        for len in (0..8)
            .map(|_| random.size(19))
            .chain([LEN])
            .collect::<Vec<_>>()
        {
            let (offset, mut into) = (random.below(LEN - len + 1), vec![0; len + 2]);
            assert_eq!(
                pull(&mut rig, end, &mut into[1..=len], &exposure, offset),
                Some(Ok(0))
            );
            assert!(into[1..=len] == data[offset..][..len] && [into[0], into[len + 1]] == [0, 0]);
        }
    }
}

pub fn pulls_fail_after_a_revoke(kind: Kind) {
    let (mut data, mut into) = (pattern(11, 300_000), vec![0; 300_000]);
    let mut rig = Rig::dial(kind).connected();
    for len in [100, 300_000] {
        let Some(mut exposure) = expose(&mut rig, DIALER, &mut data) else {
            return;
        };
        rig.conn(DIALER).revoke();
        exposure.guard = None;
        assert_ne!(
            pull(&mut rig, ACCEPTOR, &mut into[..len], &exposure, 0),
            Some(Ok(0))
        );
    }
    let exposure = expose(&mut rig, DIALER, &mut data).unwrap();
    assert_eq!(
        pull(&mut rig, ACCEPTOR, &mut into, &exposure, 0),
        Some(Ok(0)),
        "a later exposure works"
    );
    assert!(into == data);
}

pub fn pulls_fail_after_a_drop(kind: Kind) {
    let (mut data, mut into) = (pattern(12, 300_000), vec![0; 300_000]);
    let mut rig = Rig::dial(kind).connected();
    let Some(exposure) = expose(&mut rig, DIALER, &mut data) else {
        return;
    };
    rig.conns[DIALER] = None;
    assert_ne!(
        pull(&mut rig, ACCEPTOR, &mut into, &exposure, 0),
        Some(Ok(0))
    );
}

/// Opens memory of the acceptor's to the dialer.
pub fn open(rig: &mut Rig, memory: &mut [u8]) -> (Target, Registration) {
    static SECRET: u64 = 0x5ec2e7;
    let (rights, address) = (
        Rights {
            read: true,
            write: true,
        },
        memory.as_mut_ptr().expose_provenance(),
    );
    let registration = rig
        .node(ACCEPTOR)
        .devices
        .register(address, memory.len(), rights, true)
        .unwrap();
    let target = Target {
        witness: Witness {
            address: (&raw const SECRET).addr() as u64,
            value: SECRET,
        },
        device_keys: registration.keys.clone(),
        device_atomics: registration.atomics,
    };
    (target, registration)
}

pub fn puts_and_gets_need_no_call_from_the_target(kind: Kind) {
    const LEN: usize = 3 << 20;
    let (mut memory, mut model, mut random) = (vec![0; LEN], vec![0; LEN], Random(13));
    let mut rig = Rig::dial(kind);
    let (target, _registration) = open(&mut rig, &mut memory);
    for len in [1, 8, 128, 129, 8192, 8193, 100_000, LEN - 5] {
        let (offset, data, mut back) = (
            random.below(LEN - len),
            pattern(len as u64, len),
            vec![0; len],
        );
        let (address, target) = ((memory.as_ptr().addr() + offset) as u64, &target);
        let put = rig.access(
            DIALER,
            &Access {
                operation: Operation::Put(data[..].into()),
                address,
                target,
            },
        );
        let get = rig.access(
            DIALER,
            &Access {
                operation: Operation::Get(lend(&mut back)),
                address,
                target,
            },
        );
        let is_offered = matches!(kind, Kind::Verbs | Kind::Shm);
        assert!(
            [put, get]
                .iter()
                .all(|it| *it == Some(Ok(0)) || it.is_none() && !is_offered),
            "{len}: {put:?} {get:?}"
        );
        if put.is_some() {
            model[offset..][..len].copy_from_slice(&data);
        }
        assert!(get.is_none() || back == model[offset..][..len]);
    }
    assert!(memory == model);
}

pub fn atomics_match_the_processors(kind: Kind) {
    let (mut memory, mut model, mut random) = (pattern(14, 32), pattern(14, 32), Random(15));
    let mut rig = Rig::dial(kind);
    let (target, _registration) = open(&mut rig, &mut memory);
    assert_eq!(target.device_atomics, kind == Kind::Verbs);
    for _ in 0..200 {
        let width = 4 << random.below(2);
        let offset = random.below(16 / width) * width;
        let word = lend(&mut model[offset..][..width]);
        let value =
            (random.size(30) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - 8 * width);
        let present = AtomicOp::Add(0).apply(word).unwrap();
        let swaps = [present, value].map(|expected| AtomicOp::CompareSwap {
            expected,
            new: value,
        });
        let others = [
            AtomicOp::Add,
            AtomicOp::And,
            AtomicOp::Or,
            AtomicOp::Xor,
            AtomicOp::Swap,
        ]
        .map(|op| op(value));
        let op = [&others[..], &swaps].concat()[random.below(7)];
        let address = (memory.as_ptr().addr() + offset) as u64;
        let outcome = rig.access(
            DIALER,
            &Access {
                operation: Operation::Atomic(op, width),
                address,
                target: &target,
            },
        );
        // A device could change four bytes only by way of the eight around them.
        assert_eq!(
            outcome,
            (target.device_atomics && width == 8).then(|| Ok(op.apply(word).unwrap())),
            "{op:?}"
        );
    }
    assert_eq!(memory, model);
}

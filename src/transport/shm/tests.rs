//! A real ring, with every way of writing and reading it mixed.

use std::collections::VecDeque;
use std::rc::Rc;

use super::pair::FIRST_LAP;
use super::ring::{Reader, Writer};
use super::segment::{Header, Layout, RING_CAPACITY, RingMemory, Shared};
use crate::sys::mapping;
use crate::sys::span::Dst;

/// Bytes that pass for the marks of records still to come, wherever a unit starts in them.
fn forgery(random: &mut fastrand::Rng, sequence: u32, len: usize) -> Vec<u8> {
    let mark = || u64::from(sequence + random.u32(1..1000)) << 32 | 5;
    std::iter::repeat_with(mark)
        .flat_map(u64::to_le_bytes)
        .take(len)
        .collect()
}

/// Reads a whole record by the short way, or the rest of one or a half of that by the general way.
fn read_some(reader: &Reader<RingMemory>, random: &mut fastrand::Rng) -> Vec<u8> {
    let got;
    if let Some(record) = reader.whole_record(usize::MAX).filter(|_| random.bool()) {
        got = record.to_vec();
        reader.pass(got.len());
    } else {
        let rest = reader.peek().unwrap();
        got = rest.take(rest.len().div_ceil(random.usize(1..3))).to_vec();
        reader.consume(got.len());
    }
    if reader.owes_report() {
        reader.report(false);
    }
    got
}

#[test]
fn no_old_bytes_pass_for_a_record() {
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let file = mapping::shared_file("rucx-test", Header::LEN).unwrap();
        let header = Rc::new(Shared::<Header>::map(&file).unwrap());
        let writer = Writer::new(RingMemory::new(&header, 0), FIRST_LAP).claiming_below(u32::MAX);
        let reader = Reader::new(RingMemory::new(&header, 0), FIRST_LAP / 4);
        let (mut unread, mut written) = (VecDeque::new(), 0);
        for step in 0..40_000 {
            let longest = [24, 24, 100, 3000][step / 700 % 4];
            let len = random.usize(1..=longest);
            let record = forgery(&mut random, writer.sequence(), len);
            let fill = |space: Dst<'_>| _ = space.copy_from(record[..].into());
            if !writer.has_room(len) {
                writer.make_room(len, FIRST_LAP << (step / 2000 % 10), || seed == 0);
            }
            writer.in_burst.set(random.bool());
            if writer.write(len, fill).is_some() {
                unread.extend(record);
                written += 1;
            }
            // At times the reader is away, so that the ring is full of what it has not read.
            for _ in 0..random.usize(..6) * usize::from(step % 4000 >= 600) {
                let got = read_some(&reader, &mut random);
                assert!(got.len() <= unread.len(), "seed {seed}");
                assert!(unread.drain(..got.len()).eq(got), "seed {seed}");
            }
        }
        assert!(written > 25_000 && unread.len() < FIRST_LAP, "seed {seed}");
        assert_eq!(
            writer.lap(),
            if seed == 0 { RING_CAPACITY } else { FIRST_LAP }
        );
    }
}

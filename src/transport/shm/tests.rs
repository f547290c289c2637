//! A real ring, with every way of writing and reading it mixed, and what only this transport does.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::rc::Rc;

use super::pair::{FIRST_LAP, Pair};
use super::ring::{Reader, Writer};
use super::segment::{RING_CAPACITY, RingMemory, Segment};
use crate::error::Error;
use crate::sys::mapping;
use crate::sys::span::Dst;
use crate::transport::conformance::rig::{ACCEPTOR, DIALER, Rig, lend};
use crate::transport::{Conn, Kind, Step};

pub fn pair_of(conn: &Conn) -> Rc<Pair> {
    let Conn::Shm(shm) = conn else {
        panic!("it is not shared memory");
    };
    shm.rings().0.clone()
}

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
        let file = mapping::shared_file("rucx-test", Segment::file_len()).unwrap();
        let [[output, _], [input, _]] =
            [(); 2].map(|()| Segment::of_file(file.as_fd()).unwrap().rings);
        let writer = Writer::new(output, FIRST_LAP);
        let reader = Reader::new(input, FIRST_LAP / 4);
        let (mut unread, mut written) = (VecDeque::new(), 0);
        for step in 0..40_000 {
            let longest = [24, 24, 100, 3000][step / 700 % 4];
            let len = random.usize(1..=longest);
            let record = forgery(&mut random, writer.sequence(), len);
            let fill = |space: Dst<'_>| _ = space.copy_from(record[..].into());
            if !writer.has_room(len) {
                writer.make_room(len, FIRST_LAP << (step / 2000 % 10), || seed == 0);
            }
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

#[test]
fn a_growing_record_is_read_as_far_as_it_is_shown() {
    let file = mapping::shared_file("rucx-test", Segment::file_len()).unwrap();
    let [[output, _], [input, _]] = [(); 2].map(|()| Segment::of_file(file.as_fd()).unwrap().rings);
    let (writer, reader) = (
        Writer::new(output, FIRST_LAP),
        Reader::new(input, FIRST_LAP / 4),
    );
    let read = || {
        let bytes = reader.peek().map(|it| it.to_vec());
        bytes.inspect(|it| reader.consume(it.len()))
    };
    assert!(writer.make_room(6, FIRST_LAP, || false));
    writer.space(6).copy_from(b"abcdef"[..].into());
    writer.show(2);
    assert!(reader.has_record() && reader.whole_record(usize::MAX).is_none());
    assert_eq!(read().unwrap(), b"ab");
    assert!(!reader.has_record() && read().unwrap().is_empty());
    writer.show(5);
    assert_eq!(read().unwrap(), b"cde");
    writer.finish(6);
    assert_eq!(read().unwrap(), b"f");
    assert_eq!(
        (reader.position(), reader.has_record()),
        (writer.position(), false)
    );

    writer.show(FIRST_LAP);
    assert_eq!(read(), Err(Error::ShmemSegment), "it runs past the lap");
    writer.show(4);
    assert_eq!(read().unwrap().len(), 4);
    writer.show(3);
    assert_eq!(read(), Err(Error::ShmemSegment), "it shrinks");
}

#[test]
fn a_cancelled_pull_is_reported_and_the_next_goes_on() {
    const LEN: usize = 9 << 20;
    let (mut data, mut buffers) = (vec![1; LEN], [vec![0; LEN], vec![0; LEN]]);
    let mut rig = Rig::dial(Kind::Shm).connected();
    let exposure = rig.conn(DIALER).expose(lend(&mut data).as_src()).unwrap();
    for (ticket, buffer) in (1..).zip(&mut buffers) {
        let step = (rig.conn(ACCEPTOR)).pull(ticket, lend(buffer), &exposure.description, 0);
        assert_eq!(step, Step::Started);
    }
    assert_eq!(rig.conn(ACCEPTOR).finished(), None);
    rig.conn(ACCEPTOR).cancel(1);
    let outcome = rig.outcome(ACCEPTOR, 1, Step::Started);
    assert_eq!(outcome, Some(Err(Error::Canceled)));
    assert_eq!(rig.outcome(ACCEPTOR, 2, Step::Started), Some(Ok(0)));
    assert!(buffers[0][LEN - 1] == 0 && buffers[1] == data);
}

#[test]
fn wakeups_that_other_peers_leave_unread_hold_up_none() {
    let signals = super::Signals::open(crate::sys::random::secret()).unwrap();
    rustix::net::sockopt::set_socket_send_buffer_size(&signals.inbox, 1).unwrap();
    let open = |_| super::Signals::open(crate::sys::random::secret()).unwrap();
    let others: Vec<_> = (0..20).map(open).collect();
    for other in &others {
        signals.send(other.uid, 5);
    }
    for other in &others {
        let mut slots = Vec::new();
        other.receive(|slot| slots.push(slot));
        assert_eq!(slots, [5]);
    }
}

#[test]
fn nothing_counts_as_delivered_to_a_worker_that_is_gone() {
    let mut rig = Rig::dial(Kind::Shm);
    rig.send(DIALER, b"never read");
    rig.nodes.pop();
    assert!(!rig.conn(DIALER).delivered());
}

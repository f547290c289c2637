//! The models. Each side makes the calls that the shared-memory transport makes, in its order.

use std::rc::Rc;

use loom::thread::spawn;

use crate::bell::Bell;
use crate::memory::{End, ring};
use crate::ring::{Reader, Writer};
use crate::sys::span::Dst;

fn try_write(writer: &Writer<End>, record: &[u8]) -> bool {
    let fill = |space: Dst<'_>| _ = space.copy_from(record.into());
    (writer.has_room(record.len()) || writer.make_room(record.len(), usize::MAX, || false))
        && writer.write(record.len(), fill).is_some()
}

fn try_read(reader: &Reader<End>) -> Vec<u8> {
    let record = reader.peek().unwrap().to_vec();
    reader.consume(record.len());
    record
}

/// The first record covers the place of the last one's mark, with bytes that could pass for it.
#[test]
fn records_cross_a_lap_whole_and_in_order() {
    const RECORDS: [&[u8]; 4] = [&[1; 40], &[2; 8], &[3; 8], &[4; 8]];
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(3);
    model.check(|| {
        let (writer, reader) = ring(5 << 32 | 3);
        let write = |writer: &Writer<End>, written: &mut usize| {
            *written += usize::from(
                RECORDS
                    .get(*written)
                    .is_some_and(|it| try_write(writer, it)),
            );
        };
        let mut records = Vec::new();
        let mut read = || {
            records.extend(Some(try_read(&reader)).filter(|record| !record.is_empty()));
            if reader.owes_report() {
                reader.report(false);
            }
        };
        // A fixed number of tries keeps the model finite. What is left is done after the join.
        let mut written = 0;
        write(&writer, &mut written);
        let writing = spawn(move || {
            (0..4).for_each(|_| write(&writer, &mut written));
            (writer, written)
        });
        (0..4).for_each(|_| read());
        let (writer, mut written) = writing.join().unwrap();
        for _ in 0..2 * RECORDS.len() {
            write(&writer, &mut written);
            read();
        }
        assert_eq!(records, RECORDS);
    });
}

/// `fences` is what the writer believes of whether the reader sleeps.
fn arm_against_a_write(fences: bool) {
    loom::model(move || {
        let ((writer, reader), bell) = (ring(0), Rc::new(Bell::default()));
        let peer_bell = bell.clone();
        let writing = spawn(move || {
            assert!(try_write(&writer, b"news"));
            writer.must_notify(fences) && peer_bell.ring(0)
        });
        reader.wish_for_news();
        bell.fall_asleep();
        let stays_awake = reader.has_record() || bell.is_ringing();
        assert!(writing.join().unwrap() || stays_awake, "a wakeup is lost");
    });
}

#[test]
fn an_armed_reader_sees_a_record_or_is_woken() {
    arm_against_a_write(true);
}

/// Shows that the model can find a lost wakeup.
#[test]
#[should_panic = "a wakeup is lost"]
fn the_writer_needs_its_fence() {
    arm_against_a_write(false);
}

#[test]
fn an_armed_writer_sees_room_or_is_woken() {
    loom::model(|| {
        let ((writer, reader), bell) = (ring(0), Rc::new(Bell::default()));
        assert!(try_write(&writer, &[1; 40]) && !try_write(&writer, &[2; 40]));
        let (blocked_at, peer_bell) = (writer.consumed(), bell.clone());
        let reading = spawn(move || {
            assert_eq!(try_read(&reader), [1; 40]);
            reader.report(true) && peer_bell.ring(0)
        });
        writer.wish_for_room();
        bell.fall_asleep();
        let stays_awake = writer.consumed() != blocked_at || bell.is_ringing();
        assert!(reading.join().unwrap() || stays_awake, "a wakeup is lost");
    });
}

/// A parked ring is not looked at, so its button alone must lead to its record.
#[test]
fn no_button_is_lost_while_the_bell_is_answered() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(3);
    model.check(|| {
        let bell = Rc::new(Bell::default());
        let peers = [0, 1].map(|slot| {
            let ((writer, reader), bell) = (ring(0), bell.clone());
            (
                reader,
                spawn(move || try_write(&writer, b"news") && bell.ring(slot)),
            )
        });
        let mut heard = 0;
        let mut hear = |slot: usize| {
            assert!(
                peers[slot].0.has_record(),
                "a button comes before its record"
            );
            heard += 1;
        };
        bell.answer(&mut hear);
        bell.fall_asleep();
        let stays_awake = bell.is_ringing();
        let woken = peers.map(|(_, peer)| peer.join().unwrap());
        assert!(
            heard == 2 || stays_awake || woken.contains(&true),
            "a wakeup is lost"
        );
        bell.answer(|_| heard += 1);
        assert_eq!(heard, 2);
    });
}

//! Copies, batches, staging and wakeups.

use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
use std::time::Duration;

use rucx::gpu::{Copier, DeviceSpan, Fault, Staging, Transfer};
use rucx::sys::span::{Dst, Src};

use crate::program::*;
use crate::rig::{apart, driver, next, noise, on_stand_in};

/// Moves a span to the host through a few pieces, as a sender does.
pub fn stage_out(mut from: DeviceSpan) -> Vec<u8> {
    let (mut copier, mut staging) = (Copier::new(driver()), Staging::new(driver(), 4));
    let mut bytes = Vec::new();
    while !from.is_empty() || !copier.is_idle() {
        while !from.is_empty()
            && let Some(piece) = staging.take(from.device()).unwrap()
        {
            let part = from.take(Staging::PIECE);
            copier.gather(&[part], piece, 0, part.len());
            from = from.skip(part.len());
        }
        let finished = next(&mut copier);
        finished.result.unwrap();
        let piece = finished.piece.unwrap();
        piece
            .bytes()
            .as_src()
            .take(finished.owner)
            .append_to(&mut bytes);
    }
    bytes
}

pub fn stage_in(mut to: DeviceSpan, bytes: &[u8]) {
    let (mut copier, mut staging) = (Copier::new(driver()), Staging::new(driver(), 4));
    let mut parts = bytes.chunks(Staging::PIECE);
    while !to.is_empty() || !copier.is_idle() {
        while !to.is_empty()
            && let Some(piece) = staging.take(to.device()).unwrap()
        {
            let len = piece.bytes().copy_from(Src::from(parts.next().unwrap()));
            copier.scatter(&[(to.take(len), 0)], piece, ());
            to = to.skip(len);
        }
        next(&mut copier).result.unwrap();
    }
}

pub fn copy(to: DeviceSpan, from: DeviceSpan) -> Result<(), Fault> {
    let mut copier = Copier::new(driver());
    copier.copy(to.device(), [Transfer::between(to, from)], ());
    next(&mut copier).result
}

struct Bell(mpsc::Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(());
    }
}

pub fn bell() -> (Waker, impl Fn()) {
    let (sender, receiver) = mpsc::channel();
    let sleep = move || receiver.recv_timeout(Duration::from_secs(30)).unwrap();
    (Arc::new(Bell(sender)).into(), sleep)
}

#[test]
fn every_kind_goes_through_staging() {
    apart(|| {
        start();
        for (seed, allocate) in (0..).zip(EVERY_KIND) {
            let whole = buffer(allocate, 3 * CHUNK);
            for len in [1, 4097, Staging::PIECE, 5 * MIB + 3] {
                let (part, mut expected) = (whole.range(77, len).unwrap(), noise(len + 200, seed));
                write(whole, &expected);
                assert!(stage_out(part) == expected[77..][..len]);
                expected[77..][..len].copy_from_slice(&noise(len, seed + 10));
                stage_in(part, &expected[77..][..len]);
                assert!(read(whole.take(len + 200)) == expected);
            }
        }
    });
}

#[test]
fn every_kind_is_copied_to_every_kind() {
    apart(|| {
        start();
        let buffers = || EVERY_KIND.map(|allocate| buffer(allocate, CHUNK + 5));
        let (sources, targets, mut seed) = (buffers(), buffers(), 0);
        for (from, to) in sources
            .into_iter()
            .flat_map(|from| targets.map(|to| (from, to)))
        {
            seed += 1;
            write(from, &noise(from.len(), seed));
            copy(to, from).unwrap();
            assert!(read(to) == noise(from.len(), seed));
        }
    });
}

#[test]
fn host_memory_need_not_be_pinned() {
    apart(|| {
        start();
        let (view, mut copier) = (buffer(plain, MIB), Copier::new(driver()));
        let (source, target) = (&*noise(MIB, 1).leak(), Dst::from(vec![0u8; MIB].leak()));
        copier.copy(view.device(), [Transfer::from_host(view, source.into())], 1);
        copier.copy(view.device(), [Transfer::to_host(target, view)], 2);
        for owner in [1, 2] {
            let finished = next(&mut copier);
            assert_eq!((finished.owner, finished.result), (owner, Ok(())));
        }
        assert!(target.as_src().to_vec() == source && copier.is_idle());
    });
}

#[test]
fn scattered_blocks_share_a_piece() {
    apart(|| {
        start();
        let (from, to) = (buffer(plain, MIB), buffer(chunks, MIB));
        let (mut copier, mut staging) = (Copier::new(driver()), Staging::new(driver(), 1));
        let (source, mut expected) = (noise(MIB, 1), noise(MIB, 2));
        write(from, &source);
        write(to, &expected);
        // Every second block follows the one before, and one is empty.
        let places = (0..200).map(|at| (at / 2 * 389 % 100 * 4096 + at % 2 * 1000, 1000));
        let places: Vec<_> = places.chain([(9, 0)]).collect();
        let blocks = |of: DeviceSpan| -> Vec<_> {
            places
                .iter()
                .map(|&(at, len)| of.range(at, len).unwrap())
                .collect()
        };
        let piece = staging.take(from.device()).unwrap().unwrap();
        copier.gather(&blocks(from), piece, 24, ());
        let piece = next(&mut copier).piece.unwrap();
        assert_eq!(
            piece.bytes().as_src().skip(24).take(8).to_vec(),
            source[..8]
        );
        let mut offset = 24;
        let placed = blocks(to).into_iter().map(|span| {
            offset += span.len();
            (span, offset - span.len())
        });
        copier.scatter(&placed.collect::<Vec<_>>(), piece, ());
        next(&mut copier).result.unwrap();
        for &(at, len) in &places {
            expected[at..][..len].copy_from_slice(&source[at..][..len]);
        }
        assert!(read(to) == expected);
    });
}

#[test]
fn neighbouring_allocations_stay_apart() {
    apart(|| {
        start();
        let blocks: Vec<_> = (0..8).map(|_| buffer(plain, 4096)).collect();
        let (to, mut copier) = (buffer(plain, 8 * 4096), Copier::new(driver()));
        let expected = noise(to.len(), 1);
        blocks
            .iter()
            .zip(expected.chunks(4096))
            .for_each(|(&block, bytes)| write(block, bytes));
        let batch = (0..8).map(|at| Transfer::between(to.skip(at * 4096), blocks[at]));
        copier.copy(to.device(), batch, ());
        next(&mut copier).result.unwrap();
        assert!(read(to) == expected);
    });
}

#[test]
fn the_pool_is_lazy_and_bounded() {
    apart(|| {
        start();
        let (device, mut staging) = (buffer(plain, 8).device(), Staging::new(driver(), 8));
        assert_eq!(staging.pinned_bytes(), 0);
        let mut pieces: Vec<_> = std::iter::from_fn(|| staging.take(device).unwrap()).collect();
        assert_eq!(
            (pieces.len(), staging.pinned_bytes()),
            (8, 8 * Staging::PIECE)
        );
        let address = pieces.swap_remove(5).bytes().as_ptr();
        assert_eq!(
            staging.take(device).unwrap().unwrap().bytes().as_ptr(),
            address
        );

        // A piece outlives its pool, and the last one unpins its pages.
        let is_pinned = || {
            try_cu(
                "cuPointerGetAttribute",
                &[out(&mut 0u64), 2, address as u64],
            ) == 0
        };
        drop(staging);
        assert!(is_pinned());
        drop(pieces);
        assert!(!is_pinned());
    });
}

#[test]
fn a_blocking_copy_is_seen_at_once() {
    apart(|| {
        start();
        for allocate in [plain, pooled, chunks] {
            let (source, target) = (plain(64 * MIB), allocate(64 * MIB));
            let (tail, copy_of_tail) = (64 * MIB as u64 - 8, buffer(plain, 8));
            let mut copier = Copier::new(driver());
            copier.copy(copy_of_tail.device(), [], ());
            next(&mut copier).result.unwrap();
            // The library first meets the memory after the first round's copy.
            for round in 1..4 {
                write_early(source + tail, &[round; 8]);
                cu("cuStreamSynchronize", &[0]);
                cu("cuMemcpy", &[target, source, 64 * MIB as u64]);
                let from = span(target + tail, 8);
                copier.copy(from.device(), [Transfer::between(copy_of_tail, from)], ());
                next(&mut copier).result.unwrap();
                assert_eq!(read(copy_of_tail), [round; 8]);
            }
        }
    });
}

#[test]
fn a_refused_batch_ends_in_its_turn() {
    apart(|| {
        start();
        let (from, to, row) = (buffer(plain, MIB), buffer(plain, MIB), reserve(2 * CHUNK));
        map_chunk(row, true);
        let into_hole = span(row + CHUNK as u64 - 8, 16);
        write(from, &noise(MIB, 1));
        let (mut copier, good) = (Copier::new(driver()), Transfer::between(to, from));
        copier.copy(to.device(), [good], 0);
        copier.copy(to.device(), [Transfer::between(into_hole, from)], 1);
        copier.copy(to.device(), [good], 2);
        let results = [0, 1, 2]
            .map(|_| next(&mut copier))
            .map(|it| (it.owner, it.result.is_ok()));
        assert_eq!(results, [(0, true), (1, false), (2, true)]);
        assert!(read(to) == noise(MIB, 1));
    });
}

#[test]
fn a_drop_waits_for_copies() {
    apart(|| {
        start();
        let (from, to) = (buffer(plain, 64 * MIB), buffer(plain, 64 * MIB));
        let (mut copier, (waker, sleep)) = (Copier::new(driver()), bell());
        write(from.skip(63 * MIB), &noise(MIB, 1));
        copier.copy(to.device(), [Transfer::between(to, from)], ());
        assert!(copier.arm(&waker));
        drop((copier, waker));
        assert!(read(to.skip(63 * MIB)) == noise(MIB, 1));
        sleep();
    });
}

#[test]
fn a_sleeper_is_woken_for_every_batch() {
    apart(|| {
        start();
        let (from, to) = (buffer(plain, MIB), buffer(plain, MIB));
        let (mut copier, (waker, sleep)) = (Copier::new(driver()), bell());
        for round in 0..200 {
            for _ in 0..=round % 3 {
                copier.copy(to.device(), [Transfer::between(to, from)], ());
                assert!(copier.arm(&waker));
            }
            while !copier.is_idle() {
                assert!(copier.arm(&waker));
                sleep();
                while let Some(finished) = copier.poll() {
                    finished.result.unwrap();
                }
            }
        }
    });
}

#[test]
fn a_failed_context_wakes_and_fails_every_batch() {
    on_stand_in(("STANDIN_GPUS", "1"), || {
        start();
        let (from, to) = (buffer(pooled, MIB), buffer(plain, MIB));
        let (mut copier, (waker, sleep)) = (Copier::new(driver()), bell());
        copier.copy(to.device(), [Transfer::between(to, from)], ());
        copier.copy(to.device(), [Transfer::between(to, from)], ());
        cu("cuMemFree_v2", &[from.address()]);
        assert!(copier.arm(&waker));
        sleep();
        for _ in 0..2 {
            assert!(matches!(
                next(&mut copier).result,
                Err(Fault::Driver { code: 700, .. })
            ));
        }
        assert_eq!(classify(out(&mut vec![0u8; 64 * MIB][..]), 8), Ok(None));
    });
}

#[test]
fn each_gpu_copies_its_own_memory() {
    on_stand_in(("STANDIN_GPUS", "2"), || {
        start_on(1);
        let far = buffer(chunks, CHUNK);
        let first = start_on(0);
        let near = buffer(plain, CHUNK);
        stage_in(far, &noise(CHUNK, 1));
        copy(far.skip(MIB), near).unwrap();
        assert!(stage_out(far) == [&noise(CHUNK, 1)[..MIB], &read(near)[..MIB]].concat());
        assert_eq!(current_context(), first);
    });
}

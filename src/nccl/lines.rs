//! Receives that a GPU watches, and does not wait for.
//!
//! In NCCL's LL128 protocol the last 8 bytes of each 128 are a flag, and the GPU takes a line's data
//! as soon as it sees that. In LL, each 8 bytes hold their own. `memcpy` and the kernel store in any
//! order, so such a message lands in a buffer of ours, and is then stored in the order of its lines.

use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::sys::span::{Dst, Src};

const LINE: usize = 128;

/// Copies whole words, and each line's last only after its others.
pub(super) fn publish(into: Dst<'_>, message: Src<'_>) {
    for offset in (0..message.len()).step_by(8) {
        let (place, bytes) = (into.skip(offset).take(8), message.skip(offset).take(8));
        let is_flag = offset % LINE == LINE - 8;
        match place.as_word().zip(bytes.first().map(u64::from_ne_bytes)) {
            Some((word, value)) if is_flag => word.store(value, Release),
            Some((word, value)) => word.store(value, Relaxed),
            None => _ = place.copy_from(bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::{Acquire, SeqCst};

    use super::*;

    #[test]
    fn no_flag_is_seen_before_its_line() {
        const ROUNDS: u64 = 200;
        let words: Vec<_> = (0..LINE * 64).map(|_| AtomicU64::new(0)).collect();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                // SAFETY: the words outlive the thread, and `publish` stores to them atomically.
                let into =
                    unsafe { Dst::from_raw(words.as_ptr().cast_mut().cast(), words.len() * 8) };
                for round in 1..=ROUNDS {
                    publish(into, round.to_ne_bytes().repeat(words.len())[..].into());
                }
            });
            while words[words.len() - 1].load(SeqCst) < ROUNDS {
                for line in words.chunks(LINE / 8) {
                    let flag = line[line.len() - 1].load(Acquire);
                    assert!(line.iter().all(|it| it.load(Relaxed) >= flag));
                }
            }
        });
    }

    #[test]
    fn any_length_and_alignment_is_copied() {
        let message: Vec<u8> = (1..=200).collect();
        for (start, len) in [(0, 0), (0, 131), (3, 200), (8, 7)] {
            let mut space = vec![0; 216];
            publish(Dst::from(&mut space[start..]), message[..len].into());
            assert_eq!(
                space,
                [
                    &vec![0; start],
                    &message[..len],
                    &vec![0; 216 - start - len]
                ]
                .concat()
            );
        }
    }
}

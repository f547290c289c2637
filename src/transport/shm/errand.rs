//! Errands: short operations on the peer's memory that its worker does while ours waits.
//!
//! A peer that is polling answers sooner than a system call returns. The answer comes in the errand's
//! own record, which is a head, a word of state and a place for the data. If the peer is not polling,
//! the errand is taken back and the operation goes another way.

use std::cell::{Cell, OnceCell};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use super::Express;
use super::pair::Pair;
use super::ring::{self, Memory};
use crate::sys::clock::{self, Patience};
use crate::sys::span::{Dst, Src};
use crate::transport::trials::Trials;

/// The length of the state.
pub const STATE: usize = 8;
/// The most data. Beyond it, one copy in the kernel beats two through the ring.
const LONGEST: usize = (32 << 10) - 128;
/// From here that may be so too, where system calls are cheap. Each doubling has trials of its own.
const CONTESTED: usize = 2 << 10;
const CLASSES: usize = (LONGEST / CONTESTED).ilog2() as usize + 1;
/// Between an errand and cross-memory attach. The first errands fault in the ring's pages.
type Contest = Trials<2048, 32>;

/// The target moves the state from `OPEN` to `TAKEN`, and on from there. The origin moves it from
/// `OPEN` to `WITHDRAWN`.
const OPEN: u64 = 1;
const TAKEN: u64 = 2;
const DONE: u64 = 3;
const REFUSED: u64 = 4;
const WITHDRAWN: u64 = 5;

/// How long an errand waits to be taken, which outlasts a system call of its target's, and then to be done.
const TIME_TO_TAKE: Duration = Duration::from_micros(5);
const TIME_TO_DO: Duration = Duration::from_micros(20);
/// Each errand in a row that is not taken doubles the operations that then go without one.
const MOST_SKIPPED: u16 = 255;

/// What a connection remembers of its errands.
#[derive(Default)]
pub struct History {
    /// Where the record of the last that was not taken ends. Such records would fill the ring of a peer
    /// that never polls.
    end: Cell<u64>,
    /// Operations left to skip, and how many the next miss costs.
    skipped: Cell<u16>,
    penalty: Cell<u16>,
    contests: OnceCell<Box<[Contest; CLASSES]>>,
}

impl History {
    #[inline(always)]
    fn contest(&self, len: usize) -> Option<&Contest> {
        let class = || (len / CONTESTED).ilog2() as usize;
        let is_contested = (CONTESTED..=LONGEST).contains(&len);
        is_contested.then(|| &self.contests.get_or_init(Box::default)[class()])
    }

    /// The time, if an operation that starts now must be timed.
    #[inline(always)]
    pub fn start_timing(&self, len: usize) -> Option<Duration> {
        self.contest(len)?.is_trying().then(clock::now)
    }

    /// Follows an operation that has succeeded, with the result of `start_timing`.
    #[inline(always)]
    pub fn end_timing(&self, start: Option<Duration>, len: usize, has_attached: bool) {
        if let Some(start) = start
            && let Some(contest) = self.contest(len)
        {
            contest.note(has_attached, clock::now() - start, len);
        }
    }
}

#[inline]
pub fn may_post(pair: &Pair, len: usize) -> bool {
    let History { end, skipped, .. } = &pair.errands;
    !pair.peer_sleeps
        && len <= LONGEST
        && !pair.errands.contest(len).is_some_and(Contest::choose)
        && !pair.copier.bypasses_cache(len)
        && skipped.replace(skipped.get().saturating_sub(1)) == 0
        && (end.get() == 0 || pair.writer.consumed() >= end.get())
}

/// How an errand has ended for its origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Done,
    /// It has had no effect, and never will.
    Undone,
    /// The target was interrupted amid it, and finishes it before it reads on.
    Late,
}

/// An errand at its origin. Nothing else may be written to the ring while it lives.
pub struct Errand {
    rings: Express,
    position: u64,
    head_len: usize,
    len: usize,
    start: Option<Duration>,
}

/// Times an errand, with only an eighth of its idle wait to be taken.
///
/// That wait is long while the peer is attaching to us. If all of it counted, each side would go on
/// attaching because the other does. If none did, a near tie could leave one side waiting for the other's
/// system calls, which is slower than either way.
struct Stopwatch {
    start: Duration,
    last_lap: Duration,
}

impl Stopwatch {
    fn lap(&mut self, now: Duration, was_idle: bool) {
        let time = now - std::mem::replace(&mut self.last_lap, now);
        if was_idle {
            self.start += time * 7 / 8;
        }
    }
}

/// The state and the data that follow a head.
fn split(rest: Dst<'_>) -> Option<(&AtomicU64, Dst<'_>)> {
    Some((rest.take(STATE).as_word()?, rest.skip(STATE)))
}

impl Errand {
    /// The ring must have room, and the head must be whole words.
    #[inline]
    pub(super) fn post(rings: &Express, head: &[u8], len: usize, data: Src<'_>) -> Self {
        let pair = &*rings.0;
        let errand = Self {
            rings: rings.clone(),
            position: pair.writer.position(),
            head_len: head.len(),
            len,
            start: pair.errands.start_timing(len),
        };
        let (record, (state, place)) =
            (pair.writer.space(head.len() + STATE + len), errand.parts());
        pair.copier.copy(place, data);
        record.copy_from(head.into());
        state.store(OPEN, Relaxed);
        pair.writer.finish(record.len());
        pair.notify_if_wished();
        errand
    }

    #[inline(always)]
    fn parts(&self) -> (&AtomicU64, Dst<'_>) {
        let (memory, start) = (self.rings.0.writer.memory(), ring::MARK + self.head_len);
        split(memory.long_bytes(self.position, start, STATE + self.len)).expect("it is aligned")
    }

    /// Waits a moment for the peer, and copies the data of a finished errand to `into`. `meanwhile`
    /// runs the peer's own errands, and says whether there was one.
    #[inline]
    pub fn wait(self, into: Dst<'_>, mut meanwhile: impl FnMut() -> bool) -> Verdict {
        let ((state, place), history) = (self.parts(), &self.rings.0.errands);
        let mut watch = self.start.map(|start| Stopwatch {
            start,
            last_lap: clock::now(),
        });
        let mut await_change = |from, time| {
            let (mut patience, mut may_renew) = (Patience::new(time), true);
            while state.load(Relaxed) == from {
                let has_served = meanwhile();
                if has_served && std::mem::take(&mut may_renew) {
                    patience = Patience::new(time);
                }
                if let (Some(watch), OPEN) = (&mut watch, from) {
                    watch.lap(clock::now(), !has_served);
                }
                if !patience.wait() {
                    break;
                }
            }
            // Acquire: the data, and what the errand did.
            state.load(Acquire)
        };
        let mut found = await_change(OPEN, TIME_TO_TAKE);
        if found == OPEN {
            let swapped = state.compare_exchange(OPEN, WITHDRAWN, AcqRel, Acquire);
            found = swapped.map_or_else(|it| it, |_| WITHDRAWN);
        }
        if found == TAKEN {
            found = await_change(TAKEN, TIME_TO_DO);
        }
        if found == WITHDRAWN {
            history.end.set(self.rings.0.writer.position());
            let next = |penalty: u16| (2 * penalty + 1).min(MOST_SKIPPED);
            history
                .skipped
                .set(history.penalty.replace(next(history.penalty.get())));
        } else {
            history.end.set(0);
            history.penalty.set(0);
        }
        match found {
            DONE => {
                into.copy_from(place.as_src());
                history.end_timing(watch.map(|it| it.start), self.len, false);
                Verdict::Done
            }
            TAKEN => Verdict::Late,
            _ => Verdict::Undone,
        }
    }
}

impl Express {
    /// Does the errand in the next record, unless it was taken back, and says whether the record is fit
    /// to be one. `prepare` is told the length of the data. `action` gets what that
    /// returns and the place of the data, and says whether it has succeeded.
    #[inline]
    pub fn serve_errand<T>(
        &self,
        head_len: usize,
        prepare: impl FnOnce(usize) -> T,
        action: impl FnOnce(&T, Dst<'_>) -> bool,
    ) -> bool {
        let record = self.0.reader.record_so_far().filter(|it| it.1);
        let Some((state, place)) = record.and_then(|it| split(it.0.skip(head_len))) else {
            return false;
        };
        // The origin polls the state's line, so whatever is slow comes before that is won.
        let prepared = prepare(place.len());
        match state.compare_exchange(OPEN, TAKEN, AcqRel, Relaxed) {
            Ok(_) => state.store(
                if action(&prepared, place) {
                    DONE
                } else {
                    REFUSED
                },
                Release,
            ),
            // The origin sends no other until it hears that this one is passed.
            Err(_) => self.0.reader.hasten_report(),
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::Kind;
    use crate::transport::conformance::rig::{ACCEPTOR, DIALER, Node, Rig, lend, settings};
    use crate::transport::shm::tests::pair_of;

    const HEAD: [u8; 8] = [7; 8];

    /// Serves the next errand by reversing its four bytes, and says whether it was still open.
    fn serve(target: &Express, succeeds: bool) -> bool {
        let mut was_open = false;
        assert!(target.serve_errand(HEAD.len(), drop, |(), place| {
            let reversed: Vec<_> = place.as_src().to_vec().into_iter().rev().collect();
            was_open = place.copy_from(reversed[..].into()) == 4;
            succeeds
        }));
        target.consume(HEAD.len() + STATE + 4);
        was_open
    }

    #[test]
    fn serving_the_peer_counts_in_full_and_idling_for_an_eighth() {
        let at = Duration::from_micros;
        let (start, last_lap) = (at(100), at(102));
        let mut watch = Stopwatch { start, last_lap };
        watch.lap(at(110), true);
        watch.lap(at(113), false);
        assert_eq!(at(113) - watch.start, at(2 + 8 / 8 + 3));
    }

    #[test]
    fn an_errand_is_done_once_or_not_at_all() {
        let poller = |_| Node::open(settings(Kind::Shm, "lo"), false);
        let mut rig = Rig::between([0, 1].map(poller).into()).connected();
        let target = Express(pair_of(rig.conn(ACCEPTOR)));
        let mut post = || rig.conn(DIALER).post_errand(&HEAD, 4, b"abcd"[..].into());
        let mut answer = [0; 4];
        let into = lend(&mut answer);

        let errand = post().unwrap();
        assert!(serve(&target, true));
        assert_eq!(errand.wait(into, || false), Verdict::Done);
        assert_eq!(into.as_src().to_vec(), b"dcba");

        let errand = post().unwrap();
        assert!(serve(&target, false));
        assert_eq!(errand.wait(into, || false), Verdict::Undone);

        assert_eq!(post().unwrap().wait(into, || false), Verdict::Undone);
        assert!((0..1000).all(|_| post().is_none()));
        assert!(!serve(&target, true));

        let mut errand = post();
        target.serve_errand(HEAD.len(), drop, |(), _| {
            let verdict = errand.take().unwrap().wait(into, || false);
            assert_eq!(verdict, Verdict::Late);
            true
        });
        assert!(errand.is_none());
    }
}

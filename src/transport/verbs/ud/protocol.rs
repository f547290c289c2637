//! Ordered streams of segments over datagrams that may be lost, repeated or reordered. Nothing here
//! does I/O or reads a clock.
//!
//! A datagram's header is the receiver's id (8 bytes), the segment's number, the count of segments
//! that have come in order, and how many may come in all (4 each, wrapping), then flags and the
//! segment's kind (1 each). A stream that has nothing under way takes a few dozen bytes.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::super::message::Id;
use crate::sys::bytes::Reader;
use crate::sys::span::Src;

pub const HEADER: usize = 22;
/// Segments that a receiver keeps for its reader.
const WINDOW: u32 = 64;
/// How many may be under way at first, and at least. Loss halves the number, and progress adds one.
const FIRST_BURST: u8 = 16;
const LEAST_BURST: u8 = 2;
/// The segments by which a write that must be whole commonly runs past its room.
const OVERSHOOT: usize = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LAST_PAUSE: Duration = Duration::from_secs(1);

/// Flags: the sender wants an answer; it has segments past one that it lacks; a segment follows.
const ASKS: u8 = 1;
const HAS_GAP: u8 = 2;
const HAS_SEGMENT: u8 = 4;

/// The kind of the segments that `write` makes. Others are their owner's marks.
pub const DATA: u8 = 0;

#[derive(Debug, PartialEq, Eq)]
pub struct Segment {
    pub kind: u8,
    pub bytes: Vec<u8>,
}

/// The peer has been silent for too long.
#[derive(Debug, PartialEq, Eq)]
pub struct TimedOut;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Open,
    /// No silence ends it.
    Patient,
    Halted,
    TimedOut,
}

/// `later - earlier` for counts that wrap, or zero.
fn ahead(later: u32, earlier: u32) -> usize {
    (later.wrapping_sub(earlier) as i32).max(0) as usize
}

struct Stream<A> {
    to: A,
    traffic: Option<Box<Traffic>>,
    /// Of our segments: how many the peer has, and how many it will take.
    acknowledged: u32,
    limit: u32,
    /// Of the peer's: how many have come in order, and how many were read.
    received: u32,
    consumed: u32,
    segment_len: u16,
    /// Segments that were read since the peer was last told.
    untold: u8,
    life: Life,
    owes_answer: bool,
    has_heard: bool,
    /// It is in the list of that name.
    is_sending: bool,
    is_ready: bool,
}

/// What a stream has only while something is under way.
struct Traffic {
    /// From the first that is not acknowledged.
    output: VecDeque<Segment>,
    /// How many of those have left since the last timeout, and ever.
    cursor: usize,
    seen: usize,
    burst: u8,
    /// The first must leave again, or has since the peer told of a gap.
    repair: Option<bool>,
    wants_room: bool,
    /// The peer owes a word, and is yet to be asked for it.
    probe: Option<bool>,
    /// From the first that is not read.
    input: VecDeque<Option<Segment>>,
    /// When to send again, and the stream's entry among the timers, which may be earlier.
    due: Option<Duration>,
    timer: Option<Duration>,
    pause: Duration,
    /// The sum of the pauses since the peer was last heard. Our own delays are not its fault.
    silence: Duration,
}

impl Default for Traffic {
    fn default() -> Self {
        Self {
            output: VecDeque::new(),
            cursor: 0,
            seen: 0,
            burst: FIRST_BURST,
            repair: None,
            wants_room: false,
            probe: None,
            input: VecDeque::new(),
            due: None,
            timer: None,
            pause: FIRST_PAUSE,
            silence: Duration::ZERO,
        }
    }
}

impl Traffic {
    fn awaits_peer(&self) -> bool {
        !self.output.is_empty() || self.probe.is_some() || self.wants_room
    }

    /// Whether a write would leave at once. One that waited here would be lost if its program exited,
    /// though its send had completed. `credit` is for the output and what follows it.
    fn has_room(&self, credit: usize) -> bool {
        self.output.len() < usize::from(self.burst).min(credit.saturating_sub(OVERSHOOT))
    }

    fn slow_down(&mut self) {
        self.burst = (self.burst / 2).max(LEAST_BURST);
    }
}

impl<A> Stream<A> {
    fn is_live(&self) -> bool {
        matches!(self.life, Life::Open | Life::Patient)
    }

    /// The place in the output of the segment that should leave next.
    fn next_segment(&self) -> Option<usize> {
        let traffic = self.traffic.as_ref()?;
        let end = traffic
            .output
            .len()
            .min(ahead(self.limit, self.acknowledged));
        match traffic.repair {
            Some(true) if end > 0 => Some(0),
            // A new segment was admitted by `has_room`.
            _ if traffic.cursor == traffic.seen => Some(traffic.cursor).filter(|&it| it < end),
            _ => Some(traffic.cursor).filter(|&it| it < end.min(traffic.burst.into())),
        }
    }

    fn has_datagram(&self) -> bool {
        let asks = self
            .traffic
            .as_ref()
            .is_some_and(|it| it.probe == Some(true));
        self.is_live() && (self.owes_answer || asks || self.next_segment().is_some())
    }

    /// Says whether the writer should hear of it.
    fn handle_answer(&mut self, count: u32, limit: u32, has_gap: bool) -> bool {
        self.limit = self.limit.wrapping_add(ahead(limit, self.limit) as u32);
        let Some(traffic) = &mut self.traffic else {
            return false;
        };
        (traffic.silence, traffic.probe) = (Duration::ZERO, None);
        let more = Some(ahead(count, self.acknowledged)).filter(|&it| it <= traffic.seen);
        if let Some(more @ 1..) = more {
            traffic.output.drain(..more);
            (traffic.cursor, traffic.seen) =
                (traffic.cursor.saturating_sub(more), traffic.seen - more);
            (traffic.repair, traffic.due, traffic.pause) = (None, None, FIRST_PAUSE);
            traffic.burst = (traffic.burst + 1).min(WINDOW as u8);
            self.acknowledged = count;
        }
        if has_gap && count == self.acknowledged && traffic.cursor > 0 && traffic.repair.is_none() {
            traffic.repair = Some(true);
            traffic.slow_down();
        }
        traffic.has_room(ahead(self.limit, self.acknowledged))
            && std::mem::take(&mut traffic.wants_room)
    }

    /// Says whether the reader has something new.
    fn handle_segment(&mut self, number: u32, kind: u8, bytes: Src<'_>) -> bool {
        let place = number.wrapping_sub(self.consumed) as usize;
        if place >= WINDOW as usize {
            return false;
        }
        let input = &mut self.traffic.get_or_insert_default().input;
        input.resize_with(input.len().max(place + 1), || None);
        input[place].get_or_insert_with(|| Segment {
            kind,
            bytes: bytes.to_vec(),
        });
        let known = ahead(self.received, self.consumed);
        let more = input.range(known..).take_while(|it| it.is_some()).count();
        self.received = self.received.wrapping_add(more as u32);
        more > 0
    }
}

/// Every stream of one queue pair. `A` is an address.
///
/// After any call that takes `&mut self`, call `poll_transmit` until it has nothing more.
pub struct Streams<A> {
    all: FxHashMap<Id, Stream<A>>,
    /// Those that have a datagram to send, which take turns.
    sending: VecDeque<Id>,
    /// Those whose owner has something to do.
    ready: Vec<Id>,
    timers: BinaryHeap<Reverse<(Duration, Id)>>,
    patience: Duration,
}

impl<A> Streams<A> {
    /// A stream times out once its peer has left it unanswered for `patience`.
    pub fn new(patience: Duration) -> Self {
        Self {
            all: FxHashMap::default(),
            sending: VecDeque::new(),
            ready: Vec::new(),
            timers: BinaryHeap::new(),
            patience,
        }
    }

    pub fn add(&mut self, id: Id, to: A, segment_len: u16, is_patient: bool) {
        let stream = Stream {
            to,
            traffic: None,
            acknowledged: 0,
            limit: WINDOW,
            received: 0,
            consumed: 0,
            segment_len,
            untold: 0,
            life: if is_patient {
                Life::Patient
            } else {
                Life::Open
            },
            owes_answer: false,
            has_heard: true,
            is_sending: false,
            is_ready: false,
        };
        self.all.insert(id, stream);
    }

    pub fn remove(&mut self, id: Id) {
        self.all.remove(&id);
    }

    /// Stops a stream's traffic. What has come can still be read.
    pub fn halt(&mut self, id: Id) {
        if let Some(stream) = self.all.get_mut(&id) {
            stream.life = Life::Halted;
        }
    }

    /// Changes a stream, then lists it wherever it now belongs. `change` says whether its owner has
    /// something to do. A timer can start only with the time given.
    fn change(
        &mut self,
        id: Id,
        now: Option<Duration>,
        change: impl FnOnce(&mut Stream<A>) -> bool,
    ) {
        let Some(stream) = self.all.get_mut(&id) else {
            return;
        };
        if change(stream) && !std::mem::replace(&mut stream.is_ready, true) {
            self.ready.push(id);
        }
        if stream.has_datagram() && !std::mem::replace(&mut stream.is_sending, true) {
            self.sending.push_back(id);
        }
        let is_live = stream.is_live();
        match (&mut stream.traffic, now) {
            (Some(traffic), Some(now)) if is_live && traffic.awaits_peer() => {
                let due = *traffic.due.get_or_insert(now + traffic.pause);
                if traffic.timer.is_none_or(|it| due < it) {
                    traffic.timer = Some(due);
                    self.timers.push(Reverse((due, id)));
                }
            }
            (Some(traffic), _) if !traffic.awaits_peer() => match traffic.input.is_empty() {
                true => stream.traffic = None,
                false => (traffic.due, traffic.pause) = (None, FIRST_PAUSE),
            },
            _ => {}
        }
    }

    /// Takes bytes from the front of `parts`, and returns how many: none, or at least `whole` if
    /// there are so many. After a short count, the stream becomes ready once it has room.
    pub fn write(&mut self, id: Id, parts: &[Src<'_>], whole: usize, now: Duration) -> usize {
        let mut taken = 0;
        self.add_output(id, now, |traffic, segment_len, credit| {
            let is_full = |it: &Traffic| !it.has_room(credit);
            let whole = if is_full(traffic) { 0 } else { whole };
            for &(mut part) in parts {
                while !part.is_empty() {
                    let is_open = |it: &Segment| it.kind == DATA && it.bytes.len() < segment_len;
                    let mut unseen = traffic.output.range(traffic.seen..);
                    if !unseen.next_back().is_some_and(is_open) || whole == 0 {
                        if is_full(traffic) && taken >= whole {
                            traffic.wants_room = true;
                            return;
                        }
                        traffic.output.push_back(Segment {
                            kind: DATA,
                            bytes: Vec::new(),
                        });
                    }
                    let bytes = &mut traffic.output.back_mut().expect("it is there").bytes;
                    let piece = part.take(segment_len - bytes.len());
                    piece.append_to(bytes);
                    (part, taken) = (part.skip(piece.len()), taken + piece.len());
                }
            }
        });
        taken
    }

    /// Queues a short segment of another kind, room or no room.
    pub fn push(&mut self, id: Id, segment: Segment, now: Duration) {
        self.add_output(id, now, |traffic, _, _| traffic.output.push_back(segment));
    }

    fn add_output(&mut self, id: Id, now: Duration, add: impl FnOnce(&mut Traffic, usize, usize)) {
        self.change(id, Some(now), |stream| {
            if stream.is_live() {
                let credit = ahead(stream.limit, stream.acknowledged);
                let traffic = stream.traffic.get_or_insert_default();
                // The first output always sends something, which wakes whoever keeps the timers.
                if credit <= OVERSHOOT && !traffic.awaits_peer() {
                    traffic.probe = Some(true);
                }
                add(traffic, stream.segment_len.into(), credit);
            }
            false
        });
    }

    /// Whether the peer has all that was written.
    pub fn is_delivered(&self, id: Id) -> bool {
        let traffic = self.all.get(&id).and_then(|it| it.traffic.as_ref());
        traffic.is_none_or(|it| it.output.is_empty())
    }

    /// The next segment. A timeout shows once there is none.
    pub fn read(&mut self, id: Id) -> Result<Option<Segment>, TimedOut> {
        let mut result = Ok(None);
        self.change(id, None, |stream| {
            if let (Some(traffic), true) = (&mut stream.traffic, stream.received != stream.consumed)
            {
                result = Ok(traffic.input.pop_front().flatten());
                stream.consumed = stream.consumed.wrapping_add(1);
                stream.untold = stream.untold.saturating_add(1);
                stream.owes_answer |= u32::from(stream.untold) >= WINDOW / 2;
            } else if stream.life == Life::TimedOut {
                result = Err(TimedOut);
            }
            false
        });
        result
    }

    /// Asks the peer for a word, unless it has been heard since the last call.
    pub fn probe(&mut self, id: Id, now: Duration) {
        self.change(id, Some(now), |stream| {
            if !std::mem::take(&mut stream.has_heard) && stream.life == Life::Open {
                stream
                    .traffic
                    .get_or_insert_default()
                    .probe
                    .get_or_insert(true);
            }
            false
        });
    }

    pub fn handle_datagram(&mut self, datagram: Src<'_>, now: Duration) {
        let parse = |header: [u8; HEADER]| {
            let mut it = Reader(&header);
            Some((
                Id(it.u64()?),
                [it.u32()?, it.u32()?, it.u32()?],
                it.array()?,
            ))
        };
        let Some((id, [number, count, limit], [flags, kind])) = datagram.first().and_then(parse)
        else {
            return;
        };
        self.change(id, Some(now), |stream| {
            if !stream.is_live() {
                return false;
            }
            stream.has_heard = true;
            stream.owes_answer |= flags & (ASKS | HAS_SEGMENT) != 0;
            stream.handle_answer(count, limit, flags & HAS_GAP != 0)
                | (flags & HAS_SEGMENT != 0
                    && stream.handle_segment(number, kind, datagram.skip(HEADER)))
        });
    }

    /// Gives `send` the address, the header and the body of the next datagram. False if no stream
    /// was waiting to send.
    pub fn poll_transmit(&mut self, send: impl FnOnce(&A, &[u8], &[u8])) -> bool {
        let Some(id) = self.sending.pop_front() else {
            return false;
        };
        self.change(id, None, |stream| {
            stream.is_sending = false;
            if !stream.has_datagram() {
                return false;
            }
            let (place, mut flags, mut segment) = (stream.next_segment(), 0, None);
            if let Some(traffic) = &mut stream.traffic {
                flags |= ASKS * u8::from(traffic.probe == Some(true));
                flags |= HAS_GAP
                    * u8::from(traffic.input.len() > ahead(stream.received, stream.consumed));
                traffic.probe = traffic.probe.map(|_| false);
                if let Some(place) = place {
                    traffic.repair = traffic.repair.map(|_| false);
                    traffic.cursor = traffic.cursor.max(place + 1);
                    traffic.seen = traffic.seen.max(place + 1);
                    (flags, segment) = (flags | HAS_SEGMENT, traffic.output.get(place));
                }
            }
            let number = stream.acknowledged.wrapping_add(place.unwrap_or(0) as u32);
            let counts = [
                number,
                stream.received,
                stream.consumed.wrapping_add(WINDOW),
            ];
            let mut header = [0; HEADER];
            header[..8].copy_from_slice(&id.other().0.to_le_bytes());
            header[8..20].copy_from_slice(counts.map(u32::to_le_bytes).as_flattened());
            header[20..].copy_from_slice(&[flags, segment.map_or(0, |it| it.kind)]);
            send(&stream.to, &header, segment.map_or(&[], |it| &it.bytes));
            (stream.owes_answer, stream.untold) = (false, 0);
            false
        });
        true
    }

    pub fn next_timer(&self) -> Option<Duration> {
        self.timers.peek().map(|it| it.0.0)
    }

    /// Has the streams whose answer is late send again, or time out.
    pub fn handle_timers(&mut self, now: Duration) {
        let patience = self.patience;
        while let Some(&Reverse((time, id))) = self.timers.peek().filter(|it| it.0.0 <= now) {
            self.timers.pop();
            self.change(id, Some(now), |stream| {
                let Some(traffic) = stream.traffic.as_mut().filter(|it| it.timer == Some(time))
                else {
                    return false;
                };
                traffic.timer = None;
                if traffic.due.take_if(|due| *due <= now).is_none() {
                    return false;
                }
                traffic.silence += traffic.pause;
                traffic.pause = LAST_PAUSE.min(2 * traffic.pause);
                (traffic.cursor, traffic.repair, traffic.probe) = (0, None, Some(true));
                traffic.slow_down();
                let has_timed_out = stream.life == Life::Open && traffic.silence >= patience;
                if has_timed_out {
                    stream.life = Life::TimedOut;
                }
                has_timed_out
            });
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The streams that have input, room after a short write, or a timeout.
    #[inline]
    pub fn take_ready(&mut self) -> Vec<Id> {
        for id in &self.ready {
            self.all
                .get_mut(id)
                .into_iter()
                .for_each(|it| it.is_ready = false);
        }
        std::mem::take(&mut self.ready)
    }

    /// The bytes of the tables, and how many streams have traffic besides.
    #[cfg(test)]
    pub fn footprint(&self) -> (usize, usize) {
        let tables = self.all.capacity() * 8 / 7 * (size_of::<(Id, Stream<A>)>() + 1)
            + (self.sending.capacity() + self.ready.capacity()) * size_of::<Id>()
            + self.timers.capacity() * size_of::<(Duration, Id)>();
        (
            tables,
            self.all.values().filter(|it| it.traffic.is_some()).count(),
        )
    }
}

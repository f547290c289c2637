//! A shared-memory connection, as its owner uses it.

use std::any::Any;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::access::KeyCache;
use super::allocation::Share;
use super::assist::Helper;
use super::bounce::Listing;
use super::copy::{self, Puller};
use super::crossover::Costs;
use super::errand::{self, Errand};
use super::exposure::{self, Source};
use super::express::{Express, Parts};
use super::loan::Room;
use super::pair::{FIRST_LAP, Pair, Pulling, Stage};
use super::segment::RING_CAPACITY;
use super::table::{CANCEL_RECHECK, COMMON_LAP, Table};
use crate::error::{Error, Result};
use crate::sys::process::MAX_ATTACH;
use crate::sys::span::{Dst, Src};
use crate::transport::{
    Access, Connection, Exposure, Haste, Kind, Operation, Outcome, Step, Stream, Token,
};

/// Longer writes are cut into records of this size, which holds a round body with its head. A record's
/// room is given back only once all of it has been read.
const RECORD: usize = (256 << 10) + 56;
/// A lap grows to hold so many records. Short ones then keep to a few pages. The lines of long ones
/// have left the reader's own cache before they are written again, which makes that half as fast again.
const RECORDS_PER_LAP: usize = 256;
/// Errands come one at a time, and a fresh page would make one late.
const ERRANDS_PER_LAP: usize = 8;
/// Most records are far shorter than the space that is reserved for them.
const RESERVES_PER_LAP: usize = 7;
/// Once short records have filled so much of a new ring, its first lap is given all of its pages in
/// one call. A fault on each side for each page costs more than all the messages on it.
const TRIAL: usize = 2 << 10;
/// The least for a writer that does not wait for answers.
const BURST_LAP: usize = 256 << 10;
/// The most for long records. With more, the ring and the program's data evict each other.
const LONG_LAP: usize = 2 << 20;

/// From this size, the peer copying straight from the buffer beats two copies through the ring.
const DIRECT_LIMIT: usize = 8 << 10;
/// The same for cross-memory attach, unless the ring is measured to be cheaper.
const ATTACH_LIMIT: usize = 32 << 10;
/// From here, an offer is worth its round trip just to save the copy of an unexpected message.
const RING_LIMIT: usize = 256 << 10;
/// Once so much has been exposed in long messages, a bounce buffer is worth its pages.
const BOUNCED_AFTER: usize = 8 << 20;

pub struct ShmConnection {
    rings: Express,
    table: Rc<Table>,
    puller: Box<Puller>,
    keys: Option<Box<KeyCache>>,
    /// A write has found the ring full since it last grew.
    was_full: bool,
    /// Bytes of the program's own memory in long messages so far.
    exposed: usize,
}

impl ShmConnection {
    pub(super) fn new(pair: Rc<Pair>, table: Rc<Table>) -> Self {
        Self {
            rings: Express(pair),
            table,
            puller: Box::default(),
            keys: None,
            was_full: false,
            exposed: 0,
        }
    }

    pub fn try_gather<const N: usize>(&mut self, head: [u8; N], parts: &[Src<'_>]) -> bool {
        let len = parts.iter().fold(N, |sum, it| it.len().saturating_add(sum));
        let fits = len <= self.longest_record() && self.find_room(len);
        if fits {
            let mut parts = Parts::new(head[..].into(), parts.iter().copied());
            self.gather(len, &mut parts);
        }
        fits
    }

    /// For a message that could as well be offered.
    fn takes_ring(&self, len: usize) -> bool {
        let pair = &*self.rings.0;
        let costs = Costs {
            ring_write: pair.copier.cost(),
            ring_read: pair.peer().ring_cost.load(Relaxed),
            attach: pair.peer().attach_cost.load(Relaxed),
        };
        // The halves of a longer attach overlap too.
        let copies_overlap = pair.copier.in_burst.get() && len < copy::SHARED_COPY;
        // A ring that has to stay small would keep the sender waiting for its reader.
        let has_room = len <= pair.writer.max_record() || self.table.may_grant(pair.writer.lap());
        has_room && pair.crossover.takes_ring(costs, copies_overlap)
    }

    /// Writes a record for which room has been made.
    fn gather<'a>(&self, len: usize, parts: &mut Parts<impl Iterator<Item = Src<'a>>>) {
        let pair = &*self.rings.0;
        if len > ATTACH_LIMIT {
            if pair.crossover.is_ring_due() {
                pair.copier.hasten_trial();
            }
            pair.crossover.note_record(len);
        }
        self.rings.gather(len, parts);
    }

    fn longest_record(&self) -> usize {
        let writer = &self.rings.0.writer;
        writer.max_record().clamp(Express::LIMIT, RECORD)
    }

    #[inline(always)]
    pub fn rings(&self) -> &Express {
        &self.rings
    }

    /// Space for one record of at most `len` bytes, for a writer that fills it in place and then
    /// calls `commit`. If there is none, a notice tells of room.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize) -> Option<Dst<'_>> {
        // A longer record could wait for a report that the reader does not owe.
        assert!(len <= FIRST_LAP * 5 / 8);
        let has_room = self.rings.0.writer.has_room(len) || self.make_room(len, RESERVES_PER_LAP);
        has_room.then(|| self.rings.0.writer.space(len))
    }

    /// Sends the first `len` bytes of what was just reserved.
    #[inline(always)]
    pub fn commit(&mut self, len: usize) {
        let pair = &*self.rings.0;
        let record = pair.writer.space(len).as_src();
        pair.writer.finish(len);
        pair.after_write(record);
    }

    /// As `reserve`, for a writer that is the program's. It gets none where its stores would be slow.
    pub fn lend_room(&mut self, wanted: RangeInclusive<usize>) -> Option<Room> {
        let len = self.longest_record().min(*wanted.end());
        let is_lent =
            wanted.contains(&len) && self.rings.0.copier.allows_stores(len) && self.find_room(len);
        is_lent.then(|| Room::new(&self.rings, len))
    }

    /// Sends `head`, and a place of `len` bytes that starts with `data`.
    #[inline]
    pub fn post_errand(&mut self, head: &[u8], len: usize, data: Src<'_>) -> Option<Errand> {
        let total = head.len() + errand::STATE + len;
        if !errand::may_post(&self.rings.0, len) {
            return None;
        }
        // A lap that is too short for it grows as it is asked.
        let has_room =
            self.rings.0.writer.has_room(total) || self.make_room(total, ERRANDS_PER_LAP);
        has_room.then(|| Errand::post(&self.rings, head, len, data))
    }

    pub fn has_lent(&self, room: &Room) -> bool {
        Rc::ptr_eq(&self.rings.0, &room.rings.0)
    }

    #[inline(always)]
    fn find_room(&mut self, len: usize) -> bool {
        self.rings.0.writer.has_room(len) || self.make_room(len, RECORDS_PER_LAP)
    }

    #[inline(never)]
    fn make_room(&mut self, len: usize, per_lap: usize) -> bool {
        let pair = &*self.rings.0;
        if pair.stage.get() != Stage::Open || pair.is_lent.get() {
            return false;
        }
        let (consumed, was_full) = (pair.writer.consumed(), &mut self.was_full);
        let least = if pair.writer.is_far_ahead() {
            RING_CAPACITY
        } else if *was_full || pair.copier.in_burst.get() {
            BURST_LAP
        } else {
            FIRST_LAP
        };
        let wanted = match (len * per_lap).next_power_of_two() {
            lap @ ..=COMMON_LAP => lap.max(least),
            _ => LONG_LAP,
        };
        let wanted = match pair.peer().longest_lap.load(Relaxed) as usize {
            0 => wanted,
            longest => wanted.min(longest.max(FIRST_LAP)),
        };
        let wanted = match pair.writer.position() as usize {
            _ if len > TRIAL / 8 => wanted,
            0 => TRIAL,
            1..=TRIAL => {
                pair.writer.memory().populate();
                wanted
            }
            _ => wanted,
        };
        let grow = || {
            self.table
                .grant(pair.writer.lap(), std::mem::take(was_full))
        };
        let made = pair.writer.make_room(len, wanted, grow);
        if !made {
            self.was_full = true;
            pair.blocked_at.set(Some(consumed));
            self.table.alert(&self.rings.0);
            // The end of a lap may have been written, which the reader must pass to make room.
            pair.notify_if_wished();
        }
        made
    }
}

impl Connection for ShmConnection {
    fn kind(&self) -> Kind {
        Kind::Shm
    }

    fn device(&self) -> Arc<str> {
        "memory".into()
    }

    fn bind(&mut self, token: Token) {
        self.rings.0.token.set(token);
    }

    fn is_connected(&self) -> bool {
        self.rings.0.stage.get() != Stage::Dialing
    }

    fn should_offer(&self, len: usize, data: Src<'_>, haste: Haste) -> bool {
        let pair = &*self.rings.0;
        if len <= DIRECT_LIMIT {
            return false;
        }
        match haste {
            _ if !data.is_empty() && Share::holding(data).is_some() => true,
            _ if data.is_empty() || !pair.peer_can_attach() => len > RING_LIMIT,
            _ if len <= ATTACH_LIMIT => false,
            Haste::Handler => true,
            Haste::Posted | Haste::Blocking => len > RING_LIMIT || !self.takes_ring(len),
        }
    }

    fn expose(&mut self, data: Src<'static>) -> Option<Exposure> {
        let pair = &self.rings.0;
        let (mut source, mut guard) = (Source::of(pair, data)?, None);
        if (ATTACH_LIMIT..=RING_LIMIT).contains(&data.len()) {
            pair.crossover.note_offer();
        }
        if data.len() >= copy::SHARED_COPY {
            self.table.wear.borrow_mut().note(data);
            let mut listing = None;
            if let Source::Private(entry) = &mut source {
                self.exposed = self.exposed.saturating_add(data.len());
                if self.exposed > BOUNCED_AFTER {
                    (listing, *entry) = Listing::new(pair, &self.table.bounce, data).unzip();
                }
            }
            guard = Some(Box::new((Helper::new(pair), listing)) as Box<dyn Any>);
            self.table.alert(pair);
        }
        let description = source.describe(pair, data);
        Some(Exposure { description, guard })
    }

    fn revoke(&mut self) {
        exposure::revoke(&self.rings.0);
    }

    fn epochs(&self) -> Option<[u64; 2]> {
        Some(exposure::epochs(&self.rings.0))
    }

    fn pull(&mut self, ticket: u64, into: Dst<'static>, exposure: &[u8], offset: usize) -> Step {
        let step = self
            .puller
            .start(&self.rings.0, ticket, into, exposure, offset);
        if step == Step::Started {
            self.table.wear.borrow_mut().note(into.as_src());
            self.table.alert(&self.rings.0);
        }
        step
    }

    fn reaches(&self, access: &Access<'_>) -> bool {
        !matches!(access.operation, Operation::Atomic(..))
            && self.table.attach
            && !self.rings.0.own().is_refused()
            && self.rings.0.pid.get() != 0
            && !self.table.signals.is_inherited()
    }

    fn access(&mut self, _ticket: u64, access: &Access<'_>) -> Step {
        let (pair, keys) = (&*self.rings.0, self.keys.get_or_insert_default());
        let (address, witness) = (access.address, access.target.witness);
        let len = match access.operation {
            Operation::Get(into) => into.len(),
            Operation::Put(data) => data.len(),
            Operation::Atomic(_, width) => width,
        };
        let start = pair.errands.start_timing(len);
        let result = match access.operation {
            _ if len > MAX_ATTACH => return Step::Refused,
            Operation::Get(into) => keys.get(pair, address, into, witness),
            Operation::Put(data) => keys.put(pair, address, data, witness),
            Operation::Atomic(..) => return Step::Refused,
        };
        if pair.attached(result) {
            pair.errands.end_timing(start, len, true);
            Step::Done
        } else {
            Step::Refused
        }
    }

    fn access_together(&mut self, accesses: &[Access<'_>]) -> usize {
        let keys = self.keys.get_or_insert_default();
        keys.copy_together(&self.rings.0, accesses)
    }

    fn cancel(&mut self, ticket: u64) {
        self.puller.cancel(&self.rings.0, ticket);
        self.table.alert(&self.rings.0);
        self.table.reactor.alarm(CANCEL_RECHECK);
    }

    #[inline]
    fn finished(&mut self) -> Option<(u64, Outcome)> {
        if self.rings.0.pulling.get() == Pulling::No {
            return None;
        }
        self.puller.advance(&self.rings.0, &self.table)
    }
}

impl Stream for ShmConnection {
    fn write(&mut self, parts: &[Src<'_>]) -> usize {
        let total: usize = parts.iter().map(|part| part.len()).sum();
        let (mut parts, mut written) = (Parts::new(Src::EMPTY, parts.iter().copied()), 0);
        while written < total {
            let len = (total - written).min(self.rings.0.writer.max_record().min(RECORD));
            if !self.find_room(len) {
                break;
            }
            self.gather(len, &mut parts);
            written += len;
        }
        written
    }

    /// The segment outlives us, in the peer's socket or mailbox if it has not accepted yet.
    fn undelivered(&self) -> usize {
        let pair = &self.rings.0;
        if !pair.writer.is_drained() {
            self.table.check_peer_now(pair);
        }
        let is_delivered = self.is_connected() && (!pair.has_ended() || pair.writer.is_drained());
        if is_delivered { 0 } else { usize::MAX }
    }

    #[inline(always)]
    fn peek(&mut self) -> Result<Src<'_>> {
        let input = self.rings.0.reader.peek().inspect_err(explain)?;
        if input.is_empty() {
            // Passing the end of a lap frees room too.
            self.rings.0.report_if_due();
            if self.rings.0.has_ended() && !self.rings.0.reader.has_record() {
                return Err(Error::ConnectionReset);
            }
        }
        Ok(input)
    }

    #[inline(always)]
    fn consume(&mut self, count: usize) {
        self.rings.0.reader.consume(count);
        self.rings.0.report_if_due();
    }

    fn read(&mut self, into: Dst<'_>) -> Result<usize> {
        let pair = self.rings.0.clone();
        let count = pair.copy_out(into, self.peek()?);
        if count > 0 {
            self.consume(count);
        }
        Ok(count)
    }
}

#[cold]
fn explain(error: &Error) {
    if *error == Error::NoMemory {
        log::error!(
            "a shared-memory connection fails: no address space is left for its ring (see `ulimit -v`)"
        );
    }
}

impl Drop for ShmConnection {
    fn drop(&mut self) {
        exposure::revoke(&self.rings.0);
        self.puller.withdraw(&self.rings.0);
        // Tells the peer exactly what it lost, if anything.
        self.rings.0.reader.report(false);
        self.rings.0.writer.close();
        self.rings.0.close();
        self.table.remove(&self.rings.0);
    }
}

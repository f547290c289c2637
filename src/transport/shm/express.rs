//! The shortest way to a shared-memory connection's rings, for whoever has checked once that nothing
//! stands between its messages and them.

use std::rc::Rc;
use std::time::Duration;

use super::loan::Room;
use super::pair::{FIRST_LAP, Pair};
use super::ring;
use crate::sys::clock::Patience;
use crate::sys::cpu::LINE;
use crate::sys::span::{Dst, Src};

/// A long record is shown to its reader in steps of this size, after a first of half of it.
const STEP: usize = 16 << 10;
/// A writer that takes this long over one step of a record has been interrupted.
const STEP_TIME: Duration = Duration::from_micros(5);

/// Bytes in several parts, which are taken from the front.
pub(super) struct Parts<I: Iterator> {
    first: I::Item,
    rest: I,
}

impl<'a, I: Iterator<Item = Src<'a>>> Parts<I> {
    pub fn new(first: Src<'a>, rest: I) -> Self {
        Self { first, rest }
    }

    /// At most `most` bytes. Some must be left.
    #[inline(always)]
    fn next(&mut self, most: usize) -> Src<'a> {
        while self.first.is_empty() {
            self.first = self.rest.next().expect("the parts hold the record");
        }
        let part = self.first.take(most);
        self.first = self.first.skip(most);
        part
    }
}

/// It keeps the connection's rings mapped. Once the connection is dropped, no write finds room.
#[derive(Clone)]
pub struct Express(pub(super) Rc<Pair>);

impl Express {
    /// The longest record that `try_write` takes.
    pub const LIMIT: usize = FIRST_LAP / 2 + 64;
    /// The most data that `try_write_short` takes.
    pub const SHORT: usize = LINE - ring::MARK - 16;

    /// Writes one record, if it is known to fit.
    #[inline(always)]
    pub fn try_write<const N: usize>(&self, head: [u8; N], parts: [Src<'_>; 2]) -> bool {
        let pair = &*self.0;
        let len = N + parts[0].len() + parts[1].len();
        if parts[0].len() | parts[1].len() > Self::LIMIT || len > Self::LIMIT {
            return false;
        }
        let Some(record) = pair.writer.write(
            len,
            #[inline(always)]
            |record| {
                if !parts[1].is_empty() {
                    record.skip(N + parts[0].len()).copy_from(parts[1]);
                }
                pair.copier
                    .copy(record.skip(N).take(parts[0].len()), parts[0]);
                // Last, since the reader is polling its line and would take it back.
                record.write_first(head);
            },
        ) else {
            return false;
        };
        pair.after_write(record);
        true
    }

    /// As `try_write`, for a record of one line. It calls nothing unless the peer wants a wakeup.
    #[inline(always)]
    pub fn try_write_short(
        &self,
        head: [u8; 16],
        data: Src<'_>,
        on_success: impl FnOnce(),
    ) -> bool {
        if data.len() > Self::SHORT {
            return false;
        }
        let pair = &*self.0;
        let Some(record) = pair.writer.write(
            head.len() + data.len(),
            #[inline(always)]
            |record| {
                record.write_first(head);
                record.skip(head.len()).copy_short_from(data);
            },
        ) else {
            return false;
        };
        on_success();
        pair.after_short_write(record);
        pair.notify_if_wished();
        true
    }

    /// Lends the place of a record of at most `len` bytes, if it is known to fit.
    #[inline(always)]
    pub fn try_lend(&self, len: usize) -> Option<Room> {
        self.0.writer.has_room(len).then(|| Room::new(self, len))
    }

    /// Writes a record of `len` bytes, for which room has been made, from the front of `parts`. The
    /// reader copies each step of a long one out while the next is copied in.
    #[inline]
    pub(super) fn gather<'a>(&self, len: usize, parts: &mut Parts<impl Iterator<Item = Src<'a>>>) {
        let pair = &*self.0;
        let record = pair.writer.space(len);
        let mut filled = 0;
        while filled < len {
            // A step ends with a line, so that no line is taken from the reader half written.
            let step = if filled == 0 { STEP / 2 } else { STEP };
            let end = filled + step + LINE;
            let end = end - (record.as_ptr().addr() + end) % LINE;
            let end = if len < end + step / 2 { len } else { end };
            while filled < end {
                let part = parts.next(end - filled);
                filled += pair.copier.copy(record.skip(filled), part);
            }
            if filled < len {
                pair.writer.show(filled);
            }
        }
        pair.writer.finish(len);
        pair.after_write(record.as_src());
    }

    /// Copies the next record, from its byte `start`, as its writer fills it. It must come to just
    /// fill `into`. False if it does not, or if the writer pauses. Nothing is consumed.
    #[inline]
    pub fn copy_record(&self, start: usize, into: Dst<'_>) -> bool {
        let (mut copied, mut patience) = (0, Patience::new(STEP_TIME));
        while let Some((record, is_whole)) = self.0.reader.record_so_far() {
            let fresh = record.as_src().skip(start + copied);
            copied += self.0.copy_out(into.skip(copied), fresh);
            if is_whole {
                return record.len() == start + into.len();
            } else if !fresh.is_empty() && copied < into.len() {
                patience = Patience::new(STEP_TIME);
            } else if !patience.wait() {
                break;
            }
        }
        false
    }

    /// What has come of the next record, if none of it has been read.
    #[inline(always)]
    pub fn record_so_far(&self) -> Option<Src<'_>> {
        Some(self.0.reader.record_so_far()?.0.as_src())
    }

    /// Goes on past the end of a lap, if that is next.
    #[inline(always)]
    pub fn pass_lap_end(&self) {
        self.0.reader.pass_lap_end();
        self.0.report_if_due();
    }

    /// The next record of any length, if it is whole and none of it has been read.
    pub fn whole_record(&self) -> Option<Src<'_>> {
        let (record, is_whole) = self.0.reader.record_so_far()?;
        is_whole.then(|| record.as_src())
    }

    /// The longest write that the peer is sure not to split into several records.
    pub fn longest_input(&self) -> usize {
        self.0.reader.memory().lap() / 4
    }

    /// Wraps round.
    #[inline(always)]
    pub fn records_written(&self) -> u32 {
        self.0.writer.sequence()
    }

    /// Wraps round.
    #[inline(always)]
    pub fn records_read(&self) -> u32 {
        self.0.reader.sequence()
    }

    /// Starts taking the line of our next record from the peer, which is polling it.
    #[inline(always)]
    pub fn prepare_to_write(&self) {
        self.0.writer.prefetch(0);
    }

    /// Starts fetching the first `len` bytes of the next record.
    #[inline(always)]
    pub fn prepare_to_read(&self, len: usize) {
        if len > LINE - ring::MARK {
            (LINE..len + LINE)
                .step_by(LINE)
                .for_each(|distance| self.0.reader.prefetch(distance));
        }
    }

    /// The length that the next record claims, if it has come.
    #[inline(always)]
    pub fn arrived(&self) -> Option<u32> {
        self.0.reader.arrived()
    }

    /// Whether the writer is known to be ahead.
    pub fn trails(&self) -> bool {
        self.0.reader.trails()
    }

    #[inline(always)]
    pub fn has_record(&self) -> bool {
        self.0.reader.has_record()
    }

    /// The next record, if it is short and whole, has at most `longest` bytes, and none of it has
    /// been read.
    #[inline(always)]
    pub fn record(&self, longest: usize) -> Option<Src<'_>> {
        self.0.reader.whole_record(longest)
    }

    /// Consumes the `len` bytes that `record` returned.
    #[inline(always)]
    pub fn consume(&self, len: usize) {
        self.0.reader.pass(len);
        self.0.report_if_due();
    }
}

impl std::fmt::Debug for Express {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Express")
    }
}

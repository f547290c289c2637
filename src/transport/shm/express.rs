//! The shortest way to a shared-memory connection's rings, for whoever has checked once that nothing
//! stands between its messages and them.

use std::rc::Rc;

use super::pair::{FIRST_LAP, Pair};
use super::ring;
use crate::sys::cpu::LINE;
use crate::sys::span::{Dst, Src};

/// It keeps the connection's socket open, so it must be dropped with the connection.
#[derive(Clone)]
pub struct Express(pub(super) Rc<Pair>);

impl Express {
    /// The longest record that `try_write` takes.
    pub const LIMIT: usize = FIRST_LAP / 2 + 64;

    /// Writes one record, if it is known to fit.
    #[inline(always)]
    pub fn try_write<const N: usize>(&self, head: [u8; N], parts: [Src<'_>; 2]) -> bool {
        let pair = &*self.0;
        let len = N + parts[0].len() + parts[1].len();
        if parts[0].len() | parts[1].len() > Self::LIMIT
            || len > Self::LIMIT
            || !pair.writer.has_room(len)
        {
            return false;
        }
        pair.writer.write(
            len,
            #[inline(always)]
            |record| {
                if !parts[1].is_empty() {
                    record.skip(N + parts[0].len()).copy_from(parts[1]);
                }
                pair.pen.copy(record.skip(N).take(parts[0].len()), parts[0]);
                // Last, since the reader is polling its line and would take it back.
                record.write_first(head);
            },
        );
        pair.after_write(len);
        true
    }

    /// As `try_write`, for at most eight bytes. It calls nothing unless the peer wants a wakeup.
    #[inline(always)]
    pub fn try_write_word(&self, head: [u8; 16], data: Src<'_>, on_success: impl FnOnce()) -> bool {
        let len = head.len() + data.len().min(8);
        let written = data.len() <= 8
            && self.0.writer.try_write_unit(
                len,
                #[inline(always)]
                |record| {
                    record.write_first(head);
                    record.skip(head.len()).copy_word_from(data);
                },
            );
        if written {
            on_success();
            self.0.after_write(len);
        }
        written
    }

    /// As `try_write`, for a body of `len` bytes in any number of parts.
    pub fn try_gather<const N: usize>(
        &self,
        head: [u8; N],
        parts: &[Dst<'_>],
        len: usize,
        trailer: Src<'_>,
    ) -> bool {
        let fits = len <= Self::LIMIT - N && self.0.writer.has_room(N + len);
        if fits {
            self.0.writer.write(N + len, |record| {
                let rest = parts.iter().fold(record.skip(N), |rest, part| {
                    rest.skip(self.0.pen.copy(rest, part.as_src()))
                });
                rest.copy_from(trailer);
                record.write_first(head);
            });
            self.0.after_write(N + len);
        }
        fits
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

    /// The rest of the next record, if it has come.
    #[inline(always)]
    pub fn record(&self) -> Option<Src<'_>> {
        self.0.reader.ordinary_record()
    }

    /// Consumes `count` of the `rest` bytes that `record` returned.
    #[inline(always)]
    pub fn consume(&self, count: usize, rest: usize) {
        self.0.reader.pass(count, rest);
        self.0.report_if_due();
    }
}

impl std::fmt::Debug for Express {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Express")
    }
}

//! Parts of a ring that are lent to a program's datatype, which spares it a copy.
//!
//! Its functions run with no borrow of the worker, and may call back in. So a loan keeps the ring
//! mapped, and keeps everybody else away from its bytes.

use super::Express;
use crate::sys::span::{Dst, Src};

/// A record that is consumed, but that the writer does not hear of until this is dropped.
pub struct Loan {
    rings: Express,
    /// The reader's place at the record.
    position: u64,
    len: usize,
    skipped: usize,
    report_due: u64,
}

impl Loan {
    /// Consumes the `len` bytes that `Express::whole_record` returned.
    #[inline]
    pub fn new(rings: &Express, len: usize) -> Self {
        let reader = &rings.0.reader;
        let (position, report_due) = (reader.position(), reader.postpone_report(u64::MAX));
        reader.pass(len);
        let rings = rings.clone();
        Self {
            rings,
            position,
            len,
            skipped: 0,
            report_due,
        }
    }

    /// Without its first `count` bytes, which must be there.
    #[inline]
    pub fn after(mut self, count: usize) -> Self {
        self.skipped += count;
        self
    }

    #[inline]
    pub fn bytes(&self) -> Src<'_> {
        let record = self.rings.0.reader.bytes(self.position, self.len);
        record.as_src().skip(self.skipped)
    }
}

impl Drop for Loan {
    #[inline]
    fn drop(&mut self) {
        self.rings.0.reader.postpone_report(self.report_due);
        self.rings.0.report_if_due();
    }
}

/// The space of the next record. The ring counts as full until this is sent or dropped.
pub struct Room {
    pub(super) rings: Express,
    len: usize,
    horizon: u64,
}

impl Room {
    /// The ring must have room.
    #[inline]
    pub(super) fn new(rings: &Express, len: usize) -> Self {
        rings.0.is_lent.set(true);
        let (rings, horizon) = (rings.clone(), rings.0.writer.close());
        Self {
            rings,
            len,
            horizon,
        }
    }

    pub fn bytes(&self) -> Dst<'_> {
        self.rings.0.writer.space(self.len)
    }

    /// Sends `head` and the `len` bytes that follow its place.
    #[inline]
    pub fn send<const N: usize>(self, head: [u8; N], len: usize) {
        let rings = self.rings.clone();
        drop(self);
        let record = rings.0.writer.space(N + len);
        record.write_first(head);
        rings.0.writer.finish(record.len());
        rings.0.after_write(record.as_src());
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.rings.0.is_lent.set(false);
        self.rings.0.writer.reopen(self.horizon);
    }
}

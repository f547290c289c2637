//! A worker's copies between pinned pieces and device memory.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::DeviceBuffer;
use crate::error::{Error, Result};
use crate::gpu::{Copier, DeviceSpan, Fault, Mover, Piece, Staging, Transfer};
use crate::memory::{Payload, Region};
use crate::sys::heap::Buf;
use crate::sys::span::{Dst, Src};

/// The most pinned pieces for data that leaves. Beyond them it goes through the heap, so a peer that
/// does not read holds up no other.
const OUTGOING_PIECES: usize = 32;
/// One is filled while another lands.
const INCOMING_PIECES: usize = 2;
/// Up to here, data that leaves takes no pinned piece.
const UNPINNED: usize = 16 << 10;
/// The most writes in one batch.
const BATCH: usize = 256;

pub type SharedStager = Rc<RefCell<Stager>>;

/// Who must hear if a write fails: a request by its token, or a peer's channel by its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    Request(usize),
    Channel(u64),
}

/// Where incoming bytes go in device memory.
pub struct Landing {
    pub span: DeviceSpan,
    pub writer: Writer,
    /// They are dropped if this is unmapped before their copy starts.
    pub region: Option<Arc<Region>>,
}

/// Gets the bytes of a read that was started.
pub(super) type Slot = Rc<Cell<Option<Result<Payload>>>>;

enum Job {
    Read(Slot, usize),
    /// Into a buffer of the caller's, which waits.
    ReadToHeap(Slot),
    Write(Vec<(Landing, usize)>),
}

pub struct Stager {
    copier: Copier<Job>,
    outgoing: Staging,
    incoming: Staging,
    /// The piece that is being filled, how far, and the writes in it with their offsets.
    piece: Option<Piece>,
    filled: usize,
    writes: Vec<(Landing, usize)>,
    /// Some write has not landed.
    is_writing: bool,
    /// Its owner takes these.
    pub failures: Vec<(Writer, Error)>,
    pub failed_reads: usize,
    pub staged_bytes: usize,
}

fn explain(fault: Fault) -> Error {
    if fault != Fault::Released {
        log::error!("a copy to or from a GPU failed: {fault}");
    }
    fault.into()
}

impl Stager {
    /// Makes no call into the driver.
    pub fn new(driver: &'static dyn Mover) -> Self {
        Self {
            copier: Copier::new(driver),
            outgoing: Staging::new(driver, OUTGOING_PIECES),
            incoming: Staging::new(driver, INCOMING_PIECES),
            piece: None,
            filled: 0,
            writes: Vec::new(),
            is_writing: false,
            failures: Vec::new(),
            failed_reads: 0,
            staged_bytes: 0,
        }
    }

    pub fn is_writing(&self) -> bool {
        self.is_writing
    }

    /// Waits for the copy that is running.
    pub(super) fn wait(&mut self) {
        self.copier.wait();
        while let Some(finished) = self.copier.poll() {
            let result = finished.result.map_err(explain);
            match (finished.owner, finished.piece) {
                (Job::Read(slot, len), Some(piece)) => {
                    slot.set(Some(result.map(|()| Payload::staged(piece, len))));
                }
                (Job::Read(slot, _) | Job::ReadToHeap(slot), _) => {
                    slot.set(Some(result.map(|()| Payload::EMPTY)));
                }
                (Job::Write(writes), _) => {
                    if let Err(error) = result {
                        writes.iter().for_each(|it| self.fail(it.0.writer, error));
                    }
                }
            }
        }
    }

    fn fail(&mut self, writer: Writer, error: Error) {
        if !self.failures.iter().any(|it| it.0 == writer) {
            self.failures.push((writer, error));
        }
    }

    /// Starts the writes that have been gathered.
    fn submit(&mut self) {
        let Some(piece) = self.piece.take() else {
            return;
        };
        self.wait();
        let mut writes = std::mem::take(&mut self.writes);
        writes.retain(|(landing, _)| {
            let is_mapped = landing.region.as_ref().is_none_or(|it| it.is_mapped());
            if !is_mapped {
                self.fail(landing.writer, Error::InvalidAddr);
            }
            is_mapped
        });
        let places: Vec<_> = writes
            .iter()
            .map(|(it, offset)| (it.span, *offset))
            .collect();
        if !places.is_empty() {
            self.copier.scatter(&places, piece, Job::Write(writes));
        }
        self.filled = 0;
    }

    /// Returns once every write is in device memory, or has failed.
    pub fn land(&mut self) {
        if std::mem::take(&mut self.is_writing) {
            self.submit();
            self.wait();
        }
    }

    /// Has `fill` write the start of a landing's bytes, and say how many. Its view is empty if they
    /// are to be dropped.
    pub fn write_with<T>(
        &mut self,
        mut landing: Landing,
        fill: impl FnOnce(Dst<'_>) -> (usize, T),
    ) -> T {
        // The copies of a batch run on one device, and in no order.
        let conflicts = |(other, _): &(Landing, usize)| {
            other.span.device() != landing.span.device() || other.span.overlaps(landing.span)
        };
        if self.writes.len() == BATCH || self.writes.iter().any(conflicts) {
            self.submit();
        }
        self.is_writing = true;
        let piece = match self.piece.take() {
            Some(piece) => Ok(piece),
            None => (self.incoming.take(landing.span.device()))
                .and_then(|it| it.ok_or(Fault::NoMemory))
                .map_err(explain),
        };
        let piece = match piece {
            Ok(piece) => self.piece.insert(piece),
            Err(error) => {
                self.fail(landing.writer, error);
                return fill(Dst::EMPTY).1;
            }
        };
        let (count, result) = fill(piece.bytes().skip(self.filled).take(landing.span.len()));
        if count > 0 {
            landing.span = landing.span.take(count);
            self.writes.push((landing, self.filled));
            (self.filled, self.staged_bytes) = (self.filled + count, self.staged_bytes + count);
        }
        if self.filled == Staging::PIECE {
            self.submit();
        }
        result
    }

    /// Writes as much of `data` as fits in a buffer from `offset`.
    pub fn write(&mut self, to: &DeviceBuffer, offset: usize, mut data: Src<'_>, writer: Writer) {
        for mut span in to.spans(offset, data.len()) {
            while !span.is_empty() {
                let region = None;
                let count = self.write_with(
                    Landing {
                        span,
                        writer,
                        region,
                    },
                    |place| {
                        let count = place.copy_from(data);
                        (count, count)
                    },
                );
                if count == 0 {
                    return;
                }
                (span, data) = (span.skip(count), data.skip(count));
            }
        }
    }

    /// The same from the start, and waits for it.
    pub fn write_now(&mut self, to: &DeviceBuffer, data: Src<'_>) -> Result {
        const CALLER: Writer = Writer::Request(0);
        self.write(to, 0, data, CALLER);
        self.land();
        let index = self.failures.iter().position(|it| it.0 == CALLER);
        index.map_or(Ok(()), |index| Err(self.failures.swap_remove(index).1))
    }

    /// Starts reading spans of at most a piece in all, if a pinned piece is free and worth taking.
    pub(super) fn start_read(&mut self, spans: &[DeviceSpan]) -> Option<Slot> {
        let len = spans.iter().map(|it| it.len()).sum();
        let piece = (len > UNPINNED).then(|| self.outgoing.take(spans[0].device()));
        let (piece, slot) = (piece?.ok()??, Slot::default());
        self.submit();
        self.wait();
        self.staged_bytes += len;
        self.copier
            .gather(spans, piece, 0, Job::Read(slot.clone(), len));
        Some(slot)
    }

    pub(super) fn finish_read(&mut self, slot: &Slot) -> Result<Payload> {
        let result = slot.take().unwrap_or_else(|| {
            self.wait();
            slot.take().expect("its copy has ended")
        });
        self.failed_reads += usize::from(result.is_err());
        result
    }

    /// Reads spans of at most a piece in all.
    pub(super) fn read(&mut self, spans: &[DeviceSpan]) -> Result<Payload> {
        if let Some(slot) = self.start_read(spans) {
            return self.finish_read(&slot);
        }
        let bytes = Buf::new(spans.iter().map(|it| it.len()).sum()).ok_or(Error::NoMemory)?;
        self.read_into(bytes.dst(), spans)?;
        Ok(bytes.into())
    }

    /// Fills host memory from spans, and waits for it.
    pub fn read_into(&mut self, into: Dst<'_>, spans: &[DeviceSpan]) -> Result {
        let Some(first) = spans.first() else {
            return Ok(());
        };
        self.submit();
        self.wait();
        // SAFETY: this call returns only once the copy has ended.
        let mut rest = unsafe { Dst::from_raw(into.as_ptr(), into.len()) };
        let copies = spans.iter().map(|&span| {
            let copy = Transfer::to_host(rest, span);
            rest = rest.skip(span.len());
            copy
        });
        let slot = Slot::default();
        self.staged_bytes += into.len();
        self.copier
            .copy(first.device(), copies, Job::ReadToHeap(slot.clone()));
        self.finish_read(&slot).map(drop)
    }
}

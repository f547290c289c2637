//! Incoming bytes that go to device memory.
//!
//! They are gathered and copied in batches, so for a while they count as received and are not there.
//! The worker has them land before the program hears of anything, and before any frame that could
//! show a put to be missing.

use slotmap::Key;

use crate::endpoint::RecvId;
use crate::error::{Error, Result};
use crate::memory::device::{DeviceBuffer, Landing, SharedStager, Writer};
use crate::proto::{Event, Events, Token};
use crate::sys::span::{Dst, Src};

/// Where a body's next bytes go.
pub enum Place<'a> {
    /// It is empty if they are to be dropped.
    Host(Dst<'a>),
    Device(Landing),
}

impl Place<'_> {
    pub const NOWHERE: Self = Self::Host(Dst::EMPTY);

    /// From `offset` in a request's buffer.
    pub fn on_device(buffer: &DeviceBuffer, offset: usize, token: Token) -> Self {
        let (span, writer, region) = (buffer.at(offset), Writer::Request(token.0.get()), None);
        match span.is_empty() {
            true => Self::NOWHERE,
            false => Self::Device(Landing {
                span,
                writer,
                region,
            }),
        }
    }
}

pub fn writer_of(channel: RecvId) -> Writer {
    Writer::Channel(channel.data().as_ffi())
}

#[derive(Default)]
pub struct Landings {
    /// A worker that moves no device memory has none.
    pub stager: Option<SharedStager>,
    /// Something has not landed, or a request has yet to hear that its bytes did not.
    is_busy: bool,
    has_writes: bool,
    has_puts: bool,
    /// Completions of gets, which wait for the batch to fill.
    held: Vec<Event>,
    /// Counts writes.
    count: u32,
}

impl Landings {
    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Whether something has not landed.
    pub fn has_writes(&self) -> bool {
        self.has_writes
    }

    /// Whether a peer's put has not landed.
    #[inline(always)]
    pub fn has_puts(&self) -> bool {
        self.has_puts
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    fn begin(&mut self) -> &SharedStager {
        (self.is_busy, self.has_writes) = (true, true);
        self.count = self.count.wrapping_add(1);
        self.stager
            .as_ref()
            .expect("only a worker with a stager takes device memory")
    }

    /// See `Stager::write_with`.
    pub fn write_with<T>(
        &mut self,
        landing: Landing,
        fill: impl FnOnce(Dst<'_>) -> (usize, T),
    ) -> T {
        self.has_puts |= matches!(landing.writer, Writer::Channel(_));
        self.begin().borrow_mut().write_with(landing, fill)
    }

    /// Writes as much of `data` as fits from `offset` in a request's buffer.
    #[cold]
    pub fn write(&mut self, to: &DeviceBuffer, offset: usize, data: Src<'_>, token: Token) {
        let writer = Writer::Request(token.0.get());
        self.begin().borrow_mut().write(to, offset, data, writer);
    }

    /// Keeps back the completion of a get that has just ended, if it is the only event.
    pub fn hold(&mut self, events: &mut Events) {
        if self.is_busy && events.len() == 1 {
            self.held.extend(events.retract_any());
        }
    }

    /// Waits for all writes, and has the completions in `events` tell of those that failed.
    #[cold]
    pub fn land(&mut self, events: &mut Events) {
        let Some(stager) = &self.stager else { return };
        let stager = &mut *stager.borrow_mut();
        stager.land();
        events.restore(self.held.drain(..));
        let is_of_request = |it: &(Writer, Error)| matches!(it.0, Writer::Request(_));
        stager.failures.retain(|&(writer, error)| {
            !matches!(writer, Writer::Request(token) if events.spoil(token, error))
        });
        self.is_busy = stager.failures.iter().any(is_of_request);
        (self.has_writes, self.has_puts) = (false, false);
    }

    /// The first failure among a channel's puts that have ended, since this was last asked.
    pub fn take_fault(&mut self, channel: RecvId) -> Result {
        let Some(stager) = &self.stager else {
            return Ok(());
        };
        let failures = &mut stager.borrow_mut().failures;
        let index = failures.iter().position(|it| it.0 == writer_of(channel));
        index.map_or(Ok(()), |index| Err(failures.swap_remove(index).1))
    }
}

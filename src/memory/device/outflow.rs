//! Device memory that is being sent. Each piece is copied to the host while the one before it leaves.

use super::stager::Slot;
use super::{DeviceBuffer, SharedStager};
use crate::error::Result;
use crate::gpu::Staging;
use crate::memory::Payload;
use crate::sys::heap::Buf;

/// Dropping it waits for its copy, so that the buffer is then free.
pub struct Outflow {
    stager: SharedStager,
    buffer: DeviceBuffer,
    /// The next bytes, the copy of those after them, and the offset of the first that no copy covers.
    ready: Payload,
    ahead: Option<(Slot, usize)>,
    unread: usize,
}

impl Outflow {
    /// Starts no copy.
    pub fn new(stager: SharedStager, buffer: DeviceBuffer) -> Box<Self> {
        Box::new(Self {
            stager,
            buffer,
            ready: Payload::EMPTY,
            ahead: None,
            unread: 0,
        })
    }

    /// How many bytes have not been taken.
    pub fn len(&self) -> usize {
        let ahead = self.ahead.as_ref().map_or(0, |it| it.1);
        self.ready.len() + ahead + self.buffer.len() - self.unread
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn buffer(&self) -> &DeviceBuffer {
        &self.buffer
    }

    /// Whether none of it has been read.
    pub fn is_untouched(&self) -> bool {
        self.unread == 0
    }

    /// The next bytes, which the caller takes from the front. They are a whole piece, or all the rest.
    pub fn front(&mut self) -> Result<&mut Payload> {
        if !self.ready.is_empty() || self.is_empty() {
            return Ok(&mut self.ready);
        }
        let stager = &mut *self.stager.borrow_mut();
        let next = |offset| {
            self.buffer
                .spans(offset, Staging::PIECE)
                .collect::<Vec<_>>()
        };
        let is_ahead = self.ahead.is_some();
        self.ready = match self.ahead.take() {
            Some((slot, len)) => stager
                .finish_read(&slot)
                .inspect_err(|_| self.unread -= len)?,
            None => stager.read(&next(self.unread))?,
        };
        self.unread += usize::from(!is_ahead) * self.ready.len();
        let len = Staging::PIECE.min(self.buffer.len() - self.unread);
        if let Some(slot) = stager.start_read(&next(self.unread)) {
            (self.ahead, self.unread) = (Some((slot, len)), self.unread + len);
        }
        Ok(&mut self.ready)
    }

    /// Reads as many of the first of these as fit one piece, in one batch. A failure shows when each is
    /// read alone.
    pub fn gather<'a>(all: impl Iterator<Item = &'a mut Self>) {
        let (mut len, mut device) = (0, None);
        let fits = |it: &&mut Self| {
            len += it.len();
            let is_on_device = *device.get_or_insert(it.buffer.device()) == it.buffer.device();
            it.is_untouched() && is_on_device && len <= Staging::PIECE
        };
        let mut run: Vec<_> = all.take_while(fits).collect();
        let [first, _, ..] = &run[..] else { return };
        let spans: Vec<_> = run
            .iter()
            .flat_map(|it| it.buffer.spans(0, it.len()))
            .collect();
        let Ok(mut bytes) = first.stager.borrow_mut().read(&spans) else {
            return;
        };
        for outflow in &mut run {
            outflow.unread = outflow.buffer.len();
            outflow.ready = bytes.split_to(outflow.unread);
        }
    }

    /// Stops depending on the program's memory. False if the rest cannot be copied.
    pub fn detach(&mut self) -> bool {
        let stager = &mut *self.stager.borrow_mut();
        if let Some((_, len)) = self.ahead.take() {
            stager.wait();
            self.unread -= len;
        }
        let left = self.buffer.len() - self.unread;
        if left == 0 {
            return true;
        }
        let Some(copy) = Buf::new(self.ready.len() + left) else {
            return false;
        };
        let rest = copy.dst().skip(copy.dst().copy_from(self.ready.src()));
        let spans: Vec<_> = self.buffer.spans(self.unread, left).collect();
        let is_copied = stager.read_into(rest, &spans).is_ok();
        if is_copied {
            (self.ready, self.unread) = (copy.into(), self.buffer.len());
        }
        is_copied
    }
}

impl Drop for Outflow {
    fn drop(&mut self) {
        if self.ahead.is_some() {
            self.stager.borrow_mut().wait();
        }
    }
}

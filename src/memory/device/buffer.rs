//! A program's buffer in device memory.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use crate::gpu::{Device, DeviceSpan};
use crate::memory::Region;
use crate::sys::span::Dst;
use crate::transport::verbs::{Loan, RdmaPort};

/// One span or a list of them. It is never empty.
#[derive(Clone)]
pub struct DeviceBuffer {
    first: DeviceSpan,
    /// The others, each with the offset at which it starts.
    rest: Vec<(usize, DeviceSpan)>,
    /// The mapped region that holds it, if one is known.
    pub region: Option<Arc<Region>>,
    /// Lets RDMA devices use it. It is asked for when one could.
    loan: OnceCell<Option<Rc<Loan>>>,
}

impl DeviceBuffer {
    pub fn new(first: DeviceSpan, region: Option<Arc<Region>>) -> Self {
        let rest = Vec::new();
        Self {
            first,
            rest,
            region,
            loan: OnceCell::new(),
        }
    }

    pub fn push(&mut self, span: DeviceSpan) {
        self.rest.push((self.len(), span));
    }

    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        let last = self.rest.last();
        last.map_or(self.first.len(), |(start, span)| start + span.len())
    }

    pub fn device(&self) -> Device {
        self.first.device()
    }

    pub fn as_span(&self) -> Option<DeviceSpan> {
        self.rest.is_empty().then_some(self.first)
    }

    /// The nearest port that reaches it, under the loan that `lend` gives at the first call.
    pub fn nearest_port(
        &self,
        lend: impl FnOnce(DeviceSpan) -> Option<Loan>,
    ) -> Option<&Arc<RdmaPort>> {
        let loan = self.loan.get_or_init(|| lend(self.as_span()?).map(Rc::new));
        loan.as_ref()?.gpu_port()
    }

    /// Its addresses, if it is on loan. Only a connection that `has_rdma` may be given them: the loan
    /// keeps it from touching them with the processor.
    pub fn for_rdma(&self) -> Option<Dst<'static>> {
        self.loan.get()?.as_ref()?.gpu_port()?;
        let start = std::ptr::without_provenance_mut(self.first.address() as usize);
        // SAFETY: the view is as valid as the span, and only a device uses it.
        Some(unsafe { Dst::from_raw(start, self.first.len()) })
    }

    /// The rest of the span that holds `offset`. It is empty past the end.
    pub fn at(&self, offset: usize) -> DeviceSpan {
        let before = &self.rest[..self.rest.partition_point(|it| it.0 <= offset)];
        let (start, span) = before.last().copied().unwrap_or((0, self.first));
        span.skip(offset - start)
    }

    /// The spans of at most `len` bytes from `offset`.
    pub fn spans(&self, mut offset: usize, len: usize) -> impl Iterator<Item = DeviceSpan> {
        let end = offset + len;
        std::iter::from_fn(move || {
            let span = self.at(offset).take(end - offset);
            offset += span.len();
            (!span.is_empty()).then_some(span)
        })
    }
}

impl std::fmt::Debug for DeviceBuffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes on {:?}", self.len(), self.device())
    }
}

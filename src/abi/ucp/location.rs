//! Where a caller's buffer is: in host memory, or on a device.

use std::mem::MaybeUninit;
use std::sync::Arc;

use super::fields::{invalid, number};
use crate::abi::ucs::types::ucs_memory_type::{self, *};
use crate::error::Result;
use crate::gpu::{self, DeviceSpan, Kind};
use crate::memory::Region;
use crate::memory::device::DeviceBuffer;
use crate::sys::span::Dst;
use crate::transport::devices::Rights;

/// What a caller has said of its buffer.
#[derive(Clone, Default)]
pub(super) struct Hints {
    pub label: Option<MaybeUninit<ucs_memory_type>>,
    pub region: Option<Arc<Region>>,
}

pub(super) fn memory_type(kind: Option<Kind>) -> ucs_memory_type {
    match kind {
        None => UCS_MEMORY_TYPE_HOST,
        Some(Kind::Device) => UCS_MEMORY_TYPE_CUDA,
        Some(Kind::Managed) => UCS_MEMORY_TYPE_CUDA_MANAGED,
    }
}

/// The kind of device memory that a label names. It refuses memory that neither the processor nor a
/// loaded driver can move. Programs built before the type `RDMA` existed mean "unknown" by its number.
pub(super) fn labelled_kind(label: MaybeUninit<ucs_memory_type>) -> Result<Option<Kind>> {
    let is = |memory_type: ucs_memory_type| memory_type as u32 == number(label);
    let refusal = match gpu::loaded_driver() {
        Some(_) if is(UCS_MEMORY_TYPE_CUDA) => return Ok(Some(Kind::Device)),
        Some(_) if is(UCS_MEMORY_TYPE_CUDA_MANAGED) => return Ok(Some(Kind::Managed)),
        None if is(UCS_MEMORY_TYPE_CUDA) => {
            "moving CUDA memory with no driver, or with no cuda_copy in UCX_TLS"
        }
        _ if is(UCS_MEMORY_TYPE_ROCM) => "moving ROCm memory",
        _ if is(UCS_MEMORY_TYPE_ZE_DEVICE) => "moving Level Zero device memory",
        _ if is(UCS_MEMORY_TYPE_GAUDI) => "moving Gaudi memory",
        _ => return Ok(None),
    };
    Err(crate::logging::unsupported(refusal))
}

impl Hints {
    /// The buffer as device memory, or `None` for host memory.
    #[inline]
    pub fn span(&self, bytes: Dst<'static>) -> Result<Option<DeviceSpan>> {
        let is_labelled_host = self
            .label
            .is_some_and(|it| number(it) == UCS_MEMORY_TYPE_HOST as u32);
        if !gpu::may_hold(bytes.as_ptr()) || bytes.is_empty() {
            return Ok(None);
        }
        let address = bytes.as_ptr().addr() as u64;
        match &self.region {
            Some(region) if region.view(address, bytes.len(), Rights::NONE).is_some() => Ok(None),
            region => match region
                .as_ref()
                .and_then(|it| it.device_view(address, bytes.len(), Rights::NONE))
            {
                None if !is_labelled_host => detect(bytes),
                span => Ok(span),
            },
        }
    }

    #[inline]
    pub fn buffer(&self, bytes: Dst<'static>) -> Result<Option<DeviceBuffer>> {
        Ok(self.span(bytes)?.map(|span| self.holding(span)))
    }

    fn holding(&self, span: DeviceSpan) -> DeviceBuffer {
        let holds = |it: &Arc<Region>| {
            it.device_view(span.address(), span.len(), Rights::NONE)
                .is_some()
        };
        DeviceBuffer::new(span, self.region.clone().filter(holds))
    }

    /// The same for the entries of an IOV. The first that is not empty decides.
    pub fn list(&self, entries: &[Dst<'static>]) -> Result<Option<DeviceBuffer>> {
        let mut entries = entries.iter().filter(|it| !it.is_empty());
        let Some(mut buffer) = entries.next().map_or(Ok(None), |&it| self.buffer(it))? else {
            return Ok(None);
        };
        for &entry in entries {
            let span = self
                .span(entry)?
                .filter(|it| it.device() == buffer.device());
            buffer.push(span.ok_or_else(|| {
                invalid("the entries of an IOV must be all on one GPU, or all in host memory")
            })?);
        }
        Ok(Some(buffer))
    }
}

#[inline(never)]
fn detect(bytes: Dst<'static>) -> Result<Option<DeviceSpan>> {
    let Some(driver) = gpu::loaded_driver() else {
        return Ok(None);
    };
    // SAFETY: the view is valid for as long as it is used, wherever its bytes are.
    let detected = unsafe { gpu::detect(driver, bytes.as_ptr(), bytes.len()) };
    Ok(detected
        .inspect_err(|fault| log::error!("a buffer in GPU memory cannot be used: {fault}"))?)
}

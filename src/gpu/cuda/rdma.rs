//! What a NIC needs in order to reach device memory.

use std::os::fd::{FromRawFd, OwnedFd};

use super::Cuda;
use crate::gpu::{DeviceSpan, DmaBuf, Fault, Kind};
use crate::sys::cuda::*;

pub fn dma_buf(cuda: &Cuda, span: DeviceSpan) -> Result<DmaBuf, Fault> {
    if span.kind() == Kind::Managed {
        return Err(Fault::Unsupported("a NIC cannot reach managed memory"));
    }
    let context = cuda.context(span.device())?;
    let export = cuda.library.cuMemGetHandleForAddressRange;
    let export = export.filter(|_| context.info.dma_buf);
    let export = export.ok_or(Fault::Unsupported("the GPU's driver has no DMA-BUF"))?;
    let page = rustix::param::page_size();
    let offset = span.address() as usize % page;
    let start = span.address() - offset as u64;
    let len = (offset + span.len()).next_multiple_of(page);
    let (_entered, mut file) = (context.enter(cuda)?, -1);
    // SAFETY: the argument is writable, and the new file is ours.
    let file = unsafe {
        let kind = CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
        let code = export(&mut file, start, len, kind, 0);
        cuda.check("cuMemGetHandleForAddressRange", code)?;
        OwnedFd::from_raw_fd(file)
    };
    let file = super::close_on_exec(file)?;
    Ok(DmaBuf { file, offset })
}

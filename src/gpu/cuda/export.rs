//! Handles for this process's memory.
//!
//! Memory from `cuMemAlloc` has a legacy handle, whose 64 bytes go in `Handle::bytes`. Memory from
//! `cuMemMap` has a descriptor for each mapping, and `Handle::bytes` lists the mappings' lengths.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::{FromRawFd, OwnedFd};

use super::Cuda;
use super::pointer::{attributes, home};
use crate::gpu::{DeviceSpan, Fault, Handle, Kind, Vendor};
use crate::sys::cuda::*;

const DESCRIPTOR: i32 = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// An allocation, or one mapping of `cuMemMap`.
#[derive(Hash)]
pub struct Mapping {
    start: u64,
    len: u64,
    id: u64,
    has_descriptor: bool,
}

/// The mappings that a range touches. A context must be current.
fn mappings(cuda: &Cuda, start: u64, len: u64) -> Result<Vec<Mapping>, Fault> {
    let which = [
        CU_POINTER_ATTRIBUTE_BUFFER_ID,
        CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
    ];
    let (mut found, mut at, end) = (Vec::new(), start, start.saturating_add(len));
    while at < end {
        let ([id, types], mut start, mut len) = (attributes(cuda, at, which)?, 0, 0);
        // The range attributes would give the whole reservation, with its holes.
        // SAFETY: the arguments are writable.
        let code = unsafe { (cuda.library.cuMemGetAddressRange_v2)(&mut start, &mut len, at) };
        if code != CUDA_SUCCESS || id == 0 {
            return Err(Fault::Stale);
        }
        at = start + len as u64;
        found.push(Mapping {
            start,
            len: len as u64,
            id,
            has_descriptor: types & DESCRIPTOR as u64 != 0,
        });
    }
    Ok(found)
}

pub fn allocation(cuda: &Cuda, span: DeviceSpan) -> Result<DeviceSpan, Fault> {
    let _entered = cuda.context(span.device())?.enter(cuda)?;
    match mappings(cuda, span.address(), span.len() as u64)?[..] {
        [Mapping { id, .. }, ..] if id != span.allocation() => Err(Fault::Stale),
        [Mapping { start, len, id, .. }] => {
            // SAFETY: it is allocated for as long as the span is.
            Ok(
                unsafe {
                    DeviceSpan::from_raw(span.device(), span.kind(), id, start, len as usize)
                },
            )
        }
        _ => Err(Fault::Unsupported(
            "a buffer that spans several mappings needs a memory handle",
        )),
    }
}

/// Changes if any mapping is replaced, since the driver never repeats an `id`.
fn identity(mappings: &[Mapping]) -> u64 {
    let mut hasher = DefaultHasher::new();
    mappings.hash(&mut hasher);
    hasher.finish()
}

pub fn export(cuda: &Cuda, span: DeviceSpan) -> Result<Handle, Fault> {
    if span.is_empty() {
        return Err(Fault::Invalid("an empty buffer has no GPU memory handle"));
    }
    if span.kind() == Kind::Managed {
        return Err(Fault::Unsupported("managed memory cannot be shared"));
    }
    let context = cuda.context(span.device())?;
    let _entered = context.enter(cuda)?;
    let which = [
        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
    ];
    let [legacy, pool] = attributes(cuda, span.address(), which)?;
    if pool != 0 {
        return Err(Fault::Unsupported("memory from a pool cannot be shared"));
    }
    let mappings = mappings(cuda, span.address(), span.len() as u64)?;
    let start = mappings[0].start;
    let (bytes, descriptors) = if legacy != 0 {
        let mut handle = CUipcMemHandle([0; 64]);
        // SAFETY: the argument is writable.
        unsafe { call!(cuda, cuIpcGetMemHandle(&mut handle, start)) }?;
        (handle.0.into(), 0)
    } else if mappings.iter().all(|mapping| mapping.has_descriptor) {
        let lens = mappings.iter().flat_map(|it| it.len.to_le_bytes());
        (lens.collect(), mappings.len() as u32)
    } else {
        return Err(Fault::Unsupported("the GPU memory was not made shareable"));
    };
    Ok(Handle {
        vendor: Vendor::Cuda,
        process: cuda.process(),
        gpu: context.info.uuid,
        identity: identity(&mappings),
        start,
        len: mappings.iter().map(|mapping| mapping.len).sum(),
        descriptors,
        bytes,
    })
}

/// The mappings that one of our handles was made for, if they are all still there.
pub fn mappings_of(cuda: &Cuda, handle: &Handle) -> Result<Vec<Mapping>, Fault> {
    let which = [
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    ];
    let [CU_MEMORYTYPE_DEVICE, context, ordinal] = attributes(cuda, handle.start, which)? else {
        return Err(Fault::Stale);
    };
    let _entered = home(cuda, context, ordinal)?.enter(cuda)?;
    let mappings = mappings(cuda, handle.start, handle.len)?;
    let same = handle.process == cuda.process() && handle.identity == identity(&mappings);
    same.then_some(mappings).ok_or(Fault::Stale)
}

pub fn descriptors(cuda: &Cuda, handle: &Handle) -> Result<Vec<OwnedFd>, Fault> {
    let mappings = mappings_of(cuda, handle)?;
    if handle.descriptors == 0 {
        return Ok(Vec::new());
    }
    let which = [CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL];
    let [ordinal] = attributes(cuda, handle.start, which)?;
    let _entered = cuda.context_on(ordinal as CUdevice)?.enter(cuda)?;
    let export = |mapping: &Mapping| {
        let (mut memory, mut file) = (0, -1);
        // SAFETY: the arguments are writable, and the reference and the file are ours.
        let file = unsafe {
            call!(
                cuda,
                cuMemRetainAllocationHandle(&mut memory, mapping.start)
            )?;
            let exported = call!(
                cuda,
                cuMemExportToShareableHandle(&mut file, memory, DESCRIPTOR, 0)
            );
            (cuda.library.cuMemRelease)(memory);
            exported.map(|()| OwnedFd::from_raw_fd(file))?
        };
        super::close_on_exec(file)
    };
    mappings.iter().map(export).collect()
}

//! NVIDIA's GPUs. Contexts, streams and capture modes do not leave this folder.

/// Calls the driver, and turns its result into a `Result`.
macro_rules! call {
    ($cuda:expr, $name:ident($($argument:expr),*)) => {
        $cuda.check(stringify!($name), ($cuda.library.$name)($($argument),*))
    };
}

mod context;
mod export;
mod import;
mod memory;
mod pointer;
mod rdma;
mod stream;

use std::ffi::CStr;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;

use super::{Device, DeviceInfo, DeviceSpan, DmaBuf, Driver, Fault, Handle, Kind};
use super::{Memory, Mover, Pinned, Queue, Vendor};
use crate::sys::cuda::*;
use crate::sys::mapping::Mapping;

pub struct Cuda {
    library: Library,
    contexts: context::Contexts,
    /// This is drawn only once CUDA runs, so that no process that can use CUDA inherits it.
    process: OnceLock<u64>,
}

impl Cuda {
    /// Does not call `cuInit`, which would fix `CUDA_VISIBLE_DEVICES` and spoil forked children.
    pub fn load() -> Result<Self, String> {
        let library = Library::open().map_err(|error| error.to_string())?;
        // SAFETY: the argument is writable.
        match unsafe { (library.cuDriverGetVersion)(&mut 0) } {
            CUDA_SUCCESS => Ok(Self {
                library,
                contexts: Default::default(),
                process: OnceLock::new(),
            }),
            // The toolkit's stub, which is only meant for linking, fails every call.
            code => Err(format!("libcuda.so.1 is no working driver: error {code}")),
        }
    }

    #[inline]
    fn check(&self, call: &'static str, code: CUresult) -> Result<(), Fault> {
        match code {
            CUDA_SUCCESS => Ok(()),
            CUDA_ERROR_NOT_INITIALIZED | CUDA_ERROR_DEINITIALIZED => Err(Fault::Released),
            CUDA_ERROR_INVALID_CONTEXT | CUDA_ERROR_CONTEXT_IS_DESTROYED => Err(Fault::Released),
            CUDA_ERROR_OUT_OF_MEMORY => Err(Fault::NoMemory),
            _ => Err(self.refusal(call, code)),
        }
    }

    #[cold]
    fn refusal(&self, call: &'static str, code: CUresult) -> Fault {
        let mut text = std::ptr::null();
        // SAFETY: the driver gives a terminated string, or leaves the pointer null.
        let text = unsafe {
            (self.library.cuGetErrorString)(code, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text))
        };
        let text = text.unwrap_or(c"unknown error").to_string_lossy().into();
        Fault::Driver { call, code, text }
    }

    fn process(&self) -> u64 {
        *self.process.get_or_init(crate::sys::random::secret)
    }
}

impl Mover for Cuda {
    fn is_alive(&self, device: Device) -> bool {
        (self.context(device)).is_ok_and(|context| context.check(self).is_ok())
    }

    fn queue(&'static self, device: Device) -> Result<Box<dyn Queue>, Fault> {
        Ok(Box::new(stream::Stream::new(self, self.context(device)?)?))
    }

    fn pin(&'static self, device: Device, pages: Mapping) -> Result<Box<dyn Pinned>, Fault> {
        memory::pin(self, self.context(device)?, pages)
    }
}

impl Driver for Cuda {
    fn vendor(&self) -> Vendor {
        Vendor::Cuda
    }

    unsafe fn classify(&self, address: u64, len: usize) -> Result<Option<DeviceSpan>, Fault> {
        // SAFETY: the caller makes the same promise.
        unsafe { pointer::classify(self, address, len) }
    }

    fn describe(&self, device: Device) -> Result<DeviceInfo, Fault> {
        Ok(self.context(device)?.info)
    }

    fn allocation(&self, span: DeviceSpan) -> Result<DeviceSpan, Fault> {
        export::allocation(self, span)
    }

    fn allocate(&'static self, kind: Kind, len: usize) -> Result<Box<dyn Memory>, Fault> {
        memory::allocate(self, kind, len)
    }

    fn export(&self, span: DeviceSpan) -> Result<Handle, Fault> {
        export::export(self, span)
    }

    fn is_current(&self, handle: &Handle) -> bool {
        export::mappings_of(self, handle).is_ok()
    }

    fn descriptors(&self, handle: &Handle) -> Result<Vec<OwnedFd>, Fault> {
        export::descriptors(self, handle)
    }

    fn import(
        &'static self,
        device: Device,
        handle: &Handle,
        descriptors: &[OwnedFd],
    ) -> Result<Box<dyn Memory>, Fault> {
        import::import(self, self.context(device)?, handle, descriptors)
    }

    fn dma_buf(&self, span: DeviceSpan) -> Result<DmaBuf, Fault> {
        rdma::dma_buf(self, span)
    }
}

/// A program that inherited one of the driver's files would keep its memory allocated.
fn close_on_exec(file: OwnedFd) -> Result<OwnedFd, Fault> {
    rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::CLOEXEC).map_err(std::io::Error::from)?;
    Ok(file)
}

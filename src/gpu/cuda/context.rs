//! The program's contexts: finding the one to use, and making it current for a moment.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use super::Cuda;
use crate::gpu::{Device, DeviceInfo, Fault};
use crate::sys::cuda::*;

/// A context that the program owns, and may destroy at any time between our calls.
pub struct Context {
    pub device: Device,
    pub ordinal: CUdevice,
    pub info: DeviceInfo,
    /// Whether the flag that makes every blocking copy synchronous has been set.
    pub made_synchronous: AtomicBool,
    handle: CUcontext,
    /// A context that is reset keeps its handle, but not this.
    id: u64,
    next: Contexts,
}

/// Every context seen so far. The list only grows, so that reading it takes no lock.
#[derive(Default)]
pub struct Contexts(OnceLock<Box<Context>>);

impl Contexts {
    fn iter(&self) -> impl Iterator<Item = &Context> {
        std::iter::successors(self.0.get(), |context| context.next.0.get()).map(Box::as_ref)
    }
}

impl Context {
    /// Fails once the context has gone, and its streams, events and mappings with it.
    pub fn check(&self, cuda: &Cuda) -> Result<(), Fault> {
        let same = cuda.context_id(self.handle)? == self.id;
        same.then_some(()).ok_or(Fault::Released)
    }

    pub fn enter<'a>(&self, cuda: &'a Cuda) -> Result<Entered<'a>, Fault> {
        self.check(cuda)?;
        Entered::new(cuda, self.handle)
    }
}

/// While this lives, a context is current, and our calls cannot spoil a graph capture.
pub struct Entered<'a> {
    cuda: &'a Cuda,
    capture_mode: c_int,
    this_thread: PhantomData<*const ()>,
}

impl<'a> Entered<'a> {
    fn new(cuda: &'a Cuda, context: CUcontext) -> Result<Self, Fault> {
        let mut capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the context is alive. The exchange fails only when every other call does.
        unsafe {
            call!(cuda, cuCtxPushCurrent_v2(context))?;
            (cuda.library.cuThreadExchangeStreamCaptureMode)(&mut capture_mode);
        }
        Ok(Self {
            cuda,
            capture_mode,
            this_thread: PhantomData,
        })
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        // SAFETY: these undo the two calls of `new`, on the same thread.
        unsafe {
            (self.cuda.library.cuThreadExchangeStreamCaptureMode)(&mut self.capture_mode);
            (self.cuda.library.cuCtxPopCurrent_v2)(&mut 0);
        }
    }
}

impl Cuda {
    pub(super) fn context(&self, device: Device) -> Result<&Context, Fault> {
        let unknown = Fault::Invalid("the GPU is not one of this driver's");
        self.contexts.iter().nth(device.0 as usize).ok_or(unknown)
    }

    fn context_id(&self, handle: CUcontext) -> Result<u64, Fault> {
        let old = Fault::Unsupported("GPU memory needs the driver of CUDA 12.0 or later");
        let (get_id, mut id) = (self.library.cuCtxGetId.ok_or(old)?, 0);
        // SAFETY: the handle came from the driver, which recognises one that has been destroyed.
        self.check("cuCtxGetId", unsafe { get_id(handle, &mut id) })?;
        Ok(id)
    }

    /// The entry for a context that is alive, which is added if it is new.
    pub(super) fn context_by_handle(&self, handle: CUcontext) -> Result<&Context, Fault> {
        let id = self.context_id(handle)?;
        let (mut link, mut device) = (&self.contexts, Device(0));
        loop {
            match link.0.get() {
                Some(context) if context.id == id => return Ok(context),
                Some(context) => (link, device) = (&context.next, Device(device.0 + 1)),
                // If another thread gets there first, the search goes on from its entry.
                None => _ = link.0.set(self.new_context(device, handle, id)?.into()),
            }
        }
    }

    fn new_context(&self, device: Device, handle: CUcontext, id: u64) -> Result<Context, Fault> {
        let _entered = Entered::new(self, handle)?;
        let (mut ordinal, mut uuid) = (0, [0; 16]);
        // SAFETY: the arguments are writable.
        unsafe {
            call!(self, cuCtxGetDevice(&mut ordinal))?;
            call!(self, cuDeviceGetUuid_v2(&mut uuid, ordinal))?;
        }
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: as above. A driver that does not know the attribute leaves the value at 0.
            unsafe { (self.library.cuDeviceGetAttribute)(&mut value, which, ordinal) };
            value
        };
        let pci = [
            CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID,
            CU_DEVICE_ATTRIBUTE_PCI_BUS_ID,
            CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID,
        ];
        let info = DeviceInfo {
            uuid,
            pci: pci.map(|which| attribute(which) as u32),
            dma_buf: attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) != 0,
        };
        Ok(Context {
            device,
            ordinal,
            info,
            made_synchronous: AtomicBool::new(false),
            handle,
            id,
            next: Contexts::default(),
        })
    }

    /// A context for memory that belongs to a GPU but to no context. None is created.
    pub(super) fn context_on(&self, ordinal: CUdevice) -> Result<&Context, Fault> {
        if let Some(primary) = self.active_primary(ordinal)? {
            return Ok(primary);
        }
        let usable = |context: &&Context| context.ordinal == ordinal && context.check(self).is_ok();
        let current = self.current_context().into_iter();
        let none = Fault::Invalid("the program has no CUDA context on the GPU of this memory");
        current.chain(self.contexts.iter()).find(usable).ok_or(none)
    }

    /// The context to allocate in. GPU 0's primary context is created if the program has none.
    pub(super) fn context_to_allocate_in(&self) -> Result<&Context, Fault> {
        let (mut count, mut handle) = (0, 0);
        // SAFETY: the argument is writable.
        unsafe {
            call!(self, cuInit(0))?;
            call!(self, cuDeviceGetCount(&mut count))?;
        }
        if let Some(current) = self.current_context() {
            return Ok(current);
        }
        for ordinal in 0..count {
            if let Some(primary) = self.active_primary(ordinal)? {
                return Ok(primary);
            }
        }
        // SAFETY: as above. The reference is kept for good, as the CUDA runtime keeps its own.
        unsafe { call!(self, cuDevicePrimaryCtxRetain(&mut handle, 0)) }?;
        self.context_by_handle(handle)
    }

    fn current_context(&self) -> Option<&Context> {
        let mut handle = 0;
        // SAFETY: the argument is writable.
        unsafe { call!(self, cuCtxGetCurrent(&mut handle)) }.ok()?;
        (handle != 0).then(|| self.context_by_handle(handle).ok())?
    }

    fn active_primary(&self, ordinal: CUdevice) -> Result<Option<&Context>, Fault> {
        let (mut active, mut handle) = (0, 0);
        // SAFETY: the arguments are writable, and the program's reference outlasts ours.
        unsafe {
            call!(
                self,
                cuDevicePrimaryCtxGetState(ordinal, &mut 0, &mut active)
            )?;
            if active == 0 {
                return Ok(None);
            }
            call!(self, cuDevicePrimaryCtxRetain(&mut handle, ordinal))?;
            call!(self, cuDevicePrimaryCtxRelease_v2(ordinal))?;
        }
        self.context_by_handle(handle).map(Some)
    }
}

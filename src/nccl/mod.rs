//! NCCL's network plugin, apart from its C tables. `docs/nccl.md` describes it for users.
//!
//! An [`Instance`] has one `engine` for each device that it uses: a worker, and the listeners and
//! connections on it, behind one lock. No call waits for a peer. NCCL stops calling as soon as its
//! own requests are complete, so the `progress` thread drives the engines that nobody else does.

mod connection;
mod devices;
mod engine;
mod fault;
mod filter;
mod handle;
mod lines;
mod progress;
mod setup;
mod transfer;

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use self::connection::ConnectionId;
pub use self::connection::{Buffer, MAX_GROUP, MAX_REQUESTS, Sizes};
pub use self::devices::{Device, device, discover};
use self::engine::Engine;
pub use self::fault::{Blame, Fault, Result};
pub use self::handle::HANDLE_SIZE;
use self::handle::Handle;
use crate::sys::span::{Dst, Src};
use crate::sys::sync::Mutex;
use crate::transport::Devices;
use crate::transport::devices::{Registration, Rights};
use crate::transport::verbs::GpuRange;

/// The largest message. NCCL learns sizes as C `int`s.
pub const MAX_MESSAGE: usize = i32::MAX as usize;

type Shared = Arc<Mutex<Engine>>;

/// One user of the plugin: a communicator's rank, or before version 11, the whole process.
#[derive(Default)]
pub struct Instance {
    engines: Mutex<Vec<(&'static Device, Shared)>>,
}

impl Instance {
    fn engine(&self, device: &'static Device) -> Result<Shared> {
        let mut engines = self.engines.lock();
        if let Some((_, engine)) = engines.iter().find(|it| std::ptr::eq(it.0, device)) {
            return Ok(engine.clone());
        }
        let engine = Arc::new(Mutex::new(Engine::open(device)?));
        progress::register(engine.clone())?;
        engines.push((device, engine.clone()));
        Ok(engine)
    }

    /// Makes a listener, and the handle with which one sender can connect to it.
    pub fn listen(&self, device: &'static Device) -> Result<(Listener, [u8; HANDLE_SIZE])> {
        let engine = self.engine(device)?;
        let handle = engine.lock().listen()?;
        let id = handle.listener;
        Ok((Listener { engine, id }, handle.pack()))
    }

    /// Takes a connection a step further. The receiver hears only of the call that returns it.
    pub fn connect(
        &self,
        device: &'static Device,
        handle: &[u8; HANDLE_SIZE],
    ) -> Result<Option<Comm>> {
        let handle = Handle::unpack(handle)?;
        let engine = self.engine(device)?;
        let id = engine.lock().connect(&handle)?;
        Ok(id.map(|id| Comm::new(engine, id)))
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.engines.get_mut().clear();
        progress::poll_all();
    }
}

/// Waits for one sender.
pub struct Listener {
    engine: Shared,
    id: ConnectionId,
}

impl Listener {
    /// The receiving end, once a sender has committed itself to this listener.
    pub fn accept(&self) -> Result<Option<Comm>> {
        let has_sender = self.engine.lock().accept(self.id)?;
        Ok(has_sender.then(|| Comm::new(self.engine.clone(), self.id)))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.engine.lock().stop_listening(self.id);
    }
}

/// One end of a one-way connection. Dropping it ends its requests, which then touch no buffer.
///
/// A request is a number below [`MAX_REQUESTS`], which is reused once `test` has reported its end.
pub struct Comm {
    engine: Shared,
    id: ConnectionId,
    devices: Arc<Devices>,
}

/// Memory that stays ready for transfers until it is given to [`Comm::deregister`].
pub struct Memory {
    pinned: Arc<Registration>,
}

/// Tells which requests use a [`Memory`], by its address. Zero is none.
pub type MemoryId = usize;

impl Comm {
    fn new(engine: Shared, id: ConnectionId) -> Self {
        let devices = engine.lock().devices.clone();
        Self {
            engine,
            id,
            devices,
        }
    }

    /// Pinning is slow, so it is done outside the lock, while transfers go on.
    pub fn register(&self, address: usize, len: usize) -> Result<Box<Memory>> {
        let pinned = self.devices.register(address, len, Rights::READ, false);
        let pinned = pinned.map_err(|error| {
            let what = format!("cannot register {len} bytes at {address:#x} (see `ulimit -l`)");
            Fault::of(error, what)
        })?;
        Ok(self.adopt(pinned))
    }

    /// The same for a GPU's memory, with the DMA-BUF that holds it and its offset there, if it has one.
    pub fn register_gpu(
        &self,
        address: usize,
        len: usize,
        dma_buf: Option<(BorrowedFd<'_>, usize)>,
    ) -> Result<Box<Memory>> {
        if !self.engine.lock().worker.has_mover() {
            let message = "this device supports only host memory, as its properties say";
            return Err(Fault::new(Blame::Argument, message));
        }
        let range = GpuRange {
            address: address as u64,
            len,
            pci: None,
            dma_buf,
        };
        let pinned = match len {
            0 => Ok(Registration::default()),
            _ => self.devices.rdma.register_gpu(range, Rights::ALL),
        };
        let refused = |_| {
            let message = format!(
                "the device refuses {len} bytes of GPU memory at {address:#x}; \
                 NCCL_NET_GDR_LEVEL=LOC has NCCL stage them"
            );
            Fault::new(Blame::System, message)
        };
        Ok(self.adopt(pinned.map_err(refused)?))
    }

    fn adopt(&self, pinned: Registration) -> Box<Memory> {
        let pinned = Arc::new(pinned);
        let memory = Box::new(Memory { pinned });
        let memory_id = std::ptr::from_ref::<Memory>(&memory).addr();
        self.engine
            .lock()
            .memories
            .insert(memory_id, memory.pinned.clone());
        memory
    }

    /// An aborting NCCL frees its buffers before it closes, so requests that use them end here.
    pub fn deregister(&self, memory: Box<Memory>) {
        let memory_id = std::ptr::from_ref::<Memory>(&memory).addr();
        self.engine.lock().release(self.id, memory_id);
    }

    /// Posts a send, unless too many requests are outstanding.
    pub fn send(&self, buffer: Buffer<Src<'static>>) -> Result<Option<usize>> {
        self.engine.lock().send(self.id, buffer)
    }

    /// Posts a group of receives as one request, unless too many are outstanding. With
    /// `is_watched`, a GPU looks for flags in the data and does not wait for the request.
    pub fn receive(
        &self,
        group: &[Buffer<Dst<'static>>],
        is_watched: bool,
    ) -> Result<Option<usize>> {
        self.engine.lock().receive(self.id, group, is_watched)
    }

    /// Returns once a GPU's kernels see what has been received into these buffers.
    pub fn flush(&self, group: &[Buffer<Src<'static>>]) -> Result {
        self.engine.lock().flush(group)
    }

    /// The sizes of a request's messages, once it has ended.
    pub fn test(&self, request: usize) -> Result<Option<Sizes>> {
        self.engine.lock().test(self.id, request)
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        self.engine.lock().close(self.id);
    }
}

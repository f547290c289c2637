//! A GPU for each node. Its memory is ordinary buffers, and its copies land late and may fail.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::ptr::with_exposed_provenance_mut;
use std::task::Waker;

use fastrand::Rng;
use rucx::gpu::{
    Device, DeviceInfo, DeviceSpan, DmaBuf, Driver, Fault, Handle, Kind, Memory, Mover, Pinned,
    Queue, Transfer, Vendor,
};
use rucx::memory::device::DeviceBuffer;
use rucx::sys::mapping::Mapping;
use rucx::sys::span::Dst;

use crate::model::POISON;
use crate::world::World;

/// What a seed has of GPUs.
#[derive(Clone, Copy, Debug)]
pub struct Gpus {
    /// Nodes on shared memory map each other's.
    pub share: bool,
    pub have_regions: bool,
    /// One batch in so many fails.
    pub failures: Option<usize>,
}

pub static GPUS: [Gpu; 3] = [Gpu(1), Gpu(2), Gpu(3)];
const NOT_ASKED: &str = "the simulator's programs never make the core ask this";

struct State {
    random: Rng,
    failures: Option<usize>,
    has_failed: bool,
    running: usize,
}

thread_local! {
    static STATE: RefCell<Option<State>> = const { RefCell::new(None) };
}

fn state<T>(action: impl FnOnce(&mut State) -> T) -> T {
    STATE.with_borrow_mut(|it| action(it.as_mut().expect("a run has begun")))
}

pub fn begin_run(gpus: Option<Gpus>, random: Rng) {
    STATE.set(Some(State {
        random,
        failures: gpus.and_then(|it| it.failures),
        has_failed: false,
        running: 0,
    }));
}

pub fn has_failed() -> bool {
    state(|it| it.has_failed)
}

pub fn is_copying() -> bool {
    state(|it| it.running > 0)
}

pub fn span_of(bytes: Dst<'static>) -> DeviceSpan {
    let address = bytes.as_ptr().expose_provenance() as u64;
    // SAFETY: the world drops its workers before its buffers.
    unsafe { DeviceSpan::from_raw(Device(0), Kind::Device, 0, address, bytes.len()) }
}

impl World {
    /// An operation's buffer as device memory, for some operations. It may be a list of two.
    pub fn on_gpu(&mut self, index: usize) -> Option<DeviceBuffer> {
        let whole = span_of(self.ops[index].buffer.lend());
        if self.plan.gpus.is_none() || whole.is_empty() || self.one_in(3) {
            return None;
        }
        let split = self.random.usize(1..=4 * whole.len());
        let mut buffer = DeviceBuffer::new(whole.take(split), None);
        if split < whole.len() {
            buffer.push(whole.skip(split));
        }
        trace!("  op {index} has {buffer:?}");
        Some(buffer)
    }
}

/// With its process.
pub struct Gpu(u64);

impl Mover for Gpu {
    fn is_alive(&self, _: Device) -> bool {
        true
    }

    fn queue(&'static self, _: Device) -> Result<Box<dyn Queue>, Fault> {
        Ok(Box::<LateQueue>::default())
    }

    fn pin(&'static self, _: Device, pages: Mapping) -> Result<Box<dyn Pinned>, Fault> {
        Ok(Box::new(pages))
    }
}

impl Driver for Gpu {
    fn vendor(&self) -> Vendor {
        Vendor::Cuda
    }

    fn export(&self, span: DeviceSpan) -> Result<Handle, Fault> {
        Ok(Handle {
            vendor: Vendor::Cuda,
            process: self.0,
            gpu: [0; 16],
            identity: span.address(),
            start: span.address(),
            len: span.len() as u64,
            descriptors: 0,
            bytes: Box::default(),
        })
    }

    /// A program frees a buffer when its operation completes.
    fn is_current(&self, handle: &Handle) -> bool {
        // SAFETY: as in `span_of`.
        unsafe { *with_exposed_provenance_mut::<u8>(handle.start as usize) != POISON }
    }

    fn import(
        &'static self,
        _: Device,
        of: &Handle,
        _: &[OwnedFd],
    ) -> Result<Box<dyn Memory>, Fault> {
        if state(|it| it.random.u8(..8) == 0) {
            return Err(Fault::Unsupported("the GPUs have no way between them"));
        }
        let start = with_exposed_provenance_mut(of.start as usize);
        // SAFETY: as in `span_of`.
        let bytes = unsafe { Dst::from_raw(start, of.len as usize) };
        Ok(Box::new(Imported(span_of(bytes))))
    }

    unsafe fn classify(&self, _: u64, _: usize) -> Result<Option<DeviceSpan>, Fault> {
        unreachable!("{NOT_ASKED}")
    }

    fn describe(&self, _: Device) -> Result<DeviceInfo, Fault> {
        unreachable!("{NOT_ASKED}")
    }

    fn allocation(&self, _: DeviceSpan) -> Result<DeviceSpan, Fault> {
        unreachable!("{NOT_ASKED}")
    }

    fn allocate(&'static self, _: Kind, _: usize) -> Result<Box<dyn Memory>, Fault> {
        unreachable!("{NOT_ASKED}")
    }

    fn descriptors(&self, _: &Handle) -> Result<Vec<OwnedFd>, Fault> {
        unreachable!("{NOT_ASKED}")
    }

    fn dma_buf(&self, _: DeviceSpan) -> Result<DmaBuf, Fault> {
        unreachable!("{NOT_ASKED}")
    }
}

struct Imported(DeviceSpan);

impl Memory for Imported {
    fn span(&self) -> DeviceSpan {
        self.0
    }
}

/// A batch is copied only when it is waited for, or on one poll in several.
#[derive(Default)]
struct LateQueue {
    waiting: VecDeque<Vec<Transfer>>,
    outcomes: VecDeque<Result<(), Fault>>,
}

impl LateQueue {
    /// A batch that fails leaves some of its copies undone.
    fn land(&mut self) -> Option<()> {
        let mut batch = self.waiting.pop_front()?;
        let fails = state(|it| {
            let fails = it.failures.is_some_and(|odds| it.random.usize(..odds) == 0);
            (it.has_failed, it.running) = (it.has_failed || fails, it.running - 1);
            it.random.shuffle(&mut batch);
            fails
        });
        trace!("a GPU lands {} copies; fails {fails}", batch.len());
        batch.truncate(batch.len() >> u8::from(fails));
        for copy in batch {
            let [to, from] = [copy.to(), copy.from()]
                .map(|it| with_exposed_provenance_mut::<u8>(it.address as usize));
            // SAFETY: the core keeps its own memory until the batch ends, and buffers outlive it.
            unsafe { to.copy_from(from, copy.len()) };
        }
        let outcome = (!fails).then_some(()).ok_or(Fault::NoMemory);
        self.outcomes.push_back(outcome);
        Some(())
    }
}

impl Queue for LateQueue {
    unsafe fn start(&mut self, batch: &[Transfer]) {
        state(|it| it.running += 1);
        self.waiting.push_back(batch.into());
    }

    fn poll(&mut self) -> Option<Result<(), Fault>> {
        if state(|it| it.random.u8(..6) == 0) {
            self.land();
        }
        self.outcomes.pop_front()
    }

    fn wait(&mut self) {
        while self.land().is_some() {}
    }

    fn wake(&mut self, _: &Waker) -> bool {
        false
    }
}

impl Drop for LateQueue {
    fn drop(&mut self) {
        self.wait();
    }
}

//! Device memory, whoever made the device. `docs/gpu.md` gives the facts that this rests on.
//!
//! `Driver`, `Mover` and `Queue` are all that a vendor's folder implements, and all that a simulator has to
//! fake. `Copier`, `Staging` and `Imports` are built on them.

mod copier;
pub mod courier;
mod cuda;
mod driver;
mod fault;
mod handle;
mod imports;
mod span;
mod staging;
mod transfer;

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub use copier::{Copier, Finished};
pub use driver::{DeviceInfo, DmaBuf, Driver, Memory, Mover, Pinned, Queue};
pub use fault::Fault;
pub use handle::{Handle, Vendor};
pub use imports::{Budget, Import, Imports};
pub use span::{Device, DeviceSpan, Kind};
pub use staging::{Piece, Staging};
pub use transfer::{End, Transfer};

use crate::sys::host_memory::{self, in_heap_or_stack};

static IS_LOADED: AtomicBool = AtomicBool::new(false);

/// This host's driver, or why there is none. The first call loads it, but does not initialise it.
pub fn driver() -> Result<&'static dyn Driver, &'static str> {
    static CUDA: OnceLock<Result<cuda::Cuda, String>> = OnceLock::new();
    match CUDA.get_or_init(cuda::Cuda::load) {
        Ok(cuda) => {
            host_memory::find_heap();
            IS_LOADED.store(true, Relaxed);
            Ok(cuda)
        }
        Err(reason) => Err(reason),
    }
}

#[inline(always)]
pub fn is_loaded() -> bool {
    IS_LOADED.load(Relaxed)
}

/// The driver, if something has loaded it.
pub fn loaded_driver() -> Option<&'static dyn Driver> {
    is_loaded().then(driver)?.ok()
}

/// False if a buffer is sure to be host memory. It calls nothing, and with no driver is one branch.
#[inline(always)]
pub fn may_hold(start: *const u8) -> bool {
    is_loaded() && {
        crate::sys::cpu::seldom();
        !host_memory::in_heap(start.addr())
    }
}

/// `Driver::classify`, with no call into the driver for the commonest host buffers.
///
/// The answer must not be remembered by address, since a freed range can return as another kind.
///
/// # Safety
///
/// As for `Driver::classify`.
#[inline]
pub unsafe fn detect(
    driver: &dyn Driver,
    start: *const u8,
    len: usize,
) -> Result<Option<DeviceSpan>, Fault> {
    if len == 0 || in_heap_or_stack(start.addr()) {
        return Ok(None);
    }
    // SAFETY: the caller makes the same promise.
    unsafe { driver.classify(start.addr() as u64, len) }
}

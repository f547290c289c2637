//! What a vendor's driver provides.
//!
//! Any thread may make any call, whatever device it has selected and even while the program
//! captures a graph. A call leaves the thread as it found it. After a fork, a reset or the start of
//! exit, calls give `Fault::Released`, and dropping an object does nothing.

use std::os::fd::OwnedFd;
use std::task::Waker;

use super::{Device, DeviceSpan, Fault, Handle, Kind, Transfer, Vendor};
use crate::sys::mapping::Mapping;
use crate::sys::span::Dst;

/// What staging needs: something that copies between a device and the host.
pub trait Mover: Sync {
    /// Whether `device` can still be used, which a reset ends for good.
    fn is_alive(&self, device: Device) -> bool;

    /// Queues are independent of each other, and of the program's own work.
    fn queue(&'static self, device: Device) -> Result<Box<dyn Queue>, Fault>;

    /// Makes pages fit for copies that return at once, on every device.
    fn pin(&'static self, device: Device, pages: Mapping) -> Result<Box<dyn Pinned>, Fault>;
}

pub trait Driver: Mover {
    fn vendor(&self) -> Vendor;

    /// The buffer as device memory, or `None` for host memory, pinned or not.
    ///
    /// The program's blocking copies into device memory are from now on complete when they return.
    ///
    /// # Safety
    ///
    /// As for `DeviceSpan::from_raw`.
    unsafe fn classify(&self, address: u64, len: usize) -> Result<Option<DeviceSpan>, Fault>;

    fn describe(&self, device: Device) -> Result<DeviceInfo, Fault>;

    /// All of the one allocation that holds a span. `Stale` once that has been freed, so this is the
    /// one call that takes a span of freed memory.
    fn allocation(&self, span: DeviceSpan) -> Result<DeviceSpan, Fault>;

    /// Allocates on the thread's device, or else on one that the program uses. This is the only
    /// call that starts the driver, or a device, if the program has not.
    fn allocate(&'static self, kind: Kind, len: usize) -> Result<Box<dyn Memory>, Fault>;

    /// Names the memory around a span for other processes on this host. It holds nothing.
    fn export(&self, span: DeviceSpan) -> Result<Handle, Fault>;

    /// Whether one of this process's handles still names the memory that it was made for.
    fn is_current(&self, handle: &Handle) -> bool;

    /// The `handle.descriptors` files that must go with one of this process's handles.
    fn descriptors(&self, handle: &Handle) -> Result<Vec<OwnedFd>, Fault>;

    /// Maps all of a handle's memory for `device`. Another process's stays allocated until the
    /// result is dropped, even if its owner frees it or dies. This process's needs no descriptors.
    fn import(
        &'static self,
        device: Device,
        handle: &Handle,
        descriptors: &[OwnedFd],
    ) -> Result<Box<dyn Memory>, Fault>;

    /// The pages around a span, for a NIC to register.
    fn dma_buf(&self, span: DeviceSpan) -> Result<DmaBuf, Fault>;
}

/// Batches of copies that run one after another. Dropping it waits for them.
pub trait Queue: Send {
    /// Starts a batch, whose copies have no order and so must not overlap. None is empty.
    ///
    /// Even a refusal is reported by `poll`, because part of the batch may be running by then.
    ///
    /// # Safety
    ///
    /// The memory must stay valid until `poll` has reported the batch, or the queue is dropped.
    unsafe fn start(&mut self, batch: &[Transfer]);

    /// The outcome of the oldest batch, once nothing more of it can run.
    fn poll(&mut self) -> Option<Result<(), Fault>>;

    /// Returns once `poll` has an outcome for every batch.
    fn wait(&mut self);

    /// Asks for a wakeup by the time that the batches started so far have ended or failed. Returns
    /// false if there will be none, so that the caller has to go on polling.
    ///
    /// The waker is woken and dropped on the driver's thread, where it must not use the driver.
    fn wake(&mut self, waker: &Waker) -> bool;
}

/// Device memory that is freed or unmapped on drop, which may wait for the program's kernels.
pub trait Memory: Send + Sync {
    /// The view must not be used once `self` has been dropped.
    fn span(&self) -> DeviceSpan;
}

/// Host memory that is pinned until it is dropped. The CPU can still use it after a reset.
pub trait Pinned: Send + Sync {
    fn bytes(&self) -> Dst<'_>;

    /// What a device's copies call the first byte, which need not be what the CPU does.
    fn address(&self) -> u64;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    /// The GPU's name in every process.
    pub uuid: [u8; 16],
    /// The PCI domain, bus and device.
    pub pci: [u32; 3],
    pub dma_buf: bool,
}

#[derive(Debug)]
pub struct DmaBuf {
    pub file: OwnedFd,
    /// Where the span starts in the file.
    pub offset: usize,
}

//! Copies between a GPU and the host that an RDMA device makes, for callers that must not enter the
//! GPU's driver.

use std::collections::VecDeque;
use std::io;
use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;
use std::task::Waker;

use super::looped::Looped;
use super::pins::Pins;
use super::port::RdmaPort;
use crate::gpu::{Device, DeviceSpan, Fault, Kind, Mover, Pinned, Queue, Transfer};
use crate::sys::mapping::Mapping;
use crate::sys::span::Dst;
use crate::sys::verbs::{Remote, Verb};

/// The most bytes in one request.
const BOUNCE: usize = 128 << 10;

pub struct PortMover(pub Arc<RdmaPort>);

impl PortMover {
    /// The span by which it knows bytes that are registered with its port. The span's allocation is the
    /// device's key.
    ///
    /// # Safety
    ///
    /// As for `DeviceSpan::from_raw`.
    pub unsafe fn span(pins: &Pins, address: usize, len: usize) -> Option<DeviceSpan> {
        let allocation = 1 << 32 | u64::from(pins.gpu_key()?);
        // SAFETY: the caller makes the same promise.
        Some(unsafe {
            DeviceSpan::from_raw(Device(0), Kind::Device, allocation, address as u64, len)
        })
    }
}

impl Mover for PortMover {
    fn is_alive(&self, _: Device) -> bool {
        true
    }

    fn queue(&'static self, _: Device) -> Result<Box<dyn Queue>, Fault> {
        Ok(Box::new(PortQueue {
            port: &self.0,
            looped: None,
            outcomes: VecDeque::new(),
        }))
    }

    fn pin(&'static self, _: Device, pages: Mapping) -> Result<Box<dyn Pinned>, Fault> {
        Ok(Box::new(pages))
    }
}

/// Host memory that only the processor copies.
impl Pinned for Mapping {
    fn bytes(&self) -> Dst<'_> {
        Mapping::bytes(self)
    }

    fn address(&self) -> u64 {
        Mapping::bytes(self).as_ptr().expose_provenance() as u64
    }
}

/// A batch has ended by the time that it has been started.
struct PortQueue {
    port: &'static RdmaPort,
    looped: Option<Looped>,
    outcomes: VecDeque<Result<(), Fault>>,
}

impl PortQueue {
    /// # Safety
    ///
    /// The end in host memory must be valid.
    unsafe fn copy(&mut self, transfer: &Transfer) -> io::Result<()> {
        let (gpu, host) = match (transfer.to(), transfer.from()) {
            (to, from) if to.on_device && !from.on_device => (to, from),
            (to, from) if from.on_device && !to.on_device => (from, to),
            _ => return Err(io::ErrorKind::Unsupported.into()),
        };
        let (address, key) = (gpu.address, gpu.allocation as u32);
        let host = with_exposed_provenance_mut(host.address as usize);
        // SAFETY: the caller vouches for it.
        let host = unsafe { Dst::from_raw(host, transfer.len()) };
        // One that fails is not put back.
        let open = || Looped::open(self.port, BOUNCE);
        let looped = self.looped.take().map_or_else(open, Ok)?;
        for offset in (0..host.len()).step_by(BOUNCE) {
            let (host, gpu) = (host.skip(offset), Remote { address, key }.offset(offset));
            let bounce = looped.buffer.bytes(0, host.len().min(BOUNCE));
            if transfer.to().on_device {
                bounce.copy_from(host.as_src());
                looped.run(Verb::Write(gpu), bounce.len())?;
            } else {
                looped.run(Verb::Read(gpu), bounce.len())?;
                host.copy_from(bounce.as_src());
            }
        }
        self.looped = Some(looped);
        Ok(())
    }
}

impl Queue for PortQueue {
    unsafe fn start(&mut self, batch: &[Transfer]) {
        // SAFETY: the caller makes the same promise.
        let outcome = batch.iter().try_for_each(|it| unsafe { self.copy(it) });
        self.outcomes.push_back(outcome.map_err(Fault::from));
    }

    fn poll(&mut self) -> Option<Result<(), Fault>> {
        self.outcomes.pop_front()
    }

    fn wait(&mut self) {}

    fn wake(&mut self, _: &Waker) -> bool {
        false
    }
}

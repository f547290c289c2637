//! Device memory that RDMA devices can reach.

use std::os::fd::AsFd;
use std::sync::Arc;

use crate::gpu::{DeviceSpan, Driver, Fault, Kind};
use crate::transport::Devices;
use crate::transport::devices::{Registration, Rights};
use crate::transport::verbs::{GpuRange, Pins};

/// The most allocations that a worker keeps registered.
const ALLOCATIONS: usize = 256;

/// Registers a span with every RDMA device that takes it.
pub fn register(
    driver: &dyn Driver,
    devices: &Devices,
    span: DeviceSpan,
    rights: Rights,
) -> Result<Registration, Fault> {
    if span.kind() == Kind::Managed {
        return Err(Fault::Unsupported("the pages of managed memory move"));
    }
    let (pci, pages) = (driver.describe(span.device())?.pci, driver.dma_buf(span));
    let range = GpuRange {
        address: span.address(),
        len: span.len(),
        pci: Some(pci),
        dma_buf: pages.as_ref().ok().map(|it| (it.file.as_fd(), it.offset)),
    };
    devices.rdma.register_gpu(range, rights).map_err(|_| {
        Fault::Unsupported(match pages {
            Ok(_) => "no device takes its DMA-BUF or its address; the GPU's BAR may be full",
            Err(_) => {
                "it has no DMA-BUF, and no device takes its address, which needs nvidia_peermem"
            }
        })
    })
}

/// Whole allocations of which the program has sent or received a part with no memory handle.
///
/// A registration keeps freed memory from being used again, so its owner calls `review` now and then.
pub struct Registry {
    driver: &'static dyn Driver,
    devices: Arc<Devices>,
    /// The one used last is last. Those that devices have refused have no pins.
    allocations: Vec<(DeviceSpan, Pins)>,
}

impl Registry {
    pub fn new(driver: &'static dyn Driver, devices: Arc<Devices>) -> Self {
        Self {
            driver,
            devices,
            allocations: Vec::new(),
        }
    }

    /// The pins of a span's allocation. Only the first refusal of each is an error.
    pub fn pins(&mut self, span: DeviceSpan) -> Result<&Pins, Fault> {
        let holds = |(whole, _): &(DeviceSpan, Pins)| {
            let offset = span.address().wrapping_sub(whole.address()) as usize;
            span.allocation() != 0 && whole.range(offset, span.len()) == Some(span)
        };
        match self.allocations.iter().rposition(holds) {
            Some(index) => self.allocations[index..].rotate_left(1),
            None => {
                let whole = self.driver.allocation(span)?;
                self.review();
                if self.allocations.len() == ALLOCATIONS {
                    self.allocations.remove(0);
                }
                let made = register(self.driver, &self.devices, whole, Rights::READ);
                let pins = made.as_ref().map(|it| it.pins.clone());
                self.allocations.push((whole, pins.unwrap_or_default()));
                made?;
            }
        }
        Ok(&self.allocations[self.allocations.len() - 1].1)
    }

    /// Lets go of what the program has freed.
    pub fn review(&mut self) {
        (self.allocations).retain(|it| self.driver.allocation(it.0).is_ok());
    }

    pub fn is_empty(&self) -> bool {
        self.allocations.is_empty()
    }
}

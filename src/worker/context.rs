//! What the workers of one context share: devices and memory.

use std::sync::Arc;

use super::sharing::{self, Step};
use super::wakeup::Sleep;
use super::{Sizes, Waker, Worker};
use crate::error::Result;
use crate::gpu::{self, DeviceSpan, Driver, Memory};
use crate::memory::device::{Registry, register};
use crate::memory::{Backing, Region, Regions};
use crate::settings::Settings;
use crate::stats::Stats;
use crate::transport::devices::{Resource, Rights};
use crate::transport::{Devices, Host};

#[derive(Clone)]
pub struct Context {
    pub devices: Arc<Devices>,
    pub regions: Arc<Regions>,
    /// Whose device memory it moves.
    pub driver: Option<&'static dyn Driver>,
}

impl Context {
    pub fn new(settings: Settings) -> Result<Self> {
        let driver = settings.transports.cuda_copy.then(gpu::driver);
        let context = Self {
            driver: driver.and_then(|it| it.inspect_err(|why| log::debug!("no GPU: {why}")).ok()),
            devices: Arc::new(Devices::discover(settings)?),
            regions: Arc::default(),
        };
        let resources = context.resources();
        (context.devices.settings).warn_of_absent(resources.iter().map(|it| it.transport));
        Ok(context)
    }

    /// Only a worker that `sleeps` can be armed. That costs its peers a fence per message.
    pub fn worker(&self, name: &str, sleeps: bool) -> Result<Worker> {
        let host = Host::open(&self.devices, sleeps)?;
        let waker = sleeps.then(|| Waker::new(host.reactor())).transpose()?;
        let mut worker = Worker::new(
            host,
            &self.devices.settings,
            Sizes::default(),
            self.regions.clone(),
            Stats::new(name),
        );
        worker.sleep = waker.map(Sleep::with_waker).unwrap_or_default();
        if let Some(driver) = self.driver {
            worker.use_driver(driver, self.shares_device_memory());
            let registry = || Box::new(Registry::new(driver, self.devices.clone()));
            worker.device.registry = self.has_gpu_direct().then(registry);
        }
        Ok(worker)
    }

    /// Its transports and devices, a GPU's among them.
    pub fn resources(&self) -> Vec<Resource> {
        let gpu = [
            ("cuda_copy", self.driver.is_some()),
            ("cuda_ipc", self.shares_device_memory()),
        ];
        let gpu = gpu
            .into_iter()
            .filter(|it| it.1)
            .map(|(transport, _)| Resource {
                transport,
                device: "cuda".into(),
            });
        self.devices.resources().into_iter().chain(gpu).collect()
    }

    /// Whether peers on this host may map its device memory.
    pub fn shares_device_memory(&self) -> bool {
        self.driver.is_some() && self.devices.settings.transports.cuda_ipc
    }

    /// Whether RDMA devices may be given its device memory.
    pub fn has_gpu_direct(&self) -> bool {
        self.devices.settings.ib.gpu_direct && !self.devices.rdma.ports().is_empty()
    }

    /// A region's backing in device memory, which is `owned` if the library has allocated it.
    pub fn device_backing(&self, span: DeviceSpan, owned: Option<Box<dyn Memory>>) -> Backing {
        let driver = self.driver.filter(|_| self.shares_device_memory());
        let export = |driver| {
            sharing::export(driver, span)
                .inspect_err(|it| Step::Export.explain(it))
                .ok()
        };
        Backing::Device(span, owned, driver.and_then(export))
    }

    /// Opens memory to peers, until `Regions::unmap`.
    pub fn map(&self, backing: Backing, rights: Rights, atomics: bool) -> Result<Arc<Region>> {
        let (Backing::Device(span, ..), Some(driver), true) =
            (&backing, self.driver, self.has_gpu_direct())
        else {
            return self.regions.map(&self.devices, backing, rights, atomics);
        };
        let registration = register(driver, &self.devices, *span, rights)
            .inspect_err(|why| log::info!("no RDMA device reaches a region on a GPU: {why}"));
        Ok(self
            .regions
            .add(backing, rights, registration.unwrap_or_default()))
    }
}

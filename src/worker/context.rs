//! What the workers of one context share: devices and memory.

use std::sync::Arc;

use super::wakeup::Sleep;
use super::{Sizes, Waker, Worker};
use crate::error::Result;
use crate::memory::{Backing, Region, Regions};
use crate::settings::Settings;
use crate::stats::Stats;
use crate::transport::devices::Rights;
use crate::transport::{Devices, Host};

#[derive(Clone)]
pub struct Context {
    pub devices: Arc<Devices>,
    pub regions: Arc<Regions>,
}

impl Context {
    pub fn new(settings: Settings) -> Result<Self> {
        let devices = Devices::discover(settings)?;
        (devices.settings).warn_of_absent(devices.resources().iter().map(|it| it.transport));
        Ok(Self {
            devices: Arc::new(devices),
            regions: Arc::default(),
        })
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
        Ok(worker)
    }

    /// Opens memory to peers, until `Regions::unmap`.
    pub fn map(&self, backing: Backing, rights: Rights, atomics: bool) -> Result<Arc<Region>> {
        self.regions.map(&self.devices, backing, rights, atomics)
    }
}

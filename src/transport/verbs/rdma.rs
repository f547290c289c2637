//! The RDMA devices and ports that a context uses.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;

use super::atomics::Loopback;
use super::cache::Cache;
use super::control::Control;
use super::port::RdmaPort;
use crate::settings::Settings;
use crate::sys::machine::Machine;
use crate::sys::random;
use crate::sys::sync::Mutex;
use crate::sys::verbs::{Device, Sysfs};

/// A packed key has room for this many devices.
const MAX_DEVICES: usize = 32;

/// All that a context has of RDMA. It may have no port.
#[derive(Default)]
pub struct Rdma {
    /// Started for the first worker.
    control: Mutex<Option<Arc<Control>>>,
    pub(super) adapters: Vec<Arc<Adapter>>,
    ports: Vec<Arc<RdmaPort>>,
    /// Tells this context's keys from another's, which would name other memory.
    pub(super) tag: u32,
}

/// A device, which its ports share.
pub(super) struct Adapter {
    pub device: Arc<Device>,
    pub cache: Cache,
    /// Where its key is among a region's.
    pub index: u8,
    /// Two devices' atomics are not coherent with each other, so only one of a context's has this.
    pub loopback: Option<Loopback>,
}

impl fmt::Debug for Rdma {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.ports.iter().map(|it| &it.name))
            .finish()
    }
}

/// Opens a device if the settings leave a way to use it, and otherwise says why not.
fn open(name: &str, settings: &Settings) -> Option<Arc<Device>> {
    let why = match Device::open(name) {
        Ok(device) => match device.lacks().filter(|_| !settings.ib.datagrams) {
            None => return Some(device),
            Some(what) => format!("it has no {what}, and UCX_TLS does not allow ud"),
        },
        Err(error) => error.to_string(),
    };
    let mut named = settings.net_devices.named().iter();
    match named.any(|it| it.split(':').next() == Some(name)) && settings.warn_invalid_config {
        true => log::warn!("leaving out {name}: {why}"),
        false => log::info!("leaving out {name}: {why}"),
    }
    None
}

impl Rdma {
    /// libibverbs is opened only for a device that exists and is allowed.
    pub fn discover(settings: &Settings) -> Self {
        let (mut rdma, ib) = (Self::default(), &settings.ib);
        if !settings.transports.verbs {
            return rdma;
        }
        let allows =
            |device: &str, port: u8| settings.net_devices.allows(&format!("{device}:{port}"));
        let mut devices: Vec<_> = Sysfs::names()
            .into_iter()
            .filter(|name| (1..=u8::MAX).any(|port| allows(name, port)))
            .filter_map(|name| open(&name, settings))
            .collect();
        if devices.is_empty() {
            return rdma;
        }
        devices.sort_by_cached_key(|it| {
            let speed = (1..=it.ports())
                .filter_map(|port| it.sysfs.speed(port))
                .max();
            (it.lacks().is_some(), Reverse(speed), it.sysfs.is_far())
        });
        let is_relaxed = (ib.relaxed_ordering).unwrap_or_else(|| Machine::this().vendor == "AMD");
        for device in devices.into_iter().take(MAX_DEVICES) {
            let does_atomics = ib.reliable
                && device.lacks().is_none()
                && device.has_atomics()
                && rdma.adapters.iter().all(|it| it.loopback.is_none());
            let adapter = Arc::new(Adapter {
                cache: Cache::new(&device, ib.rcache, is_relaxed),
                device,
                index: rdma.adapters.len() as u8,
                loopback: does_atomics.then(Loopback::default),
            });
            let numbers =
                (1..=adapter.device.ports()).filter(|&it| allows(&adapter.device.name, it));
            let before = rdma.ports.len();
            rdma.ports.extend(
                numbers
                    .filter_map(|it| RdmaPort::open(&adapter, it, settings))
                    .map(Arc::new),
            );
            // Datagrams never touch the program's memory, so that need not be registered for them.
            if rdma.ports[before..].iter().any(|it| it.abilities.reliable) {
                rdma.adapters.push(adapter);
            }
        }
        rdma.tag = (random::secret() as u32 >> 8).max(1);
        rdma
    }

    /// Best first: the faster, then those on this thread's NUMA node.
    pub fn ports(&self) -> &[Arc<RdmaPort>] {
        &self.ports
    }

    pub(super) fn control(&self) -> std::io::Result<Arc<Control>> {
        match &mut *self.control.lock() {
            Some(control) => Ok(control.clone()),
            none => Ok(none
                .insert(Arc::new(Control::start(&self.ports, self.tag)?))
                .clone()),
        }
    }
}

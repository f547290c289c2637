//! UCT's logic: a thin face over `transport`, beside UCP.
//!
//! An interface that carries messages is an [`Engine`]: a `Network` narrowed to one transport and one
//! device, and a lane for each connection. Nothing here calls the application. Engines return
//! messages and events, and `abi::uct` runs the callbacks once the borrow has ended.

pub mod address;
mod engine;
pub mod key;
mod lane;
pub mod manager;
pub mod regions;
mod wire;

use std::sync::Arc;

pub use engine::{Engine, Event, LaneId};
pub use lane::Request;
pub use wire::{HEAD, MAX_MESSAGE, Message, message_header, short_head};

use crate::error::Result;
use crate::settings::{DeviceFilter, IbSettings, Settings, Transports};
use crate::transport::Devices;

/// One of UCT's transports. Each is also a component.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tl {
    Loopback,
    Tcp,
    Sysv,
    Posix,
    Verbs,
    Cma,
}

impl Tl {
    /// Upstream's name, which programs match on.
    pub fn name(self) -> &'static str {
        match self {
            Self::Loopback => "self",
            Self::Tcp => "tcp",
            Self::Sysv => "sysv",
            Self::Posix => "posix",
            Self::Verbs => "rc_verbs",
            Self::Cma => "cma",
        }
    }

    pub fn component_name(self) -> &'static str {
        match self {
            Self::Verbs => "ib",
            other => other.name(),
        }
    }

    /// Whether peers map this transport's memory.
    pub fn is_mapped(self) -> bool {
        matches!(self, Self::Sysv | Self::Posix)
    }

    pub fn is_network(self) -> bool {
        matches!(self, Self::Tcp | Self::Verbs)
    }

    /// This transport alone, on one network device or on all. A UCT program names what it wants,
    /// so `UCX_TLS` and `UCX_NET_DEVICES` have no say.
    pub fn devices(self, settings: &Settings, device: Option<&str>) -> Result<Arc<Devices>> {
        let transports = Transports {
            cuda_copy: false,
            cuda_ipc: false,
            // `discover` wants something to be usable, and a host may lack the rest.
            loopback: true,
            posix: self == Self::Posix,
            sysv: self == Self::Sysv,
            cma: false,
            tcp: self == Self::Tcp,
            verbs: self == Self::Verbs,
        };
        // UCT's one-sided operations need no call from their target, which takes a queue pair.
        let ib = IbSettings {
            reliable: true,
            datagrams: false,
            ..settings.ib.clone()
        };
        let mut devices = Devices::discover(Settings {
            ib,
            transports,
            net_devices: device.map(DeviceFilter::only).unwrap_or_default(),
            ..settings.clone()
        })?;
        devices.settings.transports.loopback = false;
        Ok(Arc::new(devices))
    }

    /// The devices that this transport can be opened on.
    pub fn device_names(self, settings: &Settings) -> Result<Vec<Arc<str>>> {
        if !self.is_network() {
            return Ok(vec!["memory".into()]);
        }
        let resources = self.devices(settings, None)?.resources();
        Ok(resources.into_iter().map(|it| it.device).collect())
    }
}

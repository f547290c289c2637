//! What a context can use: the transports and devices that both exist and are allowed.

use std::net::IpAddr;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Kind;
use super::verbs::{Pins, Rdma};
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::sys::interfaces::{self, Interface, Listing, is_scoped};

/// The speed assumed for an interface whose driver gives none, in Mbit/s.
const DEFAULT_SPEED: u32 = 10_000;

/// Shared by all workers of a context.
#[derive(Debug)]
pub struct Devices {
    pub settings: Settings,
    pub host: u64,
    /// One address per interface, best first. Empty unless TCP is allowed.
    pub interfaces: Vec<NetDevice>,
    pub rdma: Rdma,
    /// Every address that TCP may use, interface by interface, best first.
    pub(super) addresses: Vec<NetDevice>,
    /// Every address of a running interface, allowed or not.
    pub(super) all_interfaces: Vec<Interface>,
    /// Every address that leads to this host.
    own: FxHashSet<IpAddr>,
}

#[derive(Clone, Debug)]
pub struct NetDevice {
    pub name: Arc<str>,
    pub interface: Interface,
    /// Mbit/s.
    pub speed: u32,
}

/// A transport on a device, under upstream's names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    pub transport: &'static str,
    pub device: Arc<str>,
}

/// Memory that RDMA devices can reach until this is dropped.
#[derive(Default)]
pub struct Registration {
    /// Reaches a peer's connection as `Target::device_keys`.
    pub keys: Vec<u8>,
    /// See `Target::device_atomics`.
    pub atomics: bool,
    pub pins: Pins,
}

/// What peers may do to a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rights {
    pub read: bool,
    pub write: bool,
}

impl Rights {
    pub const NONE: Self = Self {
        read: false,
        write: false,
    };
    pub const READ: Self = Self {
        read: true,
        write: false,
    };
    pub const WRITE: Self = Self {
        read: false,
        write: true,
    };
    pub const ALL: Self = Self {
        read: true,
        write: true,
    };

    #[inline(always)]
    pub fn cover(self, needs: Self) -> bool {
        (self.read || !needs.read) && (self.write || !needs.write)
    }
}

impl Devices {
    pub fn discover(settings: Settings) -> Result<Self> {
        let listing = interfaces::list().unwrap_or_else(|error| {
            log::warn!("cannot list network interfaces: {error}");
            Listing::default()
        });
        let devices = Self::new(settings, listing);
        let resources = devices.resources();
        for name in devices.settings.net_devices.named() {
            let is_named = |device: &str| device.split(':').next() == name.split(':').next();
            if devices.settings.warn_invalid_config
                && !devices.all_interfaces.iter().any(|it| it.name == *name)
                && !resources.iter().any(|it| is_named(&it.device))
            {
                log::warn!("UCX_NET_DEVICES names {name:?}, which is not a usable device here");
            }
        }
        if resources.iter().all(|it| it.transport == "cma") {
            log::error!("UCX_TLS and UCX_NET_DEVICES leave no transport that this host has");
            return Err(Error::NoDevice);
        }
        Ok(devices)
    }

    fn new(settings: Settings, Listing { running, stopped }: Listing) -> Self {
        let addresses = choose_addresses(&running, &settings);
        Self {
            host: crate::sys::process::host_id(),
            interfaces: choose_interfaces(&addresses, &settings),
            rdma: Rdma::discover(&settings),
            addresses,
            own: running
                .iter()
                .chain(&stopped)
                .map(|it| it.address)
                .collect(),
            all_interfaces: running,
            settings,
        }
    }

    #[cfg(test)]
    pub(super) fn with_interfaces(running: Vec<Interface>) -> Self {
        let stopped = Vec::new();
        Self::new(Settings::default(), Listing { running, stopped })
    }

    pub(super) fn is_ours(&self, ip: IpAddr) -> bool {
        self.own.contains(&ip)
    }

    /// Whether TCP may use every interface, even one that comes later.
    pub(super) fn allows_all_interfaces(&self) -> bool {
        self.settings.net_devices == Default::default()
    }

    pub fn resources(&self) -> Vec<Resource> {
        let allowed = self.settings.transports;
        let memory = [
            ("self", allowed.loopback),
            ("sysv", allowed.sysv),
            ("posix", allowed.posix),
            ("cma", allowed.cma),
        ];
        let resource = |transport, device| Resource { transport, device };
        let memory = memory.into_iter().filter(|&(_, allowed)| allowed);
        memory
            .map(|(name, _)| resource(name, "memory".into()))
            .chain(
                self.rdma
                    .ports()
                    .iter()
                    .map(|it| resource(it.transport_name(), it.name.clone())),
            )
            .chain(
                self.interfaces
                    .iter()
                    .map(|it| resource("tcp", it.name.clone())),
            )
            .collect()
    }

    /// Upstream's name for a transport, as programs match on it.
    pub fn transport_name(&self, kind: Kind) -> &'static std::ffi::CStr {
        match kind {
            Kind::Loopback => c"self",
            Kind::Shm if self.settings.transports.posix => c"posix",
            Kind::Shm => c"sysv",
            Kind::Tcp => c"tcp",
            Kind::Verbs => c"rc_verbs",
        }
    }

    /// Opens a range to peers through every RDMA device. `atomics` asks for remote atomics too.
    pub fn register(
        &self,
        address: usize,
        len: usize,
        rights: Rights,
        atomics: bool,
    ) -> Result<Registration> {
        self.rdma.register(address, len, rights, atomics)
    }
}

fn choose_addresses(all: &[Interface], settings: &Settings) -> Vec<NetDevice> {
    let mut allowed: Vec<_> = all
        .iter()
        .filter(|it| settings.transports.tcp && settings.net_devices.allows(&it.name))
        .collect();
    allowed.sort_by_key(|it| {
        let is_other_family = it.address.is_ipv6() != settings.tcp.prefer_ipv6;
        (it.link(), is_scoped(it.address), is_other_family)
    });
    // One loopback address serves all peers on this host.
    let mut has_loopback = false;
    allowed.retain(|it| !(it.address.is_loopback() && std::mem::replace(&mut has_loopback, true)));
    let mut links: Vec<_> = allowed
        .chunk_by(|one, other| one.link() == other.link())
        .filter(|link| !(is_scoped(link[0].address) && link[0].is_bridge_port()))
        .map(|link| (link, link[0].speed().unwrap_or(DEFAULT_SPEED)))
        .collect();
    // A full worker address leaves out the last. A bridge for containers claims a high speed but
    // leads to no other host.
    links.sort_by_cached_key(|&(link, speed)| {
        let (first, is_virtual) = (link[0], link[0].device_path().is_none());
        let is_bare = is_scoped(first.address);
        (
            !first.loopback,
            is_bare,
            is_virtual,
            std::cmp::Reverse(speed),
        )
    });
    let devices = links.into_iter().flat_map(|(link, speed)| {
        link.iter().map(move |&interface| NetDevice {
            name: interface.name.as_str().into(),
            interface: interface.clone(),
            speed,
        })
    });
    devices.collect()
}

/// The interfaces that programs are shown. One with only a link-local IPv6 address is seldom meant
/// for traffic, so it is among them only if it is asked for or the host has no other.
fn choose_interfaces(addresses: &[NetDevice], settings: &Settings) -> Vec<NetDevice> {
    let has_other = addresses.iter().any(|it| it.interface.is_routable());
    let is_named = |it: &NetDevice| settings.net_devices.named().contains(&it.interface.name);
    let mut seen = FxHashSet::default();
    let mut chosen: Vec<_> = addresses
        .iter()
        .filter(|it| !is_scoped(it.interface.address) || !has_other || is_named(it))
        .filter(|it| seen.insert(&it.name))
        .cloned()
        .collect();
    chosen.sort_by_key(|it| it.interface.loopback);
    chosen
}

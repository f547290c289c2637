//! An RDMA port, and what is chosen for it: its GID, partition, traffic class and timeouts.

use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::rdma::Adapter;
use super::route::{Abilities, Locator, MAX_PATHS};
use crate::settings::{IbSettings, Settings};
use crate::sys::sync::Mutex;
use crate::sys::verbs::{Device, LinkLayer, PortInfo, Region, Retries, Route, Sysfs};

/// DSCP 26 with ECN, which switches are commonly set up to keep lossless.
const LOSSLESS_CLASS: u8 = 106;
/// From this many Mbit/s on, one queue pair does not fill a port.
const TWO_PATHS: u32 = 400_000;
/// The most queue pairs that a worker takes on one port, if it can do without more.
const MAX_PAIRS: usize = 1024;
const FULL_MEMBER: u16 = 0x8000;

/// A port that was active when the context began.
pub struct RdmaPort {
    /// Such as `mlx5_0:1`.
    pub name: Arc<str>,
    /// From 1.
    pub number: u8,
    /// Mbit/s.
    pub speed: u32,
    pub(super) adapter: Arc<Adapter>,
    pub(super) abilities: Abilities,
    pub(super) is_up: AtomicBool,
    pub(super) retries: Retries,
    /// How many reliable queue pairs one worker should have here.
    pub(super) budget: usize,
    /// For how long a peer's control thread may be silent.
    pub(super) patience: Duration,
    place: Mutex<Place>,
    traffic_class: u8,
    paths: u8,
    settings: IbSettings,
}

/// What a fabric's manager may change while a port is in use.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub info: PortInfo,
    pub layer: LinkLayer,
    pub gid: Ipv6Addr,
    gid_index: u8,
    pub pkey_index: u16,
}

impl Place {
    fn find(device: &Device, number: u8, ib: &IbSettings) -> Result<Self, &'static str> {
        let info = device.port(number).ok().filter(|it| it.is_active);
        let info = info.ok_or(INACTIVE)?;
        let gid = choose_gid(device, number, &info, ib);
        let (gid_index, (gid, layer)) = gid.ok_or("has no GID (see UCX_IB_GID_INDEX)")?;
        let pkey_index = choose_pkey(device, number, &info, ib);
        let pkey_index = pkey_index.ok_or("is not in the partition (see UCX_IB_PKEY)")?;
        Ok(Self {
            info,
            layer,
            gid,
            gid_index,
            pkey_index,
        })
    }
}

const INACTIVE: &str = "is not active";

impl RdmaPort {
    pub(super) fn open(adapter: &Arc<Adapter>, number: u8, settings: &Settings) -> Option<Self> {
        let (device, ib) = (&adapter.device, &settings.ib);
        let name = format!("{}:{number}", device.name);
        let explain = |&why: &&str| match why {
            INACTIVE => log::info!("leaving out {name}, which {why}"),
            _ => log::warn!("leaving out {name}, which {why}"),
        };
        let place = Place::find(device, number, ib).inspect_err(explain).ok()?;
        log::debug!("{name} uses {place:?}");
        let speed = device.sysfs.speed(number).unwrap_or(10_000);
        let members = device.sysfs.bond_members(number, place.gid_index);
        let paths = usize::from(members.unwrap_or(1)).max(1 + usize::from(speed >= TWO_PATHS));
        let traffic_class = ib.traffic_class.unwrap_or_else(|| match place.layer {
            LinkLayer::RoceV2 => device.sysfs.traffic_class(number).unwrap_or(LOSSLESS_CLASS),
            _ => 0,
        });
        let keepalive = settings.keepalive_interval;
        let reliable = ib.reliable && device.lacks().is_none();
        Some(Self {
            name: name.into(),
            number,
            speed,
            adapter: adapter.clone(),
            abilities: Abilities {
                reliable,
                datagrams: ib.datagrams,
                atomics: reliable && adapter.loopback.is_some(),
            },
            is_up: AtomicBool::new(true),
            retries: Retries {
                // The device must have made all of its tries before the interval is over.
                timeout: ib
                    .timeout
                    .min(keepalive.map_or(Duration::MAX, |it| it.max(Duration::from_secs(1)) / 16)),
                count: ib.retry_count,
                not_ready_delay: ib.rnr_timeout,
                not_ready_count: ib.rnr_retry_count,
            },
            // With a worker on every processor, half of the device is left for others.
            budget: ib
                .max_pairs
                .unwrap_or((device.max_pairs_per_processor() / 2).min(MAX_PAIRS)),
            patience: keepalive.map_or(Duration::from_secs(30), |it| {
                (it.saturating_mul(3) / 2).max(super::calls::SHORT_PATIENCE)
            }),
            place: Mutex::new(place),
            traffic_class,
            paths: if reliable {
                ib.paths.unwrap_or(paths).min(MAX_PATHS) as u8
            } else {
                1
            },
            settings: ib.clone(),
        })
    }

    /// What the functions of one card have in common, in host order.
    pub fn guid(&self) -> u64 {
        self.adapter.device.system_guid()
    }

    /// The resolved sysfs path of the device's PCI function; an emulated device has none.
    pub fn pci_path(&self) -> Option<PathBuf> {
        self.adapter.device.sysfs.pci_path()
    }

    /// Upstream's name for the best that it does.
    pub fn transport_name(&self) -> &'static str {
        if self.abilities.reliable {
            "rc_verbs"
        } else {
            "ud_verbs"
        }
    }

    /// Whether it is one of NVIDIA's, for which programs ask under the name `rc_mlx5`.
    pub fn is_mlx5(&self) -> bool {
        self.adapter
            .device
            .sysfs
            .driver()
            .is_some_and(|it| it.starts_with("mlx5"))
    }

    pub(super) fn place(&self) -> Place {
        *self.place.lock()
    }

    /// Reads the port's tables again. Says whether its partition has moved in them.
    pub(super) fn refresh(&self) -> bool {
        let (name, old) = (&self.name, self.place());
        let new = Place::find(&self.adapter.device, self.number, &self.settings);
        let Ok(new) = new.inspect_err(|why| log::info!("{name} {why}")) else {
            return false;
        };
        if (old.gid, old.info.lid) != (new.gid, new.info.lid) {
            log::warn!(
                "{name} has a new LID or GID, so peers cannot dial it by the worker addresses \
                 that were given out before"
            );
        }
        *self.place.lock() = new;
        old.pkey_index != new.pkey_index
    }

    /// For the datagram queue pair with this number.
    /// What peers know it by.
    pub fn gid(&self) -> Ipv6Addr {
        self.place().gid
    }

    /// How its device may be given a GPU's memory: by address, and by DMA-BUF.
    pub fn gpu_support(&self) -> (bool, bool) {
        let is_able = self.abilities.reliable && self.settings.gpu_direct;
        (
            is_able && Sysfs::has_peer_memory(),
            is_able && Region::takes_dma_buf(&self.adapter.device),
        )
    }

    pub(super) fn locator(&self, number: u32) -> Locator {
        let Place {
            info, layer, gid, ..
        } = self.place();
        Locator {
            layer,
            gid,
            lid: info.lid,
            number,
            speed: self.speed.div_ceil(1000) as u16,
            abilities: self.abilities,
            paths: self.paths,
        }
    }

    pub(super) fn route(&self, to: &Locator) -> Route {
        let Place {
            info,
            layer,
            gid,
            gid_index,
            ..
        } = self.place();
        let is_local = layer == LinkLayer::InfiniBand && to.shares_prefix(gid);
        Route {
            port: self.number,
            lid: to.lid,
            global: (!is_local || info.needs_global).then_some((to.gid, gid_index)),
            service_level: self.settings.sl.unwrap_or(0),
            traffic_class: self.traffic_class,
        }
    }
}

/// The first entry that makes the port a full member, since two limited members cannot talk.
fn choose_pkey(device: &Device, port: u8, info: &PortInfo, ib: &IbSettings) -> Option<u16> {
    let is_wanted = |&(index, pkey): &(u16, u16)| match (ib.pkey, ib.pkey_index) {
        (Some(wanted), _) => (wanted ^ pkey) & !FULL_MEMBER == 0,
        (None, wanted) => pkey & !FULL_MEMBER != 0 && wanted.is_none_or(|it| it == index),
    };
    let entries =
        (0..info.pkeys).filter_map(|index| Some((index, device.sysfs.pkey(port, index)?)));
    let mut wanted = entries.filter(is_wanted).peekable();
    let first = *wanted.peek()?;
    Some(wanted.find(|it| it.1 & FULL_MEMBER != 0).unwrap_or(first).0)
}

/// On Ethernet, the GID that reaches furthest: RoCE v2 before v1, and IPv4 before IPv6.
fn choose_gid(
    device: &Device,
    port: u8,
    info: &PortInfo,
    ib: &IbSettings,
) -> Option<(u8, (Ipv6Addr, LinkLayer))> {
    let entry = |index| Some((index, device.sysfs.gid(port, info.is_ethernet, index)?));
    if ib.gid_index.is_some() || !info.is_ethernet {
        return entry(ib.gid_index.unwrap_or(0));
    }
    let flaws = |(gid, layer): (Ipv6Addr, LinkLayer)| {
        let is_link_local = gid
            .to_ipv4_mapped()
            .map_or(gid.is_unicast_link_local(), |it| it.is_link_local());
        [
            layer != LinkLayer::RoceV2,
            is_link_local,
            gid.to_ipv4_mapped().is_none(),
        ]
    };
    let mut best = None;
    for (index, gid) in (0..=u8::MAX).take(info.gids).filter_map(entry) {
        if best.is_none_or(|(_, best)| flaws(gid) < flaws(best)) {
            best = Some((index, gid));
        }
        if flaws(gid) == [false; 3] {
            break;
        }
    }
    best
}

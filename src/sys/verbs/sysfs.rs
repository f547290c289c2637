//! What the kernel's files say of RDMA devices. Reading them does not open libibverbs.

use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use super::LinkLayer;

/// A path under `/sys`, or under the root that `SYSFS_PATH` names, as libibverbs takes it.
fn under_root(path: impl AsRef<Path>) -> PathBuf {
    let is_trusted = rustix::process::getuid() == rustix::process::geteuid();
    let root = std::env::var_os("SYSFS_PATH").filter(|_| is_trusted);
    PathBuf::from(root.unwrap_or("/sys".into())).join(path)
}

fn read(path: PathBuf) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().into())
}

/// One device's folder.
pub struct Sysfs(PathBuf);

impl Sysfs {
    /// The names of the host's devices, in order.
    pub fn names() -> Vec<String> {
        let entries = std::fs::read_dir(under_root("class/infiniband"));
        let entries = entries.into_iter().flatten().flatten();
        let mut names: Vec<_> = entries
            .flat_map(|it| it.file_name().into_string())
            .collect();
        names.sort();
        names
    }

    pub fn of(name: &str) -> Self {
        Self(under_root("class/infiniband").join(name))
    }

    pub fn read(&self, attribute: &str) -> Option<String> {
        read(self.0.join(attribute))
    }

    /// The resolved path of its PCI function; an emulated device has none.
    pub fn pci_path(&self) -> Option<PathBuf> {
        self.0.join("device").canonicalize().ok()
    }

    pub fn driver(&self) -> Option<String> {
        let link = self.0.join("device/driver").read_link().ok()?;
        Some(link.file_name()?.to_str()?.into())
    }

    /// Whether it is on another NUMA node than the CPU that runs this thread.
    pub fn is_far(&self) -> bool {
        let cpu = rustix::thread::sched_getcpu();
        let node = self.read("device/numa_node");
        node.and_then(|it| it.parse::<u32>().ok())
            .is_some_and(|node| {
                !under_root(format!("devices/system/cpu/cpu{cpu}/node{node}")).exists()
            })
    }

    /// Whether a module is loaded that lets devices register a GPU's addresses.
    pub fn has_peer_memory() -> bool {
        let modules = [
            "module/nvidia_peermem",
            "kernel/mm/memory_peers/nv_mem",
            "kernel/mm/memory_peers/nv_mem_nc",
        ];
        (modules.iter()).any(|it| under_root(it).join("version").exists())
    }

    /// Orders devices by how far they are from the PCI device with this domain, bus and number:
    /// first by whether the NUMA node differs, then by how few bridges the two share.
    pub fn distance(&self, [domain, bus, number]: [u32; 3]) -> (bool, usize) {
        let other = under_root(format!(
            "bus/pci/devices/{domain:04x}:{bus:02x}:{number:02x}.0"
        ));
        let is_far = read(other.join("numa_node")) != self.read("device/numa_node");
        let paths = self.pci_path().zip(other.canonicalize().ok());
        let shared = paths.map_or(0, |(ours, theirs)| {
            ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count()
        });
        (is_far, usize::MAX - shared)
    }

    /// Mbit/s.
    pub fn speed(&self, port: u8) -> Option<u32> {
        let rate = self.read(&format!("ports/{port}/rate"))?;
        Some((rate.split(' ').next()?.parse::<f32>().ok()? * 1000.0) as u32)
    }

    /// An entry of a port's GID table, unless it is empty. Every release of libibverbs can open
    /// the device, but only later ones tell an entry's type.
    pub fn gid(&self, port: u8, is_ethernet: bool, index: u8) -> Option<(Ipv6Addr, LinkLayer)> {
        let gid: Ipv6Addr = self
            .read(&format!("ports/{port}/gids/{index}"))?
            .parse()
            .ok()?;
        let layer = if !is_ethernet {
            LinkLayer::InfiniBand
        } else if self.read(&format!("ports/{port}/gid_attrs/types/{index}"))? == "RoCE v2" {
            LinkLayer::RoceV2
        } else {
            LinkLayer::RoceV1
        };
        (!gid.is_unspecified()).then_some((gid, layer))
    }

    pub fn pkey(&self, port: u8, index: u16) -> Option<u16> {
        let text = self.read(&format!("ports/{port}/pkeys/{index}"))?;
        u16::from_str_radix(text.strip_prefix("0x")?, 16).ok()
    }

    /// The class that an administrator has set for all of a port's RoCE traffic.
    pub fn traffic_class(&self, port: u8) -> Option<u8> {
        let text = self.read(&format!("tc/{port}/traffic_class"))?;
        text.lines()
            .next()?
            .strip_prefix("Global tclass=")?
            .parse()
            .ok()
    }

    /// How many links are in the bond that a GID belongs to, if it belongs to one.
    pub fn bond_members(&self, port: u8, gid_index: u8) -> Option<u8> {
        let interface = self.read(&format!("ports/{port}/gid_attrs/ndevs/{gid_index}"))?;
        read(under_root(format!(
            "class/net/{interface}/bonding/ad_num_ports"
        )))?
        .parse()
        .ok()
    }
}

//! Devices and their ports.

use std::ffi::{CStr, c_int};
use std::io;
use std::mem::zeroed;
use std::net::Ipv6Addr;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::ffi::{self, Library};

/// A path under `/sys`, or under the root that `SYSFS_PATH` names, as libibverbs takes it.
pub fn sysfs(path: impl AsRef<Path>) -> PathBuf {
    let is_trusted = rustix::process::getuid() == rustix::process::geteuid();
    let root = std::env::var_os("SYSFS_PATH").filter(|_| is_trusted);
    PathBuf::from(root.unwrap_or("/sys".into())).join(path)
}

const DEVICES: &str = "class/infiniband";

/// An object of the library's.
pub(super) struct Owned<T> {
    pub pointer: *mut T,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
    creator: u32,
}

// SAFETY: every call of libibverbs is thread-safe.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what a creating call has just returned, which on failure set `errno`.
    pub fn new(
        pointer: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Self> {
        if pointer.is_null() {
            return Err(io::Error::last_os_error());
        }
        Ok(Self {
            pointer,
            destroy,
            creator: std::process::id(),
        })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // A forked child shares the kernel's objects with its parent, which still uses them.
        if self.creator == std::process::id() {
            // SAFETY: the object is ours, and the field order of its owners ends its users first.
            unsafe { (self.destroy)(self.pointer) };
        }
    }
}

/// For the calls that return an error number, or -1 with it in `errno`.
#[inline]
pub(super) fn check(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code.abs())),
    }
}

/// An open device with one protection domain.
pub struct Device {
    pub(super) domain: Owned<ffi::ibv_pd>,
    pub(super) context: Owned<ffi::ibv_context>,
    pub(super) library: &'static Library,
    attributes: ffi::ibv_device_attr,
    pub name: String,
    /// Registered pages stay this process's when it forks.
    pub survives_fork: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkLayer {
    InfiniBand,
    RoceV1,
    RoceV2,
}

#[derive(Clone, Copy, Debug)]
pub struct PortInfo {
    pub is_active: bool,
    pub is_ethernet: bool,
    pub lid: u16,
    /// 1 for 256 bytes, to 5 for 4096.
    pub mtu: u8,
    pub gids: usize,
    pub pkeys: u16,
    /// Packets need a global header even within the subnet.
    pub needs_global: bool,
}

/// The way from a local port to a remote one.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub port: u8,
    pub lid: u16,
    /// For a global header: the remote GID, and the index of the local one.
    pub global: Option<(Ipv6Addr, u8)>,
    pub service_level: u8,
    pub traffic_class: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    PortUp(u8),
    PortDown(u8),
    DeviceFailed,
    /// With its number in `enum ibv_event_type`.
    Other(i32),
}

impl Route {
    pub(super) fn attributes(&self) -> ffi::ibv_ah_attr {
        // SAFETY: the structure holds only integers.
        let mut to: ffi::ibv_ah_attr = unsafe { zeroed() };
        (to.port_num, to.dlid, to.sl) = (self.port, self.lid, self.service_level);
        if let Some((gid, index)) = self.global {
            (to.is_global, to.grh.dgid, to.grh.sgid_index) = (1, gid.octets(), index);
            (to.grh.hop_limit, to.grh.traffic_class) = (u8::MAX, self.traffic_class);
        }
        to
    }
}

impl Device {
    /// The names of the host's devices, in order. This does not open the library.
    pub fn names() -> Vec<String> {
        let entries = std::fs::read_dir(sysfs(DEVICES));
        let mut names: Vec<_> = entries
            .into_iter()
            .flatten()
            .flatten()
            .flat_map(|it| it.file_name().into_string())
            .collect();
        names.sort();
        names
    }

    pub fn open(name: &str) -> io::Result<Arc<Self>> {
        let library = ffi::library().map_err(|error| io::Error::other(error.to_string()))?;
        // SAFETY: the list holds `count` devices until it is freed, and each call is given live
        // objects and room for its result, for which zeros are a valid value.
        let device = unsafe {
            // Before Linux 5.12, pinned pages must be kept from a child, which splits their mappings.
            let status = library.ibv_is_fork_initialized.map(|ask| ask());
            let survives_fork =
                status == Some(ffi::IBV_FORK_UNNEEDED) || (library.ibv_fork_init)() == 0;
            let mut count = 0;
            let list = (library.ibv_get_device_list)(&mut count);
            if list.is_null() {
                return Err(io::Error::last_os_error());
            }
            let context = std::slice::from_raw_parts(list, count as usize)
                .iter()
                .filter(|&&it| (*it).transport_type == ffi::IBV_TRANSPORT_IB)
                .find(|&&it| CStr::from_ptr((*it).name.as_ptr()).to_bytes() == name.as_bytes())
                .ok_or_else(|| {
                    io::Error::other("libibverbs has no InfiniBand or RoCE driver for it")
                })
                .and_then(|&it| {
                    Owned::new((library.ibv_open_device)(it), library.ibv_close_device)
                });
            (library.ibv_free_device_list)(list);
            let context = context?;
            let mut attributes = zeroed();
            check((library.ibv_query_device)(context.pointer, &mut attributes))?;
            let domain = (library.ibv_alloc_pd)(context.pointer);
            Self {
                domain: Owned::new(domain, library.ibv_dealloc_pd)?,
                context,
                library,
                attributes,
                name: name.into(),
                survives_fork,
            }
        };
        rustix::io::ioctl_fionbio(device.events(), true)?;
        Ok(Arc::new(device))
    }

    pub fn guid(&self) -> u64 {
        u64::from_be(self.attributes.node_guid)
    }

    pub fn ports(&self) -> u8 {
        self.attributes.phys_port_cnt
    }

    pub fn has_atomics(&self) -> bool {
        self.attributes.atomic_cap != ffi::IBV_ATOMIC_NONE
    }

    /// Reads and atomics that a queue pair can have under way, in either direction.
    pub fn max_reads(&self) -> u8 {
        let limits = &self.attributes;
        limits
            .max_qp_rd_atom
            .min(limits.max_qp_init_rd_atom)
            .clamp(0, 255) as u8
    }

    /// Zero if the device has no shared receive queues.
    pub fn max_shared_receives(&self) -> usize {
        self.attributes.max_srq_wr as usize
    }

    pub fn max_completions(&self) -> usize {
        self.attributes.max_cqe as usize
    }

    /// The resolved sysfs path of its PCI function; an emulated device has none.
    pub fn pci_path(&self) -> Option<PathBuf> {
        sysfs(DEVICES)
            .join(&self.name)
            .join("device")
            .canonicalize()
            .ok()
    }

    /// Whether it is on another NUMA node than the CPU that runs this thread.
    pub fn is_far(&self) -> bool {
        let cpu = rustix::thread::sched_getcpu();
        let node = self
            .read("device/numa_node")
            .and_then(|it| it.parse::<u32>().ok());
        node.is_some_and(|node| !sysfs(format!("devices/system/cpu/cpu{cpu}/node{node}")).exists())
    }

    fn read(&self, attribute: &str) -> Option<String> {
        let text = std::fs::read_to_string(sysfs(DEVICES).join(&self.name).join(attribute));
        Some(text.ok()?.trim().into())
    }

    pub fn port(&self, number: u8) -> io::Result<PortInfo> {
        // SAFETY: the call fills in at most the structure, which holds only integers.
        let port = unsafe {
            let mut port: ffi::ibv_port_attr = zeroed();
            check((self.library.ibv_query_port)(
                self.context.pointer,
                number,
                &mut port,
            ))?;
            port
        };
        Ok(PortInfo {
            is_active: port.state == ffi::IBV_PORT_ACTIVE,
            is_ethernet: port.link_layer == ffi::IBV_LINK_LAYER_ETHERNET,
            lid: port.lid,
            mtu: port.active_mtu as u8,
            gids: port.gid_tbl_len as usize,
            pkeys: port.pkey_tbl_len,
            needs_global: port.flags & ffi::IBV_QPF_GRH_REQUIRED != 0,
        })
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

    /// Readable when `next_event` has something.
    pub fn events(&self) -> BorrowedFd<'_> {
        // SAFETY: the context keeps the descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.context.pointer).async_fd) }
    }

    pub fn next_event(&self) -> Option<Event> {
        // SAFETY: the call fills in the event, which is acknowledged once.
        let event = unsafe {
            let mut event = zeroed();
            check((self.library.ibv_get_async_event)(
                self.context.pointer,
                &mut event,
            ))
            .ok()?;
            (self.library.ibv_ack_async_event)(&mut event);
            event
        };
        Some(match event.event_type {
            ffi::IBV_EVENT_PORT_ACTIVE => Event::PortUp(event.port_num as u8),
            ffi::IBV_EVENT_PORT_ERR => Event::PortDown(event.port_num as u8),
            ffi::IBV_EVENT_DEVICE_FATAL => Event::DeviceFailed,
            other => Event::Other(other),
        })
    }
}

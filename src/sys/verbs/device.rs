//! Devices and their ports.

use std::ffi::{CStr, c_int};
use std::io;
use std::mem::zeroed;
use std::net::Ipv6Addr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::Sysfs;
use super::ffi::{self, Library};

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
    is_infiniband: bool,
    /// The most inline bytes that are worth asking for: what the last queue pair got.
    pub(super) inline: AtomicUsize,
    pub name: String,
    pub sysfs: Sysfs,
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
    /// Its LID, its GIDs or its partition keys.
    PortChanged(u8),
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
                .find(|&&it| CStr::from_ptr((*it).name.as_ptr()).to_bytes() == name.as_bytes())
                .ok_or_else(|| io::Error::other("libibverbs has no driver for it"))
                .and_then(|&it| match (*it).transport_type {
                    ffi::IBV_TRANSPORT_IB | ffi::IBV_TRANSPORT_UNSPECIFIED => {
                        Owned::new((library.ibv_open_device)(it), library.ibv_close_device)
                    }
                    _ => Err(io::Error::other(
                        "it is iWARP or usNIC, which are not supported",
                    )),
                });
            (library.ibv_free_device_list)(list);
            let context = context?;
            let mut attributes = zeroed();
            check((library.ibv_query_device)(context.pointer, &mut attributes))?;
            let domain = (library.ibv_alloc_pd)(context.pointer);
            Self {
                domain: Owned::new(domain, library.ibv_dealloc_pd)?,
                is_infiniband: (*(*context.pointer).device).transport_type == ffi::IBV_TRANSPORT_IB,
                inline: AtomicUsize::new(usize::MAX),
                sysfs: Sysfs::of(name),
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

    /// What the functions of one card have in common, in host order.
    pub fn system_guid(&self) -> u64 {
        u64::from_be(self.attributes.sys_image_guid)
    }

    /// What it lacks for reliable queue pairs that share their receive buffers, if anything.
    pub fn lacks(&self) -> Option<&'static str> {
        if !self.is_infiniband || self.max_reads() == 0 {
            Some("reliable connections")
        } else if self.attributes.max_srq == 0 {
            Some("shared receive queues")
        } else {
            None
        }
    }

    /// The device's queue pairs, shared out among all of the machine's processors.
    pub fn max_pairs_per_processor(&self) -> usize {
        // SAFETY: it only reads a number.
        let processors = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
        self.attributes.max_qp as usize / processors.max(1) as usize
    }

    /// The most parts that one of our requests gathers.
    pub fn max_parts(&self) -> usize {
        super::PARTS.min(self.attributes.max_sge as usize)
    }

    pub fn ports(&self) -> u8 {
        self.attributes.phys_port_cnt
    }

    /// The kernel claims none for a device whose replies are not in the host's byte order.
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

    pub fn max_shared_receives(&self) -> usize {
        self.attributes.max_srq_wr as usize
    }

    pub fn max_completions(&self) -> usize {
        self.attributes.max_cqe as usize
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
            needs_global: port.flags & ffi::IBV_QPF_GRH_REQUIRED != 0 || port.lid == 0,
        })
    }

    /// Readable when `next_event` has something.
    pub fn events(&self) -> BorrowedFd<'_> {
        // SAFETY: the context keeps the descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.context.pointer).async_fd) }
    }

    pub fn next_event(&self) -> Option<Event> {
        // SAFETY: the call fills in the event, which is acknowledged once. Until then the queue pair
        // that it names cannot be destroyed, and that pair's context is its flag.
        unsafe {
            let mut raw = zeroed();
            check((self.library.ibv_get_async_event)(
                self.context.pointer,
                &mut raw,
            ))
            .ok()?;
            let port = raw.element.port_num as u8;
            let event = match raw.event_type {
                ffi::IBV_EVENT_PORT_ACTIVE => Event::PortUp(port),
                ffi::IBV_EVENT_PORT_ERR => Event::PortDown(port),
                ffi::IBV_EVENT_LID_CHANGE
                | ffi::IBV_EVENT_PKEY_CHANGE
                | ffi::IBV_EVENT_GID_CHANGE => Event::PortChanged(port),
                ffi::IBV_EVENT_DEVICE_FATAL => Event::DeviceFailed,
                other => Event::Other(other),
            };
            if raw.event_type == ffi::IBV_EVENT_QP_LAST_WQE_REACHED {
                let is_spent = (*raw.element.qp).qp_context.cast::<AtomicBool>();
                (*is_spent).store(true, Ordering::Release);
            }
            (self.library.ibv_ack_async_event)(&mut raw);
            Some(event)
        }
    }
}

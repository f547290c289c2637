//! Memory that a device can reach.

use std::io;
use std::ops::{BitOr, Range};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use super::device::{Device, Owned};
use super::ffi;
use crate::sys::mapping::{Mapping, Place};
use crate::sys::span::Dst;

/// What a region allows, beyond being read by the local device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access(pub u8);

impl Access {
    pub const NONE: Self = Self(0);
    pub const LOCAL_WRITE: Self = Self(ffi::IBV_ACCESS_LOCAL_WRITE as u8);
    pub const READ: Self = Self(ffi::IBV_ACCESS_REMOTE_READ as u8);
    pub const WRITE: Self = Self(ffi::IBV_ACCESS_REMOTE_WRITE as u8 | Self::LOCAL_WRITE.0);
    pub const ATOMIC: Self = Self(ffi::IBV_ACCESS_REMOTE_ATOMIC as u8 | Self::LOCAL_WRITE.0);
    /// The device's writes to the region may pass each other. Their completions still follow them.
    pub const RELAXED: Self = Self(1 << 7);

    fn flags(self) -> std::ffi::c_int {
        let relaxed = i32::from(self.contains(Self::RELAXED)) * ffi::IBV_ACCESS_RELAXED_ORDERING;
        i32::from(self.0 & !Self::RELAXED.0) | relaxed
    }

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A peer's name for a region.
pub type Key = u32;

/// A part of a region, for a request. Once the region is dropped, the device refuses it.
#[derive(Clone, Copy)]
pub struct Local(pub(super) ffi::ibv_sge);

impl Local {
    #[inline]
    pub fn skip(mut self, count: usize) -> Self {
        (self.0.addr, self.0.length) = (self.0.addr + count as u64, self.0.length - count as u32);
        self
    }
}

/// A range of addresses whose present pages are pinned for a device.
pub struct Region {
    _handle: Owned<ffi::ibv_mr>,
    device: Arc<Device>,
    local_key: u32,
    pub key: Key,
    pub range: Range<usize>,
    pub access: Access,
}

impl Region {
    /// The device touches the pages only for a request, ours or a peer's, that names the region.
    /// Whoever names a part of it must have been lent that part.
    pub fn new(device: &Arc<Device>, range: Range<usize>, access: Access) -> io::Result<Self> {
        let (library, domain) = (device.library, device.domain.pointer);
        let (start, len, flags) = (range.start as *mut _, range.len(), access.flags());
        // SAFETY: the kernel checks the range.
        unsafe {
            let region = match library.ibv_reg_mr_iova2 {
                Some(register) if access.contains(Access::RELAXED) => {
                    register(domain, start, len, range.start as u64, flags)
                }
                _ => (library.ibv_reg_mr)(domain, start, len, flags & !Access::RELAXED.flags()),
            };
            Self::adopt(device, region, range, access)
        }
    }

    /// Whether the library, the kernel and the driver all know DMA-BUF. One that does finds fault with
    /// the arguments instead.
    pub fn takes_dma_buf(device: &Device) -> bool {
        device.library.ibv_reg_dmabuf_mr.is_some_and(|register| {
            // SAFETY: with no file, nothing is registered.
            unsafe { register(device.domain.pointer, 0, 0, 0, -1, 0) };
            let code = io::Error::last_os_error().raw_os_error();
            !matches!(code, Some(libc::EOPNOTSUPP | libc::EPROTONOSUPPORT))
        })
    }

    /// The bytes of a DMA-BUF from `offset` on, which requests name by the addresses in `range`.
    pub fn of_dma_buf(
        device: &Arc<Device>,
        (file, offset): (BorrowedFd<'_>, usize),
        range: Range<usize>,
        access: Access,
    ) -> io::Result<Self> {
        let register = device.library.ibv_reg_dmabuf_mr;
        let register = register.ok_or_else(|| io::Error::other("libibverbs is older than 34"))?;
        let (domain, start) = (device.domain.pointer, range.start as u64);
        // SAFETY: the kernel checks the file and the range.
        unsafe {
            let (offset, file) = (offset as u64, file.as_raw_fd());
            let region = register(domain, offset, range.len(), start, file, access.flags());
            Self::adopt(device, region, range, access)
        }
    }

    /// # Safety
    ///
    /// `region` is what a call that registers with `device` has just returned.
    unsafe fn adopt(
        device: &Arc<Device>,
        region: *mut ffi::ibv_mr,
        range: Range<usize>,
        access: Access,
    ) -> io::Result<Self> {
        #[cfg(test)]
        super::counts::add(|it| it.reg_mr += 1);
        let handle = Owned::new(region, device.library.ibv_dereg_mr)?;
        // SAFETY: it is not null, so it can be read.
        let (local_key, key) = unsafe { ((*region).lkey, (*region).rkey) };
        Ok(Self {
            _handle: handle,
            device: device.clone(),
            local_key,
            key,
            range,
            access,
        })
    }

    #[inline]
    pub fn is_for(&self, device: &Arc<Device>) -> bool {
        Arc::ptr_eq(&self.device, device)
    }

    #[inline]
    pub fn covers(&self, range: &Range<usize>, access: Access) -> bool {
        self.range.start <= range.start
            && range.end <= self.range.end
            && self.access.contains(access)
    }

    #[inline]
    pub fn part(&self, address: usize, len: usize) -> Local {
        debug_assert!(self.range.start <= address && address + len <= self.range.end);
        Local(ffi::ibv_sge {
            addr: address as u64,
            length: len as u32,
            lkey: self.local_key,
        })
    }
}

/// Pages of our own, zeroed and registered.
pub struct Pinned {
    pub region: Region,
    mapping: Mapping,
}

impl Pinned {
    pub fn new(device: &Arc<Device>, len: usize, access: Access) -> io::Result<Self> {
        let mapping = Mapping::private(len, Place::ANYWHERE)?;
        let start = mapping.bytes().as_ptr().addr();
        let region = Region::new(device, start..start + len, access | Access::LOCAL_WRITE)?;
        Ok(Self { region, mapping })
    }

    #[inline]
    pub fn bytes(&self, offset: usize, len: usize) -> Dst<'_> {
        self.mapping.bytes().skip(offset).take(len)
    }

    #[inline]
    pub fn word(&self, offset: usize) -> u64 {
        let bytes = self.bytes(offset, 8).as_src();
        bytes.first().map_or(0, u64::from_ne_bytes)
    }

    #[inline]
    pub fn part(&self, offset: usize, len: usize) -> Local {
        self.region.part(self.region.range.start + offset, len)
    }
}

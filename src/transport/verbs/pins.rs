//! Registering a program's memory with a context's devices, and the keys that name it to peers.
//!
//! Packed keys are the context's tag, then each device's access (1 byte) and key (4).

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use super::port::RdmaPort;
use super::rdma::Rdma;
use crate::error::{Error, Result};
use crate::sys::bytes::Reader;
use crate::sys::cpu::AtomicOp;
use crate::sys::verbs::{Access, Device, Key, Region, Remote};
use crate::transport::devices::{Registration, Rights};

/// The regions that hold one range.
#[derive(Clone, Default)]
pub struct Pins(pub(super) Option<Arc<Pinning>>);

pub(super) struct Pinning {
    pub range: Range<usize>,
    /// How many `Loan`s there are of it.
    pub loans: AtomicUsize,
    regions: Vec<Arc<Region>>,
    /// For a GPU's memory, which the processor must not touch: the nearest port that reaches it.
    pub gpu_port: Option<Arc<RdmaPort>>,
    /// A port of the device that does the range's 64-bit atomics, and its key there.
    atomics: Option<(Arc<RdmaPort>, Key)>,
}

/// A range of a GPU's memory.
#[derive(Clone, Copy, Debug)]
pub struct GpuRange<'a> {
    pub address: u64,
    pub len: usize,
    /// The GPU's PCI domain, bus and device, if they are known.
    pub pci: Option<[u32; 3]>,
    /// A DMA-BUF that holds it, and where it starts there. The file may be closed afterwards.
    pub dma_buf: Option<(BorrowedFd<'a>, usize)>,
}

impl Pinning {
    #[inline]
    pub fn region(&self, device: &Arc<Device>) -> Option<&Arc<Region>> {
        self.regions.iter().find(|it| it.is_for(device))
    }
}

impl Pins {
    /// For a GPU's memory, the nearest port that reaches it.
    pub fn gpu_port(&self) -> Option<&Arc<RdmaPort>> {
        self.0.as_ref()?.gpu_port.as_ref()
    }

    /// What that port's device knows the range by.
    pub fn gpu_key(&self) -> Option<Key> {
        let device = &self.gpu_port()?.adapter.device;
        Some(self.0.as_ref()?.region(device)?.key)
    }

    /// Does an atomic on an aligned 64-bit word of the range through the device that peers use, so
    /// that it excludes theirs. `None` if no device does the range's atomics, or if it failed.
    pub fn atomic(&self, op: AtomicOp, address: u64) -> Option<u64> {
        let (port, key) = self.0.as_ref()?.atomics.as_ref()?;
        let loopback = port.adapter.loopback.as_ref()?;
        let word = Some(Remote { address, key: *key }).filter(|_| address.is_multiple_of(8))?;
        let failed = |error: &_| log::error!("an atomic through {} failed: {error}", port.name);
        loopback.apply(port, op, word).inspect_err(failed).ok()
    }
}

fn access_for(rights: Rights) -> Access {
    let when = |wanted, access| if wanted { access } else { Access::NONE };
    when(rights.read, Access::READ) | when(rights.write, Access::WRITE)
}

fn range_of(address: usize, len: usize) -> Result<Range<usize>> {
    Ok(address..address.checked_add(len).ok_or(Error::InvalidParam)?)
}

impl Rdma {
    /// `regions` has an entry for each device.
    fn pack(
        &self,
        range: Range<usize>,
        regions: Vec<Option<Arc<Region>>>,
        gpu_port: Option<Arc<RdmaPort>>,
    ) -> Registration {
        let mut keys = self.tag.to_le_bytes().to_vec();
        for region in &regions {
            let (access, key) = region.as_ref().map_or((0, 0), |it| (it.access.0, it.key));
            keys.push(access);
            keys.extend(key.to_le_bytes());
        }
        let regions: Vec<_> = regions.into_iter().flatten().collect();
        let region = regions.iter().find(|it| it.access.contains(Access::ATOMIC));
        let port = self.ports().iter().find(|it| it.abilities.atomics);
        let atomics = port.cloned().zip(region.map(|it| it.key));
        Registration {
            keys,
            atomics: atomics.is_some(),
            pins: Pins(Some(Arc::new(Pinning {
                range,
                loans: 0.into(),
                regions,
                gpu_port,
                atomics,
            }))),
        }
    }

    /// With `atomics`, a device does the range's 64-bit atomics if one can.
    pub fn register(
        &self,
        address: usize,
        len: usize,
        rights: Rights,
        atomics: bool,
    ) -> Result<Registration> {
        if self.adapters.is_empty() || len == 0 {
            return Ok(Registration::default());
        }
        let (range, access) = (range_of(address, len)?, access_for(rights));
        let regions = self.adapters.iter().map(|adapter| {
            let access = match atomics && rights == Rights::ALL && adapter.loopback.is_some() {
                true => access | Access::ATOMIC,
                false => access,
            };
            adapter.cache.register(range.clone(), access).map(Some)
        });
        Ok(self.pack(range.clone(), regions.collect::<Result<_>>()?, None))
    }

    /// The ports that can move memory with no copy, nearest to this PCI device first.
    fn ports_near(&self, pci: Option<[u32; 3]>) -> Vec<&Arc<RdmaPort>> {
        let mut ports: Vec<_> = self
            .ports()
            .iter()
            .filter(|it| it.abilities.reliable)
            .collect();
        ports.sort_by_cached_key(|it| pci.map(|pci| it.adapter.device.sysfs.distance(pci)));
        ports
    }

    /// Registers GPU memory with every device that takes it. Each is
    /// asked through the DMA-BUF, and then by address, which needs the GPU's peer-memory module.
    ///
    /// `Unsupported` means that none takes it, and that its bytes must be staged through the host.
    /// Nothing is cached, and no device does atomics on it. An operation whose local buffer is in
    /// it must hold a `Loan` of it, which keeps the transport from copying by the processor.
    pub fn register_gpu(&self, memory: GpuRange<'_>, rights: Rights) -> Result<Registration> {
        let range = range_of(memory.address as usize, memory.len)?;
        let (mut regions, mut nearest) = (vec![None; self.adapters.len()], None);
        for port in self.ports_near(memory.pci) {
            let (adapter, device) = (&port.adapter, &port.adapter.device);
            let slot = &mut regions[usize::from(adapter.index)];
            if slot.is_some() || range.is_empty() {
                continue;
            }
            let access = adapter
                .cache
                .relax(access_for(rights) | Access::LOCAL_WRITE);
            let file = memory
                .dma_buf
                .ok_or(io::Error::from(io::ErrorKind::Unsupported));
            *slot = file
                .and_then(|file| Region::of_dma_buf(device, file, range.clone(), access))
                .or_else(|_| Region::new(device, range.clone(), access))
                .inspect_err(|error| log::debug!("{} refuses GPU memory: {error}", device.name))
                .ok()
                .map(Arc::new);
            nearest = nearest.or(slot.as_ref().map(|_| port.clone()));
        }
        let nearest = nearest.ok_or(Error::Unsupported)?;
        Ok(self.pack(range, regions, Some(nearest)))
    }
}

/// The key for a connection to device `index` of the context with `tag`, if it allows `access`.
#[inline]
pub(super) fn find_key(keys: &[u8], tag: u32, index: u8, access: Access) -> Option<Key> {
    let mut keys = Reader(keys);
    keys.u32().filter(|&it| it == tag)?;
    keys.bytes(5 * usize::from(index))?;
    keys.u8().filter(|&it| Access(it).contains(access))?;
    keys.u32()
}

/// The tag, which has 24 bits and is not zero, and the first device's access and key.
pub fn first_key(keys: &[u8]) -> Option<(u32, u8, Key)> {
    let mut keys = Reader(keys);
    Some((keys.u32()?, keys.u8()?, keys.u32()?))
}

/// The packed keys of a context that has one device.
pub fn only_key(tag: u32, access: u8, key: Key) -> [u8; 9] {
    let mut keys = [access; 9];
    keys[..4].copy_from_slice(&tag.to_le_bytes());
    keys[5..].copy_from_slice(&key.to_le_bytes());
    keys
}

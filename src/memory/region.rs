//! Ranges of this process's memory that peers may read and write.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::view::Holders;
use super::{DeviceKey, KeyFields, View};
use crate::error::Result;
use crate::gpu::{DeviceSpan, Handle, Memory};
use crate::sys::process::Witness;
use crate::sys::span::Dst;
use crate::sys::sync::RwLock;
use crate::sys::{random, service};
use crate::transport::devices::{Registration, Rights};
use crate::transport::shm::allocation::{Allocation, Share};
use crate::transport::{Devices, Target};

/// Whose memory a region is.
pub enum Backing {
    /// The program's, which stays valid until the region is unmapped.
    Lent(Dst<'static>),
    /// Ours, of which the region is the given number of bytes.
    Allocated(Allocation, usize),
    /// On a device, with the memory itself if it is ours, and its name for peers on this host.
    Device(DeviceSpan, Option<Box<dyn Memory>>, Option<Handle>),
}

pub struct Region {
    backing: Backing,
    /// Names the region in keys. Zero once it is unmapped.
    secret: AtomicU64,
    rights: Rights,
    registration: Registration,
}

// SAFETY: a region only hands out raw views of memory that peers may change at any time anyway.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Backing {
    /// Empty if the processor cannot touch them.
    #[inline]
    fn bytes(&self) -> Dst<'_> {
        match self {
            Self::Lent(bytes) => *bytes,
            Self::Allocated(allocation, len) => allocation.bytes().take(*len),
            Self::Device(..) => Dst::EMPTY,
        }
    }
}

impl Region {
    #[inline]
    pub fn bytes(&self) -> Dst<'_> {
        self.backing.bytes()
    }

    #[inline]
    pub fn is_mapped(&self) -> bool {
        self.secret.load(Relaxed) != 0
    }

    pub fn registration(&self) -> &Registration {
        &self.registration
    }

    /// All of it, if it is device memory.
    #[inline]
    pub fn device_span(&self) -> Option<DeviceSpan> {
        match self.backing {
            Backing::Device(span, ..) => Some(span),
            _ => None,
        }
    }

    /// As `view`, for device memory.
    pub fn device_view(&self, address: u64, len: usize, needs: Rights) -> Option<DeviceSpan> {
        let whole = self
            .device_span()
            .filter(|_| self.rights.cover(needs) && self.is_mapped())?;
        whole.range(address.checked_sub(whole.address())? as usize, len)
    }

    /// The host bytes that a peer names, if it may touch them in this way.
    #[inline]
    pub fn view(&self, address: u64, len: usize, needs: Rights) -> Option<Dst<'_>> {
        let offset = address.wrapping_sub(self.bytes().as_ptr().addr() as u64) as usize;
        let view = self.bytes().skip(offset).take(len);
        (view.len() == len && self.rights.cover(needs) && self.is_mapped()).then_some(view)
    }

    fn range(&self) -> Range<u64> {
        let start = self.bytes().as_ptr().addr() as u64;
        start..start + self.bytes().len() as u64
    }

    /// Its place in `Table::by_address`.
    fn position(&self, secret: u64) -> (u32, u64, u64) {
        let Range { start, end } = self.range();
        ((end - start).max(1).ilog2(), start, secret)
    }

    pub fn key(&self) -> KeyFields {
        let bytes = self.bytes().as_src();
        let witness = Witness {
            address: self.secret.as_ptr().addr() as u64,
            value: self.secret.load(Relaxed),
        };
        let (address, len, device) = match &self.backing {
            Backing::Device(span, _, handle) => {
                let (kind, handle) = (span.kind(), handle.clone());
                let port = self.registration.pins.gpu_port().map(|it| it.gid());
                let key = DeviceKey { kind, handle, port };
                (span.address(), span.len(), Some(Box::new(key)))
            }
            _ => (bytes.as_ptr().addr() as u64, bytes.len(), None),
        };
        KeyFields {
            address,
            len: len as u64,
            device,
            rights: self.rights,
            share: Share::holding(bytes),
            target: Target {
                witness,
                device_keys: self.registration.keys.clone(),
                device_atomics: self.registration.atomics,
            },
        }
    }
}

/// The regions of one context, which all its workers serve.
#[derive(Default)]
pub struct Regions(RwLock<Table>);

#[derive(Default)]
struct Table {
    by_secret: FxHashMap<u64, Arc<Region>>,
    /// By the logarithm of the length, then by start and secret. Regions may overlap, and the length
    /// bounds how far before an address one that holds it can start.
    by_address: BTreeMap<(u32, u64, u64), Arc<Region>>,
    /// The last range that was found to be open under a key. A long access comes in pieces, and each
    /// need not be traced back to the key's own region.
    reach: Option<(u64, Rights, Range<u64>)>,
}

impl Table {
    fn holding(&self, address: u64, needs: Rights) -> Option<&Arc<Region>> {
        let mut class = self.by_address.first_key_value()?.0.0;
        loop {
            let earliest = address.saturating_sub(u64::MAX >> (63 - class));
            let range = (class, earliest, 0)..=(class, address, u64::MAX);
            let mut regions = self.by_address.range(range).rev().map(|(_, it)| it);
            if let Some(found) = regions.find(|it| it.view(address, 1, needs).is_some()) {
                return Some(found);
            }
            class = self.by_address.range((class + 1, 0, 0)..).next()?.0.0;
        }
    }

    /// Regions that between them hold every byte of a range.
    fn covering(&self, mut range: Range<u64>, needs: Rights) -> Option<Vec<Arc<Region>>> {
        let mut regions = Vec::new();
        while !range.is_empty() {
            let region = self.holding(range.start, needs)?;
            range.start = region.range().end;
            regions.push(region.clone());
        }
        Some(regions)
    }

    /// The regions that hold an access, if no closed byte lies between it and the key's region.
    fn reach(&mut self, key: u64, access: Range<u64>, needs: Rights) -> Option<Holders> {
        let own = self.by_secret.get(&key)?;
        let known = match &self.reach {
            _ if !own.rights.cover(needs) || own.bytes().is_empty() => return None,
            Some((secret, rights, range)) if (*secret, *rights) == (key, needs) => range.clone(),
            _ => own.range(),
        };
        self.covering(known.end..access.start, needs)?;
        self.covering(access.end..known.start, needs)?;
        let holders = self.covering(access.clone(), needs)?;
        let whole = known.start.min(access.start)..known.end.max(access.end);
        self.reach = Some((key, needs, whole));
        Some(Holders::Several(Arc::new(holders)))
    }
}

impl Regions {
    /// `atomics` says whether peers may use atomics on the region.
    pub fn map(
        &self,
        devices: &Devices,
        backing: Backing,
        rights: Rights,
        atomics: bool,
    ) -> Result<Arc<Region>> {
        let bytes = backing.bytes();
        let registration = match bytes.len() {
            0 => Registration::default(),
            len => devices.register(bytes.as_ptr().addr(), len, rights, atomics)?,
        };
        Ok(self.add(backing, rights, registration))
    }

    /// The same for memory that has been registered as far as it can be.
    pub fn add(&self, backing: Backing, rights: Rights, registration: Registration) -> Arc<Region> {
        let secret = random::secret();
        let region = Arc::new(Region {
            backing,
            secret: secret.into(),
            rights,
            registration,
        });
        let mut table = self.0.write();
        table.by_secret.insert(secret, region.clone());
        table
            .by_address
            .insert(region.position(secret), region.clone());
        region
    }

    pub fn count(&self) -> usize {
        self.0.read().by_secret.len()
    }

    pub fn unmap(&self, region: &Region) {
        let mut table = self.0.write();
        let secret = region.secret.swap(0, Relaxed);
        crate::transport::shm::revoke_keys();
        table.by_secret.remove(&secret);
        table.by_address.remove(&region.position(secret));
        table.reach = None;
        drop(table);
        // The program may free the memory next, which the service thread may be reading for a peer.
        service::synchronize();
    }

    pub fn find(&self, secret: u64) -> Option<Arc<Region>> {
        self.0.read().by_secret.get(&secret).cloned()
    }

    /// The bytes that a peer names, if its key lets it touch them in this way. A key opens its own
    /// region and the regions that touch it, in a row, as far as all have the rights.
    #[inline]
    pub fn resolve(&self, key: u64, address: u64, len: usize, needs: Rights) -> Option<View> {
        let region = self.find(key)?;
        let holders = match region.view(address, len, needs) {
            Some(_) => Holders::One(region),
            None => self.resolve_beyond(key, address..address.checked_add(len as u64)?, needs)?,
        };
        // SAFETY: the holders cover the range, and a view gives it out only while they are mapped.
        let bytes = unsafe { Dst::from_raw(address as *mut u8, len) };
        Some(View { bytes, holders })
    }

    /// The same for a key of device memory, which opens only its own region.
    pub fn resolve_on_device(
        &self,
        key: u64,
        address: u64,
        len: usize,
        needs: Rights,
    ) -> Option<(DeviceSpan, Arc<Region>)> {
        let region = self.find(key)?;
        Some((
            region
                .device_view(address, len, needs)
                .filter(|it| !it.is_empty())?,
            region,
        ))
    }

    #[cold]
    fn resolve_beyond(&self, key: u64, access: Range<u64>, needs: Rights) -> Option<Holders> {
        self.0.write().reach(key, access, needs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Config;

    /// Against a map of which bytes are open, with regions that overlap, come and go.
    #[test]
    fn a_key_reaches_as_far_as_every_byte_is_open() {
        let mut config = Config::default();
        config.modify("TLS", "self").unwrap();
        let devices = Devices::discover(config.settings().clone()).unwrap();
        let memory = Dst::from(&mut vec![0; 256].leak()[..]);
        let (regions, mut mapped) = (Regions::default(), Vec::new());
        let (mut random, mut crossings) = (fastrand::Rng::with_seed(1), 0);
        let kinds = [Rights::READ, Rights::WRITE, Rights::ALL, Rights::ALL];
        for _ in 0..1000 {
            let bytes = memory.skip(random.usize(..256)).take(random.usize(1..50));
            let region = regions.map(
                &devices,
                Backing::Lent(bytes),
                kinds[random.usize(..4)],
                false,
            );
            mapped.push(region.unwrap());
            if mapped.len() > 12 {
                regions.unmap(&mapped.swap_remove(random.usize(..12)));
            }
            let (own, needs) = (
                &mapped[random.usize(..mapped.len())],
                kinds[random.usize(..4)],
            );
            for _ in 0..4 {
                let address = memory.as_ptr().addr() as u64 + random.u64(..256);
                let len = random.usize(1..40);
                let is_open = |at| mapped.iter().any(|it| it.view(at, 1, needs).is_some());
                let Range { start, end } = own.range();
                let mut between = start.min(address)..end.max(address + len as u64);
                let view = regions.resolve(own.key().secret(), address, len, needs);
                assert_eq!(
                    view.is_some(),
                    own.rights.cover(needs) && between.all(is_open)
                );
                crossings += usize::from(view.is_some() && own.view(address, len, needs).is_none());
            }
        }
        assert!(crossings > 100);
    }
}

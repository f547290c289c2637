//! Remote keys: their packed form, and what a peer makes of one.

use std::net::Ipv6Addr;
use std::sync::Arc;

use super::attachment::Attachment;
use super::{Region, Regions};
use crate::error::{Error, Result};
use crate::gpu::{self, Handle};
use crate::sys::bytes::Reader;
use crate::sys::process::Witness;
use crate::sys::span::Dst;
use crate::transport::Target;
use crate::transport::devices::Rights;
use crate::transport::sealed::{Envelope, Invalid};
use crate::transport::shm::allocation::Share;

pub const ENVELOPE: Envelope = Envelope {
    what: "remote key",
    magic: *b"rxK",
    version: 2,
    limit: 2048,
};

const READ: u8 = 1;
const WRITE: u8 = 2;
const SHARED: u8 = 4;
const DEVICE_ATOMICS: u8 = 8;
const ON_GPU: u8 = 16;
const MANAGED: u8 = 32;

/// What a packed key says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyFields {
    pub address: u64,
    pub len: u64,
    pub rights: Rights,
    /// The allocation that holds the region, if peers on its host can map it.
    pub share: Option<Share>,
    pub device: Option<Box<DeviceKey>>,
    pub target: Target,
}

/// What a key says of a region in device memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceKey {
    pub kind: gpu::Kind,
    /// By which peers on its host can map it.
    pub handle: Option<Handle>,
    /// The RDMA port that is nearest to it, of those that reach it.
    pub port: Option<Ipv6Addr>,
}

impl KeyFields {
    /// What the owner knows the region by.
    #[inline]
    pub fn secret(&self) -> u64 {
        self.target.witness.value
    }

    pub fn pack(&self) -> Vec<u8> {
        let Target {
            witness,
            device_keys,
            device_atomics,
        } = &self.target;
        let words = [witness.value, witness.address, self.address, self.len];
        let mut body = words.map(u64::to_le_bytes).concat();
        let flags = [
            (READ, self.rights.read),
            (WRITE, self.rights.write),
            (SHARED, self.share.is_some()),
            (DEVICE_ATOMICS, *device_atomics),
            (ON_GPU, self.device.is_some()),
            (
                MANAGED,
                self.device
                    .as_ref()
                    .is_some_and(|it| it.kind == gpu::Kind::Managed),
            ),
        ];
        body.push(flags.iter().map(|&(flag, set)| flag * u8::from(set)).sum());
        if let Some(share) = self.share {
            body.extend(share.to_bytes());
        }
        if let Some(device) = &self.device {
            body.extend(device.port.unwrap_or(Ipv6Addr::UNSPECIFIED).octets());
            let mut handle = Vec::new();
            device.handle.iter().for_each(|it| it.encode(&mut handle));
            body.extend(
                (handle.len() as u32)
                    .to_le_bytes()
                    .into_iter()
                    .chain(handle),
            );
        }
        body.extend(device_keys);
        ENVELOPE.seal(&body)
    }

    pub fn unpack(bytes: &[u8]) -> std::result::Result<Self, Invalid> {
        Self::parse(Reader(ENVELOPE.open(bytes)?)).ok_or(ENVELOPE.damaged())
    }

    fn parse(mut body: Reader<'_>) -> Option<Self> {
        let witness = Witness {
            value: body.u64()?,
            address: body.u64()?,
        };
        let (address, len, flags) = (body.u64()?, body.u64()?, body.u8()?);
        let has = |flag| flags & flag != 0;
        Some(Self {
            address,
            len,
            rights: Rights {
                read: has(READ),
                write: has(WRITE),
            },
            share: if has(SHARED) {
                Some(Share::parse(&mut body)?)
            } else {
                None
            },
            device: if has(ON_GPU) {
                let kind = if has(MANAGED) {
                    gpu::Kind::Managed
                } else {
                    gpu::Kind::Device
                };
                let port = Some(Ipv6Addr::from(body.array()?)).filter(|it| !it.is_unspecified());
                let len = body.u32()? as usize;
                let (handle, rest) = body.0.split_at_checked(len)?;
                body.0 = rest;
                // One of a make that we do not know is reached through its owner.
                let handle = Handle::decode(handle).ok();
                Some(Box::new(DeviceKey { kind, handle, port }))
            } else {
                None
            },
            target: Target {
                witness,
                device_keys: body.0.into(),
                device_atomics: has(DEVICE_ATOMICS),
            },
        })
    }
}

/// A peer's region.
pub struct RemoteKey {
    pub fields: KeyFields,
    near: Option<Near>,
}

/// The region itself, where this process can address it.
enum Near {
    Mapped(Window),
    Own(Arc<Region>),
}

/// A region in a mapping of its owner's allocation.
struct Window {
    bytes: Dst<'static>,
    _attachment: Arc<Attachment>,
}

// SAFETY: a window only hands out raw views of memory that other processes may change anyway.
unsafe impl Send for Window {}
// SAFETY: as above.
unsafe impl Sync for Window {}

impl RemoteKey {
    /// A key whose operations all go through a connection.
    pub fn far(fields: KeyFields) -> Self {
        Self { fields, near: None }
    }

    /// A key of a peer on this host, or of one of `own`.
    pub fn near(fields: KeyFields, own: &Regions) -> Self {
        let map = |share: Share| {
            let offset = fields.address.checked_sub(share.address)?;
            let attachment = Attachment::of(share)
                .inspect_err(|error| log::debug!("cannot map a peer's region: {error}"))
                .ok()?;
            let bytes = attachment
                .bytes()
                .range(offset as usize, fields.len as usize)?;
            Some(Near::Mapped(Window {
                // SAFETY: the window keeps the pages mapped, and lends them for no longer.
                bytes: unsafe { Dst::from_raw(bytes.as_ptr(), bytes.len()) },
                _attachment: attachment,
            }))
        };
        let near = own
            .find(fields.secret())
            .filter(|_| fields.device.is_none())
            .map(Near::Own)
            .or_else(|| map(fields.share?));
        Self { fields, near }
    }

    /// Where in the region a range starts, if the key allows this access to it.
    #[inline(always)]
    fn offset(&self, address: u64, len: usize, needs: Rights) -> Option<usize> {
        let offset = address.wrapping_sub(self.fields.address);
        let inside = offset <= self.fields.len && len as u64 <= self.fields.len - offset;
        (inside && self.fields.rights.cover(needs)).then_some(offset as usize)
    }

    #[inline]
    pub fn allows(&self, address: u64, len: usize, needs: Rights) -> bool {
        self.offset(address, len, needs).is_some()
    }

    /// Whether an access leaves the key's region. It must then go as frames, never by a mapping,
    /// cross-memory attach or a device: only the target knows which regions touch this one.
    #[inline]
    pub fn needs_target(&self, address: u64, len: usize) -> bool {
        !self.allows(address, len, Rights::NONE)
    }

    /// Refuses an access that the target is sure to. One that passes may yet [need the
    /// target](Self::needs_target).
    pub fn check(&self, address: u64, len: usize, needs: Rights) -> Result {
        if len == 0 || self.allows(address, len, needs) {
            return Ok(());
        }
        let KeyFields {
            address: start,
            len: size,
            rights,
            ..
        } = self.fields;
        if !rights.cover(needs) {
            log::error!(
                "the region at {start:#x} was mapped without the remote access that this operation needs"
            );
            return Err(Error::InvalidParam);
        }
        // An atomic that the target's processor did would not exclude those of its device.
        let is_for_device = needs == Rights::ALL && self.fields.target.device_atomics;
        let is_an_address = address != 0 && address.checked_add(len as u64).is_some();
        if is_an_address && size > 0 && !is_for_device {
            return Ok(());
        }
        log::error!(
            "{len} bytes at {address:#x} are outside the key's region, {size} bytes at {start:#x}"
        );
        Err(Error::InvalidAddr)
    }

    /// The range in our own address space, if it is there and the key allows this access.
    #[inline(always)]
    pub fn view(&self, address: u64, len: usize, needs: Rights) -> Option<Dst<'_>> {
        match self.near.as_ref()? {
            Near::Mapped(window) => window.bytes.range(self.offset(address, len, needs)?, len),
            Near::Own(region) => region.view(address, len, needs),
        }
    }

    /// Whether this process can address the region.
    pub fn is_near(&self) -> bool {
        self.near.is_some() && self.fields.len > 0
    }

    /// Whether the region is in a mapping of a peer's allocation.
    #[inline(always)]
    pub fn is_mapped(&self) -> bool {
        matches!(self.near, Some(Near::Mapped(..)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields() -> KeyFields {
        let witness = Witness {
            address: 1,
            value: 2,
        };
        let target = Target {
            witness,
            device_keys: vec![3; 8],
            device_atomics: true,
        };
        KeyFields {
            address: 0x1000,
            len: 64,
            rights: Rights::READ,
            share: None,
            device: None,
            target,
        }
    }

    #[test]
    fn packs_and_unpacks() {
        assert_eq!(KeyFields::unpack(&fields().pack()), Ok(fields()));
        let (kind, handle, port) = (gpu::Kind::Managed, None, Some(Ipv6Addr::LOCALHOST));
        let device = Some(Box::new(DeviceKey { kind, handle, port }));
        let managed = KeyFields { device, ..fields() };
        assert_eq!(KeyFields::unpack(&managed.pack()), Ok(managed));
    }

    #[test]
    fn checks_bounds_and_rights() {
        let key = RemoteKey::far(fields());
        assert_eq!(key.check(0x1038, 8, Rights::READ), Ok(()));
        assert!(!key.needs_target(0x1038, 8));
        for (address, len) in [(0x1039, 8), (0xfff, 1)] {
            assert_eq!(key.check(address, len, Rights::READ), Ok(()));
            assert!(key.needs_target(address, len));
        }
        for (address, len) in [(0, 8), (0x1001, usize::MAX)] {
            assert_eq!(
                key.check(address, len, Rights::READ),
                Err(Error::InvalidAddr)
            );
        }
        assert_eq!(
            key.check(0x1000, 8, Rights::WRITE),
            Err(Error::InvalidParam)
        );
    }
}

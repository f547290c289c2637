//! Regions of memory, and the keys that let a peer reach them.

use std::sync::Arc;
use std::sync::atomic::{Ordering, compiler_fence};

use super::Tl;
use super::address::{Foreign, stamp};
use super::regions::Opened;
use crate::error::{Error, Result};
use crate::sys::bytes::Reader;
use crate::sys::cpu;
use crate::sys::mapping::{Mapping, Place};
use crate::sys::process::Witness;
use crate::sys::span::Dst;
use crate::transport::devices::{Registration, Rights};
use crate::transport::shm::allocation::{Allocation, Share};
use crate::transport::{Devices, Target, verbs};

/// What a peer may do to a region. The bits combine.
pub const PUT: u8 = 1;
pub const GET: u8 = 2;
pub const ATOMIC: u8 = 4;

/// A range of its owner's address space, and what peers may do there.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub start: u64,
    pub len: u64,
    pub rights: u8,
}

impl Window {
    /// Where a range starts within the window, if it lies inside and `right` is granted.
    #[inline(always)]
    pub fn offset(&self, address: u64, len: usize, right: u8) -> Option<usize> {
        let offset = address.wrapping_sub(self.start);
        let inside = offset <= self.len && len as u64 <= self.len - offset;
        (inside && self.rights & right != 0).then_some(offset as usize)
    }
}

/// The size of transport `tl`'s packed keys.
pub fn packed_len(tl: Tl) -> usize {
    match tl {
        Tl::Loopback | Tl::Cma => 0,
        Tl::Sysv | Tl::Posix => 4 + 32,
        Tl::Tcp => 4 + 25,
        Tl::Verbs => size_of::<u64>(),
    }
}

/// Memory that was registered or allocated: what a `uct_mem_h` points to.
pub struct Region {
    pub packed_key: Vec<u8>,
    _allocation: Option<Allocation>,
    guards: Option<(Opened, Registration)>,
}

impl Region {
    /// Allocates memory that peers on this host can map, and says where it is.
    pub fn allocate(tl: Tl, len: usize, place: Place) -> Result<(Self, *mut u8)> {
        let allocation = Allocation::new(len, place, true)?;
        let share = allocation.share().ok_or(Error::ExceedsLimit)?;
        let start = allocation.bytes().as_ptr();
        let region = Self {
            packed_key: stamp(tl).into_iter().chain(share.to_bytes()).collect(),
            _allocation: Some(allocation),
            guards: None,
        };
        Ok((region, start))
    }

    /// Opens the caller's memory to peers, through `devices` too if there are any.
    pub fn register(
        tl: Tl,
        devices: Option<&Arc<Devices>>,
        bytes: Dst<'static>,
        rights: u8,
    ) -> Result<Self> {
        let mut region = Self {
            packed_key: Vec::new(),
            _allocation: None,
            guards: None,
        };
        if !tl.is_network() {
            return Ok(region);
        }
        let (start, len) = (bytes.as_ptr().addr(), bytes.len());
        let device_rights = Rights {
            read: rights & (GET | ATOMIC) != 0,
            write: rights & (PUT | ATOMIC) != 0,
        };
        let registration = match devices {
            Some(devices) => devices.register(start, len, device_rights, rights & ATOMIC != 0)?,
            None => Registration::default(),
        };
        if tl == Tl::Verbs {
            let key = ShortKey::new(&registration, rights).ok_or(Error::NoDevice)?;
            region.packed_key.extend(key.0.to_ne_bytes());
            region.guards = Some((Opened::under(key.0, bytes, rights), registration));
            return Ok(region);
        }
        let opened = Opened::new(bytes, rights);
        let words = [start as u64, len as u64, opened.secret];
        let key = &mut region.packed_key;
        key.extend(stamp(tl));
        key.extend(words.into_iter().flat_map(u64::to_le_bytes));
        key.push(rights);
        region.guards = Some((opened, registration));
        Ok(region)
    }

    pub fn registration(&self) -> Option<&Registration> {
        self.guards.as_ref().map(|it| &it.1)
    }
}

/// A key of the verbs transport, packed or not. Programs send the unpacked value to their peers, so it
/// points to nothing. It is also the region's secret.
///
/// From the lowest bit: the device's key (32), the rights (3), the device's access (4), a zero, and
/// the context's tag (24).
#[derive(Clone, Copy)]
pub struct ShortKey(pub u64);

impl ShortKey {
    fn new(registration: &Registration, rights: u8) -> Option<Self> {
        let (tag, access, key) = verbs::first_key(&registration.keys)?;
        let middle = rights | (access & 0xf) << 3;
        Some(Self(
            u64::from(key) | u64::from(middle) << 32 | u64::from(tag) << 40,
        ))
    }

    /// `None` if it is no such key.
    pub fn parse(value: u64) -> Option<Self> {
        (value >> 39 & 1 == 0 && value >> 40 != 0).then_some(Self(value))
    }

    /// `None` unless it grants this right.
    pub fn target(self, right: u8) -> Option<Target> {
        let middle = (self.0 >> 32) as u8;
        let keys = verbs::only_key((self.0 >> 40) as u32, middle >> 3, self.0 as u32);
        (middle & right != 0).then(|| target(self.0, true, &keys))
    }
}

/// An unpacked key: what a `uct_rkey_t` points to.
pub struct Key {
    pub window: Window,
    /// The region itself. It is empty if the transport maps none.
    mapping: Mapping,
    /// The witness's value is the region's secret.
    pub target: Target,
}

impl Key {
    /// Reads `packed_len` bytes, and maps the region if the transport does that.
    pub fn unpack(tl: Tl, packed: &[u8]) -> Result<Self> {
        let mut bytes = Reader(packed);
        let invalid = || {
            log::error!(
                "{}",
                Foreign("remote key", tl, packed.first_chunk().copied())
            );
            Error::InvalidParam
        };
        if bytes.array() != Some(stamp(tl)) {
            return Err(invalid());
        }
        if !tl.is_mapped() {
            return Self::parse(bytes).ok_or_else(invalid);
        }
        let share = Share::parse(&mut bytes).ok_or_else(invalid)?;
        let mapping = share.attach().map_err(|error| {
            log::error!("cannot map a peer's memory, which may have been freed: {error}");
            Error::ShmemSegment
        })?;
        Ok(Self {
            window: Window {
                start: share.address,
                len: share.len,
                rights: PUT | GET | ATOMIC,
            },
            mapping,
            target: target(0, false, &[]),
        })
    }

    fn parse(mut bytes: Reader<'_>) -> Option<Self> {
        let (start, len, secret) = (bytes.u64()?, bytes.u64()?, bytes.u64()?);
        let rights = bytes.u8()?;
        Some(Self {
            window: Window { start, len, rights },
            mapping: Mapping::EMPTY,
            target: target(secret, false, &[]),
        })
    }

    /// Our view of a range of the peer's memory, if it is mapped here.
    #[inline(always)]
    pub fn mapped(&self, address: u64, len: usize) -> Option<Dst<'_>> {
        let bytes = self.mapping.bytes();
        let offset = address.wrapping_sub(self.window.start) as usize;
        let room = bytes.len().checked_sub(offset)?;
        // The compiler would otherwise join the two branches, which takes more instructions.
        compiler_fence(Ordering::SeqCst);
        if len > room {
            cpu::seldom();
            return None;
        }
        Some(bytes.skip(offset).take(len))
    }
}

/// What a transport needs to reach the region with this secret.
pub fn target(secret: u64, device_atomics: bool, device_keys: &[u8]) -> Target {
    Target {
        witness: Witness {
            address: 0,
            value: secret,
        },
        device_keys: device_keys.to_vec(),
        device_atomics,
    }
}

//! The three addresses that UCT programs exchange. Each delimits itself.

use std::fmt;

use super::Tl;
use crate::sys::bytes::Reader;
use crate::transport::{Address, Kind, Port};

/// The version of UCT's addresses, keys and frames.
pub const VERSION: u8 = 3;

/// A device address: the stamp and the host.
pub const DEVICE_LEN: usize = 12;

/// An interface address up to its port, whose length is the last of these bytes.
pub const IFACE_PREFIX: usize = 18;

/// An endpoint address is this many bytes that name the endpoint, then its interface's address.
pub const EP_PREFIX: usize = 8;

/// What starts everything that transport `tl` gives to peers.
pub fn stamp(tl: Tl) -> [u8; 4] {
    [b'r', b'x', VERSION, tl as u8]
}

/// Says that something lacks the stamp of a transport, and starts with these bytes instead.
pub struct Foreign(pub &'static str, pub Tl, pub Option<[u8; 4]>);

impl fmt::Display for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, name) = (self.0, self.1.name());
        match self.2 {
            Some([b'r', b'x', theirs, _]) if theirs != VERSION => write!(
                f,
                "the {what} has format version {theirs}, and this release of rucx has version {VERSION}; "
            )?,
            _ => write!(f, "the {what} is not from {name} in this release of rucx; ")?,
        }
        f.write_str("all processes of a job must use the same library")
    }
}

pub fn pack_device(tl: Tl, host: u64) -> [u8; DEVICE_LEN] {
    let mut bytes = [0; DEVICE_LEN];
    bytes[..4].copy_from_slice(&stamp(tl));
    bytes[4..].copy_from_slice(&host.to_le_bytes());
    bytes
}

/// The address of an interface, which has at most one port.
pub fn pack_iface(own: &Address) -> Vec<u8> {
    let port = own.ports.first().map_or(&[][..], |port| &port.bytes);
    let (uid, secret) = (own.uid.to_le_bytes(), own.secret.to_le_bytes());
    [
        &uid,
        &secret,
        &[own.sleeps.into(), port.len() as u8][..],
        port,
    ]
    .concat()
}

pub fn unpack_iface(kind: Kind, host: u64, bytes: &[u8]) -> Option<Address> {
    let mut bytes = Reader(bytes);
    Some(Address {
        uid: bytes.u64()?,
        secret: bytes.u64()?,
        host,
        sleeps: bytes.u8()? != 0,
        partial: false,
        ports: vec![Port {
            kind,
            bytes: bytes.counted()?.try_into().ok()?,
        }],
    })
}

//! The bytes of a block: a [`Header`], then a [`Row`] per endpoint. Any change needs a new
//! [`VERSION`].

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use super::{GpuPath, Protocol, Transport};

/// How the name of a block's file starts.
pub const FILE_NAME: &str = "rucx-stats";
pub const MAGIC: u64 = u64::from_le_bytes(*b"rucxstat");
pub const VERSION: u32 = 2;

/// Marks a lane's byte, whose lower bits are the transport's number plus one.
pub const CONNECTED: u8 = 0x80;

#[repr(C, align(64))]
pub struct Header {
    /// Stored last, so a block that has it is complete.
    pub magic: AtomicU64,
    pub version: AtomicU32,
    pub pid: AtomicU32,
    /// Padded with zeros, like all text here.
    pub name: [AtomicU8; 48],
    /// Messages, then bytes.
    pub sent: [[[AtomicU64; 2]; Protocol::ALL.len()]; Transport::ALL.len()],
    pub bytes_received: [AtomicU64; Transport::ALL.len()],
    pub endpoints_created: AtomicU64,
    pub endpoints_destroyed: AtomicU64,
    pub lanes_connected: AtomicU64,
    pub errors: AtomicU64,
    /// No row from this index on was ever written.
    pub rows_used: AtomicU64,
    /// Endpoints that were used with an index past the last row.
    pub rows_missed: AtomicU64,
    /// The identity in the worker's address, by which peers' rows name it.
    pub uid: AtomicU64,
    /// Zero, or the process's rank in its job plus one.
    pub rank: AtomicU32,
    pub host: [AtomicU8; 64],
    /// The first devices that lanes have used: the transport's number plus one, and then the name.
    pub devices: [[AtomicU8; 32]; 10],
    /// Of the peers' puts, gets and atomics that the worker has done for them.
    pub bytes_served: AtomicU64,
    pub gpu_bytes: [AtomicU64; GpuPath::ALL.len()],
}

#[repr(C, align(64))]
pub struct Row {
    pub in_use: AtomicU8,
    pub state: AtomicU8,
    /// Zero, or the number of a `Wait` plus one.
    pub waits_for: AtomicU8,
    /// Zero where there is no lane.
    pub lanes: [AtomicU8; 9],
    pub queued_sends: AtomicU32,
    pub awaiting_reply: AtomicU32,
    pub peer: [AtomicU8; 44],
}

const _: () = assert!(size_of::<Header>() == 1024 && size_of::<Row>() == 64);

/// Where the row with this index starts.
pub const fn row_offset(index: usize) -> usize {
    size_of::<Header>() + index * size_of::<Row>()
}

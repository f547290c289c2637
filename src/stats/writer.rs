//! The worker's side of a block.

use std::fmt;
use std::path::Path;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use super::layout::{CONNECTED, MAGIC, Row, VERSION};
use super::memory::Block;
use super::{Activity, GpuPath, Lane, Protocol, REPORT_DIR_VARIABLE, State, Transport};
use crate::sys::log_output::host_name;

/// Where launchers put a process's rank. Slurm's is last, since `mpirun` may run inside its job.
const RANK_VARIABLES: [&str; 5] = [
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "RANK",
    "SLURM_PROCID",
];

/// This process's number in its job, if a launcher gave it one.
pub fn rank() -> Option<u32> {
    let number = |name| std::env::var(name).ok()?.parse().ok();
    RANK_VARIABLES.into_iter().find_map(number)
}

/// One worker's counters. The worker's own exclusion keeps two threads from updating them at once.
pub struct Stats(Block);

impl Stats {
    /// Counters for a new worker. If they cannot be published, they are kept unseen.
    pub fn new(worker_name: &str) -> Self {
        let directory = std::env::var_os(REPORT_DIR_VARIABLE);
        Self::with_report(worker_name, directory.as_deref().map(Path::new))
    }

    /// Counters that no tool can see, which take no descriptor.
    pub fn private() -> Self {
        Self(Block::private())
    }

    pub(super) fn with_report(worker_name: &str, directory: Option<&Path>) -> Self {
        // A rank on another host inherits the variable, but not the directory.
        let block = directory.and_then(|directory| Block::in_directory(directory).ok());
        let block = block
            .map_or_else(Block::in_memory_file, Ok)
            .unwrap_or_else(|error| {
                log::debug!("rucx top will not show worker {worker_name}: {error}");
                Block::private()
            });
        let header = block.header();
        header.version.store(VERSION, Relaxed);
        header.pid.store(std::process::id(), Relaxed);
        store_bytes(&header.name, worker_name.bytes());
        store_bytes(&header.host, host_name().bytes());
        let rank = rank().map_or(0, |rank| rank.wrapping_add(1));
        header.rank.store(rank, Relaxed);
        // Publishes the fields above to a reader that finds the magic.
        header.magic.store(MAGIC, Release);
        Self(block)
    }

    pub fn set_uid(&self, uid: u64) {
        self.0.header().uid.store(uid, Relaxed);
    }

    /// Counts a message or a one-sided operation that this worker started.
    #[inline(always)]
    pub fn sent(&self, transport: Transport, protocol: Protocol, bytes: usize) {
        let [messages, total] = &self.0.header().sent[transport as usize][protocol as usize];
        add(messages, 1);
        add(total, bytes);
    }

    /// Counts payload that arrived.
    #[inline(always)]
    pub fn received(&self, transport: Transport, bytes: usize) {
        add(&self.0.header().bytes_received[transport as usize], bytes);
    }

    /// Shows the total of the peers' puts, gets and atomics that the worker has done for them.
    #[inline(always)]
    pub fn set_served(&self, bytes: usize) {
        self.0.header().bytes_served.store(bytes as u64, Relaxed);
    }

    /// Shows the total of the GPU memory that has gone one way.
    pub fn set_gpu_bytes(&self, path: GpuPath, bytes: usize) {
        self.0.header().gpu_bytes[path as usize].store(bytes as u64, Relaxed);
    }

    /// Counts a lane that became connected.
    pub fn lane_connected(&self) {
        add(&self.0.header().lanes_connected, 1);
    }

    /// Notes that a lane has a connection on this device.
    pub fn device_used(&self, transport: Transport, name: &str) {
        let entry = || [transport as u8 + 1].into_iter().chain(name.bytes());
        let is_free_or_same = |slot: &&[AtomicU8; 32]| {
            let mut bytes = slot.iter().zip(entry().chain([0]));
            slot[0].load(Relaxed) == 0 || bytes.all(|(place, byte)| place.load(Relaxed) == byte)
        };
        if let Some(slot) = self.0.header().devices.iter().find(is_free_or_same) {
            store_bytes(slot, entry());
        }
    }

    /// Counts a lane or an endpoint that failed.
    pub fn error(&self) {
        add(&self.0.header().errors, 1);
    }

    /// Counts a new endpoint. It gets no row until it is used, so that idle ones cost no memory.
    #[inline]
    pub fn endpoint_created(&self) {
        add(&self.0.header().endpoints_created, 1);
    }

    /// Gives the endpoint with this index its row. Call it once.
    pub fn endpoint_used(&self, index: usize, peer: impl fmt::Display) {
        let header = self.0.header();
        let Some(row) = self.0.rows().get(index) else {
            return add(&header.rows_missed, 1);
        };
        header.rows_used.store(
            header.rows_used.load(Relaxed).max(index as u64 + 1),
            Relaxed,
        );

        store_bytes(&row.peer, peer.to_string().bytes());
        row.in_use.store(1, Relaxed);
        self.endpoint_lanes(index, []);
        let idle = Activity {
            state: State::Idle,
            queued_sends: 0,
            awaiting_reply: 0,
            waits_for: None,
        };
        self.endpoint_activity(index, idle);
    }

    /// Shows what a used endpoint is doing.
    #[inline]
    pub fn endpoint_activity(&self, index: usize, activity: Activity) {
        if let Some(row) = self.row(index) {
            row.state.store(activity.state as u8, Relaxed);
            row.waits_for
                .store(activity.waits_for.map_or(0, |wait| wait as u8 + 1), Relaxed);
            row.queued_sends
                .store(capped(activity.queued_sends), Relaxed);
            row.awaiting_reply
                .store(capped(activity.awaiting_reply), Relaxed);
        }
    }

    /// Shows a used endpoint's lanes, as many as its row holds.
    pub fn endpoint_lanes(&self, index: usize, lanes: impl IntoIterator<Item = Lane>) {
        if let Some(row) = self.row(index) {
            let byte =
                |lane: Lane| (lane.transport as u8 + 1) | (CONNECTED * u8::from(lane.connected));
            store_bytes(&row.lanes, lanes.into_iter().map(byte));
        }
    }

    /// Counts an endpoint as gone, and frees its row if it had one.
    pub fn endpoint_destroyed(&self, index: usize) {
        add(&self.0.header().endpoints_destroyed, 1);
        if let Some(row) = self.row(index) {
            row.in_use.store(0, Relaxed);
        }
    }

    /// Leaves the pages past the last used row untouched.
    #[inline]
    fn row(&self, index: usize) -> Option<&Row> {
        let used = self.0.header().rows_used.load(Relaxed);
        self.0.rows().get(index).filter(|_| (index as u64) < used)
    }
}

impl fmt::Debug for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stats").finish_non_exhaustive()
    }
}

/// Not `fetch_add`, whose bus lock would show in the cost of a small send.
#[inline(always)]
fn add(counter: &AtomicU64, amount: usize) {
    counter.store(counter.load(Relaxed).wrapping_add(amount as u64), Relaxed);
}

fn capped(count: usize) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

/// Fills `field`, cutting `bytes` short or padding them with zeros.
#[inline]
fn store_bytes<const N: usize>(field: &[AtomicU8; N], bytes: impl Iterator<Item = u8>) {
    let mut padded = [0; N];
    bytes
        .take(N)
        .enumerate()
        .for_each(|(at, byte)| padded[at] = byte);
    for (place, byte) in field.iter().zip(padded) {
        place.store(byte, Relaxed);
    }
}

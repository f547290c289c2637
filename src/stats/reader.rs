//! Finds blocks and copies them out. Their content is untrusted.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::{fmt, io};

use super::layout::{CONNECTED, FILE_NAME, MAGIC, Row, VERSION};
use super::{Activity, GpuPath, Lane, Protocol, State, Transport, Wait, memory};

/// A count of messages and of their payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub messages: u64,
    pub bytes: u64,
}

impl std::iter::Sum for Traffic {
    fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
        items.fold(Self::default(), |sum, item| Self {
            messages: sum.messages.saturating_add(item.messages),
            bytes: sum.bytes.saturating_add(item.bytes),
        })
    }
}

/// A worker's counters at one moment.
#[derive(Clone, Debug)]
pub struct Worker {
    /// The same in every copy of one worker's block.
    pub id: (u64, u64),
    pub host: String,
    pub pid: u32,
    pub rank: Option<u32>,
    pub name: String,
    pub uid: u64,
    /// Those that its lanes have used.
    pub devices: Vec<Device>,
    /// By transport, then protocol.
    pub sent: [[Traffic; Protocol::ALL.len()]; Transport::ALL.len()],
    pub bytes_received: [u64; Transport::ALL.len()],
    pub bytes_served: u64,
    pub gpu_bytes: [u64; GpuPath::ALL.len()],
    pub endpoints_created: u64,
    pub endpoints_open: u64,
    pub lanes_connected: u64,
    pub errors: u64,
    /// The open endpoints that have been used.
    pub endpoints: Vec<Endpoint>,
    /// Endpoints that were used and found no free row.
    pub endpoints_unlisted: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub transport: Transport,
    pub name: String,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.transport.name(), self.name)
    }
}

/// An endpoint at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub index: usize,
    pub peer: String,
    /// Known if `live` finds that worker too.
    pub peer_pid: Option<u32>,
    pub lanes: Vec<Lane>,
    pub activity: Activity,
}

/// The workers of every process whose descriptors this user may see, in order of process id.
pub fn live() -> io::Result<Vec<Worker>> {
    let mut workers = BTreeMap::new();
    for process in entries(Path::new("/proc"))? {
        let Some(pid) = process
            .file_name()
            .and_then(|name| name.to_str()?.parse().ok())
        else {
            continue;
        };
        // Another user's process refuses, and any process may end meanwhile.
        for descriptor in entries(&process.join("fd")).into_iter().flatten() {
            if fs::read_link(&descriptor).is_ok_and(|target| is_block(&target))
                && let Ok(worker) = read(&descriptor)
                // A forked child holds its parent's blocks too.
                && (worker.pid == pid || !workers.contains_key(&worker.id))
            {
                // In a container, the block's own number is not the one seen from here.
                workers.insert(worker.id, Worker { pid, ..worker });
            }
        }
    }
    let mut workers: Vec<_> = workers.into_values().collect();
    workers.sort_by_key(|worker| worker.pid);
    let pids: BTreeMap<_, _> = workers
        .iter()
        .map(|it| (super::worker_label(it.uid), it.pid))
        .collect();
    for endpoint in workers.iter_mut().flat_map(|worker| &mut worker.endpoints) {
        endpoint.peer_pid = pids.get(&endpoint.peer).copied();
    }
    Ok(workers)
}

/// The workers, alive or not, that left their block in a report directory.
pub fn in_directory(directory: &Path) -> io::Result<Vec<Worker>> {
    // A process that was killed while it made its block has counted nothing.
    Ok(entries(directory)?
        .filter_map(|path| read(&path).ok())
        .collect())
}

fn entries(directory: &Path) -> io::Result<impl Iterator<Item = PathBuf> + use<>> {
    Ok(fs::read_dir(directory)?.flatten().map(|entry| entry.path()))
}

fn is_block(target: &Path) -> bool {
    let name = target.file_name().unwrap_or_default().to_string_lossy();
    name.trim_start_matches("memfd:").starts_with(FILE_NAME)
}

fn read(path: &Path) -> io::Result<Worker> {
    let metadata = fs::metadata(path)?;
    // Opening a pipe of the same name would block.
    if !metadata.is_file() {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let file = File::open(path)?;
    let header = memory::read_header(&file)?;
    let get = |counter: &AtomicU64| counter.load(Relaxed);
    if get(&header.magic) != MAGIC || header.version.load(Relaxed) != VERSION {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let rows = memory::read_rows(&file, get(&header.rows_used) as usize)?;
    let traffic = |[messages, bytes]: [AtomicU64; 2]| Traffic {
        messages: get(&messages),
        bytes: get(&bytes),
    };
    Ok(Worker {
        id: (metadata.dev(), metadata.ino()),
        host: text(&header.host),
        pid: header.pid.load(Relaxed),
        rank: header.rank.load(Relaxed).checked_sub(1),
        devices: header.devices.iter().filter_map(device).collect(),
        name: text(&header.name),
        uid: get(&header.uid),
        sent: header.sent.map(|by_protocol| by_protocol.map(traffic)),
        bytes_received: header.bytes_received.map(AtomicU64::into_inner),
        bytes_served: get(&header.bytes_served),
        gpu_bytes: header.gpu_bytes.map(AtomicU64::into_inner),
        endpoints_created: get(&header.endpoints_created),
        endpoints_open: get(&header.endpoints_created)
            .saturating_sub(get(&header.endpoints_destroyed)),
        lanes_connected: get(&header.lanes_connected),
        errors: get(&header.errors),
        endpoints: rows
            .iter()
            .enumerate()
            .filter_map(|(index, row)| endpoint(index, row))
            .collect(),
        endpoints_unlisted: get(&header.rows_missed),
    })
}

fn device([transport, name @ ..]: &[AtomicU8; 32]) -> Option<Device> {
    let number = transport.load(Relaxed).checked_sub(1)?;
    Some(Device {
        transport: *Transport::ALL.get(usize::from(number))?,
        name: text(name),
    })
}

fn endpoint(index: usize, row: &Row) -> Option<Endpoint> {
    if row.in_use.load(Relaxed) == 0 {
        return None;
    }
    let from_one = |byte: u8| usize::from(byte).wrapping_sub(1);
    let lane = |byte: &AtomicU8| {
        let byte = byte.load(Relaxed);
        let transport = *Transport::ALL.get(from_one(byte & !CONNECTED))?;
        Some(Lane {
            transport,
            connected: byte & CONNECTED != 0,
        })
    };
    Some(Endpoint {
        index,
        peer: text(&row.peer),
        peer_pid: None,
        lanes: row.lanes.iter().filter_map(lane).collect(),
        activity: Activity {
            state: *State::ALL.get(usize::from(row.state.load(Relaxed)))?,
            queued_sends: row.queued_sends.load(Relaxed) as usize,
            awaiting_reply: row.awaiting_reply.load(Relaxed) as usize,
            waits_for: Wait::ALL
                .get(from_one(row.waits_for.load(Relaxed)))
                .copied(),
        },
    })
}

fn text(field: &[AtomicU8]) -> String {
    let bytes = field
        .iter()
        .map(|byte| byte.load(Relaxed))
        .take_while(|&byte| byte != 0);
    String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
}

//! The totals of a job's workers, as a table and as JSON.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use rucx::stats::reader::Worker;
use rucx::stats::{GpuPath, Protocol, Transport};
use serde::{Deserialize, Serialize};

use crate::mpi::Mpi;
use crate::text::{size, table};

/// Of the JSON here and in `top`. It changes when a field goes or changes its meaning.
pub const JSON_VERSION: u32 = 1;

/// An MPI that goes round UCX may still greet its peers through it.
const GREETINGS: u64 = 4096;
/// A job with more processes lists them only in its JSON.
const MAX_LISTED: usize = 32;

/// docs/switching.md describes each field. A new one needs a default, for the files that lack it.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    version: u32,
    library_version: String,
    processes: u64,
    workers: u64,
    bytes_sent: u64,
    messages_sent: u64,
    bytes_received: u64,
    sent: Vec<Sent>,
    endpoints: u64,
    lanes_connected: u64,
    errors: u64,
    #[serde(default)]
    bytes_served: u64,
    /// By the name of each path that was used.
    #[serde(default)]
    gpu_bytes: BTreeMap<String, u64>,
    #[serde(default)]
    by_process: Vec<Process>,
}

#[derive(Serialize, Deserialize)]
struct Sent {
    transport: String,
    protocol: String,
    messages: u64,
    bytes: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Process {
    host: String,
    pid: u32,
    rank: Option<u32>,
    /// Such as `tcp/eth0`.
    devices: Vec<String>,
    bytes_sent: u64,
    bytes_received: u64,
    #[serde(default)]
    bytes_served: u64,
}

/// Counters come from other processes, so they may hold anything.
fn add(total: &mut u64, more: u64) {
    *total = total.saturating_add(more);
}

impl Report {
    fn empty() -> Self {
        Self {
            version: JSON_VERSION,
            library_version: env!("CARGO_PKG_VERSION").into(),
            ..Self::default()
        }
    }

    pub fn of_workers(workers: &[Worker]) -> Self {
        let mut report = Self::empty();
        let mut processes = BTreeMap::<_, Process>::new();
        for worker in workers {
            let process = processes.entry((&worker.host, worker.pid)).or_default();
            (process.host, process.pid) = (worker.host.clone(), worker.pid);
            process.rank = worker.rank;
            process
                .devices
                .extend(worker.devices.iter().map(ToString::to_string));
            process.devices.sort();
            process.devices.dedup();
            for transport in Transport::ALL {
                for protocol in Protocol::ALL {
                    let traffic = worker.sent[transport as usize][protocol as usize];
                    add(&mut process.bytes_sent, traffic.bytes);
                    add(&mut report.bytes_sent, traffic.bytes);
                    add(&mut report.messages_sent, traffic.messages);
                    report.add_row(Sent {
                        transport: transport.name().into(),
                        protocol: protocol.name().into(),
                        messages: traffic.messages,
                        bytes: traffic.bytes,
                    });
                }
                let received = worker.bytes_received[transport as usize];
                add(&mut process.bytes_received, received);
                add(&mut report.bytes_received, received);
            }
            add(&mut process.bytes_served, worker.bytes_served);
            add(&mut report.bytes_served, worker.bytes_served);
            for (path, bytes) in GpuPath::ALL.into_iter().zip(worker.gpu_bytes) {
                report.add_gpu_bytes(path.name().into(), bytes);
            }
            add(&mut report.endpoints, worker.endpoints_created);
            add(&mut report.lanes_connected, worker.lanes_connected);
            add(&mut report.errors, worker.errors);
        }
        report.sent.retain(|it| it.messages > 0 || it.bytes > 0);
        (report.workers, report.processes) = (workers.len() as u64, processes.len() as u64);
        report.list(processes.into_values());
        report
    }

    /// The sum of the reports in JSON files.
    pub fn of_files<'a>(paths: impl Iterator<Item = &'a Path>) -> Result<Self> {
        let mut sum = Self::empty();
        for path in paths {
            let it = Self::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            add(&mut sum.processes, it.processes);
            add(&mut sum.workers, it.workers);
            add(&mut sum.bytes_sent, it.bytes_sent);
            add(&mut sum.messages_sent, it.messages_sent);
            add(&mut sum.bytes_received, it.bytes_received);
            add(&mut sum.bytes_served, it.bytes_served);
            for (path, bytes) in it.gpu_bytes {
                sum.add_gpu_bytes(path, bytes);
            }
            add(&mut sum.endpoints, it.endpoints);
            add(&mut sum.lanes_connected, it.lanes_connected);
            add(&mut sum.errors, it.errors);
            it.sent.into_iter().for_each(|row| sum.add_row(row));
            sum.list(it.by_process);
        }
        Ok(sum)
    }

    fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path)?;
        ensure!(
            !text.is_empty(),
            "it is empty, so its `rucx run` is still running or was killed"
        );
        let json: serde_json::Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        ensure!(
            json["version"] == JSON_VERSION,
            "it is not a report of version {JSON_VERSION}"
        );
        Ok(serde_json::from_value(json)?)
    }

    fn add_row(&mut self, row: Sent) {
        let is_same = |it: &&mut Sent| it.transport == row.transport && it.protocol == row.protocol;
        match self.sent.iter_mut().find(is_same) {
            Some(known) => {
                add(&mut known.messages, row.messages);
                add(&mut known.bytes, row.bytes);
            }
            None => self.sent.push(row),
        }
    }

    fn add_gpu_bytes(&mut self, path: String, bytes: u64) {
        if bytes > 0 {
            add(self.gpu_bytes.entry(path).or_default(), bytes);
        }
    }

    fn list(&mut self, processes: impl IntoIterator<Item = Process>) {
        self.by_process.extend(processes);
        self.by_process.sort_by_key(|it| it.rank);
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("it holds only text and numbers")
    }

    /// What to do if the job went round the library; empty if it did not. `mpi` launched the job.
    pub fn advice(&self, mpi: Option<Mpi>) -> String {
        let finding = if self.workers == 0 {
            "nothing went through the library: no process on this host made a UCP worker"
        } else if self.messages_sent == 0 && self.bytes_received == 0 {
            "nothing went through the library"
        } else if (self.bytes_sent.max(self.bytes_received)).max(self.bytes_served) < GREETINGS
            && mpi.is_some()
        {
            "next to nothing went through the library"
        } else {
            return String::new();
        };
        let suspects = Mpi::ALL
            .into_iter()
            .filter(|&it| mpi.is_none_or(|known| known == it));
        let flags: String = suspects.map(|it| format!("  {}\n", it.advice())).collect();
        format!("rucx: {finding}\n{flags}")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = |count: u64| size(count as f64);
        let sent = bytes(self.bytes_sent);
        writeln!(f, "rucx: sent {sent} in {} messages", self.messages_sent)?;
        if !self.sent.is_empty() {
            let rows = self.sent.iter().map(|it| {
                let (transport, protocol) = (it.transport.clone(), it.protocol.clone());
                [
                    transport,
                    protocol,
                    it.messages.to_string(),
                    bytes(it.bytes),
                ]
            });
            let headings = ["TRANSPORT", "PROTOCOL", ">MESSAGES", ">BYTES"];
            f.write_str(&table(headings, rows))?;
        }
        if !self.gpu_bytes.is_empty() {
            let rows = self.gpu_bytes.iter();
            let rows = rows.map(|(path, &count)| [path.clone(), bytes(count)]);
            f.write_str(&table(["GPU PATH", ">BYTES"], rows))?;
        }
        if !self.by_process.is_empty() {
            let rows = self.by_process.iter().take(MAX_LISTED).map(|it| {
                [
                    it.rank.map_or("-".into(), |rank| rank.to_string()),
                    it.host.clone(),
                    it.pid.to_string(),
                    bytes(it.bytes_sent),
                    bytes(it.bytes_received),
                    bytes(it.bytes_served),
                    it.devices.join(" "),
                ]
            });
            let headings = [
                ">RANK",
                "HOST",
                ">PID",
                ">SENT",
                ">RECEIVED",
                ">SERVED",
                "DEVICES",
            ];
            f.write_str(&table(headings, rows))?;
        }
        if let unlisted @ 1.. = self.by_process.len().saturating_sub(MAX_LISTED) {
            writeln!(f, "  and {unlisted} more, which the JSON lists")?;
        }
        writeln!(
            f,
            "  processes {}, workers {}, endpoints {}, lanes connected {}, errors {}",
            self.processes, self.workers, self.endpoints, self.lanes_connected, self.errors,
        )
    }
}

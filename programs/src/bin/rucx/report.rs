//! The totals of a job's workers.

use std::collections::BTreeSet;
use std::fmt;

use rucx::stats::reader::{Traffic, Worker};
use rucx::stats::{Protocol, Transport};
use serde_json::{Value, json};

use crate::mpi::Mpi;
use crate::text::{size, table};

/// Of the JSON here and in `top`. It changes when a field goes or changes its meaning.
pub const JSON_VERSION: u32 = 1;

/// An MPI that goes round UCX may still greet its peers through it.
const GREETINGS: u64 = 4096;

pub struct Report {
    pub workers: Vec<Worker>,
    /// The MPI that launched the job, if known.
    pub mpi: Option<Mpi>,
}

impl Report {
    fn sum(&self, counter: impl Fn(&Worker) -> u64) -> u64 {
        self.workers
            .iter()
            .map(counter)
            .fold(0, u64::saturating_add)
    }

    fn processes(&self) -> usize {
        self.workers
            .iter()
            .map(|worker| worker.pid)
            .collect::<BTreeSet<_>>()
            .len()
    }

    /// Each transport and protocol that carried anything.
    fn traffic(&self) -> impl Iterator<Item = (Transport, Protocol, Traffic)> {
        let pairs = Transport::ALL
            .into_iter()
            .flat_map(|t| Protocol::ALL.map(|p| (t, p)));
        let sum = |(t, p)| {
            (
                t,
                p,
                self.workers
                    .iter()
                    .map(|w| w.sent[t as usize][p as usize])
                    .sum(),
            )
        };
        pairs
            .map(sum)
            .filter(|(.., traffic): &(_, _, Traffic)| *traffic != Traffic::default())
    }

    fn total(&self) -> Traffic {
        self.traffic().map(|(.., traffic)| traffic).sum()
    }

    pub fn to_json(&self) -> Value {
        let sent = self.traffic().map(|(transport, protocol, traffic)| {
            json!({
                "transport": transport.name(),
                "protocol": protocol.name(),
                "messages": traffic.messages,
                "bytes": traffic.bytes,
            })
        });
        json!({
            "version": JSON_VERSION,
            "library_version": env!("CARGO_PKG_VERSION"),
            "processes": self.processes(),
            "workers": self.workers.len(),
            "bytes_sent": self.total().bytes,
            "messages_sent": self.total().messages,
            "bytes_received": self.sum(|w| w.bytes_received.into_iter().fold(0, u64::saturating_add)),
            "sent": sent.collect::<Vec<_>>(),
            "endpoints": self.sum(|w| w.endpoints_created),
            "lanes_connected": self.sum(|w| w.lanes_connected),
            "errors": self.sum(|w| w.errors),
        })
    }

    /// What to do if the job went round the library; empty if it did not.
    pub fn advice(&self) -> String {
        let total = self.total();
        let finding = if self.workers.is_empty() {
            "nothing went through the library: no process on this host made a UCP worker"
        } else if total.messages == 0 {
            "nothing went through the library"
        } else if total.bytes < GREETINGS && self.mpi.is_some() {
            "next to nothing went through the library"
        } else {
            return String::new();
        };
        let suspects = Mpi::ALL
            .into_iter()
            .filter(|&mpi| self.mpi.is_none_or(|known| known == mpi));
        let flags: String = suspects
            .map(|mpi| format!("  {}\n", mpi.advice()))
            .collect();
        format!("rucx: {finding}\n{flags}")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.total();
        writeln!(
            f,
            "rucx: sent {} in {} messages",
            size(total.bytes as f64),
            total.messages
        )?;
        if total.messages > 0 {
            let rows = self
                .traffic()
                .map(|(transport, protocol, Traffic { messages, bytes })| {
                    [
                        transport.name().into(),
                        protocol.name().into(),
                        messages.to_string(),
                        size(bytes as f64),
                    ]
                });
            f.write_str(&table(
                ["TRANSPORT", "PROTOCOL", ">MESSAGES", ">BYTES"],
                rows,
            ))?;
        }
        writeln!(
            f,
            "  processes {}, workers {}, endpoints {}, lanes connected {}, errors {}",
            self.processes(),
            self.workers.len(),
            self.sum(|w| w.endpoints_created),
            self.sum(|w| w.lanes_connected),
            self.sum(|w| w.errors),
        )
    }
}

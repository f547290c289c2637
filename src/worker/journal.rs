//! Tells the user, once, what serves each kind of peer: in the log at `info`, and for `UCX_PROTO_INFO`.

use std::fmt::Write;
use std::sync::Arc;

use super::Worker;
use crate::endpoint::PeerId;
use crate::logging::Escaped;
use crate::sys::fork::PerProcess;
use crate::sys::log_output::write_stdout;
use crate::sys::span::Src;
use crate::sys::sync::Mutex;
use crate::transport::{Address, Conn, Haste, Kind, Network};

type Route = (&'static str, Kind, Arc<str>);

/// Those that this process has spoken of.
static TOLD: PerProcess<Mutex<Vec<Route>>> = PerProcess::new();

/// How the data of a rendezvous goes, and how puts and gets do.
fn ways(kind: Kind) -> [&'static str; 2] {
    match kind {
        Kind::Loopback => ["the receiver copies it", "one copy"],
        Kind::Shm => [
            "the receiver copies it, by a mapping, cross-memory attach or a bounce buffer; else through the ring",
            "one copy, by a mapping or cross-memory attach; else served by the target",
        ],
        Kind::Tcp => [
            "sent when it is received; a long one over every link",
            "served by the target; a long one over every link",
        ],
        Kind::Verbs => [
            "RDMA read; a long one over every rail",
            "RDMA write and read; else served by the target",
        ],
    }
}

impl<N: Network> Worker<N> {
    /// A peer's lane has been given this connection.
    pub(super) fn tell_of_route(&self, id: PeerId, conn: &Conn) {
        if !(self.limits.prints_protocols || log::log_enabled!(log::Level::Info)) {
            return;
        }
        let (identity, own) = (&self.peers[id].identity, self.net.address());
        let whom = match Address::unpack(&identity.address) {
            _ if identity.uid == own.uid => "a worker itself",
            Ok(address) if address.host == own.host => "peers on this host",
            Ok(_) => "peers on other hosts",
            Err(_) => "peers that met through a listener",
        };
        let route = (whom, conn.kind(), conn.device());
        let mut told = TOLD.get().lock();
        if told.contains(&route) {
            return;
        }
        told.push(route);
        drop(told);
        let device = conn.device();
        let line = format!("{}/{} serves {whom}", conn.kind().name(), Escaped(&device));
        log::info!("{line}");
        if self.limits.prints_protocols {
            _ = write_stdout(self.protocol_table(&line, conn).as_bytes());
        }
    }

    fn protocol_table(&self, title: &str, conn: &Conn) -> String {
        let mut table = format!("rucx, process {}: {title}\n", std::process::id());
        let mut row = |what: &str, sizes: String, way: &str| {
            _ = writeln!(table, "  {what:<17} {sizes:>13}  {way}");
        };
        let [rendezvous, one_sided] = ways(conn.kind());
        for (what, haste) in [
            ("message", Haste::Posted),
            ("blocking tag send", Haste::Blocking),
        ] {
            let first =
                first_where(|len| self.limits.should_offer(conn, len, 0, Src::EMPTY, haste));
            match first {
                Some(0) => {}
                Some(len) => row(what, format!("0..{}", len - 1), "eager: copied"),
                None => row(what, "0..inf".into(), "eager: copied"),
            }
            if let Some(len) = first {
                row(
                    what,
                    format!("{len}..inf"),
                    &format!("rendezvous: {rendezvous}"),
                );
            }
        }
        row("put, get", "0..inf".into(), one_sided);
        if conn.kind() == Kind::Shm && self.limits.offered[0].is_none() {
            table += "  Rendezvous begins sooner for memory from UCP_MEM_MAP_ALLOCATE, and where \
                      cross-memory attach measures faster than the ring.\n";
        }
        table
    }
}

/// The least length that passes a test which all greater ones pass too.
fn first_where(passes: impl Fn(usize) -> bool) -> Option<usize> {
    let (mut low, mut high) = (0, Some(1 << 48).filter(|&it| passes(it))?);
    while low < high {
        match (low + high) / 2 {
            middle if passes(middle) => high = middle,
            middle => low = middle + 1,
        }
    }
    Some(low)
}

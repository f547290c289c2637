//! Counters that a worker keeps where `rucx top` and `rucx run --report` can read them.
//!
//! Each worker maps one block of a file that only its user can open. Readers open that file and
//! need nothing of the process, which may be stuck, stopped or, for a report, dead. A block has one
//! writer at a time, so an update is a plain load and store; a reader may catch a row half changed.

mod layout;
mod memory;
pub mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use writer::{Stats, rank};

/// Names a directory in which each worker leaves its block for `rucx run --report`.
pub const REPORT_DIR_VARIABLE: &str = "RUCX_REPORT_DIR";

/// How an endpoint's row names a peer worker.
pub fn worker_label(uid: u64) -> String {
    format!("worker {uid:016x}")
}

/// An enum whose numbers, counted from zero, are part of the block's layout.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$each:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[repr(u8)]
        pub enum $name {
            $($(#[$each])* $variant,)*
        }

        impl $name {
            /// Every value, at the index of its number.
            pub const ALL: [Self; [$($text),*].len()] = [$(Self::$variant),*];

            /// What the user sees.
            pub fn name(self) -> &'static str {
                [$($text),*][self as usize]
            }
        }
    };
}

named! {
    /// What carried the bytes. Mapped memory and cross-memory attach count as `Shm`.
    Transport {
        Loopback = "self",
        Shm = "shm",
        Tcp = "tcp",
        Verbs = "rc_verbs",
    }
}

named! {
    /// What the bytes were. A message counts once: under `Rendezvous` if it went so.
    Protocol {
        Tag = "tag",
        Am = "am",
        Stream = "stream",
        Rendezvous = "rendezvous",
        Put = "put",
        Get = "get",
        Atomic = "atomic",
    }
}

named! {
    /// How GPU memory was moved: through host memory, through a mapping of a peer's, or by a NIC.
    GpuPath {
        Staged = "staged",
        Ipc = "ipc",
        Rdma = "rdma",
    }
}

named! {
    /// Where an endpoint is in its life.
    State {
        Idle = "idle",
        Connecting = "connecting",
        Open = "open",
        Closing = "closing",
        Failed = "failed",
    }
}

named! {
    /// What holds up an endpoint's pending flush or close.
    Wait {
        Lane = "a lane to connect",
        Queue = "the send queue to drain",
        Acknowledgement = "the peer's acknowledgement",
        Rendezvous = "the peer to receive a rendezvous",
    }
}

/// One lane of an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane {
    pub transport: Transport,
    pub connected: bool,
}

/// What an endpoint is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Activity {
    pub state: State,
    pub queued_sends: usize,
    pub awaiting_reply: usize,
    /// For the close if the state is `Closing`, and otherwise for a flush.
    pub waits_for: Option<Wait>,
}

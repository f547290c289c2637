//! Ways to move frames between two workers.
//!
//! Every transport offers the same thing: a [`Conn`], which carries reliable, ordered [`Frames`] in
//! both directions, with optional direct access to the peer's memory. Nothing here knows of
//! messages or requests. A [`Host`] gathers a worker's transports behind [`Network`], the one
//! interface through which a worker meets the outside, and which the simulator replaces.

pub mod address;
mod capabilities;
#[cfg(test)]
mod conformance;
mod connection;
pub mod devices;
pub mod frame;
mod host;
pub mod lookout;
mod loopback;
mod pacing;
mod path;
pub mod reactor;
pub mod sealed;
pub mod shm;
mod stream;
pub mod tcp;
mod trials;
pub mod verbs;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use address::{Address, Port};
pub use capabilities::Capabilities;
pub use connection::{
    Access, Conn, Connection, Exposure, Frames, Haste, MAX_BATCH, Operation, Outcome, Step, Target,
    Unreadable,
};
pub use devices::Devices;
pub use host::Host;
pub use path::{Path, has_spare};
pub use stream::{Framed, Stream};

use crate::error::{Error, Result};
/// Which transport. The order is that of preference, but for verbs, which comes before TCP.
pub use crate::stats::Transport as Kind;
use crate::sys::fd::Fd;

/// The owner's name for a connection or a listener, returned in notices.
pub type Token = u64;

/// What polling found. Tokens may be stale, and a connection may turn out to have nothing to do.
pub enum Notice {
    /// The connection may have input, room after a short write, a finished operation, or an error.
    /// Input that is left unread need not be announced again.
    Ready(Token),
    /// A peer connected, to the worker itself or to the listener with this token.
    Accepted(Conn, Option<Token>),
    /// The delay given to `Network::alarm` has passed.
    Alarm,
}

/// All that a worker needs of the world. No method blocks or waits for a peer.
pub trait Network {
    /// This worker's address, with every port.
    fn address(&self) -> &Address;

    /// The ways to reach `peer`, best first.
    fn paths(&self, peer: &Address) -> Vec<Path>;

    /// Whether a path like this one has lately led nowhere while another reached the same peer.
    fn is_suspect(&self, _path: &Path) -> bool {
        false
    }

    /// `winner` has reached a peer that `losers`, which were tried first, have not.
    fn note_race(&mut self, _winner: &Path, _losers: &[Path]) {}

    /// Starts connecting. Notices for the connection carry `token`.
    fn dial(&mut self, path: &Path, token: Token) -> Result<Conn>;

    /// Starts connecting to a listener.
    fn dial_listener(
        &mut self,
        to: SocketAddr,
        from: Option<SocketAddr>,
        token: Token,
    ) -> Result<Conn>;

    /// Accepts connections on a socket address, and returns it with its port filled in.
    fn listen(&mut self, address: SocketAddr, token: Token) -> Result<SocketAddr>;

    fn stop_listening(&mut self, token: Token);

    /// Takes over a socket that another worker accepted.
    fn adopt(&mut self, _socket: Arc<Fd>, _peer: SocketAddr) -> Result<Conn> {
        Err(Error::Unsupported)
    }

    /// Appends notices. Sources that are costly to ask may be left for a later call.
    fn poll(&mut self, notices: &mut Vec<Notice>);

    /// Appends notices from every source.
    fn poll_all(&mut self, notices: &mut Vec<Notice>);

    /// Time since an arbitrary moment.
    fn now(&self) -> Duration;

    /// Has this worker's transfers use a registration of the program's. `None` if no device has it.
    fn lend(&self, _pins: &verbs::Pins) -> Option<verbs::Loan> {
        None
    }

    /// The worker has written to a peer's memory, so it is not idle.
    fn note_traffic(&mut self) {}

    /// Asks for a `Notice::Alarm` after `delay`, unless an earlier one is set.
    fn alarm(&mut self, delay: Duration);

    /// An unguessable number that is not zero.
    fn nonce(&mut self) -> u64;
}

/// One transport's state in one worker, as `Host` drives it.
pub trait Transport {
    /// What peers need in order to dial this worker, most useful first.
    fn ports(&self) -> Vec<Port>;

    /// Appends the ways from `own` to `peer`, best first.
    fn paths(&self, own: &Address, peer: &Address, paths: &mut Vec<Path>);

    /// Starts connecting. An error means that nothing has reached the peer.
    fn dial(&mut self, path: &Path, token: Token) -> Result<Conn>;

    /// Looks for work without a system call. Runs on every progress call.
    fn poll(&mut self, _notices: &mut Vec<Notice>) {}

    /// A descriptor that was added to the reactor under `id` is ready.
    fn on_ready(&mut self, _id: u32, _events: reactor::Events, _notices: &mut Vec<Notice>) {}

    /// Some alarm of the reactor rang. Alarms are shared: one that is still needed must be set again.
    fn on_alarm(&mut self, _now: Duration, _notices: &mut Vec<Notice>) {}

    /// Makes whatever happens from now on wake the reactor. A last `poll` follows.
    fn arm(&mut self) {}
}

//! Ways to reach a peer, and which of them are independent.

use std::net::IpAddr;
use std::sync::Arc;

use super::tcp::Target;
use super::verbs::are_twins;
use super::{Kind, Port};
use crate::sys::interfaces::is_scoped;

/// One way to reach a peer: a device here and a port there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    /// The local device's name, such as `eth0`, `mlx5_0:1` or `memory`.
    pub device: Arc<str>,
    /// The transport's own number for the local end.
    pub local: usize,
    pub remote: Port,
    /// Mbit/s.
    pub bandwidth: u32,
}

impl Path {
    pub fn kind(&self) -> Kind {
        self.remote.kind
    }

    /// Whether a cable or a device can fail on this path while the peer lives.
    pub fn can_break(&self) -> bool {
        !self.kind().capabilities().is_memory
    }

    /// The address that a socket dials.
    pub fn remote_ip(&self) -> Option<IpAddr> {
        Target::of(self).map(|it| it.address.ip())
    }

    /// Whether the two would make two rails: each has a device of its own at both ends, or they
    /// share ports that one queue pair cannot fill.
    pub fn is_apart_from(&self, other: &Self) -> bool {
        are_twins(self, other)
            || self.device != other.device
                && !self.shares_remote_device(other)
                && self.is_last_resort() == other.is_last_resort()
    }

    fn shares_remote_device(&self, other: &Self) -> bool {
        match (Target::of(self), Target::of(other)) {
            (Some(one), Some(other)) => one.interface == other.interface,
            _ => self.remote == other.remote,
        }
    }

    /// Every interface has a link-local IPv6 address, whether or not it leads to other hosts.
    fn is_last_resort(&self) -> bool {
        self.remote_ip().is_some_and(is_scoped)
    }
}

/// Whether one of `paths`, which are best first, may outlive another. Two addresses of one
/// interface fail together.
pub fn has_spare(paths: &[Path]) -> bool {
    let is_spare = |best: &Path, it: &Path| match it.remote_ip() {
        Some(_) => !it.shares_remote_device(best) && it.is_last_resort() == best.is_last_resort(),
        None => !are_twins(best, it),
    };
    matches!(paths, [best, others @ ..] if others.iter().any(|it| is_spare(best, it)))
}

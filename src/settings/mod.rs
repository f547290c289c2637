//! `UCX_*` settings: what they are (`table`), where they come from (`sources`) and what the core
//! reads ([`Settings`]).

mod config;
mod devices;
mod inert;
pub(crate) mod loose;
pub mod parse;
mod print;
pub(crate) mod sources;
mod table;
#[cfg(test)]
mod tests;
mod transports;

use std::ops::RangeInclusive;
use std::time::Duration;

pub use config::{Config, Problem};
pub use devices::DeviceFilter;
pub use print::{PrintStyle, reference};
pub use transports::Transports;

use crate::logging::Level;

/// The value of every setting that has an effect. `table` describes each and gives its default.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub transports: Transports,
    /// The words of `UCX_TLS` that ask for a transport.
    pub named_transports: Vec<String>,
    pub net_devices: DeviceFilter,
    /// Between processes of one host.
    pub rndv_thresh_intra: Threshold,
    /// Between hosts.
    pub rndv_thresh_inter: Threshold,
    /// At least 1.
    pub max_rndv_rails: usize,
    /// `Auto` is three quarters of [`usable`](crate::sys::memory_limit::usable).
    pub max_unexpected_size: Threshold,
    /// `None` turns keepalive off. Never zero.
    pub keepalive_interval: Option<Duration>,
    pub max_worker_name: usize,
    pub tcp: TcpSettings,
    pub ib: IbSettings,
    pub log_level: Level,
    pub log_file: String,
    pub warn_unused_env_vars: bool,
    pub warn_invalid_config: bool,
    pub proto_info: bool,
}

/// A size at which behaviour changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threshold {
    /// The library chooses.
    Auto,
    /// `usize::MAX` means never.
    Bytes(usize),
}

/// Settings of the TCP transport. `None` leaves the choice to the kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TcpSettings {
    pub port_range: Option<RangeInclusive<u16>>,
    pub prefer_ipv6: bool,
    pub sndbuf: Option<usize>,
    pub rcvbuf: Option<usize>,
}

/// Settings of the verbs transport. `None` leaves the choice to the transport.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IbSettings {
    /// Whether `UCX_TLS` allows reliable queue pairs, and datagrams.
    pub reliable: bool,
    pub datagrams: bool,
    /// A worker's budget of reliable queue pairs on one port.
    pub max_pairs: Option<usize>,
    pub gid_index: Option<u8>,
    pub traffic_class: Option<u8>,
    /// At most 15.
    pub sl: Option<u8>,
    /// `Duration::MAX` means no limit.
    pub timeout: Duration,
    /// At most 7.
    pub retry_count: u8,
    pub rnr_timeout: Duration,
    /// At most 7, which the device takes as no limit.
    pub rnr_retry_count: u8,
    pub pkey: Option<u16>,
    /// A place in the partition table, as NCCL names a partition. It has no `UCX_` setting.
    pub pkey_index: Option<u16>,
    pub rcache: bool,
    pub gpu_direct: bool,
    pub relaxed_ordering: Option<bool>,
    /// Queue pairs that a large transfer uses on one port. At least 1.
    pub paths: Option<usize>,
    /// Whether the device does 64-bit atomics on this context's memory.
    pub device_atomics: Option<bool>,
}

impl Default for Settings {
    fn default() -> Self {
        // Placeholders: the table alone holds the defaults.
        let mut settings = Self {
            transports: Transports::NONE,
            named_transports: Vec::new(),
            net_devices: DeviceFilter::default(),
            rndv_thresh_intra: Threshold::Auto,
            rndv_thresh_inter: Threshold::Auto,
            max_rndv_rails: 0,
            max_unexpected_size: Threshold::Auto,
            keepalive_interval: None,
            max_worker_name: 0,
            tcp: TcpSettings {
                port_range: None,
                prefer_ipv6: false,
                sndbuf: None,
                rcvbuf: None,
            },
            ib: IbSettings {
                reliable: false,
                datagrams: false,
                max_pairs: None,
                gid_index: None,
                traffic_class: None,
                sl: None,
                timeout: Duration::ZERO,
                retry_count: 0,
                rnr_timeout: Duration::ZERO,
                rnr_retry_count: 0,
                pkey: None,
                pkey_index: None,
                rcache: false,
                gpu_direct: true,
                relaxed_ordering: None,
                paths: None,
                device_atomics: None,
            },
            log_level: Level::Fatal,
            log_file: String::new(),
            warn_unused_env_vars: false,
            warn_invalid_config: false,
            proto_info: false,
        };
        for setting in table::TABLE {
            (setting.apply)(&mut settings, setting.default).expect("a default is a valid value");
        }
        settings
    }
}

impl Default for TcpSettings {
    fn default() -> Self {
        Settings::default().tcp
    }
}

impl Default for IbSettings {
    fn default() -> Self {
        Settings::default().ib
    }
}

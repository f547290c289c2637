//! Every setting that has an effect. Defaults, parsing, messages, printing and
//! `docs/settings.md` all come from here; `inert` names the rest of UCX's settings.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::loose::Syntax;
use super::parse::{auto_or, boolean, integer, is, list, memory, time};
use super::{DeviceFilter, Settings, Threshold, Transports};
use crate::logging::Level;

pub struct Setting {
    /// Its name without `UCX_`, then its other spellings. Where one source gives several, the
    /// last listed wins, so the more specific come later.
    pub names: &'static [&'static str],
    pub default: &'static str,
    pub help: &'static str,
    pub accepts: &'static str,
    pub syntax: Syntax,
    /// Stores a value, or changes nothing and returns `None`.
    pub apply: fn(&mut Settings, &str) -> Option<()>,
}

impl Setting {
    /// As `apply`, with the words that every setting takes: nothing or `auto` for the default, and
    /// `-1` for `inf`. Where there is no infinite value, `inf` leaves the choice to the library.
    pub fn store(&self, settings: &mut Settings, text: &str) -> Option<()> {
        let meanings: &[&str] = match text.to_ascii_lowercase().as_str() {
            "" | "auto" => &[text, self.default],
            "-1" | "inf" if self.default == "auto" => &["inf", "auto"],
            "-1" => &[text, "inf"],
            _ => &[text],
        };
        meanings.iter().find_map(|it| (self.apply)(settings, it))
    }
}

/// The setting that has this spelling.
pub fn find(name: &str) -> Option<&'static Setting> {
    TABLE.iter().find(|setting| setting.names.contains(&name))
}

pub const SIZE: &str = "a size such as 8192, 64k or 2MB, inf, or auto";
const TIME: &str = "a time such as 500us, 20ms or 2s, or inf";
const RETRIES: &str = "a whole number; above 7 counts as 7";
const BYTE: &str = "0 to 255, or auto";

pub static TABLE: &[Setting] = &[
    Setting {
        names: &["TLS"],
        default: "all",
        help: "The transports to use.",
        accepts: "all, or a list of self, shm (posix, sysv, cma), tcp, ib (rc, ud) and \
                  UCX's other transport names; a leading ^ excludes the list",
        syntax: Syntax::Transports,
        apply: |s, v| {
            Transports::parse(v).map(|v| {
                (
                    s.transports,
                    s.named_transports,
                    [s.ib.reliable, s.ib.datagrams],
                ) = v
            })
        },
    },
    Setting {
        names: &["NET_DEVICES"],
        default: "all",
        help: "The network interfaces and RDMA ports to use.",
        accepts: "all, or a list such as eth0,mlx5_0:1,mlx5_[2-3]; a leading ^ excludes the list",
        syntax: Syntax::Exact,
        apply: |s, v| {
            s.net_devices = DeviceFilter::parse(v);
            Some(())
        },
    },
    Setting {
        names: &["RNDV_THRESH"],
        default: "intra:auto,inter:auto",
        help: "The message size from which data waits for the receiver and moves by rendezvous.",
        accepts: "a size such as 8192, 64k or 2MB, inf, or auto; intra:SIZE,inter:SIZE sets it \
                  within a host and between hosts",
        syntax: Syntax::Sizes,
        apply: |s, v| thresholds(v).map(|v| (s.rndv_thresh_intra, s.rndv_thresh_inter) = v),
    },
    Setting {
        names: &["MAX_RNDV_RAILS", "MAX_RNDV_LANES"],
        default: "2",
        help: "The most lanes that one large transfer is striped over.",
        accepts: "a whole number; 0 counts as 1",
        syntax: Syntax::Number,
        apply: |s, v| count(v).map(|v| s.max_rndv_rails = v.max(1)),
    },
    Setting {
        names: &["MAX_UNEXPECTED_SIZE"],
        default: "auto",
        help: "The most memory that a worker's unreceived messages and stream bytes may take. \
               `auto` is three quarters of what the process may use: the least of its cgroup's \
               limit, RLIMIT_AS and the machine's memory.",
        accepts: SIZE,
        syntax: Syntax::Exact,
        apply: |s, v| threshold(v).map(|v| s.max_unexpected_size = v),
    },
    Setting {
        names: &["KEEPALIVE_INTERVAL"],
        default: "20s",
        help: "How often a silent peer is checked for life.",
        accepts: "a time above zero such as 500ms or 20s, or inf for never",
        syntax: Syntax::Time,
        apply: |s, v| {
            let interval = time(v).filter(|v| !v.is_zero())?;
            s.keepalive_interval = (interval != Duration::MAX).then_some(interval);
            Some(())
        },
    },
    Setting {
        names: &["MAX_WORKER_ADDRESS_NAME", "MAX_WORKER_NAME"],
        default: "32",
        help: "The longest worker name, in bytes.",
        accepts: "a whole number",
        syntax: Syntax::Number,
        apply: |s, v| count(v).map(|v| s.max_worker_name = v),
    },
    Setting {
        names: &["TCP_PORT_RANGE"],
        default: "0",
        help: "The ports that a worker may listen on.",
        accepts: "a port, a range such as 6000-6100, or 0 for any",
        syntax: Syntax::Range,
        apply: |s, v| ports(v).map(|v| s.tcp.port_range = (*v.end() > 0).then_some(v)),
    },
    Setting {
        names: &["TCP_AF_PRIO"],
        default: "inet,inet6",
        help: "The family that is tried first where a peer has both.",
        accepts: "a list of inet and inet6",
        syntax: Syntax::Families,
        apply: |s, v| {
            let first = list(v).next()?;
            let known = list(v).all(|family| is(family, "inet") || is(family, "inet6"));
            known.then(|| s.tcp.prefer_ipv6 = is(first, "inet6"))
        },
    },
    Setting {
        names: &["TCP_SNDBUF"],
        default: "auto",
        help: "The send buffer of each socket.",
        accepts: SIZE,
        syntax: Syntax::Size,
        apply: |s, v| auto_or(v, memory).map(|v| s.tcp.sndbuf = v),
    },
    Setting {
        names: &["TCP_RCVBUF"],
        default: "auto",
        help: "The receive buffer of each socket.",
        accepts: SIZE,
        syntax: Syntax::Size,
        apply: |s, v| auto_or(v, memory).map(|v| s.tcp.rcvbuf = v),
    },
    Setting {
        names: &["IB_GID_INDEX"],
        default: "auto",
        help: "The entry of the port's GID table to use.",
        accepts: BYTE,
        syntax: Syntax::Number,
        apply: |s, v| auto_or(v, integer).map(|v| s.ib.gid_index = v),
    },
    Setting {
        names: &[
            "IB_TRAFFIC_CLASS",
            "RC_MLX5_TRAFFIC_CLASS",
            "RC_TRAFFIC_CLASS",
            "RC_VERBS_TRAFFIC_CLASS",
        ],
        default: "auto",
        help: "The traffic class of routed packets; on RoCE, four times the DSCP.",
        accepts: BYTE,
        syntax: Syntax::Number,
        apply: |s, v| auto_or(v, integer).map(|v| s.ib.traffic_class = v),
    },
    Setting {
        names: &["IB_SL", "RC_MLX5_SL", "RC_SL", "RC_VERBS_SL"],
        default: "auto",
        help: "The service level.",
        accepts: "0 to 15, or auto",
        syntax: Syntax::Number,
        apply: |s, v| auto_or(v, |v| integer(v).filter(|&v| v < 16)).map(|v| s.ib.sl = v),
    },
    Setting {
        names: &["IB_PKEY", "RC_MLX5_PKEY", "RC_PKEY", "RC_VERBS_PKEY"],
        default: "auto",
        help: "The partition key.",
        accepts: "a 16-bit number such as 0x7fff, or auto",
        syntax: Syntax::Exact,
        apply: |s, v| auto_or(v, integer).map(|v| s.ib.pkey = v),
    },
    Setting {
        names: &["IB_GPU_DIRECT_RDMA"],
        default: "try",
        help: "Whether RDMA devices read and write GPU memory themselves, where they can.",
        accepts: "y, n or try",
        syntax: Syntax::Exact,
        apply: |s, v| if_possible(v).map(|v| s.ib.gpu_direct = v),
    },
    Setting {
        names: &["IB_PCI_RELAXED_ORDERING"],
        default: "auto",
        help: "Whether a device's writes to memory may pass each other, where no peer can tell. \
               `auto` is yes on AMD processors.",
        accepts: "y, n, try or auto",
        syntax: Syntax::Exact,
        apply: |s, v| auto_or(v, if_possible).map(|v| s.ib.relaxed_ordering = v),
    },
    Setting {
        names: &[
            "IB_NUM_PATHS",
            "RC_MLX5_NUM_PATHS",
            "RC_NUM_PATHS",
            "RC_VERBS_NUM_PATHS",
        ],
        default: "auto",
        help: "How many rails one port gives. `auto` is the members of a bond, or 2 from 400 Gb/s on.",
        accepts: "a whole number, or auto; above 4 counts as 4",
        syntax: Syntax::Number,
        apply: |s, v| auto_or(v, count).map(|v| s.ib.paths = v.map(|v| v.max(1))),
    },
    Setting {
        names: &[
            "RC_MAX_NUM_EPS",
            "RC_MLX5_MAX_NUM_EPS",
            "RC_VERBS_MAX_NUM_EPS",
        ],
        default: "auto",
        help: "The most reliable queue pairs of one worker on one port. Other peers are reached by \
               datagrams. `auto` follows the device's limit, up to 1024.",
        accepts: "a whole number, inf, or auto",
        syntax: Syntax::Number,
        apply: |s, v| auto_or(v, count).map(|v| s.ib.max_pairs = v),
    },
    Setting {
        names: &["RC_TIMEOUT", "RC_MLX5_TIMEOUT", "RC_VERBS_TIMEOUT"],
        default: "1s",
        help: "How long the device waits for an acknowledgement before it sends again.",
        accepts: TIME,
        syntax: Syntax::Time,
        apply: |s, v| time(v).map(|v| s.ib.timeout = v),
    },
    Setting {
        names: &[
            "RC_RETRY_COUNT",
            "RC_MLX5_RETRY_COUNT",
            "RC_VERBS_RETRY_COUNT",
        ],
        default: "7",
        help: "How many times the device sends again before the lane fails.",
        accepts: RETRIES,
        syntax: Syntax::Number,
        apply: |s, v| retries(v).map(|v| s.ib.retry_count = v),
    },
    Setting {
        names: &[
            "RC_RNR_TIMEOUT",
            "RC_MLX5_RNR_TIMEOUT",
            "RC_VERBS_RNR_TIMEOUT",
        ],
        default: "1ms",
        help: "How long the device waits for a receiver that has no buffer ready.",
        accepts: TIME,
        syntax: Syntax::Time,
        apply: |s, v| time(v).map(|v| s.ib.rnr_timeout = v),
    },
    Setting {
        names: &[
            "RC_RNR_RETRY_COUNT",
            "RC_MLX5_RNR_RETRY_COUNT",
            "RC_VERBS_RNR_RETRY_COUNT",
        ],
        default: "7",
        help: "How many times it waits so before the lane fails; 7 means without end.",
        accepts: RETRIES,
        syntax: Syntax::Number,
        apply: |s, v| retries(v).map(|v| s.ib.rnr_retry_count = v),
    },
    Setting {
        names: &["RCACHE_ENABLE"],
        default: "try",
        help: "Whether memory registrations are kept for reuse.",
        accepts: "y, n, try or auto",
        syntax: Syntax::Exact,
        apply: |s, v| if_possible(v).map(|v| s.ib.rcache = v),
    },
    Setting {
        names: &["ATOMIC_MODE"],
        default: "guess",
        help: "What does 64-bit atomics on this process's memory: its RDMA device, or its worker. \
               `guess` is the device, unless the program also asks for 32-bit atomics.",
        accepts: "cpu, device or guess",
        syntax: Syntax::Exact,
        apply: |s, v| {
            let modes = [
                ("cpu", Some(false)),
                ("device", Some(true)),
                ("guess", None),
            ];
            let mode = modes.iter().find(|it| is(v, it.0));
            mode.map(|it| s.ib.device_atomics = it.1)
        },
    },
    Setting {
        names: &["LOG_LEVEL"],
        default: "warn",
        help: "How much is logged.",
        accepts: Level::ACCEPTED,
        syntax: Syntax::Exact,
        apply: |s, v| Level::parse(v).map(|v| s.log_level = v),
    },
    Setting {
        names: &["LOG_FILE"],
        default: "",
        help: "Where the log goes: standard output if empty. A file is appended to.",
        accepts: "stdout, stderr, or a path in which %p is the process id and %h the host",
        syntax: Syntax::Exact,
        apply: |s, v| {
            s.log_file = v.to_owned();
            Some(())
        },
    },
    Setting {
        names: &["WARN_UNUSED_ENV_VARS"],
        default: "y",
        help: "Whether a UCX_ name that is no setting draws a warning.",
        accepts: "y or n",
        syntax: Syntax::Exact,
        apply: |s, v| boolean(v).map(|v| s.warn_unused_env_vars = v),
    },
    Setting {
        names: &["PROTO_INFO"],
        default: "n",
        help: "Whether to print the protocol for each size, once for each kind of peer and device.",
        accepts: "y or n; upstream's other words and patterns mean y",
        syntax: Syntax::Exact,
        apply: |s, v| {
            s.proto_info = boolean(v).unwrap_or(!v.is_empty() && !super::parse::is(v, "auto"));
            Some(())
        },
    },
    Setting {
        names: &["WARN_INVALID_CONFIG"],
        default: "y",
        help: "Whether a named transport or device that is absent, or a value that is taken in part, draws a warning.",
        accepts: "y or n",
        syntax: Syntax::Exact,
        apply: |s, v| boolean(v).map(|v| s.warn_invalid_config = v),
    },
];

fn count(text: &str) -> Option<usize> {
    is(text, "inf")
        .then_some(usize::MAX)
        .or_else(|| integer(text))
}

fn if_possible(text: &str) -> Option<bool> {
    let is_try = (is(text, "try") || is(text, "maybe")).then_some(true);
    is_try.or_else(|| boolean(text))
}

fn retries(text: &str) -> Option<u8> {
    count(text).map(|count| count.min(7) as u8)
}

fn ports(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(integer(first)?..=integer(last)?).filter(|range| !range.is_empty())
}

fn threshold(text: &str) -> Option<Threshold> {
    Some(auto_or(text, memory)?.map_or(Threshold::Auto, Threshold::Bytes))
}

/// The thresholds within a host and between hosts. An item without a key stands for both.
fn thresholds(text: &str) -> Option<(Threshold, Threshold)> {
    let (mut intra, mut inter, mut both) = (None, None, None);
    list(text).next()?;
    for item in list(text) {
        let (slot, value) = match item.split_once(':') {
            None => (&mut both, item),
            Some((key, value)) if is(key, "intra") => (&mut intra, value),
            Some((key, value)) if is(key, "inter") => (&mut inter, value),
            Some(_) => return None,
        };
        // Twice is most likely a thousands separator, as in `8,192`.
        if slot.replace(threshold(value)?).is_some() {
            return None;
        }
    }
    let both = both.unwrap_or(Threshold::Auto);
    Some((intra.unwrap_or(both), inter.unwrap_or(both)))
}

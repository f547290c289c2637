//! `UCX_TLS`: which of our transports each of UCX's names stands for.

use super::Settings;
use super::parse::{self, AllowList};

/// The transports that may be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transports {
    pub loopback: bool,
    pub posix: bool,
    pub sysv: bool,
    pub cma: bool,
    pub tcp: bool,
    pub verbs: bool,
    /// Whether device memory is detected and moved, and whether peers on one host map each other's.
    pub cuda_copy: bool,
    pub cuda_ipc: bool,
}

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    struct Set: u16 {
        const LOOPBACK = 1;
        const POSIX = 1 << 1;
        const SYSV = 1 << 2;
        const CMA = 1 << 3;
        const TCP = 1 << 4;
        const RELIABLE = 1 << 5;
        const DATAGRAMS = 1 << 6;
        const CUDA_COPY = 1 << 7;
        const CUDA_IPC = 1 << 8;
        const VERBS = Self::RELIABLE.bits() | Self::DATAGRAMS.bits();
    }
}

/// Other ways to drive an RDMA device. Asking for one selects what serves the same purpose here;
/// excluding one leaves verbs alone.
const OTHER_RDMA: &str = "rc_x rc_mlx5 dc dc_x dc_mlx5 ud_x ud_mlx5";

/// Transports that UCX has and this library lacks.
const ABSENT: &str = "cm gaudi gaudi_gdr gdr_copy gga gga_mlx5 knem rc_gda \
    rdmacm rocm rocm_copy rocm_gdr rocm_ipc sockcm srd ugni ugni_rdma ugni_smsg ugni_udt xpmem ze \
    ze_copy ze_gdr ze_ipc";

impl Transports {
    pub(super) const NONE: Self = Self::from_bits(Set::empty());

    /// Whether messages may go through shared memory.
    pub fn shm(&self) -> bool {
        self.posix || self.sysv
    }

    /// Whether `name` is one of UCX's words for a transport.
    pub(super) fn knows(name: &str) -> bool {
        parse::is(name, "all") || bits(name, false).is_some()
    }

    /// The transports that a value allows, the names that it asks for, and whether verbs may use
    /// reliable queue pairs and datagrams.
    pub(super) fn parse(text: &str) -> Option<(Self, Vec<String>, [bool; 2])> {
        let union = |names: &[String], excluding| {
            names
                .iter()
                .try_fold(Set::empty(), |all, name| Some(all | bits(name, excluding)?))
        };
        let (bits, named) = match parse::allow_list(text) {
            AllowList::All => (Set::all(), Vec::new()),
            AllowList::Only(names) => (union(&names, false)?, names),
            AllowList::Except(names) => (!union(&names, true)?, Vec::new()),
        };
        let kinds = [Set::RELIABLE, Set::DATAGRAMS].map(|it| bits.contains(it));
        Some((Self::from_bits(bits), named, kinds))
    }

    const fn from_bits(bits: Set) -> Self {
        Self {
            loopback: bits.contains(Set::LOOPBACK),
            posix: bits.contains(Set::POSIX),
            sysv: bits.contains(Set::SYSV),
            cma: bits.contains(Set::CMA),
            cuda_copy: bits.contains(Set::CUDA_COPY),
            cuda_ipc: bits.contains(Set::CUDA_IPC),
            tcp: bits.contains(Set::TCP),
            verbs: bits.intersects(Set::VERBS),
        }
    }
}

impl Default for Transports {
    fn default() -> Self {
        Settings::default().transports
    }
}

impl Settings {
    /// Warns of each name in `UCX_TLS` that stands for none of the transports in use.
    pub fn warn_of_absent(&self, in_use: impl IntoIterator<Item = &'static str>) {
        let mut in_use: Vec<_> = in_use.into_iter().collect();
        in_use.dedup();
        let is_met = |name: &str| {
            let mut wanted = bits(name, false).unwrap_or(Set::empty());
            // A port that is listed for its queue pairs has datagrams too.
            wanted.set(Set::RELIABLE, wanted.intersects(Set::VERBS));
            let serves = |it: &&str| {
                it.starts_with(name) || bits(it, false).is_some_and(|it| it.intersects(wanted))
            };
            name.ends_with(":aux") || in_use.iter().any(serves)
        };
        for name in &self.named_transports {
            if self.warn_invalid_config && !is_met(&plain(name)) {
                let in_use = in_use.join(", ");
                log::warn!("UCX_TLS names {name:?}, which is not available here; using {in_use}");
            }
        }
    }
}

/// A backslash says that the name is no alias; no name here is both.
fn plain(name: &str) -> String {
    name.trim_start_matches('\\').to_ascii_lowercase()
}

fn bits(name: &str, excluding: bool) -> Option<Set> {
    let name = plain(name);
    // `:aux` is about connection setup alone, for which every transport here serves itself.
    if let Some(name) = name.strip_suffix(":aux") {
        return bits(name, excluding).map(|_| Set::empty());
    }
    let among = |names: &str| names.split(' ').any(|known| known == name);
    Some(match name.as_str() {
        "self" => Set::LOOPBACK,
        "posix" => Set::POSIX,
        "sysv" => Set::SYSV,
        "cma" => Set::CMA,
        "mm" => Set::POSIX | Set::SYSV,
        "sm" | "shm" => Set::POSIX | Set::SYSV | Set::CMA,
        "cuda" => Set::CUDA_COPY | Set::CUDA_IPC,
        "cuda_copy" => Set::CUDA_COPY,
        // A mapping is of no use to a worker that does not know device memory.
        "cuda_ipc" if !excluding => Set::CUDA_COPY | Set::CUDA_IPC,
        "cuda_ipc" => Set::CUDA_IPC,
        "tcp" => Set::TCP,
        "ib" => Set::VERBS,
        // Whoever excludes `rc` wants no RDMA device, and not a slower use of it.
        "rc" | "rc_v" | "rc_verbs" if excluding => Set::VERBS,
        "rc" | "rc_v" | "rc_verbs" => Set::RELIABLE,
        "ud" | "ud_v" | "ud_verbs" => Set::DATAGRAMS,
        "rc_x" | "rc_mlx5" if !excluding => Set::RELIABLE,
        "ud_x" | "ud_mlx5" if !excluding => Set::DATAGRAMS,
        _ if among(OTHER_RDMA) && !excluding => Set::VERBS,
        _ if among(OTHER_RDMA) || among(ABSENT) => Set::empty(),
        _ => return None,
    })
}

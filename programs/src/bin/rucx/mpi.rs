//! The flags without which an MPI goes round UCX.

use std::ffi::OsString;
use std::path::Path;

use crate::install::search_path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mpi {
    OpenMpi,
    Mpich,
}

impl Mpi {
    pub const ALL: [Self; 2] = [Self::OpenMpi, Self::Mpich];

    /// The MPI whose launcher is among the words of a command.
    pub fn of_command(words: &[OsString]) -> Option<Self> {
        words.iter().map(Path::new).find_map(|word| {
            let name = word.file_name()?.to_str()?;
            let launchers = ["mpirun", "mpiexec", "oshrun"];
            launchers
                .iter()
                .find(|launcher| name.starts_with(**launcher))?;
            // Both MPIs use the same names, as links to their own launchers.
            let target = search_path(word)?.canonicalize().ok()?;
            if target.file_name()?.to_string_lossy().contains("hydra") {
                Some(Self::Mpich)
            } else {
                target
                    .with_file_name("ompi_info")
                    .exists()
                    .then_some(Self::OpenMpi)
            }
        })
    }

    pub fn advice(self) -> &'static str {
        match self {
            Self::OpenMpi => {
                "Open MPI uses UCX only on some devices, unless mpirun is given\n    \
                 --mca pml ucx --mca osc ucx --mca opal_common_ucx_tls any \
                 --mca opal_common_ucx_devices any"
            }
            Self::Mpich => {
                "MPICH uses UCX only between hosts, unless its environment has\n    \
                 MPIR_CVAR_CH4_NETMOD=ucx MPIR_CVAR_NOLOCAL=1"
            }
        }
    }
}

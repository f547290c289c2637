//! Makes a job's launcher start every process on this library: on other hosts, and spawned ones.
//!
//! Each host must have the install at the same path.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::install::{Install, search_path};
use crate::mpi::Mpi;

/// The variables that say how Open MPI 5, and 4, start their daemon on another host, and the daemon.
const OPEN_MPI_AGENTS: [(&str, &str); 2] = [
    ("PRTE_MCA_prte_launch_agent", "prted"),
    ("OMPI_MCA_orte_launch_agent", "orted"),
];
/// The options with which Hydra passes on only some variables.
const HYDRA_LIMITS: [&str; 4] = ["genvnone", "envnone", "genvlist", "envlist"];

/// The command that `words` make, with the loader's variables set for it and for all its ranks.
pub fn command(words: &[OsString], install: &Install, audit: bool) -> Result<Command> {
    let variables = install.variables(audit)?;
    let (program, mut arguments) = (&words[0], words[1..].to_vec());
    let mpi = Mpi::of_command(&words[..1]);
    let mut command = Command::new(program);
    command.envs(variables.iter().cloned());

    // The variables are set for any command, since a script may be what calls the launcher.
    if let Some(agents) = open_mpi_agents(install, audit) {
        command.envs(agents);
    } else if mpi == Some(Mpi::OpenMpi) {
        eprintln!(
            "rucx: ranks on other hosts will not run on rucx, because Open MPI cannot start {}; \
             move the install to a path with only letters, digits and /._+-@",
            install.program().display()
        );
    }
    let names: Vec<_> = variables.iter().map(|it| it.0).collect();
    for name in ["SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"] {
        command.envs(env::var(name).map(|list| (name, exporting(&list, &names))));
    }

    // Hydra and `srun` pass on every variable, unless they are told otherwise.
    let limits = |word: &OsString| {
        let name = word.to_str().and_then(|it| it.strip_prefix('-'));
        name.is_some_and(|it| HYDRA_LIMITS.contains(&it.trim_start_matches('-')))
    };
    if mpi == Some(Mpi::Mpich)
        && (env::var_os("HYDRA_ENV").is_some() || arguments.iter().any(limits))
    {
        let given = variables.into_iter();
        let given = given.flat_map(|(name, value)| ["-genv".into(), name.into(), value]);
        arguments.splice(..0, given);
    } else if Path::new(program).ends_with("srun") {
        widen_exports(&mut arguments, &names);
    }
    command.args(arguments);
    Ok(command)
}

/// Open MPI gives other hosts none of our variables, and spawned processes not even those of `-x`.
/// But all inherit from its daemons, so these put `rucx run` in front of each daemon. `None` if our
/// path would not survive being split into words and read by a remote shell.
pub fn open_mpi_agents(install: &Install, audit: bool) -> Option<[(&'static str, OsString); 2]> {
    let program = install.program();
    let is_plain = |it: char| it.is_alphanumeric() || "/._+-@".contains(it);
    let program = program.to_str().filter(|it| it.chars().all(is_plain))?;
    let ours = format!("{program} run{}", if audit { "" } else { " --no-audit" });
    Some(OPEN_MPI_AGENTS.map(|(name, daemon)| {
        let theirs = env::var_os(name).unwrap_or(daemon.into());
        match theirs.as_encoded_bytes().starts_with(ours.as_bytes()) {
            true => (name, theirs),
            false => (name, [OsStr::new(&ours), &theirs].join(OsStr::new(" "))),
        }
    }))
}

/// Adds `names` to each `--export` among the options of `srun`.
fn widen_exports(arguments: &mut [OsString], names: &[&str]) {
    let mut is_list = false;
    // From the program on, the words are not for `srun`.
    let options = arguments.iter_mut();
    for option in options.take_while(|it| search_path(Path::new(it)).is_none()) {
        let text = option.to_str().unwrap_or_default().to_owned();
        if let Some(list) = text.strip_prefix("--export=") {
            *option = format!("--export={}", exporting(list, names)).into();
        } else if is_list && !text.is_empty() {
            *option = exporting(&text, names).into();
        }
        is_list = text == "--export";
    }
}

/// A list of the variables that `srun` is to pass on, with `names` among them.
fn exporting(list: &str, names: &[&str]) -> String {
    if list.split(',').any(|it| it.eq_ignore_ascii_case("all")) {
        list.into()
    } else if list.is_empty() || list.eq_ignore_ascii_case("none") {
        names.join(",")
    } else {
        format!("{list},{}", names.join(","))
    }
}

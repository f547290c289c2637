//! `rucx doctor`.

mod gpu;
mod host;
mod peer;
mod probe;
mod program;
mod trial;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rucx::logging::Escaped;
use rucx::settings::{Config, Problem};
use rucx::transport::Devices;

use crate::install::Install;
pub use probe::{ARGUMENT as PROBE_ARGUMENT, main as probe_main};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Fine,
    /// Worth knowing, but no fault.
    Note,
    /// Something is slower or missing.
    Warning,
    /// The library, or the program on it, cannot work.
    Failure,
}

/// Prints findings as they come, and remembers whether one was a failure.
#[derive(Default)]
struct Findings {
    failed: bool,
}

impl Findings {
    fn add(&mut self, verdict: Verdict, topic: &str, text: &str) {
        self.failed |= verdict == Verdict::Failure;
        let mark = ["ok", "note", "WARN", "FAIL"][verdict as usize];
        print(mark, topic, text);
    }

    fn problem(&mut self, verdict: Verdict, topic: &str, text: &str, remedy: &str) {
        self.add(verdict, topic, text);
        print("", "", &format!("-> {remedy}"));
    }
}

fn print(mark: &str, topic: &str, text: &str) {
    // The exit status must come out even if nobody reads on.
    let _ = writeln!(io::stdout(), "{mark:<4}  {topic:<13}  {}", Escaped(text));
}

/// The other doctor of a check between hosts.
pub enum Peer<'a> {
    /// It listens on this host and port.
    At(&'a str, u16),
    /// It will call this port.
    Calls(u16),
}

pub fn run(program: Option<&Path>, peer: Option<Peer>) -> Result<ExitCode> {
    let install = Install::find()?;
    let mut findings = Findings::default();
    let library = format!(
        "rucx {} in {}",
        env!("CARGO_PKG_VERSION"),
        install.lib.display()
    );
    findings.add(Verdict::Fine, "library", &library);
    let config = settings(&mut findings);
    // With a bad setting every trial would fail for that one reason.
    match peer {
        _ if findings.failed => {}
        None => {
            host::transports(&mut findings, config.settings());
            gpu::check(&mut findings, config.settings());
        }
        Some(peer) => {
            if let Err(error) = between_hosts(&mut findings, &config, peer) {
                findings.add(Verdict::Failure, "peer", &format!("{error:#}"));
            }
        }
    }
    host::limits(&mut findings);
    if let Some(program) = program {
        program::check(&mut findings, &install, program)?;
    }
    Ok(ExitCode::from(u8::from(findings.failed)))
}

fn between_hosts(findings: &mut Findings, config: &Config, peer: Peer) -> Result<()> {
    let devices = Devices::discover(config.settings().clone());
    let devices = devices.context("UCX_TLS and UCX_NET_DEVICES leave no transport")?;
    match peer {
        Peer::At(host, port) => peer::call(findings, &devices, host, port),
        Peer::Calls(port) => peer::listen(findings, &devices, port),
    }
}

fn settings(findings: &mut Findings) -> Config {
    let (config, problems) = Config::check(None, None);
    if problems.is_empty() {
        findings.add(
            Verdict::Fine,
            "settings",
            "every UCX_* name is known and every value valid",
        );
    }
    for problem in problems {
        let verdict = match problem {
            Problem::Invalid(_) | Problem::Unused(_) => Verdict::Failure,
            Problem::Loose(_) | Problem::Unknown(_) | Problem::Ignored(_) => Verdict::Warning,
        };
        findings.problem(
            verdict,
            "settings",
            &problem.to_string(),
            "correct it or remove it",
        );
    }
    let inert = config.without_effect().collect::<Vec<_>>().join(", ");
    if !inert.is_empty() {
        findings.add(
            Verdict::Note,
            "settings",
            &format!("no effect in this library: {inert}"),
        );
    }
    config
}

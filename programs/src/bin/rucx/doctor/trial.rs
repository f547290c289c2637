//! Tries a transport with two probe processes, so that a crash or a hang is only a finding.

use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::{env, fs::File};

use anyhow::{Result, bail};

use super::probe;

/// What a probe that succeeded found.
pub struct Outcome {
    pub devices: Vec<String>,
    pub cross_memory: Result<(), String>,
}

/// Exchanges data over `transports`, on `device` or those that the settings allow.
pub fn run(transports: &str, device: Option<&str>) -> Result<Outcome> {
    let start = |socket: UnixStream| start(transports, device, socket.into(), &[probe::SIBLING]);
    let (left, right) = UnixStream::pair()?;
    let (left, right) = (start(left)?, start(right)?);
    let (left, right) = (finish(left), finish(right));
    let output = right.and(left)?;
    let values = |key| {
        output
            .lines()
            .filter_map(move |line| line.strip_prefix(key))
            .map(str::to_owned)
    };
    Ok(Outcome {
        devices: values(probe::DEVICE).collect(),
        cross_memory: values(probe::NO_CROSS_MEMORY).next().map_or(Ok(()), Err),
    })
}

/// The same, with a probe that another doctor starts at the far end of `socket`.
pub fn run_with_peer(transports: &str, device: Option<&str>, socket: OwnedFd) -> Result<()> {
    finish(start(transports, device, socket, &[])?).map(drop)
}

/// A running probe, and the file that takes its output.
fn start(
    transports: &str,
    device: Option<&str>,
    socket: OwnedFd,
    arguments: &[&str],
) -> io::Result<(Child, File)> {
    let output = tempfile::tempfile()?;
    let child = Command::new(env::current_exe()?)
        .arg(probe::ARGUMENT)
        .args(arguments)
        .envs([
            ("UCX_TLS", transports),
            ("UCX_LOG_LEVEL", "warn"),
            ("UCX_LOG_FILE", "stderr"),
        ])
        .env("UCX_WARN_UNUSED_ENV_VARS", "n")
        .envs(device.map(|device| ("UCX_NET_DEVICES", device)))
        .stdin(socket)
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?)
        .spawn()?;
    Ok((child, output))
}

/// The probe's output. A probe ends itself if it takes too long.
fn finish((mut child, mut file): (Child, File)) -> Result<String> {
    let status = child.wait()?;
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    let output = String::from_utf8_lossy(&bytes).into_owned();
    if !status.success() {
        // The library's log lines give the cause; their time and place do not help here.
        let lines = output
            .lines()
            .filter(|line| !line.starts_with(probe::DEVICE));
        let mut messages: Vec<_> = lines
            .map(|line| line.split_once(" UCX  ").map_or(line, |(_, rest)| rest))
            .collect();
        messages.dedup();
        match messages.is_empty() {
            true => bail!("the trial ended with {status}"),
            false => bail!("{}", messages.join("; ")),
        }
    }
    Ok(output)
}

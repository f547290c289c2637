//! What this host offers: transports, which are tried, and limits.

use std::fs;
use std::path::Path;

use procfs_core::FromRead;
use procfs_core::net::InterfaceDeviceStatus;
use procfs_core::process::{Limit, LimitValue, Limits};
use rucx::settings::Settings;

use super::Findings;
use super::Verdict::{Failure, Fine, Note, Warning};
use super::trial::{self, Outcome};
use crate::text::size;

const MOVED: &str = "two processes exchanged checked data";

pub fn transports(findings: &mut Findings, settings: &Settings) {
    let enabled = settings.transports;
    let mut working = 0;
    if enabled.shm() {
        working += shared_memory(findings, enabled.cma);
    }
    if enabled.tcp {
        working += tcp(findings);
    }
    if enabled.verbs {
        working += rdma(findings, settings);
    }
    for (topic, on) in [
        ("shared memory", enabled.shm()),
        ("tcp", enabled.tcp),
        ("rdma", enabled.verbs),
    ] {
        if !on {
            findings.add(Note, topic, "turned off by UCX_TLS");
        }
    }
    let ports = rdma_ports();
    for name in settings.net_devices.named() {
        let is_port =
            |(port, _): &(String, _)| port == name || port.starts_with(&format!("{name}:"));
        if !interfaces().contains(name) && !ports.iter().any(is_port) {
            let known = interfaces()
                .into_iter()
                .chain(ports.iter().map(|(port, _)| port.clone()));
            let remedy = format!("choose from {}", known.collect::<Vec<_>>().join(", "));
            let text = format!("UCX_NET_DEVICES names {name}, which this host lacks");
            findings.problem(Warning, "settings", &text, &remedy);
        }
    }
    if working == 0 {
        let remedy = "mend a transport above, or unset UCX_TLS and UCX_NET_DEVICES";
        findings.problem(
            Failure,
            "transports",
            "none carries data between processes",
            remedy,
        );
    }
}

/// Like the other trials, returns how many paths worked.
fn shared_memory(findings: &mut Findings, cma: bool) -> usize {
    let outcome = match trial::run(if cma { "shm" } else { "mm" }, None) {
        Ok(outcome) => outcome,
        Err(error) => {
            let remedy = "mount /proc, allow memfd_create and Unix sockets, and lift `ulimit -f`";
            findings.problem(Warning, "shared memory", &format!("{error:#}"), remedy);
            return 0;
        }
    };
    findings.add(Fine, "shared memory", MOVED);
    match outcome.cross_memory {
        _ if !cma => findings.add(Note, "cross-memory", "turned off by UCX_TLS"),
        Ok(()) => findings.add(Fine, "cross-memory", "one process read another's memory"),
        Err(error) => findings.problem(
            Warning,
            "cross-memory",
            &format!("process_vm_readv: {error}; large messages take one more copy"),
            "set the sysctl kernel.yama.ptrace_scope to 0 or 1; give a container --cap-add SYS_PTRACE",
        ),
    }
    1
}

fn tcp(findings: &mut Findings) -> usize {
    let trial = trial::run("tcp", None);
    match &trial {
        Ok(Outcome { devices, .. }) => {
            findings.add(
                Fine,
                "tcp",
                &format!("{MOVED}; interfaces: {}", devices.join(", ")),
            );
        }
        Err(error) => findings.problem(
            Warning,
            "tcp",
            &format!("{error:#}"),
            "bring an interface up (`ip address`), and check UCX_NET_DEVICES, UCX_TCP_PORT_RANGE \
             and the firewall",
        ),
    }
    trial.is_ok().into()
}

fn rdma(findings: &mut Findings, settings: &Settings) -> usize {
    let mut ports = rdma_ports();
    ports.retain(|(port, _)| settings.net_devices.allows(port));
    if ports.is_empty() {
        findings.add(Note, "rdma", "no device");
    }
    let mut working = 0;
    for (port, active) in ports {
        if !active {
            let remedy = "check its cable and, on InfiniBand, the subnet manager";
            findings.problem(Warning, "rdma", &format!("{port} is not active"), remedy);
        } else if let Err(error) = trial::run("rc_verbs", Some(&port)) {
            let remedy = "install libibverbs and its providers, allow access to /dev/infiniband, \
                          and check `ulimit -l` and UCX_IB_GID_INDEX";
            findings.problem(Warning, "rdma", &format!("{port}: {error:#}"), remedy);
        } else {
            findings.add(Fine, "rdma", &format!("{port}: {MOVED}"));
            working += 1;
        }
    }
    working
}

/// From `/proc`, since `/sys` may show another network namespace.
fn interfaces() -> Vec<String> {
    let devices = InterfaceDeviceStatus::from_file("/proc/net/dev");
    let mut names: Vec<_> = devices
        .into_iter()
        .flat_map(|it| it.0.into_keys())
        .collect();
    names.sort();
    names
}

/// Each port's name, such as `mlx5_0:1`, and whether it is active.
fn rdma_ports() -> Vec<(String, bool)> {
    let entries = |directory: &Path| fs::read_dir(directory).into_iter().flatten().flatten();
    let mut ports = Vec::new();
    for device in entries(Path::new("/sys/class/infiniband")) {
        for port in entries(&device.path().join("ports")) {
            let name = format!(
                "{}:{}",
                device.file_name().display(),
                port.file_name().display()
            );
            let state = fs::read_to_string(port.path().join("state")).unwrap_or_default();
            ports.push((name, state.contains("ACTIVE")));
        }
    }
    ports.sort();
    ports
}

pub fn limits(findings: &mut Findings) {
    let Ok(limits) = Limits::from_file("/proc/self/limits") else {
        return;
    };
    let soft = |limit: Limit| match limit.soft_limit {
        LimitValue::Value(value) => Some(value),
        LimitValue::Unlimited => None,
    };
    match soft(limits.max_open_files) {
        Some(files) if files <= 1024 => findings.problem(
            Warning,
            "limits",
            &format!("{files} open files, and each TCP peer takes one or more"),
            "for jobs of many hundred ranks, raise `ulimit -n`",
        ),
        Some(files) => findings.add(Fine, "limits", &format!("{files} open files")),
        None => {}
    }
    if !rdma_ports().is_empty() {
        match soft(limits.max_locked_memory) {
            Some(bytes) => findings.problem(
                Warning,
                "limits",
                &format!("RDMA can register only {} of memory", size(bytes as f64)),
                "set `ulimit -l unlimited`: memlock in limits.conf, or --ulimit memlock=-1 for a container",
            ),
            None => findings.add(Fine, "limits", "unlimited locked memory"),
        }
    }
}

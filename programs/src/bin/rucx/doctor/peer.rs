//! `rucx doctor --peer` and `--listen`: trials between two hosts.
//!
//! The caller asks over one connection, and makes another for the probes of each trial.

use std::net::{IpAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rucx::transport::devices::{Devices, Resource};
use rucx_programs::link;
use serde::{Deserialize, Serialize};

use super::Verdict::{Failure, Fine, Note, Warning};
use super::{Findings, trial};

/// A doctor answers at once, or as soon as its probe has ended.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

/// Where a path may start or end.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct End {
    /// A value of `UCX_TLS`.
    transport: String,
    device: String,
    /// Of a TCP device.
    address: Option<IpAddr>,
}

/// This host's ends. Shared memory and loopback lead only to a peer on this host.
fn ends(devices: &Devices, link: &TcpStream) -> Result<Vec<End>> {
    let peer = link.peer_addr()?.ip().to_canonical();
    let is_local = peer.is_loopback() || peer == link.local_addr()?.ip().to_canonical();
    let end = |Resource { transport, device }| {
        let interface = devices.interfaces.iter().find(|it| it.name == device);
        let address = interface.map(|it| it.interface.address);
        let transport = match transport {
            "self" | "cma" => return None,
            "posix" | "sysv" => "shm",
            other => other,
        };
        let stays_here = transport == "shm" || address.is_some_and(|it| it.is_loopback());
        (is_local || !stays_here).then(|| End {
            transport: transport.into(),
            device: device.to_string(),
            address,
        })
    };
    let mut ends: Vec<_> = devices.resources().into_iter().filter_map(end).collect();
    ends.dedup();
    Ok(ends)
}

/// The peer's ends that one of ours should reach. If some are in its subnet it is only those,
/// because the routes would take traffic for the others through another device.
fn partners<'a>(devices: &Devices, ours: &End, theirs: &'a [End]) -> Vec<&'a End> {
    let interface = devices.interfaces.iter().find(|it| *it.name == ours.device);
    let is_near = |end: &&End| {
        let both = interface.zip(end.address);
        both.is_some_and(|(ours, theirs)| ours.interface.is_on_link(theirs))
    };
    let alike = theirs.iter().filter(|it| it.transport == ours.transport);
    let (near, far): (Vec<_>, _) = alike.partition(is_near);
    if near.is_empty() { far } else { near }
}

fn try_end(end: &End, socket: TcpStream) -> Result<()> {
    let device = (end.transport != "shm").then_some(end.device.as_str());
    trial::run_with_peer(&end.transport, device, socket.into())
}

/// Takes part in the trials of one caller.
pub fn listen(findings: &mut Findings, devices: &Devices, port: u16) -> Result<()> {
    let listener = link::listen(port, true).or_else(|_| link::listen(port, false))?;
    let text = format!("waiting on port {port} for `rucx doctor --peer`");
    findings.add(Note, "peer", &text);
    let mut caller = link::accept(&listener)?;
    let name = caller.peer_addr()?.ip().to_canonical();
    caller.set_read_timeout(Some(ANSWER_LIMIT))?;
    let ours = ends(devices, &caller)?;
    link::send(&mut caller, &ours)?;
    // The limit holds for `accept` too.
    let limit = rustix::net::sockopt::Timeout::Recv;
    rustix::net::sockopt::set_socket_timeout(&listener, limit, Some(ANSWER_LIMIT))?;
    let (mut tried, mut working) = (0, 0);
    while let Some(end) = link::receive::<Option<End>>(&mut caller)? {
        ensure!(ours.contains(&end), "{name} asked for an unknown device");
        let result = try_end(&end, link::accept(&listener)?);
        (tried, working) = (tried + 1, working + usize::from(result.is_ok()));
        link::send(&mut caller, &result.map_err(|it| format!("{it:#}")))?;
    }
    let text = format!("{working} of {tried} paths to {name} work; that side lists them");
    findings.add(if working > 0 { Fine } else { Failure }, "peer", &text);
    Ok(())
}

/// Tries each of our devices with its partners among the peer's.
pub fn call(findings: &mut Findings, devices: &Devices, host: &str, port: u16) -> Result<()> {
    let mut peer = link::connect(host, port).context("start `rucx doctor --listen` there first")?;
    peer.set_read_timeout(Some(ANSWER_LIMIT))?;
    let theirs: Vec<End> = link::receive(&mut peer)?;
    let mut any_works = false;
    for ours in ends(devices, &peer)? {
        let mut failures = Vec::new();
        let mut works = false;
        for other in partners(devices, &ours, &theirs) {
            link::send(&mut peer, &Some(other))?;
            let result = try_end(&ours, TcpStream::connect(peer.peer_addr()?)?);
            let there: Result<(), String> = link::receive(&mut peer)?;
            let path = format!(
                "{} from {} to {}",
                ours.transport, ours.device, other.device
            );
            match (result, there) {
                (Ok(()), Ok(())) => {
                    findings.add(Fine, "peer", &format!("{path}: exchanged checked data"));
                    works = true;
                }
                (Err(error), Ok(())) => failures.push(format!("{path}: {error:#}")),
                (Ok(()), Err(text)) => failures.push(format!("{path}: there, {text}")),
                (Err(error), Err(text)) => {
                    failures.push(format!("{path}: {error:#}; there, {text}"))
                }
            }
        }
        // Devices on different networks are not meant to reach each other.
        for failure in failures {
            findings.add(Note, "peer", &failure);
        }
        if !works {
            let text = format!(
                "{}/{} reaches no device of {host}",
                ours.transport, ours.device
            );
            let remedy = "check its cable, routes and firewall, or leave it out of UCX_NET_DEVICES";
            findings.problem(Warning, "peer", &text, remedy);
        }
        any_works |= works;
    }
    if !any_works {
        let remedy =
            "give both hosts a common network and transport: see UCX_TLS and UCX_NET_DEVICES";
        findings.problem(Failure, "peer", &format!("no path to {host} works"), remedy);
    }
    link::send(&mut peer, &None::<End>)
}

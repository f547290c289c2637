//! `ucx_perftest`: times UCP between two processes, with the options and columns of UCX's tool.

mod arrivals;
mod buffer;
mod meter;
mod options;
mod output;
mod player;
mod test;

use std::io::{self, Write};
use std::net::TcpStream;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rucx::logging::Escaped;
use rucx_programs::link;
use rustix::thread::{CpuSet, sched_setaffinity};

use options::{Options, Place};
use output::Table;
use player::Role;
use test::Test;

/// Runs the tests that one client asks for.
fn serve(options: &Options) -> Result<()> {
    let listener = link::listen(options.port, options.ipv6)?;
    writeln!(io::stdout(), "Waiting for connection...")?;
    let mut client = link::accept(&listener)?;
    drop(listener);
    writeln!(io::stdout(), "Accepted {}", client.peer_addr()?)?;
    while let Some(test) = link::receive::<Option<Test>>(&mut client)? {
        test.check()?;
        player::play(&test, Role::Server, Some(&client), |_| {})?;
    }
    Ok(())
}

/// Runs the tests of the command line, with a server or alone.
fn measure(options: &Options, server: Option<&TcpStream>) -> Result<()> {
    let ask = |test: Option<&Test>| server.map_or(Ok(()), |mut it| link::send(&mut it, &test));
    let role = server.map_or(Role::Both, |_| Role::Client);
    let mut table = Table::new(options.style);
    for (name, test) in &options.tests {
        ask(Some(test))?;
        table.begin(name.as_deref(), test);
        player::play(test, role, server, |row| table.print(row))?;
    }
    ask(None)
}

fn run() -> Result<()> {
    let options = Options::parse()?;
    if !options.cpus.is_empty() {
        let mut set = CpuSet::new();
        options.cpus.iter().for_each(|&cpu| set.set(cpu));
        sched_setaffinity(None, &set)
            .with_context(|| format!("cannot run on the processors {:?}", options.cpus))?;
    }
    match &options.place {
        Place::Server => serve(&options),
        Place::Loopback => measure(&options, None),
        Place::Client(host) => measure(&options, Some(&link::connect(host, options.port)?)),
    }
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ucx_perftest: {}", Escaped(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

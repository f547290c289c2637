//! `ucx_info`: what the installed library is and can do, in the line shapes that scripts grep.

mod devices;
mod system;
mod ucp;

use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgGroup, ArgMatches, Command, arg, value_parser};
use rucx_programs::library::Library;

fn command_line() -> Command {
    let count = || value_parser!(usize);
    let topics = [
        "version", "devices", "build", "system", "config", "full", "context", "worker", "endpoint",
        "memory",
    ];
    Command::new("ucx_info")
        .about("Show this UCX library's version, devices and settings")
        .after_help("Examples:\n  ucx_info -d -t tcp\n  ucx_info -e -u t -P intra")
        .args_override_self(true)
        .arg_required_else_help(true)
        .args([
            arg!(version: -v "Show the version"),
            arg!(devices: -d "Show memory domains, transports and devices"),
            arg!(transport: -t <NAME> "With -d, show this transport only"),
            arg!(build: -b "Show how the library was built"),
            arg!(system: -s "Show the processor and its timer"),
            arg!(config: -c "Show the settings"),
            arg!(full: -f "Show the settings, each with its description"),
            arg!(comment: -C "Comment out the settings that have their default"),
            arg!(filter: -F <TEXT> "Show only the settings whose name holds this text"),
            arg!(all: -a "No effect: no setting is hidden"),
            arg!(context: -p "Show a UCP context").requires("features"),
            arg!(worker: -w "Show a UCP worker").requires("features"),
            arg!(endpoint: -e "Show a UCP endpoint").requires("features"),
            arg!(memory: -m <SIZE> "Show a UCP allocation of this size, such as 1m").requires("features"),
            arg!(features: -u <LETTERS> "UCP features: (t)ags, (s)treams, active (m)essages, (r)emote access, \
                (a)tomics, e(x)ported memory, (d)evice; also (w)akeup and (e)rror handling")
            .value_parser(ucp::Features::parse),
            arg!(peers: -n <COUNT> "Tell UCP to expect this many endpoints").value_parser(count()),
            arg!(neighbours: -N <COUNT> "Tell UCP to expect this many processes on a host").value_parser(count()),
            arg!(kinds: -D <TYPES> "The kinds of device that UCP may use")
                .value_parser(["all", "shm", "net", "self"])
                .value_delimiter(',')
                .ignore_case(true)
                .default_value("all"),
            arg!(place: -P <PLACE> "Where the endpoint's peer is: the same worker, host or network")
                .value_parser(["self", "intra", "inter"])
                .ignore_case(true)
                .default_value("self"),
        ])
        .group(ArgGroup::new("topics").args(topics).multiple(true).required(true))
}

fn run(arguments: &ArgMatches) -> Result<()> {
    let library = Library::open()?;
    let has = |name| arguments.get_flag(name);
    let text = |name| arguments.get_one::<String>(name).map(String::as_str);
    if has("version") {
        system::print_version(&library);
    }
    if has("system") {
        system::print_system();
    }
    if has("build") {
        system::print_build();
    }
    if has("devices") {
        devices::print(&library, text("transport"))?;
    }
    if has("config") || has("full") {
        ucp::print_config(&library, has("full"), has("comment"), text("filter"))?;
    }
    if has("context") || has("worker") || has("endpoint") || text("memory").is_some() {
        ucp::print_objects(&library, arguments)?;
    }
    Ok(())
}

fn main() -> ExitCode {
    // SAFETY: no other thread runs yet. `ucx_info -d | head` should end quietly.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    match run(&command_line().get_matches()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ucx_info: {error:#}");
            ExitCode::FAILURE
        }
    }
}

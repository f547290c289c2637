//! `rucx`: runs programs on this library, shows what they move, and finds what is wrong.

mod doctor;
mod install;
mod launcher;
mod mpi;
mod report;
mod report_file;
mod run;
mod text;
mod top;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgMatches, Command, ValueHint, arg, value_parser};
use clap_complete::Shell;
use rucx::logging::Escaped;

use doctor::Peer;
use install::Install;
use report::Report;

fn command_line() -> Command {
    let no_audit = arg!(--"no-audit" "Only preload; wheels that bundle UCX then keep their own");
    let run = Command::new("run")
        .about("Run a program on this library, whichever UCX it was built with")
        .after_help(
            "The exit status is the command's, or 125 if rucx failed, 126 if the command cannot \
             run, 127 if it is not found.\n\nExample:\n  rucx run --report mpirun -n 2 ./app",
        )
        .arg(arg!(--report "At the end, print what this host's processes sent"))
        .arg(
            arg!(--"report-json" <FILE> "Write that report as JSON; %h is the host, and %p the process")
                .value_parser(value_parser!(PathBuf)),
        )
        .arg(&no_audit)
        .arg(
            arg!(<COMMAND>... "The program and its arguments")
                .value_parser(value_parser!(OsString))
                .value_hint(ValueHint::CommandWithArguments)
                .trailing_var_arg(true),
        );
    let env = Command::new("env")
        .about("Print the variables that `run` sets, as shell commands")
        .after_help("Example:\n  eval \"$(rucx env)\"")
        .arg(no_audit);
    let report = Command::new("report")
        .about("Sum the reports that the ranks of a job wrote")
        .after_help(
            "Example:\n  rucx run mpirun rucx run --report-json job.%h.%p.json ./app\n  \
             rucx report job.*.json",
        )
        .arg(arg!(--json "Print the sum as JSON"))
        .arg(arg!(<FILE>... "Files of --report-json").value_parser(value_parser!(PathBuf)));
    let doctor = Command::new("doctor")
        .about("Try this host's transports and settings, and say how to mend them")
        .after_help("The exit status is 0 if the library is usable, and 1 if not.")
        .arg(arg!(--listen "Wait for one `rucx doctor --peer`, and try every path with it"))
        .arg(
            arg!(--peer <HOST> "Try every path to a `rucx doctor --listen` on that host")
                .conflicts_with("listen")
                .value_hint(ValueHint::Hostname),
        )
        .arg(
            arg!(--port <PORT> "The TCP port on which the two meet")
                .value_parser(value_parser!(u16).range(1..))
                .default_value("13338"),
        )
        .arg(
            arg!([PROGRAM] "Also check which UCX this program or library loads, and its imports")
                .value_parser(value_parser!(PathBuf))
                .value_hint(ValueHint::CommandName),
        );
    let top = Command::new("top")
        .about("Show your live workers, their rates, and what their endpoints wait for")
        .arg(arg!(--once "Print one sample and exit"))
        .arg(arg!(--json "Print each sample as one line of JSON"))
        .arg(arg!(-p --pid <PID> "Show this process only").value_parser(value_parser!(u32)))
        .arg(
            arg!(-i --interval <TIME> "The time over which rates are taken")
                .value_parser(interval)
                .default_value("1s"),
        );
    let completions = Command::new("completions")
        .about("Print a completion script for a shell")
        .arg(arg!(<SHELL> "The shell").value_parser(value_parser!(Shell)));
    Command::new("rucx")
        .about("Run UCX programs on rucx, and see what they do")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([run, env, report, doctor, top, completions])
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let time = rucx::settings::parse::time(text);
    let sane = Duration::from_millis(1)..=Duration::from_secs(86400);
    time.filter(|time| sane.contains(time))
        .ok_or("expected a time from 1ms to 24h, such as 2s")
}

fn dispatch(name: &str, options: &ArgMatches) -> Result<ExitCode> {
    match name {
        "run" => {
            let words = options.get_many("COMMAND").into_iter().flatten().cloned();
            return run::run(&run::Options {
                command: words.collect(),
                audit: !options.get_flag("no-audit"),
                report: options.get_flag("report"),
                report_json: options.get_one("report-json").cloned(),
            });
        }
        "env" => {
            let (install, audit) = (Install::find()?, !options.get_flag("no-audit"));
            let agents = launcher::open_mpi_agents(&install, audit);
            let variables = install.variables(audit)?.into_iter();
            for (name, value) in variables.chain(agents.into_iter().flatten()) {
                let value = value.to_string_lossy();
                writeln!(io::stdout(), "export {name}={}", shlex::try_quote(&value)?)?;
            }
        }
        "report" => {
            let files = options.get_many("FILE").into_iter().flatten();
            let sum = Report::of_files(files.map(PathBuf::as_path))?;
            match options.get_flag("json") {
                true => writeln!(io::stdout(), "{}", sum.to_json())?,
                false => write!(io::stdout(), "{sum}")?,
            }
        }
        "doctor" => {
            let port = *options.get_one("port").expect("it has a default");
            let peer = match options.get_one::<String>("peer") {
                Some(host) => Some(Peer::At(host, port)),
                None => options.get_flag("listen").then_some(Peer::Calls(port)),
            };
            return doctor::run(options.get_one("PROGRAM").map(PathBuf::as_path), peer);
        }
        "top" => top::run(&top::Options {
            once: options.get_flag("once"),
            json: options.get_flag("json"),
            pid: options.get_one("pid").copied(),
            interval: *options.get_one("interval").expect("it has a default"),
        })?,
        "completions" => {
            let shell: Shell = *options.get_one("SHELL").expect("it is required");
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command_line(), "rucx", &mut script);
            io::stdout().write_all(&script)?;
        }
        _ => unreachable!("clap accepted the subcommand {name}"),
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    // Not a subcommand, since completion scripts offer even the hidden ones.
    if std::env::args_os()
        .nth(1)
        .is_some_and(|word| word == doctor::PROBE_ARGUMENT)
    {
        return doctor::probe_main();
    }
    let matches = command_line().get_matches();
    let (name, options) = matches.subcommand().expect("it is required");
    dispatch(name, options).unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        let kind = error.downcast_ref().map(io::Error::kind);
        if kind != Some(io::ErrorKind::BrokenPipe) {
            eprintln!("rucx: {}", Escaped(&format!("{error:#}")));
        }
        ExitCode::from(if name == "run" { run::OWN_FAILURE } else { 1 })
    })
}

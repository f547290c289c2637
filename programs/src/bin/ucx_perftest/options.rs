//! The command line, and the batch files that it names.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{ArgMatches, Command, arg, value_parser};
use rucx::settings::parse;
use rustix::thread::CpuSet;

use crate::output::Style;
use crate::test::{Layout, Memory, Pattern, TESTS, Test, Threads};

pub enum Place {
    Server,
    Client(String),
    Loopback,
}

pub struct Options {
    pub place: Place,
    pub port: u16,
    pub ipv6: bool,
    pub cpus: Vec<usize>,
    pub style: Style,
    /// Each with its name in a batch file. A server has none.
    pub tests: Vec<(Option<String>, Test)>,
}

fn command_line() -> Command {
    let count = || value_parser!(u64);
    let cpu = RangedU64ValueParser::<usize>::new().range(..CpuSet::MAX_CPU as u64);
    Command::new("ucx_perftest")
        .about("Time UCP between two processes. Without SERVER, wait for a client and run its tests")
        .after_help(
            "UCX_TLS and UCX_NET_DEVICES choose the path. Both sides must be rucx's ucx_perftest.\n\n\
             Example:\n  a$ ucx_perftest -c 0\n  b$ ucx_perftest a -c 0 -t tag_bw -s 1m -n 10000",
        )
        .args_override_self(true)
        .args([
            arg!([SERVER] "The server's host name or address"),
            arg!(test: -t <TEST> "The test").value_parser(TESTS.map(|it| it.0)),
            arg!(sizes: -s <SIZES> "The message's size, or its parts: 16,48 or SIZE:COUNT")
                .value_parser(sizes)
                .default_value("8"),
            arg!(memory: -m <KINDS> "The memory that is sent, then that which receives")
                .value_parser(value_parser!(Memory))
                .value_delimiter(',')
                .default_value("host"),
            arg!(layout: -D <LAYOUTS> "The sender's datatype, then the receiver's")
                .value_parser(value_parser!(Layout))
                .value_delimiter(',')
                .default_value("contig"),
            arg!(iterations: -n <COUNT> "Iterations").value_parser(count()).default_value("1000000"),
            arg!(warm_up: -w <COUNT> "Iterations before the timing; at most a tenth of -n, unless given")
                .value_parser(count()),
            arg!(window: -O <COUNT> "Operations under way at once; 0 is the test's own number")
                .value_parser(value_parser!(usize)),
            arg!(header: -H <SIZE> "The size of an active message's header")
                .value_parser(size)
                .default_value("0"),
            arg!(threads: -M <MODE> "The worker's thread mode")
                .value_parser(value_parser!(Threads))
                .default_value("single"),
            arg!(errors: -e "Make the endpoint handle its peer's failure"),
            arg!(any_tag: -C "Receive with a wildcard tag"),
            arg!(unexpected: -U "Probe for each tagged message before receiving it"),
            arg!(batch: -b <FILE> ... "Run a test for each line: a name, then options")
                .value_parser(value_parser!(PathBuf)),
            arg!(cpus: -c <CPUS> "Run on these processors").value_parser(cpu).value_delimiter(','),
            arg!(loopback: -l "Send to this process itself").conflicts_with("SERVER"),
            arg!(port: -p <PORT> "The server's TCP port")
                .value_parser(value_parser!(u16))
                .default_value("13337"),
            arg!(ipv6: -'6' "Listen on IPv6"),
            arg!(percentile: -R <RANK> "The percentile to show")
                .value_parser(value_parser!(f64))
                .default_value("50"),
            arg!(grouped: -N "Separate thousands"),
            arg!(final_only: -f "Print only the final row"),
            arg!(csv: -v "Print CSV"),
        ])
}

fn size(text: &str) -> Result<usize> {
    parse::memory(text).context("expected a size such as 8 or 64k")
}

fn sizes(text: &str) -> Result<Vec<usize>> {
    let mut sizes = Vec::new();
    for item in text.split(',') {
        let (each, count) = item.split_once(':').unwrap_or((item, "1"));
        let count = usize::from(count.parse::<u16>().context("expected SIZE:COUNT")?);
        sizes.extend([size(each)?].repeat(count));
    }
    Ok(sizes)
}

fn value<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> T {
    matches
        .get_one::<T>(name)
        .expect("it has a default")
        .clone()
}

/// The sender's value and the receiver's. One serves for both.
fn pair<T: Copy + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Result<[T; 2]> {
    let values: Vec<T> = matches
        .get_many(name)
        .into_iter()
        .flatten()
        .copied()
        .collect();
    ensure!(values.len() <= 2, "the {name} takes one value or two");
    Ok([values[0], values[values.len() - 1]])
}

fn test(matches: &ArgMatches) -> Result<Test> {
    let name: &String = matches.get_one("test").context("name a test with -t")?;
    let found = TESTS.into_iter().find(|it| it.0 == name);
    let (_, operation, pattern, usual_window) = found.expect("clap checked the name");
    let iterations: u64 = value(matches, "iterations");
    let window = matches.get_one("window").copied();
    let window = window.filter(|&it| it > 0 && pattern == Pattern::Flow);
    let test = Test {
        name: name.clone(),
        operation,
        pattern,
        sizes: value(matches, "sizes"),
        memory: pair(matches, "memory")?,
        layout: pair(matches, "layout")?,
        header: value(matches, "header"),
        iterations,
        warm_up: *(matches.get_one("warm_up")).unwrap_or(&iterations.div_ceil(10).min(10_000)),
        window: window.unwrap_or(usual_window),
        percentile: value(matches, "percentile"),
        threads: value(matches, "threads"),
        handles_errors: matches.get_flag("errors"),
        any_tag: matches.get_flag("any_tag"),
        unexpected: matches.get_flag("unexpected"),
    };
    test.check().map(|()| test)
}

/// The tests of every combination of a line from each file, whose options follow `words`.
fn batch(
    words: &[OsString],
    name: &[&str],
    files: &[&Path],
) -> Result<Vec<(Option<String>, Test)>> {
    let Some((file, rest)) = files.split_first() else {
        let matches = command_line().try_get_matches_from(words);
        let first_line = |error: clap::Error| {
            let text = error.to_string();
            anyhow!("{}", text.lines().next().unwrap_or_default())
        };
        let name = (!name.is_empty()).then(|| name.join("/"));
        return Ok(vec![(name, test(&matches.map_err(first_line)?)?)]);
    };
    let text =
        fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let mut tests = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let mut line = line
            .split_whitespace()
            .take_while(|it| !it.starts_with('#'));
        if let Some(first) = line.next() {
            let words: Vec<_> = words.iter().cloned().chain(line.map(Into::into)).collect();
            let more = batch(&words, &[name, &[first]].concat(), rest);
            tests.extend(more.with_context(|| format!("{}, line {number}", file.display()))?);
        }
    }
    ensure!(!tests.is_empty(), "{} names no test", file.display());
    Ok(tests)
}

impl Options {
    pub fn parse() -> Result<Self> {
        let words: Vec<_> = env::args_os().collect();
        let matches = command_line().get_matches_from(&words);
        let place = match matches.get_one::<String>("SERVER") {
            Some(host) => Place::Client(host.clone()),
            None if matches.get_flag("loopback") => Place::Loopback,
            None => Place::Server,
        };
        let files = matches.get_many("batch").into_iter().flatten();
        let files: Vec<_> = files.map(PathBuf::as_path).collect();
        Ok(Self {
            tests: match place {
                Place::Server => Vec::new(),
                _ => batch(&words, &[], &files)?,
            },
            place,
            port: value(&matches, "port"),
            ipv6: matches.get_flag("ipv6"),
            cpus: matches
                .get_many("cpus")
                .into_iter()
                .flatten()
                .copied()
                .collect(),
            style: Style {
                csv: matches.get_flag("csv"),
                final_only: matches.get_flag("final_only"),
                grouped: matches.get_flag("grouped"),
            },
        })
    }
}

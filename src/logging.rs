//! The logger behind the `log` macros: `UCX_LOG_LEVEL`, `UCX_LOG_FILE` and the shape of a line.
//!
//! A line is one `write` and takes no lock, so lines of threads and ranks do not mix, and a child
//! forked while another thread was logging can still log.

use std::fmt::{self, Write as _};
use std::fs::{File, OpenOptions};
use std::io::{self, Write as _};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::SystemTime;

use once_cell::race::OnceBox;

use crate::error::Error;
use crate::sys::fork::PerProcess;
use crate::sys::log_output;
use crate::sys::sync::Mutex;

/// How much to log. Each level includes those before it; the numbers are `ucs_log_level_t`'s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Level {
    Fatal,
    Error,
    #[default]
    Warn,
    Diag,
    Info,
    Debug,
    Trace,
    Req,
    Data,
    Async,
    Func,
    Poll,
}

impl Level {
    /// Every level, at the index of its number.
    pub const ALL: [Self; 12] = {
        use Level::*;
        [
            Fatal, Error, Warn, Diag, Info, Debug, Trace, Req, Data, Async, Func, Poll,
        ]
    };

    /// The values that `UCX_LOG_LEVEL` takes, for messages.
    pub const ACCEPTED: &str =
        "fatal, error, warn, diag, info, debug, trace, req, data, async, func or poll";

    /// The name shown in a log line.
    pub fn name(self) -> &'static str {
        [
            "FATAL", "ERROR", "WARN", "DIAG", "INFO", "DEBUG", "TRACE", "REQ", "DATA", "ASYNC",
            "FUNC", "POLL",
        ][self as usize]
    }

    /// The level with this name, in any letter case.
    pub fn parse(text: &str) -> Option<Self> {
        let named = |level: &Self| level.name().eq_ignore_ascii_case(text.trim());
        Self::ALL.into_iter().find(named)
    }

    fn filter(self) -> log::LevelFilter {
        match self {
            Self::Fatal => log::LevelFilter::Off,
            Self::Error => log::LevelFilter::Error,
            Self::Warn | Self::Diag => log::LevelFilter::Warn,
            Self::Info => log::LevelFilter::Info,
            Self::Debug => log::LevelFilter::Debug,
            _ => log::LevelFilter::Trace,
        }
    }
}

static LEVEL: AtomicU8 = AtomicU8::new(Level::Warn as u8);
/// Standard output while unset.
static FILE: OnceBox<File> = OnceBox::new();

/// Takes a message with its file, line and module, and says whether it has dealt with it.
pub type Diversion = fn(Level, &str, u32, &str, fmt::Arguments<'_>) -> bool;
static DIVERSION: OnceBox<Diversion> = OnceBox::new();

/// Offers every later message to `diversion` first. The first one given stays for good.
pub fn divert(diversion: Diversion) {
    DIVERSION.get_or_init(|| Box::new(diversion));
}

/// Installs the logger from the environment. Later calls cost one load.
pub fn init() {
    // Threads that race each do it. One that waited for another would wait for ever in a forked child.
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    static HAS_LOGGER: AtomicBool = AtomicBool::new(false);
    if !IS_DONE.load(Acquire) {
        // A Rust program that links the core may have its own logger, which then stays.
        if !HAS_LOGGER.swap(true, Relaxed) {
            let _ = log::set_logger(&Logger);
        }
        // A bad level is reported with the other settings, when a configuration is read.
        let level = std::env::var("UCX_LOG_LEVEL").ok();
        store_level(level.as_deref().and_then(Level::parse).unwrap_or_default());
        if let Some(name) = std::env::var_os("UCX_LOG_FILE") {
            set_file(&name.to_string_lossy());
        }
        IS_DONE.store(true, Release);
    }
}

/// The most detailed level that is logged.
pub fn level() -> Level {
    init();
    Level::ALL[usize::from(LEVEL.load(Relaxed))]
}

/// Changes the level for the whole process.
pub fn set_level(level: Level) {
    init();
    store_level(level);
}

fn store_level(level: Level) {
    LEVEL.store(level as u8, Relaxed);
    log::set_max_level(level.filter());
}

/// Sends the log where a `UCX_LOG_FILE` value says. The first file opened stays for good.
pub(crate) fn set_file(name: &str) {
    let name = name.trim();
    if FILE.get().is_some() || name.is_empty() || name.eq_ignore_ascii_case("stdout") {
        return;
    }
    let opened = if name.eq_ignore_ascii_case("stderr") {
        io::stderr().as_fd().try_clone_to_owned().map(File::from)
    } else {
        // Appending lets the ranks of a job share a file.
        let path = expand(name.strip_prefix("file:").unwrap_or(name));
        OpenOptions::new().create(true).append(true).open(path)
    };
    match opened {
        Ok(file) => drop(FILE.set(Box::new(file))),
        Err(error) => log::warn!("cannot open UCX_LOG_FILE '{name}': {error}; logging to stdout"),
    }
}

/// Fills in `%p` (process id) and `%h` (host name).
pub fn expand(template: &str) -> String {
    template
        .replace("%p", &std::process::id().to_string())
        .replace("%h", &log_output::host_name())
}

/// The result of a function that is not built. Logs its name on the first call.
#[cold]
pub fn unsupported(name: &'static str) -> Error {
    warn_once(format!("{name} is not supported by this library"));
    Error::Unsupported
}

/// Logs a warning, unless this process has logged the same one.
pub fn warn_once(text: String) {
    static LOGGED: PerProcess<Mutex<Vec<String>>> = PerProcess::new();
    init();
    let mut logged = LOGGED.get().lock();
    if !logged.contains(&text) {
        log::warn!("{text}");
        logged.push(text);
    }
}

/// Writes one line whatever the level. `component` is `UCX`, or the name of a libucs user.
pub fn write(level: Level, component: &str, file: &str, line: u32, message: fmt::Arguments<'_>) {
    let format = |out: &mut dyn fmt::Write| format_line(out, level, component, file, line, message);
    // A line of ordinary length needs no heap, so it can say that there is none.
    let (mut short, mut long) = (arrayvec::ArrayString::<1024>::new(), String::new());
    let text = match format(&mut short) {
        Ok(()) => short.as_str(),
        Err(_) => format(&mut long).map_or("", |()| &long),
    };
    // A log that cannot be written has nowhere to say so.
    let _ = match FILE.get() {
        Some(mut file) => file.write_all(text.as_bytes()),
        None => log_output::write_stdout(text.as_bytes()),
    };
}

/// Escapes what is written through it.
struct Escaping<'a>(&'a mut dyn fmt::Write);

impl fmt::Write for Escaping<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        write!(self.0, "{}", Escaped(text))
    }
}

fn format_line(
    out: &mut dyn fmt::Write,
    level: Level,
    component: &str,
    file: &str,
    line: u32,
    message: fmt::Arguments<'_>,
) -> fmt::Result {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let file = file.rsplit('/').next().unwrap_or(file);
    write!(
        Escaping(out),
        "[{}.{:06}] [{}:{:<5}:0] {file:>17}:{line:<4} {component:<4} {:<5} {message}",
        now.as_secs(),
        now.subsec_micros(),
        log_output::host_name(),
        std::process::id(),
        level.name(),
    )?;
    out.write_char('\n')
}

/// Shows text with its control characters escaped, so that it cannot forge a line or steer a
/// terminal.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c.is_control() {
            true => write!(f, "{}", c.escape_default()),
            false => f.write_char(c),
        })
    }
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &log::Record<'_>) {
        let level = match record.level() {
            log::Level::Error => Level::Error,
            log::Level::Warn => Level::Warn,
            log::Level::Info => Level::Info,
            log::Level::Debug => Level::Debug,
            log::Level::Trace => Level::Trace,
        };
        let (file, line) = (record.file().unwrap_or(""), record.line().unwrap_or(0));
        let (module, message) = (record.module_path().unwrap_or(""), *record.args());
        if !DIVERSION
            .get()
            .is_some_and(|take| take(level, file, line, module, message))
        {
            write(level, "UCX", file, line, message);
        }
    }

    fn flush(&self) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_parse_by_name_and_index_by_number() {
        for (number, level) in Level::ALL.into_iter().enumerate() {
            assert_eq!(level as usize, number);
            assert_eq!(Level::parse(&level.name().to_lowercase()), Some(level));
        }
        assert_eq!(Level::parse("loud"), None);
    }

    #[test]
    fn a_message_stays_on_its_line() {
        let message = format_args!("a\nb\x1b[2J");
        let mut line = String::new();
        format_line(&mut line, Level::Warn, "UCX", "src/x.rs", 7, message).unwrap();
        assert!(
            line.ends_with(" x.rs:7    UCX  WARN  a\\nb\\u{1b}[2J\n"),
            "{line}"
        );
    }

    #[test]
    fn file_names_take_the_process_id() {
        assert_eq!(expand("a.%p.log"), format!("a.{}.log", std::process::id()));
    }
}

//! `rucx run`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use rucx::stats::{REPORT_DIR_VARIABLE, reader};
use rucx::sys::supervise;

use crate::install::Install;
use crate::mpi::Mpi;
use crate::report::Report;
use crate::{launcher, report_file};

/// With 126 and 127, the statuses by which `env` and `timeout` tell their failure from the command's.
pub const OWN_FAILURE: u8 = 125;

pub struct Options {
    /// Never empty.
    pub command: Vec<OsString>,
    pub audit: bool,
    pub report: bool,
    pub report_json: Option<PathBuf>,
}

/// Returns only if the command did not run, or its report was lost.
pub fn run(options: &Options) -> Result<ExitCode> {
    let mut command = launcher::command(&options.command, &Install::find()?, options.audit)?;
    let cannot_run = |error: io::Error| {
        eprintln!("rucx: cannot run {}: {error}", options.command[0].display());
        Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound {
            127
        } else {
            126
        }))
    };
    if !options.report && options.report_json.is_none() {
        return cannot_run(command.exec());
    }

    // Made first, so that a bad path does not cost a whole job.
    let json = options.report_json.as_deref().map(report_file::create);
    let json = json.transpose()?;
    let directory = tempfile::tempdir().context("cannot make a directory for the report")?;
    command.env(REPORT_DIR_VARIABLE, path::absolute(directory.path())?);
    let status = match supervise::run(command) {
        Ok(status) => status,
        Err(error) => return cannot_run(error),
    };

    let publish = move || -> io::Result<()> {
        let report = Report::of_workers(&reader::in_directory(directory.path())?);
        if let Some(mut file) = json {
            file.write_all((report.to_json() + "\n").as_bytes())?;
        }
        let table = if options.report {
            report.to_string()
        } else {
            String::new()
        };
        // In one write, so that the reports of ranks do not mix.
        let text = table + &report.advice(Mpi::of_command(&options.command));
        io::stderr().write_all(text.as_bytes())
    };
    if let Err(error) = publish() {
        eprintln!("rucx: cannot write the report: {error}");
        if status.success() {
            return Ok(ExitCode::from(OWN_FAILURE));
        }
    }
    supervise::exit_as(status)
}

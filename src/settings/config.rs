//! A configuration: which of the values given wins, and what is wrong with them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use super::loose::Syntax;
use super::sources::{self, Assignment, Origin};
use super::{Settings, inert, parse, table};
use crate::error::{Error, Result};
use crate::logging::{self, warn_once};
use crate::sys::glob;

/// Settings, with the text that they were given as.
#[derive(Clone, Debug, Default)]
pub struct Config {
    settings: Settings,
    /// By the setting's first name. Those without effect are here too.
    pub(super) given: BTreeMap<String, Assignment>,
}

/// Something wrong with the settings, in words for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    /// A bad value: no context can be made.
    Invalid(String),
    /// A bad value that UCX would start with too. The default stands.
    Unused(String),
    /// A value that was taken only in part.
    Loose(String),
    /// A name that is no setting.
    Unknown(String),
    /// A file or a line that was passed over.
    Ignored(String),
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Invalid(text)
        | Self::Unused(text)
        | Self::Loose(text)
        | Self::Unknown(text)
        | Self::Ignored(text)) = self;
        f.write_str(text)
    }
}

impl Config {
    /// Reads the standard `ucx.conf` files, `file`, the `UCX_X` variables and then those of
    /// `prefix` (`PREFIX_UCX_X` or `UCX_PREFIX_X`), each overriding the last. Logs every problem.
    pub fn read(prefix: Option<&str>, file: Option<&Path>) -> Result<Self> {
        logging::init();
        let (config, problems) = Self::check(prefix, file);
        config.configure_logger();
        let mut result = Ok(());
        for problem in problems {
            result = result.and(config.report(problem));
        }
        result.map(|()| config)
    }

    /// Logs a problem. Fails if no context may be made.
    fn report(&self, problem: Problem) -> Result {
        match problem {
            Problem::Invalid(text) => {
                log::error!("{text}");
                return Err(Error::InvalidParam);
            }
            Problem::Unused(text) => log::error!("{text}"),
            Problem::Loose(_) if !self.settings.warn_invalid_config => {}
            Problem::Unknown(_) if !self.settings.warn_unused_env_vars => {}
            Problem::Loose(text) | Problem::Unknown(text) | Problem::Ignored(text) => {
                warn_once(text)
            }
        }
        Ok(())
    }

    /// As [`read`](Self::read), but returns the problems, and keeps the default for a bad value.
    pub fn check(prefix: Option<&str>, file: Option<&Path>) -> (Self, Vec<Problem>) {
        let mut problems = Vec::new();
        let files = sources::standard_files().chain(file.map(Path::to_owned));
        let mut sources: Vec<_> = files
            .map(|path| sources::file(&path, &mut problems))
            .collect();
        sources.push(sources::environment());
        (Self::resolve(prefix, sources, &mut problems), problems)
    }

    /// Only the winning value of a setting is parsed, so a bad one in a file can be overridden.
    pub(super) fn resolve(
        prefix: Option<&str>,
        sources: Vec<Vec<Assignment>>,
        problems: &mut Vec<Problem>,
    ) -> Self {
        let mut ranked = Vec::new();
        for (source, assignments) in sources.into_iter().enumerate() {
            for assignment in assignments {
                let variable = assignment.variable.as_str();
                let prefixed = prefix.and_then(|prefix| strip_prefix(variable, prefix));
                let plain = || variable.strip_prefix("UCX_").and_then(look_up);
                let prefixed = prefixed.and_then(look_up);
                let is_prefixed = prefixed.is_some();
                match prefixed.or_else(plain) {
                    Some((name, spelling)) => {
                        ranked.push(((source, is_prefixed, spelling), name, assignment));
                    }
                    None => problems.extend(unknown(&assignment)),
                }
            }
        }
        ranked.sort_by_key(|&(rank, ..)| rank);
        let winners: BTreeMap<_, _> = ranked.into_iter().map(|(_, name, a)| (name, a)).collect();
        let mut config = Self::default();
        let assign = |(name, assignment): (String, Assignment)| {
            let is_for_all = !matches!(assignment.origin, Origin::MachineSection(..));
            Some((config.assign(name.clone(), assignment)?, name, is_for_all))
        };
        let found: Vec<_> = winners.into_iter().filter_map(assign).collect();
        problems.extend(
            found
                .into_iter()
                .map(|(problem, name, is_for_all)| match problem {
                    // A file that serves a site's other machines does not stop this one.
                    Problem::Invalid(text) if !is_for_all || !config.depends_on(&name) => {
                        Problem::Unused(text)
                    }
                    problem => problem,
                }),
        );
        config
    }

    /// Whether a bad value of a setting is worth stopping for. Those that tune the process as a whole
    /// are not, nor those of a transport that cannot come into use.
    fn depends_on(&self, name: &str) -> bool {
        let among = |prefixes: &str| prefixes.split(' ').any(|it| name.starts_with(it));
        if among("IB_ RC_") {
            self.settings.transports.verbs && !crate::sys::verbs::Sysfs::names().is_empty()
        } else if among("TCP_") {
            self.settings.transports.tcp
        } else {
            !among("LOG_ WARN_UNUSED_ BUILTIN_MEMCPY_ MEMTRACK_ NT_BUFFER_ PROFILE_ RCACHE_STAT_")
        }
    }

    /// Changes one setting, named without `UCX_`, or all that fit a pattern. A refusal changes nothing.
    pub fn modify(&mut self, name: &str, value: &str) -> Result {
        logging::init();
        let upper = name.trim().to_ascii_uppercase();
        let name = upper.strip_prefix("UCX_").unwrap_or(&upper);
        let names: Vec<_> = match name.contains(['*', '?']) {
            true => inert::all_names()
                .filter(|it| glob::matches(name, it))
                .collect(),
            false => vec![name.to_owned()],
        };
        let found: BTreeSet<_> = names.iter().filter_map(|it| Some(look_up(it)?.0)).collect();
        if found.is_empty() {
            // Programs probe for the settings of other UCX versions, so this is no warning.
            log::info!(
                "{name} is not a setting{}",
                suggestion(inert::nearest(name))
            );
            return Err(Error::InvalidParam);
        }
        let mut changed = self.clone();
        for first_name in found {
            let assignment = Assignment {
                variable: format!("UCX_{name}"),
                value: value.trim().to_owned(),
                origin: Origin::Program,
            };
            if let Some(problem) = changed.assign(first_name, assignment) {
                changed.report(problem)?;
            }
        }
        *self = changed;
        self.configure_logger();
        Ok(())
    }

    /// The text of the setting named `name`, without `UCX_`, or `None` if there is no such setting.
    /// One that has no effect here is empty unless it was given.
    pub fn value(&self, name: &str) -> Option<&str> {
        let (name, _) = look_up(name)?;
        let given = self.given.get(&name).map(|given| given.value.as_str());
        Some(
            given
                .or(table::find(&name).map(|it| it.default))
                .unwrap_or_default(),
        )
    }

    /// The values in force.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The variables that were given, are known, and change nothing in this library.
    pub fn without_effect(&self) -> impl Iterator<Item = &str> {
        let given = self
            .given
            .iter()
            .filter(|(name, _)| table::find(name).is_none());
        given.map(|(_, assignment)| assignment.variable.as_str())
    }

    /// Stores a value, unless the problem with it is `Invalid`.
    fn assign(&mut self, name: String, assignment: Assignment) -> Option<Problem> {
        let Assignment {
            variable,
            value,
            origin,
        } = &assignment;
        let setting = table::find(&name);
        let (syntax, accepts) =
            setting.map_or((Syntax::Size, table::SIZE), |it| (it.syntax, it.accepts));
        let mut store = |text: &str| match setting {
            Some(setting) => setting.store(&mut self.settings, text).is_some(),
            None => {
                !inert::is_size(&name)
                    || text.is_empty()
                    || parse::auto_or(text, parse::memory).is_some()
            }
        };
        let mut problem = None;
        if !store(value) {
            let what = format!("'{value}' for {variable} in {origin}");
            let Some(reading) = syntax.reading(value).filter(|it| store(it)) else {
                return Some(Problem::Invalid(format!(
                    "invalid value {what}; it accepts {accepts}"
                )));
            };
            let text = format!("{what} is taken as '{reading}'; it accepts {accepts}");
            problem = Some(Problem::Loose(text));
        }
        self.given.insert(name, assignment);
        problem
    }

    /// The logger reads its plain variables itself, before any file can be reported on.
    fn configure_logger(&self) {
        let given_elsewhere = |name| {
            let given = self.given.get(name);
            given.is_some_and(|a| {
                a.origin != Origin::Environment || !a.variable.starts_with("UCX_LOG")
            })
        };
        if given_elsewhere("LOG_LEVEL") {
            logging::set_level(self.settings.log_level);
        }
        if given_elsewhere("LOG_FILE") {
            logging::set_file(&self.settings.log_file);
        }
    }
}

/// The `X` of `PREFIX_UCX_X` or `UCX_PREFIX_X`.
fn strip_prefix<'a>(variable: &'a str, prefix: &str) -> Option<&'a str> {
    let before = || variable.strip_prefix(prefix)?.strip_prefix("_UCX_");
    let after = || {
        variable
            .strip_prefix("UCX_")?
            .strip_prefix(prefix)?
            .strip_prefix('_')
    };
    before().or_else(after)
}

/// The first name of the setting spelt `name`, and the rank of that spelling.
fn look_up(name: &str) -> Option<(String, usize)> {
    let effective = table::TABLE.iter().find_map(|setting| {
        let spelling = setting.names.iter().position(|&known| known == name)?;
        Some((setting.names[0].to_owned(), spelling))
    });
    effective.or_else(|| inert::contains(name).then(|| (name.to_owned(), 0)))
}

/// The complaint about a variable that names no setting, unless it is another program's.
fn unknown(
    Assignment {
        variable, origin, ..
    }: &Assignment,
) -> Option<Problem> {
    let name = match variable.strip_prefix("UCX_") {
        Some(name) => name,
        // A file may hold the settings of UCC and others too.
        None if *origin == Origin::Environment || look_up(variable).is_none() => return None,
        None => variable,
    };
    // In `UCX_MPI_TLS` the first word is a program's prefix; in `UCX_SYVS_SEG_SIZE`, a slip.
    let after_prefix = name.split_once('_').and_then(|(_, rest)| look_up(rest));
    let nearest = inert::nearest(&name.to_ascii_uppercase());
    if after_prefix.is_some() && nearest.as_ref().is_none_or(|&(edits, _)| edits > 1) {
        return None;
    }
    let suggestion = suggestion(nearest);
    Some(Problem::Unknown(format!(
        "{variable} in {origin} is not a setting{suggestion}"
    )))
}

fn suggestion(nearest: Option<(usize, String)>) -> String {
    nearest.map_or_else(String::new, |(_, name)| {
        format!("; did you mean UCX_{name}?")
    })
}

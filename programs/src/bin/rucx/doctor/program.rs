//! Which UCX a program loads, and whether this library has all that it imports.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use elf::ElfStream;
use elf::endian::AnyEndian;

use super::Findings;
use super::Verdict::{Failure, Fine, Note};
use crate::install::{Install, search_path};

const LAYERS: [&str; 4] = ["ucp", "uct", "ucs", "ucm"];

pub fn check(findings: &mut Findings, install: &Install, program: &Path) -> Result<()> {
    let name = program.display();
    let Some(path) = search_path(program).or(program.is_file().then(|| program.to_owned())) else {
        findings.problem(
            Failure,
            "program",
            &format!("cannot find {name}"),
            "give its path",
        );
        return Ok(());
    };
    if let Err(error) = Symbols::of(&path) {
        let text = format!("cannot read {name} as a binary: {error}");
        findings.problem(
            Failure,
            "program",
            &text,
            "name the binary or the library that calls UCX",
        );
        return Ok(());
    }
    let (ucx, others): (Vec<_>, Vec<_>) = dependencies(&path)?
        .into_iter()
        .partition(|(name, _)| is_ucx(name));
    let ours = install.lib.canonicalize()?;
    let foreign = ucx
        .iter()
        .find(|(_, path)| path.as_deref().and_then(Path::parent) != Some(&ours));
    let command = if name.to_string().contains(".so") {
        format!("PROGRAM, for a program that loads {name}")
    } else {
        name.to_string()
    };
    match foreign {
        Some((library, path)) => {
            let loads = path.as_ref().map_or(format!("finds no {library}"), |path| {
                format!("loads {}", path.display())
            });
            let remedy = format!("to use this library: rucx run {command}");
            findings.problem(
                Note,
                "program",
                &format!("by itself, {name} {loads}"),
                &remedy,
            );
        }
        None if ucx.is_empty() => {
            let text = format!("{name} loads no UCX at its start, though a plugin may");
            let remedy = format!("see what it does: rucx run --report {command}");
            findings.problem(Note, "program", &text, &remedy);
            return Ok(());
        }
        None => findings.add(Fine, "program", &format!("{name} loads this library")),
    }

    let mut symbols = Symbols::default();
    for file in others
        .into_iter()
        .filter_map(|(_, path)| path)
        .chain([path, install.core()])
    {
        let more = Symbols::of(&file).with_context(|| format!("cannot read {}", file.display()))?;
        symbols.imported.extend(more.imported);
        symbols.defined.extend(more.defined);
    }
    let missing: Vec<_> = symbols
        .imported
        .difference(&symbols.defined)
        .cloned()
        .collect();
    if missing.is_empty() {
        let text = format!(
            "this library has all {} UCX symbols that it imports",
            symbols.imported.len()
        );
        findings.add(Fine, "program", &text);
    } else {
        let text = format!("this library lacks {}", missing.join(", "));
        findings.problem(
            Failure,
            "program",
            &text,
            "keep this program on its own UCX, and report the names",
        );
    }
    Ok(())
}

/// Whether a file name is that of a UCX library, under a wheel's hashed name too.
fn is_ucx(name: &str) -> bool {
    let file = name.rsplit('/').next().unwrap_or(name);
    let stem = file.split(['.', '-']).next().unwrap_or(file);
    stem.strip_prefix("lib")
        .is_some_and(|stem| LAYERS.contains(&stem))
}

/// Each library that the loader would bring in: its name, and its real path if it is found.
fn dependencies(program: &Path) -> Result<Vec<(String, Option<PathBuf>)>> {
    let output = Command::new("ldd")
        .arg(path::absolute(program)?)
        .output()
        .context("cannot run ldd")?;
    let entry = |line: &str| {
        let line = line
            .rsplit_once(" (0x")
            .map_or(line, |(line, _)| line)
            .trim();
        let (name, path) = line.split_once(" => ").unwrap_or((line, line));
        let path = Some(Path::new(path)).filter(|path| path.is_absolute());
        (
            name.to_owned(),
            path.and_then(|path| path.canonicalize().ok()),
        )
    };
    Ok(String::from_utf8_lossy(&output.stdout)
        .lines()
        .map(entry)
        .collect())
}

/// The dynamic symbols that have one of UCX's prefixes.
#[derive(Default)]
struct Symbols {
    imported: BTreeSet<String>,
    defined: BTreeSet<String>,
}

impl Symbols {
    fn of(path: &Path) -> Result<Self> {
        let mut file = ElfStream::<AnyEndian, _>::open_stream(File::open(path)?)?;
        let mut symbols = Self::default();
        if let Some((table, names)) = file.dynamic_symbol_table()? {
            for symbol in table {
                let name = names.get(symbol.st_name as usize)?;
                if !name
                    .split_once('_')
                    .is_some_and(|(prefix, _)| LAYERS.contains(&prefix))
                {
                    continue;
                }
                if !symbol.is_undefined() {
                    symbols.defined.insert(name.to_owned());
                } else if symbol.st_bind() != elf::abi::STB_WEAK {
                    symbols.imported.insert(name.to_owned());
                }
            }
        }
        Ok(symbols)
    }
}

//! The installed libraries, and the variables that make a program load them.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const CORE: &str = "librucx.so.0";
const FACES: [&str; 4] = ["libucp.so.0", "libuct.so.0", "libucs.so.0", "libucm.so.0"];
const AUDIT: &str = "librucx-audit.so";

/// The tree that this program was installed in.
pub struct Install {
    pub lib: PathBuf,
}

impl Install {
    pub fn find() -> Result<Self> {
        let program = env::current_exe().context("cannot find this program's own path")?;
        let lib = program
            .ancestors()
            .nth(2)
            .unwrap_or(Path::new("/"))
            .join("lib");
        for name in FACES.into_iter().chain([CORE, AUDIT]) {
            let path = lib.join(name);
            ensure!(
                path.is_file(),
                "{} is missing; run the rucx that `make install` put in PREFIX/bin",
                path.display()
            );
        }
        Ok(Self { lib })
    }

    /// The library that holds all the code.
    pub fn core(&self) -> PathBuf {
        self.lib.join(CORE)
    }

    /// The `rucx` program.
    pub fn program(&self) -> PathBuf {
        self.lib.with_file_name("bin").join("rucx")
    }

    /// The loader's variables, with the user's own entries kept in front of ours.
    pub fn variables(&self, audit: bool) -> Result<Vec<(&'static str, OsString)>> {
        let has = |byte| self.lib.as_os_str().as_bytes().contains(&byte);
        ensure!(
            !has(b':') && !has(b'$') && (audit || !has(b' ')),
            "the loader cannot preload from {}; move the install to a path without a colon, a \
             dollar sign or, for --no-audit, a space",
            self.lib.display()
        );
        // A space would split an entry of `LD_PRELOAD`, so the audit module supplies the directory.
        let directory = if has(b' ') { Path::new("") } else { &self.lib };
        let faces = FACES.map(|name| directory.join(name));
        let mut variables = vec![extended("LD_PRELOAD", b": ", &faces)];
        if audit {
            variables.push(extended("LD_AUDIT", b":", &[self.lib.join(AUDIT)]));
        }
        Ok(variables)
    }
}

/// A list variable with `ours` at its end, in place of any entries with the same file names.
fn extended(name: &'static str, separators: &[u8], ours: &[PathBuf]) -> (&'static str, OsString) {
    let old = env::var_os(name).unwrap_or_default();
    let kept = old
        .as_bytes()
        .split(|byte| separators.contains(byte))
        .filter(|entry| {
            let file = Path::new(OsStr::from_bytes(entry)).file_name();
            file.is_some() && ours.iter().all(|our| our.file_name() != file)
        });
    let entries: Vec<_> = kept
        .chain(ours.iter().map(|our| our.as_os_str().as_bytes()))
        .collect();
    (name, OsString::from_vec(entries.join(&b':')))
}

/// The file that a shell would run for `program`.
pub fn search_path(program: &Path) -> Option<PathBuf> {
    if program.as_os_str().as_bytes().contains(&b'/') {
        return program.is_file().then(|| program.to_owned());
    }
    let directories = env::var_os("PATH")?;
    env::split_paths(&directories)
        .map(|dir| dir.join(program))
        .find(|path| path.is_file())
}

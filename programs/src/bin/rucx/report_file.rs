//! The file of `--report-json`, which the ranks of a job may all be told to write.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rucx::logging::expand;

/// Opens the file that `template` names, empty. If another rank holds that file, this one gets
/// `NAME.HOST.PID.json` beside it.
pub fn create(template: &Path) -> Result<File> {
    let path = template
        .to_str()
        .map_or(template.into(), |it| PathBuf::from(expand(it)));
    let cannot_write = |path: &Path| format!("cannot write {}", path.display());
    if let Some(file) = claim(&path).with_context(|| cannot_write(&path))? {
        return Ok(file);
    }
    let ending = path.extension().map(|it| format!(".{}", it.display()));
    let own = path.with_extension(expand("%h.%p") + &ending.unwrap_or_default());
    File::create(&own).with_context(|| cannot_write(&own))
}

/// Ranks run at the same time, so a lock tells their files from those of an earlier job.
fn claim(path: &Path) -> io::Result<Option<File>> {
    let mut options = File::options();
    let file = options
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    // A pipe or a terminal is there to be shared.
    if !file.metadata()?.is_file() {
        return Ok(Some(file));
    }
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        // The file system has no locks, so any rank but the first may be in another's way.
        Err(_) if rucx::stats::rank().is_some_and(|rank| rank > 0) => Ok(None),
        _ => file.set_len(0).map(|()| Some(file)),
    }
}

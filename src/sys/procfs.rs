//! Reading the files of `/proc`.

use procfs_core::FromRead;

/// The content of a file, if it can be read and parsed. Names in it need not be UTF-8.
pub fn read<T: FromRead>(path: &str) -> Option<T> {
    let bytes = std::fs::read(path).ok()?;
    T::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

//! The installed library, called through its C interface so that a command sees what programs get.

use std::ffi::{CStr, c_char};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rucx::error::Error;

pub struct Library {
    pub path: PathBuf,
    /// It stays loaded for good.
    pub handle: ManuallyDrop<libloading::Library>,
}

/// Calls one of the library's functions. The arguments must have the types that it declares, and
/// the call must be in an `unsafe` block.
#[macro_export]
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr),*) $(-> $result:ty)?) => {
        $library.handle.get::<unsafe extern "C" fn($($crate::call!(@type $argument)),*) $(-> $result)?>(
            stringify!($name).as_bytes(),
        )?($($argument),*)
    };
    (@type $argument:expr) => { _ };
}

/// As `call`, for a function that returns a status. Gives a `Result`.
#[macro_export]
macro_rules! attempt {
    ($library:expr, $name:ident($($argument:expr),*)) => {
        $crate::library::check(
            stringify!($name),
            $crate::call!($library, $name($($argument),*) -> i8),
        )
    };
}

impl Library {
    pub fn open() -> Result<Self> {
        let program = std::env::current_exe().context("cannot find this program's own path")?;
        let prefix = program.ancestors().nth(2).unwrap_or(Path::new("/"));
        let path = prefix.join("lib/librucx.so.0");
        // SAFETY: the library runs nothing when it is loaded.
        let handle = unsafe { libloading::Library::new(&path) }.context(
            "cannot load the library; run the program that `make install` put in PREFIX/bin",
        )?;
        let handle = ManuallyDrop::new(handle);
        Ok(Self { path, handle })
    }
}

/// The result that a `ucs_status_t` stands for.
#[inline]
pub fn check(what: &str, status: i8) -> Result<()> {
    match status {
        0.. => Ok(()),
        _ => bail!(
            "{what} failed: {}",
            Error::from_code(status).unwrap_or(Error::Io)
        ),
    }
}

/// The text in a C array.
pub fn name(array: &[c_char]) -> String {
    let bytes: Vec<_> = array
        .iter()
        .map(|&it| it as u8)
        .take_while(|&it| it != 0)
        .collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// What `print` writes to a C stream.
pub fn capture(print: impl FnOnce(*mut libc::FILE) -> Result<()>) -> Result<String> {
    let (mut start, mut len) = (std::ptr::null_mut(), 0);
    // SAFETY: the stream is checked and closed, after which `start` is a C string from `malloc`.
    unsafe {
        let stream = libc::open_memstream(&raw mut start, &raw mut len);
        ensure!(!stream.is_null(), "out of memory");
        let result = print(stream);
        libc::fclose(stream);
        let text = CStr::from_ptr(start).to_string_lossy().into_owned();
        libc::free(start.cast());
        result.map(|()| text)
    }
}

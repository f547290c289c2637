//! libibverbs, opened at run time so that one binary also loads on hosts without it.
//!
//! Each object is destroyed on drop, and keeps alive the objects that it depends on.

mod device;
mod ffi;
mod memory;
mod pair;
mod queues;
mod sysfs;

pub use device::{Device, Event, LinkLayer, PortInfo, Route};
pub use memory::{Access, Key, Local, Pinned, Region};
pub use pair::{AddressHandle, Destination, Payload, Peer, QueuePair, Remote, Retries, Verb, Work};
pub use queues::{Completion, CompletionQueue, Fault, ReceiveQueue};
pub use sysfs::Sysfs;

/// The most receives that one call posts, and completions that one reads.
pub const BATCH: usize = 16;
/// The most send requests that one call posts.
pub const CHAIN: usize = 32;
/// The most parts that one request gathers: a frame's header, body and trailer.
pub const PARTS: usize = 3;

/// How often this thread has made the calls of the data path.
#[cfg(test)]
pub mod counts {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Counts {
        pub post_send: usize,
        pub requests: usize,
        pub signalled: usize,
        pub post_recv: usize,
        pub reg_mr: usize,
        /// The registration cache's: taking its lock, asking about losses, and listing mappings.
        pub cache_locks: usize,
        pub cache_ioctls: usize,
        pub map_reads: usize,
    }

    thread_local!(static COUNTS: std::cell::RefCell<Counts> = Default::default());

    pub fn add(change: impl FnOnce(&mut Counts)) {
        COUNTS.with_borrow_mut(change);
    }

    /// The counts since the last call.
    pub fn take() -> Counts {
        COUNTS.take()
    }
}

/// The controls of the stand-in library, for tests that run under its `fabric`.
#[cfg(test)]
pub mod standin {
    use std::ffi::{CString, c_char, c_long};

    type Control = unsafe extern "C" fn(*const c_char, *const c_char, c_long) -> c_long;

    fn control() -> Option<Control> {
        super::ffi::library().ok()?;
        // SAFETY: the library is already loaded for good, and the type is that of its source.
        unsafe {
            let library = libloading::Library::new("libibverbs.so.1").ok()?;
            library.get(b"standin_control").ok().map(|it| *it)
        }
    }

    pub fn is_present() -> bool {
        control().is_some()
    }

    /// Sets one of a device's settings or counters, and returns what it was. `fabric.h` names them.
    #[track_caller]
    pub fn set(device: &str, name: &str, value: i64) -> i64 {
        let control = control().expect("it needs the stand-in: make test-standin");
        let words = [device, name].map(|it| CString::new(it).unwrap());
        // SAFETY: both are strings.
        let before = unsafe { control(words[0].as_ptr(), words[1].as_ptr(), value) };
        assert!(before >= 0, "{device} has no {name}");
        before
    }

    /// A counter, which then starts again.
    #[track_caller]
    pub fn take(device: &str, name: &str) -> i64 {
        set(device, name, 0)
    }
}

//! libucs: services that UCX programs use beside communication.

pub(crate) mod async_context;
mod class;
mod config;
mod crc;
mod debug;
#[expect(dead_code, reason = "some items are only for the headers")]
mod global_opts;
pub(crate) mod instrument;
#[expect(dead_code, reason = "some items are only for the headers")]
pub(crate) mod log;
mod memory_type;
mod memtype_cache;
#[expect(dead_code, reason = "some items are only for the headers")]
mod mpool;
mod pgtable;
#[expect(dead_code, reason = "some items are only for the headers")]
mod rcache;
#[expect(dead_code, reason = "some items are only for the headers")]
mod sock;
#[expect(dead_code, reason = "some items are only for the headers")]
mod spinlock;
pub mod status;
mod string;
mod string_buffer;
mod string_set;
mod stubs;
mod thread_mode;
pub mod types;
mod uid;

/// cbindgen:ignore
pub(crate) mod private;
mod text;
/// cbindgen:ignore
mod variadic;

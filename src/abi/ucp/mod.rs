//! libucp: the protocol interface that MPI libraries and most other programs use.

#[macro_use]
mod fields;

pub mod am;
pub mod compat;
pub mod config;
pub mod context;
pub mod datatype;
mod deliver;
pub mod device;
pub mod endpoint;
mod handles;
pub mod listener;
pub mod memory;
mod params;
mod pool;
pub mod print;
mod receive;
pub mod request;
pub mod rma;
mod send;
pub mod stream;
pub mod tag;
pub mod types;
pub mod wakeup;
pub mod worker;

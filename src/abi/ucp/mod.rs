//! libucp: the protocol interface that MPI libraries and most other programs use.

#[macro_use]
mod fields;

mod am;
mod compat;
mod config;
mod context;
mod datatype;
mod deliver;
mod device;
mod endpoint;
mod handles;
mod headroom;
mod listener;
mod location;
mod memory;
mod ownership;
mod params;
mod pool;
mod print;
mod receive;
mod request;
mod rma;
mod send;
mod stream;
mod tag;
pub mod types;
mod wakeup;
mod worker;

//! Device memory on its way to and from frames, through pinned pieces of host memory.
//!
//! One staged copy runs at a time, while a transport carries the piece before or after it. A call waits
//! for that copy when it needs the result, which takes about as long as a `memcpy` of one piece would.

mod buffer;
mod outflow;
mod registry;
mod stager;

pub use buffer::DeviceBuffer;
pub use outflow::Outflow;
pub use registry::{Registry, register};
pub use stager::{Landing, SharedStager, Stager, Writer};

//! Memory that is open to peers, the keys that name it, and bytes on their way out.

mod attachment;
pub mod device;
mod key;
mod payload;
mod region;
mod view;

pub use key::{DeviceKey, ENVELOPE as KEY_ENVELOPE, KeyFields, RemoteKey};
pub use payload::Payload;
pub use region::{Backing, Region, Regions};
pub use view::View;

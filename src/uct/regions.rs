//! The memory of this process that peers may reach through frames.

use std::collections::BTreeMap;

use super::key::Window;
use crate::error::Error;
use crate::sys::fork::PerProcess;
use crate::sys::random;
use crate::sys::span::Dst;
use crate::sys::sync::RwLock;

/// By secret.
static REGIONS: PerProcess<RwLock<BTreeMap<u64, Entry>>> = PerProcess::new();

struct Entry {
    bytes: Dst<'static>,
    rights: u8,
}

// SAFETY: registered memory belongs to the process, and a view only copies.
unsafe impl Send for Entry {}
// SAFETY: an entry never changes, and its view only copies, as a peer may at any time.
unsafe impl Sync for Entry {}

/// Keeps a region open to those who know its secret. Once dropped, nothing touches the memory.
pub struct Opened {
    pub secret: u64,
}

impl Opened {
    pub fn new(bytes: Dst<'static>, rights: u8) -> Self {
        Self::under(random::secret(), bytes, rights)
    }

    /// No other region that is open has this secret.
    pub fn under(secret: u64, bytes: Dst<'static>, rights: u8) -> Self {
        REGIONS
            .get()
            .write()
            .insert(secret, Entry { bytes, rights });
        Self { secret }
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        REGIONS.get().write().remove(&self.secret);
    }
}

/// A range that a peer asks for.
#[derive(Clone, Copy, Debug)]
pub struct RemoteRange {
    pub secret: u64,
    pub address: u64,
    pub len: usize,
}

impl RemoteRange {
    /// Runs `action` on the range, if a region with this right holds it.
    pub fn with<R>(self, right: u8, action: impl FnOnce(Dst<'_>) -> R) -> Option<R> {
        let regions = REGIONS.get().read();
        let &Entry { bytes, rights } = regions.get(&self.secret)?;
        let window = Window {
            start: bytes.as_ptr().addr() as u64,
            len: bytes.len() as u64,
            rights,
        };
        let offset = window.offset(self.address, self.len, right)?;
        Some(action(bytes.skip(offset).take(self.len)))
    }

    /// Logs that no region holds the range, and returns the error that ends the connection.
    pub fn refuse(self) -> Error {
        let Self { address, len, .. } = self;
        log::warn!(
            "a peer's key does not open {len} bytes at {address:#x}, so its connection ends"
        );
        Error::InvalidAddr
    }

    /// What is left after the first `count` bytes.
    pub fn skip(self, count: usize) -> Self {
        Self {
            address: self.address.wrapping_add(count as u64),
            len: self.len - count,
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::uct::key::{GET, PUT};

    #[test]
    fn a_range_needs_the_secret_the_right_and_the_bounds() {
        let bytes = Dst::from(&mut vec![0u8; 16].leak()[..]);
        let opened = Opened::new(bytes, GET);
        let (secret, address) = (opened.secret, bytes.as_ptr().addr() as u64);
        let len = |secret, address, len, right| {
            let range = RemoteRange {
                secret,
                address,
                len,
            };
            range.with(right, |bytes| bytes.len())
        };
        assert_eq!(len(secret, address + 4, 12, GET), Some(12));
        assert_eq!(len(secret, address + 4, 13, GET), None);
        assert_eq!(len(secret, address - 1, 2, GET), None);
        assert_eq!(len(secret, address + 4, usize::MAX, GET), None);
        assert_eq!(len(secret, address, 1, PUT), None);
        assert_eq!(len(!secret, address, 1, GET), None);
        drop(opened);
        assert_eq!(len(secret, address, 1, GET), None);
    }
}

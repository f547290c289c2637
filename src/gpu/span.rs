//! Views of device memory. They have no pointer and no way to copy, so the CPU cannot touch it.

/// A GPU as the program has set it up. The number means something only to this process's driver,
/// and one GPU has several if the program resets it or gives it several CUDA contexts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Device(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Memory that stays on the device.
    Device,
    /// Memory whose pages follow whoever touches them.
    Managed,
}

/// Bytes that only a device's copies may read or write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceSpan {
    address: u64,
    len: usize,
    allocation: u64,
    device: Device,
    kind: Kind,
}

impl DeviceSpan {
    /// `allocation` is the driver's identity for the memory at `address`, or 0 if it has none.
    ///
    /// # Safety
    ///
    /// The range must stay allocated for as long as the view, or one cut from it, is used. For a
    /// buffer given to a worker, that is until its operation completes.
    pub unsafe fn from_raw(
        device: Device,
        kind: Kind,
        allocation: u64,
        address: u64,
        len: usize,
    ) -> Self {
        Self {
            address,
            len,
            allocation,
            device,
            kind,
        }
    }

    pub fn address(self) -> u64 {
        self.address
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    pub fn device(self) -> Device {
        self.device
    }

    pub fn kind(self) -> Kind {
        self.kind
    }

    /// An identity that this process never gives to other memory, or 0. It is that of the first
    /// mapping when the view was made over several, so it cannot stand for the whole view.
    pub fn allocation(self) -> u64 {
        self.allocation
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.address < other.address + other.len as u64
            && other.address < self.address + self.len as u64
    }

    /// At most the first `count` bytes.
    pub fn take(self, count: usize) -> Self {
        let len = self.len.min(count);
        Self { len, ..self }
    }

    /// What follows the first `count` bytes, which may be nothing.
    pub fn skip(self, count: usize) -> Self {
        let count = self.len.min(count);
        let (address, len) = (self.address + count as u64, self.len - count);
        Self {
            address,
            len,
            ..self
        }
    }

    /// The `len` bytes at `offset`, if all of them are there.
    pub fn range(self, offset: usize, len: usize) -> Option<Self> {
        (len <= self.len.checked_sub(offset)?).then(|| self.skip(offset).take(len))
    }
}

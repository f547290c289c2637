//! How one process names its device memory to another.

use super::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Vendor {
    Cuda = 1,
}

/// A range of whole allocations. Two handles are equal only if they name the same memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Handle {
    pub vendor: Vendor,
    /// A random identity of the owner, since process numbers repeat between containers.
    pub process: u64,
    /// The UUID of the GPU, since device numbers differ between processes.
    pub gpu: [u8; 16],
    /// Changes when other memory takes the same addresses.
    pub identity: u64,
    /// The range, by the owner's addresses.
    pub start: u64,
    pub len: u64,
    /// How many files an importer needs besides.
    pub descriptors: u32,
    /// The vendor's own part.
    pub bytes: Box<[u8]>,
}

impl Handle {
    /// The most that `bytes` may hold in a key or an offer.
    pub const LONGEST: usize = 896;

    /// Appends the form for the wire, which does not hold its own length.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.vendor as u8);
        out.extend(self.process.to_le_bytes());
        out.extend(self.gpu);
        out.extend(self.identity.to_le_bytes());
        out.extend(self.start.to_le_bytes());
        out.extend(self.len.to_le_bytes());
        out.extend(self.descriptors.to_le_bytes());
        out.extend(&self.bytes);
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, Fault> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Fault> {
            let short = Fault::Invalid("the GPU memory handle is cut short");
            let (first, rest) = bytes.split_first_chunk().ok_or(short)?;
            *bytes = rest;
            Ok(*first)
        }
        let bytes = &mut bytes;
        let vendor = match take(bytes)? {
            [1] => Vendor::Cuda,
            _ => return Err(Fault::Unsupported("the peer's GPU is of an unknown make")),
        };
        let handle = Self {
            vendor,
            process: u64::from_le_bytes(take(bytes)?),
            gpu: take(bytes)?,
            identity: u64::from_le_bytes(take(bytes)?),
            start: u64::from_le_bytes(take(bytes)?),
            len: u64::from_le_bytes(take(bytes)?),
            descriptors: u32::from_le_bytes(take(bytes)?),
            bytes: (*bytes).into(),
        };
        if handle.len == 0 || handle.start.checked_add(handle.len).is_none() {
            return Err(Fault::Invalid("the GPU memory handle names no range"));
        }
        Ok(handle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(start: u64, len: u64) -> (Handle, Vec<u8>) {
        let handle = Handle {
            vendor: Vendor::Cuda,
            process: 1,
            gpu: [2; 16],
            identity: 3,
            start,
            len,
            descriptors: 6,
            bytes: [7, 8].into(),
        };
        let mut wire = Vec::new();
        handle.encode(&mut wire);
        (handle, wire)
    }

    #[test]
    fn survives_the_wire() {
        let (handle, wire) = encoded(4, 5);
        assert_eq!(Handle::decode(&wire), Ok(handle));
    }

    #[test]
    fn bad_bytes_are_refused() {
        let invalid = |wire: &[u8]| matches!(Handle::decode(wire), Err(Fault::Invalid(_)));
        let (_, mut wire) = encoded(4, 5);
        assert!((0..wire.len() - 2).all(|len| invalid(&wire[..len])));
        assert!(invalid(&encoded(4, 0).1) && invalid(&encoded(u64::MAX, 5).1));
        wire[0] = 9;
        assert!(matches!(Handle::decode(&wire), Err(Fault::Unsupported(_))));
    }
}

//! The bytes of one access by a peer, checked, with the regions that hold them.

use std::sync::Arc;

use super::Region;
use crate::sys::cpu::AtomicOp;
use crate::sys::span::Dst;

pub struct View {
    /// Valid while the holders are mapped.
    pub(super) bytes: Dst<'static>,
    pub(super) holders: Holders,
}

/// Keeps our own memory alive. The program's is valid only while its region is mapped.
#[derive(Clone)]
pub(super) enum Holders {
    One(Arc<Region>),
    Several(Arc<Vec<Arc<Region>>>),
}

impl Holders {
    #[inline]
    pub fn are_mapped(&self) -> bool {
        match self {
            Self::One(region) => region.is_mapped(),
            Self::Several(regions) => regions.iter().all(|region| region.is_mapped()),
        }
    }
}

impl View {
    /// The bytes, unless the program has since unmapped any of them.
    #[inline]
    pub fn bytes(&self) -> Option<Dst<'_>> {
        self.holders.are_mapped().then_some(self.bytes)
    }

    /// Does an atomic on the bytes, and returns what they held. If a device does their region's
    /// atomics, it does this one too, since it is not coherent with the processor.
    #[inline]
    pub fn atomic(&self, op: AtomicOp) -> Option<u64> {
        let (word, holders) = match &self.holders {
            Holders::One(region) => (self.bytes()?, std::slice::from_ref(region)),
            Holders::Several(regions) => (self.bytes()?, &regions[..]),
        };
        match holders {
            [region] if word.len() == 8 && region.registration().atomics => region
                .registration()
                .pins
                .atomic(op, word.as_ptr().addr() as u64),
            _ => op.apply(word),
        }
    }
}

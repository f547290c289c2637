//! A bounded pool of pinned pieces, through which device memory goes to and from a transport.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::{Device, Fault, Mover, Pinned};
use crate::sys::mapping::{Mapping, Place, shared_file};
use crate::sys::span::Dst;

/// Pinning is slow, so pieces are made several at a time.
const PIECES_PER_SLAB: usize = 4;

struct Slab {
    pages: Box<dyn Pinned>,
    /// A reset of this device unpins the pages.
    device: Device,
    /// Has a bit for each piece that is not in use.
    free: AtomicU8,
}

/// It pins nothing until the first piece is taken.
pub struct Staging {
    driver: &'static dyn Mover,
    slabs: Vec<Arc<Slab>>,
    most_slabs: usize,
    last_device: Option<Device>,
}

impl Staging {
    /// The size of a piece.
    pub const PIECE: usize = 512 << 10;

    /// A pool of at most `pieces`, rounded up to a multiple of four.
    pub fn new(driver: &'static dyn Mover, pieces: usize) -> Self {
        Self {
            driver,
            slabs: Vec::new(),
            most_slabs: pieces.div_ceil(PIECES_PER_SLAB),
            last_device: None,
        }
    }

    /// A piece with unspecified contents, or `None` while all are in use. Every device can use it,
    /// but pinning needs one that the program has set up.
    pub fn take(&mut self, device: Device) -> Result<Option<Piece>, Fault> {
        // A device that has been reset comes back under a new number.
        if self.last_device.replace(device) != Some(device) {
            self.slabs.retain(|slab| self.driver.is_alive(slab.device));
        }
        if let Some(piece) = self.slabs.iter().find_map(Piece::take) {
            return Ok(Some(piece));
        }
        if self.slabs.len() == self.most_slabs {
            return Ok(None);
        }
        // After a fork, a write to private pages could move them away from where the device copies.
        let len = PIECES_PER_SLAB * Self::PIECE;
        let pages = Mapping::shared(shared_file("rucx-staging", len)?, len, Place::ANYWHERE)?;
        self.slabs.push(Arc::new(Slab {
            pages: self.driver.pin(device, pages)?,
            device,
            free: AtomicU8::new((1 << PIECES_PER_SLAB) - 1),
        }));
        Ok(self.slabs.last().and_then(Piece::take))
    }

    pub fn pinned_bytes(&self) -> usize {
        self.slabs.len() * PIECES_PER_SLAB * Self::PIECE
    }
}

/// `Staging::PIECE` bytes of pinned memory, which go back to their pool on drop.
pub struct Piece {
    slab: Arc<Slab>,
    index: usize,
}

impl Piece {
    /// Only the pool clears bits, so one that it sees set stays set.
    fn take(slab: &Arc<Slab>) -> Option<Self> {
        let index = slab.free.load(Acquire).trailing_zeros() as usize;
        (index < PIECES_PER_SLAB).then(|| {
            slab.free.fetch_and(!(1 << index), Acquire);
            let slab = slab.clone();
            Self { slab, index }
        })
    }

    pub fn bytes(&self) -> Dst<'_> {
        let slab = self.slab.pages.bytes();
        slab.skip(self.index * Staging::PIECE).take(Staging::PIECE)
    }

    pub(super) fn address(&self) -> u64 {
        self.slab.pages.address() + (self.index * Staging::PIECE) as u64
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.slab.free.fetch_or(1 << self.index, Release);
    }
}

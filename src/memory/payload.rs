//! Bytes that wait to be sent, with whatever keeps them valid.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use super::view::Holders;
use super::{Region, View};
use crate::gpu::Piece;
use crate::sys::heap::Buf;
use crate::sys::span::Src;
use crate::transport::devices::Rights;
use crate::transport::frame::Body;

/// More than any frame's body.
const ZEROS_LEN: usize = 512 << 10;

/// It is not `Clone`, and only the core splits one, so a worker never shares an `Rc` with its owner.
pub struct Payload {
    bytes: Src<'static>,
    owner: Owner,
}

#[derive(Clone)]
enum Owner {
    /// Until its operation completes.
    Program,
    /// The same, in a region that the program has named.
    Registered(Arc<Region>),
    Heap(#[expect(dead_code, reason = "held for its memory")] Rc<Buf>),
    Pinned(#[expect(dead_code, reason = "held for its memory")] Rc<Piece>),
    Regions(Holders),
    Static,
}

impl Payload {
    pub const EMPTY: Self = Self::lent(Src::EMPTY);

    #[inline]
    pub const fn lent(bytes: Src<'static>) -> Self {
        Self {
            bytes,
            owner: Owner::Program,
        }
    }

    /// The program's bytes, with the region that it says holds them.
    pub fn lent_in(bytes: Src<'static>, region: Arc<Region>) -> Self {
        let address = bytes.as_ptr().addr() as u64;
        match region.view(address, bytes.len(), Rights::NONE) {
            Some(_) => Self {
                bytes,
                owner: Owner::Registered(region),
            },
            None => Self::lent(bytes),
        }
    }

    /// Zeros, for the body of one frame. Their pages are never written.
    pub fn zeros(len: usize) -> Self {
        static ZEROS: [AtomicU8; ZEROS_LEN] = [const { AtomicU8::new(0) }; _];
        // SAFETY: the bytes are static, and only ever read.
        let bytes = unsafe { Src::from_raw(ZEROS.as_ptr().cast(), ZEROS.len()) }.take(len);
        Self {
            bytes,
            owner: Owner::Static,
        }
    }

    /// What a peer reads. The program's memory is valid while it is mapped, which `is_valid` tells.
    pub fn of_view(view: View) -> Self {
        Self {
            bytes: view.bytes.as_src(),
            owner: Owner::Regions(view.holders),
        }
    }

    /// The first `len` bytes of a piece.
    pub fn staged(piece: Piece, len: usize) -> Self {
        // SAFETY: the piece's bytes do not move, and every clone of the payload holds it.
        let bytes = unsafe { Src::from_raw(piece.bytes().as_ptr(), piece.bytes().len()) }.take(len);
        let owner = Owner::Pinned(Rc::new(piece));
        Self { bytes, owner }
    }

    pub fn copy_of(bytes: Src<'_>) -> Option<Self> {
        Buf::concat(&[bytes]).map(Self::from)
    }

    #[inline]
    pub fn src(&self) -> Src<'_> {
        self.bytes
    }

    /// The bytes, if they are the program's.
    #[inline]
    pub fn as_lent(&self) -> Option<Src<'static>> {
        matches!(self.owner, Owner::Program | Owner::Registered(_)).then_some(self.bytes)
    }

    /// The bytes, with what a transport may need to know of their memory.
    #[inline]
    pub fn body(&self) -> Body<'_> {
        match &self.owner {
            Owner::Registered(region) | Owner::Regions(Holders::One(region)) => {
                Body::Registered(self.bytes, region.registration())
            }
            _ => Body::Host(self.bytes),
        }
    }

    /// How many of its bytes are in memory of ours.
    #[inline]
    pub fn heap_len(&self) -> usize {
        if matches!(self.owner, Owner::Heap(_) | Owner::Pinned(_)) {
            self.len()
        } else {
            0
        }
    }

    /// Takes off at most the first `len` bytes. The rest keeps the owner, even if it is empty.
    #[inline]
    pub(crate) fn split_to(&mut self, len: usize) -> Self {
        let (bytes, owner) = (self.bytes.take(len), self.owner.clone());
        self.bytes = self.bytes.skip(len);
        Self { bytes, owner }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// False if the bytes were in a region that has been unmapped. They must then not be read.
    #[inline]
    pub fn is_valid(&self) -> bool {
        !matches!(&self.owner, Owner::Regions(holders) if !holders.are_mapped())
    }

    /// Stops depending on the program's memory. False if there is no memory for a copy.
    pub fn detach(&mut self) -> bool {
        match self.as_lent().filter(|bytes| !bytes.is_empty()) {
            Some(bytes) => Self::copy_of(bytes).map(|copy| *self = copy).is_some(),
            None => true,
        }
    }
}

impl From<Buf> for Payload {
    fn from(buf: Buf) -> Self {
        // SAFETY: the buffer's bytes do not move, and every clone of the payload holds it.
        let bytes = unsafe { Src::from_raw(buf.src().as_ptr(), buf.len()) };
        Self {
            bytes,
            owner: Owner::Heap(Rc::new(buf)),
        }
    }
}

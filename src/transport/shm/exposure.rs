//! How a sender tells where its data can be pulled from, and how it takes that back.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::fence;

use arrayvec::ArrayVec;

use super::allocation::Share;
use super::bounce::{Entry, Name};
use super::pair::Pair;
use crate::sys::bytes::Reader;
use crate::sys::span::Src;

/// What a receiver is told of exposed data.
#[derive(Clone, Copy)]
pub enum Source {
    /// It is in this shared allocation.
    Shared(Share),
    /// It is the program's own memory, which the sender may also have listed for bounced copies.
    Private(Option<Entry>),
}

impl Source {
    /// `None` if the peer cannot reach the data.
    pub fn of(pair: &Pair, data: Src<'_>) -> Option<Self> {
        let may_attach = pair.own().nonce_address.load(Relaxed) != 0 && !pair.peer().is_refused();
        (Share::holding(data).map(Self::Shared)).or(may_attach.then_some(Self::Private(None)))
    }

    /// The data's address and the epoch, and then the allocation, or the bounce buffer and the key.
    pub fn describe(self, pair: &Pair, data: Src<'_>) -> ArrayVec<u8, 64> {
        let words = [data.as_ptr().addr() as u64, pair.own().epoch.load(Relaxed)];
        let mut bytes = ArrayVec::new();
        let mut add = |part: &[u8]| bytes.try_extend_from_slice(part).expect("48 bytes at most");
        add(words.map(u64::to_le_bytes).as_flattened());
        match self {
            Self::Shared(share) => add(&share.to_bytes()),
            Self::Private(Some(entry)) => {
                add(&entry.name.id.to_le_bytes());
                add(&entry.name.nonce.to_le_bytes());
                add(&entry.key.to_le_bytes());
            }
            Self::Private(None) => {}
        }
        bytes
    }

    /// Reads what follows the epoch.
    pub fn parse(bytes: &mut Reader<'_>) -> Self {
        if let Some(share) = Share::parse(&mut Reader(bytes.0)) {
            return Self::Shared(share);
        }
        let mut entry = || {
            let (id, nonce, key) = (bytes.u32()?.cast_signed(), bytes.u64()?, bytes.u64()?);
            let name = Name { id, nonce };
            Some(Entry { key, name })
        };
        Self::Private(entry())
    }
}

pub fn revoke(pair: &Pair) {
    pair.own().epoch.fetch_add(1, Relaxed);
    // Whatever the program writes to those buffers next comes after the new epoch.
    fence(SeqCst);
}

pub fn epochs(pair: &Pair) -> [u64; 2] {
    fence(Acquire);
    [pair.own(), pair.peer()].map(|side| side.epoch.load(Relaxed))
}

/// Whether what was just copied came from a buffer that was still exposed.
pub fn is_current(pair: &Pair, epoch: u64) -> bool {
    fence(Acquire);
    pair.peer().epoch.load(Relaxed) == epoch
}

//! Frames: what a link carries after its greeting.
//!
//! A frame is a kind (1 byte), a zero, flags (2), the length of its body (4), one to four words (8
//! each, their number fixed by the kind), and the body. All is little-endian.

use crate::sys::cpu::AtomicOp;
use crate::sys::span::{Dst, Src};

/// The length of a header with one word, and of the longest.
pub const SHORT: usize = 16;
pub const LONGEST: usize = 40;

/// The longest body. Longer messages are offered, and sent in pieces.
pub const MAX_BODY: usize = 16 << 20;
pub const MAX_AM_HEADER: usize = 16 << 10;
/// The longest body that is read whole before it is acted on.
pub const MAX_CONTROL_BODY: usize = MAX_AM_HEADER + 1024;
/// The size of those pieces.
pub const PIECE: usize = 1 << 20;

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident = $number:literal, $words:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Kind {
            $($(#[$doc])* $name = $number,)*
        }

        impl Kind {
            #[inline(always)]
            pub fn from_byte(byte: u8) -> Option<Self> {
                match byte {
                    $($number => Some(Self::$name),)*
                    _ => None,
                }
            }

            #[inline(always)]
 pub const fn header_len(self) -> usize {
                match self {
                    $(Self::$name => 8 + 8 * $words,)*
                }
            }
        }
    };
}

kinds! {
    /// Tag. The body is the message.
    Tag = 1, 1;
    /// `AmWord`. The body is the data and then the header.
    Am = 2, 1;
    /// The body is the next bytes of the stream.
    Stream = 3, 1;
    /// Tag and offer. As `Tag`, but answered with `Taken` when it is matched.
    TagSync = 4, 2;
    /// Tag, offer and length. The body is the sender's exposures.
    TagOffer = 5, 3;
    /// `AmWord`, offer and length. The body is the exposures and then the header.
    AmOffer = 6, 3;
    /// Offer. Asks for its data.
    Fetch = 7, 1;
    /// Offer and offset. The body is a piece of it.
    Data = 8, 2;
    /// Offer; the flags hold a status. The receiver needs no more of it.
    Taken = 9, 1;
    /// Address and key. The body is the data.
    Put = 10, 2;
    /// Address, key and length. Answered with `Reply` frames that hold the data.
    Get = 11, 3;
    /// Address, key and two operands; the flags hold the operation.
    Atomic = 12, 4;
    /// Answered with a `Reply` that holds the first failure of a put or atomic since the last.
    Flush = 13, 1;
    /// An atomic's old value; the flags hold a status. Replies come in the order of their requests.
    Reply = 14, 1;
    /// One to have messages offered instead of sent, zero to stop.
    Throttle = 15, 1;
    /// The sender starts nothing more. It goes on receiving until the peer closes too.
    Close = 16, 1;
    /// The peer's `Close`, and so all before it, has been read.
    Closed = 17, 1;
    /// A number, which `Echo` returns once all before it has been read.
    Probe = 18, 1;
    Echo = 19, 1;
    /// How many bytes of a resumable link have been received.
    Acknowledge = 20, 1;
    /// Asks for every port of the peer's address.
    AddressRequest = 21, 1;
    /// The body is that address.
    AddressReply = 22, 1;
}

/// `Am`, `AmOffer`: the handler gets an endpoint back to the sender.
pub const REPLY: u16 = 1;
/// `AmOffer`: the handler runs only once the data is there.
pub const WHOLE: u16 = 2;
/// `Fetch`: the pieces must come in order, so on one link.
pub const IN_ORDER: u16 = 1;
/// `Data`: the pieces use several links, so the receiver answers `Taken` after the last.
pub const STRIPED: u16 = 1;
/// `Atomic`: the word has 8 bytes rather than 4; the old value is wanted.
const WIDE: u16 = 1 << 8;
const FETCH: u16 = 1 << 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    pub flags: u16,
    pub length: u32,
    pub words: [u64; 4],
}

impl Header {
    #[inline(always)]
    pub fn new<const N: usize>(kind: Kind, given: [u64; N]) -> Self {
        let words = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
        Self {
            kind,
            flags: 0,
            length: 0,
            words,
        }
    }

    #[inline(always)]
    pub fn with_flags(self, flags: u16) -> Self {
        Self { flags, ..self }
    }

    pub fn with_status(self, status: crate::error::Result) -> Self {
        self.with_flags(status.err().map_or(0, |error| error as u8).into())
    }

    pub fn status(&self) -> crate::error::Result {
        crate::error::Error::check(self.flags as i8)
    }

    #[inline(always)]
    pub fn with_length(self, length: usize) -> Self {
        debug_assert!(length <= MAX_BODY + MAX_AM_HEADER);
        Self {
            length: length as u32,
            ..self
        }
    }

    /// The first `N` bytes of the encoding.
    #[inline(always)]
    pub fn encode<const N: usize>(&self) -> [u8; N] {
        let front = plain_front(self.kind, self.length as usize) | u64::from(self.flags) << 16;
        let [first, second, third, fourth] = self.words;
        let words = [front, first, second, third, fourth].map(u64::to_le_bytes);
        *words
            .as_flattened()
            .first_chunk()
            .expect("no header is longer")
    }

    /// Decodes the first `N` bytes of a header; the words after them are zero.
    #[inline(always)]
    pub fn decode<const N: usize>(bytes: [u8; N]) -> Option<Self> {
        let word = |index: usize| {
            bytes
                .as_chunks()
                .0
                .get(index)
                .map_or(0, |word| u64::from_le_bytes(*word))
        };
        let (kind, front) = (Kind::from_byte(bytes[0])?, word(0));
        let words = std::array::from_fn(|index| word(index + 1));
        Some(Self {
            kind,
            flags: (front >> 16) as u16,
            length: (front >> 32) as u32,
            words,
        })
    }

    pub fn atomic(op: AtomicOp, width: usize, fetch: bool, address: u64, key: u64) -> Self {
        let (code, first, second) = match op {
            AtomicOp::Add(value) => (0, value, 0),
            AtomicOp::And(value) => (1, value, 0),
            AtomicOp::Or(value) => (2, value, 0),
            AtomicOp::Xor(value) => (3, value, 0),
            AtomicOp::Swap(value) => (4, value, 0),
            AtomicOp::CompareSwap { expected, new } => (5, expected, new),
        };
        let flags = code | (WIDE * u16::from(width == 8)) | (FETCH * u16::from(fetch));
        Self::new(Kind::Atomic, [address, key, first, second]).with_flags(flags)
    }

    /// An `Atomic` frame's operation, its width, and whether it fetches.
    pub fn as_atomic(&self) -> Option<(AtomicOp, usize, bool)> {
        let [.., value, new] = self.words;
        let op = match self.flags as u8 {
            0 => AtomicOp::Add(value),
            1 => AtomicOp::And(value),
            2 => AtomicOp::Or(value),
            3 => AtomicOp::Xor(value),
            4 => AtomicOp::Swap(value),
            5 => AtomicOp::CompareSwap {
                expected: value,
                new,
            },
            _ => return None,
        };
        Some((
            op,
            if self.flags & WIDE != 0 { 8 } else { 4 },
            self.flags & FETCH != 0,
        ))
    }
}

/// The first eight bytes of a header with no flags.
#[inline(always)]
pub fn plain_front(kind: Kind, length: usize) -> u64 {
    kind as u64 | (length as u64) << 32
}

/// Those eight bytes, and the first word.
#[inline(always)]
pub fn split_short(bytes: [u8; SHORT]) -> (u64, u64) {
    let both = u128::from_le_bytes(bytes);
    (both as u64, (both >> 64) as u64)
}

/// The first word of an active message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AmWord {
    pub id: u16,
    pub header_len: u16,
}

impl AmWord {
    #[inline(always)]
    pub fn pack(self) -> u64 {
        u64::from(self.id) | u64::from(self.header_len) << 16
    }

    #[inline(always)]
    pub fn unpack(word: u64) -> Self {
        Self {
            id: word as u16,
            header_len: (word >> 16) as u16,
        }
    }
}

/// Collects a header that may come in pieces.
#[derive(Debug)]
pub struct Decoder {
    bytes: [u8; LONGEST],
    filled: usize,
}

/// The first byte of a header is no kind of frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnknownKind(pub u8);

impl Default for Decoder {
    fn default() -> Self {
        Self {
            bytes: [0; _],
            filled: 0,
        }
    }
}

impl Decoder {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.filled == 0
    }

    /// Takes what it needs from `input`. Returns how much, and the header if that completed it.
    #[inline]
    pub fn feed(&mut self, input: Src<'_>) -> Result<(usize, Option<Header>), UnknownKind> {
        let Some([first]) = (if self.is_empty() {
            input.first()
        } else {
            Some([self.bytes[0]])
        }) else {
            return Ok((0, None));
        };
        let len = Kind::from_byte(first)
            .ok_or(UnknownKind(first))?
            .header_len();
        let taken = Dst::from(&mut self.bytes[self.filled..len]).copy_from(input);
        // A peer can change shared memory between our two reads of it.
        self.bytes[0] = first;
        self.filled += taken;
        let header = if self.filled == len {
            Header::decode(std::mem::take(self).bytes)
        } else {
            None
        };
        Ok((taken, header))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_decodes_however_it_is_cut() {
        let header = Header::atomic(
            AtomicOp::CompareSwap {
                expected: 1,
                new: 2,
            },
            8,
            true,
            3,
            4,
        );
        let bytes = header.encode::<LONGEST>();
        for cut in 1..LONGEST {
            let mut decoder = Decoder::default();
            assert_eq!(decoder.feed(bytes[..cut].into()), Ok((cut, None)));
            assert_eq!(
                decoder.feed(bytes[cut..].into()),
                Ok((LONGEST - cut, Some(header)))
            );
        }
        assert_eq!(
            header.as_atomic(),
            Some((
                AtomicOp::CompareSwap {
                    expected: 1,
                    new: 2
                },
                8,
                true
            ))
        );
    }

    #[test]
    fn an_unknown_kind_is_refused_at_once() {
        assert_eq!(
            Decoder::default().feed(b"GET"[..].into()),
            Err(UnknownKind(b'G'))
        );
    }
}

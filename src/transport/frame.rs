//! The frame, which is the unit between a transport and its owner.
//!
//! A header is a kind (1 byte), flags (1), a channel (3), the body's length (3) and one to four
//! words (8 each), all little-endian. The kind's top two bits count the words after the first, so a
//! transport can find a frame's end without knowing what it means.

use super::devices::Registration;
use crate::sys::span::Src;

/// The length of a header with one word, and of the longest.
pub const SHORT: usize = 16;
pub const LONGEST: usize = 40;
/// The largest channel number, and the longest body.
pub const MAX_FIELD: u32 = (1 << 24) - 1;

/// No frame has this kind. In a socket's stream it is a byte that may come between two frames.
pub const FILLER: u8 = kind(63, 4);

const CHANNEL_SHIFT: u32 = 16;
const LENGTH_SHIFT: u32 = 40;

/// The kind with this code, below 64, whose header has so many words.
pub const fn kind(code: u8, words: u8) -> u8 {
    (words - 1) << 6 | code
}

#[inline(always)]
pub const fn header_len(kind: u8) -> usize {
    SHORT + 8 * (kind >> 6) as usize
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub kind: u8,
    pub flags: u8,
    pub channel: u32,
    pub length: u32,
    pub words: [u64; 4],
}

impl Header {
    #[inline(always)]
    pub fn new<const N: usize>(kind: impl Into<u8>, given: [u64; N]) -> Self {
        Self {
            kind: kind.into(),
            words: std::array::from_fn(|index| given.get(index).copied().unwrap_or(0)),
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn with_flags(self, flags: u8) -> Self {
        Self { flags, ..self }
    }

    #[inline(always)]
    pub fn with_channel(self, channel: u32) -> Self {
        debug_assert!(channel <= MAX_FIELD, "channel {channel}");
        Self { channel, ..self }
    }

    #[inline(always)]
    pub fn with_length(self, length: usize) -> Self {
        debug_assert!(length <= MAX_FIELD as usize, "a body of {length} bytes");
        let length = length as u32;
        Self { length, ..self }
    }

    /// Puts a status code in the flags.
    pub fn with_status(self, status: crate::error::Result) -> Self {
        self.with_flags(status.err().map_or(0, |error| error as u8))
    }

    pub fn status(&self) -> crate::error::Result {
        crate::error::Error::check(self.flags as i8)
    }

    /// The length of the header and the body together.
    #[inline(always)]
    pub fn frame_len(&self) -> usize {
        header_len(self.kind) + self.length as usize
    }

    /// The first `N` bytes of the encoding.
    #[inline(always)]
    pub fn encode<const N: usize>(&self) -> [u8; N] {
        let front = u64::from(self.kind)
            | u64::from(self.flags) << 8
            | u64::from(self.channel) << CHANNEL_SHIFT
            | u64::from(self.length) << LENGTH_SHIFT;
        let [first, second, third, fourth] = self.words;
        let words = [front, first, second, third, fourth].map(u64::to_le_bytes);
        *words
            .as_flattened()
            .first_chunk()
            .expect("no header is longer")
    }

    /// Decodes the first `N` bytes of a header. The words after them are zero.
    #[inline(always)]
    pub fn decode<const N: usize>(bytes: [u8; N]) -> Self {
        let word = |index: usize| {
            let words = bytes.as_chunks().0;
            words.get(index).map_or(0, |word| u64::from_le_bytes(*word))
        };
        let front = word(0);
        Self {
            kind: front as u8,
            flags: (front >> 8) as u8,
            channel: (front >> CHANNEL_SHIFT) as u32 & MAX_FIELD,
            length: (front >> LENGTH_SHIFT) as u32,
            words: std::array::from_fn(|index| word(index + 1)),
        }
    }

    /// The header at the start of `bytes`, if all of it is there. Each byte is read once, since a
    /// peer can change shared memory between two reads.
    #[inline(always)]
    pub fn read(bytes: Src<'_>) -> Option<Self> {
        let mut header = Self::decode(bytes.first::<SHORT>()?);
        // Each index is a constant, so that the header can stay in registers.
        let more = usize::from(header.kind >> 6);
        let word = |index: usize| match index <= more {
            true => bytes.skip(8 + 8 * index).first().map(u64::from_le_bytes),
            false => Some(0),
        };
        if more > 0 {
            header.words = [header.words[0], word(1)?, word(2)?, word(3)?];
        }
        Some(header)
    }
}

/// Where the body of an outgoing frame is.
#[derive(Clone, Copy)]
pub enum Body<'a> {
    Host(Src<'a>),
    /// Host memory within a registration, which a device can read with no copy.
    Registered(Src<'a>, &'a Registration),
    /// Host memory that may be read at any time until the peer has the bytes, with no way to recall it.
    /// Its sender must tell the peer afterwards whether it stayed the same.
    InPlace(Src<'a>),
}

impl<'a> Body<'a> {
    /// The bytes, for a transport that copies them with the processor.
    #[inline(always)]
    pub fn on_host(self) -> Src<'a> {
        match self {
            Self::Host(bytes) | Self::Registered(bytes, _) | Self::InPlace(bytes) => bytes,
        }
    }
}

/// A frame on its way out.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    /// An encoded header, whose length counts both the body and the trailer.
    pub head: &'a [u8],
    pub body: Body<'a>,
    pub trailer: Src<'a>,
}

impl<'a> Frame<'a> {
    #[inline(always)]
    pub fn parts(&self) -> [Src<'a>; 3] {
        [self.head.into(), self.body.on_host(), self.trailer]
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.parts().iter().map(|part| part.len()).sum()
    }
}

/// A frame that is coming in.
#[derive(Clone, Copy, Debug)]
pub struct Arrival<'a> {
    pub header: Header,
    /// The body, if all of it is at hand and none has been placed.
    pub body: Option<Src<'a>>,
    /// How much of the body has been placed or skipped.
    pub offset: usize,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_survives_encoding() {
        let header = Header::new(kind(62, 4), [1, u64::MAX, 3, 4])
            .with_flags(0x81)
            .with_channel(MAX_FIELD)
            .with_length(MAX_FIELD as usize - 1);
        let bytes = header.encode::<LONGEST>();
        assert_eq!(Header::read(bytes[..].into()), Some(header));
        assert_eq!(Header::read(bytes[..LONGEST - 1].into()), None);
    }
}

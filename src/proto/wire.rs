//! What each kind of frame means. `transport::frame` gives the layout of a header.
//!
//! A channel has a number, which its origin chooses. Requests go from the origin to the target, and
//! answers back, both under that number. A frame for a channel that has ended is dropped, but for a
//! whole message, which is to the worker.

use crate::sys::cpu::AtomicOp;
use crate::transport::frame::{self, Header};

/// The longest piece of data in one frame. Other endpoints' frames never wait long behind one.
pub const PIECE: usize = 256 << 10;
pub const MAX_AM_HEADER: usize = 16 << 10;
/// The longest body of a frame that holds no data.
pub const MAX_CONTROL_BODY: usize = MAX_AM_HEADER + 1024;
/// The longest body of any frame.
pub const MAX_BODY: usize = PIECE + MAX_AM_HEADER;
/// The most gets, fetching atomics and flushes that one channel may have unanswered.
pub const MAX_AWAITED: usize = 1024;

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident = $code:literal, $words:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Kind {
            $($(#[$doc])* $name = frame::kind($code, $words),)*
        }

        impl Kind {
            #[inline(always)]
            pub fn of(header: &Header) -> Option<Self> {
                match header.kind {
                    $(byte if byte == Self::$name as u8 => Some(Self::$name),)*
                    byte => (byte == padding(byte)).then_some(Self::Padding),
                }
            }
        }
    };
}

kinds! {
    /// Takes the place of a frame that was withdrawn, with any number of words.
    Padding = 0, 1;

    /// The `Pairing` of the target's endpoint. It is a channel's first frame.
    Open = 1, 1;
    /// Tag. The body is the message.
    Tag = 2, 1;
    /// `AmWord`. The body is the data and then the header.
    Am = 3, 1;
    /// The body is the next bytes of the stream.
    Stream = 4, 1;
    /// Tag and offer. As `Tag`, but answered with `Ats` when it is matched.
    TagSync = 5, 2;
    /// Ready to send: tag, offer and length. The body is the sender's exposures. With offer zero, it
    /// starts an eager message of many frames.
    TagRts = 6, 3;
    /// `AmWord`, offer and length. The body is the exposures and then the header.
    AmRts = 7, 3;
    /// Offer and offset. The body is a piece of it.
    Data = 8, 2;
    /// Address and key. The body is the data.
    Put = 9, 2;
    /// Address, key and length.
    Get = 10, 3;
    /// Address, key and two operands. The flags hold the operation.
    Atomic = 11, 4;
    /// Its `Reply` holds the first failure of a put or atomic since the last.
    Flush = 12, 1;
    /// The channel has sent all that it will.
    Close = 13, 1;
    /// The channel has ended, and what it left unfinished never will be.
    Abort = 14, 1;

    /// Ready to receive: offer. Asks for its data.
    Rtr = 15, 1;
    /// Ack to sender: offer, with a status in the flags. The receiver needs no more of it.
    Ats = 16, 1;
    /// With a body, the next data of a get. With none, the end of a get, a fetching atomic or a
    /// flush: a status in the flags, and the atomic's old value. They come in the order asked.
    Reply = 17, 1;
    /// Answers `Close` and `Abort`.
    Closed = 18, 1;
    /// The target has dropped the channel, for the reason in the flags.
    Refuse = 19, 1;

    /// How much credit the sender has left. Asks for more.
    CreditRequest = 20, 1;
    /// So much more credit.
    Credit = 21, 1;
    /// How many frames have been received on this lane.
    Ack = 22, 1;
    /// Asks for every port of the peer's address.
    AddressRequest = 23, 1;
    /// The body is that address.
    AddressReply = 24, 1;
    /// How many channels its sender has seen opened. It has none left and will open none, so if
    /// that count is right, the lanes can go.
    Bye = 25, 1;
    /// The rank of an earlier connection of this lane, which its sender needs no more.
    Release = 26, 1;

    /// Address and key. A put, a get or a fetching atomic that is answered in its own place in a ring:
    /// see `shm::errand`. The flags are `ERRAND_PUT`, `ERRAND_GET` or those of an `Atomic`, whose
    /// operands are the data.
    Errand = 27, 2;
    /// Its `Reply` holds the outcome of the channel's last errand.
    Inquiry = 28, 1;

    /// Offer. All its data has come, and some was `IN_PLACE`. The answer is `Confirm`, or all of the
    /// data again if the sender has given its buffer back meanwhile.
    Check = 29, 1;
    /// Offer. The data that came is right.
    Confirm = 30, 1;

    /// Address, key and ticket. The body is a stripe of a put. These four frames use any lane, are
    /// answered on the same, and need no channel at their target: see `send::stripes`.
    StripePut = 31, 3;
    /// Address, key, ticket and length.
    StripeGet = 32, 4;
    /// Address and ticket. The body is the data of a `StripeGet`.
    StripeData = 33, 2;
    /// Ticket, with a status in the flags. It ends a stripe.
    StripeEnd = 34, 1;

    /// The key that named it or zero, and a `Letterbox`'s name and password or zeros. The body is a
    /// handle of device memory that the sender has mapped, or wants the descriptors of.
    Import = 35, 3;
    /// A `Letterbox`'s name. The descriptors are in it, or never will be.
    Delivered = 36, 1;
    /// A handle's process and identity. Its memory has been freed or unmapped.
    Revoke = 37, 2;

    /// Its sender has too many peers, and no channel left to this one. Asks the other side's to rest.
    Rest = 38, 1;
}

impl From<Kind> for u8 {
    #[inline(always)]
    fn from(kind: Kind) -> u8 {
        kind as u8
    }
}

/// The kind of padding whose header is as long as that of `kind`.
#[inline(always)]
pub const fn padding(kind: u8) -> u8 {
    kind & 0xc0
}

/// `Am`, `AmRts`: the handler gets an endpoint back to the sender.
pub const REPLY: u8 = 1;
/// `AmRts`: the handler runs only once the data is there.
pub const WHOLE: u8 = 2;
/// `TagRts`, `AmRts`: in place of exposures, the body names device memory.
pub const ON_DEVICE: u8 = 4;
/// `Rtr`: the pieces must come in order, so on one lane.
pub const IN_ORDER: u8 = 1;
/// `Data`: the pieces use several lanes, so the receiver answers `Ats` after the last.
pub const STRIPED: u8 = 1;
/// `Data`: the body may have been read from the sender's buffer after it was sent, so the receiver
/// answers `Check` after the last piece.
pub const IN_PLACE: u8 = 2;
/// `Credit`: the receiver is at its limit, so tagged messages must wait at their sender.
pub const SCARCE: u8 = 1;
/// `Close`: its endpoint stays open, and may have another channel.
pub const RESTS: u8 = 1;
/// `Release`: it answers one for a connection that its sender does not have.
pub const ANSWER: u8 = 1;
pub const ERRAND_PUT: u8 = 0;
pub const ERRAND_GET: u8 = 1;
/// `Atomic`: the word has 8 bytes rather than 4.
const WIDE: u8 = 1 << 6;
/// `Atomic`: the old value is wanted.
const FETCH: u8 = 1 << 7;

/// An atomic operation, as a frame holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    pub op: AtomicOp,
    pub width: usize,
    pub fetches: bool,
}

impl Atomic {
    #[inline]
    pub fn header(self, address: u64, key: u64) -> Header {
        let (code, first, second) = match self.op {
            AtomicOp::Add(value) => (0, value, 0),
            AtomicOp::And(value) => (1, value, 0),
            AtomicOp::Or(value) => (2, value, 0),
            AtomicOp::Xor(value) => (3, value, 0),
            AtomicOp::Swap(value) => (4, value, 0),
            AtomicOp::CompareSwap { expected, new } => (5, expected, new),
        };
        let flags = code | (WIDE * u8::from(self.width == 8)) | (FETCH * u8::from(self.fetches));
        Header::new(Kind::Atomic, [address, key, first, second]).with_flags(flags)
    }

    pub fn parse(header: &Header) -> Option<Self> {
        let [.., value, new] = header.words;
        let op = match header.flags & !(WIDE | FETCH) {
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
        Some(Self {
            op,
            width: if header.flags & WIDE != 0 { 8 } else { 4 },
            fetches: header.flags & FETCH != 0,
        })
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_atomic_survives_its_frame() {
        let (expected, new) = (1, 2);
        for (width, fetches) in [(4, true), (8, false)] {
            let op = AtomicOp::CompareSwap { expected, new };
            let atomic = Atomic { op, width, fetches };
            assert_eq!(Atomic::parse(&atomic.header(3, 4)), Some(atomic));
        }
    }

    #[test]
    fn padding_has_any_length_and_other_codes_only_their_own() {
        let kind_of = |kind: u8| Kind::of(&Header::new(kind, []));
        assert_eq!(kind_of(padding(Kind::Atomic as u8)), Some(Kind::Padding));
        assert_eq!(kind_of(frame::kind(2, 1)), Some(Kind::Tag));
        assert_eq!(kind_of(frame::kind(2, 2)), None);
        assert_eq!(kind_of(frame::FILLER), None);
    }
}

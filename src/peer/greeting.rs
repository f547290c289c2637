//! What a connection starts with: the dialer's hello, and the acceptor's welcome.
//!
//! Each says which of its sender's frames comes first on this connection. So neither side waits for
//! the other before it sends, and a receiver skips the frames that it already has.

use crate::error::{Error, Result};
use crate::sys::bytes::Reader;
use crate::transport::sealed::{Envelope, Invalid};

/// The version covers the frames that follow, too.
pub const HELLO: Envelope = Envelope {
    what: "peer's hello",
    magic: *b"rxH",
    version: 4,
    limit: 2304,
};
pub const WELCOME: Envelope = Envelope {
    what: "peer's answer",
    magic: *b"rxW",
    ..HELLO
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub purpose: Purpose,
    /// Names the dialer's end.
    pub session: u64,
    /// The dialer's, packed.
    pub address: Vec<u8>,
}

/// Why a connection is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Lane(LaneHello),
    Listener(Call),
}

/// A connection for a lane, be it its first or a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneHello {
    /// From the acceptor's address.
    pub secret: u64,
    /// Names the acceptor's end, if the dialer knows it.
    pub partner: Option<u64>,
    pub lane: u8,
    /// Counts the lane's connections, so that a late one cannot displace a newer.
    pub generation: u32,
    pub first_frame: u64,
    /// Both sides keep their frames until those have arrived.
    pub is_resumable: bool,
    /// See `Identity::may_cross`.
    pub may_cross: bool,
    /// Mbit/s.
    pub bandwidth: u32,
}

/// A request to a listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// Makes the `Pairing` of the two endpoints.
    pub nonce: u64,
    /// The same for a worker's calls to one listener that overlap in time.
    pub group: u64,
    pub client_id: Option<u64>,
}

impl Hello {
    pub fn pack(&self) -> Vec<u8> {
        let (front, words) = match self.purpose {
            Purpose::Lane(it) => {
                let counts = u64::from(it.generation) | u64::from(it.bandwidth) << 32;
                let words = [it.secret, it.partner.unwrap_or(0), it.first_frame, counts];
                (
                    [
                        0,
                        it.lane,
                        u8::from(it.is_resumable) | u8::from(it.may_cross) << 1,
                    ],
                    words,
                )
            }
            Purpose::Listener(it) => {
                let words = [it.nonce, it.group, it.client_id.unwrap_or(0), 0];
                ([1, 0, it.client_id.is_some().into()], words)
            }
        };
        let (session, words) = (self.session.to_le_bytes(), words.map(u64::to_le_bytes));
        HELLO.seal(&[&front[..], &session, words.as_flattened(), &self.address].concat())
    }

    pub fn unpack(bytes: &[u8]) -> std::result::Result<Self, Invalid> {
        Self::parse(Reader(HELLO.open(bytes)?)).ok_or(HELLO.damaged())
    }

    fn parse(mut body: Reader<'_>) -> Option<Self> {
        let ([purpose, lane, flag], session) = (body.array()?, body.u64()?);
        let words = [body.u64()?, body.u64()?, body.u64()?, body.u64()?];
        let purpose = match purpose {
            0 => Purpose::Lane(LaneHello {
                secret: words[0],
                partner: Some(words[1]).filter(|&it| it != 0),
                lane,
                generation: words[3] as u32,
                first_frame: words[2],
                is_resumable: flag & 1 != 0,
                may_cross: flag & 2 != 0,
                bandwidth: (words[3] >> 32) as u32,
            }),
            1 => Purpose::Listener(Call {
                nonce: words[0],
                group: words[1],
                client_id: (flag != 0).then_some(words[2]),
            }),
            _ => return None,
        };
        Some(Self {
            purpose,
            session,
            address: body.0.into(),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Welcome {
    /// `NoResource` asks the dialer to try again.
    pub refusal: Option<Error>,
    /// Names the acceptor's end. Zero tells a listener's client that its channel comes another way.
    pub session: u64,
    pub first_frame: u64,
    pub is_resumable: bool,
    /// A server's, packed. Otherwise it is empty.
    pub address: Vec<u8>,
}

impl Welcome {
    pub fn refusing(error: Error) -> Self {
        let refusal = Some(error);
        Self {
            refusal,
            ..Self::default()
        }
    }

    pub fn verdict(&self) -> Result {
        self.refusal.map_or(Ok(()), Err)
    }

    pub fn pack(&self) -> Vec<u8> {
        let front = [
            self.refusal.map_or(0, |error| error as u8),
            self.is_resumable.into(),
        ];
        let words = [self.session, self.first_frame].map(u64::to_le_bytes);
        WELCOME.seal(&[&front[..], words.as_flattened(), &self.address].concat())
    }

    pub fn unpack(bytes: &[u8]) -> std::result::Result<Self, Invalid> {
        Self::parse(Reader(WELCOME.open(bytes)?)).ok_or(WELCOME.damaged())
    }

    fn parse(mut body: Reader<'_>) -> Option<Self> {
        let [verdict, is_resumable] = body.array()?;
        Some(Self {
            refusal: Error::check(verdict as i8).err(),
            session: body.u64()?,
            first_frame: body.u64()?,
            is_resumable: is_resumable != 0,
            address: body.0.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greetings_survive_packing() {
        let lane = Purpose::Lane(LaneHello {
            secret: 1,
            partner: Some(2),
            lane: 3,
            generation: 4,
            first_frame: 5,
            is_resumable: true,
            may_cross: true,
            bandwidth: 6,
        });
        let call = |client_id| {
            Purpose::Listener(Call {
                nonce: 7,
                group: 8,
                client_id,
            })
        };
        for purpose in [lane, call(None), call(Some(0))] {
            let hello = Hello {
                purpose,
                session: 9,
                address: vec![5; crate::transport::address::ENVELOPE.limit],
            };
            assert_eq!(Hello::unpack(&hello.pack()), Ok(hello));
        }
        let welcome = Welcome {
            session: 1,
            first_frame: 6,
            ..Welcome::refusing(Error::Rejected)
        };
        assert_eq!(Welcome::unpack(&welcome.pack()), Ok(welcome));
    }
}

//! The datagrams that open and close connections.
//!
//! The dialer repeats `Request` until it has `Accept`, which is repeated until `Confirm`. Either
//! side repeats `Close` until `Closed`. A connection's id is unguessable, and stands in for the
//! worker's secret after the request. `Promote` is the request for a queue pair to carry a session.

use super::route::Locator;
use crate::sys::bytes::Reader;
use crate::sys::verbs::Remote;

const MAGIC: [u8; 4] = *b"rxV\x02";

/// One end of a connection. The two differ in the lowest bit, which is set for the acceptor's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(pub u64);

impl Id {
    /// A dialer's.
    pub fn random() -> Self {
        Self(crate::sys::random::secret() & !1)
    }

    pub fn is_acceptors(self) -> bool {
        self.0 & 1 == 1
    }

    pub fn other(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// Who a worker is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub uid: u64,
    pub host: u64,
}

/// What one end tells the other of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub number: u32,
    pub mtu: u8,
    pub reads: u8,
    /// How many segments may be sent to it at first.
    pub window: u32,
    /// Its page of words.
    pub words: Remote,
    /// Which of a region's keys are for this connection.
    pub tag: u32,
    pub device: u8,
}

/// What an end would carry its connection on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    Reliable(Terms),
    /// Its worker's datagram queue pair.
    Datagrams {
        number: u32,
        mtu: u8,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Request {
        uid: u64,
        secret: u64,
        dialer: Identity,
        carrier: Carrier,
    },
    /// With the receiver's end of the session.
    Promote(Id, Terms),
    Accept(Carrier),
    /// The worker has no queue pair to spare.
    Full,
    /// The sender is out of credit. It repeats this until it has the answer: see `Lease::widen`.
    Widen,
    Widened(u32),
    Confirm,
    /// With whether the sender gave up on the path, not on the peer.
    Close(bool),
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// The end that it is for.
    pub to: Id,
    pub from: Locator,
    pub body: Body,
}

impl Terms {
    fn append_to(&self, bytes: &mut Vec<u8>) {
        bytes.extend([self.mtu, self.reads, self.device]);
        bytes.extend(
            [self.number, self.window, self.tag, self.words.key]
                .map(u32::to_le_bytes)
                .as_flattened(),
        );
        bytes.extend(self.words.address.to_le_bytes());
    }

    fn parse(bytes: &mut Reader<'_>) -> Option<Self> {
        let [mtu, reads, device] = bytes.array()?;
        let (number, window, tag) = (bytes.u32()?, bytes.u32()?, bytes.u32()?);
        let words = Remote {
            key: bytes.u32()?,
            address: bytes.u64()?,
        };
        Some(Self {
            number,
            mtu,
            reads,
            window,
            words,
            tag,
            device,
        })
    }
}

impl Carrier {
    fn append_to(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Reliable(terms) => {
                bytes.push(0);
                terms.append_to(bytes);
            }
            Self::Datagrams { number, mtu } => {
                bytes.extend([1, *mtu]);
                bytes.extend(number.to_le_bytes());
            }
        }
    }

    fn parse(bytes: &mut Reader<'_>) -> Option<Self> {
        Some(match bytes.u8()? {
            0 => Self::Reliable(Terms::parse(bytes)?),
            _ => Self::Datagrams {
                mtu: bytes.u8()?,
                number: bytes.u32()?,
            },
        })
    }
}

impl Message {
    pub const MAX_LEN: usize = 104;

    pub fn to_bytes(self) -> Vec<u8> {
        let mut bytes = [&MAGIC[..], &self.to.0.to_le_bytes(), &self.from.to_bytes()].concat();
        match self.body {
            Body::Request {
                uid,
                secret,
                dialer,
                carrier,
            } => {
                bytes.push(0);
                bytes.extend(
                    [uid, secret, dialer.uid, dialer.host]
                        .map(u64::to_le_bytes)
                        .as_flattened(),
                );
                carrier.append_to(&mut bytes);
            }
            Body::Accept(carrier) => {
                bytes.push(1);
                carrier.append_to(&mut bytes);
            }
            Body::Confirm => bytes.push(2),
            Body::Close(is_broken) => bytes.extend([3, is_broken.into()]),
            Body::Closed => bytes.push(4),
            Body::Promote(session, terms) => {
                bytes.push(5);
                bytes.extend(session.0.to_le_bytes());
                terms.append_to(&mut bytes);
            }
            Body::Full => bytes.push(6),
            Body::Widen => bytes.push(7),
            Body::Widened(bonus) => {
                bytes.push(8);
                bytes.extend(bonus.to_le_bytes());
            }
        }
        bytes
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes = &mut Reader(bytes.strip_prefix(&MAGIC)?);
        let (to, from) = (Id(bytes.u64()?), Locator::parse(bytes)?);
        let body = match bytes.u8()? {
            0 => Body::Request {
                uid: bytes.u64()?,
                secret: bytes.u64()?,
                dialer: Identity {
                    uid: bytes.u64()?,
                    host: bytes.u64()?,
                },
                carrier: Carrier::parse(bytes)?,
            },
            1 => Body::Accept(Carrier::parse(bytes)?),
            2 => Body::Confirm,
            3 => Body::Close(bytes.u8()? != 0),
            4 => Body::Closed,
            5 => Body::Promote(Id(bytes.u64()?), Terms::parse(bytes)?),
            6 => Body::Full,
            7 => Body::Widen,
            8 => Body::Widened(bytes.u32()?),
            _ => return None,
        };
        Some(Self { to, from, body })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::verbs::LinkLayer;
    use crate::transport::verbs::route::Abilities;

    #[test]
    fn each_survives_packing_and_no_cut() {
        let from = Locator {
            layer: LinkLayer::InfiniBand,
            gid: 1.into(),
            lid: 2,
            number: 3,
            speed: 4,
            abilities: Abilities {
                reliable: true,
                datagrams: true,
                atomics: false,
            },
            paths: 2,
        };
        let words = Remote { address: 5, key: 6 };
        let terms = Terms {
            number: 7,
            mtu: 8,
            reads: 9,
            window: 10,
            words,
            tag: 11,
            device: 12,
        };
        let request = Body::Request {
            uid: 13,
            secret: 14,
            dialer: Identity { uid: 15, host: 16 },
            carrier: Carrier::Reliable(terms),
        };
        for body in [
            request,
            Body::Accept(Carrier::Datagrams { number: 18, mtu: 5 }),
            Body::Promote(Id(19), terms),
            Body::Full,
            Body::Widen,
            Body::Widened(20),
            Body::Confirm,
            Body::Close(true),
            Body::Closed,
        ] {
            let message = Message {
                to: Id(17),
                from,
                body,
            };
            let bytes = message.to_bytes();
            assert!(bytes.len() <= Message::MAX_LEN);
            assert_eq!(Message::parse(&bytes), Some(message));
            assert!((0..bytes.len()).all(|len| Message::parse(&bytes[..len]).is_none()));
        }
    }
}

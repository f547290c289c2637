//! A frame whose header has been taken, and whose body is still coming.

use super::recv::{Put, TransferId};
use crate::endpoint::{EndpointId, SendId};
use crate::sys::heap::Buf;
use crate::transport::frame::Header;

pub struct Incoming {
    pub header: Header,
    pub destination: Destination,
    /// How much of the body has come.
    pub offset: usize,
}

/// Where a body goes.
pub enum Destination {
    Nowhere,
    /// With the body's offset in that message.
    Transfer(TransferId, usize),
    Stream(EndpointId),
    Put(Put),
    /// The data of this channel's oldest get.
    Reply(SendId),
    /// A stripe of a put, unless it is refused.
    StripePut(Option<Put>),
    /// A stripe of one of this channel's gets.
    StripeData(SendId),
    /// It is acted on once whole.
    Collected(Buf),
}

impl Incoming {
    #[inline]
    pub fn remaining(&self) -> usize {
        self.header.length as usize - self.offset
    }
}

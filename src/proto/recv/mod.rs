//! The target of a channel: matching, transfers, streams, and serving one-sided operations.
//!
//! Every length and number in a frame is untrusted. `Error::Io` from here means that the peer broke
//! the format, and `Error::NoMemory` that this frame cannot be kept.

mod channel;
mod landing;
mod stream;
pub mod stripes;
mod tag;
mod transfer;

use slotmap::SlotMap;

pub use self::channel::{Put, RecvChannel};
pub use self::landing::{Landings, Place};
pub use self::stream::{StreamReceive, Streams};
pub use self::tag::{MessageId, Probed, Tags};
pub use self::transfer::{Announced, Exposures, Receive, Sink, TransferId, Transfers};
use super::Events;
use super::credit::Backlog;
use crate::endpoint::{PeerId, RecvId};
use crate::sys::heap::Pool;
use crate::transport::frame::Header;

/// All of a worker's receiving ends.
pub type RecvChannels = SlotMap<RecvId, RecvChannel>;

/// What receiving uses and produces, beside its own tables. The worker drains it.
pub struct Effects {
    pub events: Events,
    pub pool: Pool,
    pub backlog: Backlog,
    pub landings: Landings,
    /// Work that needs a lane.
    pub actions: Vec<Action>,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Send this on the channel, if it lives.
    Answer(RecvId, Header),
    /// The transfer has a buffer, and its sender has exposed the data.
    Pull(TransferId),
}

/// Where a frame came from. The channel is null if it has ended.
#[derive(Clone, Copy, Debug)]
pub struct Via {
    pub peer: PeerId,
    pub channel: RecvId,
}

impl Effects {
    pub fn new(backlog: Backlog) -> Self {
        Self {
            events: Events::default(),
            pool: Pool::default(),
            backlog,
            landings: Landings::default(),
            actions: Vec::new(),
        }
    }

    fn answer(&mut self, channel: RecvId, header: Header) {
        self.actions.push(Action::Answer(channel, header));
    }
}

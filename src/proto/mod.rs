//! The protocols: messages, one-sided operations, flush and close.
//!
//! [`Protocol`] does no I/O and has no clock. It takes operations from the program and frames from
//! links, and leaves frames in outboxes, events for the program, and the names of the channels that
//! the worker should attend to.

mod channel;
mod event;
mod flush;
mod inbound;
mod input;
mod lifecycle;
mod matching;
mod offer;
mod outbox;
mod queue;
mod rma;
mod send;
mod stream;
mod tag;
mod target;
pub mod wire;

use std::collections::VecDeque;
use std::sync::Arc;

use slotmap::{SecondaryMap, SlotMap};

pub use channel::{Channel, Lane, Phase};
pub use event::{ActiveMessage, Completion, Event, Started, Ticket, Token};
pub use flush::Waiter;
pub use inbound::{InboundId, Receive, Sink};
pub use input::{Body, LinkFrame};
pub use offer::{OfferRef, PACKED_PIECE};
pub use outbox::Parts;
pub use rma::{Held, Rma, RmaKind};
pub use send::{Envelope, Message, Source};
pub use stream::StreamReceive;
pub use tag::{MessageId, Probed};

use crate::endpoint::{ChannelId, EndpointId, Endpoints, LinkId};
use crate::error::{Error, Result};
use crate::memory::Regions;
use crate::stats::Stats;
use crate::sys::heap::Pool;

/// Bytes that may wait unreceived in one worker before their senders are told to hold back.
pub const UNRECEIVED_LIMIT: usize = 96 << 20;

pub struct Protocol {
    pub endpoints: Endpoints,
    pub channels: SlotMap<ChannelId, Channel>,
    pub events: VecDeque<Event>,
    /// Channels that may have something to write, start or finish.
    pub touched: Vec<ChannelId>,
    /// Links whose channel has ended, and why.
    pub orphans: Vec<(LinkId, Error)>,
    pub stats: Stats,
    pub pool: Pool,
    pub regions: Arc<Regions>,
    /// Counts fences. A one-sided operation does not overtake one from an earlier epoch.
    pub epoch: u64,
    pub unreceived_limit: usize,
    tags: tag::Tags,
    inbound: SlotMap<InboundId, inbound::Inbound>,
    streams: SecondaryMap<EndpointId, Box<stream::Inbox>>,
    readable_streams: VecDeque<EndpointId>,
    /// Channels that a worker flush must visit.
    unflushed: Vec<ChannelId>,
    groups: SlotMap<flush::GroupId, flush::Group>,
    unreceived: usize,
    /// Channels whose peers have been told to hold back.
    throttling: Vec<ChannelId>,
}

impl Protocol {
    pub fn new(regions: Arc<Regions>, stats: Stats) -> Self {
        Self {
            endpoints: Endpoints::default(),
            channels: SlotMap::default(),
            events: VecDeque::new(),
            touched: Vec::new(),
            orphans: Vec::new(),
            stats,
            pool: Pool::default(),
            regions,
            epoch: 0,
            unreceived_limit: UNRECEIVED_LIMIT,
            tags: tag::Tags::default(),
            inbound: SlotMap::default(),
            streams: SecondaryMap::new(),
            readable_streams: VecDeque::new(),
            unflushed: Vec::new(),
            groups: SlotMap::default(),
            unreceived: 0,
            throttling: Vec::new(),
        }
    }

    /// The channel, if it lives, which the worker will then attend to.
    #[inline]
    pub fn touch(&mut self, id: ChannelId) -> Option<&mut Channel> {
        let channel = self.channels.get_mut(id)?;
        if !std::mem::replace(&mut channel.is_touched, true) {
            self.touched.push(id);
        }
        Some(channel)
    }

    /// Queues a frame with no body on a channel's main link, if the channel lives.
    pub fn say(&mut self, id: ChannelId, header: wire::Header) {
        if let Some(channel) = self.touch(id) {
            channel.main.outbox.push(header.into());
        }
    }

    /// The same, on any of its links.
    pub fn say_on(&mut self, id: ChannelId, link: LinkId, header: wire::Header) {
        let Some(Channel { main, rails, .. }) = self.touch(id) else {
            return;
        };
        rails
            .iter_mut()
            .find(|rail| rail.link == link)
            .unwrap_or(main)
            .outbox
            .push(header.into());
    }

    #[inline]
    pub fn complete(&mut self, token: Token, result: Result) {
        self.events
            .push_back(Event::Done(token, Completion::of(result)));
    }
}

//! The sender's side of a rendezvous.
//!
//! An offer tells the receiver of a message and leaves the data here. Once it has a buffer, the
//! receiver pulls the data and answers `Taken`, or answers `Fetch` and is sent it. A closing sender
//! does not wait for either: it pushes the data.

use std::any::Any;

use super::outbox::{Frame, Then};
use super::wire::{self, Header, Kind};
use super::{Channel, Envelope, Event, Message, Phase, Protocol, Source, Token};
use crate::endpoint::ChannelId;
use crate::error::{Error, Result};
use crate::memory::Payload;
use crate::stats;
use crate::sys::heap::Buf;
use crate::sys::span::Src;
use crate::transport::{self, Exposure};

/// How much of a packed source is asked for at once: little enough to stay in the core's cache.
pub const PACKED_PIECE: usize = 32 << 10;
/// The same on shared memory, where a frame that is one record is unpacked in place.
const RING_PIECE: usize = (8 << 10) - 64;
/// The piece of a striped message.
const STRIPE: usize = 256 << 10;

/// Names an offer in `Event::Pack`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OfferRef(pub ChannelId, u64);

impl OfferRef {
    /// The header of its data from `offset` on.
    pub fn piece(self, offset: usize) -> Header {
        Header::new(Kind::Data, [self.1, offset as u64])
    }
}

pub struct Offer {
    /// `None` once the program has cancelled, and the data is a copy.
    token: Option<Token>,
    /// `None` for a synchronous send whose data went with its first frame.
    source: Option<Source>,
    /// Whether the peer may pull, and what must live while it does.
    is_exposed: bool,
    guards: Vec<Box<dyn Any>>,
    sync: bool,
    /// The receiver has answered, so a receive has matched it.
    matched: bool,
    /// An active message's handler may refuse it.
    answer: Result,
    /// `Some` once data is being sent: how much of it has been queued.
    queued: Option<usize>,
    /// Frames queued and not yet written.
    unwritten: usize,
    /// Pieces are on rails, whose delivery only `Taken` shows.
    striped: bool,
    /// An `Event::Pack` awaits its answer.
    packing: bool,
    /// The program has cancelled a packed source, so all the rest of it is asked for.
    cancelled: bool,
    /// The rest of a packed source, taken at once to end the program's part.
    rest: Option<Payload>,
}

impl Offer {
    pub(super) fn new(
        token: Token,
        source: Source,
        exposures: impl IntoIterator<Item = Exposure>,
    ) -> Self {
        let mut offer = Self::receipt(token);
        (offer.source, offer.sync) = (Some(source), false);
        for exposure in exposures {
            offer.is_exposed = true;
            offer.guards.extend(exposure.guard);
        }
        offer
    }

    pub(super) fn receipt(token: Token) -> Self {
        Self {
            token: Some(token),
            source: None,
            is_exposed: false,
            guards: Vec::new(),
            sync: true,
            matched: false,
            answer: Ok(()),
            queued: None,
            unwritten: 0,
            striped: false,
            packing: false,
            cancelled: false,
            rest: None,
        }
    }

    pub(super) fn has_data(&self) -> bool {
        self.source.is_some()
    }

    /// Whether its data waits to be asked for.
    pub(super) fn is_waiting(&self) -> bool {
        self.has_data() && self.queued.is_none()
    }

    pub(super) fn is_striped(&self) -> bool {
        self.striped
    }

    /// The message arrives in any case, but a synchronous send also promises that it was matched.
    fn verdict(&self) -> Result {
        if self.sync && !self.matched {
            Err(Error::Canceled)
        } else {
            self.answer
        }
    }

    pub(super) fn into_token(self) -> Option<Token> {
        self.token
    }

    /// Queues `data` as the next pieces. Each goes on the lane that would finish it soonest.
    fn queue(&mut self, number: u64, lanes: &mut [&mut super::Lane], data: &Payload) {
        let start = self.queued.unwrap_or(0);
        self.striped = lanes.len() > 1;
        for (offset, piece) in data.chunks(if self.striped { STRIPE } else { wire::PIECE }) {
            let header = Header::new(Kind::Data, [number, (start + offset) as u64]);
            let mut frame = Frame::new(
                header.with_flags(wire::STRIPED * u16::from(self.striped)),
                piece,
                None,
            );
            frame.then = Then::Piece(number);
            let finish = |lane: &&mut &mut super::Lane| {
                ((lane.outbox.bytes() + STRIPE) << 10) / lane.bandwidth.max(1) as usize
            };
            lanes
                .iter_mut()
                .min_by_key(finish)
                .expect("the main lane")
                .outbox
                .push(frame);
            self.unwritten += 1;
        }
        self.queued = Some(start + data.len());
    }
}

impl Channel {
    pub fn next_offer(&self) -> u64 {
        self.last_offer + 1
    }

    #[inline]
    pub(super) fn add_offer(&mut self, offer: Offer) -> u64 {
        self.last_offer = self.next_offer();
        self.offers.insert(self.last_offer, offer);
        self.last_offer
    }
}

impl Protocol {
    /// Offers a message. `described` tells the receiver how to pull from the `exposures`.
    pub fn offer(
        &mut self,
        id: ChannelId,
        message: Message<'_>,
        exposures: Vec<Exposure>,
        described: &[u8],
        token: Token,
    ) -> Result {
        let Message { envelope, source } = message;
        let body = Buf::concat(&[described.into(), envelope.trailer()]).ok_or(Error::NoMemory)?;
        let (eager, len) = (envelope.header(), source.len());
        let mut offer = Offer::new(token, source, exposures);
        offer.sync = matches!(envelope, Envelope::SyncTag(_));
        let channel = &mut self.channels[id];
        let words = [eager.words[0], channel.add_offer(offer), len as u64];
        let header = match envelope {
            Envelope::Am { offer, .. } => {
                let whole = wire::WHOLE * u16::from(offer == Some(false));
                Header::new(Kind::AmOffer, words).with_flags(eager.flags | whole)
            }
            _ => Header::new(Kind::TagOffer, words),
        };
        channel
            .main
            .outbox
            .push(Frame::new(header, Payload::EMPTY, Some(body)));
        self.stats.sent(
            channel.kind,
            stats::Protocol::Rendezvous,
            len + envelope.trailer().len(),
        );
        self.note_posted(id);
        Ok(())
    }

    /// Counts a tagged message that the worker has offered as the channel's `next_offer`.
    #[inline]
    pub fn offered(&mut self, id: ChannelId, data: Src<'static>, exposure: Exposure, token: Token) {
        let channel = &mut self.channels[id];
        channel.add_offer(Offer::new(
            token,
            Source::Bytes(Payload::lent(data)),
            [exposure],
        ));
        self.stats
            .sent(channel.kind, stats::Protocol::Rendezvous, data.len());
        self.note_posted(id);
    }

    /// Ends an offer that is taken, if nothing more follows from that than its send's success.
    #[inline]
    pub fn express_taken(&mut self, id: ChannelId, number: u64) -> Option<Token> {
        let channel = self
            .channels
            .get_mut(id)
            .filter(|it| it.phase == Phase::Open)?;
        let offer = channel.offers.get(&number)?;
        let token = offer
            .token
            .filter(|_| offer.queued.is_none() && !offer.packing)?;
        channel.offers.remove(&number);
        Some(token)
    }

    pub(super) fn on_fetch(&mut self, id: ChannelId, number: u64, in_order: bool) {
        if let Some(offer) = self.channels[id].offers.get_mut(&number) {
            offer.matched = true;
            self.start_sending(id, number, !in_order);
        }
    }

    pub(super) fn on_taken(&mut self, id: ChannelId, number: u64, answer: Result) {
        if let Some(offer) = self.channels[id].offers.get_mut(&number) {
            (offer.matched, offer.striped, offer.answer) = (true, false, answer);
            // Nothing more is wanted, but frames that are queued still read the buffer.
            offer.queued = Some(offer.source.as_ref().map_or(0, Source::len));
            self.advance_offer(id, number);
        }
    }

    /// Sends the data of every offer, asked for or not. Exposures must have been revoked.
    pub(super) fn push_offers(&mut self, id: ChannelId) {
        let mut numbers: Vec<_> = self.channels[id].offers.keys().copied().collect();
        numbers.sort_unstable();
        for number in numbers {
            self.start_sending(id, number, false);
        }
    }

    fn start_sending(&mut self, id: ChannelId, number: u64, may_stripe: bool) {
        let Some(Channel {
            main,
            rails,
            offers,
            ..
        }) = self.touch(id)
        else {
            return;
        };
        let Some(offer) = offers.get_mut(&number).filter(|it| it.is_waiting()) else {
            return;
        };
        offer.queued = Some(0);
        if let Some(Source::Bytes(data)) = &offer.source {
            let (data, stripe) = (data.clone(), may_stripe && data.len() >= 2 * STRIPE);
            let rails = rails.iter_mut().filter(|rail| stripe && rail.bandwidth > 0);
            offer.queue(
                number,
                &mut std::iter::once(main).chain(rails).collect::<Vec<_>>(),
                &data,
            );
        }
        self.advance_offer(id, number);
    }

    pub(super) fn piece_written(&mut self, id: ChannelId, number: u64) {
        if let Some(offer) = self.channels[id].offers.get_mut(&number) {
            offer.unwritten -= 1;
            self.advance_offer(id, number);
        }
    }

    /// Asks for the next piece of a packed source, or completes an offer that needs nothing more.
    fn advance_offer(&mut self, id: ChannelId, number: u64) {
        let Some(Channel {
            main, offers, kind, ..
        }) = self.touch(id)
        else {
            return;
        };
        let Some(offer) = offers.get_mut(&number).filter(|offer| !offer.packing) else {
            return;
        };
        let len = offer.source.as_ref().map_or(0, Source::len);
        if offer.queued.is_some_and(|queued| queued < len)
            && let Some(rest) = offer.rest.take()
        {
            offer.queue(number, &mut [main], &rest);
        }
        let offset = offer.queued.unwrap_or(0);
        if let (Some(Source::Packed(_)), Some(token), true) =
            (&offer.source, offer.token, offset < len)
        {
            if offer.cancelled || offer.queued.is_some() && offer.unwritten == 0 {
                let length = (len - offset).min(match kind {
                    _ if offer.cancelled => usize::MAX,
                    transport::Kind::Shm => RING_PIECE,
                    _ => PACKED_PIECE,
                });
                offer.packing = true;
                self.events.push_back(Event::Pack {
                    token,
                    offer: OfferRef(id, number),
                    offset,
                    length,
                });
            }
        } else if offer.queued == Some(len) && offer.unwritten == 0 && !offer.striped {
            let result = offer.verdict();
            if let Some(token) = offers.remove(&number).and_then(Offer::into_token) {
                self.complete(token, result);
            }
        }
    }

    /// The offset and length of the next piece of an offer that is being packed, if that piece could go
    /// straight to the link.
    pub fn next_piece(&self, OfferRef(id, number): OfferRef) -> Option<(usize, usize)> {
        let channel = self
            .channels
            .get(id)
            .filter(|it| it.main.outbox.is_empty())?;
        let offer = channel.offers.get(&number).filter(|it| !it.cancelled)?;
        let (offset, len) = (offer.queued?, offer.source.as_ref()?.len());
        (offset < len).then(|| (offset, RING_PIECE.min(len - offset)))
    }

    /// Counts `len` bytes of that piece as written, if they still could be.
    pub fn count_piece(&mut self, offer: OfferRef, len: usize) -> bool {
        let Some((offset, _)) = self.next_piece(offer) else {
            return false;
        };
        let offer = self.channels[offer.0].offers.get_mut(&offer.1);
        offer.map(|it| it.queued = Some(offset + len)).is_some()
    }

    /// Answers `Event::Pack` with bytes from its offset on. There are none if pieces were written.
    pub fn supply(&mut self, OfferRef(id, number): OfferRef, mut data: Payload) {
        let Some(Channel { main, offers, .. }) = self.touch(id) else {
            return;
        };
        let Some(offer) = offers.get_mut(&number) else {
            return;
        };
        offer.packing = false;
        let left = offer.source.as_ref().map_or(0, Source::len) - offer.queued.unwrap_or(0);
        if offer.cancelled && data.len() == left && left > 0 && data.detach() {
            offer.rest = Some(data);
            self.release_offer(id, number);
        } else if offer.queued.is_some() && (1..=left).contains(&data.len()) {
            offer.queue(number, &mut [main], &data);
        }
        self.advance_offer(id, number);
    }

    /// Ends the program's part in an offered send. The peer may be matching it this very moment, so
    /// it cannot be taken back: it goes on from a copy. Exposures must have been revoked.
    pub(super) fn cancel_offer(&mut self, id: ChannelId, token: Token) {
        let Channel { offers, kind, .. } = &mut self.channels[id];
        let Some((&number, offer)) = offers
            .iter_mut()
            .find(|(_, offer)| offer.token == Some(token))
        else {
            return;
        };
        // A program that sends to itself waits for nobody else, and MPI programs expect a synchronous send
        // that is not cancelled to stay pending until they receive it.
        if offer.sync && *kind == transport::Kind::Loopback {
            return;
        }
        let detached = match &mut offer.source {
            Some(Source::Packed(len)) if offer.queued != Some(*len) => {
                offer.cancelled = true;
                return self.advance_offer(id, number);
            }
            Some(Source::Bytes(data)) if offer.queued.is_none() => data.detach(),
            _ => true,
        };
        if detached {
            self.release_offer(id, number);
        }
    }

    /// Completes the program's part, if the pieces that are queued can be copied.
    fn release_offer(&mut self, id: ChannelId, number: u64) {
        let Channel {
            main,
            rails,
            offers,
            ..
        } = &mut self.channels[id];
        let frames = std::iter::once(main)
            .chain(rails)
            .flat_map(|lane| lane.outbox.iter_mut());
        if !frames
            .filter(|(frame, _)| frame.then == Then::Piece(number))
            .all(|(frame, _)| frame.body.detach())
        {
            return;
        }
        let offer = offers.get_mut(&number).expect("its caller found it");
        (offer.is_exposed, offer.guards) = (false, Vec::new());
        let result = offer.answer;
        if let Some(token) = offer.token.take() {
            self.complete(token, result);
        }
    }

    /// Whether cancelling this operation must take back exposures.
    pub fn is_exposed(&self, id: ChannelId, token: Token) -> bool {
        let mut offers = self
            .channels
            .get(id)
            .into_iter()
            .flat_map(|channel| channel.offers.values());
        offers.any(|offer| offer.token == Some(token) && offer.is_exposed)
    }
}

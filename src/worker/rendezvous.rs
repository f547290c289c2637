//! Offered messages over shared memory, where neither side has anything else pending.
//!
//! These are shortcuts as those of `express` are: when one declines, the general path takes over.

use super::express::Received;
use super::{Completion, OfferRef, Token, Worker, direct};
use crate::endpoint::ChannelId;
use crate::proto::wire::{self, Header, Kind};
use crate::sys::bytes::Reader;
use crate::sys::span::{Dst, Src};
use crate::transport::shm::{Loan, Room};
use crate::transport::{self, Conn, Connection, Network};

const OFFER_HEAD: usize = 32;
const DATA_HEAD: usize = 24;

/// Bytes of a received message, in their ring, that its datatype must unpack.
pub struct Piece {
    pub token: Token,
    pub offset: usize,
    pub data: Loan,
    /// If it is the last.
    pub completion: Option<Completion>,
}

/// A place in a ring where a datatype may pack an offered message from `offset` on.
pub struct Place {
    pub offset: usize,
    room: Room,
}

impl Place {
    pub fn bytes(&self) -> Dst<'_> {
        self.room.bytes().skip(DATA_HEAD)
    }
}

impl<N: Network> Worker<N> {
    /// Offers a tagged message on a channel that is clear.
    pub(super) fn offer_express(
        &mut self,
        id: ChannelId,
        tag: u64,
        data: Src<'static>,
        token: Token,
    ) -> Option<()> {
        let channel = &self.proto.channels[id];
        let link = &mut self.wires[channel.main.link].link;
        let name = link.name();
        let Conn::Shm(conn) = link.express()? else {
            return None;
        };
        let exposure = conn.expose(data)?;
        let label = direct::label(name, channel.main.bandwidth, &exposure);
        let body = [label[..].into(), exposure.description[..].into()];
        let words = [tag, channel.next_offer(), data.len() as u64];
        let header = Header::new(Kind::TagOffer, words)
            .with_length(label.len() + exposure.description.len());
        conn.try_write(header.encode::<OFFER_HEAD>(), body)
            .then_some(())?;
        self.proto.offered(id, data, exposure, token);
        self.report_offers(id);
        Some(())
    }

    /// Completes the send that the favourite link's next frame says is taken.
    pub fn express_taken(&mut self) -> Option<Received> {
        let frame = Self::plain_frame(&self.favourite, &self.proto, Kind::Taken, 0)?;
        let id = self.favourite.as_ref()?.channel;
        let token = self.proto.express_taken(id, frame.word)?;
        frame.consume(&self.proto);
        self.report_offers(id);
        let (tag, length) = (0, 0);
        Some(Received { token, tag, length })
    }

    /// Completes the oldest receive, if the favourite link's next frame offers it a message that can
    /// be pulled on the spot.
    pub fn express_offer(&mut self) -> Option<Received> {
        let favourite = self.favourite.as_ref()?;
        let mut bytes = [0; direct::DESCRIPTION];
        let frame = Self::plain_frame(&self.favourite, &self.proto, Kind::TagOffer, bytes.len())?;
        let len = Dst::from(&mut bytes[..]).copy_from(frame.body);
        let mut body = Reader(&bytes[..len]);
        let (tag, offer, length) = (frame.word, body.u64()?, body.u64()? as usize);
        let (name, _, exposure) = direct::next_exposure(&mut body)?;
        let link = &mut self.wires.get_mut(favourite.link)?.link;
        let is_ours = link.name() == name && body.is_empty() && offer != 0;
        let Conn::Shm(conn) = link.express().filter(|_| is_ours)? else {
            return None;
        };
        let pull = |into| conn.pull_at_once(into, exposure);
        let token = self.proto.express_offer(tag, length, pull)?;
        frame.consume(&self.proto);
        self.proto.stats.received(transport::Kind::Shm, length);
        let (id, answer) = (favourite.channel, Header::new(Kind::Taken, [offer]));
        if !(self.proto.channels[id].is_clear()
            && conn.try_write(answer.encode::<{ wire::SHORT }>(), [Src::EMPTY; 2]))
        {
            self.proto.say(id, answer);
            self.settle();
        }
        Some(Received { token, tag, length })
    }

    /// Takes the favourite link's next frame, if it is a piece for a receive that unpacks.
    pub fn express_piece(&mut self) -> Option<Piece> {
        let frame = Self::plain_frame(&self.favourite, &self.proto, Kind::Data, usize::MAX)?;
        let offset = u64::from_le_bytes(frame.body.first()?) as usize;
        let (id, len) = (self.favourite.as_ref()?.channel, frame.body.len() - 8);
        let (token, completion) = self.proto.express_piece(id, frame.word, offset, len)?;
        Some(Piece {
            token,
            offset,
            data: frame.lend(&self.proto).after(DATA_HEAD),
            completion,
        })
    }

    /// While `Event::Pack` awaits its answer: where the next piece can be packed with no copy to follow.
    pub fn place_piece(&mut self, offer: OfferRef) -> Option<Place> {
        let (offset, len) = self.proto.next_piece(offer)?;
        let link = self.proto.channels[offer.0].main.link;
        let Conn::Shm(conn) = self.wires[link].link.express()? else {
            return None;
        };
        let room = conn.lend_room(DATA_HEAD + len)?;
        Some(Place { offset, room })
    }

    /// Sends the `len` bytes that were packed there, unless the channel has had other things to do.
    pub fn send_piece(&mut self, offer: OfferRef, place: Place, len: usize) -> bool {
        let link = self.proto.channels.get(offer.0).map(|it| it.main.link);
        let is_same =
            |conn: &mut Conn| matches!(conn, Conn::Shm(conn) if conn.has_lent(&place.room));
        let is_sent = len > 0
            && link
                .and_then(|link| self.wires[link].link.express())
                .is_some_and(is_same)
            && self.proto.count_piece(offer, len);
        if is_sent {
            let header = offer.piece(place.offset).with_length(len);
            place.room.send(header.encode::<DATA_HEAD>(), len);
        }
        is_sent
    }
}

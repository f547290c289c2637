//! Datatypes that pack and unpack piece by piece, in the transport's own memory where it lends that.
//!
//! A datatype's function runs with no borrow of the worker, and may call back in. So the worker keeps
//! each loan, and the program gets only a view of it.

use std::ops::RangeInclusive;

use super::receiver::{Inbound, Unpacker};
use super::{Envelope, Event, OfferId, Piece, Worker};
use crate::endpoint::{EndpointId, PeerId};
use crate::error::{Error, Result};
use crate::memory::Payload;
use crate::peer::Peer;
use crate::proto::send::PACKED_PIECE;
use crate::proto::wire::Kind;
use crate::sys::span::{Dst, Src};
use crate::transport::frame::{self, Header};
use crate::transport::shm::{Loan, Room};
use crate::transport::{Conn, Network};

const DATA_HEAD: usize = frame::header_len(Kind::Data as u8);

#[derive(Default)]
pub struct Loans {
    input: Option<Loan>,
    output: Option<(Room, PeerId)>,
}

impl Loans {
    /// Consumes a whole frame, and queues its body for a datatype to unpack.
    pub fn unpack(
        &mut self,
        conn: &mut Conn,
        header: &Header,
        unpacker: Unpacker,
        inbound: &mut Inbound<'_>,
    ) -> Result {
        let (length, effects) = (header.length as usize, &mut *inbound.effects);
        let (token, offset, len) = match unpacker {
            Unpacker::Message(receive) => (receive.token, 0, length.min(receive.sink.capacity())),
            Unpacker::Piece(token, _) => (token, header.words[1] as usize, length),
        };
        let data = match self
            .input
            .is_none()
            .then(|| conn.lend_frame(header))
            .flatten()
        {
            Some(loan) => {
                let bytes = self.input.insert(loan).bytes().take(len);
                // SAFETY: the loan stays until the piece is recycled, which consumes it.
                Some(Piece::Lent(unsafe {
                    Src::from_raw(bytes.as_ptr(), bytes.len())
                }))
            }
            None => {
                let body = conn.next_frame().ok().flatten().and_then(|it| it.body);
                let copy = effects.pool.copy_of(body.unwrap_or(Src::EMPTY).take(len));
                conn.pass();
                copy.map(Piece::Copied)
            }
        };
        let result = data.map(|data| {
            effects.events.push(Event::Unpack {
                token,
                offset,
                data,
            })
        });
        let result = result.ok_or(Error::NoMemory);
        match (unpacker, result) {
            (Unpacker::Message(receive), Ok(())) => {
                let completion = receive.sink.completion(header.words[0], length);
                effects.events.push(Event::Done(token, completion));
            }
            (Unpacker::Message(_), Err(_)) => effects.events.complete(token, result),
            (Unpacker::Piece(_, id), Ok(())) => {
                inbound.receiver.transfers.advance(id, length, effects)
            }
            (Unpacker::Piece(..), Err(_)) => {}
        }
        result
    }
}

impl<N: Network> Worker<N> {
    /// Takes back the data of an `Event::Unpack`.
    #[inline]
    pub fn recycle(&mut self, piece: Piece) {
        match piece {
            Piece::Copied(bytes) => self.effects.pool.put(bytes),
            Piece::Lent(_) => self.loans.input = None,
        }
    }

    /// Answers `Event::Pack`. With no data, the message cannot be finished, and its endpoint fails.
    pub fn supply(&mut self, offer: OfferId, data: Option<Payload>) {
        let result = self.with_recall(offer.channel, |channel, events, recall| {
            channel.supply(offer, data.ok_or(Error::Io)?, events, recall)
        });
        if let Some(Err(error)) = result {
            self.abort_channel(offer.channel, error, true);
        }
        self.settle();
    }

    /// Lends the place of a lane's next frame, and returns what follows a header of `head` bytes.
    fn lend_room(
        &mut self,
        id: PeerId,
        head: usize,
        len: RangeInclusive<usize>,
    ) -> Option<Dst<'static>> {
        let peer = self
            .peers
            .get_mut(id)
            .filter(|_| self.loans.output.is_none())?;
        (peer.scheduler.is_empty() && peer.main.outbox.is_clear()).then_some(())?;
        let room = peer
            .main
            .conn_mut()?
            .lend_room(head + len.start()..=head + len.end())?;
        let place = self.loans.output.insert((room, id)).0.bytes().skip(head);
        // SAFETY: the room stays until `send_room`.
        Some(unsafe { Dst::from_raw(place.as_ptr(), place.len()) })
    }

    /// Sends what was lent under the header that `admit` gives, unless the lane has had other things to
    /// do. `admit` is told how long the room is.
    fn send_room<const HEAD: usize>(
        &mut self,
        admit: impl FnOnce(&mut Self, usize) -> Option<Header>,
    ) -> bool {
        let Some((room, id)) = self.loans.output.take() else {
            return false;
        };
        let is_next = self.peers.get(id).is_some_and(|Peer { main, .. }| {
            main.outbox.is_clear() && main.conn().is_some_and(|it| it.has_lent(&room))
        });
        let Some(header) = is_next.then(|| admit(self, room.bytes().len())).flatten() else {
            // What was queued meanwhile found the ring closed, and no notice tells that it is open.
            drop(room);
            self.agenda.peers.push(id);
            self.settle();
            return false;
        };
        room.send(header.encode::<HEAD>(), header.length as usize);
        true
    }

    /// Where a whole message of `len` bytes can be packed with no copy to follow. That place is valid
    /// until `send_placed`, which must come next.
    pub fn place_message(
        &mut self,
        id: EndpointId,
        envelope: Envelope<'_>,
        len: usize,
    ) -> Option<Dst<'static>> {
        let fast = self.endpoints.get(id)?.fast.as_ref()?;
        let is_plain = envelope.trailer().is_empty() && !envelope.needs_answer();
        let is_admitted =
            is_plain && len < self.limits.slow && fast.gate.admits(envelope.cost(len));
        is_admitted.then_some(())?;
        self.endpoints[id].tie_if(envelope.needs_partner());
        self.lend_room(fast.peer, frame::SHORT, len..=len)
    }

    /// Sends the message that was packed there, if there is one and it still can.
    pub fn send_placed(&mut self, message: Option<(EndpointId, Envelope<'_>)>) -> bool {
        self.send_room::<{ frame::SHORT }>(|this, room| {
            let ((id, envelope), len) = (message?, room - frame::SHORT);
            let (fast, cost) = (this.endpoints.get(id)?.fast.as_ref()?, envelope.cost(len));
            fast.gate.admits(cost).then(|| fast.gate.pay(cost))?;
            this.stats.sent(fast.transport, envelope.counts_as(), len);
            Some(envelope.header().with_channel(fast.number).with_length(len))
        })
    }

    /// While `Event::Pack` awaits its answer: the offset of the next piece, and where it can be packed
    /// with no copy to follow. That place is valid until `send_piece`, which must come next.
    pub fn place_piece(&mut self, offer: OfferId) -> Option<(usize, Dst<'static>)> {
        let channel = self.sender.get(offer.channel)?;
        let ((offset, left), (peer, _)) = channel.next_piece(offer.number).zip(channel.route())?;
        Some((
            offset,
            self.lend_room(peer, DATA_HEAD, 1..=left.min(PACKED_PIECE))?,
        ))
    }

    /// Sends the `len` bytes that were packed there, if it still can.
    pub fn send_piece(&mut self, offer: OfferId, len: usize) -> bool {
        self.send_room::<DATA_HEAD>(|this, _| {
            let channel = this.sender.get_mut(offer.channel).filter(|_| len > 0)?;
            let ((offset, _), (peer, number)) =
                channel.next_piece(offer.number).zip(channel.route())?;
            this.peers[peer].main.outbox.count_bypassed(1);
            channel.count_piece(offer.number, len);
            let header = Header::new(Kind::Data, [offer.number, offset as u64]);
            Some(header.with_channel(number).with_length(len))
        })
    }
}

//! Frames that reach beyond one table: those that open and end channels, ask, or answer.

use super::Worker;
use crate::endpoint::{EndpointId, Origin, Owner, Pairing, Partner, PeerId, RecvId, State};
use crate::error::{Error, Result};
use crate::peer::Turn;
use crate::proto::outgoing::Outgoing;
use crate::proto::recv::{Announced, Exposures, RecvChannel, Via, stripes};
use crate::proto::send::Wait;
use crate::proto::wire::{self, AmWord, Kind};
use crate::proto::{ActiveMessage, Event};
use crate::sys::heap::Buf;
use crate::transport::frame::Header;
use crate::transport::{Network, address};

impl<N: Network> Worker<N> {
    /// `Error::NoMemory` means that the frame is dropped, and any other that the peer is at fault.
    #[inline(never)]
    pub(super) fn handle_frame(
        &mut self,
        id: PeerId,
        lane: u8,
        kind: Kind,
        header: &Header,
        body: Option<Buf>,
    ) -> Result {
        let peer = &mut self.peers[id];
        match kind {
            Kind::Padding | Kind::Tag | Kind::Stream | Kind::Data | Kind::Put => return Ok(()),
            Kind::Am | Kind::TagSync | Kind::TagRts | Kind::AmRts => {
                let channel = peer.channels.recv(header.channel);
                let body = body
                    .or_else(|| self.effects.pool.get(0))
                    .ok_or(Error::NoMemory)?;
                return self.handle_message(Via { peer: id, channel }, kind, header, body);
            }
            Kind::Rtr | Kind::Check | Kind::Ats | Kind::Reply | Kind::StripeEnd | Kind::Closed => {
                let send = peer.channels.send(header.channel);
                if let Some(channel) = self.sender.get_mut(send) {
                    let is_device_get = kind == Kind::Reply && channel.awaits_device_get();
                    channel.handle_answer(lane, kind, header, &mut self.effects.events)?;
                    if is_device_get && channel.awaits_device_get() {
                        self.effects.landings.hold(&mut self.effects.events);
                    }
                    self.agenda.channels.push(send);
                }
                if kind != Kind::Closed {
                    return Ok(());
                }
                peer.channels.note_answer()?;
            }
            Kind::Errand | Kind::StripePut | Kind::StripeData => return Err(Error::Io),
            Kind::Confirm => {
                let (recv, transfers) = (
                    peer.channels.recv(header.channel),
                    &mut self.receiver.transfers,
                );
                return transfers.confirm(recv, header.words[0], &mut self.effects);
            }
            Kind::StripeGet => {
                let lane = peer.lane_mut(lane).expect("it was just read");
                stripes::answer_get(header, &self.receiver.regions)?.for_each(|it| lane.push(it));
                self.receiver.served = self.receiver.served.wrapping_add(header.words[3] as usize);
            }
            Kind::Get | Kind::Atomic | Kind::Inquiry | Kind::Flush => {
                let recv = peer.channels.recv(header.channel);
                let Some(channel) = self.receiver.channels.get_mut(recv) else {
                    return Ok(());
                };
                if let Err(error) = self.effects.landings.take_fault(recv) {
                    channel.note_fault(error);
                }
                let asked = match kind {
                    Kind::Get => header.words[2] as usize,
                    _ => wire::Atomic::parse(header)
                        .filter(|_| kind == Kind::Atomic)
                        .map_or(0, |it| it.width),
                };
                self.receiver.served = self.receiver.served.wrapping_add(asked);
                channel.handle_request(kind, header, &self.receiver.regions, &self.effects)?;
                if !channel.has_replies() {
                    return Ok(());
                }
                peer.scheduler.add(Turn::Recv(recv), Wait::Room);
            }
            Kind::Import | Kind::Delivered | Kind::Revoke => {
                let body = body.map(|it| it.src().to_vec()).unwrap_or_default();
                self.handle_sharing(id, kind, header, &body)?;
            }
            Kind::Open => self.handle_open(id, header)?,
            Kind::Close | Kind::Abort => {
                let recv = peer.channels.remove_recv(header.channel)?;
                peer.main.push(
                    Header::new(Kind::Closed, [])
                        .with_channel(header.channel)
                        .into(),
                );
                let result = match kind {
                    Kind::Close if header.flags & wire::RESTS != 0 => Ok(Partner::Silent),
                    Kind::Close => Ok(Partner::Closed),
                    _ => Err(Error::ConnectionReset),
                };
                self.end_recv(recv, result);
            }
            Kind::Refuse => {
                let send = peer.channels.send(header.channel);
                let error = header.status().err().unwrap_or(Error::ConnectionReset);
                peer.note_in_use();
                self.abort_channel(send, error, error != Error::ConnectionReset);
            }
            Kind::CreditRequest => self.effects.backlog.handle_request(id, header),
            Kind::Credit => peer.handle_grant(header),
            Kind::Ack => {
                let lane = peer.lane_mut(lane).expect("it was just read");
                lane.outbox
                    .note_received(header.words[0])
                    .then_some(())
                    .ok_or(Error::Io)?;
            }
            Kind::Release => peer
                .lane_mut(lane)
                .expect("it was just read")
                .handle_release(header),
            Kind::AddressRequest => {
                let packed = self.net.address().pack(address::ENVELOPE.limit);
                let body = Buf::concat(&[packed[..].into()]).ok_or(Error::NoMemory)?;
                peer.main.push(Outgoing::new(
                    Header::new(Kind::AddressReply, []),
                    body.into(),
                    None,
                ));
            }
            Kind::AddressReply => {
                self.add_rails(id, &body.ok_or(Error::Io)?.src().to_vec());
                self.dial_for_gpu(id, true);
            }
            Kind::Rest => self.handle_rest(id),
            Kind::Bye => peer.handle_bye(header),
        }
        self.agenda.peers.push(id);
        Ok(())
    }

    fn handle_open(&mut self, id: PeerId, header: &Header) -> Result {
        let (peer, pairing) = (&mut self.peers[id], Pairing::unpack(header.words[0]));
        let (address, uid) = (&peer.identity.address, peer.identity.uid);
        let endpoint = self.endpoints.find_or_add(address, uid, pairing);
        let channel = RecvChannel::new(id, header.channel, endpoint, pairing);
        let recv = self.receiver.channels.insert(channel);
        // A stand-in lives as long as its partner. Two that had taken each other's would never end.
        let own = &mut self.endpoints[endpoint];
        if own.owner != Owner::StandIn || own.state == State::Idle {
            own.partner = Partner::Open(recv);
        }
        peer.note_in_use();
        let added = peer.channels.add_recv(header.channel, recv);
        added.inspect_err(|&error| self.end_recv(recv, Err(error)))?;
        if pairing.is_client() && !self.end_call_by_channel(pairing, id) {
            self.answer_late_server(endpoint, id);
        }
        self.show_endpoint(endpoint);
        Ok(())
    }

    /// Takes an `Am` that wants a way back, a `TagSync`, or an RTS.
    fn handle_message(&mut self, via: Via, kind: Kind, header: &Header, mut body: Buf) -> Result {
        if !self.receiver.channels.contains_key(via.channel) {
            return Ok(());
        }
        let [word, offer, length, _] = header.words;
        let (am, length) = (AmWord::unpack(word), length as usize);
        let is_am = matches!(kind, Kind::Am | Kind::AmRts);
        let header_len = if is_am { am.header_len.into() } else { 0 };
        let exposures_len = body.len().checked_sub(header_len).ok_or(Error::Io)?;
        let reply = (is_am && header.flags & wire::REPLY != 0).then(|| self.way_back(via.channel));
        let (tags, transfers, effects) = (
            &mut self.receiver.tags,
            &mut self.receiver.transfers,
            &mut self.effects,
        );
        let am_header = match kind {
            Kind::Am => {
                effects
                    .events
                    .push(Event::Message(ActiveMessage::whole(am, body, reply)));
                return Ok(());
            }
            Kind::TagSync => {
                tags.handle_sync(via, header, body, transfers, effects);
                return Ok(());
            }
            Kind::AmRts => Some(
                effects
                    .pool
                    .copy_of(body.src().skip(exposures_len))
                    .ok_or(Error::NoMemory)?,
            ),
            _ => None,
        };
        body.truncate(exposures_len);
        let exposures = Some(body).filter(|it| !it.is_empty() && offer != 0);
        let exposures = exposures.map(match header.flags & wire::ON_DEVICE {
            0 => Exposures::Host,
            _ => Exposures::Device,
        });
        let id = transfers.add(Announced {
            via,
            offer,
            tag: word,
            length,
            exposures,
        })?;
        match (am_header, offer) {
            (None, _) => tags.handle_transfer(via.peer, word, (id, length), transfers, effects),
            (Some(bytes), 0) => transfers.collect_for_handler(id, bytes.src(), reply, effects)?,
            (Some(bytes), _) => effects.events.push(Event::Message(ActiveMessage {
                whole: header.flags & wire::WHOLE != 0,
                offered: Some((id, length)),
                ..ActiveMessage::whole(am, bytes, reply)
            })),
        }
        Ok(())
    }

    /// The endpoint on which to answer a channel's origin. If ours is closed, it is a new one.
    fn way_back(&mut self, id: RecvId) -> EndpointId {
        let channel = &mut self.receiver.channels[id];
        let endpoint = self.endpoints.get(channel.reply);
        if endpoint.is_none_or(|it| matches!(it.state, State::Closing(_))) {
            let identity = &self.peers[channel.peer].identity;
            let (address, uid) = (identity.address.clone(), identity.uid);
            channel.reply = self
                .endpoints
                .add_unpaired(Origin::Address { address, uid }, channel.pairing);
            self.endpoints[channel.reply].partner = Partner::Open(id);
        }
        channel.reply
    }

    /// Fails the channel of a frame that there was no memory for.
    #[cold]
    pub(super) fn handle_shortage(&mut self, id: PeerId, header: &Header) {
        log::error!(
            "no memory for a peer's frame of {} bytes; its endpoint fails",
            header.length
        );
        let recv = self.peers[id].channels.recv(header.channel);
        self.refuse_recv(recv, Error::NoMemory);
    }
}

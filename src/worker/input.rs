//! Reading links.

use super::express::Favourite;
use super::{Wire, Worker};
use crate::endpoint::LinkId;
use crate::endpoint::link::Stage;
use crate::error::Error;
use crate::proto::wire::{self, Header, Kind};
use crate::proto::{LinkFrame, Protocol};
use crate::transport::shm::Follower;
use crate::transport::{self, Conn, Network};

/// How much one link is read in one progress call: frames or pieces, and bytes.
const STEPS: usize = 64;
const BYTES: u64 = 4 << 20;

/// Why reading stopped.
enum Stop {
    Dry,
    /// More may be there.
    Paused,
    Frame(LinkFrame),
    Ended(Error),
    /// The peer broke the format, or we have no memory for what it sent.
    Refused(Error),
}

impl<N: Network> Worker<N> {
    /// Does whatever a link is ready for, and says whether that was anything.
    #[inline(always)]
    pub(super) fn visit(&mut self, id: LinkId) -> bool {
        let Some(wire) = self.wires.get_mut(id) else {
            return false;
        };
        let is_fresh = std::mem::replace(&mut wire.read_turn, self.turn) != self.turn;
        let is_plain =
            matches!(wire.link.stage, Stage::Open) && wire.running.is_empty() && wire.is_counted;
        if !is_plain
            || wire.link.has_backlog()
            || !self
                .proto
                .channels
                .get(wire.link.channel)
                .is_some_and(|it| it.is_at_rest())
        {
            return self.visit_slowly(id);
        }
        is_fresh && self.read(id)
    }

    #[inline(never)]
    fn visit_slowly(&mut self, id: LinkId) -> bool {
        let mut greeted = false;
        // One notice may stand for a greeting and for the end that follows it.
        while self.wires.contains_key(id) && self.shake_hands(id) {
            greeted = true;
        }
        let (finished, read) = (self.take_finished(id), self.read(id));
        if let Some(wire) = self.wires.get(id) {
            self.proto.touch(wire.link.channel);
        }
        greeted || finished || read
    }

    /// Reads an open link for a while, and says whether there was anything.
    #[inline]
    pub(super) fn read(&mut self, id: LinkId) -> bool {
        let mut moved = false;
        self.backlog = 0;
        while let Some(wire) = self
            .wires
            .get_mut(id)
            .filter(|wire| matches!(wire.link.stage, Stage::Open))
        {
            let (channel, before) = (wire.link.channel, wire.link.received);
            let Some(owner) = self.proto.channels.get(channel) else {
                break;
            };
            let (kind, on_rail) = (owner.kind, owner.main.link != id);
            let stop = read_frames(wire, &mut self.proto, on_rail);
            moved |= wire.link.received != before;
            if let (Some(Conn::Shm(conn)), true) = (&wire.link.conn, moved) {
                let is_plain = wire.body.is_none() && wire.decoder.is_empty() && !on_rail;
                if !is_plain || self.favourite.as_ref().is_none_or(|it| it.link != id) {
                    self.favourite = is_plain.then(|| Favourite {
                        follower: Follower::new(conn.rings().clone()),
                        link: id,
                        channel,
                    });
                }
            }
            self.proto
                .stats
                .received(kind, (wire.link.received - before) as usize);
            if let Some(position) = wire.link.take_acknowledgement() {
                self.proto
                    .say_on(channel, id, Header::new(Kind::Acknowledge, [position]));
            }
            match stop {
                Stop::Dry => break,
                // Polling finds what is left in a ring by itself.
                Stop::Paused if kind == transport::Kind::Shm && !on_rail => break,
                Stop::Paused => {
                    self.again.push(id);
                    break;
                }
                Stop::Frame(frame) => self.on_link_frame(id, frame),
                Stop::Ended(error) => {
                    self.lose(id, error);
                    return true;
                }
                Stop::Refused(error) => self.refuse_peer(id, error),
            }
        }
        moved
    }

    #[cold]
    fn refuse_peer(&mut self, id: LinkId, error: Error) {
        match error {
            Error::NoMemory => log::error!("no memory for a peer's message; its endpoint fails"),
            _ => log::error!(
                "a peer sent a frame that is malformed or past a limit; its endpoint fails"
            ),
        }
        self.end_link(id, error);
    }

    #[inline(never)]
    fn on_link_frame(&mut self, id: LinkId, frame: LinkFrame) {
        let link = &mut self.wires[id].link;
        let channel = link.channel;
        match frame {
            LinkFrame::Acknowledge(position) => {
                if let Err(error) = link.on_acknowledgement(position) {
                    self.refuse_peer(id, error);
                }
            }
            LinkFrame::AddressRequest => {
                let address = self.net.address().pack(transport::address::ENVELOPE.limit);
                self.proto.send_address(channel, &address);
            }
            LinkFrame::AddressReply(address) => self.add_rails(channel, &address),
        }
    }
}

#[inline(always)]
fn read_frames(wire: &mut Wire, proto: &mut Protocol, on_rail: bool) -> Stop {
    macro_rules! or_stop {
        ($result:expr, $stop:path) => {
            match $result {
                Ok(value) => value,
                Err(error) => return $stop(error),
            }
        };
    }
    let Wire {
        link,
        decoder,
        body,
        ..
    } = wire;
    let Some(conn) = &mut link.conn else {
        return Stop::Dry;
    };
    let (id, had_events, limit) = (link.channel, proto.events.len(), link.received + BYTES);
    let had_pulls = proto.channels[id].pulls.len();
    for _ in 0..STEPS {
        if body.is_none() {
            let input = or_stop!(conn.peek(), Stop::Ended);
            if input.is_empty() {
                return Stop::Dry;
            }
            // The common case: a short message, all in one piece.
            if let Some(header) = input.first::<{ wire::SHORT }>().and_then(Header::decode)
                && let data = input.skip(wire::SHORT).take(header.length as usize)
                && data.len() == header.length as usize
                && matches!(header.kind, Kind::Tag | Kind::Am)
                && decoder.is_empty()
                && !on_rail
            {
                // Once a receive has completed, the program may post the next. A message left here
                // until then is copied once instead of twice.
                let is_patient = proto.events.len() > had_events;
                if header.kind == Kind::Am {
                    or_stop!(proto.on_am(id, &header, data), Stop::Refused);
                } else if !or_stop!(
                    proto.on_tag(id, header.words[0], data, is_patient),
                    Stop::Refused
                ) {
                    return Stop::Paused;
                }
                let count = wire::SHORT + data.len();
                conn.consume(count);
                link.received += count as u64;
                continue;
            }
            // These too are cheaper to take once the program has heard of what came before.
            if decoder.is_empty()
                && match input.first().and_then(|[kind]| Kind::from_byte(kind)) {
                    Some(Kind::Tag | Kind::Data) => proto.events.len() > had_events,
                    Some(Kind::TagOffer) => proto.channels[id].pulls.len() > had_pulls,
                    _ => false,
                }
            {
                return Stop::Paused;
            }
            let (count, header) =
                or_stop!(decoder.feed(input).map_err(|_| Error::Io), Stop::Refused);
            conn.consume(count);
            link.received += count as u64;
            let Some(header) = header else { continue };
            *body = Some(or_stop!(proto.begin(id, header, on_rail), Stop::Refused));
        }
        if let Some(body) = body.as_mut().filter(|body| body.remaining > 0) {
            let window = or_stop!(proto.window(id, body), Stop::Refused);
            let count = if window.is_empty() {
                let count = or_stop!(conn.peek(), Stop::Ended).len().min(body.remaining);
                conn.consume(count);
                count
            } else {
                or_stop!(conn.read(window), Stop::Ended)
            };
            if count == 0 {
                return Stop::Dry;
            }
            link.received += count as u64;
            proto.advance(id, body, count);
        }
        if let Some(body) = body.take_if(|body| body.remaining == 0)
            && let Some(frame) = or_stop!(proto.end(id, body), Stop::Refused)
        {
            return Stop::Frame(frame);
        }
        if link.received > limit {
            break;
        }
    }
    Stop::Paused
}

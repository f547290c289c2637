//! Puts, gets and fetching atomics on a local peer's own memory, done within their call: by that peer
//! while it polls, or else by cross-memory attach. `shm::errand` has the protocol of the first.

use super::receiver::Receiver;
use super::{RmaKind, Started, Ticket, Token, Worker};
use crate::endpoint::{EndpointId, RecvId, SendId};
use crate::memory::{RemoteKey, View};
use crate::proto::recv::RecvChannel;
use crate::proto::send::store_word;
use crate::proto::wire::{self, Kind};
use crate::sys::span::{Dst, Src};
use crate::transport::frame::{self, Header};
use crate::transport::shm::Express;
use crate::transport::shm::errand::{STATE, Verdict};
use crate::transport::{self, Network, Step};

const HEAD: usize = frame::header_len(Kind::Errand as u8);

impl Receiver {
    /// Does the errand that is the next record of `rings`. False if it is malformed.
    #[inline]
    pub fn serve_errand(&mut self, rings: &Express, channel: RecvId, header: &Header) -> bool {
        let channel = self.channels.get_mut(channel);
        rings.serve_errand(
            HEAD,
            |len| RecvChannel::errand_target(header, len, &self.regions),
            |target, place| {
                let bytes = target.as_ref().and_then(View::bytes);
                self.served = self.served.wrapping_add(bytes.map_or(0, |it| it.len()));
                channel.is_some_and(|it| it.run_errand(header, target.as_ref(), place))
            },
        )
    }
}

impl<N: Network> Worker<N> {
    /// `None` means that nothing has happened.
    #[inline]
    pub(super) fn try_errand(
        &mut self,
        id: EndpointId,
        kind: &RmaKind,
        (address, key): (u64, &RemoteKey),
        token: Token,
    ) -> Option<Started> {
        let endpoint = self.endpoints.get(id)?;
        let (fast, channel) = (endpoint.fast.as_ref()?, endpoint.channel()?);
        let is_served =
            !(kind.is_empty() || key.fields.device.is_some() || kind.view(key, address).is_some());
        (fast.rings.is_some() && is_served && self.sender[channel].admits_errand()).then_some(())?;
        let (secret, mut old, operands) = (key.fields.secret(), [0; 8], &mut [[0; 8]; 2]);
        let (flags, len, data, into) = match kind {
            RmaKind::Put(data) => (wire::ERRAND_PUT, data.len(), data.src(), Dst::EMPTY),
            &RmaKind::Get(into) => (wire::ERRAND_GET, into.len(), Src::EMPTY, into),
            &RmaKind::Atomic(op, width, Some(_)) if !key.fields.target.device_atomics => {
                let fetches = true;
                let header = wire::Atomic { op, width, fetches }.header(address, secret);
                *operands = [header.words[2], header.words[3]].map(u64::to_ne_bytes);
                let data = Src::from(operands.as_flattened());
                (header.flags, data.len(), data, Dst::from(&mut old[..]))
            }
            RmaKind::Atomic(..) | RmaKind::PutFrom(_) | RmaKind::GetInto(_) => return None,
        };
        let lane = Some(&mut self.peers[fast.peer].main).filter(|it| it.is_clear())?;
        let header = Header::new(Kind::Errand, [address, secret])
            .with_flags(flags)
            .with_channel(fast.number)
            .with_length(STATE + len.min(wire::PIECE));
        let Some(errand) = lane
            .conn_mut()?
            .post_errand(&header.encode::<HEAD>(), len, data)
        else {
            self.attend_to_errands();
            return None;
        };
        lane.outbox.count_bypassed(1);
        // The peer may be waiting for an errand of its own.
        self.fast.note_read(fast.peer, lane, true);
        let started = match (errand.wait(into, || self.serve_favourite()), kind) {
            (Verdict::Undone, _) | (Verdict::Late, RmaKind::Get(_)) => return None,
            (Verdict::Late, &RmaKind::Atomic(_, _, fetch)) => {
                self.inquire(channel, Some(token).zip(fetch));
                Started::Pending(Ticket::Channel(channel))
            }
            (Verdict::Late, _) => {
                self.inquire(channel, None);
                Ok(()).into()
            }
            (Verdict::Done, kind) => {
                if let &RmaKind::Atomic(_, _, Some(fetch)) = kind {
                    store_word(fetch, u64::from_ne_bytes(old));
                }
                // The peer's errands may be behind another frame, or on a lane that has yet to settle.
                if self.fast.ring().is_none_or(|it| it.1.has_record()) {
                    self.attend_to_errands();
                }
                Ok(()).into()
            }
        };
        self.stats
            .sent(transport::Kind::Shm, kind.counts_as(), kind.len());
        self.net.note_traffic();
        Some(started)
    }

    /// Does a put or a get by cross-memory attach, if its channel has nothing unfinished. After `None`,
    /// the operation may be started in another way.
    #[inline]
    pub(super) fn try_attach(
        &mut self,
        id: EndpointId,
        kind: &RmaKind,
        (address, key): (u64, &RemoteKey),
    ) -> Option<()> {
        let fast = self.endpoints.get(id)?.fast.as_ref()?;
        let is_plain = key.fields.device.is_none()
            && kind.device_buffer().is_none()
            && !key.is_near()
            && !kind.is_empty()
            && key.allows(address, kind.len(), kind.needs());
        (is_plain && fast.is_flushed && fast.rings.is_some()).then_some(())?;
        let access = kind.access(key, address)?;
        let conn = self.peers[fast.peer].main.conn_mut()?;
        (conn.reaches(&access) && conn.access(0, &access) == Step::Done).then_some(())?;
        self.stats
            .sent(transport::Kind::Shm, kind.counts_as(), kind.len());
        Some(())
    }

    /// Programs whose every operation completes at once need never call progress. So that they can
    /// still do each other's errands, they look for those, and now and then for all else.
    fn attend_to_errands(&mut self) {
        if !self.serve_favourite() && self.fast.count_slow_access() && !self.has_events() {
            self.progress();
        }
    }

    /// Asks for the outcome of a late errand. The channel's later operations stay behind it.
    #[cold]
    fn inquire(&mut self, id: SendId, receiver: Option<(Token, Dst<'static>)>) {
        let (channel, _) = self.sender.prepare(id);
        let (peer, number) = channel.route().expect("it has sent the errand");
        channel.await_errand(receiver);
        self.sender.fence();
        let inquiry = Header::new(Kind::Inquiry, []).with_channel(number);
        self.peers[peer].main.push(inquiry.into());
        self.agenda.channels.push(id);
        self.agenda.peers.push(peer);
        self.settle();
    }

    /// Does the favourite lane's next frame if that is an errand, and says whether it was.
    #[inline]
    pub(super) fn serve_favourite(&mut self) -> bool {
        let mut serve = || {
            let (peer, rings) = self.fast.ring()?;
            rings.pass_lap_end();
            let record = rings.whole_record()?;
            let is_errand =
                |it: &Header| it.kind == Kind::Errand as u8 && it.frame_len() == record.len();
            let header = Header::read(record).filter(is_errand)?;
            let channel = self.peers[peer].channels.recv(header.channel);
            (self.receiver.serve_errand(rings, channel, &header)).then_some(())?;
            self.stats.received(transport::Kind::Shm, record.len());
            self.stats.set_served(self.receiver.served);
            rings.consume(record.len());
            Some(())
        };
        serve().is_some()
    }
}

//! A peer's lanes, as one of its channels sees them.

use std::net::Ipv6Addr;

use arrayvec::ArrayVec;

use super::Limits;
use super::device::DeviceState;
use super::pull::{self, Descriptions};
use super::sharing::Job;
use super::{device, rails};
use crate::endpoint::SendId;
use crate::gpu::Import;
use crate::memory::device::DeviceBuffer;
use crate::peer::{Lane, MAIN, MAX_LANES, Peer, Running};
use crate::proto::outgoing::Outgoing;
use crate::proto::send::{DEVICE_LANE, Guards, Parts, Path, Rma, RmaKind, Way};
use crate::proto::wire;
use crate::stats::{self, Stats};
use crate::sys::heap::Buf;
use crate::sys::span::Src;
use crate::transport::frame::Header;
use crate::transport::{Access, Haste, Network, Step};

/// Up to here, a message from a device goes through the host sooner than its peer could map it.
const STAGED_LIMIT: usize = 16 << 10;

pub struct PeerPath<'a, N> {
    peer: &'a mut Peer,
    net: &'a N,
    limits: &'a Limits,
    stats: &'a Stats,
    device: &'a mut DeviceState,
    /// No other channel comes before this one for room.
    is_next: bool,
    wishes: Wishes,
}

/// What is left for the worker to do.
#[derive(Clone, Copy, Default)]
pub struct Wishes {
    pub has_pushed: bool,
    pub wants_rails: bool,
    pub wants_atomics: bool,
    pub has_used_gpu: bool,
}

impl<'a, N: Network> PeerPath<'a, N> {
    #[inline]
    pub fn new(
        peer: &'a mut Peer,
        net: &'a N,
        limits: &'a Limits,
        stats: &'a Stats,
        device: &'a mut DeviceState,
        is_its_turn: bool,
    ) -> Self {
        Self {
            is_next: is_its_turn || peer.scheduler.ready() == 0,
            peer,
            net,
            limits,
            stats,
            device,
            wishes: Wishes::default(),
        }
    }

    #[inline]
    pub fn finish(self) -> Wishes {
        self.wishes
    }

    fn is_memory(&self) -> bool {
        self.peer.main.capabilities().is_some_and(|it| it.is_memory)
    }

    /// Whether a message of this length is worth several lanes.
    fn is_large(&self, len: usize) -> bool {
        len >= 2 * self.limits.sizes.piece && self.limits.rails > 1
    }

    fn wish_for_rails(&mut self, len: usize) {
        self.wishes.wants_rails |=
            self.is_large(len) && !self.is_memory() && !self.peer.has_asked_for_address();
    }

    /// Whether a lane shares large messages: it is connected, by the main one's transport.
    fn stripes(lane: &Lane, main: Option<crate::transport::Kind>) -> bool {
        usize::from(lane.number()) < MAX_LANES && main.is_some() && lane.kind() == main
    }

    fn main_kind(&self) -> Option<crate::transport::Kind> {
        self.peer.main.kind()
    }

    /// A mapping of an operation's target, if both of its sides are device memory on this host.
    #[cold]
    fn import(&mut self, rma: &Rma) -> Option<Import> {
        let (ours, key, is_memory) = (rma.kind.device_buffer()?, &rma.key.fields, self.is_memory());
        let (handle, sharing) = (
            key.device.as_ref()?.handle.as_ref()?,
            self.device.sharing.as_mut()?,
        );
        let is_read = matches!(&rma.kind, RmaKind::PutFrom(it) if !it.is_untouched());
        (is_memory && !is_read).then_some(())?;
        let import = sharing.import(self.peer, ours.device(), handle, key.secret());
        self.wishes.has_pushed |= self.peer.main.outbox.untaken() > 0;
        import.filter(|it| it.range(rma.address, ours.len()).is_some())
    }

    /// Starts an operation through that mapping.
    #[cold]
    fn copy_on_device(&mut self, job: Job, rma: &Rma) -> Option<()> {
        let (import, ours) = (self.import(rma)?, rma.kind.device_buffer()?);
        let mut theirs = import.range(rma.address, ours.len())?;
        let copies = ours.spans(0, ours.len()).map(|own| {
            let other = theirs.take(own.len());
            theirs = theirs.skip(own.len());
            if matches!(rma.kind, RmaKind::PutFrom(_)) {
                (other, own)
            } else {
                (own, other)
            }
        });
        self.device
            .sharing
            .as_mut()?
            .copy(job, ours.device(), import, copies);
        Some(())
    }

    fn has_rdma(&self) -> bool {
        self.peer.main.capabilities().is_some_and(|it| it.has_rdma)
    }

    /// The way of an operation that has device memory on a side.
    #[cold]
    fn way_with_gpu(&mut self, rma: &Rma) -> Way {
        if !self.has_rdma() {
            let import = self.import(rma);
            return import.map_or(Way::Frames, |_| Way::Direct(DEVICE_LANE));
        }
        let is_read = matches!(&rma.kind, RmaKind::PutFrom(it) if !it.is_untouched());
        let is_atomic = matches!(rma.kind, RmaKind::Atomic(..));
        if is_read || is_atomic || rma.key.fields.target.device_keys.is_empty() {
            return Way::Frames;
        }
        let ours = (rma.kind.device_buffer()).and_then(|it| self.device.lend(self.net, it));
        self.wishes.has_used_gpu = true;
        let Some(access) = rma.access() else {
            return Way::Frames;
        };
        let theirs = rma.key.fields.device.as_ref().and_then(|it| it.port);
        rails::wish_for_gpu_rail(self.peer, ours, theirs);
        let reaches = |&number: &u8| {
            let lane = self.peer.lanes().find(|it| it.number() == number);
            let conn = lane.and_then(Lane::conn);
            conn.is_some_and(|it| it.capabilities().has_rdma && it.reaches(&access))
        };
        let [near, _] = rails::gpu_lanes(self.net, self.peer);
        let lane = [near, MAIN].into_iter().find(reaches);
        lane.map_or(Way::Frames, Way::Direct)
    }

    /// Lets the peer pull `data` over each lane that it may want to. `gpu_port` is the nearest to it,
    /// if it is device memory.
    #[inline]
    fn expose_on_lanes(
        &mut self,
        data: Src<'static>,
        gpu_port: Option<Ipv6Addr>,
        trailer: Src<'_>,
    ) -> Option<(Buf, Option<Guards>)> {
        let (is_large, main) = (self.is_large(data.len()), self.main_kind());
        let (mut described, mut guards) = (Descriptions::new(), None::<Vec<_>>);
        let [_, near] = rails::gpu_lanes(self.net, self.peer);
        let is_used = |lane: &&mut Lane| match lane.number() {
            MAIN => true,
            number if number == near => main.is_some() && lane.kind() == main,
            _ => is_large && Self::stripes(lane, main),
        };
        for lane in self
            .peer
            .lanes_mut()
            .filter(is_used)
            .filter(|_| !data.is_empty())
        {
            let exposure = lane.conn_mut().and_then(|conn| conn.expose(data));
            if let Some((name, exposure)) = lane.name().zip(exposure) {
                pull::describe(&mut described, name, lane.bandwidth, &exposure.description);
                guards.get_or_insert_default().extend(exposure.guard);
            }
        }
        if let Some(port) = gpu_port.filter(|_| guards.is_some()) {
            pull::describe(&mut described, pull::GPU_PORT, 0, &port.octets());
        }
        Some((Buf::concat(&[described[..].into(), trailer])?, guards))
    }

    /// The way of an atomic that must go through its target's device, when no lane leads there. The
    /// target's worker gives those that come as frames to that device.
    fn way_to_device(&mut self) -> Way {
        let number = rails::atomics_lane(self.net, self.peer);
        match self.peer.lanes().find(|lane| lane.number() == number) {
            Some(lane) if lane.route.is_dialing() => Way::Later,
            Some(_) => Way::Frames,
            None if rails::path_for_atomics(self.net, self.peer).is_none() => Way::Frames,
            None => {
                self.wishes.wants_atomics = true;
                Way::Later
            }
        }
    }
}

impl<N: Network> Path for PeerPath<'_, N> {
    #[inline]
    fn piece_len(&self) -> usize {
        self.limits.sizes.piece
    }

    #[inline]
    fn is_connected(&self) -> bool {
        self.peer.main.conn().is_some()
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.is_next && self.peer.main.has_room()
    }

    #[inline]
    fn push(&mut self, frame: Outgoing) {
        self.wishes.has_pushed = true;
        self.peer.main.push(frame);
    }

    #[inline]
    fn try_push(&mut self, header: Header, body: Src<'_>) -> bool {
        self.peer.main.try_push(header, body)
    }

    fn push_closing(&mut self, header: Header) {
        self.peer.channels.expect_answer();
        self.push(header.into());
    }

    fn can_stripe(&self, len: usize) -> bool {
        let main = self.main_kind();
        self.is_large(len) && self.peer.rails.iter().any(|rail| Self::stripes(rail, main))
    }

    fn push_striped(
        &mut self,
        admits: impl Fn(u8) -> bool,
        frame: impl FnOnce() -> Outgoing,
    ) -> Option<u8> {
        let (main, clock) = (self.main_kind(), self.peer.scheduler.stripe_clock);
        let is_free = |it: &Lane| Self::stripes(it, main) && it.has_room() && admits(it.number());
        let lanes = self.peer.lanes_mut().filter(|lane| is_free(lane));
        let lane = lanes
            .min_by_key(|lane| lane.stripe_turn)
            .filter(|_| self.is_next)?;
        let (number, start) = (lane.number(), lane.stripe_turn.max(clock));
        // Every piece but an operation's last has this length, or asks for it.
        let (frame, len) = (frame(), self.limits.sizes.piece as u64);
        lane.stripe_turn = start + (len << 20) / u64::from(lane.bandwidth.max(1));
        lane.push(frame);
        self.peer.scheduler.stripe_clock = start;
        self.wishes.has_pushed = true;
        Some(number)
    }

    fn should_send_in_place(&self, len: usize) -> bool {
        let conn = self.peer.main.conn();
        conn.is_some_and(|it| it.should_send_in_place(len))
    }

    #[inline]
    fn spend(&mut self, len: usize) -> bool {
        self.peer.credit.spend(len)
    }

    #[inline]
    fn is_scarce(&self) -> bool {
        self.peer.credit.is_scarce()
    }

    #[inline]
    fn should_offer(&self, len: usize, header_len: usize, data: Src<'_>, haste: Haste) -> bool {
        let conn = self.peer.main.conn();
        conn.is_none_or(|it| self.limits.should_offer(it, len, header_len, data, haste))
    }

    fn expose(&mut self, data: Src<'static>, trailer: Src<'_>) -> Option<(Buf, Option<Guards>)> {
        self.wish_for_rails(data.len());
        self.expose_on_lanes(data, None, trailer)
    }

    fn should_offer_device(&self, len: usize, header_len: usize, haste: Haste) -> bool {
        let is_shared = self.device.sharing.is_some() && self.is_memory();
        match self.limits.offered[0] {
            None if is_shared => len > STAGED_LIMIT,
            _ => self.should_offer(len, header_len, Src::EMPTY, haste),
        }
    }

    fn expose_device(
        &mut self,
        data: &DeviceBuffer,
        trailer: Src<'_>,
    ) -> Option<(Buf, Option<Guards>, u8)> {
        if self.has_rdma() {
            self.wishes.has_used_gpu = true;
            if let Some((port, bytes)) = self.device.lend(self.net, data).zip(data.for_rdma()) {
                let exposed = self.expose_on_lanes(bytes.as_src(), Some(port.gid()), trailer);
                return exposed.map(|(body, guards)| (body, guards, 0));
            }
        }
        self.wish_for_rails(data.len());
        let mut describe = || {
            let (lane, span) = (&self.peer.main, data.as_span()?);
            let ([epoch, _], name) = (lane.conn()?.epochs()?, lane.name()?);
            Some(device::describe(
                name,
                epoch,
                span,
                &self.device.sharing.as_mut()?.export(span)?,
            ))
        };
        Some(match describe() {
            Some(body) => (
                Buf::concat(&[body[..].into(), trailer])?,
                Some(Guards::new()),
                wire::ON_DEVICE,
            ),
            None => (Buf::concat(&[trailer])?, None, 0),
        })
    }

    fn revoke(&mut self) {
        self.peer.revoke();
    }

    fn choose_way(&mut self, rma: &Rma, follows_frames: bool) -> Way {
        if rma.kind.view(&rma.key, rma.address).is_some() {
            return Way::Mapped;
        }
        let Some(capabilities) = self.peer.main.capabilities() else {
            return Way::Later;
        };
        if rma.key.needs_target(rma.address, rma.kind.len()) {
            return Way::Frames;
        }
        let is_host = rma.key.fields.device.is_none() && rma.kind.device_buffer().is_none();
        let Some(access) = rma.access().filter(|_| is_host) else {
            return self.way_with_gpu(rma);
        };
        let reaches = |lane: &&Lane| lane.conn().is_some_and(|conn| conn.reaches(&access));
        if matches!(rma.kind, RmaKind::Atomic(_, 8, _)) && access.target.device_atomics {
            let lane = self.peer.lanes().find(reaches).map(Lane::number);
            return lane.map_or_else(|| self.way_to_device(), Way::Direct);
        }
        // Behind unserved frames, a copy through memory would wait a round trip to save less than one.
        let is_direct = (capabilities.has_rdma || !follows_frames) && reaches(&&self.peer.main);
        self.wish_for_rails(rma.kind.len());
        let needs_no_rail = || {
            matches!(rma.kind, RmaKind::Put(_))
                && self.peer.main.conn().is_some_and(|it| it.keeps_up())
        };
        let is_split = rma.may_wait() && self.can_stripe(rma.kind.len()) && !needs_no_rail();
        match (is_direct, is_split) {
            (true, true) => Way::Shared,
            (true, false) => Way::Direct(MAIN),
            (false, true) => Way::Striped,
            (false, false) => Way::Frames,
        }
    }

    fn runs_later(&self, lane: u8) -> bool {
        lane != MAIN || !self.is_memory()
    }

    fn access(&mut self, lane: u8, channel: SendId, rma: &Rma) -> (Step, u64) {
        let ticket = self.peer.next_ticket();
        let Some(access) = rma.access().filter(|_| lane != DEVICE_LANE) else {
            let started = self.copy_on_device(Job::Access(channel, ticket), rma);
            return (started.map_or(Step::Refused, |()| Step::Started), ticket);
        };
        let lane = self.peer.lane_mut(lane).expect("`choose_way` found it");
        if let Some(conn) = lane.conn_mut().filter(|_| rma.is_batched) {
            conn.expect_more();
        }
        let step = lane
            .conn_mut()
            .map_or(Step::Busy, |conn| conn.access(ticket, &access));
        if step == Step::Started {
            lane.connections
                .note_running(ticket, Running::Access(channel));
            if rma.key.fields.device.is_some() || rma.kind.device_buffer().is_some() {
                self.device.direct_bytes += rma.kind.len();
            }
        }
        (step, ticket)
    }

    fn share(&mut self, channel: SendId, rma: &Rma) -> Option<(u64, Parts)> {
        let (access, len) = (rma.access()?, rma.kind.len());
        let (main, ticket) = (self.main_kind(), self.peer.next_ticket());
        let is_used = |lane: &Lane| {
            Self::stripes(lane, main) && lane.conn().is_some_and(|it| it.reaches(&access))
        };
        let mut lanes: ArrayVec<_, MAX_LANES> =
            self.peer.lanes_mut().filter(|it| is_used(it)).collect();
        let mut weights = lanes.iter().map(|it| pull::weight(it.bandwidth)).sum();
        let (mut offset, mut running) = (0, 0);
        // The main lane comes last, and takes whatever the rails refuse.
        while let Some(lane) = lanes.pop() {
            let part = pull::take_share(len - offset, pull::weight(lane.bandwidth), &mut weights);
            let conn = lane.conn_mut().filter(|_| part > 0);
            let step = conn.map(|it| it.access_part(ticket, &access.part(offset, part)));
            if step == Some(Step::Started) {
                lane.connections
                    .note_running(ticket, Running::Access(channel));
                (offset, running) = (offset + part, running + 1);
            }
        }
        let has_gap = offset < len;
        (running > 0).then_some((ticket, Parts { running, has_gap }))
    }

    fn access_together(&mut self, accesses: &[Access<'_>]) -> usize {
        let conn = self.peer.main.conn_mut();
        conn.map_or(0, |it| it.access_together(accesses))
    }

    fn next_ticket(&mut self) -> u64 {
        self.peer.next_ticket()
    }

    fn mark(&mut self) -> u64 {
        self.peer.main.mark()
    }

    fn has_delivered(&mut self, mark: u64) -> bool {
        let lane = &mut self.peer.main;
        // While a channel waits for a kernel, one look serves all of the peer's channels.
        let is_watched = self.peer.scheduler.awaits_delivery()
            && lane.capabilities().is_some_and(|it| it.is_socket);
        if lane.outbox.delivered() < mark && !is_watched {
            lane.poll_delivery();
        }
        lane.outbox.delivered() >= mark
    }

    #[inline]
    fn count(&self, protocol: stats::Protocol, bytes: usize) {
        if let Some(kind) = self.peer.main.kind() {
            self.stats.sent(kind, protocol, bytes);
        }
    }
}

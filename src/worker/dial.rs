//! Dialing: a peer's first connection, and another for a lane whose connection breaks.

use std::sync::Arc;

use super::Worker;
use super::agenda::{Source, Timer};
use crate::endpoint::PeerId;
use crate::error::{Error, Result};
use crate::peer::greeting::{Hello, LaneHello, Purpose, Welcome};
use crate::peer::{Dialed, Dialer, Identity, Lost, MAIN, Peer, Rank, State};
use crate::transport::{Address, Conn, Network, Path, has_spare};

/// How many naps a lane waits for a connection that holds frames which it lacks.
const GAP_NAPS: u8 = 32;

impl<N: Network> Worker<N> {
    pub(super) fn add_peer(&mut self, identity: Identity, state: State) -> PeerId {
        let id = self
            .peers
            .add(Peer::new(identity, state, self.limits.sizes.window));
        self.effects.backlog.open_account(id);
        self.plan_rest();
        id
    }

    /// Makes a peer, and starts dialing `paths`. If all fail at once, the peer has failed.
    #[cold]
    pub(super) fn dial_peer(&mut self, address: Arc<[u8]>, uid: u64, paths: Vec<Path>) -> PeerId {
        let identity = Identity {
            uid,
            address,
            session: self.net.nonce(),
            partner: None,
            may_cross: self.peers.of(uid).next().is_none() && !self.peers.has_lost(uid),
        };
        let id = self.add_peer(identity, State::Active);
        let (route, now) = (&mut self.peers[id].main.route, self.net.now());
        route.begin_outage(
            Error::Unreachable,
            now + self.limits.keepalive * 3 / 4,
            false,
        );
        route.dial(paths);
        self.poll_route(id, MAIN);
        id
    }

    /// The paths that a lane may move to, even if they are down just now.
    pub(super) fn spare_paths(&self, packed: &[u8]) -> Vec<Path> {
        let paths = Address::unpack(packed).map_or(Vec::new(), |it| self.net.paths(&it));
        paths.into_iter().filter(Path::can_break).collect()
    }

    /// Moves on a lane's search for a connection, and says whether that has ended.
    pub(super) fn poll_route(&mut self, id: PeerId, number: u8) -> bool {
        let Some(peer) = self.peers.get_mut(id) else {
            return false;
        };
        if peer
            .lane_mut(number)
            .is_none_or(|lane| lane.route.is_idle())
        {
            return false;
        }
        let Identity {
            address,
            session,
            partner,
            may_cross,
            uid,
        } = peer.identity.clone();
        let (own, spares) = (self.address(false), self.spare_paths(&address));
        let secret = Address::unpack(&address).map_or(0, |it| it.secret);
        let lane = self.peers[id].lane_mut(number).expect("found above");
        let (is_fresh, was_resumable) = (
            !lane.outbox.has_sent() && !lane.is_resumable(),
            lane.is_resumable(),
        );
        let is_resumable =
            |path: &Path| was_resumable || is_fresh && path.can_break() && has_spare(&spares);
        let (generation, first_frame) = (lane.next_generation(), lane.outbox.first_frame());
        let hello = |path: &Path| {
            let purpose = Purpose::Lane(LaneHello {
                secret,
                partner,
                lane: number,
                generation,
                first_frame,
                is_resumable: is_resumable(path),
                may_cross,
                bandwidth: path.bandwidth,
            });
            let address = own.clone();
            Hello {
                purpose,
                session,
                address,
            }
            .pack()
        };
        let dialer = Dialer {
            net: &mut self.net,
            token: Source::Lane(id, number).token(),
            patience: (has_spare(&spares)).then_some(self.limits.keepalive / 4),
        };
        match lane.route.poll(dialer, hello) {
            Dialed::Nothing => {
                if let Some(deadline) = lane.route.deadline() {
                    self.set_timer(Timer::Lanes(id), deadline.saturating_sub(self.net.now()));
                }
                return false;
            }
            Dialed::WantsPaths => {
                lane.route.dial(spares);
                return self.poll_route(id, number);
            }
            Dialed::Failed(error) => self.end_lane(id, number, error, true),
            Dialed::Connected(conn, path) => {
                if is_fresh && is_resumable(&path) {
                    lane.outbox.make_resumable();
                }
                lane.bandwidth = path.bandwidth;
                let can_repeat = lane.is_resumable() || is_fresh && lane.route.has_untried();
                if can_repeat && path.remote_ip().is_some() {
                    lane.outbox.set_tentative(true);
                }
                let wins_tie = self.net.address().uid < uid;
                self.attach(
                    id,
                    number,
                    conn,
                    Rank {
                        generation,
                        wins_tie,
                    },
                    None,
                );
            }
        }
        true
    }

    /// Gives a lane a connection. Says whether the lane now sends on it.
    pub(super) fn attach(
        &mut self,
        id: PeerId,
        number: u8,
        mut conn: Conn,
        rank: Rank,
        first_frame: Option<u64>,
    ) -> bool {
        self.tell_of_route(id, &conn);
        let (uid, kind) = (self.peers[id].identity.uid, conn.kind().name());
        log::debug!(
            "worker {uid:016x}: lane {number} has a connection on {kind}/{}",
            conn.device()
        );
        let lane = self.peers[id].lane_mut(number).expect("its caller has it");
        conn.bind(Source::Lane(id, number).token());
        self.stats.device_used(conn.kind(), &conn.device());
        if lane.is_resumable() {
            conn.set_patience(self.limits.keepalive / 4);
        }
        let is_current = lane.attach(conn, rank, first_frame);
        if is_current {
            self.stats.lane_connected();
        }
        if first_frame.is_none() {
            lane.hurry_greeting();
        }
        self.note_new_lanes(id);
        self.agenda.peers.push(id);
        is_current
    }

    /// A peer's lanes have gained or lost a connection, so the shortcuts to them no longer hold.
    pub(super) fn note_new_lanes(&mut self, id: PeerId) {
        self.fast.forget(id);
        for send in self.peers[id].channels.send_ids() {
            let endpoint = self.endpoints.get_mut(self.sender[send].endpoint());
            if let Some(endpoint) = endpoint.filter(|it| it.channel() == Some(send)) {
                endpoint.fast = None;
            }
            self.report_lanes_of(send);
            self.agenda.channels.push(send);
        }
    }

    /// The peer has taken a lane's current connection.
    pub(super) fn note_welcome(&mut self, id: PeerId, number: u8) {
        let lane = self.peers[id].lane_mut(number).expect("its caller has it");
        lane.outbox.set_tentative(false);
        let (Some(conn), now) = (lane.connections.current(), self.net.now()) else {
            return;
        };
        if lane.route.note_welcome(conn, now, self.limits.keepalive) {
            log::info!("a lane has moved to {}", conn.device());
            self.stats.error();
        }
    }

    /// Reads the welcomes that a lane awaits, and says whether anything came of that.
    pub(super) fn read_welcomes(&mut self, id: PeerId, number: u8) -> bool {
        let Some(peer) = self.peers.get_mut(id) else {
            return false;
        };
        let mut partner = peer.identity.partner;
        let accept = |welcome: &Welcome| -> Result {
            let is_same = *partner.get_or_insert(welcome.session) == welcome.session;
            is_same.then_some(()).ok_or(Error::ConnectionReset)
        };
        let read = peer
            .lane_mut(number)
            .map_or(Ok(false), |it| it.connections.read_welcomes(accept));
        peer.identity.partner = partner;
        match read {
            Ok(false) => return false,
            Ok(true) => self.note_welcome(id, number),
            Err(Lost::Broken(Error::NoResource)) => {
                self.handle_break(id, number, Error::ConnectionReset)
            }
            Err(Lost::Broken(error)) => self.handle_break(id, number, error),
            // What answered is no worker.
            Err(Lost::Refused(Error::Unreachable))
                if peer
                    .lane_mut(number)
                    .is_some_and(|it| it.outbox.is_tentative()) =>
            {
                self.handle_break(id, number, Error::Unreachable)
            }
            Err(Lost::Refused(error)) => {
                let lane = peer.lane_mut(number).expect("it was just read");
                lane.detach(error);
                self.end_lane(id, number, error, true);
            }
        }
        true
    }

    /// A lane's connection has ended. The lane goes on if it can, another way.
    #[cold]
    pub(super) fn handle_break(&mut self, id: PeerId, number: u8, error: Error) {
        let mut paths = self.spare_paths(&self.peers[id].identity.address);
        let (peer, now) = (&mut self.peers[id], self.net.now());
        let uid = peer.identity.uid;
        log::debug!("worker {uid:016x}: lane {number} has lost its connection: {error}");
        let is_wanted = peer.state() != State::Left && !peer.has_failed();
        let lane = peer.lane_mut(number).expect("its caller has it");
        let has_greeted = lane.conn().is_none_or(|conn| conn.frames().has_greeted());
        let is_unheard = (!has_greeted || lane.outbox.is_tentative())
            && !lane.connections.is_welcomed()
            && lane.route.has_untried();
        let broken = lane.conn().map(|conn| (conn.kind(), conn.device()));
        let is_undelivered = lane.detach(error);
        if is_wanted && (lane.is_resumable() || is_unheard) {
            let last = lane.route.path().cloned();
            if lane.route.note_break(error, now, self.limits.keepalive) {
                paths.sort_by_key(|it| {
                    (
                        Some(it) == last.as_ref(),
                        broken == Some((it.kind(), it.device.clone())),
                    )
                });
                lane.route.dial(paths);
            }
            self.poll_route(id, number);
        } else {
            self.end_lane(
                id,
                number,
                error,
                is_undelivered || error != Error::ConnectionReset,
            );
        }
        self.note_new_lanes(id);
        self.take_finished(id, number);
        self.agenda.peers.push(id);
    }

    /// Gives up a lane, and with the main one, its peer.
    pub(super) fn end_lane(&mut self, id: PeerId, number: u8, error: Error, is_undelivered: bool) {
        let error = if error == Error::NotConnected {
            Error::Unreachable
        } else {
            error
        };
        let peer = &mut self.peers[id];
        if number == MAIN {
            let is_behind = peer.main.outbox.delivered() < peer.main.outbox.mark();
            return self.fail_peer(
                id,
                error,
                is_undelivered && (is_behind || error != Error::ConnectionReset),
            );
        }
        let channels = peer.channels.send_ids();
        let rail = peer.lane_mut(number).expect("its caller has it");
        rail.give_up(error);
        rail.connections.drop_all(error);
        let (incoming, has_carried) = (rail.incoming.take(), rail.outbox.mark() > 0);
        let receipts = rail.outbox.clear();
        self.take_finished(id, number);
        self.abandon_incoming(incoming, error);
        self.note_new_lanes(id);
        // The pieces that it carried may be lost. Only their channels fail.
        for send in channels {
            let has_piece = receipts.iter().any(|it| it.channel == send);
            if has_piece || has_carried && self.sender.get(send).is_some_and(|it| it.has_stripes())
            {
                self.abort_channel(send, error, true);
            }
        }
        self.agenda.peers.push(id);
    }

    /// Gives up a peer. Its channels end in the next progress call.
    pub(super) fn fail_peer(&mut self, id: PeerId, error: Error, is_undelivered: bool) {
        let peer = &mut self.peers[id];
        if !peer.has_failed() {
            peer.fail(error, is_undelivered);
            peer.lanes_mut().for_each(|lane| lane.give_up(error));
            self.note_new_lanes(id);
            self.agenda.failed.push(id);
            self.sleep.rouse();
        }
    }

    pub(super) fn handle_lane_timer(&mut self, id: PeerId) {
        for number in self.lane_numbers(id) {
            self.poll_route(id, number);
        }
        self.agenda.peers.push(id);
    }

    /// Tries for the paths that a peer's lanes have had to leave.
    #[cold]
    pub(super) fn try_return(&mut self, id: PeerId) {
        for number in self.lane_numbers(id) {
            let lane = self.peers[id].lane_mut(number).expect("it was listed");
            if lane.is_away() && lane.route.try_return(self.net.now(), self.limits.keepalive) {
                self.poll_route(id, number);
            }
        }
    }

    /// Looks again at a lane that lacks frames. The connection that holds them has reached this host,
    /// or never will.
    pub(super) fn await_gap(&mut self, id: PeerId, number: u8, naps: u8) {
        let lane = self
            .peers
            .get_mut(id)
            .and_then(|peer| peer.lane_mut(number));
        match lane.is_some_and(|lane| lane.connections.has_gap()) {
            true if naps == GAP_NAPS => self.end_lane(id, number, Error::EndpointTimeout, true),
            true => self.set_timer(Timer::Gap(id, number, naps + 1), self.limits.gap_nap()),
            false => {}
        }
    }
}

//! A peer's further lanes, which connect only when something can use them.

use super::Worker;
use crate::endpoint::PeerId;
use crate::error::Error;
use crate::peer::{Lane, MAX_LANES, Peer};
use crate::transport::verbs::lacks_atomics;
use crate::transport::{Address, Network, Path, has_spare};

/// The number of the rail that this side dials for atomics.
pub fn atomics_lane(net: &impl Network, peer: &Peer) -> u8 {
    MAX_LANES as u8 + u8::from(net.address().uid < peer.identity.uid)
}

/// The way to a region whose atomics all go through its owner's device, which processors are not
/// coherent with. `None` if no device leads there.
pub fn path_for_atomics(net: &impl Network, peer: &Peer) -> Option<Path> {
    let paths = net.paths(&Address::unpack(&peer.identity.address).ok()?);
    let is_device = |path: &Path| path.kind().capabilities().has_rdma;
    paths
        .into_iter()
        .find(|it| is_device(it) && !lacks_atomics(it))
}

impl<N: Network> Worker<N> {
    /// Asks the peer for all its ports, if there may be more than one way to it.
    pub(super) fn ask_for_rails(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        let address = Address::unpack(&peer.identity.address);
        let is_worthwhile = address.is_ok_and(|it| it.partial || has_spare(&self.net.paths(&it)));
        peer.ask_for_address(is_worthwhile);
        self.agenda.peers.push(id);
    }

    /// Dials rails of the main lane's transport, each with a device of its own at both ends.
    pub(super) fn add_rails(&mut self, id: PeerId, packed: &[u8]) {
        let peer = &mut self.peers[id];
        let address = Address::unpack(packed)
            .ok()
            .filter(|it| it.uid == peer.identity.uid);
        let Some((address, conn)) = address.zip(peer.main.conn()) else {
            return;
        };
        let (all, kind, device) = (self.net.paths(&address), conn.kind(), conn.device());
        peer.identity.address = packed.into();
        let candidates = || {
            all.iter()
                .filter(|path| path.kind() == kind && path.can_break())
        };
        let main = peer
            .main
            .route
            .path()
            .or_else(|| candidates().find(|path| path.device == device));
        let mut used: Vec<Path> = main.or(candidates().next()).into_iter().cloned().collect();
        peer.main.bandwidth = used.first().map_or(0, |path| path.bandwidth);
        for path in candidates() {
            let is_apart = used.iter().all(|it| it.is_apart_from(path));
            if is_apart && used.len() < self.limits.rails.min(MAX_LANES) {
                let others = all.iter().filter(|it| *it != path && it.can_break());
                let paths = std::iter::once(path).chain(others).cloned().collect();
                self.dial_rail(id, used.len() as u8, paths);
                used.push(path.clone());
            }
        }
    }

    /// Dials the lane that atomics use. A failure is not retried. A peer refuses a rail until it
    /// knows of the main lane, so it is first made to speak on that.
    pub(super) fn dial_for_atomics(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        if peer.identity.partner.is_none() {
            peer.ask_for_address(true);
        } else if let Some(path) = path_for_atomics(&self.net, peer) {
            let number = atomics_lane(&self.net, peer);
            self.dial_rail(id, number, vec![path]);
        }
    }

    /// The peer may have dialed the rail with this number already.
    fn dial_rail(&mut self, id: PeerId, number: u8, paths: Vec<Path>) {
        let peer = &mut self.peers[id];
        if peer.lane_mut(number).is_none() && !peer.has_failed() {
            let mut lane = Lane::new(number);
            let deadline = self.net.now() + self.limits.keepalive * 3 / 4;
            lane.route.begin_outage(Error::Unreachable, deadline, false);
            lane.route.dial(paths);
            peer.rails.push(lane);
            self.poll_route(id, number);
        }
    }
}

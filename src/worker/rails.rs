//! A peer's further lanes, which connect only when something can use them.

use std::net::Ipv6Addr;
use std::sync::Arc;

use super::Worker;
use crate::endpoint::PeerId;
use crate::error::Error;
use crate::peer::{GpuRail, Lane, MAX_LANES, Peer};
use crate::transport::verbs::{RdmaPort, gid_of, lacks_atomics};
use crate::transport::{Address, Network, Path, has_spare};

/// The number of the rail that this side dials for atomics.
pub fn atomics_lane(net: &impl Network, peer: &Peer) -> u8 {
    MAX_LANES as u8 + u8::from(net.address().uid < peer.identity.uid)
}

/// The numbers of the rails for GPU memory that this side dials, and that the peer does.
pub fn gpu_lanes(net: &impl Network, peer: &Peer) -> [u8; 2] {
    let own = atomics_lane(net, peer) + 2;
    [own, own ^ 1]
}

/// Notes the ports that are nearest to the two sides of a transfer, for `dial_for_gpu`.
pub fn wish_for_gpu_rail(peer: &mut Peer, ours: Option<&Arc<RdmaPort>>, theirs: Option<Ipv6Addr>) {
    peer.gpu_rail.get_or_insert_with(|| {
        Box::new(GpuRail {
            ours: ours.map(|it| it.name.clone()),
            theirs,
            is_waiting: false,
            is_settled: false,
        })
    });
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

    /// Dials the lane between the ports nearest to the GPUs, unless the main one is that or there is no
    /// choice. `is_whole` says that the peer has just sent all that it will of its address.
    #[cold]
    pub(super) fn dial_for_gpu(&mut self, id: PeerId, is_whole: bool) {
        let peer = &mut self.peers[id];
        let is_due = |it: &&mut Box<GpuRail>| !it.is_settled && (is_whole || !it.is_waiting);
        let Some(wanted) = peer.gpu_rail.as_mut().filter(is_due) else {
            return;
        };
        let Ok(address) = Address::unpack(&peer.identity.address) else {
            return;
        };
        if !is_whole && (address.partial || peer.identity.partner.is_none()) {
            wanted.is_waiting = true;
            self.agenda.peers.push(id);
            return peer.ask_for_address(true);
        }
        wanted.is_settled = true;
        let misses = |path: &Path| {
            let ours = wanted.ours.as_ref().is_some_and(|it| *it != path.device);
            let theirs = wanted
                .theirs
                .is_some_and(|it| Some(it) != gid_of(&path.remote));
            u8::from(ours) + u8::from(theirs)
        };
        // Not every pair of ports is among the paths to a whole address.
        let mut narrowed = address.clone();
        narrowed.ports.retain(|it| gid_of(it) == wanted.theirs);
        let mut paths = [&narrowed, &address].map(|it| self.net.paths(it)).concat();
        paths.retain(|it| it.kind().capabilities().has_rdma);
        let main = peer.main.route.path().map(misses);
        let main = main.or_else(|| paths.iter().map(misses).max());
        paths.retain(|it| Some(misses(it)) < main);
        paths.sort_by_key(misses);
        if !paths.is_empty() {
            let [number, _] = gpu_lanes(&self.net, peer);
            self.dial_rail(id, number, paths);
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

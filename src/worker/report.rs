//! What endpoints are doing, for queries and for `rucx top`.

use std::sync::Arc;

use super::Worker;
use crate::endpoint::{ChannelId, EndpointId, Origin, State};
use crate::proto::Phase;
use crate::stats::{self, Activity, Wait};
use crate::transport::{Address, Kind, Network};

/// A lane that an endpoint has, or could have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaneInfo {
    pub kind: Kind,
    pub device: Arc<str>,
    /// Mbit/s; zero if unknown.
    pub bandwidth: u32,
    pub connected: bool,
}

impl<N: Network> Worker<N> {
    /// The lanes in use, the main one first, and then the other paths to the peer.
    pub fn lanes(&self, id: EndpointId) -> Vec<LaneInfo> {
        let Some(endpoint) = self.endpoint(id) else {
            return Vec::new();
        };
        let channel = self.open_channel(id);
        let peer = channel
            .and_then(|channel| self.peer_of(channel))
            .or_else(|| match &endpoint.origin {
                Origin::Address { address, .. } => Address::unpack(address).ok(),
                Origin::Socket { .. } => None,
            });
        let mut paths: Vec<_> = peer.iter().flat_map(|peer| self.net.paths(peer)).collect();
        let mut lanes = Vec::new();
        for lane in channel
            .iter()
            .flat_map(|&channel| self.proto.channels[channel].lanes())
        {
            let Some(conn) = &self.wires[lane.link].link.conn else {
                continue;
            };
            let (kind, device) = (conn.kind(), conn.device());
            let path = paths
                .iter()
                .position(|path| path.kind() == kind && path.device == device);
            let bandwidth = path.map_or(0, |index| paths.remove(index).bandwidth);
            lanes.push(LaneInfo {
                kind,
                device,
                bandwidth,
                connected: conn.is_connected(),
            });
        }
        let unused = |path: crate::transport::Path| LaneInfo {
            kind: path.kind(),
            device: path.device,
            bandwidth: path.bandwidth,
            connected: false,
        };
        lanes.extend(paths.into_iter().map(unused));
        lanes
    }

    /// How many endpoints, channels and links exist, stand-ins and half-open connections included.
    pub fn census(&self) -> [usize; 3] {
        [
            self.proto.endpoints.len(),
            self.proto.channels.len(),
            self.wires.len(),
        ]
    }

    /// As `report`, for an open channel of which only the offers have changed.
    #[inline]
    pub(super) fn report_offers(&self, id: ChannelId) {
        let channel = &self.proto.channels[id];
        self.proto
            .stats
            .endpoint_awaits(channel.endpoint.index(), channel.awaited());
    }

    /// Publishes a channel's state in its endpoint's row.
    pub(super) fn report(&mut self, id: ChannelId) {
        let (channel, stats) = (&self.proto.channels[id], &self.proto.stats);
        for lane in channel.lanes() {
            let wire = &mut self.wires[lane.link];
            if !wire.is_counted && wire.link.is_flowing() {
                wire.is_counted = true;
                stats.lane_connected();
            }
        }
        let owns = |&owner: &EndpointId| {
            let endpoint = self.proto.endpoints.get(owner);
            endpoint.is_some_and(|it| {
                it.adopted
                    && matches!(it.state, State::Open(own) | State::Closing(own) if own == id)
            })
        };
        let Some(owner) = [channel.closer, channel.endpoint].into_iter().find(owns) else {
            return;
        };
        let (connected, queued) = (
            self.wires[channel.main.link].link.is_flowing(),
            channel.queued(),
        );
        let is_closing = channel.phase != Phase::Open;
        let wait = match () {
            () if !connected => Wait::Lane,
            () if queued > 0 => Wait::Queue,
            () if is_closing && channel.offered() > 0 => Wait::Rendezvous,
            () => Wait::Acknowledgement,
        };
        let state = match () {
            () if is_closing => stats::State::Closing,
            () if connected => stats::State::Open,
            () => stats::State::Connecting,
        };
        let awaiting_reply = channel.awaited();
        let waits_for = (is_closing || channel.has_flush()).then_some(wait);
        stats.endpoint_activity(
            owner.index(),
            Activity {
                state,
                queued_sends: queued + channel.rma.held.len(),
                awaiting_reply,
                waits_for,
            },
        );
        let lanes = channel
            .lanes()
            .map(|lane| &self.wires[lane.link])
            .filter_map(|wire| {
                Some(stats::Lane {
                    transport: wire.link.conn.as_ref()?.kind(),
                    connected: wire.is_counted,
                })
            });
        stats.endpoint_lanes(owner.index(), lanes);
    }
}

//! Work that connections do on memory: pulls of offered data, and the ends of one-sided operations.

use std::sync::Arc;

use arrayvec::ArrayVec;

use super::{Worker, rails};
use crate::endpoint::PeerId;
use crate::memory::device::DeviceBuffer;
use crate::peer::{Lane, MAIN, MAX_LANES, Running};
use crate::proto::recv::{Exposures, Sink, TransferId};
use crate::sys::bytes::Reader;
use crate::sys::heap::Buf;
use crate::sys::span::Dst;
use crate::transport::verbs::RdmaPort;
use crate::transport::{Network, Step};

/// The most that describes one exposure.
const DESCRIPTION: usize = 80;
/// A message is exposed on the lanes that share it and on its receiver's rail for GPU memory, and
/// may name a port.
const ENTRIES: usize = MAX_LANES + 2;
/// In place of a lane's name: the description is of the port nearest to the sender's GPU.
pub const GPU_PORT: u64 = 0;

pub type Descriptions = ArrayVec<u8, { ENTRIES * DESCRIPTION }>;

/// Appends an exposure to the body of an RTS: its lane's name, that lane's bandwidth, and the
/// connection's own description after its length.
#[inline]
pub fn describe(body: &mut Descriptions, name: u64, bandwidth: u32, own: &[u8]) {
    let parts: [&[u8]; 4] = [
        &name.to_le_bytes(),
        &bandwidth.to_le_bytes(),
        &[own.len() as u8],
        own,
    ];
    for part in parts {
        body.try_extend_from_slice(part)
            .expect("each lane has its share");
    }
}

pub fn weight(bandwidth: u32) -> u128 {
    bandwidth.max(1).into()
}

/// A lane's share of `len` bytes, in whole pages if it can be. `weights` are those of all lanes that
/// have yet to take one.
pub fn take_share(len: usize, weight: u128, weights: &mut u128) -> usize {
    let all = std::mem::replace(weights, *weights - weight);
    match (len as u128 * weight / all) as usize {
        share @ 4096.. if share < len => share & !4095,
        share => share,
    }
}

impl<N: Network> Worker<N> {
    pub(super) fn start_pull(&mut self, id: TransferId) {
        let Some((via, sink, len, exposures)) = self.receiver.transfers.begin_pull(id) else {
            return;
        };
        let is_started = match (sink, exposures) {
            (Sink::Buffer(into), Exposures::Host(exposures)) => {
                self.split_pull(via.peer, id, (into.take(len), None), exposures)
            }
            (Sink::Device(into), Exposures::Host(exposures)) => {
                self.pull_to_device(via.peer, id, (into, len), exposures)
            }
            (Sink::Device(into), Exposures::Device(body)) => {
                self.pull_from_device(id, via.peer, into, len, &body.src().to_vec())
            }
            _ => None,
        }
        .is_some();
        self.end_pull(via.peer, id, is_started);
    }

    #[cold]
    fn pull_to_device(
        &mut self,
        peer: PeerId,
        id: TransferId,
        (into, len): (&DeviceBuffer, usize),
        exposures: Buf,
    ) -> Option<()> {
        let main = self.peers.get(peer)?.main.capabilities();
        main.filter(|it| it.has_rdma)?;
        let port = self.device.lend(&self.net, into);
        self.follow_up_gpu_direct(peer);
        self.split_pull(peer, id, (into.for_rdma()?.take(len), port), exposures)
    }

    /// Splits a pull among the sender's exposures, by bandwidth. `gpu_port` is the nearest to `into`,
    /// if that is device memory.
    fn split_pull(
        &mut self,
        peer_id: PeerId,
        id: TransferId,
        (into, gpu_port): (Dst<'static>, Option<&Arc<RdmaPort>>),
        exposures: Buf,
    ) -> Option<()> {
        let mut bytes = [0; ENTRIES * DESCRIPTION];
        let count = Dst::from(&mut bytes[..]).copy_from(exposures.src());
        self.effects.pool.put(exposures);
        let (mut described, mut sources) = (Reader(&bytes[..count]), ArrayVec::<_, ENTRIES>::new());
        let (peer, mut their_port) = (self.peers.get_mut(peer_id)?, None);
        while !described.is_empty() {
            let (name, bandwidth, exposure) =
                (described.u64()?, described.u32()?, described.counted()?);
            let has_rdma = |lane: &Lane| lane.capabilities().is_some_and(|it| it.has_rdma);
            if name == GPU_PORT {
                their_port = Some(Reader(exposure).array::<16>()?.into());
            } else if let Some(lane) = peer.lanes().find(|lane| lane.name() == Some(name))
                && (gpu_port.is_none() || has_rdma(lane))
            {
                sources
                    .try_push((lane.number(), weight(bandwidth), exposure))
                    .ok()?;
            }
        }
        // A GPU's memory takes the rail between the nearest ports alone, or else the main lane.
        if gpu_port.is_some() || their_port.is_some() {
            let [near, _] = rails::gpu_lanes(&self.net, peer);
            let has_near = sources.iter().any(|it| it.0 == near);
            sources.retain(|it| it.0 == if has_near { near } else { MAIN });
            rails::wish_for_gpu_rail(peer, gpu_port, their_port);
            self.device.direct_bytes += into.len() * sources.len();
            self.follow_up_gpu_direct(peer_id);
        } else if sources.len() > 1 {
            sources.retain(|it| usize::from(it.0) < MAX_LANES);
        }
        let peer = &mut self.peers[peer_id];
        let (mut offset, mut weights) = (0, sources.iter().map(|source| source.1).sum::<u128>());
        for &(number, weight, exposure) in &sources {
            let rest = into.skip(offset);
            let part = rest.take(take_share(rest.len(), weight, &mut weights));
            if part.is_empty() {
                continue;
            }
            let ticket = peer.next_ticket();
            let lane = peer.lane_mut(number)?;
            match lane.conn_mut()?.pull(ticket, part, exposure, offset) {
                Step::Done => {}
                Step::Started => {
                    lane.connections.note_running(ticket, Running::Pull(id));
                    self.receiver.transfers.note_pull(id);
                }
                Step::Busy | Step::Refused => return None,
            }
            offset += part.len();
        }
        (offset == into.len()).then_some(())
    }

    pub(super) fn end_pull(&mut self, peer: PeerId, id: TransferId, succeeded: bool) {
        let length = self
            .receiver
            .transfers
            .handle_pull(id, succeeded, &mut self.effects);
        let conn = self.peers.get(peer).and_then(|peer| peer.main.conn());
        if let Some((conn, length)) = conn.zip(length) {
            self.stats.received(conn.kind(), length);
        }
    }

    /// Acts on the operations that a lane's connections have ended, and says whether it did anything.
    pub(super) fn take_finished(&mut self, id: PeerId, number: u8) -> bool {
        let mut moved = false;
        while let Some(lane) = self
            .peers
            .get_mut(id)
            .and_then(|peer| peer.lane_mut(number))
            && lane.is_running()
        {
            // Over memory, asking does the copying, so the program hears of each answer at once.
            let copies = !lane.connections.has_orphans()
                && lane.capabilities().is_some_and(|it| it.is_memory);
            let finished = lane.connections.poll_finished();
            moved |= copies || finished.is_some();
            match finished {
                Some((_, Running::Pull(transfer), outcome)) => {
                    self.end_pull(id, transfer, outcome.is_ok())
                }
                Some((ticket, Running::Access(send), outcome)) => {
                    self.sender[send].handle_outcome(ticket, outcome, &mut self.effects.events);
                    self.agenda.channels.push(send);
                }
                None => break,
            }
            if copies {
                break;
            }
        }
        moved
    }
}

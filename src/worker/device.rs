//! A worker's part in moving device memory: what it offers the program, and what it keeps watch on.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::Worker;
use super::agenda::Timer;
use super::sharing::{Job, Sharing, Step};
use crate::endpoint::PeerId;
use crate::error::{Error, Result};
use crate::gpu::{DeviceSpan, Driver, Handle, Mover};
use crate::memory::device::{DeviceBuffer, Outflow, Registry, SharedStager, Stager};
use crate::proto::recv::TransferId;
use crate::proto::wire::Kind;
use crate::stats::GpuPath;
use crate::sys::bytes::Reader;
use crate::sys::span::{Dst, Src};
use crate::transport::Network;
use crate::transport::frame::Header;
use crate::transport::verbs::RdmaPort;

/// How long writes that nobody waits for may wait for more to share their copy.
const GATHERING: Duration = Duration::from_micros(100);
/// How often an owner looks whether the memory that peers have mapped, or devices registered, is still the program's.
const LOAN_PERIOD: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct DeviceState {
    pub sharing: Option<Box<Sharing>>,
    /// It has one if RDMA devices may be given the program's device memory.
    pub registry: Option<Box<Registry>>,
    /// The bytes of device memory that RDMA devices were set to move.
    pub direct_bytes: usize,
    /// The count of writes when it was last seen to change, and that time.
    last_write: (u32, Duration),
}

impl DeviceState {
    /// Lends a buffer to RDMA devices, and returns the nearest port that reaches it.
    pub fn lend<'a>(
        &mut self,
        net: &impl Network,
        buffer: &'a DeviceBuffer,
    ) -> Option<&'a Arc<RdmaPort>> {
        buffer.nearest_port(|span| {
            let mapped = buffer.region.as_ref().map(|it| &it.registration().pins);
            mapped.and_then(|it| net.lend(it)).or_else(|| {
                let pins = self.registry.as_mut()?.pins(span);
                net.lend(pins.inspect_err(|it| Step::Register.explain(it)).ok()?)
            })
        })
    }
}

/// The body of an RTS that has `ON_DEVICE`, before its trailer.
pub fn describe(lane: u64, epoch: u64, span: DeviceSpan, handle: &Handle) -> Vec<u8> {
    let mut body = [lane, epoch, span.address()].map(u64::to_le_bytes).concat();
    handle.encode(&mut body);
    body
}

impl<N: Network> Worker<N> {
    /// Lets it move a driver's memory. If it `shares`, it and its peers on this host map each other's.
    pub fn use_driver(&mut self, driver: &'static dyn Driver, shares: bool) {
        self.use_mover(driver);
        self.device.sharing = shares.then(|| Box::new(Sharing::new(driver)));
    }

    /// Lets it stage device memory.
    pub fn use_mover(&mut self, mover: &'static dyn Mover) {
        self.effects.landings.stager = Some(Rc::new(RefCell::new(Stager::new(mover))));
    }

    /// An RDMA device may have been given GPU memory for a peer.
    #[cold]
    pub(super) fn follow_up_gpu_direct(&mut self, id: PeerId) {
        self.dial_for_gpu(id, false);
        if (self.device.registry.as_ref()).is_some_and(|it| !it.is_empty()) {
            self.set_timer(Timer::Registry, LOAN_PERIOD);
        }
    }

    pub(super) fn review_registry(&mut self) {
        if let Some(registry) = &mut self.device.registry {
            registry.review();
            if !registry.is_empty() {
                self.set_timer(Timer::Registry, LOAN_PERIOD);
            }
        }
    }

    #[inline]
    pub fn has_mover(&self) -> bool {
        self.effects.landings.stager.is_some()
    }

    fn stager(&self) -> Result<&SharedStager> {
        self.effects.landings.stager.as_ref().ok_or_else(|| {
            log::error!("the buffer is GPU memory, but UCX_TLS leaves out cuda_copy");
            Error::Unsupported
        })
    }

    /// How many reads of device memory have failed.
    pub(super) fn failed_reads(&self) -> usize {
        let stager = self.effects.landings.stager.as_ref();
        stager.map_or(0, |it| it.borrow().failed_reads)
    }

    /// Fails unless it may be given buffers in device memory.
    pub fn check_device_support(&self) -> Result {
        self.stager().map(drop)
    }

    /// The source of a send or a put.
    pub fn outflow(&self, buffer: DeviceBuffer) -> Result<Box<Outflow>> {
        Ok(Outflow::new(self.stager()?.clone(), buffer))
    }

    /// Copies as much as fits, and waits for that.
    pub fn copy_to_device(&mut self, to: &DeviceBuffer, data: Src<'_>) -> Result {
        self.stager()?.borrow_mut().write_now(to, data)
    }

    /// Fills `into` from the start of a buffer, and waits for that.
    pub fn copy_from_device(&mut self, into: Dst<'_>, from: &DeviceBuffer) -> Result {
        let spans: Vec<_> = from.spans(0, into.len()).collect();
        self.stager()?.borrow_mut().read_into(into, &spans)
    }

    /// Shows how its device memory has been moved.
    #[inline]
    pub(super) fn report_device(&self) {
        if let Some(stager) = &self.effects.landings.stager {
            let shared = self.device.sharing.as_ref().map_or(0, |it| it.copied_bytes);
            let totals = [
                stager.borrow().staged_bytes,
                shared,
                self.device.direct_bytes,
            ];
            for (path, bytes) in GpuPath::ALL.into_iter().zip(totals) {
                self.stats.set_gpu_bytes(path, bytes);
            }
        }
    }

    /// Whether copies wait or run, of whose end no notice tells.
    pub fn is_copying(&self) -> bool {
        self.effects.landings.has_writes()
            || self.device.sharing.as_ref().is_some_and(|it| it.is_busy())
    }

    /// The same, or whether a request has yet to hear that its copy failed.
    #[inline(always)]
    pub(super) fn awaits_device(&self) -> bool {
        self.effects.landings.is_busy()
            || self.device.sharing.as_ref().is_some_and(|it| it.is_busy())
    }

    /// Starts and ends what copies it can, and says whether that has left other work to do.
    #[cold]
    pub(super) fn attend_to_device(&mut self) -> bool {
        let ended = self.device.sharing.as_mut().and_then(|sharing| {
            sharing.submit_if_due();
            sharing.poll()
        });
        if let Some((jobs, succeeded)) = ended {
            jobs.into_iter()
                .for_each(|job| self.end_job(job, succeeded));
            return true;
        }
        let (landings, now) = (&mut self.effects.landings, self.net.now());
        if self.device.last_write.0 != landings.count() {
            self.device.last_write = (landings.count(), now);
        }
        if !self.effects.events.is_empty() || now >= self.device.last_write.1 + GATHERING {
            landings.land(&mut self.effects.events);
        }
        // The fast path would announce a message with no event, and so before an earlier put has landed.
        if landings.is_busy() {
            self.fast.forget_any();
        }
        false
    }

    fn end_job(&mut self, job: Job, succeeded: bool) {
        match job {
            Job::Pull(id, peer, [name, epoch]) => {
                let lane = self
                    .peers
                    .get(peer)
                    .map(|it| &it.main)
                    .filter(|it| it.name() == Some(name));
                let epochs = lane.and_then(|it| it.conn()?.epochs());
                self.end_pull(
                    peer,
                    id,
                    succeeded && epochs.is_some_and(|it| it[1] == epoch),
                );
            }
            Job::Access(channel, ticket) => {
                let outcome = succeeded.then_some(0).ok_or(Error::Io);
                self.sender[channel].handle_outcome(ticket, outcome, &mut self.effects.events);
                self.agenda.channels.push(channel);
            }
        }
    }

    /// Waits for every copy, so that no buffer is in use any more.
    pub(super) fn finish_copies(&mut self) {
        self.device.sharing.iter_mut().for_each(|it| it.wait());
        self.settle();
        self.effects.landings.land(&mut self.effects.events);
    }

    /// Starts pulling a message through a mapping of its sender's memory, if that can be had.
    pub(super) fn pull_from_device(
        &mut self,
        id: TransferId,
        peer_id: PeerId,
        into: &DeviceBuffer,
        len: usize,
        body: &[u8],
    ) -> Option<()> {
        let (sharing, peer) = (self.device.sharing.as_mut()?, self.peers.get_mut(peer_id)?);
        let mut body = Reader(body);
        let (name, epoch, address) = (body.u64()?, body.u64()?, body.u64()?);
        peer.main.conn()?.epochs().filter(|it| it[1] == epoch)?;
        let import = sharing.import(peer, into.device(), &Handle::decode(body.0).ok()?, 0);
        self.agenda.peers.push(peer_id);
        let (mut from, import) = (import.as_ref()?.range(address, len)?, import?);
        let copies = into.spans(0, len).map(|to| {
            let part = from.take(to.len());
            from = from.skip(to.len());
            (to, part)
        });
        sharing.copy(
            Job::Pull(id, peer_id, [name, epoch]),
            into.device(),
            import,
            copies,
        );
        self.receiver.transfers.note_pull(id);
        Some(())
    }

    /// Takes an `Import`, a `Delivered` or a `Revoke`.
    #[cold]
    pub(super) fn handle_sharing(
        &mut self,
        id: PeerId,
        kind: Kind,
        header: &Header,
        body: &[u8],
    ) -> Result {
        let lane = &mut self.peers[id].main;
        let is_local = lane.capabilities().is_some_and(|it| it.is_memory);
        let Some(sharing) = self.device.sharing.as_mut().filter(|_| is_local) else {
            return Ok(());
        };
        match kind {
            Kind::Delivered => sharing.handle_delivered(header),
            Kind::Revoke => sharing.handle_revoke(header),
            _ => {
                let handle = Handle::decode(body).map_err(|_| Error::Io)?;
                sharing
                    .handle_import(id, header, handle)
                    .inspect(|&it| lane.push(it.into()));
                self.set_timer(Timer::Loans, LOAN_PERIOD);
            }
        }
        Ok(())
    }

    /// Has peers close their mappings of memory that the program has given up.
    pub(super) fn review_loans(&mut self) {
        let Some(sharing) = &mut self.device.sharing else {
            return;
        };
        let lives = |id| self.peers.get(id).is_some_and(|it| !it.has_failed());
        let is_mapped = |secret| self.receiver.regions.find(secret).is_some();
        let (revocations, has_loans) = sharing.review_loans(lives, is_mapped);
        for (id, header) in revocations {
            self.peers[id].main.push(header.into());
            self.agenda.peers.push(id);
        }
        if has_loans {
            self.set_timer(Timer::Loans, LOAN_PERIOD);
        }
    }

    /// A channel to or from a peer has ended.
    #[inline]
    pub(super) fn forget_imports(&mut self, id: PeerId) {
        if let Some(sharing) = &mut self.device.sharing
            && let Some(peer) = self.peers.get(id)
        {
            sharing.forget(peer.identity.uid);
        }
    }
}

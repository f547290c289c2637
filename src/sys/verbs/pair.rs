//! Queue pairs, reliable and datagram, and their send requests.

use std::ffi::c_int;
use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::device::{Device, Owned, Route, check};
use super::ffi::{self, AtomicOperands, DatagramOperands, RdmaOperands};
use super::queues::post_receives;
use super::{Access, CHAIN, CompletionQueue, Key, Local, PARTS, ReceiveQueue};
use crate::sys::span::Src;

/// Datagrams with another key are dropped by the device.
const QKEY: u32 = u32::from_be_bytes(*b"rucx");

/// A place in a peer's region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    pub address: u64,
    pub key: Key,
}

impl Remote {
    pub fn offset(self, bytes: usize) -> Self {
        Self {
            address: self.address.wrapping_add(bytes as u64),
            ..self
        }
    }
}

#[derive(Clone, Copy)]
pub enum Verb<'a> {
    /// With a word that the receiver finds in its completion.
    Send(u32),
    /// The destination must live until the request completes.
    Datagram(&'a Destination),
    Write(Remote),
    Read(Remote),
    FetchAdd(Remote, u64),
    /// With the expected and the new value.
    CompareSwap(Remote, u64, u64),
}

#[derive(Clone, Copy)]
pub enum Payload<'a> {
    None,
    /// Copied into the request. At most `QueuePair::max_inline` bytes.
    Inline(Src<'a>),
    Registered(Local),
    /// The same in parts: at most `Device::max_parts`.
    InlineParts(&'a [Src<'a>]),
    RegisteredParts(&'a [Local]),
}

#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub id: u64,
    pub verb: Verb<'a>,
    pub payload: Payload<'a>,
    /// Without this, the request has a completion only if it fails.
    pub signalled: bool,
}

/// A datagram queue pair on some port.
#[derive(Clone)]
pub struct Destination {
    pub port: Arc<AddressHandle>,
    pub number: u32,
}

/// The way to a remote port.
pub struct AddressHandle {
    handle: Owned<ffi::ibv_ah>,
    _device: Arc<Device>,
}

impl AddressHandle {
    /// On Ethernet this waits for the neighbour's address, if the kernel does not know it.
    pub fn new(device: &Arc<Device>, route: &Route) -> io::Result<Self> {
        // SAFETY: the domain is live.
        let handle = unsafe {
            (device.library.ibv_create_ah)(device.domain.pointer, &mut route.attributes())
        };
        let handle = Owned::new(handle, device.library.ibv_destroy_ah)?;
        Ok(Self {
            handle,
            _device: device.clone(),
        })
    }
}

/// The other end of a reliable queue pair, and the limits that both ends have.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub route: Route,
    pub number: u32,
    /// The first packet sequence number, each way.
    pub sequence: u32,
    pub mtu: u8,
    pub reads: u8,
}

#[derive(Clone, Copy, Debug)]
pub struct Retries {
    /// `Duration::MAX` means no limit.
    pub timeout: Duration,
    pub count: u8,
    pub not_ready_delay: Duration,
    pub not_ready_count: u8,
}

impl Retries {
    /// The least time for which the device goes on trying, unless it has no limit.
    pub fn patience(&self) -> Option<Duration> {
        let code = Some(self.timeout_code()).filter(|&it| it > 0)?;
        Some(Duration::from_nanos(4096 << code) * (u32::from(self.count) + 1))
    }

    /// The device waits 4.096 µs times 2 to this power; 0 means for ever.
    fn timeout_code(&self) -> u8 {
        let power = (self.timeout.as_secs_f64() / 4.096e-6).log2().round();
        if power > 31.0 {
            0
        } else {
            power.max(1.0) as u8
        }
    }

    /// Codes 1 to 31 stand for 10 µs times 1, 2, 3, 4, 6, 8, 12 and so on; 0 is the next after them.
    fn not_ready_code(&self) -> u8 {
        let micros = |code: u8| {
            if code == 1 {
                10
            } else {
                (20 + 10 * u128::from(code % 2)) << (code / 2 - 1)
            }
        };
        (1..32)
            .find(|&code| micros(code) >= self.not_ready_delay.as_micros())
            .unwrap_or(0)
    }
}

pub struct QueuePair {
    handle: Owned<ffi::ibv_qp>,
    completions: Arc<CompletionQueue>,
    _receives: Option<Arc<ReceiveQueue>>,
    /// `Device::next_event` sets it.
    is_spent: Arc<AtomicBool>,
    pub number: u32,
    pub max_inline: usize,
}

impl QueuePair {
    fn new(
        kind: u32,
        completions: &Arc<CompletionQueue>,
        receives: Option<&Arc<ReceiveQueue>>,
        depth: usize,
        inline: usize,
    ) -> io::Result<Self> {
        let device = &completions.device;
        let own_receives = u32::from(receives.is_none());
        let is_spent = Arc::new(AtomicBool::new(false));
        let mut attributes = ffi::ibv_qp_init_attr {
            qp_context: Arc::as_ptr(&is_spent).cast_mut().cast(),
            send_cq: completions.handle.pointer,
            recv_cq: completions.handle.pointer,
            srq: receives.map_or(null_mut(), |it| it.handle.pointer),
            cap: ffi::ibv_qp_cap {
                max_send_wr: depth as u32,
                max_recv_wr: depth as u32 * own_receives,
                max_send_sge: if kind == ffi::IBV_QPT_RC {
                    device.max_parts() as u32
                } else {
                    1
                },
                max_recv_sge: own_receives,
                max_inline_data: inline as u32,
            },
            qp_type: kind,
            sq_sig_all: 0,
        };
        // SAFETY: the domain and the queues are live, and a pair that was returned can be read.
        unsafe {
            let pair = (device.library.ibv_create_qp)(device.domain.pointer, &mut attributes);
            Ok(Self {
                handle: Owned::new(pair, device.library.ibv_destroy_qp)?,
                completions: completions.clone(),
                _receives: receives.cloned(),
                is_spent,
                number: (*pair).qp_num,
                max_inline: inline,
            })
        }
    }

    /// Moves to `state`, setting the attributes that `fill` writes and names in its result.
    fn enter(
        &self,
        state: u32,
        fill: impl FnOnce(&mut ffi::ibv_qp_attr) -> c_int,
    ) -> io::Result<()> {
        // SAFETY: the structure holds only integers.
        let mut attributes = ffi::ibv_qp_attr {
            qp_state: state,
            ..unsafe { zeroed() }
        };
        let mask = ffi::IBV_QP_STATE | fill(&mut attributes);
        let modify = self.completions.device.library.ibv_modify_qp;
        // SAFETY: the pair is live.
        check(unsafe { modify(self.handle.pointer, &mut attributes, mask) })
    }

    /// With `depth` requests in each queue, and ready for `start`.
    pub fn datagram(completions: &Arc<CompletionQueue>, depth: usize) -> io::Result<Self> {
        Self::new(ffi::IBV_QPT_UD, completions, None, depth, 0)
    }

    /// Makes a datagram pair ready both ways.
    pub fn start(&self, port: u8, pkey_index: u16) -> io::Result<()> {
        self.enter(ffi::IBV_QPS_INIT, |it| {
            (it.port_num, it.pkey_index, it.qkey) = (port, pkey_index, QKEY);
            ffi::IBV_QP_PORT | ffi::IBV_QP_PKEY_INDEX | ffi::IBV_QP_QKEY
        })?;
        self.enter(ffi::IBV_QPS_RTR, |_| 0)?;
        self.enter(ffi::IBV_QPS_RTS, |_| ffi::IBV_QP_SQ_PSN)
    }

    /// Empties both queues with no completions. The pair keeps its number, and can `start` again.
    pub fn reset(&self) -> io::Result<()> {
        self.enter(ffi::IBV_QPS_RESET, |_| 0)
    }

    /// Ready for `connect`, with as much of `inline` as the device gives.
    pub fn reliable(
        completions: &Arc<CompletionQueue>,
        receives: Option<&Arc<ReceiveQueue>>,
        (depth, inline): (usize, usize),
        port: u8,
        pkey_index: u16,
    ) -> io::Result<Self> {
        // No query tells the limit, so it is found in steps.
        const STEP: usize = 32;
        let known = &completions.device.inline;
        let mut size = inline.min(known.load(Ordering::Relaxed));
        let pair = loop {
            match Self::new(ffi::IBV_QPT_RC, completions, receives, depth, size) {
                Err(_) if size > 0 => size = size.saturating_sub(STEP),
                result => break result?,
            }
        };
        if size < inline {
            known.store(size, Ordering::Relaxed);
        }
        let atomics = if completions.device.has_atomics() {
            Access::ATOMIC
        } else {
            Access::NONE
        };
        pair.enter(ffi::IBV_QPS_INIT, |it| {
            (it.port_num, it.pkey_index) = (port, pkey_index);
            it.qp_access_flags = (Access::READ | Access::WRITE | atomics).0.into();
            ffi::IBV_QP_PORT | ffi::IBV_QP_PKEY_INDEX | ffi::IBV_QP_ACCESS_FLAGS
        })?;
        Ok(pair)
    }

    pub fn connect(&self, peer: &Peer, retries: &Retries) -> io::Result<()> {
        self.enter(ffi::IBV_QPS_RTR, |it| {
            (it.ah_attr, it.path_mtu) = (peer.route.attributes(), peer.mtu.into());
            (it.dest_qp_num, it.rq_psn) = (peer.number, peer.sequence);
            (it.max_dest_rd_atomic, it.min_rnr_timer) = (peer.reads, retries.not_ready_code());
            ffi::IBV_QP_AV
                | ffi::IBV_QP_PATH_MTU
                | ffi::IBV_QP_DEST_QPN
                | ffi::IBV_QP_RQ_PSN
                | ffi::IBV_QP_MAX_DEST_RD_ATOMIC
                | ffi::IBV_QP_MIN_RNR_TIMER
        })?;
        self.enter(ffi::IBV_QPS_RTS, |it| {
            (it.sq_psn, it.max_rd_atomic) = (peer.sequence, peer.reads);
            (it.timeout, it.retry_cnt) = (retries.timeout_code(), retries.count);
            it.rnr_retry = retries.not_ready_count;
            ffi::IBV_QP_SQ_PSN
                | ffi::IBV_QP_MAX_QP_RD_ATOMIC
                | ffi::IBV_QP_TIMEOUT
                | ffi::IBV_QP_RETRY_CNT
                | ffi::IBV_QP_RNR_RETRY
        })
    }

    /// Stops all traffic. Unfinished and later requests complete as flushed.
    pub fn halt(&self) -> io::Result<()> {
        self.enter(ffi::IBV_QPS_ERR, |_| 0)
    }

    /// After `halt`: whether the device has said that it holds no more buffers of the shared queue.
    /// Their completions may still be unread.
    pub fn is_spent(&self) -> bool {
        self.is_spent.load(Ordering::Acquire)
    }

    /// For a datagram pair, which has a receive queue of its own.
    pub fn post_receives(&self, buffers: impl Iterator<Item = (u64, Local)>) -> io::Result<()> {
        let context = self.completions.device.context.pointer;
        // SAFETY: this is the call for a queue pair, and the pair is live.
        unsafe { post_receives((*context).post_recv, self.handle.pointer.cast(), buffers) }
    }

    /// Posts between one and `CHAIN` requests with one call.
    #[inline]
    pub fn post(&self, batch: &[Work<'_>]) -> io::Result<()> {
        assert!((1..=CHAIN).contains(&batch.len()));
        #[cfg(test)]
        super::counts::add(|it| {
            it.post_send += 1;
            it.requests += batch.len();
            it.signalled += batch.iter().filter(|work| work.signalled).count();
        });
        type Slot = (ffi::ibv_send_wr, [ffi::ibv_sge; PARTS]);
        let mut space = MaybeUninit::<[Slot; CHAIN]>::uninit();
        let (slots, mut next) = (space.as_mut_ptr().cast::<Slot>(), null_mut());
        // SAFETY: the array has room for the batch and outlives the call, as does inline data.
        // The device checks all other memory against its region.
        unsafe {
            for (index, work) in batch.iter().enumerate().rev() {
                let slot = slots.add(index);
                slot.write(work.request());
                ((*slot).0.next, (*slot).0.sg_list) = (next, (&raw const (*slot).1).cast());
                next = &raw mut (*slot).0;
            }
            let post = (*self.completions.device.context.pointer).post_send;
            check(post(self.handle.pointer, next, &mut null_mut()))
        }
    }
}

impl Work<'_> {
    #[inline(always)]
    fn request(&self) -> (ffi::ibv_send_wr, [ffi::ibv_sge; PARTS]) {
        // SAFETY: both structures hold only integers and raw pointers.
        let (mut request, mut segments): (ffi::ibv_send_wr, [ffi::ibv_sge; PARTS]) =
            unsafe { zeroed() };
        request.wr_id = self.id;
        request.send_flags = ffi::IBV_SEND_SIGNALED * u32::from(self.signalled);
        let mut add = |segment: ffi::ibv_sge| {
            segments[request.num_sge as usize] = segment;
            // To some devices, a segment of no bytes is one of 2 GiB.
            request.num_sge += i32::from(segment.length > 0);
        };
        let inline = |data: Src<'_>| ffi::ibv_sge {
            addr: data.as_ptr().expose_provenance() as u64,
            length: data.len() as u32,
            lkey: 0,
        };
        match self.payload {
            Payload::None => {}
            Payload::Inline(data) => add(inline(data)),
            Payload::Registered(local) => add(local.0),
            Payload::InlineParts(parts) => parts.iter().for_each(|&it| add(inline(it))),
            Payload::RegisteredParts(parts) => parts.iter().for_each(|it| add(it.0)),
        }
        if matches!(self.payload, Payload::Inline(_) | Payload::InlineParts(_)) {
            request.send_flags |= ffi::IBV_SEND_INLINE;
        }
        let operands = &mut request.wr;
        request.opcode = match self.verb {
            Verb::Send(immediate) => {
                request.imm_data = immediate.to_be();
                ffi::IBV_WR_SEND_WITH_IMM
            }
            Verb::Datagram(to) => {
                operands.ud = DatagramOperands(to.port.handle.pointer, to.number, QKEY);
                ffi::IBV_WR_SEND
            }
            Verb::Write(to) => {
                operands.rdma = RdmaOperands(to.address, to.key);
                ffi::IBV_WR_RDMA_WRITE
            }
            Verb::Read(from) => {
                operands.rdma = RdmaOperands(from.address, from.key);
                ffi::IBV_WR_RDMA_READ
            }
            Verb::FetchAdd(word, value) => {
                operands.atomic = AtomicOperands(word.address, value, 0, word.key);
                ffi::IBV_WR_ATOMIC_FETCH_AND_ADD
            }
            Verb::CompareSwap(word, expected, new) => {
                operands.atomic = AtomicOperands(word.address, expected, new, word.key);
                ffi::IBV_WR_ATOMIC_CMP_AND_SWP
            }
        };
        (request, segments)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are from the tables of ibv_modify_qp's timers.
    #[test]
    fn times_become_the_devices_codes() {
        let codes = |time| {
            let retries = Retries {
                timeout: time,
                count: 0,
                not_ready_delay: time,
                not_ready_count: 0,
            };
            (retries.timeout_code(), retries.not_ready_code())
        };
        assert_eq!(codes(Duration::ZERO), (1, 1));
        assert_eq!(codes(Duration::from_micros(640)), (7, 12));
        assert_eq!(codes(Duration::from_millis(67)), (14, 26));
        assert_eq!(codes(Duration::from_secs(1)), (18, 0));
        assert_eq!(codes(Duration::MAX), (0, 0));
    }
}

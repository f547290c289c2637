//! A one-sided operation: what it does, and to which address under which key.

use std::sync::Arc;

use super::path::Progress;
use crate::memory::device::{DeviceBuffer, Outflow};
use crate::memory::{Payload, RemoteKey};
use crate::proto::Token;
use crate::stats;
use crate::sys::cpu::AtomicOp;
use crate::sys::span::Dst;
use crate::transport::devices::Rights;
use crate::transport::{Access, Operation};

pub enum RmaKind {
    Put(Payload),
    Get(Dst<'static>),
    /// The word's width, and where its old value goes.
    Atomic(AtomicOp, usize, Option<Dst<'static>>),
    /// A put from device memory, and a get into it.
    PutFrom(Box<Outflow>),
    GetInto(Box<DeviceBuffer>),
}

pub struct Rma {
    pub kind: RmaKind,
    pub address: u64,
    pub key: Arc<RemoteKey>,
    pub(super) progress: Progress,
    /// It fails with `NoResource` rather than wait for an answer or a device.
    pub(super) is_immediate: bool,
    /// More will follow, and it may wait for them.
    pub is_batched: bool,
}

impl RmaKind {
    #[inline(always)]
    pub fn len(&self) -> usize {
        match self {
            Self::Put(data) => data.len(),
            Self::Get(into) => into.len(),
            Self::Atomic(_, width, _) => *width,
            Self::PutFrom(outflow) => outflow.len(),
            Self::GetInto(buffer) => buffer.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub fn needs(&self) -> Rights {
        match self {
            Self::Put(_) | Self::PutFrom(_) => Rights::WRITE,
            Self::Get(_) | Self::GetInto(_) => Rights::READ,
            Self::Atomic(..) => Rights::ALL,
        }
    }

    #[inline(always)]
    pub fn counts_as(&self) -> stats::Protocol {
        match self {
            Self::Put(_) | Self::PutFrom(_) => stats::Protocol::Put,
            Self::Get(_) | Self::GetInto(_) => stats::Protocol::Get,
            Self::Atomic(..) => stats::Protocol::Atomic,
        }
    }

    /// Our side of it, if that is device memory.
    #[inline(always)]
    pub fn device_buffer(&self) -> Option<&DeviceBuffer> {
        match self {
            Self::PutFrom(outflow) => Some(outflow.buffer()),
            Self::GetInto(buffer) => Some(buffer),
            _ => None,
        }
    }

    /// The target in our own address space, if this operation may be done there.
    #[inline(always)]
    pub fn view<'a>(&self, key: &'a RemoteKey, address: u64) -> Option<Dst<'a>> {
        let is_for_nic = matches!(self, Self::Atomic(_, 8, _)) && key.fields.target.device_atomics;
        if is_for_nic || self.device_buffer().is_some() {
            return None;
        }
        key.view(address, self.len(), self.needs())
    }

    /// Does the operation on such a view. `None` if an atomic's word is misaligned.
    #[inline(always)]
    pub fn apply(&self, target: Dst<'_>) -> Option<()> {
        match self {
            Self::Put(data) => _ = target.copy_from(data.src()),
            Self::Get(into) => _ = into.copy_from(target.as_src()),
            Self::Atomic(op, _, fetch) => {
                let old = op.apply(target)?;
                if let Some(into) = *fetch {
                    store_word(into, old);
                }
            }
            Self::PutFrom(_) | Self::GetInto(_) => return None,
        }
        Some(())
    }

    /// What a connection would do. Device memory on our side must be on loan: see `for_rdma`.
    #[inline]
    pub fn access<'a>(&'a self, key: &'a RemoteKey, address: u64) -> Option<Access<'a>> {
        let operation = match self {
            Self::Put(data) => Operation::Put(data.src()),
            Self::Get(into) => Operation::Get(*into),
            Self::Atomic(op, width, _) => Operation::Atomic(*op, *width),
            Self::PutFrom(it) => Operation::Put(it.buffer().for_rdma()?.as_src()),
            Self::GetInto(it) => Operation::Get(it.for_rdma()?),
        };
        Some(Access {
            operation,
            address,
            target: &key.fields.target,
        })
    }
}

#[inline(always)]
pub fn store_word(into: Dst<'_>, value: u64) {
    match into.len() {
        8 => into.copy_from(value.to_ne_bytes()[..].into()),
        _ => into.copy_from((value as u32).to_ne_bytes()[..].into()),
    };
}

impl Rma {
    /// With no token, only a flush reports a failure.
    #[inline]
    pub fn new(kind: RmaKind, address: u64, key: Arc<RemoteKey>, token: Option<Token>) -> Self {
        Self {
            kind,
            address,
            key,
            progress: Progress { token, sent: None },
            is_immediate: false,
            is_batched: false,
        }
    }

    pub fn immediate(self) -> Self {
        let is_immediate = true;
        Self {
            is_immediate,
            ..self
        }
    }

    pub fn may_wait(&self) -> bool {
        !self.is_immediate
    }

    pub fn access(&self) -> Option<Access<'_>> {
        self.kind.access(&self.key, self.address)
    }

    /// Stops depending on the program's memory, if it is a put.
    pub(super) fn detach(&mut self) -> bool {
        match &mut self.kind {
            RmaKind::Put(data) => data.detach(),
            RmaKind::PutFrom(outflow) => outflow.detach(),
            _ => false,
        }
    }
}

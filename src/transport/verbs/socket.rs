//! A datagram queue pair with its buffers. Any datagram may be lost.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::port::RdmaPort;
use crate::sys::span::Src;
use crate::sys::verbs::{
    Access, BATCH, CompletionQueue, Destination, Payload, Pinned, QueuePair, Verb, Work,
};

/// The device puts a routing header before what it receives.
const HEADER: usize = 40;

/// Slots for sending follow those for receiving, and a request's id is its slot.
pub struct Socket {
    pair: QueuePair,
    pub completions: Arc<CompletionQueue>,
    slots: Pinned,
    slot_len: usize,
    receives: usize,
    sends: usize,
    /// Where the unfinished sends go, oldest first.
    sending: VecDeque<Destination>,
    sent: usize,
    /// Receive slots that wait for a batch to fill.
    emptied: Vec<usize>,
    pub port: Arc<RdmaPort>,
}

impl Socket {
    /// With so many slots each way, for datagrams of up to `len` bytes. It has no more for sending.
    pub fn open(
        port: &Arc<RdmaPort>,
        [receives, sends]: [usize; 2],
        len: usize,
    ) -> io::Result<Self> {
        let (device, slot_len) = (&port.adapter.device, HEADER + len);
        let completions = CompletionQueue::new(device, receives + sends, true)?;
        let mut socket = Self {
            pair: QueuePair::datagram(&completions, receives)?,
            completions,
            slots: Pinned::new(device, (receives + sends) * slot_len, Access::NONE)?,
            slot_len,
            receives,
            sends,
            sending: VecDeque::new(),
            sent: 0,
            emptied: Vec::new(),
            port: port.clone(),
        };
        socket.start()?;
        Ok(socket)
    }

    fn start(&mut self) -> io::Result<()> {
        self.pair
            .start(self.port.number, self.port.place().pkey_index)?;
        self.completions.arm();
        self.emptied = (0..self.receives).collect();
        self.post_emptied()
    }

    fn post_emptied(&mut self) -> io::Result<()> {
        let part = |slot: usize| {
            (
                slot as u64,
                self.slots.part(slot * self.slot_len, self.slot_len),
            )
        };
        self.pair.post_receives(self.emptied.drain(..).map(part))
    }

    /// Moves to the port's present partition index, and loses what was under way.
    pub fn restart(&mut self) {
        let restarted = self.pair.reset().and_then(|()| {
            let mut batch = ArrayVec::<_, BATCH>::new();
            while {
                self.completions.poll(&mut batch);
                !batch.is_empty()
            } {}
            self.sending.clear();
            self.start()
        });
        if let Err(error) = restarted {
            log::warn!("{} cannot follow its partition: {error}", self.port.name);
        }
    }

    pub fn number(&self) -> u32 {
        self.pair.number
    }

    pub fn has_room(&self) -> bool {
        self.sending.len() < self.sends
    }

    /// Without room, the datagram is lost.
    pub fn send(&mut self, to: &Destination, parts: &[&[u8]]) {
        if !self.has_room() {
            return;
        }
        let slot = self.receives + self.sent % self.sends;
        let bytes = self.slots.bytes(slot * self.slot_len, self.slot_len);
        let len = parts
            .iter()
            .fold(0, |len, &it| len + bytes.skip(len).copy_from(it.into()));
        let work = Work {
            id: slot as u64,
            verb: Verb::Datagram(to),
            payload: Payload::Registered(self.slots.part(slot * self.slot_len, len)),
            signalled: true,
        };
        if self.pair.post(&[work]).is_ok() {
            self.sending.push_back(to.clone());
            self.sent += 1;
        }
    }

    /// Calls `each` for what has come, and says whether the queue had any completion.
    #[inline]
    pub fn receive(&mut self, mut each: impl FnMut(Src<'_>)) -> bool {
        let (mut batch, mut any) = (ArrayVec::<_, BATCH>::new(), false);
        loop {
            self.completions.poll(&mut batch);
            any |= !batch.is_empty();
            for completion in &batch {
                let slot = completion.id() as usize;
                if slot >= self.receives {
                    self.sending.pop_front();
                } else if completion.fault().is_none() {
                    let bytes = self
                        .slots
                        .bytes(slot * self.slot_len, completion.received());
                    each(bytes.skip(HEADER).as_src());
                    self.emptied.push(slot);
                }
            }
            if !batch.is_full() {
                // Only now, so that a flood cannot hold the loop.
                if self.emptied.len() >= BATCH {
                    _ = self.post_emptied();
                }
                return any;
            }
        }
    }
}

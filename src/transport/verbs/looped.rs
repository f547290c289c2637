//! A queue pair that is connected to itself, through which a device works on this process's memory.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;

use super::port::RdmaPort;
use crate::sys::clock;
use crate::sys::verbs::{Access, CompletionQueue, Payload, Peer, Pinned, QueuePair, Verb, Work};

/// A device answers itself in microseconds, unless it has failed.
const LIMIT: Duration = Duration::from_secs(10);

/// After a failure it is of no use, and only dropping it is sure to end its request.
pub struct Looped {
    pair: QueuePair,
    completions: Arc<CompletionQueue>,
    /// The local side of every request.
    pub buffer: Pinned,
}

impl Looped {
    pub fn open(port: &RdmaPort, buffer_len: usize) -> io::Result<Self> {
        let (device, place) = (&port.adapter.device, port.place());
        let completions = CompletionQueue::new(device, 2, false)?;
        let pair = QueuePair::reliable(&completions, None, (1, 0), port.number, place.pkey_index)?;
        let itself = Peer {
            route: port.route(&port.locator(pair.number)),
            number: pair.number,
            sequence: 0,
            mtu: place.info.mtu,
            reads: 1,
        };
        pair.connect(&itself, &port.retries)?;
        let buffer = Pinned::new(device, buffer_len, Access::NONE)?;
        Ok(Self {
            pair,
            completions,
            buffer,
        })
    }

    /// Does one request on the first `len` bytes of the buffer, and waits for it.
    pub fn run(&self, verb: Verb<'_>, len: usize) -> io::Result<()> {
        let payload = Payload::Registered(self.buffer.part(0, len));
        self.pair.post(&[Work {
            id: 0,
            verb,
            payload,
            signalled: true,
        }])?;
        let (mut ended, deadline) = (ArrayVec::<_, 1>::new(), clock::now() + LIMIT);
        while clock::now() < deadline {
            self.completions.poll(&mut ended);
            match ended.first().map(|it| it.fault()) {
                Some(None) => return Ok(()),
                Some(Some(fault)) => return Err(io::Error::other(format!("{fault:?}"))),
                // An emulated device may need this processor.
                None => std::thread::yield_now(),
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}

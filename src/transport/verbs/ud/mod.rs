//! Connections that have no queue pair of their own: `ud_verbs`.
//!
//! A worker has one datagram queue pair on each port, and `protocol` makes an ordered stream of it
//! for each peer. A `Session` moves that stream to a reliable queue pair and back. The worker drives
//! the datagrams while it polls, and the control thread while it does not.

pub mod protocol;
mod session;
#[cfg(test)]
mod simulation;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use self::protocol::{HEADER, Streams};
pub(super) use self::session::Session;
use super::message::{Carrier, Id};
use super::port::RdmaPort;
use super::socket::Socket;
use crate::sys::clock;
use crate::sys::sync::Mutex;
use crate::sys::verbs::{CompletionQueue, Destination};

/// Datagrams that can wait to be read, and to be sent.
const SLOTS: [usize; 2] = [512, 128];
/// How soon the control thread looks again at a queue pair that its worker is driving.
const LOOK: Duration = Duration::from_millis(5);

/// A worker's datagram queue pair on one port.
pub(super) struct Ud {
    /// The index of the port.
    pub port: usize,
    /// Only the control thread waits on its channel.
    pub completions: Arc<CompletionQueue>,
    number: u32,
    mtu: u8,
    state: Mutex<State>,
}

struct State {
    socket: Socket,
    streams: Streams<Destination>,
    /// The worker's polls since it was armed or the control thread looked, and whether any had work.
    polls: u32,
    had_traffic: bool,
    /// The worker has been told of streams that need a visit.
    has_rung: bool,
}

/// The bytes in a datagram, by the device's code for its limit.
fn datagram_len(mtu: u8) -> usize {
    128 << mtu.clamp(1, 5)
}

impl State {
    fn transmit(&mut self) {
        while self.socket.has_room()
            && self
                .streams
                .poll_transmit(|to, header, bytes| self.socket.send(to, &[header, bytes]))
        {}
    }

    #[inline]
    fn drive(&mut self) {
        let (streams, mut now) = (&mut self.streams, None);
        let has_work = self.socket.receive(|datagram| {
            streams.handle_datagram(datagram, *now.get_or_insert_with(clock::now))
        });
        if has_work {
            self.had_traffic = true;
            self.transmit();
        }
    }
}

impl Ud {
    pub fn open(index: usize, port: &Arc<RdmaPort>) -> io::Result<Self> {
        let mtu = port.place().info.mtu;
        let socket = Socket::open(port, SLOTS, datagram_len(mtu))?;
        Ok(Self {
            port: index,
            completions: socket.completions.clone(),
            number: socket.number(),
            mtu,
            state: Mutex::new(State {
                socket,
                streams: Streams::new(port.patience),
                polls: 0,
                had_traffic: false,
                has_rung: false,
            }),
        })
    }

    pub fn carrier(&self) -> Carrier {
        Carrier::Datagrams {
            number: self.number,
            mtu: self.mtu,
        }
    }

    /// With `is_patient`, no silence of the peer's ends the stream.
    pub fn add(&self, id: Id, to: Destination, mtu: u8, is_patient: bool) {
        let len = datagram_len(mtu.min(self.mtu)) - HEADER;
        self.state
            .lock()
            .streams
            .add(id, to, len as u16, is_patient);
    }

    pub fn remove(&self, id: Id) {
        self.state.lock().streams.remove(id);
    }

    /// Changes the streams, then sends whatever that made due.
    fn change<T>(&self, change: impl FnOnce(&mut Streams<Destination>) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state.streams);
        state.transmit();
        result
    }

    /// For the worker. Returns the streams that need a visit.
    #[inline]
    pub fn poll(&self) -> Vec<Id> {
        let mut state = self.state.lock();
        (state.polls, state.has_rung) = (state.polls.saturating_add(1), false);
        state.drive();
        state.streams.take_ready()
    }

    /// The worker polls once more, and then sleeps.
    pub fn arm(&self) {
        self.state.lock().polls = 0;
        self.completions.arm();
    }

    pub fn restart(&self) {
        self.state.lock().socket.restart();
    }

    /// For the control thread, which alone keeps the timers. It calls `ring` to wake the worker, and
    /// returns when to come again if the channel stays quiet.
    pub fn tend(&self, ring: impl FnOnce()) -> Option<Duration> {
        self.completions.disarm();
        let (mut state, now) = (self.state.lock(), clock::now());
        // An event for each datagram would slow a worker that is reading them itself.
        let is_driven = std::mem::take(&mut state.polls) > 1 && state.had_traffic;
        if !is_driven {
            self.completions.arm();
        }
        state.drive();
        state.had_traffic = false;
        state.streams.handle_timers(now);
        state.transmit();
        if state.streams.has_ready() && !std::mem::replace(&mut state.has_rung, true) {
            ring();
        }
        if is_driven {
            Some(now + LOOK)
        } else {
            state.streams.next_timer()
        }
    }
}

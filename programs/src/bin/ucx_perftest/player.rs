//! One process's part in a test.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem::zeroed;
use std::net::TcpStream;
use std::ptr::null_mut;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use rucx::abi::ucp::types::*;
use rucx::abi::ucs::types::ucs_thread_mode_t::*;
use rucx_programs::session::{Request, Session, padded};
use rucx_programs::{attempt, call, link};
use rustix::net::{RecvFlags, recv};

use crate::arrivals::{self, Arrival, Arrivals};
use crate::buffer::Buffer;
use crate::meter::{Meter, Row};
use crate::test::{Operation, Pattern, Test, Threads};

/// A wildcard receive ignores all of the tag but this bit, so it never takes a meeting's message.
const MEETING_TAG: u64 = 1 << 63;
const DATA_TAG: u64 = 1;
/// UCP reads an atomic's operand with the processor, so it cannot be in a buffer of GPU memory.
static OPERAND: u64 = 1;
/// In a flow, the clock is read once in so many iterations, since it costs as much as a small send.
const FLOW_STRIDE: u64 = 16;
/// After so many idle polls, a wait looks whether the other process still lives.
const PATIENCE: u32 = 1 << 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Client,
    Server,
    /// The process sends to itself.
    Both,
}

/// What a peer needs to reach us: our worker's address, our receiving buffer and its key.
type Card = (Vec<u8>, u64, Vec<u8>);

/// All that a process has for one test.
struct Player<'a> {
    test: &'a Test,
    link: Option<&'a TcpStream>,
    session: Session,
    sent: Buffer,
    received: Buffer,
    header: Vec<u8>,
    arrivals: &'static Arrivals,
    remote_address: u64,
    remote_key: ucp_rkey_h,
    idle_polls: Cell<u32>,
}

/// Runs a test, and gives `show` a row about each second.
pub fn play(test: &Test, role: Role, link: Option<&TcpStream>, show: impl Fn(Row)) -> Result<()> {
    let player = Player::new(test, link)?;
    player.iterate(role, 0, test.warm_up, |_| {})?;
    let messages = 1 + u64::from(test.pattern == Pattern::PingPong && role != Role::Both);
    let mut meter = Meter::new(messages, test.percentile, Instant::now());
    let stride = match test.pattern {
        Pattern::PingPong => 1,
        Pattern::Flow => FLOW_STRIDE,
    };
    player.iterate(role, test.warm_up, test.iterations, |done| {
        if role != Role::Server && done > 0 && done & (stride - 1) == 0 {
            meter
                .sample(done, Instant::now())
                .into_iter()
                .for_each(&show);
        }
    })?;
    show(meter.finish(test.iterations, Instant::now()));
    player.close()
}

impl<'a> Player<'a> {
    fn new(test: &'a Test, link: Option<&'a TcpStream>) -> Result<Self> {
        let prepared = Self::prepare(test, link);
        // Each side hears why the other could not start.
        let ours = match &prepared {
            Ok((_, card)) => Ok(card.clone()),
            Err(error) => Err(format!("{error:#}")),
        };
        let theirs = match link {
            Some(mut socket) => link::swap(&mut socket, &ours),
            None => Ok(ours),
        };
        let (mut player, _) = prepared?;
        let theirs = theirs?.map_err(|text| anyhow!("the other side failed: {text}"));
        let (worker, address, key) = theirs?;
        let mode = match test.handles_errors {
            true => ucp_err_handling_mode_t::UCP_ERR_HANDLING_MODE_PEER,
            false => ucp_err_handling_mode_t::UCP_ERR_HANDLING_MODE_NONE,
        };
        player.session.connect(&worker, mode)?;
        player.remote_address = address;
        let (endpoint, key) = (player.session.endpoint, padded(&key));
        // SAFETY: the endpoint is live, and the library checks a key as it reads it.
        unsafe {
            attempt!(
                player.session.library,
                ucp_ep_rkey_unpack(endpoint, key.as_ptr(), &raw mut player.remote_key)
            )?;
        }
        player.meet().map(|()| player)
    }

    fn prepare(test: &'a Test, link: Option<&'a TcpStream>) -> Result<(Self, Card)> {
        use {ucp_feature::*, ucp_op_attr_t::*};
        let features = match test.operation {
            Operation::Tag | Operation::SyncTag | Operation::ActiveMessage => 0,
            Operation::Stream => UCP_FEATURE_STREAM as u64,
            Operation::Put | Operation::Get => UCP_FEATURE_RMA as u64,
            _ => UCP_FEATURE_AMO32 as u64 | UCP_FEATURE_AMO64 as u64,
        };
        let threads = match test.threads {
            Threads::Single => UCS_THREAD_MODE_SINGLE,
            Threads::Serialized => UCS_THREAD_MODE_SERIALIZED,
            Threads::Multi => UCS_THREAD_MODE_MULTI,
        };
        let always = UCP_FEATURE_TAG as u64 | UCP_FEATURE_AM as u64;
        let session = Session::open(always | features, threads)?;
        let buffer = |i: usize| Buffer::new(&session, test.memory[i], test.layout[i], &test.sizes);
        let (mut sent, mut received) = (buffer(0)?, buffer(1)?);
        if test.operation.is_atomic() {
            sent.param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE as u32;
            sent.param.datatype = (test.size() as u64) << UCP_DATATYPE_SHIFT;
        }
        if test.operation.is_atomic() && test.operation != Operation::Add {
            sent.param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER as u32;
            sent.param.reply_buffer = sent.start.cast();
        }
        if test.operation == Operation::Stream {
            received.param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS as u32;
            received.param.flags = ucp_stream_recv_flags_t::UCP_STREAM_RECV_FLAG_WAITALL as u32;
        }
        let place = received.start.expose_provenance() as u64;
        let card = (session.address()?, place, received.packed_key(&session)?);
        let player = Self {
            test,
            link,
            arrivals: Arrivals::listen(&session)?,
            session,
            sent,
            received,
            header: vec![0; test.header],
            remote_address: 0,
            remote_key: null_mut(),
            idle_polls: Cell::new(0),
        };
        Ok((player, card))
    }

    /// Runs `count` iterations after `earlier` ones, until both sides have ended them. `tick` hears
    /// how many are done just after each send, when a ping-pong has nothing else to do.
    fn iterate(
        &self,
        role: Role,
        earlier: u64,
        count: u64,
        mut tick: impl FnMut(u64),
    ) -> Result<()> {
        let (mut sends, mut receives) = (VecDeque::new(), VecDeque::new());
        let is_flow = self.test.pattern == Pattern::Flow;
        let sends_first = role != Role::Server;
        let answers = role == Role::Server && !is_flow;
        let takes = !is_flow || (role != Role::Client && !self.test.operation.is_one_sided());
        let window = self.test.window;
        for done in (0..count).take_while(|_| sends_first || takes) {
            // Never 0, which a buffer holds at first.
            let stamp = (earlier.wrapping_add(done) % 255) as u8 + 1;
            if sends_first {
                self.drain(&mut sends, window - 1)?;
                sends.push_back(self.send(stamp)?);
                tick(done);
            }
            if takes {
                receives.push_back(self.receive(stamp)?);
                self.drain(&mut receives, window - 1)?;
            }
            if answers {
                self.drain(&mut sends, 0)?;
                sends.push_back(self.send(stamp)?);
            }
        }
        self.drain(&mut sends, 0)?;
        self.drain(&mut receives, 0)?;
        self.meet()
    }

    #[inline]
    fn send(&self, stamp: u8) -> Result<Request> {
        use ucp_atomic_op_t::*;
        let (ucp, to) = (&self.session.ucp, self.session.endpoint);
        let (data, count, param) = (self.sent.data, self.sent.count, &self.sent.param);
        let (address, key, header) = (self.remote_address, self.remote_key, &self.header);
        if (self.test.operation, self.test.pattern) == (Operation::Put, Pattern::PingPong) {
            self.sent.set_last_byte(stamp)?;
        }
        // SAFETY: the handles are live, and the buffer stays until the session is closed.
        unsafe {
            let operand = (&raw const OPERAND).cast();
            let atomic = |op: ucp_atomic_op_t| {
                (ucp.ucp_atomic_op_nbx)(to, op as _, operand, 1, address, key, param)
            };
            Ok(match self.test.operation {
                Operation::Tag => (ucp.ucp_tag_send_nbx)(to, data, count, DATA_TAG, param),
                Operation::SyncTag => (ucp.ucp_tag_send_sync_nbx)(to, data, count, DATA_TAG, param),
                Operation::Stream => (ucp.ucp_stream_send_nbx)(to, data, count, param),
                Operation::ActiveMessage => {
                    let (header, len) = (header.as_ptr(), header.len());
                    (ucp.ucp_am_send_nbx)(to, arrivals::ID, header, len, data, count, param)
                }
                Operation::Put => (ucp.ucp_put_nbx)(to, data, count, address, key, param),
                Operation::Get => (ucp.ucp_get_nbx)(to, data, count, address, key, param),
                Operation::Add | Operation::FetchAdd => atomic(UCP_ATOMIC_OP_ADD),
                Operation::Swap => atomic(UCP_ATOMIC_OP_SWAP),
                Operation::CompareSwap => atomic(UCP_ATOMIC_OP_CSWAP),
            })
        }
    }

    /// Starts to receive a message. What needs no receive is waited for here, and gives null.
    #[inline]
    fn receive(&self, stamp: u8) -> Result<Request> {
        let (ucp, worker, into) = (&self.session.ucp, self.session.worker, &self.received);
        let (data, count, param) = (into.data, into.count, &into.param);
        // SAFETY: the handles are live, and the buffer stays until the session is closed.
        unsafe {
            Ok(match self.test.operation {
                Operation::Tag | Operation::SyncTag => {
                    let mask = if self.test.any_tag { MEETING_TAG } else { !0 };
                    if self.test.unexpected {
                        let probe =
                            || (ucp.ucp_tag_probe_nb)(worker, DATA_TAG, mask, 0, &mut zeroed());
                        self.poll(|| Ok(std::ptr::NonNull::new(probe())))?;
                    }
                    (ucp.ucp_tag_recv_nbx)(worker, data, count, DATA_TAG, mask, param)
                }
                Operation::Stream => {
                    (ucp.ucp_stream_recv_nbx)(self.session.endpoint, data, count, &mut 0, param)
                }
                Operation::ActiveMessage => match self.poll(|| Ok(self.arrivals.take()))? {
                    Arrival::Whole => null_mut(),
                    Arrival::Offered(it) => {
                        (ucp.ucp_am_recv_data_nbx)(worker, it, data, count, param)
                    }
                },
                _ => self.poll(|| Ok((into.last_byte()? == stamp).then(null_mut)))?,
            })
        }
    }

    /// Waits for the oldest operations, until at most `left` are under way.
    #[inline]
    fn drain(&self, requests: &mut VecDeque<Request>, left: usize) -> Result<()> {
        while requests.len() > left {
            let request = requests.pop_front().expect("the queue is not empty");
            if !request.is_null() {
                // SAFETY: the queue held the only copy of a request of this session.
                unsafe { self.session.finish(request, || self.idle())? };
            }
        }
        Ok(())
    }

    #[inline]
    fn poll<T>(&self, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        loop {
            match look()? {
                Some(found) => return Ok(found),
                None if self.session.progress() => {}
                None => self.idle()?,
            }
        }
    }

    /// Fails once the other process has closed its socket.
    #[inline]
    fn idle(&self) -> Result<()> {
        let polls = self.idle_polls.get().wrapping_add(1);
        self.idle_polls.set(polls);
        if let Some(link) = self.link.filter(|_| polls.is_multiple_of(PATIENCE)) {
            let peeked = recv(link, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
            let is_open = matches!(peeked, Ok((1, _)) | Err(rustix::io::Errno::AGAIN));
            ensure!(is_open, "the other side has gone");
        }
        Ok(())
    }

    /// Returns when both sides have come here, and all that they sent before has arrived.
    fn meet(&self) -> Result<()> {
        let Session {
            ucp,
            worker,
            endpoint,
            ..
        } = &self.session;
        // SAFETY: the handles are live, zeros are plain parameters, and the messages are empty.
        unsafe {
            let finish = |request| self.session.finish(request, || self.idle());
            let (plain, nothing) = (&zeroed(), null_mut());
            finish((ucp.ucp_worker_flush_nbx)(*worker, plain))?;
            finish((ucp.ucp_tag_send_nbx)(
                *endpoint,
                nothing,
                0,
                MEETING_TAG,
                plain,
            ))?;
            finish((ucp.ucp_tag_recv_nbx)(
                *worker,
                nothing,
                0,
                MEETING_TAG,
                !0,
                plain,
            ))
        }
    }

    fn close(self) -> Result<()> {
        // The other side may need our progress until it has left the last meeting too.
        if let Some(mut socket) = self.link {
            link::send(&mut socket, &())?;
            let peek = || recv(socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT).ok();
            self.poll(|| Ok(peek()))?;
            link::receive::<()>(&mut socket)?;
        }
        // SAFETY: the key is live, and is not used again.
        unsafe { call!(self.session.library, ucp_rkey_destroy(self.remote_key)) };
        self.sent.release(&self.session)?;
        self.received.release(&self.session)?;
        self.session.close()
    }
}

//! What the programs do: each action is one call into a worker.

use std::sync::{Arc, LazyLock};

use rucx::error::Error;
use rucx::gpu::Driver;
use rucx::memory::{Backing, Payload, RemoteKey};
use rucx::settings::{Settings, Transports};
use rucx::sys::cpu::AtomicOp;
use rucx::sys::heap::Buf;
use rucx::transport::Devices;
use rucx::transport::devices::Rights;
use rucx::worker::{
    ActiveMessage, Completion, Delivery, Effort, EndpointId, EndpointOptions, Envelope, Message,
    Receive, RmaKind, Sink, Source, Started, StreamReceive,
};

use crate::fabric::Life;
use crate::gpu;
use crate::model::{Buffer, Op, Side, What, content, index_of, token};
use crate::network::socket_address;
use crate::plan::{Action, LARGE, pick};
use crate::world::World;

const REGION: usize = 4096;
/// A tag is its sender's side and then its operation. Receives match the first part.
const MASK: u64 = !0 << 32;

static DEVICES: LazyLock<Devices> = LazyLock::new(|| {
    let transports = Transports {
        verbs: false,
        tcp: false,
        ..Settings::default().transports
    };
    Devices::discover(Settings {
        transports,
        ..Settings::default()
    })
    .unwrap()
});

impl World {
    pub fn act(&mut self, node: usize, action: Action) {
        match action {
            Action::Pause => return self.pause(node),
            Action::Rest => return self.wait(),
            Action::Cut => return self.cut(),
            Action::Outage => return self.outage(),
            _ if self.life(node) != Life::Running => return,
            _ => {}
        }
        let peer = (node + self.random.usize(1..self.nodes.len())) % self.nodes.len();
        let open = self.choose_side(|side| side.node == node && side.id.is_some() && !side.closed);
        match (action, open) {
            (Action::Connect, _) => {
                let is_open = |side: &&Side| side.node == node && side.id.is_some() && !side.closed;
                let has_enough = self.sides.iter().filter(is_open).count() >= self.nodes.len() - 1;
                if !has_enough
                    || self.plan.crowded
                    || self.awaited(node, peer).is_some()
                    || self.one_in(4)
                {
                    self.connect(node, peer);
                }
            }
            (Action::Compute, _) => self.compute(node),
            (Action::Flood, Some(side)) => {
                let what = pick(
                    &mut self.random,
                    &[What::Tag, What::Tag, What::Stream, What::Am],
                );
                (0..self.random.usize(8..24)).for_each(|_| self.send(what, side, self.id(side)));
            }
            (Action::Call, _) => self.call(node, peer),
            (Action::Answer, _) => self.answer(node),
            (Action::StopListening, _) => self.stop_listening(node),
            (Action::Shortage, _) => self.shortage(node),
            (Action::Die, _) => self.die(node),
            (Action::Cancel, _) => self.cancel_any(node),
            (Action::ReceiveOffer, _) => self.receive_offer(node),
            (Action::Receive, _) => {
                if let Some(side) = self.choose_side(|side| side.node == node) {
                    self.receive(side);
                }
            }
            (Action::Fence, _) => {
                trace!("node {node} fences");
                self.nodes[node].fences += 1;
                self.worker(node).fence();
            }
            (Action::FlushWorker, Some(side)) => {
                let index = self.add_op(What::FlushWorker, side, Vec::new());
                let started = self.worker(node).flush_all(token(index));
                self.started(index, started);
            }
            (Action::Flush, Some(side)) => {
                let (index, id) = (self.add_op(What::Flush, side, Vec::new()), self.id(side));
                let started = self.worker(node).flush(id, token(index));
                self.started(index, started);
            }
            (Action::Tag, Some(side)) => self.send(What::Tag, side, self.id(side)),
            (Action::SyncTag, Some(side)) => self.send(What::SyncTag, side, self.id(side)),
            (Action::Am, Some(side)) => self.send(What::Am, side, self.id(side)),
            (Action::Stream, Some(side)) => self.send(What::Stream, side, self.id(side)),
            (Action::ReceiveStream, Some(side)) => self.receive_stream(side, None),
            (Action::Put, Some(side)) => self.access(What::Put, side),
            (Action::Get, Some(side)) => self.access(What::Get, side),
            (Action::Atomic, Some(side)) => self.access(What::Atomic, side),
            (Action::Close, Some(side)) => self.close(side),
            (Action::ForceClose, Some(side)) => self.force_close(side),
            _ => {}
        }
        if self.nodes[node].is_leaving && !self.life(node).is_over() {
            self.die(node);
        }
    }

    fn choose_side(&mut self, fits: impl Fn(&Side) -> bool) -> Option<usize> {
        let (start, count) = (self.random.usize(..=self.sides.len()), self.sides.len());
        (start..count)
            .chain(0..start)
            .find(|&side| fits(&self.sides[side]))
    }

    pub fn id(&self, side: usize) -> EndpointId {
        self.sides[side].id.expect("it was made")
    }

    fn add_op(&mut self, what: What, side: usize, bytes: Vec<u8>) -> usize {
        let (index, node) = (self.ops.len(), self.sides[side].node);
        trace!(
            "node {node} posts op {index}: {what:?} of {} bytes on side {side}",
            bytes.len()
        );
        self.ops.push(Op::new(what, node, side, bytes));
        self.ops[index].epoch = self.nodes[node].fences;
        index
    }

    fn started(&mut self, index: usize, started: Started) {
        match started {
            Started::Done(completion) => self.complete(index, completion),
            Started::Pending(ticket) => self.ops[index].ticket = Some(ticket),
        }
    }

    fn add_pair(&mut self, nodes: [usize; 2], by_listener: bool) -> usize {
        self.sides.extend(nodes.map(|node| Side {
            node,
            by_listener,
            ..Side::default()
        }));
        self.sides.len() - 2
    }

    fn options(&mut self, side: usize) -> EndpointOptions {
        let (reports_errors, node) = (self.random.bool(), self.sides[side].node);
        trace!(
            "node {node} makes side {side}, listener {}, reports {reports_errors}",
            self.sides[side].by_listener
        );
        self.sides[side].reports_errors = reports_errors;
        EndpointOptions {
            reports_errors,
            ..EndpointOptions::default()
        }
    }

    /// The n-th endpoint to a peer pairs with that peer's n-th to us.
    fn awaited(&self, node: usize, peer: usize) -> Option<usize> {
        (0..self.sides.len()).find(|&index| {
            let side = &self.sides[index];
            !side.by_listener
                && side.id.is_none()
                && side.node == node
                && self.sides[index ^ 1].node == peer
        })
    }

    pub fn connect(&mut self, node: usize, peer: usize) -> usize {
        let side = self
            .awaited(node, peer)
            .unwrap_or_else(|| self.add_pair([node, peer], false));
        let (options, address) = (self.options(side), self.nodes[peer].address.clone());
        let sockets = self.fabric.borrow().sockets.len();
        let id = self.worker(node).connect(&address, options).unwrap();
        (self.sides[side].id, self.sides[side].watches) =
            (Some(id), options.reports_errors && self.one_in(3));
        if self.sides[side].watches {
            self.worker(node).report_errors(id);
        }
        assert!(
            self.fabric.borrow().sockets.len() == sockets,
            "I7: making an endpoint dialed"
        );
        side
    }

    /// Lets the fast path stand in for a progress call, and says whether it took anything.
    pub fn take_fast(&mut self, node: usize) -> bool {
        let (quota, mut count) = (self.worker(node).fast_quota(), 0);
        let mut spare = [0; 64];
        while count < quota.min(self.random.u32(1..8))
            && let Some(delivery) = self.worker(node).poll_fast(|| spare[..].as_mut().into())
        {
            count += 1;
            trace!("node {node} takes {delivery:?} by the fast path");
            match delivery {
                Delivery::Errand => unreachable!("only a ring has errands"),
                Delivery::Received { token, tag, length } => {
                    self.complete(
                        index_of(token),
                        Completion {
                            result: Ok(()),
                            tag,
                            length,
                        },
                    );
                }
                Delivery::Message(word, len) => {
                    let bytes = Buf::concat(&[spare[..len].into()]).unwrap();
                    self.on_message(node, ActiveMessage::whole(word, bytes, None));
                }
            }
        }
        if count > 0 {
            self.worker(node).end_batch(count);
        }
        count > 0
    }

    fn call(&mut self, node: usize, peer: usize) {
        if self
            .sides
            .iter()
            .filter(|side| side.by_listener && !side.closed)
            .count()
            > 1
            && !self.one_in(4)
        {
            return self.answer(node);
        }
        let side = self.add_pair([node, peer], true);
        self.sides[side ^ 1].aborted = self.nodes[peer].listener.is_none();
        self.sides[side].socket = Some(self.fabric.borrow().sockets.len());
        let options = self.options(side);
        let id = self
            .worker(node)
            .connect_to(socket_address(peer), None, None, options);
        self.sides[side].id = Some(id.unwrap());
    }

    pub fn answer(&mut self, node: usize) {
        let Some((request, side)) = self.nodes[node].requests.pop() else {
            return;
        };
        if self.one_in(8) {
            trace!("node {node} rejects side {}", side ^ 1);
            self.sides[side].aborted = true;
            return self.worker(node).reject(request).unwrap();
        }
        let options = self.options(side);
        self.sides[side].id = Some(self.worker(node).accept(request, options).unwrap());
    }

    fn stop_listening(&mut self, node: usize) {
        if let Some(listener) = self.nodes[node].listener.take() {
            trace!("node {node} stops listening");
            self.worker(node).stop_listening(listener);
            for side in self
                .sides
                .iter_mut()
                .filter(|side| side.node == node && side.by_listener)
            {
                side.aborted |= side.id.is_none();
            }
        }
    }

    pub fn send(&mut self, what: What, side: usize, id: EndpointId) {
        let mut len = self
            .random
            .usize(usize::from(what == What::Stream)..=self.plan.longest);
        if self.large_left > 0 && what != What::Reply && self.random.bool() {
            (self.large_left, len) = (self.large_left - 1, len + LARGE);
        }
        let index = self.add_op(what, side, content(self.ops.len(), len).into());
        let (tag, header) = (
            (side as u64) << 32 | (index as u64 + 1),
            index.to_le_bytes(),
        );
        let offer = pick(&mut self.random, &[None, None, Some(true), Some(false)]);
        let envelope = match what {
            What::Tag => Envelope::Tag(tag),
            What::SyncTag => Envelope::SyncTag(tag),
            What::Stream => Envelope::Stream,
            _ => {
                let reply = what == What::Am && self.one_in(3);
                Envelope::Am {
                    id: 7,
                    header: header[..].into(),
                    reply,
                    offer,
                }
            }
        };
        let is_packed = what != What::Stream && len > 0 && self.one_in(6);
        let total = len + envelope.trailer().len();
        let is_long = total > self.plan.eager_limit;
        let on_gpu = self.on_gpu(index).filter(|_| !is_packed);
        let is_plain = !is_packed && on_gpu.is_none();
        let (is_immediate, tries_fast) = (self.one_in(12), is_plain && !self.one_in(5));
        let op = &mut self.ops[index];
        op.may_wait = is_packed
            || match what {
                What::Tag => is_long || self.plan.unreceived_limit.is_some(),
                What::SyncTag => true,
                What::Stream => false,
                _ => offer.unwrap_or(is_long),
            };
        op.is_copied = !is_plain || is_immediate;
        let data = op.buffer.lend().as_src();
        let parts = [data, envelope.trailer()];
        let node = op.node;
        let source = match on_gpu {
            Some(buffer) => Source::Device(self.worker(node).outflow(buffer).unwrap()),
            None if is_packed => Source::Packed(len),
            None => Source::Bytes(Payload::lent(data)),
        };
        let message = Message { envelope, source };
        let started = match is_immediate {
            _ if tries_fast
                && self
                    .worker(node)
                    .try_send(id, envelope, &parts, total, Effort::Full) =>
            {
                trace!("  by the fast path");
                Ok(()).into()
            }
            true => self.worker(node).send_now(id, message, token(index)).into(),
            false => self.worker(node).send(id, message, token(index)),
        };
        let refusals =
            [Error::NoResource, Error::ExceedsLimit].map(|error| Started::from(Err(error)));
        self.ops[index].withdrawn = refusals.contains(&started);
        self.started(index, started);
    }

    fn add_receive(&mut self, what: What, side: usize, len: usize) -> (usize, Receive) {
        let capacity = if self.one_in(16) { len / 2 } else { len };
        let (index, in_pieces) = (self.add_op(what, side, vec![0; capacity]), self.one_in(5));
        self.ops[index].unpacked = in_pieces.then_some(0);
        let mut rest = self.ops[index].buffer.lend();
        let sink = match in_pieces {
            true => Sink::Pieces(capacity),
            false if self.one_in(4) => {
                let parts = &mut self.ops[index].parts;
                while !rest.is_empty() {
                    let len = self.random.usize(..=capacity.div_ceil(2));
                    parts.push(rest.take(len));
                    rest = rest.skip(len);
                }
                // SAFETY: the list stays as it is for as long as its operation's record does.
                Sink::Scatter(
                    unsafe { std::slice::from_raw_parts(parts.as_ptr(), parts.len()) },
                    capacity,
                )
            }
            false => self.plain_sink(index),
        };
        (
            index,
            Receive {
                token: token(index),
                sink,
            },
        )
    }

    fn plain_sink(&mut self, index: usize) -> Sink {
        self.ops[index].on_gpu = self.on_gpu(index).map(Box::new);
        match &self.ops[index].on_gpu {
            // SAFETY: the box stays for as long as its operation's record does.
            Some(buffer) => Sink::Device(unsafe { &*std::ptr::from_ref(&**buffer) }),
            None => Sink::Buffer(self.ops[index].buffer.lend()),
        }
    }

    /// Receives the next tagged message of a side's peer.
    fn receive(&mut self, side: usize) {
        let unmatched = self
            .ops
            .iter()
            .filter(|op| op.side == side ^ 1 && op.what.is_message() && op.matched.is_none());
        let len = unmatched
            .map(|op| op.len)
            .fold(self.plan.longest, usize::max);
        let (index, receive) = self.add_receive(What::Receive, side, len);
        let (tag, probes) = ((side as u64 ^ 1) << 32, self.one_in(8));
        let worker = self.worker(self.sides[side].node);
        let mut completion = Completion::of(Ok(()));
        let on_received = |tag, length| (completion.tag, completion.length) = (tag, length);
        if let (Sink::Buffer(into), false) = (receive.sink, probes) {
            if !worker.has_messages() {
                let ticket = worker.post(tag, MASK, receive);
                return self.started(index, Started::Pending(ticket));
            } else if worker.try_receive((tag, MASK), into, Effort::Full, on_received) {
                return self.complete(index, completion);
            }
        }
        let started = match probes
            .then(|| worker.probe(tag, MASK, true)?.message)
            .flatten()
        {
            Some(message) => worker.receive_probed(message, receive),
            None => worker.receive(tag, MASK, receive),
        };
        self.started(index, started);
    }

    pub fn receive_offer(&mut self, node: usize) {
        let Some((offer, message)) = self.nodes[node].offers.pop() else {
            return;
        };
        if self.one_in(6) {
            trace!("node {node} declines op {message}");
            self.ops[message].arrived = true;
            return self.worker(node).decline(offer, Ok(()));
        }
        let (side, len) = (self.ops[message].side ^ 1, self.ops[message].len);
        let (index, receive) = self.add_receive(What::ReceiveOffer(message), side, len);
        let started = self.worker(node).receive_offer(offer, receive);
        self.started(index, started);
    }

    /// Asks for exactly `all` bytes if that is given.
    fn receive_stream(&mut self, side: usize, all: Option<usize>) {
        let (node, id) = (self.sides[side].node, self.id(side));
        if all.is_none() && self.one_in(4) && !self.worker(node).has_events() {
            if let Ok(Some((piece, start))) = self.worker(node).take_stream_piece(id) {
                self.check_stream(side, &piece.src().skip(start).to_vec());
            }
            return;
        }
        let len = all.unwrap_or_else(|| self.random.usize(1..=self.plan.longest));
        let unit = if all.is_some() || self.one_in(3) {
            len
        } else {
            1
        };
        let index = self.add_op(What::ReceiveStream, side, vec![0; len]);
        let receive = StreamReceive {
            token: token(index),
            sink: self.plain_sink(index),
            unit,
        };
        let started = self.worker(node).receive_stream(id, receive);
        self.started(index, started);
    }

    fn key(&mut self, side: usize) -> Arc<RemoteKey> {
        let owner = self.sides[side ^ 1].node;
        let (target, gpus) = (&mut self.nodes[owner], self.plan.gpus);
        let (region, ..) = target.region.get_or_insert_with(|| {
            let buffer = Buffer::new(vec![0; REGION]);
            let (span, driver) = (gpu::span_of(buffer.lend()), &gpu::GPUS[owner]);
            let backing = match gpus.filter(|it| it.have_regions) {
                Some(it) => {
                    Backing::Device(span, None, driver.export(span).ok().filter(|_| it.share))
                }
                None => Backing::Lent(buffer.lend()),
            };
            let region = target.regions.map(&DEVICES, backing, Rights::ALL, true);
            (region.unwrap(), buffer, 0)
        });
        let unpack = || {
            let mut fields = region.key();
            fields.target.device_atomics = self.plan.device_atomics && fields.device.is_none();
            Arc::new(match self.plan.mapped {
                true => RemoteKey::near(fields, &target.regions),
                false => RemoteKey::far(fields),
            })
        };
        self.sides[side].key.get_or_insert_with(unpack).clone()
    }

    /// Each access has a place of its own, but for a put and a get that a fence keeps apart.
    fn access(&mut self, what: What, side: usize) {
        let (key, node) = (self.key(side), self.sides[side].node);
        let epoch = self.nodes[node].fences;
        let follows = self.accesses.iter().copied().find(|&index| {
            let op = &self.ops[index];
            matches!(
                (op.what, what),
                (What::Put, What::Get) | (What::Get, What::Put)
            ) && op.side == side
                && op.epoch < epoch
                && op.follows.is_none()
                && self
                    .accesses
                    .iter()
                    .all(|&other| self.ops[other].follows != Some(index))
        });
        let len = if what == What::Atomic {
            8
        } else {
            self.random.usize(1..=self.plan.longest)
        };
        let (.., used) = self.nodes[self.sides[side ^ 1].node]
            .region
            .as_mut()
            .unwrap();
        let place = follows.map_or(*used..*used + len, |index| self.ops[index].place.clone());
        if place.end > REGION {
            return;
        }
        *used = place.end.next_multiple_of(8).max(*used);
        let (fetches, len) = (self.random.bool(), place.len());
        let bytes = match what {
            What::Put => content(self.ops.len(), len).into(),
            What::Atomic if !fetches => Vec::new(),
            _ => vec![1; len],
        };
        let (index, id) = (self.add_op(what, side, bytes), self.id(side));
        let on_gpu = self.on_gpu(index).filter(|_| what != What::Atomic);
        let on_gpu = on_gpu.map(|buffer| match what {
            What::Put => RmaKind::PutFrom(self.worker(node).outflow(buffer).unwrap()),
            _ => RmaKind::GetInto(buffer.into()),
        });
        let (op, address) = (
            &mut self.ops[index],
            key.fields.address + place.start as u64,
        );
        (op.place, op.follows) = (place, follows);
        let kind = on_gpu.unwrap_or_else(|| match what {
            What::Put => RmaKind::Put(Payload::lent(op.buffer.lend().as_src())),
            What::Get => RmaKind::Get(op.buffer.lend()),
            _ => RmaKind::Atomic(AtomicOp::Add(1), 8, fetches.then(|| op.buffer.lend())),
        });
        self.accesses.push(index);
        let is_batched = self.plan.steps.is_multiple_of(2);
        let worker = self.worker(node);
        let started = match worker.try_access(id, &kind, address, &key) {
            true => Started::Done(Completion::of(Ok(()))),
            false if what != What::Atomic && index % 4 > 0 && is_batched => {
                worker.access_in_batch(id, kind, address, key, token(index))
            }
            false => worker.access(id, kind, address, key, token(index)),
        };
        self.started(index, started);
    }

    fn cancel_any(&mut self, node: usize) {
        let is_pending =
            |&index: &usize| self.ops[index].node == node && self.ops[index].result.is_none();
        let pending: Vec<_> = (0..self.ops.len()).filter(is_pending).collect();
        if !pending.is_empty() {
            let index = pick(&mut self.random, &pending);
            self.cancel(index);
        }
    }

    /// Cancelling a send needs nothing from the peer.
    fn cancel(&mut self, index: usize) {
        let op = &mut self.ops[index];
        trace!("node {} cancels op {index}", op.node);
        op.cancelled = true;
        let (node, ticket) = (op.node, op.ticket.expect("it is pending"));
        if let Some(completion) = self.worker(node).cancel(token(index), ticket) {
            self.complete(index, completion);
        }
        self.take_events(node);
        let op = &self.ops[index];
        let may_go_on = !op.what.is_message() || self.life(node).is_over();
        assert!(
            op.result.is_some() || may_go_on,
            "I2: a cancelled send waits: op {index}"
        );
    }

    /// Whether a side has certainly given its channel something to carry.
    pub fn has_posted(&self, side: usize) -> bool {
        let is_carried = |op: &Op| op.what.is_message() || op.what.is_access() && !self.plan.mapped;
        self.ops
            .iter()
            .any(|op| op.side == side && is_carried(op) && !op.withdrawn)
    }

    pub fn close(&mut self, side: usize) {
        let (node, id) = (self.sides[side].node, self.id(side));
        let has_posted = self.has_posted(side);
        let index = self.add_op(What::Close, side, Vec::new());
        let own = &mut self.sides[side];
        own.closed = true;
        // With nothing to deliver, it need not wait for a connection.
        own.aborted |= own.by_listener && !has_posted;
        let started = self.worker(node).close(id, token(index));
        self.started(index, started);
    }

    /// All that was posted on the endpoint completes with no turn for the peer or the network, but for
    /// what a device is running. Other endpoints share its connection, so that cannot be dropped.
    fn force_close(&mut self, side: usize) {
        let (node, id) = (self.sides[side].node, self.id(side));
        let index = self.add_op(What::ForceClose, side, Vec::new());
        (self.sides[side].closed, self.sides[side].aborted) = (true, true);
        let started = self.worker(node).force_close(id, token(index));
        self.started(index, started);
        self.take_events(node);
        let is_running = self.fabric.borrow().is_running_jobs(node) || gpu::is_copying();
        let is_left = |op: &Op| {
            let is_its = !matches!(
                op.what,
                What::Receive | What::ReceiveOffer(_) | What::Reply | What::FlushWorker
            );
            op.side == side
                && is_its
                && op.result.is_none()
                && !(is_running && (op.what.is_access() || op.what == What::ForceClose))
        };
        if let Some(left) = self.ops[..=index]
            .iter()
            .position(is_left)
            .filter(|_| !self.life(node).is_over())
        {
            panic!("I2: a forced close leaves an operation waiting: op {left}");
        }
    }

    /// Posts a receive for something that has none, on every side. Says whether it did.
    pub fn receive_the_rest(&mut self) -> bool {
        let posted = self.ops.len();
        let mut acted = false;
        for side in 0..self.sides.len() {
            let node = self.sides[side].node;
            if self.life(node).is_over() {
                continue;
            }
            if self.sides[side].id.is_none() && !self.sides[side].by_listener {
                self.connect(node, self.sides[side ^ 1].node);
                acted = true;
            }
            while !self.nodes[node].offers.is_empty() {
                self.receive_offer(node);
                acted = true;
            }
            while self
                .worker(node)
                .probe((side as u64 ^ 1) << 32, MASK, false)
                .is_some()
            {
                self.receive(side);
            }
            let unread = self
                .stream_of(side ^ 1)
                .map(|(_, op)| op.len)
                .sum::<usize>()
                .saturating_sub(self.sides[side].read);
            let reads =
                |op: &Op| op.side == side && op.what == What::ReceiveStream && op.result.is_none();
            let Side {
                id: Some(id),
                closed: false,
                ..
            } = self.sides[side]
            else {
                continue;
            };
            // Where the rest may never come, only what is there is asked for.
            let wanted = if self.may_fail(side) {
                self.worker(node).unread_stream(id)
            } else {
                unread
            };
            if wanted > 0 && !self.ops.iter().any(reads) {
                self.receive_stream(side, Some(wanted));
            }
            self.take_events(node);
        }
        acted || self.ops.len() > posted || self.cancel_stream_receives()
    }

    /// Makes those that hold some bytes and wait for more hand them over.
    fn cancel_stream_receives(&mut self) -> bool {
        let waits = |op: &Op| {
            op.what == What::ReceiveStream && op.result.is_none() && !self.life(op.node).is_over()
        };
        let waiting = self.ops.iter().position(waits);
        waiting.inspect(|&index| self.cancel(index)).is_some()
    }

    pub fn close_the_rest(&mut self) {
        for index in 0..self.ops.len() {
            if self.ops[index].result.is_none() && !self.life(self.ops[index].node).is_over() {
                self.cancel(index);
            }
        }
        for side in 0..self.sides.len() {
            let Side {
                node, id, closed, ..
            } = self.sides[side];
            if id.is_some() && !closed && !self.life(node).is_over() {
                match self.one_in(6) {
                    true => self.force_close(side),
                    false => self.close(side),
                }
            }
        }
    }
}

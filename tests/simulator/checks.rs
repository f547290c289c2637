//! The programs' callbacks, and the invariants. A message starts with the invariant that it breaks;
//! the details follow a second colon.

use rucx::error::Error;
use rucx::memory::Payload;
use rucx::worker::{ActiveMessage, Completion, EndpointId, Event};

use crate::fabric::Socket;
use crate::gpu;
use crate::model::{Op, POISON, What, content, index_of, is_all};
use crate::world::World;

impl World {
    pub fn take_events(&mut self, node: usize) {
        while let Some(event) = self.nodes[node]
            .worker
            .as_mut()
            .and_then(|worker| worker.next_event())
        {
            match event {
                Event::Done(token, completion) => self.complete(index_of(token), completion),
                Event::Message(message) => self.on_message(node, message),
                Event::Failed(id, error) => self.on_failed(node, id, error),
                Event::Pack {
                    token,
                    offer,
                    offset,
                    length,
                } => {
                    let index = index_of(token);
                    assert!(
                        self.ops[index].result.is_none(),
                        "I4: a completed send is packed: op {index}"
                    );
                    let shortened = self.fabric.borrow_mut().shorten(length);
                    let length = if self.ops[index].cancelled {
                        length
                    } else {
                        shortened
                    };
                    trace!("node {node} packs {length} bytes of op {index} from {offset}");
                    let data =
                        Payload::copy_of(self.ops[index].buffer.bytes()[offset..][..length].into());
                    self.worker(node).supply(offer, data);
                }
                Event::Unpack {
                    token,
                    offset,
                    data,
                } => {
                    let op = &mut self.ops[index_of(token)];
                    assert!(op.result.is_none(), "I4: a completed receive is unpacked");
                    assert!(op.unpacked == Some(offset), "data: pieces are out of order");
                    op.unpacked =
                        Some(offset + op.buffer.lend().skip(offset).copy_from(data.src()));
                    assert!(
                        op.unpacked == Some(offset + data.src().len()),
                        "data: a piece is past the capacity"
                    );
                    self.worker(node).recycle(data);
                }
                Event::Request(_, request) => {
                    // A token is its key, with a mark in the top byte of the index.
                    let name = Some(slotmap::Key::data(&request).as_ffi() | 0xff << 24);
                    let is_its = |socket: &Socket| socket.host == node && socket.token == name;
                    let socket = self
                        .fabric
                        .borrow()
                        .sockets
                        .iter()
                        .position(is_its)
                        .unwrap();
                    let client = self
                        .sides
                        .iter()
                        .position(|side| side.socket == Some(socket ^ 1));
                    self.nodes[node]
                        .requests
                        .push((request, client.unwrap() ^ 1));
                    if !self.one_in(3) {
                        self.answer(node);
                    }
                }
            }
            if self.nodes[node].is_leaving {
                self.die(node);
            }
        }
    }

    fn on_failed(&mut self, node: usize, id: EndpointId, error: Error) {
        let index = self
            .sides
            .iter()
            .position(|side| side.node == node && side.id == Some(id));
        let index = index.expect("I4: an endpoint that the program never made has failed");
        trace!("node {node}: side {index} fails with {error:?}");
        assert!(
            self.may_fail(index),
            "I8: an endpoint fails though its peer can be reached: side {index}, {error:?}"
        );
        let side = &mut self.sides[index];
        // An endpoint whose data a GPU has failed to copy ends as by a forced close.
        side.aborted |= error == Error::Io && crate::gpu::has_failed();
        assert!(
            !std::mem::replace(&mut side.failed, true),
            "I4: an endpoint fails twice: side {index}"
        );
        if self.plan.closes_in_callback && !side.closed {
            self.close(index);
        }
    }

    pub fn on_message(&mut self, node: usize, message: ActiveMessage) {
        let bytes = message.bytes.src().to_vec();
        let (data, header) = bytes
            .split_last_chunk()
            .expect("data: an active message has no header");
        let index = usize::from_le_bytes(*header);
        assert!(
            index < self.ops.len() && (message.id, message.header_len) == (7, 8),
            "data: a header is damaged"
        );
        trace!("node {node} handles op {index}");
        self.note_match(index, index);
        let op = &mut self.ops[index];
        let side = op.side ^ 1;
        if let Some((offer, len)) = message.offered {
            assert!(
                len == op.len,
                "data: an offer has the wrong length: op {index}"
            );
            self.nodes[node].offers.push((offer, index));
            if self.random.bool() {
                self.receive_offer(node);
            }
        } else {
            assert!(
                data == content(index, op.len),
                "data: an active message is damaged: op {index}"
            );
            op.arrived = true;
        }
        if let Some(id) = message.reply {
            self.send(What::Reply, side, id);
        }
    }

    /// Whether a side's messages arrive in order and with no gap. One that reports no errors may
    /// dial again after its peer has dropped a connection, with whatever was on it.
    fn is_reliable(&self, side: usize) -> bool {
        self.sides[side].reports_errors || !self.may_fail(side)
    }

    /// A message has met its receive. Of two on one side, the earlier meets the earlier.
    fn note_match(&mut self, message: usize, receive: usize) {
        let Op {
            what,
            side,
            matched,
            withdrawn,
            ..
        } = self.ops[message];
        assert!(
            matched.is_none(),
            "data: a message arrives twice: op {message}"
        );
        assert!(
            !withdrawn,
            "data: a cancelled message arrives: op {message}"
        );
        for (index, op) in self
            .ops
            .iter()
            .enumerate()
            .filter(|(_, op)| op.side == side)
        {
            let in_order = match (what, op.what, op.matched) {
                (What::Am, What::Am, Some(_)) => index < message,
                (What::Tag | What::SyncTag, What::Tag | What::SyncTag, Some(other)) => {
                    (index < message) == (other < receive)
                }
                _ => true,
            };
            assert!(
                in_order || !self.is_reliable(side),
                "data: messages are out of order: ops {index} and {message}"
            );
        }
        self.check_fence(message);
        self.ops[message].matched = Some(receive);
    }

    pub fn complete(&mut self, index: usize, completion: Completion) {
        let op = &mut self.ops[index];
        let (what, side, result) = (op.what, op.side, completion.result);
        trace!(
            "node {}: op {index}, {what:?}, ends with {result:?}",
            op.node
        );
        assert!(
            op.result.replace(result).is_none(),
            "I4: an operation completes twice: op {index}"
        );
        // Closing an endpoint cancels offers and synchronous sends, which the peer may have seen.
        let waits = op.may_wait || what == What::SyncTag;
        // The peer's close drains this side too, which ends its synchronous sends the same way.
        let is_drained = what == What::SyncTag && self.sides[side ^ 1].closed;
        let is_cut_short =
            self.sides[side].aborted || waits && self.sides[side].closed || is_drained;
        let can_be_withdrawn = what.is_message() && !is_cut_short;
        op.withdrawn |= can_be_withdrawn && op.cancelled && result == Err(Error::Canceled);
        if let Err(error) = result {
            trace!("  its excuse is {:?}", self.excuse(side));
            assert!(
                self.is_excused(index, error),
                "I8: {what:?} fails though its peer can be reached: op {index}, {error:?}"
            );
        }
        match what {
            What::Receive if completion.tag != 0 => {
                let message = completion.tag as u32 as usize - 1;
                assert!(
                    self.ops[message].side == side ^ 1,
                    "data: a receive matches another tag: op {index}"
                );
                self.note_match(message, index);
                self.check_received(index, message, completion);
            }
            What::ReceiveOffer(message) => self.check_received(index, message, completion),
            What::ReceiveStream if result == Err(Error::NoMemory) && gpu::has_failed() => {
                self.sides[side].read += completion.length;
            }
            What::ReceiveStream => {
                let bytes = self.ops[index].buffer.bytes()[..completion.length].to_vec();
                self.check_stream(side, &bytes);
            }
            What::SyncTag if result.is_ok() && !self.ops[index].cancelled => {
                let is_receive = |op: &Op| op.what == What::Receive && op.side == side ^ 1;
                assert!(
                    self.ops.iter().any(is_receive),
                    "data: a synchronous send ends unmatched: op {index}"
                );
            }
            What::Get | What::Atomic if result.is_ok() => self.check_fetched(index),
            What::Flush | What::FlushWorker | What::Close => self.check_covered(index),
            _ => {}
        }
        self.ops[index].buffer.poison();
    }

    fn is_excused(&self, index: usize, error: Error) -> bool {
        let op = &self.ops[index];
        let is_ours = |side: &usize| self.sides[*side].node == op.node;
        match (op.what, error) {
            (_, Error::Canceled) if op.cancelled => true,
            (What::SyncTag | What::ReceiveStream, Error::Canceled)
                if self.sides[op.side].closed =>
            {
                true
            }
            // Closing gives up a connection that nothing but a flush waits for.
            (What::Flush, Error::Canceled)
                if self.sides[op.side].closed && !self.has_posted(op.side) =>
            {
                true
            }
            (_, Error::NoResource) => op.withdrawn,
            (What::Receive | What::ReceiveOffer(_), Error::Truncated) => true,
            (What::ForceClose, _) => false,
            // Its endpoint is only lent, and may be closed as soon as the peer's is.
            (What::Reply, _) if self.sides[op.side].closed || self.sides[op.side ^ 1].closed => {
                true
            }
            (What::ReceiveOffer(message), _)
                if self.ops[message].result.is_some_and(|it| it.is_err()) =>
            {
                true
            }
            (What::Atomic | What::Flush | What::Close, _) if self.may_lose_atomics(op.side) => true,
            (What::FlushWorker, _) => (0..self.sides.len())
                .filter(is_ours)
                .any(|side| self.may_fail(side) || self.may_lose_atomics(side)),
            _ => self.may_fail(op.side),
        }
    }

    fn check_received(&mut self, index: usize, message: usize, completion: Completion) {
        let (op, len) = (&self.ops[index], self.ops[message].len);
        match completion.result {
            Ok(()) => {
                assert!(
                    completion.length == len && len <= op.len,
                    "data: a message has the wrong length: op {message}"
                );
                assert!(
                    &op.buffer.bytes()[..len] == content(message, len),
                    "data: a message is damaged: op {message}"
                );
                assert!(
                    is_all(&op.buffer.bytes()[len..], 0),
                    "data: a receive writes past its message: op {index}"
                );
            }
            Err(Error::Truncated) => assert!(
                len > op.len,
                "data: a message that fits is cut: op {message}"
            ),
            // It came, and its receive says that its GPU did not take it.
            Err(Error::NoMemory) if gpu::has_failed() => {}
            Err(_) => return,
        }
        self.ops[message].arrived = true;
    }

    /// The sends that make up a side's stream.
    pub fn stream_of(&self, side: usize) -> impl Iterator<Item = (usize, &Op)> {
        let is_part = move |(_, op): &(usize, &Op)| {
            op.what == What::Stream && op.side == side && !op.withdrawn
        };
        self.ops.iter().enumerate().filter(is_part)
    }

    /// A side has read these bytes.
    pub fn check_stream(&mut self, side: usize, mut bytes: &[u8]) {
        let mut skip = self.sides[side].read;
        self.sides[side].read += bytes.len();
        if !self.is_reliable(side ^ 1) {
            return;
        }
        for (index, op) in self.stream_of(side ^ 1) {
            let expected = &content(index, op.len)[skip.min(op.len)..];
            skip = skip.saturating_sub(op.len);
            let count = expected.len().min(bytes.len());
            if count > 0 {
                self.check_fence(index);
            }
            assert!(
                bytes[..count] == expected[..count],
                "data: the stream is damaged: op {index}"
            );
            bytes = &bytes[count..];
        }
        assert!(
            bytes.is_empty(),
            "data: the stream has more than was sent: side {side}"
        );
    }

    /// What an access's place holds now.
    fn target(&self, op: &Op) -> &[u8] {
        let (_, buffer, _) = self.nodes[self.sides[op.side ^ 1].node]
            .region
            .as_ref()
            .unwrap();
        &buffer.bytes()[op.place.clone()]
    }

    /// Whether a put or an atomic has had all its effect.
    pub fn is_visible(&self, index: usize) -> bool {
        let op = &self.ops[index];
        match op.what {
            What::Put => self.target(op) == content(index, op.len),
            _ => self.target(op) == 1u64.to_ne_bytes(),
        }
    }

    /// Whether a put or an atomic must take effect, as far as its program can know.
    pub fn is_due(&self, op: &Op) -> bool {
        let may_vanish = op.what == What::Atomic && self.may_lose_atomics(op.side);
        op.what != What::Get
            && op.result.is_none_or(|result| result.is_ok())
            && !may_vanish
            && !self.may_fail(op.side)
    }

    fn check_fetched(&self, index: usize) {
        let (op, fetched) = (&self.ops[index], self.ops[index].buffer.bytes());
        match op.follows {
            Some(put) if self.is_due(&self.ops[put]) => {
                assert!(
                    fetched == content(put, op.len),
                    "I9: a get passes a fence: op {index}"
                );
            }
            Some(_) => {}
            None => assert!(
                is_all(fetched, 0),
                "data: a get or an atomic fetches the wrong value: op {index}"
            ),
        }
    }

    /// After every step: no access does more than it should, or passes a fence.
    pub fn check_accesses(&mut self) {
        for position in 0..self.accesses.len() {
            let index = self.accesses[position];
            let op = &self.ops[index];
            if op.what != What::Get && !op.arrived && !is_all(self.target(op), 0) {
                self.check_fence(index);
                self.ops[index].arrived = true;
            }
        }
    }

    /// An operation has reached its target, so the accesses before its fence have had their effect.
    fn check_fence(&self, index: usize) {
        let op = &self.ops[index];
        for &earlier in &self.accesses {
            let other = &self.ops[earlier];
            let is_fenced = other.side == op.side && other.epoch < op.epoch && self.is_due(other);
            assert!(
                !is_fenced || op.what == What::Reply || self.is_visible(earlier),
                "I9: {:?} passes a fence: ops {earlier} and {index}",
                op.what
            );
        }
    }

    /// A flush or a graceful close has ended. Success speaks for all that was posted before it.
    fn check_covered(&mut self, index: usize) {
        let Op {
            what,
            node,
            side,
            result,
            ..
        } = self.ops[index];
        let invariant = if what == What::Close { "I5" } else { "I1" };
        for earlier in 0..index {
            let op = &self.ops[earlier];
            let is_covered = match what {
                What::FlushWorker => {
                    op.node == node && (result != Some(Ok(())) || !self.may_fail(op.side))
                }
                _ => op.side == side,
            };
            if !is_covered || !(op.what.is_message() || op.what.is_access()) {
                continue;
            }
            if result != Some(Ok(())) {
                self.ops[earlier].doubted |= result != Some(Err(Error::Canceled));
                continue;
            }
            let may_wait = op.may_wait && what != What::Close;
            assert!(
                op.result.is_some() || may_wait,
                "{invariant}: {what:?} ends before what it covers: ops {earlier} and {index}"
            );
            // Only one of several flushes reports an atomic's loss.
            let is_excused = op.doubted
                || op.what == What::Atomic
                    && self.may_lose_atomics(op.side)
                    && self.has_other_flush(index);
            if matches!(op.what, What::Put | What::Atomic)
                && op.result == Some(Ok(()))
                && !is_excused
            {
                assert!(
                    self.is_visible(earlier),
                    "{invariant}: {what:?} succeeds before an access is visible: ops {earlier} and {index}"
                );
            }
            self.ops[earlier].promised |= what == What::Close;
        }
        if what == What::Close
            && result == Some(Ok(()))
            && self.plan.exits_after_close
            && !self.is_ending
        {
            self.nodes[node].is_leaving = true;
        }
    }

    fn has_other_flush(&self, index: usize) -> bool {
        let is_flush = |op: &Op| {
            matches!(op.what, What::Flush | What::FlushWorker) && op.node == self.ops[index].node
        };
        self.ops
            .iter()
            .enumerate()
            .any(|(other, op)| other != index && is_flush(op))
    }

    /// At rest, every living program's operations of which `is_due` is true have completed.
    pub fn check_complete(&self, is_due: impl Fn(&Op) -> bool) {
        for (index, op) in self.ops.iter().enumerate() {
            let is_over = op.result.is_some() || self.life(op.node).is_over();
            assert!(
                is_over || !is_due(op),
                "I4: {:?} never completes: op {index}",
                op.what
            );
        }
    }

    /// At rest, with every receive posted.
    pub fn check_delivery(&self) {
        for (index, op) in self.ops.iter().enumerate() {
            let (own, peer) = (&self.sides[op.side], &self.sides[op.side ^ 1]);
            // A program that handles no errors takes any end of a connection for its peer's exit, and
            // closing an endpoint that has failed is a forced close.
            let is_strict = own.reports_errors && !peer.closed;
            let is_promised =
                op.promised && !peer.aborted && (is_strict || self.wound(op.side).is_none());
            let is_sent = op.result == Some(Ok(()))
                || op.what == What::SyncTag
                    && !op.cancelled
                    && op.result == Some(Err(Error::Canceled));
            if !is_sent || self.life(peer.node).is_over() || self.may_fail(op.side) && !is_promised
            {
                continue;
            }
            let has_arrived = match op.what {
                What::Tag | What::SyncTag | What::Am => op.arrived,
                What::Stream => {
                    let end: usize = self
                        .stream_of(op.side)
                        .take_while(|it| it.0 <= index)
                        .map(|it| it.1.len)
                        .sum();
                    peer.closed || peer.read >= end
                }
                What::Put | What::Atomic => !self.is_due(op) || self.is_visible(index),
                _ => true,
            };
            let invariant = if op.promised { "I5" } else { "data" };
            assert!(
                has_arrived,
                "{invariant}: {:?} is lost: op {index}",
                op.what
            );
        }
        for (index, side) in self.sides.iter().enumerate() {
            let is_used = self
                .ops
                .iter()
                .any(|op| op.side == index && op.what.is_message() && !op.withdrawn);
            let is_orphan =
                self.life(self.sides[index ^ 1].node).is_over() && !self.life(side.node).is_over();
            let must_know =
                (side.reports_errors && is_used || side.watches) && is_orphan && !side.closed;
            assert!(
                side.failed || !must_know,
                "I10: a peer's death goes unnoticed: side {index}"
            );
        }
    }

    /// At the end. Memory is written once or not at all, so any excess is still there to see.
    pub fn check_buffers(&self) {
        for (index, op) in self.ops.iter().enumerate() {
            assert!(
                is_all(op.buffer.bytes(), POISON),
                "I4: a buffer is written after its completion: op {index}"
            );
            match op.what {
                What::Atomic => {
                    let is_sound = self.is_visible(index) || is_all(self.target(op), 0);
                    assert!(is_sound, "data: an atomic is applied twice: op {index}");
                }
                What::Put => assert!(
                    !self.target(op).contains(&POISON),
                    "I4: a put is read after its completion: op {index}"
                ),
                _ => {}
            }
        }
    }
}

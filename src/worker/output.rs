//! Attending to channels and peers: starting what is queued, and writing it.

use std::time::Duration;

use super::Worker;
use super::agenda::Timer;
use super::path::PeerPath;
use crate::endpoint::{FastPath, PeerId, RecvId, SendId, State};
use crate::error::Error;
use crate::peer::{self, Lane, Turn};
use crate::proto::credit::Grant;
use crate::proto::recv::Action;
use crate::proto::send::{Polled, Wait};
use crate::sys::span::Src;
use crate::transport::{Conn, Network};

/// The least wait before a request for credit is looked at again.
const GRANT_DELAY: Duration = Duration::from_micros(200);

impl<N: Network> Worker<N> {
    /// Carries out all that has been asked for, and says whether any frame moved. Every method that
    /// can change a channel or a peer ends with this.
    #[inline(always)]
    pub(super) fn settle(&mut self) -> bool {
        self.is_unsettled() && self.settle_all()
    }

    #[inline(always)]
    pub(super) fn is_unsettled(&self) -> bool {
        !(self.agenda.channels.is_empty()
            && self.agenda.peers.is_empty()
            && self.effects.actions.is_empty())
            || self.effects.backlog.has_due()
            || self.awaits_device()
    }

    #[inline(never)]
    fn settle_all(&mut self) -> bool {
        self.sleep.rouse();
        let mut moved = false;
        loop {
            if !self.effects.actions.is_empty() {
                self.take_actions();
            } else if let Some(id) = self.effects.backlog.poll_due() {
                self.grant_credit(id, false);
            } else if let Some(id) = self.agenda.channels.pop() {
                self.transmit(id, false)
                    .inspect(|&peer| self.agenda.peers.push(peer));
                self.report(id);
            } else if let Some(id) = self.agenda.peers.pop() {
                moved |= self.pump(id);
            } else if self.awaits_device() && self.attend_to_device() {
                moved = true;
            } else {
                self.report_device();
                return moved;
            }
        }
    }

    fn take_actions(&mut self) {
        let mut index = 0;
        while let Some(&action) = self.effects.actions.get(index) {
            index += 1;
            match action {
                Action::Pull(id) => self.start_pull(id),
                Action::Answer(id, header) => {
                    if let Some(channel) = self.receiver.channels.get(id) {
                        let (header, lane) = (
                            header.with_channel(channel.number),
                            &mut self.peers[channel.peer].main,
                        );
                        if !lane.try_push(header, Src::EMPTY) {
                            lane.push(header.into());
                            self.agenda.peers.push(channel.peer);
                        }
                    }
                }
            }
        }
        self.effects.actions.clear();
    }

    /// Answers a peer's request for credit, or sets the time to.
    pub(super) fn grant_credit(&mut self, id: PeerId, may_be_waiting: bool) {
        match self
            .effects
            .backlog
            .poll_grant(id, self.net.now(), may_be_waiting)
        {
            Grant::Send(header) => {
                self.peers[id].main.push(header.into());
                self.agenda.peers.push(id);
            }
            Grant::Later(delay) => self.set_timer(Timer::Grant(id), delay.max(GRANT_DELAY)),
            Grant::Nothing => {}
        }
    }

    /// Lets a channel start what it can. Out of its turn, it gets no room while others wait for some.
    /// Returns its peer if that now has more to do.
    #[inline]
    pub(super) fn transmit(&mut self, id: SendId, is_its_turn: bool) -> Option<PeerId> {
        let channel = self.sender.get_mut(id)?;
        if channel.finish_abort(&mut self.effects.events) {
            self.sender.remove(id);
            return None;
        }
        let (peer_id, number) = channel.route()?;
        let peer = self.peers.get_mut(peer_id)?;
        let mut path = PeerPath::new(
            peer,
            &self.net,
            &self.limits,
            &self.stats,
            &mut self.device,
            is_its_turn,
        );
        let polled = channel.poll_transmit(&mut path, &mut self.effects.events);
        let wishes = path.finish();
        let mut has_news = wishes.has_pushed || wishes.wants_atomics || peer.credit.should_ask();
        let is_stalled = matches!(
            polled,
            Polled::Waiting([Some(Wait::Answer | Wait::Delivery(_)), _])
        );
        has_news |= peer
            .scheduler
            .set_stalled(id, is_stalled && channel.queued() > 0);
        if let Polled::Waiting(waits) = polled {
            for wait in waits.into_iter().flatten() {
                has_news |= peer.scheduler.add(Turn::Send(id), wait);
            }
        }
        if let Some(endpoint) = self.endpoints.get_mut(channel.endpoint())
            && endpoint.channel() == Some(id)
        {
            let is_clear =
                endpoint.state == State::Open(id) && channel.is_clear() && channel.is_used();
            let lane = &peer.main;
            match (lane.kind().filter(|_| is_clear), &mut endpoint.fast) {
                (None, fast) => *fast = None,
                (Some(transport), fast) => {
                    let fast = fast.get_or_insert_with(|| FastPath {
                        gate: lane.gate().clone(),
                        rings: lane.conn().and_then(Conn::rings).cloned(),
                        peer: peer_id,
                        number,
                        transport,
                        is_flushed: false,
                    });
                    fast.is_flushed = transport.capabilities().is_memory && channel.is_flushed();
                }
            }
        }
        if wishes.wants_rails {
            self.ask_for_rails(peer_id);
        }
        if wishes.has_used_gpu {
            self.follow_up_gpu_direct(peer_id);
        }
        if wishes.wants_atomics {
            self.dial_for_atomics(peer_id);
        }
        match polled {
            Polled::Closed => self.finish_close(id),
            Polled::Waiting(waits) if waits.contains(&Some(Wait::Fault)) => {
                self.abort_channel(id, Error::Io, true)
            }
            _ => {}
        }
        has_news.then_some(peer_id)
    }

    /// Queues as many of a channel's replies as there is room for.
    fn send_replies(&mut self, id: RecvId) {
        let Some(channel) = self.receiver.channels.get_mut(id) else {
            return;
        };
        let peer = &mut self.peers[channel.peer];
        while peer.main.has_room()
            && let Some(frame) = channel.poll_reply(self.limits.sizes.piece)
        {
            peer.main.push(frame);
        }
        if channel.has_replies() {
            peer.scheduler.add(Turn::Recv(id), Wait::Room);
        }
    }

    /// Gives the waiting channels their turns and writes the lanes, until they are empty or full.
    pub(super) fn pump(&mut self, id: PeerId) -> bool {
        let mut moved = false;
        while self.peers.get(id).is_some_and(|peer| !peer.has_failed()) {
            for _ in 0..self.peers[id].scheduler.ready() {
                let peer = &mut self.peers[id];
                let has_room = peer.main.has_room() || peer.rails.iter().any(Lane::has_room);
                match has_room.then(|| peer.scheduler.poll_ready()).flatten() {
                    Some(Turn::Send(channel)) => {
                        self.transmit(channel, true);
                        self.report(channel);
                    }
                    Some(Turn::Recv(channel)) => self.send_replies(channel),
                    None => break,
                }
            }
            let has_written = self.write_lanes(id);
            moved |= has_written;
            let peer = &mut self.peers[id];
            if !(has_written && peer.scheduler.ready() > 0 || peer.leave_if_idle()) {
                self.review(id);
                break;
            }
        }
        moved
    }

    /// Writes every lane, and hands out its receipts. Says whether any frame was taken or finished.
    #[inline]
    fn write_lanes(&mut self, id: PeerId) -> bool {
        let (peer, mut moved) = (&mut self.peers[id], false);
        peer.request_credit();
        let has_marks = peer.scheduler.awaits_delivery();
        for lane in peer.lanes_mut() {
            moved |= lane.write();
            let mut has_polled = false;
            loop {
                while let Some(receipt) = lane.poll_receipt(&mut self.effects.pool) {
                    if let Some(channel) = self.sender.get_mut(receipt.channel) {
                        channel.handle_receipt(receipt.part, &mut self.effects.events);
                        self.agenda.channels.push(receipt.channel);
                    }
                    moved = true;
                }
                let is_wanted = lane.awaits_kernel()
                    || has_marks && lane.number() == peer::MAIN
                    || lane.outbox.is_worth_trimming()
                        && lane.capabilities().is_some_and(|it| it.is_socket);
                if !is_wanted || std::mem::replace(&mut has_polled, true) {
                    break;
                }
                lane.poll_delivery();
            }
        }
        while let Some(Turn::Send(channel)) =
            peer.scheduler.poll_delivered(peer.main.outbox.delivered())
        {
            self.agenda.channels.push(channel);
            moved = true;
        }
        moved
    }

    /// Arranges for all that a peer still waits for, or removes it if it is over.
    #[inline]
    fn review(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        let is_over = peer.state() == peer::State::Left || peer.main.is_fresh();
        if is_over && peer.is_idle() {
            return self.remove_peer(id, Error::ConnectionReset, false);
        }
        peer.review_fast_path();
        match peer.has_unsent() {
            true => self.agenda.unsent.push(id),
            false => self.agenda.unsent.remove(id),
        }
        let is_away = peer.lanes().any(Lane::is_away);
        let awaits_mark = peer.scheduler.awaits_delivery() && peer.main.conn().is_some();
        if awaits_mark || peer.lanes().any(Lane::awaits_kernel) {
            self.agenda.polled.push(id);
            if !self.agenda.has_timer(Timer::Lanes(id)) {
                let nap = peer.main.next_nap();
                self.set_timer(Timer::Lanes(id), nap);
            }
        }
        if is_away {
            self.try_return(id);
        }
    }
}

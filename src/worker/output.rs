//! Attending to channels: starting what is held, writing what is queued, and closing.

use std::time::Duration;

use super::Worker;
use crate::endpoint::{ChannelId, LinkId};
use crate::error::Error;
use crate::proto::{Parts, Phase};
use crate::transport::{Kind, Network};

/// The longest between looks at whether a closing link's last bytes have been delivered.
const DELIVERY_NAP: Duration = Duration::from_millis(50);
/// How many ended links are remembered.
const TOMBSTONES: usize = 1024;

impl<N: Network> Worker<N> {
    /// Carries out all that the protocols have asked for, and says whether any bytes were written.
    /// Every method that can change a channel ends with this.
    #[inline(always)]
    pub(super) fn settle(&mut self) -> bool {
        !(self.proto.touched.is_empty() && self.proto.orphans.is_empty()) && self.settle_all()
    }

    #[inline(never)]
    fn settle_all(&mut self) -> bool {
        if self.armed {
            self.rouse();
        }
        let mut wrote = false;
        loop {
            if let Some((link, error)) = self.proto.orphans.pop() {
                self.remove_link(link, error);
            } else if let Some(id) = self.proto.touched.pop() {
                wrote |= self.attend(id);
            } else {
                return wrote;
            }
        }
    }

    fn attend(&mut self, id: ChannelId) -> bool {
        let Some(channel) = self.proto.channels.get(id) else {
            return false;
        };
        if let Some(endpoint) = self.proto.endpoints.get_mut(channel.endpoint) {
            endpoint.express = None;
        }
        if !channel.pulls.is_empty() {
            self.start_pulls(id);
        }
        self.start_held(id);
        if self.proto.channels[id].must_push_offers() {
            self.revoke(id);
        }
        self.proto.advance_drain(id);
        self.proto.channels[id].is_touched = false;
        let mut wrote = false;
        for lane in 0..=self.proto.channels[id].rails.len() {
            wrote |= self.write(id, lane);
        }
        if let Phase::Sealed(_) = self.proto.channels[id].phase {
            let (main, mut waits) = (self.proto.channels[id].main.link, false);
            self.proto.advance_seal(id, || {
                waits = !self.wires[main].link.delivered();
                !waits
            });
            if waits {
                self.nap(main, DELIVERY_NAP);
            }
        }
        self.report(id);
        self.retire_if_done(id);
        wrote
    }

    /// Ends a channel that neither side uses any more. Our last frame tells the peer that this is no
    /// fault, so it must get there; only a kernel goes on sending for a dropped connection.
    fn retire_if_done(&mut self, id: ChannelId) {
        let channel = &self.proto.channels[id];
        if !channel.is_done() {
            return;
        }
        let (main, link) = (channel.main.link, &mut self.wires[channel.main.link].link);
        if (channel.kind == Kind::Verbs || link.is_resumable()) && !link.delivered() {
            return self.nap(main, DELIVERY_NAP);
        }
        self.proto.end_channel(id, Error::ConnectionReset, false);
    }

    /// Writes one lane's outbox until it is empty or the link is full.
    fn write(&mut self, id: ChannelId, index: usize) -> bool {
        let mut wrote = false;
        // A frame that has a ring's record to itself can be read the express way.
        let frames = if self.proto.channels[id].kind == Kind::Shm {
            1
        } else {
            usize::MAX
        };
        while let Some(lane) = self.proto.channels[id].lane_mut(index) {
            let (link_id, link) = (lane.link, &mut self.wires[lane.link].link);
            if lane.outbox.is_empty() && !link.has_backlog() {
                break;
            }
            let mut parts = Parts::new();
            let gathered = lane.outbox.gather(&mut parts, frames);
            let count = if gathered.is_ok() {
                link.write(&parts)
            } else {
                0
            };
            drop(parts);
            let (flowing, queued) = (link.is_flowing(), lane.outbox.len());
            self.proto.wrote(id, index, count, flowing);
            wrote |= count > 0;
            match gathered {
                Err(error) => {
                    self.end_link(link_id, error);
                    break;
                }
                Ok(0)
                    if self.proto.channels[id]
                        .lane_mut(index)
                        .is_some_and(|it| it.outbox.len() < queued) => {}
                Ok(total) if total > 0 && count == total => {}
                Ok(_) => break,
            }
        }
        wrote
    }

    /// Drops a link and its connection.
    pub(super) fn remove_link(&mut self, id: LinkId, error: Error) {
        self.disconnect(id, error);
        let Some(wire) = self.wires.remove(id) else {
            return;
        };
        let name = (wire.link.id, wire.link.purpose.is_some());
        if self.by_id.get(&name) == Some(&id) {
            self.by_id.remove(&name);
            if wire.link.is_resumable() && wire.link.purpose.is_none() {
                self.tombstones.truncate(TOMBSTONES - 1);
                self.tombstones.push_front(wire.link.id);
            }
        }
        wire.nudge.inspect(|&nudge| self.remove_link(nudge, error));
    }
}

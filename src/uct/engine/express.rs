//! Short messages over shared memory, with every check done beforehand. When one of these declines,
//! nothing has happened.

use super::{Engine, LaneId};
use crate::transport::Network;
use crate::transport::shm::Express;
use crate::uct::wire::Message;

impl<E: Clone, T> Engine<E, T> {
    /// An endpoint's rings, if a message may be written straight to them.
    pub fn open_rings(&mut self, id: LaneId) -> Option<Express> {
        let lane = self.lane(id).ok().filter(|it| it.has_room())?;
        lane.wire.conn.rings().cloned()
    }

    /// Stands in for a progress call that would find nothing, if this is one.
    #[inline(always)]
    pub fn skip_idle_turn(&mut self) -> bool {
        let follower = self.followed.as_ref().map(|it| &it.1);
        self.deferred.is_empty() && self.host.skip_idle_poll(follower, &mut self.turn)
    }

    /// How many messages `lend_message` may give in place of this progress call.
    #[inline(always)]
    pub fn express_quota(&mut self) -> u32 {
        let Some((_, follower)) = &mut self.followed else {
            return 0;
        };
        // A handler reads its message in place, and perhaps not all of it.
        follower.quota(self.turn, 0)
    }

    /// The followed lane's next record and its length, if it is one message. It stays in place until
    /// `pass_message`.
    #[inline(always)]
    pub fn lend_message(&mut self) -> Option<(Message, usize)> {
        let (id, follower) = self.followed.as_ref()?;
        let record = follower.rings.record(usize::MAX)?;
        let message = Message::in_record(record)?;
        self.lending = Some(*id);
        Some((message, record.len()))
    }

    #[inline(always)]
    pub fn pass_message(&mut self, record_len: usize) {
        self.lending = None;
        match &self.followed {
            Some((_, follower)) => follower.rings.consume(record_len),
            None => self.retired = None,
        }
    }

    /// `count` messages were lent, of a `quota`.
    #[inline(always)]
    pub fn end_express(&mut self, count: u32, quota: u32) {
        self.had_traffic = true;
        self.host.note_traffic();
        if let (Some((_, follower)), 2..) = (&mut self.followed, quota) {
            follower.end_batch(count);
        }
    }
}

//! Short messages over shared memory, with every check done beforehand. When one of these declines,
//! nothing has happened.

use super::{Engine, LinkId};
use crate::sys::span::Src;
use crate::transport::{Conn, Network};
use crate::uct::link::Message;
use crate::uct::wire::{HEAD, Head, MESSAGE};

impl<E: Clone, T> Engine<E, T> {
    /// Sends a frame of `head` and `data`, if they fit one cache line.
    #[inline(always)]
    pub fn send_short(&mut self, id: LinkId, head: [u8; 16], data: Src<'_>) -> bool {
        matches!(self.open_conn(id), Some(Conn::Shm(conn)) if conn.rings().try_write_short(head, data, || {}))
    }

    /// Stands in for a progress call that would find nothing, if this is one.
    #[inline(always)]
    pub fn skip_idle_turn(&mut self) -> bool {
        let follower = self.favourite.as_ref().map(|it| &it.1);
        self.deferred.is_empty() && self.host.skip_idle_poll(follower, &mut self.turn)
    }

    /// How many messages `lend_message` may give in place of this progress call.
    #[inline(always)]
    pub fn express_quota(&mut self) -> u32 {
        let Some((_, follower)) = &mut self.favourite else {
            return 0;
        };
        // A handler reads its message in place, and perhaps not all of it.
        follower.quota(self.turn, 0)
    }

    /// The favourite link's next record, if it is one message. It stays in place until `pass_message`.
    #[inline(always)]
    pub fn lend_message(&mut self) -> Option<Message> {
        let (id, follower) = self.favourite.as_ref()?;
        let record = follower.rings.record(usize::MAX)?;
        let (head, data) = (Head::parse(record.first()?), record.skip(HEAD));
        if head.kind != MESSAGE || head.len != data.len() {
            return None;
        }
        self.lending = Some(*id);
        Some(Message {
            id: head.number,
            data: data.as_ptr(),
            len: head.len,
        })
    }

    #[inline(always)]
    pub fn pass_message(&mut self, message: Message) {
        self.lending = None;
        match &self.favourite {
            Some((_, follower)) => follower.rings.consume(HEAD + message.len),
            None => self.retired = None,
        }
    }

    /// `count` messages were lent, of a `quota`.
    #[inline(always)]
    pub fn end_express(&mut self, count: u32, quota: u32) {
        self.stirred = true;
        self.host.note_traffic();
        if let (Some((_, follower)), 2..) = (&mut self.favourite, quota) {
            follower.end_batch(count);
        }
    }
}

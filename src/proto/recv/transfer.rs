//! Incoming messages that are not whole yet: eager ones in mid-flight, and offers.
//!
//! Bytes go straight to the receive's buffer if there is one. Otherwise they are staged on the heap,
//! as are those that a closing sender pushes while a pull may still write to that buffer.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use slotmap::{Key, SlotMap};

use super::{Action, Effects, Place, Via};
use crate::endpoint::{EndpointId, RecvId};
use crate::error::{Error, Result};
use crate::memory::device::DeviceBuffer;
use crate::proto::wire::{self, AmWord, Kind};
use crate::proto::{ActiveMessage, Completion, Event, Piece, Token};
use crate::sys::heap::Buf;
use crate::sys::span::{Dst, Src};
use crate::transport::frame::Header;

/// The most in one `Event::Unpack` of a message that is streaming in.
const UNPACKED_PIECE: usize = 32 << 10;

slotmap::new_key_type! {
    pub struct TransferId;
}

/// Where a received message goes.
#[derive(Clone, Copy, Debug)]
pub enum Sink {
    Buffer(Dst<'static>),
    /// These buffers in turn, which hold this many bytes.
    Scatter(&'static [Dst<'static>], usize),
    /// Up to this many bytes, in order, through `Event::Unpack`.
    Pieces(usize),
    Device(&'static DeviceBuffer),
}

#[derive(Clone, Copy, Debug)]
pub struct Receive {
    pub token: Token,
    pub sink: Sink,
}

impl Sink {
    #[inline]
    pub fn capacity(self) -> usize {
        match self {
            Self::Buffer(buffer) => buffer.len(),
            Self::Scatter(_, capacity) | Self::Pieces(capacity) => capacity,
            Self::Device(buffer) => buffer.len(),
        }
    }

    /// Whether its completion must be an event, and so come after its data is in place.
    pub(super) fn is_filled_later(self) -> bool {
        matches!(self, Self::Pieces(_) | Self::Device(_))
    }

    #[inline]
    pub fn completion(self, tag: u64, length: usize) -> Completion {
        let fits = length <= self.capacity();
        Completion {
            result: if fits { Ok(()) } else { Err(Error::Truncated) },
            tag,
            length,
        }
    }
}

impl Receive {
    /// Copies as much of a message's start as fits. False for a sink that only takes events.
    #[inline(always)]
    pub fn fill(self, data: Src<'_>, effects: &mut Effects) -> bool {
        match self.sink {
            Sink::Buffer(buffer) => _ = buffer.copy_from(data),
            Sink::Scatter(parts, _) => {
                _ = parts
                    .iter()
                    .fold(data, |rest, part| rest.skip(part.copy_from(rest)))
            }
            Sink::Pieces(_) => return false,
            Sink::Device(buffer) => effects.landings.write(buffer, 0, data, self.token),
        }
        true
    }

    /// Gives it a whole message. Its completion must follow any event that this queues.
    #[inline]
    pub(super) fn deliver(self, tag: u64, mut data: Buf, effects: &mut Effects) -> Completion {
        let completion = self.sink.completion(tag, data.len());
        if self.fill(data.src(), effects) {
            effects.pool.put(data);
        } else {
            data.truncate(self.sink.capacity());
            let (token, offset, data) = (self.token, 0, Piece::Copied(data));
            effects.events.push(Event::Unpack {
                token,
                offset,
                data,
            });
        }
        completion
    }
}

/// What the first frame of a message says of it.
pub struct Announced {
    pub via: Via,
    /// The sender's number for it. Zero is the one that comes unasked.
    pub offer: u64,
    pub tag: u64,
    pub length: usize,
    pub exposures: Option<Exposures>,
}

/// How a sender lets a message be pulled.
pub enum Exposures {
    /// Through its connections.
    Host(Buf),
    /// By mapping its device memory.
    Device(Buf),
}

/// Who takes a message.
enum Taker {
    Nobody,
    Receive(Receive),
    /// An active message's handler, once it is whole, with this way back.
    Handler(Option<EndpointId>),
}

enum Pull {
    None,
    /// The sender lets it be pulled in this way.
    Exposed(Exposures),
    /// So many pulls are under way, and whether all that have ended succeeded.
    Running(usize, bool),
}

struct Transfer {
    via: Via,
    offer: u64,
    tag: u64,
    length: usize,
    arrived: usize,
    taker: Taker,
    pull: Pull,
    staged: Option<Buf>,
    /// How much of that counts in the backlog.
    stored: usize,
    /// For `Sink::Pieces`: the piece being filled, and how far.
    piece: Option<(Buf, usize)>,
    /// For `Sink::Scatter`: the part being filled, and the offset at which it starts.
    cursor: (usize, usize),
    /// Those of its `Data` frames.
    flags: u8,
    /// Its channel ended before all of it came.
    failure: Option<Error>,
}

impl Transfer {
    fn is_pulling(&self) -> bool {
        matches!(self.pull, Pull::Running(..))
    }

    /// Whether its pieces go straight to one buffer of the program's.
    fn is_direct(&self) -> bool {
        self.staged.is_none()
            && !self.is_pulling()
            && matches!(self.sink(), Some(Sink::Buffer(_) | Sink::Device(_)))
    }

    fn sink(&self) -> Option<Sink> {
        match self.taker {
            Taker::Receive(receive) => Some(receive.sink),
            _ => None,
        }
    }

    fn stage_if_needed(&mut self, effects: &mut Effects) -> Result {
        if self.staged.is_none() && (self.sink().is_none() || self.is_pulling()) {
            self.staged = Some(effects.pool.get(self.length).ok_or(Error::NoMemory)?);
        }
        Ok(())
    }

    fn release(&mut self, effects: &mut Effects) {
        let stored = std::mem::take(&mut self.stored);
        if stored > 0 {
            effects.backlog.release(self.via.peer, stored, stored);
        }
    }

    fn emit_rtr(&self, effects: &mut Effects) {
        let in_order = !self.is_direct();
        let header = Header::new(Kind::Rtr, [self.offer]);
        let flags = wire::IN_ORDER * u8::from(in_order);
        effects.answer(self.via.channel, header.with_flags(flags));
    }
}

#[derive(Default)]
pub struct Transfers {
    all: SlotMap<TransferId, Transfer>,
    /// Those that may get more data, by channel and offer.
    unfinished: BTreeMap<(RecvId, u64), TransferId>,
}

impl Transfers {
    pub fn add(&mut self, announced: Announced) -> Result<TransferId> {
        let Announced {
            via,
            offer,
            tag,
            length,
            exposures,
        } = announced;
        let place = self.unfinished.entry((via.channel, offer));
        if matches!(place, Entry::Occupied(_)) {
            return Err(Error::Io);
        }
        let id = self.all.insert(Transfer {
            via,
            offer,
            tag,
            length,
            arrived: 0,
            taker: Taker::Nobody,
            pull: exposures.map_or(Pull::None, Pull::Exposed),
            staged: None,
            stored: 0,
            piece: None,
            cursor: (0, 0),
            flags: 0,
            failure: None,
        });
        if !via.channel.is_null() {
            place.or_insert(id);
        }
        Ok(id)
    }

    /// Has the handler of an eager active message of many frames run once it is whole.
    pub fn collect_for_handler(
        &mut self,
        id: TransferId,
        am_header: Src<'_>,
        reply: Option<EndpointId>,
        effects: &mut Effects,
    ) -> Result {
        let transfer = &mut self.all[id];
        let len = transfer.length.checked_add(am_header.len());
        let Some(staged) = len.and_then(|len| effects.pool.get(len)) else {
            self.remove(id, effects);
            return Err(Error::NoMemory);
        };
        staged.dst().skip(transfer.length).copy_from(am_header);
        (transfer.staged, transfer.taker) = (Some(staged), Taker::Handler(reply));
        self.complete_if_over(id, effects);
        Ok(())
    }

    /// Makes a place for the bytes of an eager message, unless a receive has it.
    pub fn stage_if_needed(&mut self, id: TransferId, effects: &mut Effects) -> Result {
        self.all
            .get_mut(id)
            .map_or(Ok(()), |it| it.stage_if_needed(effects))
    }

    fn unlist(&mut self, id: TransferId) {
        if let Some(transfer) = self.all.get(id)
            && let Entry::Occupied(place) = self
                .unfinished
                .entry((transfer.via.channel, transfer.offer))
            && *place.get() == id
        {
            place.remove();
        }
    }

    fn remove(&mut self, id: TransferId, effects: &mut Effects) -> Option<Transfer> {
        self.unlist(id);
        let mut transfer = self.all.remove(id)?;
        transfer.release(effects);
        Some(transfer)
    }

    /// Drops a message that nobody wants. Its sender completes with `verdict`.
    pub fn decline(&mut self, id: TransferId, verdict: Result, effects: &mut Effects) {
        if let Some(transfer) = self.remove(id, effects).filter(|it| it.offer != 0) {
            let header = Header::new(Kind::Ats, [transfer.offer]).with_status(verdict);
            effects.answer(transfer.via.channel, header);
        }
    }

    /// Gives a message its receive, which completes through an event.
    pub fn claim(&mut self, id: TransferId, receive: Receive, effects: &mut Effects) {
        let is_free = |it: &&mut Transfer| matches!(it.taker, Taker::Nobody);
        let Some(transfer) = self.all.get_mut(id).filter(is_free) else {
            return effects
                .events
                .complete(receive.token, Err(Error::InvalidParam));
        };
        let completion = receive.sink.completion(transfer.tag, transfer.length);
        if transfer.offer != 0 && (completion.result.is_err() || transfer.length == 0) {
            effects.events.push(Event::Done(receive.token, completion));
            return self.decline(id, Ok(()), effects);
        }
        transfer.taker = Taker::Receive(receive);
        transfer.release(effects);
        if transfer.failure.is_some() || transfer.arrived == transfer.length {
            return self.complete_if_over(id, effects);
        }
        let arrived = transfer.arrived;
        let is_copied = |staged: &mut Buf| receive.fill(staged.src().take(arrived), effects);
        if let Some(staged) = transfer.staged.take_if(is_copied) {
            effects.pool.put(staged);
        }
        match (&transfer.pull, receive.sink) {
            (Pull::Exposed(_), Sink::Buffer(_) | Sink::Device(_)) if arrived == 0 => {
                effects.actions.push(Action::Pull(id))
            }
            // A sender that is pushing the data then needs no more credit for it.
            _ if transfer.offer != 0 => transfer.emit_rtr(effects),
            _ => {}
        }
    }

    /// Where a message is pulled from and to, its length, and the sender's exposures. Call `handle_pull` once
    /// when its pulls have been started, and once for each that `note_pull` has counted.
    pub fn begin_pull(&mut self, id: TransferId) -> Option<(Via, Sink, usize, Exposures)> {
        let transfer = self.all.get_mut(id)?;
        let sink = transfer.sink().filter(|_| transfer.arrived == 0)?;
        match std::mem::replace(&mut transfer.pull, Pull::Running(1, true)) {
            Pull::Exposed(exposures) => Some((transfer.via, sink, transfer.length, exposures)),
            pull => {
                transfer.pull = pull;
                None
            }
        }
    }

    pub fn note_pull(&mut self, id: TransferId) {
        if let Pull::Running(count, _) = &mut self.all[id].pull {
            *count += 1;
        }
    }

    /// A pull has ended. Returns the message's length if that has completed its receive.
    pub fn handle_pull(
        &mut self,
        id: TransferId,
        succeeded: bool,
        effects: &mut Effects,
    ) -> Option<usize> {
        let transfer = self.all.get_mut(id)?;
        let (Pull::Running(count, all_succeeded), Taker::Receive(receive)) =
            (&mut transfer.pull, &transfer.taker)
        else {
            return None;
        };
        (*count, *all_succeeded) = (*count - 1, *all_succeeded && succeeded);
        match (*count, *all_succeeded) {
            (1.., _) => None,
            (0, true) => {
                let completion = receive.sink.completion(transfer.tag, transfer.length);
                effects.events.push(Event::Done(receive.token, completion));
                self.decline(id, Ok(()), effects);
                Some(completion.length)
            }
            (0, false) => {
                transfer.pull = Pull::None;
                if transfer.arrived < transfer.length {
                    transfer.emit_rtr(effects);
                }
                self.complete_if_over(id, effects);
                None
            }
        }
    }

    /// Checks a `Data` frame, and returns its message unless that is no longer wanted.
    pub fn begin_data(
        &mut self,
        channel: RecvId,
        header: &Header,
        effects: &mut Effects,
    ) -> Result<Option<TransferId>> {
        let [offer, offset, ..] = header.words;
        let Some(&id) = self.unfinished.get(&(channel, offer)) else {
            return Ok(None);
        };
        let (transfer, length) = (&mut self.all[id], header.length as usize);
        transfer.flags = header.flags;
        let is_expected = match header.flags != 0 {
            true => transfer.is_direct(),
            false => offset == transfer.arrived as u64,
        };
        let fits = offset.saturating_add(length as u64) <= transfer.length as u64
            && length <= transfer.length - transfer.arrived;
        if !(is_expected && fits) {
            return Err(Error::Io);
        }
        // A pull that has not begun would race with these bytes.
        if let Pull::Exposed(_) = transfer.pull {
            transfer.pull = Pull::None;
        }
        transfer.stage_if_needed(effects)?;
        Ok(Some(id))
    }

    /// The receive that would unpack the next `len` bytes of a message where they lie.
    pub fn unpacker(&self, id: TransferId, len: usize) -> Option<Token> {
        let transfer = self.all.get(id).filter(|it| it.staged.is_none())?;
        match transfer.taker {
            Taker::Receive(Receive {
                token,
                sink: Sink::Pieces(capacity),
            }) if transfer.arrived + len <= capacity => Some(token),
            _ => None,
        }
    }

    /// Where the bytes from `offset` go. A piece ends with its
    /// frame, `coming` bytes on, since a packer may cut only between elements and its unpacker
    /// expects the same.
    pub fn window(
        &mut self,
        id: TransferId,
        offset: usize,
        coming: usize,
        effects: &mut Effects,
    ) -> Result<Place<'_>> {
        let Some(transfer) = self.all.get_mut(id).filter(|it| it.failure.is_none()) else {
            return Ok(Place::NOWHERE);
        };
        if let (
            None,
            &Taker::Receive(Receive {
                token,
                sink: Sink::Device(buffer),
            }),
        ) = (&transfer.staged, &transfer.taker)
        {
            return Ok(Place::on_device(buffer, offset, token));
        }
        let sink = transfer.sink();
        Ok(Place::Host(match (&transfer.staged, sink) {
            (Some(staged), _) => staged.dst().skip(offset),
            (None, Some(Sink::Buffer(buffer))) => buffer.skip(offset),
            (None, Some(Sink::Scatter(parts, _))) => {
                let (index, start) = &mut transfer.cursor;
                while let Some(part) = parts.get(*index)
                    && offset - *start >= part.len()
                {
                    (*index, *start) = (*index + 1, *start + part.len());
                }
                let part = parts.get(*index);
                part.map_or(Dst::EMPTY, |part| part.skip(offset - *start))
            }
            (None, Some(Sink::Pieces(capacity))) if offset < capacity => {
                let len = (capacity - offset).min(coming).min(UNPACKED_PIECE);
                let (piece, filled) = match &mut transfer.piece {
                    Some(piece) => piece,
                    none => none.insert((effects.pool.get(len).ok_or(Error::NoMemory)?, 0)),
                };
                piece.dst().skip(*filled)
            }
            _ => Dst::EMPTY,
        }))
    }

    /// `count` bytes have gone to the last window, or were dropped or unpacked.
    pub fn advance(&mut self, id: TransferId, count: usize, effects: &mut Effects) {
        let Some(transfer) = self.all.get_mut(id).filter(|it| it.failure.is_none()) else {
            return;
        };
        transfer.arrived = (transfer.arrived + count).min(transfer.length);
        match (&transfer.taker, &mut transfer.piece) {
            (Taker::Nobody, _) => {
                transfer.stored += count;
                effects.backlog.store(transfer.via.peer, count, count);
            }
            (&Taker::Receive(Receive { token, .. }), Some((_, filled))) => {
                *filled += count;
                let is_full = |(piece, filled): &mut (Buf, usize)| *filled == piece.len();
                if let Some((data, len)) = transfer.piece.take_if(is_full) {
                    let (offset, data) = (transfer.arrived - len, Piece::Copied(data));
                    effects.events.push(Event::Unpack {
                        token,
                        offset,
                        data,
                    });
                }
            }
            _ => {}
        }
        if transfer.arrived < transfer.length {
            return;
        }
        if transfer.flags & wire::IN_PLACE != 0 {
            (transfer.arrived, transfer.flags) = (0, 0);
            let check = Header::new(Kind::Check, [transfer.offer]);
            return effects.answer(transfer.via.channel, check);
        }
        self.unlist(id);
        self.complete_if_over(id, effects);
    }

    /// The sender says that what it sent in place is right.
    pub fn confirm(&mut self, channel: RecvId, offer: u64, effects: &mut Effects) -> Result {
        let Some(&id) = self.unfinished.get(&(channel, offer)) else {
            return Ok(());
        };
        let transfer = &mut self.all[id];
        transfer.is_direct().then_some(()).ok_or(Error::Io)?;
        transfer.arrived = transfer.length;
        self.unlist(id);
        self.complete_if_over(id, effects);
        Ok(())
    }

    /// Completes the receive of a message that is whole, or never will be.
    fn complete_if_over(&mut self, id: TransferId, effects: &mut Effects) {
        let is_over = self.all.get(id).is_some_and(|it| {
            (it.arrived == it.length || it.failure.is_some())
                && !it.is_pulling()
                && !matches!(it.taker, Taker::Nobody)
        });
        let Some(transfer) = is_over.then(|| self.remove(id, effects)).flatten() else {
            return;
        };
        let (tag, length) = (transfer.tag, transfer.length);
        let event = match (transfer.taker, transfer.failure, transfer.staged) {
            (Taker::Receive(Receive { token, .. }), Some(error), _) => {
                let result = Err(error);
                Event::Done(
                    token,
                    Completion {
                        result,
                        tag,
                        length,
                    },
                )
            }
            (Taker::Receive(receive), None, Some(staged)) => {
                Event::Done(receive.token, receive.deliver(tag, staged, effects))
            }
            (Taker::Receive(receive), None, None) => {
                Event::Done(receive.token, receive.sink.completion(tag, length))
            }
            (Taker::Handler(reply), None, Some(bytes)) => {
                Event::Message(ActiveMessage::whole(AmWord::unpack(tag), bytes, reply))
            }
            _ => return,
        };
        effects.events.push(event);
        if transfer.flags & wire::STRIPED != 0 {
            effects.answer(
                transfer.via.channel,
                Header::new(Kind::Ats, [transfer.offer]),
            );
        }
    }

    /// No more of this message will come. Says whether pulls of it are still running.
    pub fn abandon(&mut self, id: TransferId, error: Error, effects: &mut Effects) -> bool {
        self.unlist(id);
        let Some(transfer) = self.all.get_mut(id).filter(|it| it.arrived < it.length) else {
            return false;
        };
        (transfer.failure, transfer.staged) = (Some(error), None);
        transfer.release(effects);
        let is_pulling = transfer.is_pulling();
        self.complete_if_over(id, effects);
        is_pulling
    }

    /// Abandons all of a channel's messages, and returns those with pulls still running, sorted.
    pub fn abandon_all(
        &mut self,
        channel: RecvId,
        error: Error,
        effects: &mut Effects,
    ) -> Vec<TransferId> {
        let range = self.unfinished.range((channel, 0)..=(channel, u64::MAX));
        let mut ids: Vec<_> = range.map(|(_, &id)| id).collect();
        ids.retain(|&id| self.abandon(id, error, effects));
        ids.sort_unstable();
        ids
    }
}

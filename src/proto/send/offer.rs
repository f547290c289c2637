//! The sender's side of a rendezvous.
//!
//! An RTS tells the receiver of a message and leaves the data here, as an offer. Once it has a
//! buffer, the receiver pulls the data and answers ATS, or answers RTR and is sent it. A closing
//! sender does not wait for either: it pushes the data, on credit.
//!
//! Data that is sent in place may be read from the program's buffer until the receiver has it, and a
//! cancel cannot stop that. So the receiver then asks whether the buffer was still ours.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::message::Source;
use super::path::{Emitter, Feed, Guards, Path, Wait};
use crate::endpoint::SendId;
use crate::error::{Error, Result};
use crate::memory::Payload;
use crate::memory::device::Outflow;
use crate::proto::outgoing::{Outgoing, Part};
use crate::proto::wire::{self, Kind};
use crate::proto::{Event, Events, Token};
use crate::sys::heap::Buf;
use crate::transport::frame::Header;

/// How much of a packed source is asked for at once: little enough to stay in the core's cache.
pub const PACKED_PIECE: usize = 32 << 10;

/// Names an offer in `Event::Pack`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OfferId {
    pub channel: SendId,
    pub number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// No answer has come, and no data has been queued.
    Waiting { is_sync: bool },
    /// The data is being sent unasked.
    Pushed { is_sync: bool },
    /// An RTR has come or all of the data is paid for, and it is being sent on the main lane.
    Asked,
    /// The same, and the receiver takes the pieces in any order, straight into its buffer. Their flags
    /// are chosen for the first. With any, only an answer shows that all have arrived.
    Unordered { flags: Option<u8> },
    /// Data that was sent in place has arrived whole, and the receiver has yet to be told.
    Checked,
    /// An ATS has come, with the send's result.
    Answered(Result),
}

/// Who has the data that is not `ready` yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Packer {
    Idle,
    /// An `Event::Pack` awaits its answer.
    Busy,
}

struct Offer {
    /// `None` once the program has cancelled, and the data is a copy.
    token: Option<Token>,
    stage: Stage,
    len: usize,
    /// The offset of the first byte that is in no frame yet, and the bytes from there on that are at hand.
    next: usize,
    ready: Payload,
    /// The rest, if it is on a device.
    outflow: Option<Box<Outflow>>,
    /// All of the data, while it is being sent in place.
    whole: Payload,
    packer: Packer,
    /// The program wants its buffer back, so all the rest of a packed source is asked for.
    is_cancelled: bool,
    /// Frames that still need their part of the data.
    in_lanes: usize,
    /// What must live while the peer may pull. `None` if it may not.
    guards: Option<Guards>,
}

impl Offer {
    fn unpacked(&self) -> usize {
        self.len - self.next - self.ready.len()
    }

    fn wants_to_send(&self) -> bool {
        self.next < self.len && !matches!(self.stage, Stage::Waiting { .. } | Stage::Answered(_))
    }

    /// The result of the send, if nothing more is needed for it.
    fn outcome(&self) -> Option<Result> {
        if self.in_lanes > 0 || self.packer == Packer::Busy {
            return None;
        }
        match self.stage {
            Stage::Answered(result) => Some(result),
            Stage::Waiting { .. } | Stage::Unordered { flags: Some(1..) } | Stage::Checked => None,
            _ if self.next < self.len => None,
            // The message arrives, but a synchronous send also promises that it was matched.
            Stage::Pushed { is_sync: true } => Some(Err(Error::Canceled)),
            _ => Some(Ok(())),
        }
    }

    fn ask_packer(&mut self, id: OfferId, length: usize, events: &mut Events) {
        if let (Packer::Idle, Some(token)) = (self.packer, self.token) {
            self.packer = Packer::Busy;
            events.push(Event::Pack {
                token,
                offer: id,
                offset: self.len - self.unpacked(),
                length,
            });
        }
    }

    fn choose_flags(&mut self, path: &mut impl Path) -> u8 {
        let Stage::Unordered { flags } = &mut self.stage else {
            return 0;
        };
        *flags.get_or_insert_with(|| {
            let lent = self.ready.as_lent();
            if let Some(lent) = lent.filter(|it| path.should_send_in_place(it.len())) {
                self.whole = Payload::lent(lent);
            }
            (wire::STRIPED * u8::from(path.can_stripe(self.ready.len())))
                | (wire::IN_PLACE * u8::from(!self.whole.is_empty()))
        })
    }

    /// Queues as much of its data as can go now.
    fn transmit<P: Path>(
        &mut self,
        number: u64,
        out: &mut Emitter<'_, P>,
        events: &mut Events,
    ) -> std::result::Result<(), Wait> {
        let channel = out.channel;
        if self.stage == Stage::Checked {
            (self.stage, self.in_lanes) = (Stage::Asked, self.in_lanes + 1);
            let header = Header::new(Kind::Confirm, [number]);
            out.emit(header, Payload::EMPTY, None, Part::Piece(number));
        }
        while self.wants_to_send() {
            if let (Some(outflow), true) = (&mut self.outflow, self.ready.is_empty()) {
                self.ready = Feed::front(outflow)?.split_to(usize::MAX);
            }
            if self.ready.is_empty() {
                // One piece is packed while the one before it leaves.
                if self.in_lanes <= 1 {
                    let length = self.unpacked().min(PACKED_PIECE);
                    self.ask_packer(OfferId { channel, number }, length, events);
                }
                return Err(Wait::Answer);
            }
            let len = self.ready.len().min(out.path.piece_len());
            let flags = self.choose_flags(out.path);
            let header = Header::new(Kind::Data, [number, self.next as u64]).with_flags(flags);
            if flags & wire::STRIPED != 0 {
                let header = header.with_channel(out.number);
                let frame = || {
                    Outgoing::new(header, self.ready.split_to(len), None)
                        .with_receipt(channel, Part::Piece(number))
                };
                out.path.push_striped(|_| true, frame).ok_or(Wait::Room)?;
            } else {
                out.need_room()?;
                if matches!(self.stage, Stage::Pushed { .. }) {
                    out.spend(len)?;
                }
                out.emit(header, self.ready.split_to(len), None, Part::Piece(number));
            }
            self.next += len;
            self.in_lanes += 1;
        }
        Ok(())
    }
}

/// One channel's offers, by number. Zero is none.
#[derive(Default)]
pub(super) struct Offers {
    all: FxHashMap<u64, Offer>,
    last: u64,
    /// Offers up to this number have been pushed.
    pushed_to: u64,
    /// Those that have data to send, by whether it was asked for. Pushed data may lack credit.
    asked: VecDeque<u64>,
    pushed: VecDeque<u64>,
    /// Synchronous sends with no data left here, which only wait to be matched.
    receipts: usize,
}

impl Offers {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    #[inline]
    pub fn has_data_to_send(&self) -> bool {
        !(self.asked.is_empty() && self.pushed.is_empty())
    }

    /// Whether some send needs more than to be matched.
    pub fn has_data(&self) -> bool {
        self.all.len() > self.receipts || self.all.values().any(|it| it.in_lanes > 0)
    }

    pub fn has_striped(&self) -> bool {
        self.all.values().any(
            |it| matches!(it.stage, Stage::Unordered { flags: Some(flags) } if flags & wire::STRIPED != 0),
        )
    }

    pub fn next_number(&self) -> u64 {
        self.last + 1
    }

    pub fn add(
        &mut self,
        token: Option<Token>,
        source: Source,
        is_sync: bool,
        guards: Option<Guards>,
    ) -> &mut usize {
        let len = source.len();
        let (ready, outflow) = match source {
            Source::Bytes(data) => (data, None),
            Source::Packed(_) => (Payload::EMPTY, None),
            Source::Device(outflow) => (Payload::EMPTY, Some(outflow)),
        };
        let offer = Offer {
            token,
            stage: Stage::Waiting { is_sync },
            len,
            next: 0,
            ready,
            outflow,
            whole: Payload::EMPTY,
            packer: Packer::Idle,
            is_cancelled: false,
            in_lanes: 0,
            guards,
        };
        self.last += 1;
        self.receipts += usize::from(is_sync && len == 0);
        &mut self.all.entry(self.last).or_insert(offer).in_lanes
    }

    /// Adds a synchronous send whose data goes in its first frame, and returns its number.
    pub fn add_eager_sync(&mut self, token: Token) -> u64 {
        *self.add(Some(token), Source::Packed(0), true, None) = 1;
        self.last
    }

    /// Changes an offer, and completes its send if that was all that it needed.
    fn update(&mut self, number: u64, events: &mut Events, change: impl FnOnce(&mut Offer)) {
        let Some(offer) = self.all.get_mut(&number) else {
            return;
        };
        let is_receipt = |it: &Offer| it.len == 0 && it.stage == Stage::Waiting { is_sync: true };
        let was_receipt = is_receipt(offer);
        change(offer);
        self.receipts -= usize::from(was_receipt && !is_receipt(offer));
        if let Some(result) = offer.outcome() {
            events.complete(offer.token, result);
            self.all.remove(&number);
        }
    }

    pub fn handle_rtr(&mut self, header: &Header, events: &mut Events) {
        let (number, in_order) = (header.words[0], header.flags & wire::IN_ORDER != 0);
        let mut is_new = false;
        self.update(number, events, |offer| {
            let stage = match offer.stage {
                Stage::Waiting { .. } if !in_order => Stage::Unordered { flags: None },
                Stage::Waiting { .. } | Stage::Pushed { .. } => Stage::Asked,
                stage => stage,
            };
            is_new = std::mem::replace(&mut offer.stage, stage) != stage;
        });
        self.asked.extend(is_new.then_some(number));
    }

    /// Starts sending the data of a new offer, for which credit has been spent.
    pub fn send_unasked(&mut self, number: u64) {
        if let Some(offer) = self.all.get_mut(&number) {
            offer.stage = Stage::Asked;
            self.asked.push_back(number);
        }
    }

    /// The receiver has all the data that was sent in place.
    pub fn handle_check(&mut self, header: &Header) -> Result {
        let number = header.words[0];
        let offer = self.all.get_mut(&number);
        let is_sent = |it: &&mut Offer| it.next == it.len && !it.whole.is_empty();
        let offer = offer.filter(is_sent).ok_or(Error::Io)?;
        let whole = std::mem::replace(&mut offer.whole, Payload::EMPTY);
        match offer.token {
            Some(_) => offer.stage = Stage::Checked,
            None => (offer.stage, offer.next, offer.ready) = (Stage::Asked, 0, whole),
        }
        // The receive waits for this one frame, and not for the data of later offers.
        match offer.stage {
            Stage::Checked => self.asked.push_front(number),
            _ => self.asked.push_back(number),
        }
        Ok(())
    }

    pub fn handle_ats(&mut self, header: &Header, events: &mut Events) {
        self.update(header.words[0], events, |offer| {
            offer.stage = Stage::Answered(header.status());
        });
    }

    /// A frame no longer needs its part of an offer's data.
    pub fn handle_receipt(&mut self, number: u64, events: &mut Events) {
        self.update(number, events, |offer| offer.in_lanes -= 1);
    }

    /// Starts sending the data of every offer that is still waiting.
    pub fn push_all(&mut self, path: &mut impl Path, events: &mut Events) {
        if std::mem::replace(&mut self.pushed_to, self.last) == self.last {
            return;
        }
        let mut numbers: Vec<_> = self.all.keys().copied().collect();
        numbers.sort_unstable();
        if self.all.values().any(|offer| offer.guards.is_some()) {
            path.revoke();
        }
        for number in numbers {
            self.update(number, events, |offer| {
                if let Stage::Waiting { is_sync } = offer.stage
                    && !(is_sync && offer.len == 0)
                {
                    offer.stage = Stage::Pushed { is_sync };
                }
            });
            let offer = self.all.get(&number);
            if offer.is_some_and(|it| matches!(it.stage, Stage::Pushed { .. })) {
                self.pushed.push_back(number);
            }
        }
    }

    /// Queues as much data as can go now. What was asked for goes first.
    pub fn transmit<P: Path>(
        &mut self,
        out: &mut Emitter<'_, P>,
        events: &mut Events,
    ) -> std::result::Result<(), Wait> {
        for queue in [&mut self.asked, &mut self.pushed] {
            while let Some(&number) = queue.front() {
                if let Some(offer) = self.all.get_mut(&number) {
                    offer.transmit(number, out, events)?;
                }
                queue.pop_front();
            }
        }
        Ok(())
    }

    /// The offset of the next piece of an offer that is being packed, and how much is left, if
    /// that piece needs nothing but a place on the main lane.
    pub fn next_piece(&self, number: u64) -> Option<(usize, usize)> {
        let offer = self.all.get(&number)?;
        let is_asked = matches!(
            offer.stage,
            Stage::Asked
                | Stage::Unordered {
                    flags: None | Some(0)
                }
        );
        (is_asked && offer.wants_to_send() && offer.ready.is_empty() && !offer.is_cancelled)
            .then(|| (offer.next, offer.unpacked()))
    }

    /// Counts `len` bytes of that piece as sent.
    pub fn count_piece(&mut self, number: u64, len: usize) {
        if let Some(offer) = self.all.get_mut(&number) {
            (offer.next, offer.stage) = (offer.next + len, Stage::Asked);
        }
    }

    /// Answers `Event::Pack` with bytes from its offset on. There are none if pieces were counted.
    pub fn supply(&mut self, number: u64, data: Payload, events: &mut Events) -> Result {
        let mut result = Ok(());
        self.update(number, events, |offer| {
            offer.packer = Packer::Idle;
            if let Stage::Unordered { .. } = offer.stage {
                offer.stage = Stage::Asked;
            }
            if data.len() > offer.unpacked() {
                result = Err(Error::InvalidParam);
            } else if offer.ready.is_empty() {
                offer.ready = data;
            } else if let Some(both) = Buf::concat(&[offer.ready.src(), data.src()]) {
                offer.ready = both.into();
            } else {
                result = Err(Error::NoMemory);
            }
        });
        result
    }

    /// The number of the offer that a send is, and whether it is synchronous and unmatched.
    pub fn find(&self, token: Token) -> Option<(u64, bool)> {
        let (&number, offer) = self.all.iter().find(|it| it.1.token == Some(token))?;
        Some((number, offer.stage == Stage::Waiting { is_sync: true }))
    }

    pub fn is_cancelled(&self, number: u64) -> bool {
        let offer = self.all.get(&number);
        offer.is_some_and(|it| it.is_cancelled && it.token.is_some())
    }

    /// Ends the program's part in an offered send. The peer may be matching it this very moment, so
    /// it cannot be taken back: it goes on from a copy. `recall` copies its frames in the lanes, and
    /// revokes exposures if it is told to. A packed source needs another call after `supply`.
    pub fn cancel(&mut self, id: OfferId, events: &mut Events, recall: impl FnOnce(bool) -> bool) {
        let Some(offer) = self.all.get_mut(&id.number) else {
            return;
        };
        offer.is_cancelled = true;
        let result = match offer.stage {
            Stage::Answered(result) => result,
            _ if offer.outflow.is_some() => Ok(()),
            _ if offer.unpacked() > 0 => return offer.ask_packer(id, offer.unpacked(), events),
            _ => Ok(()),
        };
        let is_copied = offer.packer == Packer::Idle
            && offer.ready.detach()
            && offer.whole.detach()
            && offer.outflow.as_mut().is_none_or(|it| it.detach());
        if is_copied && recall(offer.guards.is_some()) {
            offer.guards = None;
            events.complete(offer.token.take(), result);
        }
    }

    /// Ends every offer. Their exposures must have been revoked, and their frames recalled.
    pub fn abort(&mut self, error: Error, events: &mut Events) {
        let mut offers: Vec<_> = std::mem::take(self).all.into_iter().collect();
        offers.sort_unstable_by_key(|&(number, _)| number);
        for (_, offer) in offers {
            events.complete(offer.token, Err(error));
        }
    }
}

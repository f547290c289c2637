//! A long copy through the sender's bounce buffer: it copies chunks in while the receiver copies them out.
//!
//! That is twice the work of cross-memory attach, but pins no pages, and no line of a program's buffer
//! leaves its core's cache. Between chiplets it is twice as fast for data that was just written.
//!
//! The receiver needs nothing of the sender: when chunks stop coming, it closes its order and attaches.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Duration;

use slotmap::{DefaultKey, Key, KeyData, SlotMap};

use super::pair::Pair;
use super::ring::Line;
use crate::sys::clock::Patience;
use crate::sys::shared::SharedPages;
use crate::sys::span::{Dst, Src};
use crate::sys::{mapping, random, sysv};

const CHUNK: usize = 32 << 10;
/// Slots are used in turn, so that one has left its reader's cache before it is written again.
const SLOTS: u8 = 32;
/// The most chunks of one order that wait in the buffer. In an exchange each side fills so many before
/// it reads any, which by then have left their writer's own cache, and are the quicker to read.
pub const WINDOW: usize = 16;
/// Where the first slot starts. A copy is slow between addresses that are close within their pages, and
/// most long buffers start near a page's start.
const SKEW: usize = 2 << 10;
const LEN: usize = SKEW + SLOTS as usize * CHUNK;
/// The most buffers that a worker maps, since each counts in its resident size.
const MOST_MAPPED: usize = 32;

/// A number of chunks, of the order with this serial number.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Count {
    serial: u64,
    chunks: u16,
}

/// In place of a number of chunks: the receiver reads no more of them.
const CLOSED: u16 = u16::MAX;

impl Count {
    fn load(word: &AtomicU64) -> Self {
        let word = word.load(Acquire);
        let (serial, chunks) = (word >> 16, word as u16);
        Self { serial, chunks }
    }

    fn store(self, word: &AtomicU64) {
        word.store(self.serial << 16 | u64::from(self.chunks), Release);
    }
}

/// What the two sides of one direction share.
#[repr(C)]
pub struct Control {
    order: Line<Order>,
    supply: Line<Supply>,
}

/// The receiver's words.
#[repr(C)]
struct Order {
    /// How many chunks it has copied out.
    taken: AtomicU64,
    /// The sender's key to the exposure, and a range of that by its address.
    key: AtomicU64,
    address: AtomicU64,
    len: AtomicU64,
}

/// The sender's words.
#[repr(C)]
struct Supply {
    /// How many chunks it has copied in.
    filled: AtomicU64,
    /// The slots of the latest ones.
    slots: [AtomicU8; WINDOW],
}

fn slot_of(buffer: Dst<'_>, slot: u8) -> Option<Dst<'_>> {
    buffer.range(SKEW + usize::from(slot) * CHUNK, CHUNK)
}

/// A worker's bounce buffer, which serves all of its peers, and its count of those of theirs that it maps.
#[derive(Default)]
pub struct Buffer {
    /// They last as long as any connection that has used them.
    slots: RefCell<Weak<Slots>>,
    has_failed: Cell<bool>,
    mapped: Cell<usize>,
}

struct Slots {
    pages: SharedPages,
    name: Name,
    free: RefCell<VecDeque<u8>>,
}

impl Buffer {
    /// Makes them if no connection has any. After a failure that is not tried again.
    fn slots(&self) -> Option<Rc<Slots>> {
        let known = self.slots.borrow().upgrade();
        if known.is_some() || self.has_failed.replace(true) {
            return known;
        }
        let ((id, pages), nonce) = (SharedPages::new_segment(LEN, LEN).ok()?, random::secret());
        mapping::populate(pages.bytes());
        pages.bytes().write_first(nonce.to_ne_bytes());
        let (name, free) = (Name { id, nonce }, RefCell::new((0..SLOTS).collect()));
        let slots = Rc::new(Slots { pages, name, free });
        self.slots.replace(Rc::downgrade(&slots));
        self.has_failed.set(false);
        Some(slots)
    }
}

/// The sender's side of one connection.
pub struct Filler {
    slots: Rc<Slots>,
    /// All that may be copied from.
    exposed: SlotMap<DefaultKey, Src<'static>>,
    filled: Count,
    /// The slots of the last chunks, which the receiver may yet read.
    held: VecDeque<u8>,
}

impl Filler {
    /// Frees the slots of all but so many of the last chunks.
    fn release(&mut self, kept: usize) {
        let count = self.held.len().saturating_sub(kept);
        (self.slots.free.borrow_mut()).extend(self.held.drain(..count));
    }

    fn fill(&mut self, pair: &Pair) -> Option<()> {
        let (_, Control { order, supply }) = pair.bounces();
        let (order, supply) = (&order.0, &supply.0);
        let taken = Count::load(&order.taken);
        if taken.serial != self.filled.serial {
            self.filled = Count { chunks: 0, ..taken };
        }
        self.release(self.filled.chunks.saturating_sub(taken.chunks).into());
        // No order takes more slots than it leaves for the others.
        let most = WINDOW.min(self.slots.free.borrow().len());
        if taken.chunks == CLOSED || self.held.len() >= most {
            return None;
        }
        // These may be of a later order by now, and the receiver then ignores what comes of them.
        let [key, address, len] =
            [&order.key, &order.address, &order.len].map(|it| it.load(Relaxed));
        let exposed = *self.exposed.get(KeyData::from_ffi(key).into())?;
        let offset = (address as usize).checked_sub(exposed.as_ptr().addr())?;
        let index = usize::from(self.filled.chunks);
        let rest = exposed.skip(offset).take(len as usize).skip(index * CHUNK);
        if rest.is_empty() || self.filled.chunks == CLOSED {
            return None;
        }
        let slot = self.slots.free.borrow_mut().pop_front()?;
        self.held.push_back(slot);
        pair.copier
            .copy(slot_of(self.slots.pages.bytes(), slot)?, rest);
        supply.slots[index % WINDOW].store(slot, Relaxed);
        self.filled.chunks += 1;
        self.filled.store(&supply.filled);
        Some(())
    }
}

impl Drop for Filler {
    fn drop(&mut self) {
        self.release(0);
    }
}

/// Copies the next chunk that the peer has ordered, if there is room for it.
pub fn serve(pair: &Pair) -> bool {
    let filler = pair.filler.get();
    filler.is_some_and(|it| it.borrow_mut().fill(pair).is_some())
}

/// The same, until the peer has enough to go on with.
pub fn serve_window(pair: &Pair) {
    _ = (0..WINDOW).all(|_| serve(pair));
}

/// Whether the peer is waiting for chunks.
pub fn has_order(pair: &Pair) -> bool {
    let taken = Count::load(&pair.bounces().1.order.0.taken);
    taken.serial != 0 && taken.chunks != CLOSED
}

/// Lets the peer order chunks of some data, for as long as it lives. Drop it only once the peer has ended
/// its pulls, or they are revoked.
pub struct Listing(Weak<Pair>, DefaultKey);

impl Listing {
    /// Also returns what the peer must know, unless there can be no bounce buffer.
    pub fn new(pair: &Rc<Pair>, buffer: &Buffer, data: Src<'static>) -> Option<(Self, Entry)> {
        let slots = buffer.slots()?;
        let name = slots.name;
        let filler = pair.filler.get_or_init(|| {
            Box::new(RefCell::new(Filler {
                slots,
                exposed: SlotMap::new(),
                filled: Count::default(),
                held: VecDeque::new(),
            }))
        });
        let key = filler.borrow_mut().exposed.insert(data);
        let entry = Entry {
            key: key.data().as_ffi(),
            name,
        };
        Some((Self(Rc::downgrade(pair), key), entry))
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let Some(pair) = self.0.upgrade() else { return };
        let Some(filler) = pair.filler.get() else {
            return;
        };
        let mut filler = filler.borrow_mut();
        filler.exposed.remove(self.1);
        if filler.exposed.is_empty() {
            filler.release(0);
        }
    }
}

/// How a receiver finds listed data.
#[derive(Clone, Copy)]
pub struct Entry {
    pub key: u64,
    pub name: Name,
}

/// A bounce buffer is a System V segment, which holds no descriptor. It starts with the nonce, since its
/// number means another segment in another IPC namespace.
#[derive(Clone, Copy)]
pub struct Name {
    pub id: sysv::Id,
    pub nonce: u64,
}

/// The receiver's side of one connection.
pub struct Fetcher {
    own: Rc<Buffer>,
    theirs: SharedPages,
    serial: u64,
}

impl Fetcher {
    pub fn new(own: &Rc<Buffer>, name: Name) -> Option<Self> {
        if own.mapped.get() == MOST_MAPPED {
            return None;
        }
        let is_it =
            |it: &SharedPages| it.bytes().as_src().first() == Some(name.nonce.to_ne_bytes());
        let theirs = SharedPages::of_segment(name.id, LEN, 0, LEN);
        let (own, theirs) = (own.clone(), theirs.ok().filter(is_it)?);
        mapping::populate(theirs.bytes());
        own.mapped.update(|it| it + 1);
        Some(Self {
            own,
            theirs,
            serial: 0,
        })
    }

    /// Fills `into` from an address of listed data until the sender pauses, and returns how far it came.
    /// `serve_peers` is called between chunks, since they may be doing the same.
    pub fn fetch(
        &mut self,
        pair: &Pair,
        (key, address): (u64, u64),
        into: Dst<'_>,
        serve_peers: impl Fn(),
    ) -> usize {
        let (Control { order, supply }, _) = pair.bounces();
        let (order, supply) = (&order.0, &supply.0);
        self.serial += 1;
        let serial = self.serial;
        order.key.store(key, Relaxed);
        order.address.store(address, Relaxed);
        order.len.store(into.len() as u64, Relaxed);
        let report = |chunks| Count { serial, chunks }.store(&order.taken);
        report(0);

        // A sender that is away for a good part of what attach would take is not polling.
        let pause = Duration::from_nanos(4000 + into.len() as u64 / 32);
        let (mut taken, mut filled, mut rest) = (0, 0, into);
        let mut patience = Patience::new(pause);
        while !rest.is_empty() {
            serve_peers();
            if taken == filled {
                let count = Count::load(&supply.filled);
                filled = if count.serial == serial {
                    count.chunks
                } else {
                    0
                };
            }
            if taken < filled {
                let slot = supply.slots[usize::from(taken) % WINDOW].load(Relaxed);
                let Some(chunk) = slot_of(self.theirs.bytes(), slot) else {
                    break;
                };
                rest = rest.skip(rest.copy_from(chunk.as_src()));
                taken += 1;
                report(taken);
                patience = Patience::new(pause);
            } else if !patience.wait() {
                break;
            }
        }
        report(CLOSED);
        into.len() - rest.len()
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.own.mapped.update(|it| it - 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::Kind;
    use crate::transport::conformance::rig::{ACCEPTOR, DIALER, Rig, lend, pattern};
    use crate::transport::shm::tests::pair_of;

    /// One connection, whose dialer has listed some data.
    struct Link {
        listing: Option<Listing>,
        key: u64,
        fetcher: Fetcher,
        sender: Rc<Pair>,
        receiver: Rc<Pair>,
        _rig: Rig,
        data: Vec<u8>,
    }

    impl Link {
        fn new(buffer: &Buffer, seed: u64) -> Self {
            let (mut rig, mut data) = (Rig::dial(Kind::Shm).connected(), pattern(seed, 3 << 20));
            let [sender, receiver] = [DIALER, ACCEPTOR].map(|end| pair_of(rig.conn(end)));
            let (listing, entry) = Listing::new(&sender, buffer, lend(&mut data).as_src()).unwrap();
            Self {
                listing: Some(listing),
                key: entry.key,
                fetcher: Fetcher::new(&Rc::default(), entry.name).unwrap(),
                sender,
                receiver,
                _rig: rig,
                data,
            }
        }

        /// Orders `len` bytes from an offset, checks those that come, and returns how many they are.
        fn fetch(&mut self, offset: isize, len: usize, serve: impl Fn(&Pair)) -> usize {
            let (mut into, from) = (vec![0; len], self.data.as_ptr().wrapping_offset(offset));
            let (from, serve) = ((self.key, from.addr() as u64), || serve(&self.sender));
            let count = (self.fetcher).fetch(&self.receiver, from, lend(&mut into), serve);
            assert!(count == 0 || into[..count] == self.data[offset as usize..][..count]);
            count
        }
    }

    fn free_slots(buffer: &Buffer) -> usize {
        buffer.slots().unwrap().free.borrow().len()
    }

    #[test]
    fn any_range_arrives_and_every_slot_comes_back() {
        let buffer = Buffer::default();
        let mut link = Link::new(&buffer, 1);
        for (offset, len) in [(0, 3 << 20), (7, CHUNK), (4097, 5 * CHUNK + 1), (1, 1)] {
            assert_eq!(link.fetch(offset, len, serve_window), len);
            assert!(!has_order(&link.sender) && !serve(&link.sender));
            assert_eq!(free_slots(&buffer), SLOTS.into());
        }
    }

    #[test]
    fn the_buffer_goes_with_the_last_connection_that_has_used_it() {
        let buffer = Buffer::default();
        let links = [6, 7].map(|seed| Link::new(&buffer, seed));
        let users = links.map(|link| {
            drop(link);
            buffer.slots.borrow().strong_count()
        });
        assert_eq!(users, [1, 0]);
        let mut link = Link::new(&buffer, 8);
        assert_eq!(link.fetch(0, 1 << 20, serve_window), 1 << 20);
    }

    #[test]
    fn another_buffer_under_the_same_number_is_not_used() {
        let slots = Buffer::default().slots().unwrap();
        let (id, nonce) = (slots.name.id, slots.name.nonce);
        let opens = |nonce| Fetcher::new(&Rc::default(), Name { id, nonce }).is_some();
        assert_eq!([nonce, !nonce].map(opens), [true, false]);
    }

    #[test]
    fn a_receiver_gives_up_on_a_sender_that_pauses_and_may_order_again() {
        let (mut link, left) = (Link::new(&Buffer::default(), 2), Cell::new(3));
        let serve_three = |pair: &Pair| left.update(|it| it - u8::from(it > 0 && serve(pair)));
        assert_eq!(link.fetch(0, 1 << 20, serve_three), 3 * CHUNK);
        assert_eq!(link.fetch(9, 1 << 20, |_| {}), 0);
        assert_eq!(link.fetch(9, 1 << 20, serve_window), 1 << 20);
    }

    #[test]
    fn nothing_is_copied_from_outside_the_listed_data() {
        let buffer = Buffer::default();
        let mut link = Link::new(&buffer, 3);
        assert_eq!(link.fetch(-1, CHUNK, serve_window), 0);
        assert_eq!(link.fetch(3 << 20, CHUNK, serve_window), 0);
        link.listing = None;
        assert_eq!(link.fetch(0, CHUNK, serve_window), 0);
        assert_eq!(free_slots(&buffer), SLOTS.into());
    }

    #[test]
    fn a_receiver_that_is_stopped_keeps_its_chunks_and_holds_up_no_other() {
        let buffer = Buffer::default();
        let (mut stopped, other) = (Link::new(&buffer, 4), RefCell::new(Link::new(&buffer, 5)));
        let has_begun = Cell::new(false);
        let serve_both = |pair: &Pair| {
            serve_window(pair);
            if !has_begun.replace(true) {
                assert_eq!(free_slots(&buffer), usize::from(SLOTS) - WINDOW);
                assert_eq!(other.borrow_mut().fetch(0, 3 << 20, serve_window), 3 << 20);
            }
        };
        assert_eq!(stopped.fetch(0, 2 << 20, serve_both), 2 << 20);
    }
}

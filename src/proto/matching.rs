//! The two queues of tag matching, in constant time at any length.
//!
//! Each has two tiers. New entries join a plain queue, where traffic that arrives in the order it is
//! expected is matched with no hashing. A search that would go deep moves them all to hash tables.
//! Every entry of the tables is older than any in the queue.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::queue::Queue;

/// How far the plain queue is searched.
const SHALLOW: usize = 8;
/// The most masks by which messages are indexed at once. MPI uses four.
const INDEXES: usize = 8;

/// Receives that wait for a message.
pub struct Posted<T> {
    young: Queue<Waiting<T>>,
    /// By mask, then by masked tag.
    old: Vec<(u64, Table<T>)>,
    last: u64,
}

type Table<T> = FxHashMap<u64, VecDeque<Waiting<T>>>;

#[derive(Clone, Copy)]
struct Waiting<T> {
    /// Masked.
    tag: u64,
    mask: u64,
    sequence: u64,
    item: T,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self {
            young: Queue::default(),
            old: Vec::new(),
            last: 0,
        }
    }
}

impl<T: Copy> Posted<T> {
    /// Returns the entry's sequence number.
    #[inline(always)]
    pub fn push(&mut self, tag: u64, mask: u64, item: T) -> u64 {
        self.last += 1;
        self.young.push(Waiting {
            tag: tag & mask,
            mask,
            sequence: self.last,
            item,
        });
        self.last
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.young.is_empty() && self.old.is_empty()
    }

    /// Removes the oldest receive of all, if it matches and `accept` makes something of it.
    #[inline(always)]
    pub fn take_first<U>(&mut self, tag: u64, accept: impl FnOnce(&T) -> Option<U>) -> Option<U> {
        let first = self
            .young
            .first()
            .filter(|first| tag & first.mask == first.tag && self.old.is_empty())?;
        let accepted = accept(&first.item)?;
        self.young.remove(0);
        Some(accepted)
    }

    /// Removes the oldest receive that matches.
    #[inline(always)]
    pub fn take(&mut self, tag: u64) -> Option<T> {
        if self.old.is_empty() {
            let first = self.young.first()?;
            if tag & first.mask == first.tag {
                return Some(self.young.remove(0).item);
            }
        }
        self.search(tag)
    }

    #[inline(never)]
    fn search(&mut self, tag: u64) -> Option<T> {
        let first = |(mask, table): &(u64, Table<T>)| {
            Some((table.get(&(tag & mask))?.front()?.sequence, *mask))
        };
        if let Some((sequence, mask)) = self.old.iter().filter_map(first).min() {
            return self.remove(tag, mask, sequence);
        }
        if let Some(index) = self
            .young
            .iter()
            .take(SHALLOW)
            .position(|it| tag & it.mask == it.tag)
        {
            return Some(self.young.remove(index).item);
        }
        if self.young.len() <= SHALLOW {
            return None;
        }
        for waiting in self.young.drain() {
            let index = self
                .old
                .iter()
                .position(|&(mask, _)| mask == waiting.mask)
                .unwrap_or_else(|| {
                    self.old.push((waiting.mask, FxHashMap::default()));
                    self.old.len() - 1
                });
            self.old[index]
                .1
                .entry(waiting.tag)
                .or_insert_with(|| VecDeque::with_capacity(1))
                .push_back(waiting);
        }
        self.search(tag)
    }

    pub fn remove(&mut self, tag: u64, mask: u64, sequence: u64) -> Option<T> {
        if self
            .young
            .first()
            .is_some_and(|first| first.sequence <= sequence)
        {
            let index = self.young.binary_search_by_key(&sequence, |it| it.sequence);
            return Some(self.young.remove(index.ok()?).item);
        }
        let index = self.old.iter().position(|it| it.0 == mask)?;
        let Entry::Occupied(mut queue) = self.old[index].1.entry(tag & mask) else {
            return None;
        };
        let place = match queue.get().front()?.sequence == sequence {
            true => 0,
            false => queue
                .get()
                .binary_search_by_key(&sequence, |it| it.sequence)
                .ok()?,
        };
        let item = queue.get_mut().remove(place).map(|it| it.item);
        if queue.get().is_empty() {
            queue.remove();
        }
        if self.old[index].1.is_empty() {
            self.old.swap_remove(index);
        }
        item
    }

    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        let old = self
            .old
            .drain(..)
            .flat_map(|(_, table)| table.into_values().flatten());
        old.chain(self.young.drain()).map(|it| it.item)
    }
}

/// Messages that wait for a receive.
pub struct Unexpected<T> {
    young: VecDeque<(u64, T)>,
    /// By sequence number.
    old: FxHashMap<u64, (u64, T)>,
    last: u64,
    indexes: VecDeque<Index>,
}

/// The old messages by masked tag. One that was taken through another index stays until it is met.
struct Index {
    mask: u64,
    table: FxHashMap<u64, VecDeque<u64>>,
    entries: usize,
}

/// Where a message was found. Good until the queue next changes.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Young(usize),
    Old(u64),
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self {
            young: VecDeque::new(),
            old: FxHashMap::default(),
            last: 0,
            indexes: VecDeque::new(),
        }
    }
}

impl Index {
    fn add(&mut self, tag: u64, sequence: u64) {
        self.table
            .entry(tag & self.mask)
            .or_default()
            .push_back(sequence);
        self.entries += 1;
    }
}

impl<T> Unexpected<T> {
    #[inline]
    pub fn push(&mut self, tag: u64, item: T) {
        self.young.push_back((tag, item));
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.young.is_empty() && self.old.is_empty()
    }

    /// Removes the oldest message of all, if it matches and `accept` likes it.
    #[inline(always)]
    pub fn take_first(
        &mut self,
        tag: u64,
        mask: u64,
        accept: impl FnOnce(&T) -> bool,
    ) -> Option<(u64, T)> {
        let first = self
            .young
            .front()
            .filter(|first| (first.0 ^ tag) & mask == 0 && self.old.is_empty())?;
        if accept(&first.1) {
            self.young.pop_front()
        } else {
            None
        }
    }

    /// The oldest message that matches.
    #[inline(always)]
    pub fn find(&mut self, tag: u64, mask: u64) -> Option<Place> {
        if self.old.is_empty() && (self.young.front()?.0 ^ tag) & mask == 0 {
            return Some(Place::Young(0));
        }
        self.search(tag & mask, mask)
    }

    #[inline(never)]
    fn search(&mut self, tag: u64, mask: u64) -> Option<Place> {
        if let Some(sequence) = self.search_old(tag, mask) {
            return Some(Place::Old(sequence));
        }
        let found = self
            .young
            .iter()
            .take(SHALLOW)
            .position(|it| it.0 & mask == tag);
        if found.is_some() || self.young.len() <= SHALLOW {
            return found.map(Place::Young);
        }
        for message in self.young.drain(..) {
            self.last += 1;
            self.indexes
                .iter_mut()
                .for_each(|index| index.add(message.0, self.last));
            self.old.insert(self.last, message);
        }
        self.search_old(tag, mask).map(Place::Old)
    }

    fn search_old(&mut self, tag: u64, mask: u64) -> Option<u64> {
        if self.old.is_empty() {
            return None;
        }
        let position = self
            .indexes
            .iter()
            .position(|index| index.mask == mask)
            .unwrap_or_else(|| {
                let mut messages: Vec<_> = self
                    .old
                    .iter()
                    .map(|(&sequence, it)| (sequence, it.0))
                    .collect();
                messages.sort_unstable();
                let mut index = Index {
                    mask,
                    table: FxHashMap::default(),
                    entries: 0,
                };
                messages
                    .into_iter()
                    .for_each(|(sequence, tag)| index.add(tag, sequence));
                self.indexes.truncate(INDEXES - 1);
                self.indexes.push_front(index);
                0
            });
        let index = &mut self.indexes[position];
        let queue = index.table.get_mut(&tag)?;
        while let Some(&sequence) = queue.front() {
            if self.old.contains_key(&sequence) {
                return Some(sequence);
            }
            queue.pop_front();
            index.entries -= 1;
        }
        index.table.remove(&tag);
        None
    }

    pub fn get(&self, place: Place) -> &(u64, T) {
        match place {
            Place::Young(index) => &self.young[index],
            Place::Old(sequence) => &self.old[&sequence],
        }
    }

    #[inline]
    pub fn remove(&mut self, place: Place) -> (u64, T) {
        let message = match place {
            Place::Young(0) => self.young.pop_front(),
            Place::Young(index) => self.young.remove(index),
            Place::Old(sequence) => {
                // An index that is mostly stale is rebuilt when it is next needed.
                let live = self.old.len() - 1;
                self.indexes
                    .retain(|index| live > 0 && index.entries <= 4 * live + 64);
                let message = self.old.remove(&sequence);
                if live == 0 {
                    self.old = FxHashMap::default();
                }
                message
            }
        };
        message.expect("a place is good until the queue changes")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MASKS: [u64; 10] = [!0, 0, 1, 2, 3, 4, 5, 6, 7, 12];

    /// Against plain lists, through growth and shrinkage.
    #[test]
    fn both_queues_match_as_lists_do() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut posted, mut receives) = (Posted::default(), Vec::new());
            let (mut unexpected, mut messages) = (Unexpected::default(), Vec::new());
            for step in 0..3000 {
                let (tag, mask) = (random.u64(..16), MASKS[random.usize(..MASKS.len())]);
                if random.u8(..10) < if step / 500 % 2 == 0 { 7 } else { 2 } {
                    receives.push((tag, mask, posted.push(tag, mask, step), step));
                    unexpected.push(tag, step);
                    messages.push((tag, step));
                } else if random.u8(..8) == 0 && !receives.is_empty() {
                    let (tag, mask, sequence, item) =
                        receives.remove(random.usize(..receives.len()));
                    assert_eq!(
                        posted.remove(tag, mask, sequence),
                        Some(item),
                        "seed {seed}"
                    );
                    assert_eq!(posted.remove(tag, mask, sequence), None, "seed {seed}");
                } else {
                    let index = receives.iter().position(|it| (it.0 ^ tag) & it.1 == 0);
                    assert_eq!(
                        posted.take(tag),
                        index.map(|index| receives.remove(index).3),
                        "seed {seed}"
                    );
                    let index = messages.iter().position(|it| (it.0 ^ tag) & mask == 0);
                    let found = unexpected
                        .find(tag, mask)
                        .map(|place| unexpected.remove(place));
                    assert_eq!(
                        found,
                        index.map(|index| messages.remove(index)),
                        "seed {seed}"
                    );
                }
            }
        }
    }
}

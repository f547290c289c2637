//! A queue of plain values in one slice.
//!
//! Unlike a `VecDeque`'s, its `push` is sure to be inlined. A value that is passed through the stack
//! instead is read back in wider pieces than it was written in, and that waits for every earlier
//! store, those to a peer's ring included.

pub struct Queue<T> {
    values: Vec<T>,
    /// Those before this have been removed.
    start: usize,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            values: Vec::new(),
            start: 0,
        }
    }
}

impl<T: Copy> Queue<T> {
    #[inline(always)]
    pub fn push(&mut self, value: T) {
        if self.values.len() == self.values.capacity() {
            self.make_room();
        }
        self.values.push(value);
    }

    #[cold]
    fn make_room(&mut self) {
        self.values.drain(..std::mem::take(&mut self.start));
        self.values.reserve(self.values.len().max(64));
    }

    /// Moves whichever part is shorter, the values before it or those after.
    #[inline(always)]
    pub fn remove(&mut self, index: usize) -> T {
        let (value, at) = (self[index], self.start + index);
        if index > self.len() / 2 {
            return self.values.remove(at);
        }
        if index > 0 {
            self.values.copy_within(self.start..at, self.start + 1);
        }
        self.start += 1;
        value
    }

    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        self.values.drain(..).skip(std::mem::take(&mut self.start))
    }
}

impl<T> std::ops::Deref for Queue<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        self.values.get(self.start..).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn acts_as_a_list_and_reuses_its_room() {
        let (mut random, mut queue, mut list) =
            (fastrand::Rng::with_seed(1), Queue::default(), Vec::new());
        for value in 0..10_000 {
            queue.push(value);
            list.push(value);
            while list.len() > random.usize(..100) {
                let index = random.usize(..list.len());
                assert_eq!(queue.remove(index), list.remove(index));
            }
        }
        assert!(queue.values.capacity() <= 256);
        assert_eq!(queue.drain().collect::<Vec<_>>(), list);
        assert!(queue.is_empty());
    }
}

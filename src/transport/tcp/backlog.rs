//! Whether a link carries bytes as fast as one core can write them.
//!
//! If it does, a second link would only add work. What the kernel has yet to send just after a long write
//! tells.

/// A write is behind if more than this part of it is unsent.
const UNSENT_PART: usize = 4;
/// The verdict changes once the writes against it outnumber those for it by so many.
const EVIDENCE: u8 = 8;

#[derive(Default)]
pub(super) struct Backlog {
    pub keeps_up: bool,
    doubt: u8,
}

impl Backlog {
    /// Follows a write of `len` bytes.
    pub fn note(&mut self, len: usize, unsent: usize) {
        self.doubt = match (unsent <= len / UNSENT_PART) == self.keeps_up {
            true => self.doubt.saturating_sub(1),
            false => self.doubt + 1,
        };
        if self.doubt == EVIDENCE {
            (self.keeps_up, self.doubt) = (!self.keeps_up, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_of_writes_changes_the_verdict() {
        let mut backlog = Backlog::default();
        let mut after = |(count, unsent): (usize, &[usize])| {
            let writes = unsent.iter().cycle().take(count);
            writes.for_each(|&it| backlog.note(100, it));
            backlog.keeps_up
        };
        let runs = [
            (7, &[25][..]),
            (1, &[0]),
            (100, &[90, 0]),
            (7, &[26]),
            (1, &[900]),
        ];
        assert_eq!(runs.map(&mut after), [false, true, true, true, false]);
    }
}

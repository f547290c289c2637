//! A worker's copies on every device, and what has to live until each has ended.

use std::collections::VecDeque;
use std::task::Waker;

use super::{Device, DeviceSpan, End, Fault, Mover, Piece, Queue, Staging, Transfer};

/// A batch that has ended. Nothing touches its memory any more, even if it failed.
pub struct Finished<T> {
    pub owner: T,
    /// The piece that `gather` or `scatter` was given.
    pub piece: Option<Piece>,
    pub result: Result<(), Fault>,
}

struct Lane<T> {
    device: Device,
    /// This comes before `running`, so that a drop waits for the copies before their owners go.
    queue: Box<dyn Queue>,
    running: VecDeque<(T, Option<Piece>)>,
}

/// Starts batches of copies, and hands back each one's owner when it has ended.
///
/// A copy cannot be withdrawn, so there is no way to cancel, and a drop waits. The batches of one
/// device run in order. The copies of one batch do not, so they must not overlap.
pub struct Copier<T> {
    driver: &'static dyn Mover,
    lanes: Vec<Lane<T>>,
    /// Batches whose device had no queue to give.
    refused: VecDeque<Finished<T>>,
    unfinished: usize,
    batch: Vec<Transfer>,
}

impl<T> Copier<T> {
    /// Makes no call into the driver.
    pub fn new(driver: &'static dyn Mover) -> Self {
        Self {
            driver,
            lanes: Vec::new(),
            refused: VecDeque::new(),
            unfinished: 0,
            batch: Vec::new(),
        }
    }

    /// Starts a batch on `device`. An `Import` that it uses belongs in `owner`.
    pub fn copy(&mut self, device: Device, batch: impl IntoIterator<Item = Transfer>, owner: T) {
        self.start(device, batch, owner, None);
    }

    /// Starts copying `from` into a piece, end to end from `offset`. They must fit.
    pub fn gather(&mut self, from: &[DeviceSpan], to: Piece, offset: usize, owner: T) {
        let batch = staged(from, &to, offset);
        let batch = batch.map(|(span, end)| Transfer::new(end, span.into(), span.len()));
        self.start(from[0].device(), batch, owner, Some(to));
    }

    /// Starts filling each span from its offset in a piece. They must fit, and be on one device.
    pub fn scatter(&mut self, to: &[(DeviceSpan, usize)], from: Piece, owner: T) {
        let start = from.address();
        let batch = to.iter().map(|&(span, offset)| {
            assert!(offset.saturating_add(span.len()) <= Staging::PIECE);
            Transfer::new(span.into(), End::staged(start + offset as u64), span.len())
        });
        self.start(to[0].0.device(), batch, owner, Some(from));
    }

    fn start(
        &mut self,
        device: Device,
        batch: impl IntoIterator<Item = Transfer>,
        owner: T,
        piece: Option<Piece>,
    ) {
        self.batch.clear();
        for transfer in batch {
            transfer.join(&mut self.batch);
        }
        self.unfinished += 1;
        match self.lane(device) {
            Ok(index) => {
                let lane = &mut self.lanes[index];
                // SAFETY: the piece is kept until the batch ends. The makers of the other views
                // promised that they last while they are used, which is until `owner` is back.
                unsafe { lane.queue.start(&self.batch) };
                lane.running.push_back((owner, piece));
            }
            Err(fault) => self.refused.push_back(Finished {
                owner,
                piece,
                result: Err(fault),
            }),
        }
    }

    fn lane(&mut self, device: Device) -> Result<usize, Fault> {
        if let Some(index) = self.lanes.iter().position(|lane| lane.device == device) {
            return Ok(index);
        }
        let in_use = |lane: &Lane<T>| !lane.running.is_empty() || self.driver.is_alive(lane.device);
        self.lanes.retain(in_use);
        self.lanes.push(Lane {
            device,
            queue: self.driver.queue(device)?,
            running: VecDeque::new(),
        });
        Ok(self.lanes.len() - 1)
    }

    pub fn unfinished(&self) -> usize {
        self.unfinished
    }

    /// Whether every batch has been handed back.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.unfinished == 0
    }

    /// A batch that has ended, if there is one. It asks only about the oldest of each device.
    #[inline]
    pub fn poll(&mut self) -> Option<Finished<T>> {
        if self.is_idle() {
            return None;
        }
        let finished = self.refused.pop_front().or_else(|| {
            self.lanes.iter_mut().find_map(|lane| {
                let result = lane.queue.poll()?;
                let (owner, piece) = lane.running.pop_front()?;
                Some(Finished {
                    owner,
                    piece,
                    result,
                })
            })
        })?;
        self.unfinished -= 1;
        Some(finished)
    }

    /// Returns once `poll` can hand back every batch.
    pub fn wait(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.queue.wait());
    }

    /// Prepares for sleep, as `Queue::wake` does. Returns false if the caller has to go on polling.
    pub fn arm(&mut self, waker: &Waker) -> bool {
        let mut busy = self.lanes.iter_mut().filter(|it| !it.running.is_empty());
        self.refused.is_empty() && busy.all(|lane| lane.queue.wake(waker))
    }
}

/// Pairs each span with its place in a piece.
fn staged<'a>(
    spans: &'a [DeviceSpan],
    piece: &Piece,
    offset: usize,
) -> impl Iterator<Item = (DeviceSpan, End)> + use<'a> {
    let end = (spans.iter()).fold(offset, |end, span| end.saturating_add(span.len()));
    assert!(!spans.is_empty() && end <= Staging::PIECE);
    let mut address = piece.address() + offset as u64;
    spans.iter().map(move |&span| {
        let end = End::staged(address);
        address += span.len() as u64;
        (span, end)
    })
}

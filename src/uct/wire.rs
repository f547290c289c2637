//! Frames over a connection's byte stream.
//!
//! A frame is a head (kind, a number that the kind explains, and a length) and that many bytes.
//! The data of a put or a get follows its frame, so that it moves straight between the two buffers.

use std::collections::VecDeque;

use super::key::GET;
use super::regions::Claim;
use crate::error::{Error, Result};
use crate::sys::span::Src;
use crate::transport::shm::Express;
use crate::transport::{Conn, Kind};

pub const HEAD: usize = 8;

/// The most that follows a head.
pub const MAX_FRAME: usize = 64 << 10;

/// The kind of an active message. The head's number is its identifier.
pub const MESSAGE: u8 = 1;

#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub kind: u8,
    pub number: u8,
    pub len: usize,
}

impl Head {
    #[inline(always)]
    pub fn to_bytes(self) -> [u8; HEAD] {
        (u64::from(self.kind) | u64::from(self.number) << 8 | (self.len as u64) << 32).to_le_bytes()
    }

    #[inline(always)]
    pub fn parse(bytes: [u8; HEAD]) -> Self {
        let word = u64::from_le_bytes(bytes);
        Self {
            kind: word as u8,
            number: (word >> 8) as u8,
            len: (word >> 32) as usize,
        }
    }
}

/// The head of an active message of `len` bytes.
#[inline(always)]
pub fn message_head(id: u8, len: usize) -> [u8; HEAD] {
    let (kind, number) = (MESSAGE, id);
    Head { kind, number, len }.to_bytes()
}

/// Output that the connection has not taken yet.
pub enum Piece {
    /// With how much of it is written.
    Copied(Vec<u8>, usize),
    /// The application's, until an operation completes.
    Lent(Src<'static>),
    /// The answer to a get.
    Claimed(Claim),
}

pub struct Wire {
    pub conn: Conn,
    output: VecDeque<Piece>,
    /// How many pieces have left `output`.
    drained: u64,
    /// The size of the frame that is being looked at in the connection's own buffer.
    lent: usize,
    /// A frame that comes in pieces, and how much of it is here.
    partial: Vec<u8>,
    filled: usize,
}

impl Wire {
    pub fn new(conn: Conn) -> Box<Self> {
        Box::new(Self {
            conn,
            output: VecDeque::new(),
            drained: 0,
            lent: 0,
            partial: Vec::new(),
            filled: 0,
        })
    }

    /// How many pieces wait for room.
    #[inline(always)]
    pub fn backlog(&self) -> usize {
        self.output.len()
    }

    /// Names the end of what was sent so far, for `has_written`.
    pub fn mark(&self) -> u64 {
        self.drained + self.output.len() as u64
    }

    pub fn has_written(&self, mark: u64) -> bool {
        self.drained >= mark
    }

    /// Whether what was written would outlive the connection. The kernel goes on sending for a
    /// closed socket, so a delayed acknowledgement is not worth the wait.
    pub fn is_safe_to_drop(&self) -> bool {
        self.conn.kind() == Kind::Tcp || self.conn.delivered()
    }

    fn write(&mut self, parts: &[Src<'_>]) -> usize {
        match self.output.is_empty() {
            true => self.conn.write(parts),
            false => 0,
        }
    }

    /// Sends all of `parts`, keeping a copy of what does not fit now.
    pub fn send(&mut self, parts: &[Src<'_>]) {
        let mut written = self.write(parts);
        let mut rest = Vec::new();
        for part in parts {
            part.skip(written).append_to(&mut rest);
            written = written.saturating_sub(part.len());
        }
        if !rest.is_empty() {
            self.queue(Piece::Copied(rest, 0));
        }
    }

    /// Sends `frame` and as much of `data` as fits now, which it returns. Queue the rest next.
    pub fn send_with(&mut self, frame: &[u8], data: Src<'_>) -> usize {
        let written = self.write(&[frame.into(), data]);
        if written < frame.len() {
            self.queue(Piece::Copied(frame.to_vec(), written));
        }
        written.saturating_sub(frame.len())
    }

    pub fn queue(&mut self, piece: Piece) {
        self.output.push_back(piece);
    }

    /// Writes queued output. Fails if a region was closed in the middle of a get.
    pub fn drain(&mut self) -> Result {
        while let Some(piece) = self.output.front_mut() {
            let left = match piece {
                Piece::Copied(bytes, written) => {
                    *written += self.conn.write(&[bytes[*written..].into()]);
                    bytes.len() - *written
                }
                Piece::Lent(data) => {
                    *data = data.skip(self.conn.write(&[*data]));
                    data.len()
                }
                Piece::Claimed(claim) => {
                    let written = claim.with(GET, |data| self.conn.write(&[data.as_src()]));
                    *claim = claim.skip(written.ok_or(Error::InvalidAddr)?);
                    claim.len
                }
            };
            if left > 0 {
                break;
            }
            self.output.pop_front();
            self.drained += 1;
        }
        Ok(())
    }

    /// Shows the next frame to `view`, if all of it has come. Its bytes stay where they are until
    /// `release`, which must come before any other input is read.
    #[inline(always)]
    pub fn next<R>(&mut self, view: impl FnOnce(Head, Src<'_>) -> R) -> Result<Option<R>> {
        if self.filled == 0 {
            let input = self.conn.peek()?;
            if input.is_empty() {
                return Ok(None);
            }
            if let Some(head) = input.first().map(Head::parse)
                && input.len() - HEAD >= head.len
            {
                self.lent = HEAD + head.len;
                return Ok(Some(view(head, input.skip(HEAD).take(head.len))));
            }
        }
        let head = self.gather()?;
        Ok(head.map(|head| view(head, self.partial[HEAD..][..head.len].into())))
    }

    /// The connection's rings, if it has any and stands between two frames.
    pub fn rings(&self) -> Option<&Express> {
        match &self.conn {
            Conn::Shm(conn) if self.filled == 0 && self.lent == 0 => Some(conn.rings()),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn release(&mut self) {
        if self.lent > 0 {
            self.conn.consume(std::mem::take(&mut self.lent));
        }
    }

    #[inline(never)]
    fn gather(&mut self) -> Result<Option<Head>> {
        loop {
            let head = self.partial[..self.filled].first_chunk().copied();
            let head = head.map(Head::parse);
            let wanted = HEAD + head.map_or(0, |head| head.len);
            if wanted > HEAD + MAX_FRAME {
                return Err(Error::Io);
            }
            if self.filled == wanted {
                self.filled = 0;
                return Ok(head);
            }
            if self.partial.len() < wanted {
                self.partial.resize(wanted, 0);
            }
            match self
                .conn
                .read((&mut self.partial[self.filled..wanted]).into())?
            {
                0 => return Ok(None),
                count => self.filled += count,
            }
        }
    }
}

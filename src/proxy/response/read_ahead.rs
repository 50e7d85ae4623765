//! The part of a response that has been read from its app, and that a slow client has yet to take.

use std::sync::Arc;

use bytes::{Buf, Bytes};

use crate::spool::{Space, Spool};
use crate::telemetry::Reason;

/// A response that is further ahead than this waits for its client, so that one endless body cannot use the whole budget.
const MOST_BYTES: u64 = 1 << 30;
/// Each slow client has one piece in memory, outside the budget.
const PIECE_BYTES: usize = 32 * 1024;

pub(super) struct ReadAhead {
    space: Arc<Space>,
    spool: Spool,
    /// The disk or the budget had no room for these bytes, which come after the spool's.
    overflow: Bytes,
}

impl ReadAhead {
    pub fn new(space: Arc<Space>) -> Self {
        Self { spool: Spool::new(space.clone()), overflow: Bytes::new(), space }
    }

    pub fn len(&self) -> u64 {
        self.spool.len() + self.overflow.len() as u64
    }

    /// Half of the budget is left for request bodies, which are refused when it is full. A response only waits.
    pub fn has_room(&self) -> bool {
        self.overflow.is_empty() && self.spool.len() < MOST_BYTES && self.space.held() < self.space.limit() / 2
    }

    /// Call this only while there is room.
    pub fn push(&mut self, mut piece: Bytes) {
        let before = self.spool.len();
        if self.spool.push(&piece).is_err() {
            piece.advance((self.spool.len() - before) as usize);
            self.overflow = piece;
        }
    }

    pub fn pop(&mut self) -> Result<Option<Bytes>, Reason> {
        match self.spool.pop(PIECE_BYTES).map_err(|_| Reason::BuffersFull)? {
            Some(piece) => Ok(Some(piece)),
            None if self.overflow.is_empty() => Ok(None),
            None => Ok(Some(std::mem::take(&mut self.overflow))),
        }
    }
}

//! The one budget that all buffered bodies share.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

use super::disk::{BLOCK_BYTES, Block, Disk};

/// The part of the budget that may be in memory.
pub(super) const MEMORY_BYTES: usize = 16 << 20;

pub struct Space {
    limit: AtomicU64,
    in_memory: AtomicU64,
    disk: Arc<Disk>,
}

/// Bytes of memory that count against the budget until this is dropped.
pub struct Reservation {
    space: Arc<Space>,
    bytes: u64,
}

struct ReservedBytes {
    bytes: Vec<u8>,
    _reservation: Reservation,
}

impl Space {
    /// It has no room until it is given a limit. What goes to disk goes to a nameless file in `folder`.
    pub fn new(folder: PathBuf) -> Self {
        Self { limit: AtomicU64::new(0), in_memory: AtomicU64::new(0), disk: Arc::new(Disk::new(folder)) }
    }

    pub fn set_limit(&self, bytes: u64) {
        self.limit.store(bytes, Relaxed);
    }

    pub fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    /// The bytes in memory and on disk together.
    pub fn held(&self) -> u64 {
        self.in_memory.load(Relaxed) + self.disk.held()
    }

    pub fn reserve_memory(self: &Arc<Self>, bytes: usize) -> Option<Reservation> {
        let mut reservation = Reservation::empty(self.clone());
        reservation.grow(bytes).then_some(reservation)
    }

    pub(super) fn take_block(&self) -> Option<Block> {
        if self.held() + BLOCK_BYTES as u64 > self.limit() {
            return None;
        }
        self.disk.take_block()
    }
}

impl Reservation {
    pub(super) fn empty(space: Arc<Space>) -> Self {
        Self { space, bytes: 0 }
    }

    /// Returns whether the budget had room.
    pub(super) fn grow(&mut self, bytes: usize) -> bool {
        let bytes = bytes as u64;
        let most = self.space.limit().saturating_sub(self.space.disk.held()).min(MEMORY_BYTES as u64);
        let add = |held: u64| (held + bytes <= most).then_some(held + bytes);
        let has_room = self.space.in_memory.fetch_update(Relaxed, Relaxed, add).is_ok();
        if has_room {
            self.bytes += bytes;
        }
        has_room
    }

    /// The reservation then lasts as long as any part of the bytes does.
    pub fn attach_to(self, bytes: Vec<u8>) -> Bytes {
        Bytes::from_owner(ReservedBytes { bytes, _reservation: self })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.space.in_memory.fetch_sub(self.bytes, Relaxed);
    }
}

impl AsRef<[u8]> for ReservedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

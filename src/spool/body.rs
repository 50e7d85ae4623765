//! One body's bytes, in memory and on disk.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::disk::{BLOCK_BYTES, Block};
use super::space::{Reservation, Space};

/// One body keeps this much in memory, and the rest on disk.
pub const MEMORY_BYTES_EACH: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SpoolError {
    #[error("the body alone is larger than max_buffered")]
    TooLarge,
    #[error("other bodies have used up max_buffered, or the disk is full")]
    Full,
}

/// Bytes that leave in the order in which they came. Their room is given back as they leave.
pub struct Spool {
    space: Arc<Space>,
    /// These bytes come before those in the blocks.
    memory: Vec<u8>,
    memory_reservation: Reservation,
    blocks: VecDeque<Block>,
    length: u64,
}

impl Spool {
    pub fn new(space: Arc<Space>) -> Self {
        Self {
            memory: Vec::new(),
            memory_reservation: Reservation::empty(space.clone()),
            blocks: VecDeque::new(),
            length: 0,
            space,
        }
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn is_all_in_memory(&self) -> bool {
        self.blocks.is_empty()
    }

    /// After an error, it holds as many of the bytes as there was room for.
    pub fn push(&mut self, bytes: &[u8]) -> Result<(), SpoolError> {
        if self.blocks.is_empty() && self.make_room_in_memory(bytes.len()) {
            self.memory.extend_from_slice(bytes);
            self.length += bytes.len() as u64;
            return Ok(());
        }
        self.push_to_disk(bytes)
    }

    /// Takes the oldest bytes, or returns `None` if it is empty. It reads at `most` so many from disk.
    pub fn pop(&mut self, most: usize) -> io::Result<Option<Bytes>> {
        let piece = if !self.memory.is_empty() {
            let reservation = std::mem::replace(&mut self.memory_reservation, Reservation::empty(self.space.clone()));
            reservation.attach_to(std::mem::take(&mut self.memory))
        } else if let Some(block) = self.blocks.front_mut() {
            let piece = block.read(most)?;
            self.blocks.pop_front_if(|block| block.is_read());
            piece
        } else {
            return Ok(None);
        };
        self.length -= piece.len() as u64;
        Ok(Some(piece))
    }

    fn make_room_in_memory(&mut self, more: usize) -> bool {
        let needed = self.memory.len() + more;
        if needed <= self.memory.capacity() {
            return true;
        }
        if needed > MEMORY_BYTES_EACH {
            return false;
        }
        // The vector grows here and not by itself, so that the budget counts its spare capacity too.
        let capacity = needed.max(self.memory.capacity() * 2).min(MEMORY_BYTES_EACH);
        if !self.memory_reservation.grow(capacity - self.memory.capacity()) {
            return false;
        }
        self.memory.reserve_exact(capacity - self.memory.len());
        true
    }

    fn push_to_disk(&mut self, mut bytes: &[u8]) -> Result<(), SpoolError> {
        while !bytes.is_empty() {
            let block = match self.blocks.back_mut() {
                Some(block) if !block.is_full() => block,
                _ => {
                    let block = self.take_block()?;
                    self.blocks.push_back_mut(block)
                }
            };
            let written = block.append(bytes).map_err(|_| SpoolError::Full)?;
            self.length += written as u64;
            bytes = &bytes[written..];
        }
        Ok(())
    }

    fn take_block(&self) -> Result<Block, SpoolError> {
        let alone = self.memory.capacity() + (self.blocks.len() + 1) * BLOCK_BYTES;
        if alone as u64 > self.space.limit() {
            return Err(SpoolError::TooLarge);
        }
        self.space.take_block().ok_or(SpoolError::Full)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn space(limit: u64) -> (tempfile::TempDir, Arc<Space>) {
        let folder = tempfile::tempdir().unwrap();
        let space = Arc::new(Space::new(folder.path().into()));
        space.set_limit(limit);
        (folder, space)
    }

    #[test]
    fn spools_that_share_the_disk_each_give_back_their_own_bytes_and_then_their_room() {
        let (_folder, space) = space(1 << 30);
        let mut random = fastrand::Rng::with_seed(15);
        let mut spools: Vec<_> = (0..4).map(|_| (Spool::new(space.clone()), VecDeque::<u8>::new())).collect();
        for _ in 0..400 {
            let (spool, expected) = &mut spools[random.usize(..4)];
            if random.bool() {
                let most = random.choice([10, 40_000, 300_000]).unwrap();
                let mut bytes = vec![0; random.usize(..most)];
                random.fill(&mut bytes);
                spool.push(&bytes).unwrap();
                expected.extend(bytes);
            } else {
                let piece = spool.pop(50_000).unwrap().unwrap_or_default();
                assert_eq!(piece.is_empty(), expected.is_empty());
                assert!(piece == expected.drain(..piece.len()).collect::<Vec<_>>());
            }
            assert_eq!(spool.len(), expected.len() as u64);
        }
        drop(spools);
        assert_eq!(space.held(), 0);
    }

    #[test]
    fn a_body_is_refused_when_it_or_all_together_pass_the_limit() {
        let (_folder, space) = space(1 << 20);
        assert_eq!(Spool::new(space.clone()).push(&vec![0; (1 << 20) + 1]), Err(SpoolError::TooLarge));
        let mut first = Spool::new(space.clone());
        assert_eq!(first.push(&vec![0; 1 << 20]), Ok(()));
        assert_eq!(Spool::new(space.clone()).push(b"x"), Err(SpoolError::Full));
        drop(first);
        assert_eq!(Spool::new(space).push(b"x"), Ok(()));
    }

    #[test]
    fn small_bodies_go_to_disk_once_the_memory_is_used_up() {
        let (_folder, space) = space(1 << 30);
        let _others = space.reserve_memory(crate::spool::space::MEMORY_BYTES).unwrap();
        let mut spool = Spool::new(space);
        spool.push(b"small").unwrap();
        assert!(!spool.is_all_in_memory());
        assert_eq!(spool.pop(usize::MAX).unwrap().unwrap(), "small");
    }
}

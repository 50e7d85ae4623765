//! A part of a file, on its way to the client.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use crate::spool::Space;

const PIECE_BYTES: u64 = 128 * 1024;
/// The size of a piece while clients that do not read have used up the memory for bodies.
const SMALL_PIECE_BYTES: u64 = 8 * 1024;

pub(in crate::proxy) struct FileBody {
    pub file: Rc<File>,
    pub left: Range<u64>,
    pub space: Arc<Space>,
}

impl FileBody {
    pub(super) fn remaining(&self) -> u64 {
        self.left.end - self.left.start
    }

    /// Returns `None` if the file has been cut short, or cannot be read.
    pub(super) fn next_piece(&mut self) -> Option<Bytes> {
        let reservation = self.space.reserve_memory(self.remaining().min(PIECE_BYTES) as usize);
        let most = if reservation.is_some() { PIECE_BYTES } else { SMALL_PIECE_BYTES };
        let wanted = self.remaining().min(most) as usize;
        let piece = crate::sys::files::read_piece(&self.file, self.left.start, wanted).ok()?;
        if piece.is_empty() {
            return None;
        }
        self.left.start += piece.len() as u64;
        match reservation {
            Some(reservation) => Some(reservation.attach_to(piece)),
            None => Some(piece.into()),
        }
    }

    /// Returns zero if the file has been cut short.
    pub(super) fn send_to(&mut self, socket: impl AsFd) -> io::Result<usize> {
        let wanted = self.remaining().min(1 << 30) as usize;
        crate::sys::files::send_to_socket(&self.file, socket, &mut self.left.start, wanted)
    }
}

//! A part of a file, on its way to the client.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::open::Content;
use crate::proxy::connection::{Activity, Hold};
use crate::proxy::response::ResponseBody;
use crate::spool::Space;

const PIECE_BYTES: u64 = 128 * 1024;
/// The size of a piece while clients that do not read have used up the memory for bodies.
const SMALL_PIECE_BYTES: u64 = 8 * 1024;

pub(in crate::proxy) struct FileBody {
    file: Rc<File>,
    left: Range<u64>,
    serving: Hold,
    space: Arc<Space>,
}

impl FileBody {
    pub(super) fn of(
        content: &Content,
        range: Range<u64>,
        activity: &Rc<Activity>,
        space: &Arc<Space>,
    ) -> ResponseBody {
        match content {
            Content::Read(bytes) => ResponseBody::Whole(bytes.slice(range.start as usize..range.end as usize)),
            Content::Open(file) => ResponseBody::File(Box::new(Self {
                file: file.clone(),
                left: range,
                serving: activity.serve(),
                space: space.clone(),
            })),
        }
    }

    pub fn remaining(&self) -> u64 {
        self.left.end - self.left.start
    }

    /// `None` if the file has been cut short, or cannot be read.
    pub fn next_piece(&mut self) -> Option<Bytes> {
        let piece = self.read();
        // If we are not asked for the next piece, it is because the client is not reading.
        self.serving.activity().await_reader(self.remaining() > 0);
        piece
    }

    /// Zero if the file has been cut short.
    pub fn send_to(&mut self, socket: impl AsFd) -> io::Result<usize> {
        let wanted = self.remaining().min(1 << 30) as usize;
        Ok(rustix::fs::sendfile(socket, &self.file, Some(&mut self.left.start), wanted)?)
    }

    fn read(&mut self) -> Option<Bytes> {
        let reservation = self.space.reserve_memory(self.remaining().min(PIECE_BYTES) as usize);
        let most = if reservation.is_some() { PIECE_BYTES } else { SMALL_PIECE_BYTES };
        let wanted = self.remaining().min(most) as usize;
        let mut piece = Vec::with_capacity(wanted);
        rustix::io::pread(&self.file, rustix::buffer::spare_capacity(&mut piece), self.left.start).ok()?;
        piece.truncate(wanted);
        self.left.start += piece.len() as u64;
        match reservation {
            _ if piece.is_empty() => None,
            Some(reservation) => Some(reservation.attach_to(piece)),
            None => Some(piece.into()),
        }
    }
}

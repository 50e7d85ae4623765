//! A part of a file, on its way to the client.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::rc::Rc;

use bytes::Bytes;

use super::open::Content;
use crate::proxy::connection::{Activity, Hold};
use crate::proxy::response::ResponseBody;

const PIECE_BYTES: u64 = 128 * 1024;

pub(in crate::proxy) struct FileBody {
    file: Rc<File>,
    left: Range<u64>,
    serving: Hold,
}

impl FileBody {
    pub(super) fn of(content: &Content, range: Range<u64>, activity: &Rc<Activity>) -> ResponseBody {
        match content {
            Content::Read(bytes) => ResponseBody::Whole(bytes.slice(range.start as usize..range.end as usize)),
            Content::Open(file) => {
                ResponseBody::File(Box::new(Self { file: file.clone(), left: range, serving: activity.serve() }))
            }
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
        let wanted = self.remaining().min(PIECE_BYTES) as usize;
        let mut piece = Vec::with_capacity(wanted);
        rustix::io::pread(&self.file, rustix::buffer::spare_capacity(&mut piece), self.left.start).ok()?;
        piece.truncate(wanted);
        self.left.start += piece.len() as u64;
        (!piece.is_empty()).then(|| piece.into())
    }
}

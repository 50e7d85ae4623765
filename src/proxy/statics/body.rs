//! A part of a file, on its way to the client.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::rc::Rc;

use bytes::Bytes;

use crate::proxy::connection::{Activity, Hold};
use crate::proxy::response::{ProxyError, ResponseBody};

const PIECE_BYTES: u64 = 128 * 1024;
/// A file up to this size is read at once. A larger one is cheaper to have the kernel send.
const SMALL_BYTES: u64 = 16 * 1024;

pub(in crate::proxy) struct FileBody {
    file: File,
    left: Range<u64>,
    serving: Hold,
}

impl FileBody {
    pub(super) fn of(file: File, range: Range<u64>, activity: &Rc<Activity>) -> Result<ResponseBody, ProxyError> {
        let mut body = Self { file, left: range, serving: activity.serve() };
        match body.remaining() {
            0 => Ok(ResponseBody::EMPTY),
            1..=SMALL_BYTES => {
                body.read().filter(|_| body.remaining() == 0).map(ResponseBody::Whole).ok_or(ProxyError::UnreadableFile)
            }
            _ => Ok(ResponseBody::File(Box::new(body))),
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

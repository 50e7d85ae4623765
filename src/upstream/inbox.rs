//! Bytes read from a socket, in a buffer that follows the size of what comes.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

const SMALLEST_READ: usize = 4 * 1024;
const LARGEST_READ: usize = 256 * 1024;

pub struct Inbox {
    pub bytes: BytesMut,
    read_size: usize,
}

impl Default for Inbox {
    fn default() -> Self {
        Self { bytes: BytesMut::new(), read_size: SMALLEST_READ }
    }
}

impl Inbox {
    /// Reads once, and at `most` so much. Zero is the end of the stream.
    pub fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut (impl AsyncRead + Unpin),
        most: usize,
    ) -> Poll<io::Result<usize>> {
        let wanted = self.read_size.min(most);
        if self.bytes.capacity() - self.bytes.len() < wanted / 2 {
            self.bytes.reserve(wanted);
        }
        let room = (self.bytes.capacity() - self.bytes.len()).min(most);
        let count = ready!(pin!(stream.read_buf(&mut (&mut self.bytes).limit(room))).poll(cx))?;
        if count == room {
            self.read_size = (self.read_size * 4).min(LARGEST_READ);
        } else if count < self.read_size / 8 {
            self.read_size = (self.read_size / 2).max(SMALLEST_READ);
        }
        Poll::Ready(Ok(count))
    }

    /// A connection that has carried a large body must not keep a large buffer while it is idle.
    pub fn shrink(&mut self) {
        if self.read_size > 4 * SMALLEST_READ && self.bytes.is_empty() {
            *self = Self::default();
        }
    }
}

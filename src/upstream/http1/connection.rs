//! A socket to an app, with its buffers.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::upstream::LazyTimer;
use idlewake_http1::HeadParser;

const SMALLEST_READ: usize = 8 * 1024;
const LARGEST_READ: usize = 256 * 1024;

pub struct Connection {
    pub(super) stream: TcpStream,
    pub(super) received: BytesMut,
    pub(super) outgoing: Vec<u8>,
    pub(super) parser: HeadParser,
    pub(super) timer: LazyTimer,
    pub(super) is_remote: bool,
    read_size: usize,
    /// The worker whose event loop watches the socket.
    pub worker: usize,
}

impl Connection {
    pub fn new(stream: TcpStream, worker: usize, is_remote: bool) -> Box<Self> {
        Box::new(Self {
            stream,
            received: BytesMut::new(),
            outgoing: Vec::new(),
            parser: HeadParser::default(),
            timer: LazyTimer::default(),
            is_remote,
            read_size: SMALLEST_READ,
            worker,
        })
    }

    /// Moves the socket to the calling worker's event loop, if it is on another's.
    pub fn take_over(self: Box<Self>, worker: usize) -> io::Result<Box<Self>> {
        if self.worker == worker {
            return Ok(self);
        }
        Ok(Self::new(TcpStream::from_std(self.stream.into_std()?)?, worker, self.is_remote))
    }

    /// Whether the app has neither closed it nor sent anything unasked. No system call, unless it has.
    pub fn is_quiet(&self) -> bool {
        self.stream.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// Reads once. Zero is the end of the stream.
    pub(super) fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        ready!(self.stream.poll_read_ready(cx))?;
        self.received.reserve(self.read_size);
        let count = ready!(pin!(self.stream.read_buf(&mut self.received)).poll(cx))?;
        if count >= self.read_size {
            self.read_size = (self.read_size * 4).min(LARGEST_READ);
        } else if count < self.read_size / 8 {
            self.read_size = (self.read_size / 2).max(SMALLEST_READ);
        }
        Poll::Ready(Ok(count))
    }
}

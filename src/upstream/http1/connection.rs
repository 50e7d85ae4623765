//! A socket to an app, with its buffers.

use std::io;

use idlewake_http1::HeadParser;
use tokio::net::TcpStream;

use crate::sys::tcp::Parcel;
use crate::upstream::Inbox;
use crate::upstream::app_timer::AppTimer;

pub struct Connection {
    pub(super) stream: TcpStream,
    pub(super) inbox: Inbox,
    pub(super) outbox: Parcel,
    pub(super) parser: HeadParser,
    pub(super) timer: AppTimer,
    pub(super) is_remote: bool,
    /// The worker whose event loop watches the socket.
    pub worker: usize,
}

impl Connection {
    pub fn new(stream: TcpStream, worker: usize, is_remote: bool) -> Box<Self> {
        Box::new(Self {
            stream,
            inbox: Inbox::default(),
            outbox: Parcel::default(),
            parser: HeadParser::default(),
            timer: AppTimer::default(),
            is_remote,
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
}

//! The bytes that go one way through a connection. A flow that is not held up by its reader has no buffer and no pipe.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use crate::sys::pipes::Pipe;
use crate::sys::tcp::{self, Departure};

/// The most that one read copies, and so the most that a flow holds in memory.
const COPY_BYTES: usize = 64 * 1024;
/// After a piece of this size the next is spliced. For smaller ones a copy costs less.
const BULK_BYTES: usize = 16 * 1024;

thread_local! {
    static COPY_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; COPY_BYTES]);
}

/// The socket of a flow that has failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FailedSocket {
    Source,
    Sink,
}

enum FlowState {
    Reading,
    Writing(Bytes),
    Splicing(Pipe),
    Closing,
    Closed,
}

pub(super) struct Flow {
    state: FlowState,
    is_bulk: bool,
    /// How many bytes have been read.
    pub bytes: u64,
}

impl Flow {
    /// `unsent` has been read from the source already.
    pub fn new(unsent: Vec<u8>) -> Self {
        let bytes = unsent.len() as u64;
        let state = if unsent.is_empty() { FlowState::Reading } else { FlowState::Writing(unsent.into()) };
        Self { state, is_bulk: false, bytes }
    }

    /// Whether it has passed on all that has come, and waits for more.
    pub fn is_reading(&self) -> bool {
        matches!(self.state, FlowState::Reading)
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.state, FlowState::Closed)
    }

    /// Is ready once the source has closed its side and the sink has been told.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut TcpStream,
        sink: &mut TcpStream,
    ) -> Poll<Result<(), FailedSocket>> {
        loop {
            match &mut self.state {
                FlowState::Reading if self.is_bulk => {
                    ready!(self.poll_fill_pipe(cx, source)).map_err(|_| FailedSocket::Source)?;
                }
                FlowState::Reading => {
                    ready!(COPY_BUFFER.with_borrow_mut(|buffer| self.poll_copy(cx, source, sink, buffer)))?;
                }
                FlowState::Writing(rest) => {
                    let count = ready!(Pin::new(&mut *sink).poll_write(cx, rest)).map_err(|_| FailedSocket::Sink)?;
                    rest.advance(count);
                    if rest.is_empty() {
                        self.state = FlowState::Reading;
                    }
                }
                FlowState::Splicing(pipe) => {
                    ready!(tcp::poll_io(sink, cx, Interest::WRITABLE, || pipe.drain(&*sink)))
                        .map_err(|_| FailedSocket::Sink)?;
                    if pipe.is_empty() {
                        self.state = FlowState::Reading;
                    }
                }
                FlowState::Closing => {
                    // A sink that has gone shows in the other flow, which reads from it.
                    let _ = ready!(Pin::new(&mut *sink).poll_shutdown(cx));
                    self.state = FlowState::Closed;
                }
                FlowState::Closed => return Poll::Ready(Ok(())),
            }
        }
    }

    fn poll_copy(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut TcpStream,
        sink: &mut TcpStream,
        buffer: &mut [u8],
    ) -> Poll<Result<(), FailedSocket>> {
        let mut buffer = ReadBuf::new(buffer);
        ready!(Pin::new(source).poll_read(cx, &mut buffer)).map_err(|_| FailedSocket::Source)?;
        let piece = buffer.filled();
        self.note_piece(piece.len());
        if piece.is_empty() {
            self.state = FlowState::Closing;
            return Poll::Ready(Ok(()));
        }
        let sent = match tcp::poll_send(sink, cx, piece, Departure::Now) {
            Poll::Ready(result) => result.map_err(|_| FailedSocket::Sink)?,
            Poll::Pending => 0,
        };
        if sent < piece.len() {
            self.state = FlowState::Writing(Bytes::copy_from_slice(&piece[sent..]));
        }
        Poll::Ready(Ok(()))
    }

    /// Where no pipe is free or no byte comes, the next step is a copy, which also finds the end of the stream.
    fn poll_fill_pipe(&mut self, cx: &mut Context<'_>, source: &TcpStream) -> Poll<io::Result<()>> {
        ready!(source.poll_read_ready(cx))?;
        let Some(mut pipe) = Pipe::take() else {
            self.is_bulk = false;
            return Poll::Ready(Ok(()));
        };
        let count = ready!(tcp::poll_io(source, cx, Interest::READABLE, || pipe.fill(source, u64::MAX)))?;
        self.note_piece(count);
        if count > 0 {
            self.state = FlowState::Splicing(pipe);
        }
        Poll::Ready(Ok(()))
    }

    fn note_piece(&mut self, length: usize) {
        self.bytes += length as u64;
        self.is_bulk = length >= BULK_BYTES;
    }
}

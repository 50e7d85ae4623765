//! The body of an app's response, read as the client takes it.

use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::Frame;

use crate::delivery::DeliveryError;
use crate::proxy::client::WatchedSocket;
use crate::sys::pipes::Pipe;
use crate::sys::tcp::Parcel;
use crate::telemetry::Reason;
use crate::upstream::{Connection, Exchange};

pub(in crate::proxy) struct Relay {
    exchange: Exchange,
    silence_limit: Duration,
    /// A pipe is held only while it has bytes that the client has yet to take.
    pipe: Option<Pipe>,
}

/// Which side failed while the kernel was moving a body.
pub(in crate::proxy) enum SendError {
    Source(Reason),
    Client,
}

impl From<io::Error> for SendError {
    fn from(_: io::Error) -> Self {
        Self::Client
    }
}

impl Relay {
    pub fn new(exchange: Exchange, silence_limit: Duration) -> Box<Self> {
        Box::new(Self { exchange, silence_limit, pipe: None })
    }

    pub(super) fn remaining(&self) -> Option<u64> {
        self.exchange.remaining()
    }

    pub(super) fn is_complete(&self) -> bool {
        self.pipe.is_none() && self.exchange.is_complete()
    }

    pub(super) fn into_reusable(self) -> Option<Connection> {
        self.exchange.into_reusable()
    }

    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Reason>> {
        self.exchange.poll_body(cx, self.silence_limit).map_err(DeliveryError::reason_in_body)
    }

    /// Moves some of the body to the client through a pipe. Returns `None` if the next piece must be copied.
    pub(super) fn poll_splice(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut WatchedSocket,
    ) -> Option<Poll<Result<usize, SendError>>> {
        let mut pipe = match self.pipe.take() {
            Some(pipe) => pipe,
            None if self.exchange.is_worth_splicing() => Pipe::take()?,
            None => return None,
        };
        let sent = self.poll_through(cx, &mut pipe, socket);
        if !pipe.is_empty() {
            self.pipe = Some(pipe);
        }
        Some(sent)
    }

    fn poll_through(
        &mut self,
        cx: &mut Context<'_>,
        pipe: &mut Pipe,
        socket: &mut WatchedSocket,
    ) -> Poll<Result<usize, SendError>> {
        if pipe.is_empty() {
            ready!(self.exchange.poll_splice(cx, pipe, self.silence_limit))
                .map_err(|error| SendError::Source(DeliveryError::reason_in_body(error)))?;
        }
        socket.poll_write_after(cx, &mut Parcel::default(), |socket| pipe.drain(socket)).map_err(SendError::from)
    }
}

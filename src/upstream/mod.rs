//! HTTP to an app, in either version. A connection carries one request at a time, and belongs to a slot.

mod address;
mod body;
mod http1;
mod http2;
mod inbox;
mod message;
mod timer;

use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use hyper::body::Frame;
use idlewake_http1::Fields;
use tokio::net::TcpStream;

pub use address::{Address, MACHINE_SILENCE};
pub use body::RequestBody;
pub use inbox::Inbox;
pub use message::{ExchangeError, HeadLimits, HeaderSink, Outgoing, Reached};
pub use timer::LazyTimer;

use crate::config::Protocol;
use crate::sys::pipes::Pipe;

/// The worker number of connections that the control thread opens.
pub const CONTROL_THREAD: usize = usize::MAX;

pub struct Connection(Either<Box<http1::Connection>, Box<http2::Connection>>);

/// One request and its response, flowing in both directions at once.
pub struct Exchange(Either<http1::Exchange, Box<http2::Exchange>>);

enum Either<A, B> {
    Http1(A),
    Http2(B),
}

/// Makes the same call on whichever version it holds.
macro_rules! either {
    ($value:expr, $inner:ident => $call:expr) => {
        match $value {
            Either::Http1($inner) => $call,
            Either::Http2($inner) => $call,
        }
    };
}

impl Connection {
    pub async fn open(address: &Address, protocol: Protocol, worker: usize) -> io::Result<Self> {
        let stream = address.connect().await?;
        Ok(Self(match protocol {
            Protocol::Http1 => Either::Http1(http1::Connection::new(stream, worker, address.other_machine().is_some())),
            Protocol::H2c => Either::Http2(http2::Connection::new(stream, worker).await?),
        }))
    }

    /// Makes it usable on the calling worker.
    pub fn take_over(self, worker: usize) -> io::Result<Self> {
        match self.0 {
            Either::Http1(connection) => Ok(Self(Either::Http1(connection.take_over(worker)?))),
            // It is driven by a task, which any thread can send to.
            Either::Http2(_) => Ok(self),
        }
    }

    pub fn worker(&self) -> usize {
        either!(&self.0, connection => connection.worker)
    }

    pub fn is_quiet(&self) -> bool {
        either!(&self.0, connection => connection.is_quiet())
    }

    pub fn send(self, request: &impl Outgoing, upload: RequestBody) -> Exchange {
        Exchange(match self.0 {
            Either::Http1(connection) => Either::Http1(http1::Exchange::new(connection, request, upload)),
            Either::Http2(connection) => Either::Http2(http2::Exchange::new(connection, request, upload)),
        })
    }
}

impl Exchange {
    pub fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        headers: Fields<'_>,
        limits: HeadLimits,
    ) -> Poll<Result<StatusCode, ExchangeError>> {
        either!(&mut self.0, exchange => exchange.poll_head(cx, headers, limits))
    }

    /// The whole body, if it came with the head.
    pub fn take_whole_body(&mut self) -> Option<Bytes> {
        either!(&mut self.0, exchange => exchange.take_whole_body())
    }

    pub fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        silence_limit: Duration,
    ) -> Poll<Result<Option<Frame<Bytes>>, ExchangeError>> {
        either!(&mut self.0, exchange => exchange.poll_body(cx, silence_limit))
    }

    /// Whether what is left of the body is large, and waits in the socket as it is to be sent.
    pub fn is_worth_splicing(&self) -> bool {
        matches!(&self.0, Either::Http1(exchange) if exchange.is_worth_splicing())
    }

    /// Moves some of the body into an empty pipe.
    pub fn poll_splice(
        &mut self,
        cx: &mut Context<'_>,
        pipe: &mut Pipe,
        silence_limit: Duration,
    ) -> Poll<Result<(), ExchangeError>> {
        match &mut self.0 {
            Either::Http1(exchange) => exchange.poll_splice(cx, pipe, silence_limit),
            Either::Http2(_) => Poll::Ready(Ok(())),
        }
    }

    /// How many bytes of the body are left, if that is known.
    pub fn remaining(&self) -> Option<u64> {
        either!(&self.0, exchange => exchange.remaining())
    }

    pub fn is_complete(&self) -> bool {
        either!(&self.0, exchange => exchange.is_complete())
    }

    /// The connection, if the response ended cleanly and the app will take another request on it.
    pub fn into_reusable(self) -> Option<Connection> {
        match self.0 {
            Either::Http1(exchange) => exchange.into_reusable().map(Either::Http1),
            Either::Http2(exchange) => exchange.into_reusable().map(Either::Http2),
        }
        .map(Connection)
    }

    /// For another attempt. A streaming body is whole only if the request was never written.
    pub fn into_body(self) -> Option<RequestBody> {
        either!(self.0, exchange => exchange.into_body())
    }

    /// After a 101: the socket, and what came behind the head.
    pub fn into_upgraded(self) -> Option<(TcpStream, Bytes)> {
        if let Either::Http1(exchange) = self.0 { Some(exchange.into_upgraded()) } else { None }
    }
}

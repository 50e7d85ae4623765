//! One request and its response, flowing in both directions at once.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use hyper::body::Frame;
use tokio::time::Instant;

use super::upload::{Progress, Upload, UploadError};
use super::{Connection, RequestBody};
use idlewake_http1::{BodyDecoder, Decoded, ProtocolError, RequestHead};

/// How long a client may send nothing of its body while it holds a slot.
const UPLOAD_SILENCE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum ExchangeError {
    #[error("the app closed the connection")]
    Closed(Delivery),
    #[error("the app sent {0}")]
    Protocol(#[from] ProtocolError),
    #[error("the app did not answer in time")]
    TimedOut,
    #[error("the client broke off its request")]
    ClientAborted,
    #[error("the client stopped sending its request")]
    ClientStalled,
}

/// How far a request got, which decides whether it may be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    NeverWritten,
    Written,
    ResponseBegan,
}

pub struct Exchange {
    connection: Box<Connection>,
    upload: Upload,
    /// The app stopped reading. It may still have answered, and that answer is the one to give.
    upload_refused: bool,
    is_head: bool,
    download: BodyDecoder,
    keep_alive: bool,
    /// How many bytes had moved when we last looked at the clock, and what it said.
    last_movement: Option<(u64, Instant)>,
    bytes_received: u64,
}

impl Exchange {
    pub fn new(
        mut connection: Box<Connection>,
        method: &Method,
        target: &str,
        write_headers: impl FnOnce(&mut RequestHead<'_>),
        body: RequestBody,
    ) -> Self {
        let mut head = RequestHead::begin(&mut connection.outgoing, method, target);
        write_headers(&mut head);
        head.finish(body.length());
        Self {
            connection,
            upload: Upload::new(body),
            upload_refused: false,
            is_head: method == Method::HEAD,
            download: BodyDecoder::UntilClose,
            keep_alive: false,
            last_movement: None,
            bytes_received: 0,
        }
    }

    /// Once a response has begun, `headers` is emptied and filled with its end-to-end headers.
    pub fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        headers: &mut HeaderMap,
        deadline: Instant,
    ) -> Poll<Result<StatusCode, ExchangeError>> {
        self.poll_upload(cx)?;
        if self.upload_refused && self.upload.progress == Progress::Unstarted {
            return Poll::Ready(Err(self.closed()));
        }
        while let Poll::Ready(open) = self.poll_receive(cx) {
            if !open? {
                return Poll::Ready(Err(self.closed()));
            }
            let Connection { parser, received, .. } = &mut *self.connection;
            if let Some(head) = parser.parse(received, self.is_head, headers)? {
                (self.download, self.keep_alive) = (head.body, head.keep_alive);
                return Poll::Ready(Ok(head.status));
            }
        }
        let waits_for_client = self.upload.progress == Progress::WaitingForClient;
        let deadline = if waits_for_client { deadline.min(self.silent_since() + UPLOAD_SILENCE) } else { deadline };
        ready!(self.connection.timer.poll_until(cx, deadline));
        Poll::Ready(Err(if waits_for_client { ExchangeError::ClientStalled } else { ExchangeError::TimedOut }))
    }

    /// The whole body, if it came with the head.
    pub fn take_whole_body(&mut self) -> Option<Bytes> {
        self.download.take_whole(&mut self.connection.received)
    }

    pub fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        silence_limit: Duration,
    ) -> Poll<Result<Option<Frame<Bytes>>, ExchangeError>> {
        self.poll_upload(cx)?;
        loop {
            match self.download.decode(&mut self.connection.received)? {
                Decoded::Data(data) => return Poll::Ready(Ok(Some(Frame::data(data)))),
                Decoded::Trailers(trailers) => return Poll::Ready(Ok(Some(Frame::trailers(trailers)))),
                Decoded::End => return Poll::Ready(Ok(None)),
                Decoded::NeedMore => {}
            }
            let Poll::Ready(open) = self.poll_receive(cx) else {
                let deadline = self.silent_since() + silence_limit;
                return self.connection.timer.poll_until(cx, deadline).map(|()| Err(ExchangeError::TimedOut));
            };
            if !open? {
                self.download.close()?;
            }
        }
    }

    pub fn remaining(&self) -> Option<u64> {
        self.download.remaining()
    }

    /// The connection, if both messages ended cleanly and the app will take another request on it.
    pub fn into_reusable(self) -> Option<Box<Connection>> {
        let clean = self.upload.progress == Progress::Complete
            && self.remaining() == Some(0)
            && self.connection.received.is_empty();
        (clean && self.keep_alive).then_some(self.connection)
    }

    /// For another attempt. A streaming body is whole only if the request was never written.
    pub fn into_request_body(self) -> RequestBody {
        self.upload.body
    }

    fn poll_upload(&mut self, cx: &mut Context<'_>) -> Result<(), ExchangeError> {
        if self.upload.progress != Progress::Complete && !self.upload_refused {
            match self.upload.poll(cx, &mut self.connection) {
                Poll::Ready(Err(UploadError::Client)) => return Err(ExchangeError::ClientAborted),
                Poll::Ready(Err(UploadError::App)) => self.upload_refused = true,
                Poll::Ready(Ok(())) | Poll::Pending => {}
            }
        }
        Ok(())
    }

    /// `false` at an orderly end of the stream.
    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, ExchangeError>> {
        let count = ready!(self.connection.poll_receive(cx)).map_err(|_| self.closed())?;
        self.bytes_received += count as u64;
        Poll::Ready(Ok(count > 0))
    }

    fn closed(&self) -> ExchangeError {
        ExchangeError::Closed(match self.upload.progress {
            Progress::Unstarted => Delivery::NeverWritten,
            _ if self.bytes_received == 0 => Delivery::Written,
            _ => Delivery::ResponseBegan,
        })
    }

    fn silent_since(&mut self) -> Instant {
        let moved = self.upload.written + self.bytes_received;
        self.last_movement.take_if(|(bytes, _)| *bytes != moved);
        self.last_movement.get_or_insert_with(|| (moved, Instant::now())).1
    }
}

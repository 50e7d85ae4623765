//! HTTP/2 without TLS to an app, on hyper's client.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TE};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Uri};
use hyper::body::{Body, Frame, Incoming};
use hyper::client::conn::{TrySendError, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use idlewake_http1::Fields;
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::{Delivery, ExchangeError, HeadLimits, HeaderSink, LazyTimer, Outgoing, Upload};

/// What one stream may have in memory here.
const WINDOW_BYTES: u32 = 1 << 20;

pub(super) struct Connection {
    sender: http2::SendRequest<Upload>,
    pub worker: usize,
}

impl Connection {
    pub async fn new(stream: TcpStream, worker: usize) -> io::Result<Box<Self>> {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_header_list_size(64 * 1024);
        let (sender, driver) = builder
            .handshake(TokioIo::new(stream))
            .await
            .map_err(|error| io::Error::new(io::ErrorKind::ConnectionReset, error))?;
        tokio::spawn(driver);
        Ok(Box::new(Self { sender, worker }))
    }

    pub fn is_quiet(&self) -> bool {
        !self.sender.is_closed()
    }
}

impl HeaderSink for HeaderMap {
    fn header(&mut self, name: &str, parts: &[&[u8]]) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(parts.concat())) {
            self.append(name, value);
        }
    }
}

type Sending = Pin<Box<dyn Future<Output = Result<Response<Incoming>, TrySendError<Request<Upload>>>> + Send>>;

enum Stage {
    Head(Sending),
    Body(Incoming),
    Complete,
}

pub(super) struct Exchange {
    connection: Box<Connection>,
    stage: Stage,
    /// For another attempt.
    spare: Option<Upload>,
    timer: LazyTimer,
    silent_since: Option<Instant>,
    is_head: bool,
}

impl Exchange {
    pub fn new(mut connection: Box<Connection>, outgoing: &impl Outgoing, upload: Upload) -> Box<Self> {
        let spare = upload.try_clone();
        let mut request = Request::new(upload);
        *request.method_mut() = outgoing.method().clone();
        // Both parts were parsed as these very things.
        *request.uri_mut() = Uri::builder()
            .scheme("http")
            .authority(outgoing.authority())
            .path_and_query(outgoing.target())
            .build()
            .unwrap_or_default();
        outgoing.write_headers(request.headers_mut());
        // gRPC servers refuse a request without it.
        request.headers_mut().insert(TE, HeaderValue::from_static("trailers"));
        let stage = Stage::Head(Box::pin(connection.sender.try_send_request(request)));
        Box::new(Self {
            connection,
            stage,
            spare,
            timer: LazyTimer::default(),
            silent_since: None,
            is_head: outgoing.method() == http::Method::HEAD,
        })
    }

    pub fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        headers: Fields<'_>,
        limits: HeadLimits,
    ) -> Poll<Result<StatusCode, ExchangeError>> {
        let Stage::Head(sending) = &mut self.stage else {
            return Poll::Ready(Err(ExchangeError::Closed(Delivery::ResponseBegan)));
        };
        match sending.as_mut().poll(cx) {
            Poll::Pending => self.timer.poll_until(cx, limits.deadline).map(|()| Err(ExchangeError::TimedOut)),
            Poll::Ready(Ok(response)) => {
                let (head, body) = response.into_parts();
                match headers {
                    Fields::Map(headers) => *headers = head.headers,
                    Fields::Lines(lines) => head
                        .headers
                        .iter()
                        .filter(|(name, _)| self.is_head || *name != CONTENT_LENGTH)
                        .for_each(|(name, value)| lines.push(name.as_str(), value.as_bytes())),
                }
                self.stage = if body.is_end_stream() { Stage::Complete } else { Stage::Body(body) };
                Poll::Ready(Ok(head.status))
            }
            Poll::Ready(Err(mut error)) => Poll::Ready(Err(match error.take_message() {
                Some(request) => {
                    self.spare = Some(request.into_body());
                    ExchangeError::Closed(Delivery::NeverWritten)
                }
                None => own_cause(error.error()).unwrap_or(ExchangeError::Closed(Delivery::Written)),
            })),
        }
    }

    pub fn take_whole_body(&mut self) -> Option<Bytes> {
        self.is_complete().then(Bytes::new)
    }

    pub fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        silence_limit: Duration,
    ) -> Poll<Result<Option<Frame<Bytes>>, ExchangeError>> {
        let Stage::Body(body) = &mut self.stage else { return Poll::Ready(Ok(None)) };
        let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(cx) else {
            ready!(self.timer.poll_until(cx, *self.silent_since.get_or_insert_with(Instant::now) + silence_limit));
            return Poll::Ready(Err(ExchangeError::TimedOut));
        };
        self.silent_since = None;
        let frame = frame.transpose().map_err(|_| ExchangeError::Closed(Delivery::ResponseBegan))?;
        if frame.as_ref().is_none_or(Frame::is_trailers) || body.is_end_stream() {
            self.stage = Stage::Complete;
        }
        Poll::Ready(Ok(frame))
    }

    /// Never told, since trailers may follow the last byte.
    pub fn remaining(&self) -> Option<u64> {
        None
    }

    pub fn is_complete(&self) -> bool {
        matches!(self.stage, Stage::Complete)
    }

    pub fn into_reusable(self) -> Option<Box<Connection>> {
        self.is_complete().then_some(self.connection)
    }

    pub fn into_upload(self) -> Option<Upload> {
        self.spare
    }
}

/// The upload's own error, if that is what ended the stream.
fn own_cause(error: &hyper::Error) -> Option<ExchangeError> {
    std::iter::successors(error.source(), |error| (*error).source()).find_map(|cause| cause.downcast_ref().copied())
}

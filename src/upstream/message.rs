//! What a request to an app is made of, and how it can fail.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::Method;
use hyper::body::{Body, Frame, SizeHint};
use idlewake_http1::{ProtocolError, RequestHead};
use tokio::time::Instant;

/// A request's head, written straight into the connection's form of it.
pub trait Outgoing {
    fn method(&self) -> &Method;
    fn target(&self) -> &str;
    fn authority(&self) -> &[u8];
    /// All but the host, the framing and the upgrade.
    fn write_headers(&self, out: &mut impl HeaderSink);

    /// The protocol that it asks to switch to.
    fn upgrade(&self) -> Option<&[u8]> {
        None
    }

    /// Whether the client waits for `100 Continue` before it sends the body.
    fn expects_continue(&self) -> bool {
        false
    }
}

pub trait HeaderSink {
    /// The value is the parts, joined.
    fn header(&mut self, name: &str, parts: &[&[u8]]);
}

impl HeaderSink for RequestHead<'_> {
    #[inline(always)]
    fn header(&mut self, name: &str, parts: &[&[u8]]) {
        self.joined_header(name, parts);
    }
}

#[derive(Clone, Copy)]
pub struct HeadLimits {
    pub deadline: Instant,
    /// How long the client may send nothing of its body.
    pub upload_silence: Duration,
}

pub enum RequestBody {
    Absent,
    Buffered(Bytes),
    Streaming(Pin<Box<dyn Body<Data = Bytes, Error = ExchangeError> + Send + Sync>>),
}

impl RequestBody {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Absent => true,
            Self::Buffered(bytes) => bytes.is_empty(),
            Self::Streaming(body) => body.is_end_stream(),
        }
    }
}

/// A request's body, and how much more of it may come.
pub struct Upload {
    pub body: RequestBody,
    pub allowance: u64,
}

impl Upload {
    pub const NONE: Self = Self { body: RequestBody::Absent, allowance: 0 };

    /// Unless it streams.
    pub(super) fn try_clone(&self) -> Option<Self> {
        let body = match &self.body {
            RequestBody::Absent => RequestBody::Absent,
            RequestBody::Buffered(bytes) => RequestBody::Buffered(bytes.clone()),
            RequestBody::Streaming(_) => return None,
        };
        Some(Self { body, allowance: self.allowance })
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = ExchangeError;

    /// Trailers are dropped: they would be a way round the rules for headers.
    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, ExchangeError>>> {
        let data = match &mut self.body {
            RequestBody::Absent => None,
            RequestBody::Buffered(bytes) => Some(std::mem::take(bytes)).filter(|bytes| !bytes.is_empty()),
            RequestBody::Streaming(body) => {
                let frame = ready!(body.as_mut().poll_frame(cx)).transpose()?;
                let data = frame.and_then(|frame| frame.into_data().ok());
                self.allowance = self
                    .allowance
                    .checked_sub(data.as_ref().map_or(0, Bytes::len) as u64)
                    .ok_or(ExchangeError::BodyTooLarge)?;
                data
            }
        };
        Poll::Ready(data.map(|data| Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        match &self.body {
            RequestBody::Absent => SizeHint::with_exact(0),
            RequestBody::Buffered(bytes) => SizeHint::with_exact(bytes.len() as u64),
            RequestBody::Streaming(body) => body.size_hint(),
        }
    }
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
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
    #[error("the request's body is over max_body_size")]
    BodyTooLarge,
}

/// How far a request got, which decides whether it may be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    NeverWritten,
    Written,
    ResponseBegan,
}

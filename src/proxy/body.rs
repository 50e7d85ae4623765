//! A response body on its way to the client. It holds the slot until the app's last byte is read.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

use super::activity::Serving;
use crate::driver::Lease;
use crate::engine::Outcome;
use crate::upstream::{Exchange, ExchangeError};

pub(super) enum ResponseBody {
    Whole(Bytes),
    Relayed(Box<Relay>),
    /// hyper drops what it has buffered when a body fails, so the error waits one turn for a flush.
    Failing(Option<ExchangeError>),
}

pub(super) struct Relay {
    // Dropped in this order: the connection closes before its slot is free.
    exchange: Exchange,
    lease: Lease,
    silence_limit: Duration,
    _serving: Serving,
}

impl ResponseBody {
    pub fn from_app(mut exchange: Exchange, mut lease: Lease, serving: Serving, silence_limit: Duration) -> Self {
        match exchange.take_whole_body() {
            Some(whole) => {
                lease.finish(Outcome::Answered, exchange.into_reusable());
                Self::Whole(whole)
            }
            None => Self::Relayed(Box::new(Relay { exchange, lease, silence_limit, _serving: serving })),
        }
    }

    fn finish(&mut self) {
        if let Self::Relayed(mut relay) = std::mem::replace(self, Self::Whole(Bytes::new())) {
            relay.lease.finish(Outcome::Answered, relay.exchange.into_reusable());
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = ExchangeError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, ExchangeError>>> {
        match &mut *self {
            Self::Whole(bytes) => Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes))))),
            Self::Failing(error) => Poll::Ready(error.take().map(Err)),
            Self::Relayed(relay) => match ready!(relay.exchange.poll_body(cx, relay.silence_limit)) {
                Ok(frame) => {
                    if relay.exchange.remaining() == Some(0) {
                        self.finish();
                    }
                    Poll::Ready(frame.map(Ok))
                }
                Err(error) => {
                    *self = Self::Failing(Some(error));
                    cx.waker().wake_by_ref();
                    Poll::Pending
                }
            },
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(bytes) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Relayed(relay) => relay.exchange.remaining().map_or_else(SizeHint::new, SizeHint::with_exact),
            Self::Failing(_) => SizeHint::new(),
        }
    }
}

//! A request's body, as its stream brings it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use http::HeaderMap;
use http::header::{CONTENT_LENGTH, EXPECT};
use hyper::body::{Body, Frame, SizeHint};
use tokio::sync::oneshot;

use crate::upstream::{ExchangeError, RequestBody};

pub(super) struct Http2Body {
    stream: RecvStream,
    /// h2 holds the client to the length that it declared.
    remaining: Option<u64>,
    /// This is told when the body is first wanted, which may be on another thread.
    first_demand: Option<oneshot::Sender<()>>,
}

impl Http2Body {
    /// Sets `demand` if the client waits for `100 Continue`.
    pub fn open(headers: &HeaderMap, stream: RecvStream, demand: &mut Option<oneshot::Receiver<()>>) -> RequestBody {
        let declared = headers.get(CONTENT_LENGTH);
        if stream.is_end_stream() {
            return if declared.is_some() { RequestBody::Buffered(Bytes::new()) } else { RequestBody::Absent };
        }
        let mut first_demand = None;
        if headers.get(EXPECT).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue")) {
            let (sender, receiver) = oneshot::channel();
            first_demand = Some(sender);
            *demand = Some(receiver);
        }
        let remaining = declared.and_then(|value| value.to_str().ok()?.parse().ok());
        RequestBody::from_client(Self { stream, remaining, first_demand })
    }
}

impl Body for Http2Body {
    type Data = Bytes;
    type Error = ExchangeError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, ExchangeError>>> {
        if let Some(demand) = self.first_demand.take() {
            let _ = demand.send(());
        }
        let Some(piece) = ready!(self.stream.poll_data(cx)) else { return Poll::Ready(None) };
        let piece = piece.map_err(|_| ExchangeError::ClientAborted)?;
        let _ = self.stream.flow_control().release_capacity(piece.len());
        if let Some(remaining) = &mut self.remaining {
            *remaining = remaining.saturating_sub(piece.len() as u64);
        }
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

//! A response body on its way to the client. It holds the slot until the app's last byte is read.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

use super::compress::Gzip;
use crate::driver::Lease;
use crate::engine::Outcome;
use crate::proxy::access::{EndedBy, Line};
use crate::proxy::connection::{Hold, Watched};
use crate::proxy::statics::FileBody;
use crate::sys::pipes::Pipe;
use crate::sys::tcp::Parcel;
use crate::upstream::{Delivery, Exchange, ExchangeError};

pub(in crate::proxy) enum ResponseBody {
    Whole(Bytes),
    Relayed(Box<Relay>),
    File(Box<FileBody>),
    Compressed(Box<Gzip>),
    Logged(Box<Logged>),
    /// What is buffered is dropped when a body fails, so the error waits one turn for a flush.
    Failing(Option<ExchangeError>),
}

pub(in crate::proxy) struct Relay {
    // Dropped in this order: the connection closes before its slot is free.
    exchange: Exchange,
    lease: Lease,
    outcome: Outcome,
    silence_limit: Duration,
    serving: Hold,
    /// With bytes that the client has yet to take.
    pipe: Option<Pipe>,
}

/// A body whose end completes a line of the access log.
pub(in crate::proxy) struct Logged {
    body: ResponseBody,
    line: Line,
    /// Who has ended it, if it runs to its end.
    author: EndedBy,
}

impl Logged {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, ExchangeError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        self.line.bytes +=
            frame.iter().flatten().filter_map(Frame::data_ref).map(|data| data.len() as u64).sum::<u64>();
        self.line.ended_by = match &frame {
            Some(Err(ExchangeError::TimedOut | ExchangeError::BodyTooLarge | ExchangeError::ClientStalled)) => {
                EndedBy::Proxy
            }
            Some(Err(ExchangeError::ClientAborted)) => EndedBy::Client,
            Some(Ok(frame)) if frame.is_data() && !self.body.is_end_stream() => EndedBy::Client,
            _ => self.author,
        };
        Poll::Ready(frame)
    }
}

impl ResponseBody {
    pub const EMPTY: Self = Self::Whole(Bytes::new());

    pub fn from_app(
        mut exchange: Exchange,
        mut lease: Lease,
        outcome: Outcome,
        serving: Hold,
        silence_limit: Duration,
    ) -> Self {
        match exchange.take_whole_body() {
            Some(whole) => {
                lease.finish(outcome, exchange.into_reusable());
                Self::Whole(whole)
            }
            None => Self::Relayed(Box::new(Relay { exchange, lease, outcome, silence_limit, serving, pipe: None })),
        }
    }

    pub fn log_to(&mut self, line: Line, author: EndedBy) {
        *self = Self::Logged(Box::new(Logged { body: std::mem::replace(self, Self::EMPTY), line, author }));
    }

    /// Has the kernel send some of it, after the response's `head`. `None` if the next piece must be copied.
    pub fn poll_without_copy(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Watched,
        head: &mut Parcel,
    ) -> Option<Poll<io::Result<usize>>> {
        let (sent, is_over) = match self {
            Self::File(file) => {
                (socket.poll_write_after(cx, head, |socket| file.send_to(socket)), file.remaining() == 0)
            }
            Self::Relayed(relay) if head.is_empty() => {
                (relay.poll_splice(cx, socket)?, relay.pipe.is_none() && relay.exchange.is_complete())
            }
            Self::Logged(logged) => {
                let sent = logged.body.poll_without_copy(cx, socket, head)?;
                logged.line.bytes += if let Poll::Ready(Ok(count)) = sent { count as u64 } else { 0 };
                if logged.body.is_end_stream()
                    || matches!(&sent, Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::Other)
                {
                    logged.line.ended_by = logged.author;
                }
                return Some(sent);
            }
            _ => return None,
        };
        if is_over {
            self.finish();
        }
        Some(sent.map(|sent| {
            sent.and_then(|count| if count > 0 { Ok(count) } else { Err(io::Error::other("it was cut short")) })
        }))
    }

    fn finish(&mut self) {
        if let Self::Relayed(mut relay) = std::mem::replace(self, Self::EMPTY) {
            relay.lease.finish(relay.outcome, relay.exchange.into_reusable());
        }
    }
}

impl Relay {
    fn poll_splice(&mut self, cx: &mut Context<'_>, socket: &mut Watched) -> Option<Poll<io::Result<usize>>> {
        let mut pipe = self.pipe.take().or_else(|| self.exchange.is_worth_splicing().then(Pipe::take)?)?;
        if pipe.is_empty() {
            self.serving.activity().await_reader(false);
            match self.exchange.poll_splice(cx, &mut pipe, self.silence_limit) {
                Poll::Ready(Ok(())) => {}
                other => return Some(other.map(|result| result.map(|()| 0).map_err(io::Error::other))),
            }
        }
        let sent = socket.poll_write_after(cx, &mut Parcel::default(), |socket| pipe.drain(socket));
        self.pipe = Some(pipe).filter(|pipe| !pipe.is_empty());
        Some(sent)
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, ExchangeError>> {
        let poll = self.exchange.poll_body(cx, self.silence_limit);
        // If we are not asked for the next piece, it is because the client is not reading.
        self.serving.activity().await_reader(poll.is_ready() && !self.exchange.is_complete());
        poll
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = ExchangeError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, ExchangeError>>> {
        match &mut *self {
            Self::Whole(bytes) => Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes))))),
            Self::Failing(error) => Poll::Ready(error.take().map(Err)),
            Self::Logged(logged) => logged.poll(cx),
            Self::Compressed(gzip) => gzip.poll_frame(cx),
            Self::File(file) => {
                let piece = file.next_piece().ok_or(ExchangeError::Closed(Delivery::ResponseBegan));
                if file.remaining() == 0 {
                    *self = Self::EMPTY;
                }
                Poll::Ready(Some(piece.map(Frame::data)))
            }
            Self::Relayed(relay) => match ready!(relay.poll(cx)) {
                Ok(frame) => {
                    if relay.exchange.is_complete() {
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
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Logged(logged) => logged.body.is_end_stream(),
            _ => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Relayed(relay) => relay.exchange.remaining().map_or_else(SizeHint::new, SizeHint::with_exact),
            Self::File(file) => SizeHint::with_exact(file.remaining()),
            Self::Logged(logged) => logged.body.size_hint(),
            Self::Compressed(_) | Self::Failing(_) => SizeHint::new(),
        }
    }
}

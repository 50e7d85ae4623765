//! A request's body, on its way from the client to the app.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

use super::message::ExchangeError;
use crate::spool::{Space, Spool, SpoolError};

type ClientBody = Pin<Box<dyn Body<Data = Bytes, Error = ExchangeError> + Send + Sync>>;

#[derive(Default)]
pub enum RequestBody {
    #[default]
    Absent,
    /// All of it is in memory, so it can be sent again.
    Buffered(Bytes),
    Streaming(Box<BodyStream>),
}

/// A body that can be read once: first what was read ahead, and then what the client has yet to send.
pub struct BodyStream {
    read_ahead: Option<Spool>,
    /// This is `None` once the client has sent everything.
    client: Option<ClientBody>,
    /// How many more bytes the client may send.
    allowance: u64,
}

impl RequestBody {
    pub fn from_client(body: impl Body<Data = Bytes, Error = ExchangeError> + Send + Sync + 'static) -> Self {
        Self::Streaming(Box::new(BodyStream { read_ahead: None, client: Some(Box::pin(body)), allowance: u64::MAX }))
    }

    /// Fails now if the body declares more than `most` bytes, and later if it brings more.
    pub fn limit_to(&mut self, most: u64) -> Result<(), ExchangeError> {
        if self.size_hint().lower() > most {
            return Err(ExchangeError::BodyTooLarge);
        }
        if let Self::Streaming(stream) = self {
            stream.allowance = most;
        }
        Ok(())
    }

    pub fn is_streaming(&self) -> bool {
        matches!(self, Self::Streaming(_))
    }

    /// Whether the client has yet to send some of it.
    pub fn is_arriving(&self) -> bool {
        matches!(self, Self::Streaming(stream) if stream.client.is_some())
    }

    /// Moves one piece from the client to a spool, and returns its length.
    pub fn poll_read_ahead(&mut self, cx: &mut Context<'_>, space: &Arc<Space>) -> Poll<Result<usize, ExchangeError>> {
        let Self::Streaming(stream) = self else { return Poll::Ready(Ok(0)) };
        let piece = ready!(stream.poll_client(cx))?.unwrap_or_default();
        let spool = stream.read_ahead.get_or_insert_with(|| Spool::new(space.clone()));
        spool.push(&piece)?;
        if stream.client.is_none() && spool.is_all_in_memory() {
            *self = Self::Buffered(pop(spool)?.unwrap_or_default());
        }
        Poll::Ready(Ok(piece.len()))
    }

    /// Returns `None` for a body that streams.
    pub(super) fn try_clone(&self) -> Option<Self> {
        match self {
            Self::Absent => Some(Self::Absent),
            Self::Buffered(bytes) => Some(Self::Buffered(bytes.clone())),
            Self::Streaming(_) => None,
        }
    }
}

impl BodyStream {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, ExchangeError>> {
        match &mut self.read_ahead {
            Some(spool) if !spool.is_empty() => Poll::Ready(pop(spool)),
            _ => self.poll_client(cx),
        }
    }

    /// Trailers are dropped, since they would be a way round the rules for headers.
    fn poll_client(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, ExchangeError>> {
        let Some(client) = &mut self.client else { return Poll::Ready(Ok(None)) };
        let frame = ready!(client.as_mut().poll_frame(cx)).transpose()?;
        let piece = frame.and_then(|frame| frame.into_data().ok());
        if piece.is_none() || client.is_end_stream() {
            self.client = None;
        }
        let length = piece.as_ref().map_or(0, Bytes::len);
        self.allowance = self.allowance.checked_sub(length as u64).ok_or(ExchangeError::BodyTooLarge)?;
        Poll::Ready(Ok(piece))
    }

    /// Returns `None` if the client has not said how much is to come.
    fn remaining(&self) -> Option<u64> {
        let to_come = match &self.client {
            Some(client) => client.size_hint().exact()?,
            None => 0,
        };
        Some(self.spooled() + to_come)
    }

    fn spooled(&self) -> u64 {
        self.read_ahead.as_ref().map_or(0, Spool::len)
    }
}

fn pop(spool: &mut Spool) -> Result<Option<Bytes>, ExchangeError> {
    spool.pop(usize::MAX).map_err(|_| SpoolError::Full.into())
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = ExchangeError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, ExchangeError>>> {
        let piece = match &mut *self {
            Self::Absent => None,
            Self::Buffered(bytes) if bytes.is_empty() => None,
            Self::Buffered(bytes) => Some(std::mem::take(bytes)),
            Self::Streaming(stream) => ready!(stream.poll_piece(cx))?,
        };
        Poll::Ready(piece.map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Absent => true,
            Self::Buffered(bytes) => bytes.is_empty(),
            Self::Streaming(stream) => stream.client.is_none() && stream.spooled() == 0,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Absent => SizeHint::with_exact(0),
            Self::Buffered(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Streaming(stream) => stream.remaining().map_or_else(SizeHint::new, SizeHint::with_exact),
        }
    }
}

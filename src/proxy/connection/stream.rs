//! A client's bytes, with or without TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::server::TlsStream;

use crate::proxy::client::WatchedSocket;
use crate::sys::tcp::Parcel;

pub(super) enum Transport {
    Plain(WatchedSocket),
    Tls(Box<TlsStream<WatchedSocket>>),
}

pub(in crate::proxy) struct ClientStream {
    transport: Transport,
    /// What one protocol read and the next must see.
    unread: Bytes,
}

macro_rules! on_transport {
    ($stream:expr, $inner:ident => $call:expr) => {
        match &mut $stream.transport {
            Transport::Plain($inner) => $call,
            Transport::Tls($inner) => $call,
        }
    };
}

impl ClientStream {
    pub(super) fn new(transport: Transport) -> Self {
        Self { transport, unread: Bytes::new() }
    }

    pub(super) fn with_unread(self, unread: Bytes) -> Self {
        Self { unread, ..self }
    }

    pub(super) fn is_tls(&self) -> bool {
        matches!(self.transport, Transport::Tls(_))
    }

    pub(super) fn plain(&mut self) -> Option<&mut WatchedSocket> {
        if let Transport::Plain(socket) = &mut self.transport { Some(socket) } else { None }
    }

    pub(super) fn socket(&mut self) -> &mut WatchedSocket {
        match &mut self.transport {
            Transport::Plain(socket) => socket,
            Transport::Tls(tls) => tls.get_mut().0,
        }
    }

    pub(super) fn chose_http2(&self) -> bool {
        let Transport::Tls(tls) = &self.transport else { return false };
        let (_, session) = tls.get_ref();
        session.alpn_protocol() == Some(b"h2")
    }

    /// Ends when all of the parcel is with the kernel.
    pub(super) fn poll_send(&mut self, cx: &mut Context<'_>, parcel: &mut Parcel) -> Poll<io::Result<()>> {
        while !parcel.is_empty() {
            ready!(parcel.poll_write(|parts| Pin::new(&mut *self).poll_write_vectored(cx, parts)))?;
        }
        Pin::new(self).poll_flush(cx)
    }
}

impl AsyncRead for ClientStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let count = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread.split_to(count));
            return Poll::Ready(Ok(()));
        }
        on_transport!(self, stream => Pin::new(stream).poll_read(cx, buffer))
    }
}

impl AsyncWrite for ClientStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        on_transport!(self, stream => Pin::new(stream).poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        on_transport!(self, stream => Pin::new(stream).poll_write_vectored(cx, parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_transport!(self, stream => Pin::new(stream).poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_transport!(self, stream => Pin::new(stream).poll_shutdown(cx))
    }
}

//! A client's bytes, with or without TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

use super::{Peer, Watched};

pub(super) enum Transport {
    Plain(Watched<TcpStream>),
    Tls(Box<TlsStream<Watched<TcpStream>>>),
}

pub(in crate::proxy) struct ClientStream {
    transport: Transport,
    /// What one protocol read and the next must see.
    unread: Bytes,
    /// Present while the bytes are HTTP/1.1.
    recorder: Option<Rc<Peer>>,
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
    pub(super) fn new(transport: Transport, peer: Rc<Peer>) -> Self {
        let mut stream = Self { transport, unread: Bytes::new(), recorder: None };
        stream.recorder = (!stream.chose_http2()).then_some(peer);
        stream
    }

    pub(super) fn with_unread(self, unread: Bytes) -> Self {
        Self { unread, recorder: None, ..self }
    }

    pub(super) fn is_tls(&self) -> bool {
        matches!(self.transport, Transport::Tls(_))
    }

    pub(super) fn chose_http2(&self) -> bool {
        matches!(&self.transport, Transport::Tls(tls) if tls.get_ref().1.alpn_protocol() == Some(b"h2"))
    }
}

impl AsyncRead for ClientStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let count = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread.split_to(count));
            return Poll::Ready(Ok(()));
        }
        let before = buffer.filled().len();
        ready!(on_transport!(self, stream => Pin::new(stream).poll_read(cx, buffer)))?;
        if let Some(peer) = self.recorder.as_ref().filter(|peer| peer.activity.awaits_head()) {
            let (mut head, new) = (peer.raw_head.borrow_mut(), &buffer.filled()[before..]);
            let room = peer.worker.limits.get().max_header_size.saturating_sub(head.len());
            head.extend_from_slice(&new[..new.len().min(room)]);
        }
        Poll::Ready(Ok(()))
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

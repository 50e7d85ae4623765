//! A connection's bytes, with or without TLS.

use tokio::io::{AsyncRead, AsyncWrite};

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub(super) struct Connected {
    pub stream: Box<dyn Stream>,
    pub is_http2: bool,
}

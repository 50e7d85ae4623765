//! Writing a request to an app, as its body arrives.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use hyper::body::Body;

use super::Connection;
use crate::upstream::{ExchangeError, RequestBody, Upload};
use idlewake_http1::{BodyLength, frame_chunk};

pub(super) fn length(upload: &Upload) -> BodyLength {
    match upload.body {
        RequestBody::Absent => BodyLength::Absent,
        _ => upload.size_hint().exact().map_or(BodyLength::Unknown, BodyLength::Known),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    /// Nothing has been written, so the body is untouched.
    Unstarted,
    WaitingForApp,
    /// The client waits for `100 Continue`, which hyper sends when we first ask for the body.
    HeldBack,
    WaitingForClient,
    Complete,
}

pub(super) enum UploadError {
    Client(ExchangeError),
    App,
}

pub(super) struct Writer {
    pub upload: Upload,
    pub holds_back: bool,
    pub progress: Progress,
    pub written: u64,
    chunked: bool,
    more_to_come: bool,
    /// Three parts go out in one write: the connection's buffer from here on, the data, and a chunk's ending.
    prefix_at: usize,
    data: Bytes,
    suffix: &'static [u8],
}

impl Writer {
    /// The head is already in the connection's buffer.
    pub fn new(upload: Upload, holds_back: bool) -> Self {
        Self {
            progress: Progress::Unstarted,
            holds_back,
            written: 0,
            chunked: length(&upload) == BodyLength::Unknown,
            more_to_come: matches!(upload.body, RequestBody::Streaming(_)),
            prefix_at: 0,
            data: if let RequestBody::Buffered(bytes) = &upload.body { bytes.clone() } else { Bytes::new() },
            suffix: &[],
            upload,
        }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>, connection: &mut Connection) -> Poll<Result<(), UploadError>> {
        loop {
            ready!(self.poll_write(cx, connection)).map_err(|_| UploadError::App)?;
            if !self.more_to_come || self.holds_back {
                self.progress = if self.more_to_come { Progress::HeldBack } else { Progress::Complete };
                return Poll::Ready(Ok(()));
            }
            self.progress = Progress::WaitingForClient;
            let frame = ready!(Pin::new(&mut self.upload).poll_frame(cx)).transpose().map_err(UploadError::Client)?;
            self.progress = Progress::WaitingForApp;
            self.more_to_come = frame.is_some() && !self.upload.is_end_stream();
            self.data = frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
            connection.outgoing.clear();
            self.prefix_at = 0;
            if self.chunked {
                self.suffix = frame_chunk(&mut connection.outgoing, self.data.len(), !self.more_to_come);
            }
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, connection: &mut Connection) -> Poll<io::Result<()>> {
        loop {
            let prefix = &connection.outgoing[self.prefix_at..];
            let parts = [prefix, &self.data, self.suffix].map(IoSlice::new);
            if parts.iter().all(|part| part.is_empty()) {
                return Poll::Ready(Ok(()));
            }
            let count = ready!(crate::sys::tcp::poll_write_parts(&mut connection.stream, cx, &parts))?;
            self.progress = Progress::WaitingForApp;
            self.written += count as u64;
            let of_prefix = count.min(prefix.len());
            self.prefix_at += of_prefix;
            (&mut self.data).chain(&mut self.suffix).advance(count - of_prefix);
        }
    }
}

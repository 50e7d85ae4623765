//! `header_timeout` for HTTP/2. h2 tells us of a request only once its head is whole, so this follows the frames.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use crate::proxy::connection::stream::ClientStream;
use crate::upstream::LazyTimer;

// These are from RFC 9113, sections 3.4, 4.1, 6.2 and 6.10.
const PREFACE_BYTES: usize = 24;
const FRAME_HEADER_BYTES: usize = 9;
const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;
const END_HEADERS: u8 = 0x4;

/// A client's stream whose reads fail when the preface or a head has been unfinished for too long.
pub(super) struct HeadTimer {
    stream: ClientStream,
    frames: Frames,
    limit: Duration,
    /// When the unfinished head must be whole.
    deadline: Option<Instant>,
    timer: LazyTimer,
}

struct Frames {
    header: [u8; FRAME_HEADER_BYTES],
    header_length: usize,
    payload_left: usize,
    is_in_head: bool,
    /// Whether the frame that is arriving is the last of its head.
    ends_head: bool,
}

impl HeadTimer {
    pub fn new(stream: ClientStream, limit: Duration) -> Self {
        Self { stream, frames: Frames::new(), limit, deadline: None, timer: LazyTimer::default() }
    }
}

impl Frames {
    fn new() -> Self {
        Self {
            header: [0; FRAME_HEADER_BYTES],
            header_length: 0,
            payload_left: PREFACE_BYTES,
            is_in_head: true,
            ends_head: true,
        }
    }

    /// Returns whether a head ended within these bytes.
    fn follow(&mut self, mut bytes: &[u8]) -> bool {
        let mut has_ended = false;
        while !bytes.is_empty() {
            if self.payload_left == 0 {
                let count = bytes.len().min(FRAME_HEADER_BYTES - self.header_length);
                self.header[self.header_length..][..count].copy_from_slice(&bytes[..count]);
                self.header_length += count;
                bytes = &bytes[count..];
                if self.header_length < FRAME_HEADER_BYTES {
                    break;
                }
                self.begin_frame();
            }
            let count = bytes.len().min(self.payload_left);
            self.payload_left -= count;
            bytes = &bytes[count..];
            if self.payload_left == 0 && self.ends_head {
                self.is_in_head = false;
                has_ended = true;
            }
        }
        has_ended
    }

    fn begin_frame(&mut self) {
        let [high, middle, low, kind, flags, ..] = self.header;
        let is_head = matches!(kind, HEADERS | CONTINUATION);
        self.header_length = 0;
        self.payload_left = u32::from_be_bytes([0, high, middle, low]) as usize;
        self.is_in_head |= is_head;
        self.ends_head = is_head && flags & END_HEADERS != 0;
    }
}

impl AsyncRead for HeadTimer {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let before = buffer.filled().len();
        let read = Pin::new(&mut this.stream).poll_read(cx, buffer);
        if this.frames.follow(&buffer.filled()[before..]) {
            this.deadline = None;
        }
        if this.frames.is_in_head && read.is_pending() {
            let deadline = *this.deadline.get_or_insert_with(|| Instant::now() + this.limit);
            return this.timer.poll_until(cx, deadline).map(|()| Err(io::ErrorKind::TimedOut.into()));
        }
        read
    }
}

impl AsyncWrite for HeadTimer {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, length: u8) -> Vec<u8> {
        [vec![0, 0, length, kind, flags, 0, 0, 0, 1], vec![HEADERS; length.into()]].concat()
    }

    #[test]
    fn a_head_lasts_from_its_first_frame_to_its_last_however_the_bytes_are_cut() {
        let steps = [
            (vec![b'P'; PREFACE_BYTES - 1], true),
            (vec![b'\n'], false),
            (frame(0x4, 0, 0), false),
            (frame(HEADERS, 0, 20), true),
            (frame(CONTINUATION, 0, 0), true),
            (frame(CONTINUATION, END_HEADERS, 3), false),
            (frame(0x0, END_HEADERS, 30), false),
            (frame(HEADERS, END_HEADERS, 20)[..15].to_vec(), true),
        ];
        for size in 1..40 {
            let mut frames = Frames::new();
            for (bytes, is_in_head) in &steps {
                for piece in bytes.chunks(size) {
                    frames.follow(piece);
                }
                assert_eq!(frames.is_in_head, *is_in_head, "{size} {bytes:?}");
            }
        }
    }
}

//! Writing one response.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, DATE};
use http::request::Parts;
use http::{Method, Response, StatusCode, Uri, Version};
use hyper::body::{Body, Frame};
use idlewake_http1::{BodyDecoder, Terms, frame_chunk, write_field, write_status_line};

use super::{Broken, Connection, Peer};
use crate::proxy::response::ResponseBody;

pub(super) struct Reply {
    body: ResponseBody,
    framing: Framing,
    takes_trailers: bool,
    /// Whether the body has more to give.
    is_open: bool,
    /// Whether the outbox holds more than the head.
    has_begun: bool,
    pub keeps_alive: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Framing {
    NoBody,
    Length(u64),
    Chunked,
    UntilClose,
}

impl Reply {
    /// Puts its head in the outbox, and leaves `request` empty for the next one.
    pub fn begin(
        connection: &mut Connection,
        peer: &Peer,
        request: &mut Parts,
        terms: Terms,
        response: Response<ResponseBody>,
    ) -> Self {
        let (http::response::Parts { status, mut headers, .. }, mut body) = response.into_parts();
        let is_empty_by_status =
            status.is_informational() || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let length = body.size_hint().exact();
        let framing = match length {
            _ if is_empty_by_status || request.method == Method::HEAD => Framing::NoBody,
            Some(length) => Framing::Length(length),
            None if request.version == Version::HTTP_11 => Framing::Chunked,
            None => Framing::UntilClose,
        };
        let leaves_body_unread = connection.body != BodyDecoder::Length(0)
            && (matches!(body, ResponseBody::Whole(_)) || connection.owes_continue || !status.is_success());
        let keeps_alive = terms.keep_alive && framing != Framing::UntilClose && !leaves_body_unread;
        connection.owes_continue = false;

        let out = &mut connection.outbox.front;
        write_status_line(out, status);
        let mut has_date = peer.passed_fields.borrow_mut().move_to(out).has_date;
        let mut described = length.filter(|length| *length > 0 && !is_empty_by_status);
        for (name, value) in &headers {
            match *name {
                DATE => has_date = true,
                // The framing is ours to state, but for a body that is only described.
                CONTENT_LENGTH if framing == Framing::NoBody => described = None,
                CONTENT_LENGTH => continue,
                CONNECTION if status != StatusCode::SWITCHING_PROTOCOLS => continue,
                _ => {}
            }
            write_field(out, name.as_str(), &[value.as_bytes()]);
        }
        match (framing, described) {
            (Framing::Length(length), _) | (Framing::NoBody, Some(length)) => {
                write_field(out, "content-length", &[itoa::Buffer::new().format(length).as_bytes()])
            }
            (Framing::Chunked, _) => write_field(out, "transfer-encoding", &[b"chunked"]),
            _ => {}
        }
        match (keeps_alive, request.version) {
            _ if status == StatusCode::SWITCHING_PROTOCOLS => {}
            (false, _) => write_field(out, "connection", &[b"close"]),
            (true, Version::HTTP_10) => write_field(out, "connection", &[b"keep-alive"]),
            (true, _) => {}
        }
        if !has_date {
            write_date(out);
        }
        out.extend_from_slice(b"\r\n");

        // With nothing left that points into the connection's buffer, that is used again.
        headers.clear();
        request.headers.clear();
        if headers.capacity() > request.headers.capacity() {
            request.headers = headers;
        }
        (request.uri, request.method) = (Uri::default(), Method::GET);

        let mut is_open = framing != Framing::NoBody;
        if let (ResponseBody::Whole(bytes), true) = (&mut body, is_open) {
            connection.outbox.add(std::mem::take(bytes), b"");
            is_open = false;
            if !keeps_alive && status != StatusCode::SWITCHING_PROTOCOLS {
                connection.stream.socket().expect_close();
            }
        }
        Self { body, framing, takes_trailers: terms.takes_trailers, is_open, has_begun: false, keeps_alive }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>, connection: &mut Connection) -> Poll<Result<(), Broken>> {
        while self.is_open {
            if self.has_begun {
                ready!(connection.poll_flush(cx))?;
            }
            if let (Framing::Length(_), Some(socket)) = (self.framing, connection.stream.plain())
                && let Some(sent) = self.body.poll_without_copy(cx, socket, &mut connection.outbox)
            {
                ready!(sent).map_err(|_| Broken)?;
                self.is_open = !self.body.is_end_stream();
                continue;
            }
            // A head waits for the body's first piece only if that is there already.
            let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
                ready!(connection.poll_flush(cx))?;
                return Poll::Pending;
            };
            let Ok(frame) = frame.transpose() else {
                if self.framing == Framing::UntilClose {
                    connection.stream.socket().reset_on_close();
                }
                return Poll::Ready(Err(Broken));
            };
            self.pack(frame, connection);
            self.has_begun = true;
        }
        connection.poll_flush(cx)
    }

    fn pack(&mut self, frame: Option<Frame<Bytes>>, connection: &mut Connection) {
        let (piece, trailers) = match frame.map(Frame::into_data) {
            Some(Ok(piece)) => (Some(piece), None),
            other => (None, other.and_then(|frame| frame.err()?.into_trailers().ok()).filter(|_| self.takes_trailers)),
        };
        self.is_open = piece.is_some() && !self.body.is_end_stream();
        let (piece, outbox) = (piece.unwrap_or_default(), &mut connection.outbox);
        let ending = match (self.framing, trailers) {
            (Framing::Chunked, Some(trailers)) => {
                outbox.front.extend_from_slice(b"0\r\n");
                trailers
                    .iter()
                    .for_each(|(name, value)| write_field(&mut outbox.front, name.as_str(), &[value.as_bytes()]));
                b"\r\n"
            }
            (Framing::Chunked, None) => frame_chunk(&mut outbox.front, piece.len(), !self.is_open),
            _ => b"",
        };
        outbox.add(piece, ending);
    }
}

fn write_date(out: &mut Vec<u8>) {
    thread_local!(static SECOND: RefCell<(u64, String)> = const { RefCell::new((0, String::new())) });
    let now = SystemTime::now();
    let seconds = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    SECOND.with_borrow_mut(|(second, text)| {
        if std::mem::replace(second, seconds) != seconds {
            *text = httpdate::fmt_http_date(now);
        }
        write_field(out, "date", &[text.as_bytes()]);
    });
}

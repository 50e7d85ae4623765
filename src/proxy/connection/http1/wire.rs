//! A connection's socket and buffers, and the reading of its requests.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http::request::Parts;
use idlewake_http1::{
    BodyDecoder, Decoded, Interim, RequestError, RequestParser, Terms, write_field, write_status_line,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

use super::feed::Feed;
use super::half_close;
use crate::proxy::client::Peer;
use crate::proxy::connection::stream::ClientStream;
use crate::sys::tcp::Parcel;
use crate::upstream::{Inbox, RequestBody};

/// This much of later requests is read while one is served. A client that has sent more is not seen to leave.
const READ_AHEAD_BYTES: usize = 16 * 1024;
/// An idle connection keeps no larger a buffer for its responses.
const KEPT_OUTBOX_BYTES: usize = 16 * 1024;
/// A client that is still sending gets this long to notice our answer: at a pause, and in all.
const LINGER_PAUSE: Duration = Duration::from_secs(2);
const LINGER_LIMIT: Duration = Duration::from_secs(30);
const VERSION: &[u8] = b"HTTP/1.1 ";

pub(super) struct Wire {
    pub stream: ClientStream,
    pub outbox: Parcel,
    pub owes_continue: bool,
    inbox: Inbox,
    parser: RequestParser,
    /// What is left of the request's body.
    body: BodyDecoder,
    /// The body goes here, until it has ended or failed.
    feed: Option<Feed>,
    peer: Rc<Peer>,
    /// When we began to wait with all of the request read.
    request_ended: Option<Instant>,
    status_line: StatusLine,
    /// This is present once the client has closed its side, and ends if the client has gone altogether.
    half_closed: Option<Pin<Box<dyn Future<Output = ()>>>>,
}

/// How much of the next status line has been put in the outbox.
#[derive(Clone, Copy, PartialEq, Eq)]
enum StatusLine {
    Nothing,
    /// Every response begins with its version, so that can be sent early to find out whether the client is there.
    Version,
    Whole,
}

/// The client has gone, or the response cannot be completed. Either way the connection is dropped as it is.
pub(super) struct Broken;

impl Wire {
    pub fn new(stream: ClientStream, peer: Rc<Peer>) -> Self {
        Self {
            stream,
            outbox: Parcel::default(),
            owes_continue: false,
            inbox: Inbox::default(),
            parser: RequestParser::default(),
            body: BodyDecoder::Length(0),
            feed: None,
            peer,
            request_ended: None,
            status_line: StatusLine::Nothing,
            half_closed: None,
        }
    }

    /// Returns `None` if the client has closed.
    pub fn poll_head(&mut self, cx: &mut Context<'_>, head: &mut Parts) -> Poll<Option<Result<Terms, RequestError>>> {
        loop {
            if !self.inbox.bytes.is_empty() {
                match self.parser.parse(&mut self.inbox.bytes, self.peer.worker.limits.get().max_header_size, head) {
                    Ok(None) => {}
                    Ok(Some(terms)) => return Poll::Ready(Some(Ok(terms))),
                    Err(error) => {
                        // Nobody knows where this request ends.
                        self.body = BodyDecoder::UntilClose;
                        return Poll::Ready(Some(Err(error)));
                    }
                }
            }
            if ready!(self.poll_read(cx, usize::MAX)).is_err() {
                return Poll::Ready(None);
            }
        }
    }

    pub fn take_body(&mut self, terms: Terms) -> RequestBody {
        self.request_ended = None;
        self.status_line = StatusLine::Nothing;
        let Some(body) = terms.body else { return RequestBody::Absent };
        self.body = body;
        if let Some(whole) = self.body.take_whole(&mut self.inbox.bytes) {
            return RequestBody::Buffered(whole);
        }
        self.owes_continue = terms.expects_continue;
        let (feed, body) = Feed::open(body.remaining());
        self.feed = Some(feed);
        RequestBody::from_client(body)
    }

    pub fn has_unread_body(&self) -> bool {
        self.body != BodyDecoder::Length(0)
    }

    /// While a request is served, this passes its body on as that is asked for, and then listens for the client to leave.
    pub fn poll_client(&mut self, cx: &mut Context<'_>) -> Poll<Broken> {
        while self.feed.is_some() {
            if let Err(broken) = ready!(self.poll_feed(cx)) {
                return Poll::Ready(broken);
            }
        }
        while self.half_closed.is_none() && !self.has_unread_body() && self.inbox.bytes.len() < READ_AHEAD_BYTES {
            let request_ended = *self.request_ended.get_or_insert_with(Instant::now);
            match ready!(self.inbox.poll_fill(cx, &mut self.stream, READ_AHEAD_BYTES)) {
                Ok(1..) => {}
                Ok(0) if request_ended.elapsed() < half_close::AT_ONCE => self.test_half_close(cx),
                Ok(0) | Err(_) => return Poll::Ready(Broken),
            }
        }
        match &mut self.half_closed {
            Some(has_gone) => has_gone.as_mut().poll(cx).map(|()| Broken),
            None => Poll::Pending,
        }
    }

    pub fn write_status_line(&mut self, status: StatusCode) {
        let start = self.outbox.front.len();
        write_status_line(&mut self.outbox.front, status);
        if self.status_line == StatusLine::Version {
            self.outbox.front.drain(start..start + VERSION.len());
        }
        let is_interim = status.is_informational() && status != StatusCode::SWITCHING_PROTOCOLS;
        self.status_line = if is_interim { StatusLine::Nothing } else { StatusLine::Whole };
    }

    /// What the socket does not take now goes with the response.
    pub fn send_interim(&mut self, cx: &mut Context<'_>, interim: &Interim) {
        self.write_status_line(interim.status);
        for (name, value) in &interim.headers {
            write_field(&mut self.outbox.front, name.as_str(), &[value.as_bytes()]);
        }
        self.outbox.front.extend_from_slice(b"\r\n");
        let _ = self.poll_flush(cx);
    }

    /// Whether the last write had to wait for the client.
    pub fn is_blocked(&self) -> bool {
        self.peer.activity.blocked_write().is_some()
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        self.stream.poll_send(cx, &mut self.outbox).map_err(|_| Broken)
    }

    /// Call this between requests, so that an idle connection holds little.
    pub fn shrink(&mut self) {
        self.inbox.shrink();
        self.outbox.front.shrink_to(KEPT_OUTBOX_BYTES);
    }

    /// Gives the stream to another protocol, with what has been read and not used.
    pub fn into_stream(self) -> ClientStream {
        self.stream.with_unread(self.inbox.bytes.freeze())
    }

    /// Whether dropping the socket would lose something that [`Self::close`] does not.
    pub fn needs_farewell(&self) -> bool {
        self.may_be_sending() || self.stream.is_tls()
    }

    /// Closing a socket with unread bytes resets it, and the client might never read our answer.
    pub async fn close(mut self) {
        if self.stream.shutdown().await.is_err() || !self.may_be_sending() {
            return;
        }
        let mut discarded = vec![0; 64 * 1024];
        let drain = async {
            while let Ok(Ok(1..)) = tokio::time::timeout(LINGER_PAUSE, self.stream.read(&mut discarded)).await {}
        };
        let _ = tokio::time::timeout(LINGER_LIMIT, drain).await;
    }

    fn test_half_close(&mut self, cx: &mut Context<'_>) {
        self.half_closed = Some(Box::pin(half_close::has_gone(self.peer.clone(), self.peer.activity.writes())));
        if self.status_line == StatusLine::Nothing {
            self.status_line = StatusLine::Version;
            self.outbox.front.extend_from_slice(VERSION);
            let _ = self.poll_flush(cx);
        }
    }

    fn may_be_sending(&self) -> bool {
        self.has_unread_body() || !self.inbox.bytes.is_empty()
    }

    /// Takes one step toward the next piece of the body, once that is wanted.
    fn poll_feed(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        if let Some(feed) = &self.feed {
            ready!(feed.poll_demand(cx));
        }
        if self.owes_continue {
            self.owes_continue = false;
            self.outbox.front.extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n");
        }
        // The flush is not waited for, since the response's own writes may be held up behind this very body.
        let _ = self.poll_flush(cx)?;
        let piece = match self.body.decode(&mut self.inbox.bytes) {
            Ok(Decoded::Data(data)) => data,
            Ok(Decoded::End | Decoded::Trailers(_)) => Bytes::new(),
            Ok(Decoded::NeedMore) => return self.poll_read(cx, usize::MAX),
            Err(_) => {
                // A feed that is dropped before its end fails its body.
                self.feed = None;
                return Poll::Ready(Ok(()));
            }
        };
        let is_last = !self.has_unread_body();
        if let Some(feed) = &self.feed {
            feed.give(piece, is_last);
        }
        if is_last {
            self.feed = None;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, most: usize) -> Poll<Result<(), Broken>> {
        match ready!(self.inbox.poll_fill(cx, &mut self.stream, most)) {
            Ok(1..) => Poll::Ready(Ok(())),
            Ok(0) | Err(_) => Poll::Ready(Err(Broken)),
        }
    }
}

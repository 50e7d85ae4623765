//! HTTP/1.1 from a client, on our own codec.
//!
//! hyper's server costs a small request a tenth more, and keeps the socket to itself, so that nothing can be spliced to it.

mod feed;
mod reply;

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::request::Parts;
use http::{Request, Response};
use idlewake_http1::{BodyDecoder, Decoded, RequestError, RequestParser, Terms};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Peer;
use super::stream::ClientStream;
use crate::proxy::handler;
use crate::proxy::response::{ProxyError, ResponseBody};
use crate::sys::tcp::Parcel;
use crate::upstream::{Inbox, RequestBody};
use feed::Feed;
use reply::Reply;

/// Of later requests, so much is read while one is served. A client that has sent more is not seen to leave.
const READ_AHEAD_BYTES: usize = 16 * 1024;
/// An idle connection keeps no larger a buffer for its responses.
const KEPT_OUTBOX_BYTES: usize = 16 * 1024;
/// How long a client that is still sending gets to notice our answer: at a pause, and in all.
const LINGER_PAUSE: Duration = Duration::from_secs(2);
const LINGER_LIMIT: Duration = Duration::from_secs(30);

struct Connection {
    stream: ClientStream,
    inbox: Inbox,
    outbox: Parcel,
    /// What is left of the request's body.
    body: BodyDecoder,
    /// Where that goes, until it has ended or failed.
    feed: Option<Feed>,
    owes_continue: bool,
}

/// The client has gone, or the response cannot be completed. Either way the connection is dropped as it is.
struct Broken;

/// Gives the stream back if the client turns out to speak HTTP/2.
pub(super) async fn serve(peer: &Rc<Peer>, stream: ClientStream) -> Option<ClientStream> {
    let mut connection = Connection {
        stream,
        inbox: Inbox::default(),
        outbox: Parcel::default(),
        body: BodyDecoder::Length(0),
        feed: None,
        owes_continue: false,
    };
    let (mut parser, mut head) = (RequestParser::default(), Request::new(()).into_parts().0);
    loop {
        let (terms, response) = match poll_fn(|cx| connection.poll_head(cx, peer, &mut parser, &mut head)).await? {
            Ok(terms) => {
                let body = connection.take_body(terms);
                let mut answer = pin!(handler::handle(peer, &peer.activity, &mut head, body));
                let answered = poll_fn(|cx| match answer.as_mut().poll(cx) {
                    Poll::Ready(response) => Poll::Ready(Some(response)),
                    Poll::Pending => connection.poll_client(cx).map(|Broken| None),
                });
                (terms, answered.await?)
            }
            Err(RequestError::Http2) => return Some(connection.stream.with_unread(connection.inbox.bytes.freeze())),
            Err(error) => connection.refuse(peer, error),
        };
        let is_last = peer.worker.closing_since.get().is_some();
        let mut reply = Reply::begin(
            &mut connection,
            peer,
            &mut head,
            Terms { keep_alive: terms.keep_alive && !is_last, ..terms },
            response,
        );
        // A broken response gets no TLS farewell, so that it never looks whole.
        poll_fn(|cx| match reply.poll(cx, &mut connection) {
            Poll::Pending => connection.poll_client(cx).map(Err),
            sent => sent,
        })
        .await
        .ok()?;

        let may_be_sending = connection.body != BodyDecoder::Length(0);
        if let Some(tunnel) = peer.tunnel.take() {
            Box::pin(tunnel.run(connection.stream.with_unread(connection.inbox.bytes.freeze()), &peer.activity)).await;
            return None;
        }
        if !reply.keeps_alive || may_be_sending {
            let has_unread = may_be_sending || !connection.inbox.bytes.is_empty();
            if has_unread || connection.stream.is_tls() {
                Box::pin(close(connection.stream, has_unread)).await;
            }
            return None;
        }
        connection.inbox.shrink();
        connection.outbox.front.shrink_to(KEPT_OUTBOX_BYTES);
    }
}

impl Connection {
    /// `None` if the client has closed.
    fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        peer: &Peer,
        parser: &mut RequestParser,
        head: &mut Parts,
    ) -> Poll<Option<Result<Terms, RequestError>>> {
        loop {
            if !self.inbox.bytes.is_empty()
                && let Some(parsed) =
                    parser.parse(&mut self.inbox.bytes, peer.worker.limits.get().max_header_size, head).transpose()
            {
                return Poll::Ready(Some(parsed));
            }
            if !matches!(ready!(self.inbox.poll_fill(cx, &mut self.stream, usize::MAX)), Ok(1..)) {
                return Poll::Ready(None);
            }
        }
    }

    fn take_body(&mut self, terms: Terms) -> RequestBody {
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

    fn refuse(&mut self, peer: &Peer, error: RequestError) -> (Terms, Response<ResponseBody>) {
        // Nobody knows where this request ends.
        self.body = BodyDecoder::UntilClose;
        let (site, error) = (peer.worker.site(), ProxyError::Unreadable(error));
        let reason = error.reason();
        let response = error.response(&site, None, crate::routing::Client::Remote);
        site.surroundings.telemetry.unrouted.count(Some(response.status()), Some(reason));
        (Terms { body: None, keep_alive: false, expects_continue: false, takes_trailers: false }, response)
    }

    /// While a request is served: passes its body on as that is asked for, and then listens for the client to leave.
    fn poll_client(&mut self, cx: &mut Context<'_>) -> Poll<Broken> {
        while let Some(feed) = &self.feed {
            ready!(feed.poll_demand(cx));
            if std::mem::take(&mut self.owes_continue) {
                self.outbox.front.extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n");
            }
            // The response's own writes may be held up behind this very body.
            if let Poll::Ready(Err(broken)) = self.poll_flush(cx) {
                return Poll::Ready(broken);
            }
            let piece = match self.body.decode(&mut self.inbox.bytes) {
                Ok(Decoded::Data(data)) => Some(data),
                Ok(Decoded::End | Decoded::Trailers(_)) => Some(bytes::Bytes::new()),
                Ok(Decoded::NeedMore) => match ready!(self.inbox.poll_fill(cx, &mut self.stream, usize::MAX)) {
                    Ok(1..) => continue,
                    _ => return Poll::Ready(Broken),
                },
                Err(_) => None,
            };
            let is_last = piece.is_none() || self.body == BodyDecoder::Length(0);
            self.feed.iter().for_each(|feed| feed.give(piece.clone(), is_last));
            self.feed.take_if(|_| is_last);
        }
        while self.body == BodyDecoder::Length(0) && self.inbox.bytes.len() < READ_AHEAD_BYTES {
            if !matches!(ready!(self.inbox.poll_fill(cx, &mut self.stream, READ_AHEAD_BYTES)), Ok(1..)) {
                return Poll::Ready(Broken);
            }
        }
        Poll::Pending
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        self.stream.poll_send(cx, &mut self.outbox).map_err(|_| Broken)
    }
}

/// Closing a socket with unread bytes resets it, and the client might never read our answer.
async fn close(mut stream: ClientStream, may_be_sending: bool) {
    if stream.shutdown().await.is_ok() && may_be_sending {
        let mut discarded = vec![0; 64 * 1024];
        let drain =
            async { while let Ok(Ok(1..)) = tokio::time::timeout(LINGER_PAUSE, stream.read(&mut discarded)).await {} };
        let _ = tokio::time::timeout(LINGER_LIMIT, drain).await;
    }
}

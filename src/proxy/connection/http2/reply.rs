//! Sending one response on its stream. Each function gives up, with `None`, once the client has cancelled that stream.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::SendStream;
use h2::server::SendResponse;
use http::header::{CONTENT_LENGTH, DATE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use hyper::body::{Body, Frame};
use idlewake_http1::{Interim, is_hop_by_hop};

use crate::proxy::connection::date::with_date;
use crate::proxy::response::{Response, ResponseBody};

pub(super) async fn send(method: &Method, response: Response, mut sender: SendResponse<Bytes>) -> Option<()> {
    let Response { status, mut headers, mut body, .. } = response;
    if method == Method::HEAD || body.is_end_stream() {
        send_head(status, headers, &mut sender, true)?;
        return Some(());
    }
    if let Some(length) = body.size_hint().exact() {
        headers.insert(CONTENT_LENGTH, length.into());
    }
    let mut stream = send_head(status, headers, &mut sender, false)?;
    loop {
        let frame = poll_fn(|cx| match Pin::new(&mut body).poll_frame(cx) {
            Poll::Ready(frame) => Poll::Ready(Some(frame)),
            Poll::Pending => stream.poll_reset(cx).map(|_| None),
        });
        let Ok(frame) = frame.await?.transpose() else {
            stream.send_reset(h2::Reason::INTERNAL_ERROR);
            return Some(());
        };
        let piece = match frame.map(Frame::into_data) {
            Some(Ok(piece)) => piece,
            Some(Err(frame)) => return stream.send_trailers(frame.into_trailers().ok()?).ok(),
            None => return stream.send_data(Bytes::new(), true).ok(),
        };
        if !piece.is_empty() {
            wait_for_room(&mut stream, &mut body).await?;
        }
        let is_last = body.is_end_stream();
        stream.send_data(piece, is_last).ok()?;
        if is_last {
            return Some(());
        }
    }
}

pub(super) fn send_head(
    status: StatusCode,
    mut headers: HeaderMap,
    sender: &mut SendResponse<Bytes>,
    is_all: bool,
) -> Option<SendStream<Bytes>> {
    headers.entry(DATE).or_insert_with(|| with_date(HeaderValue::clone));
    sender.send_response(head(status, headers), is_all).ok()
}

pub(super) fn send_interim(interim: Interim, sender: &mut SendResponse<Bytes>) {
    // A cancelled stream shows when it is next polled.
    let _ = sender.send_informational(head(interim.status, interim.headers));
}

/// Returns how many bytes the stream will take, once that is some.
pub(super) fn poll_room(stream: &mut SendStream<Bytes>, cx: &mut Context<'_>, wanted: usize) -> Poll<Option<usize>> {
    stream.reserve_capacity(wanted);
    while stream.capacity() == 0 {
        let Some(Ok(_)) = ready!(stream.poll_capacity(cx)) else { return Poll::Ready(None) };
    }
    Poll::Ready(Some(stream.capacity()))
}

/// h2 divides a piece by the client's window, so room for one byte is enough to hand it over.
async fn wait_for_room(stream: &mut SendStream<Bytes>, body: &mut ResponseBody) -> Option<usize> {
    poll_fn(|cx| {
        let room = poll_room(stream, cx, 1);
        if room.is_pending() {
            body.read_ahead(cx);
        }
        room
    })
    .await
}

/// HTTP/2 forbids the headers of a connection, which a 426 or a handler's `http_headers` may have.
fn head(status: StatusCode, mut headers: HeaderMap) -> http::Response<()> {
    while let Some(name) = headers.keys().find(|name| is_hop_by_hop(name)).cloned() {
        headers.remove(name);
    }
    let mut head = http::Response::new(());
    *head.status_mut() = status;
    *head.headers_mut() = headers;
    head
}

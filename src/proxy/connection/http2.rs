//! HTTP/2 from a client. Each stream is a task on the connection's worker, with limits of its own.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Method, Request};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use super::head_timer::HeadTimer;
use super::stream::ClientStream;
use super::{Activity, Peer};
use crate::proxy::handler;
use crate::proxy::response::ResponseBody;
use crate::upstream::{ExchangeError, RequestBody};

/// Streams that a client may cancel before we have taken them up. A dev server's page reload cancels hundreds.
const MAX_PENDING_RESETS: usize = 4096;
pub(in crate::proxy) const STREAM_WINDOW: u32 = 512 * 1024;
/// A response is asked for its next piece only while less than this waits to be written.
const SEND_BUFFER_BYTES: usize = 16 * 1024;

#[derive(Clone)]
struct Streams {
    peer: Rc<Peer>,
    /// hyper calls the service for a new stream, and at once has its task spawned.
    newest: Rc<Cell<Option<Rc<Activity>>>>,
}

impl<F: Future + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, task: F) {
        let Some(activity) = self.newest.take() else {
            tokio::task::spawn_local(async { drop(task.await) });
            return;
        };
        let peer = self.peer.clone();
        let hold = peer.activity.serve();
        tokio::task::spawn_local(async move {
            activity.limit(pin!(task), &peer.worker).await;
            drop(hold);
        });
    }
}

pub(super) async fn serve(peer: &Rc<Peer>, stream: ClientStream) {
    peer.activity.multiplex();
    let streams = Streams { peer: peer.clone(), newest: Rc::default() };
    let service = service_fn(|request: Request<Incoming>| {
        let (peer, activity) = (peer.clone(), Activity::expecting_request());
        streams.newest.set(Some(activity.clone()));
        let (mut head, body) = request.into_parts();
        let body = match body.is_end_stream() || head.method == Method::CONNECT {
            true if head.headers.contains_key(CONTENT_LENGTH) => RequestBody::Buffered(Bytes::new()),
            true => RequestBody::Absent,
            false => RequestBody::from_client(body.map_err(|_| ExchangeError::ClientAborted)),
        };
        // Boxed, since hyper moves a stream's future several times.
        Box::pin(async move {
            let mut response = handler::handle(&peer, &activity, &mut head, body).await;
            activity.note_answer();
            if head.method == Method::HEAD {
                *response.body_mut() = ResponseBody::EMPTY;
            }
            Ok::<_, Infallible>(response)
        })
    });
    let limits = &peer.worker.limits.get();
    let mut builder = http2::Builder::new(streams.clone());
    builder
        .enable_connect_protocol()
        .max_concurrent_streams(limits.max_streams)
        .max_header_list_size(limits.max_header_size as u32);
    builder
        .max_pending_accept_reset_streams(MAX_PENDING_RESETS)
        .initial_stream_window_size(STREAM_WINDOW)
        .max_send_buf_size(SEND_BUFFER_BYTES)
        // A stream whose app reads slowly must not hold up the others.
        .initial_connection_window_size(STREAM_WINDOW.saturating_mul(limits.max_streams).min(i32::MAX.unsigned_abs()));
    let mut connection =
        pin!(builder.serve_connection(TokioIo::new(HeadTimer::new(stream, limits.header_timeout)), service));
    let mut said_goodbye = false;
    let _ = poll_fn(|cx| {
        if peer.worker.closing_since.get().is_some() && !std::mem::replace(&mut said_goodbye, true) {
            connection.as_mut().graceful_shutdown();
        }
        connection.as_mut().poll(cx)
    })
    .await;
}

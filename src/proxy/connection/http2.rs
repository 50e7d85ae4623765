//! HTTP/2 from a client. Each stream is a task on the connection's worker, with limits of its own.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http::{Method, Request};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::task::spawn_local;

use super::head_timer::HeadTimer;
use super::stream::ClientStream;
use crate::proxy::client::{Activity, Peer, STREAM_WINDOW};
use crate::proxy::response::{Response, ResponseBody};
use crate::proxy::stages;
use crate::upstream::{ExchangeError, RequestBody};

/// A client may cancel this many streams before we have taken them up. A dev server's page reload cancels hundreds.
const MAX_PENDING_RESETS: usize = 4096;
/// A response is asked for its next piece only while less than this waits to be written.
const SEND_BUFFER_BYTES: usize = 16 * 1024;

/// Runs the tasks that hyper makes for a connection's streams.
#[derive(Clone)]
struct Streams {
    peer: Rc<Peer>,
    /// hyper calls the service for a new stream and at once has its task spawned, so this passes from one to the other.
    newest: Rc<Cell<Option<Rc<Activity>>>>,
}

impl<F: Future + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, task: F) {
        let Some(activity) = self.newest.take() else {
            spawn_local(async { drop(task.await) });
            return;
        };
        let peer = self.peer.clone();
        let serving = peer.activity.serve();
        spawn_local(async move {
            activity.limit(pin!(task), &peer.worker).await;
            drop(serving);
        });
    }
}

pub(super) async fn serve(peer: &Rc<Peer>, stream: ClientStream) {
    peer.activity.multiplex();
    let streams = Streams { peer: peer.clone(), newest: Rc::default() };
    let service = service_fn(|request: Request<Incoming>| {
        let activity = Activity::expecting_request();
        streams.newest.set(Some(activity.clone()));
        // The future is boxed, since hyper moves it several times.
        Box::pin(answer(peer.clone(), activity, request))
    });
    let limits = peer.worker.limits.get();
    let mut builder = http2::Builder::new(streams.clone());
    builder
        .enable_connect_protocol()
        .max_concurrent_streams(limits.max_streams)
        .max_header_list_size(limits.max_header_size as u32)
        .max_pending_accept_reset_streams(MAX_PENDING_RESETS)
        .max_send_buf_size(SEND_BUFFER_BYTES)
        .initial_stream_window_size(STREAM_WINDOW)
        // A stream whose app reads slowly must not hold up the others.
        .initial_connection_window_size(STREAM_WINDOW.saturating_mul(limits.max_streams).min(i32::MAX.unsigned_abs()));
    let stream = TokioIo::new(HeadTimer::new(stream, limits.header_timeout));
    let mut connection = pin!(builder.serve_connection(stream, service));
    let mut has_said_goodbye = false;
    let _ = poll_fn(|cx| {
        if peer.worker.closing_since.get().is_some() && !has_said_goodbye {
            has_said_goodbye = true;
            connection.as_mut().graceful_shutdown();
        }
        connection.as_mut().poll(cx)
    })
    .await;
}

async fn answer(
    peer: Rc<Peer>,
    activity: Rc<Activity>,
    request: Request<Incoming>,
) -> Result<http::Response<ResponseBody>, Infallible> {
    let (mut head, body) = request.into_parts();
    let body = body_of(&head, body);
    let Response { status, headers, body, tunnel, .. } = stages::handle(&peer, &activity, &head, body).await;
    activity.note_answer();
    if let Some(tunnel) = tunnel
        && let Some(upgrade) = head.extensions.remove::<OnUpgrade>()
    {
        spawn_local(async move {
            if let Ok(stream) = upgrade.await {
                tunnel.run(TokioIo::new(stream), &peer.activity).await;
            }
        });
    }
    let mut response = http::Response::new(if head.method == Method::HEAD { ResponseBody::EMPTY } else { body });
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    Ok(response)
}

fn body_of(head: &Parts, body: Incoming) -> RequestBody {
    if !body.is_end_stream() && head.method != Method::CONNECT {
        RequestBody::from_client(body.map_err(|_| ExchangeError::ClientAborted))
    } else if head.headers.contains_key(CONTENT_LENGTH) {
        RequestBody::Buffered(Bytes::new())
    } else {
        RequestBody::Absent
    }
}

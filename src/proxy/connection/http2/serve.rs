//! Accepting a connection's streams, and taking each through the stages.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;
use h2::RecvStream;
use h2::server::{Builder, SendResponse};
use http::request::Parts;
use http::{Method, Request, StatusCode};
use idlewake_http1::Interim;
use tokio::sync::oneshot;
use tokio::task::spawn_local;

use super::body::Http2Body;
use super::head_timer::HeadTimer;
use super::reply;
use super::tunnel::TunnelStream;
use crate::proxy::client::{Activity, Interims, Peer, STREAM_WINDOW};
use crate::proxy::connection::stream::ClientStream;
use crate::proxy::response::Response;
use crate::proxy::stages;
use crate::upstream::RequestBody;

/// A client may cancel this many streams before we have taken them up. A dev server's page reload cancels hundreds.
const MAX_PENDING_RESETS: usize = 4096;
/// A response's next piece is handed over only while less than this waits to be written.
const SEND_BUFFER_BYTES: usize = 16 * 1024;

pub(in crate::proxy::connection) async fn serve(peer: &Rc<Peer>, stream: ClientStream) {
    peer.activity.multiplex();
    let limits = peer.worker.limits.get();
    let mut builder = Builder::new();
    builder
        .enable_connect_protocol()
        .max_concurrent_streams(limits.max_streams)
        .max_header_list_size(limits.max_header_size as u32)
        .max_pending_accept_reset_streams(MAX_PENDING_RESETS)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .initial_window_size(STREAM_WINDOW)
        // A stream whose app reads slowly must not hold up the others.
        .initial_connection_window_size(STREAM_WINDOW.saturating_mul(limits.max_streams).min(i32::MAX.unsigned_abs()));
    let Ok(mut connection) = builder.handshake(HeadTimer::new(stream, limits.header_timeout)).await else { return };
    let mut has_said_goodbye = false;
    loop {
        let accepted = poll_fn(|cx| {
            if peer.worker.closing_since.get().is_some() && !has_said_goodbye {
                has_said_goodbye = true;
                connection.graceful_shutdown();
            }
            connection.poll_accept(cx)
        });
        let Some(Ok((request, sender))) = accepted.await else { return };
        let peer = peer.clone();
        let serving = peer.activity.serve();
        spawn_local(async move {
            let activity = Activity::expecting_request();
            // The future is boxed, since a task is moved several times before it runs.
            let mut answering = Box::pin(answer(&peer, &activity, request, sender));
            activity.limit(answering.as_mut(), &peer.worker).await;
            drop(answering);
            drop(serving);
        });
    }
}

/// Returns `None` if the client cancelled the stream.
async fn answer(
    peer: &Rc<Peer>,
    activity: &Rc<Activity>,
    request: Request<RecvStream>,
    mut sender: SendResponse<Bytes>,
) -> Option<()> {
    let (head, incoming) = request.into_parts();
    let mut tunnel_incoming = None;
    let mut demand = None;
    let body = if head.method == Method::CONNECT {
        tunnel_incoming = Some(incoming);
        RequestBody::Absent
    } else {
        Http2Body::open(&head.headers, incoming, &mut demand)
    };
    let mut response = handle(peer, activity, &head, body, demand, &mut sender).await?;
    activity.note_answer();
    let (Some(tunnel), Some(incoming)) = (response.tunnel.take(), tunnel_incoming) else {
        return reply::send(&head.method, response, sender).await;
    };
    let outgoing = reply::send_head(response.status, response.headers, &mut sender, false)?;
    let connection = peer.activity.clone();
    spawn_local(async move { tunnel.run(TunnelStream::new(incoming, outgoing), &connection).await });
    Some(())
}

/// Runs the stages, and meanwhile sends interim responses. `demand` says when a client that expects it may send its body.
async fn handle(
    peer: &Peer,
    activity: &Rc<Activity>,
    head: &Parts,
    body: RequestBody,
    mut demand: Option<oneshot::Receiver<()>>,
    sender: &mut SendResponse<Bytes>,
) -> Option<Response> {
    let interims = Interims::default();
    let mut handling = pin!(stages::handle(peer, activity, &interims, head, body));
    poll_fn(|cx| {
        let handled = handling.as_mut().poll(cx);
        if let Some(Poll::Ready(answer)) = demand.as_mut().map(|demand| Pin::new(demand).poll(cx)) {
            demand = None;
            if answer.is_ok() {
                reply::send_interim(Interim { status: StatusCode::CONTINUE, headers: Default::default() }, sender);
            }
        }
        for interim in interims.take() {
            reply::send_interim(interim, sender);
        }
        match handled {
            Poll::Ready(response) => Poll::Ready(Some(response)),
            Poll::Pending => sender.poll_reset(cx).map(|_| None),
        }
    })
    .await
}

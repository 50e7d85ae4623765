//! HTTP/1.1 from a client.

use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Peer;
use super::stream::ClientStream;
use crate::proxy::handler;

const MAX_BUFFER_BYTES: usize = 256 * 1024;
/// How long a client that is still sending gets to notice our answer: at a pause, and in all.
const LINGER_PAUSE: Duration = Duration::from_secs(2);
const LINGER_LIMIT: Duration = Duration::from_secs(30);

/// Gives the stream back if the client turns out to speak HTTP/2.
pub(super) async fn serve(peer: &Rc<Peer>, stream: ClientStream) -> Option<ClientStream> {
    let service = service_fn(|request| handler::handle(peer, &peer.activity, request));
    let mut connection = {
        let mut builder = http1::Builder::new();
        builder
            .header_read_timeout(None)
            .max_header_size(peer.worker.limits.get().max_header_size)
            .max_buf_size(MAX_BUFFER_BYTES);
        builder.serve_connection(TokioIo::new(stream), Unpinned(service))
    };
    let mut is_last_request = false;
    let result = poll_fn(|cx| {
        let mut poll = connection.poll_without_shutdown(cx);
        // An idle connection is left open for its grace, as a request may be on its way.
        if poll.is_pending()
            && peer.worker.closing_since.get().is_some()
            && peer.activity.is_serving()
            && !std::mem::replace(&mut is_last_request, true)
        {
            std::pin::Pin::new(&mut connection).graceful_shutdown();
            poll = connection.poll_without_shutdown(cx);
        }
        poll
    })
    .await;

    let parts = connection.into_parts();
    let stream = parts.io.into_inner().with_unread(parts.read_buf);
    match (result, peer.tunnel.take()) {
        (Err(error), _) if error.is_parse_version_h2() => return Some(stream),
        (Err(error), _) if error.is_parse() => Box::pin(close(stream, true)).await,
        // Dropped with no TLS farewell, so that a broken response never looks whole.
        (Err(_), _) => {}
        (Ok(()), Some(tunnel)) => Box::pin(tunnel.run(stream, &peer.activity)).await,
        (Ok(()), None) => Box::pin(close(stream, peer.may_be_sending.get())).await,
    }
    None
}

/// Closing a socket with unread bytes resets it, and the client might never read our answer.
async fn close(mut stream: ClientStream, may_be_sending: bool) {
    if !may_be_sending && !stream.is_tls() {
        return;
    }
    if stream.shutdown().await.is_ok() && may_be_sending {
        let mut discarded = vec![0; 64 * 1024];
        let drain =
            async { while let Ok(Ok(1..)) = tokio::time::timeout(LINGER_PAUSE, stream.read(&mut discarded)).await {} };
        let _ = tokio::time::timeout(LINGER_LIMIT, drain).await;
    }
}

/// hyper hands a connection back only if the service's futures can move.
struct Unpinned<S>(S);

impl<R, S: hyper::service::Service<R>> hyper::service::Service<R> for Unpinned<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = std::pin::Pin<Box<S::Future>>;

    fn call(&self, request: R) -> Self::Future {
        Box::pin(self.0.call(request))
    }
}

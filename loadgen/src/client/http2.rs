//! HTTP/2, by hyper.

use std::error::Error;
use std::io;

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::answer::{Answer, ErrorKind, Exchanged};
use super::call::Call;
use super::stream::Stream;

pub(super) type Sender = http2::SendRequest<Full<Bytes>>;

pub(super) async fn handshake(stream: Box<dyn Stream>) -> io::Result<Sender> {
    let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
    let (sender, connection) = handshake.await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    Ok(sender)
}

pub(super) async fn exchange(sender: &mut Sender, call: &Call) -> Result<Exchanged, ErrorKind> {
    let mut request = Request::new(Full::new(call.body.clone()));
    *request.method_mut() = call.method.clone();
    *request.uri_mut() = call.target.uri().clone();
    *request.headers_mut() = call.headers.clone();
    let mut response = sender.send_request(request).await.map_err(|error| kind_of(&error))?;
    let mut answer = Answer::begin(response.status(), response.headers());
    while let Some(frame) = response.frame().await {
        let frame = frame.map_err(|_| ErrorKind::Truncated)?;
        if let Some(data) = frame.data_ref() {
            answer.bytes += data.len() as u64;
        }
    }
    Ok(Exchanged { answer, is_reusable: true })
}

/// A request that ends in `Closed` may be sent again. Among reset streams, only a refused one may (RFC 9113, 8.7).
fn kind_of(error: &hyper::Error) -> ErrorKind {
    match error.source().and_then(|cause| cause.downcast_ref::<h2::Error>()) {
        Some(cause) if cause.is_reset() && cause.reason() != Some(h2::Reason::REFUSED_STREAM) => ErrorKind::Protocol,
        _ => ErrorKind::Closed,
    }
}

//! How hyper reads the first message of the same bytes: its start line and its body, or `None` if it refuses it.

use std::cell::RefCell;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use idlewake_http1::Asked;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// Holds any input whole, so that no write waits.
const PIPE_BYTES: usize = 1 << 20;

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

pub fn request(wire: &[u8]) -> Option<(String, Vec<u8>)> {
    let seen = RefCell::new(None);
    block_on(async {
        let (mut client, server) = tokio::io::duplex(PIPE_BYTES);
        client.write_all(wire).await.unwrap();
        client.shutdown().await.unwrap();
        let record = hyper::service::service_fn(async |request: Request<Incoming>| {
            let (head, body) = request.into_parts();
            let body = body.collect().await?.to_bytes();
            seen.borrow_mut().get_or_insert((format!("{} {}", head.method, head.uri), body.to_vec()));
            Ok::<_, hyper::Error>(Response::new(Empty::<Bytes>::new()))
        });
        let mut builder = hyper::server::conn::http1::Builder::new();
        let _ = builder.half_close(true).serve_connection(TokioIo::new(server), record).await;
    });
    seen.into_inner()
}

pub fn response(wire: &[u8], asked: Asked) -> Option<(String, Vec<u8>)> {
    let wire = wire.to_vec();
    block_on(async {
        let (client, mut server) = tokio::io::duplex(PIPE_BYTES);
        tokio::spawn(async move {
            server.read_u8().await?;
            server.write_all(&wire).await
        });
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(client)).await.ok()?;
        tokio::spawn(connection);
        let method = if asked == Asked::Head { Method::HEAD } else { Method::GET };
        let request = Request::builder().method(method).body(Empty::<Bytes>::new()).unwrap();
        let (head, body) = sender.send_request(request).await.ok()?.into_parts();
        Some((head.status.as_str().to_owned(), body.collect().await.ok()?.to_bytes().to_vec()))
    })
}

//! The test app as a gRPC-like server: it speaks HTTP/2 only, echoes the body as it comes, and ends with trailers.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Empty, combinators::BoxBody};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};

pub fn serve(stream: std::net::TcpStream) {
    stream.set_nonblocking(true).unwrap();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let stream = TokioIo::new(tokio::net::TcpStream::from_std(stream).unwrap());
        let _ = hyper::server::conn::http2::Builder::new(TokioExecutor::new())
            .serve_connection(stream, hyper::service::service_fn(answer))
            .await;
    });
}

async fn answer(request: Request<Incoming>) -> Result<Response<BoxBody<Bytes, hyper::Error>>, &'static str> {
    super::note(&format!("{} {}", request.method(), request.uri().path()));
    let seen = format!("{} {:?}", request.uri(), request.headers());
    let response = Response::builder().header("x-seen", seen).header("x-pid", std::process::id());
    let empty = Empty::new().map_err(|never| match never {}).boxed();
    match request.uri().path() {
        "/error" => return Ok(response.header("grpc-status", 12).body(empty).unwrap()),
        "/sized" => return Ok(response.header("content-length", 5).body(empty).unwrap()),
        "/many_headers" => {
            return Ok((0..300).fold(response, |response, _| response.header("a", "b")).body(empty).unwrap());
        }
        "/whole" => {
            request.into_body().collect().await.map_err(|_| "the body broke off")?;
            return Ok(response.body(empty).unwrap());
        }
        "/reset" => return Err("the stream is reset"),
        _ => {}
    }
    let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), HeaderValue::from(0))]);
    Ok(response.body(request.into_body().with_trailers(async { Some(Ok(trailers)) }).boxed()).unwrap())
}

//! `idlewake sample-app`: an app with no code of its own, and with timings that can be chosen.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::net::TcpSocket;

use crate::config::duration;

#[derive(clap::Args)]
pub struct SampleAppArgs {
    /// The address to listen on
    #[arg(long, env = "NOMAD_IP_http", default_value = "127.0.0.1")]
    host: IpAddr,
    /// The port to listen on
    #[arg(long, env = "PORT")]
    port: u16,
    /// How long to wait before listening
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = duration::parse)]
    boot: Duration,
    /// How long each request takes; `?sleep=DURATION` overrides it
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = duration::parse)]
    service_time: Duration,
    /// Answer with this many bytes [default: a line that names the instance]
    #[arg(long, value_name = "BYTES")]
    body_size: Option<u32>,
}

#[derive(Deserialize)]
struct SleepQuery {
    sleep: Option<String>,
}

pub async fn run(args: SampleAppArgs) -> anyhow::Result<()> {
    std::thread::sleep(args.boot);
    let body = match args.body_size {
        Some(size) => Bytes::from(vec![b'x'; size as usize]),
        None => Bytes::from(greeting()),
    };
    let socket = if args.host.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.bind((args.host, args.port).into())?;
    let listener = socket.listen(4096)?;
    loop {
        let (stream, _) = crate::accept::next_connection(|| listener.accept()).await;
        let body = body.clone();
        let service = service_fn(move |request| answer(request, args.service_time, body.clone()));
        tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

fn greeting() -> String {
    let variable = |name| std::env::var(name).unwrap_or_else(|_| "?".into());
    format!("Hello from {}/{}#{}\n", variable("GAE_SERVICE"), variable("GAE_VERSION"), variable("GAE_INSTANCE"))
}

async fn answer(
    mut request: Request<Incoming>,
    service_time: Duration,
    body: Bytes,
) -> http::Result<Response<Full<Bytes>>> {
    // The request's body is read to its end, so that the connection can be used again.
    while let Some(Ok(_)) = request.frame().await {}
    let asked = request.uri().query().and_then(|query| serde_urlencoded::from_str::<SleepQuery>(query).ok()?.sleep);
    let response = Response::builder().header("content-type", http::HeaderValue::from_static("text/plain"));
    match asked.map_or(Ok(service_time), |text| duration::parse(&text)) {
        Ok(Duration::ZERO) => {}
        Ok(time) => tokio::time::sleep(time).await,
        Err(error) => return response.status(StatusCode::BAD_REQUEST).body(format!("sleep: {error}\n").into()),
    }
    response.body(body.into())
}

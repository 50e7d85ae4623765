//! Sending one request, again and again, over HTTP/1.1 or HTTP/2.

mod http1;
mod target;
mod tls;

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{HeaderMap, Method, Request};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Mutex;

pub use target::Target;
pub use tls::Trust;

use crate::server_timing::ColdTiming;

/// What to send, and how.
pub struct Call {
    pub target: Target,
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub protocol: Protocol,
    pub trust: Trust,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// HTTP/2 where TLS offers it, and otherwise HTTP/1.1.
    Negotiated,
    Http1,
    /// With this many requests at once on each connection.
    Http2 {
        streams: usize,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Answer {
    pub status: u16,
    pub bytes: u64,
    pub head_came: Instant,
    /// If it waited for a start.
    pub cold: Option<ColdTiming>,
}

impl Answer {
    fn begin(status: http::StatusCode, headers: &HeaderMap) -> Self {
        Self { status: status.as_u16(), bytes: 0, head_came: Instant::now(), cold: ColdTiming::read(headers) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ErrorKind {
    Refused,
    Connect,
    /// Closed before any answer.
    Closed,
    Truncated,
    Protocol,
    Timeout,
    #[serde(rename = "status_4xx")]
    #[strum(serialize = "status_4xx")]
    Status4xx,
    #[serde(rename = "status_5xx")]
    #[strum(serialize = "status_5xx")]
    Status5xx,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

type Http2 = http2::SendRequest<Full<Bytes>>;

/// Carries one request at a time: an HTTP/1.1 connection, or a share of an HTTP/2 one.
pub(crate) enum Lane {
    Http1(Box<http1::Connection>),
    Http2(Http2),
}

pub(crate) struct Client {
    call: Call,
    address: SocketAddr,
    tls: Option<tls::Connector>,
    encoded: Vec<u8>,
    /// The newest HTTP/2 connection, and how many more lanes it can take.
    shared: Mutex<Option<(Http2, usize)>>,
}

impl Client {
    /// Also opens a first lane, so that a wrong address is one clear error and not a run of them.
    pub async fn connect(call: Call) -> anyhow::Result<(Self, Lane)> {
        let addresses = call.target.addresses().await?;
        let tls = call.target.is_https().then(|| tls::Connector::new(&call)).transpose()?;
        let mut client =
            Self { encoded: http1::encode(&call), address: addresses[0], tls, call, shared: Mutex::default() };
        let mut first_error = None;
        for address in addresses {
            client.address = address;
            match tokio::time::timeout(target::CONNECT_TIMEOUT, client.open())
                .await
                .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
            {
                Ok(lane) => return Ok((client, lane)),
                Err(error) => _ = first_error.get_or_insert((address, error)),
            }
        }
        let (address, error) = first_error.context("the host has no address")?;
        let remedy = match error.kind() {
            io::ErrorKind::InvalidData => {
                "check that it speaks TLS, and trust its certificate with --cacert FILE or skip the check with --insecure"
            }
            _ => "check that the server is running, and the URL's port",
        };
        anyhow::bail!("cannot connect to {} at {address}: {error}; {remedy}", client.call.target.host())
    }

    pub async fn open(&self) -> io::Result<Lane> {
        let Protocol::Http2 { streams: streams @ 2.. } = self.call.protocol else { return self.dial().await };
        let mut shared = self.shared.lock().await;
        if let Some((sender, room @ 1..)) = shared.as_mut().filter(|(sender, _)| !sender.is_closed()) {
            *room -= 1;
            return Ok(Lane::Http2(sender.clone()));
        }
        let lane = self.dial().await?;
        if let Lane::Http2(sender) = &lane {
            *shared = Some((sender.clone(), streams - 1));
        }
        Ok(lane)
    }

    async fn dial(&self) -> io::Result<Lane> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        let (stream, is_http2): (Box<dyn Stream>, _) = match &self.tls {
            Some(tls) => tls.handshake(socket).await?,
            None => (Box::new(socket), matches!(self.call.protocol, Protocol::Http2 { .. })),
        };
        if !is_http2 {
            return match self.call.protocol {
                Protocol::Http2 { .. } => Err(io::Error::other("the server does not offer HTTP/2")),
                _ => Ok(Lane::Http1(Box::new(http1::Connection::new(stream)))),
            };
        }
        let (sender, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(Lane::Http2(sender))
    }

    /// Uses the lane or opens one, and leaves it there if it can be used again.
    pub async fn send(&self, lane: &mut Option<Lane>) -> Result<Answer, ErrorKind> {
        // Taken out, so that a request that is given up halfway leaves no lane behind.
        let mut kept = lane.take().and_then(Lane::if_open);
        loop {
            let is_reused = kept.is_some();
            let mut current = match kept.take() {
                Some(lane) => lane,
                None => Box::pin(self.open()).await.map_err(|error| match error.kind() {
                    io::ErrorKind::ConnectionRefused => ErrorKind::Refused,
                    _ => ErrorKind::Connect,
                })?,
            };
            let result = match &mut current {
                Lane::Http1(connection) => {
                    connection.exchange(&self.encoded, idlewake_http1::Asked::by(&self.call.method)).await
                }
                Lane::Http2(sender) => Box::pin(self.exchange_http2(sender)).await.map(|answer| (answer, true)),
            };
            match result {
                Ok((answer, reusable)) => {
                    *lane = reusable.then_some(current);
                    return Ok(answer);
                }
                // The server closed a kept-alive connection as we wrote. Any client would send this again.
                Err(ErrorKind::Closed) if is_reused && self.call.method.is_idempotent() => {}
                Err(error) => return Err(error),
            }
        }
    }

    async fn exchange_http2(&self, sender: &mut Http2) -> Result<Answer, ErrorKind> {
        let mut request = Request::new(Full::new(self.call.body.clone()));
        *request.method_mut() = self.call.method.clone();
        *request.uri_mut() = self.call.target.uri().clone();
        *request.headers_mut() = self.call.headers.clone();
        let mut response = sender.send_request(request).await.map_err(|error| {
            let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<h2::Error>());
            // Only a refused stream is safe to send again (RFC 9113, 8.7).
            let is_reset =
                cause.is_some_and(|cause| cause.is_reset() && cause.reason() != Some(h2::Reason::REFUSED_STREAM));
            if is_reset { ErrorKind::Protocol } else { ErrorKind::Closed }
        })?;
        let mut answer = Answer::begin(response.status(), response.headers());
        while let Some(frame) = response.frame().await {
            answer.bytes += frame.map_err(|_| ErrorKind::Truncated)?.data_ref().map_or(0, |data| data.len() as u64);
        }
        Ok(answer)
    }
}

impl Lane {
    fn if_open(mut self) -> Option<Self> {
        let open = match &mut self {
            Self::Http1(connection) => connection.is_quiet(),
            Self::Http2(sender) => !sender.is_closed(),
        };
        open.then_some(self)
    }
}

impl Call {
    pub fn get(target: Target) -> Self {
        Self {
            target,
            method: Method::GET,
            headers: HeaderMap::new(),
            body: Bytes::new(),
            protocol: Protocol::Negotiated,
            trust: Trust::System,
        }
    }

    /// Adds a header written as `Name: value`.
    pub fn add_header(&mut self, line: &str) -> anyhow::Result<()> {
        let parsed = line
            .split_once(':')
            .and_then(|(name, value)| Some((name.trim().parse::<http::HeaderName>().ok()?, value.trim())));
        let (name, value) = parsed.with_context(|| format!("`{line}` is not a header; write 'Name: value'"))?;
        ensure!(name != "content-length" && name != "transfer-encoding", "{name} follows from the body; leave it out");
        if name == http::header::HOST {
            return self.target.set_authority(value);
        }
        self.headers.append(
            name,
            value.parse().with_context(|| format!("`{line}` has a character that a header cannot hold"))?,
        );
        Ok(())
    }
}

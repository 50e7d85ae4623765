//! WebSockets and other upgrades: the handshake, and then bytes both ways.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use aws_lc_rs::digest;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, UPGRADE};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode, Version};
use hyper::body::Body;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::connection::{Activity, Watched};
use super::handler::Inbound;
use super::origin::list;
use super::response::{ProxyError, ResponseBody};
use crate::config::Protocol;
use crate::driver::{Lease, Upgraded};
use crate::upstream::{Exchange, LazyTimer, RequestBody};

const WEBSOCKET_GUID: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
const BUFFER_BYTES: usize = 16 * 1024;

pub(super) enum Handshake {
    /// HTTP/1.1's `Upgrade`, passed through.
    Upgrade(HeaderValue),
    /// HTTP/2's extended CONNECT (RFC 8441), which has no key: we play the HTTP/1.1 client's part.
    Connect { key: String, stream: OnUpgrade },
}

pub(super) struct Tunnel {
    app: TcpStream,
    /// What the app sent along with its 101.
    early: Bytes,
    silence_limit: Duration,
    _counted: Upgraded,
}

impl Handshake {
    pub fn offered(
        inbound: &Inbound<'_>,
        head: &mut Parts,
        body: &RequestBody,
        app_speaks: Protocol,
    ) -> Result<Option<Box<Self>>, ProxyError> {
        if head.method == Method::CONNECT {
            let is_websocket =
                head.extensions.get::<hyper::ext::Protocol>().is_some_and(|protocol| protocol.as_str() == "websocket");
            let stream = head
                .extensions
                .remove()
                .filter(|_| is_websocket && app_speaks == Protocol::Http1)
                .ok_or(ProxyError::Unsupported)?;
            return Ok(Some(Box::new(Self::Connect {
                key: BASE64_STANDARD.encode(fastrand::u128(..).to_ne_bytes()),
                stream,
            })));
        }
        if !inbound.survey.upgrade
            || head.version != Version::HTTP_11
            || !body.is_end_stream()
            || app_speaks != Protocol::Http1
        {
            return Ok(None);
        }
        let is_meant = list(&head.headers, CONNECTION.as_str()).any(|token| token.eq_ignore_ascii_case(b"upgrade"));
        // A tunnel that carried HTTP would go round everything that we check.
        let is_http = |offer: &[u8]| {
            [&b"h2"[..], b"http", b"tls"]
                .iter()
                .any(|name| offer.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name)))
        };
        let is_allowed = is_meant && !list(&head.headers, UPGRADE.as_str()).any(is_http);
        Ok(head.headers.get(UPGRADE).filter(|_| is_allowed).map(|protocol| Box::new(Self::Upgrade(protocol.clone()))))
    }

    pub fn protocol(&self) -> &[u8] {
        if let Self::Upgrade(protocol) = self { protocol.as_bytes() } else { b"websocket" }
    }

    pub fn own_key(&self) -> Option<&str> {
        if let Self::Connect { key, .. } = self { Some(key) } else { None }
    }

    /// Given the app's 101.
    pub fn complete(
        self,
        inbound: &Inbound<'_>,
        mut response: Response<ResponseBody>,
        exchange: Exchange,
        lease: Lease,
        silence_limit: Duration,
    ) -> Result<Response<ResponseBody>, ProxyError> {
        let (app, early) = exchange.into_upgraded().ok_or(ProxyError::AppProtocol)?;
        let tunnel = Box::new(Tunnel { app, early, silence_limit, _counted: lease.upgrade()? });
        match self {
            Self::Upgrade(_) => {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("upgrade"));
                inbound.peer.tunnel.set(Some(tunnel));
            }
            Self::Connect { key, stream } => {
                let expected = BASE64_STANDARD
                    .encode(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, (key + WEBSOCKET_GUID).as_bytes()));
                if response.headers_mut().remove(SEC_WEBSOCKET_ACCEPT).is_none_or(|accept| accept != expected) {
                    return Err(ProxyError::AppProtocol);
                }
                response.headers_mut().remove(UPGRADE);
                *response.status_mut() = StatusCode::OK;
                let connection = inbound.peer.activity.clone();
                tokio::task::spawn_local(async move {
                    if let Ok(stream) = stream.await {
                        tunnel.run(TokioIo::new(stream), &connection).await;
                    }
                });
            }
        }
        Ok(response)
    }
}

impl Tunnel {
    /// Until both ends have closed, or nothing has moved for too long.
    pub async fn run(self: Box<Self>, mut client: impl AsyncRead + AsyncWrite + Unpin, connection: &Rc<Activity>) {
        let (_open, traffic) = (connection.tunnel(), Rc::<Activity>::default());
        let mut app = Watched::new(self.app, traffic.clone());
        let mut copy = pin!(async {
            client.write_all(&self.early).await?;
            client.flush().await?;
            tokio::io::copy_bidirectional_with_sizes(&mut client, &mut app, BUFFER_BYTES, BUFFER_BYTES).await
        });
        let (mut timer, mut last) = (LazyTimer::default(), (0, Instant::now()));
        poll_fn(|cx| {
            if copy.as_mut().poll(cx).is_ready() {
                return Poll::Ready(());
            }
            if last.0 != traffic.movements() {
                last = (traffic.movements(), Instant::now());
            }
            timer.poll_until(cx, last.1 + self.silence_limit)
        })
        .await;
    }
}

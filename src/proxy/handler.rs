//! From a request to its route, or to a refusal.

use http::header::{EXPECT, HOST, TRANSFER_ENCODING};
use http::request::Parts;
use http::{Method, Request, Response, Version};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

use super::body::ResponseBody;
use super::connection::Peer;
use super::error::ProxyError;
use super::site::Route;
use super::{forward, headers};
use crate::config::normalize_host;
use crate::routing::Client;
use crate::upstream::RequestBody;

/// A body up to this size is read before a slot is taken, so that a slow client holds none.
const BUFFERED_BODY_BYTES: u64 = 64 * 1024;

pub(super) async fn handle(peer: &Peer<'_>, request: Request<Incoming>) -> Response<ResponseBody> {
    let (head, body) = request.into_parts();
    let is_local = peer.address.is_loopback() && !head.headers.keys().any(headers::shows_forwarding);
    let client = if is_local { Client::Local } else { Client::Remote };
    let result = async {
        let (route, seat) = route(peer, &head, client)?;
        let body = receive(&head, body).await?;
        forward::forward(peer, &route.pool, seat, client, head, body).await
    };
    result.await.unwrap_or_else(|error| error.response(&peer.worker.site, client))
}

fn route<'a>(peer: &Peer<'a>, head: &Parts, client: Client) -> Result<(&'a Route, Option<u32>), ProxyError> {
    if head.method == Method::CONNECT {
        return Err(ProxyError::Unsupported("CONNECT is not supported: this is a reverse proxy."));
    }
    let mut hosts = head.headers.get_all(HOST).iter();
    let host = match (hosts.next(), hosts.next(), headers::authority(head)) {
        (None, _, None) if head.version == Version::HTTP_10 => "".into(),
        (_, None, Some(host)) => str::from_utf8(host).ok().and_then(normalize_host).ok_or(ProxyError::BadHost)?,
        _ => return Err(ProxyError::BadHost),
    };
    let site = &peer.worker.site;
    let target = site.router.resolve(&host, client).ok_or(ProxyError::UnknownHost)?;
    let route = &site.routes[target.service];
    if route.private_paths.contains(head.uri.path()) {
        return Err(ProxyError::PrivatePath);
    }
    Ok((route, target.instance))
}

async fn receive(head: &Parts, body: Incoming) -> Result<RequestBody, ProxyError> {
    match body.size_hint().exact() {
        Some(0) if !head.headers.contains_key(http::header::CONTENT_LENGTH) => Ok(RequestBody::Absent),
        Some(0) => Ok(RequestBody::Buffered(bytes::Bytes::new())),
        Some(..=BUFFERED_BODY_BYTES) if !head.headers.contains_key(EXPECT) => {
            Ok(RequestBody::Buffered(body.collect().await.map_err(|_| ProxyError::ClientAborted)?.to_bytes()))
        }
        // We frame the body anew, so any other coding would reach the app unlabelled.
        None if !head
            .headers
            .get_all(TRANSFER_ENCODING)
            .iter()
            .all(|coding| coding.as_bytes().eq_ignore_ascii_case(b"chunked")) =>
        {
            Err(ProxyError::Unsupported("The only transfer coding supported is chunked."))
        }
        _ => Ok(RequestBody::Streaming(body)),
    }
}

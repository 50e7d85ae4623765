//! The first stage: whether the head is one that we can route, and for which host.

use std::borrow::Cow;

use http::header::{COOKIE, HOST};
use http::{Method, Version};
use idlewake_http1::MAX_HEADERS;

use crate::config::normalize_host;
use crate::proxy::error::ProxyError;
use crate::proxy::request::{Request, authority};
use crate::telemetry::Reason;

/// Returns the host in its normal form. That is empty for an HTTP/1.0 request that named none.
pub(super) fn host<'a>(request: &Request<'a>) -> Result<Cow<'a, str>, ProxyError> {
    let head = request.head;
    check_target(request)?;
    check_header_count(request)?;
    let normal = |host: &'a [u8]| str::from_utf8(host).ok().and_then(normalize_host).ok_or(Reason::BadHost);
    let host = match (request.notable.hosts, authority(head)) {
        (0, None) if head.version == Version::HTTP_10 => return Ok("".into()),
        (0 | 1, Some(host)) => normal(host)?,
        _ => return Err(Reason::BadHost.into()),
    };
    // With HTTP/2, `Host` may only repeat `:authority` (RFC 9113, 8.3.1).
    if request.is_http2()
        && let Some(header) = head.headers.get(HOST)
        && normal(header.as_bytes())? != host
    {
        return Err(Reason::BadHost.into());
    }
    Ok(host)
}

/// No handler would match a target that is not a path, and so no login would guard it (RFC 9112, 3.2).
fn check_target(request: &Request<'_>) -> Result<(), Reason> {
    match (&request.head.method, request.path()) {
        (_, path) if path.starts_with('/') => Ok(()),
        (&Method::OPTIONS, "*") => Ok(()),
        (&Method::CONNECT, _) => Err(Reason::Unsupported),
        _ => Err(Reason::Malformed),
    }
}

fn check_header_count(request: &Request<'_>) -> Result<(), Reason> {
    let headers = &request.head.headers;
    // HTTP/2 may send each cookie as a header of its own.
    if headers.len() > MAX_HEADERS && headers.len() - headers.get_all(COOKIE).iter().count() > MAX_HEADERS {
        return Err(Reason::HeadTooLarge);
    }
    Ok(())
}

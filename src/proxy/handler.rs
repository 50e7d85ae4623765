//! From a request to its route, or to an answer of our own.

use std::borrow::Cow;
use std::cell::Cell;
use std::rc::Rc;

use http::header::{COOKIE, HOST};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Response, StatusCode, Version};
use idlewake_http1::{MAX_HEADERS, RequestError};

use super::access::{Account, Served};
use super::connection::{Activity, Peer};
use super::destination::{self, Destination};
use super::forward::{self, Cargo};
use super::headers::{self, Survey};
use super::origin::{Origin, Scheme};
use super::response::{self, ProxyError, ResponseBody};
use super::site::{Route, Site};
use super::{buffering, cookies, handlers, tunnel};
use crate::config::{Name, normalize_host};
use crate::driver::Unavailable;
use crate::engine::Refusal;
use crate::routing::Shard;
use crate::upstream::RequestBody;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// What is known of a request, beside the request itself.
pub(super) struct Inbound<'a> {
    pub site: &'a Site,
    pub peer: &'a Peer,
    /// The connection's, or with HTTP/2 the stream's.
    pub activity: &'a Rc<Activity>,
    pub survey: Survey,
    pub origin: Origin,
    /// Drawn for a client that had no cookie to say which version is its own.
    pub new_shard: Cell<Option<Shard>>,
    pub served: Cell<Option<Served>>,
    /// Against the rate limits. One that waits for a build comes to the gates twice.
    pub is_counted: Cell<bool>,
}

pub(super) async fn handle(
    peer: &Peer,
    activity: &Rc<Activity>,
    head: &mut Parts,
    body: RequestBody,
) -> Response<ResponseBody> {
    activity.note_request();
    let (site, survey) = (peer.worker.site(), Survey::of(&head.headers));
    let origin = Origin::of(&site, peer, &head.headers, survey);
    let inbound = Inbound {
        site: &site,
        peer,
        activity,
        survey,
        origin,
        new_shard: Cell::new(None),
        served: Cell::new(None),
        is_counted: Cell::new(false),
    };
    let mut account = Account::open(&inbound, head);
    let (mut response, refusal) = match respond(&inbound, head, body, &mut account.route).await {
        Ok(response) => (response, None),
        Err(error) => {
            let reason = error.reason();
            (error.response(&site, account.route, inbound.origin.client), Some(reason))
        }
    };
    account.close(&mut response, refusal);
    if let Some(shard) = inbound.new_shard.get() {
        cookies::SHARD.set(response.headers_mut(), shard, inbound.origin.scheme);
    }
    let (id, mut passed) = (inbound.origin.request_id(), peer.passed_fields.borrow_mut());
    if !passed.presence.has_request_id && !response.headers().contains_key(REQUEST_ID) {
        match head.version {
            Version::HTTP_2 => {
                if let Ok(mut id) = HeaderValue::from_bytes(id) {
                    // It never comes again, so it is kept out of the table of headers that do.
                    id.set_sensitive(true);
                    response.headers_mut().insert(REQUEST_ID, id);
                }
            }
            _ => passed.push("x-request-id", id),
        }
    }
    response
}

/// `found` is given the route, once that is known.
async fn respond<'a>(
    inbound: &Inbound<'a>,
    head: &mut Parts,
    mut body: RequestBody,
    found: &mut Option<&'a Route>,
) -> Result<Response<ResponseBody>, ProxyError> {
    // No handler would match such a target, and so no login would guard it (RFC 9112, 3.2).
    match (&head.method, head.uri.path()) {
        (_, path) if path.starts_with('/') => {}
        (&Method::OPTIONS, "*") => {}
        (&Method::CONNECT, _) => return Err(ProxyError::Unsupported),
        _ => return Err(ProxyError::Unreadable(RequestError::Malformed)),
    }
    // HTTP/2 may send each cookie as a header of its own.
    if head.headers.len() > MAX_HEADERS
        && head.headers.len() - head.headers.get_all(COOKIE).iter().count() > MAX_HEADERS
    {
        return Err(ProxyError::Unreadable(RequestError::HeadTooLarge));
    }
    let peer = inbound.peer;
    let (site, host) = (inbound.site, host(inbound, head)?);
    if let Some((tls, port)) = &site.tls
        && peer.door.service.is_none()
    {
        if let Some(answer) = tls.challenge_answer(head.uri.path()) {
            return Ok(response::text(StatusCode::OK, answer));
        }
        if inbound.origin.scheme == Scheme::Http
            && let Some(status) = tls.redirect_status(&host)
        {
            return response::redirect(head, Scheme::Https, &host, *port, status);
        }
    }
    let destination @ Destination { route, .. } = destination::find(site, inbound, head, &host)?;
    *found = Some(route);
    if !route.pool.service.handlers.is_empty() {
        let mut answer = handlers::apply(inbound, head, route);
        // The build may be about to make the file.
        if matches!(answer, Err(ProxyError::NoSuchFile)) && route.pool.program().is_none() {
            match Box::pin(await_build(inbound, head, route, &mut body)).await {
                Ok(()) | Err(ProxyError::NoSuchFile) => {}
                Err(error) => return Err(error),
            }
            answer = handlers::apply(inbound, head, route);
        }
        if let Some(answer) = answer? {
            return Ok(answer);
        }
    }
    if let Some(answer) = route.gates.check(inbound, head, &route.pool)? {
        return Ok(answer);
    }
    if site.shows_failures_to(inbound.origin.client)
        && response::is_navigation(head)
        && route.pool.failed_change.lock().is_some()
    {
        return Err(ProxyError::ChangeFailed);
    }
    let service = &route.pool.service;
    let handshake = tunnel::Handshake::offered(inbound, head, &body, service.traffic.protocol)?;
    if handshake.is_some() {
        body = RequestBody::Absent;
    }
    if let Some(most) = service.traffic.max_body_size {
        body.limit_to(most)?;
    }
    if !matches!(route.pool.program(), Some(Ok(_))) {
        Box::pin(await_build(inbound, head, route, &mut body)).await?;
    }
    if body.is_arriving() {
        Box::pin(buffering::before_slot(inbound, service, &mut body)).await?;
    }
    let mut cargo = Cargo { upload: body, handshake, was_resent: false };
    match forward::forward(inbound, head, destination, &mut cargo).await {
        Err(ProxyError::Refused(Refusal::Moved)) => {
            Box::pin(follow(inbound, head, &route.pool.service.id.service, &mut cargo)).await
        }
        answer => answer,
    }
}

/// For a request whose version lost its traffic before it had a slot. It has passed that service's gates, and no other's.
async fn follow(
    inbound: &Inbound<'_>,
    head: &mut Parts,
    service: &Name,
    cargo: &mut Cargo,
) -> Result<Response<ResponseBody>, ProxyError> {
    loop {
        let site = inbound.peer.worker.site();
        let destination = destination::find(&site, inbound, head, &host(inbound, head)?)?;
        if destination.route.pool.service.id.service != *service {
            return Err(Refusal::Moved.into());
        }
        await_build(inbound, head, destination.route, &mut cargo.upload).await?;
        match forward::forward(inbound, head, destination, cargo).await {
            Err(ProxyError::Refused(Refusal::Moved)) if !Rc::ptr_eq(&site, &inbound.peer.worker.site()) => {}
            answer => return answer,
        }
    }
}

/// Outside the pool, so that a build never counts as a cold start or as load.
async fn await_build(
    inbound: &Inbound<'_>,
    head: &Parts,
    route: &Route,
    body: &mut RequestBody,
) -> Result<(), ProxyError> {
    let _place = route.build_queue.try_acquire().map_err(|_| Refusal::QueueFull)?;
    let (_serving, service) = (inbound.activity.serve(), &route.pool.service);
    let page = service.traffic.waiting_page.as_ref().filter(|_| response::is_navigation(head));
    let patience = if page.is_some() { forward::WAITING_PAGE_DELAY } else { service.lifecycle.start_timeout };
    let built = tokio::select! {
        biased;
        built = tokio::time::timeout(patience, route.pool.built()) => built,
        error = buffering::while_waiting(inbound, head, body) => return Err(error),
    };
    match built {
        // A closed pool will say that the request has moved.
        Ok(Ok(_) | Err(Unavailable::Closed)) => Ok(()),
        Ok(Err(Unavailable::OnlyStatic)) => Err(ProxyError::NoSuchFile),
        Ok(Err(_)) => Err(ProxyError::CannotRun),
        Err(_) => Err(page.map_or(ProxyError::Building, |page| ProxyError::Starting(page.clone()))),
    }
}

/// Normalised. Empty for an HTTP/1.0 request that named none.
pub(super) fn host<'a>(inbound: &Inbound<'_>, head: &'a Parts) -> Result<Cow<'a, str>, ProxyError> {
    let normal = |host: &'a [u8]| str::from_utf8(host).ok().and_then(normalize_host).ok_or(ProxyError::BadHost);
    let host = match (inbound.survey.hosts, headers::authority(head)) {
        (0, None) if head.version == Version::HTTP_10 => return Ok("".into()),
        (0 | 1, Some(host)) => normal(host)?,
        _ => return Err(ProxyError::BadHost),
    };
    // With HTTP/2, `Host` may only repeat `:authority` (RFC 9113, 8.3.1).
    match (head.version == Version::HTTP_2).then(|| head.headers.get(HOST)).flatten() {
        Some(header) if normal(header.as_bytes())? != host => Err(ProxyError::BadHost),
        _ => Ok(host),
    }
}

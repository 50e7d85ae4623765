//! Responses: an app's on its way to the client, and those that we give in its place.

mod body;
pub(super) mod compress;
mod error;

use bytes::Bytes;
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, LOCATION, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Response, StatusCode};

pub(super) use body::ResponseBody;
pub(super) use error::ProxyError;
pub use error::REFUSAL_REASONS;

use super::headers::authority;
use super::origin::{Scheme, list};

pub(super) const REASON: HeaderName = HeaderName::from_static("idlewake-reason");

pub(super) fn text(status: StatusCode, text: impl Into<Bytes>) -> Response<ResponseBody> {
    let mut response = Response::new(ResponseBody::Whole(text.into()));
    *response.status_mut() = status;
    let fixed =
        [(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")];
    response.headers_mut().extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// To the same place by another scheme. A query does not follow onto plain HTTP.
pub(super) fn redirect(
    head: &Parts,
    scheme: Scheme,
    host: &str,
    port: u16,
    status: StatusCode,
) -> Result<Response<ResponseBody>, ProxyError> {
    let (usual_port, target) = match scheme {
        Scheme::Https => (443, head.uri.path_and_query().map_or("/", |target| target.as_str())),
        Scheme::Http => (80, head.uri.path()),
    };
    // A client that came by the default port is behind whatever maps the ports, and needs the default again.
    let named_a_port = authority(head).is_some_and(|authority| authority.contains(&b':'));
    let port = if named_a_port && port != usual_port { format!(":{port}") } else { String::new() };
    let target = if target.starts_with(['/', '?']) { target } else { "/" };
    let mut response = text(status, "");
    let location = format!("{}://{host}{port}{target}", scheme.as_str());
    response.headers_mut().insert(LOCATION, location.try_into().map_err(|_| ProxyError::BadHost)?);
    Ok(response)
}

/// Whether a person's browser is loading a page, and not a script, a style or data.
pub(super) fn is_navigation(head: &Parts) -> bool {
    head.method == Method::GET
        && list(&head.headers, ACCEPT.as_str()).any(|kind| kind.starts_with(b"text/html"))
        && head.headers.get("sec-fetch-mode").is_none_or(|mode| mode == "navigate")
}

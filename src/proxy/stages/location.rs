//! An app that redirects to the port that it listens on, as nginx does, means the address that the client used.

use http::header::LOCATION;
use http::uri::Authority;
use http::{HeaderValue, StatusCode};
use idlewake_http1::header_value;

use crate::delivery::{Answer, Delivery};
use crate::proxy::request::{Request, authority};
use crate::upstream::Address;

const OWN_MACHINE: [&str; 5] = ["localhost", "127.0.0.1", "[::1]", "0.0.0.0", "[::]"];

/// `host` is the request's, in its normal form.
pub(super) fn make_public(request: &Request<'_>, host: &str, delivery: &Delivery, answer: &mut Answer) {
    if !answer.status.is_redirection() && answer.status != StatusCode::CREATED {
        return;
    }
    let location = header_value(&answer.headers, &answer.header_lines, &LOCATION);
    let Some((named, rest)) = location.and_then(split_url) else { return };
    let Some(port) = named.port_u16() else { return };
    let Some(Address::Tcp(instance)) = delivery.instance_address() else { return };
    let is_own_port = port == instance.port() || Some(port) == delivery.version().service.containment.port;
    let is_own_host = named.host().eq_ignore_ascii_case(host)
        || OWN_MACHINE.contains(&named.host())
        || named.host().trim_matches(['[', ']']).parse() == Ok(instance.ip());
    let Some(public) = authority(request.head) else { return };
    // The client may have used the very same port, on an address of ours.
    if !is_own_port || !is_own_host || named.as_str().as_bytes().eq_ignore_ascii_case(public) {
        return;
    }
    if let Ok(value) = HeaderValue::try_from([request.origin.scheme.as_str().as_bytes(), b"://", public, rest].concat())
    {
        answer.header_lines.remove(LOCATION.as_str());
        answer.headers.insert(LOCATION, value);
    }
}

/// Returns the authority of an absolute URL, and what follows it.
fn split_url(url: &[u8]) -> Option<(Authority, &[u8])> {
    let rest = url.strip_prefix(b"http://").or_else(|| url.strip_prefix(b"https://"))?;
    let end = rest.iter().position(|byte| matches!(byte, b'/' | b'?' | b'#')).unwrap_or(rest.len());
    Some((Authority::try_from(&rest[..end]).ok()?, &rest[end..]))
}

//! Which of a client's headers an app sees, and which we add.

use http::HeaderName;
use http::header::{CONNECTION, CONTENT_LENGTH, HOST};
use http::request::Parts;

use super::connection::Peer;
use idlewake_http1::{RequestHead, has_token, is_hop_by_hop};

const FORWARDING: [&str; 3] = ["x-forwarded-", "x-real-ip", "forwarded"];
/// Apps trust these to come from the platform.
const PLATFORM: [&str; 2] = ["x-appengine-", "x-google-"];

/// The host as the client gave it. An absolute URL wins over the header (RFC 9112, 3.2.2).
pub(super) fn authority(head: &Parts) -> Option<&[u8]> {
    head.uri
        .authority()
        .map(|authority| authority.as_str().as_bytes())
        .or_else(|| Some(head.headers.get(HOST)?.as_bytes()))
}

/// Whether a header says that the request came through another proxy.
pub(super) fn shows_forwarding(name: &HeaderName) -> bool {
    name == http::header::VIA || FORWARDING.iter().any(|prefix| starts_with(name, prefix))
}

/// CGI-style servers turn `-` and `_` alike into `_`, and PHP does the same to `.`, so any mark counts as a hyphen.
fn starts_with(name: &HeaderName, prefix: &str) -> bool {
    let name = name.as_str().as_bytes();
    name.len() >= prefix.len()
        && prefix.bytes().zip(name).all(|(want, have)| want == *have || (want == b'-' && !have.is_ascii_alphanumeric()))
}

fn is_ours_to_set(name: &HeaderName) -> bool {
    match name.as_str().as_bytes().first() {
        Some(b'x' | b'f') => FORWARDING.iter().chain(&PLATFORM).any(|prefix| starts_with(name, prefix)),
        // A CGI-style app would see `Proxy` as HTTP_PROXY, and send its own requests there.
        _ => name == HOST || name == CONTENT_LENGTH || name == "proxy",
    }
}

pub(super) fn write_for_app(out: &mut RequestHead<'_>, head: &Parts, peer: &Peer<'_>, default_authority: &str) {
    let authority = authority(head).unwrap_or(default_authority.as_bytes());
    out.header("host", authority);
    let connection = head.headers.get_all(CONNECTION);
    for (name, value) in &head.headers {
        let is_listed = || connection.iter().any(|list| has_token(list.as_bytes(), name.as_str()));
        if !is_hop_by_hop(name) && !is_ours_to_set(name) && !is_listed() {
            out.header(name.as_str(), value.as_bytes());
        }
    }
    out.header("x-forwarded-for", peer.address_text.as_bytes());
    out.header("x-forwarded-proto", b"http");
    out.header("x-forwarded-host", authority);
}

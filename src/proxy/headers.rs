//! Which of a client's headers an app sees, and which we add.

use http::header::{CONNECTION, COOKIE, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderName, Method, Version};
use idlewake_http1::is_hop_by_hop;

use super::handler::Inbound;
use super::login;
use super::origin::list;
use super::site::Route;
use super::tunnel::Handshake;
use crate::routing::Client;
use crate::upstream::{HeaderSink, Outgoing};

/// The services that a request has been to.
pub(super) const HOPS: &str = "idlewake-hops";
const FORWARDING: [&str; 3] = ["x-forwarded-", "x-real-ip", "forwarded"];
/// Apps trust these to come from the platform.
const PLATFORM: [&str; 2] = ["x-appengine-", "x-google-"];

/// Which headers of note a request has. One pass finds them all, and most requests have none.
#[derive(Clone, Copy, Default)]
pub(super) struct Survey {
    pub hosts: u8,
    pub forwarding: bool,
    pub hops: bool,
    pub request_id: bool,
    pub traceparent: bool,
    /// `Connection` names headers of its own.
    pub lists_headers: bool,
    pub upgrade: bool,
    pub expect: bool,
    pub logs_in_the_connection: bool,
}

impl Survey {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut survey = Self::default();
        for (name, value) in headers {
            match name.as_str() {
                "host" => survey.hosts = survey.hosts.saturating_add(1),
                "connection" => survey.lists_headers |= !value.as_bytes().eq_ignore_ascii_case(b"keep-alive"),
                "upgrade" => survey.upgrade = true,
                "expect" => survey.expect = true,
                "authorization" => survey.logs_in_the_connection |= login::logs_in_the_connection(value),
                "traceparent" => survey.traceparent = true,
                "x-request-id" => survey.request_id = true,
                "via" => survey.forwarding = true,
                HOPS => survey.hops = true,
                _ => survey.forwarding |= has_prefix(name, &FORWARDING),
            }
        }
        survey
    }
}

/// The host as the client gave it. An absolute URL wins over the header (RFC 9112, 3.2.2).
pub(super) fn authority(head: &Parts) -> Option<&[u8]> {
    head.uri
        .authority()
        .map(|authority| authority.as_str().as_bytes())
        .or_else(|| Some(head.headers.get(HOST)?.as_bytes()))
}

/// CGI-style servers turn `-` and `_` alike into `_`, and PHP does the same to `.`, so any mark counts as a hyphen.
fn has_prefix(name: &HeaderName, prefixes: &[&str]) -> bool {
    let name = name.as_str().as_bytes();
    let matches = |(want, have): (u8, &u8)| want == *have || (want == b'-' && !have.is_ascii_alphanumeric());
    matches!(name.first(), Some(b'x' | b'f'))
        && prefixes.iter().any(|prefix| name.len() >= prefix.len() && prefix.bytes().zip(name).all(matches))
}

/// A client's request, as its app is to see it.
pub(super) struct ForApp<'a> {
    pub inbound: &'a Inbound<'a>,
    pub head: &'a Parts,
    pub route: &'a Route,
    pub handshake: Option<&'a Handshake>,
}

impl Outgoing for ForApp<'_> {
    fn method(&self) -> &Method {
        if self.handshake.is_some() && self.head.method == Method::CONNECT { &Method::GET } else { &self.head.method }
    }

    fn target(&self) -> &str {
        self.head.uri.path_and_query().map_or("/", |target| target.as_str())
    }

    fn authority(&self) -> &[u8] {
        authority(self.head).unwrap_or(self.route.address.authority.as_bytes())
    }

    fn upgrade(&self) -> Option<&[u8]> {
        self.handshake.map(Handshake::protocol)
    }

    fn expects_continue(&self) -> bool {
        self.inbound.survey.expect
    }

    fn write_headers(&self, out: &mut impl HeaderSink) {
        let headers = &self.head.headers;
        let keeps_trace = self.inbound.survey.traceparent && self.has_valid_trace();
        for (name, value) in headers {
            if self.passes(name, keeps_trace) {
                out.header(name.as_str(), &[value.as_bytes()]);
            }
        }
        // HTTP/2 sends cookies one by one, and an HTTP/1 app reads only one line of them.
        if self.head.version == Version::HTTP_2 && headers.contains_key(COOKIE) {
            out.header(
                "cookie",
                &headers
                    .get_all(COOKIE)
                    .iter()
                    .flat_map(|cookie| [&b"; "[..], cookie.as_bytes()])
                    .skip(1)
                    .collect::<Vec<_>>(),
            );
        }
        if let Some(key) = self.handshake.and_then(Handshake::own_key) {
            out.header("sec-websocket-key", &[key.as_bytes()]);
        }
        self.write_forwarding(out);

        let origin = &self.inbound.origin;
        out.header("x-request-id", &[origin.request_id()]);
        if self.route.pool.service.traffic.traceparent && !keeps_trace {
            out.header("traceparent", &[b"00-", &origin.fresh_id, b"-", &origin.fresh_id[16..], b"-01"]);
        }
        let service = self.route.pool.service.id.service.as_str().as_bytes();
        match (self.inbound.survey.hops, origin.client) {
            (true, _) => extend(out, headers, HOPS, &[service]),
            (false, Client::Local) => {
                out.header(HOPS, &[self.inbound.site.surroundings.local_mark.as_bytes(), b", ", service])
            }
            (false, Client::Remote) => out.header(HOPS, &[service]),
        }
    }
}

impl ForApp<'_> {
    fn passes(&self, name: &HeaderName, keeps_trace: bool) -> bool {
        let Inbound { origin, survey, .. } = self.inbound;
        let passes = match name.as_str() {
            // A CGI-style app would see `Proxy` as HTTP_PROXY, and send its own requests there.
            "host" | "content-length" | "proxy" | "x-request-id" | "http2-settings" | HOPS => false,
            "x-forwarded-for" | "x-forwarded-proto" | "x-forwarded-host" | "forwarded" => false,
            "traceparent" | "tracestate" => keeps_trace,
            "cookie" => self.head.version != Version::HTTP_2,
            "sec-websocket-key" => self.handshake.and_then(Handshake::own_key).is_none(),
            // A trusted proxy sets the usual spellings. It may not have removed the others.
            text if has_prefix(name, &FORWARDING) => {
                origin.is_vouched_for && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_alphanumeric())
            }
            _ => !is_hop_by_hop(name) && !has_prefix(name, &PLATFORM),
        };
        passes
            && !(survey.lists_headers
                && list(&self.head.headers, CONNECTION.as_str())
                    .any(|listed| listed.eq_ignore_ascii_case(name.as_str().as_bytes())))
    }

    /// Extends what a trusted proxy said, and replaces what anyone else did.
    fn write_forwarding(&self, out: &mut impl HeaderSink) {
        let Inbound { peer, origin, .. } = self.inbound;
        let (headers, address, authority) = (&self.head.headers, peer.address_text.as_bytes(), self.authority());
        let (open, close): (&[u8], &[u8]) =
            if peer.address.is_ipv6() { (b"for=\"[", b"]\";proto=") } else { (b"for=", b";proto=") };
        let element = [open, address, close, peer.door.scheme.as_str().as_bytes(), b";host=\"", authority, b"\""];
        out.header("x-forwarded-proto", &[origin.scheme.as_str().as_bytes()]);
        if origin.is_vouched_for {
            extend(out, headers, "x-forwarded-for", &[address]);
            extend(out, headers, "forwarded", &element);
            out.header(
                "x-forwarded-host",
                &[headers.get("x-forwarded-host").map_or(authority, |host| host.as_bytes())],
            );
        } else {
            out.header("x-forwarded-for", &[address]);
            out.header("forwarded", &element);
            out.header("x-forwarded-host", &[authority]);
        }
    }

    /// By W3C Trace Context: one header, of version, trace, parent and flags, and neither id all zeros.
    fn has_valid_trace(&self) -> bool {
        let mut values = self.head.headers.get_all("traceparent").iter();
        let (Some(value), None) = (values.next(), values.next()) else { return false };
        let mut fields = value.as_bytes().split(|byte| *byte == b'-');
        [2, 32, 16, 2].into_iter().all(|length| {
            fields.next().is_some_and(|field| {
                field.len() == length
                    && field.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
                    && (length == 2 || field.iter().any(|byte| *byte != b'0'))
            })
        })
    }
}

/// Writes the request's own list under `name`, with one more item.
fn extend(out: &mut impl HeaderSink, headers: &HeaderMap, name: &str, item: &[&[u8]]) {
    let earlier = headers.get_all(name).into_iter().flat_map(|value| [value.as_bytes(), b", "]);
    out.header(name, &earlier.chain(item.iter().copied()).collect::<Vec<_>>());
}

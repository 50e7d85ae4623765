//! Which of a client's headers an app sees, and which we add.

use http::header::{CONNECTION, COOKIE};
use http::{HeaderMap, HeaderName, Method};
use idlewake_http1::{RawTarget, is_hop_by_hop};

use super::handshake::Handshake;
use crate::config::{Protocol, Service};
use crate::proxy::request::{FORWARDING, HOPS, Request, authority, has_prefix, list};
use crate::routing::ClientKind;
use crate::upstream::{HeaderSink, Outgoing};

/// Apps trust headers with these prefixes to come from the platform.
const PLATFORM: [&str; 2] = ["x-appengine-", "x-google-"];

/// A client's request, as its app is to see it.
pub(super) struct ForwardedHead<'a> {
    pub request: &'a Request<'a>,
    pub service: &'a Service,
    /// This stands in for the host of an HTTP/1.0 request that named none.
    pub public_authority: &'a str,
    pub handshake: Option<&'a Handshake>,
    pub has_our_password: bool,
}

impl Outgoing for ForwardedHead<'_> {
    fn method(&self) -> &Method {
        if self.handshake.is_some() && self.request.head.method == Method::CONNECT {
            &Method::GET
        } else {
            &self.request.head.method
        }
    }

    fn target(&self) -> &str {
        if self.service.traffic.protocol == Protocol::Http1
            && let Some(RawTarget(target)) = self.request.head.extensions.get()
        {
            return target;
        }
        self.request.head.uri.path_and_query().map_or("/", |target| target.as_str())
    }

    fn authority(&self) -> &[u8] {
        authority(self.request.head).unwrap_or(self.public_authority.as_bytes())
    }

    fn upgrade(&self) -> Option<&[u8]> {
        self.handshake.map(Handshake::protocol)
    }

    fn expects_continue(&self) -> bool {
        self.request.notable.expect
    }

    fn write_headers(&self, out: &mut impl HeaderSink) {
        let headers = &self.request.head.headers;
        let keeps_trace = self.request.notable.traceparent && self.has_valid_trace();
        for (name, value) in headers {
            if self.passes(name, keeps_trace) {
                out.header(name.as_str(), &[value.as_bytes()]);
            }
        }
        // HTTP/2 sends cookies one by one, and an HTTP/1 app reads only one line of them.
        if self.request.is_http2() && headers.contains_key(COOKIE) {
            let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(|cookie| cookie.as_bytes()).collect();
            out.header("cookie", &[&cookies.join(&b"; "[..])]);
        }
        if let Some(key) = self.handshake.and_then(Handshake::own_key) {
            out.header("sec-websocket-key", &[key.as_bytes()]);
        }
        self.write_forwarding(out);

        let origin = &self.request.origin;
        out.header("x-request-id", &[origin.request_id()]);
        if self.service.traffic.traceparent && !keeps_trace {
            out.header("traceparent", &[b"00-", &origin.fresh_id, b"-", &origin.fresh_id[16..], b"-01"]);
        }
        let service = self.service.id.service.as_str().as_bytes();
        if self.request.notable.hops {
            extend(out, headers, HOPS, &[service]);
        } else if origin.client == ClientKind::Local {
            out.header(HOPS, &[self.request.site.context.local_mark.as_bytes(), b", ", service]);
        } else {
            out.header(HOPS, &[service]);
        }
    }
}

impl ForwardedHead<'_> {
    fn passes(&self, name: &HeaderName, keeps_trace: bool) -> bool {
        let Request { origin, notable, .. } = self.request;
        let passes = match name.as_str() {
            // A CGI-style app would see `Proxy` as HTTP_PROXY, and send its own requests there.
            "host" | "content-length" | "proxy" | "x-request-id" | "http2-settings" | HOPS => false,
            "x-forwarded-for" | "x-forwarded-proto" | "x-forwarded-host" | "forwarded" => false,
            "authorization" => !self.has_our_password,
            "traceparent" | "tracestate" => keeps_trace,
            "cookie" => !self.request.is_http2(),
            "sec-websocket-key" => self.handshake.and_then(Handshake::own_key).is_none(),
            // A trusted proxy sets the usual spellings. It may not have removed the others.
            text if has_prefix(name, &FORWARDING) => {
                origin.is_vouched_for && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_alphanumeric())
            }
            _ => !is_hop_by_hop(name) && !has_prefix(name, &PLATFORM),
        };
        passes && !(notable.lists_headers && self.is_listed_by_connection(name))
    }

    fn is_listed_by_connection(&self, name: &HeaderName) -> bool {
        let mut listed = list(&self.request.head.headers, CONNECTION.as_str());
        listed.any(|listed| listed.eq_ignore_ascii_case(name.as_str().as_bytes()))
    }

    /// Extends what a trusted proxy said, and replaces what anyone else did.
    fn write_forwarding(&self, out: &mut impl HeaderSink) {
        let Request { peer, origin, .. } = self.request;
        let headers = &self.request.head.headers;
        let address = peer.address_text.as_bytes();
        let authority = self.authority();
        let (open, close): (&[u8], &[u8]) =
            if peer.address.is_ipv6() { (b"for=\"[", b"]\";proto=") } else { (b"for=", b";proto=") };
        let element = [open, address, close, peer.listener.scheme.as_str().as_bytes(), b";host=\"", authority, b"\""];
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

    /// W3C Trace Context asks for one header, of version, trace, parent and flags, with neither id all zeros.
    fn has_valid_trace(&self) -> bool {
        let mut values = self.request.head.headers.get_all("traceparent").iter();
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

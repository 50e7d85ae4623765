//! gzip that never holds anything back: each piece from the app leaves as soon as it has come.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG, IF_NONE_MATCH,
    VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use super::draft::Draft;
use crate::proxy::request::list;

/// Below this size, the saving is less than a packet.
const SMALLEST_BYTES: u64 = 1024;
/// This level has most of the default's saving at twice its speed, which matters on a worker thread.
const LEVEL: Compression = Compression::new(3);

pub(in crate::proxy) struct Gzip(Box<GzEncoder<Vec<u8>>>);

impl Gzip {
    /// Decides whether to compress the response, and changes its headers to match.
    /// An answer to HEAD, or a 304, gets the headers that the whole response would have.
    pub fn negotiate(request: &Parts, draft: &mut Draft) -> Option<Self> {
        let is_accepted = is_accepted(&request.headers);
        let varies = match draft.status {
            StatusCode::PARTIAL_CONTENT => false,
            StatusCode::NOT_MODIFIED => may_have_varied(&request.headers, is_accepted, &draft.headers),
            _ => draft.headers.get(CONTENT_TYPE).is_some_and(|kind| is_worth_compressing(kind, length(request, draft))),
        };
        let headers = &mut draft.headers;
        if !varies || !may_transform(headers) {
            return None;
        }
        headers.append(VARY, HeaderValue::from_static("accept-encoding"));
        if !is_accepted {
            return None;
        }
        headers.remove(CONTENT_LENGTH);
        headers.remove(ACCEPT_RANGES);
        // The bytes are no longer those that a strong validator vouches for.
        if let Some(tag) = headers.get_mut(ETAG).filter(|tag| tag.as_bytes().starts_with(b"\""))
            && let Ok(weak) = HeaderValue::try_from([b"W/", tag.as_bytes()].concat())
        {
            *tag = weak;
        }
        if draft.status == StatusCode::NOT_MODIFIED {
            return None;
        }
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        if request.method == Method::HEAD {
            return None;
        }
        Some(Self(Box::new(GzEncoder::new(Vec::new(), LEVEL))))
    }

    pub fn encode(&mut self, piece: &[u8], is_last: bool) -> Bytes {
        // Writing to a vector cannot fail.
        let _ = self.0.write_all(piece);
        let _ = if is_last { self.0.try_finish() } else { self.0.flush() };
        std::mem::take(self.0.get_mut()).into()
    }
}

fn is_accepted(request: &HeaderMap) -> bool {
    list(request, ACCEPT_ENCODING.as_str()).filter_map(|item| str::from_utf8(item).ok()).any(|item| {
        let (coding, weight) = item.split_once(';').unwrap_or((item, ""));
        let is_refused = weight.trim().strip_prefix("q=").is_some_and(|weight| weight.parse() == Ok(0.0));
        coding.trim().eq_ignore_ascii_case("gzip") && !is_refused
    })
}

/// A `length` of `None` is one that is not known.
pub(in crate::proxy) fn is_worth_compressing(media_type: &HeaderValue, length: Option<u64>) -> bool {
    let Some(kind) = media_type.to_str().ok().and_then(|kind| kind.split(';').next()) else { return false };
    let kind = kind.trim().to_ascii_lowercase();
    let is_text =
        kind.starts_with("text/") || ["json", "xml", "javascript", "wasm"].iter().any(|ending| kind.ends_with(ending));
    is_text && !kind.starts_with("application/grpc") && length.is_none_or(|length| length >= SMALLEST_BYTES)
}

fn may_transform(headers: &HeaderMap) -> bool {
    !headers.contains_key(CONTENT_ENCODING)
        && !list(headers, CACHE_CONTROL.as_str()).any(|directive| directive.eq_ignore_ascii_case(b"no-transform"))
}

fn length(request: &Parts, draft: &Draft) -> Option<u64> {
    if request.method == Method::HEAD {
        return draft.headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
    }
    draft.source.remaining()
}

/// A 304 seldom has a type. But a client that takes gzip holds the strong tag only if we left the response alone.
fn may_have_varied(request: &HeaderMap, is_accepted: bool, response: &HeaderMap) -> bool {
    if response.get(CONTENT_TYPE).is_some_and(|kind| !is_worth_compressing(kind, None)) {
        return false;
    }
    let Some(tag) = response.get(ETAG).map(HeaderValue::as_bytes) else { return true };
    let holds_strong_tag = tag.starts_with(b"\"") && list(request, IF_NONE_MATCH.as_str()).any(|held| held == tag);
    !(is_accepted && holds_strong_tag)
}

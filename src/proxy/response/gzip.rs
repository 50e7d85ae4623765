//! gzip that never holds anything back: each piece from the app leaves as soon as it has come.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG, VARY,
};
use http::{HeaderMap, HeaderValue, StatusCode};

use super::draft::Draft;
use crate::proxy::request::list;

/// Below this size, the saving is less than a packet.
const SMALLEST_BYTES: u64 = 1024;
/// This level has most of the default's saving at twice its speed, which matters on a worker thread.
const LEVEL: Compression = Compression::new(3);

pub(in crate::proxy) struct Gzip(Box<GzEncoder<Vec<u8>>>);

impl Gzip {
    /// Decides whether to compress the response, and changes its headers to match.
    pub fn negotiate(request: &HeaderMap, draft: &mut Draft) -> Option<Self> {
        let is_small = draft.source.remaining().is_some_and(|length| length < SMALLEST_BYTES);
        if is_small || draft.status == StatusCode::PARTIAL_CONTENT || !is_compressible(&draft.headers) {
            return None;
        }
        let headers = &mut draft.headers;
        headers.append(VARY, HeaderValue::from_static("accept-encoding"));
        if !is_accepted(request) {
            return None;
        }
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        headers.remove(CONTENT_LENGTH);
        headers.remove(ACCEPT_RANGES);
        // The bytes are no longer those that a strong validator vouches for.
        if let Some(tag) = headers.get_mut(ETAG).filter(|tag| tag.as_bytes().starts_with(b"\""))
            && let Ok(weak) = HeaderValue::try_from([b"W/", tag.as_bytes()].concat())
        {
            *tag = weak;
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

fn is_compressible(headers: &HeaderMap) -> bool {
    let Some(kind) = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next()) else {
        return false;
    };
    let kind = kind.trim().to_ascii_lowercase();
    let is_text =
        kind.starts_with("text/") || ["json", "xml", "javascript", "wasm"].iter().any(|ending| kind.ends_with(ending));
    is_text
        && !kind.starts_with("application/grpc")
        && !headers.contains_key(CONTENT_ENCODING)
        && !list(headers, CACHE_CONTROL.as_str()).any(|directive| directive.eq_ignore_ascii_case(b"no-transform"))
}

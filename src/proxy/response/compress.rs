//! gzip that never holds anything back: each piece from the app leaves as soon as it has come.

use std::io::Write;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use hyper::body::{Body, Frame};

use super::ResponseBody;
use crate::proxy::origin::list;
use crate::upstream::ExchangeError;

/// Below this, the saving is less than a packet.
const SMALLEST_BYTES: u64 = 1024;
/// Most of the saving of the default level, at twice its speed. It runs on a worker thread.
const LEVEL: Compression = Compression::new(3);

pub(in crate::proxy) struct Gzip {
    inner: ResponseBody,
    /// `None` once the last bytes have been handed over.
    encoder: Option<GzEncoder<Vec<u8>>>,
    trailers: Option<Frame<Bytes>>,
}

pub(in crate::proxy) fn is_accepted(head: &Parts) -> bool {
    list(&head.headers, ACCEPT_ENCODING.as_str()).filter_map(|item| str::from_utf8(item).ok()).any(|item| {
        let (coding, weight) = item.split_once(';').unwrap_or((item, ""));
        coding.trim().eq_ignore_ascii_case("gzip")
            && weight.trim().strip_prefix("q=").is_none_or(|weight| weight.parse() != Ok(0.0))
    })
}

pub(in crate::proxy) fn apply(response: &mut Response<ResponseBody>, is_accepted: bool) {
    let is_small = response.body().size_hint().exact().is_some_and(|length| length < SMALLEST_BYTES);
    if is_small || response.status() == StatusCode::PARTIAL_CONTENT || !is_compressible(response.headers()) {
        return;
    }
    let headers = response.headers_mut();
    headers.append(VARY, HeaderValue::from_static("accept-encoding"));
    if !is_accepted {
        return;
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
    let inner = std::mem::replace(response.body_mut(), ResponseBody::EMPTY);
    *response.body_mut() = ResponseBody::Compressed(Box::new(Gzip {
        inner,
        encoder: Some(GzEncoder::new(Vec::new(), LEVEL)),
        trailers: None,
    }));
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

impl Gzip {
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, ExchangeError>>> {
        let Some(encoder) = &mut self.encoder else { return Poll::Ready(self.trailers.take().map(Ok)) };
        // Writing to a vector cannot fail.
        let is_last = match ready!(Pin::new(&mut self.inner).poll_frame(cx)).transpose()?.map(Frame::into_data) {
            Some(Ok(data)) => {
                let _ = encoder.write_all(&data);
                self.inner.is_end_stream()
            }
            end => {
                self.trailers = end.and_then(Result::err);
                true
            }
        };
        let _ = if is_last { encoder.try_finish() } else { encoder.flush() };
        let compressed = std::mem::take(encoder.get_mut());
        self.encoder.take_if(|_| is_last);
        Poll::Ready(Some(Ok(Frame::data(compressed.into()))))
    }
}

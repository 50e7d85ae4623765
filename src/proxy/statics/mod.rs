//! Static files, served without waking the app.
//!
//! They are read on the worker's own thread: from the page cache, that is quicker than handing the read to another.

mod body;
mod conditions;
mod open;

use std::time::SystemTime;

use http::header::{
    ACCEPT_RANGES, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, EXPIRES, LAST_MODIFIED,
};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use httpdate::HttpDate;

pub(super) use body::FileBody;
pub(super) use open::open;

use super::handler::Inbound;
use super::response::{ProxyError, ResponseBody, compress};
use crate::config::StaticFiles;
use conditions::Verdict;
use open::Opened;

pub(super) fn respond(
    inbound: &Inbound<'_>,
    head: &mut Parts,
    files: &StaticFiles,
    file: Opened,
    is_private: bool,
    compresses: bool,
) -> Result<Response<ResponseBody>, ProxyError> {
    if !matches!(head.method, Method::GET | Method::HEAD) {
        return Err(ProxyError::MethodNotAllowed);
    }
    let (length, now) = (file.length, SystemTime::now());
    let since_1970 = file.modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let tag = format!("\"{:x}-{length:x}\"", since_1970.as_nanos() as u64);
    // No date may lie in the future (RFC 9110, 8.8.2.1).
    let modified = HttpDate::from(file.modified.min(now).max(SystemTime::UNIX_EPOCH));
    let verdict = conditions::judge(head, &tag, modified, length);
    let may_compress = compresses && compress::is_accepted(head);

    // The request's header map is reused for the response.
    let mut response = Response::new(ResponseBody::EMPTY);
    *response.headers_mut() = std::mem::take(&mut head.headers);
    let headers = response.headers_mut();
    headers.clear();
    let mut set = |name, text: String| HeaderValue::try_from(text).map(|value| headers.insert(name, value)).is_ok();
    let (status, range) = match verdict {
        Verdict::Whole => (StatusCode::OK, Some(0..length)),
        Verdict::Part(range) => {
            set(CONTENT_RANGE, format!("bytes {}-{}/{length}", range.start, range.end - 1));
            (StatusCode::PARTIAL_CONTENT, Some(range))
        }
        Verdict::NotModified => (StatusCode::NOT_MODIFIED, None),
        Verdict::Changed => return Err(ProxyError::PreconditionFailed),
        Verdict::BeyondEnd => return Err(ProxyError::RangeBeyond(length)),
    };
    set(ETAG, tag);
    set(LAST_MODIFIED, modified.to_string());
    if !files.headers.contains_key(CACHE_CONTROL) {
        let audience = if is_private { "private" } else { "public" };
        set(CACHE_CONTROL, format!("{audience}, max-age={}", files.expiration.as_secs()));
        set(EXPIRES, httpdate::fmt_http_date(now + files.expiration));
    }
    if let Some(range) = range {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(file.mime_type));
        headers.insert(ACCEPT_RANGES, HeaderValue::from_static("bytes"));
        if head.method == Method::HEAD {
            headers.insert(CONTENT_LENGTH, (range.end - range.start).into());
        } else {
            *response.body_mut() = FileBody::of(file.handle, range, inbound.activity)?;
        }
    }
    if !files.headers.is_empty() {
        response.headers_mut().extend(files.headers.clone());
    }
    *response.status_mut() = status;
    if compresses {
        compress::apply(&mut response, may_compress);
    }
    Ok(response)
}

//! Static files, served without waking the app.
//!
//! They are read on the worker's own thread: from the page cache, that is quicker than handing the read to another.

mod body;
mod cache;
mod conditions;
mod open;

use std::cell::RefCell;
use std::time::{Duration, SystemTime};

use http::header::{
    ACCEPT_RANGES, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, EXPIRES, LAST_MODIFIED,
};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Response, StatusCode};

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
    file: &Opened,
    is_private: bool,
    compresses: bool,
) -> Result<Response<ResponseBody>, ProxyError> {
    if !matches!(head.method, Method::GET | Method::HEAD) {
        return Err(ProxyError::MethodNotAllowed);
    }
    let length = file.length;
    let verdict = conditions::judge(head, file.tag.to_str().unwrap_or_default(), file.modified, length);
    let may_compress = compresses && compress::is_accepted(head);

    // The request's header map is reused for the response.
    let mut response = Response::new(ResponseBody::EMPTY);
    *response.headers_mut() = std::mem::take(&mut head.headers);
    let headers = response.headers_mut();
    headers.clear();
    let (status, range) = match verdict {
        Verdict::Whole => (StatusCode::OK, Some(0..length)),
        Verdict::Part(range) => {
            headers.extend(
                format!("bytes {}-{}/{length}", range.start, range.end - 1)
                    .try_into()
                    .map(|part| (CONTENT_RANGE, part)),
            );
            (StatusCode::PARTIAL_CONTENT, Some(range))
        }
        Verdict::NotModified => (StatusCode::NOT_MODIFIED, None),
        Verdict::Changed => return Err(ProxyError::PreconditionFailed),
        Verdict::BeyondEnd => return Err(ProxyError::RangeBeyond(length)),
    };
    headers.insert(ETAG, file.tag.clone());
    headers.insert(LAST_MODIFIED, file.modified_text.clone());
    if !files.headers.contains_key(CACHE_CONTROL) {
        headers.extend(freshness(files.expiration, is_private));
    }
    if let Some(range) = range {
        headers.insert(CONTENT_TYPE, file.mime_type.clone());
        headers.insert(ACCEPT_RANGES, HeaderValue::from_static("bytes"));
        if head.method == Method::HEAD {
            headers.insert(CONTENT_LENGTH, (range.end - range.start).into());
        } else {
            *response.body_mut() =
                FileBody::of(&file.content, range, inbound.activity, &inbound.site.surroundings.spool_space);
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

/// The last answer is kept, since it stays the same for a second.
fn freshness(expiration: Duration, is_private: bool) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
    type Key = (httpdate::HttpDate, Duration, bool);
    thread_local!(static LAST: RefCell<Option<(Key, [Option<HeaderValue>; 2])>> = const { RefCell::new(None) });
    let key: Key = ((SystemTime::now() + expiration).into(), expiration, is_private);
    let control = || format!("{}, max-age={}", if is_private { "private" } else { "public" }, expiration.as_secs());
    let values = LAST.with_borrow_mut(|last| {
        last.take_if(|(earlier, _)| *earlier != key);
        last.get_or_insert_with(|| (key, [control(), key.0.to_string()].map(|text| text.try_into().ok()))).1.clone()
    });
    [CACHE_CONTROL, EXPIRES].into_iter().zip(values).filter_map(|(name, value)| Some((name, value?)))
}

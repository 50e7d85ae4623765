//! Telling an answer that an app gives while it loads from one that it means.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use idlewake_http1::{PassedFields, header_value};

/// Node-RED and others add their routes just after they listen, and answer 404 until then.
pub(super) const LATE_ROUTES_PAUSE: Duration = Duration::from_millis(200);

/// An app in maintenance asks for a longer wait than this. MinIO asks for a minute while it loads for 200 ms.
const LONGEST_LOADING_SECONDS: u64 = 300;

pub(super) fn may_be_loading(status: StatusCode, headers: &HeaderMap, lines: &PassedFields) -> bool {
    if status != StatusCode::SERVICE_UNAVAILABLE {
        return false;
    }
    let wait = header_value(headers, lines, &RETRY_AFTER);
    let seconds = wait.and_then(|wait| str::from_utf8(wait).ok()?.parse::<u64>().ok());
    seconds.is_none_or(|seconds| seconds <= LONGEST_LOADING_SECONDS)
}

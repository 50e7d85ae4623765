//! What came of one request.

use std::time::Instant;

use http::HeaderMap;
use serde::Serialize;

use crate::server_timing::ColdTiming;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Answer {
    pub status: u16,
    pub bytes: u64,
    pub head_came: Instant,
    /// The phases of the start, if the request waited for one.
    pub cold: Option<ColdTiming>,
}

/// An answer, and whether its connection can carry another request.
pub(super) struct Exchanged {
    pub answer: Answer,
    pub is_reusable: bool,
}

impl Answer {
    /// An answer whose head has just come.
    pub(super) fn begin(status: http::StatusCode, headers: &HeaderMap) -> Self {
        Self { status: status.as_u16(), bytes: 0, head_came: Instant::now(), cold: ColdTiming::read(headers) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ErrorKind {
    Refused,
    Connect,
    /// The connection closed before any answer.
    Closed,
    Truncated,
    Protocol,
    Timeout,
    #[serde(rename = "status_4xx")]
    #[strum(serialize = "status_4xx")]
    Status4xx,
    #[serde(rename = "status_5xx")]
    #[strum(serialize = "status_5xx")]
    Status5xx,
}

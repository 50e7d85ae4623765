//! Checks on a running instance, and when to replace it regardless.

use std::time::Duration;

use http::uri::PathAndQuery;

use super::error::Result;
use super::section::{Field, Section};

pub(super) const KEYS: &[&str] = &["readiness_check", "liveness_check", "max_requests", "max_age"];
const CHECK_KEYS: [&str; 6] =
    ["path", "host", "check_interval_sec", "timeout_sec", "failure_threshold", "success_threshold"];

#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    /// Failing takes an instance out of rotation.
    pub readiness: Option<Check>,
    /// Failing replaces it.
    pub liveness: Option<Check>,
    /// From launch to the first pass of the readiness check, in place of `start_timeout`.
    pub app_start_timeout: Option<Duration>,
    pub max_requests: Option<u64>,
    pub max_age: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    /// With none, accepting a connection is a pass.
    pub path: Option<PathAndQuery>,
    pub host: Option<String>,
    pub initial_delay: Duration,
    pub interval: Duration,
    pub timeout: Duration,
    pub failure_threshold: u32,
    pub success_threshold: u32,
}

impl Health {
    pub(super) fn read(service: &Section<'_>) -> Result<Self> {
        let section = |key, own| service.subsection(key, &[&CHECK_KEYS[..], &[own]].concat());
        let (readiness, liveness) =
            (section("readiness_check", "app_start_timeout_sec")?, section("liveness_check", "initial_delay_sec")?);
        let app_start_timeout = readiness.as_ref().and_then(|keys| keys.get("app_start_timeout_sec"));
        Ok(Self {
            app_start_timeout: app_start_timeout.map(Field::positive_duration).transpose()?,
            readiness: readiness.map(|keys| check(&keys, 5, 2, 0)).transpose()?,
            liveness: liveness.map(|keys| check(&keys, 30, 4, 300)).transpose()?,
            max_requests: service.read("max_requests", |field| field.number(1..=1_000_000_000_000))?,
            max_age: service.read("max_age", Field::positive_duration)?,
        })
    }
}

/// The defaults are App Engine's.
fn check(keys: &Section<'_>, interval_s: u64, failure_threshold: u32, initial_delay_s: u64) -> Result<Check> {
    let threshold = |key| keys.read(key, |field| field.number(1..=100));
    Ok(Check {
        path: keys.read("path", Field::url_path)?,
        host: keys.read("host", super::service::host)?,
        initial_delay: keys.read("initial_delay_sec", Field::duration)?.unwrap_or(Duration::from_secs(initial_delay_s)),
        interval: keys.read("check_interval_sec", Field::positive_duration)?.unwrap_or(Duration::from_secs(interval_s)),
        timeout: keys.read("timeout_sec", Field::positive_duration)?.unwrap_or(Duration::from_secs(4)),
        failure_threshold: threshold("failure_threshold")?.unwrap_or(failure_threshold),
        success_threshold: threshold("success_threshold")?.unwrap_or(2),
    })
}

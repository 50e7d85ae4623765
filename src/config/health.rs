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
    /// An instance that fails this check is taken out of rotation.
    pub readiness: Option<Check>,
    /// An instance that fails this check is replaced.
    pub liveness: Option<Check>,
    /// The time allowed from launch to the first pass of the readiness check, in place of `start_timeout`.
    pub app_start_timeout: Option<Duration>,
    pub max_requests: Option<u64>,
    pub max_age: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    /// A check without a path passes if the instance accepts a connection.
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
        let section = |key, own_key| service.subsection(key, &[&CHECK_KEYS[..], &[own_key]].concat());
        let readiness = section("readiness_check", "app_start_timeout_sec")?;
        let liveness = section("liveness_check", "initial_delay_sec")?;
        let app_start_timeout = readiness.as_ref().and_then(|keys| keys.get("app_start_timeout_sec"));
        Ok(Self {
            app_start_timeout: app_start_timeout.map(Field::positive_duration).transpose()?,
            readiness: readiness.map(|keys| check(&keys, &READINESS_DEFAULTS)).transpose()?,
            liveness: liveness.map(|keys| check(&keys, &LIVENESS_DEFAULTS)).transpose()?,
            max_requests: service.read("max_requests", |field| field.number(1..=1_000_000_000_000))?,
            max_age: service.read("max_age", Field::positive_duration)?,
        })
    }
}

/// App Engine's defaults, where they differ between the two checks.
struct CheckDefaults {
    initial_delay: Duration,
    interval: Duration,
    failure_threshold: u32,
}

const READINESS_DEFAULTS: CheckDefaults =
    CheckDefaults { initial_delay: Duration::ZERO, interval: Duration::from_secs(5), failure_threshold: 2 };
const LIVENESS_DEFAULTS: CheckDefaults =
    CheckDefaults { initial_delay: Duration::from_secs(300), interval: Duration::from_secs(30), failure_threshold: 4 };

fn check(keys: &Section<'_>, defaults: &CheckDefaults) -> Result<Check> {
    let threshold = |key| keys.read(key, |field| field.number(1..=100));
    Ok(Check {
        path: keys.read("path", Field::url_path)?,
        host: keys.read("host", Field::host)?,
        initial_delay: keys.read("initial_delay_sec", Field::duration)?.unwrap_or(defaults.initial_delay),
        interval: keys.read("check_interval_sec", Field::positive_duration)?.unwrap_or(defaults.interval),
        timeout: keys.read("timeout_sec", Field::positive_duration)?.unwrap_or(Duration::from_secs(4)),
        failure_threshold: threshold("failure_threshold")?.unwrap_or(defaults.failure_threshold),
        success_threshold: threshold("success_threshold")?.unwrap_or(2),
    })
}

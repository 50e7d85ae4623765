//! The requests that start and stop an instance, and the limits on every wait.

use std::time::Duration;

use http::uri::PathAndQuery;

use super::error::Result;
use super::section::{Field, Section};
use super::{Health, Listen, Scaling, google};

pub(super) const KEYS: &[&str] = &[
    "inbound_services",
    "start_path",
    "warmup_path",
    "stop_path",
    "start_timeout",
    "drain_timeout",
    "stop_timeout",
    "stop_grace",
    "pending_timeout",
    "request_timeout",
    "stream_idle_timeout",
    "max_pending_requests",
    "max_upgraded_connections",
];

const START: &str = "/_ah/start";
const WARMUP: &str = "/_ah/warmup";
const STOP: &str = "/_ah/stop";

#[derive(Clone, Debug, PartialEq)]
pub struct Lifecycle {
    pub preparation: Option<Preparation>,
    pub stop_path: Option<PathAndQuery>,
    pub start_timeout: Duration,
    /// How long running requests get when an instance is ended for any reason but scale-in.
    pub drain_timeout: Duration,
    pub stop_timeout: Duration,
    /// From SIGTERM to SIGKILL.
    pub stop_grace: Duration,
}

/// The request that an instance gets before any traffic.
#[derive(Clone, Debug, PartialEq)]
pub enum Preparation {
    /// Must succeed, and may run for ever.
    Start(PathAndQuery),
    /// Best effort.
    Warmup(PathAndQuery),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// The length of each queue.
    pub max_pending_requests: usize,
    pub max_upgraded_connections: u32,
    pub pending_timeout: Duration,
    /// From dispatch to the response head.
    pub request_timeout: Duration,
    /// The longest silence after the response head.
    pub stream_idle_timeout: Duration,
}

impl Preparation {
    pub fn path(&self) -> &PathAndQuery {
        let (Self::Start(path) | Self::Warmup(path)) = self;
        path
    }
}

impl Lifecycle {
    /// The paths that no client may reach. App Engine's are among them whether we call them or not.
    pub fn private_paths(&self) -> impl Iterator<Item = &str> {
        let configured = self.preparation.iter().map(Preparation::path).chain(&self.stop_path);
        [START, WARMUP, STOP].into_iter().chain(configured.map(PathAndQuery::path))
    }

    pub(super) fn read(
        service: &Section<'_>,
        scaling: &Scaling,
        standby: u32,
        health: &Health,
        listen: Listen,
    ) -> Result<Self> {
        let inbound =
            service.read("inbound_services", |field| field.list(|item| item.one_of(google::INBOUND_SERVICES)))?;
        // Listening is not enough to be frozen: gunicorn loads the app only afterwards.
        let warms_up =
            service.get("warmup_path").is_some() || inbound.is_some_and(|list| list.contains(&"warmup")) || standby > 0;
        let is_flexible = google::is_flexible(service)?;
        let (preparation, stop_path) = if listen == Listen::Nothing {
            (None, None)
        } else if scaling.is_numbered() {
            if let Some(field) = service.get("warmup_path") {
                return Err(field.problem("applies only to automatic scaling", "use start_path"));
            }
            // The flexible environment sends neither, so its apps are not written for them.
            let by_default = |key, default| {
                Ok(service.read(key, path)?.or((!is_flexible).then(|| PathAndQuery::from_static(default))))
            };
            (by_default("start_path", START)?.map(Preparation::Start), by_default("stop_path", STOP)?)
        } else {
            if let Some(field) = service.get("start_path") {
                return Err(field.problem("applies only to basic and manual scaling", "use warmup_path"));
            }
            let warmup =
                Preparation::Warmup(service.read("warmup_path", path)?.unwrap_or(PathAndQuery::from_static(WARMUP)));
            (warms_up.then_some(warmup), service.read("stop_path", path)?)
        };
        if let (Some(field), None) = (service.get("stop_timeout"), &stop_path) {
            return Err(field.problem("limits a stop request, and none is sent", "add stop_path, or use stop_grace"));
        }
        let grace = match (is_flexible, service.get("runtime")) {
            (true, _) => 25,
            (false, Some(_)) => 2,
            (false, None) => 10,
        };
        Ok(Self {
            preparation,
            stop_path,
            start_timeout: service
                .read("start_timeout", Field::positive_duration)?
                .or(health.app_start_timeout)
                .unwrap_or(Duration::from_secs(60)),
            drain_timeout: seconds_or(service, "drain_timeout", Field::duration, 30)?,
            stop_timeout: seconds_or(service, "stop_timeout", Field::positive_duration, 30)?,
            stop_grace: seconds_or(service, "stop_grace", Field::duration, grace)?,
        })
    }
}

impl Limits {
    pub(super) fn read(service: &Section<'_>, scaling: &Scaling) -> Result<Self> {
        let deadline = match (scaling.is_numbered(), google::is_flexible(service)?) {
            (true, _) => 24 * 3600,
            (false, true) => 3600,
            (false, false) => 600,
        };
        Ok(Self {
            max_pending_requests: service
                .read("max_pending_requests", |field| field.number(1..=1_000_000))?
                .unwrap_or(10_000),
            max_upgraded_connections: service
                .read("max_upgraded_connections", |field| field.number(0..=10_000_000))?
                .unwrap_or(10_000),
            pending_timeout: seconds_or(service, "pending_timeout", Field::positive_duration, 10)?,
            request_timeout: seconds_or(service, "request_timeout", Field::positive_duration, deadline)?,
            stream_idle_timeout: seconds_or(service, "stream_idle_timeout", Field::positive_duration, 3600)?,
        })
    }
}

fn seconds_or<'a>(
    service: &Section<'a>,
    key: &str,
    read: fn(Field<'a>) -> Result<Duration>,
    default: u64,
) -> Result<Duration> {
    Ok(service.read(key, read)?.unwrap_or(Duration::from_secs(default)))
}

fn path(field: Field<'_>) -> Result<PathAndQuery> {
    let path = field.url_path()?;
    if !path.path().contains(|c| c != '/' && c != '.') {
        return Err(field.problem(
            format!("cannot be `{path}`"),
            "give a path that clients need not reach, such as /internal/ready",
        ));
    }
    Ok(path)
}

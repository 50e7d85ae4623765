//! A pool as an operator sees it.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::Display;

use super::{Pool, Unavailable};
use crate::config::{ScalingKind, VersionId};
use crate::engine::{Duty, Engine, ForecastPoint, Resize, State};
use crate::telemetry::DecisionRecord;
use crate::upstream::Address;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VersionStatus {
    #[serde(flatten)]
    pub id: VersionId,
    pub url: String,
    /// Its share of the service's requests, from 0 to 1.
    pub traffic: f64,
    /// When its copy was taken. `None` for the version that is served from the folder itself.
    pub deployed: Option<Timestamp>,
    pub scaling: ScalingKind,
    pub state: VersionState,
    pub max_instances: u32,
    /// The manual count in its file, if a command has set another.
    pub instances_in_file: Option<u32>,
    pub slots: u32,
    pub standby: u32,
    /// Since the proxy started.
    pub requests: u64,
    /// Answers a second, of late.
    pub rate: f64,
    pub instance_hours: f64,
    /// Against keeping the most instances that it has had, all along.
    pub hours_saved: f64,
    /// The length of the pending queue.
    pub pending: usize,
    pub instances: Vec<InstanceStatus>,
    pub last_failure: Option<FailureRecord>,
    /// Why it cannot run.
    pub obstacle: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum VersionState {
    Asleep,
    /// Asleep, with a frozen instance to wake.
    Standby,
    /// Running, and failing its readiness check.
    Unready,
    OverQuota,
    Starting,
    Serving,
    /// Nothing serves, and the last start failed.
    Failing,
    Stopped,
    Building,
    CannotRun,
    /// It has files, and no app.
    Static,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InstanceStatus {
    pub instance: u32,
    pub state: Phase,
    pub pid: Option<u32>,
    /// On a cluster.
    pub node: Option<String>,
    pub address: Option<Address>,
    pub in_flight: u32,
    /// WebSockets and the like.
    pub upgraded: u32,
    pub queued: usize,
    pub answered: u64,
    pub uptime_s: f64,
    /// In cores, for the whole process tree.
    pub cpu: Option<f64>,
    pub memory_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Phase {
    Booting,
    Preparing,
    Working,
    Serving,
    Unready,
    Freezing,
    Frozen,
    Unreachable,
    Draining,
    Stopping,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailureRecord {
    pub time: Timestamp,
    pub instance: u32,
    pub cause: String,
    /// The exit status, once there is one.
    pub ending: Option<String>,
    pub last_output: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    #[serde(flatten)]
    pub id: VersionId,
    pub lines: Vec<String>,
    pub last_decision: Option<String>,
    pub forecast: Vec<ForecastPoint>,
}

impl From<&Resize> for DecisionRecord {
    fn from(resize: &Resize) -> Self {
        Self {
            trigger: resize.trigger.to_string(),
            in_flight: resize.in_flight,
            waiting: resize.waiting,
            before: resize.before,
            after: resize.after,
            took_ms: resize.took.as_micros() as f64 / 1e3,
            failure: resize.failure.map(|failure| failure.to_string()),
        }
    }
}

impl fmt::Display for FailureRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "instance {} failed: {}", self.instance, self.cause)?;
        if let Some(ending) = &self.ending {
            write!(f, " ({ending})")?;
        }
        f.write_str(&quoted_output(&self.last_output))
    }
}

/// An app's lines, to follow a message.
pub fn quoted_output(lines: &[String]) -> String {
    lines.iter().map(|line| format!("\n  | {line}")).collect()
}

impl From<State> for Phase {
    fn from(state: State) -> Self {
        match state {
            State::Booting { .. } => Self::Booting,
            State::Preparing { .. } | State::Checking { .. } => Self::Preparing,
            State::Unready => Self::Unready,
            State::Frozen => Self::Frozen,
            State::Working => Self::Working,
            State::Serving => Self::Serving,
            State::Unreachable { .. } => Self::Unreachable,
            State::Draining { .. } => Self::Draining,
            State::Stopping { .. } | State::Terminating { .. } | State::Killed => Self::Stopping,
        }
    }
}

impl VersionState {
    fn of(pool: &Pool, engine: &Engine) -> Self {
        match pool.program() {
            None => return Self::Building,
            Some(Err(Unavailable::OnlyStatic)) => return Self::Static,
            Some(Err(_)) => return Self::CannotRun,
            Some(Ok(_)) => {}
        }
        let any = |test: fn(State) -> bool| engine.instances().iter().any(|instance| test(instance.state));
        match () {
            () if engine.is_stopped() || engine.duty() == Duty::Barred => Self::Stopped,
            () if any(|state| matches!(state, State::Serving | State::Working)) => Self::Serving,
            () if engine.is_over_quota() => Self::OverQuota,
            () if any(|state| state == State::Unready) => Self::Unready,
            () if any(|state| state == State::Frozen) => Self::Standby,
            () if engine.is_failing() => Self::Failing,
            () if any(State::is_coming) || engine.duty() == Duty::Paused => Self::Starting,
            () => Self::Asleep,
        }
    }
}

impl Pool {
    pub fn url(&self) -> String {
        self.address().url.clone()
    }

    pub fn state(&self) -> VersionState {
        VersionState::of(self, &self.state.lock().engine)
    }

    /// Whether an instance is on its way, and none serves yet.
    pub fn is_starting(&self) -> bool {
        matches!(self.state(), VersionState::Starting | VersionState::Failing)
    }

    pub fn explain(&self) -> Explanation {
        let (state, now) = (&mut *self.state.lock(), self.now());
        Explanation {
            id: self.service.id.clone(),
            lines: match self.program() {
                Some(Ok(_)) => state.engine.explain(now),
                Some(Err(cause)) => vec![format!("Nothing runs: {cause}.")],
                None => vec!["Nothing runs until its build is done.".into()],
            },
            last_decision: state.last_decision.clone(),
            forecast: state.engine.forecast(now),
        }
    }

    /// Its share of the service's requests, from 0 to 1.
    pub fn traffic(&self) -> f64 {
        let (router, id) = (&self.context.lineup().router, &self.service.id);
        router
            .position(&id.service)
            .map_or(0.0, |index| router.offers()[index].split.shares_at(Timestamp::now()).of(&id.version))
    }

    pub fn status(&self) -> VersionStatus {
        let traffic = self.traffic();
        let state = self.state.lock();
        let (engine, now) = (&state.engine, self.now());
        let instances = engine.instances().iter().filter_map(|instance| {
            let link = state.links.get(&instance.id)?;
            Some(InstanceStatus {
                instance: link.name,
                state: if instance.state == State::Frozen && link.freezes_under_way > 0 {
                    Phase::Freezing
                } else {
                    instance.state.into()
                },
                pid: link.pid,
                node: link.node.clone(),
                address: link.address.clone(),
                in_flight: instance.in_flight,
                upgraded: instance.upgraded,
                queued: if instance.state.is_leaving() { 0 } else { engine.waiting(Some(instance.seat)) },
                answered: instance.answered,
                cpu: instance.usage.map(|usage| usage.cpu),
                memory_bytes: instance.usage.map(|usage| usage.memory),
                uptime_s: (now - instance.launched).as_secs_f64(),
            })
        });
        VersionStatus {
            id: self.service.id.clone(),
            url: self.url(),
            traffic,
            deployed: self.deployed,
            scaling: engine.scaling().kind(),
            state: VersionState::of(self, engine),
            max_instances: engine.max_instances(),
            instances_in_file: (*engine.scaling() != self.service.scaling)
                .then(|| self.service.scaling.max_instances()),
            slots: self.service.slots,
            standby: self.service.standby,
            requests: engine.requests(),
            rate: state.figures.rate(now),
            instance_hours: state.figures.instance_time(now).as_secs_f64() / 3600.0,
            hours_saved: state.figures.time_saved(now).as_secs_f64() / 3600.0,
            pending: engine.waiting(None),
            instances: instances.collect(),
            last_failure: state.last_failure.clone(),
            obstacle: self.obstacle(),
        }
    }

    /// Why it cannot run, if it cannot.
    pub fn obstacle(&self) -> Option<String> {
        self.program()?
            .as_ref()
            .err()
            .filter(|cause| !matches!(cause, Unavailable::OnlyStatic))
            .map(ToString::to_string)
    }

    pub fn last_failure(&self) -> Option<FailureRecord> {
        self.state.lock().last_failure.clone()
    }

    /// What the instance that last answered printed last.
    pub fn last_output(&self) -> Vec<String> {
        let state = self.state.lock();
        let busiest = state.engine.instances().iter().rev().max_by_key(|instance| instance.answered);
        busiest
            .and_then(|instance| state.links.get(&instance.id))
            .map(|link| link.log.last_output())
            .unwrap_or_default()
    }
}

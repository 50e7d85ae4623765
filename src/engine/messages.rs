//! What goes into the engine and what comes out.

use std::fmt;
use std::time::Duration;

use super::{InstanceId, Notice, Resize, Ticket, Time};
use crate::config::duration::show;
use crate::config::{Check, Health, size};

/// A request that wants a slot.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    /// The numbered instance that it must go to.
    pub number: Option<u32>,
    /// The name of the instance that it would rather go to, if that is still there.
    pub sticky: Option<u32>,
    pub is_low_priority: bool,
    /// It is for this version, with traffic or without.
    pub names_version: bool,
    /// When it first came, if it had a slot and was never written.
    pub returning_since: Option<Time>,
    /// The thread that carries it, which holds some connections and not others.
    pub worker: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    Granted(Slot),
    /// Ends in one [`Action::Grant`] or [`Action::Refuse`], unless it is cancelled first.
    Queued(Ticket),
    Refused(Refusal),
}

/// The right to have one request in flight on an instance. It must be released.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub struct Slot {
    pub instance: InstanceId,
    pub arrived: Time,
    pub granted: Time,
    pub concurrency: Concurrency,
}

/// What was in flight as a request began, counting itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Concurrency {
    pub on_instance: u32,
    pub in_pool: u32,
    pub busy_instances: u32,
}

/// How a slot's request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotOutcome {
    Answered,
    /// Answered, with a status of 500 or more.
    ServerError,
    /// The instance broke off the exchange, or sent what is not HTTP.
    Failed,
    /// It says nothing sure about the instance: the client left, or the request is tried again.
    Abandoned,
    /// The instance refused the connection.
    Unreachable,
    TimedOut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    NoSuchInstance,
    QueueFull,
    /// A request of low priority, while the pool is full and cannot grow.
    Shed,
    TooManyUpgrades,
    PendingTimeout,
    BackingOff {
        retry_in: Duration,
    },
    OverQuota {
        retry_in: Duration,
    },
    Stopped,
    /// The version no longer takes this request, so it is to be routed again.
    Moved,
}

/// News of an instance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InstanceReport {
    Listening,
    /// The start or warmup request ended, with this status if it was answered.
    Prepared(Option<u16>),
    StopRequestEnded,
    /// The whole process tree is gone.
    Exited,
    /// We had no descriptors or processes to start it with, which is not the app's fault.
    NotLaunched,
    NoCapacity,
    /// Another instance on its machine has stopped answering.
    InDoubt,
    Checked(CheckKind, CheckResult),
    Measured(Usage),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum CheckKind {
    Readiness,
    Liveness,
}

impl CheckKind {
    pub fn of(self, health: &Health) -> Option<&Check> {
        match self {
            Self::Readiness => health.readiness.as_ref(),
            Self::Liveness => health.liveness.as_ref(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckResult {
    Passed,
    Failed,
    TimedOut,
}

/// What an instance's whole process tree uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Usage {
    /// In cores, as a mean `over` this long.
    pub cpu: f64,
    pub over: Duration,
    /// In bytes.
    pub memory: u64,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Grant(Ticket, Slot),
    Refuse(Ticket, Refusal),
    /// `name` is the number of a numbered instance, and otherwise its id.
    Launch {
        id: InstanceId,
        name: u32,
        reason: StartReason,
    },
    Order(InstanceId, Order),
    Resized(Box<Resize>),
    Notice(Box<Notice>),
    /// Store this slot of the forecast's history.
    Remember {
        slot: i64,
        load: f64,
    },
}

/// A step in an instance's life. Each replaces the one before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    /// Send the start or warmup request.
    Prepare,
    /// Repeat the readiness check until it passes.
    AwaitReadiness,
    Serve,
    /// It is out of rotation, and still checked.
    Withdraw,
    Freeze,
    /// Thaw, and serve.
    Thaw,
    /// InstanceReport when it accepts connections again.
    Probe,
    Drain(RetireReason),
    /// Send the stop request.
    AskToStop,
    Terminate,
    Kill,
    Fail {
        failure: Failure,
        retry_in: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StartReason {
    FirstRequest,
    Addressed,
    Woken,
    Warming,
    Adopted,
    Minimum(u32),
    Spare(u32),
    Standby(u32),
    Replacement,
    Rate { per_second: f64 },
    History,
    Latency(Duration),
    Rule,
    Forecast(u32),
    Recycling,
    Cpu { cores: f64 },
    Utilization { in_flight: u32 },
    Waiting { requests: usize, longest: Duration },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetireReason {
    Idle(Duration),
    Sleep,
    Stop,
    Scale,
    Wedged,
    Recycled,
    Surplus,
    Evicted,
    Quota,
    Superseded,
    MakingWay,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    ExitedWhileStarting,
    NoCapacity,
    Crashed,
    NotListening(Duration),
    StartRequest(Option<u16>),
    NotReady(Duration),
    Liveness,
    OverMemory { used: u64, limit: u64 },
}

impl fmt::Display for StartReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::FirstRequest => write!(f, "a request found no instance"),
            Self::Addressed => write!(f, "a request is addressed to it"),
            Self::Woken => write!(f, "woken by command, or with a service that uses it"),
            Self::Adopted => write!(f, "adopted from the last proxy"),
            Self::Warming => write!(f, "it is about to get traffic"),
            Self::Minimum(count) => write!(f, "{count} must run"),
            Self::Standby(count) => write!(f, "standby is {count}"),
            Self::Rate { per_second } => write!(f, "{per_second:.1} requests a second make it worth its cost"),
            Self::History => write!(f, "by past traffic, it will be needed soon"),
            Self::Latency(mean) => write!(f, "responses take {}, over target_latency", show(mean)),
            Self::Rule => write!(f, "the rules call for it"),
            Self::Forecast(count) => write!(f, "the forecast is for {count}"),
            Self::Replacement => write!(f, "it replaces one that failed"),
            Self::Recycling => write!(f, "it replaces one that reached max_requests or max_age"),
            Self::Cpu { cores } => write!(f, "{cores:.2} cores in use is over target_cpu_utilization"),
            Self::Spare(count) => write!(f, "min_idle_instances is {count}"),
            Self::Utilization { in_flight } => write!(f, "{in_flight} in flight is over target_throughput_utilization"),
            Self::Waiting { requests, longest } => write!(f, "{requests} waiting, for up to {}", show(longest)),
        }
    }
}

impl fmt::Display for RetireReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Idle(time) => write!(f, "not needed, and idle for {}", show(time)),
            Self::Sleep => write!(f, "put to sleep by command"),
            Self::Stop => write!(f, "the version is stopped"),
            Self::Scale => write!(f, "scaled in by command"),
            Self::Surplus => write!(f, "the rules or the profile call for fewer"),
            Self::Recycled => write!(f, "it reached max_requests or max_age"),
            Self::Evicted => write!(f, "it is unused, and memory_budget is short"),
            Self::Quota => write!(f, "the day's instance_hours are used up"),
            Self::Superseded => write!(f, "it has no traffic any more"),
            Self::MakingWay => write!(f, "it is exclusive, and makes way for its successor"),
            Self::Wedged => write!(f, "it answered nothing for a whole request_timeout"),
            Self::Failed => write!(f, "it failed"),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ExitedWhileStarting => write!(f, "it ended before it was ready"),
            Self::NoCapacity => write!(f, "the cluster has no capacity for it"),
            Self::NotReady(time) => write!(f, "it did not pass its readiness check within {}", show(time)),
            Self::Liveness => write!(f, "it failed its liveness check"),
            Self::OverMemory { used, limit } => {
                write!(f, "it uses {}, over its memory limit of {}", size::show(used), size::show(limit))
            }
            Self::Crashed => write!(f, "it ended unasked"),
            Self::NotListening(time) => write!(f, "it did not listen within start_timeout ({})", show(time)),
            Self::StartRequest(Some(status)) => {
                write!(f, "it answered the start request with {status}, not 2xx or 404")
            }
            Self::StartRequest(None) => write!(f, "it broke off the start request"),
        }
    }
}

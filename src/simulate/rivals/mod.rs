//! Other systems' policies, to compare ours with. They live only here.

mod hpa;
mod keep_alive;
mod knative;

use std::time::Duration;

pub use hpa::Hpa;
pub use keep_alive::KeepAlive;
pub use knative::Knative;

use crate::engine::{Decision, Policy, StartReason, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum PolicyName {
    /// Ours, with whatever rules and targets the service has
    Adaptive,
    /// Knative's pod autoscaler
    Knative,
    /// Kubernetes' autoscaler, on requests in flight and waiting
    Hpa,
    /// Kubernetes' autoscaler, with busy slots as CPU
    HpaCpu,
    /// Start one when none has room, and keep it ten minutes
    KeepAlive,
    /// App Engine's documented defaults
    AppEngine,
}

impl PolicyName {
    /// At its defaults. `None` for ours.
    pub fn rival(self) -> Option<Box<dyn Policy>> {
        let minutes = |minutes: u64| Duration::from_secs(60 * minutes);
        Some(match self {
            Self::Adaptive => return None,
            Self::Knative => Box::new(Knative::new(0.7, 60, Duration::ZERO)),
            Self::Hpa => Box::new(Hpa::new(0.8, minutes(5), true)),
            Self::HpaCpu => Box::new(Hpa::new(0.8, minutes(5), false)),
            Self::KeepAlive => Box::new(KeepAlive::new(1.0, minutes(10))),
            Self::AppEngine => Box::new(KeepAlive::new(0.6, minutes(15))),
        })
    }
}

/// Exactly this many, draining any beyond.
fn exactly(count: u32) -> Decision {
    Decision { want: count, reason: StartReason::Rule, keep: count, most: count }
}

/// The mean over time of a value that changes at events.
#[derive(Default)]
struct TimeMean {
    value: f64,
    since: Time,
    area: f64,
    began: Time,
}

impl TimeMean {
    fn set(&mut self, now: Time, value: u32) {
        self.area += self.value * now.seconds_since(std::mem::replace(&mut self.since, now));
        self.value = value.into();
    }

    /// Since the last call.
    fn take(&mut self) -> f64 {
        std::mem::take(&mut self.area)
            / self.since.seconds_since(std::mem::replace(&mut self.began, self.since)).max(1e-9)
    }
}

/// The highest of the counts seen within a window.
#[derive(Default)]
struct RecentPeak(std::collections::VecDeque<(Time, u32)>);

impl RecentPeak {
    fn add(&mut self, now: Time, count: u32, window: Duration) -> u32 {
        while self.0.pop_back_if(|(_, earlier)| *earlier <= count).is_some() {}
        while self.0.pop_front_if(|(time, _)| now - *time >= window).is_some() {}
        self.0.push_back((now, count));
        self.0.front().map_or(count, |(_, peak)| *peak)
    }
}

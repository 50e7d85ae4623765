//! The policies that can be chosen by name.

use std::time::Duration;

use super::hpa::{Hpa, HpaMetric};
use super::keep_alive::KeepAlive;
use super::knative::Knative;
use crate::engine::Policy;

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
    /// The policy with its default settings, or `None` for our own.
    pub fn rival(self) -> Option<Box<dyn Policy>> {
        Some(match self {
            Self::Adaptive => return None,
            Self::Knative => Box::new(Knative::new(0.7, 60, Duration::ZERO)),
            Self::Hpa => Box::new(Hpa::new(0.8, Duration::from_mins(5), HpaMetric::Requests)),
            Self::HpaCpu => Box::new(Hpa::new(0.8, Duration::from_mins(5), HpaMetric::BusySlots)),
            Self::KeepAlive => Box::new(KeepAlive::new(1.0, Duration::from_mins(10))),
            Self::AppEngine => Box::new(KeepAlive::new(0.6, Duration::from_mins(15))),
        })
    }
}

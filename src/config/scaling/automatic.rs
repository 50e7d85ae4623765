//! The `automatic_scaling` block.

use std::time::Duration;

use super::count::{above_limit, check_not_above, count};
use super::regime::Regime;
use super::rules::{self, CustomMetric, Direction, Rule};
use super::schedule::{self, Predictive, Profile};
use crate::config::duration::show;
use crate::config::error::{Problem, Result};
use crate::config::google;
use crate::config::section::{Field, Section};

/// These keys steer the adaptive policy, which rules replace.
const POLICY_KEYS: [&str; 9] = [
    "cpu_utilization",
    "late_request_price",
    "min_idle_instances",
    "max_idle_instances",
    "target_throughput_utilization",
    "target_cpu_utilization",
    "target_latency",
    "min_pending_latency",
    "max_pending_latency",
];
const OTHER_KEYS: &[&str] = &[
    "min_instances",
    "max_instances",
    "min_num_instances",
    "max_num_instances",
    "default_instances",
    "max_concurrent_requests",
    "idle_timeout",
    "rules",
    "metrics",
    "profiles",
    "timezone",
    "predictive",
];

pub(super) fn keys() -> Vec<&'static str> {
    [OTHER_KEYS, &POLICY_KEYS, google::INERT_AUTOMATIC_KEYS].concat()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Automatic {
    /// The regime that is in force while no profile is.
    pub regime: Regime,
    pub profiles: Vec<Profile>,
    pub metrics: Vec<CustomMetric>,
    pub predictive: Option<Predictive>,
    /// What it is worth to spare one request a wait, in instance-seconds.
    pub late_request_price: f64,
    pub min_idle_instances: u32,
    pub max_idle_instances: Option<u32>,
    pub target_throughput_utilization: Option<f64>,
    /// A share of one core, for each instance.
    pub target_cpu_utilization: Option<f64>,
    pub target_latency: Option<Duration>,
    pub min_pending_latency: Duration,
    pub max_pending_latency: Option<Duration>,
    /// With `None`, the policy decides when the last instance stops.
    pub idle_timeout: Option<Duration>,
    /// The warning for a target that can add nothing, as the service has one instance by default.
    pub(super) idle_target: Option<Problem>,
}

impl Automatic {
    pub fn regimes(&self) -> impl Iterator<Item = &Regime> {
        [&self.regime].into_iter().chain(self.profiles.iter().map(|profile| &profile.regime))
    }

    /// Whether scaling acts on instances' CPU or memory.
    pub fn needs_usage(&self) -> bool {
        self.target_cpu_utilization.is_some()
            || self.regimes().flat_map(|regime| &regime.rules).any(|rule| rule.metric.is_per_instance())
    }

    /// Whether a setting other than a maximum calls for a second instance.
    pub(super) fn asks_for_several(&self) -> bool {
        let adds_a_second = |rule: &Rule| rule.direction == Direction::Out && rule.target(1) > 1;
        let asks = |regime: &Regime| {
            regime.min_instances > 1 || regime.default_instances > 1 || regime.rules.iter().any(adds_a_second)
        };
        self.min_idle_instances > 1 || self.regimes().any(asks)
    }

    pub(super) fn read(keys: &Section<'_>, default_max: u32) -> Result<Self> {
        let optional_count = |key| Ok(keys.read(key, |field| field.unless_automatic(count))?.flatten());
        let latency = |key| Ok(keys.read(key, |field| field.unless_automatic(Field::duration))?.flatten());
        let min_idle_instances = optional_count("min_idle_instances")?.unwrap_or(0);
        let metrics = keys.read("metrics", rules::custom_metrics)?.unwrap_or_default();
        let unwritten = Regime {
            min_instances: 0,
            max_instances: default_max.max(min_idle_instances),
            default_instances: 0,
            rules: Vec::new(),
        };
        let regime = Regime::read(keys, &unwritten, &metrics)?;
        let zone = keys.read("timezone", Field::time_zone)?.unwrap_or(jiff::tz::TimeZone::UTC);
        let flexible_cpu = google::cpu_utilization(keys)?.and_then(|cpu| cpu.get("target_utilization"));
        let cpu = keys.get("target_cpu_utilization").or(flexible_cpu);
        let scaling = Self {
            profiles: keys
                .read("profiles", |field| field.list(|item| schedule::profile(item, &regime, &zone, &metrics)))?
                .unwrap_or_default(),
            predictive: keys.read("predictive", |field| schedule::predictive(field, &zone))?,
            late_request_price: keys
                .read("late_request_price", |field| field.number(0.0..=1_000_000.0))?
                .unwrap_or(100.0),
            min_idle_instances,
            // App Engine sends `automatic` as 0, so 0 means the same.
            max_idle_instances: optional_count("max_idle_instances")?.filter(|max| *max > 0),
            target_throughput_utilization: keys
                .read("target_throughput_utilization", |field| field.number(0.05..=1.0))?,
            target_cpu_utilization: cpu.map(|field| field.number(0.01..=64.0)).transpose()?,
            target_latency: keys.read("target_latency", Field::positive_duration)?,
            min_pending_latency: latency("min_pending_latency")?.unwrap_or(Duration::ZERO),
            max_pending_latency: latency("max_pending_latency")?,
            idle_timeout: keys
                .read("idle_timeout", |field| field.unless_automatic(Field::duration))?
                .unwrap_or(Some(Duration::from_secs(15 * 60))),
            idle_target: None,
            regime,
            metrics,
        };
        scaling.check_agreement(keys)?;
        Ok(scaling)
    }

    /// Refuses settings that contradict each other.
    fn check_agreement(&self, keys: &Section<'_>) -> Result<()> {
        let min_idle = keys.get("min_idle_instances");
        check_not_above(min_idle, self.min_idle_instances, "max_instances", self.regime.max_instances)?;
        if let Some(max_idle) = self.max_idle_instances {
            check_not_above(min_idle, self.min_idle_instances, "max_idle_instances", max_idle)?;
        }
        if let Some(field) = keys.get("min_pending_latency")
            && let Some(max) = self.max_pending_latency
            && self.min_pending_latency > max
        {
            return Err(above_limit(field, &show(self.min_pending_latency), "max_pending_latency", &show(max)));
        }
        let always_has_rules = self.regimes().all(|regime| !regime.rules.is_empty());
        if always_has_rules && let Some(field) = POLICY_KEYS.iter().find_map(|key| keys.get(key)) {
            return Err(field.problem("has no effect where rules set the count", "remove it, or write it as a rule"));
        }
        Ok(())
    }
}

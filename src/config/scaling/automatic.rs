//! The `automatic_scaling` block.

use std::time::Duration;

use super::rules::{self, CustomMetric, Direction, Rule};
use super::schedule::{self, Predictive, Profile};
use super::{Scaling, count};
use crate::config::duration::show;
use crate::config::error::{Problem, Result};
use crate::config::google;
use crate::config::section::{Field, Section};

/// These steer the adaptive policy, which rules replace.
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
    /// In force while no profile is.
    pub regime: Regime,
    pub profiles: Vec<Profile>,
    pub metrics: Vec<CustomMetric>,
    pub predictive: Option<Predictive>,
    /// In instance-seconds: what it is worth to spare one request a wait.
    pub late_request_price: f64,
    pub min_idle_instances: u32,
    pub max_idle_instances: Option<u32>,
    pub target_throughput_utilization: Option<f64>,
    /// A share of one core, for each instance.
    pub target_cpu_utilization: Option<f64>,
    pub target_latency: Option<Duration>,
    pub min_pending_latency: Duration,
    pub max_pending_latency: Option<Duration>,
    /// `None` leaves the last instance to the policy.
    pub idle_timeout: Option<Duration>,
    /// The warning for a target that can add nothing, as the service has one instance by default.
    pub(super) idle_target: Option<Problem>,
}

/// Bounds and rules: what a profile replaces.
#[derive(Clone, Debug, PartialEq)]
pub struct Regime {
    pub min_instances: u32,
    pub max_instances: u32,
    /// The least to run while a rule's metric cannot be read.
    pub default_instances: u32,
    pub rules: Vec<Rule>,
}

impl Regime {
    pub(super) fn read(keys: &Section<'_>, inherited: &Self, metrics: &[CustomMetric]) -> Result<Self> {
        // App Engine spells "no cap" as 0 or as the largest 32-bit number.
        let (min, max) =
            (keys.either("min_instances", "min_num_instances")?, keys.either("max_instances", "max_num_instances")?);
        let written_max = max.map(|field| field.number(0..=i32::MAX.unsigned_abs())).transpose()?;
        let written_max =
            written_max.map(|max| if max == 0 { Scaling::MOST_INSTANCES } else { max.min(Scaling::MOST_INSTANCES) });
        let min_instances =
            min.map(count).transpose()?.unwrap_or(inherited.min_instances.min(written_max.unwrap_or(u32::MAX)));
        let max_instances = written_max.unwrap_or(inherited.max_instances.max(min_instances));
        let default_instances =
            keys.read("default_instances", count)?.unwrap_or(inherited.default_instances.min(max_instances));
        let rules = keys
            .read("rules", |field| field.list(|item| rules::rule(item, metrics)))?
            .unwrap_or_else(|| inherited.rules.clone());
        for (key, value) in
            [(min.map_or("min_instances", |field| field.key), min_instances), ("default_instances", default_instances)]
        {
            ordered(keys, (key, value), ("max_instances", Some(max_instances)), |count| count.to_string())?;
        }
        if let Some(field) = keys.get("default_instances").filter(|_| rules.is_empty()) {
            return Err(field
                .problem("is for when a rule's metric cannot be read, and there are no rules", "use min_instances"));
        }
        Ok(Self { min_instances, max_instances, default_instances, rules })
    }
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
        let cpu = keys
            .get("target_cpu_utilization")
            .or(google::cpu_utilization(keys)?.and_then(|cpu| cpu.get("target_utilization")));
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

        let plain = |count: u32| count.to_string();
        let spares = ("min_idle_instances", min_idle_instances);
        ordered(keys, spares, ("max_instances", Some(scaling.regime.max_instances)), plain)?;
        ordered(keys, spares, ("max_idle_instances", scaling.max_idle_instances), plain)?;
        ordered(
            keys,
            ("min_pending_latency", scaling.min_pending_latency),
            ("max_pending_latency", scaling.max_pending_latency),
            show,
        )?;
        if let Some(field) = POLICY_KEYS
            .iter()
            .find_map(|key| keys.get(key))
            .filter(|_| scaling.regimes().all(|regime| !regime.rules.is_empty()))
        {
            return Err(field.problem("has no effect where rules set the count", "remove it, or write it as a rule"));
        }
        Ok(scaling)
    }
}

fn ordered<T: PartialOrd + Copy>(
    keys: &Section<'_>,
    (low_key, low): (&str, T),
    (high_key, high): (&str, Option<T>),
    show: impl Fn(T) -> String,
) -> Result<()> {
    match (keys.get(low_key), high) {
        (Some(field), Some(high)) if low > high => Err(field
            .problem(format!("({}) is above {high_key} ({})", show(low), show(high)), "lower one or raise the other")),
        _ => Ok(()),
    }
}

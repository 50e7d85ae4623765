//! The three scaling blocks.

use std::time::Duration;

use super::duration::show;
use super::error::Result;
use super::section::{Field, Section};

pub(super) const BLOCKS: [&str; 3] = ["automatic_scaling", "basic_scaling", "manual_scaling"];
/// Valid inside a block, and beside it for services that have none.
pub(super) const LOOSE_KEYS: [&str; 2] = ["max_concurrent_requests", "idle_timeout"];

pub(super) const STANDBY_KEYS: &[&str] = &["standby", "standby_page_out"];

const AUTOMATIC_KEYS: &[&str] = &[
    "min_instances",
    "max_instances",
    "min_idle_instances",
    "max_idle_instances",
    "max_concurrent_requests",
    "target_throughput_utilization",
    "target_cpu_utilization",
    "min_pending_latency",
    "max_pending_latency",
    "idle_timeout",
];
const BASIC_KEYS: &[&str] = &["max_instances", "idle_timeout", "max_concurrent_requests"];
const MANUAL_KEYS: &[&str] = &["instances", "max_concurrent_requests"];

#[derive(Clone, Debug, PartialEq)]
pub enum Scaling {
    Automatic(Automatic),
    Basic(Basic),
    Manual { instances: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ScalingKind {
    Automatic,
    Basic,
    Manual,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Automatic {
    pub min_instances: u32,
    pub max_instances: u32,
    pub min_idle_instances: u32,
    pub max_idle_instances: Option<u32>,
    pub target_throughput_utilization: f64,
    /// A share of one core, for each instance.
    pub target_cpu_utilization: Option<f64>,
    pub min_pending_latency: Duration,
    pub max_pending_latency: Option<Duration>,
    pub idle_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Basic {
    pub max_instances: u32,
    pub idle_timeout: Duration,
}

impl Default for Automatic {
    fn default() -> Self {
        Self {
            min_instances: 0,
            max_instances: 20,
            min_idle_instances: 0,
            max_idle_instances: None,
            target_throughput_utilization: 0.6,
            target_cpu_utilization: None,
            min_pending_latency: Duration::ZERO,
            max_pending_latency: None,
            idle_timeout: Duration::from_secs(15 * 60),
        }
    }
}

impl Scaling {
    /// The most instances that one version can have.
    pub const MOST_INSTANCES: u32 = 1000;

    pub fn kind(&self) -> ScalingKind {
        match self {
            Self::Automatic(_) => ScalingKind::Automatic,
            Self::Basic(_) => ScalingKind::Basic,
            Self::Manual { .. } => ScalingKind::Manual,
        }
    }

    pub fn max_instances(&self) -> u32 {
        match self {
            Self::Automatic(Automatic { max_instances, .. }) | Self::Basic(Basic { max_instances, .. }) => {
                *max_instances
            }
            Self::Manual { instances } => *instances,
        }
    }

    /// Whether instances have numbers that clients can address.
    pub fn is_numbered(&self) -> bool {
        !matches!(self, Self::Automatic(_))
    }
}

/// How many instances a service may have, and how much each takes.
pub(super) struct Capacity {
    pub scaling: Scaling,
    pub slots: u32,
    pub exclusive: bool,
    pub standby: u32,
    pub page_out: bool,
}

pub(super) fn read(service: &Section<'_>) -> Result<Capacity> {
    let mut blocks = BLOCKS.iter().filter_map(|block| service.get(block));
    let block = blocks.next();
    if let (Some(first), Some(second)) = (block, blocks.next()) {
        return Err(second.problem(format!("cannot stand beside {}", first.key), "keep one scaling block"));
    }
    let known = match block.map(|block| block.key) {
        Some("basic_scaling") => BASIC_KEYS,
        Some("manual_scaling") => MANUAL_KEYS,
        _ => AUTOMATIC_KEYS,
    };
    let mut keys = service.clone();
    keys.retain(|key| LOOSE_KEYS.contains(&key));
    if let Some(block) = block
        && let Some(inner) = service.subsection(block.key, known)?
    {
        if let Some(loose) = LOOSE_KEYS.iter().find_map(|key| keys.get(key).filter(|_| inner.get(key).is_some())) {
            return Err(loose.problem(format!("is also set under {}", block.key), "set it there alone"));
        }
        keys = inner.overlaid_with(keys);
    }

    // Nothing says that such an app is safe to run twice.
    let single = block.is_none() && service.get("runtime").is_none();
    let scaling = match block {
        Some(block) if block.key == "basic_scaling" => Scaling::Basic(basic(block, &keys)?),
        Some(block) if block.key == "manual_scaling" => manual(block, &keys)?,
        _ => Scaling::Automatic(automatic(&keys, if single { 1 } else { Automatic::default().max_instances })?),
    };
    let slots = keys.read("max_concurrent_requests", |field| field.number(1..=1000))?;
    let standby = service.read("standby", |field| standby(field, &scaling))?.unwrap_or(0);
    let page_out = service.read("standby_page_out", |field| match field.flag()? {
        true if standby == 0 => Err(field.problem("needs frozen instances", "add `standby: 1`")),
        flag => Ok(flag),
    })?;
    Ok(Capacity {
        standby,
        page_out: page_out.unwrap_or(false),
        scaling,
        slots: slots.unwrap_or(if single { 100 } else { 10 }),
        exclusive: service.read("exclusive", Field::flag)?.unwrap_or(single),
    })
}

fn count(field: Field<'_>) -> Result<u32> {
    field.number(0..=Scaling::MOST_INSTANCES)
}

fn standby(field: Field<'_>, scaling: &Scaling) -> Result<u32> {
    match (count(field)?, scaling.max_instances()) {
        (1.., _) if scaling.kind() == ScalingKind::Manual => {
            Err(field.problem("does not apply to manual_scaling", "remove it, or use basic_scaling"))
        }
        (standby, max) if standby > max => {
            Err(field.problem(format!("({standby}) is above max_instances ({max})"), "lower one or raise the other"))
        }
        (standby, _) => Ok(standby),
    }
}

fn required_count(block: Field<'_>, keys: &Section<'_>, key: &str) -> Result<u32> {
    let field =
        keys.get(key).ok_or_else(|| block.problem(format!("needs {key}"), format!("add `{key}: 1` under it")))?;
    field.number(1..=Scaling::MOST_INSTANCES)
}

fn basic(block: Field<'_>, keys: &Section<'_>) -> Result<Basic> {
    Ok(Basic {
        max_instances: required_count(block, keys, "max_instances")?,
        idle_timeout: keys.read("idle_timeout", Field::duration)?.unwrap_or(Duration::from_secs(5 * 60)),
    })
}

fn manual(block: Field<'_>, keys: &Section<'_>) -> Result<Scaling> {
    if let Some(field) = keys.get("idle_timeout") {
        return Err(field.problem("does not apply to manual_scaling", "remove it, or use basic_scaling"));
    }
    Ok(Scaling::Manual { instances: required_count(block, keys, "instances")? })
}

fn automatic(keys: &Section<'_>, default_max: u32) -> Result<Automatic> {
    let default = Automatic::default();
    let optional_count = |key| Ok(keys.read(key, |field| field.unless_automatic(count))?.flatten());
    let latency = |key| Ok(keys.read(key, |field| field.unless_automatic(Field::duration))?.flatten());
    let min_instances = keys.read("min_instances", count)?.unwrap_or(0);
    let min_idle_instances = optional_count("min_idle_instances")?.unwrap_or(0);
    let scaling = Automatic {
        min_instances,
        // App Engine spells "no cap" as 0 or as the largest 32-bit number.
        max_instances: match keys.read("max_instances", |field| field.number(0..=i32::MAX.unsigned_abs()))? {
            Some(0) => Scaling::MOST_INSTANCES,
            Some(max) => max.min(Scaling::MOST_INSTANCES),
            None => default_max.max(min_instances).max(min_idle_instances),
        },
        min_idle_instances,
        // App Engine sends `automatic` as 0, so 0 means the same.
        max_idle_instances: optional_count("max_idle_instances")?.filter(|max| *max > 0),
        target_throughput_utilization: keys
            .read("target_throughput_utilization", |field| field.number(0.05..=1.0))?
            .unwrap_or(default.target_throughput_utilization),
        target_cpu_utilization: keys.read("target_cpu_utilization", |field| field.number(0.05..=64.0))?,
        min_pending_latency: latency("min_pending_latency")?.unwrap_or(default.min_pending_latency),
        max_pending_latency: latency("max_pending_latency")?,
        idle_timeout: keys.read("idle_timeout", Field::duration)?.unwrap_or(default.idle_timeout),
    };

    let plain = |count: u32| count.to_string();
    let max = Some(scaling.max_instances);
    ordered(keys, ("min_instances", min_instances), ("max_instances", max), plain)?;
    ordered(keys, ("min_idle_instances", min_idle_instances), ("max_instances", max), plain)?;
    ordered(
        keys,
        ("min_idle_instances", min_idle_instances),
        ("max_idle_instances", scaling.max_idle_instances),
        plain,
    )?;
    let (min_wait, max_wait) = (scaling.min_pending_latency, scaling.max_pending_latency);
    ordered(keys, ("min_pending_latency", min_wait), ("max_pending_latency", max_wait), show)?;
    Ok(scaling)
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

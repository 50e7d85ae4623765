//! The three scaling blocks.

mod advice;
mod automatic;
mod rules;
mod schedule;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub(super) use advice::warnings;
pub use automatic::{Automatic, Regime};
pub use rules::{Comparison, CustomMetric, Direction, Metric, Reduction, Rule, Step};
pub use schedule::{Predictive, PredictiveMode, Profile, When};

use super::error::Result;
use super::section::{Field, Section};

pub(super) const BLOCKS: [&str; 3] = ["automatic_scaling", "basic_scaling", "manual_scaling"];
/// Valid inside a block, and beside it for services that have none.
pub(super) const LOOSE_KEYS: [&str; 2] = ["max_concurrent_requests", "idle_timeout"];

pub(super) const STANDBY_KEYS: &[&str] = &["standby", "standby_page_out"];

/// App Engine's.
const DEFAULT_MAX_INSTANCES: u32 = 20;

const BASIC_KEYS: &[&str] = &["max_instances", "idle_timeout", "max_concurrent_requests"];
const MANUAL_KEYS: &[&str] = &["instances", "max_concurrent_requests"];

#[derive(Clone, Debug, PartialEq)]
pub enum Scaling {
    Automatic(Arc<Automatic>),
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
pub struct Basic {
    pub max_instances: u32,
    pub idle_timeout: Duration,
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

    /// Under any profile.
    pub fn max_instances(&self) -> u32 {
        match self {
            Self::Automatic(automatic) => automatic.regimes().map(|regime| regime.max_instances).max().unwrap_or(0),
            Self::Basic(basic) => basic.max_instances,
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
    let automatic_keys = automatic::keys();
    let known = match block.map(|block| block.key) {
        Some("basic_scaling") => BASIC_KEYS,
        Some("manual_scaling") => MANUAL_KEYS,
        _ => &automatic_keys,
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

    // App Engine's apps are written to run side by side. Nothing says that any other app is safe to run twice.
    let has_runtime = service.get("runtime").is_some();
    let mut is_single_by_default = false;
    let scaling = match block {
        Some(block) if block.key == "basic_scaling" => Scaling::Basic(basic(block, &keys)?),
        Some(block) if block.key == "manual_scaling" => manual(block, &keys)?,
        _ => {
            let mut automatic = Automatic::read(&keys, DEFAULT_MAX_INSTANCES)?;
            let has_reserve_of_several = block.is_some() && service.read("standby", count)? > Some(1);
            if !has_runtime && !automatic.asks_for_several() && !has_reserve_of_several {
                let usual_max = automatic.regime.max_instances;
                automatic = Automatic::read(&keys, 1)?;
                // A maximum that was written is the same under either default.
                is_single_by_default = usual_max != automatic.regime.max_instances
                    && automatic.regimes().all(|regime| regime.max_instances == 1);
            }
            if is_single_by_default {
                automatic.idle_target = advice::idle_target(&keys);
            }
            Scaling::Automatic(automatic.into())
        }
    };
    let is_exclusive_by_default = !has_runtime && scaling.max_instances() == 1;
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
        slots: slots.unwrap_or(if is_single_by_default || super::google::is_flexible(service)? { 100 } else { 10 }),
        exclusive: service.read("exclusive", Field::flag)?.unwrap_or(is_exclusive_by_default),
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

//! The bounds and rules of automatic scaling, which a profile may replace.

use super::count::{MOST_INSTANCES, check_not_above, count};
use super::rules::{self, CustomMetric, Rule};
use crate::config::error::Result;
use crate::config::section::{Field, Section};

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
        let min_field = keys.either("min_instances", "min_num_instances")?;
        let max_field = keys.either("max_instances", "max_num_instances")?;
        let written_max = max_field.map(maximum).transpose()?;
        // An inherited bound gives way to one that is written.
        let min_instances = match min_field {
            Some(field) => count(field)?,
            None => inherited.min_instances.min(written_max.unwrap_or(u32::MAX)),
        };
        let max_instances = written_max.unwrap_or(inherited.max_instances.max(min_instances));
        let default_instances =
            keys.read("default_instances", count)?.unwrap_or(inherited.default_instances.min(max_instances));
        let rules = match keys.get("rules") {
            Some(field) => field.list(|item| rules::rule(item, metrics))?,
            None => inherited.rules.clone(),
        };
        check_not_above(min_field, min_instances, "max_instances", max_instances)?;
        check_not_above(keys.get("default_instances"), default_instances, "max_instances", max_instances)?;
        if rules.is_empty()
            && let Some(field) = keys.get("default_instances")
        {
            return Err(field
                .problem("is for when a rule's metric cannot be read, and there are no rules", "use min_instances"));
        }
        Ok(Self { min_instances, max_instances, default_instances, rules })
    }
}

/// App Engine spells "no limit" as 0 or as the largest 32-bit number.
fn maximum(field: Field<'_>) -> Result<u32> {
    match field.number(0..=i32::MAX.unsigned_abs())? {
        0 => Ok(MOST_INSTANCES),
        max => Ok(max.min(MOST_INSTANCES)),
    }
}

//! Counts of instances, and their order.

use crate::config::error::{Problem, Result};
use crate::config::section::Field;

/// The most instances that one version can have.
pub(super) const MOST_INSTANCES: u32 = 1000;

pub(super) fn count(field: Field<'_>) -> Result<u32> {
    field.number(0..=MOST_INSTANCES)
}

/// Checks a `count` against a limit, if the count was written in `field`.
pub(super) fn check_not_above(field: Option<Field<'_>>, count: u32, limit_key: &str, limit: u32) -> Result<()> {
    match field {
        Some(field) if count > limit => Err(above_limit(field, &count.to_string(), limit_key, &limit.to_string())),
        _ => Ok(()),
    }
}

pub(super) fn above_limit(field: Field<'_>, value: &str, limit_key: &str, limit: &str) -> Problem {
    field.problem(format!("({value}) is above {limit_key} ({limit})"), "lower one or raise the other")
}

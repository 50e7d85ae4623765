//! Whether the versions that gain traffic in a migration are worse than those that lose it.

mod alerts;
mod evidence;
mod rate_test;
mod sides;

pub(super) use alerts::TurnBackAlerts;
pub(super) use evidence::{CanaryEvidence, Regression, slice_length};
pub(super) use sides::Sides;

#[cfg(test)]
mod tests;

//! The evidence about one migration. It is pure: the caller passes in the counts and how far the move has gone.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::rate_test::{Incidence, Margin, Observation, RateTest};
use crate::telemetry::RequestCounts;

/// With these thresholds, the four tests together turn back at most 0.7% of the versions that are within the margins.
const PROOF_OF_ERRORS: f64 = 250.0;
const PROOF_OF_SLOWNESS: f64 = 1000.0;

const ERROR_MARGIN: Margin = Margin { ratio: 1.25, extra: 0.001 };
/// The margin for the share of requests that are slow.
const SLOW_MARGIN: Margin = Margin { ratio: 1.0, extra: 0.01 };
/// An old request is slow if it is over one of these quantiles of the old version's times.
const QUANTILES: [f64; 3] = [0.5, 0.9, 0.99];
/// A new request is slow only if it takes this many times as long, and also [`SLOWER_BY`] longer.
const SLOWER_TIMES: f64 = 1.5;
const SLOWER_BY: Duration = Duration::from_millis(5);

/// The old version's baseline is taken over this part of the move, or until it has [`BASELINE_TIMINGS`].
const BASELINE_PART: f64 = 0.25;
const BASELINE_TIMINGS: u64 = 100;

const SLICES_IN_A_MOVE: u32 = 200;
const SHORTEST_SLICE: Duration = Duration::from_millis(100);
const LONGEST_SLICE: Duration = Duration::from_secs(5);

/// What the two sides of a migration did in the same stretch of time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub old: RequestCounts,
    pub new: RequestCounts,
}

/// What a migration has shown so far. Its fields are a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CanaryEvidence {
    /// The requests that have not been compared yet, because one side has had none meanwhile.
    unpaired: Slice,
    compared: Slice,
    /// What the old side did while it had most of the load.
    baseline: RequestCounts,
    errors: RateTest,
    slowness: [RateTest; QUANTILES.len()],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Regression {
    Errors,
    Latency,
}

/// The time between two looks at a move of this length.
pub fn slice_length(move_length: Duration) -> Duration {
    (move_length / SLICES_IN_A_MOVE).clamp(SHORTEST_SLICE, LONGEST_SLICE)
}

impl Slice {
    fn merge(&mut self, other: &Self) {
        self.old.merge(&other.old);
        self.new.merge(&other.new);
    }
}

impl CanaryEvidence {
    /// `progress` is how far the move has gone, from 0 to 1.
    pub fn add(&mut self, latest: &Slice, progress: f64) {
        self.unpaired.merge(latest);
        if self.unpaired.old.requests == 0 || self.unpaired.new.requests == 0 {
            return;
        }
        let slice = std::mem::take(&mut self.unpaired);
        self.test_errors(&slice, progress);
        self.test_latency(&slice, progress);
        self.compared.merge(&slice);
        if progress < BASELINE_PART || self.baseline.timings.count() < BASELINE_TIMINGS {
            self.baseline.merge(&slice.old);
        }
    }

    pub fn regression(&self) -> Option<Regression> {
        if self.errors.evidence() >= PROOF_OF_ERRORS {
            Some(Regression::Errors)
        } else if self.slowness.iter().any(|test| test.evidence() >= PROOF_OF_SLOWNESS) {
            Some(Regression::Latency)
        } else {
            None
        }
    }

    /// Whether the slices so far speak against the new side at all.
    pub fn is_suspicious(&self) -> bool {
        self.errors.evidence() > 1.0 || self.slowness.iter().any(|test| test.evidence() > 1.0)
    }

    /// Everything that the two sides have done in the move.
    pub fn totals(&self) -> Slice {
        let mut totals = self.compared.clone();
        totals.merge(&self.unpaired);
        totals
    }

    fn test_errors(&mut self, slice: &Slice, progress: f64) {
        let errors = |counts: &RequestCounts| Incidence::new(counts.errors, counts.requests);
        let observation =
            Observation { old: errors(&slice.old), new: errors(&slice.new), baseline: errors(&self.baseline) };
        self.errors.add(&observation, ERROR_MARGIN, progress);
    }

    /// The limits come from earlier slices, since a test is valid only if they are chosen before its data are seen.
    fn test_latency(&mut self, slice: &Slice, progress: f64) {
        let slow =
            |counts: &RequestCounts, limit| Incidence::new(counts.timings.count_above(limit), counts.timings.count());
        for (test, quantile) in self.slowness.iter_mut().zip(QUANTILES) {
            let Some(old_limit) = self.baseline.timings.quantile(quantile) else { return };
            let new_limit = old_limit.mul_f64(SLOWER_TIMES).max(old_limit + SLOWER_BY);
            let observation = Observation {
                old: slow(&slice.old, old_limit),
                new: slow(&slice.new, new_limit),
                baseline: slow(&self.baseline, old_limit),
            };
            test.add(&observation, SLOW_MARGIN, progress);
        }
    }
}

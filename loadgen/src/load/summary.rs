//! What a run found. `--json` prints this.

use std::collections::BTreeMap;

use serde::Serialize;

use super::series::Window;
use crate::client::ErrorKind;
use crate::compare::Samples;
use crate::spread::Bar;
use crate::threshold::Figures;
use crate::{Gauges, Spread};

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub target: String,
    pub open_loop: bool,
    pub duration_s: f64,
    pub requests: u64,
    /// Requests with no answer, or a status of 400 or more.
    pub errors: u64,
    /// Requests a second.
    pub rate: f64,
    pub bytes: u64,
    pub statuses: BTreeMap<u16, u64>,
    pub errors_by_kind: BTreeMap<ErrorKind, u64>,
    pub latency_ms: Spread,
    /// Requests that waited for an instance to start.
    pub cold_ms: Spread,
    pub warm_ms: Spread,
    /// How late requests left, in an open loop.
    pub send_lag_ms: Spread,
    pub warnings: Vec<String>,
    pub histogram: Vec<Bar>,
    pub samples: Samples,
    pub timeline: Vec<Window>,
    pub proxy: Vec<Observation>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Observation {
    pub at_s: f64,
    #[serde(flatten)]
    pub gauges: Gauges,
}

impl Summary {
    pub fn figures(&self) -> Figures {
        Figures { latency: self.latency_ms, requests: self.requests, errors: self.errors, rate: self.rate }
    }

    pub(super) fn samples_of(batches: &[Window]) -> Samples {
        let latency = |pick: fn(&Spread) -> f64| {
            batches.iter().map(|batch| &batch.latency_ms).filter(|spread| spread.count > 0).map(pick).collect()
        };
        let samples = [
            ("rate", batches.iter().map(|batch| batch.rate).collect()),
            ("errors_per_s", batches.iter().map(|batch| batch.errors_per_s).collect()),
            ("mean_ms", latency(|spread| spread.mean)),
            ("p50_ms", latency(|spread| spread.p50)),
            ("p90_ms", latency(|spread| spread.p90)),
            ("p99_ms", latency(|spread| spread.p99)),
        ];
        samples.into_iter().map(|(name, values)| (name.into(), values)).collect()
    }
}

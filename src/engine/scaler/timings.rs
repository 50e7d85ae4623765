//! What the pool has measured of its app.

use std::time::Duration;

use crate::engine::Time;

#[derive(Debug, Default)]
pub(in crate::engine) struct Timings {
    /// Moving means, in seconds.
    pub startup: Option<f64>,
    pub service: Option<f64>,
    pub last_grant: Time,
}

impl Timings {
    pub fn started(&mut self, took: Duration) {
        blend(&mut self.startup, took, 0.3);
    }

    pub fn answered(&mut self, took: Duration) {
        blend(&mut self.service, took, 0.1);
    }
}

fn blend(mean: &mut Option<f64>, sample: Duration, weight: f64) {
    let sample = sample.as_secs_f64();
    *mean = Some(mean.map_or(sample, |mean| mean + (sample - mean) * weight));
}

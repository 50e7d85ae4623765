//! What the pool has measured of its app and its traffic.

use std::time::Duration;

use crate::engine::{Slot, Time};

const AVERAGED_ANSWERS: f64 = 500.0;

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::engine) struct Meters {
    /// Moving means, in seconds.
    pub startup: Option<f64>,
    pub service: Option<f64>,
    /// When a slot was last freed, or the first was taken.
    pub last_turnover: Time,
    /// Totals since the pool began.
    pub arrivals: u64,
    pub answers: u64,
    /// Answers of 500 and above.
    pub server_errors: u64,
    /// Refusals and timeouts.
    pub failures: u64,
    pub seconds_waited: f64,
    pub seconds_served: f64,
}

impl Meters {
    pub fn started(&mut self, took: Duration) {
        blend(&mut self.startup, took.as_secs_f64(), 0.3);
    }

    pub fn answered(&mut self, now: Time, slot: &Slot) {
        let served = now.seconds_since(slot.granted);
        self.answers += 1;
        self.seconds_waited += slot.granted.seconds_since(slot.arrived);
        self.seconds_served += served;
        // A plain mean at first, so that the first answer, often a slow one, is soon outweighed.
        blend(&mut self.service, served, 1.0 / (self.answers as f64).min(AVERAGED_ANSWERS));
    }
}

fn blend(mean: &mut Option<f64>, sample: f64, weight: f64) {
    *mean = Some(mean.map_or(sample, |mean| mean + (sample - mean) * weight));
}

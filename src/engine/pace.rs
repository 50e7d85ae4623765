//! How fast a queue that never empties is being served.

use std::time::Duration;

use super::time::Time;

/// A shorter time, or fewer grants, is too little to go by.
const LEAST_TIME: Duration = Duration::from_secs(1);
const LEAST_GRANTS: u32 = 20;
/// The pace varies, so only this share of it is counted on.
const MARGIN: f64 = 0.9;

#[derive(Debug, Default)]
pub(super) struct QueuePace {
    /// How many instances the pace is measured with. It is 0 before the first grant.
    instances: usize,
    counting_since: Time,
    grants: u32,
    per_second: Option<f64>,
}

impl QueuePace {
    pub fn note_grant(&mut self, now: Time, instances: usize) {
        if instances != self.instances {
            *self = Self { instances, counting_since: now, grants: 0, per_second: None };
            return;
        }
        self.grants += 1;
        let elapsed = now - self.counting_since;
        if elapsed >= LEAST_TIME && self.grants >= LEAST_GRANTS {
            self.per_second = Some(f64::from(self.grants) / elapsed.as_secs_f64());
            self.counting_since = now;
            self.grants = 0;
        }
    }

    /// Whether a request with this many `ahead` of it would wait for longer than `patience`.
    pub fn is_too_slow(&self, ahead: usize, patience: Duration) -> bool {
        self.per_second.is_some_and(|per_second| ahead as f64 > per_second * patience.as_secs_f64() * MARGIN)
    }
}

//! The mean over time of a value that changes at events.

use crate::engine::Time;

#[derive(Default)]
pub(super) struct TimeMean {
    value: f64,
    changed: Time,
    /// The integral of the value from `began` to `changed`.
    area: f64,
    began: Time,
}

impl TimeMean {
    pub fn set(&mut self, now: Time, value: u32) {
        self.area += self.value * now.seconds_since(self.changed);
        self.changed = now;
        self.value = value.into();
    }

    /// The mean since the last call.
    pub fn take(&mut self) -> f64 {
        let mean = self.area / self.changed.seconds_since(self.began).max(1e-9);
        self.area = 0.0;
        self.began = self.changed;
        mean
    }
}

//! Start an instance when the others are full enough, and keep it for a fixed time after it was last needed.
//!
//! Full, and ten minutes, is OpenWhisk's policy. At 0.6 of the slots, and fifteen minutes, it is App Engine's.

use std::time::Duration;

use crate::engine::{Alarm, Decision, Levels, Load, Policy, Time};

pub struct KeepAlive {
    utilization: f64,
    hold: Duration,
    levels: Levels,
}

impl KeepAlive {
    pub fn new(utilization: f64, hold: Duration) -> Self {
        Self { utilization, hold, levels: Levels::default() }
    }
}

impl Policy for KeepAlive {
    fn decide(&mut self, now: Time, load: &Load<'_>, alarm: &mut Alarm) -> Decision {
        let needed = (f64::from(load.in_pool()) / (f64::from(load.slots) * self.utilization) - 1e-9).ceil() as u32;
        let want = needed.max(u32::from(load.active > load.serving));
        Decision { want, keep: self.levels.keep(now, want, |_| self.hold, alarm), ..Decision::NONE }
    }
}

//! Start an instance when the others are full enough, and keep it for a fixed time after it was last needed.
//!
//! OpenWhisk waits until all slots are full, and keeps an instance ten minutes. App Engine waits for 0.6 of the slots,
//! and keeps it fifteen minutes.

use std::time::Duration;

use crate::engine::{Alarm, Decision, Demand, Levels, Policy, Time};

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
    fn decide(&mut self, now: Time, demand: &Demand<'_>, alarm: &mut Alarm) -> Decision {
        let needed = (f64::from(demand.requests()) / (f64::from(demand.slots) * self.utilization) - 1e-9).ceil() as u32;
        let is_starting = demand.active > demand.serving;
        let want = if is_starting { needed.max(1) } else { needed };
        Decision { want, keep: self.levels.keep(now, want, |_| self.hold, alarm), ..Decision::NONE }
    }
}

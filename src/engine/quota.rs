//! The daily allowance of instance time.

use std::time::Duration;

use super::{Engine, Instance, RetireReason, State, Time};

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Debug)]
pub(super) struct Quota {
    allowance: Duration,
    used: Duration,
    day_ends: Time,
    /// How many instances have been running since when.
    running: (u32, Time),
}

impl Quota {
    pub fn new(allowance: Duration, day_ends: Time) -> Self {
        Self { allowance, used: Duration::ZERO, day_ends, running: (0, Time::ZERO) }
    }

    /// When it is renewed, if it is used up.
    pub fn spent_until(&self) -> Option<Time> {
        (self.used >= self.allowance).then_some(self.day_ends)
    }

    fn charge(&mut self, now: Time) {
        let (count, mut since) = self.running;
        while now >= self.day_ends {
            (self.used, since, self.day_ends) = (Duration::ZERO, self.day_ends, self.day_ends + DAY);
        }
        self.used += (now - since) * count;
        self.running.1 = now;
    }
}

impl Engine {
    pub fn is_over_quota(&self) -> bool {
        self.quota.as_ref().is_some_and(|quota| quota.spent_until().is_some())
    }

    /// Before anything else happens at `now`.
    pub(super) fn charge_quota(&mut self, now: Time) {
        let Some(quota) = &mut self.quota else { return };
        quota.charge(now);
        if quota.spent_until().is_some() {
            self.retire_all(now, RetireReason::Quota);
        }
    }

    /// After everything has. Frozen instances are free.
    pub(super) fn meter_quota(&mut self, now: Time) {
        let Some(quota) = &mut self.quota else { return };
        let running = self.instances.iter().filter(|Instance { state, .. }| *state != State::Frozen).count() as u32;
        quota.running = (running, now);
        match (quota.spent_until(), (quota.allowance.saturating_sub(quota.used)).checked_div(running)) {
            (Some(renewal), _) => self.alarm.set(renewal),
            (None, Some(left)) => self.alarm.set(now + left + Duration::from_nanos(1)),
            (None, None) => {}
        }
    }
}

//! The daily allowance of instance time.

use std::time::Duration;

use super::time::{Alarm, Time};

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Debug)]
pub(super) struct Quota {
    allowance: Duration,
    used: Duration,
    day_ends: Time,
    /// How many instances have been running since `charged_until`.
    running: u32,
    charged_until: Time,
}

impl Quota {
    pub fn new(allowance: Duration, day_ends: Time) -> Self {
        Self { allowance, used: Duration::ZERO, day_ends, running: 0, charged_until: Time::ZERO }
    }

    pub fn is_spent(&self) -> bool {
        self.used >= self.allowance
    }

    pub fn renews(&self) -> Time {
        self.day_ends
    }

    /// Adds the instance time that has been used since the last charge.
    pub fn charge(&mut self, now: Time) {
        while now >= self.day_ends {
            self.used = Duration::ZERO;
            self.charged_until = self.day_ends;
            self.day_ends = self.day_ends + DAY;
        }
        self.used += (now - self.charged_until) * self.running;
        self.charged_until = now;
    }

    /// Sets how many instances the next charge is for, and sets the alarm for when the quota runs out or is renewed.
    pub fn set_running(&mut self, running: u32, alarm: &mut Alarm) {
        self.running = running;
        if self.is_spent() {
            alarm.set(self.day_ends);
        } else if running > 0 {
            let time_left = (self.allowance - self.used) / running;
            alarm.set(self.charged_until + time_left + Duration::from_nanos(1));
        }
    }
}

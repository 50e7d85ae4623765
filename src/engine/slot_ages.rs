//! How many of an instance's slots are held by long requests, such as event streams.
//!
//! Slots are counted by the period in which they were taken, so that no list of them is needed.

use super::time::Time;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SlotAges {
    period: u64,
    period_began: Time,
    last_taken: Time,
    of_this_period: u32,
    of_last_period: u32,
    older: u32,
}

impl SlotAges {
    /// How many slots have been held for at least a whole period.
    pub fn long(&self) -> u32 {
        self.older
    }

    /// Returns the period, which [`Self::release`] needs.
    pub fn take(&mut self, now: Time) -> u64 {
        self.last_taken = now;
        self.of_this_period += 1;
        self.period
    }

    pub fn release(&mut self, period: u64) {
        match self.period - period {
            0 => self.of_this_period -= 1,
            1 => self.of_last_period -= 1,
            _ => self.older -= 1,
        }
    }

    pub fn advance(&mut self, now: Time, period_seconds: f64) {
        if now.seconds_since(self.period_began) < period_seconds {
            return;
        }
        self.begin_period(now);
        if now.seconds_since(self.last_taken) >= period_seconds {
            self.begin_period(now);
        }
    }

    fn begin_period(&mut self, now: Time) {
        self.older += self.of_last_period;
        self.of_last_period = self.of_this_period;
        self.of_this_period = 0;
        self.period += 1;
        self.period_began = now;
    }
}

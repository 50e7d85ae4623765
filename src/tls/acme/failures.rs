//! One name's failed orders, and when the authority's limits allow the next.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Let's Encrypt's limit on failed validations of one name.
pub(super) const MOST_IN_AN_HOUR: usize = 5;
const HOUR: Duration = Duration::from_secs(3600);
/// The pause grows ten times longer with each further failure.
const FIRST_BACK_OFF: Duration = Duration::from_secs(60);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(6 * 3600);

/// This is a stored format, because the authority's count outlasts a restart.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct FailedOrders {
    /// The times of the latest few failures, oldest first.
    times: Vec<SystemTime>,
    /// When the wait that the authority asked for is over.
    refused_until: Option<SystemTime>,
}

impl FailedOrders {
    pub fn add(&mut self, now: SystemTime) {
        if self.times.len() >= MOST_IN_AN_HOUR {
            self.times.remove(0);
        }
        self.times.push(now);
    }

    pub fn refuse_until(&mut self, end: SystemTime) {
        self.refused_until = Some(end);
    }

    /// How long until an order could fail without making more than `most` failures in an hour.
    pub fn wait(&self, now: SystemTime, most: usize) -> Duration {
        let until = |time: SystemTime| time.duration_since(now).unwrap_or_default();
        let for_limit = match self.times.iter().rev().nth(most - 1) {
            // A clock that was set back must not lengthen the hour.
            Some(time) => until(*time + HOUR).min(HOUR),
            None => Duration::ZERO,
        };
        for_limit.max(self.refused_until.map_or(Duration::ZERO, until))
    }
}

/// The pause after a failure that follows `earlier` ones in a row.
pub(super) fn back_off(earlier: u32) -> Duration {
    FIRST_BACK_OFF.saturating_mul(10u32.saturating_pow(earlier)).min(LONGEST_BACK_OFF)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn failures_back_off_to_a_cap() {
        let seconds = [0, 1, 2, 3, 4, 99].map(|failures| back_off(failures).as_secs());
        assert_eq!(seconds, [60, 600, 6000, 21_600, 21_600, 21_600]);
    }

    #[test]
    fn a_refusal_holds_until_its_end() {
        let mut failures = FailedOrders::default();
        failures.refuse_until(SystemTime::UNIX_EPOCH + HOUR * 3);
        assert_eq!(failures.wait(SystemTime::UNIX_EPOCH + HOUR, MOST_IN_AN_HOUR), HOUR * 2);
        assert_eq!(failures.wait(SystemTime::UNIX_EPOCH + HOUR * 3, MOST_IN_AN_HOUR), Duration::ZERO);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_hour_holds_six_failures(gaps in prop::collection::vec(0..1500u64, 6..40)) {
            let mut failures = FailedOrders::default();
            let mut now = SystemTime::UNIX_EPOCH;
            let mut times = Vec::new();
            for gap in gaps {
                now += Duration::from_secs(gap);
                now += failures.wait(now, MOST_IN_AN_HOUR);
                failures.add(now);
                times.push(now);
            }
            prop_assert!(times.windows(6).all(|six| six[0] + HOUR <= six[5]));
        }
    }
}

//! How long to wait before starting again after a failure.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Failure, Time};

const FIRST_DELAY: Duration = Duration::from_millis(250);
/// Short, since it is also the longest that a mended app stays down.
const LONGEST_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default)]
struct Backoff {
    failures: u32,
    until: Time,
    /// An instance that was there before has answered since.
    is_outlived: bool,
}

/// One for each numbered number, so that one bad number does not hold up the others; otherwise one for the pool.
#[derive(Debug)]
pub(super) struct Backoffs {
    per_seat: bool,
    by_seat: BTreeMap<u32, Backoff>,
}

impl Backoffs {
    pub fn new(per_seat: bool) -> Self {
        Self { per_seat, by_seat: BTreeMap::new() }
    }

    fn key(&self, number: u32) -> u32 {
        if self.per_seat { number } else { 0 }
    }

    /// Records a failure and returns the wait. The first is retried at once.
    pub fn fail(&mut self, now: Time, number: u32, failure: Failure) -> Duration {
        let backoff = self.by_seat.entry(self.key(number)).or_default();
        // Requests that sat out a whole start_timeout should hear of it, not sit out another.
        let steps = if matches!(failure, Failure::NotListening(_) | Failure::NotReady(_) | Failure::NoCapacity) {
            2
        } else {
            1
        };
        backoff.failures = backoff.failures.saturating_add(steps);
        let delay = match backoff.failures.checked_sub(2) {
            Some(doublings) => FIRST_DELAY.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_DELAY),
            None => Duration::ZERO,
        };
        (backoff.until, backoff.is_outlived) = (now + delay, false);
        delay
    }

    pub fn until(&self, number: u32) -> Time {
        self.by_seat.get(&self.key(number)).map_or(Time::ZERO, |backoff| backoff.until)
    }

    pub fn any_unanswered(&self) -> bool {
        self.by_seat.values().any(|backoff| !backoff.is_outlived)
    }

    /// Only an instance's first answer shows that starts work again.
    pub fn note_answer(&mut self, number: u32, is_first: bool) {
        if is_first {
            self.forgive(number);
        } else if let Some(backoff) = self.by_seat.get_mut(&self.key(number)) {
            backoff.is_outlived = true;
        }
    }

    pub fn forgive(&mut self, number: u32) {
        self.by_seat.remove(&self.key(number));
    }

    pub fn forgive_all(&mut self) {
        self.by_seat.clear();
    }
}

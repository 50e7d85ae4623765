//! How long to wait before starting again after a failure.

use std::collections::BTreeMap;
use std::time::Duration;

use super::reasons::Failure;
use super::time::Time;

const FIRST_DELAY: Duration = Duration::from_millis(250);
/// This is short, since it is also the longest that a mended app stays down.
const LONGEST_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default)]
struct Backoff {
    failures: u32,
    until: Time,
}

/// Numbered instances each have a back-off, so that one that fails does not hold up the rest. Others share one.
#[derive(Debug)]
pub(super) struct Backoffs {
    is_numbered: bool,
    by_number: BTreeMap<u32, Backoff>,
}

impl Backoffs {
    pub fn new(is_numbered: bool) -> Self {
        Self { is_numbered, by_number: BTreeMap::new() }
    }

    /// Records a failure and returns the wait. The first failure is retried at once.
    pub fn fail(&mut self, now: Time, number: u32, failure: Failure) -> Duration {
        let backoff = self.by_number.entry(self.key(number)).or_default();
        // Requests that sat out a whole `start_timeout` should hear of it, not sit out another, so it counts twice.
        let was_slow = matches!(failure, Failure::NotListening(_) | Failure::NotReady(_) | Failure::NoCapacity);
        backoff.failures = backoff.failures.saturating_add(if was_slow { 2 } else { 1 });
        let delay = match backoff.failures.checked_sub(2) {
            Some(doublings) => FIRST_DELAY.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_DELAY),
            None => Duration::ZERO,
        };
        backoff.until = now + delay;
        delay
    }

    pub fn until(&self, number: u32) -> Time {
        self.by_number.get(&self.key(number)).map_or(Time::ZERO, |backoff| backoff.until)
    }

    pub fn forgive(&mut self, number: u32) {
        self.by_number.remove(&self.key(number));
    }

    pub fn forgive_all(&mut self) {
        self.by_number.clear();
    }

    fn key(&self, number: u32) -> u32 {
        if self.is_numbered { number } else { 0 }
    }
}

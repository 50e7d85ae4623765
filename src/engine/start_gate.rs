//! What earlier failures say about starting an instance now.

use std::time::Duration;

use super::backoff::Backoffs;
use super::instance::Instance;
use super::reasons::Failure;
use super::time::{Alarm, Time};

/// An instance that lasted this long was no part of a crash loop.
pub const STABLE_AFTER: Duration = Duration::from_secs(10);
/// How long no launch is tried after one that the proxy lacked the descriptors or processes for.
const RELAUNCH_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct StartGate {
    backoffs: Backoffs,
    paused_until: Time,
    is_failing: bool,
}

impl StartGate {
    pub fn new(is_numbered: bool) -> Self {
        Self { backoffs: Backoffs::new(is_numbered), paused_until: Time::ZERO, is_failing: false }
    }

    /// Whether an instance with this number may start. If not, the alarm is set for when it may.
    pub fn is_open(&self, now: Time, number: u32, alarm: &mut Alarm) -> bool {
        alarm.reached(now, self.backoff_ends(number).max(self.paused_until))
    }

    pub fn is_paused(&self, now: Time) -> bool {
        now < self.paused_until
    }

    pub fn backoff_ends(&self, number: u32) -> Time {
        self.backoffs.until(number)
    }

    /// Whether an instance has failed, and none has shown since that the app works.
    pub fn is_failing(&self) -> bool {
        self.is_failing
    }

    /// Returns how long the next start must wait.
    pub fn note_failure(&mut self, now: Time, instance: &Instance, failure: Failure) -> Duration {
        if instance.uptime(now).is_some_and(|uptime| uptime >= STABLE_AFTER) {
            self.backoffs.forgive(instance.number);
        }
        self.is_failing = true;
        self.backoffs.fail(now, instance.number, failure)
    }

    pub fn note_unlaunched(&mut self, now: Time) {
        self.paused_until = now + RELAUNCH_PAUSE;
    }

    /// Any answer shows that the app works, but only an instance's first shows that starting it does.
    pub fn note_answer(&mut self, instance: &Instance) {
        self.is_failing = false;
        if instance.answered == 1 {
            self.backoffs.forgive(instance.number);
        }
    }

    /// An instance that stayed up until it was no longer wanted shows that the app works, even if it got no request.
    pub fn note_clean_run(&mut self) {
        self.is_failing = false;
    }

    pub fn forgive_all(&mut self) {
        self.is_failing = false;
        self.backoffs.forgive_all();
    }
}

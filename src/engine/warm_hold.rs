//! Instances that are wanted ahead of their traffic: those warmed for a deploy, and those adopted.

use std::time::Duration;

use super::time::{Alarm, Time};

/// How long the instances are held once they have traffic, for the scaler to learn the load.
const HOLD: Duration = Duration::from_secs(10);

/// The default holds no instance.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct WarmHold {
    count: u32,
    /// `None` until the traffic comes.
    until: Option<Time>,
}

impl WarmHold {
    pub fn new(count: u32) -> Self {
        Self { count, until: None }
    }

    pub fn note_traffic(&mut self, now: Time) {
        if self.count > 0 {
            self.until.get_or_insert(now + HOLD);
        }
    }

    /// How many instances are still held.
    pub fn count(&self, now: Time, alarm: &mut Alarm) -> u32 {
        if self.until.is_some_and(|until| alarm.reached(now, until)) { 0 } else { self.count }
    }
}

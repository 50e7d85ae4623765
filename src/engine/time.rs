//! The engine's clock: a count from an arbitrary start, real or virtual.

use std::ops::{Add, Sub};
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time {
    nanos: u64,
}

impl Time {
    pub const ZERO: Self = Self { nanos: 0 };
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self { nanos: self.nanos.saturating_add(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)) }
    }
}

impl Sub for Time {
    type Output = Duration;

    /// Zero if `earlier` is in fact later.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos.saturating_sub(earlier.nanos))
    }
}

/// The earliest of the times that it was set to.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Alarm(Option<Time>);

impl Alarm {
    pub fn set(&mut self, at: Time) {
        self.0 = Some(self.0.map_or(at, |earliest| earliest.min(at)));
    }

    /// Whether `at` has come. If not, the alarm is set for it.
    pub fn reached(&mut self, now: Time, at: Time) -> bool {
        if now < at {
            self.set(at);
        }
        now >= at
    }

    pub fn earliest(self) -> Option<Time> {
        self.0
    }
}

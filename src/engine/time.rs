//! The engine's clock: a count from an arbitrary start, real or virtual.

use std::ops::{Add, Sub};
use std::time::Duration;

use jiff::Timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time {
    nanos: u64,
}

impl Time {
    pub const ZERO: Self = Self { nanos: 0 };

    /// The earlier of two times, where `None` is never.
    pub fn earliest(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        match (a, b) {
            (Some(a), Some(b)) => Some(a.min(b)),
            _ => a.or(b),
        }
    }

    /// This is cheaper than going through a `Duration`. It is zero if `earlier` is in fact later.
    pub fn seconds_since(self, earlier: Self) -> f64 {
        self.nanos.saturating_sub(earlier.nanos).cast_signed() as f64 * 1e-9
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self { nanos: self.nanos.saturating_add(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)) }
    }
}

impl Sub for Time {
    type Output = Duration;

    /// The difference is zero if `earlier` is in fact later.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos.saturating_sub(earlier.nanos))
    }
}

/// The earliest of the times that it was set to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Alarm(Option<Time>);

impl Alarm {
    pub fn set(&mut self, at: Time) {
        self.0 = Time::earliest(self.0, Some(at));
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

/// Ties the engine's clock to the calendar.
#[derive(Clone, Copy, Debug)]
pub struct WallClock {
    time: Time,
    wall: Timestamp,
}

impl WallClock {
    pub fn new(time: Time, wall: Timestamp) -> Self {
        Self { time, wall }
    }

    pub fn at(self, time: Time) -> Timestamp {
        if time >= self.time { self.wall + (time - self.time) } else { self.wall - (self.time - time) }
    }

    /// Midnight is taken in UTC, so that every day is as long as the next.
    pub(super) fn next_midnight(self) -> Time {
        self.time + Duration::from_secs((86_400 - self.wall.as_second().rem_euclid(86_400)).unsigned_abs())
    }
}

//! Kubernetes' horizontal pod autoscaler, with its default behaviour and one replica at the least.

use std::time::Duration;

use super::{RecentPeak, TimeMean, exactly};
use crate::engine::{Alarm, Decision, Load, Policy, Time};

const SYNC: Duration = Duration::from_secs(15);
const TOLERANCE: f64 = 0.1;

pub struct Hpa {
    target: f64,
    stabilization: Duration,
    counts_waiting: bool,
    metric: TimeMean,
    recommended: RecentPeak,
    next_sync: Time,
    count: u32,
}

impl Hpa {
    pub fn new(target: f64, stabilization: Duration, counts_waiting: bool) -> Self {
        Self {
            target,
            stabilization,
            counts_waiting,
            metric: TimeMean::default(),
            recommended: RecentPeak::default(),
            next_sync: Time::ZERO + SYNC,
            count: 1,
        }
    }
}

impl Policy for Hpa {
    fn decide(&mut self, now: Time, load: &Load<'_>, alarm: &mut Alarm) -> Decision {
        self.metric.set(now, if self.counts_waiting { load.in_pool() } else { load.in_flight });
        if now >= self.next_sync {
            self.next_sync = now + SYNC;
            // Pods that are not ready count as idle ones.
            let needed = self.metric.take() / (f64::from(load.slots) * self.target);
            let recommended = if (needed / f64::from(self.count) - 1.0).abs() <= TOLERANCE {
                self.count
            } else {
                (needed.ceil() as u32).max(1)
            };
            let floor = self.recommended.add(now, recommended, self.stabilization).min(self.count);
            self.count = recommended.clamp(floor, (self.count * 2).max(self.count + 4));
        }
        alarm.set(self.next_sync);
        exactly(self.count)
    }
}

//! Kubernetes' horizontal pod autoscaler, with its default behaviour and one replica at the least.

use std::time::Duration;

use super::recent_peak::RecentPeak;
use super::time_mean::TimeMean;
use crate::engine::{Alarm, Decision, Demand, Policy, Time};

const SYNC: Duration = Duration::from_secs(15);
const TOLERANCE: f64 = 0.1;

#[derive(Clone, Copy)]
pub enum HpaMetric {
    /// The requests that are in flight or waiting.
    Requests,
    /// The requests in flight, which stand for CPU.
    BusySlots,
}

pub struct Hpa {
    target: f64,
    stabilization: Duration,
    metric: HpaMetric,
    mean: TimeMean,
    recommended: RecentPeak,
    next_sync: Time,
    count: u32,
}

impl Hpa {
    pub fn new(target: f64, stabilization: Duration, metric: HpaMetric) -> Self {
        Self {
            target,
            stabilization,
            metric,
            mean: TimeMean::default(),
            recommended: RecentPeak::default(),
            next_sync: Time::ZERO + SYNC,
            count: 1,
        }
    }
}

impl Policy for Hpa {
    fn decide(&mut self, now: Time, demand: &Demand<'_>, alarm: &mut Alarm) -> Decision {
        let value = match self.metric {
            HpaMetric::Requests => demand.requests(),
            HpaMetric::BusySlots => demand.in_flight,
        };
        self.mean.set(now, value);
        if now >= self.next_sync {
            self.next_sync = now + SYNC;
            // Pods that are not ready count as idle ones.
            let needed = self.mean.take() / (f64::from(demand.slots) * self.target);
            let recommended = if (needed / f64::from(self.count) - 1.0).abs() <= TOLERANCE {
                self.count
            } else {
                (needed.ceil() as u32).max(1)
            };
            let floor = self.recommended.add(now, recommended, self.stabilization).min(self.count);
            let ceiling = (self.count * 2).max(self.count + 4);
            self.count = recommended.clamp(floor, ceiling);
        }
        alarm.set(self.next_sync);
        Decision::exactly(self.count)
    }
}

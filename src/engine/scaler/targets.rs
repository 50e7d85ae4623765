//! How many instances the targets that a user wrote call for right now.

use std::time::Duration;

use super::bottleneck::Bottleneck;
use super::demand::Demand;
use super::policy::ceil;
use crate::config::Automatic;
use crate::engine::{Alarm, StartReason, Time};

pub(super) struct TargetCount {
    pub count: u32,
    pub reason: StartReason,
}

impl TargetCount {
    /// The first instance is started and kept for requests, and never for a target.
    fn raise_to(&mut self, count: u32, reason: StartReason) {
        if count > self.count.max(1) {
            *self = Self { count, reason };
        }
    }
}

/// The count of the most demanding target, or 0 if none calls for more than one instance.
pub(super) fn needed(
    now: Time,
    settings: &Automatic,
    demand: &Demand<'_>,
    bottleneck: &Bottleneck,
    max: u32,
    alarm: &mut Alarm,
) -> TargetCount {
    let mut most = TargetCount { count: 0, reason: StartReason::FirstRequest };
    if let Some(target) = settings.target_throughput_utilization {
        // One request never calls for two instances.
        let requests_each = (f64::from(demand.slots) * target).max(1.0);
        let in_flight = demand.in_flight;
        most.raise_to(ceil(f64::from(in_flight) / requests_each), StartReason::Utilization { in_flight });
    }
    if let Some(target) = settings.target_cpu_utilization {
        let serving = demand.instances.iter().filter(|instance| instance.is_serving());
        let cores = serving.map(|instance| instance.cpu_of_traffic).sum();
        most.raise_to(ceil(cores / target), StartReason::Cpu { cores });
    }
    if let Some(target) = settings.target_latency
        && let Some(latency) = bottleneck.latency()
        && latency.mean > target
    {
        // The count at most doubles at a time, so that a limit that instances share shows before many are started.
        let count = ceil(f64::from(latency.serving) * latency.mean.div_duration_f64(target).min(2.0));
        // Latency falls with more instances only while requests share them.
        most.raise_to(count.min(demand.requests()), StartReason::Latency(latency.mean));
    }
    if let Some(limit) = settings.max_pending_latency
        && let Some(oldest) = demand.queues.oldest(None)
    {
        let overdue = overdue(now, limit, demand, max, alarm);
        if overdue > 0 {
            let reason = StartReason::Waiting { requests: demand.waiting as usize, longest: now - oldest.arrived };
            most.raise_to(demand.serving + overdue.div_ceil(demand.slots), reason);
        }
    }
    most
}

/// How many pending requests have waited for `limit`. It counts no more than new instances could take.
fn overdue(now: Time, limit: Duration, demand: &Demand<'_>, max: u32, alarm: &mut Alarm) -> u32 {
    let possible_slots = max.saturating_sub(demand.serving) * demand.slots;
    let arrivals = demand.queues.pending_arrivals().take(possible_slots as usize);
    arrivals.take_while(|arrived| alarm.reached(now, *arrived + limit)).count() as u32
}

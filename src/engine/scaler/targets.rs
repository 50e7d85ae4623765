//! How many instances the targets that a user wrote call for right now.

use std::time::Duration;

use super::bottleneck::Bottleneck;
use super::{Load, ceil};
use crate::config::Automatic;
use crate::engine::{Alarm, StartReason, Time};

/// At least one while there is a request.
pub(super) fn needed(
    now: Time,
    settings: &Automatic,
    load: &Load<'_>,
    bottleneck: &Bottleneck,
    max: u32,
    alarm: &mut Alarm,
) -> (u32, StartReason) {
    let mut most = (u32::from(load.is_busy()), StartReason::FirstRequest);
    let mut consider = |count, reason| {
        if count > most.0.max(1) {
            most = (count, reason);
        }
    };
    if let Some(target) = settings.target_throughput_utilization {
        // One request never calls for two instances.
        let share = (f64::from(load.slots) * target).max(1.0);
        consider(ceil(f64::from(load.in_flight) / share), StartReason::Utilization { in_flight: load.in_flight });
    }
    if let Some(target) = settings.target_cpu_utilization {
        let cores = load
            .instances
            .iter()
            .filter(|instance| instance.is_serving())
            .map(|instance| instance.cpu_of_traffic)
            .sum();
        consider(ceil(cores / target), StartReason::Cpu { cores });
    }
    if let Some((count, latency)) = settings.target_latency.and_then(|target| bottleneck.for_latency(target, load)) {
        consider(count, StartReason::Latency(latency));
    }
    if let Some((limit, oldest)) = settings.max_pending_latency.zip(load.queues.head(None)) {
        let overdue = waited(now, limit, load, max, alarm);
        if overdue > 0 {
            consider(
                load.serving + overdue.div_ceil(load.slots),
                StartReason::Waiting { requests: load.waiting as usize, longest: now - oldest.arrived },
            );
        }
    }
    most
}

/// How many pending requests have waited `time`, counting no further than could matter.
fn waited(now: Time, time: Duration, load: &Load<'_>, max: u32, alarm: &mut Alarm) -> u32 {
    let arrivals = load.queues.pending_arrivals().take((max.saturating_sub(load.serving) * load.slots) as usize);
    arrivals.take_while(|arrived| alarm.reached(now, *arrived + time)).count() as u32
}

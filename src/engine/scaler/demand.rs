//! How many instances the requests in the pool call for right now.

use std::time::Duration;

use super::Load;
use crate::config::Automatic;
use crate::engine::time::Alarm;
use crate::engine::{StartReason, Time};

/// The shortest time in which a backlog is expected to clear, however fast the app starts.
const SHORTEST_HORIZON: f64 = 0.02;
const SHORTEST_REVIEW: Duration = Duration::from_millis(5);

pub(super) fn instances_needed(
    now: Time,
    settings: &Automatic,
    load: &Load<'_>,
    alarm: &mut Alarm,
) -> (u32, StartReason) {
    // One request never calls for two instances.
    let share = (f64::from(load.slots) * settings.target_throughput_utilization).max(1.0);
    let running = ceil(f64::from(load.in_flight) / share);
    let queued = match load.queues.head(None) {
        None => None,
        Some(_) if load.serving >= settings.max_instances => Some((load.serving, Duration::ZERO)),
        Some(oldest) => Some((for_backlog(now, settings, load, alarm), now - oldest.arrived)),
    };
    let by_requests = match queued {
        Some((0 | 1, _)) if load.serving == 0 => (1, StartReason::FirstRequest),
        Some((needed, longest)) if needed >= running => {
            (needed, StartReason::Waiting { requests: load.queues.len(None), longest })
        }
        _ => (running, StartReason::Utilization { in_flight: load.in_flight }),
    };
    match settings.target_cpu_utilization.map(|target| ceil(load.cpu / target)) {
        Some(by_cpu) if by_cpu > by_requests.0.max(1) => (by_cpu, StartReason::Cpu { cores: load.cpu }),
        _ => by_requests,
    }
}

/// A backlog is not a rate: one instance clears a thousand quick requests before a second could boot.
fn for_backlog(now: Time, settings: &Automatic, load: &Load<'_>, alarm: &mut Alarm) -> u32 {
    let waiting = waited(now, settings.min_pending_latency, settings, load, alarm);
    if waiting == 0 {
        return 0;
    }
    let (horizon, for_overdue) = match settings.max_pending_latency {
        Some(limit) => (Some(limit.as_secs_f64()), waited(now, limit, settings, load, alarm).div_ceil(load.slots)),
        None => (load.timings.startup, 1),
    };

    let mut service = load.timings.service;
    if load.serving > 0 {
        // Every slot has been busy since the last grant, so requests take at least that long.
        let stalled = now - load.timings.last_grant;
        service = Some(service.unwrap_or(0.0).max(stalled.as_secs_f64()));
        alarm.set(now + (stalled / 2).max(SHORTEST_REVIEW));
    }
    let to_clear_in_time = horizon.zip(service).map_or(0, |(horizon, service)| {
        let turns = (horizon.max(SHORTEST_HORIZON) / service).max(1.0);
        ceil(f64::from(load.in_flight + waiting) / (f64::from(load.slots) * turns))
    });
    to_clear_in_time.max(load.serving + for_overdue)
}

/// How many pending requests have waited `time`, counting no further than could matter.
fn waited(now: Time, time: Duration, settings: &Automatic, load: &Load<'_>, alarm: &mut Alarm) -> u32 {
    if time.is_zero() {
        return load.queues.len(None) as u32;
    }
    let arrivals = load.queues.pending_arrivals().take((settings.max_instances * load.slots) as usize);
    arrivals.take_while(|arrived| alarm.reached(now, *arrived + time)).count() as u32
}

/// Forgives rounding error: six requests at 0.6 of ten slots need one instance.
fn ceil(instances: f64) -> u32 {
    (instances + (1.0 - 1e-9)) as u32
}

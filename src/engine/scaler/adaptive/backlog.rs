//! The counts that requests already waiting call for.

use super::{BATCH, Terms};
use crate::config::Automatic;
use crate::engine::scaler::{Load, ceil};
use crate::engine::{Alarm, Time};

/// What a start costs beyond its start-up time, in instance-seconds: it lingers before it is retired.
const LINGER: f64 = 2.0;

/// Enough to finish all that is in the pool within a start-up time. One instance clears a thousand
/// quick requests before a second could boot; eight slow ones need eight.
pub(super) fn to_clear(now: Time, settings: &Automatic, load: &Load<'_>, alarm: &mut Alarm) -> u32 {
    let mut service = load.meters.service;
    if let Some(oldest) = load.queues.head(None).filter(|_| load.serving > 0) {
        // No request has ended in this time, so requests take at least that long.
        let stalled = now - load.meters.last_turnover.max(oldest.arrived);
        service = Some(service.unwrap_or(0.0).max(stalled.as_secs_f64()));
        alarm.set(now + (stalled / 2).max(BATCH));
    }
    let after_start = load.meters.startup.map(|startup| startup + super::LATE.as_secs_f64());
    let horizon = settings.max_pending_latency.map(|limit| limit.as_secs_f64()).or(after_start);
    horizon.zip(service).map_or(0, |(horizon, service)| {
        ceil(f64::from(load.in_pool()) / (f64::from(load.slots) * (horizon / service).max(1.0)))
    })
}

/// While a backlog stands, every arrival at this `rate` is late. More instances clear it sooner, and each costs a start.
pub(super) fn to_catch_up(load: &Load<'_>, terms: &Terms, rate: f64) -> u32 {
    let Terms { price, startup, service, .. } = *terms;
    let (slots, offered) = (f64::from(terms.slots), rate * service);
    // Seconds of work that will be waiting when an instance started now is ready.
    let work =
        f64::from(load.waiting) * service + (offered - f64::from(load.serving + load.active) / 2.0 * slots) * startup;
    if work <= 0.0 || rate == 0.0 {
        return 0;
    }
    // Half of the count that balances the two, since the rate may not last.
    let worthwhile = (price * rate * work / (slots * (startup + LINGER))).sqrt() / 2.0;
    ceil(offered / slots + worthwhile.min(work / service / slots))
}

/// A thaw is instant and free, so nothing waits while there is an instance to thaw.
pub(super) fn by_thawing(load: &Load<'_>) -> u32 {
    match load.instances.iter().filter(|instance| instance.is_reserve()).count() as u32 {
        0 => 0,
        frozen => load.in_pool().div_ceil(load.slots).min(load.active + frozen),
    }
}

//! The counts that requests already waiting call for.

use std::time::Duration;

use super::tradeoff::{LATE, Tradeoff};
use crate::config::Automatic;
use crate::engine::scaler::demand::Demand;
use crate::engine::scaler::policy::ceil;
use crate::engine::{Alarm, Instance, Time};

/// What a start costs beyond its start-up time, in instance-seconds: the instance lingers before it is retired.
const LINGER: f64 = 2.0;
/// A queue that does not move is looked at again no sooner than this.
const SHORTEST_RECHECK: Duration = Duration::from_millis(10);

/// Enough instances to finish every request within a start-up time. One instance clears a thousand
/// quick requests before a second could boot; eight slow ones need eight.
pub(super) fn to_clear(now: Time, settings: &Automatic, demand: &Demand<'_>, alarm: &mut Alarm) -> u32 {
    let mut service_time = demand.meters.service_time;
    if demand.serving > 0
        && let Some(oldest) = demand.queues.oldest(None)
    {
        // No request has ended in this time, so requests take at least that long.
        let stalled = now - demand.meters.last_turnover.max(oldest.arrived);
        service_time = Some(service_time.unwrap_or(0.0).max(stalled.as_secs_f64()));
        alarm.set(now + (stalled / 2).max(SHORTEST_RECHECK));
    }
    let Some(service_time) = service_time else { return 0 };
    let horizon = match (settings.max_pending_latency, demand.meters.startup) {
        (Some(limit), _) => limit.as_secs_f64(),
        (None, Some(startup)) => startup + LATE.as_secs_f64(),
        (None, None) => return 0,
    };
    let requests_a_slot = (horizon / service_time).max(1.0);
    let ordinary = f64::from(demand.requests() - demand.long_in_flight);
    ceil((ordinary / requests_a_slot + f64::from(demand.held_slots())) / f64::from(demand.slots))
}

/// While a backlog stands, every arrival at this `rate` is late. More instances clear it sooner, and each costs a start.
pub(super) fn to_catch_up(demand: &Demand<'_>, tradeoff: &Tradeoff, rate: f64) -> u32 {
    let Tradeoff { price, startup, service_time, .. } = *tradeoff;
    let slots = f64::from(tradeoff.slots);
    let offered = rate * service_time;
    // An instance that is starting counts as half.
    let capacity = f64::from(demand.serving + demand.active) / 2.0 * slots;
    // This many seconds of work will be waiting when an instance started now is ready.
    let work = f64::from(demand.waiting) * service_time + (offered - capacity) * startup;
    if work <= 0.0 || rate == 0.0 {
        return 0;
    }
    // The count that balances lateness against starts is halved, since the rate may not last.
    let worthwhile = (price * rate * work / (slots * (startup + LINGER))).sqrt() / 2.0;
    ceil(offered / slots + worthwhile.min(work / service_time / slots))
}

/// A thaw is instant and free, so nothing waits while there is an instance to thaw.
pub(super) fn by_thawing(demand: &Demand<'_>) -> u32 {
    match demand.instances.count(Instance::is_reserve) {
        0 => 0,
        in_reserve => {
            (demand.requests() + demand.passive_in_flight).div_ceil(demand.slots).min(demand.active + in_reserve)
        }
    }
}

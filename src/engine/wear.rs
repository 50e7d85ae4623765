//! Which instances have reached `max_requests` or `max_age`, and are to be recycled.

use super::instance::{Instance, Purpose};
use super::instances::Instances;
use super::time::{Alarm, Time};
use crate::config::{Health, Service};

/// Limits are lowered by up to this share, so that instances that started together do not go together.
const JITTER: f64 = 0.2;

pub(super) fn is_worn(now: Time, instance: &Instance, health: &Health) -> bool {
    let has_served_enough =
        health.max_requests.is_some_and(|most| instance.answered as f64 >= most as f64 * share_of_limits(instance));
    has_served_enough || expiry(instance, health).is_some_and(|expiry| now >= expiry)
}

/// The index of the oldest worn instance. Instances are recycled one at a time, so there is none while another is.
pub(super) fn next_to_recycle(now: Time, instances: &Instances, service: &Service, alarm: &mut Alarm) -> Option<usize> {
    let health = &service.health;
    if health.max_requests.is_none() && health.max_age.is_none() {
        return None;
    }
    for instance in instances.iter().filter(|instance| is_settled(instance)) {
        if let Some(expiry) = expiry(instance, health)
            && expiry > now
        {
            alarm.set(expiry);
        }
    }
    let is_changing =
        |instance: &Instance| instance.purpose == Purpose::Successor || (service.exclusive && !is_settled(instance));
    if instances.iter().any(is_changing) {
        return None;
    }
    let worn = instances.indexed(|instance| is_settled(instance) && is_worn(now, instance, health));
    let (oldest, _) = worn.min_by_key(|(_, instance)| instance.id)?;
    Some(oldest)
}

fn is_settled(instance: &Instance) -> bool {
    instance.is_serving() || instance.state.is_dormant()
}

/// When the instance reaches `max_age`.
fn expiry(instance: &Instance, health: &Health) -> Option<Time> {
    Some(instance.launched + health.max_age?.mul_f64(share_of_limits(instance)))
}

/// Multiples of the golden ratio fall far apart for ids that are close.
fn share_of_limits(instance: &Instance) -> f64 {
    1.0 - JITTER * (f64::from(instance.id.0 - 1) * 0.618_034).fract()
}

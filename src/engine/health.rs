//! Instances that run but should not serve: failing a check, over their memory, or worn out.

use std::time::Duration;

use super::instance::Purpose;
use super::{CheckKind, CheckResult, Engine, Failure, Instance, Order, RetireReason, StartReason, State, Time, Usage};

/// Limits are lowered by up to this share, so that instances that started together do not go together.
const JITTER: f64 = 0.2;

/// Consecutive results of one check.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Streak {
    passes: u32,
    failures: u32,
}

impl Engine {
    pub(super) fn checked(&mut self, now: Time, index: usize, kind: CheckKind, result: CheckResult) {
        let instance = &mut self.instances[index];
        let (Some(check), State::Serving | State::Unready) = (kind.of(&self.service.health), instance.state) else {
            return;
        };
        // The probe may only have queued behind requests.
        let is_busy = instance.in_flight >= self.service.slots
            || (instance.answered > 0 && now - instance.last_answer < check.timeout);
        let streak = &mut instance.streaks[kind as usize];
        match result {
            CheckResult::TimedOut if is_busy => return,
            CheckResult::Passed => {
                streak.passes = streak.passes.saturating_add(1);
                if streak.passes >= check.success_threshold
                    || instance.state == State::Serving && kind == CheckKind::Readiness
                {
                    streak.failures = 0;
                }
            }
            CheckResult::Failed | CheckResult::TimedOut => {
                *streak = Streak { passes: 0, failures: streak.failures.saturating_add(1) }
            }
        }
        match (kind, instance.state, streak.failures >= check.failure_threshold) {
            (CheckKind::Liveness, _, true) => self.replace_failed(now, index, Failure::Liveness),
            (CheckKind::Readiness, State::Serving, true) => self.enter(index, State::Unready, Order::Withdraw),
            (CheckKind::Readiness, State::Unready, false) => self.enter(index, State::Serving, Order::Serve),
            _ => {}
        }
    }

    pub(super) fn measured(&mut self, now: Time, index: usize, usage: Usage) {
        let instance = &mut self.instances[index];
        instance.usage = Some(usage);
        // The CPU of booting, or of background work, says nothing about traffic.
        let is_of_traffic = instance.ready.is_some_and(|ready| now - ready >= usage.over)
            && (instance.in_flight > 0 || now - instance.last_active < usage.over);
        instance.cpu_of_traffic = if is_of_traffic { usage.cpu } else { 0.0 };
        instance.is_sized = instance.ready.is_some();
        self.memory.observe(usage.memory, instance.is_sized);
        if let Some(limit) =
            self.service.containment.memory.filter(|limit| usage.memory > *limit && !instance.state.is_leaving())
        {
            self.replace_failed(now, index, Failure::OverMemory { used: usage.memory, limit });
        }
    }

    fn replace_failed(&mut self, now: Time, index: usize, failure: Failure) {
        let Instance { number, purpose, .. } = self.instances[index];
        self.fail(now, index, failure);
        self.instances[index].replace_on_exit = purpose == Purpose::Regular && self.service.exclusive;
        if purpose == Purpose::Regular && self.is_vacant(number) {
            self.try_launch(now, number, StartReason::Replacement);
        }
    }

    /// When it reaches `max_age`.
    fn expiry(&self, instance: &Instance) -> Option<Time> {
        self.service.health.max_age.map(|age| instance.launched + Duration::mul_f64(age, share_of_limits(instance)))
    }

    pub(super) fn is_worn(&self, now: Time, instance: &Instance) -> bool {
        self.service
            .health
            .max_requests
            .is_some_and(|most| instance.answered as f64 >= most as f64 * share_of_limits(instance))
            || self.expiry(instance).is_some_and(|expiry| now >= expiry)
    }

    /// One at a time, and the successor is ready before the old one leaves.
    pub(super) fn recycle(&mut self, now: Time) {
        let health = &self.service.health;
        if health.max_requests.is_none() && health.max_age.is_none() {
            return;
        }
        let settled = |instance: &Instance| matches!(instance.state, State::Serving | State::Frozen);
        let expiries =
            self.instances.iter().filter(|instance| settled(instance)).filter_map(|instance| self.expiry(instance));
        if let Some(next) = expiries.filter(|expiry| *expiry > now).min() {
            self.alarm.set(next);
        }
        let is_busy_replacing = |instance: &Instance| {
            instance.purpose == Purpose::Successor
                || (self.service.exclusive && instance.state != State::Frozen && !instance.is_serving())
        };
        if self.instances.iter().any(is_busy_replacing) {
            return;
        }
        let worn =
            self.instances.iter().enumerate().filter(|(_, instance)| settled(instance) && self.is_worn(now, instance));
        let Some((index, &Instance { number, state, .. })) = worn.min_by_key(|(_, instance)| instance.id) else {
            return;
        };
        if self.service.exclusive || state == State::Frozen {
            self.retire(now, index, RetireReason::Recycled);
        } else {
            self.try_launch(now, number, StartReason::Recycling);
        }
    }
}

/// Multiples of the golden ratio fall far apart for ids that are close.
fn share_of_limits(instance: &Instance) -> f64 {
    1.0 - JITTER * (f64::from(instance.id.0 - 1) * 0.618_034).fract()
}

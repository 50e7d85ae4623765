//! The reserve of frozen instances.

use std::time::Duration;

use super::instance::Purpose;
use super::{Engine, Instance, Order, RetireReason, StartReason, State, Time, VersionRole};

/// A boot would compete for CPU with the request that has just thawed an instance.
const REFILL_DELAY: Duration = Duration::from_millis(250);

impl Engine {
    /// Freezes an instance that is not needed if the reserve has room, and otherwise retires it.
    pub(super) fn set_aside(&mut self, now: Time, index: usize, reason: RetireReason) {
        let instance = &self.instances[index];

        if instance.is_idle()
            && self.role == VersionRole::Traffic
            && self.count(Instance::is_reserve) < self.service.standby
            && !self.is_worn(now, instance)
        {
            self.freeze(index);
        } else {
            self.retire(now, index, reason);
        }
    }

    pub(super) fn freeze(&mut self, index: usize) {
        self.instances[index].purpose = Purpose::Reserve;
        self.enter(index, State::Frozen, Order::Freeze);
    }

    /// Puts a frozen instance to work, or failing that one that was starting for the reserve.
    pub(super) fn draw_on_reserve(&mut self, now: Time, number: Option<u32>) -> bool {
        let reserve =
            self.instances.iter().enumerate().filter(|(_, instance)| instance.is_reserve() && instance.matches(number));
        let Some((index, _)) = reserve.min_by_key(|(_, instance)| instance.state != State::Frozen) else {
            return false;
        };
        let instance = &mut self.instances[index];
        instance.purpose = Purpose::Regular;
        if instance.state == State::Frozen {
            instance.last_active = now;
            self.enter(index, State::Serving, Order::Thaw);
            self.end_waking();
            self.thawed = true;
        }
        self.refill_after = Some(now + REFILL_DELAY);
        true
    }

    pub(super) fn refill_reserve(&mut self, now: Time) {
        let missing = self.service.standby.saturating_sub(self.count(Instance::is_reserve));
        if missing == 0 || !self.refill_after.is_some_and(|time| self.alarm.reached(now, time)) {
            return;
        }
        let vacant: Vec<_> =
            (0..self.max_instances()).filter(|number| self.is_vacant(*number)).take(missing as usize).collect();
        for number in vacant {
            self.try_launch(now, number, StartReason::Standby(self.service.standby));
        }
    }
}

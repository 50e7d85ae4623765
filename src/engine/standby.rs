//! The reserve of frozen instances.

use std::time::Duration;

use super::instance::Role;
use super::{Duty, Engine, Instance, Order, RetireReason, StartReason, State, Time};

/// A boot would compete for CPU with the request that has just thawed an instance.
const REFILL_DELAY: Duration = Duration::from_millis(250);

impl Engine {
    /// Freezes an instance that is not needed if the reserve has room, and otherwise retires it.
    pub(super) fn set_aside(&mut self, now: Time, index: usize, reason: RetireReason) {
        let instance = &self.instances[index];

        if instance.is_idle()
            && self.duty == Duty::Traffic
            && self.count(Instance::is_reserve) < self.service.standby
            && !self.is_worn(now, instance)
        {
            self.freeze(index);
        } else {
            self.retire(now, index, reason);
        }
    }

    pub(super) fn freeze(&mut self, index: usize) {
        self.instances[index].role = Role::Reserve;
        self.enter(index, State::Frozen, Order::Freeze);
    }

    /// Puts a frozen instance to work, or failing that one that was starting for the reserve.
    pub(super) fn draw_on_reserve(&mut self, now: Time, seat: Option<u32>) -> bool {
        let reserve =
            self.instances.iter().enumerate().filter(|(_, instance)| instance.is_reserve() && instance.matches(seat));
        let Some((index, _)) = reserve.min_by_key(|(_, instance)| instance.state != State::Frozen) else {
            return false;
        };
        let instance = &mut self.instances[index];
        instance.role = Role::Regular;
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
            (0..self.max_instances()).filter(|seat| self.is_vacant(*seat)).take(missing as usize).collect();
        for seat in vacant {
            self.try_launch(now, seat, StartReason::Standby(self.service.standby));
        }
    }
}

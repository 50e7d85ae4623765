//! Starting and retiring instances, for each kind of scaling.

use super::instance::Purpose;
use super::scaler::{Load, Outbox};
use super::{Engine, Instance, Mode, RetireReason, StartReason, State, Time, Trigger, VersionRole};
use crate::config::{Basic, Scaling};

impl Engine {
    pub(super) fn resize(&mut self, now: Time) {
        if self.is_stopped()
            || self.is_over_quota()
            || !matches!(self.role, VersionRole::Traffic | VersionRole::Addressed)
        {
            return;
        }
        let held = self.keep_warm(now);
        if self.role == VersionRole::Addressed {
            return self.resize_basic(now, &self.on_demand(), held);
        }
        match &self.scaling {
            Scaling::Automatic(_) => self.resize_automatic(now, held),
            Scaling::Basic(basic) => self.resize_basic(now, &basic.clone(), held),
            &Scaling::Manual { instances } => {
                self.keep = instances;
                self.grow_to(now, instances, StartReason::Minimum(instances));
            }
        }
        self.recycle(now);
        if self.service.standby > 0 {
            self.refill_reserve(now);
        }
    }

    fn resize_automatic(&mut self, now: Time, held: u32) {
        let Some(scaler) = &mut self.scaler else { return };
        let mut load = Load {
            slots: self.service.slots,
            in_flight: 0,
            waiting: self.queues.len(None) as u32,
            serving: 0,
            active: 0,
            unready: 0,
            pinned: 0,
            woken: self.mode == Mode::Waking,
            instances: &self.instances,
            queues: &self.queues,
            meters: &self.meters,
            clock: self.clock,
        };
        for instance in self.instances.iter().filter(|instance| instance.is_active()) {
            load.in_flight += instance.in_flight;
            load.active += 1;
            load.serving += u32::from(instance.is_serving());
            load.unready += u32::from(instance.state == State::Unready);
            load.pinned += u32::from(instance.upgraded > 0);
        }
        let (active, up) = (load.active, load.serving + load.unready);
        let mut decision =
            scaler.decide(now, &load, &mut Outbox { alarm: &mut self.alarm, actions: &mut self.actions });
        (decision.keep, decision.most) = (decision.keep.max(held), decision.most.max(held));
        (self.wanted, self.keep) = (decision.want, decision.keep);
        if decision.want > active {
            self.grow_to(now, decision.want, decision.reason);
        } else if up > decision.keep || active > decision.most {
            self.shrink_to(now, up.saturating_sub(decision.keep), decision.most);
        }
    }

    fn resize_basic(&mut self, now: Time, basic: &Basic, held: u32) {
        let slots = self.service.slots;
        // Filling the first numbers lets the others reach their idle timeout.
        self.keep = self.instances.iter().map(|instance| instance.in_flight).sum::<u32>() / slots + 1;
        for index in 0..self.instances.len() {
            let instance = &self.instances[index];
            if instance.is_unused()
                && instance.number >= held
                && self.alarm.reached(now, instance.last_active + basic.idle_timeout)
            {
                let (reason, before, first_action) =
                    (RetireReason::Idle(now - instance.last_active), self.active(), self.actions.len());
                self.set_aside(now, index, reason);
                self.note_resize(now, Trigger::In(reason), before, first_action);
            }
        }
        if self.mode == Mode::Waking {
            self.grow_to(now, 1, StartReason::Woken);
        }
        if self.queues.is_empty() {
            return;
        }
        for number in self.queues.heads().filter_map(|(number, _)| number).collect::<Vec<_>>() {
            if !self.draw_on_reserve(now, Some(number)) && self.is_vacant(number) {
                self.try_launch(now, number, StartReason::Addressed);
            }
        }
        // One that has just thawed takes requests first; we come here again if some are left.
        let Some(head) = self.queues.head(None).filter(|_| !self.thawed) else { return };
        let coming = self.instances.iter().filter(|instance| instance.state.is_coming() && instance.is_active());
        let coming_slots: usize =
            coming.map(|instance| (slots as usize).saturating_sub(self.queues.len(Some(instance.number)))).sum();
        let requests = self.queues.len(None);
        let more = requests.saturating_sub(coming_slots).div_ceil(slots as usize) as u32;
        let (active, waiting) = (self.active(), StartReason::Waiting { requests, longest: now - head.arrived });
        self.grow_to(now, active + more, if active == 0 { StartReason::FirstRequest } else { waiting });
    }

    /// Starting instances count toward `want`, and stopping ones do not.
    pub(super) fn grow_to(&mut self, now: Time, want: u32, reason: StartReason) {
        let (max, before, first_action) = (self.max_instances(), self.active(), self.actions.len());
        if before >= want.min(max) {
            return;
        }
        let mut numbers = 0..max;
        for _ in before..want.min(max) {
            if !self.draw_on_reserve(now, None) {
                let Some(number) = numbers.find(|number| self.is_vacant(*number)) else { break };
                self.try_launch(now, number, reason);
            }
        }
        self.note_resize(now, Trigger::Out(reason), before, first_action);
    }

    pub(super) fn try_launch(&mut self, now: Time, number: u32, reason: StartReason) {
        let must_wait = self.service.exclusive && self.instances.iter().any(|instance| instance.number == number);
        if !must_wait
            && self.alarm.reached(now, self.backoffs.until(number).max(self.launch_after))
            && self.claim_memory(reason)
        {
            self.launch(now, number, reason);
        }
    }

    /// Sets aside up to `surplus` unused instances: unready ones, then the last numbers. Busy ones go when they
    /// fall idle, unless there are more than `most`: then the least busy are drained.
    fn shrink_to(&mut self, now: Time, surplus: u32, most: u32) {
        let (before, first_action) = (self.active(), self.actions.len());
        let mut reason = RetireReason::Surplus;
        for gone in 0..surplus {
            let unused = self.instances.iter().enumerate().filter(|(_, instance)| instance.is_unused());
            let Some((index, instance)) = unused.max_by_key(|(_, instance)| !instance.is_serving()) else { break };
            if before - gone <= most {
                reason = RetireReason::Idle(now - instance.last_active);
            }
            self.set_aside(now, index, reason);
        }
        for _ in most..self.active() {
            let active = self.instances.iter().enumerate().rev().filter(|(_, instance)| instance.is_active());
            let Some((index, _)) = active.min_by_key(|(_, instance)| (instance.is_serving(), instance.in_flight))
            else {
                break;
            };
            self.retire(now, index, RetireReason::Surplus);
        }
        self.note_resize(now, Trigger::In(reason), before, first_action);
    }

    pub(super) fn is_vacant(&self, number: u32) -> bool {
        let from = self.instances.partition_point(|instance| instance.number < number);
        self.instances[from..]
            .iter()
            .take_while(|instance| instance.number == number)
            .all(|instance| instance.state.is_leaving())
    }

    pub(super) fn active(&self) -> u32 {
        self.count(Instance::is_active)
    }

    pub(super) fn count(&self, test: impl Fn(&Instance) -> bool) -> u32 {
        self.instances.iter().filter(|instance| test(instance)).count() as u32
    }

    /// A successor whose predecessor is going takes its place in the count.
    pub(super) fn promote_successor(&mut self, number: u32) {
        if let Some(successor) = self
            .instances
            .iter_mut()
            .find(|instance| instance.number == number && instance.purpose == Purpose::Successor)
        {
            successor.purpose = Purpose::Regular;
        }
    }
}

//! Starting and retiring instances, for each kind of scaling.

use super::instance::Role;
use super::scaler::Load;
use super::{Engine, Instance, Mode, RetireReason, StartReason, State, Time};
use crate::config::{Basic, Scaling};

impl Engine {
    pub(super) fn resize(&mut self, now: Time) {
        if self.is_stopped() || self.is_over_quota() {
            return;
        }
        match &self.scaling {
            Scaling::Automatic(settings) => {
                let mut load = Load {
                    in_flight: 0,
                    serving: 0,
                    unready: 0,
                    pinned: 0,
                    cpu: 0.0,
                    slots: self.service.slots,
                    woken: self.mode == Mode::Waking,
                    queues: &self.queues,
                    timings: &self.timings,
                };
                for instance in self.instances.iter().filter(|instance| !instance.state.is_leaving()) {
                    load.in_flight += instance.in_flight;
                    load.pinned += u32::from(instance.upgraded > 0);
                    load.unready += u32::from(instance.state == State::Unready);
                    if instance.is_serving() {
                        load.serving += 1;
                        load.cpu += instance.cpu_of_traffic;
                    }
                }
                let up = load.serving + load.unready;
                let decision = self.scaler.decide(now, settings, &load, &mut self.alarm);
                (self.wanted, self.keep) = (decision.want, decision.keep);
                self.grow_to(now, decision.want, decision.reason);
                self.shed(now, up.saturating_sub(decision.keep));
            }
            Scaling::Basic(basic) => self.resize_basic(now, &basic.clone()),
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

    fn resize_basic(&mut self, now: Time, basic: &Basic) {
        let slots = self.service.slots;
        // Filling the first seats lets the others reach their idle timeout.
        self.keep = self.instances.iter().map(|instance| instance.in_flight).sum::<u32>() / slots + 1;
        for index in 0..self.instances.len() {
            let instance = &self.instances[index];
            if instance.is_unused() && self.alarm.reached(now, instance.last_active + basic.idle_timeout) {
                self.set_aside(now, index, RetireReason::Idle(now - instance.last_active));
            }
        }
        if self.mode == Mode::Waking {
            self.grow_to(now, 1, StartReason::Woken);
        }
        if self.queues.is_empty() {
            return;
        }
        for seat in self.queues.heads().filter_map(|(seat, _)| seat).collect::<Vec<_>>() {
            if !self.draw_on_reserve(now, Some(seat)) && self.is_vacant(seat) {
                self.try_launch(now, seat, StartReason::Addressed);
            }
        }
        // One that has just thawed takes requests first; we come here again if some are left.
        let Some(head) = self.queues.head(None).filter(|_| !self.thawed) else { return };
        let coming = self.instances.iter().filter(|instance| instance.state.is_coming() && instance.is_active());
        let coming_slots: usize =
            coming.map(|instance| (slots as usize).saturating_sub(self.queues.len(Some(instance.seat)))).sum();
        let requests = self.queues.len(None);
        let more = requests.saturating_sub(coming_slots).div_ceil(slots as usize) as u32;
        let (active, waiting) = (self.active(), StartReason::Waiting { requests, longest: now - head.arrived });
        self.grow_to(now, active + more, if active == 0 { StartReason::FirstRequest } else { waiting });
    }

    /// Starting instances count toward `want`, and stopping ones do not.
    fn grow_to(&mut self, now: Time, want: u32, reason: StartReason) {
        let max = self.scaling.max_instances();
        let mut seats = 0..max;
        for _ in self.active()..want.min(max) {
            if !self.draw_on_reserve(now, None) {
                let Some(seat) = seats.find(|seat| self.is_vacant(*seat)) else { return };
                self.try_launch(now, seat, reason);
            }
        }
    }

    pub(super) fn try_launch(&mut self, now: Time, seat: u32, reason: StartReason) {
        let must_wait = self.service.exclusive && self.instances.iter().any(|instance| instance.seat == seat);
        if !must_wait
            && self.alarm.reached(now, self.backoffs.until(seat).max(self.launch_after))
            && self.claim_memory(reason)
        {
            self.launch(now, seat, reason);
        }
    }

    /// Sets aside up to `surplus` unused instances: unready ones, then the last seats. Busy ones go when they fall idle.
    fn shed(&mut self, now: Time, surplus: u32) {
        for _ in 0..surplus {
            let unused = self.instances.iter().enumerate().filter(|(_, instance)| instance.is_unused());
            let Some((index, instance)) = unused.max_by_key(|(_, instance)| !instance.is_serving()) else { return };
            self.set_aside(now, index, RetireReason::Idle(now - instance.last_active));
        }
    }

    pub(super) fn is_vacant(&self, seat: u32) -> bool {
        let from = self.instances.partition_point(|instance| instance.seat < seat);
        self.instances[from..]
            .iter()
            .take_while(|instance| instance.seat == seat)
            .all(|instance| instance.state.is_leaving())
    }

    pub(super) fn active(&self) -> u32 {
        self.count(Instance::is_active)
    }

    pub(super) fn count(&self, test: impl Fn(&Instance) -> bool) -> u32 {
        self.instances.iter().filter(|instance| test(instance)).count() as u32
    }

    /// A successor whose predecessor is going takes its place in the count.
    pub(super) fn promote_successor(&mut self, seat: u32) {
        if let Some(successor) =
            self.instances.iter_mut().find(|instance| instance.seat == seat && instance.role == Role::Successor)
        {
            successor.role = Role::Regular;
        }
    }
}

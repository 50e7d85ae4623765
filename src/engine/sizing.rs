//! Starting and retiring instances, for each kind of scaling.

use super::scaler::Load;
use super::{Engine, Instance, Mode, RetireReason, StartReason, Time};
use crate::config::{Basic, Scaling};

impl Engine {
    pub(super) fn resize(&mut self, now: Time) {
        match &self.scaling {
            _ if self.is_stopped() => {}
            Scaling::Automatic(settings) => {
                let load = Load {
                    in_flight: self.in_flight(),
                    serving: self.count(Instance::is_serving),
                    slots: self.service.slots,
                    woken: self.mode == Mode::Waking,
                    queues: &self.queues,
                    timings: &self.timings,
                };
                let serving = load.serving;
                let decision = self.scaler.decide(now, settings, &load, &mut self.alarm);
                self.keep = decision.keep;
                self.grow_to(now, decision.want, decision.reason);
                self.shed(now, serving.saturating_sub(decision.keep));
            }
            Scaling::Basic(basic) => self.resize_basic(now, &basic.clone()),
            &Scaling::Manual { instances } => {
                self.keep = instances;
                self.grow_to(now, instances, StartReason::Minimum(instances));
            }
        }
    }

    fn resize_basic(&mut self, now: Time, basic: &Basic) {
        let slots = self.service.slots;
        // Filling the first seats lets the others reach their idle timeout.
        self.keep = self.in_flight() / slots + 1;
        for index in 0..self.instances.len() {
            let instance = &self.instances[index];
            if instance.is_idle() && self.alarm.reached(now, instance.last_active + basic.idle_timeout) {
                self.retire(now, index, RetireReason::Idle(now - instance.last_active));
            }
        }
        if self.mode == Mode::Waking {
            self.grow_to(now, 1, StartReason::Woken);
        }
        if self.queues.is_empty() {
            return;
        }
        for head in self.queues.heads().collect::<Vec<_>>() {
            if let Some(seat) = head.seat.filter(|seat| self.is_vacant(*seat)) {
                self.try_launch(now, seat, StartReason::Addressed);
            }
        }
        let Some(head) = self.queues.head(None) else { return };
        let coming = self.instances.iter().filter(|instance| instance.state.is_coming());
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
            let Some(seat) = seats.find(|seat| self.is_vacant(*seat)) else { return };
            self.try_launch(now, seat, reason);
        }
    }

    fn try_launch(&mut self, now: Time, seat: u32, reason: StartReason) {
        let predecessor_lives = self.instances.iter().any(|instance| instance.seat == seat);
        if !(self.service.exclusive && predecessor_lives) && self.alarm.reached(now, self.backoffs.until(seat)) {
            self.launch(now, seat, reason);
        }
    }

    /// Retires up to `surplus` idle instances, last seats first. Busy ones go when they fall idle.
    fn shed(&mut self, now: Time, surplus: u32) {
        for _ in 0..surplus {
            let Some(index) = self.instances.iter().rposition(Instance::is_idle) else { return };
            self.retire(now, index, RetireReason::Idle(now - self.instances[index].last_active));
        }
    }

    fn is_vacant(&self, seat: u32) -> bool {
        let from = self.instances.partition_point(|instance| instance.seat < seat);
        self.instances[from..]
            .iter()
            .take_while(|instance| instance.seat == seat)
            .all(|instance| instance.state.is_leaving())
    }

    fn active(&self) -> u32 {
        self.count(|instance| !instance.state.is_leaving())
    }

    fn in_flight(&self) -> u32 {
        self.instances.iter().filter(|instance| !instance.state.is_leaving()).map(|instance| instance.in_flight).sum()
    }

    pub(super) fn count(&self, test: impl Fn(&Instance) -> bool) -> u32 {
        self.instances.iter().filter(|instance| test(instance)).count() as u32
    }
}

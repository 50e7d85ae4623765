//! Slots: who gets one, who waits, and who has waited too long.

use super::{
    Action, Admission, Arrival, Concurrency, Engine, Instance, Refusal, RetireReason, Slot, SlotOutcome, Ticket, Time,
    VersionRole,
};
use crate::config::Scaling;

impl Engine {
    pub fn admit(&mut self, now: Time, arrival: Arrival) -> Admission {
        match self.role {
            VersionRole::Closed => return Admission::Refused(Refusal::Moved),
            VersionRole::Addressed | VersionRole::Barred if !arrival.names_version => {
                return Admission::Refused(Refusal::Moved);
            }
            _ => {}
        }
        if arrival.returning_since.is_none() {
            self.meters.arrivals += 1;
            if let Some(scaler) = &mut self.scaler {
                let in_flight: u32 = self.instances.iter().map(|instance| instance.in_flight).sum();
                scaler.arrived(now, in_flight + self.queues.len(None) as u32);
            }
        }
        let admission = self.place(now, arrival);
        self.meters.failures += u64::from(matches!(admission, Admission::Refused(_)));
        admission
    }

    fn place(&mut self, now: Time, arrival: Arrival) -> Admission {
        let Arrival { number, sticky, is_low_priority, returning_since, worker, .. } = arrival;
        let number = number.or_else(|| self.number_of(sticky?));
        if self.quota.is_some() {
            self.tick(now);
        }
        if let Some(refusal) = self.closed_to(now, number) {
            return Admission::Refused(refusal);
        }
        let arrived = returning_since.unwrap_or(now);
        // Nobody is overtaken: a slot is free only while no queued request can use it.
        let admission = match self.choose(number, Some(worker)) {
            Some(index) => Admission::Granted(self.grant(now, index, arrived)),
            None if is_low_priority && self.is_overloaded() => return Admission::Refused(Refusal::Shed),
            None if returning_since.is_none() && self.is_full(number) => {
                return Admission::Refused(Refusal::QueueFull);
            }
            None => Admission::Queued(self.queues.push(number, arrived)),
        };
        self.tick(now);
        admission
    }

    pub fn cancel(&mut self, now: Time, ticket: Ticket) {
        self.queues.remove(ticket);
        self.tick(now);
    }

    pub fn release(&mut self, now: Time, slot: Slot, outcome: SlotOutcome, worker: usize) {
        let Some(index) = self.index_of(slot.instance) else { return };
        let instance = &mut self.instances[index];
        instance.in_flight -= 1;
        instance.last_active = now;
        instance.last_worker = worker;
        self.meters.last_turnover = now;
        self.meters.server_errors += u64::from(outcome == SlotOutcome::ServerError);
        self.meters.failures += u64::from(matches!(outcome, SlotOutcome::TimedOut | SlotOutcome::Failed));
        match outcome {
            SlotOutcome::Answered | SlotOutcome::ServerError => {
                self.backoffs.note_answer(instance.number, instance.answered == 0);
                instance.answered += 1;
                instance.last_answer = now;
                self.meters.answered(now, &slot);
                // An instance's first answer includes its loading.
                if let Some(scaler) = self.scaler.as_mut().filter(|_| instance.answered > 1 || self.service.slots == 1)
                {
                    scaler.answered(now, &slot);
                }
            }
            SlotOutcome::Unreachable => self.lose_contact(now, index),
            // One slow path is no reason to end an instance that answers others.
            SlotOutcome::TimedOut if instance.last_answer <= slot.granted => {
                self.retire(now, index, RetireReason::Wedged)
            }
            SlotOutcome::TimedOut | SlotOutcome::Failed | SlotOutcome::Abandoned => {}
        }
        self.tick(now);
    }

    fn closed_to(&self, now: Time, number: Option<u32>) -> Option<Refusal> {
        // Where numbers have no numbers, one may outlast a lowered maximum.
        if self.scaling.is_numbered() && number.is_some_and(|number| number >= self.max_instances()) {
            Some(Refusal::NoSuchInstance)
        } else if self.is_stopped() || self.role == VersionRole::Barred {
            Some(Refusal::Stopped)
        } else {
            self.quota.as_ref()?.spent_until().map(|renewal| Refusal::OverQuota { retry_in: renewal - now })
        }
    }

    fn number_of(&self, name: u32) -> Option<u32> {
        match self.scaling.is_numbered() {
            true => Some(name).filter(|number| *number < self.max_instances()),
            false => self
                .instances
                .iter()
                .find(|instance| instance.id.0 == name && instance.is_serving())
                .map(|instance| instance.number),
        }
    }

    /// A request that would only wait out its time had better hear so at once.
    fn is_full(&self, number: Option<u32>) -> bool {
        let (ahead, limits) = (self.queues.len(number), &self.service.limits);
        ahead >= limits.max_pending_requests
            || (self.pace.is_too_slow(ahead, limits.pending_timeout) && self.is_at_maximum())
    }

    /// Whether every instance that it may have is up.
    pub fn is_at_maximum(&self) -> bool {
        self.count(|instance| instance.is_active() && !instance.state.is_coming()) >= self.max_instances()
    }

    /// Whether waiting would only be at the expense of others: no more capacity can come.
    fn is_overloaded(&self) -> bool {
        let cannot_grow = self.active() >= self.max_instances() || self.shortage().is_some();
        cannot_grow && self.count(|instance| instance.state.is_coming()) == 0
    }

    /// The least loaded of the instances worth keeping; failing that, the first surplus one with room.
    fn choose(&self, number: Option<u32>, worker: Option<usize>) -> Option<usize> {
        let serving = self.instances.iter().enumerate().filter(|(_, instance)| instance.is_serving());
        let with_room = serving
            .zip(0..)
            .filter(|((_, instance), _)| instance.in_flight < self.service.slots && instance.matches(number));
        let best = with_room.min_by_key(|&((_, instance), rank)| match rank < self.keep {
            true => (0, instance.in_flight, worker != Some(instance.last_worker)),
            false => (1, rank, false),
        });
        best.map(|((index, _), _)| index)
    }

    fn grant(&mut self, now: Time, index: usize, arrived: Time) -> Slot {
        let instance = &mut self.instances[index];
        instance.in_flight += 1;
        let (id, mut concurrency) =
            (instance.id, Concurrency { on_instance: instance.in_flight, ..Concurrency::default() });
        for instance in &self.instances {
            concurrency.in_pool += instance.in_flight;
            concurrency.busy_instances += u32::from(instance.in_flight > 0);
        }
        if concurrency.in_pool == 1 {
            self.meters.last_turnover = now;
        }
        Slot { instance: id, arrived, granted: now, concurrency }
    }

    /// Gives free slots to the oldest requests that can use them.
    pub(super) fn dispatch(&mut self, now: Time) {
        if self.queues.is_empty() {
            self.pace = Default::default();
            return;
        }
        if !self.scaling.is_numbered() {
            let instances = &self.instances;
            self.queues.merge_into_pending(|number| {
                !instances.iter().any(|instance| instance.number == number && instance.is_serving())
            });
        }
        while let Some((ticket, index)) =
            self.queues.heads().filter_map(|(number, head)| Some((head, self.choose(number, None)?))).min()
        {
            self.queues.remove(ticket);
            self.pace.note_grant(now, self.instances.len() as u32);
            let slot = self.grant(now, index, ticket.arrived);
            self.actions.push_back(Action::Grant(ticket, slot));
        }
    }

    /// Returns whether any was refused, which changes the load.
    pub(super) fn expire_waiters(&mut self, now: Time) -> bool {
        if self.queues.is_empty() {
            return false;
        }
        let mut refused = false;
        for number in self.queues.heads().map(|(number, _)| number).collect::<Vec<_>>() {
            while let Some(head) = self.queues.head(number)
                && let Some(refusal) = self.verdict(now, number, head)
            {
                self.queues.remove(head);
                self.actions.push_back(Action::Refuse(head, refusal));
                refused = true;
                self.meters.failures += 1;
            }
        }
        refused
    }

    fn verdict(&mut self, now: Time, number: Option<u32>, ticket: Ticket) -> Option<Refusal> {
        if let Some(refusal) = self.closed_to(now, number) {
            return Some(refusal);
        }
        let candidates = || self.instances.iter().filter(|instance| instance.matches(number));
        let retry = self.backoffs.until(number.unwrap_or(0));
        if now < retry && self.role != VersionRole::Paused && candidates().all(|instance| instance.state.is_leaving()) {
            return Some(Refusal::BackingOff { retry_in: retry - now });
        }

        let patience = self.service.limits.pending_timeout;
        let counted_from = match &self.scaling {
            Scaling::Automatic(automatic) => ticket.arrived + automatic.min_pending_latency,
            Scaling::Basic(_) | Scaling::Manual { .. } => ticket.arrived,
        };
        let latest = counted_from + patience + self.service.lifecycle.start_timeout;
        let makes_way = |instance: &Instance| self.service.exclusive && instance.state.is_leaving();
        let deadline = if self.role == VersionRole::Paused
            || candidates().any(|instance| instance.state.is_coming() || makes_way(instance))
        {
            latest
        } else {
            // A backlog that sat out a slow start gets its turn before it is refused.
            let last_ready = candidates().filter_map(|instance| instance.ready).max().unwrap_or_default();
            (counted_from.max(last_ready) + patience).min(latest)
        };
        self.alarm.reached(now, deadline).then_some(Refusal::PendingTimeout)
    }
}

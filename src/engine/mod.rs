//! One version's pool, scaler and lifecycle. Pure: events go in, with the time; actions and a
//! next deadline come out.
//!
//! After any call that takes `now`, the caller carries out what [`Engine::next_action`] yields,
//! and calls [`Engine::tick`] when [`Engine::deadline`] comes.

mod backoff;
mod commands;
mod decisions;
mod health;
mod insight;
mod instance;
mod lifecycle;
mod memory;
mod messages;
mod pool;
mod queue;
mod quota;
mod role;
mod scaler;
mod sizing;
mod standby;
mod time;
mod upgrades;

use std::collections::VecDeque;
use std::sync::Arc;

pub use commands::{Command, CommandError, Goal};
pub use decisions::{Notice, Resize, Trigger};
pub use instance::{Instance, InstanceId, State};
pub use lifecycle::STABLE_AFTER;
pub use memory::{Evictable, MemoryHeld, Shortage};
pub use messages::{
    Action, Admission, Arrival, CheckKind, CheckResult, Concurrency, Failure, InstanceReport, Order, Refusal,
    RetireReason, Slot, SlotOutcome, StartReason, Usage,
};
pub use queue::Ticket;
pub use role::VersionRole;
pub use scaler::{Decision, ForecastPoint, HISTORY_DAYS, LATE, Levels, Load, Policy, SLOT_SECONDS};
pub use time::{Alarm, Time, WallClock};

use crate::config::{Scaling, Service};
use backoff::Backoffs;
use queue::Queues;
use scaler::{Meters, Scaler};

pub struct Engine {
    service: Arc<Service>,
    /// The service's, but for a manual count set by command.
    scaling: Scaling,
    mode: Mode,
    role: VersionRole,
    hold: Option<role::Hold>,
    /// In number order, which is the order in which they are kept.
    instances: Vec<Instance>,
    last_id: InstanceId,
    queues: Queues,
    pace: queue::Pace,
    /// For automatic scaling.
    scaler: Option<Box<Scaler>>,
    meters: Meters,
    clock: WallClock,
    /// Those that have yet to take effect.
    resizes: Vec<Resize>,
    /// How many serving instances share the traffic. The rest get only overflow.
    keep: u32,
    /// How many the automatic scaler needs right now.
    wanted: u32,
    /// Whether an instance thawed in this tick, and so has slots to hand out.
    thawed: bool,
    /// When the reserve may be refilled. `None` waits for the next start on demand.
    refill_after: Option<Time>,
    /// Holds off launches after one that we had not the means for.
    launch_after: Time,
    memory: memory::Memory,
    quota: Option<quota::Quota>,
    backoffs: Backoffs,
    actions: VecDeque<Action>,
    alarm: Alarm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Running,
    /// Told to wake: wants an instance until one serves or fails.
    Waking,
    Stopped,
}

impl Engine {
    /// Nothing starts until the first call that takes the time.
    pub fn new(service: Arc<Service>, clock: WallClock) -> Self {
        Self {
            scaling: service.scaling.clone(),
            mode: Mode::Running,
            role: VersionRole::Traffic,
            hold: None,
            instances: Vec::new(),
            last_id: InstanceId::default(),
            queues: Queues::default(),
            pace: queue::Pace::default(),
            scaler: if let Scaling::Automatic(settings) = &service.scaling {
                Some(Box::new(Scaler::new(settings.clone())))
            } else {
                None
            },
            meters: Meters::default(),
            clock,
            resizes: Vec::new(),
            keep: 0,
            wanted: 0,
            thawed: false,
            refill_after: Some(Time::ZERO),
            launch_after: Time::ZERO,
            memory: memory::Memory::default(),
            quota: service.containment.daily_quota.map(|allowance| quota::Quota::new(allowance, clock.next_midnight())),
            backoffs: Backoffs::new(service.scaling.is_numbered()),
            actions: VecDeque::new(),
            alarm: Alarm::default(),
            service,
        }
    }

    /// Brings everything up to date. Every event ends here, so no decision waits for a timer.
    pub fn tick(&mut self, now: Time) {
        self.alarm = Alarm::default();
        self.charge_quota(now);
        self.advance_lifecycles(now);
        loop {
            self.memory.shortage = None;
            self.dispatch(now);
            self.resize(now);
            if !std::mem::take(&mut self.thawed) && !self.expire_waiters(now) {
                break;
            }
        }
        self.meter_quota(now);
        if !self.resizes.is_empty() {
            self.settle_resizes(now);
        }
        for deadline in self.instances.iter().filter_map(|instance| instance.state.deadline()) {
            self.alarm.set(deadline);
        }
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn deadline(&self) -> Option<Time> {
        self.alarm.earliest()
    }

    pub fn instances(&self) -> &[Instance] {
        &self.instances
    }

    /// How many instances are not frozen.
    pub fn running(&self) -> u32 {
        self.count(|instance| instance.state != State::Frozen)
    }

    /// What URLs, logs and commands call the instance.
    pub fn name_of(&self, instance: &Instance) -> u32 {
        if self.scaling.is_numbered() { instance.number } else { instance.id.0 }
    }

    pub fn service(&self) -> &Service {
        &self.service
    }

    /// Under the profile in force.
    pub fn max_instances(&self) -> u32 {
        self.scaler.as_ref().map_or_else(|| self.scaling.max_instances(), |scaler| scaler.regime().max_instances)
    }

    pub fn scaling(&self) -> &Scaling {
        &self.scaling
    }

    pub fn is_stopped(&self) -> bool {
        self.mode == Mode::Stopped
    }

    /// Whether no instance serves, or is on its way to.
    pub fn is_asleep(&self) -> bool {
        self.active() == 0
    }

    /// Whether an instance has failed, and none has answered a request since.
    pub fn is_failing(&self) -> bool {
        self.backoffs.any_unanswered()
    }

    /// The length of a numbered instance's queue, or of the pending queue.
    pub fn waiting(&self, number: Option<u32>) -> usize {
        self.queues.len(number)
    }

    fn index_of(&self, id: InstanceId) -> Option<usize> {
        self.instances.iter().position(|instance| instance.id == id)
    }
}

#[cfg(test)]
mod tests;

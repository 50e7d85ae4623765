//! What an operator can tell a pool to do, and how to know that it is done.

use serde::{Deserialize, Serialize};

use super::{Engine, Instance, InstanceId, Mode, RetireReason, State, Time, VersionRole};
use crate::config::Scaling;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Command {
    /// To zero, until the next request. The standby reserve stays, unless `all` is set.
    Sleep {
        #[serde(default)]
        all: bool,
    },
    Wake,
    /// Down until started.
    Stop,
    Start,
    Scale {
        instances: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    #[error("its minimum of {0} keeps it running; use `idlewake stop` to take it down")]
    HasMinimum(u32),
    #[error("it is stopped; use `idlewake start` first")]
    Stopped,
    #[error("it is exclusive, and another version has its data; use `idlewake traffic` to change places")]
    Barred,
    #[error("the day's instance_hours are used up")]
    OverQuota,
    #[error("only manual_scaling has a count to set; change min_instances or max_instances in its file")]
    NotManual,
    #[error("a version can have 1 to {} instances; use `idlewake stop` for none", Scaling::MOST_INSTANCES)]
    BadCount,
}

/// The state in which a command is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// Of this instance and all older ones, none is still on its way out.
    GoneUpTo(InstanceId),
    /// This many are up, and none above the maximum is still on its way out.
    Up(u32),
}

impl Engine {
    pub fn command(&mut self, now: Time, command: Command) -> Result<Goal, CommandError> {
        let goal = match command {
            Command::Sleep { .. } if self.minimum() > 0 && !self.is_stopped() => {
                return Err(CommandError::HasMinimum(self.minimum()));
            }
            Command::Sleep { all: true } => {
                self.refill_after = None;
                self.retire_all(now, RetireReason::Sleep)
            }
            Command::Sleep { all: false } => self.sleep(now),
            Command::Stop => {
                self.mode = Mode::Stopped;
                self.retire_all(now, RetireReason::Stop)
            }
            Command::Wake | Command::Scale { .. } if self.is_stopped() => return Err(CommandError::Stopped),
            Command::Wake if self.role == VersionRole::Barred => return Err(CommandError::Barred),
            Command::Wake | Command::Scale { .. } if self.is_over_quota() => return Err(CommandError::OverQuota),
            Command::Wake => {
                self.wake(now);
                Goal::Up(self.minimum().max(1))
            }
            Command::Start => {
                self.mode = Mode::Running;
                self.backoffs.forgive_all();
                Goal::Up(self.minimum())
            }
            Command::Scale { instances } => self.scale(now, instances)?,
        };
        self.tick(now);
        Ok(goal)
    }

    pub fn has_reached(&self, goal: Goal) -> bool {
        match goal {
            Goal::GoneUpTo(last) => {
                self.instances.iter().all(|instance| instance.id > last || !instance.state.is_leaving())
            }
            Goal::Up(count) => {
                // One that is finishing a request may take as long as that request does.
                let lingers = |instance: &Instance| {
                    self.scaling.is_numbered() && instance.number >= self.max_instances() && instance.in_flight == 0
                };
                self.count(|instance| matches!(instance.state, State::Serving | State::Working)) >= count
                    && self.count(lingers) == 0
            }
        }
    }

    /// A manual count from an earlier run.
    pub fn restore_count(&mut self, count: u32) {
        if let Scaling::Manual { instances } = &mut self.scaling {
            *instances = count;
        }
    }

    pub(super) fn minimum(&self) -> u32 {
        if self.role == VersionRole::Traffic { self.configured_minimum() } else { 0 }
    }

    pub(super) fn configured_minimum(&self) -> u32 {
        match &self.scaling {
            Scaling::Automatic(automatic) => {
                self.scaler.as_ref().map_or(0, |scaler| scaler.regime().min_instances).max(automatic.min_idle_instances)
            }
            Scaling::Basic(_) => 0,
            Scaling::Manual { instances } => *instances,
        }
    }

    fn sleep(&mut self, now: Time) -> Goal {
        self.end_waking();
        self.hold = None;
        self.scaler.iter_mut().for_each(|scaler| scaler.forget_levels());
        self.refill_after.get_or_insert(now);
        for index in 0..self.instances.len() {
            if !self.instances[index].is_reserve() {
                self.set_aside(now, index, RetireReason::Sleep);
            }
        }
        Goal::GoneUpTo(self.last_id)
    }

    pub(super) fn retire_all(&mut self, now: Time, reason: RetireReason) -> Goal {
        self.end_waking();
        self.hold = None;
        self.scaler.iter_mut().for_each(|scaler| scaler.forget_levels());
        for index in 0..self.instances.len() {
            self.retire(now, index, reason);
        }
        Goal::GoneUpTo(self.last_id)
    }

    fn wake(&mut self, now: Time) {
        self.backoffs.forgive_all();
        self.mode = Mode::Waking;
        if let Some(awake) = self.instances.iter_mut().find(|instance| instance.is_serving()) {
            // It is awake already; the idle time starts afresh.
            awake.last_active = now;
            self.tick(now);
            self.mode = Mode::Running;
        }
    }

    fn scale(&mut self, now: Time, count: u32) -> Result<Goal, CommandError> {
        let Scaling::Manual { instances } = &mut self.scaling else { return Err(CommandError::NotManual) };
        if !(1..=Scaling::MOST_INSTANCES).contains(&count) {
            return Err(CommandError::BadCount);
        }
        *instances = count;
        self.backoffs.forgive_all();
        for index in self.instances.partition_point(|instance| instance.number < count)..self.instances.len() {
            self.retire(now, index, RetireReason::Scale);
        }
        Ok(Goal::Up(self.minimum()))
    }
}

impl std::fmt::Display for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sleep { .. } => write!(f, "sleep"),
            Self::Wake => write!(f, "wake"),
            Self::Stop => write!(f, "stop"),
            Self::Start => write!(f, "start"),
            Self::Scale { instances } => write!(f, "scale to {instances}"),
        }
    }
}

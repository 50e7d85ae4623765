//! An operator's command or a change of duty, seen through to its end.
//!
//! No wait here needs a time limit of its own: each step that it waits for has one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FailureRecord, Pool, Unavailable};
use crate::config::Scaling;
use crate::engine::{Command, CommandError, Duty, Goal};
use crate::telemetry::Kind;

#[derive(Debug, thiserror::Error)]
pub enum OperationError {
    #[error(transparent)]
    Refused(#[from] CommandError),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("{0}")]
    Failed(Box<FailureRecord>),
    #[error("it was undone meanwhile, by another command, its idle_timeout or memory_budget")]
    Undone,
}

/// What commands have changed about a version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overrides {
    pub is_stopped: bool,
    pub count: Option<Count>,
}

/// A manual count, which stands for as long as the file says what it said then.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub instances: u32,
    pub in_file: u32,
}

impl Overrides {
    pub(super) fn count_for(self, scaling: &Scaling) -> Option<u32> {
        self.count.filter(|count| *scaling == Scaling::Manual { instances: count.in_file }).map(|count| count.instances)
    }
}

impl Pool {
    /// The future ends when the command has taken full effect.
    pub async fn begin(
        self: &Arc<Self>,
        command: Command,
    ) -> Result<impl Future<Output = Result<(), OperationError>>, OperationError> {
        self.built().await?;
        let (goal, failures) =
            self.update(|state, now| state.engine.command(now, command).map(|goal| (goal, state.failures)))?;
        if !self.state.lock().engine.has_reached(goal) {
            self.note(Kind::Command, &format!("told to {command}"));
        }
        Ok(self.reach(goal, failures))
    }

    /// Starts instances ahead of their traffic.
    pub async fn warm(self: &Arc<Self>, count: u32) -> Result<(), OperationError> {
        let (goal, failures) = self.update(|state, now| (state.engine.warm(now, count), state.failures));
        self.reach(goal, failures).await
    }

    /// Takes effect at once. The future ends when the instances that it sent away have gone.
    pub fn set_duty(self: &Arc<Self>, duty: Duty) -> impl Future<Output = ()> + use<> {
        let (pool, goal) = (self.clone(), self.update(|state, now| state.engine.set_duty(now, duty)));
        match (duty, self.obstacle(), &mut *self.state.lock()) {
            (Duty::Traffic, Some(cause), state) => self.raise_obstacle(state, &cause),
            (Duty::Traffic | Duty::Paused, ..) => {}
            (.., state) => state.trouble.clear_all(),
        }
        if duty == Duty::Closed {
            self.open(Err(Unavailable::Closed));
            self.rearm.notify_one();
        }
        async move { drop(pool.reach(goal, 0).await) }
    }

    /// For the proxy's own end, which gives running requests only `drain_timeout`.
    pub fn shut_down(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let _ = self.update(|state, now| state.engine.command(now, Command::Stop));
        self.set_duty(Duty::Closed)
    }

    /// Takes over what commands have done to its predecessor since it was made.
    pub fn adopt(self: &Arc<Self>, overrides: Overrides) {
        if !matches!(self.program(), Some(Ok(_))) || overrides == self.overrides() {
            return;
        }
        self.update(|state, now| {
            let _ = state.engine.command(now, if overrides.is_stopped { Command::Stop } else { Command::Start });
            if let Some(instances) = overrides.count_for(&self.service.scaling) {
                let _ = state.engine.command(now, Command::Scale { instances });
            }
        });
    }

    pub fn duty(&self) -> Duty {
        self.state.lock().engine.duty()
    }

    pub fn overrides(&self) -> Overrides {
        let engine = &self.state.lock().engine;
        let count = match (engine.scaling(), &self.service.scaling) {
            (&Scaling::Manual { instances }, &Scaling::Manual { instances: in_file }) if instances != in_file => {
                Some(Count { instances, in_file })
            }
            _ => None,
        };
        let is_open = matches!(self.program(), Some(Ok(_)));
        Overrides { is_stopped: if is_open { engine.is_stopped() } else { self.first_overrides.is_stopped }, count }
    }

    /// What [`Self::overrides`] will be if the command is accepted.
    pub fn overrides_after(&self, command: Command) -> Overrides {
        let mut overrides = self.overrides();
        match command {
            Command::Stop => overrides.is_stopped = true,
            Command::Start => overrides.is_stopped = false,
            Command::Scale { instances } => {
                if let Scaling::Manual { instances: in_file } = self.service.scaling
                    && (1..=Scaling::MOST_INSTANCES).contains(&instances)
                    && !overrides.is_stopped
                {
                    overrides.count = (instances != in_file).then_some(Count { instances, in_file });
                }
            }
            Command::Sleep { .. } | Command::Wake => {}
        }
        overrides
    }

    /// Starts it with no request, if it is asleep, and does not wait.
    pub(super) fn nudge(self: &Arc<Self>) {
        self.update(|state, now| {
            if state.engine.is_asleep() && !state.engine.is_failing() {
                let _ = state.engine.command(now, Command::Wake);
            }
        });
    }

    async fn reach(&self, goal: Goal, failures_before: u64) -> Result<(), OperationError> {
        loop {
            let progress = self.progress.notified();
            if let Some(result) = self.result_of(goal, failures_before) {
                return result;
            }
            progress.await;
        }
    }

    fn result_of(&self, goal: Goal, failures_before: u64) -> Option<Result<(), OperationError>> {
        let state = self.state.lock();
        if state.engine.has_reached(goal) {
            return Some(Ok(()));
        }
        if matches!(goal, Goal::Up(_)) && state.failures > failures_before {
            return state.last_failure.clone().map(|failure| Err(OperationError::Failed(Box::new(failure))));
        }
        let in_motion =
            state.engine.instances().iter().any(|instance| instance.state.is_coming() || instance.state.is_leaving());
        (!in_motion).then_some(Err(OperationError::Undone))
    }
}

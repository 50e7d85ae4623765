//! An operator's command, seen through to its end.

use std::sync::Arc;

use super::{FailureRecord, Pool, Unavailable};
use crate::engine::{Command, CommandError, Goal};
use crate::telemetry::Kind;

#[derive(Debug, thiserror::Error)]
pub enum OperationError {
    #[error(transparent)]
    Refused(#[from] CommandError),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("{0}")]
    Failed(Box<FailureRecord>),
    #[error("it was undone meanwhile, by another command or by its idle_timeout")]
    Undone,
}

impl Pool {
    /// Needs no time limit of its own: each step that it waits for has one.
    pub async fn operate(self: &Arc<Self>, command: Command) -> Result<(), OperationError> {
        self.built().await?;
        let (goal, failures) =
            self.update(|state, now| state.engine.command(now, command).map(|goal| (goal, state.failures)))?;
        if !self.state.lock().engine.has_reached(goal) {
            self.note(Kind::Command, &format!("told to {command}"));
        }
        loop {
            let progress = self.progress.notified();
            if let Some(result) = self.result_of(goal, failures) {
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

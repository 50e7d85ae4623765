//! How to take back what a change has done before its commit.

use std::pin::Pin;

use super::error::ChangeError;

type UndoStep = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The steps run latest first. A log that is dropped runs them in the background, and [`Self::run`] waits for them.
#[derive(Default)]
pub(super) struct UndoLog {
    steps: Vec<UndoStep>,
}

impl UndoLog {
    pub fn push(&mut self, step: impl Future<Output = ()> + Send + 'static) {
        self.steps.push(Box::pin(step));
    }

    /// Keeps a lock's guard until every later step has been undone.
    pub fn hold(&mut self, guard: impl Send + 'static) {
        self.push(async move { drop(guard) });
    }

    /// Forgets the steps if `commit` succeeds.
    ///
    /// A commit that is cancelled may still reach the database, so nothing is undone then. The next start tidies up,
    /// as it does after a kill.
    pub async fn commit(&mut self, commit: impl Future<Output = Result<(), ChangeError>>) -> Result<(), ChangeError> {
        let steps = std::mem::take(&mut self.steps);
        let outcome = commit.await;
        if outcome.is_err() {
            self.steps = steps;
        }
        outcome
    }

    /// Forgets the steps, for a caller that can undo the same by other means.
    pub fn discard(mut self) {
        self.steps.clear();
    }

    /// Undoes whatever has not been committed.
    pub async fn run(mut self) {
        if !self.steps.is_empty() {
            // The task finishes even if the caller is cancelled.
            let _ = tokio::spawn(run_backwards(std::mem::take(&mut self.steps))).await;
        }
    }
}

impl Drop for UndoLog {
    fn drop(&mut self) {
        if !self.steps.is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(run_backwards(std::mem::take(&mut self.steps)));
        }
    }
}

async fn run_backwards(steps: Vec<UndoStep>) {
    for step in steps.into_iter().rev() {
        step.await;
    }
}

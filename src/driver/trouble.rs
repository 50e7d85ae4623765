//! When a pool's state calls for an alert, and when it no longer does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Pool;
use super::pool::PoolState;
use crate::engine::{Duty, Failure};
use crate::telemetry::{Condition, Raised};

/// Failures with no stable instance between them.
const CRASH_LOOP: u32 = 3;
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// A burst is no alert, and a lull is not its end: either must last this many looks.
const LOOKS: u32 = 6;

#[derive(Default)]
pub(super) struct Trouble {
    raised: BTreeMap<Condition, Raised>,
    failures: u32,
    is_watching_queue: bool,
}

impl Pool {
    /// Only for a version with traffic: whoever deploys a broken one is told already.
    pub(super) fn raise(&self, state: &mut PoolState, condition: Condition, message: &str) {
        if state.engine.duty() == Duty::Traffic {
            state
                .trouble
                .raised
                .entry(condition)
                .or_insert_with(|| self.context.telemetry.raise_for(condition, &self.service.id, message));
        }
    }

    /// Without the build's output, which may hold secrets.
    pub(super) fn raise_obstacle(&self, state: &mut PoolState, cause: &str) {
        self.raise(
            state,
            Condition::StartFailed,
            &format!("it cannot run: {}", cause.lines().next().unwrap_or_default()),
        );
    }

    pub(super) fn note_failure(&self, state: &mut PoolState, failure: Failure, cause: &str, has_served: bool) {
        state.trouble.failures += u32::from(failure != Failure::NoCapacity);
        if !has_served {
            self.raise(state, Condition::StartFailed, &format!("an instance did not start: {cause}"));
        }
        if state.trouble.failures >= CRASH_LOOP {
            self.raise(
                state,
                Condition::CrashLoop,
                &format!("{CRASH_LOOP} instances in a row have failed; the last: {cause}"),
            );
        }
    }

    /// Called while requests wait.
    pub(super) fn watch_queue(self: &Arc<Self>, state: &mut PoolState) {
        if !state.trouble.is_watching_queue && state.engine.is_at_maximum() {
            state.trouble.is_watching_queue = true;
            self.context.control.spawn(self.clone().follow_queue());
        }
    }

    async fn follow_queue(self: Arc<Self>) {
        let (mut pressure, mut is_raised) = (1, false);
        while pressure > 0 {
            tokio::time::sleep(LOOK_INTERVAL).await;
            let state = &mut *self.state.lock();
            let is_full = !state.waiters.is_empty() && state.engine.is_at_maximum();
            pressure = if is_full { (pressure + 1).min(LOOKS) } else { pressure - 1 };
            if pressure == LOOKS && !std::mem::replace(&mut is_raised, true) {
                let (waiting, most) = (state.waiters.len(), state.engine.max_instances());
                self.raise(
                    state,
                    Condition::AtMaximum,
                    &format!("{waiting} waiting, at its maximum of {most} instances"),
                );
            }
        }
        let trouble = &mut self.state.lock().trouble;
        trouble.is_watching_queue = false;
        trouble.clear(Condition::AtMaximum);
    }
}

impl Trouble {
    pub fn clear(&mut self, condition: Condition) {
        self.raised.remove(&condition);
    }

    pub fn clear_all(&mut self) {
        self.raised.clear();
        self.failures = 0;
    }

    pub fn has_failures(&self) -> bool {
        self.failures > 0
    }

    pub fn note_stability(&mut self) {
        self.failures = 0;
        self.clear(Condition::CrashLoop);
    }
}

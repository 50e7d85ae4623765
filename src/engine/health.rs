//! Holds the results of an instance's readiness and liveness checks against their thresholds.

use super::instance::Instance;
use super::report::{CheckKind, CheckResult};
use super::time::Time;
use crate::config::Service;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fitness {
    Fit,
    /// The check has reached its `failure_threshold`, and has not reached its `success_threshold` since.
    Unfit,
}

/// `None` if the result says nothing about the instance.
pub(super) fn record_check(
    now: Time,
    instance: &mut Instance,
    kind: CheckKind,
    result: CheckResult,
    service: &Service,
) -> Option<Fitness> {
    let check = kind.of(&service.health)?;
    // A check that timed out on a busy instance may only have queued behind requests.
    let has_just_answered = instance.answered > 0 && now - instance.last_answer < check.timeout;
    if result == CheckResult::TimedOut && (instance.in_flight >= service.slots || has_just_answered) {
        return None;
    }

    let one_pass_is_enough = kind == CheckKind::Readiness && instance.is_serving();
    let streak = instance.streak(kind);
    if result == CheckResult::Passed {
        streak.passes = streak.passes.saturating_add(1);
        if one_pass_is_enough || streak.passes >= check.success_threshold {
            streak.failures = 0;
        }
    } else {
        streak.passes = 0;
        streak.failures = streak.failures.saturating_add(1);
    }
    Some(if streak.failures >= check.failure_threshold { Fitness::Unfit } else { Fitness::Fit })
}

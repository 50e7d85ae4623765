//! Asks whether an unused instance is at work, before it is set aside, and for as long as it is.

use std::time::Duration;

use super::action::Action;
use super::instance::Instance;
use super::notice::Notice;
use super::outbox::Outbox;
use super::report::{CpuQuery, Usage, WorkFinding};
use super::time::Time;
use super::work::Work;

/// Once work has been found, checks of this length follow each other until it ends.
const LATER_WINDOW: Duration = Duration::from_secs(2);

/// Whether a check has just found the instance idle. If none has, one is begun.
pub(super) fn confirms_idle(now: Time, instance: &mut Instance, idle_timeout: Duration, out: &mut Outbox) -> bool {
    if instance.work_watch.is_known_idle(now) {
        return true;
    }
    // A very short idle_timeout must still mean what it says.
    begin(now, instance, idle_timeout.min(Usage::SHORTEST_MEASURE), out);
    false
}

pub(super) fn conclude(now: Time, instance: &mut Instance, finding: WorkFinding, out: &mut Outbox) {
    if !instance.is_unused() {
        instance.work_watch.forget();
    }
    let before = instance.work();
    instance.work_watch.end_check(now, finding);
    let after = instance.work();
    if before.is_some() || after.is_some() {
        instance.last_active = now;
    }
    match (before, after) {
        (None, Some(work)) => out.notice(Notice::FoundWork(work)),
        (Some(Work::Computing { .. }), None) if instance.work_watch.has_computed_too_long(now) => {
            out.notice(Notice::ComputedTooLong);
        }
        _ => {}
    }
    if after.is_some() {
        begin(now, instance, LATER_WINDOW, out);
    }
}

fn begin(now: Time, instance: &mut Instance, window: Duration, out: &mut Outbox) {
    if !instance.work_watch.is_checking() {
        instance.work_watch.begin_check();
        let cpu = CpuQuery { window, idle_for: now - instance.last_active };
        out.push(Action::CheckForWork { id: instance.id, cpu });
    }
}

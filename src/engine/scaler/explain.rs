//! What the scaling settings mean for the count right now, in plain words.

use super::bottleneck::AppModel;
use crate::config::duration::show;
use crate::config::{Automatic, Regime};
use crate::engine::Time;

pub(super) fn bounds(regime: &Regime, active: u32) -> String {
    let Regime { min_instances: min, max_instances: max, .. } = *regime;
    if min > 0 && active <= min {
        format!("min_instances keeps {min} running.")
    } else if active >= max {
        format!("max_instances allows no more than {max}.")
    } else {
        format!("It may have {min} to {max} instances.")
    }
}

pub(super) fn app_model(app: AppModel) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(queue) = app.hidden_queue {
        lines.push(format!(
            "Latency shows that an instance serves only about {} at once, and scaling goes by that; \
             set max_concurrent_requests to match.",
            queue.at_once
        ));
    }
    if let Some(ceiling) = app.ceiling {
        lines.push(format!("More instances have not raised throughput, so none is added beyond {ceiling} for now."));
    }
    lines
}

pub(super) fn targets(settings: &Automatic) -> Vec<String> {
    let conditions = [
        settings.target_throughput_utilization.map(|share| format!("over {:.0}% of slots are in use", share * 100.0)),
        settings.target_cpu_utilization.map(|share| format!("CPU passes {:.0}% of a core for each", share * 100.0)),
        settings.target_latency.map(|target| format!("responses take over {}", show(target))),
        settings.max_pending_latency.map(|limit| format!("a request waits over {}", show(limit))),
    ];
    let mut lines = Vec::new();
    for condition in conditions.into_iter().flatten() {
        lines.push(format!("Instances are also added if {condition}."));
    }
    if settings.min_idle_instances > 0 {
        lines.push(format!("min_idle_instances keeps {} spare.", settings.min_idle_instances));
    }
    lines
}

/// `idle_since` is `None` while a request needs the last instance.
pub(super) fn last_instance(now: Time, settings: &Automatic, active: u32, idle_since: Option<Time>) -> String {
    if active == 0 {
        return "A request starts an instance at once.".into();
    }
    match (settings.idle_timeout, idle_since) {
        (Some(timeout), Some(since)) => {
            format!("With no request, the last instance goes in {}.", show((since + timeout) - now))
        }
        (Some(timeout), None) => format!("The last instance goes {} after it is last needed.", show(timeout)),
        (None, _) => "The last instance goes when waiting for the next request stops paying.".into(),
    }
}

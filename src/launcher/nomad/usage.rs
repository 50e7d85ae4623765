//! An instance's CPU and memory, which Nomad gives only when asked.

use std::time::Duration;

use http::Method;
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use super::api::{NomadApi, RETRY_PAUSE};
use crate::engine::Usage;
use crate::launcher::ProcessEvent;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);
/// A node measures a task every 5 s, and needs two measures for a figure. So this long after a request, the figure
/// covers only the time since.
const FRESH_AFTER: Duration = Duration::from_secs(12);
const MOST_BLANK_SAMPLES: u32 = 15;

/// Reports an allocation's usage, and returns only if its node turns out not to measure that.
pub(super) async fn follow(api: &NomadApi, allocation: &str, events: &UnboundedSender<ProcessEvent>) {
    let target = stats_target(allocation);
    let mut gap = RETRY_PAUSE;
    let mut blanks = 0;
    while blanks <= MOST_BLANK_SAMPLES {
        tokio::time::sleep(gap).await;
        let Ok(stats) = api.call(Method::GET, &target, None).await else { continue };
        if let Some(usage) = usage_in(&stats, gap) {
            let _ = events.send(ProcessEvent::Measured(usage));
            gap = SAMPLE_INTERVAL;
            blanks = 0;
        } else {
            blanks += 1;
        }
    }
    let remedy = "set `telemetry { publish_allocation_metrics = true }` on its node";
    let notice = format!("Nomad does not measure it, so CPU and memory settings have no effect; {remedy}");
    let _ = events.send(ProcessEvent::Notice(notice));
}

/// This is 0 if the node does not say.
pub(super) async fn cores_in_use(api: &NomadApi, allocation: &str, idle_for: Duration) -> f64 {
    tokio::time::sleep(FRESH_AFTER.saturating_sub(idle_for)).await;
    let Ok(stats) = api.call(Method::GET, &stats_target(allocation), None).await else { return 0.0 };
    usage_in(&stats, SAMPLE_INTERVAL).map_or(0.0, |usage| usage.cpu)
}

fn stats_target(allocation: &str) -> String {
    format!("client/allocation/{allocation}/stats")
}

fn usage_in(stats: &Value, over: Duration) -> Option<Usage> {
    let used = &stats["ResourceUsage"];
    let bytes_of = |name: &str| used["MemoryStats"][name].as_u64().filter(|bytes| *bytes > 0);
    // Which of the two is measured depends on the node's cgroups.
    let memory = bytes_of("RSS").or_else(|| bytes_of("Usage"))?;
    let percent = used["CpuStats"]["Percent"].as_f64().unwrap_or(0.0);
    Some(Usage { cpu: percent / 100.0, over, memory })
}

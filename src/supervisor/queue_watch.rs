//! Looks at a version's queue while requests wait, for its charts and for the `at_maximum` alert.

use std::sync::Arc;
use std::time::Duration;

use super::context::VersionContext;
use crate::telemetry::Condition;

const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// A burst is no alert, and a lull is not its end: either must last this many looks.
const LOOKS: u32 = 6;

/// Returns once the queue has stayed empty.
pub(super) async fn watch(version: Arc<VersionContext>) {
    let mut pressure = 0;
    loop {
        let waiting = version.sample_queue().waiting;
        if waiting > 0 && version.pool.inspect(|engine, _| engine.is_at_maximum()) {
            pressure = LOOKS.min(pressure + 1);
        } else {
            pressure = pressure.saturating_sub(1);
        }
        if pressure == LOOKS {
            let most = version.pool.inspect(|engine, _| engine.max_instances());
            let message = format!("{waiting} waiting, at its maximum of {most} instances");
            version.alerts.lock().raise(Condition::AtMaximum, &message);
        }
        if pressure == 0 {
            version.alerts.lock().clear(Condition::AtMaximum);
            if version.pool.stop_watching_queue() {
                return;
            }
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}

//! Readiness and liveness probes. They take no slot, and are no activity.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::time::{sleep, timeout};

use super::{Pool, lifecycle_request};
use crate::config::Check;
use crate::engine::{CheckKind, CheckResult, InstanceId, Report};
use crate::telemetry::{InstanceLog, Kind};
use crate::upstream::Connection;

/// Until the first pass, a request may be waiting.
const STARTING_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(super) struct Checker {
    pub pool: Arc<Pool>,
    pub id: InstanceId,
    pub log: Arc<InstanceLog>,
}

impl Checker {
    pub async fn await_readiness(self) -> Report {
        let mut last = String::new();
        while let Some(check) = &self.pool.service.health.readiness
            && self.probe(CheckKind::Readiness, check, &mut last).await != CheckResult::Passed
        {
            sleep(STARTING_INTERVAL).await;
        }
        Report::Checked(CheckKind::Readiness, CheckResult::Passed)
    }

    /// Runs both checks until it is dropped. `age` is how long the instance has lived.
    pub async fn keep_checking(self, age: Duration) {
        tokio::join!(self.repeat(CheckKind::Readiness, age), self.repeat(CheckKind::Liveness, age));
        std::future::pending().await
    }

    async fn repeat(&self, kind: CheckKind, age: Duration) {
        let Some(check) = kind.of(&self.pool.service.health) else { return };
        sleep(check.initial_delay.saturating_sub(age).max(check.interval)).await;
        let mut last = String::new();
        loop {
            let next = sleep(check.interval);
            let result = self.probe(kind, check, &mut last).await;
            self.pool.report(self.id, Report::Checked(kind, result));
            next.await;
        }
    }

    /// Logs the outcome if it differs from the `last`.
    async fn probe(&self, kind: CheckKind, check: &Check, last: &mut String) -> CheckResult {
        self.pool.make_way_for_probe(self.id);
        let ask = async {
            // An app may open a better listener after its first.
            let address = self.pool.state.lock().links.get(&self.id).and_then(|link| link.address.clone());
            let connection =
                Connection::open(&address.context("it has ended")?, self.pool.service.traffic.protocol, 0).await?;
            let Some(path) = &check.path else { return anyhow::Ok(None) };
            Ok(Some(lifecycle_request::Get::new(&self.pool, check.host.as_deref(), path, &[]).send(connection).await?))
        };
        let (result, outcome) = match timeout(check.timeout, ask).await {
            Ok(Ok(None)) => (CheckResult::Passed, "connected".into()),
            Ok(Ok(Some(status))) => {
                (if status.is_success() { CheckResult::Passed } else { CheckResult::Failed }, status.as_str().into())
            }
            Ok(Err(error)) => (CheckResult::Failed, error.to_string()),
            Err(_) => (CheckResult::TimedOut, "no answer in time".into()),
        };
        if *last != outcome {
            self.log.event(
                Kind::Check,
                &format!(
                    "{kind} check {}: {outcome}",
                    check.path.as_ref().map_or("by connecting", |path| path.as_str())
                ),
            );
            *last = outcome;
        }
        result
    }
}

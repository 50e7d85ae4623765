//! When a version's state calls for an alert, and when it no longer does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::config::VersionId;
use crate::engine::{Failure, VersionRole};
use crate::telemetry::{Condition, Entry, Kind, Raised, Telemetry};

/// This many failures with no stable instance between them are a crash loop.
const CRASH_LOOP: u32 = 3;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

pub struct VersionAlerts {
    telemetry: Arc<Telemetry>,
    id: VersionId,
    /// Only a version with traffic raises alerts, since whoever deploys a broken one is told already.
    has_traffic: bool,
    raised: BTreeMap<Condition, Raised>,
    failures_in_a_row: u32,
    /// Why the version cannot run, if it cannot.
    obstacle: Option<String>,
    /// When the log last said that the memory budget holds the version back.
    last_complaint: Option<Instant>,
}

impl VersionAlerts {
    pub(super) fn new(telemetry: Arc<Telemetry>, id: VersionId) -> Self {
        Self {
            telemetry,
            id,
            has_traffic: false,
            raised: BTreeMap::new(),
            failures_in_a_row: 0,
            obstacle: None,
            last_complaint: None,
        }
    }

    pub fn set_role(&mut self, role: VersionRole) {
        self.has_traffic = role == VersionRole::Traffic;
        match role {
            VersionRole::Traffic => self.raise_obstacle(),
            VersionRole::Paused => {}
            VersionRole::Addressed | VersionRole::Barred | VersionRole::Closed => {
                self.raised.clear();
                self.failures_in_a_row = 0;
            }
        }
    }

    /// Only the first line is used, since a build's output may hold secrets.
    pub fn set_obstacle(&mut self, cause: &str) {
        self.obstacle = Some(format!("it cannot run: {}", cause.lines().next().unwrap_or_default()));
        self.raise_obstacle();
    }

    pub(super) fn raise(&mut self, condition: Condition, message: &str) {
        if self.has_traffic {
            self.raised
                .entry(condition)
                .or_insert_with(|| self.telemetry.alerts.raise_for(condition, &self.id, message));
        }
    }

    pub(super) fn clear(&mut self, condition: Condition) {
        self.raised.remove(&condition);
    }

    pub(super) fn note_failure(&mut self, failure: Failure, cause: &str, has_served: bool) {
        // A full cluster is not the app's fault.
        if failure != Failure::NoCapacity {
            self.failures_in_a_row += 1;
        }
        if !has_served {
            self.raise(Condition::StartFailed, &format!("an instance did not start: {cause}"));
        }
        if self.failures_in_a_row >= CRASH_LOOP {
            let message = format!("{CRASH_LOOP} instances in a row have failed; the last: {cause}");
            self.raise(Condition::CrashLoop, &message);
        }
    }

    pub(super) fn has_failures(&self) -> bool {
        self.failures_in_a_row > 0
    }

    pub(super) fn note_stability(&mut self) {
        self.failures_in_a_row = 0;
        self.clear(Condition::CrashLoop);
    }

    pub(super) fn note_shortage(&mut self, message: &str) {
        if self.last_complaint.is_none_or(|last| last.elapsed() > COMPLAINT_INTERVAL) {
            self.last_complaint = Some(Instant::now());
            self.telemetry.record(Entry::now(&self.id, None, Kind::Held, message));
            self.raise(Condition::StartFailed, message);
        }
    }

    pub(super) fn note_end_of_shortage(&mut self) {
        if self.last_complaint.take().is_some() {
            self.clear(Condition::StartFailed);
        }
    }

    fn raise_obstacle(&mut self) {
        if let Some(obstacle) = self.obstacle.clone() {
            self.raise(Condition::StartFailed, &obstacle);
        }
    }
}

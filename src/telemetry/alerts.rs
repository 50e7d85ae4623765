//! Conditions that need an operator. Each is told once when it begins, and once when it ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::webhook::Webhook;
use super::{Entry, Kind, Telemetry, printable};
use crate::config::VersionId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Condition {
    StartFailed,
    CrashLoop,
    MetricUnavailable,
    AtMaximum,
    Certificate,
    /// Instances can be neither started nor ended.
    ScalingStuck,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alert {
    pub condition: Condition,
    /// A version, a host name or a cluster.
    pub subject: String,
    pub message: String,
    pub since: Timestamp,
}

pub struct Alerts {
    /// With how many guards hold each.
    active: Mutex<BTreeMap<(Condition, String), (Alert, usize)>>,
    pub(super) webhook: Webhook,
}

/// The condition lasts until this is dropped.
pub struct Raised {
    telemetry: Arc<Telemetry>,
    key: (Condition, String),
    version: Option<VersionId>,
}

impl Alerts {
    pub(super) fn start() -> Self {
        Self { active: Mutex::default(), webhook: Webhook::start() }
    }

    pub fn active(&self) -> Vec<Alert> {
        self.active.lock().values().map(|(alert, _)| alert.clone()).collect()
    }

    pub fn send_to(&self, url: Option<http::Uri>) {
        self.webhook.set_url(url);
    }

    /// At shutdown, when the end of a condition is no news.
    pub fn forget_all(&self) {
        self.active.lock().clear();
    }
}

impl Telemetry {
    pub fn raise(self: &Arc<Self>, condition: Condition, subject: &str, message: &str) -> Raised {
        self.raise_about(condition, subject.into(), None, message)
    }

    pub fn raise_for(self: &Arc<Self>, condition: Condition, version: &VersionId, message: &str) -> Raised {
        self.raise_about(condition, version.to_string(), Some(version.clone()), message)
    }

    fn raise_about(
        self: &Arc<Self>,
        condition: Condition,
        subject: String,
        version: Option<VersionId>,
        message: &str,
    ) -> Raised {
        let alert = Alert { condition, subject: subject.clone(), message: printable(message), since: Timestamp::now() };
        let raised = Raised { telemetry: self.clone(), key: (condition, subject), version };
        let mut active = self.alerts.active.lock();
        let (alert, holders) = active.entry(raised.key.clone()).or_insert((alert, 0));
        *holders += 1;
        if *holders == 1 {
            raised.tell(alert, true);
        }
        drop(active);
        raised
    }
}

impl Raised {
    fn tell(&self, alert: &Alert, is_firing: bool) {
        let Alert { condition, subject, message, .. } = alert;
        let news = if is_firing { format!("alert {condition}: {message}") } else { format!("cleared {condition}") };
        match &self.version {
            Some(version) => self.telemetry.record(Entry::now(version, None, Kind::Alert, &news)),
            None => self.telemetry.console.announce(&format!("{subject}: {news}")),
        }
        self.telemetry.alerts.webhook.send(alert, is_firing, &format!("{subject}: {news}"));
    }
}

impl Drop for Raised {
    fn drop(&mut self) {
        let mut active = self.telemetry.alerts.active.lock();
        let Some((alert, holders)) = active.get_mut(&self.key) else { return };
        *holders -= 1;
        if *holders == 0 {
            self.tell(alert, false);
            active.remove(&self.key);
        }
    }
}

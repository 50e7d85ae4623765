//! One job: waiting for its time, running it, and remembering both.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::times;
use crate::config::duration::show;
use crate::config::{CronJob, Login};
use crate::delivery::{Delivery, Destination, OwnRequest};
use crate::routing;
use crate::store::Table;
use crate::telemetry::Kind;
use crate::version::{Registry, Version};

/// Timers stand still while a machine is suspended, and know nothing of the clock being set.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

/// The address is the one that Google's cron comes from, which some apps check.
const HEADERS: &[(&str, &str)] =
    &[("x-appengine-cron", "true"), ("x-appengine-user-ip", "0.1.0.2"), ("x-forwarded-for", "0.1.0.2")];

pub(super) struct Job {
    pub settings: CronJob,
    /// What the database knows it by.
    pub key: String,
    pub memory: Arc<Mutex<Memory>>,
    /// Held through a run and its retries.
    pub running: Arc<tokio::sync::Mutex<()>>,
    /// It is no longer in the files. A run under way goes on.
    pub removed: Notify,
    pub registry: Arc<Registry>,
}

/// What outlasts a restart.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    pub next_run: Option<Timestamp>,
    pub last_run: Option<Run>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub began: Timestamp,
    pub succeeded: bool,
    /// The status, or why there was none.
    pub result: String,
}

impl Job {
    /// A run stays due until it has ended, so one that a restart missed or cut off is made up for.
    pub async fn keep_schedule(self: Arc<Self>, is_closing: Arc<AtomicBool>) {
        let CronJob { schedule, zone, .. } = &self.settings;
        // An earlier form of this job may still be running.
        drop(self.running.lock().await);
        let mut due = self.memory.lock().next_run.or_else(|| times::next_run(schedule, zone, Timestamp::now()));
        self.remember(|memory| memory.next_run = due).await;
        while let Some(time) = due {
            let turn = async {
                while let Ok(wait) = Duration::try_from(time.duration_since(Timestamp::now())) {
                    sleep(wait.min(CLOCK_CHECK)).await;
                }
                self.running.lock().await
            };
            let _running = tokio::select! {
                biased;
                () = self.removed.notified() => return,
                running = turn => running,
            };
            if is_closing.load(Relaxed) || (!self.run_with_retries().await && is_closing.load(Relaxed)) {
                return;
            }
            due = times::next_run(schedule, zone, Timestamp::now().max(time));
            self.remember(|memory| memory.next_run = due).await;
        }
    }

    async fn run_with_retries(&self) -> bool {
        let began = Instant::now();
        for retries in 0.. {
            if self.run_once().await.succeeded {
                return true;
            }
            let Some(pause) = times::retry_pause(&self.settings.retry, retries, began.elapsed()) else { break };
            if tokio::time::timeout(pause, self.removed.notified()).await.is_ok() {
                // Passed on, to end the schedule too.
                self.removed.notify_one();
                break;
            }
        }
        false
    }

    /// The caller holds `running`.
    pub async fn run_once(&self) -> Run {
        let (began, clock, url) = (Timestamp::now(), Instant::now(), &self.settings.url);
        let (version, answer) = self.send().await;
        let succeeded = answer.as_ref().is_ok_and(http::StatusCode::is_success);
        let run = Run {
            began,
            succeeded,
            result: answer.map_or_else(|error| format!("{error:#}"), |status| status.to_string()),
        };
        if let Some(version) = version {
            let verb = if succeeded { "ran" } else { "failed" };
            version.note(
                Kind::Cron,
                &format!("cron job {} {verb} after {}: {}", url.path(), show(clock.elapsed()), run.result),
            );
        }
        self.remember(|memory| memory.last_run = Some(run.clone())).await;
        run
    }

    /// Returns the version that had the request, with its answer.
    async fn send(&self) -> (Option<Arc<Version>>, anyhow::Result<http::StatusCode>) {
        let url = &self.settings.url;
        let Some(destination) = self.destination() else {
            return (None, Err(anyhow::anyhow!("its target is not in this project")));
        };
        if routing::login_for(&destination.version.service, url.path()) == Login::Required {
            let cause = anyhow::anyhow!("its path has `login: required`, which cron does not pass; use `login: admin`");
            return (Some(destination.version), Err(cause));
        }
        let request = OwnRequest {
            purpose: &format!("cron job {}", url.path()),
            host: None,
            path: url,
            headers: HEADERS,
            reroute: Some(&|| self.destination()),
        };
        let mut delivery = Delivery::to(destination);
        let answer = request.send(&mut delivery).await;
        (Some(delivery.version().clone()), answer.map_err(Into::into))
    }

    /// A job goes to the version that it names, or else to the one with the most traffic.
    fn destination(&self) -> Option<Destination> {
        let lineup = self.registry.lineup();
        let target = super::target_of(&self.settings, &lineup.project, &lineup.router)?;
        Some(Destination {
            version: lineup.versions[target.service][target.version.unwrap_or(0)].clone(),
            instance_number: None,
            names_version: target.version.is_some(),
        })
    }

    async fn remember(&self, change: impl FnOnce(&mut Memory)) {
        change(&mut self.memory.lock());
        let memory = self.memory.lock().clone();
        if let Err(error) = self.registry.project.database.put(Table::CronJobs, self.key.clone(), Some(&memory)).await {
            tracing::warn!("cannot store when cron job {} is due: {error:#}", self.settings.url.path());
        }
    }
}

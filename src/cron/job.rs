//! One job: it waits for its time, runs, and records both.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{anyhow, bail};
use http::StatusCode;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::record::{JobRecord, JobRun, JobStatus};
use super::targets::target_of;
use super::times;
use crate::config::duration::show;
use crate::config::{CronJob, Login};
use crate::delivery::{Delivery, Destination, OwnRequest};
use crate::routing;
use crate::store::Table;
use crate::telemetry::Kind;
use crate::version::Registry;

/// How often a waiting job reads the clock. Timers stand still while a machine is suspended, and do not notice when
/// the clock is set.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

/// The address is the one that Google's cron comes from, which some apps check.
const HEADERS: &[(&str, &str)] =
    &[("x-appengine-cron", "true"), ("x-appengine-user-ip", "0.1.0.2"), ("x-forwarded-for", "0.1.0.2")];

pub(super) struct ScheduledJob {
    pub settings: CronJob,
    /// The key of the job's record in the database.
    pub key: String,
    record: Arc<Mutex<JobRecord>>,
    /// This lock is held through a run and its retries.
    running: Arc<tokio::sync::Mutex<()>>,
    removed: Notify,
    registry: Arc<Registry>,
}

impl ScheduledJob {
    pub fn new(settings: CronJob, key: String, record: JobRecord, registry: Arc<Registry>) -> Self {
        let record = Arc::new(Mutex::new(record));
        Self { settings, key, record, running: Arc::default(), removed: Notify::new(), registry }
    }

    /// Removes this job, and returns one with new settings. The two share a record, and never run at once.
    pub fn replace(&self, settings: CronJob) -> Self {
        self.remove();
        Self {
            settings,
            key: self.key.clone(),
            record: self.record.clone(),
            running: self.running.clone(),
            removed: Notify::new(),
            registry: self.registry.clone(),
        }
    }

    /// Ends the job's schedule. A run under way goes on.
    pub fn remove(&self) {
        self.removed.notify_one();
    }

    pub fn status(&self, number: usize) -> JobStatus {
        let lineup = self.registry.lineup();
        let target = target_of(&self.settings, &lineup.project, &lineup.router);
        JobStatus {
            number,
            url: self.settings.url.to_string(),
            schedule: self.settings.schedule_text.clone(),
            description: self.settings.description.clone(),
            service: target.map(|target| lineup.router.offers()[target.service].name().clone()),
            running: self.running.try_lock().is_err(),
            record: self.record.lock().clone(),
        }
    }

    /// A run stays due until it has ended, so one that a restart missed or cut off is made up for.
    pub async fn keep_schedule(self: Arc<Self>, is_closing: Arc<AtomicBool>) {
        let CronJob { schedule, zone, .. } = &self.settings;
        let stored_time = {
            // The job that this one replaces may still be running, and sets the next time when it ends.
            let _running = self.running.lock().await;
            self.record.lock().next_run
        };
        let mut due = stored_time.or_else(|| times::next_run(schedule, zone, Timestamp::now()));
        self.update_record(|record| record.next_run = due).await;
        while let Some(time) = due {
            let turn = async {
                sleep_until(time).await;
                self.running.lock().await
            };
            let _running = tokio::select! {
                biased;
                () = self.removed.notified() => return,
                running = turn => running,
            };
            if is_closing.load(Relaxed) {
                return;
            }
            let succeeded = self.run_with_retries().await;
            if !succeeded && is_closing.load(Relaxed) {
                return;
            }
            due = times::next_run(schedule, zone, Timestamp::now().max(time));
            self.update_record(|record| record.next_run = due).await;
        }
    }

    pub async fn run_unless_running(&self) -> Option<JobRun> {
        let _running = self.running.try_lock().ok()?;
        Some(self.run_once().await)
    }

    /// Returns whether a try succeeded.
    async fn run_with_retries(&self) -> bool {
        let began = Instant::now();
        for retries in 0.. {
            if self.run_once().await.succeeded {
                return true;
            }
            let Some(pause) = times::retry_pause(&self.settings.retry, retries, began.elapsed()) else { break };
            if timeout(pause, self.removed.notified()).await.is_ok() {
                // This wait has used up the notice, and the schedule needs it too.
                self.remove();
                break;
            }
        }
        false
    }

    /// The caller holds `running`.
    async fn run_once(&self) -> JobRun {
        let began = Timestamp::now();
        let stopwatch = Instant::now();
        let run = match self.destination() {
            None => run_from(began, Err(anyhow!("its target is not in this project"))),
            Some(destination) => {
                let mut delivery = Delivery::to(destination);
                let run = run_from(began, self.send(&mut delivery).await);
                let path = self.settings.url.path();
                let verb = if run.succeeded { "ran" } else { "failed" };
                let message = format!("cron job {path} {verb} after {}: {}", show(stopwatch.elapsed()), run.result);
                delivery.version().note(Kind::Cron, &message);
                run
            }
        };
        self.update_record(|record| record.last_run = Some(run.clone())).await;
        run
    }

    async fn send(&self, delivery: &mut Delivery) -> anyhow::Result<StatusCode> {
        let url = &self.settings.url;
        if routing::login_for(&delivery.version().service, url.path()) == Login::Required {
            bail!("its path has `login: required`, which cron does not pass; use `login: admin`");
        }
        let request = OwnRequest {
            purpose: &format!("cron job {}", url.path()),
            host: None,
            path: url,
            headers: HEADERS,
            reroute: Some(&|| self.destination()),
        };
        Ok(request.send(delivery).await?)
    }

    /// A job goes to the version that it names, or else to the one with the most traffic.
    fn destination(&self) -> Option<Destination> {
        let lineup = self.registry.lineup();
        let target = target_of(&self.settings, &lineup.project, &lineup.router)?;
        Some(Destination {
            version: lineup.versions[target.service][target.version.unwrap_or(0)].clone(),
            instance_number: None,
            names_version: target.version.is_some(),
        })
    }

    async fn update_record(&self, change: impl FnOnce(&mut JobRecord)) {
        change(&mut self.record.lock());
        let record = self.record.lock().clone();
        if let Err(error) = self.registry.project.database.put(Table::CronJobs, self.key.clone(), Some(&record)).await {
            tracing::warn!("cannot store when cron job {} is due: {error:#}", self.settings.url.path());
        }
    }
}

fn run_from(began: Timestamp, answer: anyhow::Result<StatusCode>) -> JobRun {
    match answer {
        Ok(status) => JobRun { began, succeeded: status.is_success(), result: status.to_string() },
        Err(error) => JobRun { began, succeeded: false, result: format!("{error:#}") },
    }
}

async fn sleep_until(time: Timestamp) {
    // The conversion fails once the time is past.
    while let Ok(wait) = Duration::try_from(time.duration_since(Timestamp::now())) {
        sleep(wait.min(CLOCK_CHECK)).await;
    }
}

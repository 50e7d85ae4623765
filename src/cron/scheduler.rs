//! A project's set of jobs, which follows its files.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::job::ScheduledJob;
use super::record::{JobRecord, JobRun, JobStatus};
use crate::config::{CronJob, Name};
use crate::exec::CommandRunner;
use crate::store::Table;
use crate::version::Registry;

pub struct Cron {
    registry: Arc<Registry>,
    runner: Arc<CommandRunner>,
    /// If this is false, jobs run only on command.
    keeps_schedules: bool,
    jobs: Mutex<Vec<Arc<ScheduledJob>>>,
    is_closing: Arc<AtomicBool>,
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("no job has this number, url or command; `idlewake cron list` shows them")]
    Unknown,
    #[error("several jobs have this url or command; give the number from `idlewake cron list`")]
    Ambiguous,
    #[error("it is running now")]
    Running,
}

impl Cron {
    pub fn new(registry: Arc<Registry>, runner: Arc<CommandRunner>, keeps_schedules: bool) -> Self {
        Self { registry, runner, keeps_schedules, jobs: Mutex::default(), is_closing: Arc::default() }
    }

    /// Returns a function that puts the `wanted` jobs in place of the present ones. Nothing changes until it is called.
    pub fn prepare<'a>(&'a self, wanted: &'a [CronJob]) -> anyhow::Result<impl FnOnce() + 'a> {
        let stored = self.registry.project.database.documents::<JobRecord>(Table::CronJobs)?;
        Ok(move || self.replace_jobs(wanted, stored))
    }

    /// A job that has not changed is left as it is.
    fn replace_jobs(&self, wanted: &[CronJob], mut stored: HashMap<String, JobRecord>) {
        let mut jobs = self.jobs.lock();
        if jobs.iter().map(|job| &job.settings).eq(wanted) {
            return;
        }
        let mut earlier: HashMap<_, _> = jobs.drain(..).map(|job| (job.key.clone(), job)).collect();
        for (settings, key) in wanted.iter().zip(keys_of(wanted)) {
            let record = stored.remove(&key).unwrap_or_default();
            jobs.push(match earlier.remove(&key) {
                Some(job) if job.settings == *settings => job,
                Some(job) => self.start(job.replace(settings.clone())),
                None => self.start(ScheduledJob::new(
                    settings.clone(),
                    key,
                    record,
                    self.registry.clone(),
                    self.runner.clone(),
                )),
            });
        }
        for job in earlier.values() {
            job.remove();
        }
        // Serving one file of a project reads no jobs, and must not forget their records.
        if !wanted.is_empty() {
            for key in stored.into_keys() {
                let database = self.registry.project.database.clone();
                tokio::spawn(async move { database.put(Table::CronJobs, key, None::<&JobRecord>).await });
            }
        }
    }

    fn start(&self, job: ScheduledJob) -> Arc<ScheduledJob> {
        let job = Arc::new(job);
        if self.keeps_schedules {
            tokio::spawn(job.clone().keep_schedule(self.is_closing.clone()));
        }
        job
    }

    /// No run begins after this call. A run under way is drained like any request.
    pub fn close(&self) {
        self.is_closing.store(true, Relaxed);
    }

    pub fn list(&self) -> Vec<JobStatus> {
        let jobs = self.jobs.lock().clone();
        jobs.iter().zip(1..).map(|(job, number)| job.status(number)).collect()
    }

    /// Runs a job once, with no retries, and leaves its schedule as it is.
    pub async fn run_now(&self, choice: &str) -> Result<JobRun, RunError> {
        let job = self.find(choice)?;
        // The run has a task of its own, since the app goes on with the job even if the caller leaves.
        let run = tokio::spawn(async move { job.run_unless_running().await.ok_or(RunError::Running) });
        run.await.unwrap_or(Err(RunError::Unknown))
    }

    /// The `choice` is a number, a url or a command. Jobs that do the same to one target are alike, so the first
    /// stands for all of them.
    fn find(&self, choice: &str) -> Result<Arc<ScheduledJob>, RunError> {
        let jobs = self.jobs.lock();
        let mut found = Vec::new();
        for (job, number) in jobs.iter().zip(1usize..) {
            if choice.parse() == Ok(number) || job.settings.action.to_string() == choice {
                found.push(job);
            }
        }
        let first = *found.first().ok_or(RunError::Unknown)?;
        if found.iter().any(|job| job.settings.target != first.settings.target) {
            return Err(RunError::Ambiguous);
        }
        Ok(first.clone())
    }
}

/// The jobs' keys in the database, which are a stored format. A final number tells equal jobs apart.
fn keys_of(jobs: &[CronJob]) -> Vec<String> {
    let mut counts: HashMap<String, u32> = HashMap::new();
    let mut keys = Vec::new();
    for job in jobs {
        let target = job.target.iter().map(Name::as_str).collect::<Vec<_>>().join(".");
        let zone = job.zone.iana_name().unwrap_or_default();
        let identity = format!("{} {zone} {target} {}", job.schedule_text, job.action);
        let count = counts.entry(identity.clone()).or_default();
        keys.push(format!("{identity} {count}"));
        *count += 1;
    }
    keys
}

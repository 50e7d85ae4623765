//! Requests sent on a schedule. A job wakes its service, and never overlaps itself.

mod job;
mod times;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

pub use job::{Memory, Run};

use crate::config::{CronJob, Name, Problem, Problems, Project};
use crate::routing::{Client, Router, Target};
use crate::store::Table;
use crate::version::Registry;
use job::Job;

pub struct Cron {
    registry: Arc<Registry>,
    /// Otherwise jobs run only on command.
    keeps_schedules: bool,
    jobs: Mutex<Vec<Arc<Job>>>,
    is_closing: Arc<AtomicBool>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobStatus {
    /// Its place in the file, from 1.
    pub number: usize,
    pub url: String,
    pub schedule: String,
    pub description: Option<String>,
    pub service: Option<Name>,
    pub running: bool,
    #[serde(flatten)]
    pub memory: Memory,
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("no job has this number or url; `idlewake cron list` shows them")]
    Unknown,
    #[error("several jobs have this url; give the number from `idlewake cron list`")]
    Ambiguous,
    #[error("it is running now")]
    Running,
}

impl Cron {
    pub fn new(registry: Arc<Registry>, keeps_schedules: bool) -> Self {
        Self { registry, keeps_schedules, jobs: Mutex::default(), is_closing: Arc::default() }
    }

    /// Nothing changes until the result is called. That takes up these jobs in place of the earlier ones.
    pub fn prepare<'a>(&'a self, wanted: &'a [CronJob]) -> anyhow::Result<impl FnOnce() + 'a> {
        let stored = self.registry.project.database.documents::<Memory>(Table::CronJobs)?;
        Ok(move || self.follow(wanted, stored))
    }

    /// A job that has not changed is left as it is.
    fn follow(&self, wanted: &[CronJob], mut stored: HashMap<String, Memory>) {
        let mut jobs = self.jobs.lock();
        if jobs.iter().map(|job| &job.settings).eq(wanted) {
            return;
        }
        let mut twins = HashMap::new();
        let mut earlier: HashMap<_, _> = jobs.drain(..).map(|job| (job.key.clone(), job)).collect();
        for settings in wanted {
            let target = settings.target.iter().map(Name::as_str).collect::<Vec<_>>().join(".");
            let zone = settings.zone.iana_name().unwrap_or_default();
            let identity = format!("{} {zone} {target} {}", settings.schedule_text, settings.url);
            let key =
                format!("{identity} {}", twins.entry(identity.clone()).and_modify(|count| *count += 1).or_insert(0));
            let memory = stored.remove(&key).unwrap_or_default();
            let (memory, running) = match earlier.remove(&key) {
                Some(job) if job.settings == *settings => {
                    jobs.push(job);
                    continue;
                }
                Some(job) => {
                    job.removed.notify_one();
                    (job.memory.clone(), job.running.clone())
                }
                None => (Arc::new(memory.into()), Arc::default()),
            };
            let job = Arc::new(Job {
                settings: settings.clone(),
                key,
                memory,
                running,
                removed: Notify::new(),
                registry: self.registry.clone(),
            });
            if self.keeps_schedules {
                tokio::spawn(job.clone().keep_schedule(self.is_closing.clone()));
            }
            jobs.push(job);
        }
        earlier.values().for_each(|job| job.removed.notify_one());
        // Serving one file of a project reads no jobs, and must not forget them.
        for key in stored.into_keys().filter(|_| !wanted.is_empty()) {
            let database = self.registry.project.database.clone();
            tokio::spawn(async move { database.put(Table::CronJobs, key, None::<&Memory>).await });
        }
    }

    /// No run begins after this. One under way is drained like any request.
    pub fn close(&self) {
        self.is_closing.store(true, Relaxed);
    }

    pub fn list(&self) -> Vec<JobStatus> {
        let lineup = self.registry.lineup();
        let status = |(job, number): (&Arc<Job>, usize)| JobStatus {
            number,
            url: job.settings.url.to_string(),
            schedule: job.settings.schedule_text.clone(),
            description: job.settings.description.clone(),
            service: target_of(&job.settings, &lineup.project, &lineup.router)
                .map(|target| lineup.router.offers()[target.service].name().clone()),
            running: job.running.try_lock().is_err(),
            memory: job.memory.lock().clone(),
        };
        self.jobs.lock().iter().zip(1..).map(status).collect()
    }

    /// Once, with no retries, and leaving its schedule as it is. `which` is a number or a url.
    pub async fn run_now(&self, which: &str) -> Result<Run, RunError> {
        let jobs = self.jobs.lock().clone();
        let mut found = jobs
            .iter()
            .zip(1usize..)
            .filter(|(job, number)| which.parse() == Ok(*number) || job.settings.url == which)
            .map(|(job, _)| job);
        let job = found.next().ok_or(RunError::Unknown)?.clone();
        if found.any(|other| other.settings.target != job.settings.target) {
            return Err(RunError::Ambiguous);
        }
        // In a task, since the app would go on with the job even if our caller left.
        let run = tokio::spawn(async move {
            let _running = job.running.try_lock().map_err(|_| RunError::Running)?;
            Ok(job.run_once().await)
        });
        run.await.unwrap_or(Err(RunError::Unknown))
    }
}

/// Refuses the jobs that are aimed at a worker.
pub fn check(project: &Project) -> Result<(), Problems> {
    let router = std::cell::LazyCell::new(|| Router::of_files(project));
    let mut problems = Vec::new();
    for job in &project.cron {
        let Some(target) = target_of(job, project, &router) else { continue };
        let service = &router.offers()[target.service].versions[0];
        if !service.serves_http() {
            problems.push(job.place.problem(
                format!("this job is a request to `{}`, which has `http: false`", service.id.service),
                "set `target` to a service that takes requests",
            ));
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(Problems(problems)) }
}

/// For the jobs that have nowhere to go.
pub fn warnings(project: &Project) -> Vec<Problem> {
    let router = std::cell::LazyCell::new(|| Router::of_files(project));
    let strays = project.cron.iter().filter(|job| target_of(job, project, &router).is_none());
    strays
        .map(|job| {
            job.place
                .problem("this job's service is not in the project, so it will not run", "set `target` to one that is")
        })
        .collect()
}

/// As a request to the target's name at Google would be routed, so that dispatch rules beat the target.
fn target_of(job: &CronJob, project: &Project, router: &Router) -> Option<Target> {
    let names: String = job.target.iter().map(|name| format!("{name}.")).collect();
    router.resolve(&format!("{names}localhost"), Client::Local)?;
    router.route(&format!("{names}{}.appspot.com", project.name), job.url.path(), Client::Local)
}

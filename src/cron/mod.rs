//! Requests sent on a schedule. A job wakes its service, and never overlaps itself.

mod job;
mod times;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

pub use job::{Memory, Run};

use crate::config::{CronJob, Name, Problem, Project};
use crate::driver::{Context, Pool};
use crate::routing::{Client, Router};
use job::Job;

pub struct Cron {
    jobs: Vec<Arc<Job>>,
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
    /// `pools` are in the order of the project's services.
    pub fn new(project: &Project, pools: &[Arc<Pool>], context: &Arc<Context>) -> anyhow::Result<Self> {
        let (router, mut stored, mut twins) = (Router::new(project), context.database.cron_jobs()?, HashMap::new());
        let mut job = |(index, settings): (usize, &CronJob)| {
            let (target, zone) = (
                settings.target.iter().map(Name::as_str).collect::<Vec<_>>().join("."),
                settings.zone.iana_name().unwrap_or_default(),
            );
            let identity = format!("{} {zone} {target} {}", settings.schedule_text, settings.url);
            let key =
                format!("{identity} {}", twins.entry(identity.clone()).and_modify(|count| *count += 1).or_insert(0));
            let memory: Memory =
                stored.remove(&key).map(|text| serde_json::from_str(&text)).transpose()?.unwrap_or_default();
            anyhow::Ok(Arc::new(Job {
                number: index + 1,
                pool: service_of(settings, project, &router).map(|service| pools[service].clone()),
                settings: settings.clone(),
                key,
                memory: memory.into(),
                running: tokio::sync::Mutex::default(),
                context: context.clone(),
            }))
        };
        let jobs = project.cron.iter().enumerate().map(&mut job).collect::<Result<Vec<_>, _>>()?;
        // Serving one file of a project reads no jobs, and must not forget them.
        if !jobs.is_empty() {
            stored.keys().try_for_each(|key| context.database.forget_cron_job(key))?;
        }
        Ok(Self { jobs, is_closing: Arc::default() })
    }

    /// Without this, jobs run only on command.
    pub fn keep_schedules(&self) {
        for job in self.jobs.iter().filter(|job| job.pool.is_some()) {
            tokio::spawn(job.clone().keep_schedule(self.is_closing.clone()));
        }
    }

    /// No run begins after this. One under way is drained like any request.
    pub fn close(&self) {
        self.is_closing.store(true, Relaxed);
    }

    pub fn list(&self) -> Vec<JobStatus> {
        let status = |job: &Arc<Job>| JobStatus {
            number: job.number,
            url: job.settings.url.to_string(),
            schedule: job.settings.schedule_text.clone(),
            description: job.settings.description.clone(),
            service: job.pool.as_ref().map(|pool| pool.service.id.service.clone()),
            running: job.running.try_lock().is_err(),
            memory: job.memory.lock().clone(),
        };
        self.jobs.iter().map(status).collect()
    }

    /// Once, with no retries, and leaving its schedule as it is. `which` is a number or a url.
    pub async fn run_now(&self, which: &str) -> Result<Run, RunError> {
        let mut found = self.jobs.iter().filter(|job| which.parse() == Ok(job.number) || job.settings.url == which);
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

/// For the jobs that have nowhere to go.
pub fn warnings(project: &Project) -> Vec<Problem> {
    let router = Router::new(project);
    let strays = project.cron.iter().filter(|job| service_of(job, project, &router).is_none());
    strays
        .map(|job| {
            job.place
                .problem("this job's service is not in the project, so it will not run", "set `target` to one that is")
        })
        .collect()
}

/// As a request to the target's name at Google would be routed, so that dispatch rules beat the target.
fn service_of(job: &CronJob, project: &Project, router: &Router) -> Option<usize> {
    let names: String = job.target.iter().map(|name| format!("{name}.")).collect();
    router.resolve(&format!("{names}localhost"), Client::Local)?;
    Some(router.route(&format!("{names}{}.appspot.com", project.name), job.url.path(), Client::Local)?.service)
}

//! One job: waiting for its time, running it, and remembering both.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::times;
use crate::config::duration::show;
use crate::config::{CronJob, Login};
use crate::driver::{Context, Pool};
use crate::routing;
use crate::telemetry::Kind;

/// Timers stand still while a machine is suspended, and know nothing of the clock being set.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

pub(super) struct Job {
    pub number: usize,
    pub settings: CronJob,
    /// What the database knows it by.
    pub key: String,
    /// `None` if its target is not in the project.
    pub pool: Option<Arc<Pool>>,
    pub memory: Mutex<Memory>,
    /// Held through a run and its retries.
    pub running: tokio::sync::Mutex<()>,
    pub context: Arc<Context>,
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
        let mut due = self.memory.lock().next_run.or_else(|| times::next_run(schedule, zone, Timestamp::now()));
        while let Some(time) = due {
            self.remember(|memory| memory.next_run = due).await;
            while let Ok(wait) = Duration::try_from(time.duration_since(Timestamp::now())) {
                sleep(wait.min(CLOCK_CHECK)).await;
            }
            let _running = self.running.lock().await;
            if is_closing.load(Relaxed) || (!self.run_with_retries().await && is_closing.load(Relaxed)) {
                return;
            }
            due = times::next_run(schedule, zone, Timestamp::now().max(time));
        }
    }

    async fn run_with_retries(&self) -> bool {
        let began = Instant::now();
        for retries in 0.. {
            if self.run_once().await.succeeded {
                return true;
            }
            let Some(pause) = times::retry_pause(&self.settings.retry, retries, began.elapsed()) else { break };
            sleep(pause).await;
        }
        false
    }

    /// The caller holds `running`.
    pub async fn run_once(&self) -> Run {
        let (began, clock, url) = (Timestamp::now(), Instant::now(), &self.settings.url);
        let answer = match &self.pool {
            None => Err(anyhow::anyhow!("its target is not in this project")),
            Some(pool) if routing::login_for_app(&pool.service.handlers, url.path()) == Login::Required => {
                Err(anyhow::anyhow!("its path has `login: required`, which cron does not pass; use `login: admin`"))
            }
            Some(pool) => pool.send_cron_request(url).await,
        };
        let succeeded = answer.as_ref().is_ok_and(http::StatusCode::is_success);
        let run = Run {
            began,
            succeeded,
            result: answer.map_or_else(|error| format!("{error:#}"), |status| status.to_string()),
        };
        if let Some(pool) = &self.pool {
            let verb = if succeeded { "ran" } else { "failed" };
            pool.note(
                Kind::Cron,
                &format!("cron job {} {verb} after {}: {}", url.path(), show(clock.elapsed()), run.result),
            );
        }
        self.remember(|memory| memory.last_run = Some(run.clone())).await;
        run
    }

    async fn remember(&self, change: impl FnOnce(&mut Memory)) {
        change(&mut self.memory.lock());
        let (context, key, memory) = (self.context.clone(), self.key.clone(), self.memory.lock().clone());
        let store = move || anyhow::Ok(context.database.remember_cron_job(&key, &serde_json::to_string(&memory)?)?);
        if let Ok(Err(error)) = tokio::task::spawn_blocking(store).await {
            tracing::warn!("cannot store when cron job {} is due: {error}", self.settings.url.path());
        }
    }
}

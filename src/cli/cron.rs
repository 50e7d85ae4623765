//! `idlewake cron list` and `cron run`

use std::io::{self, Write};

use anyhow::ensure;
use idlewake_loadgen::report::table;

use super::output::{NO_VALUE, local_time, print_json};
use crate::admin::AdminClient;
use crate::cron::JobStatus;

#[derive(clap::Subcommand)]
pub enum CronVerb {
    /// Show each job, with its next and last run
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Run a job now, and wait for its end
    Run {
        /// Its number in the list, its url or its command
        job: String,
    },
}

pub async fn run(verb: CronVerb, admin: &AdminClient) -> anyhow::Result<()> {
    match verb {
        CronVerb::List { json: true } => print_json(&admin.cron_jobs().await?),
        CronVerb::List { json: false } => {
            let jobs = admin.cron_jobs().await?;
            let header = ["JOB", "URL OR COMMAND", "SERVICE", "SCHEDULE", "NEXT", "LAST"];
            Ok(table::print(&mut io::stdout(), header, jobs.iter().map(row))?)
        }
        CronVerb::Run { job } => {
            let run = admin.run_cron_job(&job).await?;
            ensure!(run.succeeded, "the job failed: {}", run.result);
            Ok(writeln!(io::stdout(), "{}", run.result)?)
        }
    }
}

fn row(job: &JobStatus) -> [String; 6] {
    let service = job.service.as_ref().map_or(NO_VALUE.into(), ToString::to_string);
    let next = match job.record.next_run {
        _ if job.running => "running".into(),
        Some(time) => local_time(time),
        None => NO_VALUE.into(),
    };
    let last = match &job.record.last_run {
        Some(run) => format!("{}: {}", local_time(run.began), run.summary()),
        None => NO_VALUE.into(),
    };
    let action = job.url.as_deref().or(job.command.as_deref()).unwrap_or_default().replace('\n', "; ");
    [job.number.to_string(), action, service, job.schedule.clone(), next, last]
}

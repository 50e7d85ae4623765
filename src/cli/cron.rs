//! `idlewake cron list` and `cron run`

use std::io::{self, Write};

use anyhow::ensure;
use idlewake_loadgen::report::table;

use super::values::local_time;
use crate::admin::AdminClient;
use crate::cron::JobStatus;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Show each job, with its next and last run
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Run a job now, and wait for its answer
    Run {
        /// Its number in the list, or its url
        job: String,
    },
}

pub async fn run(verb: Verb, admin: &AdminClient) -> anyhow::Result<()> {
    match verb {
        Verb::List { json: true } => super::print_json(&admin.cron_jobs().await?),
        Verb::List { json: false } => {
            let jobs = admin.cron_jobs().await?;
            Ok(table::print(
                &mut io::stdout(),
                ["JOB", "URL", "SERVICE", "SCHEDULE", "NEXT", "LAST"],
                jobs.iter().map(row),
            )?)
        }
        Verb::Run { job } => {
            let run = admin.run_cron_job(&job).await?;
            ensure!(run.succeeded, "the job failed: {}", run.result);
            Ok(writeln!(io::stdout(), "{}", run.result)?)
        }
    }
}

fn row(job: &JobStatus) -> [String; 6] {
    [
        job.number.to_string(),
        job.url.clone(),
        job.service.as_ref().map_or("-".into(), ToString::to_string),
        job.schedule.clone(),
        if job.running { "running".into() } else { job.memory.next_run.map_or("-".into(), local_time) },
        job.memory.last_run.as_ref().map_or("-".into(), |run| format!("{}: {}", local_time(run.began), run.result)),
    ]
}

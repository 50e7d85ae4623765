//! What is stored and shown about a job.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::Name;

/// What the database keeps of a job across restarts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobRecord {
    pub next_run: Option<Timestamp>,
    pub last_run: Option<JobRun>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobRun {
    pub began: Timestamp,
    pub succeeded: bool,
    /// The response's status or the command's, or why there was none. A failed command's last output follows it.
    pub result: String,
}

impl JobRun {
    /// The result without a command's output.
    pub fn summary(&self) -> &str {
        self.result.lines().next().unwrap_or_default()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobStatus {
    /// The job's place in its file, from 1.
    pub number: usize,
    /// A job has either a url or a command.
    pub url: Option<String>,
    pub command: Option<String>,
    pub schedule: String,
    pub description: Option<String>,
    pub service: Option<Name>,
    pub running: bool,
    #[serde(flatten)]
    pub record: JobRecord,
}

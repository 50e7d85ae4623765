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
    /// The response's status, or why there was no response.
    pub result: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobStatus {
    /// The job's place in its file, from 1.
    pub number: usize,
    pub url: String,
    pub schedule: String,
    pub description: Option<String>,
    pub service: Option<Name>,
    pub running: bool,
    #[serde(flatten)]
    pub record: JobRecord,
}

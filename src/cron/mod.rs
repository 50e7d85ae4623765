//! Requests and commands on a schedule. A job wakes what it needs, and never overlaps itself.

mod action;
mod job;
mod record;
mod scheduler;
mod targets;
mod times;

pub use record::{JobRecord, JobRun, JobStatus};
pub use scheduler::{Cron, RunError};
pub use targets::{check, warnings};

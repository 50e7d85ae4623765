//! Requests sent on a schedule. A job wakes its service, and never overlaps itself.

mod job;
mod record;
mod scheduler;
mod targets;
mod times;

pub use record::{JobRecord, JobRun, JobStatus};
pub use scheduler::{Cron, RunError};
pub use targets::{check, warnings};

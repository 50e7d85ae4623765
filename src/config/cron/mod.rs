//! `cron.yaml`: requests to send and commands to run on a schedule.

mod job;
mod schedule;

pub(super) use job::read;
pub use job::{CronJob, JobAction, Retry};
pub use schedule::{Days, Schedule};

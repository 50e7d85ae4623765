//! `cron.yaml`: requests to send on a schedule.

mod job;
mod schedule;

pub(super) use job::read;
pub use job::{CronJob, Retry};
pub use schedule::{Days, Schedule};

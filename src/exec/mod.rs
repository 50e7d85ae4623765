//! One command in a version's environment: its `release`, a cron job's, or that of `idlewake exec`.
//!
//! A command runs under a keeper, as an instance that listens on nothing, so none of its processes outlives it.

mod error;
mod runner;
mod running;

pub use error::{ExecError, ScriptError};
pub use runner::{CommandOrder, CommandRunner, ServiceAddress, ServiceAddresses};
pub use running::RunningCommand;

//! A shell command that runs to its end, such as a `release` or a cron job's.

use std::time::Duration;

use super::error::Result;
use super::section::{Field, Section};

#[derive(Clone, Debug, PartialEq)]
pub struct Script {
    pub command: String,
    pub timeout: Duration,
}

impl Script {
    /// Reads the keys `command` and `timeout`.
    pub(super) fn read(keys: &Section<'_>, usual_timeout: Duration) -> Result<Self> {
        let mut script = Self::of_command(keys.require("command", "a shell command")?, usual_timeout)?;
        if let Some(timeout) = keys.read("timeout", Field::positive_duration)? {
            script.timeout = timeout;
        }
        Ok(script)
    }

    pub(super) fn of_command(field: Field<'_>, timeout: Duration) -> Result<Self> {
        let command = field.command()?;
        if command.is_empty() {
            return Err(field.problem("is empty", "give a shell command, or remove the key"));
        }
        Ok(Self { command: command.into(), timeout })
    }
}

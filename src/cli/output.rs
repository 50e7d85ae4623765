//! Forms of output that several commands share.

use std::fmt::Display;
use std::io::{self, Write};

/// What a table shows in a cell that has no value.
pub const NO_VALUE: &str = "-";

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

pub fn print_warnings(warnings: &[impl Display]) {
    for warning in warnings {
        eprintln!("warning: {warning}");
    }
}

pub fn local_time(time: jiff::Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %R %Z").to_string()
}

//! Parsers for the values of options.

use std::time::Duration;

use anyhow::{Context, ensure};
use idlewake_loadgen::threshold::Threshold;

use crate::config::duration;

pub fn positive_number(text: &str) -> anyhow::Result<f64> {
    text.parse()
        .ok()
        .filter(|number| (1e-6..=1e9).contains(number))
        .context("give a number above zero, such as 200 or 0.5")
}

pub fn positive_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = duration::parse(text)?;
    ensure!(duration >= Duration::from_micros(1), "give a time above zero");
    Ok(duration)
}

pub fn threshold(text: &str) -> anyhow::Result<Threshold> {
    Threshold::parse(text, |text| Ok(duration::parse(text)?))
}

pub fn local_time(time: jiff::Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %R %Z").to_string()
}

//! Parsers for the values of options.

use std::time::Duration;

use anyhow::{bail, ensure};
use idlewake_loadgen::threshold::Threshold;

use crate::config::duration;

pub fn positive_number(text: &str) -> anyhow::Result<f64> {
    match text.parse() {
        Ok(number) if (1e-6..=1e9).contains(&number) => Ok(number),
        _ => bail!("give a number above zero, such as 200 or 0.5"),
    }
}

pub fn positive_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = duration::parse(text)?;
    ensure!(duration >= Duration::from_micros(1), "give a time above zero");
    Ok(duration)
}

pub fn threshold(text: &str) -> anyhow::Result<Threshold> {
    Threshold::parse(text, |text| Ok(duration::parse(text)?))
}

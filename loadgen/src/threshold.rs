//! Conditions that fail a run, such as `p99>200ms`.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use strum::VariantNames;

use crate::Spread;
use crate::report::figure;

pub struct Figures {
    pub latency: Spread,
    pub requests: u64,
    pub errors: u64,
    pub rate: f64,
}

#[derive(Clone, Copy, Debug, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
enum Metric {
    P50,
    P90,
    P95,
    P99,
    #[strum(serialize = "p99.9")]
    P999,
    Max,
    Mean,
    Requests,
    Errors,
    ErrorRate,
    Rate,
}

#[derive(Clone, Copy, Debug)]
enum Comparison {
    Above,
    AtLeast,
    Below,
    AtMost,
}

impl Comparison {
    fn holds(self, value: f64, limit: f64) -> bool {
        match self {
            Self::Above => value > limit,
            Self::AtLeast => value >= limit,
            Self::Below => value < limit,
            Self::AtMost => value <= limit,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Threshold {
    text: String,
    metric: Metric,
    comparison: Comparison,
    limit: f64,
}

impl Threshold {
    /// The caller brings the grammar of durations.
    pub fn parse(text: &str, duration: impl Fn(&str) -> anyhow::Result<Duration>) -> anyhow::Result<Self> {
        let at = text
            .find(['<', '>'])
            .context("write a condition such as 'p99>200ms', in quotes so that the shell leaves it alone")?;
        let (name, rest) = text.split_at(at);
        let name = name.trim();
        let metric = name.parse().map_err(|_| anyhow!("`{name}` is not one of {}", Metric::VARIANTS.join(", ")))?;
        let (comparison, value) = match rest.as_bytes() {
            [b'>', b'=', ..] => (Comparison::AtLeast, &rest[2..]),
            [b'<', b'=', ..] => (Comparison::AtMost, &rest[2..]),
            [b'>', ..] => (Comparison::Above, &rest[1..]),
            _ => (Comparison::Below, &rest[1..]),
        };
        let value = value.trim();
        let limit = match metric {
            Metric::Requests | Metric::Errors | Metric::Rate => number(value)?,
            Metric::ErrorRate => number(value.strip_suffix('%').context("give error_rate in percent, such as 1%")?)?,
            // Read as seconds, `p99>200` would never fail.
            _ if number(value).is_ok() => bail!("give the time a unit, such as {value}ms"),
            _ => duration(value)?.as_secs_f64() * 1e3,
        };
        Ok(Self { text: text.into(), metric, comparison, limit })
    }

    /// What to tell the user, if the run fails this.
    pub fn breach(&self, figures: &Figures) -> Option<String> {
        let Figures { latency, requests, errors, rate } = *figures;
        let (value, unit) = match self.metric {
            Metric::P50 => (latency.p50, " ms"),
            Metric::P90 => (latency.p90, " ms"),
            Metric::P95 => (latency.p95, " ms"),
            Metric::P99 => (latency.p99, " ms"),
            Metric::P999 => (latency.p99_9, " ms"),
            Metric::Max => (latency.max, " ms"),
            Metric::Mean => (latency.mean, " ms"),
            Metric::Requests => (requests as f64, ""),
            Metric::Errors => (errors as f64, ""),
            Metric::ErrorRate => (100.0 * errors as f64 / requests.max(1) as f64, "%"),
            Metric::Rate => (rate, " a second"),
        };
        if !self.comparison.holds(value, self.limit) {
            return None;
        }
        Some(format!("{}: it was {}{unit}", self.text, figure(value)))
    }
}

fn number(text: &str) -> anyhow::Result<f64> {
    match text.trim().parse::<f64>() {
        Ok(number) if number.is_finite() => Ok(number),
        _ => bail!("`{text}` is not a number"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> anyhow::Result<Threshold> {
        Threshold::parse(text, |text| Ok(Duration::from_millis(text.trim_end_matches("ms").parse()?)))
    }

    #[test]
    fn a_threshold_fails_a_run_only_when_its_condition_holds() {
        let figures =
            Figures { latency: Spread { p99: 250.0, ..Spread::default() }, requests: 200, errors: 3, rate: 40.0 };
        let breach = |text| parse(text).unwrap().breach(&figures);
        assert_eq!(breach("p99>200ms").as_deref(), Some("p99>200ms: it was 250 ms"));
        for text in ["P99 >= 250ms", "errors>0", "error_rate>1%", "rate<50"] {
            assert!(breach(text).is_some(), "{text}");
        }
        for text in ["p99>250ms", "p99.9>1ms", "error_rate>1.5%", "requests<200"] {
            assert_eq!(breach(text), None, "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for text in ["p99", "p98>1ms", "p99>200", "error_rate>0.01", "errors>nan"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}

//! Two saved runs, and whether their difference is more than their own scatter.
//!
//! Neighbouring requests are slow together, so single latencies are no independent samples. A load
//! run's samples are its tenths; a cold-start measurement's are its runs.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

pub type Samples = BTreeMap<String, Vec<f64>>;

#[derive(Debug, Serialize)]
pub struct Difference {
    pub metric: String,
    pub before: f64,
    pub after: f64,
    /// The 95% confidence interval of `after - before`.
    pub low: f64,
    pub high: f64,
    pub significant: bool,
}

pub fn files(before: &Path, after: &Path) -> anyhow::Result<Vec<Difference>> {
    let before = read(before)?;
    let after = read(after)?;
    let differences: Vec<_> =
        before.iter().filter_map(|(metric, values)| welch(metric, values, after.get(metric)?)).collect();
    ensure!(
        !differences.is_empty(),
        "the runs have nothing to compare; give two from `load`, or two from `coldstart` with 2 runs or more"
    );
    Ok(differences)
}

fn read(path: &Path) -> anyhow::Result<Samples> {
    #[derive(Deserialize)]
    struct Saved {
        samples: Samples,
    }
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let saved: Saved = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{} is not the output of `load --json` or `coldstart --json`", path.display()))?;
    Ok(saved.samples)
}

/// The mean of some samples, and how well they determine it.
struct Estimate {
    mean: f64,
    /// The square of the mean's standard error.
    variance: f64,
    freedom: f64,
}

impl Estimate {
    /// Returns `None` for fewer than two values, which show no scatter.
    fn of(values: &[f64]) -> Option<Self> {
        if values.len() < 2 {
            return None;
        }
        let count = values.len() as f64;
        let freedom = count - 1.0;
        let mean = values.iter().sum::<f64>() / count;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Some(Self { mean, variance: squares / freedom / count, freedom })
    }
}

/// Welch's test, which does not assume that the two runs scatter alike.
fn welch(metric: &str, before: &[f64], after: &[f64]) -> Option<Difference> {
    let before = Estimate::of(before)?;
    let after = Estimate::of(after)?;
    let variance = before.variance + after.variance;
    let mut margin = 0.0;
    if variance > 0.0 {
        let freedom =
            variance.powi(2) / (before.variance.powi(2) / before.freedom + after.variance.powi(2) / after.freedom);
        margin = student_95(freedom) * variance.sqrt();
    }
    let low = after.mean - before.mean - margin;
    let high = after.mean - before.mean + margin;
    let significant = low > 0.0 || high < 0.0;
    Some(Difference { metric: metric.into(), before: before.mean, after: after.mean, low, high, significant })
}

/// Student's t for a two-sided 95% interval.
fn student_95(freedom: f64) -> f64 {
    match freedom {
        ..2.0 => 12.706,
        ..3.0 => 4.303,
        ..4.0 => 3.182,
        // The series in 1/freedom is within 0.3% from here on.
        _ => 1.96 + 2.372 / freedom + 2.823 / freedom.powi(2) + 2.556 / freedom.powi(3),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_covers_the_true_difference_nineteen_times_in_twenty() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut run = |mean: f64, scatter: f64| -> Vec<f64> {
            (0..10).map(|_| mean + scatter * (random.f64() + random.f64() + random.f64() - 1.5)).collect()
        };
        let differences = (0..4000).map(|_| welch("", &run(10.0, 1.0), &run(13.0, 3.0)).unwrap());
        let covered = differences.filter(|difference| (difference.low..difference.high).contains(&3.0)).count();
        assert!((3750..3850).contains(&covered), "{covered}");
    }

    #[test]
    fn only_a_difference_beyond_the_scatter_is_significant() {
        assert!(welch("", &[1.0, 2.0, 3.0], &[11.0, 12.0, 13.0]).unwrap().significant);
        assert!(!welch("", &[1.0, 2.0, 3.0], &[2.0, 3.0, 4.0]).unwrap().significant);
        assert!(!welch("", &[0.0, 0.0], &[0.0, 0.0]).unwrap().significant);
        assert!(welch("", &[1.0], &[2.0, 3.0]).is_none());
    }
}

//! A rule's view of its metric: samples in buckets, and buckets in a window.

use std::collections::VecDeque;

use crate::config::{Reduction, Rule};
use crate::engine::Time;

#[derive(Clone, Copy, Debug)]
struct Samples {
    count: f64,
    total: f64,
    least: f64,
    most: f64,
    last: f64,
}

impl Samples {
    fn of(value: f64) -> Self {
        Self { count: 1.0, total: value, least: value, most: value, last: value }
    }

    fn followed_by(self, later: Self) -> Self {
        Self {
            count: self.count + later.count,
            total: self.total + later.total,
            least: self.least.min(later.least),
            most: self.most.max(later.most),
            last: later.last,
        }
    }

    fn reduce(self, reduction: Reduction) -> f64 {
        match reduction {
            Reduction::Average => self.total / self.count,
            Reduction::Minimum => self.least,
            Reduction::Maximum => self.most,
            Reduction::Total => self.total,
            Reduction::Count => self.count,
            Reduction::Last => self.last,
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Bucket {
    /// The time of the first sample.
    began: Time,
    samples: Samples,
}

#[derive(Clone, Debug, Default)]
pub(super) struct MetricWindow {
    buckets: VecDeque<Bucket>,
}

impl MetricWindow {
    pub fn add(&mut self, now: Time, rule: &Rule, value: f64) {
        match self.buckets.back_mut() {
            Some(bucket) if now - bucket.began < rule.grain => {
                bucket.samples = bucket.samples.followed_by(Samples::of(value))
            }
            _ => self.buckets.push_back(Bucket { began: now, samples: Samples::of(value) }),
        }
        while self.buckets.pop_front_if(|bucket| now - bucket.began >= rule.window).is_some() {}
    }

    /// `None` if the window has no sample.
    pub fn value(&self, now: Time, rule: &Rule) -> Option<f64> {
        let within = self.buckets.iter().filter(|bucket| now - bucket.began < rule.window);
        let statistics = within.map(|bucket| Samples::of(bucket.samples.reduce(rule.statistic)));
        Some(statistics.reduce(Samples::followed_by)?.reduce(rule.aggregation))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::engine::scaler::rules::verdict::tests::regime;

    #[test]
    fn the_statistic_reduces_a_bucket_and_the_aggregation_the_window() {
        let cases = [
            ("average", "average", 5.5),
            ("maximum", "average", 6.0),
            ("total", "maximum", 15.0),
            ("minimum", "last", 7.0),
            ("count", "total", 6.0),
            ("last", "minimum", 4.0),
        ];
        for (statistic, aggregation, expected) in cases {
            let rule = &regime(&format!("rules: {{metric: concurrency, above: 1, add: 1, window: 6s, grain: 2s, statistic: {statistic}, aggregation: {aggregation}}}")).rules[0];
            let mut window = MetricWindow::default();
            let at = |second| Time::ZERO + Duration::from_secs(second);
            for second in 1..=8 {
                window.add(at(second), rule, second as f64);
            }
            assert_eq!(
                (window.value(at(8), rule), window.value(at(20), rule)),
                (Some(expected), None),
                "{statistic} {aggregation}"
            );
        }
    }
}

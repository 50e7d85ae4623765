//! The two sides of a migration: the versions that lose traffic, and those that gain it.

use std::sync::Arc;

use tokio::sync::Notify;

use super::evidence::{Regression, Slice};
use crate::config::duration::show;
use crate::deploy::service_versions::{ServiceVersions, name_of};
use crate::telemetry::RequestCounts;
use crate::version::Version;

/// A version whose share stays as it is belongs to neither side.
#[derive(Default)]
pub struct Sides {
    pub old: Vec<Arc<Version>>,
    pub new: Vec<Arc<Version>>,
}

impl Sides {
    /// Both sides are empty if the service is in no migration.
    pub fn of(versions: &ServiceVersions) -> Self {
        let split = versions.split();
        let mut sides = Self::default();
        let Some(migration) = &split.migration else { return sides };
        for version in versions.all() {
            let first_share = migration.from.of(name_of(version));
            let last_share = split.shares.of(name_of(version));
            if last_share > first_share {
                sides.new.push(version.clone());
            } else if last_share < first_share {
                sides.old.push(version.clone());
            }
        }
        sides
    }

    /// Returns what both sides have done since the last call.
    pub fn take_slice(&self) -> Slice {
        Slice { old: take_counts(&self.old), new: take_counts(&self.new) }
    }

    /// The future ends once either side has a request that no slice has taken.
    pub fn next_request(&self) -> impl Future<Output = ()> + use<> {
        let notify = Arc::new(Notify::new());
        for version in self.old.iter().chain(&self.new) {
            version.context.figures.lock().notify_of_request(notify.clone());
        }
        async move { notify.notified().await }
    }

    /// Says what is wrong with the new side, with the figures that show it.
    pub fn describe_regression(&self, regression: Regression, totals: &Slice) -> String {
        let old = names(&self.old);
        let new = names(&self.new);
        match regression {
            Regression::Errors => format!(
                "{new} fails more often than {old}: {}, against {}",
                describe_errors(&totals.new),
                describe_errors(&totals.old)
            ),
            Regression::Latency => format!(
                "{new} is slower than {old}: {}, against {}",
                describe_timings(&totals.new),
                describe_timings(&totals.old)
            ),
        }
    }

    pub fn describe_totals(&self, totals: &Slice) -> String {
        let side = |versions, counts| {
            format!("{} failed {}, with {}", names(versions), describe_errors(counts), describe_timings(counts))
        };
        format!("{}; {}", side(&self.new, &totals.new), side(&self.old, &totals.old))
    }
}

fn take_counts(versions: &[Arc<Version>]) -> RequestCounts {
    let mut counts = RequestCounts::default();
    for version in versions {
        counts.merge(&version.context.figures.lock().take_request_counts());
    }
    counts
}

fn names(versions: &[Arc<Version>]) -> String {
    let names: Vec<_> = versions.iter().map(|version| name_of(version).as_str()).collect();
    names.join(" with ")
}

fn describe_errors(counts: &RequestCounts) -> String {
    let percent = 100.0 * counts.errors as f64 / counts.requests.max(1) as f64;
    format!("{} of {} requests ({percent:.1}%)", counts.errors, counts.requests)
}

fn describe_timings(counts: &RequestCounts) -> String {
    let timings = &counts.timings;
    if timings.count() == 0 {
        return "none timed".into();
    }
    let at = |fraction| show(timings.quantile(fraction).unwrap_or_default());
    format!("p50 {}, p90 {} and p99 {} in {} requests", at(0.5), at(0.9), at(0.99), timings.count())
}

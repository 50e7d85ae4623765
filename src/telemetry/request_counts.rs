//! The counts by which one version is compared with another.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::outcome::{Reason, RequestEnd, RequestOutcome, Start};

/// Each bucket's bound is 15% above the one before.
const BUCKETS_PER_DOUBLING: f64 = 5.0;
/// The first bucket ends at a millisecond, and the last takes everything over two minutes.
const BUCKETS: usize = 86;

/// The requests that say something about the app. Its fields are a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RequestCounts {
    pub requests: u64,
    pub errors: u64,
    pub timings: Timings,
}

/// How long instances that had warmed up took over their answers. A wait in the queue is left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timings {
    buckets: Vec<u64>,
}

impl RequestCounts {
    pub fn count(&mut self, outcome: &RequestOutcome) {
        if is_error_of_app(outcome) {
            self.requests += 1;
            self.errors += 1;
        } else if outcome.end == RequestEnd::AppAnswered {
            self.requests += 1;
            if let Some(time) = time_in_warm_app(outcome) {
                self.timings.add(time);
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.requests += other.requests;
        self.errors += other.errors;
        for (own, more) in self.timings.buckets.iter_mut().zip(&other.timings.buckets) {
            *own += more;
        }
    }
}

impl Default for Timings {
    fn default() -> Self {
        Self { buckets: vec![0; BUCKETS] }
    }
}

impl Timings {
    pub fn add(&mut self, time: Duration) {
        if let Some(count) = self.buckets.get_mut(bucket_of(time)) {
            *count += 1;
        }
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// Counts the times beyond the bucket that holds `limit`.
    pub fn count_above(&self, limit: Duration) -> u64 {
        self.buckets.iter().skip(bucket_of(limit) + 1).sum()
    }

    /// Returns the middle of the bucket that holds the quantile, or `None` if nothing was timed.
    pub fn quantile(&self, fraction: f64) -> Option<Duration> {
        let rank = (self.count() as f64 * fraction).max(1.0);
        let mut seen = 0;
        for (bucket, count) in self.buckets.iter().enumerate() {
            seen += count;
            if seen as f64 >= rank {
                let millis = ((bucket as f64 - 0.5) / BUCKETS_PER_DOUBLING).exp2();
                return Some(Duration::from_secs_f64(millis / 1000.0));
            }
        }
        None
    }
}

fn bucket_of(time: Duration) -> usize {
    let millis = time.as_secs_f64() * 1000.0;
    if millis <= 1.0 {
        return 0;
    }
    let bucket = (millis.log2() * BUCKETS_PER_DOUBLING).ceil() as usize;
    bucket.min(BUCKETS - 1)
}

fn is_error_of_app(outcome: &RequestOutcome) -> bool {
    match outcome.end {
        RequestEnd::AppAnswered => outcome.status.is_some_and(|status| status.is_server_error()),
        RequestEnd::Refused(reason) | RequestEnd::Broken(reason) => matches!(
            reason,
            Reason::AppClosed
                | Reason::AppProtocol
                | Reason::AppTruncated
                | Reason::AppTimeout
                | Reason::StreamTimeout
                | Reason::PendingTimeout
                | Reason::StartFailed
                | Reason::CannotRun
        ),
        RequestEnd::ProxyAnswered | RequestEnd::ClientLeft => false,
    }
}

fn time_in_warm_app(outcome: &RequestOutcome) -> Option<Duration> {
    let served = outcome.served?;
    let is_upgrade = outcome.status?.is_informational();
    if served.start != Start::Warm || served.is_warming_up || is_upgrade {
        return None;
    }
    Some(outcome.latency()? - served.wait)
}

#[cfg(test)]
mod tests {
    use http::StatusCode;
    use tokio::time::Instant;

    use super::*;
    use crate::telemetry::Served;

    const MILLISECOND: Duration = Duration::from_millis(1);

    /// The request waited a second for its slot, and the app took 40 ms.
    fn outcome(status: u16, end: RequestEnd) -> RequestOutcome {
        let granted = Instant::now();
        let served = Served {
            instance: 1,
            start: Start::Warm,
            is_warming_up: false,
            wait: 1000 * MILLISECOND,
            granted,
            released_early: None,
        };
        let status = StatusCode::from_u16(status).ok();
        RequestOutcome { status, served: Some(served), end, ended_at: granted + 40 * MILLISECOND }
    }

    fn counts_of(outcome: &RequestOutcome) -> RequestCounts {
        let mut counts = RequestCounts::default();
        counts.count(outcome);
        counts
    }

    #[test]
    fn only_the_apps_own_faults_are_errors() {
        for error in [
            outcome(500, RequestEnd::AppAnswered),
            outcome(200, RequestEnd::Broken(Reason::AppTruncated)),
            outcome(504, RequestEnd::Refused(Reason::AppTimeout)),
            outcome(503, RequestEnd::Refused(Reason::StartFailed)),
        ] {
            assert_eq!(counts_of(&error), RequestCounts { requests: 1, errors: 1, ..Default::default() }, "{error:?}");
        }
        for ignored in [
            outcome(200, RequestEnd::ClientLeft),
            outcome(200, RequestEnd::ProxyAnswered),
            outcome(200, RequestEnd::Broken(Reason::ClientStalled)),
            outcome(400, RequestEnd::Refused(Reason::BadBody)),
            outcome(429, RequestEnd::Refused(Reason::RateLimit)),
            outcome(503, RequestEnd::Refused(Reason::Starting)),
        ] {
            assert_eq!(counts_of(&ignored), RequestCounts::default(), "{ignored:?}");
        }
        assert_eq!(counts_of(&outcome(404, RequestEnd::AppAnswered)).errors, 0);
    }

    #[test]
    fn only_the_time_in_a_warm_app_is_measured() {
        let warm = outcome(200, RequestEnd::AppAnswered);
        let measured = counts_of(&warm).timings.quantile(0.5).unwrap();
        assert!(measured.abs_diff(40 * MILLISECOND) < 3 * MILLISECOND, "{measured:?}");

        let served = warm.served.unwrap();
        for untimed in [
            RequestOutcome { served: Some(Served { start: Start::Cold, ..served }), ..warm },
            RequestOutcome { served: Some(Served { is_warming_up: true, ..served }), ..warm },
            outcome(101, RequestEnd::AppAnswered),
        ] {
            assert_eq!(counts_of(&untimed), RequestCounts { requests: 1, ..Default::default() }, "{untimed:?}");
        }
    }
}

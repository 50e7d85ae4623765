//! Whole moves of ten minutes, with seeded requests. `--nocapture` prints the figures that the docs give.

use std::time::Duration;

use fastrand::Rng;

use super::evidence::{CanaryEvidence, Regression, Slice, slice_length};
use crate::telemetry::RequestCounts;

const MOVE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
struct SimulatedApp {
    error_rate: f64,
    median_ms: f64,
}

const SOUND: SimulatedApp = SimulatedApp { error_rate: 0.0, median_ms: 40.0 };

struct Detection {
    regression: Regression,
    /// The requests that the new version had had.
    requests: u64,
}

impl SimulatedApp {
    fn failing(error_rate: f64) -> Self {
        Self { error_rate, ..SOUND }
    }

    fn slowed(self, times: f64) -> Self {
        Self { median_ms: self.median_ms * times, ..self }
    }

    /// The times are log-logistic, with a tail so heavy that they have no variance. The p99 is ten medians.
    fn answer(self, random: &mut Rng, counts: &mut RequestCounts) {
        counts.requests += 1;
        if random.f64() < self.error_rate {
            counts.errors += 1;
            return;
        }
        let quantile = random.f64();
        let millis = self.median_ms * (quantile / (1.0 - quantile)).sqrt();
        counts.timings.add(Duration::from_secs_f64(millis / 1000.0));
    }
}

/// `old` and `new` give each version's behaviour at a point of the move, from 0 to 1.
fn run_move(
    seed: u64,
    per_second: f64,
    old: impl Fn(f64) -> SimulatedApp,
    new: impl Fn(f64) -> SimulatedApp,
) -> Option<Detection> {
    let mut random = Rng::with_seed(seed);
    let mut evidence = CanaryEvidence::default();
    let step = slice_length(MOVE).div_duration_f64(MOVE);
    let mut slice = Slice::default();
    let mut next_look = step;
    let mut progress = 0.0;
    while progress < 1.0 {
        if random.f64() < progress {
            new(progress).answer(&mut random, &mut slice.new);
        } else {
            old(progress).answer(&mut random, &mut slice.old);
        }
        progress -= (1.0 - random.f64()).ln() / (per_second * MOVE.as_secs_f64());
        if progress >= next_look.min(1.0) {
            evidence.add(&std::mem::take(&mut slice), next_look.min(1.0));
            next_look = progress + step;
            if let Some(regression) = evidence.regression() {
                return Some(Detection { regression, requests: evidence.totals().new.requests });
            }
        }
    }
    None
}

/// Every one of 50 moves at 50 requests a second must be turned back. Returns the median of the new side's requests.
fn requests_until(expected: Regression, old: SimulatedApp, new: SimulatedApp) -> u64 {
    let mut counts = Vec::new();
    for seed in 0..50 {
        let detection = run_move(seed, 50.0, |_| old, |_| new).unwrap_or_else(|| panic!("seed {seed} was let through"));
        assert_eq!(detection.regression, expected, "seed {seed}");
        counts.push(detection.requests);
    }
    counts.sort_unstable();
    println!("{expected:?}, old at {}: median {}, most {}", old.error_rate, counts[25], counts[49]);
    counts[25]
}

fn turned_back_of_twenty(old: impl Fn(f64) -> SimulatedApp, new: impl Fn(f64) -> SimulatedApp) -> usize {
    (0..20).filter(|seed| run_move(*seed, 50.0, &old, &new).is_some()).count()
}

#[test]
fn a_canary_with_five_percent_errors_is_turned_back() {
    assert!(requests_until(Regression::Errors, SOUND, SimulatedApp::failing(0.05)) < 150);
    assert!(requests_until(Regression::Errors, SimulatedApp::failing(0.01), SimulatedApp::failing(0.05)) < 500);
}

#[test]
fn a_move_needs_some_thousands_of_requests_to_tell_five_percent_errors_from_one() {
    let turned_back_in = |requests: f64| {
        let per_second = requests / MOVE.as_secs_f64();
        let old = SimulatedApp::failing(0.01);
        let new = SimulatedApp::failing(0.05);
        let count = (0..100).filter(|seed| run_move(*seed, per_second, |_| old, |_| new).is_some()).count();
        println!("in {requests} requests: {count} of 100 turned back");
        count
    };
    assert!(turned_back_in(3000.0) > 50);
    assert!(turned_back_in(9000.0) > 95);
}

#[test]
fn a_canary_that_is_three_times_slower_is_turned_back() {
    assert!(requests_until(Regression::Latency, SOUND, SOUND.slowed(3.0)) < 500);
}

#[test]
fn of_200_canaries_as_good_as_the_old_version_at_most_two_are_turned_back() {
    let mut turned_back = Vec::new();
    for seed in 0..200 {
        let per_second = [0.2, 2.0, 10.0, 50.0][seed % 4];
        let error_rate = [0.0, 0.001, 0.01, 0.05, 0.3][seed % 5];
        let app = SimulatedApp { error_rate, median_ms: [2.0, 40.0, 800.0][seed % 3] };
        if run_move(seed as u64, per_second, |_| app, |_| app).is_some() {
            turned_back.push(seed);
        }
    }
    println!("as good: {} of 200 turned back", turned_back.len());
    assert!(turned_back.len() <= 2, "seeds {turned_back:?}");
}

#[test]
fn trouble_that_hits_both_versions_is_not_blamed_on_the_new_one() {
    for spell in [0.02..0.1, 0.5..0.6, 0.9..1.0, 0.99..1.0] {
        let trouble = SimulatedApp::failing(0.6).slowed(10.0);
        let app = |progress| if spell.contains(&progress) { trouble } else { SOUND };
        assert_eq!(turned_back_of_twenty(app, app), 0, "{spell:?}");
    }
}

#[test]
fn carrying_the_load_is_not_held_against_the_new_version() {
    let with_share = |share: f64| SimulatedApp::failing(0.02 * share).slowed(1.0 / (1.0 - 0.7 * share));
    assert_eq!(turned_back_of_twenty(|progress| with_share(1.0 - progress), with_share), 0);
}

#[test]
fn a_difference_within_the_margins_is_let_through() {
    assert_eq!(turned_back_of_twenty(|_| SimulatedApp::failing(0.05), |_| SimulatedApp::failing(0.06).slowed(1.4)), 0);
    let quick = SimulatedApp { median_ms: 0.1, ..SOUND };
    assert_eq!(turned_back_of_twenty(|_| quick, |_| quick.slowed(3.0)), 0);
}

#[test]
fn a_canary_that_goes_bad_late_in_the_move_is_turned_back() {
    let new = |progress| if progress < 0.9 { SOUND } else { SimulatedApp::failing(0.3) };
    assert_eq!(turned_back_of_twenty(|_| SOUND, new), 20);
}

#[test]
fn a_broken_canary_is_turned_back_on_a_request_every_five_seconds() {
    assert!((0..20).all(|seed| run_move(seed, 0.2, |_| SOUND, |_| SimulatedApp::failing(1.0)).is_some()));
}

#[test]
fn one_burst_of_errors_is_not_enough() {
    let new = |progress| if (0.301..0.304).contains(&progress) { SimulatedApp::failing(1.0) } else { SOUND };
    assert_eq!(turned_back_of_twenty(|_| SOUND, new), 0);
}

//! The rate of arrivals, and the count that is cheapest for it if they come at random.

use super::{OVERLAP_MEMORY, Terms};
use crate::engine::Time;

/// The time constants of the moving averages, in seconds.
const SCALES: [f64; 6] = [1.0, 3.0, 9.0, 27.0, 81.0, 243.0];

/// How far the root of a count may stray above and below what a longer scale expects. By chance it scatters by 0.35.
const CHANCE_RISE: f64 = 1.0;
const CHANCE_FALL: f64 = 0.75;
/// Added to that root: too few instances cost more than too many.
const CAUTION: f64 = 0.05;
/// The share of a moving average's span by which it lags a rise.
const LAG: f64 = 0.85;
/// An instance is started when it is worth this many times its cost, and kept while it is worth it at all.
const WORTH_STARTING: f64 = 1.5;
/// Each second of start-up time moves both thresholds apart by this much.
const RELUCTANCE: f64 = 0.2;

#[derive(Default)]
pub(super) struct Rates {
    /// Arrivals, each fading with its age, on each scale.
    faded: [f64; SCALES.len()],
    /// The same on the scale of the service time: how many would be in flight if none ever waited.
    in_service: f64,
    first: Option<Time>,
    last: Time,
    last_overlap: Option<Time>,
}

impl Rates {
    /// Returns how many requests the last of these would have found in flight, if none ever waited.
    pub fn add(&mut self, now: Time, count: u32, overlapped: bool, service: f64) -> f64 {
        let gap = now.seconds_since(std::mem::replace(&mut self.last, now));
        self.first.get_or_insert(now);
        if overlapped {
            self.last_overlap = Some(now);
        }
        for (faded, scale) in self.faded.iter_mut().zip(SCALES) {
            *faded = *faded * (-gap / scale).exp() + f64::from(count);
        }
        self.in_service = self.in_service * (-gap / service).exp() + f64::from(count);
        self.in_service - 1.0
    }

    pub fn has_overlap(&self, now: Time) -> bool {
        self.last_overlap.is_some_and(|time| now.seconds_since(time) < OVERLAP_MEMORY)
    }

    /// From the longest scale that no shorter one contradicts: steady traffic is measured finely, and a change shows at once.
    pub fn estimate(&self, now: Time, lead: f64) -> f64 {
        let Some(first) = self.first else { return 0.0 };
        let (silence, age) = (now.seconds_since(self.last), now.seconds_since(first) + SCALES[0]);
        let (mut low, mut high, mut best, mut best_span) = (0.0, f64::MAX, 0.0, 0.0);
        for (faded, scale) in self.faded.iter().zip(SCALES) {
            let (count, span) = (
                faded * (-silence / scale).exp(),
                if age > 5.0 * scale { scale } else { scale * (1.0 - (-age / scale).exp()) },
            );
            let rate = count / span;
            if rate < low {
                // It is rising. An average lags by about its span, which gives the slope.
                return best + ((best - rate) / (span - best_span).max(1.0) * (lead + best_span * LAG)).min(best);
            }
            if rate > high {
                break;
            }
            // The square root of a count of random arrivals scatters alike at any rate.
            let root = count.sqrt();
            best = (root + CAUTION).powi(2) / span * f64::from(count > 0.01);
            best_span = span;
            (low, high) =
                (low.max((root - CHANCE_RISE).max(0.0).powi(2) / span), high.min((root + CHANCE_FALL).powi(2) / span));
        }
        best
    }
}

#[derive(Default)]
pub(super) struct Staffing {
    /// What the counts were worked out for.
    basis: (f64, Terms, u32),
    counts: (u32, u32),
}

impl Staffing {
    pub fn rate(&self) -> f64 {
        self.basis.0
    }

    /// The counts to start and to keep. An instance pays while the lateness that it saves, at the price, is above its own second.
    pub fn for_rate(&mut self, rate: f64, terms: &Terms, max: u32) -> (u32, u32) {
        let is_near = |a: f64, b: f64| (a - b).abs() <= 0.01 * a;
        let (old_rate, old, old_max) = self.basis;
        if is_near(rate, old_rate) && is_near(terms.service, old.service) && (terms.slots, max) == (old.slots, old_max)
        {
            return self.counts;
        }
        let load = rate * terms.service;
        let (mut blocking, mut slots, mut late_before, mut counts) = (1.0, 0.0, 1.0, (0, 0));
        for instances in 1..=max {
            // Erlang's B formula by its recursion, and from it C, the chance of waiting.
            for _ in 0..terms.slots {
                slots += 1.0;
                blocking = load * blocking / (slots + load * blocking);
                if blocking < 1e-12 {
                    (blocking, slots) = (0.0, f64::from(instances * terms.slots));
                    break;
                }
            }
            let late = if slots <= load {
                1.0
            } else {
                slots * blocking / (slots - load * (1.0 - blocking))
                    * (-(slots - load) * terms.patience / terms.service).exp()
            };
            let worth = terms.price * rate * (late_before - late);
            // Below the load, an instance is never idle.
            let is_busy = slots - f64::from(terms.slots) < load - 0.5;
            if is_busy || worth > WORTH_STARTING + RELUCTANCE * terms.startup {
                counts.0 = instances;
            }
            if is_busy || worth * (1.0 + RELUCTANCE * terms.startup) > 1.0 {
                counts.1 = instances;
            } else if slots > load + f64::from(terms.slots) {
                break;
            }
            late_before = late;
        }
        (self.basis, self.counts) = ((rate, *terms, max), counts);
        counts
    }
}

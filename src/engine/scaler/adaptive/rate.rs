//! The rate of arrivals, measured on several time scales at once.

use crate::engine::Time;

/// The time constants of the moving averages, in seconds.
const SCALES: [f64; 6] = [1.0, 3.0, 9.0, 27.0, 81.0, 243.0];
/// How far the root of a count may stray above and below what a longer scale expects. By chance it scatters by 0.35.
const CHANCE_RISE: f64 = 1.0;
const CHANCE_FALL: f64 = 0.75;
/// This is added to the root of a count, because too few instances cost more than too many.
const CAUTION: f64 = 0.05;
/// The share of a moving average's span by which it lags a rise.
const LAG: f64 = 0.85;

#[derive(Default)]
pub(super) struct ArrivalRate {
    /// For each scale, the count of arrivals, each of which fades with its age.
    faded: [f64; SCALES.len()],
    /// The same count on the scale of the service time: how many requests would be in flight if none ever waited.
    in_service: f64,
    first: Option<Time>,
    last: Time,
}

impl ArrivalRate {
    /// Returns how many requests the last of these would have found in flight, if none ever waited.
    pub fn add(&mut self, now: Time, count: u32, service_time: f64) -> f64 {
        let gap = now.seconds_since(self.last);
        self.last = now;
        self.first.get_or_insert(now);
        for (faded, scale) in self.faded.iter_mut().zip(SCALES) {
            *faded = *faded * (-gap / scale).exp() + f64::from(count);
        }
        self.in_service = self.in_service * (-gap / service_time).exp() + f64::from(count);
        self.in_service - 1.0
    }

    /// The rate `lead` seconds from now. It comes from the longest scale that no shorter one contradicts, so steady
    /// traffic is measured finely, and a change shows at once.
    pub fn estimate(&self, now: Time, lead: f64) -> f64 {
        let Some(first) = self.first else { return 0.0 };
        let silence = now.seconds_since(self.last);
        let age = now.seconds_since(first) + SCALES[0];
        // The shorter scales allow any rate from `low` to `high`.
        let mut low = 0.0;
        let mut high = f64::MAX;
        let mut best = 0.0;
        let mut best_span = 0.0;
        for (faded, scale) in self.faded.iter().zip(SCALES) {
            let count = faded * (-silence / scale).exp();
            let span = if age > 5.0 * scale { scale } else { scale * (1.0 - (-age / scale).exp()) };
            let rate = count / span;
            if rate < low {
                // The rate is rising. An average lags by about its span, which gives the slope.
                let slope = (best - rate) / (span - best_span).max(1.0);
                return best + (slope * (lead + best_span * LAG)).min(best);
            }
            if rate > high {
                break;
            }
            // The square root of a count of random arrivals scatters alike at any rate.
            let root = count.sqrt();
            best = if count > 0.01 { (root + CAUTION).powi(2) / span } else { 0.0 };
            best_span = span;
            low = low.max((root - CHANCE_RISE).max(0.0).powi(2) / span);
            high = high.min((root + CHANCE_FALL).powi(2) / span);
        }
        best
    }
}

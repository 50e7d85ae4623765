//! Notices an app that is far over its memory limit, sooner than the next sample would.

use std::time::{Duration, Instant};

use super::meter::UsageMeter;
use crate::config::size;
use crate::engine::Usage;

/// An app at this many times its limit is killed. Below that, it is drained.
const FACTOR: u64 = 2;
/// About how many bytes of new pages one core can take in a second.
const FASTEST_GROWTH: f64 = 4e9;
const SHORTEST_GAP: Duration = Duration::from_millis(20);
const LONGEST_GAP: Duration = Duration::from_millis(500);
/// A tree of many processes is slow to look at, so the gap is at least this many times the last look.
const GAP_PER_LOOK: u32 = 20;

pub(super) struct Ceiling {
    limit: u64,
    due: Instant,
}

impl Ceiling {
    pub fn above(limit: u64) -> Self {
        Self { limit, due: Instant::now() + SHORTEST_GAP }
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    /// The app's usage, if a look is due and finds it at the ceiling.
    pub fn breach(&mut self, meter: &mut UsageMeter) -> Option<Usage> {
        let began = Instant::now();
        if began < self.due {
            return None;
        }
        let ceiling = self.limit.saturating_mul(FACTOR);
        let mut memory = meter.estimate_memory();
        let cost = began.elapsed();
        if memory >= ceiling {
            // The estimate counts the pages of a newly forked worker twice.
            let usage = meter.sample();
            if usage.memory >= ceiling {
                return Some(usage);
            }
            memory = usage.memory;
        }
        self.due = Instant::now() + gap(ceiling - memory, cost);
        None
    }

    pub fn explain(&self, usage: Usage) -> String {
        format!("killed at {}, twice its memory limit of {} or more", size::show(usage.memory), size::show(self.limit))
    }
}

/// The next look comes before the app can have used up its headroom.
fn gap(headroom: u64, cost_of_look: Duration) -> Duration {
    let to_fill = Duration::from_secs_f64(headroom as f64 / FASTEST_GROWTH);
    to_fill.max(cost_of_look * GAP_PER_LOOK).clamp(SHORTEST_GAP, LONGEST_GAP)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn looks_come_closer_near_the_ceiling_and_stay_cheap() {
        let millis = |headroom, cost| gap(headroom, Duration::from_millis(cost)).as_millis();
        assert_eq!([millis(u64::MAX, 0), millis(500_000_000, 0), millis(1, 0), millis(1, 10)], [500, 125, 20, 200]);
    }
}

//! A run cut into equal windows, by when each request ended.

use std::time::Duration;

use serde::Serialize;

use crate::Spread;
use crate::spread::Times;

const PLOT_POINTS: u32 = 200;

pub(super) fn plot_width(span: Duration) -> Duration {
    (span / PLOT_POINTS).max(Duration::from_millis(100))
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Window {
    /// Its middle.
    pub at_s: f64,
    pub rate: f64,
    pub errors_per_s: f64,
    pub latency_ms: Spread,
}

/// Only the current window has a histogram.
pub(super) struct Series {
    width: Duration,
    end: Duration,
    closed: Vec<Window>,
    requests: u64,
    errors: u64,
    times: Times,
}

impl Series {
    pub fn new(width: Duration) -> Self {
        Self { width, end: width, closed: Vec::new(), requests: 0, errors: 0, times: Times::default() }
    }

    pub fn record(&mut self, ended: Duration, latency: Option<Duration>, failed: bool) {
        self.close_up_to(ended);
        self.requests += 1;
        self.errors += u64::from(failed);
        if let Some(latency) = latency {
            self.times.record(latency);
        }
    }

    /// A last window that is cut short is left out, as its rate would mislead.
    pub fn finish(&mut self, elapsed: Duration) -> Vec<Window> {
        self.close_up_to(elapsed);
        std::mem::take(&mut self.closed)
    }

    fn close_up_to(&mut self, now: Duration) {
        while self.end <= now {
            let per_second = |count: &mut u64| std::mem::take(count) as f64 / self.width.as_secs_f64();
            let latency_ms = if self.requests > 0 { self.times.spread() } else { Spread::default() };
            if latency_ms.count > 0 {
                self.times.clear();
            }
            let at_s = (self.end - self.width / 2).as_secs_f64();
            self.closed.push(Window {
                at_s,
                rate: per_second(&mut self.requests),
                errors_per_s: per_second(&mut self.errors),
                latency_ms,
            });
            self.end += self.width;
        }
    }
}

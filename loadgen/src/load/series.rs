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
    /// The middle of the window.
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
        if failed {
            self.errors += 1;
        }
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
            // Reading and clearing a histogram is slow, so that is skipped for an empty window.
            let mut latency_ms = Spread::default();
            if self.requests > 0 {
                latency_ms = self.times.spread();
                self.times.clear();
            }
            let seconds = self.width.as_secs_f64();
            self.closed.push(Window {
                at_s: (self.end - self.width / 2).as_secs_f64(),
                rate: self.requests as f64 / seconds,
                errors_per_s: self.errors as f64 / seconds,
                latency_ms,
            });
            self.requests = 0;
            self.errors = 0;
            self.end += self.width;
        }
    }
}

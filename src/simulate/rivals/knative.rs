//! Knative Serving's pod autoscaler, on concurrency, with the activator in the path.

use std::collections::VecDeque;
use std::time::Duration;

use super::recent_peak::RecentPeak;
use super::time_mean::TimeMean;
use crate::engine::{Alarm, Decision, Demand, Policy, Time};

const BUCKET: Duration = Duration::from_secs(1);
const BUCKETS_A_TICK: u32 = 2;
const PANIC_THRESHOLD: f64 = 2.0;

#[derive(Clone, Copy)]
struct PanicMode {
    /// When the load was last over the threshold.
    renewed: Time,
    /// The most pods that have been wanted in this panic.
    most: u32,
}

pub struct Knative {
    utilization: f64,
    /// The stable window, in seconds. The panic window is a tenth of it.
    window: usize,
    scale_down_delay: Duration,
    concurrency: TimeMean,
    /// Each second's mean, newest first. A whole window with no pod and no request empties it.
    buckets: VecDeque<f64>,
    seconds_at_zero: usize,
    next_bucket: Option<Time>,
    buckets_since_tick: u32,
    panic: Option<PanicMode>,
    delayed: RecentPeak,
    active_since: Time,
    count: u32,
}

impl Knative {
    pub fn new(utilization: f64, window: usize, scale_down_delay: Duration) -> Self {
        Self {
            utilization,
            window,
            scale_down_delay,
            concurrency: TimeMean::default(),
            buckets: VecDeque::new(),
            seconds_at_zero: 0,
            next_bucket: Some(Time::ZERO + BUCKET),
            buckets_since_tick: 0,
            panic: None,
            delayed: RecentPeak::default(),
            active_since: Time::ZERO,
            count: 1,
        }
    }

    fn record(&mut self, concurrency: f64) {
        self.buckets.push_front(concurrency);
        self.buckets.truncate(self.window);
    }

    fn mean_of(&self, newest: usize) -> f64 {
        self.buckets.iter().take(newest).sum::<f64>() / self.buckets.len().clamp(1, newest) as f64
    }

    fn scale(&mut self, now: Time, stable_mean: f64, panic_mean: f64, ready: u32, slots: u32) {
        let window = BUCKET * self.window as u32;
        let ready = ready.max(1);
        let pods_for = |mean: f64| (mean / (f64::from(slots) * self.utilization)).ceil() as u32;
        if f64::from(pods_for(panic_mean)) / f64::from(ready) >= PANIC_THRESHOLD {
            self.panic = Some(PanicMode { renewed: now, most: self.panic.map_or(0, |panic| panic.most) });
        }
        self.panic.take_if(|panic| now - panic.renewed > window);

        let rate_limited = |mean: f64| pods_for(mean).clamp(ready / 2, ready * 1000);
        let mut wanted = rate_limited(stable_mean);
        if let Some(panic) = &mut self.panic {
            wanted = wanted.max(rate_limited(panic_mean)).max(panic.most);
            panic.most = wanted;
        }
        if self.count == 0 {
            self.active_since = now;
        }
        let least = if self.count > 0 && now - self.active_since < window { 1 } else { 0 };
        self.count = self.delayed.add(now, wanted, self.scale_down_delay).max(least);
    }

    fn tick(&mut self, now: Time, demand: &Demand<'_>) {
        self.scale(
            now,
            self.mean_of(self.window),
            self.mean_of(self.window.div_ceil(10)),
            demand.serving,
            demand.slots,
        );
    }
}

impl Policy for Knative {
    fn decide(&mut self, now: Time, demand: &Demand<'_>, alarm: &mut Alarm) -> Decision {
        self.concurrency.set(now, demand.requests());
        if self.count == 0 && demand.is_busy() {
            // The activator reports the first request at once, and that forces a tick.
            self.concurrency.take();
            self.record(1.0);
            self.next_bucket = Some(now + BUCKET);
            self.tick(now, demand);
        }
        if self.next_bucket.is_some_and(|time| now >= time) {
            let concurrency = self.concurrency.take();
            self.record(concurrency);
            self.seconds_at_zero = if self.count == 0 { self.seconds_at_zero + 1 } else { 0 };
            if self.seconds_at_zero < self.window {
                self.next_bucket = Some(now + BUCKET);
            } else {
                self.next_bucket = None;
                self.buckets.clear();
            }
            self.buckets_since_tick = (self.buckets_since_tick + 1) % BUCKETS_A_TICK;
            if self.buckets_since_tick == 0 {
                self.tick(now, demand);
            }
        }
        if let Some(time) = self.next_bucket {
            alarm.set(time);
        }
        Decision::exactly(self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tick_follows_the_stable_window_the_panic_test_and_the_rate_limit() {
        for (ready, stable, panic, expected) in
            [(2, 20.0, 20.0, (3, false)), (2, 15.0, 30.0, (5, true)), (10, 7.0, 7.0, (5, false))]
        {
            let mut knative = Knative::new(0.7, 60, Duration::ZERO);
            knative.scale(Time::ZERO, stable, panic, ready, 10);
            assert_eq!((knative.count, knative.panic.is_some()), expected);
        }
    }
}

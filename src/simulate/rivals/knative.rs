//! Knative Serving's pod autoscaler, on concurrency, with the activator in the path.

use std::collections::VecDeque;
use std::time::Duration;

use super::{RecentPeak, TimeMean, exactly};
use crate::engine::{Alarm, Decision, Load, Policy, Time};

const BUCKET: Duration = Duration::from_secs(1);
const BUCKETS_A_TICK: u32 = 2;
const PANIC_THRESHOLD: f64 = 2.0;

pub struct Knative {
    utilization: f64,
    /// The stable window, in seconds. The panic window is a tenth of it.
    window: usize,
    scale_down_delay: Duration,
    concurrency: TimeMean,
    /// Each second's mean, newest first. Emptied by a whole window with no pod and no request.
    buckets: VecDeque<f64>,
    unwritten: usize,
    next_bucket: Option<Time>,
    buckets_since_tick: u32,
    /// When the test for it last held, and the most pods that it has wanted.
    panic: Option<(Time, u32)>,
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
            unwritten: 0,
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

    fn scale(&mut self, now: Time, stable: f64, panic: f64, ready: u32, slots: u32) {
        let (window, ready) = (BUCKET * self.window as u32, ready.max(1));
        let [stable, panic] = [stable, panic].map(|mean| (mean / (f64::from(slots) * self.utilization)).ceil() as u32);
        if f64::from(panic) / f64::from(ready) >= PANIC_THRESHOLD {
            self.panic = Some((now, self.panic.map_or(0, |(_, most)| most)));
        }
        self.panic.take_if(|(since, _)| now - *since > window);
        let [stable, panic] = [stable, panic].map(|count| count.clamp(ready / 2, ready * 1000));
        let wanted = match &mut self.panic {
            Some((_, most)) => {
                *most = stable.max(panic).max(*most);
                *most
            }
            None => stable,
        };
        if self.count == 0 {
            self.active_since = now;
        }
        let must_stay = self.count > 0 && now - self.active_since < window;
        self.count = self.delayed.add(now, wanted, self.scale_down_delay).max(must_stay.into());
    }

    fn tick(&mut self, now: Time, load: &Load<'_>) {
        self.scale(now, self.mean_of(self.window), self.mean_of(self.window.div_ceil(10)), load.serving, load.slots);
    }
}

impl Policy for Knative {
    fn decide(&mut self, now: Time, load: &Load<'_>, alarm: &mut Alarm) -> Decision {
        self.concurrency.set(now, load.in_pool());
        if self.count == 0 && load.is_busy() {
            // The activator reports the first request at once, and that forces a tick.
            self.concurrency.take();
            self.record(1.0);
            self.next_bucket = Some(now + BUCKET);
            self.tick(now, load);
        }
        if self.next_bucket.is_some_and(|time| now >= time) {
            let concurrency = self.concurrency.take();
            self.record(concurrency);
            self.unwritten = if self.count == 0 { self.unwritten + 1 } else { 0 };
            self.next_bucket = (self.unwritten < self.window).then(|| now + BUCKET);
            if self.next_bucket.is_none() {
                self.buckets.clear();
            }
            self.buckets_since_tick = (self.buckets_since_tick + 1) % BUCKETS_A_TICK;
            if self.buckets_since_tick == 0 {
                self.tick(now, load);
            }
        }
        self.next_bucket.into_iter().for_each(|time| alarm.set(time));
        exactly(self.count)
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

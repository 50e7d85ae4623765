//! Scaling by rules: sampling their metrics, and running them now and then.

mod verdict;
mod window;

use std::time::Duration;

use super::{Load, Meters, Outbox};
use crate::config::size::MEGABYTE;
use crate::config::{Automatic, Metric, Rule};
use crate::engine::{Alarm, Instance, Notice, Time, Usage};
use verdict::{Why, verdict};
use window::Window;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Rules {
    /// For the default regime and then each profile, a window for each rule. All are fed, so a profile begins with history.
    windows: Vec<Vec<Window>>,
    /// The last value of each custom metric, and when it came.
    custom: Vec<Option<(Time, f64)>>,
    /// `None` if there are no rules.
    interval: Option<Duration>,
    sampled: Option<(Time, Meters)>,
    /// The sample and the regime of the last run.
    ran: Option<(Time, Option<usize>)>,
    count: u32,
    last_action: Option<Time>,
    why: Why,
}

impl Rules {
    pub fn new(settings: &Automatic) -> Self {
        let finest = settings.regimes().flat_map(|regime| &regime.rules).map(|rule| rule.grain).min();
        Self {
            windows: settings.regimes().map(|regime| vec![Window::default(); regime.rules.len()]).collect(),
            custom: vec![None; settings.metrics.len()],
            interval: finest.map(|grain| grain.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)),
            sampled: None,
            ran: None,
            count: 0,
            last_action: None,
            why: Why::Steady,
        }
    }

    pub fn set_custom(&mut self, now: Time, settings: &Automatic, name: &str, value: f64) -> bool {
        settings
            .metrics
            .iter()
            .position(|metric| metric.name == name)
            .map(|index| self.custom[index] = Some((now, value)))
            .is_some()
    }

    pub fn rest(&mut self) {
        self.count = 0;
    }

    pub fn sample(&mut self, now: Time, settings: &Automatic, load: &Load<'_>, alarm: &mut Alarm) {
        let Some(interval) = self.interval else { return };
        if self.sampled.is_some_and(|(time, _)| !alarm.reached(now, time + interval)) {
            return;
        }
        alarm.set(now + interval);
        let (then, before) = self.sampled.replace((now, *load.meters)).unwrap_or_default();
        let (meters, share) = (load.meters, |part: f64, whole: u64| if whole == 0 { 0.0 } else { part / whole as f64 });
        let (arrivals, answers, waited) = (
            meters.arrivals - before.arrivals,
            meters.answers - before.answers,
            meters.seconds_waited - before.seconds_waited,
        );
        let (server_errors, failures) =
            (meters.server_errors - before.server_errors, meters.failures - before.failures);
        let mean_usage = |pick: fn(Usage) -> f64| {
            let measured =
                || load.instances.iter().filter(|instance| instance.is_serving()).filter_map(Instance::settled_usage);
            share(measured().map(pick).sum(), measured().count() as u64)
        };
        let read = |metric: &Metric| match metric {
            Metric::Cpu => Some(mean_usage(|usage| usage.cpu * 100.0)),
            Metric::Memory => Some(mean_usage(|usage| usage.memory as f64 / MEGABYTE as f64)),
            Metric::RequestRate => Some(arrivals as f64 / (now - then).max(interval).as_secs_f64()),
            Metric::Concurrency => Some(load.in_flight.into()),
            Metric::QueueLength => Some(load.waiting.into()),
            // A queue that nothing leaves must not read as no wait at all.
            Metric::WaitingTime => Some(
                1e3 * share(waited, answers)
                    .max(load.queues.head(None).map_or(0.0, |oldest| now.seconds_since(oldest.arrived))),
            ),
            Metric::Latency => Some(1e3 * share(waited + meters.seconds_served - before.seconds_served, answers)),
            Metric::ErrorRate => Some(100.0 * share((server_errors + failures) as f64, answers + failures)),
            Metric::Custom(name) => {
                let (metric, latest) =
                    settings.metrics.iter().zip(&self.custom).find(|(metric, _)| metric.name == *name)?;
                latest.filter(|(time, _)| now - *time <= metric.stale_after).map(|(_, value)| value)
            }
        };
        // Seconds in which nothing was answered would water down a mean over requests.
        let is_silent = |metric: &Metric| match metric {
            Metric::Latency => answers == 0,
            Metric::ErrorRate => answers + failures == 0,
            _ => false,
        };
        let rules = settings.regimes().flat_map(|regime| &regime.rules);
        for (rule, window) in rules.zip(self.windows.iter_mut().flatten()) {
            if let Some(value) = read(&rule.metric).filter(|_| !is_silent(&rule.metric)) {
                window.add(now, rule, value);
            }
        }
    }

    /// Each rule's value, as it is compared with its threshold.
    pub fn values(&self, now: Time, rules: &[Rule], profile: Option<usize>, count: u32) -> Vec<Option<f64>> {
        let windows = &self.windows[profile.map_or(0, |index| index + 1)];
        let value = |(rule, window): (&Rule, &Window)| {
            let value = window.value(now, rule).or((!matches!(rule.metric, Metric::Custom(_))).then_some(0.0))?;
            Some(if rule.per_instance { value / f64::from(count.max(1)) } else { value })
        };
        rules.iter().zip(windows).map(value).collect()
    }

    pub fn last_action(&self) -> Option<Time> {
        self.last_action
    }

    /// The rules run once for each sample, and when the profile changes.
    pub fn count(
        &mut self,
        now: Time,
        settings: &Automatic,
        profile: Option<usize>,
        load: &Load<'_>,
        out: &mut Outbox<'_>,
    ) -> u32 {
        let occasion = self.sampled.map(|(time, _)| (time, profile));
        let last = std::mem::replace(&mut self.ran, occasion);
        if last == occasion {
            return self.count;
        }
        let regime = profile.map_or(&settings.regime, |index| &settings.profiles[index].regime);
        // They take over what is running, when a profile begins or a request has woken the pool.
        let is_new = self.count == 0 || last.is_none_or(|(_, earlier)| earlier != profile);
        let count = if is_new { load.active } else { self.count };
        let values = self.values(now, &regime.rules, profile, count);
        let (next, why) = match verdict(regime, &values, count, self.last_action.map(|time| now - time)) {
            // It would stay all the same, and the cooldown would hold up a rule that adds.
            (0, Why::Rule(_)) if self.count == 0 && count == 1 => (count, Why::Steady),
            found => found,
        };
        let reading = |index: usize| {
            (
                regime.rules[index].to_string(),
                values[index].map(|value| regime.rules[index].metric.show(value)).unwrap_or_default(),
            )
        };
        // A metric gets one window to deliver its first value.
        let is_early = |index: usize| now - Time::ZERO < regime.rules[index].window.min(Duration::from_secs(30));
        if matches!(self.why, Why::Unreadable(_)) && !matches!(why, Why::Unreadable(_)) {
            out.notice(Notice::Readable);
        }
        match why {
            Why::Unreadable(index) if is_early(index) => return self.count,
            Why::Rule(index) => {
                out.notice(Notice::RuleMet { rule: reading(index).0, value: reading(index).1, from: count, to: next })
            }
            Why::Flapping(index) if why != self.why || next != count => {
                out.notice(Notice::Flapping { rule: reading(index).0, from: count, to: next })
            }
            Why::Unreadable(index) if why != self.why => {
                out.notice(Notice::Unreadable { metric: regime.rules[index].metric.to_string(), count: next })
            }
            _ => {}
        }
        self.why = why;
        if next != count && matches!(why, Why::Rule(_) | Why::Flapping(_)) {
            self.last_action = Some(now);
        }
        // An instance that a request woke is left to its idle timeout.
        if next != count || next > 1 || self.count > 0 || regime.min_instances > 0 {
            self.count = next;
        }
        self.count
    }
}

//! Why the count is what it is and what would change it, in plain words.

use std::time::Duration;

use super::Scaler;
use super::forecast::Season;
use crate::config::duration::show;
use crate::engine::{Time, WallClock};

impl Scaler {
    pub fn explain(&self, now: Time, clock: WallClock, active: u32) -> Vec<String> {
        let (settings, regime) = (&*self.settings, self.regime());
        let mut lines = Vec::new();
        if !settings.profiles.is_empty() {
            let name = self.calendar.active().map_or("default", |index| &settings.profiles[index].name);
            let until = self.calendar.next_change().map(|change| {
                format!(" The schedule next changes in {}.", show(change.duration_since(clock.at(now)).unsigned_abs()))
            });
            lines.push(format!("The profile `{name}` is in force.{}", until.unwrap_or_default()));
        }
        lines.push(match (regime.min_instances, regime.max_instances) {
            (min, _) if min > 0 && active <= min => format!("min_instances keeps {min} running."),
            (_, max) if active >= max => format!("max_instances allows no more than {max}."),
            (min, max) => format!("It may have {min} to {max} instances."),
        });
        if regime.rules.is_empty() {
            self.explain_policy(now, active, &mut lines)
        } else {
            self.explain_rules(now, active, &mut lines)
        }

        if let Some(forecast) = &self.forecast {
            let ((season, expected, ahead), points) = (forecast.outlook(), forecast.points(clock.at(now)));
            let pairs: Vec<_> = points.iter().filter_map(|point| point.forecast.zip(point.actual)).collect();
            let sum = |pick: fn(&(f64, f64)) -> f64| pairs.iter().map(pick).sum::<f64>();
            let (basis, effect) = (
                if season == Season::Daily { "days" } else { "weeks" },
                if forecast.is_enabled() { "and they are kept running" } else { "but it is not acted on" },
            );
            lines.push(match points.iter().any(|point| point.forecast.is_some()) {
                true => {
                    format!("The forecast from earlier {basis} is for {expected} within {}, {effect}.", show(ahead))
                }
                false => "There is no forecast yet: it needs a day of history.".into(),
            });
            if sum(|(_, actual)| *actual) > 0.0 {
                lines.push(format!(
                    "Over the last day it was off by {:.0}% of the actual load.",
                    100.0 * sum(|(forecast, actual)| (forecast - actual).abs()) / sum(|(_, actual)| *actual)
                ));
            }
        }
        lines
    }

    fn explain_rules(&self, now: Time, active: u32, lines: &mut Vec<String>) {
        let regime = self.regime();
        lines.push("Rules set the count. Any one of them adds; removing takes all that remove.".into());
        for (rule, value) in
            regime.rules.iter().zip(self.rules.values(now, &regime.rules, self.calendar.active(), active))
        {
            let cooling =
                self.rules.last_action().map_or(Duration::ZERO, |time| rule.cooldown.saturating_sub(now - time));
            let state = match value {
                None => format!("cannot be read, so no rule acts and at least {} run", regime.default_instances),
                Some(value) if !rule.is_met_by(value) => format!("is {}: not met", rule.metric.show(value)),
                Some(value) if cooling.is_zero() => format!("is {}: met", rule.metric.show(value)),
                Some(value) => format!("is {}: met, and cooling down for {}", rule.metric.show(value), show(cooling)),
            };
            lines.push(format!("  {rule}. It {state}."));
        }
    }

    fn explain_policy(&self, now: Time, active: u32, lines: &mut Vec<String>) {
        let (settings, app) = (&*self.settings, self.bottleneck.model());
        lines.extend(self.adaptive.explain(now, settings));
        lines.extend(app.hidden_queue.map(|(at_once, _)| format!("Latency shows that an instance serves only about {at_once} at once, and scaling goes by that; set max_concurrent_requests to match.")));
        lines.extend(app.ceiling.map(|ceiling| {
            format!("More instances have not raised throughput, so none is added beyond {ceiling} for now.")
        }));
        let targets = [
            settings
                .target_throughput_utilization
                .map(|share| format!("over {:.0}% of slots are in use", share * 100.0)),
            settings.target_cpu_utilization.map(|share| format!("CPU passes {:.0}% of a core for each", share * 100.0)),
            settings.target_latency.map(|target| format!("responses take over {}", show(target))),
            settings.max_pending_latency.map(|limit| format!("a request waits over {}", show(limit))),
        ];
        lines
            .extend(targets.into_iter().flatten().map(|condition| format!("Instances are also added if {condition}.")));
        if settings.min_idle_instances > 0 {
            lines.push(format!("min_idle_instances keeps {} spare.", settings.min_idle_instances));
        }
        lines.push(match (active, settings.idle_timeout, self.held.released(1)) {
            (0, ..) => "A request starts an instance at once.".into(),
            (_, Some(timeout), Some(since)) => {
                format!("With no request, the last instance goes in {}.", show((since + timeout) - now))
            }
            (_, Some(timeout), None) => format!("The last instance goes {} after the last request.", show(timeout)),
            (_, None, _) => "The last instance goes when waiting for the next request stops paying.".into(),
        });
    }
}

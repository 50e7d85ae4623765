//! What the scaler is told from outside the pool, and what it can tell of itself.

use super::scaler::{ForecastPoint, Policy};
use super::{Engine, Time, VersionRole, WallClock};
use crate::config::Scaling;
use crate::config::duration::show;

impl Engine {
    /// For the simulator's rivals.
    pub fn replace_policy(&mut self, policy: Box<dyn Policy>) {
        if let Some(scaler) = &mut self.scaler {
            scaler.replace_policy(policy);
        }
    }

    /// The wall clock drifts from ours, and may be set.
    pub fn set_clock(&mut self, clock: WallClock) {
        self.clock = clock;
    }

    /// Returns whether the service has a custom metric of this name.
    pub fn set_metric(&mut self, now: Time, name: &str, value: f64) -> bool {
        self.scaler.as_mut().is_some_and(|scaler| scaler.set_metric(now, name, value))
    }

    /// From earlier [`super::Action::Remember`]s.
    pub fn restore_history(&mut self, history: Vec<(i64, f64)>) {
        if let Some(forecast) = self.scaler.as_mut().and_then(|scaler| scaler.forecast()) {
            forecast.restore(history);
        }
    }

    pub fn forecast(&mut self, now: Time) -> Vec<ForecastPoint> {
        self.scaler
            .as_mut()
            .and_then(|scaler| scaler.forecast())
            .map(|forecast| forecast.points(self.clock.at(now)))
            .unwrap_or_default()
    }

    pub fn requests(&self) -> u64 {
        self.meters.arrivals
    }

    pub fn explain(&self, now: Time) -> Vec<String> {
        let in_flight: u32 = self.instances.iter().map(|instance| instance.in_flight).sum();
        let mut lines = vec![format!(
            "It has {} of up to {} instances, with {in_flight} requests in flight and {} waiting.",
            self.active(),
            self.max_instances(),
            self.queues.len(None)
        )];
        match (&self.scaler, &self.scaling) {
            _ if self.is_stopped() => lines.push("It is stopped, until `idlewake start`.".into()),
            _ if self.role == VersionRole::Barred => {
                lines.push("It is exclusive, and another version has its data.".into())
            }
            _ if self.role == VersionRole::Addressed => {
                lines.push("It has no traffic, so it runs only for requests that name it.".into())
            }
            _ if self.is_over_quota() => lines.push("The day's instance_hours are used up, until midnight UTC.".into()),
            (Some(scaler), _) => lines.extend(scaler.explain(now, self.clock, self.active())),
            (None, Scaling::Basic(basic)) => {
                lines.push(format!(
                    "One starts when none has a free slot, or when it is addressed. Each goes after {} idle.",
                    show(basic.idle_timeout)
                ));
            }
            (None, _) => lines.push("The count is manual: `idlewake scale` changes it.".into()),
        }
        if self.shortage().is_some() {
            lines.push("memory_budget is holding back a start.".into());
        }
        if self.is_failing() {
            lines.push("An instance has failed, and none has answered since; `idlewake logs` shows why.".into());
        }
        lines
    }
}

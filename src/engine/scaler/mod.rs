//! Automatic scaling: how many instances to start, and how many to keep.
//!
//! Rules set the count where there are any. Otherwise the adaptive policy does, held to whatever
//! targets the user wrote. Profiles and the forecast bound either.

mod adaptive;
mod bottleneck;
mod calendar;
mod explain;
mod forecast;
mod levels;
mod meters;
mod policy;
mod rules;
mod targets;

use std::sync::Arc;
use std::time::Duration;

pub use adaptive::LATE;
pub use forecast::{ForecastPoint, HISTORY_DAYS, SLOT_SECONDS};
pub use levels::Levels;
pub(super) use meters::Meters;
pub(super) use policy::Outbox;
use policy::ceil;
pub use policy::{Decision, Load, Policy};

use super::{Notice, Slot, StartReason, Time};
use crate::config::{Automatic, Regime};
use adaptive::Adaptive;
use bottleneck::Bottleneck;
use calendar::Calendar;
use forecast::Forecast;
use rules::Rules;

/// How long an instance outlives the load that a written target started it for.
const TARGET_HOLD: Duration = Duration::from_secs(60);
/// The same, for those beyond `max_idle_instances`: just enough to ride out the gaps between requests.
const EXCESS_HOLD: Duration = Duration::from_secs(1);

pub(super) struct Scaler {
    settings: Arc<Automatic>,
    calendar: Calendar,
    /// The simulator's rivals take the place of everything else here.
    rival: Option<Box<dyn Policy>>,
    adaptive: Adaptive,
    bottleneck: Bottleneck,
    rules: Rules,
    forecast: Option<Forecast>,
    /// What targets needed, and whether any request did.
    held: Levels,
    /// What requests needed lately, against which idle instances are counted.
    in_use: Levels,
}

impl Scaler {
    pub fn new(settings: Arc<Automatic>) -> Self {
        Self {
            calendar: Calendar::default(),
            rival: None,
            adaptive: Adaptive::default(),
            bottleneck: Bottleneck::default(),
            rules: Rules::new(&settings),
            forecast: settings.predictive.clone().map(Forecast::new),
            held: Levels::default(),
            in_use: Levels::default(),
            settings,
        }
    }

    pub fn replace_policy(&mut self, rival: Box<dyn Policy>) {
        self.rival = Some(rival);
    }

    pub fn regime(&self) -> &Regime {
        regime(&self.settings, &self.calendar)
    }

    pub fn forecast(&mut self) -> Option<&mut Forecast> {
        self.forecast.as_mut()
    }

    /// Returns whether the service has such a metric.
    pub fn set_metric(&mut self, now: Time, name: &str, value: f64) -> bool {
        self.rules.set_custom(now, &self.settings, name, value)
    }

    /// `ahead` is how many requests were in the pool already.
    pub fn arrived(&mut self, now: Time, ahead: u32) {
        self.adaptive.arrived(now, ahead);
    }

    pub fn answered(&mut self, now: Time, slot: &Slot) {
        self.bottleneck.answered(now, slot);
    }

    /// Sets the outbox's alarm for when the decision would change with no new event.
    pub fn decide(&mut self, now: Time, load: &Load<'_>, out: &mut Outbox<'_>) -> Decision {
        if let Some(rival) = &mut self.rival {
            return rival.decide(now, load, out.alarm);
        }
        if let Some(name) = self.calendar.advance(now, load.clock, &self.settings.profiles, out.alarm) {
            out.notice(Notice::Profile(name));
        }
        self.rules.sample(now, &self.settings, load, out.alarm);
        let regime = regime(&self.settings, &self.calendar);
        let (min, max) = (regime.min_instances, regime.max_instances);
        let mut decision = match regime.rules.is_empty() {
            true => self.by_policy(now, load, max, out),
            false => self.by_rules(now, load, out),
        };
        if let Some(expected) = self.forecast.as_mut().map(|forecast| forecast.floor(now, load, out)) {
            decision.raise_to(expected, StartReason::Forecast(expected));
        }
        decision.raise_to(min, StartReason::Minimum(min));
        Decision {
            want: decision.want.min(max),
            keep: decision.keep.min(max),
            most: decision.most.max(decision.keep).min(max),
            ..decision
        }
    }

    fn by_rules(&mut self, now: Time, load: &Load<'_>, out: &mut Outbox<'_>) -> Decision {
        let count = self.rules.count(now, &self.settings, self.calendar.active(), load, out);
        let hold = self.settings.idle_timeout.unwrap_or(TARGET_HOLD);
        let must_wake = u32::from(count == 0 && (load.is_busy() || load.woken || load.pinned > 0));
        let keep = self.held.keep(now, must_wake, |_| hold, out.alarm).max(count);
        let reason = if count == 0 { StartReason::FirstRequest } else { StartReason::Rule };
        Decision { want: count.max(must_wake), reason, keep, most: keep }
    }

    fn by_policy(&mut self, now: Time, load: &Load<'_>, max: u32, out: &mut Outbox<'_>) -> Decision {
        let settings = &*self.settings;
        let app = self.bottleneck.assess(now, load, out);
        let mut decision = self.adaptive.decide(now, settings, load, app, max, out.alarm);

        let (mut needed, reason) = targets::needed(now, settings, load, &self.bottleneck, max, out.alarm);
        needed = needed.max(load.pinned).max(u32::from(load.woken));
        decision.raise_to(needed, if load.woken && !load.is_busy() { StartReason::Woken } else { reason });
        let hold = |level| match (level, settings.idle_timeout) {
            (1, Some(timeout)) => timeout,
            // Left to the policy, unless it was woken by command and has seen no request.
            (1, None) if load.meters.arrivals > 0 => Duration::ZERO,
            // Then it waits for as long as half a late request is worth, on top of the start that waiting saves.
            (1, None) => {
                Duration::from_secs_f64(settings.late_request_price / 2.0 + load.meters.startup.unwrap_or(0.0))
                    .min(TARGET_HOLD)
            }
            (_, timeout) => timeout.unwrap_or(TARGET_HOLD).min(TARGET_HOLD),
        };
        decision.keep = decision.keep.max(self.held.keep(now, needed, hold, out.alarm));

        if load.unready > 0 && load.is_busy() {
            decision.raise_to(decision.want + load.unready, reason);
        }
        if settings.min_idle_instances > 0 || settings.max_idle_instances.is_some() {
            let in_use = load.in_pool().div_ceil(load.slots).min(load.serving.max(1)).max(needed);
            decision.raise_to(in_use + settings.min_idle_instances, StartReason::Spare(settings.min_idle_instances));
            let lately = self.in_use.keep(
                now,
                in_use,
                |_| settings.idle_timeout.unwrap_or(EXCESS_HOLD).min(EXCESS_HOLD),
                out.alarm,
            );
            let most = settings.max_idle_instances.map_or(u32::MAX, |max_idle| lately + max_idle);
            (decision.want, decision.keep) = (decision.want.min(most), decision.keep.min(most));
        }
        if let Some(ceiling) = app.ceiling {
            decision.want = decision.want.min(ceiling);
        }
        decision
    }

    /// After all instances were sent away, past load is no reason to start or keep their successors.
    pub fn forget_levels(&mut self) {
        (self.held, self.in_use) = (Levels::default(), Levels::default());
        self.adaptive.rest();
        self.rules.rest();
    }
}

fn regime<'a>(settings: &'a Automatic, calendar: &Calendar) -> &'a Regime {
    calendar.active().map_or(&settings.regime, |index| &settings.profiles[index].regime)
}

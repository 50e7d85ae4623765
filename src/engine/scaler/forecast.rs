//! Predictive scaling: the load at the same time on earlier days, or in earlier weeks.
//!
//! The load is work done, in instances kept fully busy. Unlike the count of instances, that does
//! not depend on what scaling did, so a forecast cannot feed on itself.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{Timestamp, ToSpan};
use serde::{Deserialize, Serialize};

use super::{Load, Outbox, ceil};
use crate::config::{Predictive, PredictiveMode};
use crate::engine::{Action, Time};

pub const SLOT_SECONDS: i64 = 300;
pub const HISTORY_DAYS: i64 = 35;
const SLOTS_A_DAY: i64 = 86_400 / SLOT_SECONDS;
/// The share of its slots that a forecast instance is expected to fill.
const UTILIZATION: f64 = 0.6;
/// Less load than this is a stray request, and no reason to start anything.
const NEGLIGIBLE: f64 = 0.001;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Season {
    Daily,
    Weekly,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ForecastPoint {
    pub time: Timestamp,
    pub forecast: Option<f64>,
    pub actual: Option<f64>,
}

pub(in crate::engine) struct Forecast {
    settings: Predictive,
    /// By slot, counted from 1970.
    history: BTreeMap<i64, f64>,
    season: Season,
    /// The slot being measured, and when that began, with the work counted by then.
    current: Option<(i64, Time, f64)>,
    look_again: Time,
    expected: u32,
}

impl Forecast {
    pub fn new(settings: Predictive) -> Self {
        Self {
            settings,
            history: BTreeMap::new(),
            season: Season::Daily,
            current: None,
            look_again: Time::ZERO,
            expected: 0,
        }
    }

    pub fn restore(&mut self, history: impl IntoIterator<Item = (i64, f64)>) {
        self.history.extend(history);
        (self.current, self.look_again) = (None, Time::ZERO);
    }

    /// The instances to have by now. Always 0 for `forecast_only`.
    pub(super) fn floor(&mut self, now: Time, load: &Load<'_>, out: &mut Outbox<'_>) -> u32 {
        if out.alarm.reached(now, self.look_again) {
            let second = load.clock.at(now).as_second();
            self.measure(now, second.div_euclid(SLOT_SECONDS), load, out);
            let ahead = second + self.settings.look_ahead.as_secs().cast_signed();
            let slots = second.div_euclid(SLOT_SECONDS)..=ahead.div_euclid(SLOT_SECONDS);
            let peak = slots.filter_map(|slot| self.predict(slot, self.season)).fold(0.0, f64::max);
            self.expected = if peak < NEGLIGIBLE { 0 } else { ceil(peak / UTILIZATION) };
            let to_next_slot = |second: i64| (SLOT_SECONDS - second.rem_euclid(SLOT_SECONDS)).unsigned_abs();
            self.look_again = now + Duration::from_secs(to_next_slot(second).min(to_next_slot(ahead)));
            out.alarm.set(self.look_again);
        }
        if self.is_enabled() { self.expected } else { 0 }
    }

    fn measure(&mut self, now: Time, slot: i64, load: &Load<'_>, out: &mut Outbox<'_>) {
        if self.current.is_some_and(|(current, ..)| current == slot) {
            return;
        }
        let work = load.meters.seconds_served / f64::from(load.slots);
        match self.current.replace((slot, now, work)) {
            // A slot that the proxy saw little of says little.
            Some((ended, began, work_before)) if now.seconds_since(began) >= SLOT_SECONDS as f64 / 2.0 => {
                let busy = (work - work_before) / now.seconds_since(began);
                self.history.insert(ended, busy);
                self.history = self.history.split_off(&(slot - HISTORY_DAYS * SLOTS_A_DAY));
                out.actions.push_back(Action::Remember { slot: ended, load: busy });
                if slot % 12 == 0 {
                    self.choose_season(slot);
                }
            }
            _ => self.choose_season(slot),
        }
    }

    /// Whichever has been closer over the last week.
    fn choose_season(&mut self, slot: i64) {
        let both = |(slot, actual): (&i64, &f64)| {
            Some(
                [Season::Daily, Season::Weekly]
                    .map(|season| self.predict(*slot, season).map(|load| (load - actual).abs())),
            )
        };
        let errors = self.history.range(slot - 7 * SLOTS_A_DAY..slot).step_by(3).filter_map(both);
        let gain: f64 = errors.filter_map(|[daily, weekly]| Some(daily? - weekly?)).sum();
        self.season = if gain > 0.0 { Season::Weekly } else { Season::Daily };
    }

    /// The median of up to seven days or four weeks, so that one odd day is not repeated.
    fn predict(&self, slot: i64, season: Season) -> Option<f64> {
        let (step, most) = if season == Season::Daily { (1, 7) } else { (7, 4) };
        let time = start_of(slot).to_zoned_datetime(self.settings.zone.clone());
        let earlier = |nth: i64| {
            self.history
                .get(&time.checked_sub((nth * step).days()).ok()?.timestamp().as_second().div_euclid(SLOT_SECONDS))
                .copied()
        };
        let mut loads: Vec<_> = (1..=most).filter_map(earlier).collect();
        loads.sort_by(f64::total_cmp);
        loads.get(loads.len() / 2).copied()
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.settings.mode == PredictiveMode::Enabled
    }

    pub(super) fn outlook(&self) -> (Season, u32, Duration) {
        (self.season, self.expected, self.settings.look_ahead)
    }

    /// The last day and the next hour.
    pub fn points(&self, now: Timestamp) -> Vec<ForecastPoint> {
        let slot = now.as_second().div_euclid(SLOT_SECONDS);
        let point = |slot| ForecastPoint {
            time: start_of(slot),
            forecast: self.predict(slot, self.season),
            actual: self.history.get(&slot).copied(),
        };
        (slot - SLOTS_A_DAY..=slot + 12).map(point).collect()
    }
}

fn start_of(slot: i64) -> Timestamp {
    Timestamp::from_second(slot * SLOT_SECONDS).unwrap_or_default()
}

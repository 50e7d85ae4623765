//! Predictive scaling: the load at the same time on earlier days, or in earlier weeks.
//!
//! The load is work done, in instances kept fully busy. Unlike the count of instances, that does
//! not depend on what scaling did, so a forecast cannot feed on itself.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{Timestamp, ToSpan};
use serde::{Deserialize, Serialize};

use super::demand::Demand;
use super::policy::ceil;
use crate::config::duration::show;
use crate::config::{Predictive, PredictiveMode};
use crate::engine::outbox::Outbox;
use crate::engine::{Action, Time};

/// The length of one period of the history.
pub const SLOT_SECONDS: i64 = 300;
pub const HISTORY_DAYS: i64 = 35;
const PERIODS_AN_HOUR: i64 = 3600 / SLOT_SECONDS;
const PERIODS_A_DAY: i64 = 24 * PERIODS_AN_HOUR;
/// The share of its slots that a forecast instance is expected to fill.
const UTILIZATION: f64 = 0.6;
/// Less load than this is a stray request, and no reason to start anything.
const NEGLIGIBLE: f64 = 0.001;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Season {
    Daily,
    Weekly,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ForecastPoint {
    pub time: Timestamp,
    pub forecast: Option<f64>,
    pub actual: Option<f64>,
}

/// The period that is being measured.
#[derive(Clone, Copy)]
struct OpenPeriod {
    period: i64,
    began: Time,
    /// The instance-seconds of work that had been done by then.
    work_before: f64,
}

pub(super) struct Forecast {
    settings: Predictive,
    /// The load in each period. Periods are counted from 1970.
    history: BTreeMap<i64, f64>,
    season: Season,
    open: Option<OpenPeriod>,
    look_again: Time,
    expected: u32,
}

impl Forecast {
    pub fn new(settings: Predictive) -> Self {
        Self {
            settings,
            history: BTreeMap::new(),
            season: Season::Daily,
            open: None,
            look_again: Time::ZERO,
            expected: 0,
        }
    }

    pub fn restore(&mut self, history: impl IntoIterator<Item = (i64, f64)>) {
        self.history.extend(history);
        self.open = None;
        self.look_again = Time::ZERO;
    }

    /// How many instances to have by now. It is always 0 for `forecast_only`.
    pub fn floor(&mut self, now: Time, demand: &Demand<'_>, out: &mut Outbox) -> u32 {
        if out.alarm.reached(now, self.look_again) {
            let second = demand.clock.at(now).as_second();
            self.measure(now, period_of(second), demand, out);
            let ahead = second + self.settings.look_ahead.as_secs().cast_signed();
            let periods = period_of(second)..=period_of(ahead);
            let peak = periods.filter_map(|period| self.predict(period, self.season)).fold(0.0, f64::max);
            self.expected = if peak < NEGLIGIBLE { 0 } else { ceil(peak / UTILIZATION) };
            self.look_again = now + to_next_period(second).min(to_next_period(ahead));
            out.alarm.set(self.look_again);
        }
        if self.is_enabled() { self.expected } else { 0 }
    }

    /// The last day and the next hour.
    pub fn points(&self, now: Timestamp) -> Vec<ForecastPoint> {
        let present = period_of(now.as_second());
        let point = |period| ForecastPoint {
            time: start_of(period),
            forecast: self.predict(period, self.season),
            actual: self.history.get(&period).copied(),
        };
        (present - PERIODS_A_DAY..=present + PERIODS_AN_HOUR).map(point).collect()
    }

    pub fn explain(&self, now: Timestamp) -> Vec<String> {
        let points = self.points(now);
        if points.iter().all(|point| point.forecast.is_none()) {
            return vec!["There is no forecast yet: it needs a day of history.".into()];
        }
        let basis = match self.season {
            Season::Daily => "days",
            Season::Weekly => "weeks",
        };
        let effect = if self.is_enabled() { "and they are kept running" } else { "but it is not acted on" };
        let ahead = show(self.settings.look_ahead);
        let mut lines =
            vec![format!("The forecast from earlier {basis} is for {} within {ahead}, {effect}.", self.expected)];

        let mut total_error = 0.0;
        let mut total_load = 0.0;
        for (forecast, actual) in points.iter().filter_map(|point| point.forecast.zip(point.actual)) {
            total_error += (forecast - actual).abs();
            total_load += actual;
        }
        if total_load > 0.0 {
            let percent = 100.0 * total_error / total_load;
            lines.push(format!("Over the last day it was off by {percent:.0}% of the actual load."));
        }
        lines
    }

    fn measure(&mut self, now: Time, period: i64, demand: &Demand<'_>, out: &mut Outbox) {
        if self.open.is_some_and(|open| open.period == period) {
            return;
        }
        let work = demand.meters.seconds_served / f64::from(demand.slots);
        match self.open.replace(OpenPeriod { period, began: now, work_before: work }) {
            // A period that the proxy saw less than half of says little.
            Some(ended) if now.seconds_since(ended.began) >= SLOT_SECONDS as f64 / 2.0 => {
                let load = (work - ended.work_before) / now.seconds_since(ended.began);
                self.history.insert(ended.period, load);
                self.history = self.history.split_off(&(period - HISTORY_DAYS * PERIODS_A_DAY));
                out.push(Action::Remember { slot: ended.period, load });
                if period % PERIODS_AN_HOUR == 0 {
                    self.choose_season(period);
                }
            }
            _ => self.choose_season(period),
        }
    }

    /// Chooses the season whose forecasts have been closer over the last week.
    fn choose_season(&mut self, present: i64) {
        let mut gain_of_weekly = 0.0;
        for (&period, actual) in self.history.range(present - 7 * PERIODS_A_DAY..present).step_by(3) {
            if let Some(daily) = self.predict(period, Season::Daily)
                && let Some(weekly) = self.predict(period, Season::Weekly)
            {
                gain_of_weekly += (daily - actual).abs() - (weekly - actual).abs();
            }
        }
        self.season = if gain_of_weekly > 0.0 { Season::Weekly } else { Season::Daily };
    }

    /// The median of up to seven days or four weeks, so that one odd day is not repeated.
    fn predict(&self, period: i64, season: Season) -> Option<f64> {
        let days_ago: &[i64] = match season {
            Season::Daily => &[1, 2, 3, 4, 5, 6, 7],
            Season::Weekly => &[7, 14, 21, 28],
        };
        let time = start_of(period).to_zoned_datetime(self.settings.zone.clone());
        let load_before = |days: &i64| {
            let earlier = time.checked_sub(days.days()).ok()?;
            self.history.get(&period_of(earlier.timestamp().as_second())).copied()
        };
        let mut loads: Vec<_> = days_ago.iter().filter_map(load_before).collect();
        loads.sort_by(f64::total_cmp);
        loads.get(loads.len() / 2).copied()
    }

    fn is_enabled(&self) -> bool {
        self.settings.mode == PredictiveMode::Enabled
    }
}

fn period_of(second: i64) -> i64 {
    second.div_euclid(SLOT_SECONDS)
}

fn to_next_period(second: i64) -> Duration {
    Duration::from_secs((SLOT_SECONDS - second.rem_euclid(SLOT_SECONDS)).unsigned_abs())
}

fn start_of(period: i64) -> Timestamp {
    Timestamp::from_second(period * SLOT_SECONDS).unwrap_or_default()
}

//! Which profile is in force: the first fixed date that covers now, else the weekly one that began last, else none.

use std::cmp::Reverse;
use std::time::Duration;

use jiff::{Timestamp, ToSpan};

use crate::config::duration::show;
use crate::config::{Automatic, Profile, Regime, When};
use crate::engine::{Alarm, Time, WallClock};

/// The wall clock is read at least this often, since it may be set, or run on while the machine sleeps.
const LONGEST_TRUST: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Calendar {
    active: Option<usize>,
    next_change: Option<Timestamp>,
    look_again: Time,
}

impl Calendar {
    /// The index of the profile in force.
    pub fn active(&self) -> Option<usize> {
        self.active
    }

    pub fn regime<'a>(&self, settings: &'a Automatic) -> &'a Regime {
        self.active.map_or(&settings.regime, |index| &settings.profiles[index].regime)
    }

    /// Returns the new profile's name, if it has changed.
    pub fn advance(&mut self, now: Time, clock: WallClock, profiles: &[Profile], alarm: &mut Alarm) -> Option<String> {
        if profiles.is_empty() || !alarm.reached(now, self.look_again) {
            return None;
        }
        let wall = clock.at(now);
        let periods = periods_around(profiles, wall);
        self.next_change = next_change(&periods, wall);
        let to_change = self.next_change.map_or(Duration::MAX, |change| change.duration_since(wall).unsigned_abs());
        self.look_again = now + to_change.min(LONGEST_TRUST);
        alarm.set(self.look_again);

        let active = in_force(&periods, wall);
        if active == self.active {
            return None;
        }
        self.active = active;
        Some(self.name(profiles).to_owned())
    }

    pub fn explain(&self, now: Timestamp, profiles: &[Profile]) -> String {
        let mut text = format!("The profile `{}` is in force.", self.name(profiles));
        if let Some(change) = self.next_change {
            text += &format!(" The schedule next changes in {}.", show(change.duration_since(now).unsigned_abs()));
        }
        text
    }

    fn name<'a>(&self, profiles: &'a [Profile]) -> &'a str {
        self.active.map_or("default", |index| &profiles[index].name)
    }
}

/// One stretch of time for which a profile is scheduled.
struct ProfilePeriod {
    profile: usize,
    is_weekly: bool,
    from: Timestamp,
    until: Option<Timestamp>,
}

impl ProfilePeriod {
    fn covers(&self, time: Timestamp) -> bool {
        self.from <= time && self.until.is_none_or(|until| time < until)
    }
}

/// A weekly profile with an end stands over those begun before it only for as long as it lasts.
fn in_force(periods: &[ProfilePeriod], now: Timestamp) -> Option<usize> {
    let current = || periods.iter().filter(|period| period.covers(now));
    let fixed = current().find(|period| !period.is_weekly);
    let chosen = fixed.or_else(|| current().min_by_key(|period| Reverse(period.from)))?;
    Some(chosen.profile)
}

/// The next time at which any profile begins or ends.
fn next_change(periods: &[ProfilePeriod], now: Timestamp) -> Option<Timestamp> {
    let edges = periods.iter().flat_map(|period| [Some(period.from), period.until]).flatten();
    edges.filter(|edge| *edge > now).min()
}

/// A time that a clock change skips falls just after the gap. One that comes twice counts the first time.
fn periods_around(profiles: &[Profile], now: Timestamp) -> Vec<ProfilePeriod> {
    let mut periods = Vec::new();
    for (profile, Profile { when, .. }) in profiles.iter().enumerate() {
        match when {
            When::Between(from, until) => {
                periods.push(ProfilePeriod { profile, is_weekly: false, from: *from, until: Some(*until) });
            }
            When::Weekly { zone, days, from, until } => {
                let today = zone.to_datetime(now).date();
                let dates = (-8..=8).filter_map(|offset| today.checked_add(offset.days()).ok());
                for date in dates.filter(|date| days.contains(&date.weekday())) {
                    let Ok(begins) = zone.to_timestamp(date.to_datetime(*from)) else { continue };
                    let ends = until.and_then(|until| {
                        let last_date = if until > *from { date } else { date.tomorrow().ok()? };
                        zone.to_timestamp(last_date.to_datetime(until)).ok()
                    });
                    periods.push(ProfilePeriod { profile, is_weekly: true, from: begins, until: ends });
                }
            }
        }
    }
    periods
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Scaling;
    use crate::testing::service;

    fn assert_profiles(block: &str, expected: &[(&str, &str)]) {
        let Scaling::Automatic(settings) = service(&format!("automatic_scaling: {{{block}}}")).scaling else {
            panic!("not automatic")
        };
        for (time, name) in expected {
            let now = time.parse().unwrap();
            let active = in_force(&periods_around(&settings.profiles, now), now);
            assert_eq!(active.map_or("default", |index| &settings.profiles[index].name), *name, "{time}");
        }
    }

    #[test]
    fn azure_vector_29_a_weekly_profile_lasts_until_the_next_begins() {
        let block =
            "profiles: [{name: weekday, days: mon, from: '04:00'}, {name: weekend, days: [Saturday], from: '0:01'}]";
        assert_profiles(
            block,
            &[
                ("2027-01-09T00:00Z", "weekday"),
                ("2027-01-09T00:01Z", "weekend"),
                ("2027-01-11T03:59Z", "weekend"),
                ("2027-01-11T04:00Z", "weekday"),
            ],
        );
    }

    #[test]
    fn azure_vector_30_an_end_gives_way_to_the_default() {
        let block = "profiles: [{name: weekend, days: [sat, sun], from: '06:00', until: '19:00'}]";
        assert_profiles(
            block,
            &[("2027-01-09T12:00Z", "weekend"), ("2027-01-10T05:00Z", "default"), ("2027-01-13T12:00Z", "default")],
        );
    }

    #[test]
    fn a_fixed_date_comes_before_a_weekly_profile() {
        let block = "profiles: [{name: always, days: mon}, {name: sale, from: 2027-11-26, until: 2027-11-27 06:00}]";
        assert_profiles(
            block,
            &[("2027-11-25T23:59Z", "always"), ("2027-11-26T00:00Z", "sale"), ("2027-11-27T06:00Z", "always")],
        );
    }

    #[test]
    fn local_times_hold_across_clock_changes() {
        let block = "timezone: 'CET-1CEST,M3.5.0,M10.5.0/3', profiles: [{name: night, days: sat, from: '22:00', until: '06:00'}, {name: gap, days: sun, from: '02:30', until: '03:45'}]";
        let spring = [
            ("2027-03-27T21:00Z", "night"),
            ("2027-03-28T01:29Z", "night"),
            ("2027-03-28T01:30Z", "gap"),
            ("2027-03-28T03:59Z", "night"),
            ("2027-03-28T04:00Z", "default"),
        ];
        let autumn = [
            ("2027-10-30T20:00Z", "night"),
            ("2027-10-31T00:30Z", "gap"),
            ("2027-10-31T01:15Z", "gap"),
            ("2027-10-31T04:59Z", "night"),
            ("2027-10-31T05:00Z", "default"),
        ];
        assert_profiles(block, &[spring, autumn].concat());
    }
}

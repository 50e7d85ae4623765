//! Which profile is in force: the first fixed date that covers now, else the weekly one that began last, else none.

use std::time::Duration;

use jiff::{Timestamp, ToSpan};

use crate::config::{Profile, When};
use crate::engine::{Alarm, Time, WallClock};

/// The wall clock may be set, or run on while the machine sleeps.
const LONGEST_TRUST: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Calendar {
    active: Option<usize>,
    next_change: Option<Timestamp>,
    look_again: Time,
}

impl Calendar {
    pub fn active(&self) -> Option<usize> {
        self.active
    }

    pub fn next_change(&self) -> Option<Timestamp> {
        self.next_change
    }

    /// Returns the new profile's name, if it has changed.
    pub fn advance(&mut self, now: Time, clock: WallClock, profiles: &[Profile], alarm: &mut Alarm) -> Option<String> {
        if profiles.is_empty() || !alarm.reached(now, self.look_again) {
            return None;
        }
        let (before, wall) = (self.active, clock.at(now));
        (self.active, self.next_change) = in_force(profiles, wall);
        self.look_again = now
            + self
                .next_change
                .map_or(LONGEST_TRUST, |change| change.duration_since(wall).unsigned_abs().min(LONGEST_TRUST));
        alarm.set(self.look_again);
        (self.active != before).then(|| self.active.map_or("default", |index| &profiles[index].name).to_owned())
    }
}

/// Also returns the next time at which any profile begins or ends.
pub(super) fn in_force(profiles: &[Profile], now: Timestamp) -> (Option<usize>, Option<Timestamp>) {
    let spans = || {
        profiles
            .iter()
            .enumerate()
            .flat_map(|(index, profile)| spans_around(&profile.when, now).into_iter().map(move |span| (index, span)))
    };
    let is_fixed = |index: usize| matches!(profiles[index].when, When::Between(..));
    let has_ended = |until: Option<Timestamp>| until.is_some_and(|until| until <= now);
    let fixed = spans().find(|(index, (from, until))| is_fixed(*index) && *from <= now && !has_ended(*until));
    // One with an end stands over those begun before it only for as long as it lasts.
    let weekly = || {
        spans()
            .filter(|(index, (from, until))| !is_fixed(*index) && *from <= now && !has_ended(*until))
            .min_by_key(|(_, (from, _))| std::cmp::Reverse(*from))
    };
    let next = spans().flat_map(|(_, (from, until))| [Some(from), until]).flatten().filter(|edge| *edge > now).min();
    (fixed.or_else(weekly).map(|(index, _)| index), next)
}

/// A time that a clock change skips falls just after the gap; one that comes twice counts the first time.
fn spans_around(when: &When, now: Timestamp) -> Vec<(Timestamp, Option<Timestamp>)> {
    match when {
        When::Between(from, until) => vec![(*from, Some(*until))],
        When::Weekly { zone, days, from, until } => {
            let dates = (-8..=8).filter_map(|offset| zone.to_datetime(now).date().checked_add(offset.days()).ok());
            let span = |date: jiff::civil::Date| {
                let end = |until| {
                    zone.to_timestamp(if until > *from { date } else { date.tomorrow().ok()? }.to_datetime(until)).ok()
                };
                Some((zone.to_timestamp(date.to_datetime(*from)).ok()?, until.and_then(end)))
            };
            dates.filter(|date| days.contains(&date.weekday())).filter_map(span).collect()
        }
    }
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
            let active = in_force(&settings.profiles, time.parse().unwrap()).0;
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

//! Scaling by the calendar: profiles, and prediction from earlier days.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::{DateTime, Time, Weekday};
use jiff::tz::TimeZone;

use super::regime::Regime;
use super::rules::CustomMetric;
use crate::config::error::Result;
use crate::config::section::{Field, Section};

const PROFILE_KEYS: &[&str] =
    &["name", "days", "from", "until", "timezone", "min_instances", "max_instances", "default_instances", "rules"];
const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub name: String,
    pub when: When,
    pub regime: Regime,
}

#[derive(Clone, Debug, PartialEq)]
pub enum When {
    Between(Timestamp, Timestamp),
    /// A weekly profile without `until` lasts until another weekly profile starts.
    Weekly {
        zone: TimeZone,
        days: Vec<Weekday>,
        from: Time,
        until: Option<Time>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Predictive {
    pub mode: PredictiveMode,
    pub look_ahead: Duration,
    /// The time zone by whose days the load repeats.
    pub zone: TimeZone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum PredictiveMode {
    ForecastOnly,
    Enabled,
}

pub(super) fn profile(field: Field<'_>, base: &Regime, zone: &TimeZone, metrics: &[CustomMetric]) -> Result<Profile> {
    let keys = field.section(PROFILE_KEYS)?;
    let zone = keys.read("timezone", Field::time_zone)?.unwrap_or_else(|| zone.clone());
    let when = match keys.read("days", |field| field.list(weekday))? {
        Some(days) if days.is_empty() => {
            return Err(field.problem("has one with no days", "list some, as in [mon, tue]"));
        }
        Some(days) => When::Weekly {
            zone,
            days,
            from: keys.read("from", time_of_day)?.unwrap_or(Time::midnight()),
            until: keys.read("until", time_of_day)?,
        },
        None => between(&keys, &zone)?,
    };
    // A profile may not use Google's 0 for "no limit", as its author would more likely mean "off".
    keys.read("max_instances", |field| field.number(1..=i32::MAX.unsigned_abs()))?;
    Ok(Profile {
        name: keys.require("name", "what to call the profile")?.text()?.into(),
        when,
        regime: Regime::read(&keys, base, metrics)?,
    })
}

fn between(keys: &Section<'_>, zone: &TimeZone) -> Result<When> {
    let instant = |key| {
        let field =
            keys.require(key, "a date and time such as 2027-11-26 06:00; or give `days` for a weekly profile")?;
        let text = field.text()?;
        let instant = text.parse::<Timestamp>().or_else(|_| zone.to_timestamp(text.parse::<DateTime>()?));
        instant.map_err(|_| {
            field.problem(
                format!("cannot be `{text}`"),
                "write a date and time such as 2027-11-26 06:00, or give `days`",
            )
        })
    };
    let from = instant("from")?;
    let until = instant("until")?;
    if from >= until {
        return Err(keys.place.problem(
            "this profile ends before it begins",
            "make `until` later than `from`; a date alone means its midnight",
        ));
    }
    Ok(When::Between(from, until))
}

fn weekday(field: Field<'_>) -> Result<Weekday> {
    for (name, day) in DAYS.iter().zip(Weekday::Monday.cycle_forward()) {
        if field.is(name) || field.is(&name[..3]) {
            return Ok(day);
        }
    }
    Err(field.problem(format!("cannot hold `{}`", field.text().unwrap_or_default()), "list days such as [mon, tue]"))
}

fn time_of_day(field: Field<'_>) -> Result<Time> {
    let text = field.text()?;
    let time = Time::strptime("%H:%M:%S", text)
        .or_else(|_| Time::strptime("%H:%M", if text == "24:00" { "00:00" } else { text }));
    time.map_err(|_| field.problem(format!("cannot be `{text}`"), "write a time of day such as 08:30"))
}

pub(super) fn predictive(field: Field<'_>, zone: &TimeZone) -> Result<Predictive> {
    let mut predictive =
        Predictive { mode: PredictiveMode::Enabled, look_ahead: Duration::from_secs(300), zone: zone.clone() };
    if field.text().is_ok() {
        return Ok(Predictive { mode: field.choice()?, ..predictive });
    }
    let keys = field.section(&["mode", "look_ahead"])?;
    predictive.mode = keys.require("mode", "forecast_only or enabled")?.choice()?;
    if let Some(field) = keys.get("look_ahead") {
        predictive.look_ahead = field.duration()?;
        if predictive.look_ahead > Duration::from_secs(3600) {
            return Err(field.problem("is over an hour", "use 1h or less"));
        }
    }
    Ok(predictive)
}

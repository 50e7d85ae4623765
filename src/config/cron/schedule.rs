//! App Engine's schedule grammar, and crontab's.

use croner::parser::{CronParser, FixedTimeRule};
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const ORDINALS: [[&str; 2]; 5] =
    [["1st", "first"], ["2nd", "second"], ["3rd", "third"], ["4th", "fourth"], ["5th", "fifth"]];
const FORMS: &str = "write `every 10 minutes`, `every 2 hours from 08:00 to 18:00`, `every 6 hours synchronized`, \
                     `every day 09:00`, `2nd monday of march 09:00`, `1,15 of month 09:00`, five fields as in \
                     `30 2 * * *`, or `@daily`";
const FIELDS: &str = "give minute (0-59), hour (0-23), day (1-31), month (1-12) and weekday (0-7), as in `30 2 * * *`, \
                      or one of @hourly, @daily, @weekly, @monthly and @yearly";
const NEVER: &str = "that date never comes; choose an earlier day";
const TIME: &str = "give a time from 00:00 to 23:59, as in `every day 09:00`";
const LEAP_YEAR: i16 = 2028;

#[derive(Clone, Debug, PartialEq)]
pub enum Schedule {
    /// The job waits this long from the end of one run to the start of the next.
    Interval(SignedDuration),
    /// The job runs each day, in steps of `period`. `to` is included, and may be on the next day.
    Grid { period: SignedDuration, from: Time, to: Time },
    /// The job runs once on each of these days. Months count from 1.
    Calendar { months: Vec<i8>, days: Days, time: Time },
    /// The job runs when five fields match, as in a crontab.
    Fields(Box<croner::Cron>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Days {
    OfMonth(Vec<i8>),
    /// The first, second and so on of each of these in the month. Monday is 1.
    Weekdays {
        which: Vec<i8>,
        weekdays: Vec<i8>,
    },
}

type Parsed<T> = Result<T, &'static str>;

/// `text` is in lower case, with single spaces. The error is the remedy.
pub(super) fn parse(text: &str) -> Parsed<Schedule> {
    let text = text.replace(" ,", ",").replace(", ", ",");
    match &text.split(' ').collect::<Vec<_>>()[..] {
        ["every", count, unit, rest @ ..] if count.starts_with(|c: char| c.is_ascii_digit()) => {
            periodic(count, unit, rest)
        }
        [nickname] if nickname.starts_with('@') => fields(&text),
        [first, _, _, _, last] if *first != "every" && !last.contains(':') => fields(&text),
        [.., last] if !last.contains(':') => Err(FORMS),
        [dates @ .., last] => calendar(dates, last),
        [] => Err(FORMS),
    }
}

fn fields(text: &str) -> Parsed<Schedule> {
    // By this rule a job for two times of day, like one for a single time, is neither skipped nor doubled when the
    // clocks change.
    let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).sloppy_ranges(true).build();
    let fields = parser.parse(text).map_err(|_| FIELDS)?;
    fields.find_next_occurrence(&Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC), false).map_err(|_| NEVER)?;
    Ok(Schedule::Fields(Box::new(fields)))
}

fn calendar(dates: &[&str], time_of_day: &str) -> Parsed<Schedule> {
    let months_start = dates.iter().position(|word| *word == "of").unwrap_or(dates.len());
    let days = days(&dates[..months_start]).ok_or(FORMS)?;
    let months = months(&dates[months_start..]).ok_or(FORMS)?;
    let exists = |day: &i8| months.iter().any(|month| Date::new(LEAP_YEAR, *month, *day).is_ok());
    if let Days::OfMonth(days) = &days
        && !days.iter().any(exists)
    {
        return Err(NEVER);
    }
    Ok(Schedule::Calendar { months, days, time: time(time_of_day).ok_or(TIME)? })
}

fn periodic(count: &str, unit: &str, rest: &[&str]) -> Parsed<Schedule> {
    let minutes_per_unit = match unit {
        "minutes" | "mins" | "minute" => 1,
        "hours" | "hour" => 60,
        _ => return Err("count in minutes or hours, or write `every day 09:00`"),
    };
    let count = count.parse::<i64>().ok().filter(|count| (1..=1_000_000).contains(count));
    let minutes = count.ok_or("give a whole number from 1 to 1000000")? * minutes_per_unit;
    let period = SignedDuration::from_mins(minutes);
    match rest {
        [] => Ok(Schedule::Interval(period)),
        ["synchronized"] if 24 * 60 % minutes != 0 => Err("a synchronized period must divide 24 hours"),
        ["synchronized"] => Ok(Schedule::Grid { period, from: Time::midnight(), to: Time::constant(23, 59, 0, 0) }),
        ["from", from, "to", to] => {
            Ok(Schedule::Grid { period, from: time(from).ok_or(TIME)?, to: time(to).ok_or(TIME)? })
        }
        _ => Err(FORMS),
    }
}

fn days(words: &[&str]) -> Option<Days> {
    Some(match words {
        ["every", "day"] => Days::OfMonth((1..=31).collect()),
        ["every", weekdays] => Days::Weekdays { which: (1..=5).collect(), weekdays: named(weekdays, &WEEKDAYS)? },
        [which, "day"] => Days::OfMonth(list(which, ordinal)?),
        [which, weekdays] => Days::Weekdays { which: list(which, ordinal)?, weekdays: named(weekdays, &WEEKDAYS)? },
        [numbers] => Days::OfMonth(list(numbers, |text| text.parse().ok().filter(|day| (1..=31).contains(day)))?),
        _ => return None,
    })
}

fn months(words: &[&str]) -> Option<Vec<i8>> {
    let in_quarters = |which: &[i8]| (1..=12).filter(|month| which.contains(&((month - 1) % 3 + 1))).collect();
    match words {
        [] | ["of", "month"] => Some((1..=12).collect()),
        ["of", "quarter"] => Some(in_quarters(&[1])),
        ["of", which, "month", "of", "quarter"] => {
            Some(in_quarters(&list(which, |text| ordinal(text).filter(|which| *which <= 3))?))
        }
        ["of", names] => named(names, &MONTHS),
        _ => None,
    }
}

fn list(text: &str, read: impl Fn(&str) -> Option<i8>) -> Option<Vec<i8>> {
    text.split(',').map(read).collect()
}

/// Reads a list of `names`, each in full or by its first three letters, as numbers from 1.
fn named(text: &str, names: &[&str]) -> Option<Vec<i8>> {
    list(text, |item| {
        let index = names.iter().position(|name| item == *name || item == &name[..3])?;
        Some(index as i8 + 1)
    })
}

fn ordinal(text: &str) -> Option<i8> {
    let index = ORDINALS.iter().position(|forms| forms.contains(&text))?;
    Some(index as i8 + 1)
}

fn time(text: &str) -> Option<Time> {
    let (hour, minute) = text.split_once(':')?;
    if minute.len() != 2 {
        return None;
    }
    Time::new(hour.parse().ok()?, minute.parse().ok()?, 0, 0).ok()
}

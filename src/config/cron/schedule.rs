//! App Engine's schedule grammar.

use jiff::SignedDuration;
use jiff::civil::{Date, Time};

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
                     `every day 09:00`, `2nd monday of march 09:00` or `1,15 of month 09:00`";
const TIME: &str = "give a time from 00:00 to 23:59, as in `every day 09:00`";

#[derive(Clone, Debug, PartialEq)]
pub enum Schedule {
    /// From the end of one run to the start of the next.
    Interval(SignedDuration),
    /// Each day, in steps. `to` is included, and may be on the next day.
    Grid { period: SignedDuration, from: Time, to: Time },
    /// Months count from 1.
    Calendar { months: Vec<i8>, days: Days, time: Time },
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
        [.., last] if !last.contains(':') => Err(FORMS),
        [dates @ .., last] => {
            let (days, months) = dates.split_at(dates.iter().position(|word| *word == "of").unwrap_or(dates.len()));
            let (days, months) = (self::days(days).ok_or(FORMS)?, self::months(months).ok_or(FORMS)?);
            // 2028 is a leap year.
            let exists = |day: &i8| months.iter().any(|month| Date::new(2028, *month, *day).is_ok());
            if matches!(&days, Days::OfMonth(days) if !days.iter().any(exists)) {
                return Err("that date never comes; choose an earlier day");
            }
            Ok(Schedule::Calendar { months, days, time: time(last).ok_or(TIME)? })
        }
        [] => Err(FORMS),
    }
}

fn periodic(count: &str, unit: &str, rest: &[&str]) -> Parsed<Schedule> {
    let unit = match unit {
        "minutes" | "mins" | "minute" => 1,
        "hours" | "hour" => 60,
        _ => return Err("count in minutes or hours, or write `every day 09:00`"),
    };
    let count = count.parse::<i64>().ok().filter(|count| (1..=1_000_000).contains(count));
    let minutes = count.ok_or("give a whole number from 1 to 1000000")? * unit;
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

/// In full, or by their first three letters.
fn named(text: &str, names: &[&str]) -> Option<Vec<i8>> {
    list(text, |item| (1..).zip(names).find(|(_, name)| item == **name || item == &name[..3]).map(|(number, _)| number))
}

fn ordinal(text: &str) -> Option<i8> {
    (1..).zip(ORDINALS).find(|(_, forms)| forms.contains(&text)).map(|(number, _)| number)
}

fn time(text: &str) -> Option<Time> {
    let (hour, minute) = text.split_once(':').filter(|(_, minute)| minute.len() == 2)?;
    Time::new(hour.parse().ok()?, minute.parse().ok()?, 0, 0).ok()
}

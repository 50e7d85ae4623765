//! The one duration grammar, a superset of App Engine's four.

use std::time::Duration;

/// Ten years is far above real use, and far below what overflows a deadline.
const LONGEST: Duration = Duration::from_secs(3650 * 86_400);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("write a duration such as 250ms, 1.5s, 10m, 2h or 4d 5h, of at most ten years")]
pub struct BadDuration;

/// Reads terms like `1h 30m`, in either case. A bare number is seconds.
pub fn parse(text: &str) -> Result<Duration, BadDuration> {
    let mut rest = text.trim();
    let mut seconds = 0.0;
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (unit, after) = split_while(after.trim_start(), char::is_alphabetic);
        let unit_seconds = match unit.to_lowercase().as_str() {
            "us" | "µs" => 1e-6,
            "ms" => 1e-3,
            "s" | "sec" => 1.0,
            "" if after.is_empty() => 1.0,
            "m" | "min" => 60.0,
            "h" => 3600.0,
            "d" => 86_400.0,
            _ => return Err(BadDuration),
        };
        seconds += number.parse::<f64>().map_err(|_| BadDuration)? * unit_seconds;
        rest = after.trim_start();
        if rest.is_empty() {
            return match Duration::try_from_secs_f64(seconds) {
                Ok(total) if total <= LONGEST => Ok(total),
                _ => Err(BadDuration),
            };
        }
    }
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

/// A short form for people: `12.3ms`, `4.5s`, `15m`, `2h 5m`.
pub fn show(duration: Duration) -> String {
    let tenths = |value: f64| (value * 10.0).round() / 10.0;
    let pair = |big, big_unit, small, small_unit| match small {
        0 => format!("{big}{big_unit}"),
        _ => format!("{big}{big_unit} {small}{small_unit}"),
    };
    match duration.as_secs() {
        0 => format!("{}ms", tenths(duration.as_secs_f64() * 1e3)),
        1..60 => format!("{}s", tenths(duration.as_secs_f64())),
        seconds @ 60..3600 => pair(seconds / 60, 'm', seconds % 60, 's'),
        seconds => pair(seconds / 3600, 'h', seconds % 3600 / 60, 'm'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_app_engine_form() {
        let forms = [
            ("30ms", 30),
            ("1.5s", 1500),
            ("10m", 600_000),
            ("4d 5H", 363_600_000),
            ("3.5d", 302_400_000),
            ("90", 90_000),
            ("1h30m", 5_400_000),
            ("5 min", 300_000),
        ];
        for (text, millis) in forms {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn refuses_what_it_would_have_to_guess() {
        for text in ["", "s", "-1s", "1,5s", "1 2", "1.2.3s", "5 months", "1e9", "99999d"] {
            assert_eq!(parse(text), Err(BadDuration), "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn whatever_parses_is_bounded_and_terms_add_up(text in "([0-9]{0,12}\\.?[0-9]{0,3} ?(ms|S|µs|d|é|İ|-)? ?){0,3}") {
            if let Ok(duration) = parse(&text) {
                assert!(duration <= LONGEST);
                let more = parse(&format!("1s {text}")).unwrap_or(LONGEST);
                assert!(more.abs_diff(duration + Duration::from_secs(1)) < Duration::from_millis(1) || more == LONGEST);
            }
        }
    }

    #[test]
    fn shown_durations_read_back() {
        for text in ["12.3ms", "4.5s", "15m", "1m 30s", "2h 5m"] {
            assert_eq!(show(parse(text).unwrap()), text);
        }
    }
}

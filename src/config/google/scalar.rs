//! gcloud reads an unquoted value by YAML 1.1's types, and prints it again as Python would.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// The forms that gcloud's YAML library takes for numbers.
static NUMBER: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let digits = "[0-9][0-9_]*";
    let sixties = "(:[0-5]?[0-9])";
    let exponent = "[eE][-+]?[0-9]+";
    let integer = format!("0b[01_]+|0x[0-9a-fA-F_]+|0[0-7_]*|[1-9][0-9_]*{sixties}*");
    let float = format!(r"{digits}(\.[0-9_]*({exponent})?|{exponent}|{sixties}+\.[0-9_]*)");
    Regex::new(&format!(r"^([-+]?({integer}|{float})|\.[0-9_]+([eE][-+][0-9]+)?)$")).ok()
});

/// What an app gets for this unquoted text, if not the text itself.
pub(in crate::config) fn as_variable(text: &str) -> Option<String> {
    let value = match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => "True".into(),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => "False".into(),
        ".inf" | ".Inf" | ".INF" | "-.inf" | "-.Inf" | "-.INF" | ".nan" | ".NaN" | ".NAN" => {
            text.replace('.', "").to_lowercase()
        }
        _ => number(text)?,
    };
    if value == text { None } else { Some(value) }
}

fn number(text: &str) -> Option<String> {
    let sign = if text.starts_with('-') { "-" } else { "" };
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let digits = unsigned.replace('_', "");
    if !NUMBER.as_ref()?.is_match(text.as_bytes()) {
        return None;
    }
    let in_base = |digits, base| u128::from_str_radix(digits, base).ok().map(|number| number.to_string());
    let magnitude = match digits.split_at_checked(2) {
        Some(("0b", rest)) => in_base(rest, 2)?,
        Some(("0x", rest)) => in_base(rest, 16)?,
        _ if digits.contains(['.', 'e', 'E']) => float(base_sixty(&digits)?),
        _ if digits.contains(':') => base_sixty(&digits)?.to_string(),
        _ if digits.starts_with('0') => in_base(&digits, 8)?,
        _ => digits.clone(),
    };
    Some(if magnitude == "0" { magnitude } else { format!("{sign}{magnitude}") })
}

fn base_sixty(digits: &str) -> Option<f64> {
    digits.split(':').try_fold(0.0, |total, part| Some(total * 60.0 + part.parse::<f64>().ok()?))
}

/// Rust's shortest form differs from Python's only in the exponent.
fn float(value: f64) -> String {
    let text = format!("{value:?}");
    if let Some((mantissa, exponent)) = text.split_once('e')
        && let Ok(exponent) = exponent.parse::<i32>()
    {
        return format!("{mantissa}e{exponent:+03}");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_change_as_they_do_at_google() {
        let changed = [
            ("true", "True"),
            ("off", "False"),
            ("010", "8"),
            ("-0x1F", "-31"),
            ("1.10", "1.1"),
            ("12:30", "750"),
            ("1:30.5", "90.5"),
            ("1_000", "1000"),
            ("+5", "5"),
            ("1e3", "1000.0"),
            ("0.00001", "1e-05"),
            ("12e30", "1.2e+31"),
        ];
        for (text, value) in changed {
            assert_eq!(as_variable(text).as_deref(), Some(value), "{text}");
        }
        for text in [
            "True",
            "tRue",
            "8080",
            "089",
            "1.2.3",
            "0.5",
            "12:75",
            "_1",
            "-.5",
            "1:1_",
            "2027-01-02",
            "1234567890123456789012345678901234567890123",
            "",
        ] {
            assert_eq!(as_variable(text), None, "{text}");
        }
    }
}

//! Conditional and range requests, in the order of RFC 9110, 13.2.2.

use std::ops::Range;

use http::Method;
use http::request::Parts;
use httpdate::HttpDate;

use crate::proxy::request::list;

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Whole,
    Part(Range<u64>),
    NotModified,
    /// A precondition failed.
    Changed,
    BeyondEnd,
}

pub(super) fn judge(head: &Parts, tag: &str, modified: HttpDate, length: u64) -> Verdict {
    let headers = &head.headers;
    if !headers.keys().any(|name| name.as_str().starts_with("if-") || name == "range") {
        return Verdict::Whole;
    }
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| text(name)?.parse::<HttpDate>().ok();
    let lists = |name, is_ours: &dyn Fn(&[u8]) -> bool| list(headers, name).any(|item| item == b"*" || is_ours(item));

    let has_changed = if headers.contains_key("if-match") {
        !lists("if-match", &|item| item == tag.as_bytes())
    } else {
        date("if-unmodified-since").is_some_and(|since| modified > since)
    };
    if has_changed {
        return Verdict::Changed;
    }
    let is_known = if headers.contains_key("if-none-match") {
        lists("if-none-match", &|item| item.strip_prefix(b"W/").unwrap_or(item) == tag.as_bytes())
    } else {
        date("if-modified-since").is_some_and(|since| modified <= since)
    };
    if is_known {
        return Verdict::NotModified;
    }
    let is_same_file = text("if-range").is_none_or(|known| known == tag) || date("if-range") == Some(modified);
    if !is_same_file || head.method != Method::GET {
        return Verdict::Whole;
    }
    text("range").and_then(|text| range(text, length)).unwrap_or(Verdict::Whole)
}

/// Returns `None` for several ranges or a malformed one. The whole file is a right answer to both.
fn range(text: &str, length: u64) -> Option<Verdict> {
    let (_, bounds) = text.split_once('=').filter(|(unit, _)| unit.eq_ignore_ascii_case("bytes"))?;
    let (start, end) = match bounds.trim().split_once('-')? {
        ("", count) => (length.saturating_sub(count.parse().ok()?), length),
        (first, "") => (first.parse().ok()?, length),
        (first, last) => {
            let first: u64 = first.parse().ok()?;
            let last: u64 = last.parse().ok()?;
            if first > last {
                return None;
            }
            (first, last.saturating_add(1).min(length))
        }
    };
    Some(if start < end { Verdict::Part(start..end) } else { Verdict::BeyondEnd })
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    #[test]
    fn conditions_and_ranges_follow_the_standard() {
        const THEN: &str = "Fri, 01 Jan 2027 00:00:00 GMT";
        const EARLIER: &str = "Thu, 31 Dec 2026 00:00:00 GMT";
        let cases: [(&[_], _); 16] = [
            (&[("if-none-match", "\"x\", W/\"a\"")], NotModified),
            (&[("if-none-match", "\"x\""), ("if-modified-since", THEN)], Whole),
            (&[("if-modified-since", THEN)], NotModified),
            (&[("if-modified-since", EARLIER)], Whole),
            (&[("if-match", "W/\"a\"")], Changed),
            (&[("if-unmodified-since", EARLIER)], Changed),
            (&[("range", "bytes=2-4")], Part(2..5)),
            (&[("range", "bytes=2-99")], Part(2..10)),
            (&[("range", "bytes=-3")], Part(7..10)),
            (&[("range", "bytes=-99")], Part(0..10)),
            (&[("range", "bytes=10-")], BeyondEnd),
            (&[("range", "bytes=4-2")], Whole),
            (&[("range", "bytes=0-1,4-5")], Whole),
            (&[("range", "bytes=2-"), ("if-range", "\"a\"")], Part(2..10)),
            (&[("range", "bytes=2-"), ("if-range", THEN)], Part(2..10)),
            (&[("range", "bytes=2-"), ("if-range", "\"x\"")], Whole),
        ];
        for (headers, expected) in cases {
            let request =
                headers.iter().fold(http::Request::builder(), |request, (name, value)| request.header(*name, *value));
            let head = request.body(()).unwrap().into_parts().0;
            assert_eq!(judge(&head, "\"a\"", THEN.parse().unwrap(), 10), expected, "{headers:?}");
        }
    }
}

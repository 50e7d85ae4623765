//! A regular expression that must match the whole of a path.

use regex::bytes::{Regex, RegexBuilder};

use crate::config::error::Problem;
use crate::config::section::Field;

const MAX_COMPILED_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub enum Pattern {
    /// Plain text and then `(.*)`. Every `static_dir` is one, and needs neither the time nor the memory of a search.
    Prefix(String),
    Regex(Regex),
}

impl Pattern {
    pub(super) fn new(source: &str, ignores_case: bool) -> Result<Self, regex::Error> {
        let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/_-".contains(&byte));
        if !ignores_case
            && let Some(prefix) = source.strip_suffix("(.*)")
            && is_plain(prefix)
        {
            return Ok(Self::Prefix(prefix.into()));
        }
        let mut builder = RegexBuilder::new(&format!("^(?:{source})$"));
        builder.unicode(false).dot_matches_new_line(true).case_insensitive(ignores_case);
        builder.size_limit(MAX_COMPILED_BYTES).build().map(Self::Regex)
    }

    pub fn matches(&self, path: &[u8]) -> bool {
        match self {
            Self::Prefix(prefix) => path.starts_with(prefix.as_bytes()),
            Self::Regex(regex) => regex.is_match(path),
        }
    }

    /// Each group's text by its number, for a path that matches. One that took no part is empty.
    pub fn groups<'a>(&self, path: &'a [u8]) -> impl Fn(usize) -> &'a [u8] {
        let captures = match self {
            Self::Prefix(_) => None,
            Self::Regex(regex) => regex.captures(path),
        };
        move |number| match self {
            Self::Prefix(prefix) => path.get(prefix.len()..).unwrap_or_default(),
            Self::Regex(_) => match captures.as_ref().and_then(|captures| captures.get(number)) {
                Some(group) => group.as_bytes(),
                None => &[],
            },
        }
    }

    pub(super) fn group_count(&self) -> usize {
        match self {
            Self::Prefix(_) => 1,
            Self::Regex(regex) => regex.captures_len() - 1,
        }
    }

    fn source(&self) -> &str {
        match self {
            Self::Prefix(prefix) => prefix,
            Self::Regex(regex) => regex.as_str(),
        }
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source() == other.source()
    }
}

pub(super) fn problem(field: Field<'_>, error: &regex::Error) -> Problem {
    let text = error.to_string();
    let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
    field.problem(
        format!("is not a usable regular expression: {cause}"),
        "write .* for any text, and a backslash before a literal mark",
    )
}

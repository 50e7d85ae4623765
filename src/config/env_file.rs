//! `.env` files, as Docker Compose reads them. No error quotes a line, as it may hold a secret.

use std::collections::BTreeMap;
use std::path::Path;

use super::error::{Place, Result};
use super::expansion::{Reference, escaped, is_name, name_length};

pub(super) struct Assignment {
    pub name: String,
    pub place: Place,
    value: String,
    /// Whether the value stands in single quotes, where a `$` is only a `$`.
    is_literal: bool,
}

pub(super) fn read(path: &Path) -> Result<Vec<Assignment>> {
    let file = Place::file(path);
    let text = super::text::read_text(path)?.replace("\r\n", "\n").replace('\r', "\n");
    let mut lines = text.lines().zip(1..);
    let mut assignments = Vec::new();
    while let Some((line, number)) = lines.next() {
        let line = line.trim_start();
        let place = file.at_line(number);
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, value) = match line.strip_prefix("export ").unwrap_or(line).split_once('=') {
            Some((name, value)) if is_name(name.trim()) && !value.contains('\0') => (name, value),
            _ => return Err(place.problem("this is not an assignment", "write NAME=value")),
        };
        let is_literal = value.trim_start().starts_with('\'');
        let value = match value.trim_start().chars().next() {
            Some(quote @ ('"' | '\'')) => {
                let later_lines = lines.by_ref().map(|(line, _)| line);
                let remedy = "close the quote, and put nothing but a comment after it";
                quoted_value(&value.trim_start()[1..], quote, later_lines)
                    .ok_or_else(|| place.problem("this value's quotes do not match", remedy))?
            }
            _ => without_comment(value).trim().into(),
        };
        assignments.push(Assignment { name: name.trim().into(), place, value, is_literal });
    }
    Ok(assignments)
}

impl Assignment {
    /// The value as a template for [`super::expansion`]. `earlier` has the templates of the lines above.
    ///
    /// Compose would drop the `$word` of a password such as `pa$word`. Here it stays, unless a line above sets `word`.
    pub fn template(&self, earlier: &BTreeMap<String, String>) -> String {
        if self.is_literal {
            return escaped(&self.value);
        }
        let mut template = String::new();
        let mut rest = self.value.as_str();
        while let Some(start) = rest.find('$') {
            template.push_str(&rest[..start]);
            rest = &rest[start..];
            let word = &rest[1..][..name_length(&rest[1..])];
            let (name, after) = match Reference::at_start_of(rest) {
                Some((reference, after)) if reference.is_bare() => (reference.name, after),
                _ if earlier.contains_key(word) => (word, &rest[1 + word.len()..]),
                _ => {
                    let dollars = if rest.starts_with("$$") { "$$" } else { "$" };
                    template.push_str(dollars);
                    rest = &rest[dollars.len()..];
                    continue;
                }
            };
            match earlier.get(name) {
                Some(replaced) if name == self.name => template.push_str(replaced),
                // In these files a name that has no value gives nothing.
                _ => template.push_str(&format!("${{{name}-}}")),
            }
            rest = after;
            if template.len() > super::expansion::MOST_BYTES {
                break;
            }
        }
        template + rest
    }
}

fn without_comment(value: &str) -> &str {
    let start = [" #", "\t#"].iter().filter_map(|mark| value.find(mark)).min();
    &value[..start.unwrap_or(value.len())]
}

/// Reads from after an opening `quote` to the closing one, which may be on one of the `later_lines`.
fn quoted_value<'a>(first_line: &'a str, quote: char, later_lines: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut value = String::new();
    for line in [first_line].into_iter().chain(later_lines) {
        let mut rest = line.chars();
        while let Some(c) = rest.next() {
            if c == quote {
                let after = rest.as_str().trim_start();
                return if after.is_empty() || after.starts_with('#') { Some(value) } else { None };
            }
            if quote == '"' && c == '\\' && rest.as_str().starts_with("${") {
                value.push('$');
            } else if quote == '"' && c == '\\' && rest.as_str().starts_with(['n', 'r', 't', '"', '\\', '$']) {
                value.push(match rest.next()? {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    other => other,
                });
            } else {
                value.push(c);
            }
        }
        value.push('\n');
    }
    None
}

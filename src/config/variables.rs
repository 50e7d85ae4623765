//! A service's own variables: from `env_variables`, `env_file` and `pass_env`.

use std::collections::BTreeMap;
use std::path::Path;

use super::error::{Place, Problem, Result};
use super::google;
use super::section::Section;

pub(super) const KEYS: &[&str] = &["env_variables", "env_file", "pass_env"];

/// idlewake sets these variables for each instance, so a file cannot set them.
const RESERVED: &[&str] = &[
    "PORT",
    "GAE_APPLICATION",
    "GAE_DEPLOYMENT_ID",
    "GAE_ENV",
    "GAE_INSTANCE",
    "GAE_MEMORY_MB",
    "GAE_RUNTIME",
    "GAE_SERVICE",
    "GAE_VERSION",
];

const MOST_FILES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Variables {
    /// What the app gets: `secrets`, with `listed` laid over them.
    pub values: BTreeMap<String, String>,
    /// Names to copy from the proxy's own environment.
    pub passed: Vec<String>,
    /// The variables from `env_file`.
    pub(super) secrets: BTreeMap<String, String>,
    /// The variables from `env_variables`.
    listed: BTreeMap<String, String>,
}

impl Variables {
    pub(super) fn read(keys: &Section<'_>) -> Result<Self> {
        let mut secrets = BTreeMap::new();
        for item in keys.read("env_file", |field| field.short_list(MOST_FILES))?.unwrap_or_default() {
            secrets.extend(env_file(&item.file()?)?);
        }
        let listed = listed(keys, "env_variables")?;
        let passed = keys.read("pass_env", |field| field.list(|item| settable(item.text()?, item.place)))?;
        let mut variables = Self { passed: passed.unwrap_or_default(), listed, ..Self::default() };
        variables.set_secrets(secrets);
        Ok(variables)
    }

    pub(super) fn set_secrets(&mut self, secrets: BTreeMap<String, String>) {
        self.values = secrets.clone();
        self.values.extend(self.listed.clone());
        self.secrets = secrets;
    }
}

/// The variables under `key`, with the values that Google would give them.
pub(super) fn listed<'a>(keys: &Section<'a>, key: &'a str) -> Result<BTreeMap<String, String>> {
    let mut values = BTreeMap::new();
    for layer in keys.layers(key) {
        // Google's files often have a PORT, which Google too overrides.
        for field in layer.entries()?.into_iter().filter(|field| !RESERVED.contains(&field.key)) {
            let written = if field.is_null() { "None" } else { field.text()? };
            let value = field.plain().and_then(google::as_variable).unwrap_or_else(|| written.into());
            values.insert(settable(field.key, field.place)?, value);
        }
    }
    Ok(values)
}

/// Warns of variables that do not reach the app as they were written. No value is quoted, as it may be a secret.
pub(super) fn warnings(keys: &Section<'_>) -> Vec<Problem> {
    let is_altered = |text: &str| text.contains(|c: char| c.is_ascii_digit()) && google::as_variable(text).is_some();
    let mut warnings = Vec::new();
    for layer in keys.layers("env_variables").chain(keys.layers("build_env_variables")) {
        for field in layer.entries().unwrap_or_default() {
            if RESERVED.contains(&field.key) {
                warnings
                    .push(field.problem("is set by idlewake for each instance, so this has no effect", "remove it"));
            } else if field.plain().is_some_and(is_altered) {
                let cause = "is read as a number and written anew, as at Google";
                warnings.push(field.problem(cause, "put it in quotes to keep it as it is"));
            }
        }
    }
    warnings
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn settable(name: &str, place: &Place) -> Result<String> {
    if !is_name(name) {
        return Err(place.problem(
            format!("{name} is not a variable name"),
            "use letters, digits and underscores, with no digit first",
        ));
    }
    if RESERVED.contains(&name) {
        return Err(place.problem(format!("{name} is set by idlewake for each instance"), "remove it"));
    }
    Ok(name.into())
}

/// Nothing is expanded, so a `$` in a password stays. No error quotes a line, as it may hold a secret.
fn env_file(path: &Path) -> Result<Vec<(String, String)>> {
    let file = Place::file(path);
    let text = super::text::read_text(path)?;
    let mut lines = text.lines().zip(1..);
    let mut variables = Vec::new();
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
        let value = match value.trim_start().chars().next() {
            Some(quote @ ('"' | '\'')) => {
                let later_lines = lines.by_ref().map(|(line, _)| line);
                let remedy = "close the quote, and put nothing but a comment after it";
                quoted_value(&value.trim_start()[1..], quote, later_lines)
                    .ok_or_else(|| place.problem("this value's quotes do not match", remedy))?
            }
            _ => value.split(" #").next().unwrap_or_default().trim().into(),
        };
        // Such files are shared with other tools, and often name a port for them.
        if name.trim() != "PORT" {
            variables.push((settable(name.trim(), &place)?, value));
        }
    }
    Ok(variables)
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
            let is_escape = quote == '"' && c == '\\' && rest.as_str().starts_with(['n', '"', '\\']);
            if is_escape {
                let escaped = rest.next()?;
                value.push(if escaped == 'n' { '\n' } else { escaped });
            } else {
                value.push(c);
            }
        }
        value.push('\n');
    }
    None
}

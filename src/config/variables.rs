//! A service's own variables: from `env_variables`, `env_file` and `pass_env`.

use std::collections::BTreeMap;
use std::path::Path;

use super::error::{Place, Problem, Result};
use super::google;
use super::section::{Field, Section};

pub(super) const KEYS: &[&str] = &["env_variables", "env_file", "pass_env"];

/// Set for each instance, so a file cannot set them.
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
    /// From `env_file`.
    pub(super) secrets: BTreeMap<String, String>,
    /// From `env_variables`.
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

/// With the values that Google gives them.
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

/// For variables that reach the app otherwise than they were written. It quotes no value, as one may be a secret.
pub(super) fn warnings(keys: &Section<'_>) -> Vec<Problem> {
    let layers = keys.layers("env_variables").chain(keys.layers("build_env_variables"));
    let is_altered = |text: &str| text.contains(|c: char| c.is_ascii_digit()) && google::as_variable(text).is_some();
    let warning = |field: Field<'_>| match RESERVED.contains(&field.key) {
        true => Some(field.problem("is set by idlewake for each instance, so this has no effect", "remove it")),
        false => field.plain().is_some_and(is_altered).then(|| {
            field.problem("is read as a number and written anew, as at Google", "put it in quotes to keep it as it is")
        }),
    };
    layers.flat_map(|layer| layer.entries().unwrap_or_default()).filter_map(warning).collect()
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
    let (file, text) = (Place::file(path), super::read_text(path)?);
    let mut lines = text.lines().zip(1..);
    let mut variables = Vec::new();
    while let Some((line, number)) = lines.next() {
        let (line, place) = (line.trim_start(), file.at_line(number));
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let assignment = line
            .strip_prefix("export ")
            .unwrap_or(line)
            .split_once('=')
            .filter(|(name, value)| is_name(name.trim()) && !value.contains('\0'));
        let (name, value) = assignment.ok_or_else(|| place.problem("this is not an assignment", "write NAME=value"))?;
        let value = match value.trim_start().chars().next() {
            Some(quote @ ('"' | '\'')) => quoted(&value.trim_start()[1..], quote, lines.by_ref().map(|(line, _)| line))
                .ok_or_else(|| {
                    place.problem(
                        "this value's quotes do not match",
                        "close the quote, and put nothing but a comment after it",
                    )
                })?,
            _ => value.split(" #").next().unwrap_or_default().trim().into(),
        };
        // Such files are shared with other tools, and often name a port for them.
        if name.trim() != "PORT" {
            variables.push((settable(name.trim(), &place)?, value));
        }
    }
    Ok(variables)
}

fn quoted<'a>(first: &'a str, quote: char, more: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut value = String::new();
    for line in [first].into_iter().chain(more) {
        let mut rest = line.chars();
        while let Some(c) = rest.next() {
            match (c, rest.clone().next()) {
                _ if c == quote => {
                    return rest.as_str().trim_start().chars().next().is_none_or(|c| c == '#').then_some(value);
                }
                ('\\', Some('n' | '"' | '\\')) if quote == '"' => {
                    value.extend(rest.next().map(|c| if c == 'n' { '\n' } else { c }))
                }
                _ => value.push(c),
            }
        }
        value.push('\n');
    }
    None
}

//! The `runtime` key, and the runtimes that exist only at Google.

use crate::config::error::{Problem, Result};
use crate::config::section::{Field, Section};

/// Those under `runtime_config` that do something.
pub(super) const CONFIG_KEYS: [&str; 4] =
    ["runtime_version", "python_version", "document_root", "front_controller_file"];

#[derive(Clone, Debug, PartialEq)]
pub struct Runtime {
    /// As written, in lower case.
    pub name: String,
    /// `None` for one that we have no recipe for.
    pub language: Option<Language>,
    /// As the language writes it: `3.12` for `python312`.
    pub version: Option<String>,
    pub is_flexible: bool,
    /// Go's main package.
    pub main: Option<String>,
    /// For PHP.
    pub document_root: Option<String>,
    pub front_controller: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Language {
    Python,
    Nodejs,
    Go,
    Ruby,
    Php,
    Java,
}

impl Runtime {
    pub(in crate::config) fn read(keys: &Section<'_>) -> Result<Option<Self>> {
        let is_flexible = super::is_flexible(keys)?;
        let name = keys.read("runtime", Field::text)?.or(is_flexible.then_some("custom"));
        let Some(name) = name.map(str::to_ascii_lowercase) else { return Ok(None) };
        let config = keys.read("runtime_config", Field::entries)?.unwrap_or_default();
        let [runtime_version, python_version, document_root, front_controller] = CONFIG_KEYS.map(|key| {
            config.iter().find(|field| field.key == key).map(|field| field.text().map(str::to_owned)).transpose()
        });

        let (word, digits) = name.split_at(name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len()));
        let is_first_generation =
            matches!(&*name, "python27" | "php55" | "java7" | "java8") || (digits.is_empty() && !is_flexible);
        let language = word.parse().ok().filter(|_| !is_first_generation);
        let in_name = match (language, digits.split_at_checked(1)) {
            (_, None) => None,
            (Some(Language::Nodejs | Language::Java), _) => Some(digits.to_owned()),
            (_, Some((major, minor))) => Some(format!("{major}.{}", minor.trim_start_matches('.'))),
        };
        Ok(Some(Self {
            language,
            version: runtime_version?.or(python_version?).or(in_name),
            is_flexible,
            main: keys.read("main", Field::text)?.map(str::to_owned),
            document_root: document_root?,
            front_controller: front_controller?,
            name,
        }))
    }
}

/// Why a valid file cannot run here, if it cannot.
pub(in crate::config) fn obstacle(
    keys: &Section<'_>,
    runtime: Option<&Runtime>,
    has_entrypoint: bool,
) -> Result<Option<Problem>> {
    let listed = keys.get("app_engine_bundled_services");
    let switch = keys.get("app_engine_apis");
    if let Some(field) = switch.or(listed).filter(|_| switch.map(Field::flag) != Some(Ok(false))) {
        switch.map(Field::flag).transpose()?;
        return Ok(Some(field.place.problem(
            "it cannot run here: Google's bundled APIs exist only at Google",
            "to try it without them, lay `app_engine_apis: false` over it in idlewake.yaml",
        )));
    }
    let Some(runtime) = runtime.filter(|runtime| runtime.language.is_none() && !has_entrypoint) else {
        return Ok(None);
    };
    let place = keys.get("runtime").map_or(keys.place, |field| field.place);
    let (name, word) = (&runtime.name, runtime.name.trim_end_matches(|c: char| c.is_ascii_digit()));
    let (cause, remedy) = if name == "custom" {
        (
            "a custom runtime is a Dockerfile, and instances are plain processes".into(),
            "give the Dockerfile's command as `entrypoint`",
        )
    } else if word.parse::<Language>().is_ok() {
        (
            format!("`{name}` is a first-generation runtime, which needs Google's sandbox"),
            "move to a newer runtime, or give an `entrypoint`",
        )
    } else {
        (
            format!("`{name}` is no runtime that idlewake can build"),
            "name one such as python312, or give `entrypoint` and `build`",
        )
    };
    Ok(Some(place.problem(format!("it cannot run here: {cause}"), remedy)))
}

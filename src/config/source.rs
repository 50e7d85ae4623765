//! What a service runs, and how that is built.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::error::{Problem, Result};
use super::google::{self, Runtime};
use super::section::{Field, Section};
use super::{handlers, read_text, variables};

pub(super) const KEYS: &[&str] = &["entrypoint", "build", "build_env_variables"];

#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub runtime: Option<Runtime>,
    /// From the file, or from a `Procfile`. With none, the runtime's default.
    pub entrypoint: Option<String>,
    pub build: Build,
    pub build_variables: BTreeMap<String, String>,
    /// It has handlers, and none is for an app. So it may well have none.
    pub is_static: bool,
    /// Why it cannot run here, valid as it is.
    pub obstacle: Option<Problem>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Build {
    ByRuntime,
    Never,
    /// With the files and folders that it reads. None means all.
    Command {
        script: String,
        inputs: Vec<PathBuf>,
    },
}

impl Source {
    pub(super) fn read(keys: &Section<'_>, folder: &Path) -> Result<Self> {
        let runtime = Runtime::read(keys)?;
        let entrypoint = match keys.read("entrypoint", Field::command)?.filter(|text| !text.is_empty()) {
            Some(text) => Some(text.to_owned()),
            None => procfile(&folder.join("Procfile"))?,
        };
        let build_variables = variables::listed(keys, "build_env_variables")?;
        if let Some(field) = keys.get("build_env_variables").filter(|_| build_variables.contains_key("BUILD_DIR")) {
            return Err(field.problem("cannot set BUILD_DIR, which is where the build belongs", "use another name"));
        }
        Ok(Self {
            is_static: handlers::are_all_static(keys)?,
            obstacle: google::obstacle(keys, runtime.as_ref(), entrypoint.is_some())?,
            build: keys.read("build", |field| build(field, folder))?.unwrap_or(Build::ByRuntime),
            build_variables,
            runtime,
            entrypoint,
        })
    }
}

fn procfile(path: &Path) -> Result<Option<String>> {
    if !path.is_file() {
        return Ok(None);
    }
    let text = read_text(path)?;
    let web =
        text.lines().filter_map(|line| line.split_once(':')).find(|(name, _)| name.trim().eq_ignore_ascii_case("web"));
    Ok(web.map(|(_, command)| command.trim().to_owned()))
}

fn build(field: Field<'_>, folder: &Path) -> Result<Build> {
    if let Ok(wanted) = field.flag() {
        return Ok(if wanted { Build::ByRuntime } else { Build::Never });
    }
    if field.text().is_ok() {
        return Ok(Build::Command { script: field.command()?.into(), inputs: Vec::new() });
    }
    let keys = field.section(&["command", "inputs"])?;
    // A misspelt input would leave a stale build in use for ever.
    let input = |item: Field<'_>| match item.text()? {
        text if folder.join(text).exists() => Ok(text.into()),
        text => {
            Err(item.problem(format!("has `{text}`, which is not there"), "name a file or a folder, with no wildcard"))
        }
    };
    Ok(Build::Command {
        script: keys.require("command", "the shell command that builds the app")?.command()?.into(),
        inputs: keys.read("inputs", |field| field.list(input))?.unwrap_or_default(),
    })
}

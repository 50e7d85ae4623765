//! The files that stand beside a project's services: `dispatch.yaml`, `cron.yaml`, and those that only Google acts on.

use std::path::Path;

use super::error::{Place, Problem, Result};
use super::section::{Field, Section};
use super::{CronJob, DispatchRule, cron, dispatch, files, yaml};

pub(super) const KEYS: &[&str] = &["dispatch", "cron"];
const INERT_FILES: [&str; 3] = ["queue", "index", "dos"];

#[derive(Debug, Default)]
pub struct Companions {
    pub dispatch: Vec<DispatchRule>,
    pub cron: Vec<CronJob>,
    pub warnings: Vec<Problem>,
}

impl Companions {
    /// `None` if it is some other kind of file. It goes by the name, or by an only key of `dispatch` or `cron`.
    pub fn from_file(file: &Path) -> Result<Option<Self>> {
        let root = yaml::read(file)?;
        if INERT_FILES.iter().any(|stem| files::is_named(file, stem)) {
            return Ok(Some(Self { warnings: vec![inert(file)], ..Self::default() }));
        }
        let only_key = match Field::root(&root).entries()?[..] {
            [only] => Some(only.key),
            _ => None,
        };
        Ok(match KEYS.iter().find(|kind| files::is_named(file, kind) || only_key == Some(kind)) {
            Some(&"cron") => Some(Self { cron: list_in(&root, "cron", cron::read)?, ..Self::default() }),
            Some(_) => Some(Self { dispatch: list_in(&root, "dispatch", dispatch::read)?, ..Self::default() }),
            None => None,
        })
    }

    /// A list in the project file takes the place of the file of that name.
    pub(super) fn in_folder(folder: &Path, project: Option<&Section<'_>>) -> Result<Self> {
        Ok(Self {
            dispatch: list(folder, project, "dispatch", dispatch::read)?,
            cron: list(folder, project, "cron", cron::read)?,
            warnings: INERT_FILES
                .iter()
                .filter_map(|stem| files::find(folder, stem).ok()?)
                .map(|file| inert(&file))
                .collect(),
        })
    }
}

type Reader<T> = fn(Field<'_>) -> Result<Vec<T>>;

fn list<T>(folder: &Path, project: Option<&Section<'_>>, key: &str, read: Reader<T>) -> Result<Vec<T>> {
    match project.and_then(|keys| keys.get(key)) {
        Some(field) => read(field),
        None => files::find(folder, key)?.map_or(Ok(Vec::new()), |file| list_in(&yaml::read(&file)?, key, read)),
    }
}

fn list_in<T>(root: &yaml::Node, key: &str, read: Reader<T>) -> Result<Vec<T>> {
    // Old files name their project.
    Ok(Field::root(root).section(&[key, "application"])?.read(key, read)?.unwrap_or_default())
}

fn inert(file: &Path) -> Problem {
    Place::file(file).problem("this kind of file has no effect here", "leave as is for Google")
}

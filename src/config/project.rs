//! A project: from `idlewake.yaml`, from one service file, or from a folder of them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::error::{Place, Problem, Problems, Result};
use super::section::Field;
use super::service::{self, Service};
use super::{Front, Name, front, scaling, yaml};

const PROJECT_KEYS: &[&str] = &["project", "domains", "services", "memory_budget"];

#[derive(Clone, Debug)]
pub struct Project {
    pub name: Name,
    /// Absolute.
    pub folder: PathBuf,
    pub domains: Vec<String>,
    /// In bytes, for all instances together. With none, most of the machine.
    pub memory_budget: Option<u64>,
    pub front: Front,
    pub services: Vec<Arc<Service>>,
    pub warnings: Vec<Problem>,
}

impl Project {
    pub fn load(path: &Path) -> std::result::Result<Self, Problems> {
        if !path.is_dir() {
            return Self::from_file(path);
        }
        if let Some(file) = find(path, "idlewake")? {
            return Self::from_file(&file);
        }
        let mut files = Vec::from_iter(find(path, "app")?);
        for folder in children(path).into_iter().filter(|child| child.is_dir() && !is_hidden(child)) {
            files.extend(find(&folder, "app")?);
        }
        if files.is_empty() {
            let cause = "no idlewake.yaml or app.yaml here, and no app.yaml in a direct subfolder";
            return Err(Place::file(path).problem(cause, "create an app.yaml with `entrypoint: COMMAND`").into());
        }
        let services = files.iter().map(|file| Service::from_file(&yaml::read(file)?));
        let mut project = Self::assemble(&path.join("app.yaml"), services)?;
        for stem in ["dispatch", "cron"] {
            let unread = find(path, stem)?.map(|file| Place::file(&file));
            project.warnings.extend(
                unread.map(|place| place.problem("this kind of file is not supported", "it has no effect here")),
            );
        }
        Ok(project)
    }

    fn from_file(file: &Path) -> std::result::Result<Self, Problems> {
        let root = yaml::read(file)?;
        let lists_services = Field::root(&root).entries()?.iter().any(|field| field.key == "services");
        if !lists_services && !is_named(file, "idlewake") {
            return Self::assemble(file, [Service::from_file(&root)]);
        }
        let keys = Field::root(&root).section(&[PROJECT_KEYS, front::KEYS].concat())?;
        let listed = keys.read("services", Field::entries)?.filter(|listed| !listed.is_empty()).ok_or_else(|| {
            keys.place.problem(
                "the project has no services",
                "add `services:`, and under it `default: {entrypoint: COMMAND}`",
            )
        })?;
        let project = Self::assemble(file, listed.into_iter().map(listed_service))?;
        Ok(Self {
            name: keys.read("project", Field::name)?.unwrap_or(project.name),
            domains: keys.read("domains", |field| field.list(service::host))?.unwrap_or_default(),
            memory_budget: keys.read("memory_budget", Field::size)?,
            front: Front::read(&keys)?,
            ..project
        })
    }

    /// A project of these services, with every setting of its own at the default.
    fn assemble(file: &Path, read: impl IntoIterator<Item = Result<Service>>) -> std::result::Result<Self, Problems> {
        let (mut services, mut problems) = (Vec::new(), Vec::new());
        for service in read {
            match service {
                Ok(service) => services.push(Arc::new(service)),
                Err(problem) => problems.push(problem),
            }
        }
        problems.extend(clashes(&services));
        if !problems.is_empty() {
            return Err(Problems(problems));
        }
        let folder = service::folder_of(file)?;
        let warnings = services.iter().flat_map(|service| service.warnings()).collect();

        Ok(Self {
            name: Name::of_folder(&folder),
            folder,
            domains: Vec::new(),
            memory_budget: None,
            front: Front::default(),
            services,
            warnings,
        })
    }
}

fn listed_service(entry: Field<'_>) -> Result<Service> {
    let name = entry.key.parse().map_err(|remedy| entry.problem("cannot name a service", format!("{remedy}")))?;
    let over = entry.section(&[&service::keys()[..], &["file"]].concat())?;
    let Some(field) = over.get("file") else { return Service::read(&over, Some(name)) };
    let root = yaml::read(&field.file()?)?;
    let mut base = Field::root(&root).section(&service::keys())?;
    // Another kind of scaling replaces the file's; the same kind is merged key by key.
    if let Some(block) = scaling::BLOCKS.into_iter().find(|block| over.get(block).is_some()) {
        base.retain(|key| key == block || !scaling::BLOCKS.contains(&key));
    }
    Service::read(&base.overlaid_with(over), Some(name))
}

fn clashes(services: &[Arc<Service>]) -> Vec<Problem> {
    let mut claimed = HashMap::new();
    let mut problems = Vec::new();
    for service in services {
        let hosts = service.hosts.iter().map(|host| ("host", host.as_str()));
        for claim @ (kind, name) in hosts.chain([("service", service.id.service.as_str())]) {
            if let Some(first) = claimed.insert(claim, &service.place) {
                let remedy = format!("give each service its own `{}`", if kind == "host" { "hosts" } else { kind });
                problems.push(service.place.problem(format!("{kind} `{name}` is also used at {first}"), remedy));
            }
        }
    }
    problems
}

/// The file `STEM.yaml` or `STEM.yml` in a folder, in any letter case.
fn find(folder: &Path, stem: &str) -> Result<Option<PathBuf>> {
    let mut found = children(folder).into_iter().filter(|child| is_named(child, stem));
    match (found.next(), found.next()) {
        (Some(first), Some(second)) => {
            Err(Place::file(&first).problem(format!("{} stands beside it", second.display()), "keep one"))
        }
        (first, _) => Ok(first),
    }
}

fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = entries.map(|path| path.strip_prefix(".").map_or(path.clone(), Path::to_owned)).collect();
    paths.sort();
    paths
}

fn is_named(path: &Path, stem: &str) -> bool {
    path.file_stem().is_some_and(|found| found.eq_ignore_ascii_case(stem))
        && path.extension().is_some_and(|found| found.eq_ignore_ascii_case("yaml") || found.eq_ignore_ascii_case("yml"))
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

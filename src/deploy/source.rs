//! What a deploy is asked to copy.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, ensure};

use super::settings::Settings;
use crate::config::{Build, Name, Project, Protection, Service, Snapshot, VersionId, is_part_of};

/// A service, and the files that a copy of it needs.
#[derive(Clone)]
pub(super) struct Source {
    pub service: Arc<Service>,
    /// The folder to copy.
    pub root: PathBuf,
    /// The project file or service file, within `root`.
    pub file: PathBuf,
    /// The service's folder within `root`.
    pub folder: PathBuf,
    /// The folders of the project's other services.
    pub neighbours: Vec<PathBuf>,
    /// The service's folder, and the paths that its settings name.
    needed: Vec<PathBuf>,
    /// Keys, secrets, and other services' settings and data.
    private: Vec<PathBuf>,
    snapshot: Snapshot,
    standing: Standing,
    /// The gates and secrets that the service had when the deploy began.
    protection_before: Protection,
}

/// What a source's gates and secrets count for.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    /// These are the served project's own files, so they decide.
    Served,
    /// The served project does not have the service, so these files decide from now on.
    Origin,
    /// Other files decide, and these can only add to them.
    Checkout,
}

impl Source {
    pub fn read(path: &Path, name: &Name, served: &Project) -> anyhow::Result<Self> {
        ensure!(path.is_absolute(), "the path must be absolute");
        let mut project = Project::load(path)?;
        // A name that comes from a folder says nothing: every checkout has another.
        ensure!(
            !project.is_named || project.name == served.name,
            "{} is project `{}`, and this proxy serves `{}`; name that project's proxy with --state, or correct `project`",
            path.display(),
            project.name,
            served.name
        );
        let find = |project: &Project| project.service(name).cloned();
        let mut service = find(&project).with_context(|| format!("{} has no service `{name}`", path.display()))?;
        // A user or a launcher in the project file must not fall away.
        if let (None, Some(file), Some(own)) = (&project.file, &served.file, find(served).filter(|own| own.is_overlaid))
        {
            ensure!(
                own.folder == service.folder,
                "{} gives `{name}` keys that this would leave out; deploy a project file",
                file.display()
            );
            project = Project::load(file)?;
            service = find(&project).with_context(|| format!("{} no longer has `{name}`", file.display()))?;
        }
        let file = project.file.as_deref().unwrap_or(&service.place.file).file_name().unwrap_or_default();
        let root = if project.file.is_some() { &project.folder } else { &service.folder };
        let folder = service.folder.strip_prefix(root).ok().with_context(|| {
            format!(
                "`{name}` lies outside {}, which is what a deploy copies; move the project file above it",
                root.display()
            )
        })?;
        let folders = project.services.iter().chain(&served.services).map(|other| &other.folder);
        Ok(Self {
            root: root.clone(),
            file: file.into(),
            folder: folder.into(),
            neighbours: folders.filter(|other| **other != service.folder).cloned().collect(),
            needed: needed_paths(&service),
            private: [&project, served].into_iter().flat_map(|project| private_paths(project, &service)).collect(),
            snapshot: Snapshot::take(&root.join(file), name)?.0,
            standing: standing(&service, &project, served),
            protection_before: Protection::default(),
            service: service.clone(),
        })
    }

    /// Whether a copy must go without this path, which lies under `root`.
    pub fn leaves_out(&self, path: &Path) -> bool {
        if self.private.iter().any(|private| is_part_of(path, private)) {
            return true;
        }
        if self.needed.iter().any(|needed| needed.starts_with(path)) {
            return false;
        }
        // Services' folders may lie in each other, and a file belongs to the nearest.
        for above in path.ancestors().take_while(|above| above.starts_with(&self.root)) {
            if self.needed.iter().any(|needed| needed == above) {
                return false;
            }
            if self.neighbours.iter().any(|neighbour| neighbour == above) {
                return true;
            }
        }
        false
    }

    /// Notes the service's `settings` as the deploy begins. A version that gets no traffic changes no other's gates.
    pub fn joining(mut self, settings: &Settings, is_promoted: bool) -> Self {
        if self.standing == Standing::Origin && !is_promoted && !settings.versions.is_empty() {
            self.standing = Standing::Checkout;
        }
        self.protection_before = settings.protection.clone();
        self
    }

    /// The service as it runs in the copy at `root`. No setting is read from there.
    pub fn deployed_service(&self, id: &VersionId, root: &Path) -> anyhow::Result<Service> {
        let folder: PathBuf = root.join(&self.folder).components().collect();
        Ok(self.protection().apply_to(&self.snapshot.service(id, &folder)?))
    }

    pub fn add_to(&self, settings: &mut Settings, version: &Name) -> anyhow::Result<()> {
        let own = Protection::of(&self.service);
        ensure!(
            settings.protection == self.protection_before || settings.protection == self.protection(),
            "a reload has changed the gates or secrets of `{}` meanwhile; deploy again",
            self.service.id.service
        );
        match self.standing {
            Standing::Served => settings.set_protection(own.clone(), None),
            Standing::Origin => settings.set_protection(own.clone(), Some(&self.root.join(&self.file))),
            Standing::Checkout => {}
        }
        settings.add(version.clone(), self.snapshot.clone(), own);
        Ok(())
    }

    /// Tells which of its gates and secrets give way to the service's.
    pub fn note(&self) -> Option<String> {
        let keys = self.protection().differences(&Protection::of(&self.service)).join(", ");
        let name = &self.service.id.service;
        (!keys.is_empty()).then(|| format!("note: `{name}` keeps its {keys}, whatever {} says", self.root.display()))
    }

    fn protection(&self) -> Protection {
        let own = Protection::of(&self.service);
        if self.standing == Standing::Checkout { self.protection_before.or(&own) } else { own }
    }
}

fn standing(service: &Service, project: &Project, served: &Project) -> Standing {
    let Some(own) = served.service(&service.id.service) else { return Standing::Origin };
    let is_overlaid_alike = project.file == served.file || !(own.is_overlaid || service.is_overlaid);
    if own.file() == service.file() && is_overlaid_alike { Standing::Served } else { Standing::Checkout }
}

fn needed_paths(service: &Service) -> Vec<PathBuf> {
    let mut paths = vec![service.folder.clone()];
    paths.extend(service.handlers.iter().filter_map(|handler| Some(handler.files.as_ref()?.root.clone())));
    if let Build::Command { inputs, .. } = &service.source.build {
        paths.extend(inputs.iter().filter_map(|input| service.folder.join(input).canonicalize().ok()));
    }
    paths
}

/// What a copy of `service` must not hold of `project`: each path as it is named, and where its links lead.
fn private_paths(project: &Project, service: &Service) -> Vec<PathBuf> {
    let mut named = Vec::from_iter(project.file.clone());
    named.extend(
        project
            .front
            .tls
            .iter()
            .flat_map(|tls| &tls.certificates)
            .flat_map(|pair| [pair.key.clone(), pair.cert.clone()]),
    );
    named.extend(project.observing.access_log.iter().filter_map(|log| log.file.clone()));
    named.extend(service.secret_files.iter().cloned());
    for other in &project.services {
        named.extend(other.secret_files.iter().cloned());
        if other.id.service != service.id.service {
            named.extend(other.yaml_files.iter().filter(|file| !service.yaml_files.contains(file)).cloned());
            named.extend(other.data.persist.iter().map(|shared| other.folder.join(&shared.path)));
        }
    }
    let mut paths = Vec::new();
    for path in named.iter().filter_map(|path| std::path::absolute(path).ok()) {
        paths.extend(path.canonicalize());
        if let (Some(Ok(folder)), Some(name)) = (path.parent().map(Path::canonicalize), path.file_name()) {
            paths.push(folder.join(name));
        }
    }
    paths.retain(|path| !service.folder.starts_with(path));
    paths
}

//! What a deploy is asked to copy.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, ensure};

use super::settings::Settings;
use crate::config::{Name, OwnFiles, Project, Protection, Service, Snapshot, VersionId};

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
    own_files: OwnFiles,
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
        Ok(Self {
            root: root.clone(),
            file: file.into(),
            folder: folder.into(),
            own_files: OwnFiles::new(root, &service, &[&project, served]),
            snapshot: Snapshot::take(&root.join(file), name)?.0,
            standing: standing(&service, &project, served),
            protection_before: Protection::default(),
            service: service.clone(),
        })
    }

    /// Whether a copy must go without this path, which lies under `root`.
    pub fn leaves_out(&self, path: &Path) -> bool {
        self.own_files.leaves_out(path)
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

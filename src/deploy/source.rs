//! What a deploy is asked to copy.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, ensure};

use crate::config::{Name, Project, Service};

/// A service, and the files that a copy of it needs.
#[derive(Clone)]
pub(super) struct Source {
    pub service: Arc<Service>,
    /// The folder to copy.
    pub root: PathBuf,
    /// The file to read in the copy.
    pub file: PathBuf,
    /// The service's folder within `root`.
    pub folder: PathBuf,
    /// The folders of the project's other services.
    pub neighbours: Vec<PathBuf>,
}

impl Source {
    pub fn read(path: &Path, name: &Name, served: &Project) -> anyhow::Result<Self> {
        ensure!(path.is_absolute(), "the path must be absolute");
        let find = |project: &Project| project.services.iter().find(|service| service.id.service == *name).cloned();
        let mut project = Project::load(path)?;
        let mut service = find(&project).with_context(|| format!("{} has no service `{name}`", path.display()))?;
        // A password or a user in the project file must not fall away.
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
        let file = project.file.as_deref().unwrap_or(&service.place.file);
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
            file: file.file_name().unwrap_or_default().into(),
            folder: folder.into(),
            neighbours: folders.filter(|other| **other != service.folder).cloned().collect(),
            service: service.clone(),
        })
    }
}

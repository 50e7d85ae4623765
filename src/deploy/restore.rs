//! Reading a service's deployed versions back when the proxy starts.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context as _, ensure};

use super::record::{Deployed, Record};
use super::settings::Settings;
use crate::config::{Name, Project, Protection, Service, Snapshot, VersionId};
use crate::data::Places;
use crate::launcher::local::owner_of;

/// Puts in force the gates and secrets that the service's files now give it. With no files, the stored ones stay.
pub(super) fn update_protection(
    settings: &mut Settings,
    project: &Project,
    name: &Name,
    record: &Record,
    places: &Places,
) {
    if let Some(service) = project.service(name) {
        settings.set_protection(Protection::of(service), None);
        return;
    }
    let origin = settings.origin.clone();
    match read_origin(project, name, origin.as_deref()) {
        Ok(Some(protection)) => settings.set_protection(protection, origin.as_deref()),
        Ok(None) => {}
        Err(error) => tracing::warn!("{error:#}"),
    }
    // Where nothing is stored yet, the version with the most traffic speaks for the service.
    let share = |deployed: &Deployed| record.split.as_ref().map_or(0.0, |split| split.shares.of(&deployed.name));
    if settings.versions.is_empty()
        && let Some(lead) = record.versions.iter().max_by(|a, b| share(a).total_cmp(&share(b)))
        && import(settings, &lead.id(name), lead, &places.copy(&lead.id(name))).is_ok()
    {
        settings.set_protection(settings.protection_of(&lead.name), None);
    }
}

/// The gates and secrets in the file that a service was deployed from, if the project does not have the service.
pub(super) fn read_origin(project: &Project, name: &Name, origin: Option<&Path>) -> anyhow::Result<Option<Protection>> {
    let (None, Some(origin)) = (project.service(name), origin) else { return Ok(None) };
    let (_, service) = Snapshot::take(origin, name).with_context(|| {
        format!("`{name}` keeps its gates and secrets, since the files that it was deployed from cannot be read")
    })?;
    ensure!(
        service.id.service == *name,
        "`{name}` keeps its gates and secrets, since {} is now another service's",
        origin.display()
    );
    Ok(Some(Protection::of(&service)))
}

/// Takes up the settings of a version from before the database held them. They stand only in its copy.
pub(super) fn import(settings: &mut Settings, id: &VersionId, deployed: &Deployed, copy: &Path) -> anyhow::Result<()> {
    let (snapshot, service) = Snapshot::take(&copy.join(&deployed.file), &id.service)?;
    // The app owns such a copy, and may have rewritten the settings in it.
    let app = copy.symlink_metadata()?.uid();
    if app != crate::sys::user::own_uid() {
        ensure!(owner_of(&service)?.is_some_and(|owner| owner.uid == app), "its `user` is not the owner of its copy");
        let mut is_edited = false;
        let mut reads_others_files = false;
        for file in &service.setting_files {
            let metadata = file.metadata()?;
            if metadata.uid() == app {
                is_edited |= metadata.ctime() > deployed.sealed.as_second();
            } else {
                reads_others_files = true;
            }
        }
        ensure!(
            !(is_edited && reads_others_files),
            "its settings have changed since the deploy, and name a file of another user"
        );
    }
    settings.add(id.version.clone(), snapshot, Protection::of(&service));
    Ok(())
}

/// `folder` is the service's, within the copy.
pub(super) fn service(settings: &Settings, id: &VersionId, folder: &Path) -> anyhow::Result<Service> {
    let version = settings.versions.get(&id.version).context("its settings are missing")?;
    Ok(settings.protection_of(&id.version).apply_to(&version.snapshot.service(id, folder)?))
}

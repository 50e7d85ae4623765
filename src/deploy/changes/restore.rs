//! Reading a service's deployed versions back when the proxy starts.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, ensure};

use crate::config::{Name, Project, Protection, Service, Snapshot, VersionId};
use crate::data::{self, Places};
use crate::deploy::context::DeployContext;
use crate::deploy::record::{Deployed, ServiceRecord, folder_in_copy};
use crate::deploy::service_versions::ServiceVersions;
use crate::deploy::settings::ServiceSettings;
use crate::launcher::local::owner_of;
use crate::version::Version;

/// A version whose copy is gone or unreadable is kept as one that cannot run, so that the rest are served.
pub(super) fn restore_service(
    context: &DeployContext,
    name: &Name,
    record: ServiceRecord,
    mut settings: ServiceSettings,
) -> anyhow::Result<ServiceVersions> {
    update_protection(&mut settings, &context.project(), name, &record, &context.places);
    let mut versions = Vec::new();
    for deployed in &record.versions {
        let id = deployed.id(name);
        let restored = read_service(&context.places, &id, deployed, &record, &mut settings)
            .and_then(|service| make_version(context, service, deployed));
        let version = match restored {
            Ok(version) => version,
            Err(error) => {
                tracing::warn!("{id} cannot run: {error:#}");
                let file = context.places.copy(&id).join(&deployed.file);
                let stand_in = Service::unreadable(id.clone(), &file, format!("{error:#}"))?;
                make_version(context, settings.protection_of(&id.version).apply_to(&stand_in), deployed)?
            }
        };
        versions.push(version);
    }
    for note in settings.notes(name) {
        tracing::info!("{note}");
    }
    Ok(ServiceVersions { record, settings, in_folder: None, deployed: versions })
}

fn make_version(context: &DeployContext, service: Service, deployed: &Deployed) -> anyhow::Result<Arc<Version>> {
    let overrides = context.versions.stored_overrides(&service.id);
    Ok(context.make_version(&context.project(), service.into(), Some(deployed.time), overrides)?)
}

/// Returns the service as it runs in its copy, and mends the copy's links to shared data.
fn read_service(
    places: &Places,
    id: &VersionId,
    deployed: &Deployed,
    record: &ServiceRecord,
    settings: &mut ServiceSettings,
) -> anyhow::Result<Service> {
    let root = places.copy(id);
    ensure!(root.is_dir(), "its copy {} is missing", root.display());
    if !settings.versions.contains_key(&id.version) {
        import(settings, id, deployed, &root)?;
    }
    let folder = folder_in_copy(&root, &deployed.folder);
    data::link_where_free(places, &record.homes, &folder)?;
    let stored = settings.versions.get(&id.version).context("its settings are missing")?;
    Ok(settings.protection_of(&id.version).apply_to(&stored.snapshot.service(id, &folder)?))
}

/// Puts in force the gates and secrets that the service's files now give it. With no files, the stored ones stay.
fn update_protection(
    settings: &mut ServiceSettings,
    project: &Project,
    name: &Name,
    record: &ServiceRecord,
    places: &Places,
) {
    if let Some(service) = project.service(name) {
        settings.set_protection(Protection::of(service), None);
        return;
    }
    if let Some(origin) = settings.origin.clone() {
        match read_protection(name, &origin) {
            Ok(protection) => settings.set_protection(protection, Some(&origin)),
            Err(error) => tracing::warn!("{error:#}"),
        }
    }
    // Where nothing is stored yet, the version with the most traffic speaks for the service.
    let shares = record.split.clone().unwrap_or_default().shares;
    let share = |deployed: &Deployed| shares.of(&deployed.name);
    if settings.versions.is_empty()
        && let Some(lead) = record.versions.iter().max_by(|a, b| share(a).total_cmp(&share(b)))
        && import(settings, &lead.id(name), lead, &places.copy(&lead.id(name))).is_ok()
    {
        settings.set_protection(settings.protection_of(&lead.name), None);
    }
}

/// The gates and secrets in the file that a service was deployed from.
pub(super) fn read_protection(name: &Name, origin: &Path) -> anyhow::Result<Protection> {
    let (_, service) = Snapshot::take(origin, name).with_context(|| {
        format!("`{name}` keeps its gates and secrets, since the files that it was deployed from cannot be read")
    })?;
    ensure!(
        service.id.service == *name,
        "`{name}` keeps its gates and secrets, since {} is now another service's",
        origin.display()
    );
    Ok(Protection::of(&service))
}

/// Takes up the settings of a version from before the database held them. They stand only in its copy.
fn import(settings: &mut ServiceSettings, id: &VersionId, deployed: &Deployed, copy: &Path) -> anyhow::Result<()> {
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

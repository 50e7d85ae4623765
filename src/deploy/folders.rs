//! A service's versions, as [`crate::data`] sees them.

use super::record::folder_in_copy;
use super::service_versions::{ServiceVersions, name_of};
use crate::data::{Copied, Places, VersionFolder};
use crate::version::Version;

pub(super) fn folder_of(places: &Places, versions: &ServiceVersions, version: &Version) -> VersionFolder {
    let service = version.service.clone();
    let Some(deployed) = versions.record.versions.iter().find(|deployed| deployed.name == *name_of(version)) else {
        return VersionFolder { root: service.folder.clone(), folder: service.folder.clone(), copied: None, service };
    };
    let root = places.copy(&service.id);
    let folder = folder_in_copy(&root, &deployed.folder);
    let copied = Copied { origin: deployed.origin.clone(), began: deployed.time, sealed: deployed.sealed };
    VersionFolder { service, root, folder, copied: Some(copied) }
}

pub(super) fn with_traffic(places: &Places, versions: &ServiceVersions) -> Vec<VersionFolder> {
    versions.with_traffic().iter().map(|version| folder_of(places, versions, version)).collect()
}

/// Where to look for a path that is new under `persist`: in the versions with traffic, and then from the newest on.
pub(super) fn possible_holders(places: &Places, versions: &ServiceVersions) -> Vec<VersionFolder> {
    let mut holders = with_traffic(places, versions);
    holders.extend(versions.all().rev().map(|version| folder_of(places, versions, version)));
    holders
}

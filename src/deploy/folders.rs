//! A service's versions, as [`crate::data`] sees them.

use std::path::PathBuf;

use super::record::Record;
use super::versions::{Listed, Versions};
use crate::config::Name;
use crate::data::{Copied, Places, VersionFolder};

pub(super) fn folder_of(places: &Places, record: &Record, version: &Listed) -> VersionFolder {
    let service = version.pool.service.clone();
    let Some(deployed) = record.versions.iter().find(|deployed| deployed.name == *version.name()) else {
        return VersionFolder { root: service.folder.clone(), folder: service.folder.clone(), copied: None, service };
    };
    let root = places.copy(&service.id);
    let folder: PathBuf = root.join(&deployed.folder).components().collect();
    let copied = Copied { origin: deployed.origin.clone(), began: deployed.time, sealed: deployed.sealed };
    VersionFolder { service, root, folder, copied: Some(copied) }
}

pub(super) fn with_traffic(places: &Places, versions: &Versions) -> Vec<VersionFolder> {
    versions.with_traffic().iter().map(|version| folder_of(places, &versions.record, version)).collect()
}

/// Where to look for a path that is new under `persist`: in the versions with traffic, and then from the newest on.
pub(super) fn possible_holders(places: &Places, versions: &Versions) -> Vec<VersionFolder> {
    let mut holders = with_traffic(places, versions);
    holders.extend(versions.all.iter().rev().map(|version| folder_of(places, &versions.record, version)));
    holders
}

/// Removes what a proxy that was killed left half made or half removed.
pub(super) fn sweep<'a>(places: &Places, record_of: impl Fn(&Name) -> Option<&'a Record>) {
    for id in places.unfinished() {
        let record = record_of(&id.service).cloned().unwrap_or_default();
        if record.has(&id.version) {
            places.keep(&id);
        } else if let Err(error) = places.remove_version(&id, &record.homes) {
            tracing::warn!("{error:#}");
        }
    }
}

//! The settings of a service's deployed versions. They are kept in the database, where no app can change them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::{Name, Protection, Snapshot};

/// The fields of this type are a stored format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ServiceSettings {
    /// The gates and secrets of all versions, as last read. They stay in force if the files go.
    pub protection: Protection,
    /// What was deployed, for a service that the project's files do not have. A reload reads its protection there.
    pub origin: Option<PathBuf>,
    pub versions: BTreeMap<Name, VersionSettings>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct VersionSettings {
    pub snapshot: Snapshot,
    /// The gates and secrets that it was deployed with, and that the service has never set.
    pub own: Protection,
}

impl ServiceSettings {
    pub fn set_protection(&mut self, protection: Protection, origin: Option<&Path>) {
        for version in self.versions.values_mut() {
            version.own.yield_to(&protection);
        }
        self.protection = protection;
        self.origin = origin.map(Into::into);
    }

    pub fn add(&mut self, version: Name, snapshot: Snapshot, mut own: Protection) {
        own.yield_to(&self.protection);
        self.versions.insert(version, VersionSettings { snapshot, own });
    }

    pub fn protection_of(&self, version: &Name) -> Protection {
        match self.versions.get(version) {
            Some(version) => self.protection.or(&version.own),
            None => self.protection.clone(),
        }
    }

    /// Tells of the gates and secrets that stay in force though the service's files do not set them.
    pub fn notes(&self, service: &Name) -> Vec<String> {
        let mut notes = Vec::new();
        for (name, version) in &self.versions {
            let keys = version.own.differences(&Protection::default()).join(", ");
            if !keys.is_empty() {
                notes.push(format!(
                    "note: {service}/{name} keeps the {keys} that it was deployed with; the project's files can replace that"
                ));
            }
        }
        notes
    }
}

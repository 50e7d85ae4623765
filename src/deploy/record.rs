//! What the database holds of a service. Its fields are a stored format.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::{Name, VersionId};
use crate::data::{Homes, Period};
use crate::routing::Split;

/// How many changes of traffic can be rolled back.
const HISTORY: usize = 50;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// Oldest first.
    pub versions: Vec<Deployed>,
    /// A name that is not a deployed version's stands for the version in the folder, which has everything if there is no split.
    pub split: Option<Split>,
    /// For rollbacks, oldest first.
    pub earlier_splits: Vec<Split>,
    pub homes: Homes,
    /// The highest that a version has been named after.
    pub last_number: u32,
    /// When the served folder last lost its traffic.
    #[serde(default)]
    pub folder_left: Option<Timestamp>,
    /// The times before that in which it had none, oldest first.
    #[serde(default)]
    pub folder_idle: Vec<Period>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Deployed {
    pub name: Name,
    pub time: Timestamp,
    /// When its build ended. Whatever changed in its copy after this, the app wrote.
    pub sealed: Timestamp,
    /// The project file or service file, within its copy.
    pub file: PathBuf,
    /// The service's folder, within its copy.
    pub folder: PathBuf,
    /// The folder that was copied.
    #[serde(default)]
    pub origin: Option<PathBuf>,
}

impl Record {
    pub fn has(&self, version: &Name) -> bool {
        self.versions.iter().any(|deployed| deployed.name == *version)
    }

    /// Notes the split that a change is about to replace.
    pub fn remember(&mut self, split: Split) {
        let settled = split.migration.map_or(split.shares, |migration| migration.from);
        if !settled.is_empty() {
            self.earlier_splits.push(Split { by: split.by, ..Split::of(settled) });
        }
        self.earlier_splits.drain(..self.earlier_splits.len().saturating_sub(HISTORY));
    }

    /// The served folder has traffic again. If we do not know since when it had none, that is since the first deploy.
    pub fn end_folder_idle(&mut self, now: Timestamp) {
        let first_deploy = self.versions.first().map(|deployed| deployed.time);
        if let Some(from) = self.folder_left.take().or(first_deploy) {
            self.folder_idle.push(Period { from, to: now });
        }
        self.folder_idle.drain(..self.folder_idle.len().saturating_sub(HISTORY));
    }

    pub fn forget(&mut self, version: &Name) {
        self.versions.retain(|deployed| deployed.name != *version);
        self.earlier_splits.retain(|split| !split.has(version));
    }
}

impl Deployed {
    pub fn id(&self, service: &Name) -> VersionId {
        VersionId { service: service.clone(), version: self.name.clone() }
    }
}

//! What the database holds of a service. Its fields are a stored format.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::canary::CanaryEvidence;
use crate::config::{Name, VersionId};
use crate::data::{Homes, Period};
use crate::routing::Split;

/// How many changes of traffic can be rolled back.
const HISTORY: usize = 50;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct ServiceRecord {
    /// The deployed versions, oldest first.
    pub versions: Vec<Deployed>,
    /// A name that is not a deployed version's stands for the version in the folder, which has everything if there is no split.
    pub split: Option<Split>,
    /// The splits that a rollback can return to, oldest first.
    pub earlier_splits: Vec<Split>,
    pub homes: Homes,
    /// The highest number that a version has been named after.
    pub last_number: u32,
    /// When the served folder last lost its traffic.
    #[serde(default)]
    pub folder_left: Option<Timestamp>,
    /// The times before that in which it had none, oldest first.
    #[serde(default)]
    pub folder_idle: Vec<Period>,
    /// The evidence so far about the split's migration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<CanaryEvidence>,
    /// This is set while the split is the one that a migration was turned back to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn_back: Option<TurnBack>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct TurnBack {
    /// The versions that proved worse.
    pub versions: Vec<Name>,
    /// The alert's text, with the figures.
    pub message: String,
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

impl ServiceRecord {
    pub fn has(&self, version: &Name) -> bool {
        self.versions.iter().any(|deployed| deployed.name == *version)
    }

    /// What was known about the last migration ends with its split.
    pub fn set_split(&mut self, split: Split) {
        self.split = Some(split);
        self.evidence = None;
        self.turn_back = None;
    }

    /// Notes the split that a change is about to replace.
    pub fn remember(&mut self, split: Split) {
        let settled = match split.migration {
            Some(migration) => migration.from,
            None => split.shares,
        };
        if !settled.is_empty() {
            self.earlier_splits.push(Split { by: split.by, ..Split::of(settled) });
        }
        keep_latest(&mut self.earlier_splits);
    }

    /// Notes that the served folder has traffic again. With no record of when it lost that, the first deploy counts.
    pub fn end_folder_idle(&mut self, now: Timestamp) {
        let first_deploy = self.versions.first().map(|deployed| deployed.time);
        if let Some(from) = self.folder_left.take().or(first_deploy) {
            self.folder_idle.push(Period { from, to: now });
        }
        keep_latest(&mut self.folder_idle);
    }

    pub fn forget(&mut self, version: &Name) {
        self.versions.retain(|deployed| deployed.name != *version);
        self.earlier_splits.retain(|split| !split.has(version));
        self.split.take_if(|split| split.has(version));
        if let Some(turn_back) = &mut self.turn_back {
            turn_back.versions.retain(|name| name != version);
        }
    }
}

impl Deployed {
    pub fn id(&self, service: &Name) -> VersionId {
        VersionId { service: service.clone(), version: self.name.clone() }
    }
}

/// Where a service's `folder` lies in the copy at `root`. The path has no final slash, even if `folder` is empty.
pub(super) fn folder_in_copy(root: &Path, folder: &Path) -> PathBuf {
    root.join(folder).components().collect()
}

fn keep_latest<T>(history: &mut Vec<T>) {
    let excess = history.len().saturating_sub(HISTORY);
    history.drain(..excess);
}

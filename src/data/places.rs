//! Where a version's files lie in the state folder, and their removal.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context as _;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::builds::Builds;
use super::clock;
use crate::config::{Name, VersionId, is_part_of};
use crate::files::{Folder, remove_tree};

/// The extension of an empty file beside a copy that is being made or removed.
const UNFINISHED: &str = "unfinished";
/// File times move in steps, and FAT's are the longest.
const COARSEST_FILE_TIME: Duration = Duration::from_secs(2);

/// Where each path under `persist` really is.
pub type Homes = BTreeMap<PathBuf, Home>;

/// Where a shared path really is. It is relative, so that either folder may be moved. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Home {
    InProject(PathBuf),
    InState(PathBuf),
}

/// The two folders that all data lies in. Both have their links resolved.
#[derive(Clone)]
pub struct Places {
    pub state: PathBuf,
    pub project: PathBuf,
}

impl Places {
    pub fn copy(&self, id: &VersionId) -> PathBuf {
        self.state.join("versions").join(id.service.as_str()).join(id.version.as_str())
    }

    /// A service's `DATA_DIR`.
    pub fn data(&self, service: &Name) -> PathBuf {
        self.state.join("data").join(service.as_str())
    }

    /// When the service was first launched, which is when its `DATA_DIR` was made.
    pub(super) fn first_ran(&self, service: &Name) -> Option<Timestamp> {
        let folder = self.data(service).symlink_metadata().ok()?;
        Some(clock::born(&folder).unwrap_or(clock::modified(&folder)))
    }

    /// The folder for the homes that no version had.
    pub(super) fn persisted(&self, service: &Name) -> PathBuf {
        self.state.join("persisted").join(service.as_str())
    }

    pub fn builds(&self, id: &VersionId) -> Builds {
        Builds::of(&self.state, id)
    }

    pub fn of(&self, home: &Home) -> PathBuf {
        match home {
            Home::InProject(path) => self.project.join(path),
            Home::InState(path) => self.state.join(path),
        }
    }

    pub(super) fn home_at(&self, path: &Path) -> Home {
        match path.strip_prefix(&self.state) {
            Ok(inner) => Home::InState(inner.into()),
            Err(_) => Home::InProject(path.strip_prefix(&self.project).unwrap_or(path).into()),
        }
    }

    /// The mark is made in place, since a kill would strand a draft, which no sweep looks for.
    pub fn mark_unfinished(&self, id: &VersionId) -> io::Result<fs::File> {
        let mark = self.copy(id).with_extension(UNFINISHED);
        if let Some(parent) = mark.parent() {
            crate::files::make_folder(parent)?;
        }
        let file = fs::File::create(mark)?;
        file.sync_all()?;
        Ok(file)
    }

    /// A time that every file so far is no newer than, and every later write is. It is read off the copy's mark, since file
    /// times lag behind the system's clock and move in steps.
    pub fn time_of_sealing(&self, id: &VersionId) -> anyhow::Result<Timestamp> {
        let touch = || self.mark_unfinished(id)?.metadata()?.modified();
        let sealed = touch()?;
        let began = Instant::now();
        while touch()? == sealed && began.elapsed() < COARSEST_FILE_TIME {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(sealed.try_into()?)
    }

    /// The copy is whole. If the mark stays, the next start finds the version in the database and removes it then.
    pub fn keep(&self, id: &VersionId) {
        let _ = fs::remove_file(self.copy(id).with_extension(UNFINISHED));
    }

    /// Removes a version's builds and its copy, but for the homes that lie in that.
    pub fn remove_version(&self, id: &VersionId, homes: &Homes) -> anyhow::Result<()> {
        let root = self.copy(id);
        let homes: Vec<_> = homes.values().map(|home| self.of(home)).collect();
        self.builds(id).remove_all().with_context(|| format!("cannot remove the builds of {id}"))?;
        if let Some(parent) = root.parent()
            && root.exists()
        {
            // A full disk has no room for the mark, and needs the removal all the more.
            let _ = self.mark_unfinished(id);
            Folder::open_trusted(parent)
                .and_then(|parent| remove_except(&parent, id.version.as_str().as_ref(), &homes))
                .with_context(|| format!("cannot remove {}", root.display()))?;
        }
        self.keep(id);
        Ok(())
    }

    /// Removes a service's `DATA_DIR`.
    pub fn remove_data(&self, service: &Name) -> anyhow::Result<()> {
        let inner = Path::new("data").join(service.as_str());
        let removed = Folder::open_trusted(&self.state).and_then(|state| remove_tree(&state, inner));
        removed.with_context(|| format!("cannot remove {}", self.data(service).display()))
    }

    /// The copies that a killed proxy left marked as half made or half removed.
    pub fn unfinished(&self) -> Vec<VersionId> {
        let name = |path: &Path| path.file_stem()?.to_str()?.parse::<Name>().ok();
        let entries = walkdir::WalkDir::new(self.state.join("versions")).min_depth(2).max_depth(2).into_iter();
        let paths = entries.flatten().map(walkdir::DirEntry::into_path);
        paths
            .filter(|path| path.extension().is_some_and(|found| found == UNFINISHED))
            .filter_map(|mark| Some(VersionId { service: name(mark.parent()?)?, version: name(&mark)? }))
            .collect()
    }
}

/// Whether `at` is the home, or a link to it. Links are resolved only to compare the two.
pub(super) fn leads_home(at: &Path, home: &Path) -> bool {
    let real = |path: &Path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    at == home || at.read_link().is_ok_and(|target| target == home) || real(at).is_some_and(|at| Some(at) == real(home))
}

fn remove_except(parent: &Folder, name: &Path, homes: &[PathBuf]) -> io::Result<()> {
    let path = parent.path().join(name);
    if homes.iter().any(|home| is_part_of(&path, home)) {
        return Ok(());
    }
    if !homes.iter().any(|home| home.starts_with(&path)) {
        return remove_tree(parent, name);
    }
    // A link on the way to a home stays, and what it leads to is not ours.
    if parent.metadata(name)?.is_dir() {
        let folder = parent.folder(name)?;
        for inner in folder.names()? {
            remove_except(&folder, inner.as_ref(), homes)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_of_sealing_parts_the_writes_just_before_from_those_just_after() {
        let folder = tempfile::tempdir().unwrap();
        let places = Places { state: folder.path().into(), project: folder.path().into() };
        let id = VersionId { service: "a".parse().unwrap(), version: "v2".parse().unwrap() };
        for round in 0..20 {
            let [before, after] = ["before", "after"].map(|name| folder.path().join(format!("{name}{round}")));
            fs::write(&before, "x").unwrap();
            let sealed = places.time_of_sealing(&id).unwrap();
            fs::write(&after, "x").unwrap();
            let is_newer = |file: PathBuf| {
                jiff::Timestamp::try_from(file.metadata().unwrap().modified().unwrap()).unwrap() > sealed
            };
            assert_eq!([before, after].map(is_newer), [false, true]);
        }
    }
}

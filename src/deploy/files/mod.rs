//! Deployed copies on disk, and the data that lies among them.
//!
//! Data is never moved, since an app may have it open. A path under `persist` keeps the place where it was first found,
//! its home, and every other version has a link to that.

mod copy;
mod links;
mod survey;
mod writes;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context as _;

pub(super) use copy::{copy, flush};
pub(super) use links::{link, link_version, mend};
pub(super) use survey::Survey;
pub use writes::is_database;
pub(super) use writes::{is_cache, own_data};

use super::record::{Home, Homes, Record};
use crate::config::{Name, VersionId};

/// The extension of an empty file beside a copy that is being made or removed.
const UNFINISHED: &str = "unfinished";
/// FAT's step.
const COARSEST_FILE_TIME: Duration = Duration::from_secs(2);

/// Both have their links resolved.
#[derive(Clone)]
pub(super) struct Places {
    pub state: PathBuf,
    pub project: PathBuf,
}

impl Places {
    pub fn copy(&self, id: &VersionId) -> PathBuf {
        self.state.join("versions").join(id.service.as_str()).join(id.version.as_str())
    }

    /// Its `DATA_DIR`.
    pub fn data(&self, service: &Name) -> PathBuf {
        self.state.join("data").join(service.as_str())
    }

    pub fn of(&self, home: &Home) -> PathBuf {
        match home {
            Home::InProject(path) => self.project.join(path),
            Home::InState(path) => self.state.join(path),
        }
    }

    fn home_at(&self, path: &Path) -> Home {
        match path.strip_prefix(&self.state) {
            Ok(inner) => Home::InState(inner.into()),
            Err(_) => Home::InProject(path.strip_prefix(&self.project).unwrap_or(path).into()),
        }
    }

    /// Made in place: a kill would strand a draft, which no sweep looks for.
    pub fn mark_unfinished(&self, id: &VersionId) -> std::io::Result<fs::File> {
        let mark = self.copy(id).with_extension(UNFINISHED);
        mark.parent().map_or(Ok(()), crate::files::make_folder)?;
        let file = fs::File::create(mark)?;
        file.sync_all().map(|()| file)
    }

    /// A time that every file so far is no newer than, and every later write is. It is read off the copy's mark, since file
    /// times lag behind the system's clock and move in steps.
    pub fn time_of_sealing(&self, id: &VersionId) -> anyhow::Result<jiff::Timestamp> {
        let touch = || self.mark_unfinished(id)?.metadata()?.modified();
        let (sealed, began) = (touch()?, Instant::now());
        while touch()? == sealed && began.elapsed() < COARSEST_FILE_TIME {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(sealed.try_into()?)
    }

    /// The copy is whole. If the mark stays, the next start finds the version in the database and removes it then.
    pub fn keep(&self, id: &VersionId) {
        let _ = fs::remove_file(self.copy(id).with_extension(UNFINISHED));
    }

    /// All but the homes that lie in it.
    pub fn remove_copy(&self, id: &VersionId, homes: &Homes) -> anyhow::Result<()> {
        let (root, homes) = (self.copy(id), homes.values().map(|home| self.of(home)).collect::<Vec<_>>());
        if root.exists() {
            // A full disk has no room for the mark, and needs the removal all the more.
            let _ = self.mark_unfinished(id);
            remove_except(&root, &homes).with_context(|| format!("cannot remove {}", root.display()))?;
        }
        self.keep(id);
        Ok(())
    }

    /// Removes what a proxy that was killed left half made or half removed.
    pub fn sweep<'a>(&self, record_of: impl Fn(&Name) -> Option<&'a Record>) {
        let marks = walkdir::WalkDir::new(self.state.join("versions")).min_depth(2).max_depth(2).into_iter().flatten();
        for mark in marks
            .map(walkdir::DirEntry::into_path)
            .filter(|path| path.extension().is_some_and(|found| found == UNFINISHED))
        {
            let name = |path: &Path| path.file_stem()?.to_str()?.parse::<Name>().ok();
            let Some((service, version)) = mark.parent().and_then(name).zip(name(&mark)) else { continue };
            let (record, id) = (record_of(&service).cloned().unwrap_or_default(), VersionId { service, version });
            if record.has(&id.version) {
                self.keep(&id);
            } else if let Err(error) = self.remove_copy(&id, &record.homes) {
                tracing::warn!("{error:#}");
            }
        }
    }
}

fn remove_except(path: &Path, kept: &[PathBuf]) -> std::io::Result<()> {
    match () {
        () if kept.iter().any(|home| crate::config::is_part_of(path, home)) => Ok(()),
        () if !path.symlink_metadata()?.is_dir() => fs::remove_file(path),
        () if kept.iter().any(|home| home.starts_with(path)) => {
            path.read_dir()?.try_for_each(|entry| remove_except(&entry?.path(), kept))
        }
        () => fs::remove_dir_all(path),
    }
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

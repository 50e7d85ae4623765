//! What a move of traffic does to a service's data: the checks before it, and the links that it needs.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use jiff::Timestamp;

use super::builds::BuildRecord;
use super::changes::Changes;
use super::clock::{Period, born};
use super::links::{self, Unlinked, unlinked};
use super::names::listed;
use super::places::{Homes, Places};
use super::stranded::StrandedSearch;
use super::version_folder::VersionFolder;
use crate::config::{Data, VersionId, quoted};
use crate::files::metadata_at;

pub struct Transfer {
    pub places: Places,
    /// The versions that have traffic now.
    pub serving: Vec<VersionFolder>,
    /// The versions that have it next, some of which a gradual move may be emptying.
    pub with_traffic: Vec<VersionFolder>,
    /// The versions that will have it in the end.
    pub successors: Vec<VersionFolder>,
    pub homes_before: Homes,
    pub homes: Homes,
    /// What the service's file lists now, which may be more than any version does.
    pub declared: Data,
    /// The file in which a new `persist` line counts for this move.
    pub settings_file: Option<PathBuf>,
    /// Whether an absolute path is a setting file, a secret or another service's.
    pub is_foreign: Box<dyn Fn(&Path) -> bool + Send + Sync>,
    /// The other services that run in the served folder.
    pub neighbours: Vec<VersionId>,
    /// When the served folder had no traffic.
    pub folder_idle: Vec<Period>,
}

/// What the leaving versions have written, and their successors lack.
struct Stranded {
    files: Vec<PathBuf>,
    /// What to list under `persist` for the files.
    entries: BTreeSet<String>,
}

impl Transfer {
    /// Fails if data would be left behind. With `since`, it looks only at what changed after an earlier check.
    pub fn check(&self, since: Option<Timestamp>) -> anyhow::Result<()> {
        self.check_for_rival_data()?;
        if let Some(save) = self.saves_in(&self.serving).first()
            && self.with_traffic.len() > 1
        {
            bail!(
                "the app saves {} by renaming, so versions that run side by side would each have their own; move all \
                 the traffic in one step, or keep the file in a folder under `persist`",
                save.path.display()
            );
        }
        let Stranded { files, entries } = self.find_stranded(since)?;
        ensure!(files.is_empty(), "{}", self.refusal(&files, entries));
        Ok(())
    }

    fn find_stranded(&self, since: Option<Timestamp>) -> anyhow::Result<Stranded> {
        let mut stranded = Vec::new();
        let mut entries = BTreeSet::new();
        for leaving in self.leaving() {
            let versions_own = self.successors.iter().chain([leaving]).map(|version| &version.service.data);
            let per_version = versions_own.chain([&self.declared]).flat_map(|data| &data.per_version);
            let declared: Vec<_> = per_version.chain(self.homes.keys()).cloned().collect();
            let search = StrandedSearch {
                places: &self.places,
                leaving,
                successors: &self.successors,
                declared: &declared,
                is_foreign: &|path| leaving.copied.is_none() && (self.is_foreign)(path),
                builds: self.builds_in(leaving),
                idle: if leaving.copied.is_none() { &self.folder_idle } else { &[] },
            };
            let files = search.run(since)?;
            let mut inner_paths = Vec::new();
            for file in &files {
                let Ok(inner) = file.strip_prefix(&leaving.folder) else {
                    bail!(
                        "{} has written {}, outside its folder; move that to $DATA_DIR, or add --force to leave it",
                        leaving.service.id,
                        file.display()
                    );
                };
                inner_paths.push(inner);
            }
            entries.extend(search.entries_for(&inner_paths));
            stranded.extend(files);
        }
        Ok(Stranded { files: stranded, entries })
    }

    /// Whether a leaving version has replaced a link with a file, or replaced a home `since` the command began. Two
    /// versions of such an app would miss each other's saves, so the first has to end before the second starts.
    pub fn is_saving_by_rename(&self, since: Timestamp) -> bool {
        let is_replaced = |home: &Path| metadata_at(home).is_ok_and(|file| file.is_file() && born(&file) > Some(since));
        let mut homes = self.homes.values().map(|home| self.places.of(home));
        !self.saves_in(self.leaving()).is_empty()
            || homes.any(|home| self.leaving().any(|version| home.starts_with(&version.folder)) && is_replaced(&home))
    }

    /// Brings saves by rename home, and links the versions that are about to have traffic.
    pub fn prepare(&self, has_leaving_ended: bool, changes: &mut Changes) -> anyhow::Result<()> {
        if self.saves_in(&self.serving).is_empty() {
            self.mend_returning()?;
        } else if has_leaving_ended {
            self.saves_in(self.leaving()).iter().try_for_each(Unlinked::mend)?;
        }
        for version in &self.with_traffic {
            let mut homes = self.homes.clone();
            if self.is_serving(version) {
                // A running app keeps the file that it last saved.
                let saves = self.saves_in([version]);
                homes.retain(|path, _| saves.iter().all(|save| save.path != path));
            }
            links::link(&self.places, &homes, version, changes)?;
        }
        Ok(())
    }

    /// Call it after the move, when the leaving versions have ended. Fails if they have left data behind `since` its check.
    pub fn settle(&self, since: Timestamp) -> anyhow::Result<()> {
        let successors_saves = self.saves_in(&self.successors);
        let mut left = Vec::new();
        for save in self.saves_in(self.leaving()) {
            if save.is_later_than_home() && successors_saves.iter().all(|other| other.path != save.path) {
                save.mend()?;
            } else {
                left.push(save.at);
            }
        }
        left.extend(self.find_stranded(Some(since))?.files);
        ensure!(left.is_empty(), "no other version sees {}, which is kept", listed(&left));
        Ok(())
    }

    /// A copy that gets its traffic back may have saved as it lost it.
    fn mend_returning(&self) -> anyhow::Result<()> {
        for version in self.successors.iter().filter(|version| version.copied.is_some() && !self.is_serving(version)) {
            for save in self.saves_in([version]) {
                if version.has_written(&self.places, save.path)? {
                    save.mend()?;
                }
            }
        }
        Ok(())
    }

    fn leaving(&self) -> impl Iterator<Item = &VersionFolder> {
        self.serving.iter().filter(|version| self.successors.iter().all(|other| other.service.id != version.service.id))
    }

    fn is_serving(&self, version: &VersionFolder) -> bool {
        self.serving.iter().any(|other| other.service.id == version.service.id)
    }

    /// The links that these versions have replaced with a file by saving, the latest first.
    fn saves_in<'a>(&self, versions: impl IntoIterator<Item = &'a VersionFolder>) -> Vec<Unlinked<'_>> {
        let links =
            versions.into_iter().flat_map(|version| unlinked(&self.places, &self.homes_before, &version.folder));
        let mut saves: Vec<_> = links.filter(|link| link.saved().is_some()).collect();
        saves.sort_by_cached_key(|link| Reverse(link.saved()));
        saves
    }

    /// Fails if a version with traffic has data of its own under a shared path. One save by rename can be brought home.
    fn check_for_rival_data(&self) -> anyhow::Result<()> {
        let mut saved = BTreeSet::new();
        for version in &self.serving {
            for link in unlinked(&self.places, &self.homes, &version.folder) {
                let can_be_mended =
                    self.homes_before.contains_key(link.path) && link.is_later_than_home() && saved.insert(link.path);
                let is_own = metadata_at(&link.at).is_ok_and(|found| !found.is_symlink());
                ensure!(
                    can_be_mended || !is_own || !version.has_written(&self.places, link.path)?,
                    "{} has {} of its own, and the one that versions share is {}; merge the first into the second and \
                     remove it, or add --force to leave it behind",
                    version.service.id,
                    link.at.display(),
                    link.home.display()
                );
            }
        }
        Ok(())
    }

    fn builds_in(&self, version: &VersionFolder) -> Vec<BuildRecord> {
        let mut builds = self.places.builds(&version.service.id).history();
        if version.copied.is_none() {
            builds.extend(self.neighbours.iter().flat_map(|id| self.places.builds(id).history()));
        }
        builds
    }

    fn refusal(&self, stranded: &[PathBuf], entries: BTreeSet<String>) -> String {
        let cause = format!("data would be left behind: {}", listed(stranded));
        let other_ways = "What may be lost goes under `per_version` instead, and --force leaves it all behind.";
        if entries.is_empty() {
            return format!("{cause}\nMove it into a folder under `persist`, or add --force to leave it behind.");
        }
        let declared = self.declared.persist.iter().map(ToString::to_string);
        let line: Vec<_> = declared.chain(entries).map(|path| quoted(&path)).collect();
        let place = match &self.settings_file {
            Some(file) => file.display().to_string(),
            None => "the service's file, deploy that, and choose the version with `idlewake traffic`".into(),
        };
        format!(
            "{cause}\nTo share it among all versions, add this to {place}:\n\n  persist: [{}]\n\n{other_ways}",
            line.join(", ")
        )
    }
}

//! Hearing of edits. The kernel wakes the control thread for them, so watching needs no timer and no thread.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use tokio::time::timeout;

use super::filter::SourceFilter;
use crate::config::Project;
use crate::files::{DEEPEST, Folder, WalkEntry, WalkStep, walk};
use crate::sys::inotify::{FolderEvent, WatchedFolders};

/// An editor's save, or a checkout, is several events. It is over when none has come for this long.
const QUIET: Duration = Duration::from_millis(60);
const LONGEST_GATHERING: Duration = Duration::from_secs(2);

pub(super) struct Watcher {
    pub filter: SourceFilter,
    /// Folders are watched, since an editor replaces a file and a watch would stay on the old one.
    folders: WatchedFolders,
}

impl Watcher {
    pub fn start(project: Arc<Project>, state_folder: PathBuf) -> anyhow::Result<Self> {
        let filter = SourceFilter::new(project.clone(), state_folder);
        let mut watcher = Self { filter, folders: WatchedFolders::new()? };
        watcher.follow(project)?;
        Ok(watcher)
    }

    /// Watches every folder in which the project now has source or settings.
    pub fn follow(&mut self, project: Arc<Project>) -> anyhow::Result<()> {
        self.filter.follow(project)?;
        let roots = self.filter.roots();
        let mut wanted = BTreeSet::new();
        for root in &roots {
            let is_in_another = root.ancestors().skip(1).any(|above| roots.contains(&above.to_owned()));
            if !is_in_another {
                wanted.extend(self.source_folders(root).with_context(|| format!("cannot watch {}", root.display()))?);
            }
        }
        for service in &self.filter.project.services {
            wanted.extend(service.setting_files.iter().filter_map(|file| file.parent()).map(Path::to_owned));
        }
        for folder in wanted {
            self.folders.add(&folder).context(
                "too many folders to watch; list some in .gcloudignore, or raise fs.inotify.max_user_watches",
            )?;
        }
        Ok(())
    }

    /// Adds to `changed` until it has a path and things have gone quiet.
    pub async fn gather(&mut self, changed: &mut BTreeSet<PathBuf>) {
        if changed.is_empty() {
            changed.extend(self.next_changes().await);
        }
        let until_quiet = async {
            while let Ok(more) = timeout(QUIET, self.next_changes()).await {
                changed.extend(more);
            }
        };
        let _ = timeout(LONGEST_GATHERING, until_quiet).await;
    }

    /// Returns the settings and source that have changed since the last call, without waiting.
    pub fn take_changes(&mut self) -> BTreeSet<PathBuf> {
        let mut changed = BTreeSet::new();
        for event in self.folders.take_events() {
            match event {
                FolderEvent::Changed { path, is_folder } => {
                    if self.filter.is_setting(&path) || self.filter.is_source(&path, is_folder) {
                        changed.insert(path);
                    }
                }
                FolderEvent::Overflowed => {
                    let folders = self.filter.project.services.iter().map(|service| service.folder.clone());
                    changed.extend(folders.filter(|folder| self.filter.is_source(folder, true)));
                }
            }
        }
        changed
    }

    async fn next_changes(&mut self) -> BTreeSet<PathBuf> {
        loop {
            let changed = self.take_changes();
            if !changed.is_empty() {
                return changed;
            }
            self.folders.wait().await;
        }
    }

    /// Returns `root`, and the folders under it that hold source. An ignored folder is not entered.
    fn source_folders(&self, root: &Path) -> io::Result<Vec<PathBuf>> {
        let mut folders = vec![root.to_owned()];
        walk(&Folder::open(root)?, |entry: &WalkEntry<'_>| {
            let path = root.join(entry.path);
            if !entry.metadata.is_dir() || !self.filter.is_source(&path, true) {
                return io::Result::Ok(WalkStep::Skip);
            }
            folders.push(path);
            let can_enter = entry.path.iter().count() < DEEPEST && entry.can_be_listed();
            Ok(if can_enter { WalkStep::Enter } else { WalkStep::Skip })
        })?;
        Ok(folders)
    }
}

//! What a deploy or a change of traffic has done on disk so far, so that a failure can undo it.

use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::clock::{changed, dividing_time};
use super::names::{OUR_MARK, with_ending, with_sqlite_files};
use super::places::{Homes, Places};
use crate::files::{Folder, Owner, WalkStep, metadata_at, open_parent, remove_tree, walk};

/// One step that can be undone. All paths are absolute.
enum DiskChange {
    MadeFolder(PathBuf),
    Linked(PathBuf),
    SetAside {
        path: PathBuf,
        aside: PathBuf,
        fate: AsideFate,
    },
    /// A home that only the new version can have written in.
    FoundedInState(PathBuf),
    /// A home in the folder of an app that may be running.
    Seeded {
        home: PathBuf,
        time: Timestamp,
    },
}

/// What becomes of a file that made way for a link.
#[derive(Clone, Copy)]
pub(super) enum AsideFate {
    Kept,
    Removed,
}

#[derive(Default)]
pub struct Changes {
    done: Vec<DiskChange>,
}

impl Changes {
    /// Opens an absolute path, and makes what is missing of it.
    pub(super) fn make_folders(&mut self, path: &Path, owner: Option<Owner>) -> io::Result<Folder> {
        match Folder::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let parent = self.make_folders(path.parent().unwrap_or(path), owner)?;
                let made = parent.make_folder(path.file_name().unwrap_or_default(), 0o755, owner)?;
                self.done.push(DiskChange::MadeFolder(path.into()));
                Ok(made)
            }
            opened => opened,
        }
    }

    /// The link is ours, so that static files are served through it. Only new folders get the `owner`.
    pub(super) fn link(&mut self, at: &Path, home: &Path, owner: Option<Owner>) -> io::Result<()> {
        let parent = self.make_folders(at.parent().unwrap_or(at), owner)?;
        parent.link(at.file_name().unwrap_or_default(), home, None)?;
        self.done.push(DiskChange::Linked(at.into()));
        Ok(())
    }

    /// Renames what is at `path`, together with a database's logs.
    pub(super) fn set_aside(&mut self, path: &Path, fate: AsideFate) -> io::Result<()> {
        let aside = with_ending(path, &format!("{OUR_MARK}{}", Timestamp::now().as_millisecond()));
        for (path, aside) in with_sqlite_files(path).zip(with_sqlite_files(&aside)) {
            if metadata_at(&path).is_ok() {
                rename(&path, &aside)?;
                self.done.push(DiskChange::SetAside { path, aside, fate });
            }
        }
        Ok(())
    }

    pub(super) fn note_founded_in_state(&mut self, home: &Path) {
        self.done.push(DiskChange::FoundedInState(home.into()));
    }

    pub(super) fn note_seeded(&mut self, home: &Path) {
        self.done.push(DiskChange::Seeded { home: home.into(), time: dividing_time() });
    }

    /// The change has taken effect. Returns what its operator should know.
    pub fn finish(self) -> Vec<String> {
        let mut notes = Vec::new();
        for change in self.done {
            match change {
                DiskChange::SetAside { aside, fate: AsideFate::Removed, .. } => warn_if_failed(remove(&aside)),
                DiskChange::SetAside { path, aside, fate: AsideFate::Kept } => notes.push(format!(
                    "note: {} made way for the shared data, and is kept as {}",
                    path.display(),
                    aside.display()
                )),
                _ => {}
            }
        }
        notes
    }

    /// Spares the homes that are `in_use`, which another change may have taken up meanwhile.
    pub fn undo(self, places: &Places, in_use: &Homes) {
        let is_in_use = |path: &Path| in_use.values().any(|home| places.of(home) == path);
        for change in self.done.into_iter().rev() {
            match change {
                DiskChange::MadeFolder(path)
                | DiskChange::FoundedInState(path)
                | DiskChange::Seeded { home: path, .. }
                    if is_in_use(&path) => {}
                // A folder in which an app has written meanwhile stays.
                DiskChange::MadeFolder(path) => {
                    let _ = open_parent(&path).and_then(|(parent, name)| parent.remove_empty_folder(name));
                }
                DiskChange::Linked(path) => warn_if_failed(remove(&path)),
                DiskChange::SetAside { path, aside, .. } => warn_if_failed(rename(&aside, &path)),
                DiskChange::Seeded { home, time } if has_changed(&home, time).unwrap_or(true) => {}
                DiskChange::FoundedInState(home) | DiskChange::Seeded { home, .. } => {
                    warn_if_failed(with_sqlite_files(&home).try_for_each(|path| remove(&path)));
                }
            }
        }
    }
}

fn has_changed(home: &Path, since: Timestamp) -> io::Result<bool> {
    let mut found = with_sqlite_files(home).flat_map(|path| metadata_at(&path)).any(|file| changed(&file) > since);
    if let Ok(folder) = Folder::open(home) {
        walk(&folder, |entry| {
            found |= changed(entry.metadata) > since;
            io::Result::Ok(WalkStep::Enter)
        })?;
    }
    Ok(found)
}

/// Both paths must be in one folder.
fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let (parent, name) = open_parent(from)?;
    parent.rename(name, &parent, to.file_name().unwrap_or_default())
}

fn remove(path: &Path) -> io::Result<()> {
    match open_parent(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        opened => opened.and_then(|(parent, name)| remove_tree(&parent, name)),
    }
}

fn warn_if_failed(result: io::Result<()>) {
    if let Err(error) = result {
        tracing::warn!("cannot tidy up a version's folder: {error}");
    }
}

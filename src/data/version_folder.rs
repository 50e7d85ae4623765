//! The folder that a version runs in, and what has been written there since its app first ran.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context as _;
use jiff::Timestamp;

use super::clock::{born, changed, modified};
use super::names::{listed, with_sqlite_files};
use super::places::{Homes, Places, leads_home};
use crate::config::{Service, is_part_of};
use crate::files::{DEEPEST, Folder, WalkEntry, WalkStep, walk};
use crate::sys::files::takes_own_output;

/// Version control's own folders, and Python's cache of compiled code.
pub(super) const NEVER_COPIED: [&str; 4] = [".git", ".hg", ".svn", "__pycache__"];
/// A tool puts one of these in a folder that it can make again: any cache, a virtual environment, Composer's packages.
const TOOL_MARKS: [&str; 3] = ["CACHEDIR.TAG", "pyvenv.cfg", "composer/installed.json"];

#[derive(Clone)]
pub struct VersionFolder {
    pub service: Arc<Service>,
    /// The whole copy, or else the served folder.
    pub root: PathBuf,
    /// The service's folder, which is `root` or lies in it.
    pub folder: PathBuf,
    /// This is `None` for the served folder.
    pub copied: Option<Copied>,
}

/// How a deployed copy came to be.
#[derive(Clone)]
pub struct Copied {
    /// The folder that `root` is a copy of, if that is known.
    pub origin: Option<PathBuf>,
    pub began: Timestamp,
    /// When its build ended.
    pub sealed: Timestamp,
}

/// A file or a link, or a folder that lies too deep to look into.
pub(super) struct Written {
    /// The path is absolute.
    pub path: PathBuf,
    pub metadata: Metadata,
}

impl VersionFolder {
    /// What has appeared or changed since the app first ran, but for tools' folders and what `is_skipped`.
    pub(super) fn written(&self, places: &Places, is_skipped: impl Fn(&Path) -> bool) -> anyhow::Result<Vec<Written>> {
        let root = match Folder::open(&self.root) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            opened => opened.with_context(|| format!("cannot open {}", self.root.display()))?,
        };
        let is_new = self.test_of_newness(places);
        let mut written = Vec::new();
        walk(&root, |entry| {
            let path = self.root.join(entry.path);
            let kind = entry.metadata.file_type();
            if is_skipped(&path) || is_tool_folder(entry.parent, entry.name.as_ref()) {
                return io::Result::Ok(WalkStep::Skip);
            }
            if kind.is_dir() && entry.path.iter().count() < DEEPEST {
                // Our apps have no right that we lack, so they have written nothing where we may not look.
                return Ok(if entry.can_be_listed() { WalkStep::Enter } else { WalkStep::Skip });
            }
            // The proxy's own output may go to a file here, such as `nohup.out`.
            let holds_data = kind.is_file() || kind.is_symlink() || kind.is_dir();
            if holds_data && is_new(entry.metadata) && !takes_own_output(entry.metadata) && !is_pid_file(entry) {
                written.push(Written { path, metadata: entry.metadata.clone() });
            }
            Ok(WalkStep::Skip)
        })?;
        Ok(written)
    }

    /// Whether anything at `inner`, a path in the service's folder, is the app's own. In the served folder, anything
    /// may be.
    pub(super) fn has_written(&self, places: &Places, inner: &Path) -> anyhow::Result<bool> {
        let at = self.folder.join(inner);
        if self.copied.is_none() {
            return Ok(with_sqlite_files(&at).any(|path| path.exists()));
        }
        Ok(!self.written(places, |path| !at.starts_with(path) && !is_part_of(path, &at))?.is_empty())
    }

    /// Says what a deployed version wrote in its copy and neither shares nor may lose, if there is any.
    pub fn own_data(&self, places: &Places, homes: &Homes) -> anyhow::Result<Option<String>> {
        let mut known: Vec<_> = self.service.data.per_version.iter().map(|path| self.folder.join(path)).collect();
        for (path, home) in homes {
            let at = self.folder.join(path);
            if leads_home(&at, &places.of(home)) {
                known.push(at);
            }
        }
        let builds = places.builds(&self.service.id).history();
        let is_built =
            |file: &Written| builds.iter().any(|build| build.was_alone && build.period.has(changed(&file.metadata)));
        let written = self.written(places, |path| known.iter().any(|known| is_part_of(path, known)))?;
        let paths: Vec<_> = written.iter().filter(|file| !is_built(file)).map(|file| &file.path).collect();
        if paths.is_empty() {
            return Ok(None);
        }
        Ok(Some(format!("{} has written {}", self.service.id, listed(&paths))))
    }

    /// The place in this version that stands for `path` in `other`.
    pub(super) fn counterpart(&self, other: &Self, path: &Path) -> PathBuf {
        match path.strip_prefix(&other.folder) {
            Ok(inner) => self.folder.join(inner),
            Err(_) => self.root.join(path.strip_prefix(&other.root).unwrap_or(path)),
        }
    }

    /// When the app could first have written here.
    pub(super) fn first_ran(&self, places: &Places) -> Option<Timestamp> {
        match &self.copied {
            Some(copied) => Some(copied.sealed),
            None => places.first_ran(&self.service.id.service),
        }
    }

    fn test_of_newness(&self, places: &Places) -> impl Fn(&Metadata) -> bool {
        let first_ran = self.first_ran(places);
        let is_born_late = move |file: &Metadata| born(file) > first_ran;
        let is_restored = self.root.symlink_metadata().is_ok_and(|root| is_born_late(&root));
        move |file| {
            let Some(first_ran) = first_ran else { return false };
            if self.copied.is_none() {
                // An app may write within the tick in which it started.
                return changed(file) >= first_ran;
            }
            // A copy keeps its source's date, which may lie ahead, and a change of owner sets only the other time. An
            // app may unpack a file with its old date, so birth counts too, unless all is newborn from a backup.
            (modified(file) > first_ran && changed(file) > first_ran) || (is_born_late(file) && !is_restored)
        }
    }
}

/// Whether this is a folder that a tool fills, and can fill again.
pub fn is_tool_folder(parent: &Folder, name: &Path) -> bool {
    let Ok(folder) = parent.folder(name) else { return false };
    NEVER_COPIED.iter().any(|known| name == Path::new(known))
        || name == Path::new("node_modules")
        || TOOL_MARKS.iter().any(|mark| folder.metadata(mark).is_ok())
}

/// A file with a process id in it means nothing once its process has ended.
fn is_pid_file(entry: &WalkEntry<'_>) -> bool {
    let text = || io::read_to_string(io::Read::take(entry.parent.read(entry.name)?, 16));
    entry.path.extension().is_some_and(|ending| ending == "pid")
        && text().is_ok_and(|text| text.trim().parse::<u32>().is_ok())
}

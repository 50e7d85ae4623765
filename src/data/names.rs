//! The names of files that belong together, and of those that we leave in an app's folder.

use std::path::{Path, PathBuf};

/// The files that SQLite keeps beside a database have its name and one of these endings.
pub(super) const SQLITE_ENDINGS: [&str; 3] = ["-wal", "-shm", "-journal"];
/// This is in the name of each draft or set-aside file that we leave in an app's folder.
pub(super) const OUR_MARK: &str = ".idlewake-";
/// A message names at most this many files.
const NAMED_FILES: usize = 5;

pub(super) fn with_ending(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

/// The path, and those that SQLite would keep beside it.
pub(super) fn with_sqlite_files(path: &Path) -> impl Iterator<Item = PathBuf> {
    [""].into_iter().chain(SQLITE_ENDINGS).map(move |ending| with_ending(path, ending))
}

/// The name under which a file is written, until it is whole and takes the place of `path`.
pub(super) fn draft_of(path: &Path) -> PathBuf {
    with_ending(path, &format!("{OUR_MARK}draft"))
}

/// The first few of these paths, for a message.
pub(super) fn listed(paths: &[impl AsRef<Path>]) -> String {
    let names: Vec<_> = paths.iter().take(NAMED_FILES).map(|path| path.as_ref().display().to_string()).collect();
    match paths.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

//! Deployed copies on disk, what apps write, and where that lives.
//!
//! Data is never moved, since an app may have it open. A path under `persist` keeps the place where it was first found,
//! its home, and every other version has a link to that. Apps can change these folders at any moment, so all that reads
//! or changes them goes through [`crate::files::Folder`].

mod builds;
mod changes;
mod clock;
mod copy;
mod git_index;
mod homes;
mod links;
mod places;
mod relocation;
mod stranded;
mod transfer;
mod version_folder;

use std::io::Read;
use std::path::Path;

pub use builds::{Build, Builds};
pub use changes::Changes;
pub use clock::{Period, dividing_time};
pub use copy::{Original, copy, flush};
pub use homes::find_homes;
pub use links::link_where_free;
pub use places::{Home, Homes, Places};
pub use transfer::Transfer;
pub use version_folder::{Copied, VersionFolder, is_tool_folder};

/// The files that SQLite keeps beside a database have its name and one of these.
const SQLITE_ENDINGS: [&str; 3] = ["-wal", "-shm", "-journal"];
/// In the name of each draft or set-aside file that we leave in an app's folder.
const OUR_MARK: &str = ".idlewake-";
const NAMED_FILES: usize = 5;

/// A guess by a file's name or first bytes, for `init` and `--watch`. No deploy goes by it.
pub fn is_database(path: &Path) -> bool {
    let name = path.to_string_lossy().to_ascii_lowercase();
    let mut endings = [".db", ".sqlite", ".sqlite3", ".duckdb", ".rdb"].iter().chain(&SQLITE_ENDINGS);
    if endings.any(|ending| name.ends_with(ending)) {
        return !path.ends_with("Thumbs.db") && !path.is_dir();
    }
    let mut start = [0; 16];
    let read = crate::files::open_guarded(path).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == *b"SQLite format 3\0"
}

fn with_ending(path: &Path, ending: &str) -> std::path::PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

/// The path, and those that SQLite would keep beside it.
fn with_sqlite_files(path: &Path) -> impl Iterator<Item = std::path::PathBuf> {
    [""].into_iter().chain(SQLITE_ENDINGS).map(move |ending| with_ending(path, ending))
}

/// The first few, for a message.
fn listed(paths: &[impl AsRef<Path>]) -> String {
    let names: Vec<_> = paths.iter().take(NAMED_FILES).map(|path| path.as_ref().display().to_string()).collect();
    match paths.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

//! Telling an app's database from its other files.

use std::io::Read;
use std::path::Path;

use super::names::SQLITE_ENDINGS;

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

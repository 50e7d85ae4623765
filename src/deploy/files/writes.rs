//! Telling what an app wrote from its code.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use walkdir::{DirEntry, WalkDir};

use super::Places;
use super::links::leads_home;
use crate::config::is_part_of;
use crate::deploy::record::Homes;
use crate::deploy::versions::Version;

/// What runtimes make again whenever it is missing.
const CACHES: [&str; 8] = [".git", "__pycache__", "node_modules", ".next", ".cache", ".venv", "venv", ".mypy_cache"];
/// Each is a tool's output only beside one of that tool's files. Elsewhere an app may keep its data under such a name.
const TOOL_FOLDERS: [(&str, &[&str]); 3] = [
    ("target", &["Cargo.toml", "pom.xml", "build.sbt", "project.clj", "deps.edn"]),
    ("build", &["build.gradle", "build.gradle.kts"]),
    ("vendor", &["composer.json"]),
];
const CACHE_ENDINGS: [&str; 3] = [".pyc", ".pid", "tmp/cache"];
const DATABASE_ENDINGS: [&str; 8] = [".db", ".sqlite", ".sqlite3", ".duckdb", ".rdb", "-wal", "-shm", "-journal"];
const UPLOAD_FOLDERS: [&str; 6] = ["uploads", "upload", "media", "storage", "instance", "data"];
const RECORD_ENDINGS: [&str; 7] = [".json", ".jsonl", ".ndjson", ".csv", ".pickle", ".pkl", ".dat"];
const NAMED_FILES: usize = 5;

pub(in crate::deploy) fn is_cache(path: &Path) -> bool {
    let is_tools = |(folder, manifests): &(&str, &[&str])| {
        path.ends_with(folder) && manifests.iter().any(|manifest| path.with_file_name(manifest).is_file())
    };
    CACHES.iter().any(|name| path.ends_with(name))
        || has_ending(path, &CACHE_ENDINGS)
        || TOOL_FOLDERS.iter().any(is_tools)
}

/// By its name, or by SQLite's first bytes.
pub fn is_database(path: &Path) -> bool {
    let mut start = [0; 16];
    let mut is_sqlite = || {
        path.is_file()
            && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start == *b"SQLite format 3\0"
    };
    (has_ending(path, &DATABASE_ENDINGS) && !path.ends_with("Thumbs.db") && !path.is_dir()) || is_sqlite()
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    let path = path.to_string_lossy().to_ascii_lowercase();
    endings.iter().any(|ending| path.ends_with(ending))
}

/// Links are not followed, so what is shared is not among them.
fn files(root: &Path, is_skipped: impl Fn(&Path) -> bool) -> impl Iterator<Item = DirEntry> {
    let walk = WalkDir::new(root).follow_root_links(false).sort_by_file_name().into_iter();
    walk.filter_entry(move |entry| entry.depth() == 0 || !is_skipped(entry.path()))
        .flatten()
        .filter(|entry| entry.file_type().is_file())
}

/// By both times: a copy keeps its source's date, which may lie ahead, and a change of owner sets only the other.
fn is_newer(entry: &DirEntry, time: Timestamp) -> bool {
    let time = (time.as_second(), i64::from(time.subsec_nanosecond()));
    entry
        .metadata()
        .is_ok_and(|file| (file.mtime(), file.mtime_nsec()) > time && (file.ctime(), file.ctime_nsec()) > time)
}

/// An app may unpack or copy a file with its old date, so birth counts too. But in a restored backup all is newborn.
fn is_written_in(version: &Version, sealed: Timestamp) -> impl Fn(&DirEntry) -> bool {
    let is_born_late = move |path: &Path| {
        path.metadata()
            .and_then(|file| file.created())
            .is_ok_and(|time| Timestamp::try_from(time).is_ok_and(|time| time > sealed))
    };
    let is_restored = is_born_late(&version.pool.service.folder);
    move |entry| is_newer(entry, sealed) || (!is_restored && is_born_late(entry.path()))
}

/// Whether anything at or under `path` is the app's own. In the served folder, anything may be.
pub(super) fn has_written(version: &Version, path: &Path) -> bool {
    match version.sealed {
        Some(sealed) => files(path, |_| false).find(is_written_in(version, sealed)).is_some(),
        None => path.exists(),
    }
}

/// What a deployed version wrote in its copy, and neither shares nor may lose.
pub(super) fn in_copy(places: &Places, homes: &Homes, version: &Version) -> Vec<PathBuf> {
    let (Some(sealed), service) = (version.sealed, &version.pool.service) else { return Vec::new() };
    let shared = homes.iter().map(|(path, home)| (service.folder.join(path), places.of(home)));
    let shared = shared.filter(|(at, home)| leads_home(at, home)).map(|(at, _)| at);
    let known: Vec<_> = shared.chain(service.data.per_version.iter().map(|path| service.folder.join(path))).collect();
    let is_skipped = |path: &Path| is_cache(path) || known.iter().any(|known| is_part_of(path, known));
    files(&places.copy(&service.id), is_skipped)
        .filter(is_written_in(version, sealed))
        .map(DirEntry::into_path)
        .collect()
}

/// The same as a sentence, if there is any.
pub(in crate::deploy) fn own_data(places: &Places, homes: &Homes, version: &Version) -> Option<String> {
    let written = in_copy(places, homes, version);
    (!written.is_empty()).then(|| {
        format!(
            "{} has written {}",
            version.pool.service.id,
            listed(written.iter().map(|path| path.display().to_string()))
        )
    })
}

/// In a folder that people edit too, we can only go by looks: databases, and records and uploads since the app `first_ran`.
pub(super) fn in_folder(
    folder: &Path,
    first_ran: Option<Timestamp>,
    is_skipped: impl Fn(&Path) -> bool,
) -> Vec<PathBuf> {
    let is_record = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_manifest = ["package", "config", "composer", "lock", "manifest"].iter().any(|word| name.contains(word));
        (has_ending(path, &RECORD_ENDINGS) && !is_manifest)
            || path.strip_prefix(folder).is_ok_and(|inner| upload_folder(inner).is_some())
    };
    let is_hidden_folder = |path: &Path| {
        path.is_dir()
            && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".") && name != ".data")
    };
    let found = files(folder, |path| is_cache(path) || is_hidden_folder(path) || is_skipped(path));
    // File times move in steps of milliseconds, and an app may write within the step in which it started.
    let first_ran = first_ran.and_then(|time| time.checked_sub(SignedDuration::from_nanos(1)).ok());
    let is_data = |entry: &DirEntry| {
        is_database(entry.path()) || (is_record(entry.path()) && first_ran.is_some_and(|time| is_newer(entry, time)))
    };
    found.filter(is_data).map(DirEntry::into_path).collect()
}

/// The folder that a file was uploaded to, by the usual names. Code in such a folder is still code.
pub(super) fn upload_folder(file: &Path) -> Option<&Path> {
    let is_code = has_ending(file, &[".py", ".js", ".ts", ".go", ".rb", ".php", ".java", ".rs", ".css", ".html"]);
    file.ancestors()
        .skip(1)
        .filter(|folder| !is_code && UPLOAD_FOLDERS.iter().any(|name| folder.ends_with(name)))
        .last()
}

fn listed(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().saturating_sub(NAMED_FILES);
    let named = names.take(NAMED_FILES).collect::<Vec<_>>().join(", ");
    if more > 0 { format!("{named} and {more} more") } else { named }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_is_as_old_as_the_first_instance_is_data() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("rows.csv");
        std::fs::write(&file, "x").unwrap();
        let written = Timestamp::try_from(file.metadata().unwrap().modified().unwrap()).unwrap();
        let found = |first_ran| in_folder(folder.path(), Some(first_ran), |_| false);
        assert_eq!([written, written + SignedDuration::from_nanos(1)].map(found), [vec![file], vec![]]);
    }
}

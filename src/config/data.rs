//! What an app writes beside its code, and whether its versions share it.

use std::path::{Component, Path, PathBuf};

use super::error::Result;
use super::section::{Field, Section};

pub(super) const KEYS: &[&str] = &["persist", "per_version"];

/// Paths are relative to the service's folder.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Data {
    /// All versions share these paths.
    pub persist: Vec<Persisted>,
    /// Each version has its own copy of these paths, which is deleted with it.
    pub per_version: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Persisted {
    pub path: PathBuf,
    /// Whether the path was written with a final slash.
    pub is_folder: bool,
}

impl std::fmt::Display for Persisted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.path.display(), if self.is_folder { "/" } else { "" })
    }
}

impl Data {
    pub(super) fn read(keys: &Section<'_>) -> Result<Self> {
        let persisted =
            |item: Field<'_>| Ok(Persisted { path: inner_path(item)?, is_folder: item.text()?.ends_with('/') });
        let persist = keys.read("persist", |field| field.list(persisted))?.unwrap_or_default();
        let unshared = |item: Field<'_>| {
            let path = inner_path(item)?;
            if persist.iter().any(|shared| path.starts_with(&shared.path)) {
                return Err(
                    item.problem(format!("has `{}`, which `persist` shares", path.display()), "keep it in one list")
                );
            }
            Ok(path)
        };
        let per_version = keys.read("per_version", |field| field.list(unshared))?.unwrap_or_default();
        Ok(Self { persist, per_version })
    }

    /// Whether either list accounts for this file.
    pub fn covers(&self, file: &Path) -> bool {
        self.persist.iter().map(|shared| &shared.path).chain(&self.per_version).any(|path| is_part_of(file, path))
    }
}

/// Whether `file` is `path`, lies under it, or is one of the files that SQLite keeps beside a database.
pub fn is_part_of(file: &Path, path: &Path) -> bool {
    let ending = file.as_os_str().as_encoded_bytes().strip_prefix(path.as_os_str().as_encoded_bytes());
    matches!(ending, Some(b"" | b"-wal" | b"-shm" | b"-journal" | [b'/', ..]))
}

fn inner_path(item: Field<'_>) -> Result<PathBuf> {
    let text = item.text()?;
    let path: PathBuf = Path::new(text).components().filter(|part| *part != Component::CurDir).collect();
    let is_inside = path.components().all(|part| matches!(part, Component::Normal(_))) && path.file_name().is_some();
    if !is_inside || text.contains(['*', '?', '\\']) {
        return Err(item.problem(
            format!("cannot hold `{text}`"),
            "name a file or a folder/ inside the service's folder, with forward slashes and no wildcard",
        ));
    }
    Ok(path)
}

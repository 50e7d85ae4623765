//! Taking a copy of a service's files.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use walkdir::{DirEntry, WalkDir};

use super::Places;
use crate::config::{Build, Ignored, Language, VersionId, is_part_of};
use crate::deploy::source::Source;
use crate::launcher::local::{Owner, owner_of};

/// Far above any app. More is a sign that the wrong folder was named.
const MOST_FILES: usize = 1_000_000;
const NEVER_COPIED: [&str; 4] = [".git", ".hg", ".svn", "__pycache__"];

/// Returns the copy's folder.
pub(in crate::deploy) fn copy(places: &Places, source: &Source, id: &VersionId) -> anyhow::Result<PathBuf> {
    let (service, target) = (&source.service, places.copy(id));
    let ignored = Ignored::read(BTreeSet::from([&source.root, &service.folder]), &[".gcloudignore"])?;
    let is_node = service.source.runtime.as_ref().is_some_and(|runtime| runtime.language == Some(Language::Nodejs));
    let installed = (is_node && service.source.build == Build::ByRuntime).then(|| service.folder.join("node_modules"));
    let shared: Vec<_> = service.data.persist.iter().map(|shared| service.folder.join(&shared.path)).collect();
    let is_wanted = |entry: &DirEntry| {
        let path = entry.path();
        !(NEVER_COPIED.iter().any(|name| entry.file_name() == *name)
            || path == places.state
            || Some(path) == installed.as_deref()
            || shared.iter().any(|shared| is_part_of(path, shared))
            || ignored.has(path, entry.file_type().is_dir()))
    };
    places.mark_unfinished(id).with_context(|| format!("cannot write in {}", places.state.display()))?;
    let owner = owner_of(service)?;
    copy_tree(&source.root, &target, owner, is_wanted)?;

    // Google leaves these out too, but reads them before it uploads.
    for file in service.setting_files.iter().chain([&source.root.join(&source.file)]) {
        if let Ok(inner) = file.strip_prefix(&source.root) {
            let copy = target.join(inner);
            if !copy.exists() {
                fs::create_dir_all(copy.parent().unwrap_or(&target))?;
                copy_tree(file, &copy, owner, |_| true)?;
            }
        }
    }
    // The source may have been private by way of a folder above it.
    fs::set_permissions(&target, Permissions::from_mode(0o700))?;
    Ok(target)
}

/// Sockets and the like are left out.
pub(super) fn copy_tree(
    from: &Path,
    to: &Path,
    owner: Option<Owner>,
    is_wanted: impl Fn(&DirEntry) -> bool,
) -> anyhow::Result<()> {
    let entries = WalkDir::new(from).into_iter().filter_entry(|entry| entry.depth() == 0 || is_wanted(entry));
    for (count, entry) in entries.enumerate() {
        let entry = entry.context("cannot copy the source; list what is not needed in .gcloudignore")?;
        ensure!(
            count < MOST_FILES,
            "{} has over a million files; list what is not needed in .gcloudignore",
            from.display()
        );
        let target: PathBuf = to.join(entry.path().strip_prefix(from)?).components().collect();
        copy_one(&entry, from, &target, owner).with_context(|| format!("cannot copy {}", entry.path().display()))?;
    }
    Ok(())
}

fn copy_one(entry: &DirEntry, root: &Path, target: &Path, owner: Option<Owner>) -> io::Result<()> {
    let path = entry.path();
    let metadata = if entry.depth() == 0 { path.metadata()? } else { entry.metadata()? };
    if metadata.is_dir() {
        fs::create_dir(target)?;
        fs::set_permissions(
            target,
            Permissions::from_mode(if entry.depth() == 0 { 0o700 } else { metadata.permissions().mode() | 0o700 }),
        )?;
    } else if metadata.is_symlink() {
        // A link within the source must lead into the copy, and one that leaves it must still arrive.
        let leads_to = match path.canonicalize() {
            Ok(real) => real
                .strip_prefix(root)
                .map_or(real.clone(), |inner| Path::new(&"../".repeat(entry.depth() - 1)).join(".").join(inner)),
            Err(_) => path.read_link()?,
        };
        symlink(leads_to, target)?;
    } else if metadata.is_file() {
        fs::copy(path, target)?;
        // Static files keep their ETags.
        File::open(target)?.set_modified(metadata.modified()?)?;
    } else {
        return Ok(());
    }
    owner.map_or(Ok(()), |Owner { uid, gid }| lchown(target, Some(uid), Some(gid)))
}

/// So that the database never names a copy that a power cut has left in part.
pub(in crate::deploy) fn flush(copy: &Path) -> anyhow::Result<()> {
    rustix::fs::syncfs(File::open(copy)?).context("cannot write the copy to disk")
}

//! Taking a copy of a service's files.

use std::collections::BTreeSet;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};

use super::names::{OUR_MARK, listed};
use super::places::{Homes, Places};
use super::relocation::Relocation;
use super::version_folder::NEVER_COPIED;
use crate::config::{Build, Ignored, Language, Service, VersionId, is_part_of};
use crate::files::{Folder, Owner, WalkEntry, WalkStep, open_parent, walk};
use crate::launcher::local::owner_of;

/// No app has nearly this many files. More is a sign that the wrong folder was named.
const MOST_FILES: usize = 1_000_000;
/// A larger file is copied without a search for the folder's path.
const LARGEST_SEARCHED: u64 = 64 << 20;

/// What a deploy copies.
pub struct Original<'a> {
    pub service: &'a Service,
    /// The service's folder, or one above it.
    pub root: &'a Path,
    /// Whether an absolute path is a secret, or another service's.
    pub leaves_out: &'a dyn Fn(&Path) -> bool,
    pub homes: &'a Homes,
}

/// Makes the copy for version `id`, and returns what its operator should know. With `force`, a copy that depends on
/// the original is made all the same.
pub fn copy(places: &Places, original: &Original<'_>, id: &VersionId, force: bool) -> anyhow::Result<Vec<String>> {
    let Original { service, root, leaves_out, homes } = *original;
    let target = places.copy(id);
    let ignored = Ignored::read(BTreeSet::from([&root.to_owned(), &service.folder]), &[".gcloudignore"])?;
    let is_node = service.source.runtime.as_ref().is_some_and(|runtime| runtime.language == Some(Language::Nodejs));
    let build_installs_modules = is_node && service.source.build == Build::ByRuntime;
    let modules = service.folder.join("node_modules");
    let shared = service.data.persist.iter().map(|shared| &shared.path).chain(homes.keys());
    let shared: Vec<_> = shared.map(|path| service.folder.join(path)).collect();
    let is_in_state = |path: &Path| path.starts_with(&places.state) && !root.starts_with(&places.state);
    let is_shared = |path: &Path| shared.iter().any(|shared| is_part_of(path, shared));
    let is_wanted = |entry: &WalkEntry<'_>| {
        let path = root.join(entry.path);
        let is_left_out = NEVER_COPIED.iter().any(|name| entry.name == *name)
            || entry.name.to_string_lossy().contains(OUR_MARK)
            || (build_installs_modules && path == modules)
            || is_in_state(&path)
            || is_shared(&path)
            || leaves_out(&path)
            || ignored.has(&path, entry.metadata.is_dir());
        !is_left_out
    };
    // A secret belongs to the project, and shared data is the same file by either path.
    let stays = |path: &Path| is_in_state(path) || is_shared(path) || (leaves_out(path) && path.is_file());
    let mut relocation = Relocation::new(root, &target, &stays);
    relocation.check_settings(service);

    places.mark_unfinished(id).with_context(|| format!("cannot write in {}", places.state.display()))?;
    let owner = owner_of(service)?;
    // The source may have been private by way of a folder above it. No app gets in until the copy is whole.
    let copy = open_parent(&target).and_then(|(parent, name)| parent.make_folder(name, 0o700, None))?;
    let source = Folder::open(root).with_context(|| format!("cannot open {}", root.display()))?;
    copy_contents(&source, &copy, owner, is_wanted, Some(&mut relocation))?;
    copy.make_folders(service.folder.strip_prefix(root)?, 0o755, owner)?;
    copy.give_to(owner)?;

    let Relocation { rewritten, dependencies, .. } = relocation;
    ensure!(
        force || dependencies.is_empty(),
        "this version would depend on {}, and change whenever that does:\n  {}\nWith --force it is deployed as it is.",
        root.display(),
        dependencies.join("\n  ")
    );
    if rewritten.is_empty() {
        return Ok(Vec::new());
    }
    Ok(vec![format!("note: the copy names itself in place of {}, in {}", root.display(), listed(&rewritten))])
}

/// Copies a file, a link or a folder with all that is in it.
pub(super) fn copy_whole(from: &Path, parent: &Folder, name: &Path, owner: Option<Owner>) -> anyhow::Result<()> {
    let (source, source_name) = open_parent(from)?;
    let metadata = source.metadata(source_name)?;
    if metadata.is_symlink() {
        parent.link(name, &source.path().join(source.read_link(source_name)?), owner_like(&metadata))?;
    } else if metadata.is_dir() {
        let copy = parent.make_folder(name, 0o700, None)?;
        copy_contents(&source.folder(source_name)?, &copy, owner, |_| true, None)?;
        copy.give_to(owner)?;
    } else {
        copy_file(source.read(source_name)?, parent, name, owner)?;
    }
    Ok(())
}

/// Sockets and the like are left out.
fn copy_contents(
    source: &Folder,
    copy: &Folder,
    owner: Option<Owner>,
    is_wanted: impl Fn(&WalkEntry<'_>) -> bool,
    mut relocation: Option<&mut Relocation<'_>>,
) -> anyhow::Result<()> {
    let mut count = 0;
    let copied = walk(source, |entry| {
        if !is_wanted(entry) {
            return Ok(WalkStep::Skip);
        }
        count += 1;
        ensure!(count <= MOST_FILES, "it has over a million files");
        match copy_entry(entry, copy, owner, relocation.as_deref_mut()) {
            // The file has gone, as a running app's temporary files do.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(WalkStep::Skip),
            copied => copied.map(|()| WalkStep::Enter).with_context(|| entry.path.display().to_string()),
        }
    });
    copied.with_context(|| format!("cannot copy {} (.gcloudignore lists what to leave out)", source.path().display()))
}

fn copy_entry(
    entry: &WalkEntry<'_>,
    copy: &Folder,
    owner: Option<Owner>,
    relocation: Option<&mut Relocation<'_>>,
) -> io::Result<()> {
    if entry.metadata.is_dir() {
        let made = copy.make_folder(entry.path, 0o700, owner)?;
        made.reopen()?.set_permissions(Permissions::from_mode(entry.metadata.mode() & 0o777 | 0o700))?;
    } else if entry.metadata.is_symlink() {
        let mut target: PathBuf = entry.parent.read_link(entry.name)?;
        if let Some(relocation) = relocation {
            target = relocation.link(entry.path, target);
        }
        // Whether a link that leaves the copy is followed depends on who made it.
        copy.link(entry.path, &target, if target.is_absolute() { owner_like(entry.metadata) } else { owner })?;
    } else if entry.metadata.is_file() {
        let file = entry.parent.read(entry.name)?;
        let metadata = file.metadata()?;
        if let Some(relocation) = relocation
            && metadata.len() <= LARGEST_SEARCHED
        {
            let mut content = Vec::with_capacity(metadata.len() as usize);
            (&file).take(metadata.len()).read_to_end(&mut content)?;
            let mut made = copy.create(entry.path, metadata.mode(), owner)?;
            made.write_all(&relocation.file(entry.path, content))?;
            made.set_modified(metadata.modified()?)?;
        } else {
            copy_file(file, copy, entry.path, owner)?;
        }
    }
    Ok(())
}

/// The copy keeps the file's date, so static files keep their ETags.
pub(super) fn copy_file(file: File, folder: &Folder, inner: &Path, owner: Option<Owner>) -> io::Result<File> {
    let metadata = file.metadata()?;
    let mut copy = folder.create(inner, metadata.mode(), owner)?;
    // An app could make the file grow for ever.
    io::copy(&mut file.take(metadata.len()), &mut copy)?;
    copy.set_modified(metadata.modified()?)?;
    Ok(copy)
}

/// The owner that a file's copy is to have. Only root can give a file away.
pub(super) fn owner_like(file: &Metadata) -> Option<Owner> {
    if crate::sys::user::is_root() { Some(Owner { uid: file.uid(), gid: file.gid() }) } else { None }
}

/// Writes a copy to disk, so that the database never names a copy that a power cut has left in part.
pub fn flush(copy: &Path) -> anyhow::Result<()> {
    crate::sys::files::sync_file_system(&Folder::open(copy)?.reopen()?).context("cannot write the copy to disk")
}

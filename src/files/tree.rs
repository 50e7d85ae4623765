//! Walking and removing a tree that an app may have made to any depth.

use std::ffi::OsStr;
use std::fs::{Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::folder::{Folder, invalid};

/// How many folders deep a walk goes. Each level holds a descriptor and a stack frame.
pub const DEEPEST: usize = 128;

/// A file, a link or a folder that a walk has come to.
pub struct WalkEntry<'a> {
    /// The folder that holds the entry.
    pub parent: &'a Folder,
    pub name: &'a OsStr,
    /// The path is relative to where the walk began.
    pub path: &'a Path,
    /// For a link, this describes the link itself.
    pub metadata: &'a Metadata,
}

impl WalkEntry<'_> {
    /// Whether we have the right to enter this folder.
    pub fn can_be_listed(&self) -> bool {
        self.parent.may_list(self.name)
    }
}

/// Whether a walk goes into a folder. It never goes into anything else.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WalkStep {
    Enter,
    Skip,
}

/// Visits everything under `root` in order of name, each folder before its contents. What vanishes meanwhile is passed
/// over. Entering a folder below [`DEEPEST`] is an error.
pub fn walk<E: From<io::Error>>(
    root: &Folder,
    mut visit: impl FnMut(&WalkEntry<'_>) -> Result<WalkStep, E>,
) -> Result<(), E> {
    walk_below(root, Path::new(""), &mut visit)
}

fn walk_below<E: From<io::Error>>(
    parent: &Folder,
    above: &Path,
    visit: &mut impl FnMut(&WalkEntry<'_>) -> Result<WalkStep, E>,
) -> Result<(), E> {
    if above.iter().count() > DEEPEST {
        return Err(invalid(parent.path(), &format!("lies over {DEEPEST} folders deep")).into());
    }
    let listed = unless_gone(parent.names());
    let names =
        listed.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", parent.path().display())))?;
    for name in names.unwrap_or_default() {
        let Some(metadata) = unless_gone(parent.metadata(&name))? else { continue };
        let path = above.join(&name);
        let step = visit(&WalkEntry { parent, name: &name, path: &path, metadata: &metadata })?;
        if step == WalkStep::Enter
            && metadata.is_dir()
            && let Some(folder) = unless_gone(parent.folder(&name))?
        {
            walk_below(&folder, &path, visit)?;
        }
    }
    Ok(())
}

/// Removes a file, a link or a whole folder of any depth. It is no error if nothing is there.
pub fn remove_tree(folder: &Folder, inner: impl AsRef<Path>) -> io::Result<()> {
    let removed = folder.at(inner.as_ref(), |parent, name| {
        if !parent.metadata(name)?.is_dir() {
            return parent.remove_file(name);
        }
        let top = parent.folder(name)?;
        // Each pass lifts what lies too deep to the top, for the next pass.
        while empty(&top, &top, 0)? == Pass::Lifted {}
        parent.remove_empty_folder(name)
    });
    unless_gone(removed)?;
    Ok(())
}

#[derive(PartialEq)]
enum Pass {
    Emptied,
    Lifted,
}

fn empty(folder: &Folder, top: &Folder, depth: usize) -> io::Result<Pass> {
    // Some tools leave folders that their owner may not write in. If this fails, so does the removal, with the cause.
    let _ = folder.reopen().and_then(|folder| folder.set_permissions(Permissions::from_mode(0o700)));
    let mut pass = Pass::Emptied;
    for name in folder.names()? {
        let Some(metadata) = unless_gone(folder.metadata(&name))? else { continue };
        if !metadata.is_dir() {
            unless_gone(folder.remove_file(&name))?;
        } else if depth == DEEPEST {
            folder.rename(&name, top, format!("lifted-{:x}", fastrand::u64(..)))?;
            pass = Pass::Lifted;
        } else if let Some(inner) = unless_gone(folder.folder(&name))? {
            if empty(&inner, top, depth + 1)? == Pass::Lifted {
                pass = Pass::Lifted;
            }
            unless_gone(folder.remove_empty_folder(&name))?;
        }
    }
    Ok(pass)
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_very_deep_tree_stops_a_walk_and_is_removed_without_what_its_links_lead_to() {
        let place = tempfile::tempdir().unwrap();
        let root = Folder::open_trusted(place.path()).unwrap();
        root.make_folder("kept", 0o700, None).unwrap().create("file", 0o600, None).unwrap();
        let bottom = root.make_folders("d/".repeat(3000), 0o700, None).unwrap();
        bottom.link("way", &place.path().join("kept"), None).unwrap();

        let error = walk(&root, |_| io::Result::Ok(WalkStep::Enter)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        remove_tree(&root, "d").unwrap();
        assert_eq!(root.names().unwrap(), ["kept"]);
        assert!(root.metadata("kept/file").is_ok());
    }
}

//! Reading a file by a path in which the operator's links count, and an app's do not.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::folder::{Folder, invalid};
use crate::sys::{errors, folders, user};

/// The kernel's own limit.
const MOST_LINKS: usize = 40;

/// Opens a plain file for reading. A link that is root's or ours is followed. Another user's link is followed only to
/// that user's own file, or to one that everyone can reach and read, so it gains that user nothing.
pub fn open_guarded(path: &Path) -> io::Result<File> {
    let mut ahead = reversed(&std::path::absolute(path)?);
    let mut folder = Folder::open_trusted(Path::new("/"))?;
    let mut links = 0;
    let mut link_owners = Vec::new();
    while let Some(name) = ahead.pop() {
        if name == "/" {
            folder = Folder::open_trusted(Path::new("/"))?;
            continue;
        }
        if name == ".." {
            folder = Folder::open(folder.path().parent().unwrap_or(folder.path()))?;
            continue;
        }
        // The owner and the target come from one handle, so they are those of one link.
        let handle = folder.reference(&name)?;
        let metadata = handle.metadata()?;
        if metadata.is_symlink() {
            links += 1;
            if links > MOST_LINKS {
                return Err(errors::too_many_links());
            }
            if metadata.uid() != 0 && metadata.uid() != user::own_uid() {
                link_owners.push(metadata.uid());
            }
            ahead.extend(reversed(&folders::target_of(&handle)?));
        } else if ahead.is_empty() {
            let file = folder.read(&name)?;
            let owner = file.metadata()?.uid();
            if link_owners.iter().any(|uid| *uid != owner) && !is_public(&file, &folder)? {
                return Err(invalid(path, "is one user's link to another's private file"));
            }
            return Ok(file);
        } else {
            folder = folder.folder(&name)?;
        }
    }
    Err(errors::is_a_folder())
}

fn reversed(path: &Path) -> Vec<OsString> {
    path.iter().rev().filter(|name| *name != ".").map(Into::into).collect()
}

/// Whether every user can reach and read a file in this folder.
fn is_public(file: &File, folder: &Folder) -> io::Result<bool> {
    for above in folder.path().ancestors() {
        if Folder::open(above)?.metadata("")?.mode() & 0o001 == 0 {
            return Ok(false);
        }
    }
    Ok(file.metadata()?.mode() & 0o004 != 0)
}

//! Finding the folder that a static handler serves.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The kernel follows no more links than this in one path.
const MOST_LINKS: usize = 40;

/// Resolves the links in `path`, as far as it exists: a build may make the rest.
///
/// An app may put a link in place of its folder. So root follows another user's link only to what that user owns.
pub(super) fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    let mut links = 0;
    let mut link_owners = Vec::new();
    let mut ahead: Vec<PathBuf> = path.iter().rev().map(Into::into).collect();
    while let Some(name) = ahead.pop() {
        if name == Path::new("..") {
            resolved.pop();
            continue;
        }
        resolved.push(name);
        let Some(link) = resolved.symlink_metadata().ok().filter(|found| found.is_symlink()) else { continue };
        links += 1;
        if links > MOST_LINKS {
            return Err(crate::sys::errors::too_many_links());
        }
        if link.uid() != 0 && crate::sys::user::is_root() {
            link_owners.push(link.uid());
        }
        ahead.extend(resolved.read_link()?.iter().rev().map(Into::into));
        resolved.pop();
    }
    let resolved: PathBuf = resolved.components().collect();
    let owner = resolved.ancestors().find_map(|part| part.symlink_metadata().ok()).map(|found| found.uid());
    match link_owners.into_iter().find(|user| Some(*user) != owner) {
        Some(user) => Err(io::Error::other(format!("a link of user {user} leads to another user's folder"))),
        None => Ok(resolved),
    }
}

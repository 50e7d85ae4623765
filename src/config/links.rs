//! Following the links in a path without lending root's rights to whoever made them.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, openat, readlinkat};
use rustix::io::Errno;

/// The kernel's own limit.
const MOST_LINKS: usize = 40;

/// Finds what `path` names, and returns a handle that cannot read it yet.
///
/// An app may put a link in its folder. So root follows another user's link only to what that user owns.
pub(super) fn locate(path: &Path) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    if !rustix::process::geteuid().is_root() {
        return Ok(openat(CWD, path, flags, Mode::empty())?.into());
    }
    let mut reached = File::from(openat(CWD, ".", flags, Mode::empty())?);
    let mut ahead: Vec<OsString> = path.iter().rev().map(Into::into).collect();
    let mut link_owners = Vec::new();
    while let Some(name) = ahead.pop() {
        let next = File::from(openat(&reached, &name, flags | OFlags::NOFOLLOW, Mode::empty())?);
        let metadata = next.metadata()?;
        if !metadata.is_symlink() {
            reached = next;
            continue;
        }
        link_owners.push(metadata.uid());
        if link_owners.len() > MOST_LINKS {
            return Err(Errno::LOOP.into());
        }
        let target = PathBuf::from(OsString::from_vec(readlinkat(&next, "", Vec::new())?.into_bytes()));
        ahead.extend(target.iter().rev().map(Into::into));
    }
    let owner = reached.metadata()?.uid();
    match link_owners.into_iter().find(|user| *user != 0 && *user != owner) {
        Some(user) => Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            format!("a link of user {user} leads to what user {owner} owns (`chown -h root` the link if you trust it)"),
        )),
        None => Ok(reached),
    }
}

/// A path to the very file that `handle` holds.
pub(super) fn path_of(handle: &File) -> PathBuf {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(handle)).into()
}

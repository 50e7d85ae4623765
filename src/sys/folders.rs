//! Calls on one name in an open folder. None of them follows a link of that name.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, Access, AtFlags, Gid, Mode, OFlags, Uid};

/// What a name is opened for.
#[derive(Clone, Copy)]
pub enum OpenFor {
    /// The handle only stands for the file, which may be a link. That needs no right to read it.
    Reference,
    /// The name must be a folder's.
    Listing,
    /// The call neither waits for a named pipe's writer nor takes on a terminal.
    Reading,
}

/// Opens a folder for reference, by a path in which links are followed.
pub fn open_by_path(path: &Path) -> io::Result<File> {
    Ok(fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?.into())
}

pub fn open(parent: &File, name: &OsStr, purpose: OpenFor) -> io::Result<File> {
    let flags = match purpose {
        OpenFor::Reference => OFlags::PATH,
        OpenFor::Listing => OFlags::RDONLY | OFlags::DIRECTORY,
        OpenFor::Reading => OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY,
    };
    Ok(fs::openat(parent, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// The names in a folder that was opened for listing, in no order and without `.` and `..`.
pub fn names(folder: File) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in fs::Dir::new(folder)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." {
            names.push(name.to_owned());
        }
    }
    Ok(names)
}

/// Whether we have the right to list and enter the folder of this name.
pub fn may_list(parent: &File, name: &OsStr) -> bool {
    fs::accessat(parent, name, Access::READ_OK | Access::EXEC_OK, AtFlags::empty()).is_ok()
}

/// Makes a file that is open only to us, and fails if anything has the name already.
pub fn create_private_file(parent: &File, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(parent, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}

pub fn make_folder(parent: &File, name: &OsStr, mode: u32) -> io::Result<()> {
    Ok(fs::mkdirat(parent, name, Mode::from_raw_mode(mode))?)
}

pub fn make_link(parent: &File, name: &OsStr, target: &Path) -> io::Result<()> {
    Ok(fs::symlinkat(target, parent, name)?)
}

pub fn read_link(parent: &File, name: &OsStr) -> io::Result<PathBuf> {
    let target = fs::readlinkat(parent, name, Vec::new())?;
    Ok(OsString::from_vec(target.into_bytes()).into())
}

/// The target of a link that was opened for reference.
pub fn target_of(link: &File) -> io::Result<PathBuf> {
    read_link(link, OsStr::new(""))
}

pub fn rename(parent: &File, name: &OsStr, new_parent: &File, new_name: &OsStr) -> io::Result<()> {
    Ok(fs::renameat(parent, name, new_parent, new_name)?)
}

pub fn remove_file(parent: &File, name: &OsStr) -> io::Result<()> {
    Ok(fs::unlinkat(parent, name, AtFlags::empty())?)
}

pub fn remove_empty_folder(parent: &File, name: &OsStr) -> io::Result<()> {
    Ok(fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
}

/// Unlike `fchown`, this also takes a file or a link that was opened for reference.
pub fn change_owner(file: &File, uid: u32, gid: u32) -> io::Result<()> {
    Ok(fs::chownat(file, "", Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)), AtFlags::EMPTY_PATH)?)
}

#[cfg(test)]
pub fn make_named_pipe(path: &Path) -> io::Result<()> {
    Ok(fs::mkfifoat(fs::CWD, path, Mode::RWXU)?)
}

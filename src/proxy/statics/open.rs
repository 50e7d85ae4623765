//! Opening the file that a path names, and never one that its handler does not publish.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::cache;
use super::opened::{Content, Opened};
use crate::config::{Handler, StaticFiles};
use crate::routing;
use crate::telemetry::Reason;

pub(in crate::proxy) fn open(
    handler: &Handler,
    files: &StaticFiles,
    path: &[u8],
    state_folder: &Path,
) -> Result<Rc<Opened>, Reason> {
    let name = routing::file_for(handler, files, path).ok_or(Reason::NoSuchFile)?;
    let path = files.root.join(OsStr::from_bytes(&name));
    if is_hidden(&path, files, state_folder) {
        return Err(Reason::NoSuchFile);
    }
    if let Some(kept) = cache::find(&path) {
        return Ok(kept);
    }
    let direct = open_without_links(&path);
    let is_link = matches!(direct, Err(Errno::LOOP));
    let file = if is_link { open_through_link(&path, files, state_folder) } else { direct };
    let file = file.map_err(|error| match error {
        Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG | Errno::LOOP | Errno::NXIO => Reason::NoSuchFile,
        Errno::MFILE | Errno::NFILE => Reason::ProxyExhausted,
        _ => Reason::UnreadableFile,
    })?;
    let metadata = file.metadata().ok().filter(|metadata| metadata.is_file()).ok_or(Reason::NoSuchFile)?;
    let opened = Rc::new(Opened::new(file, &metadata, &path).ok_or(Reason::UnreadableFile)?);
    // The cache is shared by all handlers, and whether a link may be followed depends on the handler.
    if !is_link && matches!(opened.content, Content::Read(_)) {
        cache::keep(&path, &metadata, &opened);
    }
    Ok(opened)
}

/// The state folder has keys and apps' data. Only a handler that names a part of it publishes that part.
fn is_hidden(path: &Path, files: &StaticFiles, state_folder: &Path) -> bool {
    let holds_state = state_folder.as_os_str().as_bytes().starts_with(files.root.as_os_str().as_bytes());
    holds_state && path.starts_with(state_folder)
}

/// A link is followed only to what could have been asked for by name.
fn open_through_link(path: &Path, files: &StaticFiles, state_folder: &Path) -> Result<File, Errno> {
    let real = path.canonicalize().map_err(|_| Errno::NOENT)?;
    let name = real.strip_prefix(&files.root).map_err(|_| Errno::NOENT)?;
    if !routing::is_published(files, name.as_os_str().as_bytes()) || is_hidden(&real, files, state_folder) {
        return Err(Errno::NOENT);
    }
    open_without_links(&real)
}

fn open_without_links(path: &Path) -> Result<File, Errno> {
    // Without NONBLOCK, a named pipe would hang the worker.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).map(File::from)
}

//! Opening the file that a path names, and never one that its handler does not publish.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::config::{Handler, StaticFiles};
use crate::proxy::response::ProxyError;
use crate::routing;

pub(in crate::proxy) struct Opened {
    pub(super) handle: File,
    pub(super) length: u64,
    pub(super) modified: SystemTime,
    pub(super) mime_type: &'static str,
}

pub(in crate::proxy) fn open(
    handler: &Handler,
    files: &StaticFiles,
    path: &[u8],
    state_folder: &Path,
) -> Result<Opened, ProxyError> {
    let name = routing::file_for(handler, files, path).ok_or(ProxyError::NoSuchFile)?;
    let path = files.root.join(OsStr::from_bytes(&name));
    // The state folder has keys and apps' data. Only a handler that names a part of it publishes that part.
    let holds_state = state_folder.as_os_str().as_bytes().starts_with(files.root.as_os_str().as_bytes());
    let open = |path: &Path| match holds_state && path.starts_with(state_folder) {
        true => Err(Errno::NOENT),
        // Without NONBLOCK, a named pipe would hang the worker.
        false => rustix::fs::openat2(
            CWD,
            path,
            OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS,
        ),
    };
    // A link is followed only to what could have been asked for by name.
    let through_link = || {
        let real = path.canonicalize().map_err(|_| Errno::NOENT)?;
        let is_published =
            real.strip_prefix(&files.root).is_ok_and(|name| routing::is_published(files, name.as_os_str().as_bytes()));
        if is_published { open(&real) } else { Err(Errno::NOENT) }
    };
    let handle = match open(&path).or_else(|error| if error == Errno::LOOP { through_link() } else { Err(error) }) {
        Ok(handle) => File::from(handle),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG | Errno::LOOP | Errno::NXIO) => {
            return Err(ProxyError::NoSuchFile);
        }
        Err(Errno::MFILE | Errno::NFILE) => return Err(ProxyError::Exhausted),
        Err(_) => return Err(ProxyError::UnreadableFile),
    };
    let metadata = handle.metadata().ok().filter(|metadata| metadata.is_file()).ok_or(ProxyError::NoSuchFile)?;
    Ok(Opened {
        handle,
        length: metadata.len(),
        modified: metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH),
        mime_type: mime_guess::from_path(&path).first_raw().unwrap_or("application/octet-stream"),
    })
}

//! Opening the file that a path names, and never one that its handler does not publish.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::HeaderValue;
use httpdate::HttpDate;
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

use super::cache;
use crate::config::{Handler, StaticFiles};
use crate::proxy::response::ProxyError;
use crate::routing;

pub(in crate::proxy) struct Opened {
    pub(super) content: Content,
    pub(super) length: u64,
    pub(super) tag: HeaderValue,
    pub(super) modified: HttpDate,
    pub(super) modified_text: HeaderValue,
    pub(super) mime_type: HeaderValue,
}

pub(super) enum Content {
    Read(Bytes),
    Open(Rc<File>),
}

/// A file up to this size is read at once. A larger one is cheaper to have the kernel send.
const SMALL_BYTES: u64 = 16 * 1024;

pub(in crate::proxy) fn open(
    handler: &Handler,
    files: &StaticFiles,
    path: &[u8],
    state_folder: &Path,
) -> Result<Rc<Opened>, ProxyError> {
    let name = routing::file_for(handler, files, path).ok_or(ProxyError::NoSuchFile)?;
    let path = files.root.join(OsStr::from_bytes(&name));
    // The state folder has keys and apps' data. Only a handler that names a part of it publishes that part.
    let holds_state = state_folder.as_os_str().as_bytes().starts_with(files.root.as_os_str().as_bytes());
    let is_hidden = |path: &Path| holds_state && path.starts_with(state_folder);
    if let Some(kept) = cache::find(&path).filter(|_| !is_hidden(&path)) {
        return Ok(kept);
    }
    let open = |path: &Path| match is_hidden(path) {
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
    let direct = open(&path);
    let is_direct = direct.is_ok();
    let handle = match direct.or_else(|error| if error == Errno::LOOP { through_link() } else { Err(error) }) {
        Ok(handle) => File::from(handle),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG | Errno::LOOP | Errno::NXIO) => {
            return Err(ProxyError::NoSuchFile);
        }
        Err(Errno::MFILE | Errno::NFILE) => return Err(ProxyError::Exhausted),
        Err(_) => return Err(ProxyError::UnreadableFile),
    };
    let found = rustix::fs::fstat(&handle)
        .ok()
        .filter(|found| FileType::from_raw_mode(found.st_mode).is_file())
        .ok_or(ProxyError::NoSuchFile)?;
    let file = Rc::new(describe(handle, &found, &path).ok_or(ProxyError::UnreadableFile)?);
    // Whether a link may be followed depends on the handler.
    if is_direct && matches!(file.content, Content::Read(_)) {
        cache::keep(&path, &found, &file);
    }
    Ok(file)
}

fn describe(handle: File, found: &Stat, path: &Path) -> Option<Opened> {
    let (length, since_1970) =
        (found.st_size.unsigned_abs(), Duration::new(found.st_mtime.max(0).unsigned_abs(), found.st_mtime_nsec as u32));
    // No date may lie in the future (RFC 9110, 8.8.2.1).
    let modified = HttpDate::from((SystemTime::UNIX_EPOCH + since_1970).min(SystemTime::now()));
    let content = if length > SMALL_BYTES {
        Content::Open(handle.into())
    } else {
        let mut bytes = vec![0; length as usize];
        handle.read_exact_at(&mut bytes, 0).ok()?;
        Content::Read(bytes.into())
    };
    Some(Opened {
        content,
        length,
        tag: format!("\"{:x}-{length:x}\"", since_1970.as_nanos() as u64).try_into().ok()?,
        modified,
        modified_text: modified.to_string().try_into().ok()?,
        mime_type: HeaderValue::from_static(
            mime_guess::from_path(path).first_raw().unwrap_or("application/octet-stream"),
        ),
    })
}

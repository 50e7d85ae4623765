//! Each service's temporary folder, and the removal of what has long lain unused there.

use std::collections::HashMap;
use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, fstat, openat, statat, unlinkat};

use crate::config::Name;

const UNUSED_SECONDS: i64 = 7 * 86_400;
const SWEEP_INTERVAL: Duration = Duration::from_secs(86_400);
/// Each level takes a descriptor.
const MOST_DEPTH: usize = 64;

pub(super) struct TemporaryFolders {
    root: PathBuf,
    /// The service of each running instance, and the second in which it started.
    users: Mutex<slab::Slab<(Name, i64)>>,
    last_sweep: Mutex<Option<Instant>>,
}

/// A running instance's hold on its service's folder.
pub(super) struct Tenancy<'a> {
    folders: &'a TemporaryFolders,
    key: usize,
}

impl TemporaryFolders {
    pub fn open(root: PathBuf) -> io::Result<Self> {
        crate::files::make_folder(&root)?;
        Ok(Self { root, users: Mutex::default(), last_sweep: Mutex::default() })
    }

    pub fn of(&self, service: &Name) -> PathBuf {
        self.root.join(service.as_str())
    }

    pub fn enter(&self, service: &Name) -> Tenancy<'_> {
        let key = self.users.lock().insert((service.clone(), Timestamp::now().as_second()));
        Tenancy { folders: self, key }
    }

    /// Call it when an instance has ended. A timer would wake an idle proxy, and a start has a request waiting.
    pub fn sweep_if_due(&self) {
        let mut last_sweep = self.last_sweep.lock();
        if last_sweep.is_some_and(|last| last.elapsed() < SWEEP_INTERVAL) {
            return;
        }
        *last_sweep = Some(Instant::now());
        let mut in_use_since = HashMap::new();
        for (_, (service, started)) in self.users.lock().iter() {
            let since = in_use_since.entry(service.to_string()).or_insert(*started);
            *since = (*since).min(*started);
        }
        let root = self.root.clone();
        tokio::task::spawn_blocking(move || {
            if let Err(error) = sweep(&root, &in_use_since, Timestamp::now().as_second()) {
                tracing::warn!("cannot clean {}: {error}", root.display());
            }
        });
    }
}

impl Drop for Tenancy<'_> {
    fn drop(&mut self) {
        self.folders.users.lock().remove(self.key);
    }
}

/// A file's age counts only up to the start of its service's oldest instance, which may rely on all that it has seen.
fn sweep(root: &Path, in_use_since: &HashMap<String, i64>, now: i64) -> io::Result<()> {
    let root = File::open(root)?;
    for entry in Dir::read_from(&root)? {
        let entry = entry?;
        let service = entry.file_name().to_string_lossy();
        if service.parse::<Name>().is_ok() {
            let cutoff = in_use_since.get(&*service).unwrap_or(&now) - UNUSED_SECONDS;
            // One service's trouble is no reason to leave the others' folders.
            let _ = remove_unused(root.as_fd(), entry.file_name(), cutoff, MOST_DEPTH);
        }
    }
    Ok(())
}

/// Clears the folder `name` of what nothing has used since `cutoff`. It follows no link, and enters no other file system.
fn remove_unused(parent: BorrowedFd<'_>, name: &CStr, cutoff: i64, depth: usize) -> rustix::io::Result<()> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = openat(parent, name, flags, Mode::empty())?;
    let device = fstat(&folder)?.st_dev;
    for entry in Dir::read_from(&folder)? {
        let entry = entry?;
        let name = entry.file_name();
        let Ok(found) = statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) else { continue };
        if name == c"." || name == c".." || found.st_dev != device {
            continue;
        }
        // Unpacking an archive sets old times, but cannot set the time of the last change of status.
        let changed = found.st_mtime.max(found.st_ctime);
        // What cannot be removed, such as a folder that is not empty, stays for the next sweep.
        if FileType::from_raw_mode(found.st_mode) != FileType::Directory {
            if changed.max(found.st_atime) < cutoff {
                let _ = unlinkat(&folder, name, AtFlags::empty());
            }
        } else if depth > 0 {
            let _ = remove_unused(folder.as_fd(), name, cutoff, depth - 1);
            if changed < cutoff {
                let _ = unlinkat(&folder, name, AtFlags::REMOVEDIR);
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_sweep_removes_only_what_is_old_unused_and_inside() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        for file in ["tmp/idle/deep/old", "tmp/busy/old", "outside/precious"] {
            fs::create_dir_all(path(file).parent().unwrap()).unwrap();
            fs::write(path(file), "").unwrap();
        }
        std::os::unix::fs::symlink(path("outside"), path("tmp/idle/link")).unwrap();
        let now = Timestamp::now().as_second();
        let in_use_since = HashMap::from([("busy".to_owned(), now)]);

        sweep(&path("tmp"), &in_use_since, now + 6 * 86_400).unwrap();
        assert!(path("tmp/idle/deep/old").exists());
        sweep(&path("tmp"), &in_use_since, now + 8 * 86_400).unwrap();
        assert_eq!(path("tmp/idle").read_dir().unwrap().count(), 0);
        assert!(path("tmp/busy/old").exists() && path("outside/precious").exists());
    }
}

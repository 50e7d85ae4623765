//! Each service's temporary folder, and the removal of what has long lain unused there.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::config::Name;
use crate::files::Folder;

const UNUSED_SECONDS: i64 = 7 * 86_400;
const SWEEP_INTERVAL: Duration = Duration::from_secs(86_400);
/// Each level takes a descriptor.
const MOST_DEPTH: usize = 64;

pub(super) struct TemporaryFolders {
    root: PathBuf,
    users: Mutex<slab::Slab<RunningInstance>>,
    last_sweep: Mutex<Option<Instant>>,
}

struct RunningInstance {
    service: Name,
    /// The start, in seconds since the epoch.
    started: i64,
}

/// A running instance's hold on its service's folder.
pub(super) struct FolderUse<'a> {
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

    pub fn enter(&self, service: &Name) -> FolderUse<'_> {
        let instance = RunningInstance { service: service.clone(), started: Timestamp::now().as_second() };
        let key = self.users.lock().insert(instance);
        FolderUse { folders: self, key }
    }

    /// Call it when an instance has ended. A timer would wake an idle proxy, and a start has a request waiting.
    pub fn sweep_if_due(&self) {
        let mut last_sweep = self.last_sweep.lock();
        if last_sweep.is_some_and(|last| last.elapsed() < SWEEP_INTERVAL) {
            return;
        }
        *last_sweep = Some(Instant::now());
        let mut in_use_since = HashMap::new();
        for (_, RunningInstance { service, started }) in self.users.lock().iter() {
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

impl Drop for FolderUse<'_> {
    fn drop(&mut self) {
        self.folders.users.lock().remove(self.key);
    }
}

/// A file's age counts only up to the start of its service's oldest instance, which may rely on all that it has seen.
fn sweep(root: &Path, in_use_since: &HashMap<String, i64>, now: i64) -> io::Result<()> {
    let root = Folder::open_trusted(root)?;
    for name in root.names()? {
        let service = name.to_string_lossy();
        if service.parse::<Name>().is_ok() {
            let cutoff = in_use_since.get(&*service).unwrap_or(&now) - UNUSED_SECONDS;
            // One service's trouble is no reason to leave the others' folders.
            let _ = remove_unused(&root, &name, cutoff, MOST_DEPTH);
        }
    }
    Ok(())
}

/// Clears the folder `name` of what nothing has used since `cutoff`. It follows no link, and enters no other file system.
fn remove_unused(parent: &Folder, name: &OsStr, cutoff: i64, depth: usize) -> io::Result<()> {
    let folder = parent.folder(name)?;
    let device = folder.metadata("")?.dev();
    for name in folder.names()? {
        let Ok(found) = folder.metadata(&name) else { continue };
        if found.dev() != device {
            continue;
        }
        // Unpacking an archive sets old times, but cannot set the time of the last change of status.
        let changed = found.mtime().max(found.ctime());
        // What cannot be removed, such as a folder that is not empty, stays for the next sweep.
        if !found.is_dir() {
            if changed.max(found.atime()) < cutoff {
                let _ = folder.remove_file(&name);
            }
        } else if depth > 0 {
            let _ = remove_unused(&folder, &name, cutoff, depth - 1);
            if changed < cutoff {
                let _ = folder.remove_empty_folder(&name);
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

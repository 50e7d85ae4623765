//! Finds and kills the processes of an instance whose keeper and spawner were both killed.
//!
//! Nothing then links them to us but a mark that each inherits: its soft `RLIMIT_LOCKS`, which Linux keeps and does
//! not enforce. Unlike a variable or a descriptor, that lasts through a new session, a cleared environment and a
//! rewritten process title.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, Signal, getpid, getrlimit, kill_process, setrlimit};
use serde::{Deserialize, Serialize};

use super::KILL_LIMIT;

/// The low bits of a mark tell the instance, and the rest the state folder.
const INSTANCE_BITS: u64 = (1 << 24) - 1;
const PAUSE: Duration = Duration::from_millis(2);

/// What the processes of one instance have in common.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Mark(u64);

/// Gives out the marks of one state folder.
pub(super) struct Marks {
    folder_bits: u64,
    next: AtomicU64,
    /// Locked as shared by every launcher that uses the folder, as several of `idlewake run` do.
    _folder: File,
}

impl Marks {
    /// Kills what earlier launchers left in this folder, unless one of them still runs.
    pub fn claim(folder: &Path) -> io::Result<Self> {
        let folder = File::open(folder)?;
        let found = folder.metadata()?;
        let digest = crate::digest::of(format!("{} {}", found.dev(), found.ino()).as_bytes());
        // With bit 62 set, a mark is no limit that anyone would choose, and is not "unlimited".
        let hash = u64::from_str_radix(&digest[..16], 16).map_err(io::Error::other)?;
        let folder_bits = (hash >> 2 | 1 << 62) & !INSTANCE_BITS;
        match folder.try_lock() {
            Ok(()) => kill_marked(|mark| mark & !INSTANCE_BITS == folder_bits),
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => return Err(error),
        }
        folder.lock_shared()?;
        Ok(Self { folder_bits, next: fastrand::u64(..).into(), _folder: folder })
    }

    pub fn next(&self) -> Mark {
        Mark(self.folder_bits | self.next.fetch_add(1, Relaxed) & INSTANCE_BITS)
    }
}

impl Mark {
    /// Marks this process, and so all that it starts.
    pub fn apply(self) {
        // Under a hard limit, which nothing sets by default, the app runs without this last defence.
        let _ = setrlimit(Resource::Locks, Rlimit { current: Some(self.0), ..getrlimit(Resource::Locks) });
    }

    /// Blocks until no process has this mark.
    pub fn kill_all(self) {
        kill_marked(|mark| mark == self.0);
    }
}

fn kill_marked(is_wanted: impl Fn(u64) -> bool) {
    let deadline = Instant::now() + KILL_LIMIT;
    while Instant::now() < deadline {
        // It fails only for want of a descriptor, which may soon be free.
        if kill_round(&is_wanted).is_ok_and(|killed| killed == 0) {
            return;
        }
        std::thread::sleep(PAUSE);
    }
}

/// Returns how many it found running, and killed.
fn kill_round(is_wanted: impl Fn(u64) -> bool) -> io::Result<usize> {
    let mut killed = 0;
    for entry in fs::read_dir("/proc")? {
        let Some(pid) = entry?.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?)) else {
            continue;
        };
        let is_marked = pid != getpid() && mark_of(pid).is_some_and(&is_wanted);
        if is_marked && crate::sys::usage::is_running(pid) && kill_process(pid, Signal::KILL).is_ok() {
            killed += 1;
        }
    }
    Ok(killed)
}

fn mark_of(pid: Pid) -> Option<u64> {
    let limits = fs::read_to_string(format!("/proc/{}/limits", pid.as_raw_pid())).ok()?;
    limits.lines().find_map(|line| line.strip_prefix("Max file locks")?.split_whitespace().next()?.parse().ok())
}

//! The times of files.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// File times lag behind the system's clock by up to one of the kernel's ticks, which last 10 ms at most.
const FILE_TIME_LAG: Duration = Duration::from_millis(15);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Period {
    pub from: Timestamp,
    pub to: Timestamp,
}

impl Period {
    pub(super) fn has(&self, time: Timestamp) -> bool {
        (self.from..=self.to).contains(&time)
    }
}

/// A time that no file so far is newer than, and every later write is. It blocks for a moment.
pub fn dividing_time() -> Timestamp {
    let now = Timestamp::now();
    std::thread::sleep(FILE_TIME_LAG);
    now
}

/// When a file was last written, renamed or given another owner or mode. No app can set this time.
pub(super) fn changed(file: &Metadata) -> Timestamp {
    Timestamp::new(file.ctime(), file.ctime_nsec() as i32).unwrap_or(Timestamp::MAX)
}

pub(super) fn modified(file: &Metadata) -> Timestamp {
    Timestamp::new(file.mtime(), file.mtime_nsec() as i32).unwrap_or(Timestamp::MAX)
}

/// When a file was made, which not every file system knows.
pub(super) fn born(file: &Metadata) -> Option<Timestamp> {
    file.created().ok()?.try_into().ok()
}

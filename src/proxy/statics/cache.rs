//! Small files, kept in memory by each worker. One `stat` for each request shows whether a copy still holds.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use super::opened::Opened;

const MOST_BYTES: usize = 4 << 20;
/// Each file counts for this much beside its content.
const ENTRY_BYTES: usize = 1024;
/// A file may change again within the grain of its disk's clock, and look the same.
const SETTLED: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Cache {
    files: HashMap<OsString, (Identity, Rc<Opened>)>,
    bytes: usize,
}

#[derive(PartialEq, Eq)]
struct Identity {
    device: u64,
    inode: u64,
    /// Its last change of any kind, since 1970.
    changed: Duration,
}

impl Identity {
    fn of(metadata: &Metadata) -> Self {
        let changed = Duration::new(metadata.ctime().unsigned_abs(), metadata.ctime_nsec() as u32);
        Self { device: metadata.dev(), inode: metadata.ino(), changed }
    }
}

thread_local!(static CACHE: RefCell<Cache> = RefCell::default());

pub(super) fn find(path: &Path) -> Option<Rc<Opened>> {
    CACHE.with_borrow(|cache| {
        let (kept, file) = cache.files.get(path.as_os_str())?;
        (Identity::of(&path.metadata().ok()?) == *kept).then(|| file.clone())
    })
}

/// A full cache starts afresh, which costs each file one more read.
pub(super) fn keep(path: &Path, metadata: &Metadata, file: &Rc<Opened>) {
    let identity = Identity::of(metadata);
    let age = (SystemTime::UNIX_EPOCH + identity.changed).elapsed().unwrap_or_default();
    if age <= SETTLED {
        return;
    }
    CACHE.with_borrow_mut(|cache| {
        if cache.bytes > MOST_BYTES {
            *cache = Cache::default();
        }
        cache.bytes += file.length as usize + ENTRY_BYTES;
        cache.files.insert(path.into(), (identity, file.clone()));
    });
}

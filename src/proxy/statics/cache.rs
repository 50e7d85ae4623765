//! Small files, kept in memory by each worker. One `stat` for each request shows whether a copy still holds.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use rustix::fs::Stat;

use super::open::Opened;

const MOST_BYTES: usize = 4 << 20;
/// Counted for each file, beside its content.
const ENTRY_BYTES: usize = 1024;
/// A file may change again within the grain of its disk's clock, and look the same.
const SETTLED: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Cache {
    files: HashMap<OsString, (Identity, Rc<Opened>)>,
    bytes: usize,
}

/// The device, the inode, and its last change of any kind.
type Identity = (u64, u64, i64, u64);

thread_local!(static CACHE: RefCell<Cache> = RefCell::default());

#[allow(clippy::useless_conversion, reason = "the fields' types depend on the processor")]
fn identity(found: &Stat) -> Identity {
    (found.st_dev.into(), found.st_ino.into(), found.st_ctime.into(), found.st_ctime_nsec.into())
}

pub(super) fn find(path: &Path) -> Option<Rc<Opened>> {
    CACHE.with_borrow(|cache| {
        let (kept, file) = cache.files.get(path.as_os_str())?;
        (identity(&rustix::fs::stat(path).ok()?) == *kept).then(|| file.clone())
    })
}

/// When it is full it starts afresh, which costs each file one more read.
pub(super) fn keep(path: &Path, found: &Stat, file: &Rc<Opened>) {
    let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(identity(found).2.unsigned_abs());
    if changed.elapsed().is_ok_and(|age| age > SETTLED) {
        CACHE.with_borrow_mut(|cache| {
            if cache.bytes > MOST_BYTES {
                *cache = Cache::default();
            }
            cache.bytes += file.length as usize + ENTRY_BYTES;
            cache.files.insert(path.into(), (identity(found), file.clone()));
        });
    }
}

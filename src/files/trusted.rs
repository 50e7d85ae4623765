//! Working on paths that no app can change, such as those in the state folder.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

/// Makes a folder and those above it. Other users may pass through them, but not list them.
pub fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o711).create(path)
}

/// The file has its mode from the start, and appears whole or not at all.
pub fn write_whole(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    if let Some(parent) = path.parent() {
        make_folder(parent)?;
    }
    let draft = path.with_added_extension("new");
    let _ = fs::remove_file(&draft);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)
}

/// Makes the folder if need be, and waits for other processes to leave it. The lock lasts until it is dropped.
pub fn lock_folder(path: &Path) -> io::Result<File> {
    make_folder(path)?;
    let folder = File::open(path)?;
    folder.lock()?;
    Ok(folder)
}

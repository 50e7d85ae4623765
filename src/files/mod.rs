//! Working on files so that a crash leaves nothing half done, and an app's link leads us nowhere.

mod folder;
mod guarded;
mod tree;

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

pub use folder::{Folder, Owner, metadata_at, open_parent};
pub use guarded::open_guarded;
pub use tree::{DEEPEST, Entry, Step, remove_tree, walk};

/// Others may pass through it, to a file that is open to them, but not list it.
pub fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o711).create(path)
}

/// The file has its mode from the start, and appears whole or not at all.
pub fn write_whole(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    path.parent().map_or(Ok(()), make_folder)?;
    let draft = path.with_added_extension("new");
    let _ = fs::remove_file(&draft);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)
}

/// Makes the folder if need be, and waits for other processes to leave it. Held until dropped.
pub fn lock_folder(path: &Path) -> io::Result<File> {
    make_folder(path)?;
    let folder = File::open(path)?;
    folder.lock()?;
    Ok(folder)
}

//! Working on files so that a crash leaves nothing half done, and an app's link leads us nowhere.

mod folder;
mod guarded;
mod tree;
mod trusted;

pub use folder::{Folder, Owner, metadata_at, open_parent};
pub use guarded::open_guarded;
pub use tree::{DEEPEST, WalkEntry, WalkStep, remove_tree, walk};
pub use trusted::{lock_folder, make_folder, write_whole};

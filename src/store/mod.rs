//! What a proxy keeps on disk.

mod folder;

pub use folder::StateFolder;

//! What a proxy keeps on disk.

pub mod files;
mod folder;

pub use folder::StateFolder;

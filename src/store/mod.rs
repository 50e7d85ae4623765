//! What a proxy keeps on disk.

mod database;
pub mod files;
mod folder;

pub use database::Database;
pub use folder::StateFolder;

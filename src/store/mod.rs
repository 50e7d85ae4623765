//! What a proxy keeps on disk.

mod database;
mod folder;
mod recovery;

pub use database::{Database, OpenError, Row, Table};
pub use folder::{FolderInUse, Socket, StateFolder};

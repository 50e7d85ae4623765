//! What a proxy keeps on disk.

mod database;
mod folder;

pub use database::{Database, Table};
pub use folder::{IN_USE, Socket, StateFolder};

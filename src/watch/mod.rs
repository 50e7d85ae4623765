//! `serve --watch`: a reload whenever a file changes, and new instances when that file is source.

mod filter;
mod reloader;
mod watcher;

pub use reloader::reload_on_edits;

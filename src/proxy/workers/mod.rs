//! Worker threads, each with a runtime of its own, and the spreading of connections among them.

mod accept;
mod connections;
mod threads;

pub use threads::{ListenerInbox, Workers};

//! `idlewake run`: this process runs the command, in the caller's terminal, and a shared proxy routes to it.

mod command;
mod host;
mod link;

pub use command::{Args, run};
pub use host::host;

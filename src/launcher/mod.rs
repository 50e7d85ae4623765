//! What runs instances.
//!
//! A new launcher is a folder here that implements [`Launcher`]. `server::launchers` picks one for each service, and
//! all other code asks only for its [`Capabilities`].

pub mod guest;
mod interface;
pub mod local;
pub mod nomad;
mod process;
pub mod wire;

pub use interface::{AdoptableInstance, Capabilities, Launch, LaunchTemplate, Launcher, PrepareFuture};
pub use process::{Ending, Process, ProcessEvent, Signal, StandardStreams};

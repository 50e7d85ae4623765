//! What each of App Engine's runtimes builds, and what it starts when there is no `entrypoint`.
//!
//! A default command binds loopback unless it is for a cluster. It takes as many requests at once as the instance has
//! slots.

mod by_language;
mod go;
mod java;
mod node;
mod php;
mod python;
mod ruby;

pub(super) use by_language::plan;

//! Listeners, and HTTP from clients.
//!
//! A request stays on one worker thread. `workers` accepts its connection, `connection` reads it in its version of HTTP,
//! and it then passes once through the `stages`, which end in a `response`.

mod client;
mod connection;
mod error;
mod gates;
mod listener;
mod request;
mod response;
mod site;
mod stages;
mod statics;
mod workers;

pub use listener::{ListenAddress, Listeners, is_public, listen, reachable};
pub use site::{ProxyContext, Site};
pub use workers::Workers;

//! The admin API: HTTP and JSON on an owner-only Unix socket in the state folder, and on request over TCP, with the dashboard.

mod access;
mod client;
mod error;
mod exec;
mod messages;
mod metrics;
mod network;
mod routes;
mod selector;
mod state;

pub use client::AdminClient;
pub use exec::{ExecReply, ExecRequest, serve_exec};
pub use messages::{Change, JournalName, JournalQuery, MetricValue, ProjectStatus};
pub use network::NetworkListener;
pub use routes::{open_to_network, serve};
pub use selector::Selector;
pub use state::Admin;

//! The admin API: HTTP and JSON on an owner-only Unix socket in the state folder, and on request over TCP, with the dashboard.

mod api;
mod client;
mod messages;
mod metrics;
mod network;
mod selector;

pub use api::Admin;
pub use client::AdminClient;
pub use messages::{Change, JournalName, JournalQuery, MetricValue, ProjectStatus};
pub use selector::Selector;

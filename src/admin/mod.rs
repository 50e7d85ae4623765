//! The admin API: HTTP and JSON on an owner-only Unix socket in the state folder, and on request over TCP, with the dashboard.

mod api;
mod client;
mod metrics;
mod network;
mod selector;

pub use api::{Admin, Change, JournalName, JournalQuery, MetricValue, ProjectStatus};
pub use client::AdminClient;
pub use selector::Selector;

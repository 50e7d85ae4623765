//! Shares each engine between threads, and carries out its actions.
//!
//! Workers call a [`Pool`] directly, under a short lock. Whatever takes time (processes,
//! lifecycle requests, deadlines) runs in tasks on the control thread.

mod budget;
mod checks;
mod cron_request;
mod environment;
mod instance;
mod lease;
mod lifecycle_request;
mod metric_source;
mod milestones;
mod operate;
mod pool;
mod program;
mod status;

use std::path::PathBuf;
use std::sync::Arc;

pub use budget::Budget;
pub use lease::{Attempt, Entrance, Lease, Place, Upgraded};
pub use operate::OperationError;
pub use pool::{Pool, PublicAddress};
pub use program::{Program, Unavailable};
pub use status::{Explanation, FailureRecord, InstanceStatus, Phase, VersionState, VersionStatus};

use crate::config::Name;
use crate::launcher::Launcher;
use crate::telemetry::Telemetry;

/// What all of a project's pools share.
pub struct Context {
    pub project: Name,
    pub budget: Budget,
    pub database: crate::store::Database,
    /// When this proxy started, in milliseconds since 1970.
    pub deployment_id: i64,
    /// Our own binary, which holds the sample app.
    pub program: PathBuf,
    pub launcher: Arc<dyn Launcher>,
    pub telemetry: Arc<Telemetry>,
    pub control: tokio::runtime::Handle,
}

//! What the supervisors of all of a project's versions share.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;

use crate::config::Name;
use crate::pool::MemoryLedger;
use crate::store::Database;
use crate::telemetry::Telemetry;

pub struct ProjectContext {
    pub name: Name,
    pub database: Database,
    pub telemetry: Arc<Telemetry>,
    pub memory: Arc<MemoryLedger>,
    /// When the proxy started.
    pub started: jiff::Timestamp,
    /// Our own binary, which holds the sample app.
    pub binary: PathBuf,
    /// A starting instance names the services that it `uses` here, so that they start beside it.
    pub wake_service: UnboundedSender<Name>,
}

//! What the supervisors of all of a project's versions share.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::Notify;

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
    /// This is notified when something that uses a service has come or gone.
    pub users_changed: Arc<Notify>,
}

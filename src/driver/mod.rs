//! Shares each engine between threads, and carries out its actions.
//!
//! Workers call a [`Pool`] directly, under a short lock. Whatever takes time (processes,
//! lifecycle requests, deadlines) runs in tasks on the control thread.

mod budget;
mod checks;
mod environment;
mod figures;
mod idle;
mod instance;
mod lease;
mod lifecycle_request;
mod lineup;
mod metric_source;
mod milestones;
mod operate;
mod pool;
mod program;
mod queued_request;
mod status;
mod trouble;

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::watch;

pub use budget::Budget;
pub use figures::History;
pub use idle::ClientId;
pub use lease::{Attempt, Entrance, Lease, Place, Upgraded};
pub use lineup::Lineup;
pub use operate::{Count, OperationError, Overrides};
pub use pool::{Equipment, Pool, PublicAddress};
pub use program::{Program, Unavailable};
pub use queued_request::{OwnRequest, RequestError};
pub use status::{Explanation, FailureRecord, InstanceStatus, Phase, VersionState, VersionStatus, quoted_output};

use crate::config::{Name, Project};
use crate::store::Database;
use crate::telemetry::Telemetry;

/// What all of a project's pools share.
pub struct Context {
    pub project: Name,
    pub budget: Budget,
    pub database: Database,
    pub started: jiff::Timestamp,
    /// Our own binary, which holds the sample app.
    pub program: PathBuf,
    pub telemetry: Arc<Telemetry>,
    pub control: tokio::runtime::Handle,
    lineup: watch::Sender<Arc<Lineup>>,
    /// Those on trial and those on their way out too.
    pools: Mutex<Slab<Arc<Pool>>>,
}

impl Context {
    /// The calling runtime becomes the control thread.
    pub fn new(project: Arc<Project>, database: Database, telemetry: Arc<Telemetry>) -> std::io::Result<Self> {
        Ok(Self {
            project: project.name.clone(),
            budget: Budget::new(project.memory_budget),
            database,
            started: jiff::Timestamp::now(),
            program: std::env::current_exe()?,
            telemetry,
            control: tokio::runtime::Handle::current(),
            lineup: watch::Sender::new(Lineup::empty(project).into()),
            pools: Mutex::default(),
        })
    }

    pub fn lineup(&self) -> Arc<Lineup> {
        self.lineup.borrow().clone()
    }

    pub fn set_lineup(&self, lineup: Arc<Lineup>) {
        self.budget.set_limit(lineup.project.memory_budget);
        self.lineup.send_replace(lineup);
    }

    /// Every pool that may have an instance.
    pub fn pools(&self) -> Vec<Arc<Pool>> {
        self.pools.lock().iter().map(|(_, pool)| pool.clone()).collect()
    }
}

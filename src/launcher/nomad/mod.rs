//! Instances as jobs on a Nomad cluster.
//!
//! Each instance is a job of its own with one allocation, which Nomad neither restarts nor moves. So we end exactly the
//! instance that we chose, and Nomad only decides where it runs.

mod api;
mod archive;
mod cluster;
mod instance;
mod job;
mod log_cursor;
mod output;
mod package;

use std::path::Path;
use std::sync::{Arc, OnceLock};

pub use cluster::Cluster;

use super::{Blueprint, Launch, Launcher, Preparing, Process, Survivor};
use crate::config::{Nomad, Task};
use archive::LeavesOut;
use instance::Submission;
use job::Template;

/// One for each pool.
pub struct NomadLauncher {
    cluster: Arc<Cluster>,
    settings: Nomad,
    leaves_out: LeavesOut,
    template: OnceLock<Template>,
    placing: Arc<tokio::sync::Mutex<()>>,
}

impl NomadLauncher {
    pub fn new(cluster: Arc<Cluster>, settings: Nomad) -> Self {
        Self { cluster, settings, leaves_out: Arc::new(|_| false), template: OnceLock::new(), placing: Arc::default() }
    }

    /// Keeps the absolute paths for which `rule` holds out of the archive.
    pub fn leaving_out(self, rule: impl Fn(&Path) -> bool + Send + Sync + 'static) -> Self {
        Self { leaves_out: Arc::new(rule), ..self }
    }

    async fn get_ready(self: Arc<Self>, blueprint: Blueprint) -> anyhow::Result<Vec<Survivor>> {
        let package = match self.settings.task {
            Task::Files(_) => {
                Some(self.cluster.shelf.pack(blueprint.clone(), self.leaves_out.clone(), &self.cluster.api).await?)
            }
            Task::Image(_) => None,
        };
        let template = self.template.get_or_init(|| Template::new(&blueprint, self.settings.clone(), package));
        let survivors = self.cluster.claim_survivors(&blueprint.service.id, &template.fingerprint).await;
        let survivor = |(name, claim)| {
            let service = blueprint.service.clone();
            Survivor { name, resume: Box::new(move |streams| instance::start(claim, service, streams, None)) }
        };
        Ok(survivors.into_iter().map(survivor).collect())
    }
}

impl Launcher for NomadLauncher {
    fn capabilities(&self) -> crate::launcher::Capabilities {
        crate::launcher::Capabilities { runs_here: false }
    }

    fn prepare(self: Arc<Self>, blueprint: &dyn Fn() -> Blueprint) -> Option<Preparing> {
        Some(Box::pin(self.get_ready(blueprint())))
    }

    fn launch(&self, launch: Launch) -> Process {
        let Some(template) = self.template.get() else { return Process::failed("its files were never packed") };
        let claim = self.cluster.claim_new(&launch.service.id);
        let job = template.job(&claim.job, &launch);
        instance::start(claim, launch.service, launch.streams, Some(Submission { job, turn: self.placing.clone() }))
    }
}

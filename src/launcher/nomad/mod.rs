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

use super::{AdoptableInstance, Launch, LaunchTemplate, Launcher, PrepareFuture, Process};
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

    async fn get_ready(self: Arc<Self>, template: LaunchTemplate) -> anyhow::Result<Vec<AdoptableInstance>> {
        let package = match self.settings.task {
            Task::Files(_) => {
                Some(self.cluster.shelf.pack(template.clone(), self.leaves_out.clone(), &self.cluster.api).await?)
            }
            Task::Image(_) => None,
        };
        let job = self.template.get_or_init(|| Template::new(&template, self.settings.clone(), package));
        let survivors = self.cluster.claim_survivors(&template.service.id, &job.fingerprint).await;
        let survivor = |(name, claim)| {
            let service = template.service.clone();
            AdoptableInstance { name, resume: Box::new(move |streams| instance::start(claim, service, streams, None)) }
        };
        Ok(survivors.into_iter().map(survivor).collect())
    }
}

impl Launcher for NomadLauncher {
    fn capabilities(&self) -> crate::launcher::Capabilities {
        crate::launcher::Capabilities::on_nomad(&self.settings)
    }

    fn prepare(self: Arc<Self>, template: &dyn Fn() -> LaunchTemplate) -> Option<PrepareFuture> {
        Some(Box::pin(self.get_ready(template())))
    }

    fn launch(&self, launch: Launch) -> Process {
        let Some(template) = self.template.get() else { return Process::failed("its files were never packed") };
        let claim = self.cluster.claim_new(&launch.service.id);
        let job = template.job(&claim.job, &launch);
        instance::start(claim, launch.service, launch.streams, Some(Submission { job, turn: self.placing.clone() }))
    }
}

//! Every version that may have an instance, and which of them serve the project now.

use std::sync::{Arc, Weak};

use jiff::Timestamp;
use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::lineup::Lineup;
use super::overrides::Overrides;
use super::running::Version;
use crate::config::{Name, Project, Service};
use crate::pool::MemoryLedger;
use crate::store::Database;
use crate::supervisor::{ProjectContext, Supervisor, VersionSetup, enforce_budget, memory_limit};
use crate::telemetry::Telemetry;

pub struct Registry {
    pub project: Arc<ProjectContext>,
    lineup: Mutex<Arc<Lineup>>,
    /// Those on trial and those on their way out are here too.
    versions: Mutex<Slab<Arc<Version>>>,
}

impl Registry {
    /// The calling runtime becomes the control thread.
    pub fn start(project: Arc<Project>, database: Database, telemetry: Arc<Telemetry>) -> std::io::Result<Arc<Self>> {
        let (wake_service, services_to_wake) = unbounded_channel();
        let memory = Arc::new(MemoryLedger::new(memory_limit(project.memory_budget)));
        let registry = Arc::new(Self {
            project: Arc::new(ProjectContext {
                name: project.name.clone(),
                database,
                telemetry,
                memory: memory.clone(),
                started: Timestamp::now(),
                binary: std::env::current_exe()?,
                wake_service,
            }),
            lineup: Mutex::new(Lineup::empty(project).into()),
            versions: Mutex::default(),
        });
        tokio::spawn(wake_used_services(Arc::downgrade(&registry), services_to_wake));
        let budgeted = registry.clone();
        let contexts = move || budgeted.versions().iter().map(|version| version.context.clone()).collect();
        tokio::spawn(async move { enforce_budget(&memory, contexts).await });
        Ok(registry)
    }

    /// The new version has no traffic, and runs nothing until it is [opened](Version::open).
    pub fn add(
        self: &Arc<Self>,
        service: Arc<Service>,
        deployed: Option<Timestamp>,
        overrides: Overrides,
        setup: VersionSetup,
    ) -> anyhow::Result<Arc<Version>> {
        let version = Arc::new(Version::new(self.project.clone(), service, deployed, overrides, setup)?);
        let key = self.versions.lock().insert(version.clone());
        let supervisor = Supervisor::new(version.context.clone());
        let registry = self.clone();
        tokio::spawn(async move {
            supervisor.run().await;
            registry.versions.lock().remove(key);
        });
        Ok(version)
    }

    pub fn versions(&self) -> Vec<Arc<Version>> {
        self.versions.lock().iter().map(|(_, version)| version.clone()).collect()
    }

    pub fn lineup(&self) -> Arc<Lineup> {
        self.lineup.lock().clone()
    }

    pub fn set_lineup(&self, lineup: Arc<Lineup>) {
        self.project.memory.set_limit(memory_limit(lineup.project.memory_budget));
        *self.lineup.lock() = lineup;
    }
}

async fn wake_used_services(registry: Weak<Registry>, mut services: UnboundedReceiver<Name>) {
    while let Some(service) = services.recv().await
        && let Some(registry) = registry.upgrade()
    {
        if let Some(version) = registry.lineup().versions_of(&service).first() {
            version.commands.wake_if_asleep();
        }
    }
}

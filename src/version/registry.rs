//! Every version that may have an instance, and which of them serve the project now.

use std::sync::{Arc, Weak};

use jiff::Timestamp;
use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Notify;

use super::claims::{AwakeClaim, AwakeClaims, AwakeGuard};
use super::dependencies::Dependencies;
use super::lineup::Lineup;
use super::overrides::Overrides;
use super::running::Version;
use crate::config::{Name, Project, Service};
use crate::engine::{Presence, VersionRole};
use crate::pool::MemoryLedger;
use crate::store::Database;
use crate::supervisor::{ProjectContext, Supervisor, VersionSetup, enforce_budget, memory_limit};
use crate::telemetry::Telemetry;

pub struct Registry {
    pub project: Arc<ProjectContext>,
    lineup: Mutex<Arc<Lineup>>,
    /// Those on trial and those on their way out are here too.
    versions: Mutex<Slab<Arc<Version>>>,
    claims: Arc<AwakeClaims>,
}

impl Registry {
    /// The calling runtime becomes the control thread.
    pub fn start(project: Arc<Project>, database: Database, telemetry: Arc<Telemetry>) -> std::io::Result<Arc<Self>> {
        let users_changed = Arc::new(Notify::new());
        let memory = Arc::new(MemoryLedger::new(memory_limit(project.memory_budget)));
        let registry = Arc::new(Self {
            project: Arc::new(ProjectContext {
                name: project.name.clone(),
                database,
                telemetry,
                memory: memory.clone(),
                started: Timestamp::now(),
                binary: std::env::current_exe()?,
                users_changed: users_changed.clone(),
            }),
            lineup: Mutex::new(Lineup::empty(project).into()),
            versions: Mutex::default(),
            claims: Arc::new(AwakeClaims::new(users_changed.clone())),
        });
        tokio::spawn(follow_users(Arc::downgrade(&registry), users_changed));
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
        self.project.users_changed.notify_one();
        let supervisor = Supervisor::new(version.context.clone());
        let registry = self.clone();
        tokio::spawn(async move {
            supervisor.run().await;
            registry.versions.lock().remove(key);
            registry.project.users_changed.notify_one();
        });
        Ok(version)
    }

    /// Wakes the service, with all that it uses, and keeps it awake until the guard is dropped. This does not wait for it.
    ///
    /// `status` names the `owner`, which is a phrase such as "a cron job". The guard follows deploys and traffic changes.
    pub fn keep_awake(&self, service: &Name, owner: &str) -> AwakeGuard {
        self.claims.add(AwakeClaim { service: service.clone(), owner: owner.into() })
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

    /// Tells each version who uses its service. An engine heeds that only while it has traffic.
    fn review_users(&self) {
        let versions = self.versions();
        let mut dependencies = Dependencies::default();
        for version in versions.iter().filter(|version| !version.service.uses.is_empty()) {
            let presence = version.pool.inspect(|engine, _| engine.presence());
            if presence != Presence::Absent || version.commands.role() == VersionRole::Traffic {
                dependencies.add(&version.service.id.service, &version.service.uses, presence);
            }
        }
        let claims = self.claims.all();
        let users_by_service = dependencies.users(claims.iter().map(|claim| &claim.service));
        for version in versions {
            let service = &version.service.id.service;
            let mut users = Vec::new();
            for user in users_by_service.get(service).into_iter().flatten() {
                users.push(format!("the service `{user}`"));
            }
            for claim in claims.iter().filter(|claim| claim.service == *service) {
                users.push(claim.owner.clone());
            }
            version.set_users(users);
        }
    }
}

async fn follow_users(registry: Weak<Registry>, users_changed: Arc<Notify>) {
    loop {
        users_changed.notified().await;
        let Some(registry) = registry.upgrade() else { return };
        registry.review_users();
    }
}

//! Our jobs as Nomad sees them. A job that no instance claims is removed.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::Method;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::Instant;

use super::api::{Allocation, Api, CALL_LIMIT, Job};
use super::job::{self, Preferences};
use super::package::Shelf;
use crate::config::VersionId;
use crate::files::write_whole;
use crate::telemetry::{Condition, Raised, Telemetry};

/// Holds what tells this state folder's jobs from all others.
const OWNER_FILE: &str = "nomad.id";
pub(super) const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Long enough for Nomad to miss the node's heartbeats too.
const SUSPICION: Duration = Duration::from_secs(45);
const LOG_STREAMS: usize = 64;

pub struct Cluster {
    pub(super) api: Api,
    pub(super) shelf: Shelf,
    pub(super) log_streams: Semaphore,
    pub(super) view: watch::Sender<View>,
    prefix: String,
    owner_file: PathBuf,
    telemetry: Arc<Telemetry>,
    /// By job.
    claims: Mutex<HashMap<String, VersionId>>,
    /// What an earlier proxy left, while pools may still adopt it.
    survivors: Mutex<Survivors>,
    untidy: Notify,
    tidying: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub(super) struct View {
    /// Each job's first. Nomad makes a second only to move an instance, which we replace instead.
    pub allocations: HashMap<String, Allocation>,
    /// The nodes that did not answer us, and when.
    suspects: HashMap<String, Instant>,
    /// Whether Nomad has answered, or failed to.
    is_known: bool,
}

enum Survivors {
    Unread,
    Waiting(Vec<Job>),
    Settled,
}

/// An instance's hold on its job.
pub(super) struct Claim {
    pub cluster: Arc<Cluster>,
    pub job: String,
}

impl View {
    pub fn suspects(&self, node: &str) -> bool {
        self.suspects.get(node).is_some_and(|since| since.elapsed() < SUSPICION)
    }
}

impl Cluster {
    /// Whether jobs may be left from an earlier run.
    pub fn was_used(state_folder: &Path) -> bool {
        state_folder.join(OWNER_FILE).exists()
    }

    /// Call it on the control thread. Nomad need not be reachable yet.
    pub fn connect(
        state_folder: &Path,
        advertise: Option<IpAddr>,
        telemetry: Arc<Telemetry>,
    ) -> anyhow::Result<Arc<Self>> {
        let (api, file) = (Api::from_environment()?, state_folder.join(OWNER_FILE));
        let survivors = if file.exists() { Survivors::Unread } else { Survivors::Settled };
        if !file.exists() {
            write_whole(&file, format!("{:08x}", fastrand::u32(..)).as_bytes(), 0o600)
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        let cluster = Arc::new(Self {
            api,
            shelf: Shelf::new(state_folder, advertise)?,
            log_streams: Semaphore::new(LOG_STREAMS),
            view: watch::Sender::default(),
            prefix: format!("idlewake-{}-", crate::config::read_text(&file)?.trim()),
            owner_file: file,
            telemetry,
            claims: Mutex::default(),
            survivors: survivors.into(),
            untidy: Notify::new(),
            tidying: Default::default(),
        });
        tokio::spawn(cluster.clone().follow());
        tokio::spawn(cluster.clone().keep_tidy());
        Ok(cluster)
    }

    /// Once every pool has had its chance to adopt.
    pub fn abandon_survivors(&self) {
        *self.survivors.lock() = Survivors::Settled;
        self.untidy.notify_one();
    }

    /// At shutdown, when no instance is wanted any more.
    pub async fn finish(&self) {
        self.claims.lock().clear();
        self.abandon_survivors();
        match tokio::time::timeout(CALL_LIMIT, self.tidy()).await.context("no answer in time").flatten() {
            // With no job left, the next proxy need not ask for any.
            Ok(()) => drop(std::fs::remove_file(&self.owner_file)),
            Err(error) => tracing::warn!(
                "jobs named {}* may be left on Nomad until the next start: {error:#}; if the cluster is gone for good, remove {}",
                self.prefix,
                self.owner_file.display()
            ),
        }
    }

    pub(super) fn claim_new(self: &Arc<Self>, id: &VersionId) -> Claim {
        self.claim(format!("{}{:.40}-{:.20}-{:08x}", self.prefix, id.service, id.version, fastrand::u32(..)), id)
    }

    /// With their instances' names, in rising order. Only those that run what the pool would run now.
    pub(super) async fn claim_survivors(self: &Arc<Self>, id: &VersionId, fingerprint: &str) -> Vec<(u32, Claim)> {
        let _ = self.view.subscribe().wait_for(|view| view.is_known).await;
        let Survivors::Waiting(jobs) = &mut *self.survivors.lock() else { return Vec::new() };
        let is_running = |job: &Job| {
            self.view
                .borrow()
                .allocations
                .get(&job.id)
                .is_some_and(|found| found.is_live() && found.desired_status == "run")
        };
        let own = jobs.extract_if(.., |job| job::is_of(job, id)).filter(is_running);
        let mut claims: Vec<_> =
            own.filter_map(|job| Some((job::instance_name(&job, fingerprint)?, self.claim(job.id, id)))).collect();
        claims.sort_by_key(|(name, _)| *name);
        claims.dedup_by_key(|(name, _)| *name);
        self.untidy.notify_one();
        claims
    }

    fn claim(self: &Arc<Self>, job: String, id: &VersionId) -> Claim {
        self.claims.lock().insert(job.clone(), id.clone());
        Claim { cluster: self.clone(), job }
    }

    pub(super) fn preferences(&self, id: &VersionId) -> Preferences {
        let (view, mut preferences) = (self.view.borrow(), Preferences::default());
        preferences.avoided.extend(view.suspects.keys().filter(|node| view.suspects(node)).cloned());
        for sibling in
            self.claims.lock().iter().filter(|(_, of)| *of == id).filter_map(|(job, _)| view.allocations.get(job))
        {
            *preferences.siblings.entry(sibling.node.clone()).or_default() += 1;
        }
        preferences
    }

    pub(super) fn suspect(&self, node: &str) {
        self.view.send_modify(|view| {
            view.suspects.retain(|_, since| since.elapsed() < SUSPICION);
            view.suspects.insert(node.into(), Instant::now());
        });
    }

    pub(super) fn raise_stuck(&self, cause: &anyhow::Error) -> Raised {
        let message = format!("scaling is stuck, and running instances go on serving: {cause:#}");
        self.telemetry.alerts.raise(Condition::ScalingStuck, &format!("Nomad at {}", self.api.address), &message)
    }

    async fn jobs(&self) -> anyhow::Result<Vec<Job>> {
        self.api.call(Method::GET, &format!("jobs?meta=true&prefix={}", self.prefix), None).await
    }

    /// One blocking query for all of our allocations.
    async fn follow(self: Arc<Self>) {
        let filter = serde_urlencoded::to_string([("filter", format!("JobID contains \"{}\"", self.prefix))])
            .unwrap_or_default();
        let (target, mut index, mut alert) = (format!("allocations?resources=true&{filter}"), 0, None);
        loop {
            let read = async {
                if matches!(*self.survivors.lock(), Survivors::Unread) {
                    let jobs = self.jobs().await?;
                    if let unread @ Survivors::Unread = &mut *self.survivors.lock() {
                        *unread = Survivors::Waiting(jobs);
                    }
                }
                self.api.next::<Vec<Allocation>>(&target, &mut index).await
            };
            match read.await {
                Ok(mut found) => {
                    found.sort_by_key(|allocation| std::cmp::Reverse(allocation.create_index));
                    let is_stray = |found: &Allocation| {
                        found.is_live() && found.desired_status == "run" && !self.claims.lock().contains_key(&found.job)
                    };
                    if alert.take().is_some() || found.iter().any(is_stray) {
                        self.untidy.notify_one();
                    }
                    let allocations =
                        found.into_iter().map(|allocation| (allocation.job.clone(), allocation)).collect();
                    self.view.send_modify(|view| (view.allocations, view.is_known) = (allocations, true));
                }
                Err(error) => {
                    index = 0;
                    alert.get_or_insert_with(|| self.raise_stuck(&error));
                    self.view.send_modify(|view| view.is_known = true);
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    async fn keep_tidy(self: Arc<Self>) {
        loop {
            self.untidy.notified().await;
            while self.tidy().await.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn tidy(&self) -> anyhow::Result<()> {
        let _alone = self.tidying.lock().await;
        for job in self.jobs().await? {
            let may_be_adopted = match &*self.survivors.lock() {
                Survivors::Unread => true,
                Survivors::Waiting(jobs) => jobs.iter().any(|survivor| survivor.id == job.id),
                Survivors::Settled => false,
            };
            if !may_be_adopted && !self.claims.lock().contains_key(&job.id) {
                self.api.read(Method::DELETE, &format!("job/{}?purge=true", job.id), None).await?;
            }
        }
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.cluster.claims.lock().remove(&self.job);
        self.cluster.untidy.notify_one();
    }
}
